"""`explain`: the error analysis of saved runs, or of predictions in memory."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ...analysis.systems import Analysis
from ...core.dataset import Document
from ...core.signature import require_comparable
from ...io.atomic import write_json
from ...io.output_guard import OutputKind, require_writable
from ...io.text import StrPath
from ...messages.errors import InputError, format_list, quote_value
from ...scoring.result import Score
from ...scoring.scorer import (
    Documents,
    PredictionsInput,
    Runs,
    score_stored_records,
    score_user_predictions,
)
from ...scoring.slicing import build_slices, select_default_slice_fields
from ...scoring.task import Task
from ..storage.record_log import SavedRun, SavedSystem, read_run

FORMAT = "ner-demo-analysis"
VERSION = 1


class _ScoredSystems(NamedTuple):
    documents: Any
    task: Task
    scores: dict[str, Score]
    #: Each system's predictions. For `Runs`, those of the first run.
    records: dict[str, Any]


def explain(
    source: StrPath | Iterable[StrPath] | Documents,
    systems: Mapping[str, PredictionsInput] | Sequence[str] | None = None,
    *,
    train: Iterable[Document] | None = None,
    by: Iterable[str] | None = None,
    top: int = 10,
    output: StrPath | None = None,
) -> Analysis:
    """Analyze the errors in existing predictions, without running a model.

    Call it as `explain("X.pred.jsonl")`, or as
    `explain(gold, {"old": predictions, "new": predictions})`.

    Args:
        source: The paths of one or more `.pred.jsonl` files, or the gold documents.
        systems: With paths, the names of the systems to analyze (by default, all). With gold
            documents, each system's predictions by name. The first system is the reference that
            the others are compared with.
        train: The training split, for recall on seen and unseen mentions.
        by: The fields in which to search for weak slices. By default, the built-in fields and the
            keys of `meta` that have few distinct values.
        top: The number of examples in each list.
        output: The path of a JSON file to write the analysis to.

    Returns:
        The error analysis of each system.

    Raises:
        InputError: `source` or a prediction is invalid, the files have different gold, a name in
            `systems` is unknown, or `output` would replace an unrelated file.
    """
    if output:
        require_writable(Path(output), OutputKind.from_format_name(FORMAT))
    if isinstance(systems, Mapping) and systems:
        documents, task, scores, records = _score_in_memory_systems(source, systems)
    else:
        documents, task, scores, records = _score_logged_systems(source, systems)
    train = None if train is None else list(train)
    field_names = by or select_default_slice_fields(documents, task, bool(train))
    all_slices = build_slices(documents, task, field_names, train)
    slice_counts = Counter(data_slice.field for data_slice in all_slices)
    slices = [data_slice for data_slice in all_slices if slice_counts[data_slice.field] > 1]
    analysis = Analysis.from_scores(scores, records, train, max(0, top), slices)
    if output:
        write_json(Path(output), {"format": FORMAT, "version": VERSION} | analysis.to_dict())
    return analysis


def _score_in_memory_systems(gold: Any, systems: Mapping[str, PredictionsInput]) -> _ScoredSystems:
    if isinstance(gold, str | PathLike):
        raise InputError(f"Give the gold as documents, as in load_dataset({quote_value(gold)}).")
    documents = gold if isinstance(gold, Sequence) else list(gold)
    task = Task.from_gold(documents, None)
    if task.excluded_ids:
        documents = [
            document
            for document_id, document in zip(task.gold.input_ids, documents, strict=True)
            if document_id in task.index_by_id
        ]
    records = {name: _collect_first_run(predictions) for name, predictions in systems.items()}
    scores = {
        name: score_user_predictions(
            task, predictions if isinstance(predictions, Runs) else records[name], {}
        )
        for name, predictions in systems.items()
    }
    return _ScoredSystems(documents, task, scores, records)


def _collect_first_run(predictions: Any) -> Any:
    """Return the first of `Runs`, or else `predictions`, in a form that can be iterated twice."""
    if isinstance(predictions, Runs) and predictions:
        predictions = predictions[0]
    return predictions if isinstance(predictions, Mapping | str) else list(predictions)


def _score_logged_systems(source: Any, names: Iterable[str] | None) -> _ScoredSystems:
    first_run, saved_systems = _read_logs(source)
    records = {name: saved.records for name, saved in saved_systems.items()}
    task = first_run.task
    for name in names or ():
        if name not in records:
            raise InputError(
                f"There is no system {quote_value(name)}. Choose from: {format_list(records)}."
            )
    scores = {
        name: score_stored_records(task, records[name], bool(saved_systems[name].system.runs))
        for name in names or records
    }
    return _ScoredSystems(first_run.dataset, task, scores, records)


def _read_logs(source: Any) -> tuple[SavedRun, dict[str, SavedSystem]]:
    """Return the first run in `source`, and the systems of all its runs by unique name."""
    is_collection = isinstance(source, Iterable) and not isinstance(source, str | Mapping)
    paths = list(source) if is_collection else [source]
    if not paths or not all(isinstance(path, str | PathLike) for path in paths):
        raise InputError(
            'Give a .pred.jsonl file, or call explain(gold, {"name": predictions}). It needs the '
            "text, which from_tags puts beside lists of tags."
        )
    runs = {str(path): read_run(Path(path)) for path in paths}
    require_comparable({path: run.task.signature for path, run in runs.items()})
    saved_systems: dict[str, SavedSystem] = {}
    for path, run in runs.items():
        for name, saved in run.systems.items():
            unique_name = f"{name} ({path})" if name in saved_systems else name
            saved_systems[unique_name] = saved
    if not saved_systems:
        raise InputError(f"{paths[0]} holds no predictions: its run stopped early. Run it again.")
    return next(iter(runs.values())), saved_systems
