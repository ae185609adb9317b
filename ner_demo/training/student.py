"""Fine-tuning: train, select a checkpoint on development data, and test once."""

import json
import shutil
import time
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, cast

from ..adapters.gliner.files import TRAINING_SUMMARY_FILE_NAME
from ..adapters.settings import Settings
from ..analysis.thresholds import ThresholdSweep
from ..core.dataset import Dataset
from ..core.prediction import Prediction
from ..data import load_dataset
from ..inference.loading import open_model
from ..inference.model import Model
from ..io.atomic import write_json, write_text
from ..io.log import lock_output
from ..io.output_guard import OutputKind, require_writable
from ..io.schema import read_stored_file
from ..io.serialize import compute_file_sha256, to_json
from ..io.text import StrPath, require_readable
from ..messages.errors import InputError, quote_value, raise_first_problem
from ..rendering.display import Renderable, Table
from ..runs import Execution, evaluate
from ..scoring.scorer import score
from ..scoring.task import Task
from . import conversion, loop
from .card import build_results_table, render_model_card, save_card
from .config import TrainingConfig
from .conversion import DataManifest
from .heads import open_trainable
from .trainable import Trainable, TrainingRow

FORMAT = "ner-demo-student"
VERSION = 1
SUMMARY_FILENAME = TRAINING_SUMMARY_FILE_NAME
#: A student below this F1, on development or test data, counts as having learned nothing.
MIN_F1 = 0.05


class _SummaryHeader(TypedDict):
    """The field that the summary has from the start of a run."""

    run: dict[str, Any]


@dataclass(frozen=True, repr=False)
class Student(Renderable):
    """A trained model, and the result of `finetune`.

    Attributes:
        folder: The directory that holds the model, its card and its evaluation.
        summary: The content of `training.json`: the recipe, the development result of each
            checkpoint, and the test scores.
    """

    folder: Path
    summary: dict[str, Any]

    @property
    def threshold(self) -> float | None:
        """The best threshold on development data, or None for a token classifier."""
        return cast(float | None, self.summary["chosen"]["threshold"])

    @property
    def name(self) -> str:
        """The name to pass to `load_model`: `hf:FOLDER` or `gliner:FOLDER`."""
        backend = "hf" if self.summary.get("head") == "tokens" else "gliner"
        return f"{backend}:{self.folder}"

    @property
    def learned(self) -> bool:
        """Whether F1 is at least 0.05 on both development and test data."""
        development_f1 = self.summary["chosen"]["f1"]
        test_f1 = self.summary["test"]["student"]["f1"]
        return bool(min(development_f1, test_f1) >= MIN_F1)

    def to_dict(self) -> dict[str, Any]:
        """Return `folder`, `learned` and the keys of `summary` as one dictionary."""
        return {"folder": str(self.folder), "learned": self.learned, **self.summary}

    def build_blocks(self) -> list[str | Table]:
        """Return the paragraphs and tables to display."""
        best_checkpoint = self.summary["chosen"]
        threshold_note = f" and threshold {self.threshold:g}" if self.threshold else ""
        return [
            f"Chosen on development data: step {best_checkpoint['step']:,}{threshold_note}, with "
            f"F1 {best_checkpoint['f1']:.4f} there.",
            build_results_table(self.summary),
            *(self._describe_usage() if self.learned else self.likely_causes()),
        ]

    def _describe_usage(self) -> list[str]:
        words = "the gold's tokens" if self.summary["test"].get("words") == "gold" else "raw text"
        lines = [f"It was tested on {words}. Use it as the model {self.name}"]
        if self.threshold:
            lines.append("It keeps its threshold, so that needs no flag.")
        return lines

    def likely_causes(self) -> list[str]:
        """Return the lines that explain why a student may have learned nothing, with remedies."""
        step_count = self.summary["history"][-1]["step"]
        learning_rate = self.summary["run"]["recipe"]["learning_rate"]
        rate_description = f"{learning_rate:g}" if learning_rate else "the default"
        return [
            f"FAILED: the student learned nothing (F1 below {MIN_F1}). Likely causes:",
            f"- Too little training: it took {step_count:,} steps, and a new head needs several "
            "hundred. Train for more epochs, or add data.",
            f"- The learning rate ({rate_description}): try a third of it, and three times it.",
            "- Too few mentions, or labels that mean different things in each split: see "
            "`python -m ner_demo.data check` on the splits.",
        ]


def finetune(
    data: StrPath,
    base: str,
    output: StrPath,
    recipe: TrainingConfig = TrainingConfig(),  # noqa: B008
    *,
    retain: Dataset | None = None,
    download: bool = False,
) -> Student:
    """Train `base`, select the best checkpoint on development data, and score it on the test split.

    The same call resumes an interrupted run.

    Args:
        data: A directory that `convert_gold` or `convert_reviewed` wrote.
        base: A trained model with the head that `data` was converted for, or a bare encoder.
        output: The directory for the student, its model card and its evaluation.
        recipe: The training hyperparameters.
        retain: Another gold dataset on which to compare the student with `base`, to measure
            forgetting.
        download: Whether `base` may be downloaded.

    Returns:
        The student. Check `learned`: a student that learned nothing raises no error.

    Raises:
        InputError: If `data` was modified, doesn't suit `base` or has a model's unreviewed
            labels; if `output` holds unrelated files or a different run; if `retain` is given
            for a token classifier with a new head; or if the device is unavailable or runs out
            of memory.
    """
    data_directory = Path(data)
    output_directory = Path(output)
    manifest = conversion.read_manifest(data_directory)
    head = manifest.get("head", "spans")
    words = manifest.get("words", "own")
    open_base_model = partial(
        open_trainable, base, head, manifest["labels"], download=download, recipe=recipe
    )
    model = open_base_model()
    # A token classifier with a new head has no baseline to be compared with.
    has_baseline = head == "spans" or not model.is_bare
    if retain and not has_baseline:
        raise InputError(f"{base} doesn't have these labels, so it has nothing to `--retain`.")
    run = {"base": model.identity, "recipe": asdict(recipe), "data": manifest["sha256"]}
    header = {"format": FORMAT, "version": VERSION, "run": run, "head": head, "bare": model.is_bare}
    with lock_output(output_directory):
        summary = _start_or_resume_run(output_directory, header)
        if "chosen" not in summary:
            summary |= _train_model(model, data_directory, manifest, recipe, output_directory)
            write_json(output_directory / SUMMARY_FILENAME, summary)
        shutil.rmtree(output_directory / "checkpoints", ignore_errors=True)
        pending_datasets = {}
        if "test" not in summary:
            pending_datasets["test"] = _load_gold(data_directory, manifest, "test")
        if retain:
            pending_datasets["retain"] = retain
        for name, dataset in pending_datasets.items():
            baseline = open_base_model() if has_baseline else None
            student = Student(output_directory, summary)
            summary[name] = _evaluate_student(baseline, student, dataset, name, words)
            write_json(output_directory / SUMMARY_FILENAME, summary)
        save_card(output_directory, render_model_card(summary, manifest))
    return Student(output_directory, summary)


def _start_or_resume_run(output_directory: Path, header: dict[str, Any]) -> dict[str, Any]:
    """Return the summary of the run in `output_directory`. Raise if it differs from `header`."""
    require_writable(output_directory, OutputKind.from_format_name(FORMAT, SUMMARY_FILENAME))
    summary_path = output_directory / SUMMARY_FILENAME
    if not summary_path.exists():
        write_json(summary_path, header)
    remedy = "Choose a new `--output` folder."
    summary: dict[str, Any] = dict(
        read_stored_file(summary_path, _SummaryHeader, FORMAT, VERSION, remedy)
    )
    # A run from an earlier release lacks the newer recipe fields, which count as their defaults.
    stored_recipe = asdict(TrainingConfig()) | summary["run"].get("recipe", {})
    stored_run = summary["run"] | {"recipe": stored_recipe}
    changed_keys = [key for key, value in header["run"].items() if stored_run.get(key) != value]
    if changed_keys:
        raise InputError(
            f"{output_directory} holds a run whose {' and '.join(changed_keys)} differed. Repeat "
            "that run to resume it, or choose a new `--output` folder."
        )
    return summary


def _train_model(
    model: Trainable,
    data_directory: Path,
    manifest: DataManifest,
    recipe: TrainingConfig,
    output_directory: Path,
) -> dict[str, Any]:
    """Train and save `model`, and return the entries to add to the summary."""
    rows_path = _get_verified_path(data_directory, manifest, "train.json")
    rows: list[TrainingRow] = json.loads(rows_path.read_bytes())
    remedy = "Convert the data again, for this model."
    if manifest["words_splitter"] != model.words_splitter:
        raise InputError(f"{data_directory} was split into words for another model. {remedy}")
    if manifest["model"] != model.identity:
        problems = []
        for index, message in model.find_misread_rows(rows):
            document_id = quote_value(rows[index]["document_id"])
            problems.append(f"{data_directory}, document {document_id}: {message} {remedy}")
        raise_first_problem(problems)
    development = _load_gold(data_directory, manifest, "development")
    words = manifest.get("words", "own")
    evaluate_checkpoint = partial(_evaluate_checkpoint, model, development, words)
    start_time = time.monotonic()
    history = loop.run_training(
        model, rows, recipe, output_directory / "checkpoints", evaluate_checkpoint
    )
    model.save_model(output_directory)
    return {
        "history": history,
        "chosen": loop.get_best_result(history),
        "seconds": time.monotonic() - start_time,
    }


def _evaluate_checkpoint(
    model: Trainable, development: Dataset, words: str
) -> loop.DevelopmentResult:
    """Return the F1 of `model` on `development`, at the best threshold if it has one."""
    student = Model("student", model, Settings(windows=True, words=words))
    records = list(student.pipe(development, development.labels))
    raise_first_problem(
        [f"On development data: {record.error}" for record in records if record.error]
    )
    if model.default_threshold is None:
        return {"threshold": None, "f1": score(development, records).micro().f1}
    curve = ThresholdSweep(Task.from_gold(development, None), records).overall
    return {"threshold": curve.best_threshold, "f1": curve.get_metrics_at(curve.best_threshold).f1}


def _evaluate_student(
    baseline: Trainable | None, student: Student, dataset: Dataset, name: str, words: str
) -> dict[str, Any]:
    """Score `student` and `baseline` on `dataset`, and return the summary's entry for `name`."""
    device = student.summary["run"]["recipe"]["device"]
    evaluation_directory = student.folder / "evaluation"
    settings = Settings(device=device, windows=True, words=words)
    student_model = open_model(student.name, settings)
    student_model.name = "student"
    models = [student_model]
    if baseline:
        baseline.library.to(device)
        models.append(Model("base", baseline, settings))
    evaluation = evaluate(
        dataset,
        models,
        execution=Execution("auto", warmups=0),
        output=evaluation_directory / f"{name}.json",
    )
    if not evaluation.complete:
        raise InputError(f"The student is saved, but couldn't be scored.\n{evaluation}")
    prediction_lines = map(_serialize_prediction, evaluation.records["student"])
    write_text(evaluation_directory / f"{name}.student.jsonl", prediction_lines)

    overall_scores = {
        system: {"f1": system_score.micro().f1, "interval": system_score.interval()}
        for system, system_score in evaluation.scores.items()
    }
    difference = asdict(evaluation.comparison.between("student", "base")) if baseline else None
    f1_by_label = {}
    for label in dataset.labels:
        f1_by_label[label] = {
            system: system_score.label(label).f1
            for system, system_score in evaluation.scores.items()
        }
    return {
        "dataset": dataset.name,
        "documents": len(dataset),
        "words": evaluation.systems["student"].words,
        **overall_scores,
        "difference": difference,
        "labels": f1_by_label,
    }


def _serialize_prediction(prediction: Prediction) -> str:
    entities = [span.to_dict() for span in prediction.entities]
    return to_json({"document_id": prediction.document_id, "entities": entities}) + "\n"


def _load_gold(data_directory: Path, manifest: DataManifest, split: str) -> Dataset:
    return load_dataset(_get_verified_path(data_directory, manifest, f"{split}.gold.json"))


def _get_verified_path(data_directory: Path, manifest: DataManifest, filename: str) -> Path:
    """Return the path of `filename`, after checking its SHA-256 against `manifest`."""
    path = data_directory / filename
    require_readable(path)
    if compute_file_sha256(path) != manifest["sha256"][filename]:
        raise InputError(f"{path} changed after it was checked. Convert the data again.")
    return path
