"""Interactive use of the scoring API, as in a notebook."""

import pickle
import unittest

import ner_demo as ner
from tests.support import needs_modules

TOKENS = [["Ana", "Paz", "left", "Lima"]]
GOLD_TAGS = [["B-PER", "I-PER", "O", "B-LOC"]]
PREDICTED_TAGS = [["B-PER", "O", "O", "B-LOC"]]


class NotebookTests(unittest.TestCase):
    def test_a_printed_score_can_be_pickled_and_compared_later(self):
        result = ner.score_tags(GOLD_TAGS, PREDICTED_TAGS)
        printed_text = str(result)
        restored = pickle.loads(pickle.dumps(result))
        self.assertEqual(str(restored), printed_text)
        self.assertEqual(ner.compare({1: restored, 2: result}).between(1, 2).p, 1)

    def test_tags_with_their_tokens_can_be_explained(self):
        gold = ner.from_tags(TOKENS, GOLD_TAGS)
        predicted = ner.from_tags(TOKENS, PREDICTED_TAGS)
        self.assertEqual(
            ner.score(gold, predicted).micro(), ner.score_tags(GOLD_TAGS, PREDICTED_TAGS).micro()
        )
        self.assertIn("[Ana Paz](PER)", str(ner.explain(gold, {"predicted": predicted})))

    def test_a_table_has_text_and_html_representations(self):
        table = ner.score_tags(GOLD_TAGS, PREDICTED_TAGS).build_label_table()
        self.assertRegex(repr(table), r"\nLOC +1.0000")
        self.assertIn(">LOC</td>", table._repr_html_())

    def test_common_misuse_raises_input_error(self):
        gold = ner.from_tags(TOKENS, GOLD_TAGS)
        result = ner.score_tags(GOLD_TAGS, PREDICTED_TAGS)
        for message, call in (
            ("already scored", lambda: ner.compare({"a": result}, labels=["PER"])),
            ('mean "PER"', lambda: ner.score_tags(GOLD_TAGS, PREDICTED_TAGS, ["O", "B-PER"])),
            ('mean "PER"', lambda: ner.score_tags(GOLD_TAGS, PREDICTED_TAGS, ["per"])),
            ("from_tags", lambda: ner.score(gold, PREDICTED_TAGS)),
            ("from_tags", lambda: ner.explain(result)),
            ("from_tags", lambda: ner.explain({"a": result})),
            ("not a record", lambda: ner.score(gold, ["document_id", "entities"])),
            ("each sentence", lambda: ner.from_tags(TOKENS[0], GOLD_TAGS[0])),
            (r"sentences\[0\]", lambda: ner.from_tags(TOKENS, [["O"]])),
        ):
            with self.subTest(message), self.assertRaisesRegex(ner.InputError, message):
                call()

    @needs_modules("pandas")
    def test_pandas_series_and_numpy_seeds_are_accepted(self):
        import pandas as pd

        frame = pd.DataFrame({"sentence": [0, 0, 1, 1], "tag": ["B-PER", "O", "B-LOC", "O"]})
        sentences = [rows.tag for _, rows in frame.groupby("sentence")]
        result = ner.score_tags(sentences, sentences)
        self.assertEqual(result.interval(seed=frame.sentence.max()), result.interval(seed=1))

    @needs_modules("numpy")
    def test_an_array_as_a_span_is_rejected(self):
        import numpy as np

        with self.assertRaisesRegex(ner.InputError, "isn't a span in a shape that we know"):
            ner.score(ner.from_tags(TOKENS, GOLD_TAGS), [[np.array([0, 3])]])
