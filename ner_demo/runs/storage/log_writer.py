"""Appends a run to its record log as it progresses, and reuses the records of earlier runs."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.dataset import Dataset
from ...core.prediction import Prediction
from ...inference.batching import BatchSize
from ...inference.store import Store
from ...io.log import Log
from ...messages.errors import InputError
from ...scoring.task import Task
from .record_log import SavedRun, get_log_path, iter_opening_lines, parse_runs
from .system import System

#: Which records of a log may be reused: those of `unfinished` runs, `all` or `none`.
REUSE_MODES = ("unfinished", "all", "none")


@dataclass(kw_only=True)
class RunStore(Store):
    """One system's reusable records in a log. New records are appended through `log_writer`."""

    #: By `key` and `repetition`.
    records: dict[tuple[str | None, int], Prediction]
    log_writer: "LogWriter | None" = None
    system_name: str = ""

    @classmethod
    def from_runs(
        cls,
        system_name: str,
        runs: Iterable[SavedRun],
        reuse: str,
        batch_size: BatchSize,
        **fields: Any,
    ) -> "RunStore":
        """Collect the successful records of `system_name` in `runs` that `reuse` permits.

        Records from another `batch_size` are excluded, because their timings aren't comparable.
        """
        records: dict[tuple[str | None, int], Prediction] = {}
        if reuse != "none":
            for run in runs:
                for record in _select_reusable_records(run, system_name, reuse, batch_size):
                    records[record.key, record.repetition] = record
        return cls(system_name=system_name, records=records, **fields)

    def find_record(self, query: Prediction) -> Prediction | None:
        return self.records.get((query.key, query.repetition))

    def add_records(self, predictions: Sequence[Prediction]) -> None:
        if self.log_writer:
            self.log_writer.write_records(self.system_name, predictions)
        super().add_records(predictions)


def _select_reusable_records(
    run: SavedRun, system_name: str, reuse: str, batch_size: BatchSize
) -> list[Prediction]:
    saved = run.systems.get(system_name)
    if not (saved and saved.system.timing and saved.system.timing.batch_size == batch_size):
        return []
    ok_records = [record for record in saved.records if record.status == "ok" and record.seconds]
    is_unfinished = not run.is_finished or len(ok_records) < len(saved.records)
    return ok_records if is_unfinished or reuse == "all" else []


class LogWriter:
    """Appends one run to `log`. If `log` is None, nothing is written."""

    def __init__(self, log: Log | None, read_earlier_runs: bool = True) -> None:
        self._log = log
        #: The byte offset at which this run starts.
        self._start_offset = log.truncate_partial_line() if log else 0
        self.earlier_runs: list[SavedRun] = []
        #: Whether a model has produced a record in this run, as opposed to reusing one.
        self.has_new_records = False
        if log and read_earlier_runs:
            self.earlier_runs = parse_runs(log.path, log.iter_lines(), skip_damaged=True)

    def start_run(self, dataset: Dataset, task: Task) -> None:
        """Write the run's header and its gold documents."""
        self._append_lines(iter_opening_lines(dataset, task))

    def write_system(self, system: System) -> None:
        """Write the description of `system`, which updates any earlier one in this run."""
        self._append_lines([{"kind": "system", **system.to_dict()}])

    def write_records(self, system_name: str, records: Sequence[Prediction]) -> None:
        """Write one line for each of `records`."""
        self._append_lines(
            {"kind": "prediction", "system": system_name, **record.to_dict()} for record in records
        )
        if not self.has_new_records:
            self.has_new_records = any(record.key and not record.reused for record in records)

    def finish_run(self, provenance: dict[str, Any], drop_earlier_runs: bool) -> None:
        """Mark this run as finished. Then, if `drop_earlier_runs`, remove the runs before it."""
        self._append_lines([{"kind": "end", "provenance": provenance}])
        if self._log and drop_earlier_runs:
            self._log.delete_prefix(self._start_offset)

    def roll_back(self) -> None:
        """Restore the log to its state before this run."""
        if self._log and self._start_offset:
            self._log.truncate_at(self._start_offset)
        elif self._log:
            self._log.delete_file()

    def _append_lines(self, lines: Iterable[dict[str, Any]]) -> None:
        if self._log:
            self._log.append(lines)


@contextlib.contextmanager
def open_log_writer(output_path: Path | None, reuse: str) -> Iterator[LogWriter]:
    """Lock the log of the result file `output_path`, if there is one, and yield its writer.

    On `InputError`, a run that has no new records is rolled back.
    """
    with Log(get_log_path(output_path)) if output_path else contextlib.nullcontext() as log:
        log_writer = LogWriter(log, read_earlier_runs=reuse != "none")
        try:
            yield log_writer
        except InputError:
            if not log_writer.has_new_records:
                log_writer.roll_back()
            raise
