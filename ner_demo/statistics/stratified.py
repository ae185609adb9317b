"""The difference between two systems over several datasets, whose values are never averaged."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import zip_longest

from .distributions import ALPHA, compute_normal_p
from .estimates import Estimate
from .paired import PairedContrast
from .permutation import compute_sign_flip_p
from .variance import RunVariance, VarianceComponents

#: The share of the level for the test of a consistent lead. The rest tests single strata.
_COMBINED_LEVEL_SHARE = 0.8
#: With this many differing units, the combined statistic is close enough to normal.
_MIN_NORMAL_UNITS = 100


class StratifiedContrast:
    """Tests that two systems are equal in every stratum, against two alternatives.

    One is a consistent lead over the strata, and the other a large lead in any single stratum.
    """

    test_name = "paired tests on each dataset and on all together"

    def __init__(self, strata: Sequence[PairedContrast]) -> None:
        self.strata = strata
        #: Each stratum's uncorrected, approximate p.
        self.stratum_p_values = [stratum.approximate_p() for stratum in strata]

    @cached_property
    def lead_signs(self) -> list[int]:
        """The sign of each stratum's difference, or 0 if it fails a Bonferroni-corrected test."""
        level = ALPHA / len(self.strata)
        return [
            int(math.copysign(1, stratum.difference)) if p <= level else 0
            for stratum, p in zip(self.strata, self.stratum_p_values, strict=True)
        ]

    @cached_property
    def difference(self) -> float:
        """The strata with a clear lead for the first system, less those for the second.

        The other strata together count as one more, if their combined lead is significant or if no
        stratum has a clear lead.
        """
        signs = self.lead_signs
        unclear = [stratum for stratum, sign in zip(self.strata, signs, strict=True) if not sign]
        statistic, p = _combine_strata(unclear)
        if statistic and (p <= ALPHA or not any(signs)):
            return sum(signs) + math.copysign(1, statistic)
        return sum(signs)

    def count_units(self, limit: int) -> int:
        """Return the number of units with a total over all strata, up to `limit`."""
        unit_count = 0
        for stratum in self.strata:
            if unit_count < limit:
                unit_count += stratum.count_units(limit - unit_count)
        return unit_count

    def compute_p(self, seed: int = 0, family_size: int = 1) -> float:
        """Return the two-sided p, corrected for testing both alternatives."""
        _, combined_p = _combine_strata(self.strata)
        if combined_p <= ALPHA:
            combined_p = max(combined_p, self._compute_small_sample_p(seed))
        p = min(1.0, combined_p / _COMBINED_LEVEL_SHARE)
        multiplier = len(self.strata) / (1 - _COMBINED_LEVEL_SHARE)
        min_p = min(self.stratum_p_values)
        if multiplier * min_p < min(p, ALPHA):
            stratum = self.strata[self.stratum_p_values.index(min_p)]
            p = min(p, multiplier * max(min_p, stratum.compute_p(seed, family_size)))
        return p

    def _compute_small_sample_p(self, seed: int) -> float:
        """Return the sign-flip p of the combined statistic, or 0 if enough units differ."""
        lead_counts = Counter[float]()
        for stratum in _select_differing(self.strata):
            for lead, count in stratum.count_leads().items():
                if abs(lead) > 1e-12:
                    lead_counts[lead / stratum.null_deviation] += count
            if lead_counts.total() >= _MIN_NORMAL_UNITS:
                return 0.0
        return compute_sign_flip_p(lead_counts, seed)


def _select_differing(strata: Iterable[PairedContrast]) -> list[PairedContrast]:
    return [stratum for stratum in strata if stratum.null_deviation > 1e-12]


def _combine_strata(strata: Iterable[PairedContrast]) -> tuple[float, float]:
    """Return the sum of the standardized differences (Stouffer's method), and its two-sided p."""
    differing = _select_differing(strata)
    if not differing:
        return 0.0, 1.0
    statistic = sum(stratum.difference / stratum.null_deviation for stratum in differing)
    if not any(stratum.has_runs for stratum in differing):
        return statistic, compute_normal_p(statistic / math.sqrt(len(differing)))
    scales = [stratum.null_deviation for stratum in differing]
    run_variances = [
        _combine_run_variances([stratum.a for stratum in differing], scales),
        _combine_run_variances([stratum.b for stratum in differing], scales),
    ]
    unit_count = sum(len(stratum.a.runs[0]) for stratum in differing)
    variance = VarianceComponents.from_influences(run_variances, len(differing), unit_count)
    return statistic, variance.compute_p(statistic)


def _combine_run_variances(estimates: Sequence[Estimate], scales: Sequence[float]) -> RunVariance:
    """Sum each run's deviations over the strata first: a good seed tends to be good on all."""
    deviations = []
    noise = 0.0
    for estimate, scale in zip(estimates, scales, strict=True):
        deviations.append([(value - estimate.value) / scale for value in estimate.values])
        noise += estimate.run_variance.noise / scale**2
    run_sums = list(map(sum, zip_longest(*deviations, fillvalue=0.0)))
    variance = math.hypot(*run_sums) ** 2 / max(1, len(run_sums) - 1)
    return RunVariance(len(run_sums), variance, noise)
