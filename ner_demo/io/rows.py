"""Parsed rows with their source locations, and the reader for JSON and JSON Lines."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from ..messages.errors import InputError, format_list, quote_value
from .text import read_text

#: If the file is one object with a list under one of these keys, that list is the rows.
_WRAPPER_KEYS = ("documents", "annotations", "data", "PubTator3")
#: Includes the byte order mark, which concatenating files leaves between rows.
_WHITESPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder()


@dataclass
class Rows:
    """The rows of a JSON file, a Parquet file, a table or an in-memory object."""

    items: list[Any]
    #: Maps a row index to its location for messages, such as `gold.jsonl:3`.
    locate: Callable[[int], str]
    #: If the file is one object that wraps the rows, that object's other members.
    wrapper: dict[str, Any] = field(default_factory=dict)
    #: Hugging Face's description of the columns, from a Parquet file's metadata.
    features: dict[str, Any] = field(default_factory=dict)
    #: True if the rows were assembled from a table with one row per span.
    is_from_span_table: bool = False

    def select_rows(self, indices: Sequence[int]) -> "Rows":
        """Return the rows at `indices`, in that order, with their original locations."""
        items = [self.items[index] for index in indices]
        return replace(self, items=items, locate=lambda index: self.locate(indices[index]))

    def map_rows[T](self, convert: Callable[[int, Any], T], expected_shape: str) -> list[T]:
        """Return `convert(index, row)` for every row.

        Raises:
            InputError: `convert` failed. The message has the row's location and, if the row is
                malformed, the example `expected_shape`.
        """
        results = []
        for index, row in enumerate(self.items):
            try:
                results.append(convert(index, row))
            except InputError as error:
                raise InputError(f"{self.locate(index)}: {error}") from None
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                if isinstance(error, KeyError):
                    problem = f"lacks the field {quote_value(error.args[0])}"
                else:
                    problem = f"has the wrong shape: {quote_value(row, 80)}"
                raise InputError(
                    f"{self.locate(index)}: this row {problem}. "
                    f"Each row should look like {expected_shape}."
                ) from None
        return results


def require_unique_columns(names: Iterable[Any], location: str) -> None:
    """Raise `InputError` if a non-empty column name occurs twice in `names`."""
    counts = Counter(map(str, names))
    if duplicates := [name[:60] for name, count in counts.items() if name and count > 1]:
        raise InputError(
            f"{location}: two columns are named {format_list(duplicates)}, and it isn't clear "
            "which to read. Rename one, or remove it."
        )


def read_json_rows(path: Path, encoding: str | None = None) -> Rows:
    """Read the rows of the JSON or JSON Lines file at `path`."""
    return parse_json_rows(read_text(path, encoding), path)


def parse_json_rows(text: str, path: Path) -> Rows:
    """Parse one array, one object that wraps an array, or a sequence of values, one per line."""
    values = []
    value_offsets = []
    for offset, value in _iter_json_values(path, text):
        values.append(value)
        value_offsets.append(offset)
    single_value = values[0] if len(values) == 1 else None
    frame_rows = _convert_pandas_json(single_value, path)
    if frame_rows is not None:
        return Rows(frame_rows, lambda index: f"{path}, row {index + 1}")

    wrapper_key = _find_wrapper_key(single_value)
    wrapper: Any = {}
    if wrapper_key:
        wrapper = single_value
        rows = wrapper.pop(wrapper_key)
    elif isinstance(single_value, list) and not (single_value and isinstance(single_value[0], str)):
        rows = single_value
    else:
        rows = values

    @cache  # Only messages need line numbers, so they are computed lazily.
    def compute_line_numbers() -> list[int]:
        array_offset = value_offsets[0]
        if wrapper_key:
            array_offset = _find_member_offset(text, array_offset, wrapper_key)
        row_offsets = value_offsets if rows is values else _find_element_offsets(text, array_offset)
        newline_counts = (
            text.count("\n", start, end) for start, end in pairwise([0, *row_offsets])
        )
        return list(accumulate(newline_counts, initial=1))[1:]

    def locate_row(index: int) -> str:
        line_numbers = compute_line_numbers()
        location = f"{path}:{line_numbers[index]}"
        rows_share_line = len(rows) > 1 and line_numbers[0] == line_numbers[1]
        return f"{location} (item {index + 1})" if rows_share_line else location

    return Rows(rows, locate_row, wrapper)


def _convert_pandas_json(value: Any, path: Path) -> list[Any] | None:
    """Return the rows if `value` is the output of pandas' `to_json`, and otherwise None.

    The supported values of `orient` are `columns` (the default), `index` and `split`.
    """
    if not isinstance(value, dict) or not value:
        return None
    if {"columns", "data"} <= value.keys() <= {"columns", "index", "data"}:
        if isinstance(value["columns"], list):
            require_unique_columns(value["columns"], str(path))
        with contextlib.suppress(TypeError, ValueError):
            return [dict(zip(value["columns"], row, strict=True)) for row in value["data"]]
    first_member, *other_members = value.values()
    if not other_members:
        return None
    if not all(isinstance(member, dict) and member for member in value.values()):
        return None
    if any(member.keys() != first_member.keys() for member in other_members):
        return None
    if all(map(str.isdecimal, value)):
        return [first_member, *other_members]
    # Transpose the columns. This runs for every row, so it stays one comprehension.
    return [{name: column[index] for name, column in value.items()} for index in first_member]


def _find_wrapper_key(value: Any) -> str | None:
    if not isinstance(value, dict) or "text" in value or isinstance(value.get("data"), dict):
        return None  # These keys identify a single document.
    return next((key for key in _WRAPPER_KEYS if isinstance(value.get(key), list)), None)


def _iter_json_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Yield (start offset, value) for each top-level JSON value in `text`."""
    start = _skip_whitespace(text, 0)
    while start < len(text):
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise _make_json_error(path, text, start, error) from None
        yield start, value
        start = _skip_whitespace(text, end)


def _make_json_error(path: Path, text: str, start: int, error: Exception) -> InputError:
    line = text.count("\n", 0, start) + 1
    if isinstance(error, RecursionError):
        return InputError(
            f"{path}:{line}: the JSON is nested past the limit of about 1,000 levels. "
            "No NER format nests so deeply: check that this is the right file."
        )
    if not isinstance(error, json.JSONDecodeError):
        return InputError(f"{path}:{line}: a number is too long to read. Correct it.")
    if "\n" not in text[error.pos :].rstrip() and not text.rstrip().endswith(("}", "]")):
        return InputError(
            f"{path}:{text.rstrip().count(chr(10)) + 1}: the JSON stops in the middle of a value, "
            "so the file seems to be truncated. Save or download it again."
        )
    # The decoder reports an unterminated record only on the following line.
    start_note = f", in the value that starts on line {line}" if line != error.lineno else ""
    return InputError(
        f"{path}:{error.lineno}: not valid JSON at column {error.colno}{start_note} ({error.msg}): "
        f"{quote_value(text[error.pos : error.pos + 30])}. Correct it; JSON allows no comments, "
        "code fences, single quotes or trailing commas."
    )


def _skip_whitespace(text: str, position: int) -> int:
    return _WHITESPACE.match(text, position).end()  # type: ignore[union-attr]


def _find_element_offsets(text: str, bracket_offset: int) -> list[int]:
    """Return the start offset of each element of the valid JSON array at `bracket_offset`.

    For an object, the offsets of its keys and its values alternate.
    """
    offsets = []
    position = bracket_offset
    while text[position] not in "]}":
        position = _skip_whitespace(text, position + 1)
        if text[position] in "]}":
            break
        offsets.append(position)
        position = _skip_whitespace(text, _DECODER.raw_decode(text, position)[1])
    return offsets


def _find_member_offset(text: str, brace_offset: int, key: str) -> int:
    """Return the start offset of the value of `key` in the JSON object at `brace_offset`."""
    offsets = _find_element_offsets(text, brace_offset)
    keys = [_DECODER.raw_decode(text, offset)[0] for offset in offsets[::2]]
    return dict(zip(keys, offsets[1::2], strict=True))[key]
