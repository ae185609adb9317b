"""The tokenization and span decoding of a token classifier, independent of its runtime."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from ...core.prediction import Prediction
from ...core.spans import Span
from ...text.passage import Passage
from ...text.tags import TagSet
from ...text.words import Word, remove_invisible_characters, tokenize_visible_text
from .. import checkpoints
from ..base import EncodedPassage, StagedAdapter
from ..errors import ExtractionError, LoadError, TooLongError
from ..settings import Settings
from . import subwords
from .subwords import Vocabulary, Words, flatten_to_array, np
from .tagging import TagDecoder, compute_class_probabilities

#: The version of this module's text-to-span code. It is part of the record key.
VERSION = 2
#: The limit of a model that declares none.
DEFAULT_MAX_SUBWORDS = 512
#: These models' tokenizers mark the start of a word by the space before it, and don't add that
#: space themselves. Hugging Face's token-classification example adds it for the first four.
_PREFIX_SPACE_MODEL_TYPES = ("bloom", "deberta", "gpt2", "roberta", "longformer")
#: As in RoBERTa, these models' position IDs start after the padding ID, so fewer are usable.
_POSITION_OFFSET_MODEL_TYPES = (
    "camembert",
    "longformer",
    "mpnet",
    "luke",
    "xmod",
    "ibert",
    "data2vec-text",
    "esm",
    "lilt",
    "markuplm",
    "layoutlmv3",
)
#: These models were trained to tag every subword of raw text, with constrained decoding.
_SUBWORD_TAGGING_MODEL_TYPES = ("openai_privacy_filter",)
_EMPTY_PREDICTION = Prediction()


class ClassifierOutput(NamedTuple):
    """A model's output for all subwords of a batch, concatenated without padding."""

    ids: Any
    #: Either `logits` is set, or each subword's most probable class and that class's probability.
    logits: Any = None
    classes: Any = None
    scores: Any = None

    @property
    def is_finite(self) -> bool:
        """Whether the output contains no NaN and no infinity."""
        return bool(np.isfinite(self.scores if self.logits is None else self.logits).all())


class TokenClassifier(StagedAdapter):
    """The base class of token classifiers.

    A subclass calls `use_tokenizer` when it loads, and implements `compute_logits`.
    """

    overlap_policy = "flat"
    predicts_all_labels = True
    #: Batches are padded to a multiple of this length.
    pad_to_multiple_of = 1
    #: A word is tagged unless O is this many times as probable as the best entity class. If it
    #: isn't 1, a span's score is the probability that it is any entity. Masking sets it.
    recall_bias = 1.0

    def __init__(
        self,
        config: Mapping[str, Any],
        settings: Settings,
        default_decode: str | None,
        tokenizer_max_length: int | None,
    ) -> None:
        """Read `config`. `default_decode` is the decoding algorithm of the pin or the package."""
        id2label = config.get("id2label")
        model_type = config.get("model_type", "")
        if not id2label:
            raise LoadError("This isn't a token classifier: its config.json has no id2label.")
        class_names = [id2label[class_id] for class_id in sorted(id2label, key=int)]
        self._tagset = TagSet(class_names)
        # Classes such as X mark no entity.
        self._tags = [name if name in self._tagset.labels else "O" for name in class_names]
        self.labels: list[str] = list(dict.fromkeys(self._tagset.labels.values()))
        self._pad_token_id = config.get("pad_token_id") or 0
        model_limit = compute_max_subwords(config, tokenizer_max_length)
        self.max_input_length: int = settings.apply_max_length(model_limit)
        self._word_prefix = " " if model_type in _PREFIX_SPACE_MODEL_TYPES else ""
        self.reads_words = model_type not in _SUBWORD_TAGGING_MODEL_TYPES
        architecture_decode = "argmax" if self.reads_words else "viterbi"
        self.decode = settings.decode or default_decode or architecture_decode

    def use_tokenizer(self, tokenizer: Any) -> None:
        """Set the tokenizer, which is a `tokenizers.Tokenizer` or a `SlowTokenizer`."""
        self._tokenizer = tokenizer
        self._decoder = TagDecoder(self._tags, self._tagset, self.labels)
        self._vocabulary = None
        if hasattr(tokenizer, "no_padding"):
            tokenizer.no_truncation()
            tokenizer.no_padding()
            tokenizer.encode_special_tokens = True  # A literal "[SEP]" in a text is ordinary text.
            max_added_id = max(tokenizer.get_added_tokens_decoder(), default=-1)
            vocabulary_size = max(tokenizer.get_vocab_size(), max_added_id + 1)
            self._vocabulary = Vocabulary(vocabulary_size, tokenizer.id_to_token)

    @abstractmethod
    def compute_logits(self, ids: Any, mask: Any) -> Any:
        """Return (text, subword, class) logits for (text, subword) inputs, all NumPy arrays."""

    def split_into_words(self, text: str) -> list[Word] | None:
        return tokenize_visible_text(text) if self.reads_words else None

    def encode_passages(
        self, passages: Sequence[Passage], labels: Sequence[str]
    ) -> list[EncodedPassage | Exception]:
        if self._vocabulary is None:  # A slow tokenizer returns no offsets, so it needs words.
            passages = [
                Passage(text, tokens or tokenize_visible_text(text)) for text, tokens in passages
            ]
        raw_texts = []
        word_lists = []
        for text, tokens in passages:
            if tokens:
                word_lists.append([self._word_prefix + word.text for word in tokens])
            else:
                raw_texts.append(remove_invisible_characters(text)[0])
        raw_encodings = iter(self._tokenizer.encode_batch(raw_texts) if raw_texts else ())
        word_encodings = iter(
            self._tokenizer.encode_batch(word_lists, is_pretokenized=True) if word_lists else ()
        )
        encodings = [next(word_encodings if tokens else raw_encodings) for _, tokens in passages]
        lengths = map(len, encodings)
        return [
            EncodedPassage(passage, length, encoding)
            if length <= self.max_input_length
            else TooLongError(length, self.max_input_length, "subwords")
            for passage, length, encoding in zip(passages, lengths, encodings, strict=True)
        ]

    def pad_batch(self, batch: Sequence[EncodedPassage]) -> tuple[Any, Any]:
        """Return the padded subword IDs of `batch`, and a mask that is False for padding."""
        lengths = np.array([encoded.length for encoded in batch])
        max_length = int(lengths.max())
        padded_length = min(
            self.max_input_length, max_length + -max_length % self.pad_to_multiple_of
        )
        mask = np.arange(padded_length) < lengths[:, None]
        ids = np.full(mask.shape, self._pad_token_id, dtype=np.int64)
        id_lists = [encoded.subwords.ids for encoded in batch]
        ids[mask] = flatten_to_array(id_lists, int(lengths.sum()))
        return ids, mask

    def build_onnx_inputs(self, text: str, labels: Sequence[str]) -> dict[str, Any]:
        """Return the ONNX graph's inputs for `text`."""
        ids, mask = self.pad_batch(self.encode_or_raise([Passage(text)], labels))
        return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}

    def compute_raw_scores(self, text: str, labels: Sequence[str]) -> list[float]:
        """Return the flattened logits for `text`."""
        inputs = self.build_onnx_inputs(text, labels)
        logits = self.compute_logits(inputs["input_ids"], inputs["attention_mask"])
        return list(logits.ravel().tolist())

    def start_batch(self, batch: Sequence[EncodedPassage], labels: Sequence[str]) -> Any:
        ids, mask = self.pad_batch(batch)
        return ClassifierOutput(ids[mask], self.compute_logits(ids, mask.astype(np.int64))[mask])

    def decode_output(
        self, batch: Sequence[EncodedPassage], output: ClassifierOutput, labels: Sequence[str]
    ) -> list[Prediction]:
        """Decode `output`, giving each word the tag of its first subword."""
        if not output.is_finite:
            raise ExtractionError("The model's output isn't a number. Its weights may be damaged.")
        words = self.find_batch_words(batch, output.ids)
        if output.logits is None:
            classes = output.classes[words.subword_indices]
            scores = output.scores[words.subword_indices]
        else:
            classes, scores = self._classify_words(words, output.logits[words.subword_indices])
        entities = self._decoder.decode_entities(words, classes, scores)
        is_label_requested = np.array([label in labels for label in self.labels], bool)
        is_requested = is_label_requested[entities.label_indices]
        columns = (
            words.text_indices[entities.first_word_indices],
            words.starts[entities.first_word_indices],
            words.ends[entities.last_word_indices],
            entities.label_indices,
            entities.scores,
        )
        entity_rows = zip(*(column[is_requested].tolist() for column in columns), strict=True)
        return self._create_predictions(batch, entity_rows)

    def _classify_words(self, words: Words, logits: Any) -> tuple[Any, Any]:
        """Return the class and the score of each word, from its row of `logits`."""
        is_outside = np.array([tag == "O" for tag in self._tags])
        biased_logits = logits - is_outside * np.float32(np.log(self.recall_bias))
        if self.decode == "viterbi":
            classes = self._decoder.decode_constrained(words.text_indices, biased_logits)
        else:
            classes = biased_logits.argmax(1)
        if self.recall_bias == 1:
            return classes, compute_class_probabilities(logits, classes)
        outside_classes = np.full_like(classes, is_outside.argmax())
        return classes, 1 - compute_class_probabilities(logits, outside_classes)

    def find_batch_words(self, batch: Sequence[EncodedPassage], ids: Any) -> Words:
        """Return the words of `batch`, whose concatenated subword IDs are `ids`."""
        text_indices = np.repeat(np.arange(len(batch)), [encoded.length for encoded in batch])
        is_pretokenized = np.array([bool(encoded.passage.tokens) for encoded in batch])
        word_groups = []
        if is_pretokenized.any():
            word_ids = [
                encoding.word_ids if tokens else [None] * length
                for (_, tokens), length, encoding in batch
            ]
            word_groups.append(subwords.find_pretokenized_words(word_ids, text_indices))
        if not is_pretokenized.all():
            assert self._vocabulary
            offset_pairs = chain.from_iterable(map(attrgetter("subwords.offsets"), batch))
            offsets = flatten_to_array(offset_pairs, 2 * len(ids)).reshape(-1, 2)
            raw_text_words = subwords.find_raw_text_words(
                [remove_invisible_characters(encoded.passage.text)[0] for encoded in batch],
                ids=ids,
                # The subwords of pretokenized texts get the empty range (0, 0), and form no word.
                offsets=offsets * ~is_pretokenized[text_indices, None],
                text_indices=text_indices,
                vocabulary=self._vocabulary,
                merge_subwords=self.reads_words,
            )
            word_groups.append(raw_text_words)
        return word_groups[0] if len(word_groups) == 1 else subwords.merge_words(*word_groups)

    def _create_predictions(
        self,
        batch: Sequence[EncodedPassage],
        entity_rows: Iterable[tuple[int, int, int, int, float]],
    ) -> list[Prediction]:
        """Return one prediction for each text of `batch`. `entity_rows` is ordered by text."""
        predictions = [_EMPTY_PREDICTION] * len(batch)
        labels = self.labels
        current_index = -1
        for text_index, start, end, label_index, score in entity_rows:
            if text_index != current_index:
                current_index = text_index
                text, tokens = batch[text_index].passage
                source_offsets = () if tokens else remove_invisible_characters(text)[1]
                spans: list[Span] = []
                predictions[text_index] = Prediction(spans)
            if tokens:
                start = tokens[start].start
                end = tokens[end - 1].end
            else:
                start = source_offsets[start]
                end = source_offsets[end - 1] + 1
            spans.append(Span(start, end, text[start:end], labels[label_index], score))
        return predictions


def compute_max_subwords(config: Mapping[str, Any], tokenizer_max_length: int | None) -> int:
    """Return the lower of a checkpoint's usable position count and `tokenizer_max_length`."""
    position_count = config.get("max_position_embeddings") or config.get("n_positions") or 0
    model_type = config.get("model_type", "")
    if "roberta" in model_type or model_type in _POSITION_OFFSET_MODEL_TYPES:
        position_count -= (config.get("pad_token_id") or 0) + 1
    # A tokenizer without a limit reports a very large sentinel value.
    declared_limits = [
        int(limit) for limit in (position_count, tokenizer_max_length) if limit and 0 < limit < 1e8
    ]
    return min(declared_limits, default=DEFAULT_MAX_SUBWORDS)


def read_tokenizer_limit(directory: Path) -> int | None:
    """Return `model_max_length` from the tokenizer config in `directory`, if it is set."""
    path = directory / "tokenizer_config.json"
    return checkpoints.read_config(path).get("model_max_length") if path.is_file() else None
