"""Reads spans in the shapes that other libraries use, without validating them."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any
from unicodedata import normalize

from ..messages.errors import quote_value

#: The field names of the start, the end and the label. Character offsets come first, because in
#: spaCy `start` and `end` count tokens.
_SHAPES = (
    ("start_char", "end_char", "label_"),  # spaCy
    ("start_char", "end_char", "label"),
    ("start_char", "end_char", "type"),  # Stanza
    ("start", "end", "label"),  # ner_demo and GLiNER
    ("start", "end", "entity_group"),  # the transformers pipeline
    ("start", "end", "entity_type"),  # Presidio
    ("start_position", "end_position", "tag"),  # Flair
    ("start_position", "end_position", "entity_type"),  # Presidio's datasets
    ("char_start_index", "char_end_index", "label"),  # SpanMarker
    ("start_offset", "end_offset", "label"),  # doccano
    ("BeginOffset", "EndOffset", "Type"),  # Amazon Comprehend
)

#: The field names of the start and the label, for a span that has a `length` instead of an end.
_LENGTH_SHAPES = [
    (start, label) for start in ("offset", "start") for label in ("category", "label", "type")
]
_SCORE_NAMES = (
    "score",
    "Score",
    "confidence",
    "Confidence",
    "confidenceScore",
    "confidence_score",
    "probability",
)
#: A span's start, end, text, label and score, with nothing validated.
SpanFields = tuple[Any, Any, Any, Any, Any]


def get_field(record: object, name: str, default: Any = None) -> Any:
    """Return the key `name` of a mapping or the attribute `name` of an object, or `default`."""
    if isinstance(record, Mapping):
        return record.get(name, default)
    return getattr(record, name, default)


def has_field(record: object, name: str) -> bool:
    """Return whether `record` is a mapping with the key `name`, or has that attribute."""
    return name in record if isinstance(record, Mapping) else hasattr(record, name)


def parse_span_fields(entity: Any) -> SpanFields | None:
    """Return the start, end, text, label and score of `entity`, or None if its shape is unknown."""
    if type(entity) is dict and "label" in entity and "start_char" not in entity:
        get = entity.get
        if "start" in entity and "end" in entity:  # The fast path for the most common shape.
            return get("start"), get("end"), get("text"), get("label"), get("score")
    if type(entity) in (tuple, list):
        is_triple = len(entity) == 3 and isinstance(entity[0], Real) and _is_label(entity[2])
        return (entity[0], entity[1], None, entity[2], None) if is_triple else None
    for field_names in _SHAPES:
        if all(has_field(entity, name) for name in field_names):
            start, end, label = (get_field(entity, name) for name in field_names)
            text = get_field(entity, "Text" if field_names[0] == "BeginOffset" else "text")
            return start, end, text, label, get_score(entity)
    length = get_field(entity, "length")
    if isinstance(length, Real):
        for start_name, label_field_name in _LENGTH_SHAPES:
            start = get_field(entity, start_name)
            label = get_field(entity, label_field_name)
            if isinstance(start, Real) and label is not None:
                return start, start + length, get_field(entity, "text"), label, get_score(entity)
    return None


def get_score(entity: Any) -> Any:
    """Return the confidence of a span under any of its usual names, or None."""
    for name in _SCORE_NAMES:
        if (score := get_field(entity, name)) is not None:
            return score
    return None


def is_array(value: Any) -> bool:
    """Return whether `value` is an array or a tensor with at least one dimension."""
    return hasattr(value, "tolist") and getattr(value, "ndim", 0) > 0


def convert_arrays(value: Any) -> Any:
    """Convert NumPy arrays to lists: `value` itself, its items, or the values of a dict."""
    if type(value) is dict:
        return {
            key: convert_arrays(item) if is_array(item) else item for key, item in value.items()
        }
    if not is_array(value):
        return value
    return [convert_arrays(item) if is_array(item) else item for item in value.tolist()]


def find_word_mismatch(
    texts: Sequence[str], entities: Sequence[Sequence[Any]]
) -> tuple[int, str, str] | None:
    """Find a document in which no span of a transformers pipeline has its `word` at its offsets.

    Returns the document's index, the first span's `word`, and the text at that span's offsets.
    """
    first_spans = next(filter(None, entities), None)
    if not first_spans or type(first_spans[0]) is not dict or "word" not in first_spans[0]:
        return None
    for index, (text, spans) in enumerate(zip(texts, entities, strict=True)):
        mismatch = None
        for span in spans:
            word = get_field(span, "word")
            start = get_field(span, "start")
            end = get_field(span, "end")
            if not (isinstance(word, str) and is_integral(start) and is_integral(end)):
                continue
            mention = text[int(start) : int(end)]
            if word == mention or _is_decoded_form(word, mention):
                break
            mismatch = mismatch or (index, word, mention)
        else:
            if mismatch:
                return mismatch
    return None


def _is_decoded_form(word: str, mention: str) -> bool:
    """Return whether `word` may be `mention` after a tokenizer has encoded and decoded it.

    A tokenizer may lower-case, strip accents, change spacing, and lose unknown characters.
    """

    def get_letters(text: str) -> str:
        return "".join(filter(str.isalnum, normalize("NFKD", text).casefold()))

    if any(marker in word for marker in ("[UNK]", "<unk>", "\ufffd")):
        return True
    return get_letters(word.replace("Ġ", " ")) in ("", get_letters(mention))


def get_document_spans(document: Any) -> list[Any] | None:
    """Return the spans of a spaCy or Stanza document or a Flair sentence, and otherwise None."""
    if hasattr(document, "get_spans"):
        return list(document.get_spans("ner"))
    return list(document.ents) if hasattr(document, "ents") else None


def _is_label(label: object) -> bool:
    return isinstance(label, str) or is_integral(label)


def is_integral(value: Any) -> bool:
    """Return whether `value` is an integer, such as 3.0 in a float column with missing values."""
    if type(value) is int:
        return True
    return isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0


def stringify_label(label: Any) -> Any:
    """Convert an integral `label` to its decimal string, and return any other unchanged."""
    return str(int(label)) if type(label) is not str and is_integral(label) else label


def get_span_label(entity: object) -> str:
    """Return the label of a possibly invalid `entity`, or "(no label)"."""
    span_fields = parse_span_fields(entity)
    label = stringify_label(span_fields[3] if span_fields else get_field(entity, "label"))
    return label if isinstance(label, str) and label else "(no label)"


def is_unlabeled_span(entity: object) -> bool:
    """Return whether `entity` is a mapping that would be a span if it had a label."""
    return isinstance(entity, Mapping) and entity.keys() - {"text", "score"} == {"start", "end"}


def describe_unknown_shape(entity: object) -> str:
    """Return the error message for an `entity` for which `parse_span_fields` returns None."""
    if has_field(entity, "entity") and has_field(entity, "index"):
        return (
            f"{quote_value(entity, 90)} is one subword from a transformers pipeline, not a span. "
            'Call the pipeline with aggregation_strategy="first".'
        )
    return (
        f"{quote_value(entity, 90)} isn't a span in a shape that we know. Give character offsets "
        'and a label, as in {"start": 3, "end": 7, "label": "LOC"} or (3, 7, "LOC").'
    )
