"""The state of a plan's cells, each of which is one model on one dataset."""

from dataclasses import dataclass
from typing import Any

from ..messages.errors import InputError, format_count
from ..messages.progress import log_info
from ..rendering.display import Renderable, Table
from .evaluation.result import Evaluation
from .suites import Target


@dataclass
class BenchCell:
    """One model on one dataset. The attributes are keys in `BenchRun.to_dict`.

    Attributes:
        model: The model's name in the plan.
        target: The dataset.
        trained_on: Whether the model was trained on the dataset.
        file: The path of the cell's result file, relative to the output directory.
        state: `pending`, `cached`, `done`, `incomplete` or `failed`.
        error: The error message, or None.
        documents: The number of selected documents.
        missing: The number of documents that had no reusable record before the run.
        cost: The expected and the maximum cost of the missing documents in US dollars, or None if
            the price is unknown.
    """

    model: str
    target: Target
    trained_on: bool
    file: str
    state: str = "pending"
    error: str | None = None
    documents: int = 0
    missing: int = 0
    cost: tuple[float, float] | None = (0.0, 0.0)

    def record_error(self, error: InputError) -> None:
        """Store `error`. A cached result stays on the leaderboard, even if its rerun failed."""
        if self.state != "cached":
            self.state = "failed"
        self.error = str(error)

    def record_evaluation(self, evaluation: Evaluation) -> None:
        """Set `state` and `error` from `evaluation`, and log the outcome."""
        score = evaluation.scores[self.model]
        if score.headline:
            self.state = "done"
            outcome = f"F1 {score.headline.f1:.4f}"
        else:
            # If nothing was saved, `file` still holds an earlier run's result.
            self.state = "incomplete" if evaluation.saved else "failed"
            self.error = evaluation.systems[self.model].first_error or " ".join(score.build_notes())
            outcome = self.state
        log_info(f"{self.model} on {self.target.name}: {outcome}")


@dataclass(frozen=True, repr=False)
class Preview(Renderable):
    """The result of `Matrix.preview`: the work that a run would do, and its estimated cost.

    Attributes:
        cells: One cell for each model and dataset.
    """

    cells: list[BenchCell]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes of each cell, under `cells`."""
        return {"cells": [vars(cell) | {"target": cell.target.name} for cell in self.cells]}

    def build_blocks(self) -> list[str | Table]:
        """Return the table of cells, their errors, and the totals."""
        header = ["model", "dataset", "state", "documents", "to run", "cost"]
        table = Table(header, list(map(_format_preview_row, self.cells)), text_columns=3)
        cached_count = sum(cell.state == "cached" and not cell.missing for cell in self.cells)
        missing_count = sum(cell.missing for cell in self.cells)
        known_costs = [cell.cost for cell in self.cells if cell.cost]
        expected_cost = sum(expected for expected, _ in known_costs)
        max_cost = sum(maximum for _, maximum in known_costs)
        summary = (
            f"{format_count(len(self.cells), 'cell')}, {cached_count:,} cached; "
            f"{format_count(missing_count, 'document')} to run. "
            f"Estimated cost: {_format_cost((expected_cost, max_cost))}"
        )
        if unpriced_count := len(self.cells) - len(known_costs):
            summary += f", and {format_count(unpriced_count, 'cell')} at an unknown price"
        return [table, *_describe_failures(self.cells), f"{summary}."]


@dataclass(frozen=True, repr=False)
class BenchRun(Renderable):
    """The result of `Matrix.run`. To rank the models, call `ner_demo.report.load_board`.

    Attributes:
        cells: One cell for each model and dataset.
    """

    cells: list[BenchCell]

    @property
    def passed(self) -> bool:
        """Whether no cell has an error."""
        return not any(cell.error for cell in self.cells)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes of each cell, under `cells`, and `passed`."""
        return Preview(self.cells).to_dict() | {"passed": self.passed}

    def build_blocks(self) -> list[str | Table]:
        """Return the number of reused records, and any errors."""
        record_count = sum(cell.documents for cell in self.cells)
        reused_count = record_count - sum(cell.missing for cell in self.cells)
        summary = (
            f"Reused {reused_count:,} of {format_count(record_count, 'record')} from earlier runs."
        )
        if self.passed:
            return [summary]
        return [summary, "Failed:", *_describe_failures(self.cells)]


def _describe_failures(cells: list[BenchCell]) -> list[str]:
    """Return one line for each distinct error: a missing model or dataset fails many cells."""
    cells_by_error: dict[str, list[BenchCell]] = {}
    for cell in cells:
        if cell.error:
            cells_by_error.setdefault(cell.error, []).append(cell)
    lines = []
    for error, (first_cell, *other_cells) in cells_by_error.items():
        suffix = f" (and {len(other_cells)} more)" if other_cells else ""
        lines.append(f"- {first_cell.model} on {first_cell.target.name}{suffix}: {error}")
    return lines


def _format_preview_row(cell: BenchCell) -> list[str]:
    row = [cell.model, cell.target.name, "pending" if cell.missing else cell.state]
    if cell.error:
        return [*row, "-", "-", "-"]
    return [*row, f"{cell.documents:,}", f"{cell.missing:,}", _format_cost(cell.cost)]


def _format_cost(cost: tuple[float, float] | None) -> str:
    if cost is None:
        return "unknown"
    expected_cost, max_cost = cost
    return f"${expected_cost:.2f} (at most ${max_cost:.2f})" if max_cost else "none"
