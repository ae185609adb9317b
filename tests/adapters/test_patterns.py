"""Pattern-based identifier detection. All examples are invented, or are published test numbers."""

import unittest

import ner_demo as ner
from tests.support import needs_modules

EXAMPLES_BY_LABEL = {
    "email": ["kit.ray+news@mail.example.org", "zoë@exämple.de"],
    "url": ["https://example.org/a?b=1,2", "www.example.co.uk/x", "example.com"],
    "ip address": ["192.0.2.17", "2001:db8::8a2e:370:7334"],
    "iban": ["GB82 WEST 1234 5698 7654 32", "DE89370400440532013000"],
    "card": ["4111 1111 1111 1111", "3782-822463-10005"],
    "national id": ["078-05-1120", "AB 12 34 56 C", "12345678Z"],
    "phone": ["+44 20 7946 0958", "(202) 555-0143", "202.555.0143 x12"],
    "date": [
        "3 May 2020",
        "March 3rd, 1999",
        "2020-05-03T10:15:00Z",
        "03/05/20",
        "June 1998",
        "1987",
    ],
    "amount": ["$1,200.50", "EUR 2,500", "5,000 Turkish liras (TRY)", "12 %"],
    "age": ["42 years old", "six-year-old"],
    "postal address": [
        "221B Baker Street, London NW1 6XE",
        "1600 Elm Ave Apt. 4\nSpringfield, IL 62704",
        "Musterstraße 12, 10115 Berlin",
        "12 rue de la Paix, 75002 Paris",
        "P.O. Box 123",
    ],
    "titled name": ["Mr J.K. Okafor", "Dr. Ana de la Cruz"],
    "reference number": ["36110/97", "INV-2020-A17"],
}


@needs_modules("phonenumbers", "stdnum", "detect_secrets")
class PatternTests(unittest.TestCase):
    def setUp(self):
        self.model = ner.load_model("patterns")

    def test_each_example_matches_in_full_with_its_label(self):
        for label, examples in EXAMPLES_BY_LABEL.items():
            for example in examples:
                with self.subTest(example):
                    (spans,) = self.model.extract([f"it was ({example}), they said."])
                    self.assertEqual(
                        [(span.text, span.label) for span in spans], [(example, label)]
                    )

    def test_unusual_separators_and_adjacent_text_do_not_prevent_a_match(self):
        for separator in ("  ", "\t", "\u2009", "–", " - ", "\n"):
            card = separator.join(["4111", "1111", "1111", "1111"])
            self.assertEqual(
                [span.text for span in self.model.extract([f"卡{card}."], ["card"])[0]], [card]
            )
        for text, label, expected in (
            ("212-555-0187 / 212-555-0188", "phone", ["212-555-0187", "212-555-0188"]),
            ("电话2025550143", "phone", ["2025550143"]),
            ("jose\u0301@example.org", "email", ["jose\u0301@example.org"]),
        ):
            self.assertEqual(
                [span.text for span in self.model.extract([text], [label])[0]], expected
            )

    def test_ordinary_prose_has_no_matches(self):
        prose = (
            "We may walk 3 miles, e.g. on the 2nd loop of route 66. Pi is 3.14159; see Table 12."
        )
        self.assertEqual(self.model.extract([prose]), [[]])

    def test_card_matches_between_other_numbers(self):
        (spans,) = self.model.extract(["pay 12 4111 1111 1111 1111 2026"], ["credit card number"])
        self.assertIn("4111 1111 1111 1111", spans[0].text)

    def test_unrequested_date_is_not_a_phone_or_reference_number(self):
        text = "2020-01-02 10:11:12 and 02.01.2020: call 212-555-0187 about 2020-01-02-7731"
        (spans,) = self.model.extract([text], ["phone", "reference number"])
        self.assertEqual([span.text for span in spans], ["212-555-0187", "2020-01-02-7731"])

    def test_unrequested_label_does_not_suppress_a_requested_one(self):
        (spans,) = self.model.extract(["4111111111111111"], ["reference number"])
        self.assertEqual([span[:2] for span in spans], [(0, 16)])
