"""Convert a file's span offsets to code points, and reject systematically shifted offsets."""

from collections.abc import Callable, Container, Sequence
from typing import Any

from ..core.offsets import DEFAULT_OFFSETS, create_offset_converter
from ..core.span_conversion import (
    get_field,
    get_score,
    is_integral,
    parse_span_fields,
    stringify_label,
)
from ..core.spans import Span
from ..messages.errors import InputError
from ..text.offset_units import detect_offset_mismatch
from .entries import Source
from .options import ReadOptions


def normalize_spans(entities: Any, text: str, options: ReadOptions) -> Any:
    """Return `entities` with code point offsets, and with class indices replaced by label names.

    Malformed spans are returned unchanged, so that validation reports them.
    """
    if not isinstance(entities, list):
        return entities
    if options.offsets in (None, DEFAULT_OFFSETS) and not options.class_names:
        return entities
    convert_offsets = create_offset_converter(text, options.offsets or DEFAULT_OFFSETS)
    class_names = options.class_names or ()

    def normalize_span(span: Any) -> Any:
        parts = parse_span_fields(span)
        if not parts or not (is_integral(parts[0]) and is_integral(parts[1])):
            return span
        start, end = convert_offsets(int(parts[0]), int(parts[1]))
        label = stringify_label(parts[3])
        if isinstance(label, str) and label.isdecimal() and int(label) < len(class_names):
            label = class_names[int(label)]
        score = get_score(span)
        normalized_span = dict(zip(Span._fields, (start, end, parts[2], label, score), strict=True))
        if get_field(span, "source_location"):
            normalized_span["source_location"] = span["source_location"]
        return normalized_span

    return list(map(normalize_span, entities))


def require_unshifted(
    texts: Sequence[str],
    entities: Sequence[Any],
    source: Source,
    locate: Callable[[int], str],
    get_gold_offsets: Callable[[int], Container[tuple[int, int]]] | None = None,
) -> None:
    """Raise `InputError` if `entities` fit `texts` better under another offset convention.

    `locate` and `get_gold_offsets` take a document index. `--offsets characters` skips the check.
    """
    declared_offsets = source.options.offsets
    if declared_offsets == DEFAULT_OFFSETS:
        return
    if shift := detect_offset_mismatch(
        texts, entities, declared_offsets or DEFAULT_OFFSETS, get_gold_offsets
    ):
        location = get_field(shift.example_span, "source_location") or locate(shift.document_index)
        message = f"{location}: {shift.message} Use `--offsets {shift.offsets}` to read them."
        if not declared_offsets:
            message += f" If they are right as they stand, use `--offsets {DEFAULT_OFFSETS}`."
        raise InputError(message)
