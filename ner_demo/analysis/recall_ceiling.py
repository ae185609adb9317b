"""Find the gold spans that a model can't predict, given its word splitting and its decoding."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..core.candidates import resolve_candidate_overlaps
from ..core.spans import Span
from ..text.words import Word

# The reasons that a span can be unreachable.
INSIDE_WORD = "inside a word"
TOO_WIDE = "too wide"
OVERLAPPING = "overlapping"


class WordAlignedSpan(NamedTuple):
    """A span, with the indices of its first and last words (inclusive)."""

    span: Span
    first_word: int
    last_word: int


def align_spans_to_words(
    spans: Iterable[Span], words: Sequence[Word], max_width: int | None
) -> tuple[list[WordAlignedSpan], list[tuple[Span, str]]]:
    """Align `spans` to `words`.

    Returns:
        The spans that consist of whole words, at most `max_width` of them; and each other span
        with the reason, `INSIDE_WORD` or `TOO_WIDE`.
    """
    index_by_start = {word.start: index for index, word in enumerate(words)}
    index_by_end = {word.end: index for index, word in enumerate(words)}
    aligned_spans = []
    rejected_spans = []
    for span in spans:
        if span.start not in index_by_start or span.end not in index_by_end:
            rejected_spans.append((span, INSIDE_WORD))
        elif max_width and index_by_end[span.end] - index_by_start[span.start] >= max_width:
            rejected_spans.append((span, TOO_WIDE))
        else:
            aligned_spans.append(
                WordAlignedSpan(span, index_by_start[span.start], index_by_end[span.end])
            )
    return aligned_spans, rejected_spans


def get_unreachable_reasons(
    spans: Iterable[Span], words: Sequence[Word], max_width: int | None, nested: bool
) -> list[str]:
    """Return one reason for each of `spans` that a perfect model with these limits would miss."""
    aligned_spans, rejected_spans = align_spans_to_words(spans, words, max_width)
    # Preferring the span that ends first maximizes the number of non-overlapping spans.
    candidates = [aligned.span._replace(score=-aligned.span.end) for aligned in aligned_spans]
    overlapping_count = len(candidates) - len(resolve_candidate_overlaps(candidates, nested))
    return [reason for _, reason in rejected_spans] + [OVERLAPPING] * overlapping_count
