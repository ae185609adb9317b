"""All four schemes against reference matchers that don't use a sweep line."""

import random
import unittest
from collections import Counter
from functools import cache

from .spans import SCHEMES, get_values, score_document


def compute_credit(scheme, gold_span, predicted_span):
    if not (gold_span[0] < predicted_span[1] and predicted_span[0] < gold_span[1]):
        return 0
    if scheme == "type":
        return int(gold_span[2] == predicted_span[2])
    if scheme == "strict":
        return int(gold_span == predicted_span)
    if gold_span[:2] == predicted_span[:2]:
        return 1
    return 0.5 if scheme == "partial" else 0


def compute_max_credit(scheme, gold, predicted):
    """Return the maximum credit over every one-to-one pairing, by exhaustive search."""

    @cache
    def search_from(gold_index, used_indices):
        if gold_index == len(gold):
            return 0
        max_credit = search_from(gold_index + 1, used_indices)
        for index, span in enumerate(predicted):
            if index in used_indices:
                continue
            if credit := compute_credit(scheme, gold[gold_index], span):
                remaining_credit = search_from(gold_index + 1, used_indices | {index})
                max_credit = max(max_credit, credit + remaining_credit)
        return max_credit

    return search_from(0, frozenset())


def count_max_pairs(scheme, gold, predicted):
    """Return the size of a maximum matching, by augmenting paths. This scales to long documents."""
    gold_by_predicted_index = {}

    def try_augment(gold_span, visited_indices):
        for index, predicted_span in enumerate(predicted):
            if index not in visited_indices and compute_credit(scheme, gold_span, predicted_span):
                visited_indices.add(index)
                paired_span = gold_by_predicted_index.get(index)
                if paired_span is None or try_augment(paired_span, visited_indices):
                    gold_by_predicted_index[index] = gold_span
                    return True
        return False

    return sum(try_augment(span, set()) for span in gold)


def draw_spans(generator, span_count, text_length, max_span_length):
    starts = generator.choices(range(text_length), k=span_count)
    labels = generator.choices("AB", k=span_count)
    ends = [min(text_length, start + generator.randint(1, max_span_length)) for start in starts]
    return list(zip(starts, ends, labels, strict=True))


def draw_case(generator, max_span_count=6, text_length=10, max_span_length=6):
    """Return nested and crossing gold, and predictions that copy some of it, possibly twice."""
    gold_count = generator.randint(0, max_span_count)
    gold = sorted(set(draw_spans(generator, gold_count, text_length, max_span_length)))
    predicted_count = generator.randint(0, max_span_count - 1)
    predicted = draw_spans(generator, predicted_count, text_length, max_span_length)
    copy_count = generator.randint(0, len(gold) // 2 + 1)
    if gold:
        predicted += generator.choices(gold, k=copy_count)
    return gold, predicted


def shift_spans(spans, offset):
    return [(start + offset, end + offset, label) for start, end, label in spans]


class MatchingTests(unittest.TestCase):
    def assert_credits(self, generator, gold, predicted, expected_credits):
        def score_shuffled():
            shuffled_gold = generator.sample(gold, len(gold))
            shuffled_predicted = generator.sample(predicted, len(predicted))
            return score_document(shuffled_gold, shuffled_predicted, "x" * 1_000, labels=["A", "B"])

        case = (gold, predicted)
        result = score_shuffled()
        self.assertEqual(result, score_shuffled(), case)
        for scheme, expected in expected_credits.items():
            actual = result["schemes"][scheme]
            self.assertEqual(actual["correct"] + actual["partial"] / 2, expected, (scheme, case))
            self.assertGreaterEqual(min(actual.values()), 0, (scheme, case))
            pair_count = sum(get_values(actual, "correct incorrect partial"))
            self.assertEqual(pair_count + actual["missed"], len(gold))
            self.assertEqual(pair_count + actual["spurious"], len(predicted))
            self.assertAlmostEqual(actual["f1"] * (len(gold) + len(predicted)), 2 * expected)
        match_counts = Counter(label for _, _, label in set(gold) & set(predicted))
        for label, counts in result["labels"].items():
            tp = match_counts[label]
            fn = sum(span[2] == label for span in gold) - tp
            fp = sum(span[2] == label for span in predicted) - tp
            self.assertEqual(get_values(counts, "tp fn fp"), (tp, fn, fp))

    def test_short_documents_match_exhaustive_search(self):
        generator = random.Random(1)
        for _ in range(2_500):
            gold, predicted = draw_case(generator, max_span_length=generator.choice([2, 6]))
            credits = {scheme: compute_max_credit(scheme, gold, predicted) for scheme in SCHEMES}
            self.assert_credits(generator, gold, predicted, credits)

    def test_concatenated_documents_get_the_sum_of_their_credits(self):
        generator = random.Random(2)
        for _ in range(30):
            gold = []
            predicted = []
            credits = dict.fromkeys(SCHEMES, 0)
            for offset in range(0, 400, 10):
                segment_gold, segment_predicted = draw_case(generator)
                for scheme in SCHEMES:
                    credits[scheme] += compute_max_credit(scheme, segment_gold, segment_predicted)
                gold += shift_spans(segment_gold, offset)
                predicted += shift_spans(segment_predicted, offset)
            self.assert_credits(generator, gold, predicted, credits)

    def test_long_documents_with_long_spans_get_a_maximum_matching(self):
        generator = random.Random(3)
        for _ in range(100):
            gold, predicted = draw_case(generator, 80, 300, generator.choice([4, 12, 100]))
            credits = {
                scheme: count_max_pairs(scheme, gold, predicted)
                for scheme in ("strict", "exact", "type")
            }
            self.assert_credits(generator, gold, predicted, credits)
