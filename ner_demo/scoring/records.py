"""Prediction records, and their alignment with the gold documents."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any

from ..core.prediction import STATUSES, Prediction
from ..core.row_fields import (
    find_id_field,
    find_prediction_field,
    find_unreadable_fields,
    get_by_path,
    require_distinct_from_gold,
)
from ..core.span_conversion import convert_arrays, find_word_mismatch, get_document_spans, is_array
from ..core.spans import collect_dict_keys, extract_field_columns
from ..core.unannotated import filter_scored_spans
from ..messages.errors import InputError, format_count, quote_value, raise_first_problem
from ..rendering.display import create_data_frame
from .task import Task

MAX_REPETITIONS = 1_000

_LIST_TYPES = (list, tuple)
#: The fields of a record that scoring reads, with their defaults.
_FIELD_DEFAULTS: dict[str, Any] = {
    "document_id": None,
    "text": None,
    "status": "ok",
    "entities": None,
    "rejected": (),
    "repetition": 0,
}
_STANDARD_FIELDS = {
    *_FIELD_DEFAULTS,
    "group",
    "meta",
    "system",
    "candidates",
    "error",
    "usage",
    "windows",
    "seconds",
    "key",
    "unused_labels",
}
#: The record index of a document that has no record.
_MISSING_INDEX = -1


@dataclass(repr=False)
class Predictions:
    """One system's saved output. Iterating over it yields its records.

    Attributes:
        records: The prediction records.
        locate: Takes a record's index, and returns its location in the file for error messages.
        repairs: The number of ill-formed tag sequences that were repaired or discarded.
        notes: Messages about how the file was read.
    """

    records: list[Prediction]
    locate: Callable[[int], str]
    repairs: int = 0
    notes: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[Prediction]:
        return iter(self.records)

    def to_dict(self) -> dict[str, Any]:
        """Convert the predictions to plain data.

        Returns:
            A dict with the keys `records`, `repairs` and `notes`.
        """
        records = [record.to_dict() for record in self.records]
        return {"records": records, "repairs": self.repairs, "notes": self.notes}

    def to_pandas(self) -> Any:
        """Convert the records to a table.

        Returns:
            A pandas DataFrame with a row for each record.

        Raises:
            InputError: If pandas isn't installed.
        """
        return create_data_frame(self.to_dict()["records"])

    def __repr__(self) -> str:
        return " ".join([f"{format_count(len(self.records), 'prediction record')}.", *self.notes])


@dataclass
class Repetition:
    """One repetition's records as columns, in the gold's order."""

    statuses: Sequence[str]
    entities: Sequence[Sequence[Any]]
    rejected: Sequence[Sequence[Any]]


def align_predictions(
    task: Task,
    predictions: Any,
    locate: Callable[[int], str] = lambda index: f"Prediction {index + 1}",
) -> list[Repetition]:
    """Split `predictions` by repetition, and put each repetition in the gold's order.

    Args:
        task: The gold documents.
        predictions: Records, a mapping from ID to spans, or one list of spans for each document.
        locate: Takes a record's index, and returns its location for error messages.

    Raises:
        InputError: If a record is malformed, or matches no gold document.
    """
    # The checks run on whole columns (`count`, `map(type, ...)`), which avoids a loop in Python.
    records = _convert_to_records(predictions)
    fields = collect_dict_keys(records)
    if fields is not None and not _are_standard_fields(fields):
        records = _standardize_fields(records, fields, task)
        fields = collect_dict_keys(records)
    ids, texts, statuses, entities, rejected, repetitions = extract_field_columns(
        records, fields, **_FIELD_DEFAULTS
    )
    if ids != task.gold.ids:
        ids = resolve_document_ids(ids, task.get_expected_ids(len(ids)))
    if not {*map(type, entities), *map(type, rejected)} <= set(_LIST_TYPES):
        entities = list(map(convert_arrays, entities))
        rejected = [() if spans is None else convert_arrays(spans) for spans in rejected]
    if statuses.count("ok") < len(records):  # A failed record needn't list entities.
        entities = [
            (spans or ()) if status != "ok" else spans
            for spans, status in zip(entities, statuses, strict=True)
        ]
    errors = _find_malformed_records(statuses, entities, rejected, repetitions)
    is_aligned = ids == task.gold.ids and repetitions.count(0) == len(records)
    if is_aligned and not errors and (texts.count(None) == len(texts) or texts == task.gold.texts):
        return [_build_repetition(task, statuses, entities, rejected)]
    indices_by_repetition = _index_records(task, ids, texts, repetitions, errors)
    raise_first_problem([f"{locate(index)}: {errors[index]}" for index in sorted(errors)])
    # `_MISSING_INDEX` selects the value that is appended to each column here.
    padded_columns: list[list[Any]] = [[*statuses, "missing"], [*entities, ()], [*rejected, ()]]
    return [
        _build_repetition(task, *_select_rows(padded_columns, record_indices))
        for record_indices in indices_by_repetition
    ]


def _select_rows(record_columns: list[list[Any]], indices: list[int]) -> Iterator[list[Any]]:
    """Yield each of `record_columns` with only its values at `indices`."""
    for column in record_columns:
        yield [column[index] for index in indices]


def _build_repetition(
    task: Task, statuses: list[Any], entities: list[Any], rejected: list[Any]
) -> Repetition:
    """Build a repetition from columns in the gold's order, without spans in unannotated ranges."""
    if mismatch := find_word_mismatch(task.gold.texts, entities):
        index, word, mention = mismatch
        raise InputError(
            f'In document {quote_value(task.gold.ids[index])}, a span\'s "word" is '
            f"{quote_value(word)}, but the text at its offsets is {quote_value(mention)}, so these "
            "spans belong to another text. Put the rows in the gold's order, or give each its "
            '"document_id".'
        )
    for index, ranges in (task.gold.unannotated or {}).items():
        entities[index] = filter_scored_spans(entities[index], ranges)
        rejected[index] = filter_scored_spans(rejected[index], ranges)
    return Repetition(statuses, entities, rejected)


def resolve_document_ids(record_ids: list[Any], gold_ids: Sequence[str]) -> list[str]:
    """Return `record_ids` as strings, or `gold_ids` if no record has an ID."""
    missing_count = record_ids.count(None)
    if not missing_count:
        return list(map(str, record_ids))
    if not missing_count == len(record_ids) == len(gold_ids):
        raise InputError(
            f"{missing_count:,} of the {format_count(len(record_ids), 'prediction')} have no "
            '"document_id". Without IDs there must be exactly one prediction for each of the '
            f"gold's {len(gold_ids):,} documents, in order. Add the IDs."
        )
    return list(gold_ids)


def _convert_to_records(predictions: Any) -> list[Any]:
    if isinstance(predictions, Mapping):
        return [
            Prediction(spans, document_id=document_id) for document_id, spans in predictions.items()
        ]
    if hasattr(predictions, "columns"):
        raise InputError("These predictions are a table. Call load_predictions(table, gold) first.")
    if isinstance(predictions, str) or not isinstance(predictions, Iterable):
        raise InputError(f"Predictions must be a list of records, not {quote_value(predictions)}.")
    records = list(predictions)
    if records and _has_arrays(records[0]):
        records = list(map(convert_arrays, records))
    if not set(map(type, records)).isdisjoint(_LIST_TYPES):
        records = [
            Prediction(record) if type(record) in _LIST_TYPES else record for record in records
        ]
    first_record = records[0] if records else None
    if get_document_spans(first_record) is not None:
        return [Prediction(get_document_spans(record) or ()) for record in records]
    if isinstance(first_record, str):
        raise InputError(
            f"The first prediction is {quote_value(first_record)}, not a record or a list of spans."
        )
    if isinstance(first_record, Prediction) and first_record.document_id is None:
        first_spans: Iterable[Any] = first_record.entities or ()
        if any(isinstance(span, str) and span == "O" for span in first_spans):
            raise InputError("These predictions are tags. Call score_tags, or from_tags first.")
    return records


def _has_arrays(record: Any) -> bool:
    """Return whether `record` is or holds a NumPy array, as pandas returns for Parquet lists."""
    return any(map(is_array, record.values())) if type(record) is dict else is_array(record)


def _are_standard_fields(fields: set[Any]) -> bool:
    # In rows without a `document_id`, a `key` may be the ID.
    return fields <= _STANDARD_FIELDS and ("document_id" in fields or "key" not in fields)


def _standardize_fields(rows: list[Any], fields: set[Any], task: Task) -> list[Any]:
    """Return `rows` with the ID under `document_id` and the predicted spans under `entities`.

    The input may hold the prediction beside the gold, and the ID under another name.
    """
    id_path = None if "document_id" in fields else find_id_field(rows, fields, task.index_by_id)
    entities_path = None
    try:
        entities_path = find_prediction_field(rows, fields - (_STANDARD_FIELDS - {"entities"}))
        if not entities_path:
            unused_fields = find_unreadable_fields(rows, fields - _STANDARD_FIELDS)
            require_distinct_from_gold(
                (row.get("entities") for row in rows), task.spans, unused_fields
            )
        paths = {}
        if id_path:
            paths["document_id"] = id_path
        if entities_path:
            paths["entities"] = entities_path
        if not paths:
            return rows
        # One expression, since it runs for each record.
        return [
            row | {name: get_by_path(row, path) for name, path in paths.items()} for row in rows
        ]
    except InputError as error:
        raise InputError(
            f'In these records, {error} Keep only the prediction, as "entities".'
        ) from None
    except (LookupError, TypeError):
        raise InputError(
            f"Some records lack {quote_value(entities_path)}, the prediction."
        ) from None


def _find_malformed_records(
    statuses: list[Any], entities: list[Any], rejected: list[Any], repetitions: list[Any]
) -> dict[int, str]:
    """Return an error message by record index, for each value of the wrong type or status."""
    errors: dict[int, str] = {}
    for field_name, values, allowed_types, expected in (
        ("repetition", repetitions, (int,), "a whole number"),
        ("rejected", rejected, _LIST_TYPES, "a list of spans"),
        ("entities", entities, _LIST_TYPES, "a list of spans, or [] if there are none"),
    ):
        if not set(map(type, values)) <= set(allowed_types):
            errors |= {
                index: f'"{field_name}" must be {expected}, not {quote_value(value)}.'
                for index, value in enumerate(values)
                if not isinstance(value, allowed_types)
            }
    if statuses.count("ok") == len(statuses):
        return errors
    return errors | {
        index: f'the status is {quote_value(status)}. Use "ok", "error" or "skipped".'
        for index, status in enumerate(statuses)
        if status not in STATUSES
    }


def _index_records(
    task: Task, ids: list[str], texts: list[Any], repetitions: list[int], errors: dict[int, str]
) -> list[list[int]]:
    """Return each document's record index, for each repetition. Add any errors to `errors`."""
    record_indices: dict[int, list[int]] = {}
    records = zip(ids, texts, repetitions, strict=True)
    for index, (document_id, text, repetition) in enumerate(records):
        document_index = task.index_by_id.get(document_id)
        if document_index is None and document_id in task.excluded_ids:
            continue
        if document_index is None:
            errors[index] = (
                f"document {quote_value(document_id)} is not in the gold, whose IDs look like "
                f"{quote_value(task.gold.ids[0])}. Check that both come from the same split and "
                "number their documents alike. Records without IDs are taken in order. If the gold "
                "is a part of what a file covers, read that with `--subset`."
            )
        elif text is not None and text != task.gold.texts[document_index]:
            gold_text = task.gold.texts[document_index]
            errors[index] = (
                f"its text, {quote_value(text)}, is not that of gold document "
                f"{quote_value(document_id)}, "
                f"{quote_value(gold_text)}{_describe_first_difference(text, gold_text)}. Predict "
                "on the gold's exact text."
            )
        elif index not in errors:
            if repetition not in record_indices:
                if len(record_indices) == MAX_REPETITIONS:
                    raise InputError(
                        f"There are more than {MAX_REPETITIONS} repetitions, the limit."
                    )
                record_indices[repetition] = [_MISSING_INDEX] * len(task)
            if record_indices[repetition][document_index] != _MISSING_INDEX:
                errors[index] = (
                    f"document {quote_value(document_id)} already has a record. "
                    "Keep one for each repetition."
                )
            record_indices[repetition][document_index] = index
    if not record_indices:
        return [[_MISSING_INDEX] * len(task)]
    return [record_indices[repetition] for repetition in sorted(record_indices)]


def _describe_first_difference(text: object, gold_text: str) -> str:
    """Return a clause that shows where `text` first differs from `gold_text`.

    Two texts can look the same when they are long, or differ in Unicode normalization.
    """
    if not isinstance(text, str):
        return ""
    offset = len(commonprefix([text, gold_text]))  # noqa: RUF071
    excerpt = slice(offset, offset + 8)
    return f": from offset {offset} it has {text[excerpt]!a} for {gold_text[excerpt]!a}"
