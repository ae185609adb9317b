"""Annotation and review."""

import hashlib
import json
from pathlib import Path
from xml.etree import ElementTree

from tests.chat import MockChatServer, annotate_request, make_completion, make_entity_completion
from tests.support import (
    TempDirectoryTestCase,
    make_trip_rows,
    needs_modules,
    read_json,
    read_json_lines,
)

ANNOTATE_COMMAND = [
    "teacher",
    "--allow-paid",
    "--input",
    "in.txt",
    "--labels",
    "person",
    "location",
    "--output",
    "t.jsonl",
]
REVIEW_FIELDS = {"reviewed": True, "reviewer": "a test"}


@needs_modules("openai", "dotenv")
class Teacher(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        self.write_file("in.txt", "".join(row["text"] + "\n" for row in make_trip_rows(4)))

    def start_server(self, *arguments):
        return self.enterContext(MockChatServer(*arguments))

    def test_the_built_in_sentence_takes_one_request(self):
        server = self.start_server()
        self.assert_fails("--allow-paid", "teacher")
        self.assertIn(
            "[NVIDIA](organization)", self.assert_succeeds("teacher", "--allow-paid").stdout
        )
        (record,) = read_json_lines("artifacts/teacher.jsonl")
        (request,) = server.requests
        self.assertEqual(request["max_completion_tokens"], 2048)
        self.assertEqual(
            record["source_sha256"], hashlib.sha256(record["text"].encode()).hexdigest()
        )
        self.assertEqual(
            [record[name] for name in ("reviewed", "reviewer", "split", "status")],
            [False, None, None, "ok"],
        )

    def test_the_built_in_sentence_is_never_retried(self):
        server = self.start_server(lambda *_: (503, {}))
        self.assert_fails("1 failed", "teacher", "--allow-paid", "--max-cost", 1, status=1)
        self.assertEqual(len(server.requests), 1)

    def test_failures_are_recorded_and_a_rerun_preserves_edited_records(self):
        replies = {1: (500, {}), 2: make_completion('{"enti', "length"), 3: (500, {})}
        server = self.start_server(lambda _, request_number: replies.get(request_number))
        self.assert_fails("3 failed", *ANNOTATE_COMMAND, status=1)
        records = read_json_lines("t.jsonl")
        self.assertEqual([record["status"] for record in records], ["error"] * 3 + ["ok"])
        self.assertEqual(records[1]["rejected"][0]["reason"], "unfinished generation")
        records[0] |= REVIEW_FIELDS
        records[3]["entities"].pop()
        # Save the file with a byte order mark and CRLF line endings, as some editors do.
        self.write_file("t.jsonl", "\ufeff" + "\r\n".join(map(json.dumps, records)))
        self.assert_succeeds(*ANNOTATE_COMMAND)
        self.assertEqual(read_json_lines("t.jsonl")[::3], records[::3])
        self.assertEqual(server.texts[4:], [row["text"] for row in make_trip_rows(4)[1:3]])

    def test_a_changed_input_is_refused_before_any_request(self):
        server = self.start_server()
        self.assert_succeeds(*ANNOTATE_COMMAND)
        self.write_file("in.txt", "Something else\n")
        self.assert_fails("t.jsonl:1: .* another text", *ANNOTATE_COMMAND)
        self.assertEqual(len(server.requests), 4)

    def test_only_submitted_label_studio_tasks_are_imported(self):
        mismatched_span = {"first_word": 1, "last_word": 1, "text": "wrong", "label": "person"}
        self.start_server(
            lambda request, _: make_entity_completion(*annotate_request(request), mismatched_span)
        )
        self.assert_succeeds(*ANNOTATE_COMMAND)
        self.assert_succeeds("teacher", "export", "t.jsonl")
        tasks = read_json("t.tasks.json")
        config = ElementTree.parse("t.tasks.xml")
        self.assertEqual(
            [label.get("value") for label in config.iter("Label")], ["person", "location"]
        )
        self.assertIn('not "wrong"', tasks[0]["data"]["rejected"])
        proposed_regions = tasks[0]["predictions"][0]["result"]
        tasks[0]["annotations"] = [{"result": proposed_regions[:1]}]
        tasks[1]["annotations"] = [{"result": []}]
        tasks[2]["annotations"] = [{"result": [], "was_cancelled": True}]
        import_command = ["teacher", "import", "t.jsonl", "export.json", "--reviewer", "a test"]
        self.write_file("export.json", json.dumps([task["data"] for task in tasks]))
        self.assert_fails("JSON-MIN", *import_command)
        self.write_file("export.json", json.dumps(tasks))
        self.assertIn("Imported 2 reviews", self.assert_succeeds(*import_command).stdout)
        states = [
            (record["reviewed"], len(record["entities"]), len(record["rejected"]))
            for record in read_json_lines("t.jsonl")
        ]
        self.assertEqual(states, [(True, 1, 0), (True, 0, 0), (False, 2, 1), (False, 2, 1)])
        self.assertRegex(
            self.assert_succeeds("teacher", "status", "t.jsonl").unwrapped_output,
            r"left to review 2 .* No score for the teacher",
        )
        tasks[3] |= {"annotations": [{"result": []}], "data": tasks[3]["data"] | {"text": "edited"}}
        self.write_file("export.json", json.dumps(tasks))
        self.assert_fails("no record with this ID and this text", *import_command)


class Splits(TempDirectoryTestCase):
    def test_a_split_depends_on_the_text_and_the_seed_and_is_never_overwritten(self):
        def assign_splits(rows, seed):
            self.write_file("t.jsonl", [row | {"labels": ["person"]} for row in rows])
            self.assert_succeeds("teacher", "split", "t.jsonl", "--seed", seed)
            return {row["text"]: row["split"] for row in read_json_lines(Path("t.jsonl"))}

        splits = assign_splits(make_trip_rows(500), 1)
        self.assertEqual(splits, assign_splits(make_trip_rows(500)[::-1], 1))
        self.assertNotEqual(splits, assign_splits(make_trip_rows(500), 2))
        self.assertAlmostEqual(list(splits.values()).count("train") / 500, 0.8, delta=0.05)
        self.assertEqual(
            set(assign_splits([row | {"split": "test"} for row in make_trip_rows(9)], 1).values()),
            {"test"},
        )


class EditedRecords(TempDirectoryTestCase):
    def write_record(self, **fields):
        return self.write_file(
            "t.jsonl", [make_trip_rows(1)[0] | {"labels": ["person", "location"]} | fields]
        )

    def test_a_missing_field_is_read_as_empty(self):
        self.assertIn(
            "Saved 1 task", self.assert_succeeds("teacher", "export", self.write_record()).stdout
        )

    def test_the_error_for_an_invalid_field_names_it(self):
        for name, value in (
            ("rejected", [1]),
            ("error", [1]),
            ("provenance", {"proposed": 1}),
        ):
            path = self.write_record(**{name: value})
            self.assert_fails(
                f't.jsonl:1: this record is damaged: "{name}', "teacher", "status", path
            )
