"""The vector type, and the descriptive statistics that need no sampling model."""

import math
from collections.abc import Mapping, Sequence
from operator import mul

#: One unit's counts: a credit and a total, repeated for each further ratio.
Vector = tuple[int, ...]


def safe_divide(numerator: float, denominator: float) -> float:
    """Return `numerator` / `denominator`, or 0 if `denominator` is 0."""
    return numerator / denominator if denominator else 0.0


def sum_units(unit_counts: Mapping[Vector, int]) -> Vector:
    """Return the sum of all units' vectors, from the number of units that have each vector."""
    columns = zip(*unit_counts, strict=True)
    return tuple(sum(map(mul, column, unit_counts.values())) for column in columns)


def compute_mean_ratio(sums: Sequence[float]) -> float:
    """Return the metric of the summed vectors `sums`. A total of 0 contributes 0 to the mean."""
    pairs = zip(sums[::2], sums[1::2], strict=True)
    return sum(credit / total for credit, total in pairs if total) * 2 / len(sums)


def compute_percentile[Number: float](values: Sequence[Number], percentile: int) -> Number:
    """Return the `percentile` (1 to 100) of `values`, by the nearest-rank method."""
    return sorted(values)[math.ceil(len(values) * percentile / 100) - 1]
