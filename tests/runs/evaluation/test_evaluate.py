"""The `evaluate` command."""

import sys

from tests.support import (
    DATA_DIRECTORY,
    TempDirectoryTestCase,
    make_document_row,
    make_trip_rows,
    needs_data,
    read_json,
    read_json_lines,
    read_prediction_records,
    run_cli_subprocess,
)

MODEL_SOURCE = """
import pathlib
class FlakyModel:
    version = 1
    def extract(self, texts, labels):
        with open("calls.txt", "a") as log:
            log.writelines(text + "\\n" for text in texts)
        print("model output")
        if any(" 2 " in text for text in texts) and pathlib.Path("broken").exists():
            raise RuntimeError("boom")
        if any(" 3 " in text for text in texts) and pathlib.Path("interrupt").exists():
            raise KeyboardInterrupt
        return [[{"start": 0, "end": text.index(" "), "label": "person"}] for text in texts]
"""


class EvaluateTest(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        self.write_file("gold.jsonl", make_trip_rows(6))
        self.write_file("custom.py", MODEL_SOURCE)
        self.addCleanup(sys.modules.pop, "custom", None)
        self.job = ["evaluate", "--dataset", "gold.jsonl", "--output", "out.json"]
        self.custom_model_job = [*self.job, "--models", "python:custom.FlakyModel", "--warmups", 0]

    def pop_called_ids(self):
        """Return the IDs of the documents that the model was called on, and clear them."""
        path = self.temp_directory / "calls.txt"
        document_ids = [int(line.split()[3]) for line in path.read_text().splitlines()]
        path.unlink()
        return document_ids

    def test_default_command_reports_smoke_check(self):
        self.assertIn("smoke check", self.assert_succeeds("evaluate").unwrapped_output)

    def test_result_file_has_public_fields(self):
        self.write_file(
            "half.jsonl", [row | {"entities": row["entities"][:1]} for row in make_trip_rows(6)]
        )
        flags = ["--predictions", "half.jsonl", "--models", "rules", "--repeats", 2]
        self.assert_succeeds(*self.job, *flags)
        result = read_json("out.json")
        half, rules = result["systems"]
        self.assertEqual((result["version"], half["name"], rules["name"]), (1, "half", "rules"))
        self.assertEqual((half["score"]["headline"]["recall"], rules["interval"][1]), (0.5, 1))
        self.assertLessEqual(rules["timing"]["p50_ms"], rules["timing"]["p95_ms"])
        self.assertEqual(rules["score"]["repetitions"]["count"], 2)
        self.assertAlmostEqual(result["comparisons"][0]["difference"], -1 / 3)
        self.assertEqual(len(read_prediction_records("out.pred.jsonl")), 18)

    def test_log_can_be_rescored_without_dataset(self):
        self.assert_succeeds(*self.custom_model_job)
        self.assert_succeeds(
            "evaluate", "--predictions", "out.pred.jsonl", "--output", "again.json"
        )
        before, after = (read_json(name)["systems"][0] for name in ("out.json", "again.json"))
        self.assertEqual(
            (before["score"], before["signature"]), (after["score"], after["signature"])
        )

    def test_damaged_system_line_error_gives_line_number(self):
        self.assert_succeeds(*self.job)
        lines = read_json_lines("out.pred.jsonl")
        for field in ({"repairs": " "}, {"timing": {"warmup_errors": 1}}, {"usage": {"cost": 1}}):
            damaged_lines = [line | field if line["kind"] == "system" else line for line in lines]
            path = self.write_file("bad.pred.jsonl", damaged_lines)
            self.assert_fails(
                r"bad.pred.jsonl:8: this line is damaged", "evaluate", "--predictions", path
            )

    def test_batch_failure_affects_one_document_and_only_it_is_retried(self):
        failure_flag = self.write_file("broken", "")
        result = self.assert_fails(
            "document 2: RuntimeError: boom",
            *self.custom_model_job,
            "--batch-size",
            "auto",
            status=1,
        )
        self.assertNotIn("model output", result.stdout)
        system = read_json("out.json")["systems"][0]
        self.assertEqual((system["score"]["headline"], system["timing"]["p50_ms"]), (None, None))
        self.assertAlmostEqual(system["score"]["coverage"], 5 / 6)
        self.pop_called_ids()
        failure_flag.unlink()
        self.assert_succeeds(*self.custom_model_job, "--batch-size", "auto")
        self.assertEqual(self.pop_called_ids(), [2])

    def test_interrupted_run_resumes_and_finished_run_is_repeated(self):
        interrupt_flag = self.write_file("interrupt", "")
        self.assert_fails("finished work isn't done again", *self.custom_model_job, status=130)
        self.pop_called_ids()
        interrupt_flag.unlink()
        self.assert_succeeds(*self.custom_model_job)
        self.assertEqual(self.pop_called_ids(), [3, 4, 5])
        self.assertEqual(len(read_prediction_records("out.pred.jsonl")), 6)
        self.assert_succeeds(*self.custom_model_job)
        self.assertEqual(len(self.pop_called_ids()), 6)

    def test_load_failure_writes_one_record_per_document(self):
        self.assert_fails(
            "failed to load", *self.job, "--models", "python:absent.Model", "rules", status=1
        )
        statuses = [line["status"] for line in read_prediction_records("out.pred.jsonl")]
        self.assertEqual(statuses, ["error"] * 6 + ["ok"] * 6)

    def test_load_failure_on_rerun_preserves_earlier_records(self):
        failure_flag = self.write_file("broken", "")
        self.assert_fails("boom", *self.custom_model_job, status=1)
        self.assert_fails("failed to load", *self.job, "--models", "python:absent.Model", status=1)
        self.pop_called_ids()
        failure_flag.unlink()
        self.assert_succeeds(*self.custom_model_job)
        self.assertEqual(self.pop_called_ids(), [2])

    def test_unknown_labels_are_rejected_until_mapped(self):
        self.write_file(
            "system.jsonl", [make_document_row(0, make_trip_rows(1)[0]["text"], ("John", "PER"))]
        )
        job = [*self.job, "--predictions", "system.jsonl", "--limit", 1]
        self.assert_fails("--label-map PER=person", *job)
        self.assert_succeeds(*job, "--label-map", "PER=person", "--labels", "person")
        self.assertEqual(read_json("out.json")["systems"][0]["score"]["headline"]["f1"], 1)

    def test_invalid_arguments_give_error_messages(self):
        job = ["evaluate", "--dataset", "gold.jsonl", "--output", "gold.jsonl"]
        self.assert_fails("would replace an input", *job)
        self.assert_fails("from 0 to 1", *self.job, "--threshold", 5)
        self.assert_fails('Did you mean "gold.jsonl"', "evaluate", "--dataset", "gold.json")

    def test_output_works_in_ascii_locale_and_has_no_escape_codes(self):
        self.write_file("gold.jsonl", [make_document_row(1, "成都", ("成都", "地名\x1b[31m"))])
        flags = ["--predictions", "gold.jsonl"]
        ascii_environment = {"PYTHONIOENCODING": "ascii", "LC_ALL": "C", "PYTHONUTF8": "0"}
        result = run_cli_subprocess(*self.job, *flags, env=ascii_environment)
        self.assertEqual(result.status, 0, result.stderr)
        self.assertNotIn("\x1b", result.stdout)

    @needs_data
    def test_wnut_winner_is_not_significantly_better_than_next_four(self):
        directory = DATA_DIRECTORY / "general" / "wnut17"
        submission_paths = sorted((directory / "submissions").iterdir())
        job = ["evaluate", "--dataset", directory / "emerging.test.annotated"]
        result = self.assert_succeeds(
            *job, "--predictions", *submission_paths, "--output", "wnut.json"
        )
        self.assertIn(
            "can't be told from spinningbytes, sjtu_adapt, arcada or flytxt",
            result.unwrapped_output,
        )
        self.assert_succeeds("report", "wnut.json", "--output", "wnut.md")
        self.assertRegex(
            (self.temp_directory / "wnut.md").read_text("utf-8"), r"drexel\\_cci \| \w \| 7.00"
        )
