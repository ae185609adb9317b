"""The comparison of the packages with PyTorch: disagreements, speed, size and verdicts."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from ..adapters.cpu import CpuDescription, describe_cpu
from ..adapters.onnx.package import Package
from ..messages.errors import format_count, quote_value
from ..messages.option_names import format_option_names
from ..rendering.display import Renderable, Table, format_decimal, format_interval_cell
from ..runs import Evaluation
from ..runs.storage.system import Timing
from .gate import ParityGate, SpanCounts, compute_agreement
from .tuning import Tuning

FORMAT = "ner-demo-onnx-comparison"
VERSION = 1
REFERENCE_NAME = "pytorch"


@dataclass(frozen=True, repr=False, eq=False)
class Parity(Renderable):
    """The result of `check_export`.

    Attributes:
        evaluation: The evaluation of the systems `pytorch`, `fp32` and `int8`.
        spans: The predicted spans of each system.
        packages: The packages `fp32` and `int8`, by name.
        gate: The tolerance that applies to `int8`.
        faults: For each package, the errors found before the evaluation: modified files and a
            failed self-test.
        tuning: The trials of the recipe search, or None if there was no search.
        cpu: The name and the instruction sets of the CPU that ran the check.
    """

    evaluation: Evaluation
    spans: Mapping[str, SpanCounts]
    packages: Mapping[str, Package]
    gate: ParityGate
    faults: Mapping[str, list[str]]
    tuning: Tuning | None = None
    cpu: CpuDescription = field(default_factory=describe_cpu)

    @cached_property
    def failures(self) -> dict[str, list[str]]:
        """For each package, its `faults` and the criteria of the gate that it fails."""
        results = {
            name: (score, self.spans[name]) for name, score in self.evaluation.scores.items()
        }
        gates = {"fp32": ParityGate(), "int8": self.gate}
        failures = {}
        for name in self.packages:
            gate_failures = gates[name].failures(results[REFERENCE_NAME], results[name])
            failures[name] = [*self.faults[name], *gate_failures]
        return failures

    @property
    def why_inconclusive(self) -> str | None:
        """The reason that the check is inconclusive, or None if it is conclusive."""
        if not self.evaluation.scores[REFERENCE_NAME].headline:
            first_error = self.evaluation.systems[REFERENCE_NAME].first_error
            return f"PyTorch itself failed, first on {first_error}"
        if not self.spans[REFERENCE_NAME]:
            return "PyTorch found no entity, so agreeing with it proves nothing. Use other data."
        return None

    def verdict(self, name: str | None = None) -> str:
        """Return the verdict for one package or for both.

        Args:
            name: `fp32` or `int8`, or None for both.

        Returns:
            `passed`, `failed` or `inconclusive`.
        """
        has_failures = bool(self.failures[name]) if name else any(self.failures.values())
        if self.why_inconclusive:
            return "inconclusive"
        return "failed" if has_failures else "passed"

    @property
    def passed(self) -> bool:
        """Whether the check is conclusive and both packages passed."""
        return self.verdict() == "passed"

    def disagreements(self, name: str) -> list[dict[str, Any]]:
        """List the spans that either PyTorch or a package predicts, but not both.

        Args:
            name: `fp32` or `int8`.

        Returns:
            A row for each span, in document order, with the keys `document_id`, `start`, `end`,
            `label`, `text`, `only_in` and `in_gold`.
        """
        documents = list(self.evaluation.dataset)
        index_by_id = {document.document_id: index for index, document in enumerate(documents)}
        missing_spans = self.spans[REFERENCE_NAME] - self.spans[name]
        extra_spans = self.spans[name] - self.spans[REFERENCE_NAME]
        differences = [
            (index_by_id[document_id], span_key, system)
            for system, spans in ((REFERENCE_NAME, missing_spans), (name, extra_spans))
            for document_id, span_key in spans
        ]
        rows = []
        for document_index, span_key, system in sorted(differences):
            document = documents[document_index]
            start, end, label = span_key
            is_in_gold = any(
                (span.start, span.end, span.label) == span_key for span in document.entities
            )
            rows.append(
                {
                    "document_id": document.document_id,
                    "start": start,
                    "end": end,
                    "label": label,
                    "text": document.text[start:end],
                    "only_in": system,
                    "in_gold": is_in_gold,
                }
            )
        return rows

    def summary(self, name: str) -> dict[str, Any]:
        """Summarize one package against PyTorch.

        Args:
            name: `fp32` or `int8`.

        Returns:
            The keys `verdict`, `failures`, `agreement`, `f1_drop`, `f1_drop_interval`, `speed_up`,
            `bytes` and `recipe`. `speed_up` is the ratio of two times from this run. It and the F1
            drop are None unless both systems have a headline score.
        """
        scores = self.evaluation.scores
        package_seconds = self._get_timing(name).seconds
        reference_seconds = self._get_timing(REFERENCE_NAME).seconds
        paired_test = None
        speed_up = None
        if scores[name].headline and scores[REFERENCE_NAME].headline:
            paired_test = self.evaluation.comparison.between(REFERENCE_NAME, name)
            if package_seconds and reference_seconds:
                speed_up = reference_seconds / package_seconds
        return {
            "verdict": self.verdict(name),
            "failures": self.failures[name],
            "agreement": compute_agreement(self.spans[REFERENCE_NAME], self.spans[name]),
            "f1_drop": paired_test.difference if paired_test else None,
            "f1_drop_interval": paired_test.interval if paired_test else None,
            "speed_up": speed_up,
            "bytes": self.packages[name].size_bytes,
            "recipe": self.packages[name].manifest.recipe,
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `comparison.json`: the verdicts, followed by the evaluation."""
        package_summaries = {
            name: self.summary(name) | {"disagreements": self.disagreements(name)}
            for name in self.packages
        }
        content = {
            "format": FORMAT,
            "version": VERSION,
            "verdict": self.verdict(),
            "passed": self.passed,
            "inconclusive": self.why_inconclusive,
            "gate": asdict(self.gate),
            "cpu": self.cpu,
            "packages": package_summaries,
            "tuning": self.tuning.to_dict() if self.tuning else None,
        }
        for key, value in self.evaluation.to_dict().items():
            content.setdefault(key, value)
        return content

    def build_blocks(self) -> list[str | Table]:
        """Return the paragraphs and tables to display."""
        dataset = self.evaluation.dataset
        blocks = self.tuning.build_blocks() if self.tuning else []
        disagreement_table = self._build_disagreement_table()
        if disagreement_table.rows:
            blocks.append(disagreement_table)
        instruction_sets = " ".join(self.cpu["instruction_sets"]) or "instruction sets unknown"
        return [
            *blocks,
            self._build_label_table(),
            f"{dataset.name}: {format_count(len(dataset), 'document')}, on {self.cpu['name']} "
            f"({instruction_sets}).",
            self._build_system_table(),
            *self._describe_verdicts(),
        ]

    def _get_timing(self, name: str) -> Timing:
        return self.evaluation.systems[name].timing or Timing()

    def _build_disagreement_table(self) -> Table:
        rows = [
            [
                name,
                span["document_id"],
                quote_value(span["text"], 40),
                span["label"],
                span["only_in"],
                "yes" if span["in_gold"] else "no",
                f"[{span['start']},{span['end']})",
            ]
            for name in self.packages
            for span in self.disagreements(name)
        ]
        header = ["package", "document", "span", "label", "only in", "gold", "at"]
        return Table(header, rows, text_columns=6)

    def _build_label_table(self) -> Table:
        scores = self.evaluation.scores
        rows = []
        for label in scores[REFERENCE_NAME].task.prompts:
            row = [label]
            for score in scores.values():
                row.append(" ".join(f"{metric:.3f}" for metric in score.label(label)))
            rows.append(row)
        return Table(["precision, recall, F1", *scores], rows)

    def _build_system_table(self) -> Table:
        rows = []
        for name, score in self.evaluation.scores.items():
            timing = self._get_timing(name)
            speeds = [timing.p50_ms, timing.p95_ms, timing.documents_per_second]
            speed_cells = [f"{speed:.1f}" if speed else "-" for speed in speeds]
            package_cells = self._format_package_cells(name) if name in self.packages else ["-"] * 4
            rows.append([name, format_decimal(score.micro().f1), *speed_cells, *package_cells])
        header = ["", "F1", "p50 ms", "p95 ms", "docs/s", "speed-up", "MB", "agreement", "F1 drop"]
        return Table(header, rows)

    def _format_package_cells(self, name: str) -> list[str]:
        """Return the speed-up, size, agreement and F1 drop of the package `name`."""
        summary = self.summary(name)
        drop_cell = "-"
        if summary["f1_drop"] is not None:
            drop_cell = (
                f"{summary['f1_drop']:+.4f} {format_interval_cell(*summary['f1_drop_interval'])}"
            )
        return [
            f"{summary['speed_up']:.2f}x" if summary["speed_up"] else "-",
            f"{summary['bytes'] / 1e6:,.0f}",
            format_decimal(summary["agreement"]),
            drop_cell,
        ]

    def _describe_verdicts(self) -> list[str]:
        if self.why_inconclusive:
            return [f"Inconclusive, which fails. {self.why_inconclusive}"]
        lines = [
            f"{name} FAILED: {'; '.join(failures)}." if failures else f"{name} passed."
            for name, failures in self.failures.items()
        ]
        if self.failures["int8"] and self.gate == ParityGate():
            hint = "INT8 rarely agrees on every span. `--max-f1-drop 0.005` states a tolerance."
            lines.append(format_option_names(hint))
        if (self.packages["int8"].manifest.recipe or {}).get("may_saturate"):
            lines.append(
                "This int8 recipe has 8-bit weights, which can overflow on a CPU without VNNI. It "
                "was checked on this CPU only. Where it breaks, it refuses to load."
            )
        return lines
