"""`gliner:` and its pins: a span model that takes label names as its prompt."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import compress, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from ...core.candidates import ZERO_SHOT_THRESHOLD, compute_score_floor
from ...core.prediction import Prediction
from ...core.spans import Span
from ...extras import import_optional
from ...models import Pin
from ...text.passage import Passage
from ...text.words import Bounds, Word, classify_characters, tokenize_visible_text
from .. import patches
from ..base import Adapter, Backend, EncodedPassage, StagedAdapter, copy_adapter
from ..classifier.token_classifier import compute_max_subwords
from ..errors import ExtractionError, TooLongError
from ..settings import Settings
from ..torch_runtime import HALF_DTYPES, convert_to_half, prepare_for_inference, select_dtype, torch
from .files import GlinerFiles
from .inputs import Collator, TokenizedText

#: The version of this module's text-to-span code. It is part of the record key.
VERSION = 2
#: Part of the model's identity, because the splitting differs from the library's on such text.
WORD_SPLITTING_DESCRIPTION = (
    "the model's own; invisible characters hidden, accents joined, unspaced scripts cut"
)
#: The pattern of the library's default word splitter, copied here to avoid importing torch.
_WORD_PATTERN = re.compile(r"\w+(?:[-_]\w+)*|\S")
#: The character classes that change those words: invisible, combining mark and unspaced letter.
_SPECIAL_CLASS_PATTERN = re.compile("[imu]")
#: Attention's memory is quadratic, so very long words are rejected. Real text is far below this.
_MAX_RELATIVE_POSITION_SUBWORDS = 4_096

#: A candidate span's text index, first word index, last word index, label and score.
_Candidate = tuple[int, int, int, str, float]


class _PendingBatch(NamedTuple):
    #: The indices of the batch's texts that have words. Only those are in `inputs`.
    text_indices: list[int]
    inputs: dict[str, Any]
    labels: Sequence[str]
    output: Any


class GlinerBase(StagedAdapter):
    """The base class of GLiNER adapters, independent of the runtime.

    When it loads, a subclass calls `attach_model` with the library's model.
    """

    backend = Backend("gliner", VERSION, ("gliner", "torch", "transformers", "tokenizers"))
    reads_words = True
    default_threshold = ZERO_SHOT_THRESHOLD

    def __init__(self, config: Mapping[str, Any], settings: Settings) -> None:
        self.config = config
        self.overlap_policy = "nested" if settings.nested else "flat"
        #: Spans that score above this are returned as candidates.
        self.candidate_threshold = compute_score_floor(settings.threshold)
        self._should_optimize = settings.optimize
        self.max_words = int(config.get("max_len", 384))
        subword_limit = get_subword_limit(get_backbone_config(config), self.max_words)
        self.max_input_length: int = settings.apply_max_length(subword_limit)
        if config.get("span_mode") != "token_level":
            self.max_width = int(config.get("max_width", 12))

    def attach_model(self, model: Any) -> None:
        """Set the library's `model`, and patch its word splitter and its decoder."""
        self.library = model
        self._collator = Collator(model, is_bi_encoder=bool(self.config.get("labels_encoder")))
        self.max_input_length = min(
            self.max_input_length, model.data_processor.transformer_tokenizer.model_max_length
        )
        patches.set_gliner_word_splitter(model, lambda text: self.get_input_words(Passage(text)))
        if self._should_optimize:
            patches.optimize_gliner_decoder(model)
            self._collator.vectorize_if_equivalent()

    def with_settings(self, settings: Settings) -> Adapter:
        threshold = compute_score_floor(settings.threshold)
        if threshold == self.candidate_threshold:
            return self
        variant = copy_adapter(self)
        variant.candidate_threshold = threshold
        return variant

    @cached_property
    def _word_splitter(self) -> Callable[[str], Bounds]:
        splitter_type = self.config.get("words_splitter_type", "whitespace")
        if splitter_type == "whitespace":
            return lambda text: [match.span() for match in _WORD_PATTERN.finditer(text)]
        splitter = import_optional("gliner.data_processing", "gliner").WordsSplitter(splitter_type)
        return lambda text: [(start, end) for _, start, end in splitter(text)]

    def split_into_words(self, text: str) -> list[Word]:
        return tokenize_visible_text(text, self._word_splitter)

    def count_subwords(self, word: str) -> int:
        """Return the number of subwords in `word`."""
        return len(self._collator.tokenize_words([[word]])[0][0])

    def get_input_words(self, passage: Passage) -> list[Word]:
        """Return the words of `passage` that the model receives.

        A word without subwords is omitted, because it would shift every later span.
        """
        words = passage.tokens or self.split_into_words(passage.text)
        (ids_by_word,) = self._collator.tokenize_words([[word.text for word in words]])
        return list(compress(words, ids_by_word))

    def compute_text_capacity(self, labels: Sequence[str]) -> int:
        """Return the number of text subwords that always fit with the prompt for `labels`."""
        return min(self.max_words, self.max_input_length - self._collator.get_prompt(labels).length)

    def encode_passages(
        self, passages: Sequence[Passage], labels: Sequence[str]
    ) -> list[EncodedPassage | Exception]:
        prompt_length = self._collator.get_prompt(labels).length
        word_lists = list(map(self._get_word_texts, passages))
        id_lists = self._collator.tokenize_words(word_lists)
        results: list[EncodedPassage | Exception] = []
        for passage, words, ids_by_word in zip(passages, word_lists, id_lists, strict=True):
            has_all_words = all(ids_by_word)
            if not has_all_words:
                words = list(compress(words, ids_by_word))
                ids_by_word = list(filter(None, ids_by_word))
            if len(words) > self.max_words:
                results.append(TooLongError(len(words), self.max_words, "words"))
            elif (length := prompt_length + sum(map(len, ids_by_word))) > self.max_input_length:
                results.append(
                    TooLongError(length, self.max_input_length, "subwords with the label prompt")
                )
            else:
                tokenized_text = TokenizedText(words, ids_by_word, has_all_words)
                results.append(EncodedPassage(passage, length, tokenized_text))
        return results

    def _get_word_texts(self, passage: Passage) -> list[str]:
        if self._has_default_words(passage):  # The fast path creates no `Word` objects.
            return _WORD_PATTERN.findall(passage.text)
        return [word.text for word in self.get_input_words(passage)]

    def _has_default_words(self, passage: Passage) -> bool:
        """Return whether the words of `passage` are exactly the matches of `_WORD_PATTERN`."""
        text, tokens = passage
        if tokens or self.config.get("words_splitter_type", "whitespace") != "whitespace":
            return False
        is_printable_ascii = text.isascii() and text.isprintable()
        return is_printable_ascii or not _SPECIAL_CLASS_PATTERN.search(classify_characters(text))

    def _collate_batch(
        self, batch: Sequence[EncodedPassage], labels: Sequence[str]
    ) -> dict[str, Any]:
        return self._collator([encoded.subwords for encoded in batch], labels)

    def build_onnx_inputs(self, text: str, labels: Sequence[str]) -> dict[str, Any]:
        """Return the ONNX graph's inputs for `text`, plus other arrays that the graph ignores."""
        inputs = self._collate_batch(self.encode_or_raise([Passage(text)], labels), labels)
        if self.config.get("labels_encoder"):
            inputs |= self._tokenize_labels(labels)
        return {name: value.numpy() for name, value in inputs.items() if hasattr(value, "numpy")}

    def compute_raw_scores(self, text: str, labels: Sequence[str]) -> list[float]:
        """Return the flattened logits for `text`."""
        inputs = self._collate_batch(self.encode_or_raise([Passage(text)], labels), labels)
        return list(self._run_model(self.library, inputs, labels)[0].ravel().tolist())

    def _run_model(self, model: Any, inputs: dict[str, Any], labels: Sequence[str]) -> Any:
        if self.config.get("labels_encoder"):
            inputs = inputs | self._get_label_inputs(model, labels)
        return model.run_batch(inputs, threshold=self.candidate_threshold)

    def _get_label_inputs(self, model: Any, labels: Sequence[str]) -> dict[str, Any]:
        """Return the inputs that represent `labels` for a bi-encoder."""
        return self._tokenize_labels(labels)

    def _tokenize_labels(self, labels: Sequence[str]) -> dict[str, Any]:
        tokenizer = self.library.data_processor.labels_tokenizer
        encoding = tokenizer(list(labels), return_tensors="pt", padding=True)
        return {f"labels_{name}": encoding[name] for name in ("input_ids", "attention_mask")}

    def start_batch(self, batch: Sequence[EncodedPassage], labels: Sequence[str]) -> Any:
        text_indices = [index for index, encoded in enumerate(batch) if encoded.subwords.words]
        if not text_indices:
            return _PendingBatch([], {}, labels, None)
        inputs = self._collate_batch([batch[index] for index in text_indices], labels)
        output = self._run_model(self.library, inputs, labels)
        return _PendingBatch(text_indices, inputs, labels, output)

    def fetch_output(self, pending: _PendingBatch) -> list[_Candidate]:
        """Return the batch's candidate spans, ordered by text."""
        text_indices, inputs, labels, output = pending
        if not text_indices:
            return []
        logits = torch.as_tensor(output[0])
        if not logits.isfinite().all():
            output = self._rerun_in_fp32(inputs, labels)
            logits = torch.as_tensor(output[0])
        if not self._collator.is_vectorized or self.max_width is None:
            spans_by_text = self.library.decode_batch(
                output,
                inputs,
                self.candidate_threshold,
                # These two have no effect once the library's decoder is patched.
                flat_ner=self.overlap_policy == "flat",
                multi_label=self.overlap_policy is None,
            )
            return [
                (text_index, span.start, span.end, span.entity_type, span.score)
                for text_index, spans in zip(text_indices, spans_by_text, strict=True)
                for span in spans
            ]
        # Only the candidates are copied from the device.
        scores = logits.float().sigmoid()
        is_in_text = inputs["span_mask"].to(scores.device).view(*scores.shape[:3], 1)
        indices = ((scores > self.candidate_threshold) & is_in_text).nonzero(as_tuple=True)
        columns = (column.tolist() for column in (*indices, scores[indices]))
        return [
            (text_indices[row], first_word, first_word + width, labels[label_index], score)
            for row, first_word, width, label_index, score in zip(*columns, strict=True)
        ]

    def _rerun_in_fp32(self, inputs: dict[str, Any], labels: Sequence[str]) -> Any:
        """Return the FP32 output for a batch with non-finite logits, or raise if there is none."""
        raise ExtractionError("The model's output isn't a number. Its weights may be damaged.")

    def decode_output(
        self, batch: Sequence[EncodedPassage], output: Any, labels: Sequence[str]
    ) -> list[Prediction]:
        predictions = [Prediction()] * len(batch)
        for text_index, candidates in groupby(output, itemgetter(0)):
            passage, _, tokenized_text = batch[text_index]
            text = passage.text
            if tokenized_text.has_all_words and self._has_default_words(passage):
                word_offsets = list(map(re.Match.span, _WORD_PATTERN.finditer(text)))
            else:
                word_offsets = [word[1:] for word in self.get_input_words(passage)]
            spans = []
            for _, first_word, last_word, label, score in candidates:
                start = word_offsets[first_word][0]
                end = word_offsets[last_word][1]
                spans.append(Span(start, end, text[start:end], label, score))
            predictions[text_index] = Prediction(spans)
        return predictions


class Gliner(GlinerBase):
    """Runs a GLiNER checkpoint on PyTorch."""

    def __init__(self, pin: Pin, settings: Settings) -> None:
        self.files = GlinerFiles(pin, settings.download)
        super().__init__(self.files.resolved_config, settings)
        self.identity = self.files.identity | {"words": WORD_SPLITTING_DESCRIPTION}
        self.default_threshold = self.files.read_tuned_threshold() or ZERO_SHOT_THRESHOLD
        self._device = settings.device
        backbone_config = get_backbone_config(self.config)
        self.dtype: str = select_dtype(settings, backbone_config)
        self._get_label_embeddings = lru_cache(8)(self._encode_labels)
        self.configure_batching(backbone_config, settings.device, bert_base_budget=768)

    def load(self) -> None:
        self.attach_model(self._load_for_inference(self.dtype))
        convert_to_half(self.library, self.dtype)  # The patches have been verified in FP32.

    def _load_for_inference(self, dtype: str) -> Any:
        """Return the FP32 model on its device, with the patches that suit `dtype`."""
        model = self.files.build_model()
        prepare_for_inference(model, self._device)
        if self._should_optimize:
            patches.optimize_gliner(model, patches.get_inference_patches(dtype))
        return model

    @cached_property
    def _fp32_model(self) -> Any:
        return self._load_for_inference("float32")

    def _rerun_in_fp32(self, inputs: dict[str, Any], labels: Sequence[str]) -> Any:
        if self.dtype in HALF_DTYPES:
            output = self._run_model(self._fp32_model, inputs, labels)
            if output[0].isfinite().all():
                return output
        return super()._rerun_in_fp32(inputs, labels)

    def _get_label_inputs(self, model: Any, labels: Sequence[str]) -> dict[str, Any]:
        return {"labels_embeds": self._get_label_embeddings(model, tuple(labels))}

    def _encode_labels(self, model: Any, labels: tuple[str, ...]) -> Any:
        tensors = (tensor.to(self._device) for tensor in self._tokenize_labels(labels).values())
        return model.model.token_rep_layer.encode_labels(*tensors)


def get_subword_limit(backbone_config: Mapping[str, Any], max_words: int | None) -> int:
    """Return the maximum number of subwords in a span model's input, including its label prompt.

    With only relative positions, as in DeBERTa-v3, the library limits nothing but `max_words`.
    """
    has_absolute_positions = backbone_config.get("position_biased_input", True)
    if backbone_config.get("relative_attention") and not has_absolute_positions and max_words:
        return max(_MAX_RELATIVE_POSITION_SUBWORDS, 2 * max_words)
    return compute_max_subwords(backbone_config, None)


def get_backbone_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the config of the transformer inside the GLiNER `config`."""
    return config.get("decoder_config") or config.get("encoder_config") or {}


create = Gliner
