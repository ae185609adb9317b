"""Runs a chunk of texts on an adapter in this process."""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..adapters.base import DEFAULT_CHUNK_SIZE, Adapter
from ..core.prediction import Prediction
from ..text.passage import Passage
from .batching import Batch, BatchSize, encode_all, run_batches
from .ordering import start_in_background


def should_read_ahead(adapter: Adapter, batch_size: BatchSize) -> bool:
    """Return whether the model is fast enough that the next chunk is tokenized while it runs."""
    return batch_size == "auto" and adapter.chunk_size > DEFAULT_CHUNK_SIZE


@dataclass(kw_only=True)
class LocalRunner:
    """The `Runner` of a model that isn't on Ray."""

    adapter: Adapter
    #: The labels in the model's spelling.
    labels: Sequence[str]
    batch_size: BatchSize
    uses_windows: bool
    #: Applies the caller's labels and the threshold to a prediction.
    postprocess: Callable[[Prediction], Prediction]
    #: Called with each batch's predictions before `postprocess`.
    inspect_batch: Callable[[Iterable[Prediction]], None]

    def __call__(self, passages: list[Passage]) -> Generator[Batch, None, None]:
        """Start encoding `passages`, and return the generator that runs them."""
        get_encoded: Callable[[], Any] = partial(encode_all, self.adapter, passages, self.labels)
        if should_read_ahead(self.adapter, self.batch_size) and len(passages) > DEFAULT_CHUNK_SIZE:
            get_encoded = start_in_background(get_encoded)
        return self._run_batches(passages, get_encoded)

    def _run_batches(
        self, passages: list[Passage], get_encoded: Callable[[], Any]
    ) -> Generator[Batch, None, None]:
        if self.uses_windows:
            from .windows import run_windows  # Imported late: start-up time matters.

            batches = run_windows(
                self.adapter, passages, get_encoded(), self.labels, self.batch_size
            )
        else:
            batches = run_batches(self.adapter, get_encoded(), self.labels, self.batch_size)
        for batch in batches:
            self.inspect_batch(batch.values())
            yield dict(zip(batch, map(self.postprocess, batch.values()), strict=True))
