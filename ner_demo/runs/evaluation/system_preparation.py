"""Stage 2 of `evaluate`, for the systems: reads saved predictions, and opens the models.

Opening a model doesn't load its weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...adapters import resolve_pins
from ...adapters.errors import LoadError
from ...adapters.settings import Settings
from ...core.dataset import Dataset
from ...inference.loading import open_model
from ...inference.model import Model
from ...inference.unused_labels import find_unsearched_labels
from ...messages.errors import InputError
from ..storage.system import System
from .execution import describe_model
from .saved_outputs import Saved, SavedRuns, SystemOutput, read_outputs, read_runs
from .scoring_options import Scoring
from .task_preparation import PreparedTask


@dataclass
class PendingModel:
    """A model that hasn't run yet, or the error from opening it."""

    system: System
    model: Model | LoadError


QueuedSystem = SystemOutput | PendingModel


def get_queued_model(queued: QueuedSystem) -> Model | None:
    """Return the model of `queued`, or None for saved predictions or a model that didn't open."""
    if isinstance(queued, PendingModel) and isinstance(queued.model, Model):
        return queued.model
    return None


def prepare_systems(
    systems: Sequence[Any], prepared: PreparedTask, scoring: Scoring, settings: Settings
) -> list[QueuedSystem]:
    """Open or read each of `systems`, and give it a unique name and its threshold."""
    if not systems:
        raise InputError("There is nothing to evaluate. Give some models or predictions.")
    for system in systems:
        if isinstance(system, str):
            resolve_pins(system)  # Report a misspelled name before any model is downloaded.
    queue: list[QueuedSystem] = []
    source_paths: list[str] = []
    for system in systems:
        for queued in _open_system(system, prepared, settings):
            queue.append(queued)
            source_paths.append(str(system.path) if isinstance(system, Saved) else "")
    _deduplicate_names(queue, source_paths)
    _apply_thresholds(queue, scoring, settings, prepared.dataset)
    return queue


def create_variants(
    dataset: Dataset, perturbations: Sequence[str], seed: int, queue: Sequence[QueuedSystem]
) -> dict[str, Dataset]:
    """Return a perturbed copy of `dataset` for each perturbation. `queue` must hold a model."""
    if not perturbations:
        return {}
    from ...analysis.perturbations import perturb_dataset  # Imported late: start-up time matters.

    if not any(isinstance(queued, PendingModel) for queued in queue):
        raise InputError(
            "`--perturb` needs a model to run on the variants. Name one with `--models`."
        )
    return {name: perturb_dataset(dataset, name, seed) for name in perturbations}


def authorize_paid_models(
    queue: Sequence[QueuedSystem], datasets: Sequence[Dataset], repeats: int, ledger: Path | None
) -> None:
    """Raise `InputError` unless every paid model in `queue` may run on all of `datasets`."""
    texts = [document.text for dataset in datasets for document in dataset]
    for queued in queue:
        model = get_queued_model(queued)
        if model is not None:
            with model.adapter.billing.record_to(ledger):
                model.adapter.billing.authorize_job(texts, repeats)


def _open_system(system: Any, prepared: PreparedTask, settings: Settings) -> Sequence[QueuedSystem]:
    """Return the queue entries for `system`. Only a log can give more than one."""
    request = prepared.request
    if isinstance(system, SavedRuns):
        return [read_runs(system, prepared.full_dataset, prepared.task, request.label_map)]
    if isinstance(system, Saved):
        return read_outputs(system, prepared.full_dataset, prepared.task, request.label_map)
    try:
        model = open_model(system, settings).exclude_examples(prepared.dataset)
        description = replace(
            describe_model(model, prepared.dataset, request),
            unused_labels=find_unsearched_labels(model.adapter, request),
            fallback_labels=request.find_fallbacks(model.labels),
        )
    except LoadError as error:
        return [PendingModel(System(str(system)), error)]
    return [PendingModel(description, model)]


def _deduplicate_names(queue: Sequence[QueuedSystem], source_paths: Sequence[str]) -> None:
    """Make the names unique by appending the source path, if there is one, and then a number."""
    original_names = [queued.system.name for queued in queue]
    used_names = set()
    for queued, source_path in zip(queue, source_paths, strict=True):
        base_name = queued.system.name
        if source_path and original_names.count(base_name) > 1:
            base_name = f"{base_name} ({source_path})"
        unique_name = base_name
        number = 1
        while unique_name in used_names:
            number += 1
            unique_name = f"{base_name} #{number}"
        queued.system = replace(queued.system, name=unique_name)
        used_names.add(unique_name)


def _apply_thresholds(
    queue: Sequence[QueuedSystem], scoring: Scoring, settings: Settings, test_dataset: Dataset
) -> None:
    """Apply each system's threshold from `scoring.frozen`, or else `settings.threshold`."""
    dev_thresholds = {}
    if scoring.frozen:
        descriptions = [queued.system for queued in queue]
        dev_thresholds = scoring.frozen.choose_thresholds(descriptions, test_dataset)
    for queued in queue:
        threshold, note = dev_thresholds.get(queued.system.name, (settings.threshold, ""))
        if note:
            queued.system = queued.system.with_note(note)
        if threshold is None:
            continue
        if isinstance(queued, SystemOutput):
            queued.apply_threshold(threshold)
        elif isinstance(queued.model, Model):
            queued.model = queued.model.with_settings(threshold=threshold)
            queued.system = replace(queued.system, settings=queued.model.get_answer_settings())
