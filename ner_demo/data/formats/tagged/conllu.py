"""CoNLL-U with the tags among the attributes of its last column, as `NER=B-LOC` or `name=O`."""

import re
import sys
from collections.abc import Iterator

from ....io.text import read_text
from ....messages.errors import InputError, quote_value
from ...entries import ParsedSource, Source
from . import columns
from .columns import Sentence

_TAG_ATTRIBUTE = re.compile(r"(?:^|\|)(?i:ner?|name|ner_?tag)=(O|[BIMELSU]-[^|\s]+)")
_COLUMN_COUNT = 10


def read_file(source: Source) -> ParsedSource:
    """Read a CoNLL-U file."""
    return columns.decode_sentences(list(_read_sentences(source)), source, one_token_per_line=False)


class _TagCache(dict[str, str]):
    """Maps the attributes in the last column to their tag, which is O if they have none."""

    def __missing__(self, attributes: str) -> str:
        match = _TAG_ATTRIBUTE.search(attributes)
        tag = sys.intern(match[1]) if match else "O"
        self[attributes] = tag
        return tag


def _read_sentences(source: Source) -> Iterator[Sentence]:
    text = read_text(source.path, source.options.encoding)
    tags_by_attributes = _TagCache()
    comments: list[str] = []
    for first_line_number, block in columns.split_blocks(text):
        tokens = []
        tags = []
        for line_number, line in enumerate(block.split("\n"), first_line_number):
            cells = line.split("\t")
            if len(cells) >= _COLUMN_COUNT and cells[0].isdecimal() and cells[1]:
                tokens.append(cells[1])
                tags.append(tags_by_attributes[cells[_COLUMN_COUNT - 1]])
            elif line[0] == "#":
                comments.append(line)
            elif len(cells) < _COLUMN_COUNT or not re.fullmatch(r"\d+[-.]\d+", cells[0]):
                # The rows 1-2 and 1.1 are valid, but aren't tokens.
                raise InputError(
                    f"{source.path}:{line_number}: {quote_value(line)} is not a CoNLL-U line, "
                    "which has a number, a word and eight more columns, between tabs. Correct it."
                )
        if tokens:
            yield Sentence(first_line_number, (tokens, tags), comments)
            comments = []
