"""Mistake kinds, threshold sweeps and mean ranks, checked against reference computations."""

import random
import unittest
from statistics import fmean, quantiles

import ner_demo as ner
from tests.scoring.spans import rank_scores
from tests.support import TempDirectoryTestCase, make_document_row, make_trip_rows, read_json


def generate_keys(generator, count):
    starts = [generator.randrange(20) for _ in range(count)]
    return [(start, start + generator.randint(1, 5), generator.choice("AB")) for start in starts]


def convert_keys_to_spans(keys):
    return [{"start": start, "end": end, "label": label} for start, end, label in keys]


def generate_gold_and_predictions(generator, document_count=6):
    gold = []
    predictions = []
    for index in range(document_count):
        gold_keys = sorted(set(generate_keys(generator, generator.randrange(6))))
        predicted_keys = [key for key in gold_keys if generator.random() < 0.5]
        predicted_keys += generate_keys(generator, generator.randrange(5))
        gold_spans = convert_keys_to_spans(gold_keys)
        predicted_spans = [
            span | {"score": round(generator.random(), 2)}
            for span in convert_keys_to_spans(predicted_keys)
        ]
        gold.append({"document_id": str(index), "text": f"{index:x<30}", "entities": gold_spans})
        predictions.append({"document_id": str(index), "entities": predicted_spans})
    return gold, predictions


def diagnose_system(gold, predictions, **options):
    return ner.explain(gold, {"system": predictions}, **options).to_dict()["systems"]["system"]


def filter_by_score(spans, threshold):
    return [span for span in spans if span["score"] > threshold]


def clear_entities(rows, indices):
    return [row | {"entities": []} if index in indices else row for index, row in enumerate(rows)]


def score_random_systems(generator, **recall_by_system):
    """Score systems that each predict every gold span with the given probability."""
    gold = make_trip_rows(40)
    scores = {}
    for name, recall in recall_by_system.items():
        predictions = []
        for row in gold:
            predictions.append([span for span in row["entities"] if generator.random() < recall])
        scores[name] = ner.score(gold, predictions)
    return scores


def resample_rank(generator, scores, system_name):
    """Return the rank of `system_name` by strict F1 on one bootstrap sample of the documents."""
    indices = generator.choices(range(40), k=40)
    f1_by_system = {}
    for name, score in scores.items():
        units = score.get_unit_vectors("strict")
        numerator = sum(units[index][0] for index in indices)
        denominator = sum(units[index][1] for index in indices)
        f1_by_system[name] = numerator / denominator
    system_f1 = f1_by_system[system_name]
    better_count = sum(f1 > system_f1 for f1 in f1_by_system.values())
    tie_count = sum(f1 == system_f1 for f1 in f1_by_system.values())
    return better_count + (tie_count + 1) / 2


class MistakeKindTests(unittest.TestCase):
    def test_kind_counts_add_up_to_the_scorer_counts(self):
        generator = random.Random(0)
        for _ in range(300):
            gold, predictions = generate_gold_and_predictions(generator)
            score = ner.score(gold, predictions).to_dict()
            diagnosis = diagnose_system(gold, predictions)
            kinds = diagnosis["kinds"]
            partial = score["schemes"]["partial"]
            self.assertEqual(kinds["exact"], score["micro"]["tp"])
            self.assertEqual(kinds["exact"] + kinds["wrong type"], partial["correct"])
            self.assertEqual(kinds["boundary off"] + kinds["both"], partial["partial"])
            self.assertEqual(kinds["missed"], partial["missed"])
            self.assertEqual(
                kinds["spurious"] + kinds["surplus"] + kinds["unplaceable"], partial["spurious"]
            )
            for label, metrics in score["labels"].items():
                self.assertEqual(sum(diagnosis["confusion"][label].values()), metrics["support"])

    def test_same_title_included_in_different_names_is_one_pattern(self):
        gold = []
        predictions = []
        for index, name in enumerate(("Ana", "Bo")):
            text = f"we met Dr. {name} today"
            gold.append(make_document_row(index, text, (name, "PER")))
            predictions.append(make_document_row(index, text, (f"Dr. {name}", "PER")))
        diagnosis = diagnose_system(gold, predictions)
        (pattern,) = diagnosis["commonest"]
        self.assertEqual(pattern["count"], 2)
        self.assertEqual(pattern["predicted"], "we met [Dr. Ana](PER) today")
        self.assertIn('swept in "dr." at the start', pattern["pattern"])
        self.assertEqual(diagnosis["partial_minus_strict"], 0.5)
        self.assertIn("starts or ends", diagnosis["advice"])

    def test_recall_is_grouped_by_length_and_by_novelty(self):
        gold = [make_document_row(1, "Lima and New York", ("Lima", "LOC"), ("New York", "LOC"))]
        train = [ner.Document("t", "LIMA", (ner.Span(0, 4, "LIMA", "LOC"),))]
        recall = diagnose_system(gold, [gold[0]["entities"][:1]], train=train)["recall"]
        self.assertEqual(
            {group: metrics["recall"] for group, metrics in recall.items()},
            {"1 word": 1, "2 words": 0, "seen in training": 1, "unseen in training": 0},
        )


class ThresholdSweepTests(unittest.TestCase):
    def test_each_curve_point_equals_the_score_at_that_threshold(self):
        generator = random.Random(1)
        for _ in range(30):
            gold, predictions = generate_gold_and_predictions(generator)
            sweep = diagnose_system(gold, predictions)["thresholds"]
            for index, threshold in list(enumerate(sweep["grid"]))[::7]:
                filtered = [filter_by_score(row["entities"], threshold) for row in predictions]
                score = ner.score(gold, filtered)
                self.assertAlmostEqual(sweep["overall"]["f1"][index], score.micro().f1)
                self.assertAlmostEqual(
                    sweep["labels"]["A"]["precision"][index], score.label("A").precision
                )

    def test_cross_fitting_removes_selection_bias_on_random_scores(self):
        generator = random.Random(2)
        biases = []
        for _ in range(30):
            gold, predictions = generate_gold_and_predictions(generator, document_count=15)
            sweep = diagnose_system(gold, predictions)["thresholds"]
            biases.append(max(sweep["overall"]["f1"]) - sweep["cross_fitted_f1"])
        self.assertGreater(fmean(biases), 0.015)

    def test_calibration_error_is_mean_score_minus_precision(self):
        gold = make_trip_rows(10)
        predictions = []
        for index, row in enumerate(gold):
            mention = "trip" if index % 2 else row["text"].split()[0]
            predictions.append(make_document_row(index, row["text"], (mention, "person", 0.9)))
        sweep = diagnose_system(gold, predictions)["thresholds"]
        self.assertAlmostEqual(sweep["calibration_error"], 0.4)


class AnalyzeCommandTests(TempDirectoryTestCase):
    def test_reports_fixed_spans_broken_spans_and_likely_gold_errors(self):
        correct_rows = make_trip_rows(20)
        incomplete_row = correct_rows[0] | {"entities": correct_rows[0]["entities"][:1]}
        self.write_file("gold.jsonl", [incomplete_row, *correct_rows[1:]])
        self.write_file("a.jsonl", clear_entities(correct_rows, {1, 2, 3}))
        self.write_file("b.jsonl", clear_entities(correct_rows, {4}))
        inputs = ["--dataset", "gold.jsonl", "--predictions", "a.jsonl", "b.jsonl"]
        self.assert_succeeds("evaluate", *inputs, "--output", "run.json")
        result = self.assert_succeeds("analyze", "run.pred.jsonl", "--output", "analysis.json")
        analysis = read_json("analysis.json")
        changes = analysis["changes"][0]
        self.assertEqual((changes["fixed"], changes["broke"], changes["real"]), (6, 2, False))
        self.assertGreater(changes["documents_needed"], 60)
        self.assertEqual(
            [(error["document_id"], error["label"]) for error in analysis["likely_gold_errors"]],
            [("0", "location")],
        )
        self.assertIn("1 likely gold error", result.stdout)
        self.assert_fails(
            "would replace an input", "analyze", "run.pred.jsonl", "--output", "run.json"
        )


class MeanRankTests(unittest.TestCase):
    def test_tied_systems_share_a_rank_and_a_group(self):
        generator = random.Random(0)
        datasets = [score_random_systems(generator, weak=0.3, a=1, b=1) for _ in range(3)]
        entries = rank_scores(datasets)
        self.assertEqual(
            [(entry.model, entry.mean_rank, entry.interval, entry.groups) for entry in entries],
            [
                ("a", 1.5, (1, 2), ["a"]),
                ("b", 1.5, (1, 2), ["a"]),
                ("weak", 3, (3, 3), ["b"]),
            ],
        )

    def test_rank_interval_contains_the_percentile_bootstrap_interval(self):
        generator = random.Random(3)
        datasets = [score_random_systems(generator, a=0.8, b=0.75, c=0.7) for _ in range(8)]
        mean_ranks = []
        for _ in range(600):
            mean_ranks.append(fmean(resample_rank(generator, scores, "a") for scores in datasets))
        low, *_, high = quantiles(mean_ranks, n=40)
        (entry,) = [entry for entry in rank_scores(datasets) if entry.model == "a"]
        self.assertLessEqual(entry.interval[0], low)
        self.assertGreaterEqual(entry.interval[1], high)
