"""A wrapper that gives a pure-Python tokenizer, such as PhoBERT's, a fast tokenizer's interface."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any


@dataclass
class _Encoding:
    ids: list[int]
    word_ids: list[int | None]

    def __len__(self) -> int:
        return len(self.ids)


class SlowTokenizer:
    """Tokenizes each word separately, because a pure-Python tokenizer returns no offsets."""

    def __init__(self, tokenizer: Any) -> None:
        self._encode_word = lru_cache(100_000)(
            lambda word: tokenizer.encode(word, add_special_tokens=False)
        )
        probe = tokenizer("a", return_special_tokens_mask=True)
        word_positions = [
            index for index, is_special in enumerate(probe["special_tokens_mask"]) if not is_special
        ]
        self._prefix_ids = probe["input_ids"][: word_positions[0]]
        self._suffix_ids = probe["input_ids"][word_positions[-1] + 1 :]

    def encode_batch(
        self, texts: Sequence[Sequence[str]], is_pretokenized: bool
    ) -> list[_Encoding]:
        """Encode `texts`, each a list of words. `is_pretokenized` is ignored."""
        return list(map(self._encode_words, texts))

    def _encode_words(self, words: Sequence[str]) -> _Encoding:
        ids_by_word = [
            (None, self._prefix_ids),
            *enumerate(map(self._encode_word, words)),
            (None, self._suffix_ids),
        ]
        return _Encoding(
            ids=[subword_id for _, ids in ids_by_word for subword_id in ids],
            word_ids=[word_index for word_index, ids in ids_by_word for _ in ids],
        )
