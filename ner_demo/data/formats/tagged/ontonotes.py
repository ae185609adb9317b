"""The CoNLL-2012 columns of OntoNotes, where brackets such as `(PERSON*` and `*)` mark entities."""

import re
from collections.abc import Sequence

from ....core.spans import SpanKey
from ....io.text import read_text
from ....messages.errors import InputError, format_count, quote_value
from ...entries import Entry, ParsedSource, Source
from .columns import split_blocks

_WORD_COLUMN = 3
_ENTITY_COLUMN = 10
_BRACKETS = re.compile(r"((?:\([^\s()*]+)*+)\*?(\)*)")


def read_file(source: Source) -> ParsedSource:
    """Read each sentence as a document, with the first column as its `group`."""
    path = source.path
    tag_columns = source.options.tag_columns
    entity_column = tag_columns[0] - 1 if tag_columns else _ENTITY_COLUMN
    entries = []
    for first_line_number, block in split_blocks(read_text(path, source.options.encoding)):
        rows: list[list[str]] = []
        line_numbers = []
        for line_number, line in enumerate(block.split("\n"), first_line_number):
            if line.lstrip().startswith("#"):
                continue
            cells = [cell for cell in line.replace("\t", " ").split(" ") if cell]
            if not 0 <= entity_column < len(cells) or len(cells) <= _WORD_COLUMN:
                raise InputError(
                    f"{path}:{line_number}: {quote_value(line)} has "
                    f"{format_count(len(cells), 'column')}, and the entities are in column "
                    f"{entity_column + 1}. The file may be truncated."
                )
            if rows and cells[2] == "0":
                raise InputError(
                    f"{path}:{line_number}: word 0 starts a sentence, but no empty line precedes "
                    "it. Add one."
                )
            rows.append(cells)
            line_numbers.append(line_number)
        if rows:
            tokens = [cells[_WORD_COLUMN] for cells in rows]
            if set(tokens) == {"[WORD]"}:
                raise InputError(
                    f"{path}:{line_numbers[0]}: this is a skeleton file, with [WORD] in place of "
                    "each word. Fill in the words with the shared task's skeleton2conll script."
                )
            runs = _decode_brackets([cells[entity_column] for cells in rows], line_numbers, source)
            entries.append(Entry(line_numbers[0], None, None, runs, tokens, group=rows[0][0]))
    return ParsedSource(entries, lambda line_number: f"{path}:{line_number}")


def _decode_brackets(
    cells: Sequence[str], line_numbers: list[int], source: Source
) -> list[SpanKey]:
    runs = []
    open_entities: list[tuple[int, str]] = []
    for index, cell in enumerate(cells):
        if cell in ("*", "-"):
            continue
        match = _BRACKETS.fullmatch(cell)
        if match:
            open_entities += [(index, label) for label in match[1].split("(")[1:]]
        if not match or len(match[2]) > len(open_entities):
            raise InputError(
                f"{source.path}:{line_numbers[index]}: {quote_value(cell)} neither opens, "
                'continues nor closes an entity. Write "(PERSON*", "*" and "*)", or "(PERSON)" for '
                "one word."
            )
        for _ in match[2]:
            start, label = open_entities.pop()
            runs.append((start, index + 1, label))
    if open_entities:
        start, label = open_entities[-1]
        raise InputError(
            f"{source.path}:{line_numbers[start]}: the {quote_value(label)} entity that opens here "
            'is not closed in its sentence. Add "*)" at its last word.'
        )
    return sorted(runs)
