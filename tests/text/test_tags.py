"""Decoding and scoring tags in each tagging scheme."""

import random
import unittest

import ner_demo as ner
from ner_demo.text import tags
from tests.support import needs_modules

#: By scheme: the prefix of a single-token entity, then of a first, a middle and a last token.
PREFIXES_BY_SCHEME = {"BIO": "BBII", "IO": "IIII", "IOB1": "IIII", "BIOES": "SBIE", "BILOU": "UBIL"}
PREFIXES_BY_SCHEME |= {"BMES": "SBME", "IOE1": "IIII", "IOE2": "EIIE"}
LABELS = ("PER", "art-other", "road/rail")
SENTENCE_LENGTH = 12


def decode_sentences(sentences, repair="conlleval"):
    return tags.decode_tags(sentences, "{}:{}".format, repair)


def encode_sentence(token_spans, scheme):
    single, first, middle, last = PREFIXES_BY_SCHEME[scheme]
    sentence = ["O"] * SENTENCE_LENGTH
    for start, stop, label in token_spans:
        prefixes = single if stop - start == 1 else first + middle * (stop - start - 2) + last
        if scheme == "IOB1" and start and sentence[start - 1][2:] == label:
            prefixes = "B" + prefixes[1:]
        if scheme == "IOE1" and any(span[::2] == (stop, label) for span in token_spans):
            prefixes = prefixes[:-1] + "E"
        sentence[start:stop] = [f"{prefix}-{label}" for prefix in prefixes]
    return sentence


def encode_sentences(spans_by_sentence, scheme):
    return [encode_sentence(token_spans, scheme) for token_spans in spans_by_sentence]


def generate_token_spans(generator, min_gap):
    token_spans = []
    start = generator.randint(0, 2)
    while (stop := start + generator.randint(1, 4)) <= SENTENCE_LENGTH:
        token_spans.append((start, stop, generator.choice(LABELS)))
        start = stop + generator.randint(min_gap, 2)
    return token_spans


def decode_like_conlleval(sentence):
    token_spans = []
    previous_tag = "O"
    for index, tag in enumerate(sentence):
        if tag[0] in "IE" and previous_tag[0] in "BI" and tag[2:] == previous_tag[2:]:
            token_spans[-1] = (token_spans[-1][0], index + 1, tag[2:])
        elif tag != "O":
            token_spans.append((index, index + 1, tag[2:]))
        previous_tag = tag
    return token_spans


def filter_well_formed(token_spans, sentence, scheme):
    return [
        (start, stop, label)
        for start, stop, label in token_spans
        if encode_sentence([(start, stop, label)], scheme)[start:stop] == sentence[start:stop]
    ]


def generate_random_tags(generator, prefixes):
    vocabulary = ["O", *(f"{prefix}-{label}" for prefix in prefixes for label in "XY")]
    return [generator.choices(vocabulary, k=8) for _ in range(300)]


class DecodingTests(unittest.TestCase):
    def test_token_spans_round_trip_in_every_scheme(self):
        generator = random.Random(1)
        for scheme in PREFIXES_BY_SCHEME:
            min_gap = 1 if scheme == "IO" else 0
            expected_spans = [generate_token_spans(generator, min_gap) for _ in range(200)]
            with self.subTest(scheme):
                result = decode_sentences(encode_sentences(expected_spans, scheme), "error")
                self.assertEqual((result.token_spans, result.repair_count), (expected_spans, 0))

    def test_repair_of_ill_formed_tags_matches_a_reference_decoder(self):
        for prefixes, scheme in (("BI", "BIO"), ("BIES", "BIOES")):
            sentences = generate_random_tags(random.Random(2), prefixes)
            all_spans = list(map(decode_like_conlleval, sentences))
            valid_spans = [
                filter_well_formed(token_spans, sentence, scheme)
                for sentence, token_spans in zip(sentences, all_spans, strict=True)
            ]
            with self.subTest(scheme):
                repaired = decode_sentences(sentences)
                discarded = decode_sentences(sentences, "discard")
                self.assertEqual(
                    (repaired.token_spans, discarded.token_spans), (all_spans, valid_spans)
                )
                invalid_count = sum(map(len, all_spans)) - sum(map(len, valid_spans))
                self.assertEqual(repaired.repair_count, invalid_count)
                self.assertEqual(discarded.repair_count, invalid_count)

    def test_a_tag_from_another_scheme_invalidates_only_its_entity(self):
        token_spans = [generate_token_spans(random.Random(seed), min_gap=1) for seed in range(50)]
        for scheme, invalid_prefix in (("IOB1", "B"), ("IO", "B"), ("BIO", "S"), ("IOE2", "B")):
            sentences = encode_sentences(token_spans, scheme)
            result = decode_sentences([*sentences, [f"{invalid_prefix}-PER"]], "discard")
            self.assertEqual(
                (result.token_spans, result.repair_count), ([*token_spans, []], 1), scheme
            )

    def test_alternative_tag_spellings_are_decoded(self):
        for sentence, label in (
            ("B_X I_X O", "X"),
            ("X-B X-I O", "X"),
            ("b-x i-x o", "x"),
            ("B I O", "entity"),
            ("X X O", "X"),
        ):
            self.assertEqual(decode_sentences([sentence.split()]).token_spans, [[(0, 2, label)]])


class ScoreTagsTests(unittest.TestCase):
    def test_gold_and_predictions_may_use_different_schemes(self):
        token_spans = [generate_token_spans(random.Random(seed), min_gap=1) for seed in range(20)]
        for gold_scheme in PREFIXES_BY_SCHEME:
            for predicted_scheme in PREFIXES_BY_SCHEME:
                gold_tags = encode_sentences(token_spans, gold_scheme)
                predicted_tags = encode_sentences(token_spans, predicted_scheme)
                result = ner.score_tags(gold_tags, predicted_tags)
                self.assertEqual(result.headline.f1, 1, (gold_scheme, predicted_scheme))

    def test_predictions_are_validated_as_bio_only_if_the_gold_is_bio(self):
        for gold_tags, expected_repair_count in ((["O", "B-X"], 1), (["O", "I-X"], 0)):
            result = ner.score_tags([gold_tags], [["O", "I-X"]])
            self.assertEqual(result.repairs["predicted"], expected_repair_count)

    def test_errors_name_the_location_of_the_invalid_tag(self):
        for predicted_tags, message in (
            ([["O", "I-X"]], r"predicted_tags\[0\]\[1\].*repair="),
            ([["B-X", "PER"]], r'\[0\]\[1\]: "PER" is not a tag'),
            ([["B-X", "B"]], r'\[0\]\[1\]: "B" is not a tag'),
            ([["X", "0"]], r'\[0\]\[1\]: "0" is not a tag'),
            ([["X", "_"]], r'\[0\]\[1\]: "_" is not a tag'),
            ([["O", '"B-X"']], "is not a tag"),
            ([[0, 1]], "class numbers"),
            ([["LABEL_1", "LABEL_0"]], "class numbers"),
            ([["O"]], "has 2 tags"),
            ([], "has 1 sentences"),
            (["O", "O"], "not a list of tags"),
        ):
            with self.subTest(message), self.assertRaisesRegex(ner.InputError, message):
                ner.score_tags([["O", "B-X"]], predicted_tags, repair="error")

    @needs_modules("seqeval")
    def test_f1_matches_seqeval(self):
        from seqeval.metrics import f1_score

        gold = generate_random_tags(random.Random(3), "BI")
        predicted = generate_random_tags(random.Random(4), "BI")
        result = ner.score_tags(gold, predicted)
        self.assertAlmostEqual(result.micro().f1, f1_score(gold, predicted))
        self.assertAlmostEqual(result.macro().f1, f1_score(gold, predicted, average="macro"))
