"""The loop behind `Model.pipe`: read a chunk, reuse stored records, run the rest, keep order."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..adapters.base import Adapter
from ..core.dataset import Document
from ..core.prediction import Prediction
from ..messages.progress import log_info
from ..text.passage import Passage
from .batching import Batch
from .ordering import prefetch_items, restore_order, split_into_chunks
from .store import Store, compute_record_key

#: A text, a document with its ID and tokens, or the part of one that a model is given.
Input = str | Document | Passage

#: Takes a chunk of texts, and yields batches of predictions by index, in any order.
Runner = Callable[[list[Passage]], Generator[Batch, None, None]]


class _Chunk(NamedTuple):
    inputs: list[Input]
    #: Each input's record key, if records are stored.
    keys: list[str | None]
    #: The stored records that are reused, by their input's index.
    reused: dict[int, Prediction]
    #: The indices of the other inputs. The indices in `batches` refer to this list.
    pending_indices: list[int]
    batches: Generator[Batch, None, None]


@dataclass(kw_only=True)
class Pipeline:
    """One call of `Model.pipe`."""

    adapter: Adapter
    create_passage: Callable[[Input], Passage]
    #: Loads the model. It is called only once a text has no reusable record.
    load_runner: Callable[[], Runner]
    store: Store
    #: None if the caller stores no records, so that no keys are computed.
    run_key: str | None
    repetition: int
    chunk_size: int
    #: The number of model copies that share each chunk.
    copy_count: int
    reads_ahead: bool

    def stream_predictions(self, texts: Iterable[Input]) -> Iterator[Prediction]:
        """Yield one prediction for each of `texts`, in order."""
        chunks = self._iterate_chunks(texts)
        if self.reads_ahead:
            chunks = prefetch_items(chunks)
        with self.adapter.billing.record_to(self.store.ledger):
            for chunk in chunks:
                with contextlib.closing(chunk.batches):
                    yield from restore_order(chunk.reused, self._store_batches(chunk))

    def _iterate_chunks(self, texts: Iterable[Input]) -> Iterator[_Chunk]:
        runner: Runner | None = None
        for inputs in split_into_chunks(texts, self.chunk_size, self.copy_count):
            passages = list(map(self.create_passage, inputs))
            keys = [
                self.run_key and compute_record_key(self.run_key, passage) for passage in passages
            ]
            reused = self._find_reusable(inputs, keys)
            pending_indices = [index for index in range(len(inputs)) if index not in reused]
            pending_passages = [passages[index] for index in pending_indices]
            if not pending_passages:
                yield _Chunk(inputs, keys, reused, [], (batch for batch in list[Batch]()))
                continue
            texts_to_run = [passage.text for passage in pending_passages]
            cost_notice = self.adapter.billing.authorize_job(texts_to_run)
            if runner is None:
                if cost_notice:
                    log_info(cost_notice)
                runner = self.load_runner()
            yield _Chunk(inputs, keys, reused, pending_indices, runner(pending_passages))

    def _find_reusable(self, inputs: list[Input], keys: list[str | None]) -> dict[int, Prediction]:
        if not self.store.has_records:
            return {}
        reused = {}
        for index, (item, key) in enumerate(zip(inputs, keys, strict=True)):
            query = create_query(item, self.repetition, key)
            if record := self.store.find_reusable(query, self.adapter.has_complete_identity):
                reused[index] = record
        if reused:
            self.store.add_records(list(reused.values()))
        return reused

    def _store_batches(self, chunk: _Chunk) -> Iterator[Batch]:
        """Add each prediction's document ID, text, key and timing, and pass it to the store."""
        start_time = time.perf_counter()
        inputs, keys, _, pending_indices, batches = chunk
        repetition = self.repetition
        for batch in batches:
            mean_seconds = (time.perf_counter() - start_time) / len(batch)
            records = {}
            for pending_index, result in batch.items():
                index = pending_indices[pending_index]
                seconds = mean_seconds
                entities, status, error, _, _, _, candidates, rejected, usage, windows, *_ = result
                # A reply that was paid for earlier counts with its original latency.
                if usage and usage.get("reused"):
                    seconds = usage["seconds"] / self.adapter.max_concurrency
                document_id, text, meta = _unpack_input(inputs[index])
                # This runs for every text, and `_replace` takes three times as long.
                records[index] = Prediction(
                    entities, status, error, document_id, text, repetition, candidates,
                    rejected, usage, windows, seconds, keys[index], False, meta,
                    result.unused_labels,
                )  # fmt: skip
            self.store.add_records(list(records.values()))
            yield records
            # The time that the store and the caller take isn't the model's.
            start_time = time.perf_counter()


def create_query(item: Input, repetition: int, key: str | None) -> Prediction:
    """Return the prediction without spans by which a store looks up the record of `item`."""
    document_id, text, meta = _unpack_input(item)
    return Prediction(document_id=document_id, text=text, repetition=repetition, key=key, meta=meta)


def _unpack_input(item: Input) -> tuple[str | None, str, Mapping[str, Any] | None]:
    """Return the document ID, the text and the `meta` of `item`."""
    if isinstance(item, str):
        return None, item, None
    if isinstance(item, Document):
        return item.document_id, item.text, item.meta or None
    return None, item.text, None
