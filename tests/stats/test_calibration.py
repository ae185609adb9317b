"""A quick version of the simulations in scripts/benchmark: false claims, coverage and power."""

import unittest
from dataclasses import replace
from statistics import fmean

from scripts.benchmark.board_calibration import BOARD_SCENARIOS, simulate_board
from scripts.benchmark.calibration import EDGE_SCENARIOS, ORDINARY_SCENARIOS, simulate_scenario


class CalibrationTests(unittest.TestCase):
    def test_edge_cases_keep_the_level_and_the_coverage(self):
        # A scenario has too few trials to resolve 5%, so the limits apply to the mean over all.
        # The looser limits for each scenario detect a gross failure in one.
        all_rates = []
        for scenario in EDGE_SCENARIOS:
            smaller = replace(scenario, document_count=min(scenario.document_count, 24))
            rates = simulate_scenario(smaller, 40)
            all_rates.append(rates)
            with self.subTest(scenario.name):
                self.assertLessEqual(rates.false_claims, 0.125)
                self.assertGreaterEqual(min(rates.coverage, rates.difference_coverage), 0.85)
        self.assertLessEqual(fmean(rates.false_claims for rates in all_rates), 0.05)
        self.assertGreaterEqual(fmean(rates.coverage for rates in all_rates), 0.93)
        self.assertGreaterEqual(fmean(rates.difference_coverage for rates in all_rates), 0.93)

    def test_ordinary_cases_have_power(self):
        for scenario in (ORDINARY_SCENARIOS[0], ORDINARY_SCENARIOS[-1]):
            with self.subTest(scenario.name):
                self.assertGreaterEqual(simulate_scenario(scenario, 40).power, 0.6)

    def test_boards_keep_the_level_and_have_power(self):
        false_claims, coverages, powers = zip(
            *(simulate_board(scenario, 40) for scenario in BOARD_SCENARIOS[:2]), strict=True
        )
        self.assertLessEqual(fmean(false_claims), 0.05)
        self.assertGreaterEqual(fmean(coverages), 0.93)
        self.assertGreaterEqual(powers[1], 0.5)
