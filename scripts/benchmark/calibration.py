"""Seeded simulations of the false-claim rate, the intervals' coverage and the power.

They use only the public interface, so they also run against an earlier release.
"""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean
from typing import NamedTuple

import ner_demo as ner
from ner_demo.rendering.display import Table

_TEXT = "x " * 64
_COMMON_LABEL = "common"
_LONG_MENTION_COUNTS = tuple(range(10, 31))
_SKEWED_MENTION_COUNTS = (1,) * 19 + (30,)

#: A system's spans in each document.
Predictions = list[list[ner.Span]]


@dataclass(frozen=True)
class Scenario:
    name: str
    document_count: int
    #: The first system's gain in recall, in the trials where the systems differ.
    effect: float
    recall: float = 0.7
    #: Each document's number of mentions of the common label is drawn from these.
    mention_counts: Sequence[int] = (1, 2, 3)
    #: The number of further labels, which have one mention each and this recall.
    rare_label_count: int = 0
    rare_recall: float = 0.5
    #: The probability that a run predicts either all or none of a document's mentions.
    clustering: float = 0.0
    #: A document raises or lowers a system's recall by this much, in all its runs.
    interaction: float = 0.0
    #: For each system, its number of runs and the standard deviation of their recall.
    run_counts: Sequence[int] = (1, 1)
    run_deviations: Sequence[float] = (0.0, 0.0)
    #: With slices, a claim is a real difference in any slice.
    slice_count: int = 0
    metric: str = "f1"


class Rates(NamedTuple):
    #: The share of the trials with equal systems in which any difference was called real.
    false_claims: float
    #: The share of the first system's intervals, and of the difference's, with the true value.
    coverage: float
    difference_coverage: float
    power: float


_THREE_RUNS = Scenario("", 200, 0.1, run_counts=(3, 3), run_deviations=(0.02, 0.02))
_RARE_LABEL = Scenario("", 200, 0.2, rare_label_count=1, metric="macro-f1")
EDGE_SCENARIOS = (
    Scenario("1 document, 1 mention", 1, 0.2, mention_counts=(1,)),
    Scenario(
        "1 long document, all or nothing",
        1,
        0.2,
        recall=0.5,
        mention_counts=_LONG_MENTION_COUNTS,
        clustering=1,
    ),
    Scenario("2 mentions", 2, 0.2, mention_counts=(1,)),
    Scenario("5 documents, recall 0.2", 5, 0.3, recall=0.2),
    Scenario("10 documents", 10, 0.2),
    Scenario("30 documents, recall 0.98", 30, 0.015, recall=0.98),
    Scenario(
        "40 documents, a few long, all or nothing",
        40,
        0.1,
        recall=0.8,
        mention_counts=_SKEWED_MENTION_COUNTS,
        clustering=1,
    ),
    replace(_RARE_LABEL, name="a label with 1 mention"),
    replace(_RARE_LABEL, name="20 labels with 1 mention", document_count=40, rare_label_count=20),
    replace(_RARE_LABEL, name="3 runs, a label with 1 mention", run_counts=(3, 3)),
    Scenario("3 runs, 1 document", 1, 0.2, run_counts=(3, 3), interaction=0.1),
    Scenario("3 identical runs, 8 documents", 8, 0, recall=0.5, run_counts=(3, 3), interaction=0.5),
    Scenario("3 runs, 5 slices of 1 document", 5, 0.2, run_counts=(3, 3), slice_count=5),
    replace(_THREE_RUNS, name="2 runs", run_counts=(2, 2), run_deviations=(0.06, 0.01)),
    replace(_THREE_RUNS, name="3 runs, unequal variances", run_deviations=(0.08, 0.02)),
    replace(_THREE_RUNS, name="2 and 10 runs", run_counts=(2, 10), run_deviations=(0.06, 0.01)),
    Scenario(
        "9 systems, 2 slices", 40, 0.25, run_counts=(1,) * 9, run_deviations=(0,) * 9, slice_count=2
    ),
)
ORDINARY_SCENARIOS = (
    Scenario("40 documents", 40, 0.2),
    Scenario("300 documents", 300, 0.08, interaction=0.1),
    Scenario("300 documents, recall", 300, 0.08, interaction=0.1, metric="recall"),
    replace(_THREE_RUNS, name="3 runs, 200 documents", interaction=0.1),
    replace(_THREE_RUNS, name="5 runs, 200 documents", run_counts=(5, 5), effect=0.07),
    replace(
        _THREE_RUNS,
        name="10 runs, 50 documents",
        document_count=50,
        run_counts=(10, 10),
        interaction=0.15,
        effect=0.12,
    ),
)


def tabulate_calibration(
    scenarios: Iterable[Scenario] = EDGE_SCENARIOS + ORDINARY_SCENARIOS, trial_count: int = 500
) -> Table:
    """Run each scenario `trial_count` times with equal systems, and half as often with unequal."""
    rows = []
    for scenario in scenarios:
        rates = simulate_scenario(scenario, trial_count)
        rows.append([scenario.name, *(f"{rate:.1%}" for rate in rates)])
    return Table(["scenario", "false claims", "coverage", "of the difference", "power"], rows)


def simulate_scenario(scenario: Scenario, trial_count: int) -> Rates:
    generator = random.Random(scenario.name)
    false_claims = []
    for _ in range(trial_count):
        gold, comparison = _run_trial(scenario, 0, generator)
        false_claims.append(_has_claim(scenario, gold, comparison))
    true_value = compute_true_value(scenario, 0, scenario.effect)
    true_difference = true_value - compute_true_value(scenario, 1, 0)
    covered = []
    differences_covered = []
    detections = []
    for _ in range(trial_count // 2):
        gold, comparison = _run_trial(scenario, scenario.effect, generator)
        low, high = comparison.interval("0")
        covered.append(low <= true_value <= high)
        low, high = comparison.between("0", "1").interval
        differences_covered.append(low <= true_difference <= high)
        detections.append(_has_claim(scenario, gold, comparison))
    return Rates(*map(fmean, (false_claims, covered, differences_covered, detections)))


def compute_true_value(scenario: Scenario, system_index: int, effect: float) -> float:
    """Return the system's expected metric over its runs, on infinitely many documents."""
    quantiles = [NormalDist().inv_cdf((index + 0.5) / 200) for index in range(200)]
    shifts = [effect + scenario.run_deviations[system_index] * z for z in quantiles]
    if scenario.metric == "recall":
        return scenario.recall + effect
    common_f1 = fmean(_convert_to_f1(scenario.recall + shift) for shift in shifts)
    rare_f1 = fmean(_convert_to_f1(scenario.rare_recall + shift) for shift in shifts)
    return (common_f1 + scenario.rare_label_count * rare_f1) / (1 + scenario.rare_label_count)


def _convert_to_f1(recall: float) -> float:
    """Return the F1 at `recall`, if half of the missed mentions yield a false positive."""
    recall = min(1.0, max(0.0, recall))
    return 2 * recall / (1 + recall + (1 - recall) / 2)


def _has_claim(scenario: Scenario, gold: ner.Dataset, comparison: ner.Comparison) -> bool:
    if scenario.slice_count:
        rows = comparison.by(gold, "part").to_rows()
        return any(row.get("p_holm", 1) <= 0.05 for row in rows)
    return comparison.between("0", "1").real


def _run_trial(
    scenario: Scenario, effect: float, generator: random.Random
) -> tuple[ner.Dataset, ner.Comparison]:
    gold = draw_gold(scenario, generator)
    systems = {}
    for index in range(len(scenario.run_counts)):
        runs = draw_runs(scenario, gold, index, effect if index == 0 else 0, generator)
        systems[str(index)] = ner.Runs(runs) if len(runs) > 1 else runs[0]
    return gold, ner.compare(gold, systems, metric=scenario.metric)


def draw_gold(scenario: Scenario, generator: random.Random) -> ner.Dataset:
    rare_labels = [f"rare {index}" for index in range(scenario.rare_label_count)]
    documents = []
    for index in range(scenario.document_count):
        labels = [_COMMON_LABEL] * generator.choice(scenario.mention_counts)
        labels += rare_labels[index : index + 1]
        spans = tuple(
            ner.Span(4 * span_index, 4 * span_index + 1, "x", label)
            for span_index, label in enumerate(labels)
        )
        meta = {"part": str(index % max(1, scenario.slice_count))}
        documents.append(ner.Document(str(index), _TEXT, spans, meta=meta))
    all_labels = {label: label for label in [_COMMON_LABEL, *rare_labels]}
    return ner.Dataset("simulated", tuple(documents), all_labels)


def draw_runs(
    scenario: Scenario,
    gold: ner.Dataset,
    system_index: int,
    effect: float,
    generator: random.Random,
) -> list[Predictions]:
    document_shifts = [generator.choice((-1, 1)) * scenario.interaction for _ in gold]
    runs = []
    for _ in range(scenario.run_counts[system_index]):
        run_shift = effect + generator.gauss(0, scenario.run_deviations[system_index])
        documents = zip(gold, document_shifts, strict=True)
        runs.append(
            [
                _draw_spans(scenario, document, run_shift + document_shift, generator)
                for document, document_shift in documents
            ]
        )
    return runs


def _draw_spans(
    scenario: Scenario, document: ner.Document, shift: float, generator: random.Random
) -> list[ner.Span]:
    shared_draw = generator.random() if generator.random() < scenario.clustering else None
    spans = []
    for span in document.entities:
        recall = shift + (scenario.recall if span.label == _COMMON_LABEL else scenario.rare_recall)
        draw = generator.random() if shared_draw is None else shared_draw
        if draw < recall:
            spans.append(span)
        elif draw < (1 + recall) / 2:
            spans.append(ner.Span(span.start, span.end + 2, "x x", span.label))
    return spans
