"""Detects the prediction field and the ID field in rows that may also hold the gold."""

import re
from collections import Counter
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import Any

from ..messages.errors import InputError, format_list
from .span_conversion import has_field, parse_span_fields

TOKEN_FIELDS = ("tokens", "words", "tokenized_text")
TAG_FIELDS = ("ner_tags", "tags", "labels", "ner", "ner_labels", "label")
#: The fields in which corpora store spans whose offsets are token indices.
TOKEN_SPAN_FIELDS = ("entity_mentions", "golden-entity-mentions", "entities", "ner", "spans")

# Each of these sets holds words that occur in field names.
_PREDICTION_WORDS = {"pred", "preds", "predicted", "prediction", "predictions", "hyp", "hypothesis"}
_PREDICTION_WORDS |= {"guess", "system", "sys", "model", "output", "outputs", "hat"}
_GOLD_WORDS = {"gold", "true", "truth", "reference", "references", "ref", "expected", "target"}
_GOLD_WORDS |= {"actual"}
#: These describe a field's content, without saying whether it is gold or predicted.
_CONTENT_WORDS = {"y", "ner", "tags", "labels", "entities", "ents", "spans"}
#: These name lists that can resemble tags or spans, but are never a system's prediction.
_UNRELATED_WORDS = {"pos", "upos", "xpos", "chunk", "chunks", "head", "heads", "mask", "input"}
_UNRELATED_WORDS |= {"word", "candidates", "rejected", "tokens", "sents", "fine", "offsets"}
_UNRELATED_WORDS |= {"position", "index", "comments", "relations", "options", "accept"}
_ID_WORDS = {"id", "docid", "uid", "guid"}
_TAG_PATTERN = re.compile(r"O|[BIMELSU][-_].+")

_Row = Mapping[Any, Any]


def find_prediction_field(rows: Sequence[_Row], keys: Collection[Any]) -> str | None:
    """Return the dotted path of the prediction field, or None if there is no choice to make.

    Raises `InputError` if several fields could be the prediction.
    """
    samples = _sample_fields(rows, keys)
    annotation_paths = [path for path, sample in samples.items() if _has_annotations(path, *sample)]
    prediction_paths = [path for path in annotation_paths if _split_name(path) & _PREDICTION_WORDS]
    if not prediction_paths:
        # A system may have predicted no spans, or may have used a format that can't be read.
        prediction_paths = [
            path for path, (_, value) in samples.items() if _is_prediction_name(path, value)
        ]
    candidate_paths = prediction_paths or [
        path for path in annotation_paths if not _split_name(path) & _GOLD_WORDS
    ]
    if len(candidate_paths) > 1:
        raise InputError(
            f"the fields {format_list(sorted(candidate_paths))} all hold tags or spans, and it "
            "isn't clear which is the prediction. One of them may be the gold."
        )
    if prediction_paths or (candidate_paths and len(annotation_paths) > 1):
        return candidate_paths[0]
    return None


def find_unreadable_fields(rows: Sequence[_Row], keys: Collection[Any]) -> list[str]:
    """Return the `keys` that may hold a prediction in an unreadable format, such as a raw reply."""

    def may_hold_prediction(key: str, row: _Row, value: Any) -> bool:
        words = _split_name(key)
        is_known = key in TOKEN_FIELDS or words <= _CONTENT_WORDS | {"label", "text", "full"}
        if is_known or words & (_UNRELATED_WORDS | _GOLD_WORDS):
            return False
        if _has_annotations(key, row, value):
            return False
        if isinstance(value, str):
            is_json = value.startswith(("[", "{", "```"))
            return is_json or bool(_TAG_PATTERN.fullmatch(value.split(" ")[0]))
        return isinstance(value, list) and any(isinstance(other.get(key), list) for other in rows)

    string_keys = (key for key in keys if isinstance(key, str))
    return sorted(key for key in string_keys if may_hold_prediction(key, *_find_sample(rows, key)))


def require_distinct_from_gold(
    predicted_spans: Iterable[Any],
    gold_spans: Iterable[Iterable[Any]],
    unreadable_fields: Sequence[str],
) -> None:
    """Raise `InputError` if there are `unreadable_fields` and the predictions equal the gold.

    `predicted_spans` and `gold_spans` have one entry for each document. Only offsets are compared.
    """
    if not unreadable_fields:
        return
    span_lists = (spans for spans in predicted_spans if isinstance(spans, list | tuple))
    parsed_fields = (parse_span_fields(span) for spans in span_lists for span in spans)
    predicted_offsets = Counter(str(fields[:2]) for fields in parsed_fields if fields)
    if not predicted_offsets:
        return
    if predicted_offsets == Counter(str(span[:2]) for spans in gold_spans for span in spans):
        raise InputError(
            "the spans repeat the gold exactly, so the prediction may be in "
            f"{format_list(unreadable_fields)}, which holds no tags or spans with offsets."
        )


def find_id_field(
    rows: Sequence[_Row], keys: Collection[Any], gold_ids: Container[str]
) -> str | None:
    """Return the key whose value is a distinct member of `gold_ids` in every row, or None.

    A key that isn't named like `doc_id` needs at least three rows, and mustn't be a row number.
    """
    has_id_name = {key: bool(_split_name(key) & _ID_WORDS) for key in keys if isinstance(key, str)}
    for key in sorted(has_id_name, key=lambda key: (not has_id_name[key], key)):
        if not all(type(row.get(key)) in (str, int) and str(row[key]) in gold_ids for row in rows):
            continue
        ids = [str(row[key]) for row in rows]
        is_row_number = any(
            ids == list(map(str, range(first, first + len(ids)))) for first in (0, 1)
        )
        is_unique = len(set(ids)) == len(ids)
        if is_unique and (has_id_name[key] or (len(ids) > 2 and not is_row_number)):
            return key
    return None


def get_by_path(value: Any, path: str) -> Any:
    """Return the part of `value` at a dotted `path` such as `span.0`, or None past a null."""
    if isinstance(value, Mapping) and path in value:
        return value[path]
    for depth, segment in enumerate(path.split(".")):
        if value is None and depth:
            return None
        value = value[int(segment) if isinstance(value, list) else segment]
    return value


def _split_name(key: str) -> set[str]:
    """Return the lower-case words of a field name in snake case or camel case."""
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", key).lower()))


def _sample_fields(rows: Sequence[_Row], keys: Collection[Any]) -> dict[str, tuple[_Row, Any]]:
    """Return a sample row and value by path. `{"prediction": {...}}` is replaced by its lists."""
    samples = {key: _find_sample(rows, key) for key in keys if isinstance(key, str)}
    for key, (row, value) in list(samples.items()):
        if not (isinstance(value, Mapping) and _split_name(key) & _PREDICTION_WORDS):
            continue
        nested_rows = [nested for other in rows if isinstance(nested := other.get(key), Mapping)]
        list_names = [name for name in value if isinstance(value[name], list)]
        for name in list_names:
            samples[f"{key}.{name}"] = (row, _find_sample(nested_rows, name)[1])
        if list_names:
            del samples[key]
    return samples


def _find_sample(rows: Sequence[_Row], key: Any) -> tuple[_Row, Any]:
    """Return the first row in which `key` is neither null nor an empty list, and its value."""
    for row in rows:
        if (value := row.get(key)) is not None and not (type(value) is list and not value):
            return row, value
    return {}, []


def _has_annotations(key: str, row: _Row, value: Any) -> bool:
    """Return whether `value`, the field `key` of `row`, is a list of entity spans or tags."""
    if not (isinstance(value, list | tuple) and value) or key in TOKEN_FIELDS:
        return False
    words = _split_name(key)
    if words & _UNRELATED_WORDS and not words & _PREDICTION_WORDS:
        return False
    if parse_span_fields(value[0]) or (has_field(value[0], "start") and has_field(value[0], "end")):
        return True
    if all(isinstance(tag, str) for tag in value):
        return any(map(_TAG_PATTERN.fullmatch, value))
    tokens = next((row[name] for name in TOKEN_FIELDS if isinstance(row.get(name), list)), ())
    return len(value) == len(tokens) and all(type(tag) is int for tag in value)


def _is_prediction_name(key: str, value: Any) -> bool:
    """Return True for a field such as `predicted_tags`, but not `predicted_at` or a model name."""
    words = _split_name(key) - _CONTENT_WORDS
    is_explicit = any(word.startswith("pred") for word in words) or isinstance(value, list)
    return bool(words) and words <= _PREDICTION_WORDS and is_explicit
