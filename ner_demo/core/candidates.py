"""Converts scored candidate spans to a system's predicted spans, for live and saved runs alike.

Overlaps are resolved first, in descending order of score, and the threshold is applied afterwards.
A span is only ever removed in favour of one with a higher score, so the order of the two steps
doesn't affect the result. The output of `resolve_candidate_overlaps` is therefore all that must be
saved to compute the prediction at any other threshold.
"""

from collections.abc import Iterable, Mapping
from numbers import Real
from operator import itemgetter

from ..messages.errors import format_list
from .span_conversion import get_field
from .spans import Span

#: Candidates are kept down to this score.
MIN_CANDIDATE_SCORE = 0.05
#: The default threshold of zero-shot span models. Other models have no default threshold.
ZERO_SHOT_THRESHOLD = 0.5

_get_offsets_and_label = itemgetter(0, 1, 3)
#: A single threshold for all labels, or a threshold by label.
Threshold = float | Mapping[str, float]


def split_by_threshold(
    candidates: Iterable[Span], threshold: Threshold | None, default: float | None = None
) -> tuple[list[Span], list[Span]]:
    """Return the `candidates` that pass `threshold`, and the others, both sorted by offset.

    `default` applies to the labels that a per-label `threshold` omits.
    """
    sorted_spans = sorted(candidates, key=_get_offsets_and_label)
    if threshold is None:
        return sorted_spans, []
    accepted_spans: list[Span] = []
    remaining_spans: list[Span] = []
    for span in sorted_spans:
        if passes_threshold(span.score, span.label, threshold, default):
            accepted_spans.append(span)
        else:
            remaining_spans.append(span)
    return accepted_spans, remaining_spans


def passes_threshold(
    score: float | None, label: str, threshold: Threshold | None, default: float | None = None
) -> bool:
    """Return whether `score` is None or exceeds the threshold for `label`.

    `default` applies to the labels that a per-label `threshold` omits.
    """
    if not (threshold is None or isinstance(threshold, (float, int))):
        threshold = threshold.get(label, default)
    return score is None or threshold is None or score > threshold


def describe_threshold(threshold: Threshold) -> str:
    """Format `threshold` for a message."""
    if isinstance(threshold, Mapping):
        label_thresholds = (f"{label} {value:g}" for label, value in threshold.items())
        return "thresholds " + format_list(label_thresholds, max_count=40)
    return f"threshold {threshold:g}"


def parse_span_score(span: object) -> float | None:
    """Return the score of an unvalidated `span`, or None if it is missing or invalid."""
    score = span.get("score") if type(span) is dict else get_field(span, "score")
    return float(score) if isinstance(score, (float, Real)) and abs(float(score)) < 1e9 else None


def compute_score_floor(threshold: Threshold | None) -> float:
    """Return the lowest score that is stored: `MIN_CANDIDATE_SCORE`, or a lower `threshold`."""
    thresholds = threshold.values() if isinstance(threshold, Mapping) else [threshold]
    return min([MIN_CANDIDATE_SCORE, *(value for value in thresholds if value is not None)])


def resolve_candidate_overlaps(candidates: Iterable[Span], nested: bool) -> list[Span]:
    """Remove each candidate that overlaps one with a higher score.

    With `nested`, remove only those that cross such a span or have the same offsets.
    """
    ranked_spans = sorted(candidates, key=lambda span: (-(span.score or 0), span.start, span.end))
    if nested:
        return _remove_crossing_spans(ranked_spans)
    return _remove_overlapping_spans(ranked_spans)


def _remove_overlapping_spans(ranked_spans: list[Span]) -> list[Span]:
    coverage_mask = bytearray(max((span.end for span in ranked_spans), default=0))
    selected_spans = []
    for span in ranked_spans:
        if coverage_mask.find(1, span.start, span.end) < 0:
            coverage_mask[span.start : span.end] = b"\1" * (span.end - span.start)
            selected_spans.append(span)
    return selected_spans


def _remove_crossing_spans(ranked_spans: list[Span]) -> list[Span]:
    selected_spans: dict[tuple[int, int], Span] = {}
    max_end_by_start: dict[int, int] = {}
    min_start_by_end: dict[int, int] = {}
    for span in ranked_spans:
        start = span.start
        end = span.end
        if (start, end) in selected_spans:
            continue
        is_crossing = any(
            max_end_by_start.get(offset, end) > end or min_start_by_end.get(offset, start) < start
            for offset in range(start + 1, end)
        )
        if not is_crossing:
            selected_spans[start, end] = span
            max_end_by_start[start] = max(end, max_end_by_start.get(start, end))
            min_start_by_end[end] = min(start, min_start_by_end.get(end, start))
    return list(selected_spans.values())
