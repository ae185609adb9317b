"""Mean ranks over datasets, with the verdict on each pair. F1 is never averaged across datasets."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from operator import add

from ..statistics.distributions import ALPHA
from ..statistics.estimates import Estimate
from ..statistics.paired import PairedContrast
from ..statistics.significance import (
    Contrast,
    Hypothesis,
    Relation,
    Significance,
    decide_significance,
)
from ..statistics.stratified import StratifiedContrast

#: On one dataset, each model's estimate of each measure. Higher is better in all of them. Models
#: are ordered by the sum of their measures, and tested in each.
DatasetResults = Mapping[str, Mapping[str, Estimate]]


@dataclass(frozen=True)
class RankingEntry:
    """One model's mean rank, its interval, and its letters in the compact letter display."""

    model: str
    mean_rank: float
    interval: tuple[float, float]
    #: Two models share a letter if, and only if, their difference isn't significant.
    groups: list[str]


@dataclass(frozen=True)
class Ranking:
    """Models sorted_values by mean rank, with the verdict on each pair."""

    #: From the best mean rank to the worst.
    entries: list[RankingEntry]
    #: The verdict on every pair. Its scopes are `measures`.
    significance: Significance
    measures: list[str]

    def get_relation(self, a: str, b: str) -> Relation:
        """Return how model `a` compares with model `b` over all `measures`."""
        return self.significance.get_relation(a, b, self.measures)

    def is_beaten(self, model: str) -> bool:
        """Return whether any other model is significantly better than `model`."""
        others = (entry.model for entry in self.entries if entry.model != model)
        return any(self.get_relation(model, other) is Relation.WORSE for other in others)


def rank_models(datasets: Sequence[DatasetResults]) -> Ranking:
    """Rank models that each have a result on every one of `datasets`."""
    mean_ranks = compute_mean_ranks(datasets)
    models = sorted(mean_ranks, key=mean_ranks.__getitem__)
    measures = list(datasets[0][models[0]])
    significance = compare_systems(datasets)
    undecided: dict[str, set[str]] = {model: set() for model in models}
    for a, b in combinations(models, 2):
        if significance.get_relation(a, b, measures) is Relation.UNDECIDED:
            undecided[a].add(b)
            undecided[b].add(a)
    intervals = _compute_rank_intervals(datasets, significance, undecided)
    letters = _assign_letters(undecided)
    entries = [
        RankingEntry(model, mean_ranks[model], intervals[model], letters[model]) for model in models
    ]
    return Ranking(entries, significance, measures)


def compare_systems(datasets: Sequence[DatasetResults]) -> Significance:
    """Test every pair in every measure. On one dataset these are the tests of `compare`."""
    family: dict[Hypothesis, Contrast] = {}
    for a, b in combinations(datasets[0], 2):
        for measure in datasets[0][a]:
            strata = [
                PairedContrast(results[a][measure], results[b][measure]) for results in datasets
            ]
            contrast = strata[0] if len(strata) == 1 else StratifiedContrast(strata)
            family[Hypothesis(a, b, measure)] = contrast
    return decide_significance(family)


def compute_mean_ranks(datasets: Sequence[DatasetResults]) -> dict[str, float]:
    """Return each model's mean rank. 1 is best, and ties share the mean of their ranks."""
    rank_sums = dict.fromkeys(datasets[0], 0.0)
    for results in datasets:
        values = {model: _sum_measures(estimates) for model, estimates in results.items()}
        sorted_values = sorted(values.values())
        for model, value in values.items():
            position = (
                bisect_left(sorted_values, value) + bisect_right(sorted_values, value) - 1
            ) / 2
            rank_sums[model] += len(sorted_values) - position
    return {model: rank_sum / len(datasets) for model, rank_sum in rank_sums.items()}


def _sum_measures(estimates: Mapping[str, Estimate]) -> float:
    return sum(estimate.value for estimate in estimates.values())


def _compute_rank_intervals(
    datasets: Sequence[DatasetResults],
    significance: Significance,
    undecided: Mapping[str, set[str]],
) -> dict[str, tuple[float, float]]:
    """Return the mean ranks that each model could have if every uncertain order were reversed.

    Resampling would pull the ranks of nearly equal models to the middle, and miss the true ones.
    """
    models = list(datasets[0])
    win_counts = dict.fromkeys(models, 0)
    loss_counts = dict.fromkeys(models, 0)
    for a, b in combinations(models, 2):
        if b in undecided[a]:
            continue
        for sign in _find_certain_orders(datasets, significance, a, b):
            winner, loser = (a, b) if sign > 0 else (b, a)
            win_counts[winner] += 1
            loss_counts[loser] += 1
    return {
        model: (
            1 + loss_counts[model] / len(datasets),
            len(models) - win_counts[model] / len(datasets),
        )
        for model in models
    }


def _find_certain_orders(
    datasets: Sequence[DatasetResults], significance: Significance, a: str, b: str
) -> list[float]:
    """Return `a` minus `b` on each dataset where their difference is significant."""
    level = ALPHA / ((len(datasets[0]) - 1) * len(datasets))
    measure, *other_measures = datasets[0][a]
    contrast = significance.contrasts[Hypothesis(a, b, measure)]
    if other_measures:
        strata = [
            PairedContrast(_combine_measures(results[a]), _combine_measures(results[b]))
            for results in datasets
        ]
        contrast = StratifiedContrast(strata)
    if not isinstance(contrast, StratifiedContrast):
        return [contrast.difference]  # One measure on one dataset, whose verdict is real.
    tests = zip(contrast.strata, contrast.stratum_p_values, strict=True)
    return [stratum.difference for stratum, p in tests if p <= level]


def _combine_measures(estimates: Mapping[str, Estimate]) -> Estimate:
    """Return the estimate of the mean of the measures."""
    first, *others = estimates.values()
    runs = first.runs
    for other in others:
        runs = [list(map(add, *pair)) for pair in zip(runs, other.runs, strict=True)]
    return Estimate(runs)


def _assign_letters(undecided: Mapping[str, set[str]]) -> dict[str, list[str]]:
    """Cover the undecided pairs with groups in which no two models differ, and name each group."""
    letters: dict[str, list[str]] = {model: [] for model in undecided}
    covered: dict[str, set[str]] = {model: set() for model in undecided}
    group_count = 0
    for model in undecided:
        while not letters[model] or undecided[model] - covered[model]:
            members = {model}
            # The models that don't yet share a letter with `model` come first.
            for candidate in sorted(undecided, key=covered[model].__contains__):
                if members <= undecided[candidate]:
                    members.add(candidate)
            cycle, index = divmod(group_count, 26)
            group_count += 1
            for member in members:
                letters[member].append(chr(ord("a") + index) + str(cycle or ""))
                covered[member] |= members
    return letters
