"""Read delimited text tables, detecting their delimiter, quoting and heading line."""

import contextlib
import csv
import importlib.util
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from ..messages.errors import InputError, quote_value

MAX_CELL_CHARACTERS = 50_000_000
_MAX_HEADING_SEARCH_LINES = 20
_MAX_HEADING_CHARACTERS = 100_000
_COLUMN_NAME = re.compile(r"[^\W\d][\w#/()@.-]{0,40}(?: [\w#/()@.-]{1,20}){0,2}|")
#: A string, a number or the end of an object, and the space after it if no comma follows.
_LIST_ELEMENT = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\d++|\})(\s+(?=['"\d{-]))?""")


def find_delimiters(line_counts: Counter[str], candidates: str) -> Iterator[str]:
    """Yield each character of `candidates` that occurs in at least half of the lines.

    An occurrence as the first character of a line doesn't count.
    """
    for delimiter in candidates:
        matching_line_count = sum(
            count for line, count in line_counts.items() if delimiter in line.strip(" ")[1:]
        )
        if 2 * matching_line_count >= line_counts.total():
            yield delimiter


class Heading(NamedTuple):
    """The line that names a table's columns, and the CSV dialect of the rows below it."""

    #: The zero-based index of the heading's line.
    line_index: int
    names: list[str]
    #: Keyword arguments for `csv.reader`.
    dialect: dict[str, Any]


def find_heading(
    sample: str, is_heading: Callable[[list[str]], object], allow_space_delimiter: bool = True
) -> Heading | None:
    """Return the first line of `sample` whose cells satisfy `is_heading`, or None.

    The first 20 lines are searched, since a title may precede the heading. If
    `allow_space_delimiter`, a line with no other delimiter is also tried with a space as the
    delimiter.
    """
    # A space is only a fallback, since column names contain spaces too.
    fallback_delimiters = [",", " "] if allow_space_delimiter else [","]
    lines = sample.split("\n", _MAX_HEADING_SEARCH_LINES)[:_MAX_HEADING_SEARCH_LINES]
    for line_index, line in enumerate(lines):
        if line.startswith("# ") or len(line) > _MAX_HEADING_CHARACTERS:
            continue
        delimiters_by_frequency = sorted("\t;|,", key=line.count, reverse=True)
        line_delimiters = [delimiter for delimiter in delimiters_by_frequency if delimiter in line]
        for delimiter in line_delimiters or fallback_delimiters:
            with contextlib.suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                names = [cell.strip() for cell in cells]
                if is_heading(names):
                    return Heading(line_index, names, _detect_dialect(delimiter, line, sample))
    return None


def _detect_dialect(delimiter: str, heading_line: str, sample: str) -> dict[str, Any]:
    """Return the keyword arguments for `csv.reader`.

    If `delimiter` is a tab or a space, quoting is disabled when `sample` has a quotation mark that
    can't be CSV quoting, such as one that is alone in its cell.
    """
    literal_quote = rf'(?m)(?:^|{delimiter})"(?:{delimiter}|$|[^"\n]*"[^"{delimiter}\n])'
    is_unquoted = delimiter in "\t " and re.search(literal_quote, sample.replace('""', "''"))
    return {
        "delimiter": delimiter,
        "quoting": csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL,
        "skipinitialspace": delimiter == " " or f"{delimiter} " in heading_line,
    }


def read_rows(
    lines: Iterable[str], heading: Heading, source_name: str, allow_ragged_rows: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yield (number of its first line, cells) for each row below `heading`.

    An empty row has no cells. Unless `allow_ragged_rows`, every other row has as many cells as
    `heading`.
    """
    reader = _create_reader(lines, heading)
    width = len(heading.names)
    first_line_number = heading.line_index + 2
    line_number = first_line_number
    try:
        for cells in reader:
            if allow_ragged_rows:
                pass
            elif not any(cells) or (len(cells) != width and not "".join(cells).strip()):
                cells = []
            elif len(cells) == 1 and width > 2:
                raise csv.Error(f"it has one cell, and the heading has {width}")
            elif len(cells) < width:  # Spreadsheets may omit trailing empty cells.
                cells += [""] * (width - len(cells))
            elif len(cells) > width:
                if "".join(cells[width:]).strip():
                    raise csv.Error(f"it has {len(cells)} cells, and the heading has {width}")
                del cells[width:]
            yield line_number, cells
            line_number = first_line_number + reader.line_num
    except (csv.Error, _load_csv_parser().Error) as error:
        raise InputError(
            f"{source_name}:{line_number}: this row can't be read: {error}. A cell that holds the "
            "separator or a quotation mark must stand in quotation marks, with each "
            '" in it doubled.'
        ) from None


def read_regular_rows(lines: Iterable[str], heading: Heading) -> list[list[str]] | None:
    """Return all rows, or None if any is empty, malformed or not as wide as `heading`.

    This is the fast path for `read_rows`.
    """
    try:
        rows = list(_create_reader(lines, heading))
    except _load_csv_parser().Error:
        return None
    is_regular = set(map(len, rows)) == {len(heading.names)} and all(map(any, rows))
    return rows if is_regular else None


def is_regular_table(lines: Sequence[str]) -> bool:
    """Return whether `lines` are distinct column names followed by rows of the same width."""
    lines = [line for line in lines if line.strip()]
    if len(lines) < 2:
        return False
    delimiter = max("\t;|,", key=lines[0].count)
    try:
        names, *rows = csv.reader(lines, delimiter=delimiter)
    except csv.Error:
        return False
    if len(names) < 2 or len(set(names)) < len(names) or not all(names[1:]) or not rows:
        return False
    widths = {len(row) for row in rows}
    return widths == {len(names)} and all(map(_COLUMN_NAME.fullmatch, names))


@cache
def _load_csv_parser() -> Any:
    """Return a private instance of the `_csv` extension module, with a raised cell size limit.

    The limit is module state, so `csv.field_size_limit` would change it for the whole process.
    Each instance of the module has its own state, and this one isn't in `sys.modules`.
    """
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_CELL_CHARACTERS)
    return module


def _create_reader(lines: Iterable[str], heading: Heading) -> Any:
    body = islice(lines, heading.line_index + 1, None)
    return _load_csv_parser().reader(body, strict=True, **heading.dialect)


def parse_list(name: str, cell: str) -> list[Any]:
    """Return the list that is serialized in `cell`, the value of the field `name`, or raise."""
    value = try_parse_list(cell.strip())
    if isinstance(value, list):
        return value
    if not cell.lstrip().startswith("["):
        cause = "it doesn't start with ["
    elif not cell.rstrip().endswith("]"):
        cause = "it has no closing ], so it may be truncated"
    elif "..." in cell:
        cause = 'NumPy or pandas may have replaced some items by "..."'
    else:
        cause = "a quotation mark, bracket or comma is missing or misplaced"
    raise InputError(
        f"{quote_value(name)} should be a list, but {quote_value(cell)} can't be parsed: {cause}. "
        "Correct it, or export the lists again as JSON."
    )


def try_parse_list(cell: str) -> Any:
    """Return the list serialized in `cell` as JSON, Python or NumPy, or else `cell` unchanged."""
    if not (cell.startswith("[") and cell.endswith("]")):
        stripped = cell.strip()
        value = try_parse_list(stripped) if len(stripped) < len(cell) else cell
        return value if isinstance(value, list) else cell
    if cell.startswith("['") and "\\" not in cell and '"' not in cell:
        # Fast path for the `repr` of a list of strings without escapes.
        elements = cell[2:-2].split("', '")
        if cell.count("'") == 2 * len(elements):
            return elements
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(cell)
    import ast  # Imported late: start-up time matters.

    # NumPy omits the commas, so Python would concatenate adjacent string literals.
    with_commas = _LIST_ELEMENT.sub(lambda match: match[1] + "," if match[2] else match[1], cell)
    try:
        return _convert_tuples_to_lists(ast.literal_eval(with_commas))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return cell


def _convert_tuples_to_lists(value: Any) -> Any:
    if value is Ellipsis:
        raise ValueError("the list was abbreviated when it was printed")
    return list(map(_convert_tuples_to_lists, value)) if isinstance(value, list | tuple) else value
