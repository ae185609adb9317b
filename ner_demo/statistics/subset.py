"""The difference between one system's ratio inside a subset of the data and outside it."""

import math
from collections.abc import Mapping

from .descriptive import Vector, safe_divide, sum_units
from .distributions import compute_normal_p

#: With fewer units that have a total, on either side, the normal approximation is poor.
MIN_SUBSET_UNITS = 10


class SubsetContrast:
    """Inside minus outside, with a score test."""

    test_name = "score test"

    def __init__(self, unit_counts: Mapping[Vector, int]) -> None:
        """`unit_counts` counts the vectors (credit inside, total inside, credit, total outside)."""
        self._unit_counts = unit_counts
        self._sums = sum_units(unit_counts)
        self.inside_value = safe_divide(*self._sums[:2])
        self.outside_value = safe_divide(*self._sums[2:])
        self.difference = self.inside_value - self.outside_value

    def count_units(self, limit: int) -> int:
        """Return the number of units with a total on the smaller side, up to `limit`."""
        inside_count = sum(count for unit, count in self._unit_counts.items() if unit[1])
        outside_count = sum(count for unit, count in self._unit_counts.items() if unit[3])
        return min(inside_count, outside_count, limit)

    def compute_p(self, seed: int = 0, family_size: int = 1) -> float:
        """Return the two-sided p. `seed` and `family_size` have no effect on this test."""
        inside_credit, inside_total, outside_credit, outside_total = self._sums
        pooled_value = (inside_credit + outside_credit) / (inside_total + outside_total)
        share = inside_total / (inside_total + outside_total)
        observed_variance = 0.0
        pooled_variance = 0.0
        for unit, count in self._unit_counts.items():
            inside = unit[0] - pooled_value * unit[1]
            outside = unit[2] - pooled_value * unit[3]
            observed_variance += count * ((1 - share) * inside - share * outside) ** 2
            pooled_variance += count * share * (1 - share) * (inside**2 + outside**2)
        # A subset that is all wrong has little variance, so the pooled variance is a lower limit.
        deviation = math.sqrt(max(observed_variance, pooled_variance))
        return compute_normal_p(safe_divide(inside_credit - pooled_value * inside_total, deviation))
