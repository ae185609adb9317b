"""Read in-memory datasets. Each is recognised by its class, without importing its library."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.dataset import Dataset, Document
from ..io.rows import Rows, require_unique_columns
from ..io.serialize import to_json_value
from ..messages.errors import InputError, format_list, quote_value
from .entries import Source
from .formats.rows import docbin, tables
from .options import ReadOptions


def build_object_source(dataset: Any, options: ReadOptions, gold: Dataset | None = None) -> Source:
    """Return a `Source` with the rows of `dataset`, an in-memory object of any supported type."""
    type_name = type(dataset).__name__
    source = Source(Path(type_name), options, gold)
    span_group = options.fields.get("entities")

    def locate_row(index: int) -> str:
        return f"{type_name}, row {index + 1}"

    if _is_from_library("pandas", dataset) and hasattr(dataset, "columns"):
        table_rows = tables.build_document_rows(_read_pandas_columns(dataset), locate_row, source)
        return replace(source, rows=table_rows).without_table_fields()
    if _is_from_library("spacy", dataset) and hasattr(dataset, "get_docs"):
        return _attach_spacy_rows(source, docbin.read_docbin_rows(dataset, type_name, span_group))
    if isinstance(dataset, Mapping) and _is_from_library("datasets", dataset):
        raise InputError(
            f"This {type_name} holds the splits {format_list(dataset)}. Give one, as in "
            f'load_dataset(splits["{list(dataset)[-1]}"]).'
        )
    if _is_from_library("datasets", dataset):
        unformatted = dataset.with_format(None)
        rows = unformatted.to_list() if hasattr(unformatted, "to_list") else list(unformatted)
        features = dataset.features.to_dict() if dataset.features else {}
        return replace(source, rows=Rows(rows, locate_row, features=features))
    if _is_from_library("polars", dataset) or _is_from_library("pyarrow", dataset):
        require_unique_columns(getattr(dataset, "column_names", ()), type_name)
        dataset = dataset.to_dicts() if hasattr(dataset, "to_dicts") else dataset.to_pylist()
    if (
        isinstance(dataset, Mapping | bytes)
        or not isinstance(dataset, Iterable)
        or hasattr(dataset, "ents")
    ):
        raise InputError(
            f"{quote_value(dataset)} can't be read. Give a path, a catalog name, a "
            "datasets.Dataset, a DataFrame, a DocBin, or a list of Doc or of rows."
        )
    rows = [
        row.to_dict() | {"tokens": row.gold_tokens} if isinstance(row, Document) else row
        for row in dataset
    ]
    if rows and all(_is_from_library("spacy", row) and hasattr(row, "user_data") for row in rows):
        return _attach_spacy_rows(source, docbin.read_doc_rows(rows, type_name, span_group))
    return replace(source, rows=Rows(list(map(to_json_value, rows)), locate_row))


def _attach_spacy_rows(source: Source, rows: Rows) -> Source:
    """Return `source` with `rows` and no `fields`, which have already selected the span group."""
    return replace(source, rows=rows).with_fields({})


def _is_from_library(library: str, value: Any) -> bool:
    """Return whether the class of `value` or a base class is defined in the package `library`."""
    return any(cls.__module__.partition(".")[0] == library for cls in type(value).__mro__)


def _read_pandas_columns(frame: Any) -> tables.Columns:
    require_unique_columns(frame.columns, type(frame).__name__)
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns: tables.Columns = {}
    for name, column in frame.items():
        cells = column.astype(object).where(column.notna(), None).tolist()
        has_only_scalars = set(map(type, cells)) <= {str, int, float, bool, type(None)}
        columns[str(name)] = cells if has_only_scalars else list(map(to_json_value, cells))
    return columns
