"""The `data check` command."""

import json

from .files import RECORDS, FileTestCase, to_json_lines, to_span_dicts


class CheckCommandTest(FileTestCase):
    def run_strict_check(self, *texts):
        paths = [self.write_file(text, f"split{number}") for number, text in enumerate(texts)]
        output_path = self.temp_directory / "check.json"
        status, stdout, _ = self.run_data_command(
            "check", *paths, "--strict", "--output", output_path
        )
        return status, stdout, json.loads(output_path.read_text("utf-8"))

    def test_clean_data_has_statistics_and_no_problems(self):
        status, stdout, report = self.run_strict_check(to_json_lines(RECORDS))
        (split,) = report["splits"]
        self.assertEqual((status, split["labels"]), (0, {"LOC": 3, "PER": 1}))
        self.assertEqual(split["characters"], {"p50": 24, "p95": 25, "max": 25})
        self.assertEqual((split["documents"], split["without_entities"]), (3, 1))
        self.assertIn("No problem found", stdout)

    def test_overlaps_edge_whitespace_and_conflicts_are_counted(self):
        span_lists = ([(0, 5, "A"), (0, 2, "A"), (3, 8, "A")], [(2, 5, "A")])
        status, _, report = self.run_strict_check(
            to_json_lines(
                {"text": "ab cd ef", "entities": to_span_dicts(spans)} for spans in span_lists
            )
        )
        for name in ("nested", "crossing", "edge_whitespace", "conflicts"):
            self.assertEqual(report["splits"][0][name]["count"], 1, name)
        self.assertEqual((status, len(report["problems"])), (1, 2))

    def test_repairs_fail_only_a_strict_check(self):
        status, _, report = self.run_strict_check("a B-X\nb O\nc I-X\n")
        self.assertEqual((status, report["splits"][0]["repairs"]), (1, 1))
        self.assertEqual(self.run_data_command("check", self.temp_directory / "split0")[0], 0)

    def test_leaks_ignore_case_and_spacing(self):
        test_split = "SÃO B-LOC\nPAULO, O\nRIO O\n\nLima B-LOC\n"
        status, stdout, report = self.run_strict_check(to_json_lines(RECORDS), test_split)
        (leak,) = report["leaks"]
        self.assertEqual((status, leak["text_share"], leak["mentions"]), (1, 0.5, 1))
        self.assertIn("split1: 1 text also in split0", stdout)

    def test_an_unreadable_file_exits_with_status_2(self):
        status, stdout, stderr = self.run_data_command("check", self.write_file(b"\xff\xfe\0"))
        self.assertEqual((status, stdout), (2, ""))
        self.assertIn("file is not utf-8 text", stderr)
