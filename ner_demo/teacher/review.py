"""The progress of a review, and the teacher's score on a random sample of the reviews."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..data import annotations
from ..data.annotations import SPLITS, Annotation
from ..io.text import StrPath
from ..messages.errors import format_count
from ..rendering.display import Renderable, Table
from ..scoring.result import Score
from ..scoring.scorer import score
from .sampling import RandomSample, find_random_sample

_MAX_DISPLAYED_PROBLEMS = 10


@dataclass(frozen=True, repr=False)
class Status(Renderable):
    """The result of `status`.

    Attributes:
        counts: The number of records in each state, by the caption of its table row.
        problems: The problems that prevent training on reviewed records, each with its line.
        teacher: The score of the teacher's proposals against the randomly sampled reviews, or
            None if there is no such review.
        sample_notes: Notes on which reviews `teacher` uses, or on why it is None.
    """

    counts: dict[str, int]
    problems: list[str]
    teacher: Score | None
    sample_notes: Sequence[str] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as a JSON-serializable dictionary."""
        teacher = self.teacher.to_dict() if self.teacher else None
        return {
            "counts": self.counts,
            "problems": self.problems,
            "teacher": teacher,
            "sample_notes": list(self.sample_notes),
        }

    def build_blocks(self) -> list[str | Table]:
        """Return the paragraphs and tables to display."""
        rows = [[name, f"{count:,}"] for name, count in self.counts.items()]
        blocks: list[str | Table] = [Table(["records", ""], rows)]
        blocks += [f"- {problem}" for problem in self.problems[:_MAX_DISPLAYED_PROBLEMS]]
        if len(self.problems) > _MAX_DISPLAYED_PROBLEMS:
            blocks.append(f"- and {len(self.problems) - _MAX_DISPLAYED_PROBLEMS:,} more")
        if self.sample_notes:
            blocks += ["", *self.sample_notes]
        if self.teacher:
            blocks += [
                self.teacher.build_scheme_table(),
                self.teacher.build_label_table(),
                *self.teacher.build_notes(),
            ]
        return blocks


def status(path: StrPath) -> Status:
    """Summarize the progress of a review, and score the teacher on the randomly sampled reviews.

    Args:
        path: The annotation file.

    Returns:
        The record counts, the problems in reviewed records, and the teacher's score.

    Raises:
        InputError: If `path` is unreadable, or has a damaged record or a repeated document ID.
    """
    all_annotations = list(
        annotations.index_annotations_by_id(annotations.read_annotations(Path(path))).values()
    )
    reviewed_annotations = []
    unreviewed_records = []
    for annotation in all_annotations:
        if annotation.record.get("reviewed") is True:
            reviewed_annotations.append(annotation)
        else:
            unreviewed_records.append(annotation.record)
    problems_by_location = {
        annotation.location: annotation.find_problems() for annotation in reviewed_annotations
    }
    ready_counts = Counter(
        annotation.record["split"]
        for annotation in reviewed_annotations
        if not problems_by_location[annotation.location]
    )
    failed_count = sum(record.get("status") != "ok" for record in unreviewed_records)
    rejected_count = sum(bool(record.get("rejected")) for record in unreviewed_records)
    counts = {
        "in all": len(all_annotations),
        "left to review": len(unreviewed_records),
        "  of which failed": failed_count,
        "  of which have rejected spans": rejected_count,
        "reviewed, but not ready": len(reviewed_annotations) - ready_counts.total(),
        **{f"ready for {split}": ready_counts[split] for split in SPLITS},
    }
    problem_lines = [
        f"{location}: {problem}"
        for location, problems in problems_by_location.items()
        for problem in problems
    ]
    pool = [annotation for annotation in all_annotations if _get_proposal(annotation)]
    sample = find_random_sample(pool)
    reviewed_count = sum(annotation.is_marked_reviewed for annotation in pool)
    sample_notes = _describe_sample(sample, reviewed_count, path)
    return Status(counts, problem_lines, _score_teacher(sample.annotations), sample_notes)


def _get_proposal(annotation: Annotation) -> dict[str, Any]:
    """Return the teacher's original answer, or {} for a record that no teacher wrote."""
    provenance = annotation.record.get("provenance") or {}
    return provenance.get("proposed") or {}


def _describe_sample(sample: RandomSample, reviewed_count: int, path: StrPath) -> list[str]:
    if not reviewed_count:
        return []
    sample_size = len(sample.annotations)
    bias_warning = "The reviewer saw its answers first, which biases the score in its favour."
    if sample_size == sample.pool_size:
        return [f"The teacher against all {format_count(sample_size, 'record')}. {bias_warning}"]
    notes = []
    if sample_size:
        notes.append(
            f"The teacher against a random sample of {sample_size:,} of "
            f"{format_count(sample.pool_size, 'record')}. {bias_warning}"
        )
        if reviewed_count > sample_size:
            excluded = format_count(reviewed_count - sample_size, "review")
            notes.append(f"Left out {excluded} outside that sample.")
    else:
        notes.append(
            "No score for the teacher: no review belongs to a random sample, and records selected "
            "in another way don't represent the rest."
        )
    if sample.first_pending is not None:
        notes.append(
            f"{sample.first_pending.location} was drawn at random and isn't reviewed. The records "
            "drawn after it count once it is."
        )
    notes.append(
        f"To {'extend the' if sample_size else 'draw a'} sample: python -m ner_demo.teacher export "
        f"{path} --budget N --order random"
    )
    return notes


def _score_teacher(sample: Sequence[Annotation]) -> Score | None:
    if not sample:
        return None
    labels = [label for annotation in sample for label in annotation.record["labels"]]
    gold = [annotation.to_document()[0] for annotation in sample]
    predictions = []
    for annotation in sample:
        prediction = {**_get_proposal(annotation), "document_id": annotation.document_id}
        if prediction["status"] != "ok":
            prediction["rejected"] = []
        predictions.append(prediction)
    return score(gold, predictions, labels, invalid_spans="fp")
