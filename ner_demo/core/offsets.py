"""Converts other offset conventions to the default: code points, with an exclusive end."""

import re
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate

from ..messages.errors import InputError, require_choice

#: Each convention, with the text that completes "the offsets seem to ...". The `offsets` option
#: names one convention, or several separated by commas.
CONVENTION_DESCRIPTIONS = {
    "utf16": "count UTF-16 units, as JavaScript does",
    "utf8": "count UTF-8 bytes",
    "crlf": "count each CRLF line end as one character",
    "inclusive": "have inclusive ends",
    "one-based": "count from 1",
    "words": "count the words between spaces",
}
DEFAULT_OFFSETS = "characters"
#: The codec of each unit, and the unit's size in bytes.
_CODECS = {"utf16": ("utf-16-le", 2), "utf8": ("utf-8", 1)}

#: Converts a start and an end to code points. An offset inside a character ends in .5.
OffsetConverter = Callable[[int, int], tuple[float, float]]


def validate_offsets_option(offsets: object) -> None:
    """Raise `InputError` unless `offsets` names known conventions, with at most one unit."""
    conventions = offsets.split(",") if isinstance(offsets, str) else [offsets]
    for convention in conventions:
        require_choice("offsets", convention, [DEFAULT_OFFSETS, *CONVENTION_DESCRIPTIONS])
    if len({*_CODECS, "words"} & set(conventions)) > 1:
        raise InputError("Offsets count only one of utf16, utf8 and words.")


def create_offset_converter(text: str, offsets: str) -> OffsetConverter:
    """Return a function that converts offsets in `text` from the conventions in `offsets`."""
    conventions = offsets.split(",")
    start_shift = -1 if "one-based" in conventions else 0
    end_shift = start_shift + 1 if "inclusive" in conventions else start_shift
    if "words" in conventions:
        return lambda start, end: _convert_word_indices(text, start + start_shift, end + end_shift)
    unit = next((name for name in conventions if name in _CODECS and not text.isascii()), None)
    merge_crlf = "crlf" in conventions and "\r\n" in text
    unit_offsets = _compute_unit_offsets(text, unit, merge_crlf) if unit or merge_crlf else None

    def convert_offset(offset: int) -> float:
        if unit_offsets is None or offset < 0:
            return offset
        if offset > unit_offsets[-1]:
            return offset - unit_offsets[-1] + len(text)
        index = bisect_left(unit_offsets, offset)
        return index if unit_offsets[index] == offset else index - 0.5

    return lambda start, end: (convert_offset(start + start_shift), convert_offset(end + end_shift))


def measure_length(text: str, offsets: str) -> int:
    """Return the length of `text` in the unit that `offsets` counts."""
    for convention in offsets.split(","):
        if convention in _CODECS:
            codec, unit_size = _CODECS[convention]
            return len(text.encode(codec, "surrogatepass")) // unit_size
    return len(text)


def _convert_word_indices(text: str, start: int, end: int) -> tuple[int, int]:
    """Return the offsets of words `start:end`, or offsets past the end of `text` if invalid."""
    word_bounds = _find_word_bounds(text)
    if 0 <= start < end <= len(word_bounds):
        return word_bounds[start][0], word_bounds[end - 1][1]
    return len(text), len(text) + 1


@lru_cache(8)
def _find_word_bounds(text: str) -> list[tuple[int, int]]:
    return [word.span() for word in re.finditer(r"\S+", text)]


@lru_cache(8)  # The spans of one text are converted consecutively, under a few conventions.
def _compute_unit_offsets(text: str, unit: str | None, merge_crlf: bool) -> list[int]:
    """Return the offset in `unit` of each code point offset in `text`."""
    width_by_char = dict.fromkeys(set(text), 1)
    if unit:
        codec, unit_size = _CODECS[unit]
        width_by_char = {
            char: len(char.encode(codec, "surrogatepass")) // unit_size for char in width_by_char
        }
    widths = list(map(width_by_char.__getitem__, text))
    index = -1
    while merge_crlf and (index := text.find("\r\n", index + 1)) >= 0:
        widths[index] = 0
    return list(accumulate(widths, initial=0))
