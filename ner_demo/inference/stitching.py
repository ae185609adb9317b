"""Merges the predictions for a document's windows, without splitting or repeating a mention."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

from ..core.prediction import Prediction
from ..core.spans import Span
from ..text.words import Bounds

_SUMMED_USAGE_FIELDS = ("input_tokens", "output_tokens", "cost", "seconds")


def merge_windows(
    text: str,
    windows: Bounds,
    predictions: Sequence[Sequence[Prediction]],
    label_groups: Sequence[Sequence[str]],
) -> Prediction:
    """Join adjacent windows at a seam: a position that, if possible, no predicted span crosses.

    `predictions` has, for each of `windows`, one prediction for each of `label_groups`.
    """
    usage = _sum_usage([result.usage for result in chain(*predictions) if result.usage])
    description: dict[str, Any] = {"bounds": windows}
    if len(label_groups) > 1:
        description["label_groups"] = label_groups

    spans_by_window = []
    rejected = []
    for (start, end), window_predictions in zip(windows, predictions, strict=True):
        window_spans = []
        for prediction in window_predictions:
            if prediction.error:
                error = f"In window [{start},{end}): {prediction.error}"
                return Prediction.failure(error, usage=usage, windows=description)
            window_spans += [
                span._replace(start=span.start + start, end=span.end + start)
                for span in prediction.entities
            ]
            rejected += [{**span, "window": [start, end]} for span in prediction.rejected]
        spans_by_window.append(window_spans)

    seams = [0]
    for (left, right), (left_spans, right_spans) in zip(
        pairwise(windows), pairwise(spans_by_window), strict=True
    ):
        seams.append(_find_seam(max(right[0], seams[-1]), left[1], left_spans + right_spans))
    seams.append(len(text))

    spans = _select_spans(text, seams, spans_by_window)
    description["seams"] = seams[1:-1]
    return Prediction(spans, rejected=rejected, usage=usage, windows=description)


def _find_seam(low: int, high: int, spans: list[Span]) -> int:
    """Return the offset that the lowest total score crosses. Ties go to the most central one."""
    weight_changes = [0] * (high - low + 2)
    for span in spans:
        first = max(span.start + 1, low)
        last = min(span.end - 1, high)
        if first <= last:
            weight = 1 + round(10 * (1 if span.score is None else span.score))
            weight_changes[first - low] += weight
            weight_changes[last - low + 1] -= weight
    weights = list(accumulate(weight_changes[:-1]))
    middle = (high - low) / 2
    return low + min(range(len(weights)), key=lambda index: (weights[index], abs(index - middle)))


def _select_spans(text: str, seams: list[int], spans_by_window: list[list[Span]]) -> list[Span]:
    """Return each window's spans between its two seams, joined where they cross one."""
    selected: list[Span] = []
    crossing: list[Span] = []
    following = [*spans_by_window[1:], []]
    for (low, high), window_spans, next_spans in zip(
        pairwise(seams), spans_by_window, following, strict=True
    ):
        between_seams = [span for span in window_spans if span.end > low and span.start < high]
        spans = _join_fragments(text, crossing, between_seams)
        contested_start = min([high, *(span.start for span in next_spans if span.end > high)])
        selected += [span for span in spans if span.end <= contested_start]
        crossing = [span for span in spans if span.end > contested_start]
    return selected


def _join_fragments(text: str, fragments: list[Span], spans: list[Span]) -> list[Span]:
    """Join the fragments of a mention that is longer than the overlap between two windows."""
    spans = sorted(spans, key=lambda span: span[:2])
    for fragment in fragments:
        candidates = spans[: bisect_left(spans, fragment.end, key=lambda span: span.start)]
        overlapping = [
            span
            for span in candidates
            if span.label == fragment.label and span.end > fragment.start
        ]
        start = min(span.start for span in [fragment, *overlapping])
        end = max(span.end for span in [fragment, *overlapping])
        scores = [span.score for span in [fragment, *overlapping] if span.score is not None]
        joined_span = Span(start, end, text[start:end], fragment.label, max(scores, default=None))
        other_spans = [span for span in spans if span not in overlapping]
        spans = sorted([joined_span, *other_spans], key=lambda span: span[:2])
    return spans


def _sum_usage(calls: list[Mapping[str, Any]]) -> dict[str, Any] | None:
    if not calls:
        return None
    totals = {}
    for name in _SUMMED_USAGE_FIELDS:
        values = [call.get(name) for call in calls]
        totals[name] = None if None in values else sum(filter(None, values))
    return totals | {"reused": all(call.get("reused") for call in calls), "calls": calls}
