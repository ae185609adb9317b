"""The reader for a user's dictionary: a table of phrases and labels, or JSON."""

import csv
import io
from collections import Counter
from pathlib import Path
from typing import Any

from ..io.delimited import find_delimiters
from ..io.rows import read_json_rows
from ..io.text import read_text, read_text_sample, require_readable
from ..messages.errors import InputError, quote_value, raise_first_problem
from ..text.words import split_words

_PHRASE_HEADERS = ("phrase", "text", "pattern", "name", "term", "entity", "mention", "word")
_LABEL_HEADERS = ("label", "type", "tag", "category")
_EXAMPLE_LINE = '"New York<TAB>location"'
_EXAMPLE_JSON_ROWS = (
    '{"location": ["Lima"]}, {"Lima": "location"} or {"text": "Lima", "label": "location"}'
)


def read_entries(path: Path, encoding: str | None) -> list[tuple[str, str]]:
    """Return the (phrase, label) entries in `path`. Raise `InputError` if invalid or empty."""
    require_readable(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file with lines such as {_EXAMPLE_LINE}.")
    first_line = read_text_sample(path, encoding).partition("\n")[0]
    is_json = first_line[0] in "[{" and "\t" not in first_line
    entries = _read_json_entries(path, encoding) if is_json else _read_table_entries(path, encoding)
    if not entries:
        raise InputError(f"{path}:1: there are no entries. Add lines such as {_EXAMPLE_LINE}.")
    return entries


def _read_table_entries(path: Path, encoding: str | None) -> list[tuple[str, str]]:
    text = read_text(path, encoding)
    line_counts = Counter(filter(None, text.split("\n", 200)[:200]))
    # Names often contain commas, so try the other delimiters first.
    delimiter = next(find_delimiters(line_counts, "\t;|"), ",")
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=quoting, strict=True)
    entries: list[tuple[str, str]] = []
    error_messages: list[str] = []
    header_columns: tuple[int, int] | None = None
    try:
        for row in reader:
            cells = [_unquote_cell(cell.strip()) for cell in row]
            nonempty_cells = [cell for cell in cells if cell]
            if not nonempty_cells or _is_comment(nonempty_cells):
                continue
            if not entries and not header_columns and (header_columns := _parse_header(cells)):
                error_messages.clear()  # The lines above the header were a title.
                continue
            phrase_index, label_index = header_columns or (0, 1)
            has_both_columns = len(cells) > max(phrase_index, label_index) and (
                header_columns or len(nonempty_cells) == 2
            )
            if has_both_columns and cells[label_index] and split_words(cells[phrase_index]):
                entries.append((cells[phrase_index], cells[label_index]))
            else:
                error_messages.append(
                    f"{path}:{reader.line_num}: {quote_value(delimiter.join(row))} isn't a phrase "
                    f"and a label. Write it as {_EXAMPLE_LINE}, or start a comment with #."
                )
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num}: {error}. Check its quotes.") from None
    raise_first_problem(error_messages)
    return entries


def _is_comment(nonempty_cells: list[str]) -> bool:
    first_cell = nonempty_cells[0]
    return first_cell.startswith("# ") or (len(nonempty_cells) == 1 and first_cell[0] == "#")


def _unquote_cell(cell: str) -> str:
    """Remove CSV quoting from `cell`. A spreadsheet may add it to tab-separated files too."""
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return cell[1:-1].replace('""', '"') if is_quoted else cell


def _parse_header(cells: list[str]) -> tuple[int, int] | None:
    """Return the indices of the phrase and label columns, or None if `cells` isn't a header."""
    names = [cell.casefold() for cell in cells]
    phrase_indices = [names.index(name) for name in _PHRASE_HEADERS if name in names]
    label_indices = [names.index(name) for name in _LABEL_HEADERS if name in names]
    return (phrase_indices[0], label_indices[0]) if phrase_indices and label_indices else None


def _read_json_entries(path: Path, encoding: str | None) -> list[tuple[str, str]]:
    entries_by_row = read_json_rows(path, encoding).map_rows(_parse_json_row, _EXAMPLE_JSON_ROWS)
    return [entry for row_entries in entries_by_row for entry in row_entries]


def _parse_json_row(_index: int, row: Any) -> list[tuple[str, str]]:
    if isinstance(row, list):
        entries = [tuple(row)]
    elif isinstance(row.get("label"), str):
        phrase_key = next((key for key in _PHRASE_HEADERS if key in row), "text")
        entries = [(row[phrase_key], row["label"])]
    else:  # Each item is either `phrase: label` or `label: [phrase, ...]`.
        entries = [(phrase, label) for phrase, label in row.items() if not isinstance(label, list)]
        for label, phrases in row.items():
            if isinstance(phrases, list):
                entries += [(phrase, label) for phrase in phrases]
    for phrase, label in entries:
        if not (isinstance(phrase, str) and split_words(phrase) and label.strip()):
            raise InputError(f"{quote_value([phrase, label])} isn't a literal phrase and a label.")
    return entries
