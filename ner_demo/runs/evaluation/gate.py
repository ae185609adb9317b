"""The regression gate's verdict on whether any system scores worse than in an earlier run."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from ...rendering.display import WIDE_MARK, Table, format_interval_cell, format_p_value
from ...rendering.table_export import Exportable
from ...statistics.significance import Difference

DEFAULT_MAX_DROP = 0.02
#: Keeps a floating-point error from pushing a drop over `max_drop`.
_ROUNDING_TOLERANCE = 1e-12


@dataclass(frozen=True, repr=False)
class RegressionGate(Exportable):
    """The comparison of a run with its baseline. The fields are stored keys."""

    #: The test of each new system against its baseline system.
    tests: list[Difference]
    max_drop: float
    #: The systems without full coverage, which can't be tested and so can't pass.
    incomplete: list[str]
    #: The baseline's systems that the new run lacks.
    missing: list[str]
    #: The new systems that have no baseline. They neither pass nor fail.
    added: list[str]
    notes: list[str]
    metric: str = "F1"

    @property
    def passed(self) -> bool:
        """Whether no system is worse, incomplete or missing."""
        return not (self.incomplete or self.missing or any(map(self._is_worse, self.tests)))

    def _is_worse(self, test: Difference) -> bool:
        exceeds_max_drop = -test.difference > self.max_drop + _ROUNDING_TOLERANCE
        return exceeds_max_drop or (test.real and test.difference < 0)

    def _describe_outcome(self, test: Difference) -> str:
        """Return the `gate` cell for `test`. Its significance is in a separate column."""
        if self._is_worse(test):
            return "WORSE" if test.real else f"WORSE by over {self.max_drop:g}"
        if test.real:
            return "better"
        return "passes" if test.difference else "unchanged"

    def to_dict(self) -> dict[str, Any]:
        """Return the `gate` object of a result file."""
        return {"passed": self.passed, **asdict(self)}

    def build_paper_tables(self) -> list[Table]:
        """Return the gate's table, with the notes and the verdict as its caption."""
        table, *notes = self.build_blocks()
        assert isinstance(table, Table)
        rows = []
        for row in table.rows:
            rows.append([cell.removeprefix(WIDE_MARK) for cell in row])
        return [replace(table, rows=rows, caption=" ".join(map(str, notes)))]

    def build_blocks(self) -> list[str | Table]:
        """Return the table of tests, the notes and the verdict."""
        rows = [
            [
                test.a,
                test.b,
                f"{test.difference:+.4f}",
                format_interval_cell(*test.interval),
                format_p_value(test.p_holm),
                test.verdict,
                self._describe_outcome(test),
            ]
            for test in self.tests
        ]
        empty_cells = ["-"] * 4
        rows += [[name, "-", *empty_cells, "INCOMPLETE"] for name in self.incomplete]
        rows += [["-", name, *empty_cells, "MISSING from this run"] for name in self.missing]
        rows += [[name, "-", *empty_cells, "not in the baseline"] for name in self.added]
        header = [
            "system",
            "baseline",
            f"{self.metric} change",
            "95% interval",
            "Holm p",
            "real",
            "gate",
        ]
        if self.passed:
            verdict = f"The regression gate passed: no drop is real, or above {self.max_drop:g}."
        else:
            verdict = "The regression gate FAILED."
        return [Table(header, rows, text_columns=2), *self.notes, verdict]
