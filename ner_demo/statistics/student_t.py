"""Student's t distribution, and the degrees of freedom of a sum of variances."""

import math
from collections.abc import Iterable
from functools import lru_cache

from .distributions import ALPHA, compute_beta_cdf, find_root, linearize_tail

#: Satterthwaite's formula has the exponent 2 and no weights. A variance from two or three runs is
#: often far too small, and the test then rejects up to 9% of true null hypotheses. These values
#: give such a variance more influence on the degrees of freedom.
_SHARE_EXPONENT = 1.5
_SMALL_SAMPLE_WEIGHT = 16


def compute_degrees_of_freedom(variances: Iterable[tuple[float, float]]) -> float:
    """Return the degrees of freedom of a sum of (variance, degrees of freedom) `variances`."""
    weighted = [
        (variance * (1 + _SMALL_SAMPLE_WEIGHT / degrees**3), degrees)
        for variance, degrees in variances
        if variance > 0
    ]
    total = sum(variance for variance, _ in weighted)
    if not total:
        return 1
    return 1 / sum(
        (variance / total) ** _SHARE_EXPONENT / degrees for variance, degrees in weighted
    )


def compute_t_p(t: float, degrees_of_freedom: float) -> float:
    """Return the two-sided p of the statistic `t`."""
    x = degrees_of_freedom / (degrees_of_freedom + t * t)
    return compute_beta_cdf(x, degrees_of_freedom / 2, 0.5)


@lru_cache(1_024)
def compute_critical_t(degrees_of_freedom: float, p: float = ALPHA) -> float:
    """Return the t whose two-sided p is `p`."""

    def compute_excess(log_t: float) -> float:
        return linearize_tail(p) - linearize_tail(compute_t_p(math.exp(log_t), degrees_of_freedom))

    return math.exp(find_root(compute_excess, math.log(1 - p), math.log(2 / p)))
