"""`Model`, the public interface to every backend."""

import copy
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from ..adapters.base import Adapter
from ..adapters.errors import ExtractionError, LoadError, describe_error
from ..adapters.settings import AnswerSettings, Settings
from ..core.candidates import Threshold
from ..core.dataset import Document
from ..core.prediction import Prediction
from ..core.signature import compute_json_digest
from ..core.spans import Span
from ..messages.errors import InputError, format_count, format_list
from ..messages.option_names import format_option_names
from ..messages.progress import logger
from ..text.passage import Passage
from .batching import BatchSize, predict_raw, require_batch_size
from .labels import LabelRequest
from .local_runner import LocalRunner, should_read_ahead
from .pipeline import Input, Pipeline, Runner
from .store import Store, get_fingerprint
from .unused_labels import describe_unused_labels

#: The settings that can change once a model is loaded. The last two no longer matter then.
_ADJUSTABLE_SETTINGS = ("threshold", "windows", "words", "download", "model_encoding")


class Model:
    """A named-entity recognizer of any backend. `load_model` returns one.

    Attributes:
        name: The name that results show.
        adapter: The backend that runs it.
        settings: How it was loaded, and how it runs.
        source: The name that loads it, on another machine too. None for a Python object.
    """

    #: The number of copies that share the work.
    replica_count = 1
    #: What it runs on, if that isn't this process.
    placement: Mapping[str, Any] | None = None

    def __init__(
        self, name: str, adapter: Adapter, settings: Settings, source: str | None = None
    ) -> None:
        self.name = name
        self.adapter = adapter
        self.settings = settings
        self.source = source
        self._is_loaded = False
        self._has_warned_of_scores = False
        self._load_error: LoadError | None = None

    def __repr__(self) -> str:
        return f"Model({self.name!r}, labels: {format_list(self.labels) if self.labels else 'any'})"

    @property
    def labels(self) -> Sequence[str] | None:
        """The labels that it can produce, or None if it takes any."""
        return self.adapter.labels

    @property
    def threshold(self) -> Threshold | None:
        """The threshold of `settings`, or else the model's default. Most models have none."""
        if self.settings.threshold is None:
            return self.adapter.default_threshold
        return self.settings.threshold

    def pipe(
        self,
        texts: Iterable[Input],
        labels: Iterable[str] | LabelRequest | None = None,
        *,
        label_map: Mapping[str, str] | None = None,
        batch_size: BatchSize = "auto",
        store: Store | None = None,
        repetition: int = 0,
    ) -> Iterator[Prediction]:
        """Run the model lazily on a stream of texts.

        Args:
            texts: Any iterable, even an endless one. It is read in chunks of 2,048 (for each
                Ray worker), or of up to 16,384 for a very fast model. A `Document` gives its ID
                to the prediction, and its gold tokens to the model.
            labels: What to look for, in your spelling. By default the model's own.
            label_map: From the model's labels to yours, where no built-in alias connects them.
            batch_size: A number of texts, or `auto`. With 1 and one worker, nothing is read ahead.
            store: Holds the earlier records that may be reused, and takes the new ones.
            repetition: Which pass over the same texts this is.

        Returns:
            An iterator of one `Prediction` for each text, in order, whether it failed or not.

        Raises:
            InputError: An argument is invalid, or the model can produce none of `labels`.
        """
        if isinstance(texts, str | Document | Mapping) or not isinstance(texts, Iterable):
            raise InputError('Give the texts as a list, as in extract(["One text."], labels).')
        require_batch_size(batch_size)
        request = self.create_request(labels, label_map)

        def load_runner() -> Runner:
            self.load()
            return self._create_runner(request, batch_size, repetition)

        chunk_size = (
            1 if self.measures_latency(batch_size) else self.adapter.chunk_size * self.replica_count
        )
        pipeline = Pipeline(
            adapter=self.adapter,
            create_passage=self.create_passage,
            load_runner=load_runner,
            store=store or Store(),
            run_key=self.compute_run_key(request, batch_size) if store else None,
            repetition=repetition,
            chunk_size=chunk_size,
            copy_count=self.replica_count,
            reads_ahead=should_read_ahead(self.adapter, batch_size),
        )
        return pipeline.stream_predictions(texts)

    def extract(
        self,
        texts: Iterable[Input],
        labels: Iterable[str] | None = None,
        *,
        label_map: Mapping[str, str] | None = None,
        batch_size: BatchSize = "auto",
    ) -> list[list[Span]]:
        """Return the entities of each text.

        Args:
            texts: Strings or documents.
            labels: What to look for, in your spelling. By default the model's own.
            label_map: From the model's labels to yours, where no built-in alias connects them.
            batch_size: A number of texts, or `auto`.

        Returns:
            One list of spans for each text, in order.

        Raises:
            ExtractionError: The model failed on a text. `pipe` continues in that case.
        """
        request = self.create_request(labels, label_map)
        spans_by_text = []
        invalid_messages = []
        unused_counts: Counter[str] = Counter()
        for index, prediction in enumerate(self.pipe(texts, request, batch_size=batch_size)):
            if prediction.error is not None:
                raise ExtractionError(f"{self.name} failed on texts[{index}]: {prediction.error}")
            spans_by_text.append(list(prediction.entities))
            if prediction.unused_labels:
                unused_counts.update(prediction.unused_labels)
            for span in prediction.rejected:
                if span["reason"] != "label":
                    invalid_messages.append(f"texts[{index}]: {span['message']}")
        if unreachable := request.find_unreachable(self.labels):
            warnings.warn(f"{self.name} can't produce: {format_list(unreachable)}.", stacklevel=2)
        if unused_counts:
            warnings.warn(f"{self.name}: {describe_unused_labels(unused_counts)}", stacklevel=2)
        if invalid_messages:
            count = format_count(len(invalid_messages), "invalid span")
            warnings.warn(f"Left out {count} from {self.name}. {invalid_messages[0]}", stacklevel=2)
        return spans_by_text

    def load(self) -> None:
        """Load the weights now. Otherwise they are loaded when the first text needs them.

        Raises:
            InputError: The model can't be loaded on this machine.
        """
        if self._load_error:
            raise self._load_error
        if not self._is_loaded:
            try:
                self.adapter.load()
                self.adapter.run_self_test(partial(predict_raw, self.adapter))
            except Exception as error:
                self._load_error = LoadError(describe_error(error))
                raise self._load_error from error
            self._is_loaded = True

    def with_settings(self, **changes: Any) -> "Model":
        """Return this model with other settings.

        Args:
            **changes: A new `threshold`, `windows` or `words`.

        Returns:
            A model that shares the weights of this one.

        Raises:
            InputError: Another setting would change, which needs `load_model`.
        """
        changes = {
            name: value
            for name, value in changes.items()
            if value != getattr(self.settings, name, object())
        }
        if fixed := [name for name in changes if name not in _ADJUSTABLE_SETTINGS]:
            raise InputError(
                f"{self.name} is already open, so its {format_list(fixed)} setting can't change. "
                "Give that to load_model instead."
            )
        if not changes:
            return self
        variant = copy.copy(self)
        variant.settings = replace(self.settings, **changes)
        variant.adapter = self.adapter.with_settings(variant.settings)
        return variant

    def with_overlaps(self) -> "Model":
        """Return a variant that keeps overlapping spans above the threshold, as masking needs."""
        variant = copy.copy(self)
        variant.adapter = self.adapter.with_overlaps()
        return variant

    # The methods below are for the library's own use.

    def exclude_examples(self, documents: Iterable[Document]) -> "Model":
        """Return a variant with no few-shot example among `documents`."""
        adapter = self.adapter.without_examples_in(document.text for document in documents)
        if adapter is self.adapter:
            return self
        variant = copy.copy(self)
        variant.adapter = adapter
        return variant

    def create_request(
        self,
        labels: Iterable[str] | LabelRequest | None,
        label_map: Mapping[str, str] | None = None,
    ) -> LabelRequest:
        """Return the request for `labels`, or raise if the model can produce none of them."""
        if not isinstance(labels, LabelRequest):
            labels = LabelRequest.from_labels(
                self.labels or () if labels is None else labels, label_map
            )
        labels.get_model_labels(self.name, self.labels)
        return labels

    def create_passage(self, item: Input) -> Passage:
        """Return the model's input for `item`, with the gold tokens if it uses them."""
        if isinstance(item, str):
            return Passage(item)
        if isinstance(item, Passage):
            return item
        has_tokens = item.tokenized or item.tokens
        if has_tokens and self.adapter.reads_words and self.settings.words == "gold":
            return Passage.from_document(item)
        return Passage(item.text)

    def get_answer_settings(self) -> AnswerSettings:
        """Return the settings that affect the predictions, with the model's defaults filled in."""
        threshold = self.threshold
        return AnswerSettings(
            threshold=dict(threshold) if isinstance(threshold, Mapping) else threshold,
            device=self.settings.device,
            nested=self.settings.nested,
            windows=self.settings.windows,
            words=self.settings.words,
            decode=self.adapter.decode,
            optimize=self.settings.optimize,
            dtype=self.adapter.dtype,
            max_length=self.settings.max_length,
        )

    def compute_run_key(self, request: LabelRequest, batch_size: BatchSize) -> str:
        """Return a hash of everything that affects a record, apart from its text."""
        labels = [
            list(request.prompts.items()),
            dict(request.label_map),
            dict(request.unrequested_prompts),
        ]
        if fallbacks := request.find_fallbacks(self.labels):
            labels.append(fallbacks)
        batches = batch_size if self.adapter.is_batch_dependent else None
        return compute_json_digest(
            [get_fingerprint(self.adapter), asdict(self.get_answer_settings()), labels, batches]
        )

    def measures_latency(self, batch_size: BatchSize) -> bool:
        """Return whether a prediction's `seconds` are one text's latency."""
        return batch_size == 1 and self.adapter.max_concurrency == self.replica_count == 1

    def _create_runner(
        self, request: LabelRequest, batch_size: BatchSize, repetition: int
    ) -> Runner:
        """Return the function that runs a chunk of texts. `_RemoteModel` overrides it for Ray."""
        adapter = self.adapter.for_repetition(repetition)
        model_labels = request.get_model_labels(self.name, self.labels)
        if adapter.predicts_all_labels and self.labels:
            model_labels = list(self.labels)
        return LocalRunner(
            adapter=adapter,
            labels=model_labels,
            batch_size=batch_size,
            uses_windows=self.settings.windows,
            postprocess=request.create_postprocessor(
                self.labels, self.threshold, adapter.default_threshold
            ),
            inspect_batch=self._warn_if_unscored,
        )

    def _warn_if_unscored(self, predictions: Iterable[Prediction]) -> None:
        if not self.settings.threshold or self._has_warned_of_scores:
            return
        spans = (span for prediction in predictions for span in prediction.entities)
        if any(span.score is None for span in spans):
            self._has_warned_of_scores = True
            message = "%s has spans without a score. `--threshold` doesn't apply, so they are kept."
            logger.warning(format_option_names(message), self.name)
