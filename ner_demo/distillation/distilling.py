"""Distillation of a teacher into a small token classifier, exported as a checked INT8 package."""

import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..adapters import checkpoints, resolve_pins
from ..adapters.onnx.package import Package
from ..adapters.settings import Settings
from ..core.dataset import Dataset, Document
from ..core.gold_policy import is_permitted, permit_local_teacher, select_gold
from ..core.label_source import LabelSource
from ..extras import import_optional
from ..inference.labels import LabelRequest
from ..inference.loading import open_model
from ..inference.model import Model
from ..io.atomic import remove_stale_partials, write_json
from ..io.output_guard import OutputKind, require_writable
from ..io.text import StrPath, read_text
from ..messages.errors import InputError, format_count
from ..messages.progress import log_info
from ..onnx_check import ParityGate, QuantizationConfig, check_export
from ..onnx_check.gate import compute_agreement, count_spans
from ..rendering.display import (
    Renderable,
    Table,
    format_decimal,
    format_interval_cell,
    format_p_value,
    render_markdown,
)
from ..runs import Evaluation, Execution, Scoring, evaluate
from ..statistics.descriptive import safe_divide
from ..training.card import save_card
from ..training.config import TrainingConfig
from ..training.conversion import convert_gold
from ..training.heads import open_trainable
from ..training.student import FORMAT, SUMMARY_FILENAME, Student, finetune
from . import teacher_labels

DEFAULT_BASE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_RECIPE = TrainingConfig(epochs=4, swap_mentions=0.25)
MAX_F1_DROP = 0.01
#: The names of the compared systems. They are also keys in the stored summary.
_TEACHER_NAME = "teacher"
_STUDENT_NAME = "student"
_INT8_STUDENT_NAME = "student, INT8"
_SYSTEM_NAMES = (_TEACHER_NAME, _STUDENT_NAME, _INT8_STUDENT_NAME)


@dataclass(frozen=True, repr=False)
class Distillation(Renderable):
    """The result of `distill`.

    Attributes:
        student: The trained PyTorch model. Its INT8 package is in `student.folder / "int8"`.
    """

    student: Student

    @property
    def figures(self) -> Mapping[str, Any]:
        """The package's verdict, and the measurements of the teacher and both students.

        It is empty if the student learned nothing, since such a student isn't exported.
        """
        return dict(self.student.summary.get("distillation", {}))

    @property
    def passed(self) -> bool:
        """Whether the student was exported, and its packages passed the check against PyTorch."""
        return bool(self.figures) and self.figures["verdict"] == "passed"

    def to_dict(self) -> dict[str, Any]:
        """Return the student's summary and `passed` as a JSON-serializable dictionary."""
        return self.student.to_dict() | {"passed": self.passed}

    def build_blocks(self) -> list[str | Table]:
        """Return the paragraphs and tables to display."""
        if not self.figures:
            return list(self.student.likely_causes())
        package_directory = self.student.folder / "int8"
        if self.passed:
            conclusion = (
                "The package passed its check against PyTorch. Use it as the model "
                f"onnx:{package_directory}"
            )
        else:
            failures = "; ".join(self.figures["failures"]) or self.figures["verdict"]
            conclusion = (
                f"FAILED: {package_directory} didn't pass its check: {failures}. The student "
                f"itself is {self.student.name}, and python -m ner_demo.onnx_check --tune finds "
                "another recipe."
            )
        return [*self.comparison(), conclusion]

    def comparison(self) -> list[str | Table]:
        """Compare the teacher with both students. This requires non-empty `figures`.

        Returns:
            A table of F1 (if there was gold), agreement, size and speed, and a paragraph that
            explains it.
        """
        table = self._build_comparison_table()
        if not self.figures["gold"]:
            return [
                table,
                "Agreement is F1 against the teacher's answers on held-out text. It isn't "
                "accuracy: that takes gold, as `--test`.",
            ]
        paired_test = self.figures["difference"]
        systems = self.figures["sides"]
        f1_ratio = safe_divide(systems[_INT8_STUDENT_NAME]["f1"], systems[_TEACHER_NAME]["f1"])
        return [
            table,
            f"The INT8 student has {f1_ratio:.1%} of the teacher's F1: "
            f"{paired_test['difference']:+.4f} {format_interval_cell(*paired_test['interval'])}, "
            f"p {format_p_value(paired_test['p'])} (paired). Agreement is F1 against the teacher's "
            "answers.",
        ]

    def _build_comparison_table(self) -> Table:
        has_gold = self.figures["gold"]
        header = [self.figures["dataset"]]
        if has_gold:
            header.append("strict F1")
        header += ["agreement", "MB", "docs/s"]
        rows = []
        for name, metrics in self.figures["sides"].items():
            row = [name]
            if has_gold:
                row.append(
                    f"{format_decimal(metrics['f1'])} {format_interval_cell(*metrics['interval'])}"
                )
            row += [
                format_decimal(metrics["agreement"]),
                f"{metrics['bytes'] / 1e6:,.0f}" if metrics["bytes"] else "-",
                f"{metrics['documents_per_second']:,.0f}",
            ]
            rows.append(row)
        return Table(header, rows)


def distill(
    teacher: Any,
    texts: Iterable[Document],
    output: StrPath,
    base: str = DEFAULT_BASE_MODEL,
    recipe: TrainingConfig = DEFAULT_RECIPE,
    *,
    test: Dataset | None = None,
    labels: Iterable[str] | None = None,
    label_map: Mapping[str, str] | None = None,
    copies: int | None = None,
    max_f1_drop: float = MAX_F1_DROP,
    settings: Settings = Settings(),  # noqa: B008
) -> Distillation:
    """Train a student in `output`, with its package in `output/int8`. The same call resumes.

    Args:
        teacher: Any local model: its name, or a loaded model.
        texts: Documents of any length, as `read_texts` yields them. Their spans are ignored.
        output: The student's directory. The teacher's predictions and the training rows are
            stored beside it, in `OUTPUT.data`.
        base: The encoder that the student starts from.
        recipe: The training hyperparameters.
        test: Gold on which to compare the teacher and the student. Its texts are excluded from
            training. Without it, only agreement on held-out text is measured.
        labels: The labels to learn. The default is those of `test`, or else the teacher's.
        label_map: A mapping from the teacher's labels to `labels`.
        copies: The number of variants of each text that the teacher also labels. The default is
            up to 3, and 0 for a large corpus.
        max_f1_drop: The maximum F1 that the INT8 package may lose against the PyTorch student.
        settings: The teacher's inference settings. `download` also applies to `base`.

    Returns:
        The student, with its comparison to the teacher. Check `passed`: a student that learned
        nothing, or a package that fails its check, raises no error.

    Raises:
        InputError: If `teacher` is an LLM, fails on a text or finds no entity; if there are too
            few `texts`; if `test` isn't gold; if `base` can't be trained; or if `output` holds
            unrelated files or a different run.
    """
    output = Path(output)
    gate = ParityGate(max_f1_drop)
    data_directory = output.with_name(f"{output.name}.data")
    require_writable(output, OutputKind.from_format_name(FORMAT, SUMMARY_FILENAME))
    remove_stale_partials(data_directory)
    if test is not None:
        test = select_gold(test, log=True)
    for library in ("onnx", "onnxruntime", "accelerate"):
        import_optional(library, "distill")
    model = _open_teacher(teacher, settings)
    if test is None:
        request = model.create_request(labels, label_map)
    else:
        _, _, request = Scoring(list(labels) if labels else None, label_map or {}).select(test)
        request.get_model_labels(model.name, model.labels)
    # An invalid `base` or device must fail before the teacher runs, which is slow.
    open_trainable(base, "tokens", request.prompts, settings.download, recipe)
    train_split, development_split, test_split = _build_splits(
        teacher=model,
        texts=texts,
        test_gold=test,
        request=request,
        copy_count=copies,
        seed=recipe.seed,
        data_directory=data_directory,
    )
    rows_directory = data_directory / "rows"
    with permit_local_teacher():
        convert_gold(
            train_split,
            development_split,
            test_split,
            rows_directory,
            base,
            head="tokens",
            leave_out=True,
        )
        student = finetune(rows_directory, base, output, recipe)
        if not student.learned:
            return Distillation(student)
        test_dataset = test_split if test is None else test
        scoring = Scoring(list(request.prompts), request.label_map)
        results = _export_student(student, test_dataset, scoring, gate)
        results |= _compare_with_teacher(model, student, test_dataset, scoring)
        results["gold"] = test is not None
    student.summary["distillation"] = results
    write_json(output / SUMMARY_FILENAME, student.summary)
    distillation = Distillation(student)
    comparison_markdown = render_markdown(distillation.comparison())
    card = read_text(output / "README.md")
    save_card(output, f"{card}\n## Beside its teacher\n\n{comparison_markdown}")
    return distillation


@permit_local_teacher()
def _open_teacher(teacher: Any, settings: Settings) -> Model:
    backend_names = []
    if isinstance(teacher, Model):
        backend_names = teacher.adapter.backend.name.split("+")
    elif isinstance(teacher, str):
        backend_names = [pin.backend for pin in resolve_pins(teacher)]
    if not is_permitted(LabelSource("llm" if "llm" in backend_names else "model"), "training"):
        raise InputError(
            "An LLM's answers need a review before anything learns from them. Annotate with python "
            "-m ner_demo.teacher, and train on the reviewed file with python -m ner_demo.finetune."
        )
    return open_model(teacher, settings).with_settings(windows=True)


def _build_splits(
    *,
    teacher: Model,
    texts: Iterable[Document],
    test_gold: Dataset | None,
    request: LabelRequest,
    copy_count: int | None,
    seed: int,
    data_directory: Path,
) -> tuple[Dataset, Dataset, Dataset]:
    """Return the train, development and test splits. The teacher labels all but `test_gold`."""

    def label_split(name: str, documents: Iterable[Document]) -> Dataset:
        path = data_directory / f"{name}.jsonl"
        return teacher_labels.label_documents(teacher, documents, request, path)

    documents, leaked_count = teacher_labels.remove_leaked_documents(texts, test_gold or ())
    if leaked_count:
        log_info(
            "Left out of training, since the test gold has them: "
            f"{format_count(leaked_count, 'text')}."
        )
    held_out_count = 2 if test_gold is None else 1
    *held_out_splits, train_documents = teacher_labels.split_documents(
        documents, held_out_count, seed
    )
    train = label_split("train", train_documents)
    development = label_split("development", held_out_splits[0])
    if test_gold is None:
        test = replace(label_split("test", held_out_splits[1]), name="held-out text")
    else:
        test = _restrict_labels(test_gold, request)
    if not any(document.entities for document in train):
        raise InputError(
            f"{teacher.name} found nothing in these texts. Check `--labels` and `--threshold`."
        )
    variants, _ = teacher_labels.remove_leaked_documents(
        teacher_labels.generate_variants(train, copy_count, seed), [*development, *test]
    )
    labelled_variants = label_split("variants", variants) if variants else ()
    return replace(train, documents=(*train, *labelled_variants)), development, test


def _restrict_labels(dataset: Dataset, request: LabelRequest) -> Dataset:
    """Return `dataset` with only the spans whose label is in `request`."""
    documents = []
    for document in dataset:
        entities = tuple(span for span in document.entities if span.label in request.prompts)
        documents.append(replace(document, entities=entities))
    return replace(dataset, documents=tuple(documents), labels=request.prompts)


def _export_student(
    student: Student, test: Dataset, scoring: Scoring, gate: ParityGate
) -> dict[str, Any]:
    """Export and check the student's `int8` package, and return the verdict and the failures."""
    export_directory = student.folder / "onnx"
    package_directory = student.folder / "int8"
    for directory in (export_directory, package_directory):
        shutil.rmtree(directory, ignore_errors=True)
    parity = check_export(
        test,
        export_directory,
        student.name,
        gate=gate,
        recipe=QuantizationConfig(embeddings=True),
        scoring=scoring,
        settings=Settings(windows=True),
        execution=Execution("auto"),
    )
    (export_directory / "int8").rename(package_directory)
    failures = [
        failure for package_failures in parity.failures.values() for failure in package_failures
    ]
    return {"verdict": parity.verdict(), "failures": failures}


def _compare_with_teacher(
    teacher: Model, student: Student, test: Dataset, scoring: Scoring
) -> dict[str, Any]:
    """Evaluate the teacher and both students on `test`, and return the results to store."""
    package_directory = student.folder / "int8"
    pytorch_student = open_model(student.name, Settings(windows=True))
    int8_student = open_model(f"onnx:{package_directory}", Settings(windows=True))
    byte_counts = [
        _get_weight_bytes(teacher),
        _get_weight_bytes(pytorch_student),
        Package.from_directory(package_directory).size_bytes,
    ]
    models = [
        Model(name, model.adapter, model.settings)
        for name, model in zip(_SYSTEM_NAMES, (teacher, pytorch_student, int8_student), strict=True)
    ]
    evaluation: Evaluation = evaluate(
        test,
        models,
        scoring=scoring,
        execution=Execution("auto"),
        output=student.folder / "evaluation" / "teacher.json",
    )
    if not evaluation.complete:
        raise InputError(f"The student is saved, but couldn't be compared.\n{evaluation}")
    teacher_spans = count_spans(evaluation.records[_TEACHER_NAME])
    metrics_by_system = {}
    for name, byte_count in zip(_SYSTEM_NAMES, byte_counts, strict=True):
        timing = evaluation.systems[name].timing
        metrics_by_system[name] = {
            "f1": evaluation.scores[name].micro().f1,
            "interval": evaluation.scores[name].interval(),
            "agreement": compute_agreement(teacher_spans, count_spans(evaluation.records[name])),
            "bytes": byte_count,
            "documents_per_second": 0 if timing is None else timing.documents_per_second,
        }
    return {
        "teacher": teacher.name,
        "dataset": test.name,
        "sides": metrics_by_system,
        "difference": vars(evaluation.comparison.between(_INT8_STUDENT_NAME, _TEACHER_NAME)),
    }


def _get_weight_bytes(model: Model) -> int | None:
    """Return the size of the weight files of `model`, or None if it isn't a single checkpoint."""
    checkpoint_owner = getattr(model.adapter, "files", model.adapter)
    directory = getattr(checkpoint_owner, "directory", None)
    if directory is None:
        return None
    return sum(path.stat().st_size for path in checkpoints.find_preferred_weight_files(directory))
