"""Buffers finished predictions until those of all earlier texts have been written."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.prediction import Prediction
from ...inference.store import Store
from ...io.atomic import open_atomically
from ...io.serialize import encode_json_line


@dataclass(kw_only=True)
class PendingStore(Store):
    """The finished predictions that `extract` hasn't written yet.

    Texts run in order of length, so most of a chunk can finish before its first text is written.
    """

    #: By `document_id` and `key`. It never holds more texts than `Model.pipe` buffers.
    predictions: dict[tuple[str | None, str | None], Prediction] = field(default_factory=dict)

    @property
    def has_records(self) -> bool:
        return bool(self.predictions)

    def find_record(self, query: Prediction) -> Prediction | None:
        return self.predictions.get((query.document_id, query.key))

    def add_records(self, predictions: Sequence[Prediction]) -> None:
        super().add_records(predictions)
        for prediction in predictions:
            self.predictions[prediction.document_id, prediction.key] = prediction

    def discard_prediction(self, prediction: Prediction) -> None:
        """Remove `prediction`, which is being written to the output."""
        self.predictions.pop((prediction.document_id, prediction.key), None)

    @contextlib.contextmanager
    def persist_beside(self, output: Path, fresh: bool) -> Iterator[None]:
        """Load an interrupted run's buffer, unless `fresh`. On any exception, save the buffer."""
        path = output.with_name(f".{output.name}.pending")
        if not fresh:
            # The file is only a cache: if it is damaged, its texts are run again.
            with contextlib.suppress(FileNotFoundError, ValueError, TypeError, AttributeError):
                for line in path.read_bytes().splitlines():
                    prediction = Prediction.from_dict(json.loads(line))
                    self.predictions[prediction.document_id, prediction.key] = prediction
        try:
            yield
        except BaseException:
            if self.predictions:
                with contextlib.suppress(OSError), open_atomically(path) as file:
                    for prediction in self.predictions.values():
                        file.write(encode_json_line(prediction.to_dict()))
            raise
        path.unlink(missing_ok=True)
