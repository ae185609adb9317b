"""`rules` and `rules:FILE`: a literal dictionary, matched on whole words, longest first."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from unicodedata import normalize

from ..core.dataset import Document
from ..core.prediction import Prediction
from ..core.signature import compute_json_digest
from ..core.spans import Span
from ..messages.errors import InputError, quote_value
from ..messages.option_names import use_message_context
from ..models import Pin
from ..text.passage import Passage
from ..text.words import Word, is_hangul, iterate_korean_stems, tokenize_visible_text
from .base import Adapter, Backend
from .settings import Settings

#: Matching takes up to this many steps for each word of a text.
MAX_PHRASE_WORDS = 1_000
#: Well-known names from general knowledge, not from any dataset. Only a minimal baseline.
_BUILT_IN_PHRASES = {
    "person": "John, Mary, Anna, David, Albert Einstein, Marie Curie, William Shakespeare",
    "organization": "United Nations, European Union, World Health Organization, Red Cross, NASA, "
    "BBC, Google, Microsoft, Apple, IBM",
    "location": "United States, China, India, Brazil, France, Germany, Japan, Europe, Africa, "
    "London, Paris, Berlin, Tokyo, New York, Lima",
}

#: The index of a matched phrase's last word, its end offset and its label.
_PhraseMatch = tuple[int, int, str]


class Dictionary(Adapter):
    """Finds the longest dictionary phrase that starts at each word."""

    backend = Backend("rules", 2)
    predicts_all_labels = True

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        """Index the (phrase, label) `entries`. A duplicate phrase keeps its first label."""
        #: A trie of words, as a map from (node, word) to the child node. The root is node 0.
        self._children: dict[tuple[int, str], int] = {}
        #: The label of each node at which a phrase ends.
        self._terminal_labels: dict[int, str] = {}
        entry_list = list(entries)
        for phrase, label in entry_list:
            words = tokenize_visible_text(phrase)
            if len(words) > MAX_PHRASE_WORDS:
                raise InputError(
                    f"The dictionary's phrase {quote_value(phrase)} has {len(words):,} words, and "
                    f"the limit is {MAX_PHRASE_WORDS:,}. Check that each phrase is on its own line."
                )
            node = 0
            for word in words:
                edge = node, _normalize_word(word)
                node = self._children.setdefault(edge, len(self._children) + 1)
            self._terminal_labels.setdefault(node, label)
        self.labels = list(dict.fromkeys(label for _, label in entry_list))
        self.identity = {
            "dictionary_sha256": compute_json_digest(entry_list),
            "entries": len(entry_list),
        }

    @classmethod
    def from_mentions(cls, datasets: Iterable[Iterable[Document]]) -> "Dictionary":
        """Build a dictionary of the gold mentions in `datasets`, each with its commonest label."""
        spans = (span for dataset in datasets for document in dataset for span in document.entities)
        counts = Counter(
            (span.text, span.label) for span in spans if tokenize_visible_text(span.text)
        )
        return cls(entry for entry, _ in counts.most_common())

    def predict(self, passages: Sequence[Passage], labels: Sequence[str]) -> list[Prediction]:
        requested_labels = set(labels)
        predictions = []
        for text, _ in passages:
            spans = [span for span in self._find_spans(text) if span.label in requested_labels]
            predictions.append(Prediction(spans))
        return predictions

    def _find_spans(self, text: str) -> list[Span]:
        words = tokenize_visible_text(text)
        keys = list(map(_normalize_word, words))
        has_korean = not text.isascii() and any(is_hangul(key[-1]) for key in keys)
        spans = []
        first_index = 0
        while first_index < len(words):
            node = 0
            index = first_index
            longest_match: _PhraseMatch | None = None
            while index < len(words):
                if has_korean:  # A phrase may end before the particles of its last word.
                    longest_match = self._match_stem(node, index, words[index]) or longest_match
                if not (node := self._children.get((node, keys[index]), 0)):
                    break
                if label := self._terminal_labels.get(node):
                    longest_match = index, words[index].end, label
                index += 1
            if longest_match:
                last_index, end, label = longest_match
                start = words[first_index].start
                spans.append(Span(start, end, text[start:end], label))
                first_index = last_index
            first_index += 1
        return spans

    def _match_stem(self, node: int, index: int, word: Word) -> _PhraseMatch | None:
        """Return the match that continues from `node` and ends at a stem of the Korean `word`."""
        for stem in iterate_korean_stems(word.text):
            if label := self._terminal_labels.get(self._children.get((node, stem), 0)):
                return index, word.end - len(word.text) + len(stem), label
        return None


def _normalize_word(word: Word) -> str:
    """Return the NFC form of `word`, so that precomposed and combining accents match."""
    return normalize("NFC", word.text)


def create(pin: Pin, settings: Settings) -> Dictionary:
    """Return the dictionary in the file `pin.target`, or the built-in one if that is empty."""
    if pin.target:
        from .dictionary_file import read_entries

        with use_message_context("reading a model's file"):
            return Dictionary(read_entries(Path(pin.target).expanduser(), settings.model_encoding))
    return Dictionary(
        (phrase, label)
        for label, phrases in _BUILT_IN_PHRASES.items()
        for phrase in phrases.split(", ")
    )
