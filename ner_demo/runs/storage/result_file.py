"""The schema and reader of a result file, as `Evaluation.to_dict` writes it.

See docs/results.md. The field names of these types are stored keys.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from ...core import signature
from ...io.output_guard import OutputKind
from ...io.schema import read_stored_file
from ...messages.errors import InputError
from ...scoring.counts import SCHEMES
from ...scoring.result import Score
from ...scoring.scorer import score_stored_records
from ...scoring.task import Task
from .record_log import SavedRun

FORMAT = "ner-demo-result"
VERSION = 1
RESULT_KIND = OutputKind.from_format_name(FORMAT)

_REMEDY = "Make one with `evaluate --output`, or with bench."


class Intervals(TypedDict):
    """The 95% intervals of F1, by scheme and by label."""

    schemes: dict[str, list[float]]
    labels: dict[str, list[float]]


class _StoredScore(TypedDict):
    micro: dict[str, float]
    headline: dict[str, float] | None


class StoredSystem(TypedDict):
    """One system in a result file. The stored object also has the fields of a `System`."""

    name: str
    signature: str
    score: _StoredScore
    intervals: Intervals
    #: All the notes below the tables, of which `System.notes` is a subset.
    notes: list[str]
    key: NotRequired[str | None]


class _Source(TypedDict, total=False):
    sha256: str | None


class DatasetInfo(TypedDict, total=False):
    """The keys of `Dataset.info` that identify a dataset and its leaderboard track."""

    source: _Source | None
    selection: list[dict[str, Any]]
    catalog: str
    role: str | None
    language: str | None
    family: str | None


@dataclass(frozen=True)
class StoredDataset:
    """The dataset of a result file."""

    name: str
    info: DatasetInfo


@dataclass(frozen=True)
class StoredProvenance:
    """The end time and the environment of a run."""

    finished: str
    python: str
    packages: dict[str, Any]
    cpus: int | None = None


class _MetricRows(TypedDict):
    metric: str
    rows: list[dict[str, Any]]


@dataclass(frozen=True)
class StoredResult:
    """The fields of a result file that are read back."""

    dataset: StoredDataset
    provenance: StoredProvenance
    systems: list[StoredSystem]
    scheme: str = "strict"
    metric: str = "f1"
    slices: _MetricRows | None = None
    robustness: _MetricRows | None = None
    masking: dict[str, list[list[int]]] | None = None


def read_result(path: Path) -> StoredResult:
    """Read and validate the result file at `path`."""
    return read_stored_file(path, StoredResult, FORMAT, VERSION, _REMEDY)


def compute_stored_intervals(score: Score) -> Intervals:
    """Return the intervals of `score` in their stored form."""
    return {
        "schemes": {scheme: list(score.interval(scheme)) for scheme in SCHEMES},
        "labels": {label: list(score.interval(label=label)) for label in score.task.prompts},
    }


def rescore_stored_system(path: Path, system: StoredSystem, run: SavedRun, task: Task) -> Score:
    """Score `system`, from the result file at `path`, again from its records in `run`.

    Raises:
        InputError: The signature or F1 differs from the stored one.
    """
    saved = run.systems.get(system["name"])
    score = score_stored_records(task, saved.records, bool(saved.system.runs)) if saved else None
    expected = signature.upgrade_signature(system["signature"]), system["score"]["micro"].get("f1")
    if score is None or (score.signature, score.micro().f1) != expected:
        raise InputError(
            f"{path} and {run.path.name} no longer agree: they come from different runs, or a "
            "file was edited. Run it again."
        )
    return score
