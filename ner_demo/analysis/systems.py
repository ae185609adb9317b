"""The error analysis of one or more systems, separately and against each other."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..core.dataset import Document
from ..core.spans import SpanKey
from ..messages.errors import format_count, format_list
from ..rendering.display import Renderable, Table, format_decimal, format_p_value
from ..scoring.comparison import Comparison
from ..scoring.result import Score
from ..scoring.slice_comparison import Slices
from ..scoring.slicing import Slice
from ..scoring.task import Task
from ..statistics.distributions import ALPHA
from ..statistics.paired import PairedContrast
from ..statistics.permutation import compute_min_unit_count
from .diagnosis import Diagnosis
from .gold_errors import GoldErrorSearch, search_gold_errors
from .mistakes import format_span_in_context, get_excerpt
from .weak_slices import WeakSlice, find_weak_slices

#: A document index, and a span in that document.
_DocumentSpan = tuple[int, SpanKey]
#: The table header of each count in the result of `compute_changes`.
_CHANGE_COUNT_HEADERS = {
    "fixed": "fixed",
    "broke": "broke",
    "false_positives_removed": "FP removed",
    "false_positives_added": "FP added",
    "documents_needed": "documents needed",
}


@dataclass(frozen=True, repr=False, eq=False)
class Analysis(Renderable):
    """The result of `explain`.

    Attributes:
        systems: Each system's diagnosis. The other systems are compared with the first.
        top: The maximum number of examples in each list.
        slices: The slices that are tested for `weak_slices` and `reversals`.
    """

    systems: Mapping[str, Diagnosis]
    top: int = 10
    slices: Sequence[Slice] = ()

    @classmethod
    def from_scores(
        cls,
        scores: Mapping[str, Score],
        records: Mapping[str, Any],
        train: Iterable[Document] | None = None,
        top: int = 10,
        slices: Sequence[Slice] = (),
    ) -> "Analysis":
        """Analyze systems that were scored on the same gold.

        Args:
            scores: Each system's score.
            records: Each system's predictions.
            train: The training split, for recall on seen and unseen mentions.
            top: The maximum number of examples in each list.
            slices: The slices to test.

        Returns:
            The analysis.
        """
        training_mentions = None if train is None else _collect_mentions(train)
        systems = {
            name: Diagnosis(score, records[name], training_mentions)
            for name, score in scores.items()
        }
        return cls(systems, top, slices)

    @property
    def _task(self) -> Task:
        return next(iter(self.systems.values())).task

    @cached_property
    def _comparison(self) -> Comparison:
        return Comparison.from_scores({name: system.score for name, system in self.systems.items()})

    @cached_property
    def _false_negatives(self) -> dict[str, set[_DocumentSpan]]:
        return {
            name: set(system.mistakes.get_false_negatives())
            for name, system in self.systems.items()
        }

    @cached_property
    def _false_positives(self) -> dict[str, set[_DocumentSpan]]:
        return {
            name: set(system.mistakes.get_false_positives())
            for name, system in self.systems.items()
        }

    def compute_changes(self, a: str, b: str) -> dict[str, Any]:
        """Compare the mistakes of two systems.

        Args:
            a: The name of the baseline system.
            b: The name of the system that is compared with it.

        Returns:
            The F1 `difference` (`b` minus `a`) and its verdict; the numbers of gold spans that `b`
            `fixed` and `broke`, with `examples`; the numbers of false positives that it removed
            and added; and `documents_needed` to detect the difference, which is None if there is
            no difference or a system has several runs.
        """
        spans_by_change = {
            "fixed": self._false_negatives[a] - self._false_negatives[b],
            "broke": self._false_negatives[b] - self._false_negatives[a],
            "false_positives_removed": self._false_positives[a] - self._false_positives[b],
            "false_positives_added": self._false_positives[b] - self._false_positives[a],
        }
        comparison = self._comparison
        test = comparison.between(b, a)
        documents_needed = None
        if not comparison.has_runs:
            contrast = PairedContrast(comparison.get_estimate(b), comparison.get_estimate(a))
            documents_needed = _estimate_document_count(contrast, len(self._task))
        return {
            "a": a,
            "b": b,
            "difference": test.difference,
            "real": test.real,
            "verdict": test.verdict,
            "documents_needed": documents_needed,
            **{change: len(spans) for change, spans in spans_by_change.items()},
            "examples": {
                "fixed": self._format_examples(spans_by_change["fixed"]),
                "broke": self._format_examples(spans_by_change["broke"]),
            },
        }

    def _format_examples(self, spans: Iterable[_DocumentSpan]) -> list[str]:
        gold = self._task.gold
        return [
            f"document {gold.ids[index]}: {format_span_in_context(gold.texts[index], key, [key])}"
            for index, key in sorted(spans)[: self.top]
        ]

    def _compare_with_first(self) -> list[dict[str, Any]]:
        """Compare each system with the first. Systems without full coverage are skipped."""
        names = [name for name, system in self.systems.items() if system.score.headline]
        return [self.compute_changes(names[0], name) for name in names[1:]]

    @cached_property
    def _gold_error_search(self) -> GoldErrorSearch:
        return search_gold_errors(self.systems)

    def find_likely_gold_errors(self) -> list[dict[str, Any]]:
        """Find the spans where the gold is probably wrong.

        Returns:
            One dict for each, by descending `suspicion`. It has the `document_id`, `start`, `end`
            and `label`, the number of `systems` that dispute the gold, and the `gold` and
            `predicted` spans in context.
        """
        return self._gold_error_search.errors

    @cached_property
    def weak_slices(self) -> list[WeakSlice]:
        """The slices in which a system is significantly worse than elsewhere, weakest first."""
        ranked_scores = {name: self._comparison.scores[name] for name in self._comparison.ranking}
        return find_weak_slices(ranked_scores, self.slices)

    @cached_property
    def _slice_comparison(self) -> Slices:
        return Slices.from_comparison(
            self._comparison, self.slices if len(self.systems) > 1 else ()
        )

    @cached_property
    def reversals(self) -> list[dict[str, Any]]:
        """The slices in which a system is significantly better than the overall best system."""
        return [
            {
                "slice": str(data_slice),
                "better": verdict.b,
                "than": verdict.a,
                "by": -verdict.difference,
                "p_holm": verdict.p_holm,
            }
            for data_slice, verdict in self._slice_comparison.find_reversals()
        ]

    def to_dict(self) -> dict[str, Any]:
        """Convert the analysis to plain data.

        Returns:
            The content of the file that `analyze --output` writes, without its format and version.
        """
        return {
            "signature": self._task.signature,
            "systems": {name: system.to_dict(self.top) for name, system in self.systems.items()},
            "changes": self._compare_with_first(),
            "weak_slices": [weak_slice._asdict() for weak_slice in self.weak_slices],
            "reversals": self.reversals,
            "likely_gold_errors": self.find_likely_gold_errors(),
        }

    def to_rows(self) -> list[dict[str, Any]]:
        """List the mistakes.

        Returns:
            One row for each mistake of each system.
        """
        return [
            {"system": name, "kind": mistake.kind, **system.format_example(mistake)}
            for name, system in self.systems.items()
            for mistake in system.mistakes.entries
        ]

    def build_blocks(self) -> list[str | Table]:
        """Build the content that is displayed.

        Returns:
            A section for each system, and then the changes, the slices and the gold errors.
        """
        blocks: list[str | Table] = []
        for name, system in self.systems.items():
            blocks += [f"== {name} ==", *system.build_blocks(self.top), ""]
        blocks += self._build_change_blocks()
        if self.slices:
            blocks += self._build_slice_blocks()
        blocks += self._gold_error_search.notes
        blocks += self._format_gold_errors()
        return blocks

    def _build_change_blocks(self) -> list[str | Table]:
        pairs = self._compare_with_first()
        if not pairs:
            return []
        blocks: list[str | Table] = [
            f"== Against {pairs[0]['a']} ==",
            _build_change_table(pairs),
            "The last column is for a test at 0.05 with 80% power, if the gap holds.",
        ]
        for pair in pairs:
            for verb, examples in pair["examples"].items():
                blocks += [f"- {pair['b']} {verb}, in {example}" for example in examples[:2]]
        return blocks

    def _build_slice_blocks(self) -> list[str | Table]:
        header = ["system", "really weaker in", "F1", "elsewhere", "Holm p"]
        rows = [
            [
                system,
                slice_name,
                format_decimal(f1),
                format_decimal(f1_elsewhere),
                format_p_value(p_holm),
            ]
            for system, slice_name, f1, f1_elsewhere, p_holm in self.weak_slices
        ]
        blocks: list[str | Table] = ["", "== Slices =="]
        if rows:
            blocks.append(Table(header, rows, text_columns=2))
        else:
            blocks.append("No slice is weaker than chance would make it.")
        blocks += self._slice_comparison.describe_reversals()
        fields = dict.fromkeys(data_slice.field for data_slice in self.slices)
        blocks.append(f"Looked at: {format_list(fields, 30)}.")
        return blocks

    def _format_gold_errors(self) -> list[str]:
        errors = self.find_likely_gold_errors()
        if not errors:
            return []
        lines = ["", f"== {format_count(len(errors), 'likely gold error')} =="]
        for error in errors[: self.top]:
            heading = f"- document {error['document_id']}: suspicion {error['suspicion']:.1f}"
            if len(self.systems) > 1:
                heading += f", {error['systems']} of {len(self.systems)} systems agree"
            lines += [
                heading,
                f"    gold:      {error['gold']}",
                f"    predicted: {error['predicted']}",
            ]
        return lines


def _collect_mentions(documents: Iterable[Document]) -> set[str]:
    """Return the case-folded text of every span in `documents`."""
    return {
        get_excerpt(document.text, span.start, span.end).casefold()
        for document in documents
        for span in document.entities
    }


def _estimate_document_count(contrast: PairedContrast, document_count: int) -> int | None:
    """Return about how many documents would detect the difference, or None if it is 0."""
    if abs(contrast.difference) < 1e-12:
        return None
    required_count = math.ceil(document_count * contrast.estimate_unit_multiplier())
    return int(float(f"{max(required_count, compute_min_unit_count(ALPHA)):.2g}"))


def _build_change_table(pairs: list[dict[str, Any]]) -> Table:
    rows = []
    for pair in pairs:
        counts = ["-" if pair[key] is None else f"{pair[key]:,}" for key in _CHANGE_COUNT_HEADERS]
        rows.append([pair["b"], f"{pair['difference']:+.4f}", pair["verdict"], *counts])
    return Table(["system", "F1", "real", *_CHANGE_COUNT_HEADERS.values()], rows)
