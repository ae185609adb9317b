"""The paired permutation test of a difference in a ratio such as F1, for p-values of any size.

Each unit (a document, or a group of them) has two systems' outputs, which are exchangeable under
the null hypothesis. With few possible swaps, all are enumerated. Otherwise they are sampled with an
exponential tilt towards the observed result, and each is weighted by its likelihood ratio
(importance sampling). Uniform swaps can't give a p below 1 / `round_count`, which is too coarse for
Holm's correction among many systems. Where sampling would be too slow, a saddlepoint approximation
of the first-order statistic replaces it.
"""

import math
import random
from collections import Counter
from collections.abc import Iterable, Mapping
from operator import add, attrgetter

from .descriptive import safe_divide
from .distributions import compute_binomial_pmf, compute_normal_p, find_root

ROUND_COUNT = 10_000
#: At the strongest tilt, a typical unit is swapped about once in ten million rounds.
_MAX_TILT = 8
#: The saddlepoint approximation needs this many leads of comparable size.
_MIN_SADDLEPOINT_LEADS = 8
#: The number of sampled swaps where neither enumeration nor the saddlepoint applies.
_FALLBACK_ROUND_COUNT = 1_000
#: Leads are rounded to this many magnitudes for each factor of 2, so that few are distinct.
_STEPS_PER_OCTAVE = 4

#: A's credit minus B's, and A's total minus B's, as one number so that one addition sums both.
_Delta = complex
#: Sums of the units' deltas, each with its probability or its importance weight.
_Outcomes = Iterable[tuple[_Delta, float]]


def compute_permutation_p(
    unit_counts: Mapping[tuple[float, ...], int], seed: int = 0, round_count: int = ROUND_COUNT
) -> float:
    """Return the two-sided p of a difference in credit / total.

    `unit_counts` counts the vectors (credit of A, total of A, credit of B, total of B).
    """
    credit = sum((unit[0] + unit[2]) * count for unit, count in unit_counts.items())
    total = sum((unit[1] + unit[3]) * count for unit, count in unit_counts.items())

    def compute_difference(delta: _Delta) -> float:
        value_a = safe_divide(credit + delta.real, total + delta.imag)
        value_b = safe_divide(credit - delta.real, total - delta.imag)
        return value_a - value_b

    delta_counts: Counter[_Delta] = Counter()
    observed_delta = 0j
    for (credit_a, total_a, credit_b, total_b), count in sorted(unit_counts.items()):
        delta = complex(credit_a - credit_b, total_a - total_b)
        observed_delta += delta * count
        if delta:  # A swap only flips a delta's sign, so opposite deltas are counted together.
            is_positive = (delta.real, delta.imag) > (0, 0)
            delta_counts[delta if is_positive else -delta] += count
    if not credit or abs(compute_difference(observed_delta)) < 1e-12:
        return 1.0
    if compute_difference(observed_delta) < 0:
        observed_delta = -observed_delta
    if _can_enumerate(delta_counts.values(), round_count):
        outcomes = _enumerate_swaps(delta_counts)
    else:
        generator = random.Random(int(seed))
        outcomes = _sample_swaps(
            delta_counts, observed_delta, credit / total, generator, round_count
        )
    # A tie must count as extreme despite rounding.
    threshold = compute_difference(observed_delta) - 1e-12
    one_sided_p = sum(
        weight for delta, weight in outcomes if compute_difference(delta) >= threshold
    )
    return min(1.0, max(2 * one_sided_p, _compute_min_p(delta_counts.total())))


def compute_sign_flip_p(lead_counts: Mapping[float, int], seed: int = 0) -> float:
    """Return the two-sided p of the sum of the leads, if each lead's sign is random.

    `lead_counts` maps a lead, which is one unit's part of the difference, to its number of units.
    """
    max_lead = max(map(abs, lead_counts), default=0.0)
    if max_lead < 1e-12:
        return 1.0
    leads = Counter[float]()
    for lead, count in lead_counts.items():
        if abs(lead) > 1e-9 * max_lead:
            leads[round(lead / max_lead, 9)] += count
    magnitudes = Counter[float]()
    for lead, count in leads.items():
        magnitudes[abs(lead)] += count
    is_enumerable = _can_enumerate(magnitudes.values(), _FALLBACK_ROUND_COUNT // 5)
    if not is_enumerable and _count_comparable_leads(magnitudes) >= _MIN_SADDLEPOINT_LEADS:
        observed_sum = abs(math.fsum(lead * count for lead, count in leads.items()))
        return max(_compute_saddlepoint_p(magnitudes, observed_sum), _compute_min_p(leads.total()))
    units = Counter[tuple[float, ...]]()
    for lead, count in leads.items():
        magnitude = abs(lead)
        if not is_enumerable:
            steps = round(_STEPS_PER_OCTAVE * math.log2(magnitude))
            magnitude = 2 ** (steps / _STEPS_PER_OCTAVE)
        units[(magnitude, 1, 0, 1) if lead > 0 else (0, 1, magnitude, 1)] += count
    return compute_permutation_p(units, seed, _FALLBACK_ROUND_COUNT)


def _count_comparable_leads(magnitudes: Mapping[float, int]) -> float:
    """Return the number of equal leads whose sum has the same kurtosis as that of `magnitudes`."""
    second_moment = sum(count * lead**2 for lead, count in magnitudes.items())
    fourth_moment = sum(count * lead**4 for lead, count in magnitudes.items())
    return second_moment**2 / fourth_moment


def _compute_saddlepoint_p(magnitudes: Mapping[float, int], observed_sum: float) -> float:
    """Return the two-sided p of `observed_sum` by Barndorff-Nielsen's r* approximation."""
    terms = sorted(magnitudes.items())
    target = observed_sum - terms[0][0]  # The continuity correction: half the smallest step.
    variance = sum(count * lead**2 for lead, count in terms)
    if target < 0.1 * math.sqrt(variance):  # r* is unstable near the mean.
        return compute_normal_p(max(target, 0) / math.sqrt(variance))

    def compute_mean_excess(tilt: float) -> float:
        return sum([count * lead * math.tanh(tilt * lead) for lead, count in terms]) - target

    min_tilt = target / variance
    while compute_mean_excess(2 * min_tilt) < 0:
        min_tilt *= 2
    tilt = find_root(compute_mean_excess, min_tilt, 2 * min_tilt)
    cumulant = sum(count * _compute_log_cosh(tilt * lead) for lead, count in terms)
    curvature = sum(count * lead**2 * (1 - math.tanh(tilt * lead) ** 2) for lead, count in terms)
    signed_root = math.sqrt(2 * (tilt * target - cumulant))
    wald_statistic = tilt * math.sqrt(curvature)
    return compute_normal_p(signed_root + math.log(wald_statistic / signed_root) / signed_root)


def _compute_log_cosh(x: float) -> float:
    return abs(x) + math.log((1 + math.exp(-2 * abs(x))) / 2)


def _compute_min_p(unit_count: int) -> float:
    """Return the p when all units favour the same system, limited so that it can't underflow."""
    return min(1.0, 2.0 ** (1 - min(unit_count, 1_000)))


def compute_min_unit_count(alpha: float) -> int:
    """Return the minimum number of units with which a p can reach `alpha`."""
    return math.ceil(1 - math.log2(alpha))


def _can_enumerate(counts: Iterable[int], max_outcome_count: int) -> bool:
    return sum(math.log(count + 1) for count in counts) <= math.log(max_outcome_count)


def _enumerate_swaps(delta_counts: Counter[_Delta]) -> _Outcomes:
    outcomes = [(0j, 1.0)]
    for delta, count in delta_counts.items():
        outcomes = [
            (partial_sum + (2 * unswapped_count - count) * delta, weight * probability)
            for unswapped_count, probability in compute_binomial_pmf(count, 0.5).items()
            for partial_sum, weight in outcomes
        ]
    return outcomes


def _sample_swaps(
    delta_counts: Counter[_Delta],
    observed_delta: _Delta,
    pooled_ratio: float,
    generator: random.Random,
    round_count: int,
) -> _Outcomes:
    def compute_lead(delta: _Delta) -> float:
        """Return the value that the difference is proportional to, to first order."""
        return delta.real - pooled_ratio * delta.imag

    lead_counts = [(compute_lead(delta), count) for delta, count in delta_counts.items()]
    tilt = _find_tilt(lead_counts, compute_lead(observed_delta))
    sums = [0j] * round_count
    log_normalizer = 0.0
    for delta in sorted(delta_counts, key=attrgetter("real", "imag")):
        count = delta_counts[delta]
        tilted_lead = tilt * compute_lead(delta)
        pmf = compute_binomial_pmf(count, (1 + math.tanh(tilted_lead)) / 2)
        values = [(2 * unswapped_count - count) * delta for unswapped_count in pmf]
        sums = list(map(add, sums, generator.choices(values, list(pmf.values()), k=round_count)))
        log_normalizer += count * _compute_log_cosh(tilted_lead)
    # Weights that contribute to p are at most 1. The cap only stops the others from overflowing.
    return (
        (delta, math.exp(min(log_normalizer - tilt * compute_lead(delta), 50)) / round_count)
        for delta in sums
    )


def _find_tilt(lead_counts: list[tuple[float, int]], target: float) -> float:
    """Return the tilt under which the mean of the summed leads is `target`, by bisection."""
    unit_count = sum(count for _, count in lead_counts)
    mean_magnitude = sum(abs(lead) * count for lead, count in lead_counts) / unit_count
    low = 0.0
    high = safe_divide(_MAX_TILT, mean_magnitude)
    for _ in range(20):
        middle = (low + high) / 2
        mean = sum(count * lead * math.tanh(middle * lead) for lead, count in lead_counts)
        if mean < target:
            low = middle
        else:
            high = middle
    return low
