"""The result of `evaluate`, its serialization to the result file, and its tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...core.dataset import Dataset
from ...core.prediction import Prediction
from ...messages.errors import format_count
from ...rendering.display import WIDE_NOTE, Table, build_legend, format_interval_cell, get_wide_mark
from ...rendering.table_export import Exportable
from ...scoring.comparison import Comparison
from ...scoring.counts import SCHEMES
from ...scoring.result import Score
from ...scoring.slice_comparison import Slices
from ...statistics.descriptive import compute_percentile
from ..storage.result_file import FORMAT, VERSION, compute_stored_intervals
from ..storage.system import System, ThresholdUse
from .gate import RegressionGate
from .notes import iter_system_notes
from .robustness import Robustness

#: With more systems than this, the labels' intervals don't fit the terminal's width.
_MAX_SYSTEMS_WITH_INTERVALS = 3
_INTERVAL_WIDTH = 15
#: The field of `Timing` for each column heading.
_SPEED_COLUMNS = {"p50 ms": "p50_ms", "p95 ms": "p95_ms", "docs/s": "documents_per_second"}


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Exportable):
    """The result of `evaluate`.

    Attributes:
        dataset: The documents that were scored.
        comparison: The systems' scores, and the tests of their differences.
        systems: Each system's description, by name: its identity, settings, timing and usage.
        provenance: The environment of the run, such as the Python and package versions.
        records: Each system's raw prediction records, by name.
        gate: The regression gate's verdict, or None without a baseline.
        saved: The path of the result file, or None if none was written.
        slices: The scores by slice, or None without `by`.
        robustness: The scores on perturbed texts, or None without `perturb`.
        masking: On PII data, one row for each document, by system name. A row holds the numbers
            of leaked PII characters, all PII characters, masked other characters and all other
            characters.
    """

    dataset: Dataset
    comparison: Comparison
    systems: Mapping[str, System]
    provenance: dict[str, Any]
    records: Mapping[str, list[Prediction]]
    gate: RegressionGate | None = None
    saved: Path | None = None
    slices: Slices | None = None
    robustness: Robustness | None = None
    masking: Mapping[str, list[tuple[int, ...]]] = field(default_factory=dict)

    @property
    def scores(self) -> Mapping[str, Score]:
        """Each system's score, by name."""
        return self.comparison.scores

    @property
    def complete(self) -> bool:
        """Whether every system has a headline score, on the dataset and on each perturbation."""
        is_robustness_complete = self.robustness is None or self.robustness.complete
        return is_robustness_complete and all(score.headline for score in self.scores.values())

    @property
    def passed(self) -> bool:
        """Whether coverage is complete and the regression gate, if any, passed."""
        return self.complete and (self.gate is None or self.gate.passed)

    @property
    def _first_score(self) -> Score:
        return next(iter(self.scores.values()))

    @property
    def _optional_sections(self) -> dict[str, Exportable]:
        """The optional results that are present, by their key in the result file."""
        sections = {"slices": self.slices, "robustness": self.robustness}
        return {key: section for key, section in sections.items() if section}

    def to_dict(self) -> dict[str, Any]:
        """Serialize the evaluation.

        Returns:
            The content of the result file, as docs/results.md describes it.
        """
        comparison = self.comparison.to_dict()
        for system in comparison["systems"]:
            name = system["name"]
            system["intervals"] = compute_stored_intervals(self.scores[name])
            system |= self.systems[name].to_dict() | {"notes": self._list_notes(name)}
        lengths = [len(document.text) for document in self.dataset]
        dataset = self.dataset.description() | {
            "documents": len(self.dataset),
            "characters": {
                "min": min(lengths),
                "p50": compute_percentile(lengths, 50),
                "max": max(lengths),
            },
        }
        task = self._first_score.task
        protocol = {
            "labels": task.prompts,
            "macro_labels": task.macro_labels,
            "repair": task.repair,
            "invalid_spans": task.invalid_spans,
            "resampled": "groups" if task.groups else "documents",
        }
        header = {"format": FORMAT, "version": VERSION, "dataset": dataset, "protocol": protocol}
        gate = self.gate.to_dict() if self.gate else None
        sections = {key: section.to_dict() for key, section in self._optional_sections.items()}
        if self.masking:
            sections["masking"] = dict(self.masking)
        return header | comparison | sections | {"gate": gate, "provenance": self.provenance}

    def to_rows(self) -> list[dict[str, Any]]:
        """List the systems' unrounded scores.

        Returns:
            The rows of `comparison`.
        """
        return self.comparison.to_rows()

    def build_paper_tables(self) -> list[Table]:
        """Build the tables for export to LaTeX, Markdown or CSV.

        Returns:
            The table of systems, followed by those of the slices, perturbations and gate, if any.
        """
        (system_table,) = self.comparison.build_paper_tables()
        tables = [replace(system_table, caption=f"{self.dataset.name}. {system_table.caption}")]
        for section in self._optional_sections.values():
            tables += section.build_paper_tables()
        if self.gate:
            tables += self.gate.build_paper_tables()
        return tables

    def build_blocks(self) -> list[str | Table]:
        """Build the report that is shown in a terminal or notebook.

        Returns:
            The report's paragraphs and tables, in order.
        """
        task = self._first_score.task
        entity_count = sum(task.support[label] for label in task.prompts)
        title = (
            f"{self.dataset.name}: {format_count(len(task), 'document')}, "
            f"{format_count(entity_count, 'entity')}, {format_count(len(task.prompts), 'label')}. "
            f"Scheme: {self.comparison.scheme}."
        )
        difference_tables = self.comparison.tables.build_difference_tables()
        detail_tables = self._build_detail_tables()
        system_table = self._build_system_table()
        section_blocks = [
            block
            for section in self._optional_sections.values()
            for block in section.build_blocks()
            if block != WIDE_NOTE  # One legend below covers all the tables.
        ]
        section_tables = [block for block in section_blocks if isinstance(block, Table)]
        system_notes = [
            f"{name}: {note}" for name in self.scores for note in self._list_notes(name)
        ]
        return [
            title,
            *self.dataset.notes,
            system_table,
            *self.comparison.tables.describe_verdicts(),
            *difference_tables,
            *detail_tables,
            *section_blocks,
            *system_notes,
            *self._first_score.build_task_notes(),
            *build_legend(system_table, *difference_tables, *detail_tables, *section_tables),
            f"Signature: {task.signature}",
            *(self.gate.build_blocks() if self.gate else ()),
        ]

    def _get_speed(self, name: str, timing_field: str) -> float | None:
        return getattr(self.systems[name].timing, timing_field, None)

    def _build_system_table(self) -> Table:
        speed_columns = {}
        for heading, timing_field in _SPEED_COLUMNS.items():
            if any(self._get_speed(name, timing_field) for name in self.scores):
                speed_columns[heading] = timing_field
        threshold_cells = {
            name: _format_threshold_cell(self.systems[name].threshold) for name in self.scores
        }
        has_threshold_column = set(threshold_cells.values()) != {"-"}

        header = list(self.comparison.tables.system_columns)
        if has_threshold_column:
            header.append("threshold")
        header += speed_columns.keys()
        rows = []
        for name, cells in self.comparison.tables.build_system_rows().items():
            if self.systems[name].load_error and not self.scores[name].completion:
                cells[-5:-1] = ["-", "-", "-", "not loaded"]
            if has_threshold_column:
                cells.append(threshold_cells[name])
            speeds = [
                self._get_speed(name, timing_field) for timing_field in speed_columns.values()
            ]
            rows.append([*cells, *map(_format_speed_cell, speeds)])
        return Table(header, rows, text_columns=2)

    def _build_detail_tables(self) -> list[Table]:
        """Return the tables by label and by scheme, for the systems that loaded."""
        names = [
            name
            for name in self.comparison.tables.build_system_rows()
            if not self.systems[name].load_error
        ]
        if not names:
            return []
        if len(names) == 1:
            score = self.scores[names[0]]
            return [score.build_label_table(), score.build_scheme_table()]
        return [self._build_label_table(names), self._build_scheme_table(names)]

    def _build_label_table(self, names: list[str]) -> Table:
        shows_intervals = len(names) <= _MAX_SYSTEMS_WITH_INTERVALS

        def format_label_cell(score: Score, label: str) -> str:
            f1 = score.label(label).f1
            low, high = score.interval(label=label)
            if shows_intervals:
                return f"{f1:.3f} {format_interval_cell(low, high):>{_INTERVAL_WIDTH}}"
            return f"{get_wide_mark(low, high)}{f1:.3f}"

        task = self._first_score.task
        scores = [self.scores[name] for name in names]
        rows = []
        for label in task.prompts:
            cells = [format_label_cell(score, label) for score in scores]
            rows.append([label, f"{task.support[label]:,}", *cells])
        padding = " " * (_INTERVAL_WIDTH + 1) if shows_intervals else ""
        macro_cells = [f"{score.macro().f1:.3f}{padding}" for score in scores]
        rows.append(["(macro)", "", *macro_cells])
        return Table(["strict F1", "support", *names], rows)

    def _build_scheme_table(self, names: list[str]) -> Table:
        other_schemes = [scheme for scheme in SCHEMES if scheme != self.comparison.scheme]
        rows = []
        for name in names:
            score = self.scores[name]
            cells = [
                f"{score.micro(scheme).f1:.4f} {format_interval_cell(*score.interval(scheme))}"
                for scheme in other_schemes
            ]
            rows.append([name, *cells])
        return Table(["F1 by scheme", *other_schemes], rows)

    def _list_notes(self, name: str) -> list[str]:
        if error := self.systems[name].load_error:
            return [f"It failed to load. {error}"]
        return [*self.scores[name].build_notes(), *iter_system_notes(self.systems[name])]


def _format_threshold_cell(threshold: ThresholdUse | None) -> str:
    if threshold is None:
        return "-"
    return f"{threshold.value:g}" if isinstance(threshold.value, int | float) else "several"


def _format_speed_cell(speed: float | None) -> str:
    if speed is None:
        return "-"
    if speed >= 100:
        return f"{speed:,.0f}"
    return f"{speed:.1f}" if speed >= 1 else f"{speed:.2f}"
