"""One system's value of a metric, with its uncertainty. docs/protocol.md has the formulas.

The interval of one run is a bootstrap. Resampling a few runs would understate their variation, so
several runs get Student's t. Where the units give too little evidence about the variance for either
method, the bounds come from `small_sample.py`.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain, repeat
from operator import mul, truediv

from .bootstrap import compute_bootstrap_interval
from .descriptive import Vector, compute_mean_ratio, safe_divide, sum_units
from .small_sample import MIN_EFFECTIVE_COUNT, compute_bounds, compute_effective_count
from .variance import RunVariance, VarianceComponents

#: F1 is concave in the counts, so on n units it is too low on average by at most this over n.
_MAX_F1_BIAS = 0.2


class Estimate:
    """A metric's mean over one system's runs, with its uncertainty.

    Attributes:
        runs: For each run, each unit's vector.
        error_scale: The factor by which an error's part of the total grows if it becomes correct:
            2 for F1, and 1 for a proportion.
    """

    def __init__(self, runs: Sequence[Sequence[Vector]], error_scale: int = 1) -> None:
        self.runs = runs
        self.error_scale = error_scale

    @cached_property
    def unit_counts(self) -> list[Counter[Vector]]:
        """For each run, the number of units with each vector."""
        return list(map(Counter, self.runs))

    @cached_property
    def sums(self) -> list[Vector]:
        """For each run, the sum of its units' vectors."""
        return list(map(sum_units, self.unit_counts))

    @cached_property
    def values(self) -> list[float]:
        """For each run, the metric."""
        return list(map(compute_mean_ratio, self.sums))

    @cached_property
    def value(self) -> float:
        """The mean of the metric over the runs."""
        return math.fsum(self.values) / len(self.values)

    @property
    def deviation(self) -> float | None:
        """The standard deviation between the runs, or None for one run."""
        run_count = len(self.values)
        if run_count == 1:
            return None
        return math.dist(self.values, [self.value] * run_count) / math.sqrt(run_count - 1)

    @property
    def ratio_count(self) -> int:
        """The number of ratios that the metric averages: 1, unless it is a macro average."""
        return len(self.sums[0]) // 2

    def compute_interval(self, seed: int = 0) -> tuple[float, float]:
        """Return the 95% interval of `value`."""
        has_runs = len(self.runs) > 1
        if not has_runs and self.ratio_count == 1:
            return compute_ratio_interval(self.unit_counts[0], self.error_scale, seed)
        if not self.observed_share:
            return 0.0, 1.0
        absolute_sum = sum(map(abs, self.residuals))
        square_sum = math.hypot(*self.residuals) ** 2
        effective_count = compute_effective_count(absolute_sum, square_sum, self.concentration)
        if effective_count < MIN_EFFECTIVE_COUNT:
            low, high = self._compute_small_sample_bounds(effective_count)
            if has_runs:
                low, high = self._variance.widen_interval(self.value, (low, high), square_sum)
        elif has_runs:
            margin = self._variance.margin
            low = self.value - margin
            high = self.value + margin
        else:
            low, high = compute_bootstrap_interval(
                self.unit_counts[0], self.evaluate_resample, seed
            )
        return max(0.0, low), min(1.0, high + self.max_underestimate)

    def _compute_small_sample_bounds(self, effective_count: float) -> tuple[float, float]:
        share = self.observed_share
        mean = self.value / share
        units = zip(self.residuals, self.weights, strict=True)
        observations = Counter((residual + mean * weight, weight) for residual, weight in units)
        low, high = compute_bounds(observations, (0, 1), self.pseudo_weights, effective_count)
        return share * low, share * high

    def evaluate_resample(self, *sums: int) -> float | None:
        """Return the metric of a resample's `sums`, or None if all its totals are 0.

        A ratio that only the resample lacks is omitted from the mean. One that the whole run lacks
        counts as 0, as it does in `value`.
        """
        pairs = zip(sums[::2], sums[1::2], strict=True)
        ratios = [credit / total for credit, total in pairs if total]
        if not ratios:
            return None
        return sum(ratios) / (len(ratios) + self.sums[0][1::2].count(0))

    def average_over_runs(self, by_run: Iterable[Mapping[Vector, float]]) -> list[float]:
        """Return each unit's mean over the runs of what `by_run` maps its vector to."""
        columns = [
            map(table.__getitem__, run) for table, run in zip(by_run, self.runs, strict=True)
        ]
        if len(columns) == 1:
            return list(columns[0])
        return list(map(truediv, map(sum, zip(*columns, strict=True)), repeat(len(columns))))

    @cached_property
    def _influences_by_run(self) -> list[dict[Vector, float]]:
        return list(map(compute_influences, self.unit_counts, self.sums))

    @cached_property
    def influences(self) -> list[float]:
        """Each unit's effect on `value`. The squares sum to the variance due to the units."""
        return self.average_over_runs(self._influences_by_run)

    @cached_property
    def weights(self) -> list[float]:
        """Each unit's share of the totals, with all ratios weighted equally."""
        return self._compute_shares(1)

    @cached_property
    def weight_square_sum(self) -> float:
        """The sum of the squared `weights`."""
        return math.sumprod(self.weights, self.weights)

    @cached_property
    def residuals(self) -> list[float]:
        """Each unit's share of `value`, less what its weight predicts.

        For one ratio these are the `influences`. For several they differ where it matters: a ratio
        with a single unit has no influence, since that unit always equals its mean.
        """
        if self.ratio_count == 1:
            return self.influences
        mean = safe_divide(self.value, self.observed_share)
        units = zip(self._compute_shares(0), self.weights, strict=True)
        return [credit - mean * weight for credit, weight in units]

    def _compute_shares(self, offset: int) -> list[float]:
        """Return each unit's credits (`offset` 0) or totals (1), as shares of the totals."""
        by_run = []
        for units, sums in zip(self.unit_counts, self.sums, strict=True):
            scales = [safe_divide(1, total * self.ratio_count) for total in sums[1::2]]
            by_run.append({unit: math.sumprod(scales, unit[offset::2]) for unit in units})
        return self.average_over_runs(by_run)

    @cached_property
    def observed_share(self) -> float:
        """The share of the ratios, over all runs, whose total isn't 0."""
        totals = [total for sums in self.sums for total in sums[1::2]]
        return 1 - totals.count(0) / len(totals)

    @cached_property
    def _concentrations(self) -> list[float]:
        """For each run and ratio, the sum of the units' squared shares of its total."""
        concentrations = []
        for units, sums in zip(self.unit_counts, self.sums, strict=True):
            counts = list(units.values())
            columns = zip(*(unit[1::2] for unit in units), strict=True)
            for column, total in zip(columns, sums[1::2], strict=True):
                square_sum = math.sumprod(map(mul, column, column), counts)
                concentrations.append(safe_divide(square_sum, total**2))
        return concentrations

    @cached_property
    def concentration(self) -> float:
        """The reciprocal of the effective number of units of the rarest ratio."""
        return max(self._concentrations)

    @cached_property
    def pseudo_weights(self) -> tuple[float, float]:
        """The weight of a typical unit if it were all wrong, and if it were all correct."""
        typical_weight = safe_divide(self.weight_square_sum, self.observed_share)
        weight = max(typical_weight, self.concentration / self.ratio_count)
        return weight, weight * (1 + (self.error_scale - 1) * (1 - self.value))

    @cached_property
    def max_underestimate(self) -> float:
        """How far `value` can lie below the truth for reasons other than sampling variance.

        A ratio without a total counts as 0, and the bias of rare F1s doesn't average out.
        """
        underestimate = 1 - self.observed_share
        if self.ratio_count > 1 and self.error_scale > 1:
            underestimate += _MAX_F1_BIAS * sum(self._concentrations) / len(self._concentrations)
        return underestimate

    @cached_property
    def run_variance(self) -> RunVariance:
        run_count = len(self.runs)
        if self.deviation is None:
            return RunVariance(run_count, 0, 0)
        square_sum = 0.0
        for influences, units in zip(self._influences_by_run, self.unit_counts, strict=True):
            square_sum += sum(influences[unit] ** 2 * count for unit, count in units.items())
        shared_square_sum = run_count * math.hypot(*self.influences) ** 2
        noise = max(0, square_sum - shared_square_sum) / (run_count - 1)
        return RunVariance(run_count, self.deviation**2, noise)

    @cached_property
    def _variance(self) -> VarianceComponents:
        square_sum = math.hypot(*self.influences) ** 2
        return VarianceComponents.from_influences(
            [self.run_variance], square_sum, len(self.runs[0])
        )


def compute_ratio_interval(
    unit_counts: Mapping[Vector, int], error_scale: int = 1, seed: int = 0
) -> tuple[float, float]:
    """Return the 95% interval of one run's credit / total, from the number of units per vector."""
    return _compute_ratio_interval(frozenset(unit_counts.items()), error_scale, seed)


@lru_cache(256)  # Among thousands of rare labels, many have the same counts.
def _compute_ratio_interval(
    vector_counts: frozenset[tuple[Vector, int]], error_scale: int, seed: int
) -> tuple[float, float]:
    unit_counts = dict(sorted(vector_counts))
    credit, total = sum_units(unit_counts)
    if not total:
        return 0.0, 1.0
    value = credit / total
    counts = list(unit_counts.values())
    residuals = [abs(unit[0] - value * unit[1]) / total for unit in unit_counts]
    concentration = math.sumprod((unit[1] ** 2 for unit in unit_counts), counts) / total**2
    effective_count = compute_effective_count(
        math.sumprod(residuals, counts),
        math.sumprod(map(mul, residuals, residuals), counts),
        concentration,
    )
    if effective_count >= MIN_EFFECTIVE_COUNT:
        return compute_bootstrap_interval(unit_counts, _divide_if_defined, seed)
    observations = {
        (unit[0] / total, unit[1] / total): count for unit, count in unit_counts.items()
    }
    correct_weight = concentration * (1 + (error_scale - 1) * (1 - value))
    return compute_bounds(observations, (0, 1), (concentration, correct_weight), effective_count)


def compute_influences(units: Iterable[Vector], sums: Sequence[float]) -> dict[Vector, float]:
    """Return each vector's first-order effect on the metric at `sums` (the delta method)."""
    pairs = zip(sums[::2], sums[1::2], strict=True)
    slopes = [
        (safe_divide(2, total * len(sums)), -safe_divide(2 * credit, total**2 * len(sums)))
        for credit, total in pairs
    ]
    gradient = list(chain.from_iterable(slopes))
    return {unit: math.sumprod(gradient, unit) for unit in units}


def _divide_if_defined(credit: int, total: int) -> float | None:
    return credit / total if total else None
