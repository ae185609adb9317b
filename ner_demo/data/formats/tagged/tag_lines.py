"""Predicted tags without tokens, as transformers' run_ner.py writes: a sentence on each line."""

from ....io.text import read_text
from ....messages.errors import InputError, format_count, quote_value
from ...entries import ParsedSource, Source
from . import columns
from .columns import Sentence


def read_file(source: Source) -> ParsedSource:
    """Pair each sentence's tags with the tokens of the gold document at the same position."""
    path = source.path
    gold = source.gold
    if gold is None:
        raise InputError(
            f"{path}:1: it has tags and no tokens, so it can't be a dataset. Give it to "
            "`--predictions`, with the tokenized gold as `--dataset`."
        )
    tagged_lines = _split_sentences(read_text(path, source.options.encoding), len(gold))
    if len(tagged_lines) != len(gold):
        raise InputError(
            f"{path}: it has tags for {format_count(len(tagged_lines), 'sentence')}, and the gold "
            f"has {len(gold):,}. Tags without tokens are matched by position, so give the gold "
            "that they were predicted on, whole."
        )
    sentences = []
    for (line_number, tags), document in zip(tagged_lines, gold, strict=True):
        tokens = document.gold_tokens or document.text.split()
        if len(tags) != len(tokens):
            if len(tags) < len(tokens):
                cause = "The input may have been truncated: raise max_seq_length"
            else:
                cause = "Subwords may have been tagged: turn label_all_tokens off"
            raise InputError(
                f"{path}:{line_number}: this sentence has {format_count(len(tags), 'tag')}, but "
                f"gold document {quote_value(document.document_id)} has "
                f"{format_count(len(tokens), 'token')}. {cause}, and check that both come from the "
                "same split."
            )
        sentences.append(Sentence(line_number, (tokens, tags)))
    return columns.decode_sentences(sentences, source, one_token_per_line=False)


def _split_sentences(text: str, expected_count: int) -> list[tuple[int, list[str]]]:
    """Return each sentence's line number and tags. A file may also have one tag on each line."""
    lines = [(line_number, line.split()) for line_number, line in enumerate(text.split("\n"), 1)]
    lines = [(line_number, tags) for line_number, tags in lines if tags]
    if len(lines) != expected_count and all(len(tags) == 1 for _, tags in lines):
        return [(line_number, block.split()) for line_number, block in columns.split_blocks(text)]
    return lines
