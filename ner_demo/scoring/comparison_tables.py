"""A comparison as tables and sentences."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..messages.errors import format_count, format_list
from ..rendering.display import (
    Table,
    build_legend,
    format_decimal,
    format_interval_cell,
    format_p_value,
    format_percent,
)
from ..rendering.table_export import WORSE_MARK, create_paper_table
from ..statistics.estimates import Estimate
from ..statistics.significance import join_names
from .comparison_result import ComparisonResult, get_unit_name
from .metrics import METRIC_KINDS, Metric
from .result import format_estimate


@dataclass(frozen=True)
class ComparisonTables:
    """Builds the tables and the sentences that present `result`."""

    result: ComparisonResult

    def describe_verdicts(self) -> list[str]:
        """Return the outcomes of the tests, and their limitations, as sentences."""
        result = self.result
        ranking = result.ranking
        lines = result.significance.describe_ranking(ranking, get_unit_name(result.task))
        if len(lines) < 2:  # No pair was tested, or there is too little data.
            return lines
        if result.has_runs:
            lines += self._describe_required_samples()
        if single_run_names := [name for name in ranking if self._count_runs(name) == 1]:
            subject = "these runs"
            if result.has_runs:
                subject = f"the one run of {join_names(single_run_names, 'and')}"
            lines.append(
                f"This speaks of {subject} only. Another run of the same method, such as another "
                "training seed, may differ."
            )
        return lines

    def _count_runs(self, name: str) -> int:
        return len(self.result.scores[name].runs)

    def _describe_required_samples(self) -> Iterator[str]:
        """Yield the sample sizes that would decide each undecided test against the best system."""
        best, *others = self.result.ranking
        for other in others:
            test = self.result.between(best, other)
            if test.real or self._count_runs(best) + self._count_runs(other) == 2:
                continue
            plans = [
                f"{run_count} runs each on {document_count:,} documents"
                for run_count, document_count in test.settled_by
            ]
            if plans:
                yield (
                    f"If its gap holds, {best} against {other} would be settled by about "
                    f"{', or '.join(plans)}."
                )
            else:
                yield f"No likely number of runs or documents would tell {best} from {other}."

    @property
    def system_columns(self) -> list[str]:
        """The header of the table of systems."""
        header = ["#", "system"]
        if self.result.has_runs:
            header.append("runs")
        return [*header, *map(str, self._column_metrics), "95% interval", "coverage"]

    @property
    def _column_metrics(self) -> list[Metric]:
        """Precision, recall and F1, with the ranking metric last, beside its interval."""
        metric = self.result.metric
        other_metrics = [replace(metric, kind=kind) for kind in METRIC_KINDS if kind != metric.kind]
        return [*other_metrics, metric]

    def _get_column_estimates(self, name: str) -> list[Estimate]:
        return [self.result.scores[name].get_estimate(metric) for metric in self._column_metrics]

    def build_system_rows(self) -> dict[str, list[str]]:
        """Return each system's cells under `system_columns`: best first, and unranked ones last."""
        result = self.result
        ranking = result.ranking
        ranked_values = [result.get_estimate(name).value for name in ranking]
        unranked_names = [name for name in result.scores if name not in ranking]
        rows = {}
        for name in ranking + unranked_names:
            score = result.scores[name]
            *other_estimates, ranking_estimate = self._get_column_estimates(name)
            cells = [format_decimal(estimate.value) for estimate in other_estimates]
            cells.append(format_estimate(ranking_estimate))
            if score.headline:
                rank = str(1 + ranked_values.index(ranking_estimate.value))
                cells.append(format_interval_cell(*result.interval(name)))
            else:
                rank = "-"
                cells = [*(f"({cell})" for cell in cells), "withheld"]
            if result.has_runs:
                cells.insert(0, str(len(score.runs)))
            rows[name] = [rank, name, *cells, format_percent(score.coverage)]
        return rows

    def build_difference_tables(self) -> list[Table]:
        """Return the table of the best system against each other one, or [] if there is none."""
        ranking = self.result.ranking
        if len(ranking) < 2:
            return []
        best, *others = ranking
        tests = [self.result.between(best, other) for other in others]
        rows = [
            [
                test.b,
                f"{test.difference:+.4f}",
                format_interval_cell(*test.interval),
                format_p_value(test.p),
                format_p_value(test.p_holm),
                test.verdict,
            ]
            for test in tests
        ]
        header = [
            f"{best} against",
            f"{self.result.metric} lead",
            "95% interval",
            "p",
            "Holm p",
            "real",
        ]
        return [Table(header, rows)]

    def build_export_table(self) -> Table:
        """Return the table of the ranked systems for a paper, with its caption."""
        result = self.result
        ranking = result.ranking
        worse_names = {
            name for name in ranking[1:] if result.significance.get_verdict(ranking[0], name).real
        }
        rows = {}
        for name in ranking:
            run_cells = [str(self._count_runs(name))] if result.has_runs else []
            rows[name] = [*run_cells, *self._get_column_estimates(name), result.interval(name)]
        return create_paper_table(
            self.system_columns[1:-1], rows, worse_names, self._build_caption()
        )

    def _build_caption(self) -> str:
        result = self.result
        task = result.task
        metric_name = str(result.metric)
        averaging = "" if result.metric.macro or result.metric.label else ", micro-averaged"
        sentences = [
            f"{metric_name[0].upper()}{metric_name[1:]} in per cent on "
            f"{format_count(len(task), 'document')}, with {result.scheme} span matching{averaging}."
        ]
        units = f"{len(task.groups):,} groups of documents" if task.groups else "documents"
        if result.has_runs:
            sentences.append(
                "Figures are the mean ± the standard deviation over runs, and intervals count the "
                f"variation between both runs and {units}."
            )
        else:
            sentences.append(
                f"Each system is one run, and intervals count the variation between {units}."
            )
        if result.significance.verdicts:
            sentences.append(
                f"The best is in bold, and {WORSE_MARK} marks a real difference from it "
                f"({result.significance.describe_method()}; "
                f"{format_count(result.significance.family_size, 'pair')})."
            )
        if unranked_names := [name for name in result.scores if name not in result.ranking]:
            sentences.append(f"Left out for incomplete coverage: {format_list(unranked_names)}.")
        sentences.append(f"Protocol: {task.signature}.")
        return " ".join(sentences)

    def build_output_blocks(self) -> list[str | Table]:
        """Return the paragraphs and the tables of the printed comparison."""
        scores = self.result.scores
        first_score = next(iter(scores.values()))
        system_table = Table(
            self.system_columns, list(self.build_system_rows().values()), text_columns=2
        )
        difference_tables = self.build_difference_tables()
        system_notes = [
            f"{name}: {note}" for name, score in scores.items() for note in score.build_notes()
        ]
        return [
            f"Scheme: {self.result.scheme}",
            system_table,
            *self.describe_verdicts(),
            *difference_tables,
            *system_notes,
            *first_score.build_task_notes(),
            *build_legend(system_table, *difference_tables),
            f"Signature: {first_score.signature}",
        ]
