"""Runs a plan. Each model is loaded once, and only missing or outdated cells are evaluated."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..adapters.errors import RunStoppedError
from ..adapters.rules import Dictionary
from ..adapters.settings import Settings
from ..core.dataset import Dataset
from ..core.gold_policy import select_gold
from ..core.labels import find_matching_label
from ..data import load_dataset
from ..inference.inspection import find_missing_documents
from ..inference.loading import open_model
from ..inference.model import Model
from ..io.atomic import write_json
from ..io.log import lock_output
from ..io.output_guard import OutputKind, allow_overwrite, require_writable
from ..io.schema import read_stored_file
from ..io.serialize import compute_text_sha256
from ..messages.errors import InputError
from ..scoring.task import Task
from .cells import BenchCell, BenchRun, Preview
from .evaluation.evaluator import evaluate
from .evaluation.execution import Execution
from .evaluation.scoring_options import Scoring
from .plan import ModelSpec, Plan
from .storage.log_writer import RunStore
from .storage.record_log import LOG_KIND, SavedRun, get_log_path, parse_runs
from .storage.result_file import read_result
from .suites import Target

FORMAT = "ner-demo-bench"
VERSION = 1
INDEX_FILE_NAME = "bench.json"

_MAX_SLUG_LENGTH = 60


@dataclass(frozen=True)
class IndexEntry:
    """A cell in `bench.json`. The fields are stored keys."""

    model: str
    dataset: str
    trained_on: bool
    file: str
    state: str
    role: str | None = None
    language: str | None = None
    family: str | None = None
    error: str | None = None
    #: The name of the system that the model is one run of, if any.
    group: str | None = None


@dataclass(frozen=True)
class _Index:
    cells: list[IndexEntry]


class _CellJob(NamedTuple):
    cell: BenchCell
    dataset: Dataset
    scoring: Scoring


class _ModelJob(NamedTuple):
    spec: ModelSpec
    #: The opened model, or the error from opening it.
    model: Model | InputError
    cell_jobs: list[_CellJob]


@dataclass
class Matrix:
    """Runs each model of a plan on each of its datasets, and caches the results in a directory.

    Attributes:
        plan: The plan, from `ner_demo.runs.plan.read_plan`.
        output_directory: The output directory. It holds `bench.json`, a result file and a log for
            each cell, and the ledger of paid replies.
        settings: Values for the fields of `Settings` and `LlmOptions`, which override the plan's.
            Permission to pay or download can be given only here.
        deploy_model: A function that takes a model, and returns a context manager that yields the
            model to run, such as a Ray-backed copy.
        fresh: Whether to ignore cached records. Paid replies are still reused.
        resume: Whether to reuse records even if their model can't be identified. Set it only if
            those models are unchanged.
        cells: The state of each cell, by model name and dataset name.
    """

    plan: Plan
    output_directory: Path
    settings: dict[str, Any] = field(default_factory=dict)
    deploy_model: Callable[[Model], AbstractContextManager[Model]] = nullcontext
    fresh: bool = False
    resume: bool = False

    def __post_init__(self) -> None:
        self.output_directory = Path(self.output_directory)
        self._datasets: dict[str, Dataset | InputError] = {}
        self.cells = {
            (spec.name, target.name): BenchCell(
                model=spec.name,
                target=target,
                trained_on=spec.was_trained_on(target),
                file=f"cells/{_create_slug(target.name)}/{_create_slug(spec.name)}.json",
            )
            for spec in self.plan.model_specs
            for target in spec.targets
        }

    def preview(self) -> Preview:
        """Report the work that `run` would do, without loading a model, downloading or writing.

        Returns:
            Each cell's state, number of missing documents and estimated cost.
        """
        offline_matrix = replace(self, settings=self.settings | {"download": False})
        for spec in self.plan.model_specs:
            offline_matrix._prepare_model_job(spec)
        return Preview(list(offline_matrix.cells.values()))

    def run(self) -> BenchRun:
        """Evaluate each cell that is missing or outdated, and write `bench.json`.

        Returns:
            The state of each cell. A model or dataset that fails doesn't raise an error: its cells
            hold the message, and `passed` is False.

        Raises:
            InputError: `bench.json` in the output directory is an unrelated file, or is locked by
                another run.
        """
        index_path = self.output_directory / INDEX_FILE_NAME
        # Valid logs identify the index beside them, even if that file is damaged.
        has_logs = any(
            map(LOG_KIND.matches_path, self.output_directory.glob("cells/*/*.pred.jsonl"))
        )
        index_kind = OutputKind.from_format_name(
            FORMAT, remedy="Choose another `--output`, or delete it."
        )
        with allow_overwrite(has_logs):
            require_writable(index_path, index_kind)
        with lock_output(index_path):
            # Every cell is inspected first, so that the index is accurate whenever the run stops.
            queue = list(map(self._prepare_model_job, self.plan.model_specs))
            self._save_index()
            while queue:  # Popping releases each model's memory before the next one is loaded.
                self._run_model_job(queue.pop(0))
        return BenchRun(list(self.cells.values()))

    def _prepare_model_job(self, spec: ModelSpec) -> _ModelJob:
        model = self._open_model(spec)
        return _ModelJob(spec, model, list(self._prepare_cell_jobs(spec, model)))

    def _run_model_job(self, model_job: _ModelJob) -> None:
        jobs = [
            job for job in model_job.cell_jobs if job.cell.missing or job.cell.state != "cached"
        ]
        if isinstance(model_job.model, InputError) or not jobs:
            return
        with self.deploy_model(model_job.model) as model:
            for index, (cell, dataset, scoring) in enumerate(jobs):
                output_path = self.output_directory / cell.file
                _delete_unless_log_is_valid(output_path)
                try:
                    evaluation = evaluate(
                        dataset,
                        [model],
                        scoring=scoring,
                        execution=Execution(model_job.spec.batch_size),
                        output=output_path,
                        reuse="none" if self.fresh else "all",
                        resume=self.resume,
                        ledger=self.output_directory / "paid.jsonl",
                    )
                except RunStoppedError as error:
                    for remaining_job in jobs[index:]:
                        remaining_job.cell.record_error(error)
                    break
                except InputError as error:
                    cell.record_error(error)
                else:
                    cell.record_evaluation(evaluation)
        self._save_index()

    def _open_model(self, spec: ModelSpec) -> Model | InputError:
        try:
            settings = Settings.from_mapping(spec.settings | self.settings)
            if not spec.dictionary:
                adapter = open_model(spec.model, settings).adapter
                return Model(spec.name, adapter, settings, spec.model)
            training_datasets = [
                select_gold(load_dataset(name, download=settings.download), "training")
                for name in spec.dictionary
            ]
            return Model(spec.name, Dictionary.from_mentions(training_datasets), settings)
        except InputError as error:
            return error

    def _prepare_cell_jobs(self, spec: ModelSpec, model: Model | InputError) -> Iterator[_CellJob]:
        """Yield a job for each cell of `spec` that can run, and record the others' errors."""
        for target in spec.targets:
            cell = self.cells[spec.name, target.name]
            if isinstance(model, InputError):
                cell.record_error(model)
                continue
            try:
                dataset = self._get_dataset(target)
                scoring = Scoring(label_map=_resolve_label_map(spec, dataset), **spec.scoring)
                job = _CellJob(cell, dataset, scoring)
                self._inspect_cell(job, model, spec.batch_size)
            except InputError as error:
                cell.record_error(error)
            else:
                yield job

    def _get_dataset(self, target: Target) -> Dataset:
        """Return the dataset of `target`. It is loaded once, and an error is cached too."""
        if target.name not in self._datasets:
            try:
                download = bool(self.settings.get("download"))
                dataset = load_dataset(target.source, download=download, **target.options)
                info = {**dataset.info, "role": "pii"} if target.role == "pii" else dataset.info
                self._datasets[target.name] = replace(dataset, name=target.name, info=info)
            except InputError as error:
                self._datasets[target.name] = error
        dataset_or_error = self._datasets[target.name]
        if isinstance(dataset_or_error, InputError):
            raise dataset_or_error
        return dataset_or_error

    def _inspect_cell(self, job: _CellJob, model: Model, batch_size: int | str) -> None:
        """Set the cell's state, document counts and cost from its log, without running `model`."""
        cell = job.cell
        dataset, task, request = job.scoring.select(job.dataset)
        model = model.exclude_examples(dataset)
        prompt_labels = request.get_model_labels(model.name, model.labels)
        output_path = self.output_directory / cell.file
        runs = _read_logged_runs(output_path)
        store = RunStore.from_runs(model.name, runs, "all", batch_size, resume=self.resume)
        run_key = model.compute_run_key(request, batch_size)
        missing_documents = list(find_missing_documents(model, dataset, run_key, store))
        if not missing_documents and _is_result_current(output_path, runs, run_key, task):
            cell.state = "cached"
        if self.fresh:
            missing_documents = list(dataset)
        cell.documents = len(dataset)
        cell.missing = len(missing_documents)
        passages = list(map(model.create_passage, missing_documents))
        cell.cost = model.adapter.estimate_cost(passages, prompt_labels)

    def _save_index(self) -> None:
        groups = {spec.name: spec.group for spec in self.plan.model_specs}
        entries = [
            IndexEntry(
                model=cell.model,
                dataset=cell.target.name,
                trained_on=cell.trained_on,
                file=cell.file,
                state=cell.state,
                role=cell.target.role,
                language=cell.target.language,
                family=cell.target.family,
                error=cell.error,
                group=groups[cell.model],
            )
            for cell in self.cells.values()
        ]
        header = {"format": FORMAT, "version": VERSION, "plan": self.plan.name}
        write_json(
            self.output_directory / INDEX_FILE_NAME, header | {"cells": list(map(asdict, entries))}
        )


def read_index(path: Path) -> list[IndexEntry]:
    """Return the cells in the `bench.json` file at `path`."""
    return read_stored_file(path, _Index, FORMAT, VERSION, "Run bench again.").cells


def _read_logged_runs(output_path: Path) -> list[SavedRun]:
    """Return the runs in the log beside `output_path`, if it exists. Skip damaged lines."""
    log_file = get_log_path(output_path)
    if not log_file.is_file():
        return []
    with log_file.open("rb") as lines:
        return parse_runs(log_file, lines, skip_damaged=True)


def _delete_unless_log_is_valid(output_path: Path) -> None:
    """Delete a cell's result file and log if the log is missing, or its header is damaged."""
    log_file = get_log_path(output_path)
    if not LOG_KIND.matches_path(log_file):
        log_file.unlink(missing_ok=True)
        output_path.unlink(missing_ok=True)


def _is_result_current(output_path: Path, runs: list[SavedRun], run_key: str, task: Task) -> bool:
    """Return whether the result file and the last of `runs` are complete, for this key and task."""
    try:
        system = read_result(output_path).systems[0]
        run = runs[-1]
        has_all_records = len(run.systems[system["name"]].records) == len(task)
        is_same_job = (
            system["key"] == run_key and system["signature"] == run.task.signature == task.signature
        )
        is_log_intact = run.is_finished and not run.is_damaged and has_all_records
        return is_log_intact and is_same_job and bool(system["score"]["headline"])
    except (InputError, LookupError):
        return False


def _resolve_label_map(spec: ModelSpec, dataset: Dataset) -> dict[str, str]:
    """Return the mappings whose target label is in `dataset` and whose source label isn't."""
    label_map = {}
    for source, target in spec.label_map.items():
        dataset_label = find_matching_label(target, dataset.labels)
        if dataset_label and not find_matching_label(source, dataset.labels):
            label_map[source] = dataset_label
    return label_map


def _create_slug(name: str) -> str:
    """Return a portable file name for `name`. If it differs from `name`, a hash makes it unique."""
    slug = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[-_MAX_SLUG_LENGTH:]
    return name if slug == name else f"{slug}-{compute_text_sha256(name)[:6]}"
