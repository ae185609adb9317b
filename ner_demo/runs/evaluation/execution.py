"""Runs one model on a dataset: loading, warm-up, repetitions and timing."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from ...adapters.errors import LoadError
from ...core.dataset import Dataset
from ...core.prediction import Prediction
from ...inference.batching import BatchSize, require_batch_size
from ...inference.inspection import count_unreachable_spans, find_missing_documents
from ...inference.labels import LabelRequest
from ...inference.model import Model
from ...inference.store import describe_skipped_reuse
from ...io.output_guard import get_ledger_path
from ...io.text import StrPath
from ...messages.errors import InputError
from ...messages.progress import ProgressLogger, log_info
from ...scoring.records import MAX_REPETITIONS
from ...statistics.descriptive import compute_percentile, safe_divide
from ..storage.log_writer import RunStore
from ..storage.system import ReachableGold, System, Timing

#: The warm-up uses the first non-blank document among this many.
_MAX_WARMUP_CANDIDATES = 100


@dataclass(frozen=True)
class Execution:
    """How `evaluate` runs and times a model.

    Attributes:
        batch_size: The number of texts in a batch, or `auto` to size batches by text length. It
            affects the predictions only of a dynamic INT8 package.
        repeats: The number of times that the model is run on the dataset.
        warmups: The number of calls before timing starts. A paid model makes none.

    Raises:
        InputError: A value is out of range.
    """

    batch_size: BatchSize = 1
    repeats: int = 1
    warmups: int = 1

    def __post_init__(self) -> None:
        require_batch_size(self.batch_size)
        if not 1 <= self.repeats <= MAX_REPETITIONS or self.warmups < 0:
            raise InputError(
                f"`--repeats` must be from 1 to {MAX_REPETITIONS:,}, and `--warmups` at least 0."
            )


def resolve_ledger_path(ledger: StrPath | None, output_path: Path | None) -> Path | None:
    """Return `ledger` if it is set, or else the default ledger path of `output_path`, if any."""
    if ledger:
        return Path(ledger)
    return get_ledger_path(output_path) if output_path else None


def describe_model(model: Model, dataset: Dataset, request: LabelRequest) -> System:
    """Return a `System` with the fields that are known before `model` runs."""
    word_source = None
    if model.adapter.reads_words:
        uses_gold_tokens = model.settings.words == "gold" and any(
            document.gold_tokens for document in dataset
        )
        word_source = "gold" if uses_gold_tokens else "own"
    reachable_gold = _compute_reachable_gold(model, dataset, request)
    return System(
        model.name,
        adapter=model.adapter.backend.name,
        identity=model.adapter.identity,
        settings=model.get_answer_settings(),
        words=word_source,
        label_map=dict(request.label_map),
        asked_for=request.get_model_labels(model.name, model.labels),
        unreachable_labels=request.find_unreachable(model.labels),
        reachable_gold=reachable_gold,
    )


def run_model(
    model: Model, dataset: Dataset, request: LabelRequest, execution: Execution, store: RunStore
) -> tuple[list[Prediction], Timing]:
    """Return the records of all repetitions, and their timing.

    The model is loaded and warmed up only if `store` lacks some record.
    """
    batch_size = execution.batch_size
    repetitions = range(execution.repeats)
    warmup_count = execution.warmups if model.adapter.needs_warmup else 0
    timing = Timing(batch_size, execution.repeats, warmup_count)
    run_key = model.compute_run_key(request, batch_size)
    missing_documents = chain.from_iterable(
        find_missing_documents(model, dataset, run_key, store, repetition)
        for repetition in repetitions
    )
    if next(missing_documents, None):
        if store.needs_resume:
            log_info(describe_skipped_reuse(model.name))
        try:
            timing = _load_and_warm_up(model, dataset, request, timing)
        except LoadError as error:
            return record_load_failure(dataset, error, execution, store)
    records: list[Prediction] = []
    with ProgressLogger(model.name, execution.repeats * len(dataset)) as store.progress:
        for repetition in repetitions:
            records += model.pipe(
                dataset, request, batch_size=batch_size, store=store, repetition=repetition
            )
    return records, _add_speed_statistics(timing, records, model.measures_latency(batch_size))


def record_load_failure(
    dataset: Dataset, error: LoadError, execution: Execution, store: RunStore
) -> tuple[list[Prediction], Timing]:
    """Store and return one failed record for each document and repetition."""
    failure = Prediction.failure(f"The model failed to load. {error}")
    records = [
        failure._replace(document_id=document.document_id, repetition=repetition)
        for repetition in range(execution.repeats)
        for document in dataset
    ]
    store.add_records(records)
    return records, Timing(execution.batch_size, execution.repeats, load_error=str(error))


def _compute_reachable_gold(
    model: Model, dataset: Dataset, request: LabelRequest
) -> ReachableGold | None:
    counts_by_reason = count_unreachable_spans(model, dataset, request.prompts)
    if counts_by_reason is None:
        return None
    gold_count = sum(
        span.label in request.prompts for document in dataset for span in document.entities
    )
    reachable_share = 1 - safe_divide(counts_by_reason.total(), gold_count)
    return ReachableGold(reachable_share, gold_count, dict(counts_by_reason))


def _load_and_warm_up(
    model: Model, dataset: Dataset, request: LabelRequest, timing: Timing
) -> Timing:
    """Return `timing` with the durations of loading and warm-up, and any warm-up errors."""
    load_start = time.perf_counter()
    model.load()
    load_end = time.perf_counter()
    candidates = [
        document for document in dataset[:_MAX_WARMUP_CANDIDATES] if document.text.strip()
    ]
    warmup_predictions = model.pipe(candidates[:1] * timing.warmups, request, batch_size=1)
    errors = [prediction.error for prediction in warmup_predictions if prediction.error]
    return replace(
        timing,
        load_seconds=load_end - load_start,
        warmup_seconds=time.perf_counter() - load_end,
        warmup_errors=errors,
    )


def _add_speed_statistics(
    timing: Timing, records: Sequence[Prediction], is_timed_per_document: bool
) -> Timing:
    """Return `timing` with the throughput and the latency percentiles of `records`."""
    total_seconds = sum(record.seconds or 0 for record in records)
    ok_records = [record for record in records if record.status == "ok"]
    if is_timed_per_document:
        latencies = [record.seconds or 0 for record in ok_records]
    else:
        # In a batch, a record's `seconds` is a share of the batch's time, and not a latency.
        latencies = [record.usage["seconds"] for record in ok_records if record.usage]
    throughput = len(ok_records) / total_seconds if ok_records and total_seconds else None
    return replace(
        timing,
        reused=sum(record.reused for record in records),
        seconds=total_seconds,
        documents_per_second=throughput,
        p50_ms=1000 * compute_percentile(latencies, 50) if latencies else None,
        p95_ms=1000 * compute_percentile(latencies, 95) if latencies else None,
    )
