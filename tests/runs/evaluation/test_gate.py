"""The regression gate, and the exit statuses that CI relies on."""

import os
import subprocess
import sys
import unittest

from tests.support import (
    TempDirectoryTestCase,
    build_command_line,
    build_environment,
    make_document_row,
    make_trip_rows,
)


class BaselineTestCase(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        self.save_baseline(make_trip_rows(400), rules=0)

    def write_system_files(self, **miss_counts):
        """Write a file for each system, with no entities in its first `miss_count` documents."""
        paths = []
        for name, miss_count in miss_counts.items():
            empty_rows = [row | {"entities": []} for row in self.rows[:miss_count]]
            paths.append(self.write_file(f"{name}.jsonl", empty_rows + self.rows[miss_count:]))
        return paths

    def save_baseline(self, rows, **miss_counts):
        self.rows = rows
        job = ["evaluate", "--dataset", self.write_file("gold.jsonl", rows), "--output", "old.json"]
        self.assert_succeeds(*job, "--predictions", *self.write_system_files(**miss_counts))

    def build_job(self, *flags, **miss_counts):
        job = ["evaluate", "--dataset", "gold.jsonl", "--baseline", "old.json", *flags]
        return [*job, "--predictions", *self.write_system_files(**miss_counts)]


class RegressionGateTest(BaselineTestCase):
    def test_significant_drop_fails_even_if_small(self):
        self.assertRegex(
            self.assert_succeeds(*self.build_job(new=5)).unwrapped_output,
            "could be chance.*gate passed",
        )
        self.assert_fails(
            r"-0.0076 .* 0.031[23] yes WORSE The difference is real .* The regression gate FAILED",
            *self.build_job(new=6),
            status=1,
        )

    def test_improvement_passes(self):
        self.save_baseline(make_trip_rows(40), rules=20)
        self.assertRegex(
            self.assert_succeeds(*self.build_job(new=0)).unwrapped_output,
            "yes better .* The regression gate passed",
        )
        self.assertIn("unchanged", self.assert_succeeds(*self.build_job(new=20)).unwrapped_output)

    def test_drop_above_max_drop_fails_even_if_not_significant(self):
        self.save_baseline(make_trip_rows(40), rules=0)
        self.assert_succeeds(*self.build_job(new=1))
        self.assert_fails("WORSE by over 0.02", *self.build_job(new=2), status=1)
        self.assert_succeeds(*self.build_job("--max-drop", 0.03, new=2))
        self.assert_fails("WORSE by over 0 ", *self.build_job("--max-drop", 0, new=1), status=1)
        self.assert_succeeds(*self.build_job("--max-drop", 0, new=0))

    def test_drop_equal_to_max_drop_passes(self):
        self.save_baseline(make_trip_rows(3), rules=0)
        self.assert_succeeds(*self.build_job("--max-drop", 0.2, new=1))

    def test_empty_predictions_fail_with_too_few_documents_to_test(self):
        mentions = [(f"Name{index}.", "person") for index in range(50)]
        text = " ".join(name for name, _ in mentions)
        rows = [make_document_row(index, f"{index} {text}", *mentions) for index in range(5)]
        self.save_baseline(rows, rules=0)
        self.assert_fails(
            "WORSE.*too few documents to test.*FAILED", *self.build_job(new=5), status=1
        )
        self.assertIn(
            "too little data",
            self.assert_succeeds(*self.build_job("--max-drop", 1, new=5)).unwrapped_output,
        )

    def test_multiple_systems_get_holm_correction(self):
        self.save_baseline(make_trip_rows(400), a=0, b=0)
        self.assertIn(
            "0.0625 no passes", self.assert_succeeds(*self.build_job(a=6, b=0)).unwrapped_output
        )
        self.assert_fails("WORSE", *self.build_job(a=0, b=7), status=1)

    def test_systems_are_paired_with_baseline_by_name(self):
        self.save_baseline(make_trip_rows(40), a=0, b=20)
        self.assert_succeeds(*self.build_job(b=20, a=0))
        self.assert_fails("a a -0.3333", *self.build_job(a=20, b=0), status=1)

    def test_missing_system_fails_and_added_system_passes(self):
        self.save_baseline(make_trip_rows(40), a=0, b=0)
        self.assert_fails("b - - - - MISSING", *self.build_job(a=0), status=1)
        self.assert_fails("b - - - - MISSING", *self.build_job(a=0, c=0), status=1)
        self.assertIn(
            "not in the baseline",
            self.assert_succeeds(*self.build_job(a=0, b=0, c=40)).unwrapped_output,
        )

    def test_incomplete_system_fails(self):
        job = self.build_job(new=0)
        self.write_file("new.jsonl", self.rows[1:])
        self.assert_fails("INCOMPLETE The regression gate FAILED", *job, status=1)

    def test_baseline_with_incomplete_system_is_rejected(self):
        partial_path = self.write_file("short.jsonl", self.rows[1:])
        job = ["evaluate", "--dataset", "gold.jsonl", "--output", "old.json", "--predictions"]
        self.assert_fails(
            "withheld", *job, partial_path, *self.write_system_files(rules=0), status=1
        )
        self.assert_fails("lacks full coverage", *self.build_job(rules=0))

    def test_invalid_max_drop_is_rejected(self):
        for max_drop in (-0.1, 2, "nan"):
            self.assert_fails("from 0 to 1", *self.build_job(f"--max-drop={max_drop}", new=0))
        self.assert_fails("needs --baseline", "evaluate", "--max-drop", 0.1)

    def test_incomparable_run_and_overwriting_baseline_are_rejected(self):
        self.assert_fails("differ in documents or gold", *self.build_job("--limit", 5, new=0))
        self.assert_fails("would replace an input", *self.build_job("--output", "old.json", new=0))
        self.assert_fails("would replace an input", *self.build_job("--output", "old", new=0))

    def test_baseline_requires_its_matching_log(self):
        self.assert_succeeds(*self.build_job("--output", "other.json", rules=2))
        (self.temp_directory / "other.pred.jsonl").replace("old.pred.jsonl")
        self.assert_fails("come from different runs", *self.build_job(new=0))
        (self.temp_directory / "old.pred.jsonl").unlink()
        self.assert_fails("old.pred.jsonl is missing", *self.build_job(new=0))

    def test_load_failure_leaves_baseline_files_unchanged(self):
        paths = [self.temp_directory / name for name in ("old.json", "old.pred.jsonl")]
        original_contents = [path.read_bytes() for path in paths]
        job = ["evaluate", "--dataset", "gold.jsonl", "--models", "onnx:typo", "--output", paths[0]]
        self.assert_fails("still holds the earlier result", *job, status=1)
        self.assertEqual([path.read_bytes() for path in paths], original_contents)


FAILING_MODELS_SOURCE = """
class OutOfMemory:
    def extract(self, texts, labels):
        return bytearray(1 << 60)
class TorchOutOfMemory:
    def extract(self, texts, labels):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate")
class Exiting:
    def extract(self, texts, labels):
        raise SystemExit(0)
class Broken:
    def extract(self, texts, labels):
        return 1 / 0
"""


@unittest.skipUnless(os.path.exists("/dev/full"), "needs /dev/full")  # noqa: PTH110
class ExitStatusTest(BaselineTestCase):
    def get_exit_status(self, job, stdout, stderr=subprocess.DEVNULL, **options):
        options |= {"stdout": stdout, "stderr": stderr, "env": build_environment()}
        return subprocess.run(build_command_line(*job), check=False, **options).returncode

    def open_broken_pipe(self):
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        return writer

    def test_exit_status_with_closed_or_full_output_streams(self):
        passing_job = self.build_job(same=0)
        failing_job = self.build_job(worse=99)
        pipe = self.open_broken_pipe()
        full_device = self.enterContext(open("/dev/full", "wb"))  # noqa: PTH123
        for streams, options, expected in (
            ((pipe,), {}, (0, 1)),
            ((pipe, pipe), {}, (0, 1)),
            ((None,), {"preexec_fn": lambda: os.close(1)}, (0, 1)),
            ((full_device, full_device), {}, (2, 1)),
        ):
            statuses = tuple(
                self.get_exit_status(job, *streams, **options) for job in (passing_job, failing_job)
            )
            self.assertEqual(statuses, expected)
        self.assertEqual(
            self.get_exit_status(["evaluate", "--dataset", "typo.conll"], pipe, pipe), 2
        )

    def test_infinite_input_stops_on_broken_pipe_and_keeps_exit_status(self):
        self.write_file("custom.py", FAILING_MODELS_SOURCE)
        for model, expected in (("rules", 0), ("python:custom.Broken", 1)):
            producer_command = [sys.executable, "-c", "while True: print('Lima')"]
            with subprocess.Popen(
                producer_command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as producer:
                job = ["extract", "--model", model, "--labels", "location", "-"]
                status = self.get_exit_status(
                    job, self.open_broken_pipe(), stdin=producer.stdout, timeout=60
                )
                producer.kill()
            self.assertEqual(status, expected)

    def test_out_of_memory_and_crash_are_errors_not_gate_verdicts(self):
        self.write_file("custom.py", FAILING_MODELS_SOURCE)
        self.addCleanup(sys.modules.pop, "custom", None)
        job = ["evaluate", "--dataset", "gold.jsonl", "--baseline", "old.json", "--models"]
        for name in ("OutOfMemory", "TorchOutOfMemory"):
            self.assert_fails("Memory ran out", *job, f"python:custom.{name}")
        self.assert_fails("stopped unexpectedly", *job, "python:custom.Exiting")
