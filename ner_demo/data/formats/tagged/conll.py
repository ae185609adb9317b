"""CoNLL-style columns: one token per line, and a blank line after each sentence."""

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby, islice, pairwise
from typing import Any

from ....io.text import open_text
from ....messages.errors import InputError, quote_value, raise_first_problem
from ....text.tokens import MAX_TOKEN_LENGTH
from ...entries import ParsedSource, Source
from . import columns
from .column_layout import Layout, find_heading_index, infer_layout
from .columns import DOCSTART, Sentence

#: A token's line is a tuple of the token and its tags, or an empty tuple if it is to be skipped. A
#: comment or an article break is a string, and a blank line is None.
_ParsedLine = tuple[str, ...] | str | None


def read_file(source: Source) -> ParsedSource:
    """Read a CoNLL-style file, inferring its layout."""
    # Most lines recur, so each distinct one is parsed once, and a second pass only looks them up.
    with open_text(source.path, source.options.encoding) as file:
        line_counts = Counter(file)
    _require_short_lines(line_counts, source)
    layout, parsed_lines = _parse_distinct_lines(line_counts, source)
    with open_text(source.path, source.options.encoding) as file:
        sentences = list(_group_sentences(map(parsed_lines.__getitem__, file), source))

    if layout.token_column == 1 and len(sentences) == 1:
        _require_token_numbers(parsed_lines, layout, source)
    parsed = columns.decode_sentences(
        sentences,
        source,
        column_numbers=[column + 1 for column in layout.tag_columns],
        unread_column_numbers=[column + 1 for column in layout.unread_columns],
    )
    _require_complete_last_tag(parsed_lines, source)
    if layout.note:
        parsed.notes.append(layout.note)
    return parsed


def _require_short_lines(lines: Collection[str], source: Source) -> None:
    """Raise InputError for a token's line longer than `MAX_TOKEN_LENGTH`, before it is split."""
    if max(map(len, lines), default=0) <= MAX_TOKEN_LENGTH:
        return
    with open_text(source.path, source.options.encoding) as file:
        for line_number, line in enumerate(file, 1):
            if len(line) > MAX_TOKEN_LENGTH and not line.startswith("# "):
                raise InputError(
                    f"{source.path}:{line_number}: this line has {len(line):,} characters, and the "
                    f"limit is {MAX_TOKEN_LENGTH:,}. Put each token and its tag on a line of their "
                    "own, or check that this is the right file."
                )


def _require_token_numbers(
    parsed_lines: dict[str, _ParsedLine], layout: Layout, source: Source
) -> None:
    """Raise InputError if the first column of a table without a heading numbers its sentences."""
    numbers = [
        layout.split_line(line)[0].strip()
        for line, parsed_line in parsed_lines.items()
        if parsed_line and isinstance(parsed_line, tuple)
    ]
    is_repeated = any(first == second for first, second in pairwise(numbers))
    if is_repeated and len(set(numbers)) > 1 and all(map(str.isdecimal, numbers)):
        raise InputError(
            f"{source.path}:1: the first column seems to number the sentences, and no empty line "
            'separates them. Name the columns in a first line, such as "sentence,word,tag".'
        )


def _parse_distinct_lines(
    line_counts: Counter[str], source: Source
) -> tuple[Layout, dict[str, _ParsedLine]]:
    """Return the file's layout, and the parsed form of each raw line in `line_counts`."""
    stripped_lines = {
        raw_line: raw_line.rstrip("\n") for raw_line in line_counts if not raw_line.isspace()
    }
    content_line_counts = Counter(
        {
            line: line_counts[raw_line]
            for raw_line, line in stripped_lines.items()
            # Concatenating files can leave a byte order mark before DOCSTART.
            if DOCSTART not in line[: len(DOCSTART) + 1]
        }
    )
    options = source.options
    try:
        layout = infer_layout(
            content_line_counts, options.tag_columns, bool(options.class_names), options.outside_tag
        )
    except InputError as error:
        raise InputError(f"{source.path}:1: {error}") from None

    parsed_lines: dict[str, _ParsedLine] = dict.fromkeys(line_counts)
    errors = {}
    # After an alphanumeric token and a tab, the rest of the line determines the tags.
    tags_by_suffix: dict[str, tuple[str, ...]] = {}
    for raw_line, line in stripped_lines.items():
        token, _, suffix = line.partition("\t")
        is_cacheable = token.isalnum() and not layout.token_column
        if is_cacheable and suffix in tags_by_suffix:
            parsed_lines[raw_line] = (token, *tags_by_suffix[suffix])
            continue
        try:
            parsed_line = _parse_line(line, layout) if line in content_line_counts else DOCSTART
        except InputError as error:
            errors[raw_line] = error
            continue
        parsed_lines[raw_line] = parsed_line
        if is_cacheable and isinstance(parsed_line, tuple) and parsed_line[0] == token:
            tags_by_suffix[suffix] = parsed_line[1:]

    preamble = _find_preamble(stripped_lines, layout)
    for raw_line in preamble:
        # Concatenated files repeat their heading.
        if line_counts[raw_line] == 1 or raw_line is preamble[-1]:
            parsed_lines[raw_line] = "#"
            errors.pop(raw_line, None)
    if errors:
        with open_text(source.path, options.encoding) as file:
            messages = [
                f"{source.path}:{line_number}: {errors[raw_line]}"
                for line_number, raw_line in enumerate(file, 1)
                if raw_line in errors
            ]
        raise_first_problem(messages)
    return layout, parsed_lines


def _parse_line(line: str, layout: Layout) -> _ParsedLine:
    if not line.strip(",;| ") and not any(cell.strip() for cell in layout.split_line(line)):
        return None  # A spreadsheet's empty row.
    if line[0] in " \t,;|" and [cell for cell in layout.split_line(line) if cell] == ["O"]:
        return ()  # A token that was only whitespace, and was lost when the file was written.
    cells = layout.parse_cells(line)
    if cells is None:
        return line
    if layout.token_column and not cells[0].isalnum() and cells[0][:1].isdigit():
        return ()  # CoNLL-U's 1-2 and 1.1 rows aren't tokens.
    tags = [sys.intern(cells[column].strip()) for column in layout.tag_columns]
    return (cells[layout.token_column], *tags)


def _find_preamble(stripped_lines: dict[str, str], layout: Layout) -> list[str]:
    """Return the raw lines up to and including a heading such as `token tag`, if there is one."""
    first_lines = list(islice(stripped_lines, 5))
    first_rows = (layout.split_line(stripped_lines[raw_line]) for raw_line in first_lines)
    heading_index = find_heading_index(first_rows)
    return [] if heading_index is None else first_lines[: heading_index + 1]


def _require_complete_last_tag(parsed_lines: dict[str, _ParsedLine], source: Source) -> None:
    """Raise InputError if the file ends inside a label, since `B-LO` would parse as a new tag."""
    raw_line, last_row = next(reversed(parsed_lines.items()), ("", None))
    if raw_line.endswith("\n") or not last_row or not isinstance(last_row, tuple):
        return
    last_tag = last_row[-1]
    other_tags = {row[-1] for row in parsed_lines.values() if row and row is not last_row}
    if last_tag not in other_tags and any(tag.startswith(last_tag) for tag in other_tags):
        raise InputError(
            f"{source.path}: the file stops at {quote_value(last_tag)}, which looks like a "
            "truncated tag. Save or download it again. If the tag is whole, add a line break after "
            "it."
        )


def _group_sentences(parsed_lines: Iterable[_ParsedLine], source: Source) -> Iterator[Sentence]:
    # `groupby` and `zip` keep the work for each token in C.
    line_number = 1
    is_in_sentence = False
    comments: list[Any] = []
    for line_type, consecutive_lines in groupby(parsed_lines, type):
        rows: list[Any] = list(consecutive_lines)
        if line_type is tuple:
            if is_in_sentence:
                raise InputError(
                    f'{source.path}:{line_number - 1}: this line starts with "#" and has no tag, '
                    "in the middle of a sentence. Give it a tag, or move the comment above the "
                    "sentence."
                )
            if sentence_columns := tuple(zip(*filter(None, rows), strict=True)):
                yield Sentence(line_number, sentence_columns, comments)
                comments = []
            is_in_sentence = True
        elif line_type is str:
            comments += rows
            is_in_sentence = is_in_sentence and not any(map(columns.is_article_start, rows))
        else:
            is_in_sentence = False
        line_number += len(rows)
