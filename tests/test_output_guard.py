"""No command replaces a file that it didn't write, or that has been edited since."""

import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

import ner_demo as ner
from ner_demo.data.convert import save_dataset
from ner_demo.report import load_board, save_board
from scripts.reference.commands import iter_parsers
from tests.support import (
    TempDirectoryTestCase,
    build_environment,
    make_trip_rows,
    needs_models,
    needs_modules,
    read_json_lines,
    run_cli,
)

USER_CONTENT = "My own notes, which took a week.\n"
SPLIT_FLAGS = "--train gold.jsonl --development gold.jsonl --test gold.jsonl"
#: For each command and output option: a command line with `{}` as the output, and file names.
#: A name after `>` is a second file that the command derives from the first.
CASES = {
    ("evaluate", "--output"): (
        "evaluate --output {}",
        ["a.json", "b.html", "c.html>c.json", "d.json>d.pred.jsonl"],
    ),
    ("evaluate", "--table"): ("evaluate --table {}", ["a.tex", "a.md", "a.csv"]),
    ("extract", "--output"): ("extract gold.jsonl --model rules --output {}", ["a.jsonl"]),
    ("analyze", "--output"): ("analyze run.json --output {}", ["a.json"]),
    ("report", "--output"): (
        "report run.json --output {}",
        ["README.md", "a.html", "a.tex", "a.csv"],
    ),
    ("teacher", "--output"): (
        "teacher --model rules --input gold.jsonl --labels person --output {}",
        ["a.jsonl"],
    ),
    ("teacher export", "--output"): (
        "teacher export records.jsonl --output {}",
        ["a.json", "project.json>project.xml"],
    ),
    ("streaming", "--output"): (
        "streaming --model rules --measure gold.jsonl --output {}",
        ["a.json", "b.json>b.svg"],
    ),
    ("streaming", "--placeholders"): ("streaming --model rules --placeholders {}", ["a.json"]),
    ("redact", "--output"): ("redact gold.jsonl --model rules --output {}", ["a.jsonl"]),
    ("redact", "--placeholders"): (
        "redact gold.jsonl --model rules --output clean.jsonl --fresh --placeholders {}",
        ["a.json"],
    ),
    ("data check", "--output"): ("data check gold.jsonl --output {}", ["a.json"]),
    ("data convert", "--output"): ("data convert gold.jsonl --output {}", ["a.conll", "a.json"]),
    ("data convert", "target"): ("data convert gold.jsonl {}", ["a.jsonl"]),
    ("data agree", "--output"): ("data agree gold.jsonl other.jsonl --output {}", ["a.jsonl"]),
    ("data agree", "--table"): ("data agree gold.jsonl other.jsonl --table {}", ["a.tex"]),
}
#: These are rejected before they need libraries, models or data, so they never run in full.
REJECTION_ONLY_CASES = {
    ("data", "--output"): ("data --output {}", ["a.json"]),
    ("onnx_check", "--output"): ("onnx_check --output {}", ["a", "b>b/comparison.json"]),
    ("distill", "--output"): (
        "distill --teacher rules --input gold.jsonl --output {}",
        ["a", "b>b/README.md"],
    ),
}
BENCH_CASES = {("bench", "--output"): ("bench plan.yaml --output {}", ["a", "b>b/bench.json"])}
TRAINING_CASES = {
    ("training", "--output"): (
        f"training {SPLIT_FLAGS} --model BASE --output {{}}",
        ["a", "b>b/x.txt"],
    ),
    ("finetune", "--output"): ("finetune ROWS --model BASE --output {}", ["a", "b>b/README.md"]),
}
#: Every other option that takes a path only reads it.
INPUT_OPTIONS = {
    *("--baseline", "--dataset", "--guidelines", "--input", "--parquet", "--policy"),
    *("--predictions", "--thresholds-from", "data", "export", "files", "inputs", "plan"),
    *("reviewed", "runs", "sources", "splits"),
    "records",  # The teacher's verbs merge their changes into this file.
}


def find_path_options(parser, command_name):
    """Yield the command and the name of each option that takes a path."""
    for action in parser._actions:
        description = f"{action.metavar} {action.dest}".lower()
        if action.type is Path or re.search(r"file|folder|dir|(?<!=)path|output$", description):
            yield command_name, (action.option_strings or [action.dest])[0]


class GuardTestCase(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        self.write_file("gold.jsonl", make_trip_rows(12))
        self.write_file(
            "other.jsonl", [row | {"entities": row["entities"][:1]} for row in make_trip_rows(12)]
        )
        self.assert_succeeds("evaluate", "--dataset", "gold.jsonl", "--output", "run.json")
        flags = ["--input", "gold.jsonl", "--labels", "person", "--output", "records.jsonl"]
        self.assert_succeeds("teacher", "--model", "rules", *flags)

    def iterate_cases(self, cases):
        """Yield each case's arguments and a path that it writes, in a separate directory."""
        for case_index, (template, names) in enumerate(cases.values()):
            for name_index, name in enumerate(names):
                directory = Path(f"out-{case_index}-{name_index}")
                argument, _, derived_name = name.partition(">")
                arguments = template.format(directory / argument).split()
                yield arguments, directory / (derived_name or argument)

    def assert_files_are_preserved(self, cases):
        for arguments, path in self.iterate_cases(cases):
            with self.subTest(" ".join(arguments), path=str(path)):
                self.write_file(path, USER_CONTENT)
                files_before = set(Path().rglob("*"))
                result = run_cli(*arguments)
                self.assertEqual(result.status, 2, result.unwrapped_output)
                self.assertIn(path.parts[0], result.unwrapped_output)
                self.assertNotIn("Traceback", result.stderr)
                self.assertEqual(path.read_text(), USER_CONTENT)
                self.assertEqual(set(Path().rglob("*")), files_before)


class CommandGuardTests(GuardTestCase):
    def test_every_path_option_has_a_case_or_is_listed_as_an_input(self):
        options = set()
        for command_name, parser in iter_parsers():
            options.update(find_path_options(parser, command_name))
        output_options = {option for option in options if option[1] not in INPUT_OPTIONS}
        self.assertEqual(
            output_options, {*CASES, *REJECTION_ONLY_CASES, *BENCH_CASES, *TRAINING_CASES}
        )

    def test_a_users_file_is_preserved_and_nothing_else_is_written(self):
        self.assert_files_are_preserved(CASES | REJECTION_ONLY_CASES)

    @needs_modules("yaml")
    def test_bench_preserves_a_users_file(self):
        self.write_file("plan.yaml", "suites: {local: {files: gold.jsonl}}\nmodels: [rules]")
        self.assert_files_are_preserved(BENCH_CASES)

    @needs_models("gliner", "accelerate")
    def test_training_preserves_a_users_file(self):
        from tests import checkpoints

        Path("BASE").symlink_to(checkpoints.build_small_encoder())
        Path("ROWS").symlink_to(checkpoints.build_training_rows())
        self.assert_files_are_preserved(TRAINING_CASES)

    def test_a_rerun_replaces_its_own_output(self):
        cases = {key: case for key, case in CASES.items() if key != ("redact", "--output")}
        for arguments, _ in self.iterate_cases(cases):
            with self.subTest(" ".join(arguments)):
                self.assert_succeeds(*arguments)
                self.assert_succeeds(*arguments)

    def test_an_edited_output_needs_overwrite(self):
        keys = [("evaluate", "--table"), ("report", "--output"), ("teacher export", "--output")]
        keys += [("data convert", "target"), ("data agree", "--output")]
        for arguments, path in self.iterate_cases({key: CASES[key] for key in keys}):
            with self.subTest(" ".join(arguments)):
                self.assert_succeeds(*arguments)
                path.write_text(path.read_text("utf-8") + USER_CONTENT, "utf-8")
                self.assert_fails("has been edited.*--overwrite", *arguments)
                self.assert_succeeds(*arguments, "--overwrite")
                self.assertNotIn(USER_CONTENT, path.read_text("utf-8"))

    def test_the_output_of_another_command_is_preserved(self):
        self.assert_succeeds("evaluate", "--table", "paper.md")
        self.assert_fails("paper.md exists", "report", "run.json", "--output", "paper.md")
        self.assert_fails("records.jsonl exists", "data", "convert", "gold.jsonl", "records.jsonl")
        self.assertIn("reviewed", read_json_lines("records.jsonl")[0])

    def test_overwrite_never_replaces_an_input_or_a_file_that_is_appended_to(self):
        arguments = ["data", "convert", "gold.jsonl", "gold.jsonl", "--overwrite"]
        self.assert_fails("would replace an input", *arguments)
        self.write_file("a.pred.jsonl", USER_CONTENT)
        self.assert_fails("a.pred.jsonl exists", "evaluate", "--output", "a.json", "--overwrite")
        self.write_file("b.json", USER_CONTENT)
        self.assert_succeeds("evaluate", "--output", "b.json", "--overwrite")


class FunctionGuardTests(GuardTestCase):
    def test_a_users_file_is_preserved(self):
        board = load_board(["run.json"])
        dataset = ner.load_dataset("gold.jsonl")
        for name, save_output in (
            ("notes.md", lambda path: save_board(board, path)),
            ("notes.jsonl", lambda path: save_dataset(dataset, path)),
            ("notes.json", lambda path: ner.explain("run.json", output=path)),
        ):
            self.write_file(name, USER_CONTENT)
            self.assertRaisesRegex(
                ner.InputError, "Choose another path, or delete it", save_output, name
            )
            self.assertEqual(Path(name).read_text(), USER_CONTENT)


@unittest.skipIf(sys.platform == "win32", "needs POSIX")
class KilledRunTests(GuardTestCase):
    def start_writer(self, path):
        program = (
            "import pathlib, sys; from ner_demo.io.atomic import open_atomically\n"
            "with open_atomically(pathlib.Path(sys.argv[1])): print(flush=True); input()"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(
            [sys.executable, "-c", program, path], env=build_environment(), **pipes
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        process.stdout.readline()
        return process

    def test_a_rerun_removes_a_partial_file_only_if_its_writer_has_exited(self):
        keys = [("teacher", "--output"), ("data convert", "target"), ("evaluate", "--table")]
        for arguments, path in self.iterate_cases({key: CASES[key] for key in keys}):
            process = self.start_writer(os.fspath(path))
            self.assert_succeeds(*arguments)
            self.assertEqual(len(list(path.parent.glob(".*.partial"))), 1)
            process.kill()
            process.wait()
            self.assert_succeeds(*arguments)
            self.assertEqual(list(path.parent.glob(".*.partial")), [])
