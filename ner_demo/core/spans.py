"""The `Span` type, and the validation of spans against their text."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from numbers import Real
from sys import intern
from typing import Any, NamedTuple
from unicodedata import normalize

from ..messages.errors import InputError, quote_value
from ..messages.option_names import format_option_names
from . import offsets
from .span_conversion import (
    describe_unknown_shape,
    get_field,
    is_integral,
    is_unlabeled_span,
    parse_span_fields,
    stringify_label,
)

#: The fields that scoring compares: start, end and label.
SpanKey = tuple[int, int, str]
#: The maximum number of spans that may overlap at one offset, in gold or in a prediction.
_MAX_OVERLAP_DEPTH = 1_000


class Span(NamedTuple):
    """A labelled mention in a source text.

    Offsets count code points and are half-open, so `source[start:end] == text`.

    Attributes:
        start: The offset of the first character.
        end: The offset after the last character.
        text: The text of the mention.
        label: The entity type.
        score: The model's confidence, or None if the span has none.
    """

    start: int
    end: int
    text: str
    label: str
    score: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Convert the span to a dict.

        Returns:
            A dict with `start`, `end`, `text` and `label`, and with `score` unless it is None.
        """
        fields = {"start": self.start, "end": self.end, "text": self.text, "label": self.label}
        return fields if self.score is None else fields | {"score": self.score}


class InvalidSpanError(InputError):
    """A span that fails validation. `reason` is `shape`, `offsets`, `text` or `label`."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def collect_dict_keys(records: Sequence[Any]) -> set[Any] | None:
    """Return the union of the keys of `records`, or None unless the type of each is `dict`."""
    return set().union(*records) if set(map(type, records)) == {dict} else None


def extract_field_columns(
    records: Sequence[Any], keys: set[Any] | None, **defaults: Any
) -> list[list[Any]]:
    """Return a column of the values in `records` for each field name in `defaults`.

    `keys` is the result of `collect_dict_keys` for `records`.
    """
    if keys is not None:
        # This runs once for each document and field, so `map` keeps the loop in C.
        return [
            list(map(dict.get, records, repeat(name), repeat(default)))
            if name in keys
            else [default] * len(records)
            for name, default in defaults.items()
        ]
    record_types = set(map(type, records))
    has_mappings = any(issubclass(record_type, Mapping) for record_type in record_types)
    get_value: Any = get_field if has_mappings else getattr
    field_columns = []
    for name, default in defaults.items():
        field_columns.append([get_value(record, name, default) for record in records])
    return field_columns


def validate_span(entity: object, source: str) -> Span:
    """Convert `entity`, in any known shape, to a `Span` of `source`.

    Raises `InvalidSpanError` if its shape, offsets, text or label is invalid.
    """
    if (fields := parse_span_fields(entity)) is None and not is_unlabeled_span(entity):
        raise InvalidSpanError("shape", describe_unknown_shape(entity))
    start, end, text, label, score = fields or (get_field(entity, name) for name in Span._fields)
    # This is the hot path of reading gold, so a typical valid span returns without further calls.
    if type(start) is type(end) is int and 0 <= start < end <= len(source) and score is None:
        mention = source[start:end]
        is_exact = text == mention or (text is None and not mention[0].isspace())
        if is_exact and type(label) is str and label:
            return Span(start, end, mention, label)
    if not (is_integral(start) and is_integral(end)):
        requirement = 'whole numbers as its "start" and "end", with no quotes'
        interval = f"[{quote_value(start)},{quote_value(end)})"
        raise InvalidSpanError("offsets", f"{interval} needs {requirement}.")
    start = int(start)
    end = int(end)
    label = stringify_label(label)
    if not 0 <= start < end <= len(source) or text not in (None, source[start:end]):
        raise _create_offset_error(start, end, text, source)
    if not isinstance(label, str) or not label:
        raise InvalidSpanError("label", f'[{start},{end}) needs a name as its "label".')
    if text is None and get_field(entity, "entity_group") and not source[start:end].isspace():
        # With some tokenizers, the pipeline's span starts at the space before its first word.
        start = end - len(source[start:end].lstrip())
    score = float(score) if isinstance(score, Real) else None
    return Span(start, end, source[start:end], label, score)


def extract_span_keys(entities: Iterable[Any], source: str) -> tuple[list[SpanKey], list[Any]]:
    """Return the keys of the `entities` that are valid in `source`, and the invalid entities."""
    keys = []
    invalid_entities = []
    source_length = len(source)
    for entity in entities:
        # This is the hot path of scoring, so a typical valid span is checked inline.
        try:
            if type(entity) is Span:
                start, end, text, label, _ = entity
            else:
                start = entity["start"]
                end = entity["end"]
                label = entity["label"]
                text = entity.get("text")
            if (
                type(start) is int
                and type(end) is int
                and 0 <= start < end <= source_length
                and (text is None or text == source[start:end])
                and label
            ):
                keys.append((start, end, intern(label)))  # `intern` raises for a non-string.
                continue
        except (LookupError, TypeError, ValueError, AttributeError):
            pass
        try:
            span = validate_span(entity, source)
            keys.append((span.start, span.end, span.label))
        except InvalidSpanError:
            invalid_entities.append(entity)
    return keys, invalid_entities


def check_overlap_depth(entities: Sequence[Any]) -> None:
    """Raise `InputError` if more than `_MAX_OVERLAP_DEPTH` of `entities` overlap at one offset.

    Each span stores a copy of its text, so unbounded overlap would take quadratic memory.
    """
    if len(entities) <= _MAX_OVERLAP_DEPTH:
        return
    bounds = [
        fields[:2]
        for fields in map(parse_span_fields, entities)
        if fields and all(map(is_integral, fields[:2]))
    ]
    starts = sorted(start for start, _ in bounds)
    ends = sorted(end for _, end in bounds)
    for start, end in zip(starts[_MAX_OVERLAP_DEPTH:], ends, strict=False):
        if start < end:
            raise InputError(
                f"more than {_MAX_OVERLAP_DEPTH:,} spans overlap at offset {start:,}, which is the "
                "limit. Real annotation nests a few levels: check that these aren't raw candidates."
            )


def describe_span_error(entity: object, source: str) -> str:
    """Return the validation error of `entity` in `source`, or an empty string if it is valid."""
    try:
        validate_span(entity, source)
    except InvalidSpanError as error:
        return str(error)
    return ""


def _create_offset_error(start: int, end: int, text: object, source: str) -> InvalidSpanError:
    hint = _format_offset_hint(start, end, text, source) if isinstance(text, str) and text else ""
    if not 0 <= start < end <= len(source):
        rule = f"it needs 0 <= start < end <= {len(source)}, the length of its text"
        return InvalidSpanError("offsets", f"[{start},{end}) is out of range: {rule}.{hint}")
    mismatch = f"[{start},{end}) is {quote_value(source[start:end])}, not {quote_value(text)}."
    return InvalidSpanError("text", mismatch + (hint or " Correct the offsets or the text."))


def _format_offset_hint(start: int, end: int, text: str, source: str) -> str:
    """Return the likely reason that `source[start:end]` isn't `text`, or an empty string."""
    if normalize("NFC", source[start:end]) == normalize("NFC", text):
        return " The two differ in Unicode normalisation: copy the span's text from the source."
    if source[:1] == "\ufeff" and source[start + 1 : end + 1] == text:
        return " The offsets don't count the text's byte order mark: save the text without it."
    for convention, description in offsets.CONVENTION_DESCRIPTIONS.items():
        new_start, new_end = offsets.create_offset_converter(source, convention)(start, end)
        if (
            type(new_start) is type(new_end) is int
            and new_start >= 0
            and source[new_start:new_end] == text
        ):
            return format_option_names(
                f" The offsets seem to {description} (`--offsets {convention}`)."
            )
    return ""
