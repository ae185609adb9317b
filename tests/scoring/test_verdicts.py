"""Every feature gives the same verdict, and none claims more than the data shows."""

import json
import random
import unittest
from dataclasses import FrozenInstanceError
from itertools import combinations
from math import comb
from pathlib import Path

import ner_demo as ner
from ner_demo.report import load_board
from ner_demo.runs import evaluate
from ner_demo.statistics.permutation import compute_sign_flip_p
from tests.scoring.test_claims import draw_noisy_predictions
from tests.support import (
    ROOT,
    TempDirectoryTestCase,
    make_document_row,
    make_trip_rows,
    needs_modules,
    read_json,
)


class LookupModel:
    """Returns fixed predictions, by text."""

    def __init__(self, gold, predictions):
        pairs = zip(gold, predictions, strict=True)
        self.spans = {row["text"]: record["entities"] for row, record in pairs}

    def extract(self, texts, labels):
        return [self.spans[text] for text in texts]


class MaskEverything:
    def extract(self, texts, labels):
        return [[ner.Span(0, len(text), text, "person")] for text in texts]


def drop_spans(gold, document_count):
    """Return predictions that miss all spans of the first `document_count` documents."""
    return [row | {"entities": []} for row in gold[:document_count]] + gold[document_count:]


class SmallSampleTests(TempDirectoryTestCase):
    def test_one_differing_mention_of_a_rare_label_is_not_real(self):
        rare_document = make_document_row("rare", "Acme", ("Acme", "organization"))
        gold = [rare_document, *make_trip_rows(199)]
        systems = {"A": ner.Runs([gold] * 3), "B": ner.Runs([drop_spans(gold, 1)] * 3)}
        test = ner.compare(gold, systems, metric="macro-f1").between("A", "B")
        self.assertAlmostEqual(test.difference, 1 / 3)
        self.assertEqual((test.p, test.real), (1, False))
        self.assertLess(test.interval[0], 0)

    def test_slices_of_one_document_have_too_little_data(self):
        rows = [row | {"source": str(index)} for index, row in enumerate(make_trip_rows(5))]
        gold = ner.load_dataset(self.write_file("gold.jsonl", rows))
        systems = {"A": ner.Runs([rows] * 3), "B": ner.Runs([drop_spans(rows, 5)] * 3)}
        slices = ner.compare(gold, systems).by(gold, "source")
        self.assertEqual([tests["B"].verdict for tests in slices.tests], ["too little data"] * 5)

    def test_slices_are_corrected_for_the_choice_of_the_best_system(self):
        rows = [row | {"source": "web"} for row in make_trip_rows(30)]
        gold = ner.load_dataset(self.write_file("gold.jsonl", rows))
        comparison = ner.compare(
            gold, {str(count): drop_spans(rows, count) for count in (0, 7, 6, 5)}
        )
        (tests,) = comparison.by(gold, "source").tests
        self.assertEqual(tests["7"].p_holm, comparison.between("0", "7").p_holm)

    def test_two_missed_spans_have_a_wide_interval(self):
        rows = [make_document_row(index, "Lima", ("Lima", "location")) for index in range(2)]
        rows = [row | {"source": "rare"} for row in rows] + make_trip_rows(20, start_index=2)
        gold = ner.load_dataset(self.write_file("gold.jsonl", rows))
        for predictions in (drop_spans(rows, 2), ner.Runs([drop_spans(rows, 2)] * 3)):
            row = ner.compare(gold, {"A": predictions}).by(gold, "source").to_rows()[-1]
            self.assertEqual((row["slice"], row["value"], row["low"]), ("rare", 0, 0))
            self.assertGreater(row["high"], 0.8)

    @needs_modules("scipy")
    def test_the_recall_of_single_mentions_has_the_clopper_pearson_interval(self):
        from scipy.stats import binomtest

        for match_count, total in ((1, 1), (1, 2), (3, 10), (19, 20), (4, 90)):
            gold = [
                make_document_row(index, "Lima", ("Lima", "location")) for index in range(total)
            ]
            systems = {"A": drop_spans(gold, total - match_count)}
            interval = ner.compare(gold, systems, metric="recall").interval("A")
            expected = binomtest(match_count, total).proportion_ci()
            for bound, expected_bound in zip(interval, expected, strict=True):
                self.assertAlmostEqual(bound, expected_bound, 6)

    def test_length_counts_a_url_handle_or_contraction_as_one_word(self):
        texts = {
            "https://t.co/a-b/c?d=e&f=g#h": 1,
            "@jane_doe don't , #so-so 🙂": 3,
            "看 http://example.org/成都 成都": 4,
        }
        for text, word_count in texts.items():
            rows = [make_document_row(1, text, (text, "thing"))]
            gold = ner.load_dataset(self.write_file("gold.jsonl", rows))
            (row,) = ner.compare(gold, {"A": rows}).by(gold, "length").to_rows()
            self.assertEqual(row["slice"], f"{word_count} words")


class SignificanceRoutineTests(unittest.TestCase):
    def test_the_saddlepoint_p_is_close_to_the_exact_one(self):
        for wins, losses, max_ratio in ((170, 140, 1.1), (190, 120, 1.1), (300, 10, 2)):
            size = wins + losses
            exact_p = 2 * sum(comb(size, count) for count in range(losses + 1)) / 2**size
            p = compute_sign_flip_p({1.0: wins, -1.0: losses})
            self.assertTrue(0.95 < p / exact_p < max_ratio, (p, exact_p))

    def test_the_result_is_frozen(self):
        significance = ner.compare(
            make_trip_rows(6), dict.fromkeys("AB", make_trip_rows(6))
        ).significance
        with self.assertRaises(FrozenInstanceError):
            significance.get_verdict("A", "B").p_holm = 0

    def test_only_the_statistics_package_compares_a_corrected_p(self):
        for path in (ROOT / "ner_demo").rglob("*.py"):
            if path.name != "significance.py":
                source = path.read_text("utf-8")
                self.assertNotRegex(source, r"p_holm[^,\n]{0,10} [<>]=? |holm\w*\(", path)


class BoardVerdictTests(TempDirectoryTestCase):
    def save_result(self, name, gold, systems, role="general"):
        dataset = ner.load_dataset(self.write_file(f"{name}.jsonl", gold))
        dataset.info.update(role=role, language="en")
        models = []
        for system_name, system in systems.items():
            model = ner.load_model(
                LookupModel(gold, system) if isinstance(system, list) else system
            )
            model.name = system_name
            models.append(model)
        evaluate(dataset, models, output=f"{name}.json")
        return f"{name}.json"

    def load_track(self, *paths):
        (track,) = load_board(paths).tracks
        return track

    def test_report_and_evaluate_agree_on_nine_close_systems(self):
        gold = make_trip_rows(40)
        self.write_file("gold.jsonl", gold)
        outcomes = set()
        for seed, metric in enumerate(("f1", "f1", "recall", "macro-f1")):
            generator = random.Random(seed)
            recalls = [0.95] + [generator.uniform(0.6, 0.8) for _ in range(8)]
            files = [
                self.write_file(
                    f"s{index}.jsonl", draw_noisy_predictions(recall, generator.random(), gold)
                )
                for index, recall in enumerate(recalls)
            ]
            flags = ["--dataset", "gold.jsonl", "--predictions", *files, "--metric", metric]
            self.assert_succeeds("evaluate", *flags, "--output", "run.json")
            cells = load_board("run.json").to_dict()["cells"]
            letters = {cell["model"]: set(cell["group"].split()) for cell in cells}
            for test in read_json("run.json")["comparisons"]:
                is_real = test["p_holm"] <= 0.05
                outcomes.add(is_real)
                self.assertEqual(letters[test["a"]].isdisjoint(letters[test["b"]]), is_real)
        self.assertEqual(outcomes, {True, False})

    def test_a_large_loss_on_one_dataset_is_significant(self):
        first_gold = make_trip_rows(80)
        second_gold = make_trip_rows(80, start_index=100)
        paths = [
            self.save_result(
                "a",
                first_gold,
                {
                    "A": draw_noisy_predictions(0.7, 1, first_gold),
                    "B": draw_noisy_predictions(0.7, 2, first_gold),
                },
            ),
            self.save_result(
                "b",
                second_gold,
                {
                    "A": draw_noisy_predictions(0.7, 3, second_gold),
                    "B": drop_spans(second_gold, 77),
                },
            ),
        ]
        track = self.load_track(*paths)
        self.assertRegex(track.describe_leader("strict"), r"^A leads, and its lead is real")
        self.assertEqual([entry.groups for entry in track.get_ranking_entries()], [["a"], ["b"]])

    def test_the_model_with_the_best_mean_rank_can_be_significantly_worse(self):
        paths = []
        for index, (missed_a, missed_b) in enumerate(((1, 0), (1, 0), (0, 40))):
            gold = make_trip_rows(40, start_index=100 * index)
            systems = {"A": drop_spans(gold, missed_a), "B": drop_spans(gold, missed_b)}
            paths.append(self.save_result(f"data-{index}", gold, systems))
        self.assertEqual(
            self.load_track(*paths).describe_leader("strict"),
            "B has the best mean rank. B is worse than A.",
        )

    def test_opposite_significant_leads_are_a_trade_off(self):
        paths = []
        for index, (missed_a, missed_b) in enumerate(((30, 0), (0, 30))):
            gold = make_trip_rows(40, start_index=100 * index)
            systems = {"A": drop_spans(gold, missed_a), "B": drop_spans(gold, missed_b)}
            paths.append(self.save_result(f"data-{index}", gold, systems))
        answer = self.load_track(*paths).describe_leader("strict")
        self.assertRegex(answer, r"A has a trade-off with B\..*depends on the dataset\.$")

    def test_masking_everything_does_not_rank_first(self):
        gold = make_trip_rows(40)
        systems = {
            "all": MaskEverything(),
            "careful": drop_spans(gold, 12),
            "poor": drop_spans(gold, 30),
        }
        track = self.load_track(self.save_result("pii", gold, systems, role="pii"))
        self.assertEqual(
            [entry.model for entry in track.get_ranking_entries("leaked")],
            ["careful", "poor", "all"],
        )
        answer = track.describe_leader("leaked")
        self.assertIn("careful overmasks less, and all leaks less.", answer)
        self.assertNotIn("its lead is real", answer)

    def test_streaming_withholds_a_verdict_where_evaluate_does(self):
        models = ["rules", f"python:{__name__}.MaskEverything"]
        for document_count, is_withheld in ((4, True), (20, False)):
            self.write_file("gold.jsonl", make_trip_rows(document_count))
            evaluate_result = self.assert_succeeds(
                "evaluate", "--dataset", "gold.jsonl", "--models", *models
            )
            flags = ["--measure", "gold.jsonl", "--hold-back", 20, "--output", "leak.json"]
            streaming_result = self.assert_succeeds("streaming", "--model", *models, *flags)
            for output in (evaluate_result.unwrapped_output, streaming_result.unwrapped_output):
                self.assertEqual("too few documents to test" in output, is_withheld)
                self.assertEqual("rules is better than" in output, not is_withheld)
            for test in read_json("leak.json")["comparisons"]:
                self.assertEqual(test["testable"], not is_withheld)
        # The overmasked share of rules, minus that of the other model.
        self.assertLess(test["difference"], -0.9)

    @needs_modules("yaml")
    def test_incomparable_results_do_not_change_the_ranking_of_a_bench(self):
        self.write_file("names.csv", "John,person\n")
        for dataset_names in (["a"], ["a", "b"]):
            for index, name in enumerate(dataset_names):
                self.write_file(f"{name}.jsonl", make_trip_rows(20, start_index=100 * index))
            files = json.dumps([f"{name}.jsonl" for name in dataset_names])
            suites = f"suites: {{mine: {{files: {files}, role: general, language: en}}}}"
            self.write_file("plan.yaml", f"{suites}\nmodels: [rules, 'rules:names.csv']")
            self.assert_succeeds("bench", "plan.yaml", "--output", "board")
            expected = self.load_track("board").get_ranking_entries()
            bench_dataset = self.load_track("board").ranked_datasets[0]
            systems = {name: make_trip_rows(10) for name in ("x", "y", "rules")}
            other_settings = self.save_result("sample", make_trip_rows(10), systems)
            stored = read_json(other_settings)
            stored["dataset"]["name"] = bench_dataset
            stored["dataset"]["info"]["source"] = ner.load_dataset("a.jsonl").info["source"]
            Path(other_settings).write_text(json.dumps(stored, default=str))
            other_data = self.save_result(
                "other", make_trip_rows(9, 500), {"z": make_trip_rows(9, 500)}
            )
            track = self.load_track(other_settings, other_data, "board")
            self.assertEqual(track.get_ranking_entries(), expected)
            self.assertEqual(len(track.unranked_models), 4)
            self.assertIn("differs in documents or gold", track.unranked_models["x"])

    def test_letters_are_exact_when_verdicts_are_not_transitive(self):
        gold = make_trip_rows(60)
        systems = {
            "A": drop_spans(gold, 20),
            "B": drop_spans(gold[::-1], 24)[::-1],
            "C": drop_spans(gold, 28),
        }
        track = self.load_track(self.save_result("a", gold, systems))
        letters = {entry.model: set(entry.groups) for entry in track.get_ranking_entries()}
        shared = [a + b for a, b in combinations("ABC", 2) if letters[a] & letters[b]]
        self.assertEqual(shared, ["AB", "BC"])
