"""`score` on small cases: schemes, metrics, coverage, validation, signatures and display."""

import json
import unittest
from itertools import permutations
from types import SimpleNamespace

import ner_demo as ner

from .spans import SCHEMES, get_values, make_document, make_entities, make_record, score_document

SPAN_A = (0, 5, "A")
SPAN_B = (6, 9, "B")


class SchemeTests(unittest.TestCase):
    def test_a_gold_span_counts_once_when_it_is_predicted_in_two_parts(self):
        schemes = score_document([(0, 9, "X")], [(0, 4, "X"), (5, 9, "X")])["schemes"]
        for scheme in SCHEMES:
            self.assertEqual(sum(get_values(schemes[scheme], "correct incorrect partial")), 1)
            self.assertEqual(get_values(schemes[scheme], "missed spurious"), (0, 1))

    def test_type_prefers_the_matching_label_in_either_order(self):
        for predicted in permutations([(0, 4, "B"), (1, 5, "A")]):
            type_counts = score_document([SPAN_A], predicted, labels=["A", "B"])["schemes"]["type"]
            self.assertEqual(get_values(type_counts, "correct incorrect spurious"), (1, 0, 1))

    def test_strict_prefers_the_exact_span_in_either_order(self):
        for predicted in permutations([(1, 5, "A"), SPAN_A]):
            self.assertEqual(
                get_values(score_document([SPAN_A], predicted)["micro"], "tp fp fn"), (1, 1, 0)
            )

    def test_partial_gives_full_credit_to_the_exact_span(self):
        partial = score_document([SPAN_A], [(0, 3, "A"), SPAN_A])["schemes"]["partial"]
        self.assertEqual(get_values(partial, "correct partial recall"), (1, 0, 1))

    def test_type_prefers_two_pairs_to_one_exact_match(self):
        result = score_document([(0, 2, "A"), SPAN_A], [SPAN_A, (3, 6, "A")])
        self.assertEqual(result["schemes"]["type"]["correct"], 2)

    def test_a_false_positive_belongs_to_its_own_label(self):
        labels = score_document([], [(0, 2, "A")], labels=["A", "B"])["labels"]
        self.assertEqual((labels["A"]["fp"], labels["B"]["fp"]), (1, 0))

    def test_a_span_inside_a_word_is_valid(self):
        result = score_document([], [(0, 4, "LOC")], "Oslofjord", labels=["LOC"])
        self.assertEqual((result["micro"]["fp"], result["coverage"]), (1, 1))

    def test_a_missing_record_withholds_the_headline(self):
        result = ner.score(
            [make_document([SPAN_A], "1"), make_document([SPAN_A], "2")],
            [make_record([SPAN_A], "1")],
        ).to_dict()
        self.assertEqual(get_values(result, "completion coverage headline"), (0.5, 0.5, None))
        self.assertEqual(get_values(result["micro"], "tp fn"), (1, 1))

    def test_an_inside_tag_without_a_begin_tag_is_repaired_or_discarded(self):
        gold = [["O", "B-X", "I-X"]]
        predicted = [["O", "I-X", "I-X"]]
        result = ner.score_tags(gold, predicted)
        self.assertEqual((result.headline.f1, result.repairs["predicted"]), (1, 1))
        self.assertEqual(ner.score_tags(gold, predicted, repair="discard").headline.f1, 0)


class MetricTests(unittest.TestCase):
    def test_macro_counts_labels_without_gold(self):
        result = score_document([SPAN_A, SPAN_B], [SPAN_A], labels=["A", "B", "C", "D"])
        self.assertEqual(get_values(result["macro"], "precision recall f1"), (0.25, 0.25, 0.25))
        self.assertEqual(result["headline"], {"precision": 1, "recall": 0.5, "f1": 2 / 3})
        self.assertEqual(json.loads(json.dumps(result)), result)

    def test_macro_excludes_labels_without_gold_unless_they_were_requested(self):
        gold = ner.Dataset(
            "d",
            (ner.Document("d", "x" * 9, (ner.Span(0, 5, "xxxxx", "A"),)),),
            {"A": "a", "B": "b"},
        )
        self.assertEqual(ner.score(gold, gold).macro(), (1, 1, 1))
        self.assertEqual(ner.score(gold, [make_entities([SPAN_A, SPAN_B])]).macro(), (1, 1, 1))
        self.assertEqual(ner.score(gold, gold, ["A", "B"]).macro(), (0.5, 0.5, 0.5))
        self.assertIn("Macro leaves out the labels without gold: B", str(ner.score(gold, gold)))

    def test_undefined_ratios_are_zero(self):
        result = ner.score([make_document([])], [[]])
        self.assertEqual((result.headline, result.interval()), ((0, 0, 0), (0, 1)))

    def test_adjacent_spans_do_not_overlap(self):
        partial = score_document([(0, 3, "A")], [(3, 6, "A")])["schemes"]["partial"]
        self.assertEqual(get_values(partial, "partial missed spurious"), (0, 1, 1))

    def test_an_unknown_label_matches_nothing_in_any_scheme(self):
        result = score_document([SPAN_A], [(0, 5, "a")])
        self.assertEqual(get_values(result, "unknown_label_spans coverage"), (1, 1))
        self.assertEqual((result["micro"]["fp"], result["labels"]["A"]["fp"]), (1, 0))
        self.assertEqual(get_values(result["schemes"]["exact"], "correct spurious"), (0, 1))

    def test_unrequested_labels_are_excluded_on_both_sides(self):
        result = score_document([SPAN_A, SPAN_B], [SPAN_A, (0, 1, "B"), (0, 99, "B")], labels=["A"])
        self.assertEqual(result["headline"]["f1"], 1)
        self.assertEqual(result["left_out"], {"gold": 1, "predicted": 2})

    def test_every_shape_of_predictions_gives_the_same_score(self):
        gold = [make_document([SPAN_A], "1"), make_document([SPAN_B], "2")]
        expected = ner.score(gold, [make_record([SPAN_A], "1"), make_record([], "2")]).to_dict()
        span = SimpleNamespace(start=0, end=5, label="A")
        for predictions in (
            [make_record([], 2), make_record([SPAN_A], 1)],
            {"2": [], "1": make_entities([SPAN_A])},
            [[ner.Span(0, 5, "xxxxx", "A", 0.9)], []],
            iter([SimpleNamespace(document_id="1", entities=[span]), make_record([], "2")]),
        ):
            self.assertEqual(ner.score(gold, predictions).to_dict(), expected)


class CoverageTests(unittest.TestCase):
    def test_an_invalid_span_is_a_false_positive_and_lowers_coverage(self):
        for invalid_fields in (
            *({"start": start} for start in (-1, 5, 6, 0.5, False, "0", None)),
            {"end": 21},
            {"text": "other"},
            {"label": None},
        ):
            predictions = [[make_entities([SPAN_A])[0] | invalid_fields]]
            with self.subTest(invalid_fields):
                result = ner.score([make_document([SPAN_A])], predictions).to_dict()
                self.assertEqual(get_values(result, "completion coverage headline"), (1, 0, None))
                self.assertEqual(
                    get_values(result["schemes"]["partial"], "missed spurious"), (1, 1)
                )
                fp_result = ner.score([make_document([SPAN_A])], predictions, invalid_spans="fp")
                self.assertEqual((fp_result.coverage, fp_result.headline), (1, (0, 0, 0)))

    def test_spans_of_a_failed_document_match_nothing_under_either_protocol(self):
        for status in ("error", "skipped"):
            for protocol in ("withhold", "fp"):
                records = [make_record([SPAN_A], status=status)]
                result = ner.score(
                    [make_document([SPAN_A])], records, invalid_spans=protocol
                ).to_dict()
                self.assertEqual(get_values(result, "completion coverage headline"), (0, 0, None))
                self.assertEqual(get_values(result["micro"], "tp fp fn"), (0, 1, 1))

    def test_repetitions_give_the_first_metrics_and_the_minimum_coverage(self):
        gold = [make_document([SPAN_A])]
        result = ner.score(
            gold, [make_record([], repetition=1, status="error"), make_record([SPAN_A])]
        )
        self.assertEqual((result.micro().f1, result.coverage, result.agreed), (1, 0, False))
        self.assertIsNone(result.headline)
        self.assertTrue(
            ner.score(gold, [make_record([SPAN_A]), make_record([SPAN_A], repetition=1)]).agreed
        )

    def test_repetitions_with_equal_counts_but_different_spans_do_not_agree(self):
        records = [make_record([(0, 1, "A")]), make_record([(0, 2, "A")], repetition=1)]
        self.assertFalse(ner.score([make_document([SPAN_A])], records).agreed)


class ValidationTests(unittest.TestCase):
    def test_invalid_gold_or_records_raise_input_error(self):
        for gold, predictions, message in (
            ([make_document([]), make_document([])], [], 'ID "d" more than once'),
            ([make_document([SPAN_A, SPAN_A])], [], r"\[0,5\).*more than once"),
            ([make_document([(0, 30, "A"), (4, 4, "A")])], [], r"\[0,30\).*first of 2"),
            (
                [make_document([])],
                [make_record([]), make_record([])],
                "Prediction 2.*already has a record",
            ),
            ([make_document([])], [make_record([], "e")], '"e" is not in the gold'),
            ([make_document([])], [make_record([], status="done")], 'status is "done"'),
            ([make_document([])], [{"document_id": "d"}], '"entities" must be a list'),
            ([make_document([])], [[], []], "exactly one prediction"),
            ([], [], "no documents"),
            ("gold.conll", [], "load_dataset"),
            ([["O"]], [["O"]], "score_tags"),
        ):
            with self.subTest(message), self.assertRaisesRegex(ner.InputError, message):
                ner.score(gold, predictions)

    def test_a_text_mismatch_reports_the_first_differing_offset(self):
        prefix = "word " * 30
        with self.assertRaisesRegex(ner.InputError, r"offset 153 it has 'e\\u0301' for '\\xe9'"):
            ner.score(
                [make_document([], text=prefix + "café")],
                [make_record([], text=prefix + "cafe\u0301")],
            )


class SignatureTests(unittest.TestCase):
    def test_the_signature_ignores_span_order_and_predictions(self):
        first = ner.score([make_document([SPAN_A, SPAN_B])], [[]])
        second = ner.score([make_document([SPAN_B, SPAN_A])], [])
        self.assertEqual(first.signature, second.signature)

    def test_scores_with_different_signatures_are_not_compared(self):
        base = ner.score([make_document([SPAN_A])], [[]])
        for component, other in (
            ("documents or gold", ner.score([make_document([(0, 4, "A")])], [[]])),
            ("documents or gold", ner.score([make_document([SPAN_A], text="y" * 20)], [[]])),
            ("labels", ner.score([make_document([SPAN_A])], [[]], ["A", "B"])),
            (
                "counting of invalid spans",
                ner.score([make_document([SPAN_A])], [[]], invalid_spans="fp"),
            ),
        ):
            with (
                self.subTest(component),
                self.assertRaisesRegex(ner.InputError, f"differ in {component}"),
            ):
                ner.compare({"base": base, "other": other})

    def test_the_signature_includes_the_repair_policy(self):
        scores = {
            policy: ner.score_tags([["B-X"]], [["O"]], repair=policy)
            for policy in ("discard", "error")
        }
        with self.assertRaisesRegex(ner.InputError, "differ in tag repair"):
            ner.compare(scores)

    def test_the_signature_includes_prompt_names(self):
        documents = (ner.Document("d", "x"),)
        first = ner.score(ner.Dataset("d", documents, {"A": "a"}), [[]])
        second = ner.score(ner.Dataset("d", documents, {"A": "b"}), [[]])
        self.assertNotEqual(first.signature, second.signature)


class DisplayTests(unittest.TestCase):
    def test_labels_and_names_are_escaped(self):
        name = "<script>\x1b[31m\u202e"
        gold = [make_document([(0, 1, name)])]
        predictions = [make_entities([(0, 1, name + "?")])]
        for result in (ner.score(gold, predictions), ner.compare(gold, {name: predictions})):
            self.assertIn("<script>\\x1b[31m\\u202e", str(result))
            self.assertTrue(str(result).replace("\n", "").isprintable())
            self.assertIn("&lt;script&gt;", result._repr_html_())
            self.assertNotIn("<script>", result._repr_html_())

    def test_a_wide_interval_is_marked_and_explained(self):
        gold = [make_document([SPAN_A], "1"), make_document([SPAN_A], "2")]
        self.assertRegex(str(ner.score(gold, [make_entities([SPAN_A]), []])), r"(?s)~\[.*~ marks")
        large_gold = [make_document([SPAN_A], str(index)) for index in range(50)]
        self.assertNotIn("~", str(ner.score(large_gold, large_gold)))

    def test_incomplete_coverage_is_never_rounded_up(self):
        gold = [make_document([], str(number)) for number in range(3_000)]
        self.assertIn("coverage is 99.9%", str(ner.score(gold, gold[1:])))
