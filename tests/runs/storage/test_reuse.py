"""A stored record is reused only when its key proves that the answer would be the same."""

import json
import os
import shutil
from pathlib import Path
from unittest import mock

import ner_demo as ner
from ner_demo.adapters.errors import RunStoppedError
from ner_demo.adapters.rules import Dictionary
from ner_demo.adapters.settings import LlmOptions
from ner_demo.inference import store
from ner_demo.inference.loading import open_model
from ner_demo.runs import Execution, Scoring, Settings, evaluate
from tests import checkpoints
from tests.chat import MockChatServer, make_entity_completion
from tests.support import (
    ROOT,
    SubstringModel,
    TempDirectoryTestCase,
    make_trip_rows,
    needs_models,
    needs_modules,
    read_json,
    read_json_lines,
    run_cli,
    run_cli_subprocess,
)

#: Its predictions depend on weights.json, so its source code doesn't identify it.
MODEL_SOURCE = """
import json, pathlib
class Model:
    def __init__(self):
        vars(self).update(json.loads(pathlib.Path("weights.json").read_text()))
    def extract(self, texts, labels):
        if any(" 5 " in text for text in texts) and pathlib.Path("interrupt").exists():
            raise KeyboardInterrupt
        ends = [text.index(" ") + self.end_shift for text in texts]
        return [[{"start": 0, "end": end, "label": "person"}] for end in ends]
"""
MODEL_NAME = "python:weighted.Model"


@needs_modules("yaml")
class CustomModelReuseTest(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        self.write_file("gold.jsonl", make_trip_rows(6))
        self.write_file("weighted.py", MODEL_SOURCE)
        self.write_file(
            "plan.yaml", f"suites: {{custom: {{files: gold.jsonl}}}}\nmodels: ['{MODEL_NAME}']"
        )

    def write_weights(self, **weights):
        self.write_file("weights.json", json.dumps(weights))

    def run_bench(self, *flags):
        """Run the plan, and return its precision and the command's output."""
        output = self.assert_succeeds(
            "bench", "plan.yaml", "--output", "out", *flags
        ).unwrapped_output
        cell_file = read_json("out/bench.json")["cells"][0]["file"]
        return read_json(f"out/{cell_file}")["systems"][0]["score"]["micro"]["precision"], output

    def test_bench_reruns_unidentified_model_unless_resume_is_set(self):
        self.write_weights(end_shift=0)
        self.assertEqual(self.run_bench()[0], 1)
        self.write_weights(end_shift=-1)
        for flags, precision, reused_count in ((["--resume"], 1, 6), ([], 0, 0)):
            actual_precision, output = self.run_bench(*flags)
            self.assertEqual(actual_precision, precision)
            self.assertIn(f"Reused {reused_count} of 6 records", output)

    def test_version_attribute_identifies_model(self):
        for end_shift, version, precision in ((0, 1, 1), (-1, 1, 1), (-1, 2, 0)):
            self.write_weights(end_shift=end_shift, version=version)
            self.assertEqual(self.run_bench()[0], precision)

    def test_interrupted_evaluation_restarts_unless_resume_is_set(self):
        job = ["evaluate", "--dataset", "gold.jsonl", "--models", MODEL_NAME, "--warmups", 0]
        for flags, correct_count, expected_message in (
            ([], 0, "use --resume"),
            (["--resume"], 5, "Reused 5 records"),
        ):
            self.write_weights(end_shift=0)
            interrupt_flag = self.write_file("interrupt", "")
            self.assertEqual(run_cli(*job, "--output", f"{correct_count}.json").status, 130)
            interrupt_flag.unlink()
            self.write_weights(end_shift=-1)
            result = self.assert_succeeds(*job, "--output", f"{correct_count}.json", *flags)
            self.assertIn(expected_message, result.unwrapped_output)
            micro = read_json(f"{correct_count}.json")["systems"][0]["score"]["micro"]
            self.assertAlmostEqual(micro["precision"], correct_count / 6)

    def test_extract_requires_resume_or_fresh_for_existing_output(self):
        job = ["extract", "--model", MODEL_NAME, "--labels", "person", "gold.jsonl"]
        job += ["--output", "out.jsonl"]
        self.write_weights(end_shift=0)
        self.assertIn("0 of them reused", self.assert_succeeds(*job).unwrapped_output)
        self.write_weights(end_shift=-1)
        self.assert_fails("use --resume.*--fresh starts again", *job)
        for flag, first_mention in (("--resume", "John"), ("--fresh", "Joh")):
            self.assert_succeeds(*job, flag)
            self.assertEqual(read_json_lines("out.jsonl")[0]["entities"][0]["text"], first_mention)


@needs_modules("yaml", "openai", "dotenv")
class LlmReuseTest(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        self.write_file("gold.jsonl", make_trip_rows(3))

    def test_self_hosted_model_is_not_identified_by_name(self):
        server = self.enterContext(MockChatServer())
        suites = "suites: {custom: {files: gold.jsonl}}"
        settings = f"settings: {{self-hosted: '{server.url}'}}"
        self.write_file("plan.yaml", f"{suites}\nmodels: [llm]\n{settings}")
        job = ["bench", "plan.yaml", "--output", "out"]
        self.assertIn("1.000", self.assert_succeeds(*job).stdout)
        server.reply_callback = lambda *_: make_entity_completion()
        self.assertIn("1.000", self.assert_succeeds(*job, "--resume").stdout)
        self.assertNotIn("1.000", self.assert_succeeds(*job).stdout)

    def test_env_file_endpoint_and_window_size_change_key(self):
        def compute_key(url, **options):
            self.write_file(".env", f"OPENAI_BASE_URL={url}")
            model = open_model("llm", Settings(windows=True, llm=LlmOptions(**options)))
            return model.compute_run_key(model.create_request(["person"]), 1)

        self.enterContext(mock.patch.dict(os.environ)).pop("OPENAI_BASE_URL", None)
        self.assertEqual(compute_key("a"), compute_key("a"))
        keys = {compute_key("a"), compute_key("b"), compute_key("a", context_size=9000)}
        self.assertEqual(len(keys), 3)

    def test_teacher_reports_records_kept_from_another_model(self):
        job = ["teacher", "--input", "gold.jsonl", "--labels", "person", "--output", "t.jsonl"]
        self.assert_succeeds(*job, "--model", "rules")
        self.assertNotIn(
            "came from", self.assert_succeeds(*job, "--model", "rules").unwrapped_output
        )
        output = self.assert_succeeds(*job, "--model", "rules+rules").unwrapped_output
        self.assertIn("3 of the kept records came from rules,", output)

    def test_rejected_fresh_run_preserves_existing_output(self):
        job = ["extract", "gold.jsonl", "--labels", "person", "--output", "out.jsonl"]
        self.assert_succeeds(*job, "--model", "rules")
        original_content = Path("out.jsonl").read_bytes()
        self.assert_fails("costs money", *job, "--model", "llm", "--fresh")
        self.assert_fails("python:absent", *job, "--model", "python:absent.Model", "--fresh")
        self.assertEqual(Path("out.jsonl").read_bytes(), original_content)


class RecordKeyTest(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        self.gold = ner.load_dataset(self.write_file("gold.jsonl", make_trip_rows(4)))

    def count_reused(self, model="rules", gold=None, **options):
        result = evaluate(gold or self.gold, [model], output="out.json", reuse="all", **options)
        return result.to_dict()["systems"][0]["timing"]["reused"]

    def assert_key_changes(self, change_and_rerun, model="rules"):
        """Assert that a rerun reuses all records, and that `change_and_rerun` reuses none."""
        self.count_reused(model)
        self.assertEqual(self.count_reused(model), 4)
        self.assertEqual(change_and_rerun(), 0)

    def test_settings_that_affect_predictions_change_key(self):
        for options in (
            {"settings": Settings(nested=True)},
            {"settings": Settings(threshold=0.3)},
            {"settings": Settings(windows=True)},
            {"settings": Settings(optimize=False)},
            {"scoring": Scoring(labels=["person"])},
            {"scoring": Scoring(label_map={"organization": "person"})},
            {"execution": Execution(batch_size=2)},
        ):
            with self.subTest(options):
                self.assert_key_changes(lambda options=options: self.count_reused(**options))

    def test_backend_and_pipe_versions_change_key(self):
        newer_backend = Dictionary.backend._replace(version=Dictionary.backend.version + 1)
        for patch in (
            mock.patch.object(Dictionary, "backend", newer_backend),
            mock.patch("ner_demo.inference.store.PIPE_VERSION", store.PIPE_VERSION + 1),
        ):
            self.assert_key_changes(patch(lambda: self.count_reused()))

    def test_dictionary_content_changes_key(self):
        def edit_and_rerun():
            self.write_file("names.tsv", "Paris\tlocation\n")
            return self.count_reused("rules:names.tsv")

        self.write_file("names.tsv", "Lima\tlocation\n")
        self.assert_key_changes(edit_and_rerun, "rules:names.tsv")

    def test_only_changed_text_is_rerun(self):
        self.count_reused()
        rows = [*make_trip_rows(3), make_trip_rows(1, 9)[0] | {"document_id": "3"}]
        edited_gold = ner.load_dataset(self.write_file("gold.jsonl", rows))
        self.assertEqual(self.count_reused(gold=edited_gold), 3)

    def test_two_instances_of_one_class_have_separate_records(self):
        models = [SubstringModel(location="Lima"), SubstringModel(location="Paris", person="John")]
        first, second = (
            evaluate(self.gold, models, output="out.json", reuse="all", resume=True).to_dict()
            for _ in range(2)
        )
        first_scores = [system["score"] for system in first["systems"]]
        second_scores = [system["score"] for system in second["systems"]]
        self.assertEqual(first_scores, second_scores)
        self.assertEqual([system["timing"]["reused"] for system in second["systems"]], [4, 4])

    def test_stopped_run_keeps_log_only_if_it_has_new_records(self):
        class QuotaLimitedModel(SubstringModel):
            version = 1

            def extract(self, texts, labels):
                if len(self.calls) == self.max_call_count:
                    raise RunStoppedError("The quota is used up.")
                return super().extract(texts, labels)

        model = QuotaLimitedModel(location="Lima")
        execution = Execution(warmups=0)
        for max_call_count, has_log in ((0, False), (3, True)):
            model.max_call_count = max_call_count
            self.assertRaises(ner.InputError, self.count_reused, model, execution=execution)
            self.assertEqual(Path("out.pred.jsonl").exists(), has_log)
        model.max_call_count = None
        self.assertEqual(self.count_reused(model, execution=execution), 3)

    def test_source_comment_does_not_change_key(self):
        job = ["extract", "--model", "rules", "gold.jsonl", "--output", "out.jsonl"]
        self.assert_succeeds(*job)
        shutil.copytree(ROOT / "ner_demo", "edited/ner_demo")
        for path in Path("edited").rglob("*.py"):
            path.write_bytes(path.read_bytes() + b"# A comment.\n")
        self.assertIn(
            "4 of them reused",
            run_cli_subprocess(*job, env={"PYTHONPATH": "edited"}).unwrapped_output,
        )

    @needs_models("torch", "transformers")
    def test_checkpoint_weights_and_torch_version_change_key(self):
        def retrain_and_rerun():
            checkpoints.save_constant_tagger(["O", "B-PER"], "O")
            return self.count_reused("hf:tagger")

        def upgrade_and_rerun():
            versions = store.get_library_versions(["torch", "transformers", "tokenizers"])
            versions["torch"] = "9"
            with mock.patch.object(store, "_get_version", versions.get):
                return self.count_reused("hf:tagger")

        checkpoints.save_constant_tagger(["O", "B-PER"], "B-PER")
        self.assert_key_changes(retrain_and_rerun, "hf:tagger")
        self.assert_key_changes(upgrade_and_rerun, "hf:tagger")
