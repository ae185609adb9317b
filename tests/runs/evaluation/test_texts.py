"""The input formats of `extract` and `teacher`, and the fields that they preserve."""

import gzip
import json
from pathlib import Path

from tests.support import (
    TempDirectoryTestCase,
    make_trip_rows,
    read_json,
    read_json_lines,
    run_cli,
    run_cli_subprocess,
)

EXTRACT_JOB = ["extract", "--model", "rules"]
CSV_TABLE = 'Tickets of May\n,ID,Text,source\n0,t7,"Lima,\r\nParis",web\n\n1,t9,Hi,mail\n'


class TextInputTest(TempDirectoryTestCase):
    def extract_records(self, *arguments):
        lines = self.assert_succeeds(*EXTRACT_JOB, *arguments).stdout.splitlines()
        return list(map(json.loads, lines))

    def extract_ids(self, *arguments):
        return [record["document_id"] for record in self.extract_records(*arguments)]

    def test_table_preserves_ids_and_extra_columns(self):
        Path("b.csv.gz").write_bytes(gzip.compress(CSV_TABLE.encode()))
        for path in (self.write_file("a.csv", CSV_TABLE), "b.csv.gz"):
            first, second = self.extract_records(path)
            self.assertEqual((first["document_id"], second["meta"]), ("t7", {"source": "mail"}))
            self.assertEqual([span["start"] for span in first["entities"]], [0, 7])

    def test_unknown_column_error_suggests_working_flags(self):
        path = self.write_file("a.csv", "key;note\nk1;Lima\n")
        self.assert_fails("--fields text=body id=key.*--format lines", *EXTRACT_JOB, path)
        self.assertEqual(self.extract_ids(path, "--fields", "text=note", "id=key"), ["k1"])
        self.assertEqual(self.extract_ids(path, "--format", "lines"), ["1", "2"])

    def test_reads_table_or_json_array_from_standard_input(self):
        for content in (
            'id,text\na,Lima\nb,"x, y"\n',
            json.dumps([{"id": name, "text": "x"} for name in "ab"], indent=1),
        ):
            output = run_cli_subprocess(*EXTRACT_JOB, "-", stdin=content.encode()).stdout
            self.assertEqual(
                [json.loads(line)["document_id"] for line in output.splitlines()], ["a", "b"]
            )

    def test_lines_ending_in_tag_like_words_are_plain_text(self):
        for text in (
            "has blood type O\nhis blood type O\n\nany blood type O\n",
            "crash on I-95\njam on I-80\nfog on I-5\n",
        ):
            self.assertEqual(len(self.extract_ids(self.write_file("a.txt", text))), 3)

    def test_token_or_span_rows_are_grouped_into_documents(self):
        for text in (
            "Sentence,Word,Tag\n4,to,O\n4,Lima,B-LOC\n",
            "id,text,start,end,label\n4,to Lima,0,2,A\n4,to Lima,3,7,B\n",
        ):
            (record,) = self.extract_records(self.write_file("a.csv", text))
            self.assertEqual((record["document_id"], record["entities"][0]["start"]), ("4", 3))

    def test_reads_directory_and_multiple_files(self):
        self.write_file("notes/a.txt", "Lima\nParis\n")
        self.write_file("notes/sub/b.jsonl", [{"text": "x"}, {"id": "explicit", "text": "y"}])
        self.write_file("notes/.DS_Store", "\0")
        self.assertEqual(self.extract_ids("notes"), ["a.txt", "sub/b.jsonl:1", "explicit"])
        self.write_file("c.txt", "Rio\n")
        document_ids = self.extract_ids("--labels", "location", "notes/a.txt", "c.txt")
        self.assertEqual(document_ids, ["notes/a.txt:1", "notes/a.txt:2", "c.txt:1"])
        self.assert_fails("would be read too", *EXTRACT_JOB, "notes", "--output", "notes/out.jsonl")

    def test_meta_is_preserved_by_teacher_and_log(self):
        flags = ["--model", "rules", "--labels", "location", "--output", "t.jsonl"]
        self.assert_succeeds("teacher", "--input", self.write_file("a.csv", CSV_TABLE), *flags)
        self.assertEqual(read_json_lines("t.jsonl")[0]["meta"], {"source": "web"})
        self.assert_succeeds("teacher", "export", "t.jsonl")
        self.assertTrue(read_json("t.tasks.json")[0]["predictions"][0]["model_version"])
        reviews = [
            row | {"reviewed": True, "reviewer": "a test"} for row in read_json_lines("t.jsonl")
        ]
        self.write_file("t.jsonl", reviews)
        self.assert_succeeds("evaluate", "--dataset", "t.jsonl", "--output", "run.json")
        documents = [
            line for line in read_json_lines("run.pred.jsonl") if line["kind"] == "document"
        ]
        self.assertEqual(
            [line["meta"] for line in documents], [{"source": "web"}, {"source": "mail"}]
        )

    def test_dictionary_encoding_is_configurable(self):
        Path("names.csv").write_bytes("Köln,city\n".encode("cp1252"))
        Path("old.txt").write_bytes("Köln\n".encode("cp1252"))
        job = ["extract", "--model", "rules:names.csv"]
        self.assert_fails("--model-encoding cp1252", *job, self.write_file("new.txt", "Köln\n"))
        for arguments in (
            ["new.txt", "--model-encoding", "cp1252"],
            ["old.txt", "--encoding", "cp1252"],
        ):
            self.assertIn('"text": "Köln"', self.assert_succeeds(*job, *arguments).stdout)

    def test_guidelines_encoding_is_configurable(self):
        Path("rules.txt").write_bytes("Städte".encode("cp1252"))
        gold_path = self.write_file("a.jsonl", make_trip_rows(2))
        job = ["evaluate", "--dataset", gold_path, "--guidelines", "rules.txt"]
        self.assert_fails("--model-encoding cp1252", *job)
        for flag in ("--encoding", "--model-encoding"):
            self.assertEqual(run_cli(*job, flag, "cp1252").status, 0)

    def test_korean_mention_excludes_its_particles(self):
        self.write_file("k.tsv", "서울\tcity\n")
        input_path = self.write_file("a.txt", "서울에서는 서울대학교 서울\n")
        output = self.assert_succeeds("extract", "--model", "rules:k.tsv", input_path).stdout
        offsets = [(span["start"], span["end"]) for span in json.loads(output)["entities"]]
        self.assertEqual(offsets, [(0, 2), (12, 14)])
