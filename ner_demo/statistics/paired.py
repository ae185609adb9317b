"""The difference between two systems on the same units: its p and its interval."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain, combinations, starmap
from operator import add, sub

from .bootstrap import compute_bootstrap_interval, compute_percentile_interval, draw_resample_sums
from .descriptive import Vector, safe_divide
from .distributions import ALPHA, CRITICAL_Z, compute_normal_p
from .estimates import Estimate, compute_influences
from .permutation import compute_permutation_p, compute_sign_flip_p
from .small_sample import MIN_EFFECTIVE_COUNT, compute_bounds, compute_effective_count
from .student_t import compute_critical_t
from .variance import POWER_Z, VarianceComponents

#: A family with more tests than this, which is all pairs of 8 systems, isn't tested by sampling.
_MAX_SAMPLED_FAMILY_SIZE = 28
#: Resampling one pair costs about as much as this many units of a joint bootstrap.
_UNITS_PER_PAIR = 100
#: The pseudo-units of `compute_margins`. With no observed difference, its margin is then as wide
#: as the exact bound on an event that was never observed.
_MARGIN_PSEUDO_UNITS = 3.5


class JointBootstrap:
    """Resamples that many single-run, single-ratio estimates share, which is faster than pairs."""

    def __init__(self, estimates: Sequence[Estimate], seed: int) -> None:
        self._estimates = estimates
        self._seed = seed

    @cached_property
    def _resamples(self) -> dict[Estimate, list[Vector]]:
        units = zip(*(estimate.runs[0] for estimate in self._estimates), strict=True)
        joint_units = (tuple(chain.from_iterable(unit)) for unit in units)
        resamples = draw_resample_sums(joint_units, random.Random(int(self._seed)))
        resamples_by_estimate = {}
        for index, estimate in enumerate(self._estimates):
            resamples_by_estimate[estimate] = [
                sums[2 * index : 2 * index + 2] for sums in resamples
            ]
        return resamples_by_estimate

    def compute_interval(self, a: Estimate, b: Estimate) -> tuple[float, float]:
        """Return the 95% interval of `a` minus `b`."""
        joint_sums = map(add, self._resamples[a], self._resamples[b])
        return compute_percentile_interval(starmap(_subtract_ratios, joint_sums))


class PairedContrast:
    """`a` minus `b`. Single runs get a permutation test, and several runs a t test."""

    def __init__(
        self, a: Estimate, b: Estimate, joint_bootstrap: JointBootstrap | None = None
    ) -> None:
        self.a = a
        self.b = b
        self.difference = a.value - b.value
        self.has_runs = len(a.runs) + len(b.runs) > 2
        self._joint_bootstrap = joint_bootstrap

    @property
    def test_name(self) -> str:
        """The name of the test, as the verdict sentences show it."""
        return "t test over runs and documents" if self.has_runs else "paired permutation test"

    def count_units(self, limit: int) -> int:
        """Return the number of units with a total in any run of either system, up to `limit`."""
        unit_count = 0
        for vectors in zip(*self.a.runs, *self.b.runs, strict=True):
            unit_count += any(map(any, vectors))
            if unit_count >= limit:
                break
        return unit_count

    def compute_p(self, seed: int = 0, family_size: int = 1) -> float:
        """Return the two-sided p. A large `family_size` selects a faster approximation."""
        if abs(self.difference) < 1e-12:
            return 1.0
        if self.has_runs:
            p = self.variance.compute_p(self.difference)
            # With little or no observed variance, the t test alone would be overconfident.
            if p > ALPHA or self._effective_count >= MIN_EFFECTIVE_COUNT:
                return p
            return max(p, self._compute_sign_flip_p(seed))
        if self.a.ratio_count > 1 or family_size > _MAX_SAMPLED_FAMILY_SIZE:
            return self._compute_sign_flip_p(seed)
        return compute_permutation_p(dict(self._join_units().items()), seed)

    def _join_units(self) -> Counter[Vector]:
        return Counter(map(add, self.a.runs[0], self.b.runs[0]))

    def _compute_sign_flip_p(self, seed: int) -> float:
        lead_counts = self.count_leads()
        lead_sum = math.sumprod(lead_counts, lead_counts.values())
        if lead_sum * self.difference <= 0:  # To first order, the other system is ahead.
            return 1.0
        return compute_sign_flip_p(lead_counts, seed)

    def count_leads(self) -> Counter[float]:
        """Count the units by their first-order part of the difference.

        The gradient is that of both systems' pooled counts. Swapping a unit's outputs doesn't
        change it, and only flips the sign of that unit's lead.
        """
        sides = (self.a, self.b)
        pooled_sums = _average_vectors([_average_vectors(side.sums) for side in sides])
        vectors = set[Vector]().union(*self.a.unit_counts, *self.b.unit_counts)
        influences = compute_influences(vectors, pooled_sums)
        by_side = [side.average_over_runs([influences] * len(side.runs)) for side in sides]
        return Counter(map(sub, *by_side))

    @cached_property
    def variance(self) -> VarianceComponents:
        """The variance of `difference`, by source."""
        square_sum = math.dist(self.a.influences, self.b.influences) ** 2
        run_variances = [self.a.run_variance, self.b.run_variance]
        return VarianceComponents.from_influences(run_variances, square_sum, len(self.a.runs[0]))

    @cached_property
    def _square_sum(self) -> float:
        return math.dist(self.a.residuals, self.b.residuals) ** 2

    @cached_property
    def null_deviation(self) -> float:
        """About the standard deviation of the difference under random swaps of the outputs."""
        concentration = (self.a.weight_square_sum + self.b.weight_square_sum) / 2
        return math.sqrt(self._square_sum + self.difference**2 * concentration)

    def approximate_p(self) -> float:
        """Return a normal approximation of `compute_p`, which is fast enough for large boards."""
        p = compute_normal_p(safe_divide(self.difference, self.null_deviation))
        return max(p, self.variance.compute_p(self.difference)) if self.has_runs else p

    @cached_property
    def _effective_count(self) -> float:
        absolute_sum = sum(map(abs, map(sub, self.a.residuals, self.b.residuals)))
        concentration = max(self.a.concentration, self.b.concentration)
        return compute_effective_count(absolute_sum, self._square_sum, concentration)

    def compute_interval(self, seed: int = 0) -> tuple[float, float]:
        """Return the 95% interval of `difference`."""
        if not self.a.observed_share + self.b.observed_share:
            return -1.0, 1.0
        if self._effective_count < MIN_EFFECTIVE_COUNT:
            low, high = self._compute_small_sample_bounds()
        elif self.has_runs:
            margin = self.variance.margin
            low = self.difference - margin
            high = self.difference + margin
        elif self.a.ratio_count > 1:
            low, high = compute_bootstrap_interval(
                self._join_units(), self._evaluate_resample, seed
            )
        elif self._joint_bootstrap:
            low, high = self._joint_bootstrap.compute_interval(self.a, self.b)
        else:
            low, high = compute_bootstrap_interval(self._join_units(), _subtract_ratios, seed)
        return max(-1.0, low - self.b.max_underestimate), min(1.0, high + self.a.max_underestimate)

    def _compute_small_sample_bounds(self) -> tuple[float, float]:
        weight_sum = self.a.observed_share + self.b.observed_share
        residuals = map(sub, self.a.residuals, self.b.residuals)
        units = Counter(zip(residuals, map(add, self.a.weights, self.b.weights), strict=True))
        observations = Counter[tuple[float, float]]()
        for (residual, joint_weight), count in units.items():
            weight = joint_weight / weight_sum
            observations[residual + self.difference * weight, weight] += count
        pseudo_weight = max(*self.a.pseudo_weights, *self.b.pseudo_weights)
        pseudo_weights = (pseudo_weight, pseudo_weight)
        bounds = compute_bounds(observations, (-1, 1), pseudo_weights, self._effective_count)
        if self.has_runs:
            return self.variance.widen_interval(self.difference, bounds, self._square_sum)
        return bounds

    def _evaluate_resample(self, *sums: int) -> float:
        width = len(sums) // 2
        value_a = self.a.evaluate_resample(*sums[:width]) or 0
        value_b = self.b.evaluate_resample(*sums[width:]) or 0
        return value_a - value_b

    def estimate_unit_multiplier(self) -> float:
        """Return the multiple of the units that would detect `difference`, which must not be 0."""
        return ((CRITICAL_Z + POWER_Z) * self.null_deviation / self.difference) ** 2


def build_paired_contrasts(
    estimates: Mapping[str, Estimate], pairs: Sequence[tuple[str, str]], seed: int = 0
) -> dict[tuple[str, str], PairedContrast]:
    """Return the contrast of each of `pairs`. Many pairs on few units share their resamples."""
    systems = list(estimates.values())
    joint_bootstrap = None
    is_simple = all(len(system.runs) == system.ratio_count == 1 for system in systems)
    if pairs and is_simple and _UNITS_PER_PAIR * (len(pairs) - 1) >= len(systems[0].runs[0]):
        joint_bootstrap = JointBootstrap(systems, seed)
    return {(a, b): PairedContrast(estimates[a], estimates[b], joint_bootstrap) for a, b in pairs}


def compute_margins(estimates: Sequence[Estimate]) -> list[float]:
    """Return half the width of a symmetric 95% interval for each pair of single-ratio `estimates`.

    It is fast enough for every pair of many systems on every label. The pairs are in the order of
    `itertools.combinations`.
    """
    critical_t = compute_critical_t(max(1, len(estimates[0].runs[0]) - 1))
    unobserved_variances = [
        _MARGIN_PSEUDO_UNITS * max(estimate.pseudo_weights) ** 2 for estimate in estimates
    ]
    margins = []
    systems = zip(estimates, unobserved_variances, strict=True)
    for (a, variance_a), (b, variance_b) in combinations(systems, 2):
        if len(a.runs) + len(b.runs) > 2:
            margin = PairedContrast(a, b).variance.margin
        else:
            margin = critical_t * math.dist(a.influences, b.influences)
        unobserved_margin = CRITICAL_Z * math.sqrt(max(variance_a, variance_b))
        margins.append(math.hypot(margin, unobserved_margin))
    return margins


def _average_vectors(vectors: Sequence[Sequence[float]]) -> list[float]:
    return [sum(column) / len(vectors) for column in zip(*vectors, strict=True)]


def _subtract_ratios(credit_a: int, total_a: int, credit_b: int, total_b: int) -> float | None:
    return (
        safe_divide(credit_a, total_a) - safe_divide(credit_b, total_b)
        if total_a or total_b
        else None
    )
