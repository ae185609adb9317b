"""The regression gate's baseline: an earlier run, scored again on the current gold."""

from dataclasses import replace
from pathlib import Path

from ...core.signature import require_comparable
from ...io.text import StrPath
from ...messages.errors import InputError, quote_value
from ...scoring.comparison import Comparison
from ...scoring.comparison_result import get_unit_name
from ...scoring.result import Score
from ...scoring.scorer import score_stored_records
from ...scoring.task import Task
from ..storage.record_log import SavedRun, read_run
from ..storage.result_file import read_result, rescore_stored_system
from .gate import RegressionGate


class Baseline:
    """The scores of an earlier run.

    Create it before any model runs, so that an incomparable baseline fails early.
    """

    def __init__(self, path: StrPath, task: Task, max_drop: float) -> None:
        if not 0 <= max_drop <= 1:
            raise InputError(f"`--max-drop` is from 0 to 1, not {quote_value(max_drop)}.")
        run = read_run(Path(path))
        remedy = (
            "Use the baseline's settings or, if the gold was corrected, make a new baseline from "
            f"the predictions in {run.path}."
        )
        require_comparable({str(path): run.task.signature, "this run": task.signature}, remedy)
        scores = _score_baseline_systems(Path(path), run, task)
        if not scores or not all(score.headline for score in scores.values()):
            raise InputError(f"A system in {path} lacks full coverage. Run the baseline again.")
        self._scores = scores
        self._max_drop = max_drop
        self._notes = []
        if run.header.signature != task.signature:
            note = (
                f"{path} was made under an earlier protocol, and was scored again from its saved "
                "predictions."
            )
            if run.header.signature.startswith("v1|"):
                note += " Its models read raw text at threshold 0.5, so save a new baseline."
            self._notes.append(note)

    def check_regressions(self, comparison: Comparison) -> RegressionGate:
        """Compare each system with the baseline system of the same name, or with the only one."""
        new_scores = comparison.scores
        baseline_names = {
            name: baseline_name
            for name in new_scores
            if (baseline_name := self._find_baseline_name(name))
        }
        pairs = [(new, old) for new, old in baseline_names.items() if new_scores[new].headline]
        # The two runs may use the same names, so the names are prefixed for the test.
        prefixed_scores = {f"new {name}": score for name, score in new_scores.items()}
        prefixed_scores |= {f"old {name}": score for name, score in self._scores.items()}
        gate_comparison = Comparison.from_scores(
            prefixed_scores,
            comparison.scheme,
            pairs=[(f"new {new}", f"old {old}") for new, old in pairs],
            metric=comparison.metric.name,
        )
        tests = [
            replace(test, a=new, b=old)
            for (new, old), test in zip(pairs, gate_comparison.differences, strict=True)
        ]
        significance = gate_comparison.significance
        summary = significance.describe_insufficient_data(get_unit_name(gate_comparison.task))
        if pairs and not summary:
            summary = f"{significance.describe_family()}."
        complete_names = [name for name, score in new_scores.items() if score.headline]
        return RegressionGate(
            tests=tests,
            max_drop=self._max_drop,
            incomplete=[name for name in new_scores if name not in complete_names],
            missing=[name for name in self._scores if name not in baseline_names.values()],
            added=[name for name in complete_names if name not in baseline_names],
            notes=[summary, *self._notes] if summary else list(self._notes),
            metric=str(gate_comparison.metric),
        )

    def _find_baseline_name(self, name: str) -> str | None:
        if name in self._scores:
            return name
        return next(iter(self._scores)) if len(self._scores) == 1 else None


def _score_baseline_systems(path: Path, run: SavedRun, task: Task) -> dict[str, Score]:
    """Score the systems of `run`. If `path` is a result file, it must agree with the log."""
    if run.path == path:
        return {
            name: score_stored_records(task, saved.records, bool(saved.system.runs))
            for name, saved in run.systems.items()
        }
    stored_systems = read_result(path).systems
    return {
        system["name"]: rescore_stored_system(path, system, run, task) for system in stored_systems
    }
