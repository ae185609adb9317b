"""Collect the fields of a row that no reader uses into its document's `meta`."""

from collections.abc import Container
from typing import Any

from ...core.label_source import ANNOTATION_FORMAT
from ...io.format_detection import is_label_studio_task
from ...io.rows import Rows
from ..entries import ParsedSource
from .row_values import flatten_spacy_pair

#: The fields that every reader uses.
_COMMON_FIELDS = {"document_id", "id", "text", "group", "meta"}


def attach_meta(parsed: ParsedSource, rows: Rows, used_fields: set[str]) -> None:
    """Add the fields of each row that aren't in `used_fields` to its entry's `meta`."""
    used_fields = used_fields | _COMMON_FIELDS | parsed.used_fields
    raw_rows = rows.items
    are_dicts = set(map(type, raw_rows)) == {dict}
    if are_dicts and set().union(*raw_rows) <= used_fields - {"meta", "data"}:
        return
    parsed.entries = [
        entry._replace(
            meta=(entry.meta or {})
            | extract_meta(raw_rows[entry.position], used_fields, entry.text)
        )
        for entry in parsed.entries
    ]


def extract_meta(row: Any, used_fields: Container[str], text: Any = None) -> dict[str, Any]:
    """Return the fields of `row` that aren't in `used_fields`, merged with the row's `meta`.

    Omit null values, the field that holds `text`, and names that start with `_`, which are internal
    to a tool.
    """
    row = flatten_spacy_pair(row)
    if not isinstance(row, dict):
        return {}
    row_meta = row.get("meta")
    if not isinstance(row_meta, dict):
        row_meta = {"meta": row_meta}
    if is_label_studio_task(row):
        return extract_meta(row["data"], used_fields, text) | _remove_nulls(row_meta)
    if row.get("format") == ANNOTATION_FORMAT:
        return _remove_nulls(row_meta)
    unused_fields = {
        name: value
        for name, value in row.items()
        if name not in used_fields and str(name)[:1] != "_" and value is not text
    }
    return _remove_nulls(unused_fields | row_meta)


def _remove_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
