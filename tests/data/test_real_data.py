"""Tests on the public files under NER_DEMO_DATA."""

import csv
import json
import unittest

import ner_demo as ner
from tests.support import DATA_DIRECTORY, needs_data

from .files import FileTestCase, list_mentions, list_texts_and_spans

#: Strict, exact, partial and type F1, then the interval of strict. Strict is the published F1.
WNUT_EXPECTED_SCORES = {
    "uh_ritual": (0.4186, 0.5283, 0.5743, 0.4741, 0.385, 0.453),
    "spinningbytes": (0.4078, 0.5413, 0.6085, 0.4908, 0.375, 0.440),
    "sjtu_adapt": (0.4042, 0.5592, 0.6058, 0.4507, 0.371, 0.437),
    "arcada": (0.3998, 0.5734, 0.6211, 0.4566, 0.368, 0.432),
    "flytxt": (0.3835, 0.5470, 0.5881, 0.4247, 0.350, 0.417),
    "mic-cis": (0.3706, 0.5066, 0.5655, 0.4223, 0.340, 0.401),
    "drexel_cci": (0.2630, 0.3164, 0.3651, 0.3247, 0.230, 0.296),
}
STOCKMARK_FIELDS = {"start": "span.0", "end": "span.1", "label": "type", "mention": "name"}


@needs_data
class WnutSubmissionsTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        directory = DATA_DIRECTORY / "general/wnut17"
        gold = ner.load_dataset(directory / "emerging.test.annotated")
        files = sorted((directory / "submissions").iterdir())
        cls.systems = {path.stem: ner.load_predictions(path, gold) for path in files}
        cls.comparison = ner.compare(gold, cls.systems)

    def test_ranking_scores_and_intervals_match_the_expected_values(self):
        self.assertEqual(self.comparison.ranking, list(WNUT_EXPECTED_SCORES))
        for name, (*expected_f1s, low, high) in WNUT_EXPECTED_SCORES.items():
            score = self.comparison.scores[name]
            with self.subTest(name):
                schemes = score.to_dict()["schemes"].values()
                self.assertEqual([round(scheme["f1"], 4) for scheme in schemes], expected_f1s)
                self.assertAlmostEqual(score.interval()[0], low, delta=0.005)
                self.assertAlmostEqual(score.interval()[1], high, delta=0.005)

    def test_seven_pairs_differ_significantly(self):
        significant_pairs = {
            frozenset((test.a, test.b)) for test in self.comparison.differences if test.real
        }
        expected = [("drexel_cci", name) for name in list(WNUT_EXPECTED_SCORES)[:-1]] + [
            ("uh_ritual", "mic-cis")
        ]
        self.assertEqual(
            (len(self.comparison.differences), significant_pairs),
            (21, set(map(frozenset, expected))),
        )
        self.assertAlmostEqual(
            self.comparison.between("uh_ritual", "spinningbytes").p, 0.49, delta=0.02
        )

    def test_repairs_and_changed_tokens_are_reported(self):
        self.assertIn("1,283 of its", str(self.systems["mic-cis"]))
        self.assertIn("spinningbytes: Repaired 34 ", str(self.comparison))


@needs_data
class ManifestTest(FileTestCase):
    def test_every_file_loads_with_its_counts_or_reports_its_error(self):
        with (DATA_DIRECTORY / "MANIFEST.tsv").open(encoding="utf-8", newline="") as file:
            rows = [row for row in csv.DictReader(file, delimiter="\t") if row["entities"] != "-"]
        self.assertTrue(rows)
        for row in rows:
            with self.subTest(row["path"]):
                self.assert_matches_manifest(DATA_DIRECTORY / row["path"], row)

    def assert_matches_manifest(self, path, row):
        document_count = int(row["documents_or_sentences"].split()[0])
        entity_count = int(row["entities"].split()[0])
        options = {"fields": STOCKMARK_FIELDS} if "stockmark" in row["path"] else {}
        if "discontinuous" in row["format"]:
            with self.assert_input_error(f"{path}:", "is discontinuous", "--discontinuous"):
                ner.load_dataset(path)
            options = {"discontinuous": "cover"}
        elif "stored text != " in row["format"]:
            with self.assert_input_error(f"{path}:", ", not ", "--bad-spans drop"):
                ner.load_dataset(path)
            options = {"bad_spans": "drop"}
            entity_count -= 1
        elif "by column" in row["entities"]:  # A span that is in both columns counts once.
            outer_layer = list_texts_and_spans(ner.load_dataset(path, tag_column=2))
            inner_layer = list_texts_and_spans(ner.load_dataset(path, tag_column=3))
            spans_by_document = [
                outer_spans + inner_spans
                for (_, outer_spans), (_, inner_spans) in zip(outer_layer, inner_layer, strict=True)
            ]
            self.assertEqual(sum(map(len, spans_by_document)), entity_count)
            entity_count = sum(len(set(spans)) for spans in spans_by_document)
        dataset = ner.load_dataset(path, **options)
        self.assertEqual(
            (len(dataset), len(list_mentions(dataset))), (document_count, entity_count)
        )
        for document in dataset:
            for span in document.entities:
                self.assertEqual(document.text[span.start : span.end], span.text)

    def test_meddocan_offsets_count_the_byte_order_mark(self):
        directory = DATA_DIRECTORY / "pii/meddocan-test"
        dataset = ner.load_dataset(directory)
        self.assertEqual(len(dataset), len(list(directory.glob("*.ann"))))
        self.assertTrue(any(document.text.startswith("\ufeff") for document in dataset))
        for document in dataset:
            annotation_lines = (
                (directory / f"{document.document_id}.ann").read_text("utf-8").splitlines()
            )
            expected_mentions = [
                line.split("\t")[2] for line in annotation_lines if line.startswith("T")
            ]
            self.assertEqual([span.text for span in document.entities], expected_mentions)

    def test_few_nerd_class_numbers_have_their_published_names(self):
        names = json.loads((DATA_DIRECTORY / "few-nerd/class_names.json").read_text("utf-8"))
        dataset = ner.load_dataset(DATA_DIRECTORY / "few-nerd/hf_card_row.jsonl", label_set="fine")
        self.assertEqual(list(dataset.labels), names["fine_ner_tags"][1:])
