"""Joins tokens into a text, aligns tokens with a text, and converts token spans to offsets.

A token span is `(first token index, last token index + 1, label)`.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, islice, pairwise

from ..core.dataset import Document
from ..core.spans import Span, SpanKey
from .words import Bounds, classify_characters

MAX_TOKEN_LENGTH = 50_000

_WORD_PATTERN = re.compile(r"\S[^\W\d_]*")
_WHITESPACE_PATTERN = re.compile(r"[\s\ufeff\u200b]*")
_LANGUAGE_PREFIX_PATTERN = re.compile(r"(?:[a-z]{2,3}(?:-[a-z]{1,9}){0,2}|simple):(?!//)")
#: A contraction such as Portuguese "do" ("de", "o") corresponds to at most this many tokens.
_MAX_CONTRACTION_TOKEN_COUNT = 3


def is_unspaced_script(sentences: Iterable[Sequence[str]]) -> bool:
    """Return whether most words of the first 200 `sentences` are in a script without spaces."""
    words = [token for tokens in islice(sentences, 200) for token in tokens if token.isalpha()]
    initials = "".join(word[0] for word in words)
    return 2 * classify_characters(initials).count("u") > len(words)


def has_language_prefixes(sentences: Iterable[Sequence[str]]) -> bool:
    """Return whether every token starts with a language code, as in WikiANN's `en:Lima`."""
    token_count = 0
    for tokens in sentences:
        if not tokens or not all(map(_LANGUAGE_PREFIX_PATTERN.match, tokens)):
            return False
        if len({token.partition(":")[0] for token in tokens}) > 1:
            return False
        token_count += len(tokens)
    return token_count > 1


def join_unspaced(tokens: Sequence[str]) -> str:
    """Join `tokens` with spaces only between Latin words. Single letters join into one word."""
    segments = list(tokens[:1])
    for previous, token in pairwise(tokens):
        adjacent_chars = previous[-1] + token[0]
        needs_space = (
            adjacent_chars.isascii() and adjacent_chars.isalnum() and len(previous) + len(token) > 2
        )
        segments.append(" " + token if needs_space else token)
    return "".join(segments)


def build_spans_in_joined_text(
    tokens: Sequence[str], text: str, token_spans: Iterable[SpanKey]
) -> list[Span]:
    """Convert `token_spans` to spans of `text`, which must be `" ".join(tokens)`."""
    cumulative_lengths = list(accumulate(map(len, tokens), initial=0))
    spans = []
    for first, stop, label in token_spans:
        start = cumulative_lengths[first] + first
        end = cumulative_lengths[stop] + stop - 1
        spans.append(Span(start, end, text[start:end], label))
    return spans


def build_spans_from_bounds(
    bounds: Bounds, text: str, token_spans: Iterable[SpanKey]
) -> list[Span]:
    """Convert `token_spans` to spans of `text`, where `bounds` has the offsets of each token."""
    spans = []
    for first, stop, label in token_spans:
        start = bounds[first][0]
        end = bounds[stop - 1][1]
        spans.append(Span(start, end, text[start:end], label))
    return spans


def find_token_bounds(
    tokens: Sequence[str], text: str, allow_contractions: bool = True
) -> Bounds | None:
    """Return the offsets of each token in `text`, or None if `tokens` don't align with it.

    With `allow_contractions`, each token of a contraction gets the offsets of the contracted word.
    """
    bounds: Bounds = []
    offset = 0
    while (index := len(bounds)) < len(tokens):
        start = _find_token_start(tokens[index], text, offset)
        if start is not None:
            offset = start + len(tokens[index])
            bounds.append((start, offset))
            continue
        word = _WORD_PATTERN.search(text, offset) if allow_contractions else None
        if word is None:
            return None
        offset = word.end()
        for next_index in (index + 2, index + 1, index + _MAX_CONTRACTION_TOKEN_COUNT):
            if next_index == len(tokens) or (
                next_index < len(tokens)
                and _find_token_start(tokens[next_index], text, offset) is not None
            ):
                bounds += [word.span()] * (next_index - index)
                break
        else:
            return None
    return bounds if _WHITESPACE_PATTERN.fullmatch(text, offset) else None


def are_spans_token_aligned(
    tokens: Sequence[str], bounds: Bounds, text: str, token_spans: Iterable[SpanKey]
) -> bool:
    """Return whether the first and last token of each token span occur verbatim in `text`."""
    edge_indices = (index for first, stop, _ in token_spans for index in (first, stop - 1))
    return all(text[slice(*bounds[index])] == tokens[index] for index in edge_indices)


def get_document_tokens(document: Document) -> Sequence[str]:
    """Return the stored tokens of `document`, or else its text split at spaces."""
    return document.text.split(" ") if document.tokens is None else document.tokens


def compute_token_spans(document: Document, bounds: Bounds | None = None) -> list[SpanKey]:
    """Convert the entities of `document` to token spans, omitting those that split a token."""
    bounds = bounds or find_token_bounds(get_document_tokens(document), document.text) or []
    # The tokens of a contraction have equal bounds. Reversing makes the first of them win.
    first_by_start = {start: index for index, (start, _) in reversed(list(enumerate(bounds)))}
    stop_by_end = {end: index + 1 for index, (_, end) in enumerate(bounds)}
    return [
        (first_by_start[span.start], stop_by_end[span.end], span.label)
        for span in document.entities
        if span.start in first_by_start and span.end in stop_by_end
    ]


def _find_token_start(token: str, text: str, offset: int) -> int | None:
    """Return the start of `token` if only whitespace precedes it from `offset`, or None."""
    start = text.find(token, offset, offset + len(token) + 100)
    if start < 0:
        return None
    gap = text[offset:start]
    return start if gap in ("", " ") or _WHITESPACE_PATTERN.fullmatch(gap) else None
