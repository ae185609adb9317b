"""The per-document counts that every score, interval and test is computed from."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any, Self

from ..core.memory import unpack_span_keys
from ..core.span_conversion import get_field, get_span_label, parse_span_fields
from ..core.spans import SpanKey, describe_span_error, extract_span_keys
from ..statistics.descriptive import sum_units
from .matching import match_spans
from .records import Repetition
from .task import Task

SCHEMES = ("strict", "exact", "partial", "type")

#: A document's numbers of gold spans, predicted spans and strict matches, then its `NearMisses`.
DocumentCounts = tuple[int, ...]

#: A span that an adapter rejected for one of these reasons is a false positive, but not invalid.
_VALID_SPAN_REJECTION_REASONS = ("label", "duplicate")


def count_pairs(row: DocumentCounts, scheme: str) -> tuple[int, int]:
    """Return the numbers of correct and of other overlapping pairs in a row, or a sum of rows."""
    _, _, strict_correct, strict_other, exact_correct, exact_other, type_correct, type_other = row
    if scheme == "strict":
        return strict_correct, strict_other
    if scheme == "type":
        return strict_correct + type_correct, type_other
    return strict_correct + exact_correct, exact_other


def compute_f1_terms(row: DocumentCounts, scheme: str) -> tuple[int, int]:
    """Return F1's numerator (twice the credit) and denominator (gold plus predicted spans)."""
    correct_count, other_count = count_pairs(row, scheme)
    numerator = 2 * correct_count
    if scheme == "partial":
        numerator += other_count
    return numerator, row[0] + row[1]


class Counts:
    """The counts of one repetition of one system.

    Only the unmatched spans are stored, since the other predictions equal the gold.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        self.rows: list[DocumentCounts] = []
        #: The gold spans, and the valid predictions, without a strict match. Each is a flat list
        #: of start, end, label, start and so on.
        self._missed: list[Any] = []
        self._extra: list[Any] = []
        #: By document index, the labels of the predictions that can't match under any scheme.
        self.unmatchable_labels_by_document: dict[int, list[str]] = {}
        #: The number of documents that failed, were skipped or have no record.
        self.failed_count = 0
        #: The number of documents that lower coverage.
        self.uncovered_count = 0
        #: The number of invalid predicted spans.
        self.invalid_spans = 0
        #: The number of predictions whose label is in the dataset but wasn't requested.
        self.excluded_span_count = 0
        self.first_invalid_message = ""
        #: The predictions in an unrecognized shape, each with its document's index.
        self.unrecognized_spans: list[tuple[int, Any]] = []

    @classmethod
    def from_records(cls, task: Task, records: Repetition) -> "Counts":
        """Validate the spans of `records`, and count them."""
        counts = cls(task)
        return counts._count_documents(counts._iter_valid_keys(records))

    @classmethod
    def from_keys(cls, task: Task, documents: Iterable[list[SpanKey]]) -> "Counts":
        """Count spans that are known to be valid. `documents` has one list for each document."""
        return cls(task)._count_documents(documents)

    def _count_documents(self, documents: Iterable[list[SpanKey]]) -> Self:
        # The loop runs for each document, so it uses local names and makes as few calls as it can.
        requested_labels = self.task.prompts
        rows = self.rows
        all_missed = self._missed
        all_extra = self._extra
        interned_rows: dict[DocumentCounts, DocumentCounts] = {}  # Few rows are distinct.
        for gold, predicted in zip(self.task.spans, documents, strict=True):
            gold_count = len(gold)
            if predicted == gold:
                row: DocumentCounts = (gold_count, gold_count, gold_count, 0, 0, 0, 0, 0)
            else:
                missed, extra, near_misses = match_spans(gold, predicted)
                for key in extra:
                    if key[2] not in requested_labels:
                        predicted = self._remove_unrequested_labels(predicted)
                        missed, extra, near_misses = match_spans(gold, predicted)
                        break
                for key in missed:
                    all_missed += key
                for key in extra:
                    all_extra += key
                row = (gold_count, len(predicted), gold_count - len(missed)) + near_misses  # noqa: RUF005
            rows.append(interned_rows.setdefault(row, row))
        for index, labels in self.unmatchable_labels_by_document.items():
            gold_count, matchable_count, *pair_counts = rows[index]
            rows[index] = (gold_count, matchable_count + len(labels), *pair_counts)
        return self

    def _iter_valid_keys(self, records: Repetition) -> Iterator[list[SpanKey]]:
        for status, entities, rejected, text in zip(
            records.statuses, records.entities, records.rejected, self.task.gold.texts, strict=True
        ):
            if status == "ok":
                keys, invalid = extract_span_keys(entities, text)
                if invalid or rejected:
                    self._record_invalid_spans(invalid, rejected)
                yield keys
            else:
                self.failed_count += 1
                self.uncovered_count += 1
                self._record_unmatchable(map(get_span_label, [*entities, *rejected]))
                yield []

    def _remove_unrequested_labels(self, keys: list[SpanKey]) -> list[SpanKey]:
        self._record_unmatchable(key[2] for key in keys if key[2] not in self.task.prompts)
        return [key for key in keys if key[2] in self.task.prompts]

    def _record_unmatchable(self, labels: Iterable[str]) -> None:
        """Record the `labels` of the current document's predictions that can't match."""
        for label in labels:
            if label in self.task.excluded_labels:
                self.excluded_span_count += 1
            else:
                self.unmatchable_labels_by_document.setdefault(len(self.rows), []).append(label)

    def _record_invalid_spans(self, invalid: list[Any], rejected: Sequence[Any]) -> None:
        index = len(self.rows)
        self._record_unmatchable(map(get_span_label, [*invalid, *rejected]))
        self.unrecognized_spans += [
            (index, span) for span in invalid if not parse_span_fields(span)
        ]
        invalid += [
            span
            for span in rejected
            if get_field(span, "reason") not in _VALID_SPAN_REJECTION_REASONS
        ]
        invalid = [
            span for span in invalid if get_span_label(span) not in self.task.excluded_labels
        ]
        if not invalid:
            return
        self.invalid_spans += len(invalid)
        if self.task.invalid_spans != "fp":
            self.uncovered_count += 1
        if not self.first_invalid_message:
            gold = self.task.gold
            reason = get_field(invalid[0], "message") or describe_span_error(
                invalid[0], gold.texts[index]
            )
            self.first_invalid_message = f"document {gold.ids[index]}: {reason}"

    @property
    def completion(self) -> float:
        """The fraction of the documents that have a record with the status `ok`."""
        return (len(self.task) - self.failed_count) / len(self.task)

    @property
    def coverage(self) -> float:
        """Like `completion`, but an invalid span also lowers it, unless the policy is `fp`."""
        return (len(self.task) - self.uncovered_count) / len(self.task)

    @cached_property
    def total(self) -> DocumentCounts:
        """The sum of `rows`."""
        return sum_units(Counter(self.rows))

    @cached_property
    def unmatchable_label_counts(self) -> Counter[str]:
        """By label, the number of predictions that can't match under any scheme."""
        return Counter(chain.from_iterable(self.unmatchable_labels_by_document.values()))

    @cached_property
    def by_label(self) -> dict[str, tuple[int, int, int]]:
        """Each requested label's strict TP, FP and FN."""
        fn = Counter(self._missed[2::3])
        fp = Counter(self._extra[2::3])
        fp += self.unmatchable_label_counts
        support = self.task.support
        return {
            label: (support[label] - fn[label], fp[label], fn[label]) for label in self.task.prompts
        }

    @cached_property
    def label_terms(self) -> dict[str, dict[int, tuple[int, int]]]:
        """Each label's strict F1 terms, by the index of each unit (document or group) with it."""
        terms: dict[str, dict[int, tuple[int, int]]] = defaultdict(dict)

        def add_terms(label: str, unit_index: int, credit: int, total: int) -> None:
            previous = terms[label].get(unit_index, (0, 0))
            terms[label][unit_index] = previous[0] + credit, previous[1] + total

        unit_indices = self.task.unit_indices
        for unit_index, gold, (missed, extra) in zip(
            unit_indices, self.task.spans, self.iter_unmatched_spans(), strict=True
        ):
            # Start from the terms of a perfect prediction, then adjust for each unmatched span.
            for keys, credit, total in ((gold, 2, 2), (missed, -2, -1), (extra, 0, 1)):
                for key in keys:
                    add_terms(key[2], unit_index, credit, total)
        for document_index, labels in self.unmatchable_labels_by_document.items():
            for label in labels:
                add_terms(label, unit_indices[document_index], 0, 1)
        return {label: terms[label] for label in self.task.prompts}

    def iter_unmatched_spans(self) -> Iterator[tuple[list[SpanKey], list[SpanKey]]]:
        """Yield each document's gold spans, and its valid predictions, without a strict match."""
        missed = unpack_span_keys(self._missed)
        extra = unpack_span_keys(self._extra)
        for index, (gold_count, predicted_count, match_count, *_) in enumerate(self.rows):
            matchable_count = predicted_count - len(
                self.unmatchable_labels_by_document.get(index, ())
            )
            yield (
                sorted(islice(missed, gold_count - match_count)),
                sorted(islice(extra, matchable_count - match_count)),
            )

    def agrees_with(self, other: "Counts") -> bool:
        """Return whether `other` has the same counts and the same unmatched spans."""
        has_same_counts = self.rows == other.rows and self.failed_count == other.failed_count
        return has_same_counts and list(self.iter_unmatched_spans()) == list(
            other.iter_unmatched_spans()
        )
