"""Vectorized grouping of a batch's subwords into words.

The tests compare it with a reference implementation that processes one subword at a time.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from ...extras import LazyModule
from ...text.words import classify_characters, is_hangul

np = LazyModule("numpy", "onnx")
#: The markers with which SentencePiece and byte-level BPE represent the space before a word.
_WORD_START_MARKERS = ("▁", "Ġ")
#: How a subword relates to those markers.
_NO_MARKER = 0
_STARTS_WITH_MARKER = 1
_ONLY_MARKER = 2
#: The character classes of `text.words`, as byte values, and an additional one for Hangul.
_SPACE = ord(" ")
_LETTER = ord("w")
_UNSPACED_LETTER = ord("u")
_COMBINING_MARK = ord("m")
_HANGUL = ord("h")
_CODE_POINT_COUNT = 0x110000


class Words(NamedTuple):
    """Parallel arrays with one element for each word of a batch, in order."""

    #: The index of the word's text in the batch.
    text_indices: Any
    #: The index of the subword that carries the word's tag, among all subwords of the batch.
    subword_indices: Any
    #: Character offsets in the text. For pretokenized input, the token's index and that plus one.
    starts: Any
    ends: Any
    #: True for a non-initial part of a Korean word, whose tag can only continue or end an entity.
    is_korean_suffix: Any = None


class _LazyLookupTable:
    """A function of the integers below `size`, memoized in an array and indexed by arrays."""

    def __init__(self, size: int, function: Callable[[int], int]) -> None:
        #: Each result plus 1, so that 0 means "not computed yet".
        self._entries = np.zeros(size, np.int16)
        self._function = function

    def __getitem__(self, keys: Any) -> Any:
        entries = self._entries[keys]
        if not entries.all():
            missing_keys = np.unique(keys[entries == 0])
            self._entries[missing_keys] = [1 + self._function(key) for key in missing_keys.tolist()]
            entries = self._entries[keys]
        return entries - 1


class Vocabulary:
    """Lookup tables of the subword and character properties that determine word boundaries.

    Attributes:
        continuation_lengths: By subword ID, the length of a WordPiece "##" subword, or else 0.
        marker_types: By subword ID, `_NO_MARKER`, `_STARTS_WITH_MARKER` or `_ONLY_MARKER`.
        character_classes: By code point, the character class.
    """

    def __init__(self, size: int, id_to_token: Callable[[int], str | None]) -> None:
        def get_continuation_length(subword_id: int) -> int:
            subword = id_to_token(subword_id) or ""
            return len(subword) if subword.startswith("##") else 0

        def get_marker_type(subword_id: int) -> int:
            subword = id_to_token(subword_id) or ""
            if subword in _WORD_START_MARKERS:
                return _ONLY_MARKER
            return _STARTS_WITH_MARKER if subword.startswith(_WORD_START_MARKERS) else _NO_MARKER

        self.continuation_lengths = _LazyLookupTable(size, get_continuation_length)
        self.marker_types = _LazyLookupTable(size, get_marker_type)
        self.character_classes = _LazyLookupTable(_CODE_POINT_COUNT, _classify_code_point)


def _classify_code_point(code_point: int) -> int:
    character = chr(code_point)
    return _HANGUL if is_hangul(character) else ord(classify_characters(character))


def flatten_to_array(sequences: Any, total_length: int) -> Any:
    """Concatenate the integer `sequences` into an int64 array of `total_length` elements."""
    return np.fromiter(chain.from_iterable(sequences), np.int64, total_length)


def find_pretokenized_words(word_ids: Sequence[Sequence[int | None]], text_indices: Any) -> Words:
    """Return the words of pretokenized texts.

    A token without subwords, such as a byte order mark, is omitted and so gets no tag.

    Args:
        word_ids: For each text, the token index of each subword, or None for a special token.
        text_indices: The index of each subword's text.
    """
    flat_word_ids = np.array(list(chain.from_iterable(word_ids)), np.float32)  # None becomes NaN.
    is_first = flat_word_ids >= 0
    is_first[1:] &= (flat_word_ids[1:] != flat_word_ids[:-1]) | (
        text_indices[1:] != text_indices[:-1]
    )
    (subword_indices,) = is_first.nonzero()
    token_indices = flat_word_ids[subword_indices].astype(np.int64)
    return Words(text_indices[subword_indices], subword_indices, token_indices, token_indices + 1)


def find_raw_text_words(
    texts: Sequence[str],
    *,
    ids: Any,
    offsets: Any,
    text_indices: Any,
    vocabulary: Vocabulary,
    merge_subwords: bool,
) -> Words:
    """Return the words of raw `texts`, inferred from their subwords and character classes.

    Args:
        texts: The texts of the batch, without invisible characters.
        ids: The ID of each subword of the batch.
        offsets: The start and end of each subword in its text.
        text_indices: The index of each subword's text.
        vocabulary: The lookup tables for the tokenizer.
        merge_subwords: False for a model that tags every subword. Each subword is then a word,
            unless several encode one character.
    """
    # The texts are concatenated with a space around each, and offsets refer to that string.
    concatenated = f" {' '.join(texts)} ".encode("utf-32-le", "surrogatepass")
    character_classes = vocabulary.character_classes[np.frombuffer(concatenated, np.uint32)]
    padded_lengths = np.fromiter(map(len, texts), np.int64, len(texts)) + 1
    text_starts = padded_lengths.cumsum() - padded_lengths + 1

    subword_indices, starts, ends = _strip_spaces(
        offsets + text_starts[text_indices, None], character_classes
    )
    is_mark = character_classes == _COMBINING_MARK
    if is_mark.any():  # An uncased tokenizer drops accents, so extend each subword over them.
        (non_mark_offsets,) = (~is_mark).nonzero()
        ends = non_mark_offsets[non_mark_offsets.searchsorted(ends)]
    max_ends = np.maximum.accumulate(ends)
    previous_ends = np.concatenate([[-1], max_ends[:-1]])[: len(max_ends)]

    # The classes of the character before each subword, and of the subword's first character.
    previous_class = character_classes[starts - 1]
    first_class = character_classes[starts]
    is_adjacent = starts == previous_ends
    is_korean_suffix = is_adjacent & (previous_class == _HANGUL) & (first_class == _HANGUL)
    continues_word = first_class == _COMBINING_MARK
    if merge_subwords:
        # SentencePiece treats "Lima," and a whole Chinese clause as one word, so the character
        # classes determine the boundaries.
        follows_letter = (previous_class == _LETTER) | (previous_class == _HANGUL)
        starts_with_letter = (first_class == _LETTER) | (first_class == _HANGUL)
        continues_word |= (
            follows_letter | (previous_class == _COMBINING_MARK)
        ) & starts_with_letter
        # But WordPiece's "##5" in "£5" can never start a word, so its tag was never trained.
        source_lengths = offsets[subword_indices, 1] - offsets[subword_indices, 0]
        is_continuation = vocabulary.continuation_lengths[ids[subword_indices]] > source_lengths
        continues_word |= (
            is_continuation
            & (previous_class != _UNSPACED_LETTER)
            & (first_class != _UNSPACED_LETTER)
        )
    starts_word = (starts >= previous_ends) & ~(is_adjacent & continues_word & ~is_korean_suffix)
    (first_indices,) = starts_word.nonzero()

    tag_indices = subword_indices[first_indices]
    word_text_indices = text_indices[tag_indices]
    if merge_subwords:  # If the word-start marker is a separate subword, it carries the tag.
        marker_types = vocabulary.marker_types
        follows_marker = (marker_types[ids[tag_indices - 1]] == _ONLY_MARKER) & (tag_indices > 0)
        follows_marker &= text_indices[tag_indices - 1] == word_text_indices
        follows_marker &= ~is_adjacent[first_indices]
        has_no_marker = marker_types[ids[tag_indices]] == _NO_MARKER
        tag_indices = tag_indices - (follows_marker & has_no_marker)
    last_indices = np.append(first_indices[1:], len(max_ends))[: len(first_indices)] - 1
    word_text_starts = text_starts[word_text_indices]
    return Words(
        word_text_indices,
        tag_indices,
        starts[first_indices] - word_text_starts,
        max_ends[last_indices] - word_text_starts,
        is_korean_suffix[first_indices] & merge_subwords,
    )


def merge_words(pretokenized_words: Words, raw_text_words: Words) -> Words:
    """Merge the words of a batch that has both kinds of input, in the order of its texts."""
    no_suffixes = np.zeros(len(pretokenized_words.text_indices), bool)
    pretokenized_words = pretokenized_words._replace(is_korean_suffix=no_suffixes)
    words = Words(*map(np.concatenate, zip(pretokenized_words, raw_text_words, strict=True)))
    order = words.text_indices.argsort(kind="stable")
    return Words(*(column[order] for column in words))


def _strip_spaces(offsets: Any, character_classes: Any) -> tuple[Any, Any, Any]:
    """Return the indices of the non-blank subwords, and their starts and ends without spaces.

    Some tokenizers include the space before a word in its first subword's offsets.
    """
    is_non_space = character_classes != _SPACE
    (non_space_offsets,) = is_non_space.nonzero()
    # A rank is the number of non-space characters before an offset.
    start_ranks, end_ranks = (is_non_space.cumsum() - is_non_space)[offsets.T]
    (subword_indices,) = (end_ranks > start_ranks).nonzero()
    starts = non_space_offsets[start_ranks[subword_indices]]
    ends = non_space_offsets[end_ranks[subword_indices] - 1] + 1
    return subword_indices, starts, ends
