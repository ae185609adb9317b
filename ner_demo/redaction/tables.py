"""CSV, written back with its own separator and line ends."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, TextIO

from ..adapters.patterns.keys import GENERIC_KEYS, label_of_key
from ..io.delimited import Heading, find_heading, read_rows
from .values import Value, ValueMasker, batches

#: What a program, and not a person, would name a column.
_PLAIN_NAME = re.compile(r"[a-z][a-zA-Z\d_]{0,40}|")


def redact_table(file: TextIO, values: ValueMasker, name: str) -> Iterator[str]:
    first = list(islice(file, 200))
    mark = "\ufeff" * "".join(first[:1]).startswith("\ufeff")
    first[:1] = [line.removeprefix(mark) for line in first[:1]]
    plain = re.sub(r"\r\n?", "\n", "".join(first))
    ending = next((own for own in ("\r\n", "\r") if "".join(first[:1]).endswith(own)), "\n")
    heading = find_heading(plain, _has_a_key, allow_space_delimiter=False)
    top = find_heading(plain, lambda cells: sum(map(bool, cells)) > 1, allow_space_delimiter=False)
    dialect = guessed.dialect if (guessed := heading or top) else {}
    # Further down, what looks like a heading may be a row of data, so only its keys are spared.
    is_on_top = heading and (top or heading).line_index >= heading.line_index
    # Every row is read as data, whatever its width. The heading's own cells are told apart below.
    rows = read_rows(chain(first, file), Heading(-1, [], dialect), name, allow_ragged_rows=True)
    keys, heading_line = (heading.names, heading.line_index + 1) if heading else ([], 0)
    yield mark
    for batch in batches(rows, lambda row: sum(map(len, row[1]))):
        wanted = {
            (line, column): Value(cell, _key(keys if line > heading_line else [], cells, column))
            for line, cells in batch
            for column, cell in enumerate(cells)
            if cell
            and not (
                line == heading_line
                and (label_of_key(cell) or (is_on_top and _PLAIN_NAME.fullmatch(cell)))
            )
        }
        masked = dict(zip(wanted, values.masked(list(wanted.values())), strict=True))
        out = io.StringIO()
        writer = csv.writer(out, lineterminator=ending, **_for_writing(dialect))
        for line, cells in batch:
            writer.writerow([masked.get((line, column), cell) for column, cell in enumerate(cells)])
        yield out.getvalue()


def _key(keys: list[str], cells: list[str], column: int) -> str:
    """In a table of fields and values, the cell on the left says what a value is."""
    key = keys[column] if column < len(keys) else ""
    if column and (len(cells) == 2 or key.lower() in GENERIC_KEYS) and not label_of_key(key):
        return cells[column - 1] if len(cells[column - 1]) < 40 else key
    return key


def _has_a_key(cells: list[str]) -> bool:
    return any(map(label_of_key, cells)) and not any(
        re.search(r"@|\d{5}|.{60}", own) for own in cells
    )


def _for_writing(dialect: dict[str, object]) -> dict[str, Any]:
    plain = {"quotechar": None} if dialect.get("quoting") == csv.QUOTE_NONE else {}
    return {name: dialect[name] for name in ("delimiter", "quoting") if name in dialect} | plain
