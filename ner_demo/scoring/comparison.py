"""`compare`, and the `Comparison` that it returns."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ..core.dataset import Dataset
from ..core.memory import pause_garbage_collector
from ..core.signature import require_comparable
from ..messages.errors import InputError, quote_value
from ..rendering.display import Table
from ..rendering.table_export import Exportable
from .comparison_result import ComparisonResult
from .comparison_tables import ComparisonTables
from .result import Score, interval_to_columns
from .scorer import Documents, PredictionsInput, Runs, get_gold_repairs, score_user_predictions
from .task import Task

if TYPE_CHECKING:
    from .slice_comparison import Slices


class Comparison(ComparisonResult, Exportable):
    """Several systems on one gold, ranked and tested in pairs, as `compare` returns them.

    Attributes:
        scores: Each system's score, by name.
        significance: The verdict on each pair of systems with full coverage, in the input order.
        metric: The metric that the systems are ranked and tested by.
    """

    @property
    def tables(self) -> ComparisonTables:
        """The builder of this comparison's tables and verdict sentences."""
        return ComparisonTables(self)

    def build_blocks(self) -> list[str | Table]:
        """Build the content of the printed, notebook and Markdown forms.

        Returns:
            The table of systems, the verdicts, the table of tests, the notes and the signature.
        """
        return self.tables.build_output_blocks()

    def build_paper_tables(self) -> list[Table]:
        """Build the content of the LaTeX, Markdown and CSV exports.

        Returns:
            One table of the ranked systems, with a caption that states the protocol.
        """
        return [self.tables.build_export_table()]

    def to_dict(self) -> dict[str, Any]:
        """Convert the comparison to plain data.

        Returns:
            A JSON-serializable dict with the `scheme`, the `metric`, each system's score and
            interval under `systems`, and each pair's test under `comparisons`.
        """
        return {
            "scheme": self.scheme,
            "metric": self.metric.name,
            "systems": [
                {
                    "name": name,
                    "signature": score.signature,
                    "score": score.to_dict(),
                    "value": self.get_estimate(name).value,
                    "deviation": self.get_estimate(name).deviation,
                    "interval": list(self.interval(name)),
                }
                for name, score in self.scores.items()
            ],
            "comparisons": [
                asdict(test) | {"interval": list(test.interval)} for test in self.differences
            ],
        }

    def to_rows(self) -> list[dict[str, Any]]:
        """Convert the comparison to table rows.

        Returns:
            A row for each system, best first, with its test against the best system. A system
            without full coverage has only `system` and `coverage`.
        """
        ranking = self.ranking
        rows = []
        for name in self.tables.build_system_rows():
            score = self.scores[name]
            row: dict[str, Any] = {"system": name, "coverage": score.coverage}
            if score.headline:
                estimate = self.get_estimate(name)
                row |= score.micro(self.scheme)._asdict() | {self.metric.name: estimate.value}
                if self.has_runs:
                    row |= {"runs": len(estimate.runs), "deviation": estimate.deviation}
                row |= interval_to_columns(self.interval(name))
            if name in ranking[1:]:
                test = self.significance.get_verdict(ranking[0], name)
                row |= {"behind_best": test.difference, "p": test.p, "p_holm": test.p_holm}
            rows.append(row)
        return rows

    def by(self, gold: Dataset, *fields: str, train: Dataset | None = None) -> "Slices":
        """Compare the systems within each slice of the gold.

        Args:
            gold: The dataset that the systems were scored on.
            *fields: What to slice by: a field of `meta`, or `length`, `case`, `depth` or `seen`.
            train: The training split, which `seen` requires.

        Returns:
            Each system's value and interval in each slice, and its test against the system that is
            best overall.

        Raises:
            InputError: If `gold` isn't the scored dataset, a field is unknown or has too many
                values, `seen` is requested without `train`, or `depth` or `seen` is requested with
                a scheme other than `strict`.
        """
        from .slice_comparison import Slices  # Imported late: start-up time matters.
        from .slicing import build_slices

        return Slices.from_comparison(self, build_slices(gold, self.task, fields, train))


@pause_garbage_collector()
def compare(
    gold: Documents | Mapping[str, Score],
    systems: Mapping[str, PredictionsInput | Score] | None = None,
    labels: Iterable[str] | None = None,
    *,
    metric: str = "f1",
    scheme: str = "strict",
    invalid_spans: str = "withhold",
    seed: int = 0,
) -> Comparison:
    """Rank systems on the same gold, and test every pair.

    Call it as `compare(gold, {"old": a, "new": b})` or, with existing scores, as
    `compare({"old": old_score, "new": new_score})`.

    Args:
        gold: The gold, as `score` takes it; or each system's `Score` by name, without `systems`.
        systems: By name, each system's predictions as `score` takes them, its `Score`, or its
            `Runs`.
        labels: The labels to score. By default, all of the dataset's.
        metric: The metric to rank and test by: `f1`, `precision` or `recall`, alone, after
            `macro-`, or for one label as in `PER:recall`.
        scheme: How spans are matched: `strict`, `exact`, `partial` or `type`.
        invalid_spans: An invalid span is always a false positive. With `withhold` it also lowers
            coverage, and with `fp` it doesn't.
        seed: The seed of the tests, and of the intervals of the differences.

    Returns:
        The scores, the ranking and the tests. Only systems with full coverage are ranked and
        tested.

    Raises:
        InputError: If no system is named, `score` would reject the gold or a system's predictions,
            the scores' signatures differ, `metric` or `scheme` is invalid, or `labels` is given
            without `systems`.
    """
    systems_by_name = gold if systems is None else systems
    if not isinstance(systems_by_name, Mapping) or not systems_by_name:
        raise InputError('Name the systems, as in compare(gold, {"old": a, "new": b}).')
    if systems is None and labels is not None:
        raise InputError("These systems are already scored. Give labels= to score or score_tags.")
    task = None if systems is None else Task.from_gold(gold, labels, invalid_spans)
    scores = {}
    for name, system in systems_by_name.items():
        if isinstance(system, Runs) and system and all(isinstance(run, Score) for run in system):
            system = Score.from_runs(system)
        if isinstance(system, Score):
            if task is not None:
                require_comparable({"the gold": task.signature, str(name): system.signature})
            scores[str(name)] = system
        elif task is None:
            raise InputError(f"{quote_value(name)} isn't a score yet: call compare(gold, systems).")
        else:
            try:
                scores[str(name)] = score_user_predictions(task, system, get_gold_repairs(gold))
            except InputError as error:
                raise InputError(f"System {quote_value(name)}: {error}") from None
    return Comparison.from_scores(scores, scheme, seed, metric=metric)
