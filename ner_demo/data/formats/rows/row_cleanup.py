"""Normalize how rows were serialized, before the reader of their format sees them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ....core.prediction import STATUSES
from ....core.span_conversion import parse_span_fields
from ....io.delimited import parse_list
from ....io.rows import Rows
from ....messages.errors import format_count, format_list
from ...entries import Source

#: The fields that hold a list in some format.
_LIST_FIELDS = ("entities", "spans", "ents", "entity_mentions", "tokens", "ner_tags", "tags", "ner")
#: The statuses that other tools give a successful record.
_SUCCESS_STATUSES = {"ok", "success", "successful", "succeeded", "complete", "completed", "done"}
_SUCCESS_STATUSES |= {"finished", "submitted", "validated"}


def normalize_rows(rows: Rows, source: Source, notes: list[str]) -> Rows:
    """Return `rows` with one document per row and list fields parsed. Append to `notes`."""
    rows = _remove_null_rows(rows, notes)
    if not rows.items:
        return rows
    rows = _flatten_bioc_collections(rows)
    if source.gold is not None:
        rows = _wrap_span_lists(rows)
        rows = _sort_comprehend_lines(rows, notes)
    fields = source.options.fields
    mapped_fields = [fields[role] for role in ("entities", "tokens", "tags") if role in fields]
    return parse_list_fields(rows, [*mapped_fields, *_LIST_FIELDS])


def _remove_null_rows(rows: Rows, notes: list[str]) -> Rows:
    """Remove the `null` rows that annotation tools write for skipped texts."""
    if all(rows.items) or None not in rows.items:
        return rows
    indices = [index for index, row in enumerate(rows.items) if row is not None]
    null_count = len(rows.items) - len(indices)
    first_null_index = rows.items.index(None)
    notes.append(
        f"Left out {format_count(null_count, 'null row')}, as a tool writes for a skipped text. "
        f"The first is row {first_null_index + 1:,}."
    )
    return rows.select_rows(indices)


def _flatten_bioc_collections(rows: Rows) -> Rows:
    def is_collection(row: Any) -> bool:
        documents = row.get("documents") if isinstance(row, dict) else None
        return isinstance(documents, list) and all(
            isinstance(document, dict) and "passages" in document for document in documents
        )

    if not all(map(is_collection, rows.items)):
        return rows
    indices = [index for index, row in enumerate(rows.items) for _ in row["documents"]]
    documents = [document for row in rows.items for document in row["documents"]]
    return replace(rows.select_rows(indices), items=documents)


def _wrap_span_lists(rows: Rows) -> Rows:
    """Wrap each row in a dict if all are bare span lists, as a transformers pipeline returns."""
    if not all(
        isinstance(row, list) and (not row or parse_span_fields(row[0])) for row in rows.items
    ):
        return rows
    return replace(rows, items=[{"entities": row} for row in rows.items])


def _sort_comprehend_lines(rows: Rows, notes: list[str]) -> Rows:
    """Sort the output of a Comprehend batch job, which may be in any order, by file and line."""
    if not all(isinstance(row, dict) and type(row.get("Line")) is int for row in rows.items):
        return rows
    keys = [(str(row.get("File")), row["Line"]) for row in rows.items]
    file_names = dict.fromkeys(file_name for file_name, _ in keys)
    file_indices = {file_name: index for index, file_name in enumerate(file_names)}
    sort_keys = [(file_indices[file_name], line_number) for file_name, line_number in keys]
    indices = sorted(range(len(keys)), key=sort_keys.__getitem__)
    if indices == list(range(len(keys))):
        return rows
    notes.append('Sorted its rows by their "Line".')
    return rows.select_rows(indices)


def parse_list_fields(rows: Rows, names: Iterable[str]) -> Rows:
    """Parse each field among `names` whose lists were serialized into strings."""
    sample = [row for row in rows.items[:20] if isinstance(row, dict)]

    def is_serialized(name: str) -> bool:
        return any(_is_serialized_list(row.get(name)) for row in sample)

    serialized_names = list(filter(is_serialized, dict.fromkeys(names)))
    if not serialized_names:
        return rows

    def parse_row(_: int, row: Any) -> Any:
        parsed_row = dict(row)
        for name in serialized_names:
            if isinstance(value := row.get(name), str):
                parsed_row[name] = parse_list(name, value) if value.strip() else []
        return parsed_row

    return replace(rows, items=rows.map_rows(parse_row, f'{{..., "{serialized_names[0]}": [...]}}'))


def _is_serialized_list(value: Any) -> bool:
    if not isinstance(value, str):
        return False
    prefix = "".join(value[:40].split())
    return prefix[:1] == "[" and (prefix[1:2] in tuple("]['\"{(") or prefix[1:2].isdecimal())


def remove_foreign_statuses(rows: Rows, source: Source, notes: list[str]) -> Rows:
    """Keep another tool's `status` from being read as the status of a prediction record.

    In gold it moves to `meta`. In predictions a status that means success is removed, and any other
    is left for validation to reject.
    """
    statuses = [row["status"] for row in rows.items if type(row) is dict and "status" in row]
    if all(status is None or status in STATUSES for status in statuses):
        return rows
    cleaned_rows = []
    for row in rows.items:
        if type(row) is dict and "status" in row:
            row = dict(row)
            if source.gold is None:
                row_meta = row["meta"] if isinstance(row.get("meta"), dict) else {}
                row["meta"] = {"status": row.pop("status"), **row_meta}
            elif _is_success_status(row["status"]):
                del row["status"]
        cleaned_rows.append(row)
    if source.gold is None and not all(map(_is_success_status, statuses)):
        counts = Counter(str(status)[:40] for status in statuses)
        summary = format_list(f"{status} ({count:,})" for status, count in counts.most_common())
        notes.append(
            f'Every row was read, whatever its "status": {summary}. If some of these are '
            "unfinished, remove their rows."
        )
    return replace(rows, items=cleaned_rows)


def _is_success_status(status: object) -> bool:
    return isinstance(status, str) and status.lower() in _SUCCESS_STATUSES
