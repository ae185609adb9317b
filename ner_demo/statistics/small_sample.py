"""Interval bounds for samples that are too small or too uniform for the bootstrap.

The bootstrap only redraws observed units, so it gives two missed mentions the interval [0, 0]. Each
bound here is a quantile of the Bayesian bootstrap after one pseudo-unit is added with the most
adverse outcome. For independent binary outcomes that is the Clopper-Pearson interval.
"""

from collections.abc import Iterable, Mapping

from .distributions import ALPHA, compute_beta_cdf, find_root, linearize_tail

#: From this effective count up, the bootstrap and Student's t are accurate. For n independent
#: binary outcomes with mean p, the effective count is n p (1 - p).
MIN_EFFECTIVE_COUNT = 30
#: From this effective count up, the pseudo-unit is a typical adverse unit, and not the worst one.
_TYPICAL_PSEUDO_UNIT_COUNT = 10

#: The number of units with each (value, weight). The estimate is sum(value) / sum(weight).
Observations = Mapping[tuple[float, float], int]


def compute_effective_count(
    absolute_sum: float, square_sum: float, weight_concentration: float
) -> float:
    """Return how much evidence the units give about the sampling variance.

    Args:
        absolute_sum: The sum of the units' absolute residuals.
        square_sum: The sum of their squared residuals.
        weight_concentration: The sum of their squared shares of a ratio's total.
    """
    if absolute_sum < 1e-9 or not weight_concentration:
        return 0.0
    return min(absolute_sum**2 / square_sum, 1 / weight_concentration) / 4


def compute_bounds(
    observations: Observations,
    limits: tuple[float, float],
    pseudo_weights: tuple[float, float],
    effective_count: float,
) -> tuple[float, float]:
    """Return the 95% interval of sum(value) / sum(weight).

    Args:
        observations: The units. Their weights must not all be 0.
        limits: The lowest and the highest possible estimate.
        pseudo_weights: The weight of the pseudo-unit at each of the `limits`.
        effective_count: The pseudo-units shrink as it grows.
    """
    scale = max(0.0, 1 - effective_count / _TYPICAL_PSEUDO_UNIT_COUNT)
    units = sorted((value, weight, count) for (value, weight), count in observations.items())
    negated_units = [(-value, weight, count) for value, weight, count in reversed(units)]
    low = _compute_lower_bound(units, limits[0], scale * pseudo_weights[0])
    high = _compute_lower_bound(negated_units, -limits[1], scale * pseudo_weights[1])
    return low, 0.0 - high


def _compute_lower_bound(
    units: list[tuple[float, float, int]], minimum: float, pseudo_weight: float
) -> float:
    value_sum = sum(value * count for value, _, count in units)
    estimate = value_sum / sum(weight * count for _, weight, count in units)
    if estimate <= minimum + 1e-12:
        return float(minimum)

    def compute_excess(bound: float) -> float:
        tail = _compute_lower_tail(units, bound, pseudo_weight * (bound - minimum))
        return linearize_tail(tail) - linearize_tail(ALPHA / 2)

    return find_root(compute_excess, float(minimum), estimate)


def _compute_lower_tail(
    units: Iterable[tuple[float, float, int]], bound: float, pseudo_residual: float
) -> float:
    """Return the probability that the estimate is below `bound` under exponential unit weights.

    The positive and the negative residuals are each summed as one gamma variable with the same mean
    and variance, so that the comparison of the two sums follows a beta distribution.
    """
    positive_sum = 0.0
    positive_squares = 0.0
    negative_sum = 0.0
    negative_squares = 0.0
    for value, weight, count in units:
        residual = value - bound * weight
        if residual > 0:
            positive_sum += count * residual
            positive_squares += count * residual * residual
        else:
            negative_sum -= count * residual
            negative_squares += count * residual * residual
    if negative_sum:  # The pseudo-unit is never milder than a typical adverse unit.
        pseudo_residual = max(pseudo_residual, negative_squares / negative_sum)
    negative_sum += pseudo_residual
    negative_squares += pseudo_residual**2
    if not negative_squares or not positive_squares:
        return float(not positive_squares)
    positive_scale = positive_squares / positive_sum
    negative_scale = negative_squares / negative_sum
    return compute_beta_cdf(
        negative_scale / (positive_scale + negative_scale),
        positive_sum / positive_scale,
        negative_sum / negative_scale,
    )
