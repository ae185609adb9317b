"""Backward compatibility with the files that released versions wrote."""

import contextlib
import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import ner_demo as ner
from ner_demo.report import load_board
from ner_demo.streaming import Placeholders
from tests import checkpoints
from tests.chat import MockChatServer
from tests.report.test_exploring import read_page_data
from tests.support import (
    ROOT,
    TempDirectoryTestCase,
    needs_models,
    needs_modules,
    read_json,
    read_json_lines,
    to_span_keys,
)


class ReleaseTestCase(TempDirectoryTestCase):
    release = "0.1.0"

    def setUp(self):
        super().setUp()
        shutil.copytree(ROOT / "tests/released" / self.release, "trips")
        self.enterContext(contextlib.chdir("trips"))
        self.addCleanup(sys.modules.pop, "unsure", None)  # Each test has its own copy.


class FirstReleaseTests(ReleaseTestCase):
    def test_a_bundle_equals_its_source_dataset(self):
        self.assertEqual(
            ner.load_dataset("bundle.json").documents, ner.load_dataset("gold.conll").documents
        )

    def test_a_run_is_rescored_under_the_current_protocol(self):
        for name in ("run", "restricted"):
            log_name = f"{name}.pred.jsonl"
            result = self.assert_succeeds(
                "evaluate", "--predictions", log_name, "--output", "new.json"
            )
            old_systems = read_json(f"{name}.json")["systems"]
            new_systems = read_json("new.json")["systems"]
            old_scores = [system["score"] for system in old_systems]
            self.assertEqual([system["score"] for system in new_systems], old_scores)
            self.assertEqual(new_systems[0]["signature"], "v3" + old_systems[0]["signature"][2:])
            # The threshold that protocol 1 applied implicitly is now reported.
            has_threshold = name == "run" and self.release == "0.1.0"
            self.assertEqual("no more than threshold 0.5" in result.unwrapped_output, has_threshold)

    def test_a_run_is_accepted_by_baseline_thresholds_from_and_explain(self):
        arguments = ["evaluate", "--dataset", "gold.conll", "--baseline", "run.json"]
        arguments += ["--predictions", "gold.conll"]
        result = self.assert_succeeds(*arguments, "--models", "rules", "python:unsure.Model")
        self.assertRegex(result.unwrapped_output, r"unsure.Model \+0.\d+ .* earlier protocol")
        is_protocol_1 = self.release == "0.1.0"
        self.assertEqual("unsure.Model +0.1" in result.unwrapped_output, is_protocol_1)
        self.assertEqual("save a new baseline" in result.unwrapped_output, is_protocol_1)
        self.assert_fails("MISSING", *arguments, status=1)
        self.write_file("other.conll", "Anna B-person\nslept O\n")
        flags = [
            "--dataset",
            self.temp_directory / "other.conll",
            "--models",
            "python:unsure.Model",
        ]
        result = self.assert_succeeds("evaluate", *flags, "--thresholds-from", "run.json")
        self.assertIn("frozen on", result.unwrapped_output)
        self.assertEqual(
            list(ner.explain("run.json").systems), ["gold", "rules", "python:unsure.Model"]
        )

    def test_a_board_combines_old_results_and_benches_with_new_results(self):
        flags = ["--dataset", "gold.conll", "--models", "rules+rules", "--output", "new.json"]
        self.assert_succeeds("evaluate", *flags)
        (track,) = load_board(["run.json", "new.json"]).tracks
        self.assertEqual((len(track.ranked_models), track.unranked_models), (4, {}))
        stored_interval = read_json("run.json")["systems"][0]["intervals"]["labels"]["organization"]
        displayed_interval = track.cells["gold", "gold.conll"].result.intervals["labels"][
            "organization"
        ]
        self.assertEqual(stored_interval, [0, 1] if self.release == "0.1.0" else [1, 1])
        self.assertEqual([round(bound, 6) for bound in displayed_interval], [0.025, 1])
        self.assert_succeeds("report", "bench", "run.json", "--output", "board.html")

    @needs_modules("yaml")
    def test_a_bench_reruns_in_its_output_directory(self):
        self.assertIn(
            "0.970", self.assert_succeeds("bench", "plan.yaml", "--output", "bench").stdout
        )

    def test_extracted_records_load_as_predictions(self):
        arguments = ["evaluate", "--dataset", "gold.conll", "--predictions", "extracted.jsonl"]
        self.assertIn("0.9697", self.assert_succeeds(*arguments).stdout)

    def test_each_command_replaces_its_output_from_an_earlier_release(self):
        self.assert_succeeds("evaluate", "--dataset", "gold.conll", "--output", "run.json")
        self.assert_succeeds("analyze", "run.json", "--output", "analysis.json")
        flags = ["--model", "rules", "--measure", "gold.conll", "--output", "leakage.json"]
        self.assert_succeeds("streaming", *flags)

    @needs_modules("openai", "dotenv")
    def test_annotations_load_and_their_paid_replies_are_reused(self):
        self.assertRegex(
            self.assert_succeeds("teacher", "status", "annotations.jsonl").unwrapped_output,
            "left to review 2",
        )
        old_records = read_json_lines("annotations.jsonl")
        Path("annotations.jsonl").unlink()
        arguments = [
            "teacher",
            "--input",
            "texts.txt",
            "--labels",
            "person",
            "location",
            "--allow-paid",
        ]
        # The ledger was written for OpenAI's default endpoint.
        default_endpoint_patch = mock.patch(
            "ner_demo.adapters.llm.transports.get_endpoint_hash", return_value=None
        )
        with MockChatServer() as server, default_endpoint_patch:
            self.assert_succeeds(*arguments, "--output", "annotations.jsonl")
        self.assertEqual(server.requests, [])
        new_records = read_json_lines("annotations.jsonl")
        old_entities = [record["entities"] for record in old_records]
        self.assertEqual([record["entities"] for record in new_records], old_entities)


class SecondReleaseTests(FirstReleaseTests):
    release = "0.2.0"

    def test_placeholders_restore_and_keep_their_numbers(self):
        placeholders = Placeholders.load("placeholders.json")
        self.assertEqual(
            placeholders.restore('[PERSON_1] <[EMAIL_1]> {"phone": "[PHONE_1]"}'),
            'Ravi Menon <ravi@example.org> {"phone": 6175550142}',
        )
        self.assertEqual(placeholders(ner.Span(0, 10, "Ravi Menon", "person")), "[PERSON_1]")
        self.assertEqual(placeholders(ner.Span(0, 7, "Ana Paz", "person")), "[PERSON_2]")

    def test_the_page_shows_runs_slices_and_robustness(self):
        self.assert_succeeds("report", "claims.json", "--output", "board.html")
        (track,) = read_page_data("board.html")["tracks"]
        stored_result = read_json("claims.json")
        slices, robustness = track["datasets"][0]["tables"]
        self.assertEqual(len(slices["rows"]), len(stored_result["slices"]["rows"]))
        self.assertEqual(len(robustness["rows"]), len(stored_result["robustness"]["rows"]))
        self.assertIn("earlier protocol", slices["notes"][0])
        run_counts = {model["name"]: model["runs"] for model in track["models"]}
        self.assertEqual((track["usual"], run_counts), ("recall", {"A": 2, "B": 2, "rules": 1}))

    def test_rescoring_preserves_every_key_of_a_result(self):
        arguments = ["--predictions", "claims.pred.jsonl", "--metric", "recall", "--by", "length"]
        self.assert_succeeds("evaluate", *arguments, "--output", "new.json")
        old_result = read_json("claims.json")
        new_result = read_json("new.json")
        self.assertEqual(new_result["comparisons"][0].keys(), old_result["comparisons"][0].keys())
        self.assertGreaterEqual(
            new_result["slices"]["rows"][1].keys(), old_result["slices"]["rows"][1].keys()
        )
        for old_system, new_system in zip(
            old_result["systems"], new_result["systems"], strict=True
        ):
            self.assertEqual(new_system["score"], old_system["score"])

    @needs_modules("yaml")
    def test_a_bench_reuses_its_records(self):
        self.assertIn(
            "Reused 9 of 9",
            self.assert_succeeds("bench", "plan.yaml", "--output", "bench").unwrapped_output,
        )


@needs_models("gliner", "accelerate", "onnx", "onnxruntime")
class ReleasedModelTests(ReleaseTestCase):
    def test_training_data_still_trains(self):
        arguments = ["finetune", "training", "--model", checkpoints.build_small_encoder()]
        arguments += ["--output", "student", "--epochs", 25, "--batch-size", 4]
        result = self.assert_succeeds(*arguments, "--learning-rate", 5e-5)
        self.assertIn("tested on raw text", result.unwrapped_output)

    def test_a_student_loads_with_its_threshold(self):
        shutil.copytree(checkpoints.build_gliner(), "student")
        shutil.copy("models/training.json", "student")
        expected_threshold = read_json("models/training.json")["chosen"]["threshold"]
        self.assertEqual(ner.load_model("gliner:student").threshold, expected_threshold)

    def test_packages_load(self):
        for kind, precision, threshold in (("classifier", "fp32", None), ("gliner", "int8", 0.5)):
            shutil.copytree(checkpoints.build_onnx_packages(kind) / precision, kind)
            released_manifest = read_json(f"models/{kind}-package.json")
            built_files = read_json(f"{kind}/package.json")["files"]
            self.assertEqual(released_manifest["files"].keys(), built_files.keys())
            manifest = released_manifest | {"files": built_files}
            Path(kind, "package.json").write_text(json.dumps(manifest))
            model = ner.load_model(f"onnx:{kind}")
            spans = model.extract(["Mary took trip 3 to Lima ."], ["location"])
            self.assertEqual(
                (to_span_keys(spans), model.threshold), ([[(20, 24, "location")]], threshold)
            )
