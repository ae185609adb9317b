"""Stage 2 of `evaluate`, for the gold: selects documents and labels, and reads the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...core.dataset import Dataset
from ...core.signature import require_comparable
from ...inference.labels import LabelRequest
from ...io.text import StrPath
from ...messages.errors import InputError
from ...scoring.metrics import Metric
from ...scoring.slicing import Slice, build_slices
from ...scoring.task import Task
from ..storage.record_log import LOG_KIND, read_run
from .baseline import Baseline
from .saved_outputs import list_prediction_files
from .scoring_options import Scoring


@dataclass(frozen=True, kw_only=True)
class PreparedTask:
    """The gold that every system is scored against, and the rules for comparing the systems."""

    #: The dataset before selection. A prediction file covers all of it.
    full_dataset: Dataset
    #: The selected documents.
    dataset: Dataset
    task: Task
    request: LabelRequest
    metric: Metric
    #: None if no slices were requested.
    slices: list[Slice] | None
    baseline: Baseline | None


def prepare_task(
    dataset: Dataset,
    scoring: Scoring,
    *,
    by: Sequence[str],
    train: Dataset | None,
    baseline: StrPath | None,
    max_drop: float,
) -> PreparedTask:
    """Apply `scoring` to `dataset`. The parameters are those of `evaluate`."""
    selected_dataset, task, request = scoring.select(dataset)
    return PreparedTask(
        full_dataset=dataset,
        dataset=selected_dataset,
        task=task,
        request=request,
        metric=Metric.from_name(scoring.metric, task, scoring.scheme),
        slices=build_slices(selected_dataset, task, by, train) if by else None,
        baseline=Baseline(baseline, task, max_drop) if baseline else None,
    )


def read_gold_from_logs(systems: Sequence[Any], scoring: Scoring) -> tuple[Dataset, Scoring]:
    """Return the gold of the logs in `systems`, and `scoring` with their values as defaults.

    The logs supply `labels` and `invalid_spans`, unless `scoring` sets them.
    """
    runs = {
        str(path): read_run(path)
        for path in list_prediction_files(systems)
        if LOG_KIND.matches_path(path)
    }
    if not runs:
        raise InputError(
            "The predictions need their gold: give `--dataset`. Only a .pred.jsonl file, or "
            "columns read with `--format conlleval`, hold their own."
        )
    require_comparable({path: run.task.signature for path, run in runs.items()})
    first_run = next(iter(runs.values()))
    invalid_spans = scoring.invalid_spans or first_run.header.invalid_spans
    labels = first_run.explicit_labels if scoring.labels is None else scoring.labels
    return first_run.dataset, replace(scoring, labels=labels, invalid_spans=invalid_spans)
