"""Infer the separator and the column roles of a CoNLL-style file from its distinct lines."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from ....io.delimited import find_delimiters
from ....messages.errors import InputError, format_count, quote_value
from ....messages.option_names import format_option_names
from .columns import METADATA_COMMENT

Splitter = Callable[[str], list[str]]
#: The cells of each sampled distinct line, with the number of times that the line occurs.
_CountedRows = list[tuple[list[str], int]]

_TAG = re.compile(r"[Oo]|[BIMELSU]([-_].+)?|[bi]-.+|.+[-_][BI]")
_UNAMBIGUOUS_TAG = re.compile(r" *(O *$|B-)")
_TOKEN_NUMBER = re.compile(r"\d+([-.]\d+)?")
_QUOTED_CELL = re.compile(r'"([^"]|"")+"')
#: Of HIPE's six tag columns, the one of its main task.
_HIPE_HEADING = "ne-coarse-lit"
_TAG_HEADINGS = {"tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags", "entity", "bio"}
_TAG_HEADINGS |= {"gold", "pred", "predicted", "prediction", _HIPE_HEADING}
_TOKEN_HEADINGS = {"token", "tokens", "word", "words", "form", "text"}
_CHUNK_LABELS = {"NP", "VP", "PP", "ADVP", "ADJP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP"}
_CHUNK_LABELS |= {"NC", "VC", "PC"}
#: Universal NER's token column, its column count, and its columns that can look like tags.
_UNIVERSAL_NER_LAYOUT = (1, 5, [2, 3])
_SAMPLE_LINE_COUNT = 1_000
_MAX_COLUMN_COUNT = 100


@dataclass(frozen=True)
class Layout:
    """The separator and the column roles of a file. Columns are counted from 0."""

    split_line: Splitter
    column_count: int
    token_column: int
    #: The columns that could hold entity tags.
    tag_columns: tuple[int, ...]
    #: Later columns that could hold a prediction, as tags or as class numbers.
    unread_columns: tuple[int, ...] = ()
    note: str = ""

    def parse_cells(self, line: str) -> list[str] | None:
        """Return the cells of a token's `line`, or None if it is a comment."""
        cells = self.split_line(line)
        has_extra_cells = (
            self.split_line is _split_at_spaces
            and self.column_count == 2 < len(cells)
            and line[0] != "#"
        )
        # The token itself contains a space, as in "12 000 B-NUM".
        if has_extra_cells and _is_tag(cells[-1]) and not _is_tag(cells[-2]):
            cells = [line.strip(" ").rpartition(" ")[0].rstrip(" "), cells[-1]]
        # After the last column that is read, a row may have more or fewer cells.
        last_column = max(self.token_column, self.tag_columns[-1])
        if self.split_line is _split_at_tabs and last_column + 1 < self.column_count:
            has_valid_width = len(cells) > last_column
        else:
            has_valid_width = len(cells) == self.column_count
        if line[0] == "#" and not (has_valid_width and self._is_hashtag(line, cells)):
            return None
        if not has_valid_width:
            raise InputError(
                f"{quote_value(line)} has {format_count(len(cells), 'column')}, and most lines "
                f"have {self.column_count}. Each line needs a token and its tag; if this is a "
                'title or a comment, start it with "# ", and if the file ends here, it may be '
                "truncated."
            )
        if not cells[self.token_column]:
            raise InputError(f"{quote_value(line)} has no token. Add it, or remove the line.")
        return cells

    def _is_hashtag(self, line: str, cells: Sequence[str]) -> bool:
        """Return whether `line`, which starts with `#`, is a token and not a comment."""
        if self.token_column > 0 or ("\t" not in line and METADATA_COMMENT.fullmatch(line)):
            return False
        tag_cell = cells[self.tag_columns[0]].strip()
        if line.startswith("# ") and not _could_be_tag(tag_cell):
            return False
        return "\t" in line or _is_tag(tag_cell) or len(cells[0]) > 1


def _is_tag(cell: str) -> bool:
    return _TAG.fullmatch(cell) is not None


def _could_be_tag(cell: str) -> bool:
    return _is_tag(cell) or "=" not in cell


def find_heading_index(rows: Iterable[Sequence[str]]) -> int | None:
    """Return the index of the row that names the columns, or None if a tagged row comes first."""
    for index, cells in enumerate(rows):
        if cells[0].startswith("#"):  # "# text = a name tag" is a comment.
            continue
        names = {cell.strip().casefold() for cell in cells}
        if names & _TAG_HEADINGS and names & _TOKEN_HEADINGS:
            return index
        if len(cells) > 1 and _is_tag(cells[-1].strip()):
            break
    return None


def infer_layout(
    line_counts: Counter[str],
    requested_columns: Sequence[int] | None,
    has_class_names: bool,
    outside_tag: str | None,
) -> Layout:
    """Infer the layout of a file from a sample of its lines.

    Args:
        line_counts: The number of occurrences of each non-blank line, in file order.
        requested_columns: The tag columns that the user gave, counted from 1.
        has_class_names: Whether the tags may be class numbers.
        outside_tag: The user's name for the O tag.
    """
    sample = _sample_token_lines(line_counts)
    if not sample:  # There are no tokens, so any layout is valid.
        return Layout(_split_at_spaces, column_count=2, token_column=0, tag_columns=(1,))
    split_line = _infer_splitter(sample, line_counts)
    rows = [(split_line(line), count) for line, count in sample.items()]
    column_count = _infer_column_count(rows)
    # HIPE's heading may leave a last column of remarks unnamed.
    rows = [
        (cells, count)
        for cells, count in rows
        if len(cells) == column_count or _HIPE_HEADING.upper() in cells
    ]

    headings: list[str] = []
    heading_index = find_heading_index(cells for cells, _ in rows[:5])
    if heading_index is None:
        token_column = _infer_token_column(rows, column_count, has_class_names)
    else:
        headings = [cell.strip().casefold() for cell in rows[heading_index][0]]
        token_column = next(index for index, name in enumerate(headings) if name in _TOKEN_HEADINGS)
        rows = rows[heading_index + 1 :] or [(["O"] * column_count, 1)]
    other_columns = [column for column in range(column_count) if column != token_column]

    if requested_columns is not None:
        tag_columns = sorted({number - 1 for number in requested_columns})
        if not tag_columns or not all(column in other_columns for column in tag_columns):
            raise InputError(
                f"`--tag-column` counts from 1 to {column_count} here, and column "
                f"{token_column + 1} holds the tokens."
            )
        return Layout(split_line, column_count, token_column, tuple(tag_columns))
    if _HIPE_HEADING in headings:
        note = format_option_names(
            "Read NE-COARSE-LIT, the column of HIPE's main task (`--tag-column` overrides)."
        )
        hipe_column = headings.index(_HIPE_HEADING)
        return Layout(split_line, column_count, token_column, (hipe_column,), note=note)

    tag_columns = _find_tag_columns(rows, other_columns, has_class_names, outside_tag)
    prediction_candidates = [
        column
        for column in other_columns
        if column > tag_columns[0]
        and (column in tag_columns or _do_most_cells_match(rows, column, str.isdecimal))
    ]
    has_metadata = any(METADATA_COMMENT.fullmatch(line) for line in line_counts if line[0] == "#")
    if (token_column, column_count, tag_columns) == _UNIVERSAL_NER_LAYOUT and has_metadata:
        tag_columns = [2]  # The fourth column repeats the tags of an older annotation.
    if len(tag_columns) > 1:
        entity_columns = [column for column in tag_columns if not _is_chunk_column(rows, column)]
        tag_columns = entity_columns or tag_columns
    unread_columns = tuple(
        column
        for column in prediction_candidates
        if column > tag_columns[-1] and not _is_chunk_column(rows, column)
    )
    return Layout(split_line, column_count, token_column, tuple(tag_columns), unread_columns)


def _sample_token_lines(line_counts: Counter[str]) -> Counter[str]:
    """Return the first lines that don't start with `#` or, if there are none, the hashtag lines."""
    token_lines = ((line, count) for line, count in line_counts.items() if line[0] != "#")
    if sample := dict(islice(token_lines, _SAMPLE_LINE_COUNT)):
        return Counter(sample)
    return Counter({line: count for line, count in line_counts.items() if line[:2] != "# "})


def _infer_column_count(rows: _CountedRows) -> int:
    """Return the most frequent number of cells in `rows`. In a tie, return the largest."""
    frequencies: Counter[int] = Counter()
    for cells, count in rows:
        frequencies[len(cells)] += count
    column_count = max(frequencies, key=lambda width: (frequencies[width], width))
    if column_count > _MAX_COLUMN_COUNT:
        raise InputError(
            f"its lines have {column_count:,} columns, and the limit is {_MAX_COLUMN_COUNT}. Put "
            "each token and its tag on a line of their own."
        )
    if column_count < 2:
        raise InputError(
            "this is neither JSON nor columns with a token and a tag on each line. "
            "docs/formats.md shows the formats that can be read."
        )
    return column_count


def _infer_token_column(rows: _CountedRows, column_count: int, has_class_names: bool) -> int:
    """Return the token column of a file without a heading: 0 or 1."""
    if _do_most_cells_match(rows, 1, _is_tag) or (has_class_names and column_count == 2):
        return 0
    # The first column may hold the tags, or number the tokens.
    if column_count == 2:
        return 1 if _do_most_cells_match(rows, 0, _is_tag) else 0
    if _do_most_cells_match(rows, 0, _TOKEN_NUMBER.fullmatch):
        return 1
    if not _do_most_cells_match(rows, 1, _TOKEN_NUMBER.fullmatch):
        _require_tokens_first(rows)
    return 0


def _find_tag_columns(
    rows: _CountedRows, candidates: list[int], has_class_names: bool, outside_tag: str | None
) -> list[int]:
    """Return the columns among `candidates` that hold tags. Raise InputError if none does."""

    def find_columns_with(predicate: Callable[[str], object]) -> list[int]:
        return [column for column in candidates if any(map(predicate, _get_cells(rows, column)))]

    if columns := [column for column in candidates if _do_most_cells_match(rows, column, _is_tag)]:
        return columns
    # A column of labels without prefixes, as in Few-NERD, is recognised by its O tags.
    if columns := find_columns_with(_UNAMBIGUOUS_TAG.match):
        return columns
    if outside_tag is not None and (
        columns := find_columns_with(lambda cell: cell.strip() == outside_tag)
    ):
        return columns
    if not _do_most_cells_match(rows, candidates[-1], str.isdecimal):
        raise InputError(
            "no column holds tags such as the letter O or B-PER, so this doesn't look like NER "
            "data. If it is, name the column with `--tag-column`, or its tag for tokens outside "
            "any entity with `--outside-tag TAG`."
        )
    if not has_class_names:
        raise InputError(
            "the last column holds numbers, and no column holds tags. If they are class "
            "numbers, list their tags in order, as in `--class-names O B-PER I-PER`."
        )
    return candidates[-1:]


def _get_cells(rows: _CountedRows, column: int) -> Iterable[str]:
    return (cells[column] for cells, _ in rows)


def _do_most_cells_match(
    rows: _CountedRows, column: int, predicate: Callable[[str], object]
) -> bool:
    """Return whether `predicate` holds for the cell in `column` of more than half of the lines."""
    match_count = sum(count for cells, count in rows if predicate(cells[column].strip()))
    return 2 * match_count > sum(count for _, count in rows)


def _is_chunk_column(rows: _CountedRows, column: int) -> bool:
    """Return whether `column` holds syntactic chunk tags, such as B-NP."""
    labels = {tag.strip()[2:] for tag in _get_cells(rows, column)} - {""}
    return bool(labels) and labels <= _CHUNK_LABELS


def _require_tokens_first(rows: _CountedRows) -> None:
    """Raise InputError if the first column varies far less than the second, and so holds IDs."""
    if len(set(_get_cells(rows, 1))) > 3 * len(set(_get_cells(rows, 0))):
        raise InputError(
            "the first column seems to hold IDs, and the second the tokens. Remove the first, or "
            'name the columns in a first line, such as "id token tag".'
        )


def _split_at_tabs(line: str) -> list[str]:
    if "\t" not in line:
        return _split_at_spaces(line)
    first_cell, *other_cells = line.rstrip("\t ").split("\t")
    return [first_cell.strip(" ") or first_cell, *other_cells]


def _split_at_spaces(line: str) -> list[str]:
    # Only ASCII spaces separate columns: a no-break or ideographic space can be a token.
    return [cell for cell in line.replace("\t", " ").split(" ") if cell]


def _build_csv_splitter(delimiter: str) -> Splitter:
    def split_line(line: str) -> list[str]:
        cells = line.split(delimiter)
        if line.count('"') > 1:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                return [line]
        return [cell.strip(" ") or cell for cell in cells]

    return split_line


def _infer_splitter(sample: Counter[str], lines: Iterable[str]) -> Splitter:
    for delimiter in find_delimiters(sample, "\t,;|"):
        if delimiter == "\t":
            return _build_csv_splitter(delimiter) if _has_quoted_cells(lines) else _split_at_tabs
        # Spaces beside the delimiter are padding. Other spaces mean that spaces are the separator.
        inner_space = re.compile(f"[^{delimiter} ] +[^{delimiter} ]")
        spaced_count = sum(count for line, count in sample.items() if inner_space.search(line))
        if 2 * spaced_count <= sample.total():
            return _build_csv_splitter(delimiter)
    return _split_at_spaces


def _has_quoted_cells(lines: Iterable[str]) -> bool:
    """Return whether a spreadsheet quoted the tab-separated cells that contain a quotation mark.

    Otherwise a quotation mark between tabs is literal text.
    """
    rows = [line.split("\t") for line in lines if '"' in line]
    return any('""""' in cells or cells[-1] == '"O"' for cells in rows) and all(
        _QUOTED_CELL.fullmatch(cell) for cells in rows for cell in cells if '"' in cell
    )
