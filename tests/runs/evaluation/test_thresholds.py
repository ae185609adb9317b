"""Thresholds are always reported, and a development threshold applies only to its model."""

import sys

import ner_demo as ner
from ner_demo.runs import Settings, evaluate
from tests.support import (
    TempDirectoryTestCase,
    make_document_row,
    make_trip_rows,
    read_json,
    to_span_keys,
)

MODEL_SOURCE = """
class LowConfidenceModel:
    def extract(self, texts, labels):
        '''Return a true positive for the first word, and a false positive for "took".'''
        return [
            [
                {"start": 0, "end": (end := text.index(" ")), "label": "person", "score": 0.4},
                {"start": end + 1, "end": end + 5, "label": "person", "score": 0.2},
            ]
            for text in texts
        ]
"""


def add_scores(row, score):
    return row | {"entities": [span | {"score": score} for span in row["entities"]]}


class ModelThresholdTest(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        self.write_file("custom.py", MODEL_SOURCE)
        self.addCleanup(sys.modules.pop, "custom", None)

    def build_job(self, name, first_id, *flags):
        gold = self.write_file(f"{name}.jsonl", make_trip_rows(6, first_id))
        job = ["evaluate", "--dataset", gold, "--labels", "person", "--output", f"{name}.json"]
        return [*job, "--models", "python:custom.LowConfidenceModel", *flags]

    def read_tp_and_fp(self, name="test"):
        micro = read_json(f"{name}.json")["systems"][0]["score"]["micro"]
        return micro["tp"], micro["fp"]

    def test_custom_model_has_no_default_threshold(self):
        self.assertNotIn("threshold", self.assert_succeeds(*self.build_job("test", 0)).stdout)
        self.assertEqual(self.read_tp_and_fp(), (6, 6))

    def test_threshold_is_exclusive_and_reported(self):
        result = self.assert_succeeds(*self.build_job("test", 0, "--threshold", 0.2))
        self.assertRegex(result.unwrapped_output, r"coverage threshold .* 100% 0.2 ")
        self.assertIn("6 spans scored no more than threshold 0.2", result.unwrapped_output)
        self.assertEqual(self.read_tp_and_fp(), (6, 0))
        self.assert_succeeds("report", "test.json", "--output", "board.md")
        self.assertIn(
            "scored at threshold 0.2", (self.temp_directory / "board.md").read_text("utf-8")
        )

    def test_threshold_applies_to_saved_predictions(self):
        self.assert_succeeds(*self.build_job("test", 0))
        job = ["evaluate", "--predictions", "test.pred.jsonl", "--output", "again.json"]
        self.assertIn(
            "threshold 0.3", self.assert_succeeds(*job, "--threshold", 0.3).unwrapped_output
        )
        self.assertEqual(self.read_tp_and_fp("again"), (6, 0))

    def test_label_without_threshold_uses_model_default(self):
        for threshold, span_count in (({"location": 0.9}, 2), ({"person": 0.3}, 1)):
            model = ner.load_model("python:custom.LowConfidenceModel", threshold=threshold)
            self.assertEqual(
                len(to_span_keys(model.extract(["Mary took"], ["person"]))[0]), span_count
            )

    def test_dev_threshold_applies_to_model(self):
        self.assert_succeeds(*self.build_job("dev", 50))
        result = self.assert_succeeds(*self.build_job("test", 0, "--thresholds-from", "dev.json"))
        self.assertIn("Used threshold 0.39, frozen on dev.jsonl", result.unwrapped_output)
        self.assertEqual(self.read_tp_and_fp(), (6, 0))

    def test_dev_threshold_rejects_different_model_with_same_name(self):
        self.assert_succeeds(*self.build_job("dev", 50))
        job = self.build_job("test", 0, "--thresholds-from", "dev.json")
        self.assert_fails("isn't the system that is being tested.*nested", *job, "--nested")
        self.write_file("custom.py", MODEL_SOURCE.replace("0.4", "0.15"))
        del sys.modules["custom"]
        self.assert_fails("isn't the system that is being tested", *job)
        self.assert_succeeds(*self.build_job("test", 0))
        saved_job = [
            "evaluate",
            "--predictions",
            "test.pred.jsonl",
            "--thresholds-from",
            "dev.json",
        ]
        self.assert_fails("isn't the system that is being tested", *saved_job)

    def test_union_members_keep_their_default_thresholds(self):
        gold = ner.load_dataset(self.write_file("a.jsonl", make_trip_rows(2)))
        name = "python:custom.LowConfidenceModel+rules"
        for threshold, precision in ((None, 2 / 3), (0.3, 1)):
            result = evaluate(gold, [name], settings=Settings(threshold=threshold))
            self.assertEqual(result.scores[name].headline.precision, precision)


class SavedPredictionThresholdTest(TempDirectoryTestCase):
    def write_split(self, name, rows, correct_score, incorrect_score):
        """Write gold, and predictions with one false positive in each row. Return the job."""
        self.write_file(f"{name}.jsonl", rows)
        predicted_rows = []
        for row in rows:
            spans = add_scores(row, correct_score)["entities"]
            spans += make_document_row(0, row["text"], ("trip", "person", incorrect_score))[
                "entities"
            ]
            predicted_rows.append(row | {"entities": spans})
        self.write_file(f"{name}/system.jsonl", predicted_rows)
        job = f"evaluate --dataset {name}.jsonl --predictions {name}/system.jsonl".split()
        return [*job, "--output", f"{name}.json"]

    def test_dev_threshold_excludes_texts_shared_with_test_data(self):
        dev_job = self.write_split("dev", make_trip_rows(8), 0.9, 0.7)
        shared_rows = make_trip_rows(30, 100)
        shared_predictions = [add_scores(row, 0.2) for row in shared_rows]
        for path, rows in (("dev.jsonl", shared_rows), ("dev/system.jsonl", shared_predictions)):
            extra_lines = self.write_file("extra.jsonl", rows).read_text()
            self.write_file(path, (self.temp_directory / path).read_text() + extra_lines)
        self.assert_succeeds(*dev_job)
        test_job = self.write_split("test", shared_rows, 0.8, 0.6)
        for flags in ([], ["--per-label"]):
            result = self.assert_succeeds(*test_job, "--thresholds-from", "dev.pred.jsonl", *flags)
            self.assertRegex(
                result.unwrapped_output, r"0\.7, frozen on dev.jsonl, leaving out 30 texts"
            )
            self.assertEqual(read_json("test.json")["systems"][0]["score"]["headline"]["f1"], 1)
        self.assert_fails("nothing is left", *test_job[:-2], "--thresholds-from", "test.json")
