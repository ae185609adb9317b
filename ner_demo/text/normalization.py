"""Decodes escapes and normalizes Unicode in a text, with an offset map back to the source."""

import html
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from ..core.spans import Span
from .words import classify_characters

_ENCODED_PATTERN = re.compile(
    r"""(?P<percent>(?:%[0-9A-Fa-f]{2}){1,12})"""
    r"""|(?P<unicode>\\u[dD][89abAB][0-9A-Fa-f]{2}\\u[0-9A-Fa-f]{4}|\\u[0-9A-Fa-f]{4})"""
    r"""|(?P<path>\b[A-Za-z]:\\(?!\\)[^\s"]*+)"""  # In C:\Users\nina, \n is no line break.
    r"""|(?P<escape>\\[nrt"/\\])"""
    r"""|(?P<entity>&(?:#\d{2,6}|#[xX][0-9A-Fa-f]{2,5}|[A-Za-z]{2,8});)"""
    r"""|(?P<other>[^\s -~])"""
)
_BACKSLASH_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class NormalizedText(NamedTuple):
    """The normalized `text` of `source`, with a map from its offsets to those of `source`."""

    source: str
    text: str
    #: For each character of `text`, the start and the end in `source` of what it was decoded from.
    starts: Sequence[int]
    ends: Sequence[int]

    def to_source_span(self, start: int, end: int, label: str, score: float | None = None) -> Span:
        """Return the span of `source` that corresponds to `text[start:end]`."""
        source_start = self.starts[start]
        source_end = self.ends[end - 1]
        return Span(source_start, source_end, self.source[source_start:source_end], label, score)


def normalize_text(source: str) -> NormalizedText:
    """Normalize `source`, and map the offsets of the result back to it.

    This decodes percent-encoding, JSON escapes and HTML entities, applies NFKC to forms such as
    full-width letters, and removes invisible characters.
    """
    segments = []
    starts: list[int] = []
    ends: list[int] = []
    offset = 0
    for match in _ENCODED_PATTERN.finditer(source):
        decoded = _decode_match(match)
        if decoded != match[0]:
            start, end = match.span()
            segments += [source[offset:start], decoded]
            starts += [*range(offset, start), *[start] * len(decoded)]
            ends += [*range(offset + 1, start + 1), *[end] * len(decoded)]
            offset = end
    if not offset:
        return NormalizedText(source, source, range(len(source)), range(1, len(source) + 1))
    starts += range(offset, len(source))
    ends += range(offset + 1, len(source) + 1)
    return NormalizedText(source, "".join([*segments, source[offset:]]), starts, ends)


def _decode_match(match: re.Match[str]) -> str:
    encoded = match[0]
    group_name = match.lastgroup
    if group_name == "other":
        return "" if classify_characters(encoded) == "i" else unicodedata.normalize("NFKC", encoded)
    if group_name == "percent":
        decoded = unquote(encoded)
        return encoded if "\ufffd" in decoded else decoded
    if group_name == "unicode":
        code_units = bytes.fromhex(encoded.replace("\\u", ""))
        return code_units.decode("utf-16-be", "replace")
    if group_name == "escape":
        return _BACKSLASH_ESCAPES.get(encoded[1], encoded[1])
    return html.unescape(encoded) if group_name == "entity" else encoded
