"""The `extract` command and function."""

import json
from itertools import count

import ner_demo as ner
from ner_demo.runs import extract
from tests.chat import MockChatServer
from tests.support import (
    TempDirectoryTestCase,
    make_trip_rows,
    needs_modules,
    read_json,
    read_json_lines,
    run_cli_subprocess,
)

EXTRACT_JOB = ["extract", "--model", "rules"]


class ExtractTest(TempDirectoryTestCase):
    def extract_mentions(self, *arguments):
        """Return the document ID and the mention texts of each output record."""
        mentions = []
        for line in self.assert_succeeds(*EXTRACT_JOB, *arguments).stdout.splitlines():
            record = json.loads(line)
            texts = [span["text"] for span in record["entities"]]
            mentions.append((record["document_id"], texts))
        return mentions

    def test_reads_text_and_json_variants(self):
        self.write_file("a.txt", "\ufeffMary in Lima\r\n\r\nnobody")
        mentions = self.extract_mentions("--labels", "location", "a.txt")
        self.assertEqual(mentions, [("1", ["Lima"]), ("3", [])])
        mentions = self.extract_mentions("a.txt", "--format", "whole")
        self.assertEqual(mentions, [("a.txt", ["Mary", "Lima"])])
        rows = [{"key": 7, "body": "Lima"}]
        for path in (
            self.write_file("b.txt", rows),
            self.write_file("c.txt", json.dumps(rows, indent=1)),
        ):
            mentions = self.extract_mentions(path, "--fields", "text=body", "id=key")
            self.assertEqual(mentions, [("7", ["Lima"])])

    def test_invalid_row_error_gives_its_location(self):
        truncated_path = self.write_file("a.jsonl", '{"text": "a"}\n{"te')
        self.assert_fails("a.jsonl:2: .* not one JSON object", *EXTRACT_JOB, truncated_path)
        unknown_field_path = self.write_file("b.jsonl", [{"body": "a"}])
        self.assert_fails("the fields body.*--fields", *EXTRACT_JOB, unknown_field_path)

    def test_reads_standard_input(self):
        result = run_cli_subprocess(
            *EXTRACT_JOB, "-", stdin="🙂 Lima\n".encode(), env={"PYTHONIOENCODING": "ascii"}
        )
        self.assertEqual(json.loads(result.stdout)["entities"][0]["start"], 2)

    def test_whole_standard_input_preserves_encoding_and_line_endings(self):
        flags = ["-", "--format", "whole", "--encoding", "cp1252"]
        result = run_cli_subprocess(*EXTRACT_JOB, *flags, stdin="é\r\nLima".encode("cp1252"))
        self.assertEqual(json.loads(result.stdout)["entities"][0]["start"], 3)

    def test_output_can_be_scored_as_predictions(self):
        self.assert_succeeds(
            *EXTRACT_JOB,
            self.write_file("gold.jsonl", make_trip_rows(5)),
            "--output",
            "predicted.jsonl",
        )
        job = ["evaluate", "--dataset", "gold.jsonl", "--predictions", "predicted.jsonl"]
        self.assert_succeeds(*job, "--output", "x.json")
        self.assertEqual(read_json("x.json")["systems"][0]["score"]["headline"]["f1"], 1)

    def test_infinite_input_yields_records_in_order(self):
        documents = (ner.Document(str(index), "Lima " * (index % 7)) for index in count())
        span_counts = []

        def consume_line(line):
            span_counts.append(len(json.loads(line)["entities"]))
            return len(span_counts) < 3000

        extract(ner.load_model("rules"), documents, consume_line, ["location"])
        self.assertEqual(span_counts, [index % 7 for index in range(3000)])

    def test_extended_input_resumes_and_changed_input_is_rejected(self):
        job = [*EXTRACT_JOB, "in.jsonl", "--output", "out.jsonl"]
        self.write_file("in.jsonl", make_trip_rows(3))
        self.assert_succeeds(*job)
        self.write_file("in.jsonl", make_trip_rows(5))
        self.assertIn("5 records in out.jsonl, 3 of them", self.assert_succeeds(*job).stderr)
        self.write_file("in.jsonl", make_trip_rows(5, 1))
        self.assert_fails("out.jsonl:1: .*another input", *job)
        self.assertEqual(read_json_lines("out.jsonl")[0]["document_id"], "0")
        self.assert_succeeds(*job, "--fresh")
        self.assertEqual(
            [line["document_id"] for line in read_json_lines("out.jsonl")], list("12345")
        )

    def test_unrelated_output_file_is_not_overwritten(self):
        self.write_file("in.txt", "Lima")
        for content in ("my notes", json.dumps(make_trip_rows(1)[0])):
            notes = self.write_file("notes.txt", content)
            self.assert_fails(
                "isn't a result of this command", *EXTRACT_JOB, "in.txt", "--output", notes
            )
            self.assertEqual(notes.read_text(), content)

    @needs_modules("openai", "dotenv")
    def test_rerun_retries_only_failed_documents(self):
        job = [
            "extract",
            self.write_file("in.jsonl", make_trip_rows(4)),
            "--model",
            "llm",
            "--allow-paid",
        ]
        job += ["--labels", "person", "--output", "out.jsonl"]
        with MockChatServer(lambda _, number: (503, {}) if number == 2 else None) as server:
            self.assert_fails("1 failed", *job, status=1)
            self.assert_succeeds(*job)
        self.assertEqual(len(server.requests), 5)
        self.assertEqual([line["status"] for line in read_json_lines("out.jsonl")], ["ok"] * 4)
