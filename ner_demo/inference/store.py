"""Where `Model.pipe` looks for earlier records and leaves new ones, and the one rule for reuse."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..adapters.base import Adapter
from ..core.prediction import Prediction
from ..core.spans import InvalidSpanError, validate_span
from ..io.serialize import compute_text_sha256, to_json
from ..messages.option_names import format_option_names
from ..messages.progress import ProgressLogger
from ..text.passage import Passage

#: The version of the batching, window, label and threshold code. Raise it with any change that can
#: alter an answer.
PIPE_VERSION = 1


@dataclass(kw_only=True)
class Store:
    """Saves nothing. Each kind of output overrides `find_record`, `add_records` or both."""

    #: Whether the user vouches that a model which can't be identified is still the same.
    resume: bool = False
    #: Where a paid model keeps its spending and its replies.
    ledger: Path | None = None
    progress: ProgressLogger | None = None
    #: Set when a record was passed over only because its model can't be identified.
    needs_resume: bool = False

    @property
    def has_records(self) -> bool:
        return type(self).find_record is not Store.find_record

    def find_record(self, query: Prediction) -> Prediction | None:
        """Return the stored record for the `document_id`, `key` and `repetition` of `query`."""
        return None

    def add_records(self, predictions: Sequence[Prediction]) -> None:
        """Take each record as soon as it is ready, which may not be in the order of the texts."""
        if self.progress:
            self.progress.add_completed(len(predictions))

    def find_reusable(self, query: Prediction, identified: bool) -> Prediction | None:
        """Return the stored record for `query`, or None if it may not be reused.

        It must have succeeded under the same key, and the model must be `identified`, or vouched
        for with `resume`.
        """
        record = self.find_record(query)
        if not (record and record.status == "ok" and record.key == query.key):
            return None
        if not (identified or self.resume):
            self.needs_resume = True
            return None
        try:
            entities = [validate_span(span, query.text or "") for span in record.entities]
            candidates = [validate_span(span, query.text or "") for span in record.candidates]
        except InvalidSpanError:  # The file was edited.
            return None
        return record._replace(
            entities=entities,
            candidates=candidates,
            document_id=query.document_id,
            text=query.text,
            meta=query.meta,
            reused=True,
        )


def describe_skipped_reuse(name: str) -> str:
    """Return the note for records of the model `name` that only `resume` would reuse."""
    return format_option_names(
        f"Nothing proves that {name} is the model that made the earlier records, so they aren't "
        "reused. If it is unchanged, use `--resume`. Your own model can declare a version instead."
    )


def get_fingerprint(adapter: Adapter) -> list[Any]:
    """Return the code versions, library versions and model identity that determine the answers."""
    name, version, libraries = adapter.backend
    return [PIPE_VERSION, name, version, get_library_versions(libraries), adapter.identity]


def compute_record_key(run_key: str, passage: Passage) -> str:
    """Return the key of the record for `passage` in the run with `run_key`."""
    tokens = "" if passage.tokens is None else to_json(passage.tokens)
    return compute_text_sha256(f"{run_key}{tokens}\n{passage.text}")[:32]


def get_library_versions(libraries: Iterable[str]) -> dict[str, str | None]:
    """Return the versions of `libraries`, and that of Unicode, which defines a word."""
    return {"unicode": unicodedata.unidata_version} | {
        name: _get_version(name) for name in libraries
    }


@cache
def _get_version(library: str) -> str | None:
    from importlib import metadata  # Slow to import.

    try:
        return metadata.version(library).partition("+")[0]  # A build such as +cpu is the same code.
    except metadata.PackageNotFoundError:
        return None
