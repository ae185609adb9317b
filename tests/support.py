"""Shared test helpers: running commands, skip decorators, and small gold datasets."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import unittest
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import ner_demo as ner
from ner_demo.__main__ import main

ROOT = Path(__file__).parent.parent
DATA_DIRECTORY = Path(os.environ.get("NER_DEMO_DATA", ""))
needs_data = unittest.skipUnless(os.environ.get("NER_DEMO_DATA"), "NER_DEMO_DATA isn't set")


def needs_modules(*modules):
    """Return a decorator that skips a test unless all `modules` are installed."""
    return unittest.skipUnless(all(map(find_spec, modules)), f"needs {' and '.join(modules)}")


def needs_models(*modules):
    """Return a decorator that skips a test unless real models are enabled and `modules` exist."""
    if os.environ.get("NER_LOCAL_CHECKS") != "1":
        return unittest.skip("NER_LOCAL_CHECKS=1 adds the tests on cached real models")
    return needs_modules(*modules)


class CommandResult(NamedTuple):
    """The exit status and the output of a command."""

    status: int
    stdout: str
    stderr: str

    @property
    def unwrapped_output(self):
        """Standard output and standard error, with whitespace collapsed to undo line wrapping."""
        return " ".join(f"{self.stdout} {self.stderr}".split())


def run_cli(*arguments):
    """Run a command in this process, and return its result."""
    stdout_stream = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    stderr_stream = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with contextlib.redirect_stdout(stdout_stream), contextlib.redirect_stderr(stderr_stream):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as system_exit:
            status = system_exit.code
    return CommandResult(
        status, stdout_stream.buffer.getvalue().decode(), stderr_stream.buffer.getvalue().decode()
    )


def build_command_line(*arguments):
    """Return the command line that runs `ner_demo` with `arguments`."""
    return [sys.executable, "-m", "ner_demo", *map(str, arguments)]


def build_environment(**variables):
    """Return the environment for a subprocess that imports this checkout, with `variables` set."""
    return os.environ | {"PYTHONPATH": str(ROOT), **variables}


def run_cli_subprocess(*arguments, stdin=b"", env=None, **subprocess_options):
    """Run a command in a subprocess, and return its result."""
    process = subprocess.run(
        build_command_line(*arguments),
        input=stdin,
        capture_output=True,
        env=build_environment(**(env or {})),
        **subprocess_options,
    )
    return CommandResult(
        process.returncode,
        process.stdout.decode(errors="replace"),
        process.stderr.decode(errors="replace"),
    )


class TempDirectoryTestCase(unittest.TestCase):
    """Runs each test with a new temporary directory as the working directory."""

    def setUp(self):
        self.temp_directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(contextlib.chdir(self.temp_directory))
        self.enterContext(contextlib.redirect_stderr(io.StringIO()))

    def write_file(self, name, content):
        """Write `content`, a string or rows for JSON Lines, to the file `name`. Return its path."""
        path = self.temp_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path.write_bytes(content.encode())
        return path

    def assert_succeeds(self, *arguments):
        """Run a command, assert that it exits with 0, and return its result."""
        result = run_cli(*arguments)
        self.assertEqual(result.status, 0, result.stdout + result.stderr)
        return result

    def assert_fails(self, message_pattern, *arguments, status=2):
        """Run a command, assert its `status` and `message_pattern`, and return its result."""
        result = run_cli(*arguments)
        self.assertEqual(result.status, status, result.stdout + result.stderr)
        self.assertRegex(result.unwrapped_output, message_pattern)
        return result


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def read_prediction_records(log_path):
    """Return the prediction records in a run's log."""
    return [record for record in read_json_lines(log_path) if record["kind"] == "prediction"]


def make_document_row(document_id, text, *mentions):
    """Return a dataset row. Each of `mentions` is (text, label) or (text, label, score)."""
    spans = []
    for mention in mentions:
        start = text.index(mention[0])
        span = {"start": start, "end": start + len(mention[0]), "label": mention[1]}
        if len(mention) > 2:
            span["score"] = mention[2]
        spans.append(span)
    return {"document_id": str(document_id), "text": text, "entities": spans}


def make_trip_rows(count, start_index=0):
    """Return `count` distinct rows, each with a person and a location that `rules` finds."""
    people = ("John", "Mary", "Anna", "David")
    cities = ("Lima", "Paris", "Tokyo", "Berlin", "London")
    rows = []
    for index in range(start_index, start_index + count):
        person = people[index % len(people)]
        city = cities[index % len(cities)]
        text = f"{person} took trip {index} to {city} ."
        rows.append(make_document_row(index, text, (person, "person"), (city, "location")))
    return rows


def to_span_keys(spans_by_text):
    """Return the (start, end, label) of each span, in a list for each text."""
    keys_by_text = []
    for spans in spans_by_text:
        keys_by_text.append([span[:2] + span[3:4] for span in spans])
    return keys_by_text


class SubstringModel:
    """A user-defined model that finds a fixed string for each label, and records its calls."""

    def __init__(self, **substring_by_label):
        self.substring_by_label = substring_by_label
        self.calls = []

    def extract(self, texts, labels):
        self.calls.append(texts)
        return [self._find_substrings(text) for text in texts]

    def _find_substrings(self, text):
        return [
            ner.Span(start, start + len(substring), substring, label)
            for label, substring in self.substring_by_label.items()
            for start in range(len(text))
            if text.startswith(substring, start)
        ]
