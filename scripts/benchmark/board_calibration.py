"""Seeded simulations of a board's verdicts over several datasets."""

import random
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

import ner_demo as ner
from ner_demo.rendering.display import Table
from ner_demo.scoring.metrics import Metric
from ner_demo.scoring.ranking import Ranking, rank_models

from .calibration import Scenario, draw_gold, draw_runs


class BoardScenario(NamedTuple):
    dataset_count: int
    #: How each dataset and its models are drawn.
    dataset: Scenario


BOARD_SCENARIOS = (
    BoardScenario(5, Scenario("2 models, 5 datasets of 1 document", 1, 0.25)),
    BoardScenario(3, Scenario("2 models, 3 datasets of 40", 40, 0.12)),
    BoardScenario(
        4,
        Scenario(
            "4 models, 4 datasets of 25", 25, 0.15, run_counts=(1,) * 4, run_deviations=(0,) * 4
        ),
    ),
    BoardScenario(3, Scenario("2 models, 3 runs, 3 datasets of 20", 20, 0.15, run_counts=(3, 3))),
)


def tabulate_board_calibration(
    scenarios: Iterable[BoardScenario] = BOARD_SCENARIOS, trial_count: int = 500
) -> Table:
    rows = []
    for scenario in scenarios:
        rates = simulate_board(scenario, trial_count)
        rows.append([scenario.dataset.name, *(f"{rate:.1%}" for rate in rates)])
    return Table(["scenario", "false claims", "coverage of the rank", "power"], rows)


def simulate_board(scenario: BoardScenario, trial_count: int) -> tuple[float, float, float]:
    """Return the false-claim rate, the coverage of a mean rank's interval, and the power.

    Coverage is measured where it is hardest: the first model is ahead of equal models by an
    infinitesimal margin, so that its true rank is 1. Power is for a lead over all the others.
    """
    generator = random.Random(scenario.dataset.name)
    false_claims = []
    covered = []
    for _ in range(trial_count):
        entries = _run_ranking_trial(scenario, 0, generator).entries
        false_claims.append(any(entry.groups != ["a"] for entry in entries))
        covered += [entry.interval[0] == 1 for entry in entries if entry.model == "0"]
    detections = []
    for _ in range(trial_count // 2):
        first, *others = _run_ranking_trial(scenario, scenario.dataset.effect, generator).entries
        is_separated = all(set(first.groups).isdisjoint(entry.groups) for entry in others)
        detections.append(first.model == "0" and is_separated)
    return fmean(false_claims), fmean(covered), fmean(detections)


def _run_ranking_trial(scenario: BoardScenario, effect: float, generator: random.Random) -> Ranking:
    datasets = []
    for _ in range(scenario.dataset_count):
        gold = draw_gold(scenario.dataset, generator)
        results = {}
        for index in range(len(scenario.dataset.run_counts)):
            runs = draw_runs(scenario.dataset, gold, index, effect if index == 0 else 0, generator)
            results[str(index)] = {"strict": ner.score(gold, ner.Runs(runs)).get_estimate(Metric())}
        datasets.append(results)
    return rank_models(datasets)
