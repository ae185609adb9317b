"""WebAnno TSV 3, as WebAnno and INCEpTION export it. Each sentence is a document."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from ....core.offsets import create_offset_converter
from ....core.spans import SpanKey
from ....io.text import read_text
from ....messages.errors import InputError, format_list, quote_value
from ...entries import Entry, ParsedSource, Source
from .columns import split_blocks

_LAYER_DECLARATION = re.compile(r"(?m)^#T_(SP|CH|RL)=(.+?)\t*$")
_NON_LABEL_FEATURE = re.compile(r"(.*_)?id|identifier|ROLE_.*|.*\..*|")
_ESCAPE = re.compile(r"\\(.)")
_ESCAPED_CHARACTERS = {"t": "\t", "n": "\n", "r": "\r"}
#: One of the stacked annotations in a cell: its label, and its span ID if it has one.
_ANNOTATION = re.compile(r"((?:\\.|[^|\\\[])+)(?:\[(\d+)\])?")
_OFFSETS = re.compile(r"(\d{1,15})-(\d{1,15})")
#: The token number, the offsets and the token come before the layers.
_FIRST_LAYER_COLUMN = 3
#: The entry index and run index of a span ID that hasn't occurred yet.
_UNSEEN = (-1, 0)


class _Sentence(NamedTuple):
    line_number: int
    sentence_id: str | None
    text: str
    tokens: list[str]
    #: The non-empty cells of the label column, by token index.
    cells: dict[int, str]


def read_file(source: Source) -> ParsedSource:
    """Read a WebAnno TSV file. Sentences that a span connects become one document."""
    text = read_text(source.path, source.options.encoding)
    label_column = _select_label_column(text.partition("#Text=")[0], source)
    entries: list[Entry] = []
    # For each span ID, the index of its entry and the index of its run in that entry.
    indices_by_span_id: dict[str, tuple[int, int]] = {}
    for sentence in _read_sentences(text, label_column, source):
        annotations = [
            (token_index, label, span_id)
            for token_index, cell in sentence.cells.items()
            for label, span_id in _ANNOTATION.findall(cell)
        ]
        if entries and any(
            indices_by_span_id.get(span_id, _UNSEEN)[0] == len(entries) - 1
            for _, _, span_id in annotations
        ):
            # A span continues from the previous sentence, so the two are one document.
            previous = entries[-1]
            token_offset = len(previous.tokens or ())
            tokens = [*(previous.tokens or ()), *sentence.tokens]
            entries[-1] = previous._replace(text=f"{previous.text} {sentence.text}", tokens=tokens)
        else:
            token_offset = 0
            line_number = sentence.line_number
            entries.append(
                Entry(line_number, sentence.sentence_id, sentence.text, [], sentence.tokens)
            )
        runs: list[SpanKey] = entries[-1].entities
        for token_index, label, span_id in annotations:
            if label == "*":
                if source.options.bad_spans != "drop":
                    raise InputError(
                        f"{source.path}:{sentence.line_number}: the span on "
                        f"{quote_value(sentence.tokens[token_index])} has no label. Give it one, "
                        "or use `--bad-spans drop`."
                    )
                continue
            stop = token_offset + token_index + 1
            entry_index, run_index = indices_by_span_id.get(span_id, _UNSEEN)
            if entry_index == len(entries) - 1:
                start, _, run_label = runs[run_index]
                runs[run_index] = (start, stop, run_label)
            else:
                if span_id:
                    indices_by_span_id[span_id] = (len(entries) - 1, len(runs))
                runs.append((stop - 1, stop, _unescape_text(label)))
    return ParsedSource(entries, lambda line_number: f"{source.path}:{line_number}")


def _select_label_column(header: str, source: Source) -> int:
    """Return the requested column, or that of the named-entity layer, or the only custom one."""
    if requested_columns := source.options.tag_columns:
        return requested_columns[0] - 1
    column_names: list[str] = []
    candidates = []
    for layer_type, declaration in _LAYER_DECLARATION.findall(header):
        layer_name, *features = declaration.split("|")
        is_entity_layer = layer_type == "SP" and (
            ".dkpro." not in layer_name or layer_name.endswith("NamedEntity")
        )
        for feature in features or [""]:
            if is_entity_layer and not _NON_LABEL_FEATURE.fullmatch(feature):
                candidates.append(len(column_names))
            column_names.append(f"{layer_name.rpartition('.')[2]}|{feature}")
    standard_indices = [index for index in candidates if column_names[index] == "NamedEntity|value"]
    candidates = standard_indices or candidates
    if len(candidates) != 1:
        column_list = format_list(
            f"{_FIRST_LAYER_COLUMN + index + 1} {column_names[index]}"
            for index in candidates or range(len(column_names))
        )
        example = _FIRST_LAYER_COLUMN + 1 + (candidates[0] if candidates else 0)
        raise InputError(
            f"{source.path}:1: it isn't clear which layer holds the entities. Its columns are: "
            f"{column_list}. Choose one, as in `--tag-column {example}`."
        )
    return _FIRST_LAYER_COLUMN + candidates[0]


def _read_sentences(text: str, label_column: int, source: Source) -> Iterator[_Sentence]:
    for first_line_number, block in split_blocks(text):
        text_lines = []
        rows = []
        sentence_id = None
        for line_number, line in enumerate(block.split("\n"), first_line_number):
            cells = line.split("\t")
            if line[0] != "#":
                if len(cells) <= max(label_column, 2) or not cells[2] or "-" not in cells[1]:
                    raise _build_line_error(line, line_number, source)
                rows.append(cells)
            elif line.startswith("#Text="):
                text_lines.append(_unescape_text(cells[0].removeprefix("#Text=")))
            elif line.startswith("#Sentence.id="):
                sentence_id = cells[0].partition("=")[2]
        if any("." in cells[0] for cells in rows):
            rows = list(_split_at_subtokens(rows, label_column, first_line_number, source))
        if not rows:
            continue
        tokens = [cells[2] for cells in rows]
        if "\\" in block:
            tokens = list(map(_unescape_text, tokens))
        label_cells = {
            index: cells[label_column]
            for index, cells in enumerate(rows)
            if cells[label_column] != "_"
        }
        yield _Sentence(first_line_number, sentence_id, "\n".join(text_lines), tokens, label_cells)


def _split_at_subtokens(
    rows: list[list[str]], label_column: int, line_number: int, source: Source
) -> Iterator[list[str]]:
    """Yield `rows` with each token split at its subtokens.

    A span that starts or ends inside a token has a subtoken row, such as 1-3.1, below the token's.
    """
    token_indices = [index for index, cells in enumerate(rows) if "." not in cells[0] or not index]
    for first_index, stop_index in pairwise([*token_indices, len(rows)]):
        token_row = rows[first_index]
        token = _unescape_text(token_row[2])
        # The start and end in `token`, and the label cell, of each annotated row.
        segments: list[tuple[int, int, str]] = []
        for cells in rows[first_index:stop_index]:
            if not (match := _OFFSETS.fullmatch(cells[1])):
                raise _build_line_error("\t".join(cells), line_number, source)
            if cells[label_column] != "_":
                token_offset = int(token_row[1].partition("-")[0])
                offsets = (int(offset) - token_offset for offset in match.groups())
                start, end = map(int, create_offset_converter(token, "utf16")(*offsets))
                segments.append((start, end, cells[label_column]))
        boundaries = {offset for segment in segments for offset in segment[:2]}
        inner_boundaries = sorted(offset for offset in boundaries if 0 < offset < len(token))
        for start, end in pairwise([0, *inner_boundaries, len(token)]):
            label_cell = "|".join(
                cell
                for segment_start, segment_end, cell in segments
                if segment_start <= start and end <= segment_end
            )
            subtoken = token[start:end].replace("\\", "\\\\")
            yield [*token_row[:2], subtoken, *token_row[3:label_column], label_cell or "_"]


def _build_line_error(line: str, line_number: int, source: Source) -> InputError:
    return InputError(
        f"{source.path}:{line_number}: {quote_value(line)} is not a token's line, which has a "
        "number, offsets, the token and a column for each layer, between tabs. Export the file "
        "again."
    )


def _unescape_text(text: str) -> str:
    if "\\" not in text:
        return text
    return _ESCAPE.sub(lambda match: _ESCAPED_CHARACTERS.get(match[1], match[1]), text)
