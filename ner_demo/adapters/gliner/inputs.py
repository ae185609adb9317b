"""Vectorized construction of GLiNER's input tensors, with a label prompt that is tokenized once."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import batched, chain
from typing import Any, NamedTuple

from ...messages.errors import quote_value
from ..classifier.subwords import flatten_to_array, np
from ..errors import ExtractionError
from ..torch_runtime import torch

#: The cache of subword IDs is reset when it reaches this size.
_MAX_CACHED_WORDS = 200_000
_PROBE_TEXT = "Marie Skłodowska-Curie left Warsaw for Paris in 1891 ."


class TokenizedText(NamedTuple):
    """The words of one text, with their subwords."""

    words: list[str]
    ids_by_word: list[tuple[int, ...]]
    #: False if a word was omitted because it has no subwords.
    has_all_words: bool = True


class Prompt(NamedTuple):
    """The subword IDs that precede and follow each text."""

    prefix_ids: list[int]
    suffix_ids: list[int]

    @property
    def length(self) -> int:
        """The number of subwords that the prompt adds to a text."""
        return len(self.prefix_ids) + len(self.suffix_ids)


class Collator:
    """Builds a batch's model inputs, with NumPy if that matches the library's collator."""

    def __init__(self, model: Any, is_bi_encoder: bool) -> None:
        self._model = model
        self._is_bi_encoder = is_bi_encoder
        self._tokenizer = model.data_processor.transformer_tokenizer
        self._library_collator = model.create_collator()
        if is_bi_encoder:  # Its labels go through a separate encoder.
            self._library_collator.prepare_entities = False
        self._word_cache: dict[str, tuple[int, ...]] = {}
        self._get_cached_prompt = lru_cache(64)(self._tokenize_prompt)
        self.is_vectorized = False

    def vectorize_if_equivalent(self) -> None:
        """Switch to the NumPy implementation if it matches the library's on a probe batch.

        Some GLiNER architectures have a different input layout, and keep the library's collator.
        """
        word_lists = [_PROBE_TEXT.split(), ["Lima"]]
        texts = list(map(TokenizedText, word_lists, self.tokenize_words(word_lists)))
        labels = ["person", "big city"]
        actual = self._collate_vectorized(texts, labels)
        expected = self(texts, labels)
        tensor_names = {name for name, value in actual.items() if torch.is_tensor(value)}
        self.is_vectorized = self._model.config.model_type != "gliner_streaming_span" and all(
            torch.equal(_get_masked_input(actual, name), _get_masked_input(expected, name))
            for name in tensor_names
        )

    def tokenize_words(self, texts: Sequence[Sequence[str]]) -> list[list[tuple[int, ...]]]:
        """Return the subword IDs of each word of each text.

        A word's subwords don't depend on its context, so each distinct word is tokenized once.
        """
        # The cache is replaced, not cleared, because another thread may be reading it.
        cache = self._word_cache if len(self._word_cache) < _MAX_CACHED_WORDS else {}
        self._word_cache = cache
        if uncached_words := [word for word in set().union(*texts) if word not in cache]:
            word_batches = list(map(list, batched(uncached_words, 256)))
            encodings = self._tokenizer(
                word_batches, is_split_into_words=True, add_special_tokens=False, verbose=False
            ).encodings
            for words, encoding in zip(word_batches, encodings, strict=True):
                ids_by_word: list[list[int]] = [[] for _ in words]
                for word_index, subword_id in zip(encoding.word_ids, encoding.ids, strict=True):
                    ids_by_word[word_index].append(subword_id)
                cache.update(zip(words, map(tuple, ids_by_word), strict=True))
        return [list(map(cache.__getitem__, words)) for words in texts]

    def get_prompt(self, labels: Sequence[str]) -> Prompt:
        """Return the tokenized prompt for `labels`. Raise `ExtractionError` for an unusable one."""
        return self._get_cached_prompt(tuple(labels))

    def _tokenize_prompt(self, labels: tuple[str, ...]) -> Prompt:
        prompt_words: list[str] = []
        if not self._is_bi_encoder:
            for label, ids in zip(labels, self.tokenize_words([labels])[0], strict=True):
                if re.search(r"<<\w+>>", label) or not ids:
                    raise ExtractionError(
                        f"{quote_value(label)} can't serve as a prompt. Rename it."
                    )
            prompt_words = self._model.data_processor.prepare_inputs([[]], list(labels))[0][0]
        # The word "a" is a placeholder for the text.
        (encoding,) = self._tokenizer(
            [[*prompt_words, "a"]], is_split_into_words=True, verbose=False
        ).encodings
        text_start, text_stop = encoding.word_to_tokens(len(prompt_words))
        return Prompt(encoding.ids[:text_start], encoding.ids[text_stop:])

    def __call__(self, texts: Sequence[TokenizedText], labels: Sequence[str]) -> dict[str, Any]:
        if self.is_vectorized:
            return self._collate_vectorized(texts, labels)
        rows = [{"tokenized_text": text.words, "ner": None} for text in texts]
        inputs = dict(self._library_collator(rows, entity_types=list(labels)))
        if inputs["words_mask"].max(dim=1).values.tolist() != [len(text.words) for text in texts]:
            raise ExtractionError("The tokenizer lost a word, so the spans would be misplaced.")
        return inputs

    def _collate_vectorized(
        self, texts: Sequence[TokenizedText], labels: Sequence[str]
    ) -> dict[str, Any]:
        prefix_ids, suffix_ids = self.get_prompt(labels)
        ids_by_word = list(chain.from_iterable(text.ids_by_word for text in texts))
        subword_counts = np.fromiter(map(len, ids_by_word), np.int64, len(ids_by_word))
        word_counts = np.array([len(text.words) for text in texts])
        first_word_indices = word_counts.cumsum() - word_counts
        text_ends = len(prefix_ids) + np.add.reduceat(subword_counts, first_word_indices)[:, None]

        # Each row is the prefix, the text, the suffix and then padding.
        positions = np.arange(text_ends.max() + len(suffix_ids))
        is_text = (positions >= len(prefix_ids)) & (positions < text_ends)
        is_attended = positions < text_ends + len(suffix_ids)
        ids = np.full(is_attended.shape, self._tokenizer.pad_token_id or 0, np.int64)
        ids[:, : len(prefix_ids)] = prefix_ids
        ids[is_text] = flatten_to_array(ids_by_word, subword_counts.sum())
        ids[is_attended & (positions >= text_ends)] = suffix_ids * len(texts)

        # words_mask is a word's 1-based number in its text at its first subword, and otherwise 0.
        word_numbers = 1 + np.arange(len(ids_by_word)) - first_word_indices.repeat(word_counts)
        flat_words_mask = np.zeros(subword_counts.sum(), np.int64)
        flat_words_mask[subword_counts.cumsum() - subword_counts] = word_numbers
        words_mask = np.zeros_like(ids)
        words_mask[is_text] = flat_words_mask

        arrays = {
            "input_ids": ids,
            "attention_mask": is_attended.astype(np.int64),
            "words_mask": words_mask,
            "text_lengths": word_counts[:, None],
        }
        if self._model.config.span_mode != "token_level":
            max_width = self._model.config.max_width
            starts, widths = np.divmod(np.arange(word_counts.max() * max_width), max_width)
            spans = np.stack([starts, starts + widths], axis=1)
            arrays["span_idx"] = spans[None].repeat(len(texts), 0)
            arrays["span_mask"] = spans[:, 1] < word_counts[:, None]
        inputs = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return inputs | {
            "tokens": [text.words for text in texts],
            "id_to_classes": dict(enumerate(labels, 1)),
        }


def _get_masked_input(inputs: dict[str, Any], name: str) -> Any:
    """Return `inputs[name]` for comparison, with padding spans zeroed, or else an empty tensor."""
    if name not in inputs:
        return torch.empty(0)
    if name == "span_idx":
        return inputs[name] * inputs["span_mask"][..., None]
    return inputs[name]
