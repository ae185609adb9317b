"""Ranges of a gold text whose annotation is missing. Predictions that overlap one aren't scored."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..messages.errors import InputError, quote_value
from .span_conversion import is_integral, parse_span_fields

#: The key in `Document.meta` of the ranges, each `[start, end]` in characters.
UNANNOTATED_KEY = "unannotated_ranges"

Ranges = Sequence[Sequence[int]]


def merge_token_ranges(tokens: Iterable[tuple[int, int, bool]]) -> list[list[int]]:
    """Return the range of each run of unannotated tokens, from `(start, end, is_unannotated)`."""
    ranges: list[list[int]] = []
    is_open = False
    for start, end, is_unannotated in tokens:
        if is_unannotated and is_open:
            ranges[-1][1] = end
        elif is_unannotated:
            ranges.append([start, end])
        is_open = is_unannotated
    return ranges


def collect_unannotated(metas: Sequence[Mapping[str, Any] | None]) -> dict[int, Ranges]:
    """Return the ranges of each document that has some, by the index of its `meta` in `metas`."""
    if not any(metas):
        return {}
    ranges_by_index = {
        index: meta[UNANNOTATED_KEY]
        for index, meta in enumerate(metas)
        if meta and isinstance(meta, dict) and meta.get(UNANNOTATED_KEY)
    }
    for index, ranges in ranges_by_index.items():
        if not isinstance(ranges, list | tuple) or not all(map(_is_range, ranges)):
            raise InputError(
                f'In document {index + 1}, "{UNANNOTATED_KEY}" must be a list of [start, end], not '
                f"{quote_value(ranges)}."
            )
    return ranges_by_index


def filter_scored_spans(spans: Iterable[Any], ranges: Ranges) -> list[Any]:
    """Return the `spans` that overlap none of `ranges`. Keep invalid spans, which count too."""
    return [span for span in spans if not _overlaps_any_range(span, ranges)]


def _is_range(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and all(map(is_integral, value))


def _overlaps_any_range(span: Any, ranges: Ranges) -> bool:
    span_fields = parse_span_fields(span)
    if span_fields is None or not _is_range(span_fields[:2]):
        return False
    return any(span_fields[0] < end and start < span_fields[1] for start, end in ranges)
