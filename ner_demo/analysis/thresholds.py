"""Precision, recall and F1 at every threshold, from one pass over the saved candidates."""

import zlib
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

from ..core.candidates import MIN_CANDIDATE_SCORE, ZERO_SHOT_THRESHOLD, parse_span_score
from ..core.prediction import Prediction
from ..core.span_conversion import get_field, get_span_label
from ..core.spans import SpanKey, extract_span_keys
from ..scoring.records import align_predictions
from ..scoring.result import PrecisionRecallF1
from ..scoring.task import Task

THRESHOLD_GRID = tuple(step / 100 for step in range(round(100 * MIN_CANDIDATE_SCORE), 100))
FOLD_COUNT = 5

#: A predicted span's document index, key and score, and whether it is a strict match. This is a
#: plain tuple because one is created for every span.
_Candidate = tuple[int, SpanKey, float | None, bool]


@dataclass(frozen=True)
class ThresholdCurve:
    """The counts at each threshold of `THRESHOLD_GRID`."""

    #: The number of strict matches at each threshold.
    match_counts: Sequence[int]
    #: The number of spans that pass each threshold.
    predicted_counts: Sequence[int]
    #: The number of gold spans.
    gold_count: int

    @classmethod
    def from_candidates(cls, candidates: Iterable[_Candidate], gold_count: int) -> "ThresholdCurve":
        """Count the `candidates` above each threshold. One without a score passes them all."""
        # Index n counts the candidates that pass exactly the first n thresholds.
        match_histogram = [0] * (len(THRESHOLD_GRID) + 1)
        predicted_histogram = [0] * (len(THRESHOLD_GRID) + 1)
        for _, _, score, is_match in candidates:
            index = len(THRESHOLD_GRID) if score is None else bisect_left(THRESHOLD_GRID, score)
            match_histogram[index] += is_match
            predicted_histogram[index] += 1
        match_counts = _compute_suffix_sums(match_histogram[1:])
        predicted_counts = _compute_suffix_sums(predicted_histogram[1:])
        return cls(match_counts, predicted_counts, gold_count)

    def get_metrics_at(self, threshold: float) -> PrecisionRecallF1:
        """Return precision, recall and F1 at `threshold`, which must be in `THRESHOLD_GRID`."""
        index = THRESHOLD_GRID.index(threshold)
        return PrecisionRecallF1.from_counts(
            self.match_counts[index], self.predicted_counts[index], self.gold_count
        )

    @cached_property
    def best_threshold(self) -> float:
        """The threshold with the highest F1 and, among ties, the nearest to 0.5."""
        points = zip(THRESHOLD_GRID, self.match_counts, self.predicted_counts, strict=True)
        sort_keys = []
        for threshold, match_count, predicted_count in points:
            half_f1 = match_count / (predicted_count + self.gold_count or 1)
            sort_keys.append((half_f1, -abs(threshold - ZERO_SHOT_THRESHOLD), threshold))
        return max(sort_keys)[2]

    def to_dict(self) -> dict[str, Any]:
        """Return the best threshold, and each metric's list of values over `THRESHOLD_GRID`."""
        columns = zip(*map(self.get_metrics_at, THRESHOLD_GRID), strict=True)
        return {"best": self.best_threshold} | dict(
            zip(PrecisionRecallF1._fields, map(list, columns), strict=True)
        )


class ThresholdSweep:
    """The threshold sweep of one system's first repetition.

    Args:
        task: The gold and its labels.
        records: The system's predictions, with their below-threshold candidates if they have any.
        excluded_indices: The indices of the documents to leave out.
    """

    def __init__(
        self, task: Task, records: Iterable[Any], excluded_indices: Collection[int] = ()
    ) -> None:
        self.task = task
        self._candidates = [
            candidate
            for candidate in _match_candidates(task, records)
            if candidate[0] not in excluded_indices
        ]
        #: The document index and the label of each gold span.
        self._gold_labels = [
            (index, key[2])
            for index, keys in enumerate(task.spans)
            for key in keys
            if index not in excluded_indices
        ]

    @property
    def has_scores(self) -> bool:
        """Whether any span has a score."""
        return any(score is not None for _, _, score, _ in self._candidates)

    @cached_property
    def span_scores(self) -> dict[tuple[int, SpanKey], float | None]:
        """The score of each (document index, span)."""
        return {(index, key): score for index, key, score, _ in self._candidates}

    @cached_property
    def overall(self) -> ThresholdCurve:
        """The curve over all labels."""
        return ThresholdCurve.from_candidates(self._candidates, len(self._gold_labels))

    @cached_property
    def by_label(self) -> dict[str, ThresholdCurve]:
        """The curve of each label."""
        gold_counts = Counter(label for _, label in self._gold_labels)
        candidates_by_label = defaultdict(list)
        for candidate in self._candidates:
            label = candidate[1][2]
            candidates_by_label[label].append(candidate)
        return {
            label: ThresholdCurve.from_candidates(candidates_by_label[label], gold_counts[label])
            for label in self.task.prompts
        }

    def compute_cross_fitted_f1(self) -> float:
        """Return the F1 when each fold is scored at the best threshold of the other folds."""
        folds = self._assign_folds()
        match_count = 0
        predicted_count = 0
        for fold in range(FOLD_COUNT):
            held_out = [candidate for candidate in self._candidates if folds[candidate[0]] == fold]
            training = [candidate for candidate in self._candidates if folds[candidate[0]] != fold]
            training_gold_count = sum(folds[index] != fold for index, _ in self._gold_labels)
            training_curve = ThresholdCurve.from_candidates(training, training_gold_count)
            held_out_curve = ThresholdCurve.from_candidates(held_out, 0)
            threshold_index = THRESHOLD_GRID.index(training_curve.best_threshold)
            match_count += held_out_curve.match_counts[threshold_index]
            predicted_count += held_out_curve.predicted_counts[threshold_index]
        return PrecisionRecallF1.from_counts(
            match_count, predicted_count, len(self._gold_labels)
        ).f1

    def _assign_folds(self) -> list[int]:
        """Return the fold of each document.

        Folds are assigned by article if there are enough articles, and otherwise by a hash of the
        text, so that duplicates share a fold.
        """
        folds = [
            zlib.crc32(text.encode("utf-8", "replace")) % FOLD_COUNT
            for text in self.task.gold.texts
        ]
        for group_index, document_indices in enumerate(self.task.groups or ()):
            for document_index in document_indices:
                folds[document_index] = group_index % FOLD_COUNT
        return folds

    def compute_calibration_bins(self) -> list[dict[str, Any]]:
        """Return the span count, mean score and precision of each non-empty bin of width 0.1."""
        bins = defaultdict(list)
        for _, _, score, is_match in self._candidates:
            if score is not None:
                bins[max(0, min(int(score * 10), 9))].append((score, is_match))
        rows = []
        for bin_index, spans in sorted(bins.items()):
            rows.append(
                {
                    "from": bin_index / 10,
                    "spans": len(spans),
                    "mean_score": sum(score for score, _ in spans) / len(spans),
                    "precision": sum(is_match for _, is_match in spans) / len(spans),
                }
            )
        return rows


def _compute_suffix_sums(counts: list[int]) -> list[int]:
    return list(accumulate(reversed(counts)))[::-1]


def _merge_candidates(record: Any) -> Any:
    """Return `record` with its below-threshold `candidates` appended to its `entities`."""
    candidates = get_field(record, "candidates")
    if not candidates:
        return record
    prediction = record if isinstance(record, Prediction) else Prediction.from_dict(record)
    return prediction._replace(entities=[*prediction.entities, *candidates])


def _match_candidates(task: Task, records: Any) -> Iterator[_Candidate]:
    """Yield every span of the first repetition in `records`, matched against the gold."""
    if type(records) is list:
        records = list(map(_merge_candidates, records))
    repetition = align_predictions(task, records)[0]
    documents = zip(
        task.spans,
        task.gold.texts,
        repetition.statuses,
        repetition.entities,
        repetition.rejected,
        strict=True,
    )
    for index, (gold_keys, text, status, spans, rejected_spans) in enumerate(documents):
        unmatched_gold = set(gold_keys) if status == "ok" else set()
        keys, invalid_spans = extract_span_keys(spans, text)
        if invalid_spans:
            keys = [_get_key_or_placeholder(span, text) for span in spans]
        scores = map(parse_span_score, spans)
        scored_keys: Iterable[tuple[SpanKey, float | None]] = zip(keys, scores, strict=True)
        if len(set(keys)) < len(keys):
            # Among duplicates, the highest score gets the match. No score counts as the highest.
            scored_keys = sorted(
                scored_keys, key=lambda pair: -2e9 if pair[1] is None else -pair[1]
            )
        for key, score in scored_keys:
            if key[2] not in task.excluded_labels:
                yield index, key, score, key in unmatched_gold
                unmatched_gold.discard(key)
        for span in rejected_spans:
            if (label := get_span_label(span)) not in task.excluded_labels:
                yield index, (0, 0, label), parse_span_score(span), False


def _get_key_or_placeholder(span: Any, text: str) -> SpanKey:
    """Return the key of `span`. An invalid span keeps its label, with offsets that no gold has."""
    keys, _ = extract_span_keys([span], text)
    return keys[0] if keys else (0, 0, get_span_label(span))
