"""The search for the fastest recipe that passes the gate, on development data alone."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..core.dataset import Dataset
from ..inference.model import Model
from ..messages.errors import InputError, format_count
from ..messages.progress import log_info
from ..rendering.display import Renderable, Table, format_decimal
from .config import QuantizationConfig
from .gate import ParityGate, compute_agreement
from .quantizer import Quantizer
from .running import BackendResult, ParityRunner, load_without_self_test

#: Speeds within this fraction of the fastest count as equal. Agreement and size then decide.
_SPEED_TOLERANCE = 0.04
#: The best of many trials is optimistic, so prefer recipes whose agreement exceeds the minimum by
#: this fraction of the distance from it to 1.
_AGREEMENT_MARGIN = 0.15


@dataclass(frozen=True)
class Trial:
    """The result of one recipe on development data. `bytes` is 0 if it couldn't be built."""

    recipe: QuantizationConfig
    documents_per_second: float = 0.0
    bytes: int = 0
    agreement: float = 0.0
    f1_drop: float = 0.0
    failures: list[str] = field(default_factory=list)


@dataclass(repr=False)
class Tuning(Renderable):
    """The state and the result of a recipe search.

    Attributes:
        development: The documents that each trial runs on.
        shared_text_count: The number of development texts that were removed because the checked
            dataset has them too.
        gate: The limits that a trial must meet.
        trials: The trial of each recipe so far.
    """

    development: Dataset
    shared_text_count: int
    gate: ParityGate
    trials: dict[QuantizationConfig, Trial] = field(default_factory=dict)

    @property
    def best(self) -> Trial:
        """The fastest trial that passes or, if none does, the one with the highest agreement."""
        built_trials = [trial for trial in self.trials.values() if trial.bytes]
        passing_trials = [trial for trial in built_trials if not trial.failures]
        if not passing_trials:
            return max(built_trials or self.trials.values(), key=lambda trial: trial.agreement)
        candidates = list(filter(self._passes_with_margin, passing_trials)) or passing_trials
        max_speed = max(trial.documents_per_second for trial in candidates)
        min_speed = (1 - _SPEED_TOLERANCE) * max_speed
        fastest_trials = [trial for trial in candidates if trial.documents_per_second >= min_speed]
        return max(fastest_trials, key=lambda trial: (round(trial.agreement, 3), -trial.bytes))

    def _passes_with_margin(self, trial: Trial) -> bool:
        min_agreement = self.gate.min_agreement or 0
        target_agreement = min_agreement + _AGREEMENT_MARGIN * (1 - min_agreement)
        return not trial.failures and trial.agreement >= target_agreement

    def _get_signed_trials(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.recipe.weights == "signed"]

    def generate_recipes(self) -> Iterator[QuantizationConfig]:
        """Yield the recipes to try. Later ones vary the best so far, so add each to `trials`."""
        yield QuantizationConfig()
        yield QuantizationConfig(reduce_range=False)
        yield QuantizationConfig("unsigned", reduce_range=False)
        yield QuantizationConfig("blocks", smoothing=False, outliers=0, fuse=False)
        base_recipe = max(self._get_signed_trials(), key=lambda trial: trial.agreement).recipe
        variations: list[dict[str, Any]] = [
            {"smoothing": False, "outliers": 0},
            {"outliers": 0},
            {"outliers": 64},
            {"per_channel": False},
            {"fuse": False},
            {"static": True, "fuse": False},
        ]
        for changes in variations:
            yield replace(base_recipe, **changes)
        for fp32_layer_count in (2, 6, 12, 24):
            signed_trials = self._get_signed_trials()
            if not any(map(self._passes_with_margin, signed_trials)):
                best_signed_trial = max(signed_trials, key=lambda trial: trial.agreement)
                yield replace(best_signed_trial.recipe, keep_fp32=fp32_layer_count)
        if self.best.recipe.weights != "blocks":
            yield replace(self.best.recipe, embeddings=True, static=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the best recipe and all trials as a JSON-serializable dictionary."""
        return {
            "dataset": self.development.name,
            "documents": len(self.development),
            "shared_texts_left_out": self.shared_text_count,
            "chosen": asdict(self.best.recipe),
            "trials": list(map(asdict, self.trials.values())),
        }

    def build_blocks(self) -> list[str | Table]:
        """Return the paragraphs and tables to display."""
        best_trial = self.best
        rows = []
        for trial in sorted(self.trials.values(), key=lambda trial: -trial.documents_per_second):
            if trial is best_trial:
                outcome = "chosen"
            elif trial.failures:
                outcome = "fails"
            else:
                outcome = ""
            rows.append(
                [
                    str(trial.recipe),
                    outcome,
                    f"{trial.documents_per_second:.1f}",
                    f"{trial.bytes / 1e6:,.0f}",
                    format_decimal(trial.agreement),
                    f"{trial.f1_drop:+.4f}",
                ]
            )
        blocks: list[str | Table] = [
            f"Tuned on {format_count(len(self.development), 'document')} of "
            f"{self.development.name}, leaving out {format_count(self.shared_text_count, 'text')} "
            "that the checked data has too.",
            Table(["recipe", "", "docs/s", "MB", "agreement", "F1 drop"], rows, text_columns=2),
        ]
        if best_trial.failures:
            blocks.append("No recipe passed there, so the one that agrees best was taken.")
        return blocks


def search_recipes(
    tuning: Tuning,
    reference: Model,
    quantizer: Quantizer,
    runner: ParityRunner,
    parent_directory: Path,
) -> None:
    """Fill `tuning.trials`, building each package temporarily under `parent_directory`."""
    reference_result = runner.measure_model(tuning.development, reference)
    if not (reference_result.score.headline and reference_result.spans):
        raise InputError(
            f"PyTorch finds no entity in {tuning.development.name}, or fails on it, so nothing can "
            "be tuned there. Use other development data, or `--windows`."
        )
    with tempfile.TemporaryDirectory(dir=parent_directory) as temporary_directory:
        package_directory = Path(temporary_directory, "trial")
        for recipe in tuning.generate_recipes():
            if recipe in tuning.trials:
                continue
            try:
                package = quantizer.build_package(recipe, package_directory)
                # The model isn't bound to a variable, so it is freed before the next trial.
                result = runner.measure_model(
                    tuning.development, load_without_self_test("trial", package, reference)
                )
                trial = _create_trial(
                    recipe, package.size_bytes, reference_result, result, tuning.gate
                )
            except Exception as error:  # Not every graph supports every recipe.
                trial = Trial(recipe, failures=[f"it can't be built: {error}"[:200]])
            shutil.rmtree(package_directory, ignore_errors=True)
            tuning.trials[recipe] = trial
            log_info(f"Tried {recipe}: agreement {trial.agreement:.4f}")


def _create_trial(
    recipe: QuantizationConfig,
    byte_count: int,
    reference: BackendResult,
    package: BackendResult,
    gate: ParityGate,
) -> Trial:
    failures = gate.failures((reference.score, reference.spans), (package.score, package.spans))
    return Trial(
        recipe=recipe,
        documents_per_second=package.documents_per_second,
        bytes=byte_count,
        agreement=compute_agreement(reference.spans, package.spans),
        f1_drop=reference.score.micro().f1 - package.score.micro().f1,
        failures=list(failures),
    )
