"""Tables, from CSV or a DataFrame, whose rows are tokens, spans or documents.

A table is converted to one row for each document, and then read by the JSON readers.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import chain, compress, count, pairwise
from operator import itemgetter, ne
from typing import Any
from unicodedata import normalize

from ....io.delimited import parse_list, read_regular_rows, read_rows, try_parse_list
from ....io.headings import (
    HEADINGS,
    PREDICTION_HEADING,
    TAG_SEQUENCE,
    find_annotation_heading,
    find_column,
    is_pandas_index,
    normalize_heading,
)
from ....io.rows import Rows, require_unique_columns
from ....io.text import open_text
from ....messages.errors import InputError, format_list, quote_value
from ...entries import Source

#: Each column's cells, by its name.
Columns = dict[str, Sequence[Any]]
Locate = Callable[[int], str]

_LIST_START = re.compile(r"""\[\s*(?:['"{(\[]|\d+[, ]\s*\d)""")


def read_csv_columns(source: Source) -> tuple[Columns, Locate]:
    """Return the columns of the table at `source.path`, and a function that locates a row."""
    with open_text(source.path, source.options.encoding) as file:
        sample = file.read(65_536)
    heading = find_annotation_heading(sample, source.options.fields, is_known_table=True)
    if heading is None:
        raise InputError(
            f"{source.path}:1: no heading names its columns as we know them, such as "
            '"sentence,word,tag" or "text,start,end,label". Name them, as in '
            "`--fields id=row tokens=term tags=class`."
        )
    # Offsets count the carriage returns in a cell, so line ends are kept as they are.
    open_table = partial(open_text, source.path, source.options.encoding, verbatim=True)

    @cache  # For a regular table, only error messages need the line numbers.
    def read_numbered_rows() -> list[tuple[int, list[str]]]:
        with open_table() as file:
            return [row for row in read_rows(file, heading, str(source.path)) if row[1]]

    with open_table() as file:
        rows = read_regular_rows(file, heading) or [cells for _, cells in read_numbered_rows()]
    require_unique_columns(heading.names, f"{source.path}:{heading.line_index + 1}")
    columns: Columns = {
        name or f"Unnamed: {index}": list(map(itemgetter(index), rows))
        for index, name in enumerate(heading.names)
    }
    return columns, lambda index: f"{source.path}:{read_numbered_rows()[index][0]}"


def are_table_rows(rows: Sequence[Any], fields: Mapping[str, str]) -> bool:
    """Return whether JSON or Parquet `rows` form a flat table.

    Each row of such a table is a token, a span, or a sentence with its tags in one string.
    """
    first_row = rows[0]
    if not isinstance(first_row, dict):
        return False
    if any(isinstance(cell, list | dict) for cell in first_row.values()):
        return False
    cells = {
        role: first_row[name] for role in HEADINGS if (name := find_column(role, first_row, fields))
    }
    is_span = cells.keys() >= {"start", "label"}
    is_token = (
        cells.keys() >= {"tokens", "tags"}
        and ("sentence" in cells or "id" in cells)
        and " " not in str(cells["tokens"])
    )
    is_sentence = bool(TAG_SEQUENCE.match(str(cells.get("tags"))))
    return (is_span or is_token or is_sentence) and all(isinstance(row, dict) for row in rows)


def transpose_rows(rows: Sequence[Mapping[str, Any]]) -> Columns:
    """Return `rows` as columns. A key that a row lacks becomes a None cell."""
    columns: Columns = {}
    for key in dict.fromkeys(chain.from_iterable(rows)):
        columns[key] = [row.get(key) for row in rows]
    return columns


def build_document_rows(columns: Columns, locate: Locate, source: Source) -> Rows:
    """Convert a table of tokens, spans or documents to one row for each document."""
    columns = _drop_index_columns(columns, source.options.fields)
    if not any(map(len, columns.values())):
        return Rows([], locate)
    table = _Table(columns, locate, source)
    table.require_unambiguous_columns()
    if table.get_column_name("start") and (
        table.get_column_name("end") or table.get_column_name("length")
    ):
        return table.convert_span_rows()
    tag_cells = columns.get(table.get_column_name("tags") or "", ())
    first_tag = next(iter(tag_cells), None)
    is_scalar = isinstance(first_tag, str | int | float)
    is_single_tag = is_scalar and not re.search(r"^\[|\S \S", str(first_tag))
    token_sample = columns.get(table.get_column_name("tokens") or "", ())[:100]
    single_word_count = sum(" " not in str(cell).strip() for cell in token_sample)
    are_single_words = 2 * single_word_count > len(token_sample)
    if (is_single_tag or first_tag is None) and are_single_words and not table.has_lists():
        return table.convert_token_rows()
    if is_single_tag and not token_sample and not table.has_lists():
        table.require_not_token_rows()
    return table.convert_document_rows()


def _drop_index_columns(columns: Columns, fields: Mapping[str, str]) -> Columns:
    """Drop the unnamed columns, except one that holds the tokens of a table that names none."""
    named_columns = {
        name: cells for name, cells in columns.items() if not is_pandas_index(str(name))
    }
    if len(named_columns) == len(columns) or find_column("tokens", named_columns, fields):
        return named_columns
    word_columns = [
        name for name, cells in columns.items() if name not in named_columns and _has_words(cells)
    ]
    if len(word_columns) == 1 and find_column("tags", named_columns, fields):
        named_columns[fields.get("tokens", "token")] = columns[word_columns[0]]
    return named_columns


def _has_words(cells: Sequence[Any]) -> bool:
    return any(str(cell or "").isalpha() for cell in cells[:100])


class _Table:
    """The columns of a table. A `convert_` method consumes them, so call only one, once."""

    def __init__(self, columns: Columns, locate: Locate, source: Source) -> None:
        self._columns = columns
        self._locate = locate
        self._source = source
        self._row_count = len(next(iter(columns.values())))

    def get_column_name(self, role: str) -> str | None:
        """Return the name of the remaining column that has `role`, or None."""
        return find_column(role, self._columns, self._source.options.fields)

    def has_lists(self) -> bool:
        """Return whether a cell of the first row is a list, or a serialized list."""
        first_row = (cells[0] for cells in self._columns.values())
        return any(
            isinstance(try_parse_list(cell) if type(cell) is str else cell, list)
            for cell in first_row
        )

    def require_unambiguous_columns(self) -> None:
        """Raise InputError if two differing columns match one role and `fields` selects neither.

        Examples are `tag` and `Tag`, or `tag` and `tag.1`, pandas' name for a repeated heading.
        """
        fields = self._source.options.fields
        if self.get_column_name("start"):
            roles = ("text", "start", "end", "label")
        else:
            roles = ("tokens", "tags", "entities", "text")
        for role in roles:
            column = self.get_column_name(role)
            if column is None or column in fields.values():
                continue
            for name, cells in self._columns.items():
                heading = normalize_heading(re.sub(r"\.\d+$", "", str(name)))
                if heading == normalize_heading(column) and cells != self._columns[column]:
                    raise InputError(
                        f"{self._source.path}: the columns {quote_value(column)} and "
                        f"{quote_value(name)} differ, and either could hold the {role}. Select "
                        f"one, as in `--fields {role}={name}`."
                    )

    def require_not_token_rows(self) -> None:
        """Raise InputError if each row is a token, but the token column has an unknown heading."""
        key_column = self.get_column_name("sentence") or self.get_column_name("id")
        if key_column is None or self.get_column_name("entities"):
            return
        if self.get_column_name("text") not in (None, key_column):
            return
        known_columns = (key_column, self.get_column_name("tags"), self.get_column_name("id"))
        other_columns = [name for name in self._columns if name not in known_columns]
        raise InputError(
            f"{self._locate(0)}: each row has one tag, but no heading names a token column. The "
            f"columns are: {format_list(self._columns)}. Name it, as in "
            f"`--fields tokens={other_columns[0] if other_columns else 'NAME'}`."
        )

    def _fill_down(self, cells: Sequence[Any], description: str) -> Sequence[Any]:
        """Replace each empty cell by the value above it, as Kaggle's ner_dataset.csv requires."""
        if "" not in cells and None not in cells:
            return cells
        if _is_empty(cells[0]):
            raise InputError(
                f"{self._locate(0)}: the {description} is empty. An empty cell repeats the one "
                "above it, and the first row has none above. Fill it in."
            )
        previous = None
        return [previous := (previous if _is_empty(cell) else cell) for cell in cells]

    def _require_parsed_lists(self, name: str, cells: Sequence[Any], has_lists: bool) -> None:
        """Raise for the first of `cells` that starts like a list and is still a string."""
        for index, cell in enumerate(cells):
            if type(cell) is str and (has_lists or _LIST_START.match(cell)) and cell:
                try:
                    parse_list(name, cell)
                except InputError as error:
                    raise InputError(f"{self._locate(index)}: {error}") from None

    def _pop_column(self, role: str) -> Sequence[Any] | None:
        """Remove the column that has `role`, so that no other role uses it. Return its cells."""
        return self._columns.pop(name) if (name := self.get_column_name(role)) else None

    def convert_document_rows(self) -> Rows:
        """Convert a table in which each row is a document."""
        fields = self._source.options.fields
        output_columns: Columns = {}
        for name, role in (("text", "text"), ("document_id", "id")):
            if (role_cells := self._pop_column(role)) is not None:
                output_columns[name] = role_cells
        annotation_columns = set(map(self.get_column_name, ("tags", "entities")))
        for name, cells in self._columns.items():
            parsed_cells = [try_parse_list(cell) if type(cell) is str else cell for cell in cells]
            is_list = any(isinstance(cell, list) for cell in parsed_cells)
            is_token_list = is_list and name == self.get_column_name("tokens")
            is_prediction_list = is_list and PREDICTION_HEADING.match(str(name).lower())
            if name in annotation_columns or is_token_list or is_prediction_list:
                self._require_parsed_lists(name, parsed_cells, is_list)
            if is_list:
                output_columns[name] = [[] if _is_empty(cell) else cell for cell in parsed_cells]
            else:
                output_columns[name] = cells

        rows = _transpose_columns(output_columns)
        token_column = self.get_column_name("tokens")
        tag_column = self.get_column_name("tags")
        entity_column = self.get_column_name("entities")
        for row in rows:
            if entity_column and "entities" not in fields:
                row["entities"] = row.pop(entity_column) or []
            elif tag_column:
                tokens = row.pop(token_column) if token_column else row.get("text")
                row["tokens"] = tokens.split() if isinstance(tokens, str) else tokens
                tags = row.pop(tag_column)
                tag_field = tag_column if "tags" in fields else _get_tag_field(tag_column)
                row[tag_field] = _parse_numbers(tags.split()) if isinstance(tags, str) else tags
        return Rows(rows, self._locate)

    def convert_token_rows(self) -> Rows:
        """Convert a table in which each row is a token. Each sentence becomes a document."""
        fields = self._source.options.fields
        tokens = self._pop_column("tokens") or ()
        sentence_ids = None if "id" in fields else self._pop_column("sentence")
        article_ids = self._pop_column("id")
        if sentence_ids is None:
            sentence_ids = article_ids
            article_ids = None
        if sentence_ids is None:
            raise InputError(
                f"{self._locate(0)}: each row is a token, but no column says which sentence it is "
                f"in. It has: {format_list(self._columns)}. Name it, as in `--fields id=sentence`."
            )
        keys = self._fill_down(sentence_ids, "sentence ID")
        if article_ids and not all(map(_is_empty, article_ids)):
            keys = list(zip(self._fill_down(article_ids, "document ID"), keys, strict=True))
        else:
            article_ids = None
        # The indices at which the key changes. There is a key for each token, so iterate in C.
        starts = [0, *compress(count(1), map(ne, keys, keys[1:]))]
        # Keys that differ only in padding or in the Unicode form of their digits are equal.
        normalized_keys = [normalize("NFKC", str(keys[start])).strip() for start in starts]
        starts = list(compress(starts, map(ne, normalized_keys, [None, *normalized_keys])))
        self._require_contiguous_sentences([keys[start] for start in starts], starts)
        tokens = self._validate_token_cells(tokens)
        tag_column = self.get_column_name("tags")
        if tag_column and "tags" not in fields:
            self._columns = {
                (_get_tag_field(name) if name == tag_column else name): cells
                for name, cells in self._columns.items()
            }

        slices = [slice(*bounds) for bounds in pairwise([*starts, self._row_count])]
        output_columns: Columns = {"tokens": [list(tokens[sentence]) for sentence in slices]}
        if article_ids:
            output_columns["group"] = [_format_id(keys[start][0]) for start in starts]
        else:
            output_columns["document_id"] = [_format_id(keys[start]) for start in starts]
        for name, cells in self._columns.items():
            is_tags = name in ("ner_tags", tag_column) or PREDICTION_HEADING.match(name.lower())
            output_columns[name] = _group_by_sentence(cells, slices, is_tags=bool(is_tags))
        return Rows(_transpose_columns(output_columns), lambda index: self._locate(starts[index]))

    def _require_contiguous_sentences(self, keys: list[Any], starts: list[int]) -> None:
        first_starts: dict[Any, int] = {}
        for key, start in zip(keys, starts, strict=True):
            if first_starts.setdefault(key, start) != start:
                raise InputError(
                    f"{self._locate(start)}: sentence {quote_value(key)} started at "
                    f"{self._locate(first_starts[key])}, and others came between. Keep each "
                    "sentence's rows together, and give each sentence its own number."
                )

    def _validate_token_cells(self, tokens: Sequence[Any]) -> Sequence[str]:
        if set(map(type, tokens)) == {str} and all(tokens) and "\n" not in "".join(tokens):
            return tokens
        for index, token in enumerate(tokens):
            if _is_empty(token):
                raise InputError(
                    f"{self._locate(index)}: the token is missing. Add it, or remove the row. "
                    'pandas reads words such as "null" as missing, unless keep_default_na=False.'
                )
            if "\n" in str(token).strip():
                raise InputError(
                    f"{self._locate(index)}: the token {quote_value(token)} runs over several "
                    'lines. A token that is a quotation mark must be written as """".'
                )
        return list(map(str, tokens))

    def convert_span_rows(self) -> Rows:
        """Convert a table in which each row is a span."""
        starts = self._pop_column("start")
        ends = self._pop_column("end")
        lengths = self._pop_column("length")
        labels = self._pop_column("label")
        scores = self._pop_column("score")
        ids = self._pop_column("id")
        texts = self._pop_column("text")
        mentions = self._pop_column("mention")
        if labels is None:
            raise InputError(
                f"{self._locate(0)}: each row is a span, but no column is its label. It has: "
                f"{format_list(self._columns)}. Name it, as in `--fields label=kind`."
            )
        starts = _parse_numbers(starts or ())
        ends_or_lengths = _parse_numbers(ends or lengths or ())
        # None stands for a row without offsets, which only declares its document.
        spans: list[dict[str, Any] | None] = []
        for index, (start, end, label) in enumerate(
            zip(starts, ends_or_lengths, labels, strict=True)
        ):
            location = self._locate(index)
            if _is_empty(start) and _is_empty(end):
                spans.append(None)
                continue
            if ends is None and type(start) is type(end) is int:
                end += start
            if isinstance(label, str):
                label = label.strip()
            spans.append({"start": start, "end": end, "label": label, "source_location": location})
        if texts and mentions is None and _are_mentions(texts, spans):
            mentions = texts
            texts = None
        for name, cells in (("text", mentions), ("score", scores and _parse_numbers(scores))):
            for span, cell in zip(spans, cells or (), strict=False):
                if span and not _is_empty(cell):
                    span[name] = cell
        return self._group_spans(spans, ids, texts)

    def _group_spans(
        self, spans: list[Any], ids: Sequence[Any] | None, texts: Sequence[Any] | None
    ) -> Rows:
        """Group `spans` into documents by `ids`, or else by `texts`."""
        if texts:
            texts = None if all(map(_is_empty, texts)) else self._fill_down(texts, "text")
        if ids:
            ids = None if all(map(_is_empty, ids)) else self._fill_down(ids, "document ID")
        if ids and texts and len(set(ids)) == len(ids) > len(set(texts)):
            ids = None  # The IDs number the rows, not the documents.
        if not (keys := ids or texts):
            raise InputError(
                f"{self._locate(0)}: each row is a span, but no column says which document it is "
                "in. Name one, as in `--fields id=file text=body`."
            )
        rows: dict[Any, dict[str, Any]] = {}
        first_indices = []
        for index, (key, span) in enumerate(zip(keys, spans, strict=True)):
            if key not in rows:
                first_indices.append(index)
                rows[key] = {name: cells[index] for name, cells in self._columns.items()}
                rows[key] |= {"document_id": _format_id(key) if ids else None, "entities": []}
                rows[key]["text"] = texts[index] if texts else None
            if texts and rows[key]["text"] != texts[index]:
                raise InputError(
                    f"{self._locate(index)}: document {quote_value(key)} has another text here "
                    "than in its first row. Give each text its own ID."
                )
            if span:
                rows[key]["entities"].append(span)
        return Rows(
            list(rows.values()),
            lambda index: self._locate(first_indices[index]),
            is_from_span_table=True,
        )


def _transpose_columns(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _get_tag_field(heading: str) -> str:
    """Return a name for a tag column that the row reader recognizes, as gold or as a prediction."""
    return heading if PREDICTION_HEADING.match(heading.lower()) else "ner_tags"


def _group_by_sentence(cells: Sequence[Any], slices: list[slice], is_tags: bool) -> list[Any]:
    """Return a list of cells per sentence, or one value if the column is constant in each."""
    groups = [list(cells[sentence]) for sentence in slices]
    if is_tags or "O" in groups[0]:
        is_numeric = str(cells[0]).replace(".", "").isdecimal()
        is_padded = any(type(tag) is str and tag != tag.strip() for tag in set(cells))
        if is_padded:
            groups = list(map(_strip_tags, groups))
        return list(map(_parse_numbers, groups)) if is_numeric else groups
    if all(len(set(group)) == 1 for group in groups):
        return [group[0] for group in groups]
    return groups


def _strip_tags(tags: Iterable[Any]) -> list[str]:
    return [str(tag).strip() for tag in tags]


def _are_mentions(texts: Sequence[Any], spans: list[Any]) -> bool:
    """Return whether the column `texts` holds the text of each span, and not of its document."""
    pairs = [(text, span) for text, span in zip(texts, spans, strict=True) if span]
    if not all(type(span["start"]) is type(span["end"]) is int for _, span in pairs):
        return False
    if not any(span["start"] for _, span in pairs):
        return False
    match_count = sum(len(str(text)) == span["end"] - span["start"] for text, span in pairs)
    return 2 * match_count > len(pairs)


def _parse_numbers(cells: Iterable[Any]) -> list[Any]:
    """Convert `cells` to numbers. Any other cell is unchanged, so that validation can report it."""

    def parse_number(cell: Any) -> Any:
        try:
            number = float(cell.replace(",", ".") if isinstance(cell, str) else cell)
            return int(number) if number.is_integer() else number
        except (TypeError, ValueError, OverflowError):
            return cell

    # The usual case, a short decimal string, is inlined for speed.
    return [
        int(cell)
        if type(cell) is str and cell.isdecimal() and len(cell) < 16
        else parse_number(cell)
        for cell in cells
    ]


def _format_id(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _is_empty(cell: Any) -> bool:
    return cell is None or cell == ""
