"""Splits text in any script into words, with their offsets in the original text."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..core.spans import Span

_UNSPACED_SCRIPT_RANGES = (
    ("\u0e00", "\u0eff"),  # Thai and Lao
    ("\u1000", "\u109f"),  # Myanmar
    ("\u1780", "\u17ff"),  # Khmer
    ("\u3005", "\u3007"),  # Ideographic marks
    ("\u3040", "\u30ff"),  # Kana
    ("\u3400", "\u9fff"),  # Han
    ("\uf900", "\ufaff"),
    ("\uff66", "\uff9f"),  # Half-width kana
    ("\U00020000", "\U0003ffff"),
)
# These two patterns match character classes, as `classify_characters` returns them.
_WORD_PATTERN = re.compile(r"w(?:i*+[wm]++)*+|[up]m*")
_SCRIPT_SEGMENT_PATTERN = re.compile(r"um*|[^u]+")

_VARIATION_SELECTOR_PATTERN = re.compile("[\ufe00-\ufe0f]")

#: Korean particles attach to the preceding noun, and several may occur in sequence.
_KOREAN_PARTICLES_PATTERN = re.compile(
    "(?:이|가|은|는|을|를|의|에|에서|에게|에게서|한테|께|께서|로|으로|와|과|랑|하고|도|만|까지|부터|보다|처럼"
    "|마다|조차|마저|밖에|나|며|라|라고|라는|란|다|였다|었다|입니다|서|써|씨|님){1,3}"
)
_MAX_PARTICLES_LENGTH = 10
#: The start and the end offset of each word or token.
Bounds = list[tuple[int, int]]


class Word(NamedTuple):
    """A word, with its offsets in the source text."""

    text: str
    start: int
    end: int


class _CharacterClassTable(dict[int, str]):
    """A table for `str.translate` that computes each character's class on first use."""

    def __missing__(self, code_point: int) -> str:
        char = chr(code_point)
        category = unicodedata.category(char)
        if char.isspace():
            char_class = " "
        elif category in ("Cf", "Cc", "Cs") or "\ufe00" <= char <= "\ufe0f":
            char_class = "i"
        elif category[0] == "M":
            char_class = "m"
        elif char.isalnum():
            is_unspaced = any(low <= char <= high for low, high in _UNSPACED_SCRIPT_RANGES)
            char_class = "u" if is_unspaced else "w"
        else:
            char_class = "p"
        self[code_point] = char_class
        return char_class


_CHARACTER_CLASSES = _CharacterClassTable()


def classify_characters(text: str) -> str:
    """Replace each character of `text` with its class, so that the offsets are preserved.

    `w` is a letter or digit, `u` a letter of a script without spaces, `m` a combining mark, `p`
    punctuation or a symbol, `i` invisible (a byte order mark, U+200B), and a space is any space.
    """
    return text.translate(_CHARACTER_CLASSES)


def split_words(text: str) -> Bounds:
    """Return the offsets of each run of letters and digits in `text`.

    Each symbol, and each letter of a script without spaces, is a word by itself.
    """
    return [match.span() for match in _WORD_PATTERN.finditer(classify_characters(text))]


def is_hangul(char: str) -> bool:
    """Return whether `char` is a Hangul syllable."""
    return "\uac00" <= char <= "\ud7a3"


def iterate_korean_stems(word: str) -> Iterator[str]:
    """Yield the stems of a Korean `word`, longest first: 서울 for 서울에서 ("in Seoul")."""
    if is_hangul(word[-1]):
        for end in range(len(word) - 1, max(0, len(word) - _MAX_PARTICLES_LENGTH), -1):
            if _KOREAN_PARTICLES_PATTERN.fullmatch(word, end):
                yield word[:end]


def remove_invisible_characters(text: str) -> tuple[str, list[int] | range]:
    """Return `text` without invisible characters, and each remaining character's offset in it."""
    is_all_visible = text.isprintable() and (
        text.isascii() or not _VARIATION_SELECTOR_PATTERN.search(text)
    )
    if is_all_visible or "i" not in (char_classes := classify_characters(text)):
        return text, range(len(text))
    source_offsets = [offset for offset, char_class in enumerate(char_classes) if char_class != "i"]
    return "".join([text[offset] for offset in source_offsets]), source_offsets


def fix_word_boundaries(text: str, bounds: Bounds) -> Bounds:
    """Correct the word `bounds` that another splitter found in `text`.

    Combining marks are attached to their word, and scripts without spaces are split into letters.
    """
    if text.isascii():
        return bounds
    char_classes = classify_characters(text)
    fixed_bounds: Bounds = []
    for word_start, word_end in bounds:
        for segment in _SCRIPT_SEGMENT_PATTERN.finditer(char_classes, word_start, word_end):
            start, end = segment.span()
            adjacent_classes = char_classes[start - 1 : start + 1]
            is_contiguous = fixed_bounds and fixed_bounds[-1][1] == start
            if is_contiguous and (adjacent_classes[1] == "m" or adjacent_classes == "mw"):
                fixed_bounds[-1] = (fixed_bounds[-1][0], end)
            elif char_classes[start] != "m":
                fixed_bounds.append((start, end))
    return fixed_bounds


def tokenize_visible_text(text: str, split: Callable[[str], Bounds] = split_words) -> list[Word]:
    """Split `text` into a model's input: words without invisible characters, with their offsets."""
    visible_text, source_offsets = remove_invisible_characters(text)
    return [
        Word(visible_text[start:end], source_offsets[start], source_offsets[end - 1] + 1)
        for start, end in fix_word_boundaries(visible_text, split(visible_text))
    ]


def restore_source_span(
    text: str,
    source_offsets: Sequence[int],
    bounds: tuple[int, int],
    label: str,
    score: float | None = None,
) -> Span:
    """Convert `bounds` in the visible characters of `text` to a span of `text`.

    `source_offsets` is the offset map that `remove_invisible_characters` returns.
    """
    start = source_offsets[bounds[0]]
    end = source_offsets[bounds[1] - 1] + 1
    return Span(start, end, text[start:end], label, score)


def build_span_from_words(
    text: str, first: Word, last: Word, label: str, score: float | None = None
) -> Span:
    """Return the span of `text` from the word `first` to the word `last`, inclusive."""
    return Span(first.start, last.end, text[first.start : last.end], label, score)


def fold_case_and_spacing(text: str) -> str:
    """Case-fold `text` and remove its whitespace, for detecting duplicates across splits."""
    return "".join(text.casefold().split())
