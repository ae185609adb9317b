"""`explain` gives applicable advice, and lists gold errors only on sufficient evidence."""

import unittest

import ner_demo as ner
from tests.support import make_trip_rows

GOLD = make_trip_rows(40)


def get_advice(predictions):
    return ner.explain(GOLD, {"system": predictions}).to_dict()["systems"]["system"]["advice"]


def create_spurious_span(row, **fields):
    start = row["text"].index("trip")
    return {"start": start, "end": start + 4, "label": "person", **fields}


class ThresholdAdviceTests(unittest.TestCase):
    def test_no_threshold_is_advised_for_spans_without_scores(self):
        missing = [row["entities"][:1] for row in GOLD]
        spurious = [[*row["entities"], create_spurious_span(row)] for row in GOLD]
        self.assertRegex(get_advice(missing), "never finds: try a model")
        self.assertNotIn("threshold", get_advice(missing) + get_advice(spurious))

    def test_no_threshold_is_advised_if_none_improves_f1(self):
        predictions = [[row["entities"][0] | {"score": 0.9}] for row in GOLD]
        self.assertNotIn("threshold", get_advice(predictions))

    def test_threshold_that_improves_f1_is_advised(self):
        predictions = []
        for row in GOLD:
            correct_spans = [span | {"score": 0.9} for span in row["entities"]]
            predictions.append([*correct_spans, create_spurious_span(row, score=0.6)])
        self.assertIn("threshold=0.6 should raise F1 to about 1.0000", get_advice(predictions))


class GoldErrorTests(unittest.TestCase):
    def assert_errors_withheld(self, predictions, expected_reason):
        analysis = ner.explain(GOLD, {"a": predictions, "b": predictions})
        self.assertEqual(analysis.find_likely_gold_errors(), [])
        self.assertIn(expected_reason, " ".join(str(analysis).split()))

    def test_inaccurate_systems_report_no_gold_errors(self):
        predictions = [row["entities"] if index < 10 else [] for index, row in enumerate(GOLD)]
        self.assert_errors_withheld(predictions, "Not used to look for gold errors: a, b.")

    def test_shared_systematic_error_is_not_reported_as_gold_errors(self):
        predictions = [[*row["entities"], create_spurious_span(row)] for row in GOLD]
        self.assert_errors_withheld(predictions, "dispute 40 places in 80 gold spans")

    def test_label_that_the_systems_lack_is_not_disputed(self):
        gold = [
            row | {"entities": [*row["entities"], create_spurious_span(row, label="event")]}
            for row in GOLD[:8]
        ]
        analysis = ner.explain([*gold, *GOLD[8:]], {"a": GOLD, "b": GOLD})
        self.assertEqual(analysis.find_likely_gold_errors(), [])

    def test_inaccurate_systems_do_not_outvote_accurate_ones(self):
        gold = [GOLD[0] | {"entities": GOLD[0]["entities"][:1]}, *GOLD[1:]]
        empty = [[] for _ in GOLD]
        systems = {"a": GOLD, "b": GOLD, "c": empty, "d": empty, "e": empty}
        errors = ner.explain(gold, systems).find_likely_gold_errors()
        self.assertEqual(
            [(error["document_id"], error["label"]) for error in errors], [("0", "location")]
        )
