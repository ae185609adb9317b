"""The `.pred.jsonl` log: a run's gold and every system's raw records. See docs/results.md."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from ...core import signature
from ...core.dataset import Dataset
from ...core.memory import pause_garbage_collector
from ...core.prediction import Prediction
from ...data.loading import build_dataset_from_rows
from ...io.output_guard import OutputKind
from ...io.rows import Rows
from ...io.schema import parse_typed, require_version
from ...io.text import require_readable
from ...messages.errors import InputError
from ...scoring.task import Task
from .system import System

FORMAT = "ner-demo-predictions"
VERSION = 1

LOG_KIND = OutputKind.from_format_name(FORMAT, is_replaced_whole=False)

_DOCUMENT_LINE_PREFIX = b'{"kind": "document"'
_PARSE_CHUNK_SIZE = 1_000


class _DatasetDescription(TypedDict):
    labels: dict[str, Any]
    tagging: NotRequired[dict[str, Any] | None]


@dataclass(frozen=True)
class RunHeader:
    """The first line of a run. The fields are stored keys."""

    signature: str
    labels: list[str]
    invalid_spans: str
    dataset: _DatasetDescription
    labels_named: bool = False


class _DocumentLine(TypedDict):
    document_id: str
    text: str


class _PredictionLine(TypedDict):
    """A prediction line. Its spans aren't validated here: the scorer counts invalid ones."""

    system: str
    document_id: str
    repetition: int
    status: str
    entities: list[Any]
    candidates: NotRequired[list[Any]]
    rejected: NotRequired[list[Any]]
    error: NotRequired[str]
    usage: NotRequired[dict[str, Any]]
    windows: NotRequired[dict[str, Any]]
    seconds: NotRequired[float]
    key: NotRequired[str]


@dataclass
class SavedSystem:
    """One system's description and records in a log."""

    system: System
    records: list[Prediction] = field(default_factory=list)
    #: The line number of each record.
    line_numbers: list[int] = field(default_factory=list)


@dataclass
class SavedRun:
    """One run in a log: its header, gold documents and systems."""

    path: Path
    header: RunHeader
    documents: list[_DocumentLine] = field(default_factory=list)
    systems: dict[str, SavedSystem] = field(default_factory=dict)
    #: False if the run was interrupted.
    is_finished: bool = False
    #: Whether a line in the run, or after it, had to be skipped.
    is_damaged: bool = False

    @cached_property
    def dataset(self) -> Dataset:
        """The run's gold, validated on first access."""
        rows = Rows(self.documents, lambda index: f"{self.path}, document {index + 1}")
        rows.wrapper = dict(self.header.dataset)
        return build_dataset_from_rows(rows, self.path)

    @property
    def explicit_labels(self) -> list[str] | None:
        """The labels that the user requested by name, or None."""
        # Protocol 1 didn't record this, so infer it from labels that differ from the dataset's.
        labels_differ = self.header.labels != list(self.header.dataset["labels"])
        return self.header.labels if labels_differ or self.header.labels_named else None

    @cached_property
    def task(self) -> Task:
        """The run's scoring task. Its signature must match the header's."""
        task = Task.from_gold(self.dataset, self.explicit_labels, self.header.invalid_spans)
        if task.signature != signature.upgrade_signature(self.header.signature):
            raise InputError(
                f"{self.path}: its gold no longer matches its signature, so it was edited or cut "
                "short. Run it again, or score it against the real gold with `--dataset`."
            )
        return task


def get_log_path(output_path: Path) -> Path:
    """Return the path of the log beside the result file `output_path`."""
    return Path(str(output_path).removesuffix(".json") + ".pred.jsonl")


def get_result_path(run_path: Path) -> Path:
    """Return the path of the result file, where `run_path` is either that file or its log."""
    return Path(re.sub(r"\.pred\.jsonl$", ".json", str(run_path)))


def iter_opening_lines(dataset: Dataset, task: Task) -> Iterator[dict[str, Any]]:
    """Yield a run's header line, and then one line for each gold document."""
    yield {
        "format": FORMAT,
        "version": VERSION,
        "kind": "run",
        "signature": task.signature,
        "labels": list(task.prompts),
        "labels_named": task.has_explicit_labels,
        "invalid_spans": task.invalid_spans,
        "dataset": dataset.description(),
    }
    for document in dataset:
        yield {"kind": "document", **document.to_dict()}


def read_run(path: Path, include_gold: bool = True) -> SavedRun:
    """Return the last run in the log at `path`. If it was interrupted, others can precede it.

    If `path` is the result file beside a log, return the log's last finished run. If `include_gold`
    is False, the document lines are skipped.
    """
    require_readable(path)
    is_result_file = path.suffix == ".json" and not LOG_KIND.matches_path(path)
    if is_result_file:
        if not get_log_path(path).exists():
            raise InputError(
                f"{get_log_path(path)} is missing. `evaluate --output` writes it beside "
                f"{path.name}: keep the two together."
            )
        path = get_log_path(path)
        require_readable(path)
    if not LOG_KIND.matches_path(path):
        raise InputError(f"{path} is not a .pred.jsonl file. Make one with `evaluate --output`.")
    with path.open("rb") as file:
        lines: Iterable[bytes] = file
        if (
            not include_gold
        ):  # Blank lines replace the documents, so that the line numbers stay correct.
            lines = (b"" if line.startswith(_DOCUMENT_LINE_PREFIX) else line for line in file)
        runs = parse_runs(path, lines)
    if not runs:
        raise InputError(f"{path}:1: the file ends inside its first line. Run evaluate again.")
    finished_runs = [run for run in runs if run.is_finished]
    return finished_runs[-1] if is_result_file and finished_runs else runs[-1]


@pause_garbage_collector()
def parse_runs(path: Path, lines: Iterable[bytes], skip_damaged: bool = False) -> list[SavedRun]:
    """Parse the `lines` of the log at `path` into runs.

    Raises:
        InputError: The format version is unsupported, or a complete line is damaged and
            `skip_damaged` is False.
    """
    runs: list[SavedRun] = []
    for line_number, raw_line, parsed_line in _parse_in_chunks(lines):
        try:
            _apply_line(parsed_line or json.loads(raw_line), line_number, runs, path)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            # A crash can truncate the last line, which then has no newline.
            if not skip_damaged and raw_line.endswith(b"\n"):
                raise InputError(
                    f"{path}:{line_number}: this line is damaged. Delete it to score the rest, or "
                    "run the evaluation again."
                ) from None
            for run in runs:
                run.is_damaged = True
    return runs


def _parse_in_chunks(lines: Iterable[bytes]) -> Iterator[tuple[int, bytes, Any]]:
    """Yield the line number, bytes and JSON value of each non-blank line.

    For speed, each chunk of lines is parsed as one JSON array. If that fails, every value in the
    chunk is None, and the caller parses those lines individually.
    """
    numbered_lines = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    for chunk in batched(numbered_lines, _PARSE_CHUNK_SIZE):
        try:
            values = json.loads(b"[%b]" % b",".join([line for _, line in chunk]))
        except (ValueError, RecursionError):
            values = []
        if len(values) != len(chunk):
            values = [None] * len(chunk)
        for (number, line), value in zip(chunk, values, strict=True):
            yield number, line, value


def _apply_line(line: dict[str, Any], line_number: int, runs: list[SavedRun], path: Path) -> None:
    """Add `line` to the last of `runs`, or start a new run if it is a header."""
    kind = line.pop("kind", None)
    if kind == "prediction":
        saved = runs[-1].systems[parse_typed(_PredictionLine, line)["system"]]
        saved.records.append(Prediction.from_dict(line))
        saved.line_numbers.append(line_number)
    elif kind == "document":
        runs[-1].documents.append(parse_typed(_DocumentLine, line))
    elif kind == "system":  # A later line for the same system adds its measurements.
        saved = runs[-1].systems.get(line["name"]) or SavedSystem(System(line["name"]))
        saved.system = System.from_dict(saved.system.to_dict() | line)
        runs[-1].systems[line["name"]] = saved
    elif kind == "end":
        runs[-1].is_finished = True
    elif line["format"] == FORMAT:
        require_version(path, line, VERSION)
        runs.append(SavedRun(path, parse_typed(RunHeader, line)))
    else:
        raise ValueError(kind)
