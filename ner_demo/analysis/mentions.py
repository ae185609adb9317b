"""Find further mentions of detected names and secrets, and listed phrases, without a model."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import pairwise

from ..core.labels import canonicalize_label
from ..core.spans import Span
from ..text.lexicon import AMBIGUOUS_NAMES, FUNCTION_WORDS, NAME_PARTICLES, TITLES
from ..text.normalization import normalize_text
from ..text.words import classify_characters, iterate_korean_stems, split_words

#: Above this size, the older half of a table is evicted, so that memory use is bounded.
_MAX_ENTRY_COUNT = 200_000
#: A span with this score or less is masked, but isn't indexed.
_SCORE_THRESHOLD = 0.8
_NAME_MEANINGS = ("person", "titled name")
_SECRET_MEANINGS = ("secret", "username", "password")
_NON_NAME_WORDS = FUNCTION_WORDS | NAME_PARTICLES | TITLES
#: In a string of character classes: a word, or a run of a script without spaces.
_LETTER_RUN_PATTERN = re.compile(r"w[wm]*|u+")
_TOKEN_PATTERN = re.compile(r"""[^\s"'<>=,;()\[\]{}]*[^\s"'<>=,;()\[\]{}.:!?]""")
#: The maximum length of a name in a script without spaces.
_MAX_UNSPACED_NAME_LENGTH = 5


class MentionIndex:
    """An index of detected names and secrets, which finds their other mentions."""

    def __init__(self) -> None:
        #: The label of each word of a name and each two adjacent ones, without case or accents.
        self._name_labels: dict[str, str] = {}
        #: The label of each secret, which must match exactly.
        self._secret_labels: dict[str, str] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self._name_labels) + len(self._secret_labels)} entries)"

    def add_spans(self, spans: Iterable[Span]) -> None:
        """Index the names and secrets among `spans` that have a high score or none."""
        for span in spans:
            if span.score is None or span.score > _SCORE_THRESHOLD:
                meaning = canonicalize_label(span.label)
                if meaning in _NAME_MEANINGS:
                    self._add_name(normalize_text(span.text).text, span.label)
                elif meaning in _SECRET_MEANINGS:
                    self._add_secret(normalize_text(span.text).text, span.label)
        for table in (self._name_labels, self._secret_labels):
            if len(table) > _MAX_ENTRY_COUNT:
                for key in list(table)[: len(table) // 2]:
                    del table[key]

    def _add_name(self, name: str, label: str) -> None:
        words = (
            name[run.start() : run.end()]
            for run in _LETTER_RUN_PATTERN.finditer(classify_characters(name))
        )
        folded_words = (
            _fold_word(word) for word in words if len(word) > 1 and not word.isdecimal()
        )
        name_words = [
            word for word in folded_words if word not in _NON_NAME_WORDS or word in AMBIGUOUS_NAMES
        ]
        bigrams = map(" ".join, pairwise(name_words))
        self._name_labels |= dict.fromkeys([*name_words, *bigrams], label)

    def _add_secret(self, secret: str, label: str) -> None:
        if len(secret) <= 3 or secret.isdecimal() or secret.lower() in AMBIGUOUS_NAMES:
            return
        self._secret_labels[secret] = label

    def find_mentions(self, source: str) -> Iterator[Span]:
        """Yield the mentions of the indexed secrets and names in `source`.

        A name that is also a common word, such as Will, matches only if it isn't lowercase, or if
        it is next to the adjacent word of the indexed name.
        """
        if not (self._name_labels or self._secret_labels):
            return
        normalized = normalize_text(source)
        text = normalized.text
        if self._secret_labels:
            for token in _TOKEN_PATTERN.finditer(text):
                if label := self._secret_labels.get(token[0]):
                    yield normalized.to_source_span(*token.span(), label)
        matches = list(self._find_name_words(text))
        bigram_matches: set[tuple[int, int, str]] = set()
        for left, right in pairwise(matches):
            is_adjacent = right[0] == left[1] + 1
            if is_adjacent and _fold_word(text[left[0] : right[1]]) in self._name_labels:
                bigram_matches.update((left, right))
        for start, end, label in matches:
            word = text[start:end]
            is_common = _fold_word(word) in _COMMON_WORDS or len(word) < 3
            if not (is_common and word.islower()) or (start, end, label) in bigram_matches:
                yield normalized.to_source_span(start, end, label)

    def _find_name_words(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Yield the (start, end, label) of each indexed name word in `text`."""
        character_classes = classify_characters(text)
        for run in _LETTER_RUN_PATTERN.finditer(character_classes):
            run_start, run_end = run.span()
            if character_classes[run_start] == "u":
                # In a script without spaces, a name may start at any character.
                candidates = [
                    (start, start + length)
                    for start in range(run_start, run_end)
                    for length in range(2, _MAX_UNSPACED_NAME_LENGTH + 1)
                    if start + length <= run_end
                ]
            else:
                candidates = [(run_start, run_end)]
                for stem in iterate_korean_stems(text[run_start:run_end]):
                    candidates.append((run_start, run_start + len(stem)))
            for start, end in candidates:
                if label := self._name_labels.get(_fold_word(text[start:end])):
                    yield start, end, label

    def clear(self) -> None:
        """Remove all entries."""
        self._name_labels.clear()
        self._secret_labels.clear()


class PhraseMatcher:
    """Matches a user's phrases on whole words, ignoring case and accents.

    Args:
        labels: The label of each phrase.
    """

    def __init__(self, labels: dict[str, str]) -> None:
        self._labels = {compute_phrase_key(phrase): label for phrase, label in labels.items()}
        self._first_words = {key[0] for key in self._labels}
        self._word_counts = sorted(set(map(len, self._labels)), reverse=True)

    def find_phrases(self, source: str) -> Iterator[Span]:
        """Yield the longest phrase that starts at each word of `source`, if any does."""
        if not self._labels:
            return
        normalized = normalize_text(source)
        bounds = split_words(normalized.text)
        words = [_fold_word(normalized.text[start:end]) for start, end in bounds]
        for index, word in enumerate(words):
            if word not in self._first_words:
                continue
            for word_count in self._word_counts:
                key = tuple(words[index : index + word_count])
                if label := self._labels.get(key):
                    last_index = index + len(key) - 1
                    yield normalized.to_source_span(bounds[index][0], bounds[last_index][1], label)
                    break


def compute_phrase_key(phrase: str) -> tuple[str, ...]:
    """Return the normalized words of `phrase`. Phrases with equal keys match the same text."""
    text = normalize_text(phrase).text
    return tuple(_fold_word(text[start:end]) for start, end in split_words(text))


def _fold_word(word: str) -> str:
    """Return `word` without case or accents."""
    if word.isascii():
        return word.lower()
    decomposed = unicodedata.normalize("NFD", word.casefold())
    return "".join(character for character in decomposed if not unicodedata.combining(character))


_COMMON_WORDS = frozenset(map(_fold_word, AMBIGUOUS_NAMES))
