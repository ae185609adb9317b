"""Create seeded variants of a dataset, with the gold offsets updated.

A text is split into segments at every span and token boundary, and only the segments are changed.
So a boundary's offset can change, but it stays between the same two segments.
"""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from ..core.dataset import Dataset, Document
from ..core.spans import Span
from ..messages.errors import require_choice
from ..text.passage import Passage
from ..text.words import fix_word_boundaries

#: The probability that a word of four or more letters gets a typo.
_TYPO_PROBABILITY = 0.15
_PUNCTUATION_PATTERN = re.compile(
    r"""(?<!\w)['’-]|['’-](?!\w)|[.,;:!?"()\[\]“”‘«»…–—。、，！？；：]"""
)


class _SegmentedText(NamedTuple):
    """The input of a perturbation, which returns one new string for each of `segments`."""

    document: Document
    #: The start offset of each segment, and then the end offset of the last one.
    boundaries: list[int]
    generator: random.Random
    #: The mentions of each label in the whole dataset.
    mentions_by_label: Mapping[str, Sequence[str]]

    @property
    def segments(self) -> list[str]:
        return [self.document.text[start:end] for start, end in pairwise(self.boundaries)]


def _add_typos(text: _SegmentedText) -> list[str]:
    """Delete, duplicate or transpose an inner letter of some words."""

    def add_typo(match: re.Match[str]) -> str:
        word = match[0]
        if text.generator.random() >= _TYPO_PROBABILITY:
            return word
        index = text.generator.randrange(1, len(word) - 2)
        first = word[index]
        second = word[index + 1]
        replacement = text.generator.choice([second, first + first + second, second + first])
        return word[:index] + replacement + word[index + 2 :]

    return [re.sub(r"[^\W\d_]{4,}", add_typo, segment) for segment in text.segments]


def _swap_mentions(text: _SegmentedText) -> list[str]:
    """Replace each mention that overlaps no other with a random mention of the same label."""
    segments = text.segments
    depths = _compute_span_depths(text)
    index_by_offset = {offset: index for index, offset in enumerate(text.boundaries)}
    for span in text.document.entities:
        start_index = index_by_offset[span.start]
        end_index = index_by_offset[span.end]
        if max(depths[start_index:end_index]) == 1:
            segments[start_index:end_index] = [""] * (end_index - start_index)
            segments[start_index] = text.generator.choice(text.mentions_by_label[span.label])
    return segments


def _remove_punctuation(text: _SegmentedText) -> list[str]:
    """Remove the punctuation outside mentions. A mention such as "U.S." is unchanged."""
    segments = []
    follows_space = True
    for segment, depth in zip(text.segments, _compute_span_depths(text), strict=True):
        if not depth:
            segment = re.sub(" +", " ", _PUNCTUATION_PATTERN.sub(" ", segment))
            if follows_space:
                segment = segment.lstrip(" ")
        segments.append(segment)
        if segment:
            follows_space = segment[-1].isspace()
    return segments


def _compute_span_depths(text: _SegmentedText) -> list[int]:
    """Return the number of spans that cover each segment."""
    depth_changes = dict.fromkeys(text.boundaries, 0)
    for span in text.document.entities:
        depth_changes[span.start] += 1
        depth_changes[span.end] -= 1
    return list(accumulate(depth_changes.values()))[:-1]


PERTURBATIONS: dict[str, Callable[[_SegmentedText], list[str]]] = {
    "lower": lambda text: [segment.lower() for segment in text.segments],
    "upper": lambda text: [segment.upper() for segment in text.segments],
    "typos": _add_typos,
    "swap": _swap_mentions,
    "punctuation": _remove_punctuation,
}


def perturb_dataset(dataset: Dataset, kind: str, seed: int = 0) -> Dataset:
    """Return `dataset` after the perturbation `kind`, with the same document IDs.

    Raises:
        InputError: If `kind` isn't a key of `PERTURBATIONS`.
    """
    require_choice("perturbation", kind, PERTURBATIONS)
    generator = random.Random(f"{kind} {seed}")
    mentions_by_label = defaultdict(list)
    for document in dataset:
        for span in document.entities:
            mentions_by_label[span.label].append(span.text)
    documents = tuple(
        _perturb_document(document, kind, generator, mentions_by_label) for document in dataset
    )
    info = {**dataset.info, "perturbation": {"kind": kind, "seed": seed}}
    return replace(dataset, documents=documents, info=info)


def _perturb_document(
    document: Document,
    kind: str,
    generator: random.Random,
    mentions_by_label: Mapping[str, Sequence[str]],
) -> Document:
    token_bounds = [(word.start, word.end) for word in Passage.from_document(document).tokens or ()]
    span_bounds = [(span.start, span.end) for span in document.entities]
    all_bounds = [(0, len(document.text)), *token_bounds, *span_bounds]
    boundaries = sorted({offset for bounds in all_bounds for offset in bounds})
    segmented_text = _SegmentedText(document, boundaries, generator, mentions_by_label)
    segments = PERTURBATIONS[kind](segmented_text)
    text = "".join(segments)
    offset_map = dict(zip(boundaries, accumulate(map(len, segments), initial=0), strict=True))
    spans = []
    for span in document.entities:
        start = offset_map[span.start]
        end = offset_map[span.end]
        spans.append(Span(start, end, text[start:end], span.label))
    tokens = tuple(_map_tokens(document.text, text, token_bounds, offset_map))
    return replace(
        document,
        text=text,
        entities=tuple(spans),
        tokens=tokens or None,
        tokenized=bool(token_bounds),
    )


def _map_tokens(
    old_text: str,
    new_text: str,
    token_bounds: Sequence[tuple[int, int]],
    offset_map: Mapping[int, int],
) -> Iterator[str]:
    """Yield the tokens of `new_text`. A changed token may hold a whole mention, so it is split."""
    for start, end in token_bounds:
        token = new_text[offset_map[start] : offset_map[end]]
        if token.casefold() == old_text[start:end].casefold():
            yield token
        else:
            word_bounds = fix_word_boundaries(
                token, [match.span() for match in re.finditer(r"\S+", token)]
            )
            yield from (token[word_start:word_end] for word_start, word_end in word_bounds)
