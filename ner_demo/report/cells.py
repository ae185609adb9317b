"""Read cells, each one model on one dataset, from bench directories and `evaluate` results."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from ..analysis.masking_shares import MaskingShares, compute_masking_counts
from ..core.dataset import Dataset
from ..core.prediction import Prediction
from ..data.catalog import registry
from ..io.text import StrPath, require_readable
from ..messages.errors import InputError, quote_value
from ..runs import matrix
from ..runs.storage.record_log import SavedRun, get_result_path, read_run
from ..runs.storage.result_file import (
    Intervals,
    StoredDataset,
    StoredProvenance,
    compute_stored_intervals,
    read_result,
    rescore_stored_system,
)
from ..runs.storage.system import System
from ..scoring.counts import SCHEMES
from ..scoring.metrics import Metric
from ..scoring.records import align_predictions
from ..scoring.result import Score
from ..scoring.task import Task

_TRACK_FIELDS = ("role", "language", "family")


@dataclass(frozen=True)
class BoardDataset:
    """A dataset's name on the board, and the fields that determine its track."""

    name: str
    role: str | None
    language: str | None
    family: str | None


@dataclass(frozen=True)
class CellResult:
    """One system's data from a result file and its record log."""

    score: Score
    records: list[Prediction]
    system: System
    intervals: Intervals
    #: The notes that `evaluate` printed. They can quote documents, paths and servers.
    notes: list[str]
    dataset: StoredDataset
    provenance: StoredProvenance
    documents: Dataset
    #: The metric that the run ranked by.
    metric: Metric
    #: The stored rows of the slices and the perturbations. Each has a `metric` name.
    slices: Sequence[dict[str, Any]] = ()
    robustness: Sequence[dict[str, Any]] = ()
    #: For each run, the stored masking counts of each document. Empty if none were stored.
    masking_counts: Sequence[Sequence[Sequence[int]]] = ()
    #: False if the stored `slices` were tested under an earlier protocol.
    is_current: bool = True

    @cached_property
    def masking_shares(self) -> MaskingShares:
        """The leaked and overmasked shares, from `masking_counts` or else from `records`."""
        task = self.score.task
        if self.masking_counts:
            return MaskingShares.from_counts(self.masking_counts, task.groups)
        counts_by_run = []
        for repetition in align_predictions(task, self.records)[: len(self.score.runs)]:
            predicted_spans = map(chain, repetition.entities, repetition.rejected)
            counts_by_run.append(list(compute_masking_counts(task, predicted_spans)))
        return MaskingShares.from_counts(counts_by_run, task.groups)

    @property
    def seconds(self) -> float | None:
        """The inference time for all `records`, or None if the system wasn't timed."""
        timing = self.system.timing
        if not timing:
            return None
        return sum(record.seconds or 0 for record in self.records) or timing.seconds

    @property
    def cost(self) -> float | None:
        """The cost in US dollars, or None if no usage was recorded."""
        return self.system.usage.cost if self.system.usage else None

    def is_duplicate_of(self, other: "CellResult") -> bool:
        """Return whether `other` is the same system with the same predictions on the same data."""
        has_same_name = self.system.name == other.system.name
        has_same_key = bool(self.system.key) and self.system.key == other.system.key
        if self.score.signature != other.score.signature or not (has_same_name or has_same_key):
            return False
        return self.score.counts.agrees_with(other.score.counts)

    def get_f1_interval(self, scheme: str) -> tuple[float, float]:
        """Return the 95% interval of micro F1 under `scheme`."""
        low, high = self.intervals["schemes"][scheme]
        return low, high


@dataclass(frozen=True)
class BoardCell:
    """One model on one dataset."""

    model: str
    dataset: BoardDataset
    trained_on: bool = False
    #: None if the cell is pending or failed.
    result: CellResult | None = None
    #: The dataset's entry, if it was loaded by name from the built-in catalog.
    catalog_entry: registry.CatalogEntry | None = None
    #: The index file of the bench that the cell belongs to, if any.
    bench_index: Path | None = None

    @property
    def score(self) -> Score | None:
        """The score of `result`, if there is one."""
        return self.result.score if self.result else None

    @property
    def is_complete(self) -> bool:
        """Whether there is a result with full coverage."""
        return self.score is not None and self.score.coverage == 1

    @property
    def is_public(self) -> bool:
        """Whether the dataset's texts may be published without `--examples`."""
        return self.catalog_entry is not None and self.catalog_entry.role != "pii"


def compute_throughput(results: Sequence[CellResult]) -> float | None:
    """Return the documents per second over `results`, or None unless all of them were timed."""
    durations = [result.seconds or 0 for result in results]
    if not durations or not all(durations):
        return None
    return sum(len(result.records) for result in results) / sum(durations)


def read_cells(paths: Iterable[StrPath]) -> list[BoardCell]:
    """Return the cells of the bench directories and result files at `paths`, without duplicates."""
    reader = _CellReader()
    cells: dict[tuple[str, str], BoardCell] = {}
    # Benches are read first, so that their models keep their names on all their datasets.
    for path in sorted(map(Path, paths), key=lambda path: _find_bench_index(path) is None):
        earlier_cells_by_signature = defaultdict(list)
        for cell in cells.values():
            if cell.score:
                earlier_cells_by_signature[cell.score.signature].append(cell)
        for cell in reader.read_path(path):
            result = cell.result
            if result and (earlier_cells := earlier_cells_by_signature[result.score.signature]):
                earlier_results = (earlier.result for earlier in earlier_cells if earlier.result)
                if any(map(result.is_duplicate_of, earlier_results)):
                    continue
                # A plan may have another name for the same dataset.
                cell = replace(cell, dataset=earlier_cells[0].dataset)
            key = cell.model, cell.dataset.name
            if key in cells and cells[key].result and result:
                cell = replace(cell, model=f"{cell.model} ({path.name.removesuffix('.json')})")
                key = cell.model, cell.dataset.name
                if key in cells:
                    raise InputError(f"{path} repeats {quote_value(cell.model)}. Rename the file.")
            if cell.score or key not in cells:
                cells[key] = cell
    if not cells:
        raise InputError("There are no results to report. Name bench folders or result files.")
    return list(cells.values())


def _find_bench_index(path: Path) -> Path | None:
    """Return the index file if `path` names a bench, and None if it names a result."""
    index_path = path / matrix.INDEX_FILE_NAME if path.is_dir() else path
    return index_path if index_path.name == matrix.INDEX_FILE_NAME else None


class _CellReader:
    """Reads cells, and keeps dataset names and validated gold across files."""

    def __init__(self) -> None:
        self._gold_by_signature: dict[str, tuple[Task, Dataset]] = {}
        #: For each dataset name, the 1-based number of each distinct file hash that has it.
        self._file_numbers_by_name: dict[str, dict[str, int]] = {}
        self._catalog_entries_by_hash = {
            split.sha256: entry
            for entry in registry.load_built_in_entries()
            for split in entry.splits.values()
        }

    def read_path(self, path: Path) -> Iterator[BoardCell]:
        """Yield the cells of the bench or the result at `path`."""
        require_readable(path)
        index_path = _find_bench_index(path)
        if index_path is None:
            yield from self._read_result_file(get_result_path(path))
        elif index_path.exists():
            yield from self._read_bench(index_path)
        else:
            raise InputError(f"{path} isn't a bench folder. Name the result files in it instead.")

    def _read_bench(self, index_path: Path) -> Iterator[BoardCell]:
        cells_by_group = defaultdict(list)
        for entry in matrix.read_index(index_path):
            dataset = BoardDataset(entry.dataset, entry.role, entry.language, entry.family)
            if entry.state in ("pending", "failed"):  # Its file may hold an older plan's result.
                cell = BoardCell(entry.model, dataset, entry.trained_on)
            else:
                (stored_cell,) = self._read_result_file(index_path.parent / entry.file)
                cell = replace(stored_cell, dataset=dataset, trained_on=entry.trained_on)
            cells_by_group[entry.group or entry.model, entry.dataset, entry.group].append(cell)
        for (_, _, group), cells in cells_by_group.items():
            cell = _merge_runs(group, cells) if group else cells[0]
            yield replace(cell, bench_index=index_path)

    def _read_result_file(self, path: Path) -> Iterator[BoardCell]:
        stored_result = read_result(path)
        run = read_run(path, include_gold=False)
        task, documents = self._load_gold(run, path)
        dataset, catalog_entry = self._identify_dataset(stored_result.dataset)
        for stored_system in stored_result.systems:
            score = rescore_stored_system(path, stored_system, run, task)
            saved_system = run.systems[stored_system["name"]]
            # The signatures differ if the file was stored under an earlier protocol.
            is_current = stored_system["signature"] == score.signature
            f1_intervals = (
                stored_system["intervals"] if is_current else compute_stored_intervals(score)
            )
            _check_intervals(f1_intervals, task, path)
            system = saved_system.system.with_outcome(saved_system.records)
            masking_rows = (stored_result.masking or {}).get(system.name)
            result = CellResult(
                score=score,
                records=saved_system.records,
                system=system,
                intervals=f1_intervals,
                notes=stored_system["notes"],
                dataset=stored_result.dataset,
                provenance=stored_result.provenance,
                documents=documents,
                metric=Metric.from_name(stored_result.metric, task, stored_result.scheme),
                slices=_select_system_rows(system.name, stored_result.slices),
                robustness=_select_system_rows(system.name, stored_result.robustness),
                masking_counts=[masking_rows] if masking_rows else (),
                is_current=is_current,
            )
            yield BoardCell(system.name, dataset, result=result, catalog_entry=catalog_entry)

    def _identify_dataset(
        self, stored_dataset: StoredDataset
    ) -> tuple[BoardDataset, registry.CatalogEntry | None]:
        """Return the board's dataset, and its catalog entry if it was loaded by name."""
        info = stored_dataset.info
        sha256 = (info.get("source") or {}).get("sha256") or ""
        entry = self._catalog_entries_by_hash.get(sha256)
        is_loaded_by_name = "catalog" in info
        name = stored_dataset.name
        if entry and not is_loaded_by_name:
            split_name = next(key for key, split in entry.splits.items() if split.sha256 == sha256)
            name = f"{entry.name}:{split_name}"
        # Different files may have the same name.
        file_numbers = self._file_numbers_by_name.setdefault(name, {})
        file_number = file_numbers.setdefault(sha256 or name, len(file_numbers) + 1)
        if file_number > 1:
            name = f"{name} #{file_number}"
        fields: list[Any] = [info.get(key) or getattr(entry, key, None) for key in _TRACK_FIELDS]
        return BoardDataset(name, *fields), entry if is_loaded_by_name else None

    def _load_gold(self, run: SavedRun, path: Path) -> tuple[Task, Dataset]:
        """Return the gold of `run`. It is validated once, however many models ran on it."""
        signature = run.header.signature
        if signature not in self._gold_by_signature:
            run_with_gold = read_run(path)
            self._gold_by_signature[signature] = run_with_gold.task, run_with_gold.dataset
        return self._gold_by_signature[signature]


def _check_intervals(f1_intervals: Intervals, task: Task, path: Path) -> None:
    """Raise `InputError` unless every scheme and every label has an interval."""
    required_intervals = [
        *map(f1_intervals["schemes"].get, SCHEMES),
        *map(f1_intervals["labels"].get, task.prompts),
    ]
    if any(len(interval or ()) != 2 for interval in required_intervals):
        raise InputError(f"{path} is damaged: an interval is missing. Run it again.")


def _merge_runs(name: str, cells: Sequence[BoardCell]) -> BoardCell:
    """Merge `cells` as the runs of the system `name`. It has no result unless all of them do."""
    results = [cell.result for cell in cells if cell.result]
    if len(results) < len(cells):
        return replace(cells[0], model=name, result=None)
    score = Score.from_runs([result.score for result in results])
    system = replace(results[0].system, name=name, runs=[cell.model for cell in cells], key=None)
    if system.usage:
        total_cost = sum(result.cost for result in results if result.cost)
        system = replace(system, usage=replace(system.usage, cost=total_cost))
    records = [
        record._replace(repetition=run_index)
        for run_index, result in enumerate(results)
        for record in result.records
    ]
    masking_counts = [rows for result in results for rows in result.masking_counts]
    merged_result = replace(
        results[0],
        score=score,
        records=records,
        system=system,
        intervals=compute_stored_intervals(score),
        masking_counts=masking_counts if len(masking_counts) == len(results) else (),
    )
    return replace(cells[0], model=name, result=merged_result)


def _select_system_rows(system_name: str, stored_table: Any) -> list[dict[str, Any]]:
    """Return the rows of `stored_table` for `system_name`, each with the table's `metric`."""
    if not stored_table:
        return []
    return [
        row | {"metric": stored_table["metric"]}
        for row in stored_table["rows"]
        if row.get("system") == system_name
    ]
