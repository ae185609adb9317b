"""Thresholds that are chosen on a development run, and applied unchanged to the test data."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...adapters.settings import AnswerSettings
from ...analysis.thresholds import ThresholdSweep
from ...core.candidates import Threshold, describe_threshold
from ...core.dataset import Dataset
from ...io.serialize import to_json
from ...io.text import StrPath
from ...messages.errors import InputError, format_count, format_list, quote_value
from ...text.words import fold_case_and_spacing
from ..storage.record_log import SavedRun, SavedSystem, read_run
from ..storage.system import System


@dataclass(frozen=True)
class DevThresholds:
    """A development run on which each system's threshold is chosen.

    Attributes:
        path: The path of the run's result file or log.
        per_label: Whether to choose a separate threshold for each label.
    """

    path: StrPath
    per_label: bool = False

    def choose_thresholds(
        self, systems: Sequence[System], test_dataset: Dataset
    ) -> dict[str, tuple[Threshold | None, str]]:
        """Return each system's threshold (None if its spans have no scores) and a note, by name.

        Development texts that are also in `test_dataset` are excluded.
        """
        run = read_run(Path(self.path))
        test_texts = {fold_case_and_spacing(document.text) for document in test_dataset}
        shared_indices = {
            index
            for index, text in enumerate(run.task.gold.texts)
            if fold_case_and_spacing(text) in test_texts
        }
        if len(shared_indices) == len(run.task):
            raise InputError(
                f"Every text of {self.path} is in {test_dataset.name} too, so nothing is left to "
                "choose a threshold on. Give a run on development data."
            )
        thresholds = {}
        for system in systems:
            dev_system = self._find_dev_system(run, system, is_only_system=len(systems) == 1)
            sweep = ThresholdSweep(run.task, dev_system.records, shared_indices)
            thresholds[system.name] = self._choose_threshold(
                sweep, run.dataset.name, len(shared_indices), test_dataset
            )
        return thresholds

    def _find_dev_system(self, run: SavedRun, system: System, is_only_system: bool) -> SavedSystem:
        """Return the counterpart of `system` in `run`. It must be the same model, and complete."""
        name = system.name
        dev_system = run.systems.get(name)
        if is_only_system and len(run.systems) == 1:
            (only_dev_system,) = run.systems.values()
            # A prediction file has no settings, and its name can differ between splits.
            if not only_dev_system.system.settings:
                dev_system = only_dev_system
        if dev_system is None:
            raise InputError(
                f"{self.path} has no system {quote_value(name)}, only {format_list(run.systems)}. "
                "Run the same systems on the development data."
            )
        if field_names := _find_differing_fields(dev_system.system, system):
            raise InputError(
                f"{quote_value(name)} in {self.path} isn't the system that is being tested: they "
                f"differ in {format_list(field_names)}. A threshold holds only for the model that "
                "it was chosen on, so run this one on the development data."
            )
        if any(record.status != "ok" for record in dev_system.records) or not run.is_finished:
            raise InputError(
                f"{quote_value(name)} didn't finish in {self.path}. Run it again first."
            )
        return dev_system

    def _choose_threshold(
        self, sweep: ThresholdSweep, dev_name: str, shared_count: int, test_dataset: Dataset
    ) -> tuple[Threshold | None, str]:
        """Return the best threshold in `sweep`, and a note that describes it."""
        if not sweep.has_scores:
            return None, "Its spans carry no scores, so no threshold was applied."
        threshold: Threshold = sweep.overall.best_threshold
        if self.per_label:
            defaults = dict.fromkeys(
                [*sweep.by_label, *test_dataset.labels], sweep.overall.best_threshold
            )
            best_by_label = {
                label: curve.best_threshold
                for label, curve in sweep.by_label.items()
                if curve.gold_count
            }
            threshold = defaults | best_by_label
        if shared_count:
            overlap = f"leaving out {format_count(shared_count, 'text')} that this dataset has too"
        else:
            overlap = "which shares no text with this dataset"
        return threshold, f"Used {describe_threshold(threshold)}, frozen on {dev_name}, {overlap}."


def _find_differing_fields(dev_system: System, test_system: System) -> list[str]:
    """Return the fields in which two models differ, or [] if either is a prediction file."""
    if not (dev_system.settings and test_system.settings):
        return []
    dev_fields = _normalize_identity(dev_system, dev_system.settings)
    test_fields = _normalize_identity(test_system, test_system.settings)
    names = dev_fields.keys() | test_fields.keys()
    return sorted(name for name in names if dev_fields.get(name) != test_fields.get(name))


def _normalize_identity(system: System, settings: AnswerSettings) -> dict[str, Any]:
    """Return the identity of `system` as JSON values, with the settings that affect scores."""
    # Protocol 1 recorded no decoder, and gave an in-memory model a random `once` value.
    return {
        **json.loads(to_json(system.identity)),
        "once": None,
        "nested": settings.nested,
        "decode": settings.decode or "argmax",
    }
