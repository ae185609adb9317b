"""Runs an adapter over texts in batches of similar length, isolating per-text failures."""

import contextlib
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from dataclasses import dataclass
from itertools import batched, compress
from typing import Any

from ..adapters.base import Adapter, EncodedPassage, StagedAdapter
from ..adapters.errors import (
    RunStoppedError,
    call_capturing_error,
    create_failure_prediction,
    is_out_of_memory,
)
from ..core.candidates import resolve_candidate_overlaps
from ..core.prediction import Prediction
from ..messages.errors import InputError, format_count, quote_value
from ..messages.progress import log_info
from ..text.passage import Passage
from ..text.words import classify_characters

#: A number of texts, or `auto` for as many as fit the adapter's budget.
BatchSize = int | str
#: Predictions by the index of their text.
Batch = dict[int, Prediction]

#: With at least this many batches, it is worth switching to `Adapter.for_bulk`.
_MIN_BULK_BATCH_COUNT = 24
#: After an interrupt, calls in flight get this long to finish before a message is logged.
_DRAIN_TIMEOUT_SECONDS = 0.2


def require_batch_size(batch_size: object) -> None:
    """Raise `InputError` unless `batch_size` is "auto" or a positive integer."""
    if batch_size != "auto" and not (type(batch_size) is int and batch_size >= 1):
        raise InputError(
            f'The batch size must be "auto" or at least 1, not {quote_value(batch_size)}.'
        )


def encode_all(
    adapter: Adapter, passages: Sequence[Passage], labels: Sequence[str]
) -> list[EncodedPassage | Exception | None]:
    """Return each passage encoded, or the error that prevents that, or None if it is blank."""
    has_content = [
        bool(text[:1].isalnum() or classify_characters(text).strip(" i")) for text, _ in passages
    ]
    try:
        encodings = iter(adapter.encode_passages(list(compress(passages, has_content)), labels))
    except Exception as error:
        if len(passages) == 1:
            return [error]
        return [encode_all(adapter, [passage], labels)[0] for passage in passages]
    return [next(encodings) if is_encoded else None for is_encoded in has_content]


def run_batches(
    adapter: Adapter,
    encodings: Sequence[EncodedPassage | Exception | None],
    labels: Sequence[str],
    batch_size: BatchSize,
) -> Iterator[Batch]:
    """Yield one prediction for each of `encodings`, a batch at a time, in any order."""
    runnable = {index: text for index, text in enumerate(encodings) if type(text) is EncodedPassage}
    if len(runnable) < len(encodings):
        yield {
            index: Prediction() if error is None else create_failure_prediction(error)
            for index, error in enumerate(encodings)
            if not isinstance(error, EncodedPassage)
        }
    job = _BatchJob(adapter, runnable, labels, batch_size)
    is_automatic = batch_size == "auto" and adapter.batch_budget
    if is_automatic and len(list(job.plan_batches())) >= _MIN_BULK_BATCH_COUNT:
        job.adapter = adapter.for_bulk()
    if job.adapter.max_concurrency > 1 and len(runnable) > 1:
        yield from _run_concurrently(
            job.run_batch, list(job.plan_batches()), job.adapter.max_concurrency
        )
    elif isinstance(job.adapter, StagedAdapter):
        yield from job.run_pipelined(job.adapter)
    else:
        yield from map(job.run_batch, job.plan_batches())


def resolve_overlaps(prediction: Prediction, decoding: str | None) -> Prediction:
    """Return `prediction` with overlaps resolved by score. A `decoding` of None keeps them."""
    if decoding is None or len(prediction.entities) < 2:
        return prediction
    return prediction._replace(
        entities=resolve_candidate_overlaps(prediction.entities, decoding == "nested")
    )


def predict_raw(adapter: Adapter, text: str, labels: Sequence[str]) -> Prediction:
    """Return the adapter's spans for `text`, with its own labels and before any threshold."""
    (batch,) = run_batches(adapter, encode_all(adapter, [Passage(text)], labels), labels, 1)
    return batch[0]


@dataclass
class _BatchJob:
    adapter: Adapter
    encodings: dict[int, EncodedPassage]
    labels: Sequence[str]
    batch_size: BatchSize

    def plan_batches(self) -> Iterator[list[int]]:
        """Yield the indices of texts of similar length. The budget may shrink between batches."""
        if not self.adapter.batch_budget:
            yield from ([index] for index in self.encodings)
            return
        lengths = {index: encoding.length for index, encoding in self.encodings.items()}
        sorted_indices = sorted(lengths, key=lengths.__getitem__)
        sorted_lengths = sorted(lengths.values())
        start = 0
        while start < len(sorted_indices):
            if isinstance(self.batch_size, int):
                text_count = self.batch_size
            else:
                text_count = self._count_fitting_texts(sorted_lengths, start)
            yield sorted_indices[start : start + text_count]
            start += text_count

    def _count_fitting_texts(self, sorted_lengths: list[int], start: int) -> int:
        """Return how many texts from `start` fit the budget, when padded to the longest."""

        def get_padded_size(text_count: int) -> int:
            return text_count * sorted_lengths[start + text_count - 1]

        text_counts = range(1, len(sorted_lengths) - start + 1)
        return max(1, bisect_right(text_counts, self.adapter.batch_budget, key=get_padded_size))

    def run_pipelined(self, adapter: StagedAdapter) -> Iterator[Batch]:
        """Start each batch before the previous one is decoded, so that a GPU never waits."""
        previous: tuple[list[int], Any] | None = None
        for indices in self.plan_batches():
            output = call_capturing_error(
                adapter.start_batch, self._get_encodings(indices), self.labels
            )
            if previous:
                yield self._decode_output(*previous)
            if not isinstance(output, Exception):
                output = call_capturing_error(adapter.fetch_output, output)
            previous = (indices, output)
        if previous:
            yield self._decode_output(*previous)

    def run_batch(self, indices: list[int]) -> Batch:
        adapter = self.adapter
        encodings = self._get_encodings(indices)

        def run_model() -> Any:
            if isinstance(adapter, StagedAdapter):
                return adapter.fetch_output(adapter.start_batch(encodings, self.labels))
            return adapter.predict([encoding.passage for encoding in encodings], self.labels)

        return self._decode_output(indices, call_capturing_error(run_model))

    def _get_encodings(self, indices: list[int]) -> list[EncodedPassage]:
        return list(map(self.encodings.__getitem__, indices))

    def _decode_output(self, indices: list[int], output: Any) -> Batch:
        predictions = output
        if isinstance(self.adapter, StagedAdapter) and not isinstance(output, Exception):
            encodings = self._get_encodings(indices)
            predictions = call_capturing_error(
                self.adapter.decode_output, encodings, output, self.labels
            )
        if isinstance(predictions, Exception):
            return self._retry_batch(predictions, indices)
        # A tagger's spans never share a word, although two words of a contraction can share
        # characters.
        if not self.adapter.decode:
            decoding = self.adapter.overlap_policy
            predictions = [resolve_overlaps(prediction, decoding) for prediction in predictions]
        return dict(zip(indices, predictions, strict=True))

    def _retry_batch(self, error: Exception, indices: list[int]) -> Batch:
        """Run a failed batch again in smaller ones.

        An out-of-memory `error` halves the batch, and the budget of later ones. After any other,
        the texts run one at a time, so that only the bad one fails.
        """
        if len(indices) == 1 or isinstance(error, RunStoppedError):
            return {indices[0]: create_failure_prediction(error)}
        retry_size = 1
        if is_out_of_memory(error):
            retry_size = (len(indices) + 1) // 2
            capacity = retry_size * self.encodings[indices[-1]].length
            self.adapter.batch_budget = min(self.adapter.batch_budget, capacity)
        error.__traceback__ = None  # Its frames hold the batch's tensors.
        predictions: Batch = {}
        for retry_indices in batched(indices, retry_size):
            predictions |= self.run_batch(list(retry_indices))
        return predictions


def _run_concurrently(
    run_batch: Callable[[list[int]], Batch], batches: list[list[int]], max_workers: int
) -> Iterator[Batch]:
    """Run up to `max_workers` batches at once, starting new ones only as results are consumed.

    `ThreadPoolExecutor` is unsuitable: Python joins its threads even after a second Ctrl-C.
    """
    import queue  # Imported late: start-up time matters.
    import threading

    results: queue.SimpleQueue[Batch | BaseException] = queue.SimpleQueue()
    pending_batches = deque(batches)
    running_count = 0

    def run_worker(indices: list[int]) -> None:
        try:
            results.put(run_batch(indices))
        except BaseException as error:
            results.put(error)

    finished_batch = None
    try:
        while True:
            while pending_batches and running_count < max_workers:
                arguments = [run_worker, pending_batches.popleft()]
                threading.Thread(target=copy_context().run, args=arguments, daemon=True).start()
                running_count += 1
            if finished_batch is not None:
                yield finished_batch
            if not running_count:
                return
            result = results.get()
            running_count -= 1
            if isinstance(result, BaseException):
                raise result
            finished_batch = result
    finally:  # Wait for calls in flight, so that paid replies reach the ledger.
        with contextlib.suppress(queue.Empty):
            while running_count:
                results.get(timeout=_DRAIN_TIMEOUT_SECONDS)
                running_count -= 1
        if running_count:
            calls = format_count(running_count, "call")
            log_info(f"Stopping after the {calls} under way. Ctrl-C abandons them.")
        for _ in range(running_count):
            results.get()
