"""Intervals, significance tests and rankings, against naive or exact reference computations."""

import random
import unittest
from functools import partial
from itertools import product
from math import comb
from statistics import mean, quantiles

import ner_demo as ner
from ner_demo.statistics.descriptive import compute_percentile
from tests.scoring.spans import make_document, make_entities, rank_scores
from tests.support import needs_modules

SPANS = [(start, start + 1, "A") for start in range(0, 20, 2)]


def make_gold(span_counts, get_group=lambda index: None):
    """Return a document for each of `span_counts`, with that many of the first `SPANS`."""
    return [
        make_document(SPANS[:count], str(index), group=get_group(index))
        for index, count in enumerate(span_counts)
    ]


def make_predictions(span_counts):
    """Return predictions that have, in each document, that many of the first `SPANS`."""
    return [make_entities(SPANS[:count]) for count in span_counts]


def make_systems(counts_a, counts_b):
    return {"a": make_predictions(counts_a), "b": make_predictions(counts_b)}


def draw_units(seed, unit_count, max_gold_count=4):
    """Return each document's (gold spans, matches of system a, matches of system b)."""
    generator = random.Random(seed)
    gold_counts = [generator.randint(1, max_gold_count) for _ in range(unit_count)]
    return [
        (count, generator.randint(0, count), generator.randint(0, count)) for count in gold_counts
    ]


def compute_f1(units, column=1):
    """Return the F1 of the system whose matches are in `column`. It has no false positives."""
    return 2 * sum(unit[column] for unit in units) / sum(unit[0] + unit[column] for unit in units)


def compute_f1_difference(units):
    return compute_f1(units, column=1) - compute_f1(units, column=2)


def compute_naive_interval(units, statistic):
    """Return the percentile bootstrap interval, drawing every unit of every resample."""
    generator = random.Random(0)
    values = [statistic(generator.choices(units, k=len(units))) for _ in range(3_000)]
    cut_points = quantiles(values, n=40, method="inclusive")
    return cut_points[0], cut_points[-1]


class IntervalTests(unittest.TestCase):
    def assert_mean_interval_close(self, intervals, expected):
        tolerance = 0.04 * (expected[1] - expected[0])
        for bounds, expected_bound in zip(zip(*intervals, strict=True), expected, strict=True):
            self.assertAlmostEqual(mean(bounds), expected_bound, delta=tolerance)

    def test_the_interval_matches_a_naive_bootstrap(self):
        # The resampling algorithm depends on the number of distinct documents.
        for unit_count, max_gold_count in ((400, 3), (300, 10)):
            units = draw_units(1, unit_count, max_gold_count)
            gold_counts, match_counts, _ = zip(*units, strict=True)
            result = ner.score(make_gold(gold_counts), make_predictions(match_counts))
            expected = compute_naive_interval(units, compute_f1)
            with self.subTest(unit_count):
                intervals = [result.interval(seed=seed) for seed in range(4)]
                self.assert_mean_interval_close(intervals, expected)
                self.assertEqual(result.interval(label="A"), result.interval())
                self.assertEqual(result.macro_interval(), result.interval())

    def test_the_paired_interval_matches_a_naive_bootstrap(self):
        units = draw_units(2, 300)
        gold_counts, counts_a, counts_b = zip(*units, strict=True)
        gold = make_gold(gold_counts)
        systems = make_systems(counts_a, counts_b)
        tests = [ner.compare(gold, systems, seed=seed).between("a", "b") for seed in range(4)]
        self.assertAlmostEqual(tests[0].difference, compute_f1_difference(units))
        expected = compute_naive_interval(units, compute_f1_difference)
        self.assert_mean_interval_close([test.interval for test in tests], expected)

    def test_joint_resampling_of_many_systems_matches_pairwise_resampling(self):
        gold_counts, counts_a, counts_b = zip(*draw_units(2, 300), strict=True)
        gold = make_gold(gold_counts)

        def compute_intervals(systems, seed_count):
            comparisons = [ner.compare(gold, systems, seed=seed) for seed in range(seed_count)]
            return [comparison.between("b", "a").interval for comparison in comparisons]

        pair = make_systems(counts_a, counts_b)
        others = {f"other {count}": make_predictions([count] * 300) for count in range(3)}
        expected = [mean(bounds) for bounds in zip(*compute_intervals(pair, 8), strict=True)]
        self.assert_mean_interval_close(compute_intervals(pair | others, 4), expected)

    def test_one_mention_has_a_wide_interval_regardless_of_other_documents(self):
        tags = [["B-A"]] + [["B-B"]] * 50
        result = ner.score_tags(tags, tags)
        self.assertAlmostEqual(result.interval(label="A")[0], 0.025)
        self.assertLess(result.macro_interval()[0], 0.525)
        sparse_tags = [["B-A"]] + [["O"]] * 50
        sparse_result = ner.score_tags(sparse_tags, sparse_tags)
        self.assertEqual(sparse_result.interval(), result.interval(label="A"))

    def test_label_and_macro_intervals_match_a_naive_bootstrap(self):
        def compute_tag_f1(tag, resample):
            total = sum((gold == tag) + (predicted == tag) for gold, predicted in resample)
            return 2 * resample.count((tag, tag)) / total if total else None

        def compute_macro_f1(resample):
            f1_values = [compute_tag_f1(tag, resample) for tag in ("B-A", "B-B")]
            return mean(f1 for f1 in f1_values if f1 is not None)

        units = [("B-A", "B-A")] * 90 + [("B-A", "O")] * 80 + [("O", "B-A")] * 30
        units += [("B-B", "B-B")] * 330 + [("B-B", "O")] * 60
        gold_tags = [[gold] for gold, _ in units]
        predicted_tags = [[predicted] for _, predicted in units]
        result = ner.score_tags(gold_tags, predicted_tags)
        self.assert_mean_interval_close(
            [result.interval(label="A", seed=seed) for seed in range(6)],
            compute_naive_interval(units, lambda resample: compute_tag_f1("B-A", resample) or 0),
        )
        self.assert_mean_interval_close(
            [result.macro_interval(seed=seed) for seed in range(6)],
            compute_naive_interval(units, compute_macro_f1),
        )

    def test_a_requested_label_without_spans_counts_in_macro_and_in_its_interval(self):
        result = ner.score_tags([["B-A"]] * 5, [["B-A"]] * 5, ["A", "B"])
        self.assertEqual(result.macro().f1, 0.5)
        low, high = result.macro_interval()
        self.assertAlmostEqual(low, result.interval()[0] / 2)
        self.assertEqual(high, 1)

    def test_the_interval_depends_on_the_seed_but_not_on_document_order(self):
        gold_counts, match_counts, _ = zip(*draw_units(3, 400), strict=True)
        result = ner.score(make_gold(gold_counts), make_predictions(match_counts))
        reversed_result = ner.score(
            make_gold(gold_counts[::-1]), make_predictions(match_counts[::-1])
        )
        self.assertEqual(result.interval(), reversed_result.interval())
        self.assertNotEqual(result.interval(), result.interval(seed=1))


class GroupTests(unittest.TestCase):
    def compare_copies(self, group_count, copy_count, has_groups=True):
        """Compare two systems on `copy_count` copies of each of `group_count` documents."""
        units = [unit for unit in draw_units(4, group_count) for _ in range(copy_count)]
        gold_counts, counts_a, counts_b = zip(*units, strict=True)
        gold = make_gold(
            gold_counts, lambda index: f"g{index // copy_count}" if has_groups else None
        )
        return ner.compare(gold, make_systems(counts_a, counts_b))

    def test_copies_within_a_group_do_not_narrow_the_intervals(self):
        grouped = self.compare_copies(30, 8)
        deduplicated = self.compare_copies(30, 1, has_groups=False)
        self.assertEqual(grouped.scores["a"].interval(), deduplicated.scores["a"].interval())
        self.assertEqual(grouped.differences, deduplicated.differences)
        self.assertIn("resample 30 groups", str(grouped))

    def test_fewer_than_thirty_groups_are_ignored(self):
        grouped = self.compare_copies(29, 8)
        ungrouped = self.compare_copies(29, 8, has_groups=False)
        self.assertEqual(grouped.to_dict(), ungrouped.to_dict())
        self.assertNotIn("groups", str(grouped))


class SignificanceTests(unittest.TestCase):
    def test_p_matches_the_enumeration_of_all_swaps(self):
        for seed in range(8):
            units = draw_units(seed, 9, 10)
            orders_by_unit = [[(gold, a, b), (gold, b, a)] for gold, a, b in units]
            differences = [
                abs(compute_f1_difference(swapped_units))
                for swapped_units in product(*orders_by_unit)
            ]
            exact_p = mean(difference >= differences[0] - 1e-12 for difference in differences)
            gold_counts, counts_a, counts_b = zip(*units, strict=True)
            result = ner.compare(make_gold(gold_counts), make_systems(counts_a, counts_b))
            self.assertAlmostEqual(result.between("a", "b").p, exact_p, delta=0.02)

    def test_identical_systems_tie_an_empty_one_loses_and_an_incomplete_one_is_untested(self):
        gold = make_gold([2] * 40)
        perfect = make_predictions([2] * 40)
        empty = make_predictions([0] * 40)
        result = ner.compare(
            gold, {"bad": empty, "part": gold[1:], "good": perfect, "twin": perfect}
        )
        self.assertEqual(result.ranking, ["good", "twin", "bad"])
        self.assertEqual(result.between("good", "twin").p, 1)
        test = result.between("good", "bad")
        self.assertEqual((test.difference, test.interval[1], test.p), (1, 1, 2 / 2**40))
        self.assertTrue(0.6 < test.interval[0] < 0.9)
        self.assertEqual(test.p_holm, 3 * test.p)
        self.assertIn("good is better than bad, but can't be told from twin", str(result))
        with self.assertRaisesRegex(ner.InputError, "wasn't tested"):
            result.between("good", "part")

    def test_sampled_p_matches_the_sign_test_far_into_the_tail(self):
        # Each system labels every token, so the test is the sign test, whose p is known exactly.
        for wins, losses in ((5_100, 5_000), (5_200, 4_900), (5_400, 4_700), (5_800, 4_300)):
            size = wins + losses
            gold_tags = [["B-A"]] * size
            scores = {
                "a": ner.score_tags(gold_tags, [["B-A"]] * wins + [["B-B"]] * losses),
                "b": ner.score_tags(gold_tags, [["B-B"]] * wins + [["B-A"]] * losses),
            }
            coefficient = comb(size, losses)
            tail_count = 0
            for k in range(losses, 0, -1):
                tail_count += coefficient
                coefficient = coefficient * k // (size - k + 1)
            exact_p = 2 * tail_count / 2**size
            self.assertAlmostEqual(ner.compare(scores).between("b", "a").p / exact_p, 1, delta=0.12)

    @needs_modules("numpy")
    def test_sampled_p_matches_the_enumeration_of_all_swaps(self):
        import numpy as np

        def compute_f1_by_row(gold_counts, predicted_counts):
            match_counts = np.minimum(predicted_counts, gold_counts).sum(1)
            return 2 * match_counts / (predicted_counts.sum(1) + sum(gold_counts))

        for seed in range(12):
            generator = random.Random(seed)
            gold_counts = [generator.randint(1, 10) for _ in range(19)]
            # System a predicts more spans, and some of them are false positives.
            counts_a = [generator.randint(count * (seed % 3) // 3, 10) for count in gold_counts]
            counts_b = [generator.randint(0, count) for count in gold_counts]
            swaps = np.arange(2**19)[:, None] >> np.arange(19) & 1
            f1_a = compute_f1_by_row(gold_counts, np.where(swaps, counts_b, counts_a))
            f1_b = compute_f1_by_row(gold_counts, np.where(swaps, counts_a, counts_b))
            differences = abs(f1_a - f1_b)
            exact_p = np.mean(differences >= differences[0] - 1e-12)
            result = ner.compare(make_gold(gold_counts), make_systems(counts_a, counts_b))
            self.assertAlmostEqual(result.between("a", "b").p / exact_p, 1, delta=0.1)

    def test_a_large_difference_is_significant_among_many_systems(self):
        systems = {"perfect": make_predictions([2] * 16)}
        systems |= {f"empty {index}": make_predictions([0] * 16) for index in range(32)}
        result = ner.compare(make_gold([2] * 16), systems)
        self.assertIn("32 of the 528 differences are real", str(result))

    def test_too_few_documents_are_reported_as_the_reason(self):
        def compare_with_empty(document_count, system_count):
            gold_counts = [9] * document_count + [0] * 9
            systems = {"perfect": make_predictions(gold_counts)}
            for index in range(system_count - 1):
                systems[f"empty {index}"] = make_predictions([0] * len(gold_counts))
            return ner.compare(make_gold(gold_counts), systems)

        for document_count, system_count, required_count in ((5, 2, 6), (6, 3, 7)):
            result = compare_with_empty(document_count, system_count)
            output = " ".join(str(result).split())
            self.assertIn(
                f"on the {document_count} with entities. That takes at least {required_count}.",
                output,
            )
            self.assertNotIn("could be chance", output)
            self.assertEqual(result.between("perfect", "empty 0").verdict, "too little data")
            larger_result = compare_with_empty(required_count, system_count)
            self.assertEqual(larger_result.between("perfect", "empty 0").verdict, "yes")
        self.assertEqual(compare_with_empty(9, 3).between("empty 0", "empty 1").verdict, "no")
        self.assertIn("speaks of these runs only", str(compare_with_empty(6, 2)))

    def test_the_scheme_decides_the_ranking_but_not_the_headline(self):
        gold = [make_document([(0, 4, "A"), (5, 9, "A")])]
        systems = {
            "near": [make_entities([(0, 3, "A"), (5, 8, "A")])],
            "half": [make_entities([(0, 4, "A")])],
        }
        self.assertEqual(ner.compare(gold, systems).ranking, ["half", "near"])
        type_result = ner.compare(gold, systems, scheme="type")
        self.assertEqual(type_result.ranking, ["near", "half"])
        self.assertEqual(type_result.scores["near"].headline.f1, 0)

    def test_holm_correction_scales_each_p_by_its_rank(self):
        systems = {
            str(wins): make_predictions([1] * wins + [0] * (12 - wins)) for wins in (12, 5, 4)
        }
        tests = ner.compare(make_gold([1] * 12), systems).differences
        self.assertEqual([round(test.p * 256, 9) for test in tests], [4, 2, 256])
        self.assertEqual([round(test.p_holm * 256, 9) for test in tests], [8, 6, 256])

    def test_percentiles_use_the_nearest_rank(self):
        values = range(20, 0, -1)
        actual = [compute_percentile(values, percentile) for percentile in (50, 95, 100)]
        self.assertEqual(actual, [10, 19, 20])


def score_match_counts(match_counts):
    """Score a model with `match_counts` matches in documents that each have two gold spans."""
    return ner.score(make_gold([2] * len(match_counts)), make_predictions(match_counts))


def compute_letters(*datasets):
    """Return each model's letters. Each dataset maps a model to its matches in each document."""
    scores = []
    for dataset in datasets:
        scores.append({model: score_match_counts(counts) for model, counts in dataset.items()})
    return {entry.model: "".join(entry.groups) for entry in rank_scores(scores)}


class RankingTests(unittest.TestCase):
    def test_holm_correction_can_make_a_difference_insignificant(self):
        pair = {"a": [2] * 17 + [0] * 6 + [1] * 30, "b": [0] * 17 + [2] * 6 + [1] * 30}
        self.assertEqual(compute_letters(pair), {"a": "a", "b": "b"})
        six_models = pair | dict.fromkeys("cdef", pair["b"])
        self.assertEqual(set(compute_letters(six_models).values()), {"a"})

    def test_a_large_difference_is_significant_among_many_models(self):
        draw_counts = partial(random.Random(0).choices, k=60)
        all_datasets = []
        for _ in range(2):
            good_models = {f"good {index}": draw_counts((1, 2)) for index in range(12)}
            poor_models = {f"poor {index}": draw_counts((0, 1)) for index in range(12)}
            all_datasets.append(good_models | poor_models)
        for datasets in (all_datasets, all_datasets[:1]):
            letters = compute_letters(*datasets)
            good_letters = set("".join(letters[model] for model in good_models))
            poor_letters = set("".join(letters[model] for model in poor_models))
            self.assertTrue(good_letters.isdisjoint(poor_letters))

    def test_many_equal_models_rarely_get_different_letters(self):
        generator = random.Random(0)
        false_alarm_count = 0
        for _ in range(20):
            models = {str(index): generator.choices((0, 1, 2), k=80) for index in range(24)}
            if len(set(compute_letters(models).values())) > 1:
                false_alarm_count += 1
        self.assertLessEqual(false_alarm_count, 3)

    def test_models_share_a_letter_on_too_few_documents(self):
        self.assertEqual(compute_letters({"a": [2] * 5, "b": [0] * 5}), {"a": "a", "b": "a"})
        self.assertEqual(compute_letters({"a": [2] * 6, "b": [0] * 6}), {"a": "a", "b": "b"})
