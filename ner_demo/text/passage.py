"""The input to a model: a text and, if the gold is tokenized, its tokens."""

from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from ..core.dataset import Document
from .tokens import find_token_bounds
from .words import Word


class Passage(NamedTuple):
    """A text, with an optional tokenization."""

    text: str
    #: The words that the model reads. If None, the model splits the text itself.
    tokens: Sequence[Word] | None = None

    @classmethod
    def from_document(cls, document: Document) -> "Passage":
        """Create a passage from the text of `document`, with its gold tokens if it has any."""
        tokens = [token for token in document.gold_tokens or () if token]
        token_bounds = find_token_bounds(tokens, document.text) if tokens else None
        if token_bounds is None:
            return cls(document.text)
        words = (Word(token, *bounds) for token, bounds in zip(tokens, token_bounds, strict=True))
        return cls(document.text, [word for word in words if not word.text.isspace()])

    def slice_window(self, start: int, end: int) -> "Passage":
        """Return the window `text[start:end]`. Neither offset may be inside a token."""
        if self.tokens is None:
            return Passage(self.text[start:end])
        first = bisect_left(self.tokens, start, key=attrgetter("start"))
        stop = bisect_left(self.tokens, end, key=attrgetter("start"))
        shifted_words = [
            Word(word.text, word.start - start, word.end - start)
            for word in self.tokens[first:stop]
        ]
        return Passage(self.text[start:end], shifted_words)
