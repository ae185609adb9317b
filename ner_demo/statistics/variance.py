"""The variance of a mean over runs, which has two crossed sources: the runs and the units."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from .distributions import CRITICAL_Z
from .student_t import compute_critical_t, compute_degrees_of_freedom, compute_t_p

#: The power that an estimate of the required sample size aims for, and its normal quantile.
POWER = 0.8
POWER_Z = 0.842
#: The runs' noise is measured on all units, so this share of it has their degrees of freedom.
#: A larger share gains power, but exceeds the level when the systems' run counts differ.
_KNOWN_NOISE_SHARE = 1 / 3
_MAX_RUN_COUNT = 100
_UNIT_MULTIPLIERS = (2, 3, 5, 10, 20, 50, 100, 1_000)


class RunVariance(NamedTuple):
    """The variation between the runs of one system."""

    run_count: int
    variance: float
    #: The part of `variance` that would vanish with infinitely many units.
    noise: float


class VarianceComponents(NamedTuple):
    """The variance of a mean over runs, or of a difference between two, by source."""

    run_variances: list[RunVariance]
    #: Excludes the runs' noise, which `run_variances` already holds.
    unit_variance: float
    unit_count: int

    @classmethod
    def from_influences(
        cls, run_variances: Iterable[RunVariance], square_sum: float, unit_count: int
    ) -> "VarianceComponents":
        """Separate the sources. `square_sum` is the sum of the units' squared influences."""
        multi_run_systems = [system for system in run_variances if system.run_count > 1]
        noise = sum(
            min(system.noise, system.variance) / system.run_count for system in multi_run_systems
        )
        unit_variance = max(0, square_sum - noise) * unit_count / max(1, unit_count - 1)
        return cls(multi_run_systems, unit_variance, unit_count)

    @property
    def degrees_of_freedom(self) -> float:
        """The effective degrees of freedom of the summed variance."""
        components = []
        unit_variance = self.unit_variance
        for run in self.run_variances:
            known_noise = _KNOWN_NOISE_SHARE * min(run.noise, run.variance)
            components.append(((run.variance - known_noise) / run.run_count, run.run_count - 1))
            unit_variance += known_noise / run.run_count
        components.append((unit_variance, max(1, self.unit_count - 1)))
        return compute_degrees_of_freedom(components)

    @property
    def standard_error(self) -> float:
        """The square root of the summed variance."""
        between_runs = sum(run.variance / run.run_count for run in self.run_variances)
        return math.sqrt(between_runs + self.unit_variance)

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval."""
        return compute_critical_t(self.degrees_of_freedom) * self.standard_error

    def compute_p(self, difference: float) -> float:
        """Return the two-sided p of the t test of `difference`."""
        if abs(difference) < 1e-12:
            return 1.0
        if not self.standard_error:
            return 0.0
        return compute_t_p(difference / self.standard_error, self.degrees_of_freedom)

    def widen_interval(
        self, value: float, unit_interval: tuple[float, float], square_sum: float
    ) -> tuple[float, float]:
        """Add the variation between runs to `unit_interval`, which covers the units alone."""
        run_margin = math.sqrt(max(0, self.margin**2 - CRITICAL_Z**2 * square_sum))
        low = value - math.hypot(value - unit_interval[0], run_margin)
        high = value + math.hypot(unit_interval[1] - value, run_margin)
        return low, high

    def plan_sample_sizes(self, difference: float, alpha: float) -> list[tuple[int, int]]:
        """Return the (runs per system, multiple of the units) that detect `difference` at `alpha`.

        The plans have more runs alone and more units alone or, if neither suffices, more of both.
        """

        def is_sufficient(plan: tuple[int, int]) -> bool:
            scaled = self._scale_sample(*plan)
            degrees = round(scaled.degrees_of_freedom)
            t_sum = compute_critical_t(degrees, alpha) + compute_critical_t(degrees, 2 - 2 * POWER)
            return scaled.standard_error * t_sum <= abs(difference)

        run_count = min(run.run_count for run in self.run_variances)
        more_runs = [(count, 1) for count in range(run_count + 1, _MAX_RUN_COUNT + 1)]
        more_units = [(run_count, multiplier) for multiplier in _UNIT_MULTIPLIERS]
        more_of_both = [
            (run_count * multiplier, multiplier)
            for multiplier in _UNIT_MULTIPLIERS
            if run_count * multiplier <= _MAX_RUN_COUNT
        ]
        plans = [next(filter(is_sufficient, options), None) for options in (more_runs, more_units)]
        if not any(plans):
            plans = [next(filter(is_sufficient, more_of_both), None)]
        return [plan for plan in plans if plan]

    def _scale_sample(self, run_count: int, multiplier: int) -> "VarianceComponents":
        run_variances = []
        for run in self.run_variances:
            removed_noise = min(run.noise, run.variance) * (1 - 1 / multiplier)
            variance = run.variance - removed_noise
            run_variances.append(RunVariance(max(run_count, run.run_count), variance, 0))
        unit_variance = self.unit_variance / multiplier
        return VarianceComponents(run_variances, unit_variance, self.unit_count * multiplier)
