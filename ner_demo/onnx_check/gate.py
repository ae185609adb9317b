"""The criteria that an exported package must meet to match the PyTorch model."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..core.prediction import Prediction
from ..core.spans import SpanKey
from ..messages.errors import InputError, format_count
from ..scoring.result import Score
from ..statistics.descriptive import safe_divide

MIN_AGREEMENT = 0.98
#: A label has collapsed if it loses more than half of its matches, and at least this many.
_MIN_COLLAPSE_MATCHES = 3

#: A multiset of predicted spans, as (document ID, span key) pairs.
SpanCounts = Counter[tuple[str, SpanKey]]


@dataclass(frozen=True)
class ParityGate:
    """The tolerance for the INT8 package. If neither limit is set, any disagreement fails.

    The FP32 package must always agree exactly.

    Attributes:
        max_f1_drop: The maximum loss of micro F1 against PyTorch.
        min_agreement: The minimum F1 of the package's spans against PyTorch's.

    Raises:
        InputError: If a limit isn't from 0 to 1.
    """

    max_f1_drop: float | None = None
    min_agreement: float | None = None

    def __post_init__(self) -> None:
        if not all(limit is None or 0 <= limit <= 1 for limit in vars(self).values()):
            raise InputError("`--max-f1-drop` and `--min-agreement` must be from 0 to 1.")

    def failures(
        self, reference: tuple[Score, SpanCounts], package: tuple[Score, SpanCounts]
    ) -> Iterator[str]:
        """Check a package's results against PyTorch's.

        A failed document, an empty output and a label whose recall collapses fail under any
        tolerance.

        Args:
            reference: PyTorch's score and predicted spans.
            package: The package's score and predicted spans, on the same documents.

        Yields:
            A message for each criterion that the package fails.
        """
        reference_score, reference_spans = reference
        package_score, package_spans = package
        if package_score.coverage < 1:
            yield f"it failed on {format_count(package_score.counts.uncovered_count, 'document')}"
        has_tolerance = self.max_f1_drop is not None or self.min_agreement is not None
        if not has_tolerance and package_spans != reference_spans:
            extra_count = (package_spans - reference_spans).total()
            missing_count = (reference_spans - package_spans).total()
            yield (
                f"it disagrees with PyTorch on {format_count(extra_count + missing_count, 'span')}"
            )
        f1_drop = reference_score.micro().f1 - package_score.micro().f1
        if self.max_f1_drop is not None and f1_drop > self.max_f1_drop + 1e-12:
            yield f"F1 drops by {f1_drop:.4f}, which is more than {self.max_f1_drop:g}"
        agreement = compute_agreement(reference_spans, package_spans)
        if agreement < (self.min_agreement or 0):
            yield f"its agreement with PyTorch is {agreement:.4f}, below {self.min_agreement:g}"
        if reference_spans and not package_spans:
            yield "it finds no entity at all"
        for label, (reference_matches, _, _) in reference_score.counts.by_label.items():
            package_matches = package_score.counts.by_label[label][0]
            if _has_collapsed(reference_matches, package_matches):
                yield (
                    f"recall of {label} collapses, from {reference_matches:,} matches to "
                    f"{package_matches:,}"
                )


def _has_collapsed(reference_matches: int, package_matches: int) -> bool:
    lost_majority = reference_matches > 2 * package_matches
    lost_enough = reference_matches - package_matches >= _MIN_COLLAPSE_MATCHES
    lost_all = reference_matches > 1 and package_matches == 0
    return lost_majority and (lost_enough or lost_all)


def count_spans(records: Iterable[Prediction]) -> SpanCounts:
    """Return the spans of the first repetition in `records`, as a multiset."""
    return Counter(
        (str(record.document_id), (span.start, span.end, span.label))
        for record in records
        if record.repetition == 0
        for span in record.entities
    )


def compute_agreement(reference_spans: SpanCounts, predicted_spans: SpanCounts) -> float:
    """Return the F1 of `predicted_spans` against `reference_spans`, or 1 if both are empty."""
    total_count = reference_spans.total() + predicted_spans.total()
    shared_count = (reference_spans & predicted_spans).total()
    return safe_divide(2 * shared_count, total_count) if total_count else 1.0
