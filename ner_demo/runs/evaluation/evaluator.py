"""`evaluate`: scores saved predictions and models on one dataset, and compares them.

A dataset passes through these stages once:

1. Validate the arguments and the output path (`validation`).
2. Prepare the task (`task_preparation`) and the systems (`system_preparation`).
3. Get each system's predictions (`system_runner`).
4. Score them (`system_scoring`).
5. Compare the systems.
6. Save the result.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...adapters.settings import Settings
from ...core.dataset import Dataset
from ...core.memory import pause_garbage_collector
from ...inference.provenance import collect_provenance
from ...io.atomic import write_json
from ...io.text import StrPath
from ...scoring.comparison import Comparison
from ...scoring.slice_comparison import Slices
from ..storage.log_writer import LogWriter, open_log_writer
from .execution import Execution, resolve_ledger_path
from .gate import DEFAULT_MAX_DROP
from .result import Evaluation
from .robustness import Robustness
from .scoring_options import Scoring
from .system_preparation import (
    QueuedSystem,
    authorize_paid_models,
    create_variants,
    prepare_systems,
)
from .system_runner import SystemRunner
from .system_scoring import SystemResult, add_model_measurements, score_system
from .task_preparation import PreparedTask, prepare_task, read_gold_from_logs
from .validation import validate_arguments, validate_output_path


def evaluate(
    dataset: Dataset | None,
    systems: Iterable[Any],
    *,
    scoring: Scoring = Scoring(),  # noqa: B008
    settings: Settings = Settings(),  # noqa: B008
    execution: Execution = Execution(),  # noqa: B008
    output: StrPath | None = None,
    reuse: str = "unfinished",
    resume: bool = False,
    ledger: StrPath | None = None,
    baseline: StrPath | None = None,
    max_drop: float = DEFAULT_MAX_DROP,
    by: Sequence[str] = (),
    train: Dataset | None = None,
    perturb: Sequence[str] = (),
) -> Evaluation:
    """Score systems on one dataset, and test their differences for significance.

    Args:
        dataset: The gold dataset. If None, the gold is read from the `.pred.jsonl` files in
            `systems`.
        systems: Model names, loaded models, your own model objects, `Saved` prediction files and
            `SavedRuns`.
        scoring: Which documents and labels to score, and by which rules.
        settings: How to load and run the models. A loaded model accepts a new `threshold`,
            `windows` or `words`, and rejects any other change. `threshold` also applies to saved
            predictions.
        execution: The batch size, and the numbers of repetitions and warm-up calls.
        output: The path of the result file. Records are appended to the log beside it as they
            finish. If None, nothing is saved.
        reuse: Which records in an existing log may be reused: `unfinished`, `all` or `none`.
        resume: Whether to reuse records even if their model can't be identified. Set it only if
            the model is unchanged.
        ledger: The path of the file that stores paid replies and their costs. By default it is
            beside `output`.
        baseline: The path of an earlier result, for the regression gate. The result's `passed`
            holds the verdict.
        max_drop: A drop in the metric above this value fails the gate, whatever its p-value.
        by: The fields whose slices are also scored: keys of `meta`, or `length`, `case`, `depth`
            and `seen`.
        train: The training split, which the `seen` field needs.
        perturb: The perturbations on which each model is also run: `lower`, `upper`, `typos`,
            `swap` and `punctuation`.

    Returns:
        The scores, comparisons and records of all systems. A model that fails to load, or fails on
        a document, doesn't raise an error: its records hold the failure, and `complete` is False.

    Raises:
        InputError: An argument or input file is invalid, `output` can't be written or would
            replace an unrelated file, a paid model isn't permitted, or a provider's error stops
            the run.
    """
    # Stages 1 and 2 hold every check that can reject the run, so that they all precede the first
    # model call and the first write.
    validate_arguments(dataset, systems, scoring, reuse)
    systems = list(systems)
    output_path = Path(output) if output else None
    ledger_file = resolve_ledger_path(ledger, output_path)
    if output_path:
        validate_output_path(output_path, systems, scoring, baseline)

    if dataset is None:
        dataset, scoring = read_gold_from_logs(systems, scoring)
    with pause_garbage_collector():
        prepared = prepare_task(
            dataset, scoring, by=by, train=train, baseline=baseline, max_drop=max_drop
        )
        queue = prepare_systems(systems, prepared, scoring, settings)
    variants = create_variants(prepared.dataset, perturb, scoring.seed, queue)
    datasets = [prepared.dataset, *variants.values()]
    authorize_paid_models(queue, datasets, execution.repeats, ledger_file)

    with open_log_writer(output_path, reuse) as log_writer:
        log_writer.start_run(prepared.dataset, prepared.task)
        runner = SystemRunner(
            prepared, execution, log_writer, reuse=reuse, resume=resume, ledger=ledger_file
        )
        results = _predict_and_score(queue, runner, variants)
        evaluation = _compare_systems(results, prepared, scoring, has_variants=bool(variants))
        if output_path:
            return _save_evaluation(evaluation, output_path, log_writer)
        return evaluation


def _predict_and_score(
    queue: list[QueuedSystem], runner: SystemRunner, variants: Mapping[str, Dataset]
) -> dict[str, SystemResult]:
    """Take each system through stages 3 and 4, and return the results by name. Empty `queue`.

    A model is scored before the next one runs, because only a model with a headline score is run
    on `variants`, and it has to be still in memory for that.
    """
    results = {}
    while queue:
        # This drops the last reference to the previous model, before the next one is loaded.
        queued = queue.pop(0)
        system_output = runner.get_predictions(queued)
        result = score_system(system_output, runner.prepared)
        result = add_model_measurements(result, queued, runner.prepared, variants, runner.ledger)
        results[result.system.name] = result
    return results


def _compare_systems(
    results: Mapping[str, SystemResult],
    prepared: PreparedTask,
    scoring: Scoring,
    has_variants: bool,
) -> Evaluation:
    """Test the differences between systems, against the baseline, by slice and by variant."""
    scores = {name: result.score for name, result in results.items()}
    drops = [drop for result in results.values() for drop in result.drops]
    comparison = Comparison.from_scores(scores, scoring.scheme, metric=scoring.metric)
    return Evaluation(
        dataset=prepared.dataset,
        comparison=comparison,
        systems={name: result.system for name, result in results.items()},
        records={name: result.records for name, result in results.items()},
        gate=prepared.baseline.check_regressions(comparison) if prepared.baseline else None,
        provenance=collect_provenance(),
        slices=None
        if prepared.slices is None
        else Slices.from_comparison(comparison, prepared.slices),
        robustness=Robustness.from_drops(prepared.metric, drops) if has_variants else None,
        masking={name: result.masking for name, result in results.items() if result.masking},
    )


def _save_evaluation(
    evaluation: Evaluation, output_path: Path, log_writer: LogWriter
) -> Evaluation:
    """Write the result file and finish the log. If no model loaded, keep the previous result."""
    load_errors = [system.load_error for system in evaluation.systems.values()]
    if all(load_errors) and output_path.exists():
        log_writer.roll_back()
        return evaluation
    write_json(output_path, evaluation.to_dict())
    log_writer.finish_run(evaluation.provenance, drop_earlier_runs=not any(load_errors))
    return replace(evaluation, saved=output_path)
