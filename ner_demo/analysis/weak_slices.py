"""Find the slices in which a system is significantly worse than in the remaining data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import sub
from typing import NamedTuple

from ..scoring.metrics import Metric
from ..scoring.result import Score
from ..scoring.slicing import Slice
from ..scoring.task import sum_by_group
from ..statistics.descriptive import Vector
from ..statistics.significance import Hypothesis, decide_significance
from ..statistics.subset import MIN_SUBSET_UNITS, SubsetContrast


class WeakSlice(NamedTuple):
    """A slice in which a system's F1 is significantly lower than outside it.

    Attributes:
        system: The system's name.
        slice: The slice's name, as "field: value".
        f1: The strict F1 inside the slice.
        f1_elsewhere: The strict F1 outside the slice.
        p_holm: The p-value of the difference, after Holm's correction.
    """

    system: str
    slice: str
    f1: float
    f1_elsewhere: float
    p_holm: float


def find_weak_slices(scores: Mapping[str, Score], slices: Sequence[Slice]) -> list[WeakSlice]:
    """Return the weak slices, weakest first. The family of tests is all systems in all slices."""
    contrasts = {}
    system_names = {}
    for name, score in scores.items():
        for index, data_slice in enumerate(slices):
            if contrast := _build_contrast(score, data_slice):
                hypothesis = Hypothesis(str(data_slice), "the other data", (name, index))
                contrasts[hypothesis] = contrast
                system_names[hypothesis] = name
    significance = decide_significance(contrasts)
    weak_slices = []
    for hypothesis, contrast in contrasts.items():
        verdict = significance.verdicts[hypothesis]
        if verdict.real and verdict.difference < 0:
            weak_slices.append(
                WeakSlice(
                    system=system_names[hypothesis],
                    slice=verdict.a,
                    f1=contrast.inside_value,
                    f1_elsewhere=contrast.outside_value,
                    p_holm=verdict.p_holm,
                )
            )
    return sorted(weak_slices, key=lambda weak_slice: weak_slice.f1 - weak_slice.f1_elsewhere)


def _build_contrast(score: Score, data_slice: Slice) -> SubsetContrast | None:
    """Return the first run's F1 inside `data_slice` against outside, or None if untestable."""
    if data_slice.span_filter:
        inside_terms: Sequence[Vector] = Metric().compute_terms(
            score.counts, data_slice.span_filter
        )
    elif any(score.counts.rows[index][0] for index in data_slice.document_indices):
        members = set(data_slice.document_indices)
        all_terms = enumerate(score.get_terms(Metric())[0])
        inside_terms = [terms if index in members else (0, 0) for index, terms in all_terms]
    else:
        return None  # The slice has no gold.
    inside_units = sum_by_group(inside_terms, score.task.groups)
    pair_counts = Counter(zip(inside_units, score.get_unit_vectors("strict"), strict=True))
    unit_counts = {
        (*inside, *map(sub, total, inside)): count for (inside, total), count in pair_counts.items()
    }
    contrast = SubsetContrast(unit_counts)
    return contrast if contrast.count_units(MIN_SUBSET_UNITS) == MIN_SUBSET_UNITS else None
