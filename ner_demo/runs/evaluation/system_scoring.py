"""Stage 4 of `evaluate`: scores one system, and measures a model's robustness and masking."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...core.dataset import Dataset
from ...core.prediction import Prediction
from ...inference.model import Model
from ...inference.store import Store
from ...scoring.records import align_predictions
from ...scoring.result import Score
from ...scoring.scorer import get_gold_repairs, score_repetitions
from ...scoring.task import Task
from ..storage.system import System
from .robustness import Drop, measure_drops
from .saved_outputs import SystemOutput
from .system_preparation import QueuedSystem, get_queued_model
from .task_preparation import PreparedTask


@dataclass(frozen=True)
class SystemResult:
    """All that an evaluation keeps of one system. It holds no reference to the model."""

    system: System
    records: list[Prediction]
    score: Score
    drops: Sequence[Drop] = ()
    #: The system's entry in `Evaluation.masking`, if it was measured.
    masking: list[tuple[int, ...]] | None = None


def score_system(output: SystemOutput, prepared: PreparedTask) -> SystemResult:
    """Score the records in `output`."""
    repairs = get_gold_repairs(prepared.full_dataset) | {"predicted": output.system.repairs}
    arranged_records = align_predictions(prepared.task, output.records, output.locate)
    score = score_repetitions(prepared.task, arranged_records, repairs, bool(output.system.runs))
    return SystemResult(output.system.with_outcome(output.records), output.records, score)


def add_model_measurements(
    result: SystemResult,
    queued: QueuedSystem,
    prepared: PreparedTask,
    variants: Mapping[str, Dataset],
    ledger: Path | None,
) -> SystemResult:
    """Return `result` with the model's drops on `variants` and, on PII data, its masking counts.

    Saved predictions, and a model without a headline score, get neither.
    """
    model = get_queued_model(queued)
    if model is None or not result.score.headline:
        return result
    drops = measure_drops(
        model,
        result.score,
        variants,
        request=prepared.request,
        metric=prepared.metric,
        store=Store(ledger=ledger),
    )
    result = replace(result, drops=[replace(drop, system=result.system.name) for drop in drops])
    if prepared.dataset.info.get("role") == "pii":
        result = replace(result, masking=_measure_masking(model, prepared.task))
    return result


def _measure_masking(model: Model, task: Task) -> list[tuple[int, ...]] | None:
    """Return each document's counts of leaked and masked characters, or None if unavailable.

    Masking requests all of a model's PII labels, and not only the dataset's. So a model with fixed
    labels is run on the texts again, as in `streaming --measure`.
    """
    from ...analysis.masking_shares import (
        compute_masking_counts,  # Imported late: start-up time matters.
    )
    from ...inference.pii_labels import get_pii_labels

    if model.labels is None or model.placement:
        return None
    labels = get_pii_labels(model)
    if not labels:
        return None
    masking_model = model.with_settings(windows=True).with_overlaps()
    predictions = list(masking_model.pipe(task.gold.texts, labels))
    if any(prediction.error for prediction in predictions):
        return None
    masked_spans = ([*prediction.entities, *prediction.rejected] for prediction in predictions)
    return list(compute_masking_counts(task, masked_spans))
