"""Recovery, or a clear error, after kills, truncated lines, full disks and concurrent writers."""

import errno
import json
import os
import random
import subprocess
import sys
import time
import unittest
from pathlib import Path
from unittest import mock

from ner_demo.io.log import Log, lock_output
from tests.chat import MockChatServer
from tests.support import (
    TempDirectoryTestCase,
    build_command_line,
    build_environment,
    make_trip_rows,
    needs_modules,
    read_json,
    read_json_lines,
    read_prediction_records,
    run_cli_subprocess,
)

#: The model appends one byte to calls.txt for each text, so that a test can follow its progress.
SLOW_MODEL_SOURCE = """
import time, ner_demo
class Slow:
    version = 1
    rules = ner_demo.load_model("rules")
    def extract(self, texts, labels):
        time.sleep(0.002)
        with open("calls.txt", "a") as log:
            log.write("." * len(texts))
        return self.rules.extract(texts, labels)
"""
DOCUMENT_COUNT = 400
MODEL_NAME = "python:slow.Slow"
needs_posix = unittest.skipIf(sys.platform == "win32", "needs POSIX")


def read_first_score(result_file):
    return read_json(result_file)["systems"][0]["score"]


def read_logged_entities(result_file):
    records = read_prediction_records(str(result_file).replace(".json", ".pred.jsonl"))
    return sorted((record["document_id"], record["entities"]) for record in records)


class KillRecoveryTest(TempDirectoryTestCase):
    """Kills the commands fifty times in all, at seeded random points."""

    def setUp(self):
        super().setUp()
        self.write_file("gold.jsonl", make_trip_rows(DOCUMENT_COUNT))
        self.write_file("slow.py", SLOW_MODEL_SOURCE)
        self.calls_path = self.write_file("calls.txt", "")

    def count_model_calls(self):
        return self.calls_path.stat().st_size

    def run_with_kills(self, build_job, kill_count, count_calls=None):
        """Run a job once to the output `reference`, and with kills to the output `killed`.

        Return the number of model calls that the second output took.
        """
        count_calls = count_calls or self.count_model_calls
        generator = random.Random(kill_count)
        self.assertEqual(run_cli_subprocess(*build_job("reference")).status, 0)
        initial_call_count = count_calls()
        for _ in range(kill_count):
            kill_at_count = count_calls() + generator.randint(1, DOCUMENT_COUNT // kill_count - 8)
            with subprocess.Popen(
                build_command_line(*build_job("killed")),
                env=build_environment(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            ) as process:
                while count_calls() < kill_at_count and process.poll() is None:
                    time.sleep(0.001)
                time.sleep(generator.random() * 0.004)
                process.kill()
        result = run_cli_subprocess(*build_job("killed"))
        self.assertEqual(result.status, 0, result.stderr)
        return count_calls() - initial_call_count

    def assert_same_run(self, reference_path, killed_path):
        self.assertEqual(read_first_score(reference_path), read_first_score(killed_path))
        self.assertEqual(read_logged_entities(reference_path), read_logged_entities(killed_path))

    def test_evaluate_resumes_after_kills(self):
        job = ["evaluate", "--dataset", "gold.jsonl", "--models", MODEL_NAME, "--warmups", 0]
        call_count = self.run_with_kills(lambda name: [*job, "--output", f"{name}.json"], 14)
        self.assert_same_run("reference.json", "killed.json")
        self.assertLessEqual(call_count, DOCUMENT_COUNT + 14)

    @needs_modules("yaml")
    def test_bench_resumes_after_kills(self):
        self.write_file("a.jsonl", make_trip_rows(DOCUMENT_COUNT // 2))
        self.write_file("b.jsonl", make_trip_rows(DOCUMENT_COUNT // 2, 500))
        suites = "suites: {custom: {files: [a.jsonl, b.jsonl]}}"
        self.write_file("plan.yaml", f"batch-size: 1\n{suites}\nmodels: ['{MODEL_NAME}']")
        call_count = self.run_with_kills(lambda name: ["bench", "plan.yaml", "--output", name], 13)
        self.assertLess(call_count, DOCUMENT_COUNT + 30)
        for cell in read_json("reference/bench.json")["cells"]:
            self.assert_same_run(Path("reference", cell["file"]), Path("killed", cell["file"]))

    def test_extract_resumes_after_kills(self):
        job = [
            "extract",
            "gold.jsonl",
            "--model",
            MODEL_NAME,
            "--labels",
            "person",
            "--batch-size",
            1,
        ]
        call_count = self.run_with_kills(lambda name: [*job, "--output", f"{name}.jsonl"], 15)
        self.assertEqual(Path("reference.jsonl").read_bytes(), Path("killed.jsonl").read_bytes())
        self.assertLessEqual(call_count, DOCUMENT_COUNT + 15)

    @needs_modules("openai", "dotenv")
    def test_teacher_resumes_after_kills(self):
        job = ["teacher", "--input", "gold.jsonl", "--labels", "person"]
        job += ["--allow-paid", "--max-cost", 9, "--concurrency", 2]
        with MockChatServer() as server:
            call_count = self.run_with_kills(
                lambda name: [*job, "--output", f"{name}.jsonl"],
                kill_count=8,
                count_calls=lambda: len(server.requests),
            )
        reference_rows = [row | {"provenance": None} for row in read_json_lines("reference.jsonl")]
        killed_rows = [row | {"provenance": None} for row in read_json_lines("killed.jsonl")]
        self.assertEqual(reference_rows, killed_rows)
        # Only the requests that were in flight are sent again.
        self.assertLessEqual(call_count, DOCUMENT_COUNT + 2 * 8)


class FileErrorTest(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        gold_path = self.write_file("gold.jsonl", make_trip_rows(40))
        self.job = ["evaluate", "--dataset", gold_path, "--output", "out/run.json"]
        self.assert_succeeds(*self.job)
        self.result_file = Path("out/run.json")
        self.log_file = Path("out/run.pred.jsonl")

    def test_truncated_last_line_is_recovered(self):
        lines = self.log_file.read_bytes().splitlines(keepends=True)
        self.log_file.write_bytes(b"".join(lines[:-3])[:-20])
        self.assertRegex(self.assert_succeeds(*self.job).unwrapped_output, r"Reused 3\d records")
        self.assertEqual(len(read_prediction_records(self.log_file)), 40)

    @needs_posix
    def test_full_disk_gives_error_and_preserves_earlier_result(self):
        import resource

        original_content = self.result_file.read_bytes()
        max_file_size = self.log_file.stat().st_size + 9_000

        def limit_file_size():
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))

        result = run_cli_subprocess(*self.job, preexec_fn=limit_file_size)
        self.assertEqual((result.status, self.result_file.read_bytes()), (2, original_content))
        self.assertRegex(result.stderr, r"^error: out.run.pred.jsonl: .* the disk")
        self.assertIn("1.0000", self.assert_succeeds("analyze", self.result_file).stdout)
        self.assert_succeeds("report", self.result_file)
        self.assert_succeeds(*self.job)

    @needs_posix
    def test_read_only_directory_gives_error(self):
        def drop_privileges():
            import ctypes

            ctypes.CDLL(None).prctl(24, 1)  # Drop CAP_DAC_OVERRIDE, which root has.

        original_content = self.result_file.read_bytes()
        for path in (self.log_file, self.log_file.parent):
            path.chmod(0o555)
            self.addCleanup(path.resolve().chmod, 0o755)
        result = run_cli_subprocess(
            *self.job, preexec_fn=drop_privileges if os.geteuid() == 0 else None
        )
        self.assertEqual((result.status, self.result_file.read_bytes()), (2, original_content))
        self.assertIn("Permission denied", result.stderr)

    def test_concurrent_writer_is_rejected(self):
        with Log(self.log_file):
            self.assert_fails("Another run is writing to out.run.pred.jsonl", *self.job)

    @needs_posix
    def test_unsupported_locking_gives_error_and_can_be_disabled(self):
        for code in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            with mock.patch("fcntl.flock", side_effect=OSError(code, os.strerror(code))):
                self.assert_fails(f"{os.strerror(code)}.*NER_DEMO_FILE_LOCKING=0", *self.job)
                with mock.patch.dict(os.environ, NER_DEMO_FILE_LOCKING="0"):
                    self.assert_succeeds(*self.job)
        with mock.patch("fcntl.flock", side_effect=OSError(errno.EIO, "Input/output error")):
            self.assert_fails("run.pred.jsonl: Input/output error", *self.job)

    @needs_modules("yaml")
    def test_concurrent_bench_is_rejected_and_corrupt_cells_are_rerun(self):
        self.write_file("plan.yaml", "suites: {custom: {files: gold.jsonl}}\nmodels: [rules]")
        job = ["bench", "plan.yaml", "--output", "board"]
        with lock_output(Path("board/bench.json")):
            self.assert_fails("Another run is writing", *job)
        board = self.assert_succeeds(*job).stdout.partition("Reused")[0]
        for path in sorted(Path("board").rglob("*.json*")):
            for offset in (0, path.stat().st_size // 2):
                with path.open("r+b") as file:
                    file.seek(offset)
                    file.write(b"\0\xff" * 40)
                self.assertEqual(self.assert_succeeds(*job).stdout.partition("Reused")[0], board)

    def test_newer_format_version_is_rejected(self):
        self.write_file("out/run.json", json.dumps(read_json(self.result_file) | {"version": 2}))
        self.assert_fails(
            "run.json is in ner-demo-result format version 2", "report", self.result_file
        )
        self.log_file.write_bytes(
            self.log_file.read_bytes().replace(b'"version": 1', b'"version": 2', 1)
        )
        for job in (["analyze", self.log_file], self.job):
            self.assert_fails("run.pred.jsonl is in ner-demo-predictions format version 2", *job)
