"""Convert the sentences of any format with one tag per token into entries."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ....core.dataset import Tagging
from ....text import tags
from ...entries import Entry, ParsedSource, Source
from . import layers

DOCSTART = "-DOCSTART-"
#: `# text = ...`, `# newdoc id = ...`, `# hipe2022:date = ...` and the like.
METADATA_COMMENT = re.compile(r"#\s*([A-Za-z][\w.:]*(?: id)?)\s*= ?(.*)")
#: MultiCoNER's `# id 7a<TAB>domain=en`.
_MULTICONER_COMMENT = re.compile(r"# id (\S+)((?:\s+\w+=\S*)*)\s*")
_BLOCK = re.compile(r"(?:[^\S\n]*+\S.*+\n?)++")
#: A file that is one sentence with more tokens than this gets a note.
_LONG_SENTENCE_TOKEN_COUNT = 200


class Sentence(NamedTuple):
    """The tokens and undecoded tags of one sentence."""

    line_number: int
    #: The tokens, then each column of tags.
    columns: Sequence[Sequence[str]]
    #: The preceding lines that aren't tokens.
    comments: Sequence[str] = ()


def split_blocks(text: str) -> Iterator[tuple[int, str]]:
    """Yield the first line number and the text of each run of non-blank lines in `text`."""
    line_number = 1
    offset = 0
    for block in _BLOCK.finditer(text):
        line_number += text.count("\n", offset, block.start())
        offset = block.start()
        yield line_number, block[0].removesuffix("\n")


def decode_sentences(
    sentences: Sequence[Sentence],
    source: Source,
    column_numbers: Sequence[int] = (1,),
    unread_column_numbers: Sequence[int] = (),
    one_token_per_line: bool = True,
) -> ParsedSource:
    """Decode the tags of `sentences`, and return one entry for each sentence.

    Args:
        sentences: The sentences, in file order.
        source: The file, with its options.
        column_numbers: The file's columns that the tags came from, counted from 1.
        unread_column_numbers: Later columns that could hold a prediction, counted from 1.
        one_token_per_line: Whether errors locate a token by its line, and not by its position.
    """
    options = source.options

    def locate_token(sentence_index: int, token_index: int) -> str:
        line_number = sentences[sentence_index].line_number
        if one_token_per_line:
            return f"{source.path}:{line_number + token_index}"
        return f"{source.path}:{line_number}, token {token_index + 1}"

    def decode_layer(layer_index: int) -> tags.DecodedTags:
        sequences = [sentence.columns[1 + layer_index] for sentence in sentences]
        if options.class_names:
            names_by_number = {str(number): name for number, name in enumerate(options.class_names)}
            # The tag is also the default, so one that isn't a class number is unchanged.
            sequences = [list(map(names_by_number.get, cells, cells)) for cells in sequences]
        return tags.decode_tags(
            sequences, locate_token, options.repair, source.gold_scheme, options.outside_tag
        )

    tokens = [sentence.columns[0] for sentence in sentences]
    layer, notes = layers.select_layers(
        decode_layer, tokens, column_numbers, unread_column_numbers, source
    )
    is_one_long_sentence = len(tokens) == 1 and len(tokens[0]) > _LONG_SENTENCE_TOKEN_COUNT
    if is_one_long_sentence and not sentences[0].comments:
        notes.append(
            f"No empty line separates its {len(tokens[0]):,} tokens, so they are one document."
        )
    entries = list(_build_entries(sentences, layer.token_spans))
    if entries and entries[-1].group:  # Sentences above the first article break are an article too.
        entries = [entry if entry.group else entry._replace(group="article-0") for entry in entries]
    tagging = Tagging(layer.scheme, options.repair, layer.repair_count)
    return ParsedSource(
        entries, lambda line_number: f"{source.path}:{line_number}", tagging=tagging, notes=notes
    )


def is_article_start(comment: str) -> bool:
    """Return whether `comment` is `-DOCSTART-` or a `newdoc` comment."""
    return comment == DOCSTART or comment.lstrip("# ").startswith("newdoc")


def _build_entries(sentences: Iterable[Sentence], runs: Iterable[object]) -> Iterator[Entry]:
    # This loop runs for each sentence, so `Entry` gets positional arguments, which are faster.
    article_count = 0
    group = None
    for (line_number, columns, comments), entities in zip(sentences, runs, strict=True):
        if not comments:
            yield Entry(line_number, None, None, entities, columns[0], group)
            continue
        meta: dict[str, str] = {}
        for comment in comments:
            if match := METADATA_COMMENT.fullmatch(comment):
                # HIPE prefixes each key with the corpus name.
                meta[match[1].rpartition(":")[2]] = match[2].rstrip(" \t")
            elif match := _MULTICONER_COMMENT.fullmatch(comment):
                meta |= dict(pair.split("=", 1) for pair in f"id={match[1]} {match[2]}".split())
            if is_article_start(comment):
                article_count += 1
                group = meta.pop("newdoc id", "").strip() or f"article-{article_count}"
        document_id = meta.pop("sent_id", None)
        text = meta.pop("text", None)
        yield Entry(line_number, document_id, text, entities, columns[0], group, None, meta)
