"""GLiNER and GLiNER2, through their real libraries."""

import json
import shutil
from itertools import pairwise
from operator import itemgetter
from unittest import mock

import ner_demo as ner
from ner_demo.models import PINS, Checkpoint, Pin
from ner_demo.text.passage import Passage
from tests import checkpoints
from tests.checkpoints import LABELS
from tests.support import (
    TempDirectoryTestCase,
    make_document_row,
    make_trip_rows,
    needs_models,
    read_json,
    read_prediction_records,
    to_span_keys,
)

TEXTS = [row["text"] for row in make_trip_rows(6)] + ["we flew to New Delhi with Anna, " * 9]


@needs_models("gliner", "accelerate")
class GlinerTests(TempDirectoryTestCase):
    def load_library_model(self, name):
        from gliner import GLiNER

        return GLiNER.from_pretrained(name.partition(":")[2], local_files_only=True)

    def test_spans_and_scores_match_the_library_at_any_threshold(self):
        for architecture, nested, threshold in (
            ("gliner", False, 0.5),
            ("deberta", False, 0.06),
            ("deberta", True, 0.1),
            ("bi", False, 0.51),
        ):
            name = checkpoints.resolve_model_name(architecture)
            model = ner.load_model(name, nested=nested, threshold=threshold)
            actual = model.extract(TEXTS, LABELS)
            expected = self.load_library_model(name).inference(TEXTS, LABELS, not nested, threshold)
            self.assertTrue(any(actual), architecture)
            for spans, entities in zip(actual, expected, strict=True):
                expected_spans = sorted(map(itemgetter("start", "end", "label", "score"), entities))
                expected_keys = [span[:3] for span in expected_spans]
                self.assertEqual(to_span_keys([spans])[0], expected_keys, architecture)
                for span, (*_, expected_score) in zip(spans, expected_spans, strict=True):
                    self.assertAlmostEqual(span.score, expected_score, 3)

    def test_limits_count_the_models_words_and_the_label_prompt(self):
        model = ner.load_model(checkpoints.resolve_model_name("gliner"))
        with self.assertRaisesRegex(ner.ExtractionError, "takes 500 words.* 384"):
            model.extract(["a, " * 250], LABELS)
        many_labels = [f"kind of thing {index}" for index in range(40)]
        with self.assertRaisesRegex(
            ner.ExtractionError, "583 subwords with the label prompt.* 512"
        ):
            model.extract(["a " * 380], many_labels)

    def test_too_many_labels_are_split_into_recorded_groups(self):
        self.write_file("gold.jsonl", make_trip_rows(1))
        labels = [*LABELS, *(f"kind of thing {index}" for index in range(120))]
        name = checkpoints.resolve_model_name("gliner")
        flags = ["--dataset", "gold.jsonl", "--models", name, "--labels", *labels]
        self.assert_fails("--windows", "evaluate", *flags, status=1)
        result = self.assert_succeeds("evaluate", *flags, "--windows", "--output", "out.json")
        groups = read_prediction_records("out.pred.jsonl")[0]["windows"]["label_groups"]
        self.assertEqual([label for group in groups for label in group], labels)
        self.assertIn(f"labels in {len(groups)} groups", result.unwrapped_output)

    def test_word_without_subwords_does_not_shift_spans(self):
        model = ner.load_model(checkpoints.resolve_model_name("gliner"))
        (spans,) = model.extract(["\u0301 Mary \ufe0f took trip \ufffd 3 to Lima ."], LABELS)
        self.assertEqual([span.text for span in spans], ["Mary", "Lima"])

    def test_reachable_gold_counts_spans_that_the_model_cannot_predict(self):
        wide_mention = "a b c d e f g h i j k l m"
        gold = [
            make_document_row(
                1, "我住在成都 cafe\u0301", ("成都", "location"), ("cafe\u0301", "location")
            ),
            make_document_row(2, "Oslofjord", ("Oslo", "location")),
            make_document_row(3, wide_mention, (wide_mention, "location")),
            make_document_row(4, "Bank of Peru", ("Bank of Peru", "person"), ("Peru", "location")),
        ]
        gold_path = self.write_file("gold.jsonl", gold)
        flags = ["--dataset", gold_path, "--models", checkpoints.resolve_model_name("gliner")]
        for extra_flags, extra_reasons in (([], {"overlapping": 1}), (["--nested"], {})):
            self.assert_succeeds("evaluate", *flags, *extra_flags, "--output", "out.json")
            reachable_gold = read_json("out.json")["systems"][0]["reachable_gold"]
            self.assertEqual(
                reachable_gold["out_of_reach"],
                {"inside a word": 1, "too wide": 1, **extra_reasons},
            )
            self.assertAlmostEqual(reachable_gold["share"], (4 - len(extra_reasons)) / 6)

    def test_pin_without_tokenizer_or_backbone_config_loads_them_from_its_backbone(self):
        config = read_json(checkpoints.build_gliner() / "gliner_config.json")
        removed_keys = ("encoder_config", "vocab_size", "class_token_index")
        old_config = {key: value for key, value in config.items() if key not in removed_keys}
        old_config["model_name"] = "gone/from-the-hub"
        self.write_file("old/gliner_config.json", json.dumps(old_config))
        shutil.copy(checkpoints.build_gliner() / "model.safetensors", "old")
        pin = Pin("gliner", "old", backbone=Checkpoint(str(checkpoints.build_small_encoder())))
        with mock.patch.dict(PINS, gliner=pin):
            spans_by_text = ner.load_model("gliner").extract(TEXTS, LABELS)
        self.assertEqual(
            spans_by_text,
            ner.load_model(checkpoints.resolve_model_name("gliner")).extract(TEXTS, LABELS),
        )

    def test_missing_weights_are_rejected(self):
        shutil.copytree(checkpoints.build_gliner(), "deeper")
        config = read_json("deeper/gliner_config.json")
        config["encoder_config"]["num_hidden_layers"] = 3
        self.write_file("deeper/gliner_config.json", json.dumps(config))
        with self.assertRaisesRegex(ner.InputError, "no weights for .*layer.2"):
            ner.load_model("gliner:deeper")

    def test_bi_encoder_encodes_labels_once(self):
        model = ner.load_model(checkpoints.resolve_model_name("bi"))
        encoder = model.adapter.library.model.token_rep_layer
        with mock.patch.object(encoder, "encode_labels", wraps=encoder.encode_labels) as encode:
            model.extract(TEXTS, LABELS, batch_size=1)
        self.assertEqual(encode.call_count, 1)

    def test_quickstart_prints_spans_inline(self):
        flags = [
            "--model",
            checkpoints.resolve_model_name("gliner"),
            "--text",
            TEXTS[0],
            "--labels",
            *LABELS,
        ]
        self.assertIn(
            "[John](person) took trip 0 to [Lima](location)",
            self.assert_succeeds("quickstart", *flags).stdout,
        )


@needs_models("gliner2")
class Gliner2Tests(TempDirectoryTestCase):
    def test_repeated_mention_gives_two_candidates_within_the_text(self):
        for architecture in ("span", "boundary"):
            name = f"gliner2:{checkpoints.build_gliner2(architecture)}"
            adapter = ner.load_model(name, threshold=0).adapter
            spans = adapter.predict([Passage("Lima or Lima")], ["location"])[0].entities
            self.assertEqual({span[:2] for span in spans if span.text == "Lima"}, {(0, 4), (8, 12)})
            self.assertEqual(max(span.end for span in spans), 12)

    def test_nested_spans_require_the_nested_setting(self):
        name = f"gliner2:{checkpoints.build_gliner2('boundary')}"
        for nested in (False, True):
            (spans,) = ner.load_model(name, threshold=0, nested=nested).extract(TEXTS[:1], LABELS)
            has_overlaps = any(span.end > next_span.start for span, next_span in pairwise(spans))
            self.assertEqual(has_overlaps, nested)
