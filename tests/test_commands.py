"""Common usage errors on the command line."""

from tests.support import TempDirectoryTestCase, make_trip_rows

CONLL = "Mary B-PER\nleft O\n\nLima B-LOC\nis O\nfar O\n"
SCORE_ARGUMENTS = ["evaluate", "--dataset", "gold.jsonl", "--predictions"]


class UsageErrorTests(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        self.write_file("gold.jsonl", make_trip_rows(3))

    def test_a_threshold_on_a_model_without_scores_prints_a_note(self):
        for arguments in (["evaluate"], ["extract", "gold.jsonl", "--model", "rules"]):
            self.assertIn(
                "without a score",
                self.assert_succeeds(*arguments, "--threshold", 0.9).unwrapped_output,
            )
            self.assertNotIn("without a score", self.assert_succeeds(*arguments).unwrapped_output)

    def test_a_flag_before_a_subcommand_is_an_error(self):
        arguments = ["data", "--limit", 1, "convert", "gold.jsonl", "a.json"]
        self.assert_fails("--limit must come after convert", *arguments)

    def test_a_usage_error_shows_examples(self):
        self.assert_fails(
            "unrecognized .* --dataset test.conll --predictions", "evaluate", "a", "b"
        )

    def test_extract_reads_conll_input_by_sentence(self):
        arguments = ["extract", "--model", "rules", self.write_file("a.txt", CONLL)]
        self.assertEqual(len(self.assert_succeeds(*arguments).stdout.splitlines()), 2)
        self.assertEqual(
            len(self.assert_succeeds(*arguments, "--format", "lines").stdout.splitlines()), 5
        )
        self.write_file("a.txt", f"token tag\n{CONLL}")
        self.assertEqual(len(self.assert_succeeds(*arguments).stdout.splitlines()), 2)

    def test_an_error_in_predictions_names_the_prediction_flag(self):
        text = (self.temp_directory / "gold.jsonl").read_text("utf-8")
        predictions_path = self.write_file("typed.jsonl", text.replace('"label"', '"type"'))
        self.assert_fails("--prediction-fields", *SCORE_ARGUMENTS, predictions_path)
        self.assert_succeeds(
            *SCORE_ARGUMENTS, predictions_path, "--prediction-fields", "label=type"
        )
        predictions_path.write_bytes(text.encode("utf-16"))
        self.assert_fails("--prediction-encoding utf-16", *SCORE_ARGUMENTS, predictions_path)
        self.assert_succeeds(*SCORE_ARGUMENTS, predictions_path, "--prediction-encoding", "utf-16")
