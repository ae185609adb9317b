"""`extract`: streams one record for each input document, in input order and constant memory."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ...core.dataset import Document
from ...core.prediction import Prediction, count_unused_labels
from ...core.spans import extract_span_keys
from ...inference.batching import BatchSize
from ...inference.model import Model
from ...inference.store import Store, describe_skipped_reuse
from ...inference.unused_labels import (
    describe_unused_labels,
    find_unsearched_labels,
    merge_unused_labels,
)
from ...io.log import Log
from ...io.output_guard import OutputKind, require_writable
from ...io.serialize import encode_json_line
from ...io.text import StrPath
from ...messages.errors import InputError, format_count, format_list
from ...messages.progress import ProgressLogger, log_info
from ...rendering.display import Renderable, Table
from ..storage.pending import PendingStore
from .execution import resolve_ledger_path

#: A gold file can start with the same prefix, so a record file is recognized by its `key` field.
_RECORDS_KIND = OutputKind("records", '{"document_id":', marker='"key": ', is_replaced_whole=False)

#: Runs the model on documents, reusing a store's records, and yields the output lines.
_LineGenerator = Callable[[Iterable[Document], Store], Iterator[bytes]]


@dataclass(repr=False)
class Extraction(Renderable):
    """The summary of a call to `extract`.

    Attributes:
        output: The path of the output file, or None if the lines went to a callback.
        records: The number of records.
        failed: The number of failed records.
        reused: The number of records that were reused from an earlier run.
        first_error: The document ID and error message of the first failure, or None.
    """

    output: str | None
    records: int = 0
    failed: int = 0
    reused: int = 0
    first_error: str | None = None

    def count(self, prediction: Prediction) -> None:
        """Add one record to the totals.

        Args:
            prediction: The record.
        """
        self.records += 1
        self.reused += prediction.reused
        self.failed += prediction.status != "ok"
        if prediction.error and not self.first_error:
            self.first_error = f"document {prediction.document_id}: {prediction.error}"

    def to_dict(self) -> dict[str, Any]:
        """Serialize the summary.

        Returns:
            The attributes, by name.
        """
        return asdict(self)

    def build_blocks(self) -> list[str | Table]:
        """Build the summary that is shown in a terminal or notebook.

        Returns:
            A paragraph on the output file, if there is one, and another on any failures.
        """
        paragraphs: list[str | Table] = []
        if self.output:
            paragraphs.append(
                f"Saved {format_count(self.records, 'record')} in {self.output}, {self.reused:,} "
                "of them reused from an earlier run."
            )
        if self.failed:
            paragraphs.append(f"{self.failed:,} failed. The first is {self.first_error}")
        return paragraphs


def extract(
    model: Model,
    documents: Iterable[Document],
    output: StrPath | Callable[[bytes], bool],
    labels: Iterable[str] | None = None,
    *,
    label_map: Mapping[str, str] | None = None,
    batch_size: BatchSize = "auto",
    fresh: bool = False,
    resume: bool = False,
    ledger: StrPath | None = None,
) -> Extraction:
    """Write one prediction record for each document, as JSON Lines.

    Args:
        model: A model from `load_model`.
        documents: The input documents. They are read lazily, so there can be any number.
        output: The path of the output file, which a rerun continues. Or a callback that takes each
            line, and returns False to stop.
        labels: The labels to extract, as in `Model.pipe`.
        label_map: A mapping from the model's labels to the requested ones, as in `Model.pipe`.
        batch_size: The number of texts in a batch, or `auto`, as in `Model.pipe`.
        fresh: Whether to replace an existing output file instead of continuing it.
        resume: Whether to continue the file even if the model can't be identified. Set it only if
            the model is unchanged.
        ledger: The path of the file that stores paid replies and their costs. By default it is
            beside `output`.

    Returns:
        The numbers of written, failed and reused records. A failure on a document doesn't raise an
        error: its record holds the message.

    Raises:
        InputError: An argument is invalid, the model can't be loaded or isn't permitted, or
            `output` is an unrelated file, holds records of another input or model, or is locked by
            another run.
    """
    request = model.create_request(labels, label_map)
    if unreachable_labels := request.find_unreachable(model.labels):
        log_info(f"{model.name} can't produce {format_list(unreachable_labels)}.")
    output_path = None if callable(output) else Path(output)
    summary = Extraction(str(output_path) if output_path else None)
    unused_counts: Counter[str] = Counter()
    with ProgressLogger(model.name, None) as progress:
        ledger_file = resolve_ledger_path(ledger, output_path)
        pending_store = PendingStore(resume=resume, ledger=ledger_file, progress=progress)

        def generate_lines(inputs: Iterable[Document], store: Store) -> Iterator[bytes]:
            for prediction in model.pipe(inputs, request, batch_size=batch_size, store=store):
                pending_store.discard_prediction(prediction)
                summary.count(prediction)
                if prediction.unused_labels:
                    unused_counts.update(count_unused_labels([prediction]))
                if prediction.candidates:
                    prediction = prediction._replace(candidates=())
                record = prediction.to_dict()
                del record["repetition"]
                record.pop("seconds", None)
                if prediction.meta:
                    record["meta"] = prediction.meta
                yield encode_json_line(record)

        if callable(output):
            for line in generate_lines(documents, pending_store):
                if not output(line):
                    break
        else:
            require_writable(Path(output), _RECORDS_KIND)
            with pending_store.persist_beside(Path(output), fresh):
                _write_records(
                    Path(output), iter(documents), generate_lines, model, pending_store, fresh=fresh
                )
    unsearched_labels = find_unsearched_labels(model.adapter, request)
    if note := describe_unused_labels(merge_unused_labels(unsearched_labels, unused_counts)):
        log_info(f"{model.name}: {note}")
    return summary


def _write_records(
    path: Path,
    documents: Iterator[Document],
    generate_lines: _LineGenerator,
    model: Model,
    store: Store,
    *,
    fresh: bool,
) -> None:
    """Write the records of `documents` to `path`. Unless `fresh`, continue an existing file."""
    expected_size = 0
    if path.exists() and not fresh:
        with Log(path) as log:
            _resume_existing_records(log, documents, generate_lines, model, store)
            expected_size = path.stat().st_size
    # Get the first record before opening the file, so that a rejected run leaves it unchanged.
    remaining_lines = generate_lines(documents, store)
    first_lines = list(islice(remaining_lines, 1))
    with Log(path) as log:
        if fresh:
            log.truncate_at(0)
        elif log.truncate_partial_line() != expected_size:
            raise InputError(f"Another run is writing to {path}. Choose another `--output`.")
        for line in chain(first_lines, remaining_lines):
            log.append_lines([line])


def _resume_existing_records(
    log: Log,
    documents: Iterator[Document],
    generate_lines: _LineGenerator,
    model: Model,
    store: Store,
) -> None:
    """Consume one document for each record in `log`, verify the record, and retry failures."""
    log.truncate_partial_line()
    counts_by_failure = Counter(b'"status": "error"' in line for line in log.iter_lines())
    ok_count = counts_by_failure[False]
    failure_count = counts_by_failure[True]
    if ok_count and not (model.adapter.has_complete_identity or store.resume):
        raise InputError(
            f"{log.path}: {describe_skipped_reuse(model.name)} `--fresh` starts again."
        )
    file_store = _FileStore(
        resume=store.resume,
        ledger=store.ledger,
        pending_store=store,
        path=log.path,
        numbered_lines=enumerate(log.iter_lines(), 1),
    )
    logged_documents = islice(documents, ok_count + failure_count)
    new_lines = chain(generate_lines(logged_documents, file_store), file_store.require_end())
    if failure_count:
        _rewrite_log(log, new_lines)
    else:
        for _ in new_lines:  # Iterating verifies each record.
            pass


def _rewrite_log(log: Log, new_lines: Iterator[bytes]) -> None:
    """Replace the lines of `log` one for one. After Ctrl-C, keep those not yet replaced."""
    interrupt: KeyboardInterrupt | None = None

    def merge_lines() -> Iterator[bytes]:
        nonlocal interrupt
        line_count = 0
        try:
            for line in new_lines:
                line_count += 1
                yield line
        except KeyboardInterrupt as error:
            interrupt = error
            yield from islice(log.iter_lines(), line_count, None)

    log.replace_lines(merge_lines())
    if interrupt:
        raise interrupt


@dataclass(kw_only=True)
class _FileStore(Store):
    """The records of an output file, which must match the input documents in order."""

    pending_store: Store
    path: Path
    numbered_lines: Iterator[tuple[int, bytes]]

    def add_records(self, predictions: Sequence[Prediction]) -> None:
        self.pending_store.add_records(predictions)

    def find_record(self, query: Prediction) -> Prediction:
        line_number, line = next(self.numbered_lines)
        try:
            record = Prediction.from_dict(json.loads(line))
            valid_spans, _ = extract_span_keys(record.entities, query.text or "")
            are_spans_valid = len(valid_spans) == len(record.entities)
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise self._create_mismatch_error(line_number) from None
        is_same_input = record.document_id == query.document_id and record.key == query.key
        if not (are_spans_valid and is_same_input):
            raise self._create_mismatch_error(line_number)
        if record.status == "ok":
            return record
        return self.pending_store.find_record(query) or record

    def require_end(self) -> Iterator[bytes]:
        """Raise `InputError` if records remain. It is a generator, so it runs only if iterated."""
        for line_number, _ in self.numbered_lines:
            raise self._create_mismatch_error(line_number)
        yield from ()

    def _create_mismatch_error(self, line_number: int) -> InputError:
        return InputError(
            f"{self.path}:{line_number}: this record comes from another input, model, setting or "
            "version, or is damaged, so the file can't be continued. Choose another `--output`, or "
            "use `--fresh`."
        )
