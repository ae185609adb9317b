"""Training of several students that differ only in their seed."""

from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from ..io.text import StrPath
from ..messages.errors import InputError
from ..rendering.display import Renderable, Table, format_decimal
from .config import TrainingConfig
from .student import Student, finetune


@dataclass(frozen=True, repr=False)
class Students(Renderable):
    """The result of `finetune_seeds`.

    Attributes:
        folder: The directory that holds a subdirectory `seed-N` for each student.
        students: The students, in ascending order of seed.
    """

    folder: Path
    students: list[Student]

    @property
    def learned(self) -> bool:
        """Whether every student reached the minimum F1 on development and test data."""
        return all(student.learned for student in self.students)

    def to_dict(self) -> dict[str, Any]:
        """Return `folder` and each student's summary as a JSON-serializable dictionary."""
        summaries = [student.to_dict() for student in self.students]
        return {"folder": str(self.folder), "students": summaries}

    def build_blocks(self) -> list[str | Table]:
        """Return the paragraphs and tables to display."""
        development_f1s = [student.summary["chosen"]["f1"] for student in self.students]
        test_f1s = [student.summary["test"]["student"]["f1"] for student in self.students]
        rows = [
            [student.folder.name, format_decimal(development_f1), format_decimal(test_f1)]
            for student, development_f1, test_f1 in zip(
                self.students, development_f1s, test_f1s, strict=True
            )
        ]
        rows.append(["mean", _format_mean(development_f1s), _format_mean(test_f1s)])
        best_student = self.students[development_f1s.index(max(development_f1s))]
        blocks: list[str | Table] = [
            Table(["strict F1", "development", "test"], rows),
            f"The best on development data is {best_student.name}",
            f"Their test predictions are {self.folder}/seed-*/evaluation/test.student.jsonl, which "
            "python -m ner_demo.evaluate --runs takes.",
        ]
        failed_students = [student for student in self.students if not student.learned]
        if failed_students:
            blocks += [f"{failed_students[0].folder.name}:", *failed_students[0].likely_causes()]
        return blocks


def _format_mean(f1_scores: list[float]) -> str:
    return f"{mean(f1_scores):.4f} ± {stdev(f1_scores):.4f}"


def finetune_seeds(
    data: StrPath, base: str, output: StrPath, recipe: TrainingConfig, seeds: int, **options: Any
) -> Students:
    """Call `finetune` once for each of several consecutive seeds.

    Args:
        data: A directory that `convert_gold` or `convert_reviewed` wrote.
        base: The model to start from, as in `finetune`.
        output: The parent directory. Each student is saved in `output/seed-N`.
        recipe: The training hyperparameters. `recipe.seed` is the first seed.
        seeds: The number of students.
        **options: The keyword arguments of `finetune`: `retain` and `download`.

    Returns:
        The trained students.

    Raises:
        InputError: If `seeds` is less than 2, or for any reason that `finetune` documents.
    """
    if seeds < 2:
        raise InputError("`--seeds` must be at least 2. Leave it out to train one student.")
    students = [
        finetune(data, base, Path(output, f"seed-{seed}"), replace(recipe, seed=seed), **options)
        for seed in range(recipe.seed, recipe.seed + seeds)
    ]
    return Students(Path(output), students)
