"""The examples in the docs run, their links resolve, and every command has help."""

import os
import re
import shlex
import subprocess
import sys

from tests.chat import MockChatServer, make_completion
from tests.support import (
    ROOT,
    TempDirectoryTestCase,
    build_environment,
    needs_data,
    needs_models,
    run_cli,
)

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
#: The comment above a code block names its requirements: nothing (`offline`), cached `models` and
#: data, or also a `chat` server. `slow` is as `models`, and runs only with NER_SLOW_EXAMPLES=1.
#: An optional `text` block below it has the expected output.
EXAMPLE_PATTERN = re.compile(
    r"<!-- tested: (?P<kind>\w+) -->\n```(?P<language>sh|python)\n(?P<code>.*?)```"
    r"(?:\n\n```text\n(?P<output>.*?)```)?",
    re.DOTALL,
)


def extract_words_and_scores(output):
    """Return the words and scores in `output`. Timings vary, and have fewer decimals."""
    return re.findall(r"[A-Za-z]+|\b[01]\.\d{3,}", output)


def parse_python_arguments(example):
    """Return the arguments of the Python interpreter for each command in `example`."""
    if example["language"] == "python":
        return [["-c", example["code"]]]
    lines = example["code"].replace("\\\n", "").splitlines()
    command_lines = (shlex.split(line, comments=True) for line in lines)
    return [words[words.index("python") + 1 :] for words in command_lines if words]


class DocumentationTests(TempDirectoryTestCase):
    def run_examples(self, *kinds, min_count=4):
        examples = [
            example
            for page in PAGES
            for example in EXAMPLE_PATTERN.finditer(page.read_text("utf-8"))
            if example["kind"] in kinds
        ]
        self.assertGreaterEqual(len(examples), min_count)
        for example in examples:
            output = ""
            for arguments in parse_python_arguments(example):
                process = subprocess.run(
                    [sys.executable, *arguments], capture_output=True, env=build_environment()
                )
                stdout = process.stdout.decode()
                failure_message = f"{arguments}\n{stdout}{process.stderr.decode()}"
                self.assertEqual(process.returncode, 0, failure_message)
                output += stdout
            # `in` consumes the iterator, so the expected words must occur in order.
            remaining_words = iter(extract_words_and_scores(output))
            for word in extract_words_and_scores(example["output"] or ""):
                self.assertTrue(word in remaining_words, f"{word} isn't in the output:\n{output}")

    def test_offline_examples_run(self):
        self.run_examples("offline")

    @needs_data
    @needs_models("onnx", "onnxruntime", "transformers", "phonenumbers")
    def test_examples_with_real_models_run(self):
        slow_kinds = ["slow"] if os.environ.get("NER_SLOW_EXAMPLES") else []
        self.run_examples("models", *slow_kinds)

    @needs_models("transformers", "openai", "detect_secrets")
    def test_the_llm_example_sends_no_pii(self):
        def echo_message(request, _):
            return make_completion(f"You wrote: {request['messages'][0]['content']}")

        with MockChatServer(echo_message) as server:
            self.run_examples("chat", min_count=1)
        self.assertNotIn("nadia", str(server.requests))

    def test_relative_links_resolve(self):
        for page in PAGES:
            for target in re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)", page.read_text("utf-8")):
                self.assertTrue((page.parent / target).exists(), f"{page.name}: {target}")

    def test_every_command_has_help_with_an_example(self):
        verbs = re.findall(r"(?m)^  (\w+)  ", run_cli("--help").stdout)
        self.assertEqual(len(verbs), 14)
        for verb in [*verbs, "data check", "teacher import"]:
            self.assertRegex(
                self.assert_succeeds(*verb.split(), "--help").stdout,
                r"examples?:\s+python -m ner_demo",
            )
