"""Reads the predictions of systems that have already run: another tool's file, or a record log."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from pathlib import Path
from typing import Any

from ...core.candidates import Threshold, parse_span_score, passes_threshold
from ...core.dataset import Dataset
from ...core.labels import find_matching_label
from ...core.prediction import Prediction
from ...core.span_conversion import get_score, get_span_label, parse_span_fields
from ...core.spans import Span
from ...data import load_predictions
from ...io.serialize import compute_file_sha256
from ...io.text import StrPath
from ...messages.errors import (
    InputError,
    escape_unprintable,
    format_count,
    format_list,
    quote_value,
)
from ...messages.option_names import format_option_names
from ...scoring.records import align_predictions
from ...scoring.task import Task, find_duplicates
from ..storage.record_log import LOG_KIND, SavedRun, SavedSystem, read_run
from ..storage.system import System

#: A system is named after its file, without these suffixes.
_SUFFIXES = (".txt", ".json", ".jsonl", ".tsv", ".csv", ".conll", ".iob2", ".bio", ".parquet")


@dataclass(frozen=True)
class Saved:
    """A prediction file for `evaluate` to score.

    Attributes:
        path: The path of the predictions, or of a `.pred.jsonl` log, which can hold several
            systems.
        options: The options for reading it, as keyword arguments of `load_predictions`.
    """

    path: StrPath
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class SavedRuns:
    """Several runs of one system, which `evaluate` scores together.

    Attributes:
        name: The system's name.
        files: The prediction files. Each file, and each repetition in a file, is one run.
    """

    name: str
    files: Sequence[Saved]


@dataclass
class SystemOutput:
    """A system's description and records."""

    system: System
    records: list[Prediction]
    #: Returns the source location of the record at an index, for error messages.
    locate: Callable[[int], str] = lambda index: f"Record {index + 1}"

    def apply_threshold(self, threshold: Threshold) -> None:
        """Change the records to those that the system would have produced at `threshold`."""

        def is_accepted(span: Any, default: float | None) -> bool:
            return passes_threshold(_get_span_score(span), get_span_label(span), threshold, default)

        def filter_record(record: Prediction) -> Prediction:
            # Each span is paired with the default for a label that `threshold` doesn't list. The
            # defaults preserve the saved decision: an entity passes, and a candidate doesn't.
            pairs: list[tuple[Any, float | None]] = [(span, None) for span in record.entities or ()]
            pairs += [(span, math.inf) for span in record.candidates]
            return record._replace(
                entities=[span for span, default in pairs if is_accepted(span, default)],
                candidates=[span for span, default in pairs if not is_accepted(span, default)],
                rejected=[span for span in record.rejected if is_accepted(span, None)],
            )

        spans = [span for record in self.records for span in record.entities or ()]
        if unscored_count := sum(_get_span_score(span) is None for span in spans):
            self.system = self.system.with_note(
                format_option_names(
                    f"The threshold was not applied to {unscored_count:,} of its "
                    f"{format_count(len(spans), 'span')}, which have no numeric score and were all "
                    "kept. If the file has scores, name their field with "
                    "`--prediction-fields score=NAME`."
                )
            )
        self.records = list(map(filter_record, self.records))
        self.system = replace(self.system, frozen_threshold=threshold)


def _get_span_score(span: Any) -> float | None:
    """Return the score of `span` if it is a number, under any of its usual names."""
    score = parse_span_score(span)
    return parse_span_score({"score": get_score(span)}) if score is None else score


def list_prediction_files(systems: Sequence[Any]) -> list[Path]:
    """Return the paths of all prediction files in `systems`."""
    paths: list[Path] = []
    for system in systems:
        members = system.files if isinstance(system, SavedRuns) else [system]
        paths += [Path(member.path) for member in members if isinstance(member, Saved)]
    return paths


def read_outputs(
    saved: Saved, full_dataset: Dataset, task: Task, label_map: Mapping[str, str]
) -> list[SystemOutput]:
    """Read each system in `saved`, which covers `full_dataset`, and keep the records of `task`."""
    path = Path(saved.path).expanduser()
    if LOG_KIND.matches_path(path):
        run = read_run(path)
        if not run.systems:
            raise InputError(f"{path} holds no predictions: its run stopped early. Run it again.")
        outputs = [_convert_logged_system(run, system, task) for system in run.systems.values()]
    else:
        outputs = [_read_prediction_file(path, saved.options, full_dataset)]

    unselected_ids: set[str] = set()
    if saved.options.get("subset"):
        unselected_ids = {
            str(record.document_id) for output in outputs for record in output.records
        }
    elif len(task) != len(full_dataset):
        unselected_ids = {document.document_id for document in full_dataset}
    unselected_ids -= set(task.gold.ids)

    for output in outputs:
        if unselected_ids:
            _remove_records(output, unselected_ids)
        align_predictions(task, output.records, output.locate)  # Raises for a malformed record.
        if label_map:
            output.records = [_relabel_record(record, label_map) for record in output.records]
            output.system = replace(output.system, label_map=dict(label_map))
        _require_requested_label(output, path, task)
    return outputs


def read_runs(
    group: SavedRuns, full_dataset: Dataset, task: Task, label_map: Mapping[str, str]
) -> SystemOutput:
    """Read the files of `group` as one system, with one repetition for each run."""
    outputs: list[SystemOutput] = []
    run_names: list[str] = []
    records: list[Prediction] = []
    # For each record, the output that it came from and its index there.
    origins: list[tuple[SystemOutput, int]] = []
    for saved in group.files:
        output, *other_outputs = read_outputs(saved, full_dataset, task, label_map)
        if other_outputs:
            raise InputError(
                f"{saved.path} holds several systems, so it isn't one run of "
                f"{quote_value(group.name)}. Give each its own file."
            )
        repetitions = sorted({record.repetition for record in output.records}) or [0]
        run_indices = {
            repetition: index for index, repetition in enumerate(repetitions, len(run_names))
        }
        records += (
            record._replace(repetition=run_indices[record.repetition]) for record in output.records
        )
        origins += zip(repeat(output), range(len(output.records)))
        run_names += [str(saved.path)] * len(repetitions)
        outputs.append(output)

    def locate_record(index: int) -> str:
        source_output, source_index = origins[index]
        return source_output.locate(source_index)

    system = _merge_systems([output.system for output in outputs], group.name, run_names)
    return SystemOutput(system, records, locate_record)


def _merge_systems(systems: Sequence[System], name: str, run_names: Sequence[str]) -> System:
    """Return the description of one system whose runs are `systems`."""
    file_hashes = [system.identity.get("sha256") for system in systems if not system.adapter]
    notes = list(dict.fromkeys(note for system in systems for note in system.notes))
    if len(run_names) == 1:
        notes.append("It has only one run, so nothing is known of how its runs vary.")
    elif find_duplicates(filter(None, file_hashes)):
        notes.append(
            "Some of its files are identical. If they are copies, its runs seem to vary too little."
        )
    return replace(
        systems[0],
        name=name,
        runs=run_names,
        notes=notes,
        key=None,
        repairs=sum(system.repairs for system in systems),
    )


def _read_prediction_file(path: Path, options: Mapping[str, Any], gold: Dataset) -> SystemOutput:
    predictions = load_predictions(path, gold, **options)
    name = path.stem if path.suffix.lower() in _SUFFIXES else path.resolve().name
    system = System(
        name.removesuffix(".pred"),
        identity={
            "file": path.name,
            "sha256": compute_file_sha256(path) if path.is_file() else None,
        },
        repairs=predictions.repairs,
        notes=predictions.notes,
    )
    return SystemOutput(system, predictions.records, predictions.locate)


def _convert_logged_system(run: SavedRun, saved: SavedSystem, task: Task) -> SystemOutput:
    """Return the output of `saved`, a system in `run`, if it can be scored on `task`."""
    system = saved.system
    if system.settings:  # Only a model has settings, and only a model was prompted with labels.
        _require_same_prompts(run, system, task)
    _require_same_tag_repair(run, system, task)
    texts = {document["document_id"]: document["text"] for document in run.documents}
    records = [
        record._replace(text=texts.get(record.document_id or "")) for record in saved.records
    ]
    if not run.is_finished:
        system = system.with_note("Its run was interrupted. Rerun it to resume.")
    return SystemOutput(system, records, lambda index: f"{run.path}:{saved.line_numbers[index]}")


def _require_same_prompts(run: SavedRun, system: System, task: Task) -> None:
    run_prompts = {label: run.header.dataset["labels"].get(label) for label in run.header.labels}
    for label, prompt in task.prompts.items():
        if label not in run_prompts:
            raise InputError(
                f"{run.path}: {quote_value(system.name)} can't be scored here, because the labels "
                f"differ: it was asked for {format_list(run_prompts)}, and not for "
                f"{escape_unprintable(label)}. Request the same with `--labels`, or run it again."
            )
        run_prompt = run_prompts[label]
        if run_prompt not in (prompt, None):
            raise InputError(
                f"{run.path}: {quote_value(system.name)} can't be scored here, because the labels "
                f"differ: it was asked for {escape_unprintable(label)} as "
                f"{quote_value(run_prompt)}, and this dataset's prompt name for it is "
                f"{quote_value(prompt)}. Run it again on this dataset."
            )


def _require_same_tag_repair(run: SavedRun, system: System, task: Task) -> None:
    tagging = run.header.dataset.get("tagging") or {}
    repair = tagging.get("repair", "conlleval")
    if system.repairs and repair != task.repair:
        raise InputError(
            f"{run.path}: {quote_value(system.name)} can't be scored here, because the tag repair "
            f"differs: its tags were read with `--repair {repair}`. Use that, or score its "
            "original file."
        )


def _relabel_record(record: Prediction, label_map: Mapping[str, str]) -> Prediction:
    def relabel_span(span: Any) -> Any:
        label = get_span_label(span)
        if label not in label_map:
            return span
        span_values = (
            None if isinstance(span, dict) and "label" in span else parse_span_fields(span)
        )
        span_dict = Span(*span_values).to_dict() if span_values else dict(span)
        return span_dict | {"label": label_map[label]}

    return record._replace(
        entities=list(map(relabel_span, record.entities or ())),
        candidates=list(map(relabel_span, record.candidates)),
        rejected=list(map(relabel_span, record.rejected)),
    )


def _require_requested_label(output: SystemOutput, path: Path, task: Task) -> None:
    """If no span has a requested label, raise `InputError` for unknown labels, or add a note."""
    label_counts: Counter[str] = Counter()
    for record in output.records:
        for label in map(get_span_label, record.entities or ()):
            if label in task.prompts:
                return
            label_counts[label] += 1
    if label_counts.keys() - task.excluded_labels:
        example = _suggest_label_map(list(label_counts), list(task.prompts))
        raise InputError(
            f"{path}: no span carries a requested label, so the score would be 0. The file has: "
            f"{format_list(label_counts, 30)}. Requested: {format_list(task.prompts, 30)}. Connect "
            f"them with `--label-map {example}`"
        )
    if any(record.status == "ok" for record in output.records):
        output.system = output.system.with_note("It predicts none of the requested entities.")


def _suggest_label_map(predicted_labels: Sequence[str], requested_labels: Sequence[str]) -> str:
    prompts = {label: label for label in requested_labels}
    pairs = [(source, find_matching_label(source, prompts)) for source in predicted_labels]
    entries = [escape_unprintable(f"{source}={target}") for source, target in pairs if target]
    return " ".join(entries) or "FROM=TO"


def _remove_records(output: SystemOutput, document_ids: Collection[str]) -> None:
    remaining_indices = [
        index
        for index, record in enumerate(output.records)
        if record.document_id not in document_ids
    ]
    locate_original = output.locate
    output.records = [output.records[index] for index in remaining_indices]
    output.locate = lambda index: locate_original(remaining_indices[index])
