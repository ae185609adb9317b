"""Counts and statistics that are prone to small errors, each against an independent computation."""

import random
import re
import unittest
from itertools import combinations
from math import comb
from statistics import mean, quantiles

import ner_demo as ner
from ner_demo.core.candidates import compute_score_floor
from ner_demo.statistics.bootstrap import compute_percentile_interval, draw_resample_sums
from ner_demo.statistics.descriptive import compute_percentile
from ner_demo.statistics.distributions import compute_binomial_pmf
from tests.stats.test_statistics import make_gold, make_predictions

from .spans import SCHEMES, make_document, make_entities, make_record, rank_scores

SPAN_A = (0, 1, "A")
SPAN_B = (2, 3, "B")
OUT_OF_BOUNDS_SPAN = (18, 99, "A")


class CountTests(unittest.TestCase):
    def test_an_invalid_span_counts_against_its_label_and_in_that_labels_interval(self):
        gold = [make_document([SPAN_A, SPAN_B], str(index)) for index in range(8)]
        rejected = [{"start": 0, "end": 1, "label": "A", "reason": "text", "message": "Misplaced."}]
        for record_fields in (
            {"entities": make_entities([SPAN_A, SPAN_B, OUT_OF_BOUNDS_SPAN])},
            {"entities": make_entities([SPAN_A, SPAN_B]), "rejected": rejected},
        ):
            result = ner.score(
                gold, [{"document_id": str(index), **record_fields} for index in range(8)]
            )
            summary = result.to_dict()
            self.assertEqual((summary["invalid_spans"], summary["coverage"]), (8, 0))
            self.assertEqual([summary["labels"][label]["fp"] for label in "AB"], [8, 0])
            valid = ner.score(gold, [make_entities([SPAN_A, SPAN_B, (5, 6, "A")])] * 8)
            self.assertEqual(result.interval(label="A"), valid.interval(label="A"))
            self.assertIn("first is in document 0: ", " ".join(str(result).split()))

    def test_a_false_positive_after_an_invalid_span_is_counted_in_its_document(self):
        gold = [make_document([SPAN_A], str(index)) for index in range(2)]
        result = ner.score(
            gold,
            [
                make_record([SPAN_A, OUT_OF_BOUNDS_SPAN], "0"),
                make_record([SPAN_A, (5, 6, "A")], "1"),
            ],
        )
        valid = ner.score(gold, [make_entities([SPAN_A, (5, 6, "A")])] * 2)
        self.assertEqual(result.interval(label="A"), valid.interval(label="A"))

    def test_one_failed_repetition_lowers_completion_and_breaks_agreement(self):
        gold = [make_document([SPAN_A])]
        ok_records = [make_record([SPAN_A], repetition=index) for index in range(2)]
        failed = ner.score(
            gold, [*ok_records, {"document_id": "d", "status": "error", "repetition": 2}]
        )
        self.assertEqual((failed.completion, failed.agreed), (0, False))
        self.assertEqual(failed.to_dict()["repairs"], {"gold": 0, "predicted": 0})

    def test_only_a_failed_record_may_lack_its_entities(self):
        failed = {"document_id": "d", "status": "error", "entities": None}
        self.assertEqual(ner.score([make_document([SPAN_A])], [failed]).coverage, 0)
        with self.assertRaises(ner.InputError):
            ner.score(
                [make_document([SPAN_A])], [failed | {"status": "ok"}, failed | {"repetition": 1}]
            )

    def test_the_label_table_shows_the_support(self):
        printed_text = str(
            ner.score([make_document([SPAN_A, (4, 5, "A"), (6, 7, "A")])], [make_record([SPAN_A])])
        )
        self.assertRegex(printed_text, r"(?m)^A .* 3 +1 +0 +2$")

    def test_the_macro_interval_of_constant_documents_still_has_a_width(self):
        gold = [make_document([SPAN_A, SPAN_B, (4, 5, "C")], str(index)) for index in range(5)]
        result = ner.score(gold, [make_entities([SPAN_A, SPAN_B, (8, 9, "B")])] * 5)
        low, high = result.macro_interval()
        self.assertTrue(low + 0.1 < 5 / 9 < high - 0.1)
        self.assertEqual(ner.score([make_document([])], [[]], ["A"]).macro_interval(), (0, 1))

    def test_ten_spans_that_all_have_unknown_labels_are_rejected(self):
        def score_unknown_spans(count):
            return ner.score(
                [make_document([SPAN_A])],
                [make_record([(start, start + 1, "Z") for start in range(count)])],
            )

        self.assertEqual(score_unknown_spans(9).micro().f1, 0)
        self.assertRaises(ner.InputError, score_unknown_spans, 10)


class NumericRoutineTests(unittest.TestCase):
    def test_percentiles_match_the_standard_library(self):
        generator = random.Random(0)
        for size in (2, 7, 1000):
            values = [generator.random() for _ in range(size)]
            cut_points = quantiles(values, n=40, method="inclusive")
            interval = compute_percentile_interval(values)
            for actual, expected in zip(interval, (cut_points[0], cut_points[-1]), strict=True):
                self.assertAlmostEqual(actual, expected, 12)
        self.assertEqual(compute_percentile(range(1, 1001), 95), 950)

    def test_candidates_are_kept_down_to_the_floor_or_a_lower_threshold(self):
        floors = [
            compute_score_floor(threshold) for threshold in (None, 0.5, 0.01, {"A": 0.9, "B": 0.02})
        ]
        self.assertEqual(floors, [0.05, 0.05, 0.01, 0.02])

    def test_the_binomial_pmf_matches_the_exact_formula(self):
        for trial_count, probability in (
            (0, 0.5),
            (9, 0),
            (9, 1),
            (30, 0.2),
            (900, 0.5),
            (900, 0.99),
        ):
            pmf = compute_binomial_pmf(trial_count, probability)
            for k in range(trial_count + 1):
                expected = (
                    comb(trial_count, k) * probability**k * (1 - probability) ** (trial_count - k)
                )
                self.assertAlmostEqual(pmf.get(k, 0), expected, 12)

    def test_large_counts_and_odd_columns_are_summed_exactly(self):
        for size, value in ((40, 1), (41, 3), (40, 2**27 + 1), (3, 2**40 + 1), (900, 2**23 + 1)):
            units = [(value, 0), (0, value)] * size
            sums = draw_resample_sums(units, random.Random(0), 200)
            self.assertEqual({sum(total) for total in sums}, {2 * size * value})
            self.assertAlmostEqual(mean(total[0] for total in sums) / value / size, 1, delta=0.1)


class VerdictTests(unittest.TestCase):
    def test_ranks_are_shared_by_ties_and_withheld_below_full_coverage(self):
        systems = {
            name: make_predictions([count])
            for name, count in zip("dbca", (1, 2, 2, 3), strict=True)
        }
        systems["e"] = [make_record([], "0", status="error")]
        rows = re.findall(r"(?m)^(\S) +([a-e])  ", str(ner.compare(make_gold([3]), systems)))
        self.assertEqual(list(map("".join, rows)), ["1a", "2b", "2c", "4d", "-e"])

    def test_the_interval_of_a_difference_on_two_documents_allows_either_sign(self):
        result = ner.compare(
            make_gold([1, 0]), {"a": make_predictions([1, 0]), "b": make_predictions([1, 1])}
        )
        low, high = result.between("a", "b").interval
        self.assertTrue(low < -0.5 and high > 0.5)
        self.assertEqual(result.between("b", "a").interval, (-high, -low))

    def test_half_credits_are_tested_and_no_p_is_above_one(self):
        gold = [make_document([(0, 4, "A")], str(index)) for index in range(9)]
        exact = make_entities([(0, 4, "A")])
        partial = make_entities([(0, 2, "A")])

        def compute_p(wins, losses):
            ties = [exact] * (9 - wins - losses)
            systems = {
                "a": [exact] * wins + [partial] * losses + ties,
                "b": [partial] * wins + [exact] * losses + ties,
            }
            return ner.compare(gold, systems, scheme="partial").between("a", "b").p

        self.assertAlmostEqual(compute_p(7, 0), 2 / 2**7)
        self.assertAlmostEqual(compute_p(6, 1), 2 * 8 / 2**7)
        self.assertEqual(max(compute_p(wins + 1, wins) for wins in range(5)), 1)

    def test_there_is_too_little_data_only_if_no_pair_can_be_tested(self):
        def describe_comparison(spurious_count):
            span_counts = {
                "a": [1] + [0] * 11,
                "b": [0] * 12,
                "c": [1] * spurious_count + [0] * (12 - spurious_count),
            }
            systems = {name: make_predictions(counts) for name, counts in span_counts.items()}
            comparison = ner.compare(make_gold([1] + [0] * 11), systems)
            return " ".join(comparison.tables.describe_verdicts())

        self.assertIn("on the 4 with entities", describe_comparison(4))
        self.assertIn("1 of the 3 differences is real", describe_comparison(12))
        self.assertIn("after Holm's correction", describe_comparison(12))

    def test_one_pair_needs_no_correction(self):
        result = ner.compare(
            make_gold([1] * 6), {"a": make_predictions([1] * 6), "b": make_predictions([0] * 6)}
        )
        self.assertRegex(
            result.tables.describe_verdicts()[0], r"^The difference is real .* level\):$"
        )

    def test_models_share_a_letter_only_if_their_difference_is_not_significant(self):
        generator = random.Random(0)
        scores = {}
        for index in range(30):
            recall = 0.95 - 0.03 * index
            span_counts = [generator.random() < recall for _ in range(400)]
            scores[f"m{index}"] = ner.score(make_gold([1] * 400), make_predictions(span_counts))
        letters = {entry.model: set(entry.groups) for entry in rank_scores([scores])}
        self.assertTrue(all(letters.values()))
        for a, b in combinations(scores, 2):
            difference = abs(scores[a].micro().recall - scores[b].micro().recall)
            if not 0.04 < difference < 0.18:
                self.assertEqual(
                    bool(letters[a] & letters[b]), difference <= 0.04, (a, b, difference)
                )

    def test_models_are_ranked_by_each_schemes_f1(self):
        spans = [(0, 2, "A"), (3, 5, "A"), (6, 8, "A"), (9, 11, "B")]
        gold = [make_document(spans, str(index), "x" * 40) for index in range(8)]
        spans_by_model = {
            "noisy": spans + [(start, start + 1, "A") for start in range(20, 39)],
            "careful": spans[:1],
            "mislabelled": [(start, end, "B") for start, end, _ in spans[:3]],
            "short": [(start, end - 1, label) for start, end, label in spans],
            "near": [*spans[:2], (12, 13, "A"), (14, 15, "A"), (16, 17, "A")],
            "silent": [],
        }
        scores = {
            name: ner.score(gold, [make_entities(predicted)] * 8)
            for name, predicted in spans_by_model.items()
        }
        for scheme in SCHEMES:
            entries = rank_scores([scores], scheme)
            actual = [scores[entry.model].micro(scheme).f1 for entry in entries]
            expected = sorted((score.micro(scheme).f1 for score in scores.values()), reverse=True)
            self.assertEqual(actual, expected)

    def test_letters_stay_distinct_past_the_alphabet(self):
        spans = [(start, start + 1, "A") for start in range(30)]
        gold = [make_document(spans, str(index), "x" * 30) for index in range(30)]
        scores = {
            str(count): ner.score(gold, [make_entities(spans[:count])] * 30) for count in range(28)
        }
        letters = [entry.groups for entry in rank_scores([scores])]
        self.assertEqual(letters[:2] + letters[-3:], [["a"], ["b"], ["z"], ["a1"], ["b1"]])
