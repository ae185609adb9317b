"""The significance level, the binomial and beta distributions, and a root finder for quantiles."""

import math
from collections.abc import Callable

#: The level of every test. Every interval has confidence 1 - `ALPHA`.
ALPHA = 0.05
#: The standard normal quantile of 1 - `ALPHA` / 2.
CRITICAL_Z = 1.959963984540054

_MAX_FRACTION_TERMS = 10_000
_MAX_ROOT_ITERATIONS = 100


def compute_binomial_pmf(trial_count: int, probability: float) -> dict[int, float]:
    """Return the probability of each number of successes, omitting those below about 1e-15."""
    mean = trial_count * probability
    if not 0 < probability < 1:
        return {round(mean): 1.0}
    log_success = math.log(probability)
    log_failure = math.log1p(-probability)
    # With few trials nothing is omitted, so that a test by enumeration is exact in its tail too.
    radius = max(8 * math.sqrt(mean * (1 - probability)) + 10, 50)
    return {
        k: math.exp(
            math.lgamma(trial_count + 1)
            - math.lgamma(k + 1)
            - math.lgamma(trial_count - k + 1)
            + k * log_success
            + (trial_count - k) * log_failure
        )
        for k in range(max(0, int(mean - radius)), min(trial_count, int(mean + radius)) + 1)
    }


def compute_normal_p(z: float) -> float:
    """Return the two-sided p of the standard normal statistic `z`."""
    return math.erfc(abs(z) / math.sqrt(2))


def compute_beta_cdf(x: float, a: float, b: float) -> float:
    """Return the regularized incomplete beta function I_x(`a`, `b`), by DLMF 8.17.22."""
    if not 0 < x < 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):
        return 1 - _evaluate_beta_fraction(1 - x, b, a)
    return _evaluate_beta_fraction(x, a, b)


def _evaluate_beta_fraction(x: float, a: float, b: float) -> float:
    """Evaluate the continued fraction as a product of the ratios of successive convergents."""
    fraction = 1.0
    numerator_ratio = 1.0
    denominator_ratio = 0.0
    for index in range(1, _MAX_FRACTION_TERMS):
        m = index // 2
        factor = -(a + m) * (a + b + m) if index % 2 else m * (b - m)
        term = factor * x / ((a + index - 1) * (a + index))
        numerator_ratio = 1 + term / numerator_ratio or 1e-300
        denominator_ratio = 1 / (1 + term * denominator_ratio or 1e-300)
        step = numerator_ratio * denominator_ratio
        fraction *= step
        if abs(step - 1) < 1e-13:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)


def find_root(function: Callable[[float], float], low: float, high: float) -> float:
    """Return where the increasing `function` is 0, limited to [`low`, `high`] (Illinois method)."""
    low_value = function(low)
    if low_value >= 0:
        return low
    high_value = function(high)
    if high_value <= 0:
        return high
    previous_value = 0.0
    for _ in range(_MAX_ROOT_ITERATIONS):
        root = (low * high_value - high * low_value) / (high_value - low_value)
        value = function(root)
        if abs(value) < 1e-9 or high - low < 1e-12:
            break
        damping = 0.5 if value * previous_value > 0 else 1.0
        if value < 0:
            low = root
            low_value = value
            high_value *= damping
        else:
            high = root
            high_value = value
            low_value *= damping
        previous_value = value
    return root


def linearize_tail(probability: float) -> float:
    """Return an increasing transform of a tail `probability` that is nearly linear in its z."""
    return -math.sqrt(-2 * math.log(max(probability, 1e-300)))
