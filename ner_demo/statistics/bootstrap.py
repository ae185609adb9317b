"""The percentile bootstrap. All draws are seeded, and independent of the order of the units."""

import math
import random
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import add

from .descriptive import Vector
from .distributions import ALPHA, compute_binomial_pmf

RESAMPLE_COUNT = 1_000

#: Each unit's vector, or the number of units that have each vector.
Units = Iterable[Vector] | Mapping[Vector, int]
#: Each distinct vector, packed into one integer, with the number of units that have it.
_PackedCounts = list[tuple[int, int]]


def compute_bootstrap_interval(
    units: Units, statistic: Callable[..., float | None], seed: int = 0
) -> tuple[float, float]:
    """Return the percentile interval of `statistic(*sums)` over the resamples of `units`."""
    resamples = draw_resample_sums(units, random.Random(int(seed)))
    return compute_percentile_interval(statistic(*sums) for sums in resamples)


def compute_percentile_interval(resample_values: Iterable[float | None]) -> tuple[float, float]:
    """Return the central 95% of the `resample_values` that aren't None, or (0, 0) without any."""
    values = sorted(value for value in resample_values if value is not None) or [0.0]
    tail = ALPHA / 2
    return _compute_quantile(values, tail), _compute_quantile(values, 1 - tail)


def draw_resample_sums(
    units: Units, generator: random.Random, resample_count: int = RESAMPLE_COUNT
) -> list[Vector]:
    """Return the summed vector of each resample, which is n of the n `units` with replacement.

    Equal vectors are drawn together, so a resample needn't visit every unit.
    """
    vector_counts = sorted(Counter(units).items())
    unit_count = sum(count for _, count in vector_counts)
    first_vector, first_count = vector_counts[0]
    # A vector is packed into one integer, so that one addition adds all its columns. The lowest
    # column counts the units drawn.
    max_value = max(1, *(max(vector) for vector, _ in vector_counts))
    fits_32_bits = 4 * (unit_count + 20) * max_value < 1 << 32
    layout = struct.Struct(f"<{1 + len(first_vector)}{'I' if fits_32_bits else 'Q'}")
    count_mask = (1 << (32 if fits_32_bits else 64)) - 1
    packed_counts = [
        (int.from_bytes(layout.pack(1, *vector), "little"), count)
        for vector, count in vector_counts
    ]
    zero_unit_count = 0 if any(first_vector) else first_count
    if (unit_count - zero_unit_count) ** 2 < unit_count:
        sums = _draw_sparse_sums(packed_counts[1:], unit_count, generator, resample_count)
    else:
        sums = _draw_poisson_sums(packed_counts, unit_count, count_mask, generator, resample_count)
    return [layout.unpack(total.to_bytes(layout.size, "little"))[1:] for total in sums]


def _draw_sparse_sums(
    nonzero_counts: _PackedCounts, unit_count: int, generator: random.Random, resample_count: int
) -> list[int]:
    """Resample mostly zero units, by first drawing how many nonzero ones each resample has."""
    population = [vector for vector, count in nonzero_counts for _ in range(count)]
    pmf = compute_binomial_pmf(unit_count, len(population) / unit_count)
    draw_counts = generator.choices(list(pmf), list(pmf.values()), k=resample_count)
    return [sum(generator.choices(population, k=count)) for count in draw_counts]


def _draw_poisson_sums(
    packed_counts: _PackedCounts,
    unit_count: int,
    count_mask: int,
    generator: random.Random,
    resample_count: int,
) -> list[int]:
    """Resample by drawing each distinct vector a Poisson number of times.

    The rates sum to slightly less than `unit_count`. Conditional on the number of units drawn, the
    result is an exact multinomial draw. So completing it with ordinary draws, or rejecting it if it
    has too many units, gives exactly the usual bootstrap.
    """
    population = [vector for vector, count in packed_counts for _ in range(count)]
    # When most vectors are distinct, ordinary draws alone are faster.
    uses_poisson = 3 * len(packed_counts) < unit_count
    rate = 1 - 1 / math.sqrt(unit_count)
    sums: list[int] = []
    while remaining_count := resample_count - len(sums):
        totals = [0] * remaining_count
        if uses_poisson:
            for vector, count in packed_counts:
                multipliers, cdf = _compute_poisson_cdf(count * rate)
                multiples = [vector * multiplier for multiplier in multipliers]
                draws = generator.choices(multiples, cum_weights=cdf, k=remaining_count)
                totals = list(map(add, totals, draws))
        sums += [
            sum(generator.choices(population, k=unit_count - (total & count_mask)), total)
            for total in totals
            if total & count_mask <= unit_count
        ]
    return sums


@lru_cache(1_024)
def _compute_poisson_cdf(mean: float) -> tuple[range, list[float]]:
    """Return the values with a probability above about 1e-15, and the CDF at each."""
    radius = 8 * math.sqrt(mean) + 10
    values = range(max(0, int(mean - radius)), int(mean + radius))
    probabilities = (math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in values)
    return values, list(accumulate(probabilities))


def _compute_quantile(sorted_values: Sequence[float], probability: float) -> float:
    index, fraction = divmod(probability * (len(sorted_values) - 1), 1)
    low = sorted_values[int(index)]
    high = sorted_values[min(int(index) + 1, len(sorted_values) - 1)]
    return low + (high - low) * fraction
