"""The metric that systems are ranked and tested by, as terms for each document.

Every metric is a ratio of two sums over the documents or, for a macro one, the mean of such a
ratio for each label. So a document is a vector: credit, total, and again for each further label.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ..core.spans import SpanKey
from ..messages.errors import (
    InputError,
    format_list,
    format_suggestion,
    quote_value,
    require_choice,
)
from ..statistics.descriptive import Vector
from .counts import SCHEMES, Counts, compute_f1_terms
from .task import Task

METRIC_KINDS = ("precision", "recall", "f1")
#: A macro interval resamples all labels together, so its memory grows as labels x documents.
MAX_MACRO_LABELS = 1_000
#: By kind, what a gold span and a prediction each add to the total. A match adds 2 to the credit.
_TOTAL_WEIGHTS = {"precision": (0, 2), "recall": (2, 0), "f1": (1, 1)}
#: Takes a document's index and one of its spans, and returns whether that span is counted.
SpanFilter = Callable[[int, SpanKey], bool]


@dataclass(frozen=True)
class Metric:
    """Precision, recall or F1: micro-averaged, macro-averaged or of one label.

    Attributes:
        kind: One of `METRIC_KINDS`.
        macro: Whether the metric is the mean over the labels.
        label: The only label that is counted, or None for all labels.
        scheme: The span matching scheme.
    """

    kind: str = "f1"
    macro: bool = False
    label: str | None = None
    scheme: str = "strict"

    @classmethod
    def from_name(cls, name: str, task: Task, scheme: str = "strict") -> "Metric":
        """Parse a `name` such as `recall`, `macro-f1`, `PER` or `PER:recall`."""
        require_choice("scheme", scheme, SCHEMES)
        label, _, kind = name.rpartition(":")
        if name in task.prompts and name not in METRIC_KINDS:
            metric = cls(label=name, scheme=scheme)
        elif label in task.prompts and kind.lower() in METRIC_KINDS:
            metric = cls(kind.lower(), label=label, scheme=scheme)
        elif match := re.fullmatch(
            r"(?:(macro|micro)[-_ ])?(f1|precision|recall)|(macro)|micro", name.lower()
        ):
            metric = cls(match[2] or "f1", macro="macro" in match.groups(), scheme=scheme)
        else:
            suggestion = format_suggestion(label or name, [*METRIC_KINDS, *task.prompts])
            raise InputError(
                f"There is no metric {quote_value(name)}.{suggestion} Give f1, precision or "
                "recall, alone, after macro- or as in LABEL:recall. The labels are: "
                f"{format_list(task.prompts, 40)}."
            )
        if scheme != "strict" and (metric.macro or metric.label):
            raise InputError("Macro and per-label figures are strict, so they take no `--scheme`.")
        return metric

    @property
    def name(self) -> str:
        """The canonical name, such as `f1`, `macro-f1` or `PER:recall`."""
        if self.label:
            return f"{self.label}:{self.kind}"
        return f"macro-{self.kind}" if self.macro else self.kind

    @property
    def error_scale(self) -> int:
        """The factor by which a missed span's part of the total grows if the span is predicted."""
        return 2 if self.kind == "f1" else 1

    def __str__(self) -> str:
        scope = self.label or ("macro" if self.macro else "")
        return f"{scope} {self.kind.replace('f1', 'F1')}".strip()

    def compute_terms(self, counts: Counts, span_filter: SpanFilter | None = None) -> list[Vector]:
        """Return each document's vector.

        With `span_filter`, only the spans that it accepts are counted, and matching is strict.
        """
        if self.macro or self.label or span_filter:
            return self._compute_terms_from_spans(counts, span_filter)
        gold_weight, predicted_weight = _TOTAL_WEIGHTS[self.kind]
        vector_by_row: dict[tuple[int, ...], Vector] = {}
        for row in set(counts.rows):
            credit, _ = compute_f1_terms(row, self.scheme)
            vector_by_row[row] = (credit, gold_weight * row[0] + predicted_weight * row[1])
        return list(map(vector_by_row.__getitem__, counts.rows))

    def _compute_terms_from_spans(
        self, counts: Counts, span_filter: SpanFilter | None
    ) -> list[Vector]:
        _, predicted_weight = _TOTAL_WEIGHTS[self.kind]
        ratio_indices = self._assign_ratio_indices(counts.task)
        width = 2 * max(ratio_indices.values(), default=0) + 2
        vectors = []
        interned_vectors: dict[Vector, Vector] = {}
        documents = zip(counts.task.spans, counts.iter_unmatched_spans(), strict=True)
        for index, (gold, (missed, extra)) in enumerate(documents):
            terms = [0] * width
            unmatchable = [
                (0, 0, label) for label in counts.unmatchable_labels_by_document.get(index, ())
            ]
            # Start from the terms of a perfect prediction, then adjust for each unmatched span.
            adjustments = (
                (gold, 2, 2),
                (missed, -2, -predicted_weight),
                (extra + unmatchable, 0, predicted_weight),
            )
            for keys, credit, total in adjustments:
                for key in keys:
                    if key[2] in ratio_indices and (span_filter is None or span_filter(index, key)):
                        column = 2 * ratio_indices[key[2]]
                        terms[column] += credit
                        terms[column + 1] += total
            vector = tuple(terms)
            vectors.append(interned_vectors.setdefault(vector, vector))
        return vectors

    def _assign_ratio_indices(self, task: Task) -> dict[str, int]:
        """Map each counted label to the index of the ratio that its spans contribute to."""
        if not self.macro:
            return dict.fromkeys([self.label] if self.label else task.prompts, 0)
        labels = task.macro_labels
        if len(labels) > MAX_MACRO_LABELS:
            raise InputError(
                f"Macro {self.kind.replace('f1', 'F1')} has an interval for up to "
                f"{MAX_MACRO_LABELS:,} labels, and here there are {len(labels):,}. Name fewer "
                "with `--labels`, or use a micro figure."
            )
        return {label: index for index, label in enumerate(labels)}
