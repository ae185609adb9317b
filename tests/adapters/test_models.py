"""Names, labels, dictionaries, batches and windows, which every backend shares."""

import random
import re
import subprocess
import sys
import unittest
import warnings

import ner_demo as ner
from ner_demo.adapters import rules
from ner_demo.adapters.settings import Settings
from ner_demo.core.candidates import resolve_candidate_overlaps
from tests.support import (
    SubstringModel,
    TempDirectoryTestCase,
    build_environment,
    needs_data,
    to_span_keys,
)


class ModelNameTests(TempDirectoryTestCase):
    def test_misspelled_name_gets_a_suggestion(self):
        for name, hint in (
            ("encodr", '"encoder"'),
            ("rules+patern", '"patterns"'),
            ("a/b", "hf:a/b"),
        ):
            with self.assertRaisesRegex(ner.InputError, hint):
                ner.load_model(name)

    def test_plus_in_a_path_is_not_a_union_separator(self):
        self.write_file("c++/a+b.tsv", "Rust\tlanguage\n")
        self.assertEqual(ner.load_model("rules:c++/a+b.tsv").labels, ["language"])
        self.assertIn("person", ner.load_model("rules:c++/a+b.tsv+rules").labels)

    def test_no_module_imports_a_model_library_at_import_time(self):
        code = (
            "import importlib, pkgutil, sys, ner_demo\n"
            "for module in pkgutil.walk_packages(ner_demo.__path__, 'ner_demo.'):\n"
            "    importlib.import_module(module.name)\n"
            "print(sorted({'torch', 'numpy', 'onnx', 'openai', 'yaml', 'ray'} & set(sys.modules)))"
        )
        process = subprocess.run(
            [sys.executable, "-c", code], capture_output=True, env=build_environment()
        )
        self.assertEqual(process.stdout.strip(), b"[]", process.stderr.decode())


class LabelTests(unittest.TestCase):
    def test_aliases_map_to_the_requested_spelling(self):
        spans_by_text = ner.load_model("rules").extract(
            ["NASA hired Mary"], ["organisation", "PER"]
        )
        self.assertEqual(to_span_keys(spans_by_text), [[(0, 4, "organisation"), (11, 15, "PER")]])

    def test_unsupported_labels_warn_or_raise_if_none_is_supported(self):
        with warnings.catch_warnings(record=True, action="always") as caught:
            ner.load_model("rules").extract(["Lima"], ["LOC", "drug"])
        self.assertIn("can't produce: drug", str(caught[0].message))
        with self.assertRaisesRegex(ner.InputError, "none of the requested labels.*label_map="):
            ner.load_model("rules").extract(["Lima"], ["drug"])

    def test_label_set_order_is_independent_of_the_hash_seed(self):
        code = (
            "import ner_demo as ner\n"
            "class M:\n"
            "    def extract(self, texts, labels): print(labels); return [[]]\n"
            "ner.load_model(M()).extract(['x'], {'drug', 'gene', 'cell', 'dose'})"
        )
        for seed in "12":
            stdout = subprocess.check_output(
                [sys.executable, "-c", code], env=build_environment(PYTHONHASHSEED=seed)
            )
            self.assertEqual(stdout.strip(), b"['cell', 'dose', 'drug', 'gene']")


class DictionaryTests(TempDirectoryTestCase):
    def test_longest_whole_word_match_wins(self):
        self.write_file(
            "names.tsv", "New York\tcity\nNew York Times\tpaper\nYork\tcity\n成都\tcity\n"
        )
        spans_by_text = ner.load_model("rules:names.tsv").extract(
            ["New York  Times, Yorkshire, New York", "我住在成都"]
        )
        self.assertEqual(
            to_span_keys(spans_by_text), [[(0, 15, "paper"), (28, 36, "city")], [(3, 5, "city")]]
        )

    def test_file_format_variants_give_the_same_entries(self):
        for content in (
            "\ufeffLima\tcity\r\n\r\n",
            "My places\nLabel;Phrase\ncity;Lima\n",
            '"Lima","city"\n',
            '{"city": ["Lima"]}',
        ):
            self.write_file("names.txt", content)
            self.assertEqual(
                to_span_keys(ner.load_model("rules:names.txt").extract(["Lima"])),
                [[(0, 4, "city")]],
            )

    def test_precomposed_and_combining_accents_match(self):
        self.write_file("names.tsv", "Jose\u0301\tperson\n")
        spans_by_text = ner.load_model("rules:names.tsv").extract(["Jos\u00e9", "Jose\u0301"])
        self.assertEqual(to_span_keys(spans_by_text), [[(0, 4, "person")], [(0, 5, "person")]])

    def test_invalid_line_error_gives_its_line_number(self):
        self.write_file("names.tsv", "Lima\tcity\nRio\nOslo\tcity\n")
        with self.assertRaisesRegex(ner.InputError, 'names.tsv:2: "Rio"'):
            ner.load_model("rules:names.tsv")


class BatchingTests(unittest.TestCase):
    def test_texts_are_batched_by_length_and_returned_in_input_order(self):
        finder = SubstringModel(x="Lima")
        texts = ["Lima " * 90, "Lima", "Lima " * 91, "a Lima"]
        spans_by_text = ner.load_model(finder).extract(texts, ["x"], batch_size=2)
        self.assertEqual(list(map(len, spans_by_text)), [90, 1, 91, 1])
        self.assertEqual(finder.calls, [texts[1::2], texts[::2]])

    def test_extraction_error_gives_the_index_of_the_text(self):
        class FailingExtractor:
            def extract(self, texts, labels):
                return [[] for text in texts if 1 / len(text.strip("!"))]

        with self.assertRaisesRegex(ner.ExtractionError, r"texts\[1\]: ZeroDivisionError"):
            ner.load_model(FailingExtractor()).extract(["a", "!", "b"], ["x"])


class CapitalizedWordExtractor:
    """Finds each run of capitalised words, so a mention cut by a window gives a wrong span."""

    def __init__(self, max_characters=None):
        self.max_characters = max_characters
        self.max_seen_length = 0

    def extract(self, texts, labels):
        self.max_seen_length = max([self.max_seen_length, *map(len, texts)])
        return list(map(self.find_spans, texts))

    def find_spans(self, text):
        matches = re.finditer(r"[A-Z]\w*(?: [A-Z]\w*)*", text)
        return [{"start": match.start(), "end": match.end(), "label": "x"} for match in matches]


class WindowTests(unittest.TestCase):
    def test_windowed_spans_equal_unwindowed_spans(self):
        generator = random.Random(0)
        words = ["a", "of", "river", "end.", "成都", "Lima", "Ana Ruiz", "New York City", "\n"]
        for _ in range(150):
            text = " ".join(generator.choices(words, k=generator.randint(1, 400)))
            limited_extractor = CapitalizedWordExtractor(generator.randint(120, 400))
            spans_by_text = ner.load_model(limited_extractor, windows=True).extract(
                [text, "Rio"], ["x"]
            )
            self.assertEqual(
                spans_by_text,
                ner.load_model(CapitalizedWordExtractor()).extract([text, "Rio"], ["x"]),
            )
            self.assertLessEqual(
                limited_extractor.max_seen_length, limited_extractor.max_characters
            )

    @needs_data
    def test_no_mention_in_real_documents_is_lost_at_a_window_boundary(self):
        for name in ("litbank:first5", "meddocan:test25"):
            gold = ner.load_dataset(name)
            model = ner.Model(name, rules.Dictionary.from_mentions([gold]), Settings(windows=True))
            expected = model.extract([document.text for document in gold])
            model.adapter.max_input_length = 1_500
            self.assertEqual(model.extract([document.text for document in gold]), expected)

    def test_mention_longer_than_a_window_is_merged(self):
        text = "see " + "Name " * 99 + "Name there"
        (spans,) = ner.load_model(CapitalizedWordExtractor(120), windows=True).extract(
            [text], ["x"]
        )
        self.assertEqual([span[:2] for span in spans], [(4, len(text) - 6)])

    def test_long_run_of_letters_without_spaces_is_split(self):
        (spans,) = ner.load_model(CapitalizedWordExtractor(300), windows=True).extract(
            ["x" * 2000 + " Lima"], ["x"]
        )
        self.assertEqual([span.start for span in spans], [2001])


class OverlapTests(unittest.TestCase):
    def test_overlap_resolution_matches_greedy_reference_at_any_threshold(self):
        def is_conflict(span, other, nested):
            is_contained = (span.start - other.start) * (span.end - other.end) <= 0
            is_strictly_nested = is_contained and span[:2] != other[:2]
            is_overlapping = span.start < other.end and other.start < span.end
            return is_overlapping and not (nested and is_strictly_nested)

        generator = random.Random(1)
        for _ in range(400):
            starts = [generator.randrange(15) for _ in range(generator.randrange(14))]
            spans = [
                ner.Span(start, start + generator.randint(1, 6), "", "x", generator.random())
                for start in starts
            ]
            nested = generator.random() < 0.5
            threshold = generator.random()
            expected = []
            for span in sorted(spans, key=lambda span: -span.score):
                has_conflict = any(is_conflict(span, other, nested) for other in expected)
                if span.score > threshold and not has_conflict:
                    expected.append(span)
            actual = [
                span for span in resolve_candidate_overlaps(spans, nested) if span.score > threshold
            ]
            self.assertEqual(actual, expected)
