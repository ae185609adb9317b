"""Each system's estimate in each slice, and the tests of the best system against the others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..messages.errors import InputError, format_list
from ..rendering.display import Table, build_legend, format_interval_cell, format_p_value
from ..rendering.table_export import WORSE_MARK, Exportable, format_paper_cell
from ..statistics.descriptive import Vector
from ..statistics.estimates import Estimate
from ..statistics.paired import PairedContrast
from ..statistics.significance import Hypothesis, Significance, Verdict, decide_significance
from .comparison_result import ComparisonResult
from .metrics import Metric
from .result import Score, format_estimate, interval_to_columns
from .slicing import Slice
from .task import build_grouping, sum_by_group


def _estimate_in_slice(gold_slice: Slice, score: Score, metric: Metric) -> Estimate:
    """Estimate `metric` in `gold_slice`. A macro average is over the labels with gold there."""
    indices = gold_slice.document_indices
    if gold_slice.span_filter:
        if metric.scheme != "strict":
            raise InputError(
                f"Slices by {gold_slice.field} are matched strictly, so they take no `--scheme`."
            )
        runs = [metric.compute_terms(counts, gold_slice.span_filter) for counts in score.runs]
    else:
        runs = [list(map(terms.__getitem__, indices)) for terms in score.get_terms(metric)]
    if metric.macro:
        recall_sums = _sum_recall_terms(gold_slice, score, Metric("recall", macro=True))
        runs = _remove_labels_without_gold(runs, recall_sums)
    groups = None
    if score.task.groups:
        groups = build_grouping([score.task.gold.groups[index] for index in indices])
    return Estimate([sum_by_group(run, groups) for run in runs], metric.error_scale)


def _remove_labels_without_gold(
    runs: list[list[Vector]], recall_sums: Sequence[int]
) -> list[list[Vector]]:
    """Drop the columns of each label whose total in `recall_sums` is 0, but keep one label."""
    columns = []
    for credit_column in range(0, len(recall_sums), 2):
        if recall_sums[credit_column + 1]:
            columns += [credit_column, credit_column + 1]
    columns = columns or [0, 1]
    distinct_vectors = set[Vector]().union(*runs)
    projections = {vector: tuple(map(vector.__getitem__, columns)) for vector in distinct_vectors}
    return [list(map(projections.__getitem__, run)) for run in runs]


def _sum_recall_terms(gold_slice: Slice, score: Score, recall: Metric) -> list[int]:
    """Sum the terms of `recall` in `gold_slice`. Each total is twice the number of gold spans."""
    if gold_slice.span_filter:
        terms = recall.compute_terms(score.counts, gold_slice.span_filter)
    else:
        terms = score.get_terms(recall)[0]
    return list(map(sum, zip(*map(terms.__getitem__, gold_slice.document_indices), strict=True)))


class _SliceResult(NamedTuple):
    gold_slice: Slice
    entity_count: int
    #: By system name, in the order of the overall ranking.
    estimates: dict[str, Estimate]
    intervals: dict[str, tuple[float, float]]


@dataclass(frozen=True, repr=False, eq=False)
class Slices(Exportable):
    """A comparison within each slice of the gold, as `Comparison.by` returns it.

    Attributes:
        comparison: The comparison on the whole gold.
        rows: The estimates and the intervals in each slice that has gold spans.
        significance: In each slice, the verdict on the best system overall against each other one.
            A hypothesis's scope is an index into `rows`.
        empty_slices: The slices without a gold span, which have no estimate.
    """

    comparison: ComparisonResult
    rows: list[_SliceResult]
    significance: Significance
    empty_slices: list[Slice]

    @classmethod
    def from_comparison(cls, comparison: ComparisonResult, slices: Sequence[Slice]) -> "Slices":
        """Estimate and test the ranked systems of `comparison` in each of `slices`."""
        names = comparison.ranking
        scores = comparison.scores
        metric = comparison.metric
        recall = Metric("recall", label=metric.label)
        rows = []
        empty_slices = []
        for gold_slice in slices if names else ():
            estimates = {
                name: _estimate_in_slice(gold_slice, scores[name], metric) for name in names
            }
            entity_count = _sum_recall_terms(gold_slice, scores[names[0]], recall)[1] // 2
            if not entity_count:
                empty_slices.append(gold_slice)
                continue
            intervals = {name: estimate.compute_interval() for name, estimate in estimates.items()}
            rows.append(_SliceResult(gold_slice, entity_count, estimates, intervals))
        family = {}
        for index, row in enumerate(rows):
            for name in names[1:]:
                contrast = PairedContrast(row.estimates[names[0]], row.estimates[name])
                family[Hypothesis(names[0], name, index)] = contrast
        # The same data chose the best system, so every pair counts in the correction.
        family_size = len(rows) * math.comb(len(names), 2)
        significance = decide_significance(family, seed=comparison.seed, family_size=family_size)
        return cls(comparison, rows, significance, empty_slices)

    @property
    def tests(self) -> list[Mapping[str, Verdict]]:
        """For each row, the verdict on the best system overall against each other one."""
        names = self.comparison.ranking
        tests: list[Mapping[str, Verdict]] = []
        for index in range(len(self.rows)):
            tests.append(
                {name: self.significance.get_verdict(names[0], name, index) for name in names[1:]}
            )
        return tests

    def find_reversals(self) -> list[tuple[Slice, Verdict]]:
        """Return each slice and test in which the best system overall is significantly worse."""
        return [
            (row.gold_slice, test)
            for row, tests in zip(self.rows, self.tests, strict=True)
            for test in tests.values()
            if test.difference < 0 and test.real
        ]

    def describe_reversals(self) -> list[str]:
        """Return a line for each slice and system of `find_reversals`."""
        lines = []
        for index, (row, tests) in enumerate(zip(self.rows, self.tests, strict=True)):
            for test in tests.values():
                if test.difference < 0 and test.real:
                    sentence = self.significance.describe_system(test.b, [test.a], [index])
                    lines.append(f"- In {row.gold_slice}, {sentence}")
        return lines

    def to_dict(self) -> dict[str, Any]:
        """Return the name of the `metric`, and the `rows` of `to_rows`."""
        return {"metric": self.comparison.metric.name, "rows": self.to_rows()}

    def to_rows(self) -> list[dict[str, Any]]:
        """Return a row for each slice and system, with its test against the best system overall."""
        output_rows = []
        for row, tests in zip(self.rows, self.tests, strict=True):
            for name, estimate in row.estimates.items():
                output_row = {
                    "field": row.gold_slice.field,
                    "slice": row.gold_slice.value,
                    "documents": len(row.gold_slice.document_indices),
                    "entities": row.entity_count,
                    "system": name,
                    "value": estimate.value,
                    "deviation": estimate.deviation,
                    **interval_to_columns(row.intervals[name]),
                }
                if name in tests:
                    test_fields = vars(tests[name]).items()
                    output_row |= {
                        key: value for key, value in test_fields if key not in ("a", "b")
                    }
                output_rows.append(output_row)
        return output_rows

    def build_blocks(self) -> list[str | Table]:
        """Return the table of slices and its notes, or [] if no slice has gold spans."""
        if not self.rows:
            return []
        best, *others = self.comparison.ranking
        metric_name = str(self.comparison.metric)
        header = ["slice", "system", "documents", "entities", metric_name, "95% interval"]
        notes = []
        if others:
            header += ["gap", "Holm p", "real"]
            notes.append(
                f"Each gap is against {best}, the best overall, and is corrected over all the "
                "slices."
            )
        if self.empty_slices:
            slice_names = format_list(map(str, self.empty_slices))
            notes.append(f"Without gold, and so without a figure: {slice_names}.")
        table_rows = [
            _format_system_cells(row, name, tests)
            for row, tests in zip(self.rows, self.tests, strict=True)
            for name in row.estimates
        ]
        table = Table(header, table_rows, text_columns=2)
        return [table, *notes, *self.describe_reversals(), *build_legend(table)]

    def build_paper_tables(self) -> list[Table]:
        """Return one table with a column for each system, or [] if no slice has gold spans."""
        if not self.rows:
            return []
        table_rows = []
        bold_cells = set()
        for index, (row, tests) in enumerate(zip(self.rows, self.tests, strict=True)):
            cells = [str(row.gold_slice), f"{row.entity_count:,}"]
            for name, estimate in row.estimates.items():
                mark = WORSE_MARK if name in tests and tests[name].real else ""
                cells.append(format_paper_cell(estimate) + mark)
            table_rows.append(cells)
            values = [estimate.value for estimate in row.estimates.values()]
            bold_cells.add((index, 2 + values.index(max(values))))
        caption = f"By slice: {self.comparison.metric} in per cent, with the highest in bold."
        if self.significance.verdicts:
            caption += (
                f" {WORSE_MARK} marks a real difference from the first system "
                f"({self.significance.describe_method()}, over all slices)."
            )
        header = ["slice", "entities", *self.comparison.ranking]
        return [Table(header, table_rows, caption=caption, bold=bold_cells)]


def _format_system_cells(row: _SliceResult, name: str, tests: Mapping[str, Verdict]) -> list[str]:
    """Return one system's cells in one slice. `tests` has every system but the best overall."""
    estimate_cells = [
        format_estimate(row.estimates[name]),
        format_interval_cell(*row.intervals[name]),
    ]
    if test := tests.get(name):
        test_cells = [f"{0 - test.difference:+.4f}", format_p_value(test.p_holm), test.verdict]
        return ["", name, "", "", *estimate_cells, *test_cells]
    # The best system's row is the first of its slice, so it names the slice and gives its size.
    document_count = (
        "" if row.gold_slice.span_filter else f"{len(row.gold_slice.document_indices):,}"
    )
    cells = [str(row.gold_slice), name, document_count, f"{row.entity_count:,}", *estimate_cells]
    if tests:
        cells += ["", "", ""]
    return cells
