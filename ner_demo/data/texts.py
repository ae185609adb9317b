"""Stream unannotated texts from files, directories or standard input."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from ..core.dataset import Document
from ..core.row_fields import get_by_path
from ..io.arrow import read_parquet_rows, read_saved_dataset_rows
from ..io.delimited import MAX_CELL_CHARACTERS, read_rows
from ..io.format_detection import (
    FileFormat,
    detect_directory_format,
    detect_format,
    detect_text_format,
    get_suffix_hint,
)
from ..io.headings import find_column, find_text_heading, is_pandas_index
from ..io.rows import Rows, parse_json_rows, require_unique_columns
from ..io.text import StrPath, open_text, read_text, read_text_sample
from ..messages.errors import InputError, format_list, quote_value
from .formats import FORMATS
from .formats.meta import extract_meta
from .loading import is_catalog_name, load_dataset
from .options import ReadOptions

#: `lines` holds a document on each line, and `whole` is one document.
TEXT_FORMATS = ("lines", "whole", "jsonl", "csv")
#: The fields of a row that aren't copied to `meta`: its identity, its text and any existing spans.
_RESERVED_FIELDS = {
    "document_id",
    "id",
    "text",
    "group",
    "meta",
    "entities",
    "tokens",
    "spans",
    "ents",
}
_STDIN = Path("-")
_ROW_SHAPE = '{"text": "..."}'
_HEADING_SAMPLE_LINE_COUNT = 200


def read_texts(*paths: StrPath, **options: Any) -> Iterator[Document]:
    """Yield the texts of files, directories, catalog datasets, or `-` for standard input.

    In a directory, a plain text file is one document. A row with an ID keeps it. Otherwise the ID
    is the row's number, prefixed with the file name if there are several files. `options` are the
    fields of `ReadOptions`.
    """
    read_options = ReadOptions.from_dict(options)
    has_several_paths = len(paths) > 1
    for path_or_name in paths:
        path = Path(path_or_name)
        if path != _STDIN and is_catalog_name(path_or_name):
            yield from _remove_spans(load_dataset(path_or_name, **options))
        elif path.is_dir() and not _is_one_dataset(path):
            for file_path in _list_visible_files(path):
                display_path = file_path if has_several_paths else file_path.relative_to(path)
                yield from _read_file(file_path, read_options, display_path.as_posix(), "whole")
        else:
            file_name = path.as_posix() if has_several_paths else None
            yield from _read_file(path, read_options, file_name, "lines")


def _is_one_dataset(directory: Path) -> bool:
    """Return whether the files of `directory` can be read only together."""
    directory_format = detect_directory_format(directory)
    return (
        directory_format.syntax == "saved-dataset" or directory_format.annotation_format == "brat"
    )


def _list_visible_files(directory: Path) -> list[Path]:
    """Return the files under `directory` in sorted order, recursively, without hidden ones."""
    paths = []
    for path in directory.rglob("*"):
        is_hidden = any(name.startswith(".") for name in path.relative_to(directory).parts)
        if path.is_file() and not is_hidden:
            paths.append(path)
    if not paths:
        raise InputError(f"{directory} is a directory with no files in it.")
    return sorted(paths)


def _read_file(
    path: Path, options: ReadOptions, file_name: str | None, plain_format: str
) -> Iterator[Document]:
    """Yield the documents of `path`, with `file_name`, if any, in each one's ID or `meta`.

    `plain_format` is the format to use for unstructured text.
    """
    for number, document in _read_numbered_documents(path, options, plain_format):
        if file_name is None:
            yield document
        elif number is None:
            yield replace(document, meta={"file": file_name, **document.meta})
        else:
            yield replace(document, document_id=f"{file_name}:{number}" if number else file_name)


#: (number, document). The number is None if the document has an explicit ID, and 0 if the document
#: is an entire file.
_NumberedDocument = tuple[int | None, Document]


def _read_numbered_documents(
    path: Path, options: ReadOptions, plain_format: str
) -> Iterator[_NumberedDocument]:
    is_stdin = path == _STDIN
    format_name = options.format
    is_dataset = format_name not in (None, *TEXT_FORMATS)
    if is_dataset and format_name not in FORMATS:
        raise InputError(
            f"Unknown format {quote_value(format_name)}. Choose from: {format_list(TEXT_FORMATS)}."
        )
    if is_dataset and is_stdin:
        raise InputError(f"Standard input can't be read as {format_name}. Save it to a file first.")
    if not is_stdin and not path.exists():
        read_text(path)  # Raises an error that suggests a similar file name.
    if path.is_file() and not path.stat().st_size and plain_format == "whole":
        return
    if format_name is None and (path.is_file() or path.is_dir()) and not is_stdin:
        file_format = detect_format(path, options.encoding, options.fields)
        if rows := _read_arrow_rows(path, file_format.syntax, options.fields):
            yield from rows.map_rows(partial(_parse_row, fields=options.fields), _ROW_SHAPE)
            return
        is_dataset = _is_dataset(path, file_format, options)
        if not is_dataset:
            sample = read_text_sample(path, options.encoding, may_be_blank=plain_format == "whole")
            format_name = _select_text_format(file_format, sample, options.fields, plain_format)
    if is_dataset:
        dataset = load_dataset(path, **options.get_non_defaults())
        for number, document in enumerate(_remove_spans(dataset), 1):
            has_positional_id = document.document_id == str(number)
            yield (number if has_positional_id else None), document
    else:
        with _open_verbatim(path, options.encoding) as file:
            yield from _read_stream(file, path, format_name, options.fields)


def _remove_spans(documents: Iterable[Document]) -> Iterator[Document]:
    return (replace(document, entities=()) for document in documents)


def _read_arrow_rows(path: Path, syntax: str, fields: Mapping[str, str]) -> Rows | None:
    """Return the rows of Parquet or of a saved dataset, unless they have tokens and no text."""
    if syntax not in ("parquet", "saved-dataset"):
        return None
    rows = read_parquet_rows(path) if syntax == "parquet" else read_saved_dataset_rows(path)
    has_only_tokens = rows.items and "tokens" in rows.items[0] and "text" not in fields
    return None if has_only_tokens else rows


def _is_dataset(path: Path, file_format: FileFormat, options: ReadOptions) -> bool:
    """Return whether the texts have to be assembled by a dataset reader."""
    if file_format.annotation_format == "csv":
        # With a row for each token or span, the rows aren't the texts.
        heading = find_text_heading(read_text_sample(path, options.encoding), options.fields)
        return not heading or bool(find_column("start", heading.names, options.fields))
    if file_format.annotation_format == "tag-lines":
        return False
    is_binary = file_format.syntax in ("parquet", "saved-dataset", "docbin")
    return is_binary or file_format.annotation_format is not None


def _select_text_format(
    file_format: FileFormat, sample: str, fields: Mapping[str, str], plain_format: str
) -> str:
    """Return `json` or one of `TEXT_FORMATS`. `plain_format` is the one for unstructured text."""
    if file_format.syntax not in ("json", "jsonl", "csv"):
        return plain_format
    if plain_format == "whole" and not file_format.is_confirmed:
        return plain_format
    if file_format.syntax == "csv" and not file_format.matches_suffix:
        return "csv" if find_text_heading(sample.partition("\n")[0], fields) else plain_format
    return file_format.syntax


def _open_verbatim(path: Path, encoding: str) -> AbstractContextManager[TextIO]:
    """Open `path` without translating line endings, which offsets in a file or a cell count."""
    if path == _STDIN:
        sys.stdin.reconfigure(encoding=encoding, errors="strict", newline="")  # type: ignore[union-attr]
        return nullcontext(sys.stdin)
    return open_text(path, encoding, verbatim=True, limit_size=False)


def _read_stream(
    file: TextIO, path: Path, format_name: str | None, fields: Mapping[str, str]
) -> Iterator[_NumberedDocument]:
    """Yield the documents of `file`. For a pipe, `format_name` is None: its first line decides."""
    source_name = "standard input" if path == _STDIN else str(path)
    if format_name == "whole":
        yield 0, Document(path.name, file.read())
        return
    lines = _read_lines(file, source_name)
    # Read ahead only to the first non-blank line, since reading from a pipe may block.
    buffered_lines: list[str] = []
    for line in lines:
        buffered_lines.append(line if buffered_lines else line.removeprefix("\ufeff"))
        if buffered_lines[-1].strip():
            break
    prefix = "".join(buffered_lines)
    if format_name is None:
        first_line = prefix.strip()
        file_format = detect_text_format(first_line, fields, get_suffix_hint(path))
        format_name = _select_text_format(file_format, first_line, fields, "lines")

    if format_name == "csv":
        if not (find_text_heading(prefix, fields) and path == _STDIN):
            buffered_lines += islice(lines, _HEADING_SAMPLE_LINE_COUNT)
        yield from _parse_table(buffered_lines, lines, source_name, fields)
    elif format_name == "json":  # A single value, which can't be streamed.
        rows = parse_json_rows(prefix + file.read(), Path(source_name))
        yield from rows.map_rows(partial(_parse_row, fields=fields), _ROW_SHAPE)
    else:
        numbered_lines = (
            (number, line.rstrip("\r\n"))
            for number, line in enumerate(chain(buffered_lines, lines), 1)
            if line.strip()
        )
        if format_name == "jsonl":
            yield from _parse_json_lines(numbered_lines, source_name, fields)
        else:
            yield from ((number, Document(str(number), line)) for number, line in numbered_lines)


def _read_lines(file: TextIO, source_name: str) -> Iterator[str]:
    for line_number, line in enumerate(iter(lambda: file.readline(MAX_CELL_CHARACTERS), ""), 1):
        if len(line) == MAX_CELL_CHARACTERS:
            raise InputError(
                f"{source_name}:{line_number}: the line is past the limit of 50 MB. Split it."
            )
        yield line


def _parse_table(
    buffered_lines: list[str],
    remaining_lines: Iterator[str],
    source_name: str,
    fields: Mapping[str, str],
) -> Iterator[_NumberedDocument]:
    heading = find_text_heading("".join(buffered_lines), fields)
    if not heading:
        raise InputError(
            f"{source_name}:1: no column is named text. The first line is "
            f"{quote_value(buffered_lines[0].strip())}. Name the column, as in "
            "`--fields text=body id=key`, or read each line as a text with `--format lines`."
        )
    require_unique_columns(heading.names, f"{source_name}:{heading.line_index + 1}")
    columns = {role: find_column(role, heading.names, fields) for role in ("text", "id")}
    if "id" in fields and not columns["id"]:
        raise InputError(
            f"{source_name} has no column {quote_value(fields['id'])}. It has: "
            f"{format_list(heading.names)}."
        )
    row_fields = {role: column for role, column in columns.items() if column}
    lines = chain(buffered_lines, remaining_lines)
    rows = (cells for _, cells in read_rows(lines, heading, source_name) if cells)
    for index, cells in enumerate(rows):
        row = {
            key: cell
            for key, cell in zip(heading.names, cells, strict=True)
            if not is_pandas_index(key)
        }
        yield _parse_row(index, row, row_fields)


def _parse_json_lines(
    numbered_lines: Iterable[tuple[int, str]], source_name: str, fields: Mapping[str, str]
) -> Iterator[_NumberedDocument]:
    for index, (line_number, line) in enumerate(numbered_lines):
        try:
            yield _parse_row(index, json.loads(line), fields)
        except InputError as error:
            raise InputError(f"{source_name}:{line_number}: {error}") from None
        except (ValueError, RecursionError):
            raise InputError(
                f"{source_name}:{line_number}: {quote_value(line)} is not one JSON object. Correct "
                "it or, if this file is plain text, use `--format lines`."
            ) from None


def _parse_row(index: int, row: Any, fields: Mapping[str, str]) -> _NumberedDocument:
    if isinstance(row, str) and not fields:
        row = {"text": row}
    try:
        text = get_by_path(row, fields.get("text", "text"))
        if "id" in fields:
            document_id = get_by_path(row, fields["id"])
        else:
            document_id = row.get("document_id", row.get("id"))
    except (LookupError, TypeError, ValueError, AttributeError):
        text = None
        document_id = None
    if not isinstance(text, str):
        content = f"the fields {format_list(row)}" if isinstance(row, dict) else quote_value(row)
        raise InputError(
            f"this row has no text: it has {content}. Name it, as in `--fields text=body id=key`."
        )
    meta = extract_meta(row, {*_RESERVED_FIELDS, *fields.values()})
    group = None if row.get("group") is None else str(row["group"])
    if document_id in (None, ""):
        return index + 1, Document(str(index + 1), text, group=group, meta=meta)
    return None, Document(str(document_id), text, group=group, meta=meta)
