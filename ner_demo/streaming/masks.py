"""What stands in for detected text."""

import re
from collections.abc import Callable, Iterable

from ..core.labels import canonicalize_label
from ..core.spans import Span
from ..messages.errors import require_choice
from .placeholders import Placeholders, tag_of

Mask = Callable[[Span], str]
MASKS = ("characters", "tags", "placeholders")
_NUMBER = re.compile(r"-?\d[\d.eE+-]*")
_BEFORE_A_VALUE, _AFTER_A_VALUE = (
    re.compile(r'(?:":|":\s?\[[\d.,\s-]*)\s*$'),
    re.compile(r"\s*[,\]}]"),
)


def mask_of(mask: str | Mask) -> Mask:
    if not isinstance(mask, str):
        return mask
    require_choice("mask", mask, MASKS)
    return Placeholders() if mask == "placeholders" else tags if mask == "tags" else characters


def characters(span: Span) -> str:
    return "*" * len(span.text)


def tags(span: Span) -> str:
    return f"[{tag_of(span.label)}]"


def masked(text: str, spans: Iterable[Span], mask_for: Callable[[str], Mask], part: slice) -> str:
    """That part of the text. Overlapping spans are masked as one, under the label of the first and
    longest."""
    parts, done = [], part.start or 0
    for start, end, label in united(text, spans):
        mask = mask_for(label)
        if bounds := _json_number(text, done, start, end):
            start, end = bounds
        span = Span(start, end, text[start:end], label)
        parts += [text[done:start], _quoted(span, mask) if bounds else mask(span)]
        done = end
    return "".join([*parts, text[done : part.stop]])


def united(text: str, spans: Iterable[Span]) -> list[tuple[int, int, str]]:
    """The parts of a name that only a hyphen or a space parts are one mention too."""
    stretches: list[tuple[int, int, str]] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end, span.label)):
        start, end, label = stretches[-1] if stretches else (0, -2, "")
        is_name = label == span.label and canonicalize_label(label) == "person"
        if span.start < end or (
            is_name and span.start <= end + 1 and text[end : span.start] in " -"
        ):
            stretches[-1] = start, max(end, span.end), label
        else:
            stretches.append((span.start, span.end, span.label))
    return stretches


def _json_number(text: str, done: int, start: int, end: int) -> tuple[int, int] | None:
    """The bounds of the number that this stretch is in, if that is a value in JSON."""
    start -= start > done and text[start - 1] == "-"
    number = _NUMBER.match(text, start)
    if number and number.end() >= end and _AFTER_A_VALUE.match(text, number.end()):
        return number.span() if _BEFORE_A_VALUE.search(text, max(0, start - 200), start) else None
    return None


def _quoted(span: Span, mask: Mask) -> str:
    """A masked number becomes a string, so that the JSON still parses. Your own mask decides."""
    if isinstance(mask, Placeholders):
        return f'"{mask(span, bare=True)}"'
    if mask is characters:
        return f'"{characters(span)[2:]}"'
    return f'"{mask(span)}"' if mask is tags else mask(span)
