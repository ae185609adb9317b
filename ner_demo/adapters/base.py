"""The interface that every backend implements. Only `Model` runs it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..core.prediction import Prediction
from ..text.passage import Passage
from ..text.words import Word
from .billing import Billing
from .errors import call_capturing_error, check_length
from .settings import Settings

#: Runs an adapter on one text, with no label mapping and no threshold.
RawPredictor = Callable[[str, Sequence[str]], Prediction]


class Backend(NamedTuple):
    """The code that determines an adapter's predictions. Every field is part of the record key."""

    name: str
    #: Increment on any change that can alter a prediction, so that stored records aren't reused.
    version: int
    #: The distributions whose versions can affect a prediction.
    libraries: tuple[str, ...] = ()


class EncodedPassage(NamedTuple):
    """A passage that is within the model's length limit, and is ready for batching."""

    passage: Passage
    #: The length that `measure_length` returns.
    length: int
    #: The tokenizer's output, in an adapter-specific type.
    subwords: Any = None


#: The number of texts that `Model.pipe` reads at a time, unless an adapter requests more.
DEFAULT_CHUNK_SIZE = 2_048
_MAX_CPU_BATCH_SUBWORDS = 8_192
_MAX_GPU_BATCH_SUBWORDS = 32_768
_BERT_BASE_HIDDEN_SIZE = 768


class Adapter(ABC):
    """One backend. Construction is cheap, and `load` does the slow work."""

    backend: Backend
    #: Identifies the model, for example by its checkpoint's revision. Part of the record key.
    identity: Mapping[str, Any]
    #: False if the predictions can change while `identity` doesn't, as with a user's code.
    has_complete_identity = True
    #: The labels that the model can produce, or None if it accepts any label as a prompt.
    labels: Sequence[str] | None = None
    #: True if `labels` in `predict` only filters the spans. The caller then passes all the model's
    #: labels, so that the spans with unrequested labels can be counted.
    predicts_all_labels = False
    #: The maximum input length, if any: in tokens, or in characters if there is no tokenizer.
    max_input_length: int | None = None
    #: The maximum size of a `--batch-size auto` batch, in units of `measure_length` and including
    #: padding. 0 means one text per call, regardless of the batch size.
    batch_budget = 384
    #: The number of texts to read at a time. A model whose throughput is limited by the host sets
    #: it above `DEFAULT_CHUNK_SIZE`. The next chunk is then tokenized while the model runs.
    chunk_size = DEFAULT_CHUNK_SIZE
    #: The data type of the computation, if it is configurable.
    dtype: str | None = None
    #: Whether a text's prediction depends on the other texts in its batch, as with dynamic INT8.
    is_batch_dependent = False
    #: The maximum number of concurrent `predict` calls.
    max_concurrency = 1
    #: False if the adapter only waits for a server, so that more replicas wouldn't be faster.
    is_compute_bound = True
    #: False to skip the warm-up calls before timing, as for a paid model.
    needs_warmup = True
    #: How overlapping spans are resolved by score: "flat" or "nested". None keeps all spans.
    overlap_policy: str | None = None
    #: The maximum number of words in a span, if any.
    max_width: int | None = None
    #: Whether the model's input is words, in which case it receives the gold tokens.
    reads_words = False
    #: The threshold that applies unless the user sets one.
    default_threshold: float | None = None
    #: The tag decoding algorithm of a token classifier: "argmax" or "viterbi".
    decode: str | None = None
    #: Authorizes and records the spending of a paid model. The default is for a free model.
    billing = Billing()

    @abstractmethod
    def predict(self, passages: Sequence[Passage], labels: Sequence[str]) -> list[Prediction]:
        """Return all spans found in each passage. No passage is blank or over the length limit."""

    def encode_passages(
        self, passages: Sequence[Passage], labels: Sequence[str]
    ) -> list[EncodedPassage | Exception]:
        """Return each passage's `EncodedPassage`, or the exception that prevents running it."""

        def encode_passage(passage: Passage) -> EncodedPassage:
            return EncodedPassage(passage, self.measure_length(passage, labels))

        return [call_capturing_error(encode_passage, passage) for passage in passages]

    def load(self) -> None:  # noqa: B027
        """Load the model into memory."""

    def run_self_test(self, predict_raw: RawPredictor) -> None:  # noqa: B027
        """Raise `LoadError` if the loaded model doesn't work on this machine."""

    def measure_length(self, passage: Passage, labels: Sequence[str]) -> int:
        """Return the length in tokens of `passage` with its label prompt.

        Without a tokenizer, the length is an estimate and `max_input_length` counts characters.

        Raises:
            TooLongError: The passage exceeds `max_input_length`.
        """
        return check_length(len(passage.text), self.max_input_length, "characters") // 16 + 1

    def split_into_words(self, text: str) -> list[Word] | None:
        """Return the model's words for raw `text`, or None if they are unknown before loading."""
        return None

    def find_segment_starts(self, text: str) -> list[int] | None:
        """Return the start offset of each segment of `text`, or None if it isn't segmented."""
        return None

    # The next five methods return the adapter itself, or a shallow copy that shares its weights.

    def with_settings(self, settings: Settings) -> "Adapter":
        """Return a variant for `settings`, whose threshold, windows or word source may differ."""
        return self

    def with_overlaps(self) -> "Adapter":
        """Return a variant that keeps overlapping spans instead of resolving them."""
        variant = copy_adapter(self)
        variant.overlap_policy = None
        return variant

    def for_bulk(self) -> "Adapter":
        """Return a variant that gives the same predictions, and is faster on many batches."""
        return self

    def for_repetition(self, number: int) -> "Adapter":
        """Return a variant for repetition `number`, which reuses no other one's LLM replies."""
        return self

    def without_examples_in(self, texts: Iterable[str]) -> "Adapter":
        """Return a variant whose few-shot examples exclude `texts`."""
        return self

    def estimate_cost(
        self, passages: Sequence[Passage], labels: Sequence[str]
    ) -> tuple[float, float] | None:
        """Return the expected and maximum cost in US dollars, or None if the price is unknown."""
        return 0.0, 0.0


def copy_adapter[AdapterT: Adapter](adapter: AdapterT, **attributes: Any) -> AdapterT:
    """Return a shallow copy of `adapter`, which shares its weights, with `attributes` replaced."""
    adapter_copy = copy.copy(adapter)
    vars(adapter_copy).update(attributes)
    return adapter_copy


class StagedAdapter(Adapter):
    """An adapter that processes a batch in four stages.

    The stages are `encode_passages`, `start_batch`, `fetch_output` and `decode_output`.
    Each text is tokenized once, and the host can work while a GPU runs the model.
    """

    @abstractmethod
    def start_batch(self, batch: Sequence[EncodedPassage], labels: Sequence[str]) -> Any:
        """Start the model on `batch`. On a GPU, this returns before the computation finishes."""

    def fetch_output(self, pending: Any) -> Any:
        """Wait for `pending`, the result of `start_batch`, and return the output in host memory."""
        return pending

    @abstractmethod
    def decode_output(
        self, batch: Sequence[EncodedPassage], output: Any, labels: Sequence[str]
    ) -> list[Prediction]:
        """Decode `output` into one prediction for each text of `batch`."""

    def predict(self, passages: Sequence[Passage], labels: Sequence[str]) -> list[Prediction]:
        batch = self.encode_or_raise(passages, labels)
        output = self.fetch_output(self.start_batch(batch, labels))
        return self.decode_output(batch, output, labels)

    def measure_length(self, passage: Passage, labels: Sequence[str]) -> int:
        return self.encode_or_raise([passage], labels)[0].length

    def encode_or_raise(
        self, passages: Sequence[Passage], labels: Sequence[str]
    ) -> list[EncodedPassage]:
        """Return the result of `encode_passages`, but raise the first exception in it."""
        batch = []
        for result in self.encode_passages(passages, labels):
            if isinstance(result, Exception):
                raise result
            batch.append(result)
        return batch

    def configure_batching(
        self, config: Mapping[str, Any], device: str, bert_base_budget: int
    ) -> None:
        """Set `batch_budget` and `chunk_size` from the hidden size in `config`.

        A CPU is fastest while a batch fits in its cache, so a smaller model gets a larger budget.
        `bert_base_budget` is the CPU budget for BERT-base. A GPU needs far larger batches.
        """
        base_size = _BERT_BASE_HIDDEN_SIZE
        hidden_size = (
            config.get("hidden_size") or config.get("dim") or config.get("d_model") or base_size
        )
        if device.startswith("cpu"):
            scaled_budget = bert_base_budget * max(base_size, hidden_size) // hidden_size
            self.batch_budget = min(_MAX_CPU_BATCH_SUBWORDS, scaled_budget)
        else:
            self.batch_budget = _MAX_GPU_BATCH_SUBWORDS * base_size // max(base_size, hidden_size)
        if self.batch_budget >= _MAX_CPU_BATCH_SUBWORDS:
            self.chunk_size = self.batch_budget // 2
