"""Whether a difference is real, and the words for it. Every feature shows this module's result."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple, Protocol

from .distributions import ALPHA
from .paired import PairedContrast
from .permutation import compute_min_unit_count

TOO_LITTLE_DATA = "too little data"


class Contrast(Protocol):
    """Two systems' results under one metric, with the test that suits their design."""

    @property
    def difference(self) -> float:
        """The first system's value minus the second's."""

    @property
    def test_name(self) -> str:
        """The name of the test, as the verdict sentences show it."""

    def count_units(self, limit: int) -> int:
        """Return the number of units that the test can use, up to `limit`."""

    def compute_p(self, seed: int, family_size: int) -> float:
        """Return the uncorrected two-sided p."""


class Hypothesis(NamedTuple):
    """That the systems `a` and `b` are equal within `scope`, such as a slice or a measure."""

    a: str
    b: str
    scope: Hashable = None


class Relation(Enum):
    """How one system compares with another. Each value is the phrase between their names."""

    BETTER = "is better than"
    WORSE = "is worse than"
    TRADE_OFF = "has a trade-off with"
    UNDECIDED = "can't be told from"


@dataclass(frozen=True)
class Verdict:
    """The outcome of testing one system against another.

    Attributes:
        a: The name of the first system.
        b: The name of the second system.
        difference: The value of `a` minus that of `b`.
        p: The uncorrected two-sided p.
        p_holm: The p after Holm's correction over the family of tests.
        testable: False if there are too few documents or groups for any result to be significant.
    """

    a: str
    b: str
    difference: float
    p: float
    p_holm: float
    testable: bool

    @property
    def real(self) -> bool:
        """Whether the difference is significant: `p_holm` is at most 0.05."""
        return is_real(self.p_holm)

    @property
    def verdict(self) -> str:
        """The table cell under the heading "real"."""
        return describe_verdict(self.p_holm, self.testable)


@dataclass(frozen=True)
class Difference(Verdict):
    """A verdict with its interval. Its fields are the keys of a stored comparison.

    Attributes:
        interval: The paired 95% interval of `difference`, which isn't corrected for the family.
        settled_by: For an undecided comparison of runs, each (runs per system, documents) that
            would decide it.
    """

    interval: tuple[float, float]
    settled_by: Sequence[tuple[int, int]] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Significance:
    """The verdicts on one family of hypotheses."""

    verdicts: Mapping[Hypothesis, Verdict]
    contrasts: Mapping[Hypothesis, Contrast]
    family_size: int
    #: The largest unit count of any test, up to the number that the family requires.
    max_unit_count: int
    seed: int

    def get_verdict(self, a: str, b: str, scope: Hashable = None) -> Verdict:
        """Return the verdict on `a` minus `b`, in whichever order they were tested."""
        if verdict := self.verdicts.get(Hypothesis(a, b, scope)):
            return verdict
        reverse = self.verdicts[Hypothesis(b, a, scope)]
        return replace(reverse, a=a, b=b, difference=0 - reverse.difference)

    def compute_difference(
        self, a: str, b: str, scope: Hashable = None, document_count: int = 0
    ) -> Difference:
        """Add the interval to a paired verdict, and `settled_by` if `document_count` is given."""
        verdict = self.get_verdict(a, b, scope)
        is_reversed = Hypothesis(a, b, scope) not in self.contrasts
        contrast = self.contrasts[
            Hypothesis(b, a, scope) if is_reversed else Hypothesis(a, b, scope)
        ]
        assert isinstance(contrast, PairedContrast)
        low, high = contrast.compute_interval(self.seed)
        if is_reversed:
            low, high = _negate_interval(low, high)
        # The interval can be more conservative than the test, which has excluded the other sign.
        # That doesn't hold for a mean of ratios: a rare ratio, barely observed, could reverse it.
        if verdict.p <= ALPHA and contrast.a.ratio_count == 1:
            if verdict.difference > 0:
                low = max(low, 0.0)
            else:
                high = min(high, 0.0)
        settled_by = []
        is_undecided = verdict.testable and verdict.difference and not verdict.real
        if document_count and contrast.has_runs and is_undecided:
            level = ALPHA / self.family_size
            plans = contrast.variance.plan_sample_sizes(verdict.difference, level)
            settled_by = [
                (run_count, multiplier * document_count) for run_count, multiplier in plans
            ]
        return Difference(**vars(verdict), interval=(low, high), settled_by=settled_by)

    def get_relation(self, a: str, b: str, scopes: Iterable[Hashable] = (None,)) -> Relation:
        """Return how `a` compares with `b` over `scopes`, in each of which higher is better."""
        verdicts = [self.get_verdict(a, b, scope) for scope in scopes]
        differences = [verdict.difference for verdict in verdicts if verdict.real]
        if not differences:
            return Relation.UNDECIDED
        if min(differences) > 0:
            return Relation.BETTER
        return Relation.WORSE if max(differences) < 0 else Relation.TRADE_OFF

    def describe_insufficient_data(self, unit_name: str = "document") -> str | None:
        """Return why no hypothesis was testable, or None if one was or the family is empty."""
        if not self.verdicts or any(verdict.testable for verdict in self.verdicts.values()):
            return None
        return (
            f"There is {TOO_LITTLE_DATA}, with too few {unit_name}s to test: no difference, "
            f"however large, can reach p = {ALPHA} on the {self.max_unit_count:,} with entities. "
            f"That takes at least {compute_min_unit_count(ALPHA / self.family_size)}."
        )

    def describe_method(self) -> str:
        """Return the tests, the level and the correction, as a phrase."""
        names = sorted({contrast.test_name for contrast in self.contrasts.values()}, reverse=True)
        correction = " after Holm's correction" if self.family_size > 1 else ""
        return f"{' or, between single runs, '.join(names)}, at the {ALPHA} level{correction}"

    def describe_family(self) -> str:
        """Return how many differences are real and by which method, without a full stop."""
        real_count = sum(verdict.real for verdict in self.verdicts.values())
        if len(self.verdicts) == 1:
            outcome = f"The difference {'is real' if real_count else 'could be chance'}"
        else:
            verb = "is" if real_count == 1 else "are"
            outcome = f"{real_count:,} of the {len(self.verdicts):,} differences {verb} real"
        return f"{outcome} ({self.describe_method()})"

    def describe_system(
        self, name: str, others: Iterable[str], scopes: Collection[Hashable] = (None,)
    ) -> str:
        """Return one sentence on how the system `name` compares with each of `others`."""
        relations = {other: self.get_relation(name, other, scopes) for other in others}
        clauses = []
        for relation in Relation:
            if names := [other for other in relations if relations[other] is relation]:
                conjunction = "or" if relation is Relation.UNDECIDED else "and"
                clauses.append(f"{relation.value} {join_names(names, conjunction)}")
        if len(clauses) > 1:
            return f"{name} {clauses[0]}, but {', and '.join(clauses[1:])}."
        return f"{name} {clauses[0]}."

    def describe_ranking(
        self,
        ranking: Sequence[str],
        unit_name: str = "document",
        scopes: Collection[Hashable] = (None,),
    ) -> list[str]:
        """Return the lines that compare each system in `ranking` with those below it."""
        if not self.verdicts:
            return []
        if reason := self.describe_insufficient_data(unit_name):
            return [reason]
        lines = [f"{self.describe_family()}:"]
        for index, name in enumerate(ranking[:-1]):
            lines.append(f"- {self.describe_system(name, ranking[index + 1 :], scopes)}")
        return lines


def decide_significance(
    family: Mapping[Hypothesis, Contrast],
    *,
    seed: int = 0,
    family_size: int = 0,
    on_progress: Callable[[], object] = lambda: None,
) -> Significance:
    """Test every hypothesis, so that the chance of any false claim is at most `ALPHA`.

    Args:
        family: Each hypothesis, with its two systems' results under the metric.
        seed: The seed of the sampled permutations and the intervals.
        family_size: If the data chose these hypotheses, as when the best system is tested against
            the others, the number of hypotheses that could have been chosen.
        on_progress: Called after each test.
    """
    family_size = max(family_size, len(family), 1)
    p_values = []
    for contrast in family.values():
        p_values.append(contrast.compute_p(seed, family_size))
        on_progress()
    required_unit_count = compute_min_unit_count(ALPHA / family_size)
    corrected_p_values = _apply_holm_correction(p_values, family_size)
    verdicts = {}
    max_unit_count = 0
    for hypothesis, p, p_holm in zip(family, p_values, corrected_p_values, strict=True):
        contrast = family[hypothesis]
        unit_count = contrast.count_units(required_unit_count)
        max_unit_count = max(max_unit_count, unit_count)
        testable = is_real(p_holm) or unit_count >= required_unit_count
        verdicts[hypothesis] = Verdict(
            hypothesis.a, hypothesis.b, contrast.difference, p=p, p_holm=p_holm, testable=testable
        )
    return Significance(verdicts, dict(family), family_size, max_unit_count, seed)


def _negate_interval(low: float, high: float) -> tuple[float, float]:
    return 0 - high, 0 - low  # Unary minus would turn 0.0 into -0.0.


def _apply_holm_correction(p_values: Sequence[float], family_size: int) -> list[float]:
    """Correct `p_values`. The family's hypotheses that aren't among them count as p = 1."""
    corrected = [1.0] * len(p_values)
    running_max = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running_max = max(running_max, (family_size - rank) * p_values[index])
        corrected[index] = min(1.0, running_max)
    return corrected


def is_real(p_holm: float) -> bool:
    """Return whether the corrected p is significant at the level `ALPHA`."""
    return p_holm <= ALPHA


def describe_verdict(p_holm: float, testable: bool = True) -> str:
    """Return the table cell under the heading "real", for a new or a stored verdict."""
    if is_real(p_holm):
        return "yes"
    return "no" if testable else TOO_LITTLE_DATA


def join_names(names: Sequence[str], conjunction: str) -> str:
    """Join `names` with commas, and with `conjunction` before the last one."""
    if len(names) == 1:
        return names[0]
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}"
