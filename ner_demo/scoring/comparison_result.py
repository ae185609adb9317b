"""Several systems on one gold: their ranking, and the verdict on each pair."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Self

from ..core.signature import require_comparable
from ..messages.errors import InputError, format_list, quote_value
from ..messages.progress import ProgressLogger
from ..statistics.estimates import Estimate
from ..statistics.paired import build_paired_contrasts
from ..statistics.significance import Difference, Hypothesis, Significance, decide_significance
from .metrics import Metric
from .result import Score
from .task import Task


@dataclass(frozen=True, repr=False, eq=False)
class ComparisonResult:
    """The scores and the tests of a comparison. `Comparison` adds their presentation.

    Attributes:
        scores: Each system's score, by name.
        significance: The verdict on each pair of systems with full coverage, in the input order.
        metric: The metric that the systems are ranked and tested by.
    """

    scores: Mapping[str, Score]
    significance: Significance
    metric: Metric = field(default_factory=Metric)

    @classmethod
    def from_scores(
        cls,
        scores: Mapping[str, Score],
        scheme: str = "strict",
        seed: int = 0,
        pairs: Sequence[tuple[str, str]] | None = None,
        metric: str = "f1",
    ) -> Self:
        """Test pairs of systems that are already scored.

        Args:
            scores: Each system's score, by name.
            scheme: How spans are matched: `strict`, `exact`, `partial` or `type`.
            seed: The seed of the tests, and of the intervals of the differences.
            pairs: The pairs of names to test. By default, all pairs of systems with full coverage.
            metric: The name of the metric to rank and test by, as `compare` takes it.

        Returns:
            The comparison, with Holm's correction applied over `pairs`.

        Raises:
            InputError: If the scores differ in signature or in groups, or `metric` or `scheme` is
                invalid.
        """
        require_comparable({name: score.signature for name, score in scores.items()})
        ranking_metric = Metric.from_name(metric, next(iter(scores.values())).task, scheme)
        estimates = {
            name: score.get_estimate(ranking_metric)
            for name, score in scores.items()
            if score.headline
        }
        if pairs is None:
            pairs = list(combinations(estimates, 2))
        for a, b in pairs:
            if scores[a].task.unit_count != scores[b].task.unit_count:
                raise InputError(
                    f"{quote_value(a)} and {quote_value(b)} were scored on gold with different "
                    "groups. Score both on one dataset."
                )
        contrasts = build_paired_contrasts(estimates, pairs, seed)
        family = {Hypothesis(*pair): contrast for pair, contrast in contrasts.items()}
        with ProgressLogger("testing", len(pairs), "pairs") as progress:
            significance = decide_significance(
                family, seed=seed, on_progress=progress.add_completed
            )
        return cls(scores, significance, ranking_metric)

    @property
    def seed(self) -> int:
        """The seed of the tests, and of the intervals of the differences."""
        return self.significance.seed

    @property
    def scheme(self) -> str:
        """The span matching scheme of `metric`."""
        return self.metric.scheme

    @property
    def task(self) -> Task:
        """The gold documents, the requested labels and the policies that all scores share."""
        return next(iter(self.scores.values())).task

    @property
    def has_runs(self) -> bool:
        """Whether any system has several runs."""
        return any(len(score.runs) > 1 for score in self.scores.values())

    def get_estimate(self, name: str) -> Estimate:
        """Return one system's estimate of `metric`.

        Args:
            name: The system's name.

        Returns:
            An estimate with the mean over the runs as `value`, and their standard `deviation`.

        Raises:
            KeyError: If there is no system `name`.
        """
        return self.scores[name].get_estimate(self.metric)

    @property
    def ranking(self) -> list[str]:
        """The names of the systems with full coverage, best first."""
        names = [name for name, score in self.scores.items() if score.headline]
        return sorted(names, key=lambda name: -self.get_estimate(name).value)

    @cached_property
    def differences(self) -> list[Difference]:
        """The test of every pair. The intervals are slow, so this is computed on first access."""
        differences = []
        with ProgressLogger("intervals", len(self.significance.verdicts), "pairs") as progress:
            for hypothesis in self.significance.verdicts:
                differences.append(self.between(hypothesis.a, hypothesis.b))
                progress.add_completed()
        return differences

    def between(self, a: str, b: str) -> Difference:
        """Return the test of one pair of systems, in either order.

        Args:
            a: The name of the first system.
            b: The name of the second system.

        Returns:
            The `difference` of `a` minus `b`, its 95% `interval`, `p`, the corrected `p_holm`, and
            whether the difference is `real`.

        Raises:
            InputError: If the pair wasn't tested, as when a system lacks full coverage.
        """
        a = str(a)
        b = str(b)
        if self.significance.verdicts.keys().isdisjoint([Hypothesis(a, b), Hypothesis(b, a)]):
            raise InputError(
                f"{quote_value(a)} wasn't tested against {quote_value(b)}. Choose two of: "
                f"{format_list(self.ranking)}."
            )
        return self.significance.compute_difference(a, b, document_count=len(self.task))

    def interval(self, name: str) -> tuple[float, float]:
        """Compute the 95% interval of one system's value of `metric`.

        Args:
            name: The system's name.

        Returns:
            The lower and the upper bound.

        Raises:
            KeyError: If there is no system `name`.
        """
        if self.metric == Metric(scheme=self.scheme):  # A `Score` caches the intervals of micro F1.
            return self.scores[name].interval(self.scheme)
        return self.get_estimate(name).compute_interval()


def get_unit_name(task: Task) -> str:
    """Return the name of the unit that intervals and tests treat as independent in `task`."""
    return "group" if task.groups else "document"
