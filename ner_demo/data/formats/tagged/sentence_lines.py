"""One sentence per line, as `Lima|NNP|B-LOC` in spaCy's .iob or as `Lima/B-LOC`."""

from collections.abc import Iterator
from statistics import median_low

from ....io.text import read_text, read_text_sample
from ....messages.errors import InputError, quote_value
from ...entries import ParsedSource, Source
from . import columns
from .columns import DOCSTART, Sentence


def read_file(source: Source) -> ParsedSource:
    """Read a file with one sentence of tagged tokens on each line."""
    return columns.decode_sentences(list(_read_sentences(source)), source, one_token_per_line=False)


def _read_sentences(source: Source) -> Iterator[Sentence]:
    path = source.path
    encoding = source.options.encoding
    sample = read_text_sample(path, encoding).split()[:1_000]
    separator = max("|/", key="".join(sample).count)
    separator_count = median_low(tagged_token.count(separator) for tagged_token in sample)
    token_cache = _TokenCache(separator, max(1, separator_count))
    comments: list[str] = []
    for line_number, line in enumerate(read_text(path, encoding).split("\n"), 1):
        if line.startswith(("# ", DOCSTART)):
            comments.append(DOCSTART if line[0] == "-" else line)
        elif tagged_tokens := list(filter(None, line.replace("\t", " ").split(" "))):
            token_tag_pairs = map(token_cache.__getitem__, tagged_tokens)
            try:
                sentence_columns = tuple(zip(*token_tag_pairs, strict=True))
            except InputError as error:
                raise InputError(f"{path}:{line_number}: {error}") from None
            yield Sentence(line_number, sentence_columns, comments)
            comments = []


class _TokenCache(dict[str, tuple[str, str]]):
    """Maps `Lima|NNP|B-LOC` to its token and its tag. The token may contain the separator."""

    def __init__(self, separator: str, separator_count: int) -> None:
        self._separator = separator
        self._separator_count = separator_count

    def __missing__(self, tagged_token: str) -> tuple[str, str]:
        fields = tagged_token.rsplit(self._separator, self._separator_count)
        if len(fields) <= self._separator_count or not fields[0]:
            raise InputError(
                f"{quote_value(tagged_token)} has no tag. Write each token as the others are, such "
                f'as Lima{self._separator}B-LOC, or start a comment with "# ".'
            )
        self[tagged_token] = (fields[0], fields[-1])
        return self[tagged_token]
