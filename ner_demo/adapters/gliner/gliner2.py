"""`gliner2:` and its pin: Fastino's extractors, of the span or the boundary architecture."""

import re
import warnings
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from ...core.candidates import ZERO_SHOT_THRESHOLD, compute_score_floor
from ...core.prediction import Prediction
from ...extras import import_optional
from ...models import Pin
from ...text.passage import Passage
from ...text.words import Bounds, Word, build_span_from_words, tokenize_visible_text
from .. import checkpoints, patches
from ..base import Adapter, Backend, copy_adapter
from ..errors import LoadError, TooLongError, check_length
from ..settings import Settings
from ..torch_runtime import convert_to_half, prepare_for_inference, quiet_transformers, select_dtype
from .adapter import WORD_SPLITTING_DESCRIPTION, get_subword_limit

#: The library's decoder maximises the total score, so saved candidates couldn't be filtered to a
#: higher threshold. Greedy decoding is used instead.
_DECODING_DESCRIPTION = "all candidates (overlap_policy=allow), then greedily by score"


class Gliner2(Adapter):
    """Runs a GLiNER2 checkpoint on PyTorch."""

    backend = Backend("gliner2", 1, ("gliner2", "torch", "transformers", "tokenizers"))
    batch_budget = 768
    reads_words = True
    default_threshold = ZERO_SHOT_THRESHOLD

    def __init__(self, pin: Pin, settings: Settings) -> None:
        self._directory = checkpoints.locate_checkpoint(
            pin.checkpoint, settings.download, "gliner2"
        )
        if not (self._directory / "encoder_config" / "config.json").is_file():
            raise LoadError(f"{pin.target} isn't a GLiNER2 checkpoint. Try gliner: or hf:.")
        config = checkpoints.read_config(self._directory / "config.json")
        backbone_config = checkpoints.read_config(
            self._directory / "encoder_config" / "config.json"
        )
        subword_limit = get_subword_limit(backbone_config, config.get("max_len"))
        self.max_input_length = settings.apply_max_length(subword_limit)
        # The default is FP32: the library hides its logits, so an overflow would go undetected.
        self.dtype = select_dtype(
            replace(settings, dtype=settings.dtype or "float32"), backbone_config
        )
        self.identity = checkpoints.identify_checkpoint(pin.checkpoint, self._directory)
        self.identity |= {"words": WORD_SPLITTING_DESCRIPTION, "decoding": _DECODING_DESCRIPTION}
        self.overlap_policy = "nested" if settings.nested else "flat"
        self._candidate_threshold = compute_score_floor(settings.threshold)
        self._device = settings.device
        self._should_optimize = settings.optimize
        self._max_words = config.get("max_len")
        if config.get("architecture", "span") == "span":
            self.max_width = (config.get("span_head") or config).get("max_width", 8)

    def load(self) -> None:
        transformers = import_optional("transformers", "gliner2")
        with quiet_transformers(transformers), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            extractor = import_optional("gliner2", "gliner2").AutoExtractor
            self._model = extractor.from_pretrained(
                str(self._directory), word_splitter=_split_lines
            )
        prepare_for_inference(self._model.float(), self._device)
        if self._should_optimize:
            patches.optimize_encoder(self._model.encoder, patches.get_inference_patches(self.dtype))
        convert_to_half(self._model, str(self.dtype))

    def with_settings(self, settings: Settings) -> Adapter:
        threshold = compute_score_floor(settings.threshold)
        if threshold == self._candidate_threshold:
            return self
        variant = copy_adapter(self)
        variant._candidate_threshold = threshold
        return variant

    @cached_property
    def _library_splitter(self) -> Any:
        return import_optional(
            "gliner2.processing.word_splitter", "gliner2"
        ).WhitespaceTokenSplitter()

    def split_into_words(self, text: str) -> list[Word]:
        return tokenize_visible_text(text, self._find_word_offsets)

    def _find_word_offsets(self, text: str) -> Bounds:
        return [word[1:] for word in self._library_splitter(text)]

    def _get_input_words(self, passage: Passage) -> Sequence[Word]:
        return passage.tokens or self.split_into_words(passage.text)

    def measure_length(self, passage: Passage, labels: Sequence[str]) -> int:
        words = self._get_input_words(passage)
        if self._max_words and len(words) > self._max_words:
            raise TooLongError(len(words), self._max_words, "words")
        schema = self._model.create_schema().entities(list(labels))
        self._model.processor.change_mode(is_training=False)
        record = self._model.processor.transform_record(_join_as_lines(words), schema)
        return check_length(
            len(record.input_ids), self.max_input_length, "subwords with the label prompt"
        )

    def predict(self, passages: Sequence[Passage], labels: Sequence[str]) -> list[Prediction]:
        word_lists = list(map(self._get_input_words, passages))
        results = self._model.batch_extract_entities(
            list(map(_join_as_lines, word_lists)),
            list(labels),
            batch_size=len(word_lists),
            threshold=self._candidate_threshold,
            include_confidence=True,
            include_spans=True,
            overlap_policy="allow",
        )
        return [
            _convert_result(passage.text, words, result)
            for passage, words, result in zip(passages, word_lists, results, strict=True)
        ]


def _convert_result(text: str, words: Sequence[Word], result: dict[str, Any]) -> Prediction:
    """Convert the library's `result`, whose offsets refer to the joined `words`, to `text`."""
    line_starts = list(accumulate((len(word.text) + 1 for word in words), initial=0))
    spans = []
    for label, entities in result.get("entities", {}).items():
        for entity in entities:
            first_index = bisect_left(line_starts, entity["start"])
            stop_index = bisect_left(line_starts, entity["end"])
            # An entity may include the appended full stop, or consist only of it.
            if span_words := words[first_index:stop_index]:
                score = entity["confidence"]
                spans.append(
                    build_span_from_words(text, span_words[0], span_words[-1], label, score)
                )
    return Prediction(spans)


def _join_as_lines(words: Sequence[Word]) -> str:
    """Return `words` one per line, with the final full stop that the library expects."""
    lines = "\n".join(word.text.replace("\n", " ") for word in words)
    return lines if lines.endswith((".", "!", "?")) else lines + "\n."


def _split_lines(text: str, lower: bool = True) -> Iterator[tuple[str, int, int]]:
    """Yield each line of `text` with its offsets. It replaces the library's word splitter."""
    for line in re.finditer(r"[^\n]+", text):
        yield line[0].lower() if lower else line[0], *line.span()


create = Gliner2
