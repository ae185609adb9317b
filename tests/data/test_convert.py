"""Format conversion: round trips, lossy policies, bundles and document selection."""

import json
import random
from importlib.util import find_spec

import ner_demo as ner
from ner_demo.data.convert import OUTPUT_FORMATS, save_dataset

from .files import (
    CONTENT,
    RECORDS,
    SAMPLES,
    FileTestCase,
    list_mentions,
    list_texts_and_spans,
    to_json_lines,
    to_span_dicts,
)

REQUIRED_MODULES = {"parquet": "pyarrow", "docbin": "spacy"}

WORDS = ("Lima", "e\u0301", "🙂", "成都", "#", "#tag", "O", "B-X", '"', ",", "[", "{", "12", "=")
WORDS += ("word", "tag", "\\n", "\ufeff", "-DOCSTART-", "'s", "1.5")
LABELS = ("PER", "art-other", "work of art", "地名", "B")


def generate_rows(generator, is_conll_safe):
    """Return random rows. If `is_conll_safe`, CoNLL with one column per layer can hold them."""
    if is_conll_safe:
        vocabulary = [word for word in WORDS if word not in ("\ufeff", "-DOCSTART-")]
        separators = (" ", " ", "", "  ")
        min_word_count = 1
    else:
        vocabulary = WORDS
        separators = (" ", "", "\n", "\r\n", "\t", "\xa0", "\u2028")
        min_word_count = 0
    has_ids = generator.random() < 0.5
    rows = []
    for number in range(generator.randint(1, 4)):
        words = generator.choices(vocabulary, k=generator.randint(min_word_count, 6))
        text = "".join(word + generator.choice(separators) for word in words)
        if is_conll_safe:
            text = text.strip()
        offsets = [index for index, char in enumerate(text) if not (is_conll_safe and char == " ")]
        spans = set()
        for _ in range(generator.randint(0, 3) if offsets else 0):
            first, last = sorted(generator.choices(offsets, k=2))
            spans.add((first, last + 1, generator.choice(LABELS)))
        row = {"text": text, "entities": to_span_dicts(sorted(spans))}
        if has_ids:
            row |= {"id": f"d {number}", "group": f"g{number // 2}"}
        rows.append(row)
    return rows


def get_content_and_ids(dataset):
    return list_texts_and_spans(dataset), [
        (document.document_id, document.group) for document in dataset
    ]


class RoundTripTest(FileTestCase):
    def save_and_reload(self, dataset, output_format):
        save_dataset(dataset, self.temp_directory / "out", output_format, overlaps="columns")
        return ner.load_dataset(
            self.temp_directory / "out", format="nested" if output_format == "conll" else None
        )

    def test_json_formats_round_trip_any_document(self):
        generator = random.Random(1)
        for _ in range(80):
            dataset = self.load_from_content(
                to_json_lines(generate_rows(generator, is_conll_safe=False))
            )
            for output_format in ("bundle", "jsonl", "label-studio"):
                self.assertEqual(
                    get_content_and_ids(self.save_and_reload(dataset, output_format)),
                    get_content_and_ids(dataset),
                    output_format,
                )

    def test_conll_round_trips_any_single_line_document(self):
        generator = random.Random(2)
        for _ in range(200):
            dataset = self.load_from_content(
                to_json_lines(generate_rows(generator, is_conll_safe=True))
            )
            self.assertEqual(
                get_content_and_ids(self.save_and_reload(dataset, "conll")),
                get_content_and_ids(dataset),
            )

    def test_conll_round_trips_exactly_or_raises(self):
        generator = random.Random(3)
        for _ in range(200):
            dataset = self.load_from_content(
                to_json_lines(generate_rows(generator, is_conll_safe=False)[:1])
            )
            try:
                reloaded = self.save_and_reload(dataset, "conll")
            except ner.InputError as error:
                self.assertIn("CoNLL", str(error))
            else:
                self.assertEqual(get_content_and_ids(reloaded), get_content_and_ids(dataset))

    def test_every_format_converts_to_every_target(self):
        available_formats = [
            name for name in OUTPUT_FORMATS if find_spec(REQUIRED_MODULES.get(name, "json"))
        ]
        output = self.temp_directory / "out"
        for name, (_, text) in SAMPLES.items():
            source = self.write_file(text)
            for output_format in available_formats:
                with self.subTest(name, to=output_format):
                    self.assertEqual(
                        self.run_data_command("convert", source, output, "--to", output_format)[0],
                        0,
                    )
                    self.assertEqual(list_texts_and_spans(ner.load_dataset(output)), CONTENT)


class LossyConversionTest(FileTestCase):
    def convert_to_conll(self, text, spans, *flags):
        self.output = self.temp_directory / "out.conll"
        source = self.write_file(to_json_lines([{"text": text, "entities": to_span_dicts(spans)}]))
        return self.run_data_command("convert", source, self.output, *flags)

    def test_overlapping_spans_require_a_policy(self):
        nested = ("FC Köln", [(0, 7, "ORG"), (3, 7, "LOC")])
        status, _, message = self.convert_to_conll(*nested)
        self.assertEqual((status, self.output.exists()), (2, False))
        self.assertIn("--overlaps", message)
        self.assertIn("Dropped 1", self.convert_to_conll(*nested, "--overlaps", "longest")[2])
        self.assertEqual(list_mentions(ner.load_dataset(self.output)), [("FC Köln", "ORG")])
        self.convert_to_conll(*nested, "--overlaps", "columns")
        self.assertEqual(list_texts_and_spans(ner.load_dataset(self.output)), [nested])

    def test_line_breaks_and_edge_whitespace_require_normalization(self):
        multiline = (" to\nLima ", [(3, 9, "LOC")])
        status, _, message = self.convert_to_conll(*multiline)
        self.assertEqual((status, self.output.exists()), (2, False))
        self.assertIn("--whitespace normalize", message)
        self.assertIn(
            "Changed the whitespace",
            self.convert_to_conll(*multiline, "--whitespace", "normalize")[2],
        )
        self.assertEqual(
            list_texts_and_spans(ner.load_dataset(self.output)), [("to Lima", [(3, 7, "LOC")])]
        )

    def test_the_input_is_never_replaced(self):
        source = self.write_file(to_json_lines(RECORDS), "gold.jsonl")
        self.assertEqual(self.run_data_command("convert", source, source, "--limit", 1)[0], 2)
        self.assertEqual(list_texts_and_spans(ner.load_dataset(source)), CONTENT)


class BundleTest(FileTestCase):
    def setUp(self):
        super().setUp()
        self.source = self.write_file(SAMPLES["tabs.tsv"][1], "a.tsv")
        self.bundle_path = self.temp_directory / "a.json"
        self.run_data_command("convert", self.source, self.bundle_path)

    def format_edited_bundle(self, edit, keep_hash=True):
        bundle = json.loads(self.bundle_path.read_text("utf-8"))
        edit(bundle)
        if not keep_hash:
            del bundle["sha256"]
        return json.dumps(bundle, indent=2)

    def test_a_reformatted_bundle_loads_as_the_same_dataset(self):
        original = ner.load_dataset(self.source)
        reloaded = self.load_from_content(self.format_edited_bundle(lambda _: None))
        self.assertEqual(reloaded, original)
        self.assertEqual(ner.score(reloaded, []).signature, ner.score(original, []).signature)

    def test_any_edit_is_refused_until_the_hash_is_removed(self):
        for edit in (
            lambda bundle: bundle["documents"][1].update(text="changed"),
            lambda bundle: bundle["documents"][0]["entities"].pop(),
            lambda bundle: bundle["documents"].pop(),
            lambda bundle: bundle["documents"].reverse(),
            lambda bundle: bundle["labels"].update(PER="human"),
        ):
            with self.assert_input_error("no longer matches its hash"):
                self.load_from_content(self.format_edited_bundle(edit))
            self.assertTrue(
                self.load_from_content(self.format_edited_bundle(edit, keep_hash=False))
            )

    def test_a_newer_version_or_a_malformed_header_is_refused(self):
        for edit, message in (
            (lambda bundle: bundle.update(version=2), "Upgrade"),
            (lambda bundle: bundle["tagging"].update(repairs="1"), '"tagging.repairs" must be'),
            (lambda bundle: bundle["info"].update(selection=3), '"info.selection" must be'),
        ):
            with self.assert_input_error(message):
                self.load_from_content(self.format_edited_bundle(edit))


class SelectionTest(FileTestCase):
    def convert_selection(self, *flags):
        """Return the selected IDs and the recorded selection, or None if the command fails."""
        source = self.write_file("".join(f"w{number}\tO\n\n" for number in range(50)))
        output = self.temp_directory / "o.json"
        status, _, _ = self.run_data_command("convert", source, output, *flags)
        if status:
            return None
        dataset = ner.load_dataset(output)
        return [int(document.document_id) for document in dataset], dataset.info["selection"]

    def test_limit_selects_the_first_documents(self):
        self.assertEqual(self.convert_selection("--limit", 2), ([1, 2], [{"limit": 2, "of": 50}]))
        self.assertEqual(len(self.convert_selection("--limit", 99)[0]), 50)

    def test_sample_is_ordered_and_determined_by_the_seed(self):
        ids, selection_info = self.convert_selection("--sample", 5, "--seed", 3)
        self.assertEqual((ids, len(ids)), (sorted(set(ids)), 5))
        self.assertEqual(selection_info, [{"sample": 5, "seed": 3, "of": 50}])
        self.assertEqual(self.convert_selection("--sample", 5, "--seed", 3)[0], ids)
        self.assertNotEqual(self.convert_selection("--sample", 5, "--seed", 4)[0], ids)

    def test_invalid_selection_flags_fail(self):
        for flags in (["--limit", 0], ["--sample", -1], ["--limit", 1, "--sample", 1]):
            self.assertIsNone(self.convert_selection(*flags))
