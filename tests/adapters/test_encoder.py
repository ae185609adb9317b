"""Token classifiers, on real tokenizers."""

import json
import shutil
import unittest

import ner_demo as ner
from tests import checkpoints
from tests.support import (
    TempDirectoryTestCase,
    needs_models,
    needs_modules,
    run_cli_subprocess,
    to_span_keys,
)


@needs_models("transformers")
class EncoderTests(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.model = ner.load_model("encoder")

    def test_long_text_raises_and_windows_reach_its_last_word(self):
        text = "we went on and on to " * 100 + "Lima"
        with self.assertRaisesRegex(ner.ExtractionError, "603 subwords.* 512.*windows=True"):
            self.model.extract([text])
        self.assertEqual(
            to_span_keys(self.model.with_settings(windows=True).extract([text])),
            [[(2100, 2104, "LOC")]],
        )

    def test_span_text_is_a_slice_of_the_input(self):
        (spans,) = self.model.extract(["She works at A . B  Ltd in Zürich."])
        self.assertEqual([span.text for span in spans], ["A . B  Ltd", "Zürich"])

    def test_only_requested_labels_are_returned(self):
        self.assertEqual(
            to_span_keys(self.model.extract(["Ada Lovelace left London."], ["location"])),
            [[(18, 24, "location")]],
        )


@needs_models("transformers")
class CustomCheckpointTests(TempDirectoryTestCase):
    def test_spans_start_at_word_boundaries_in_any_tag_scheme(self):
        checkpoints.save_constant_tagger(["O", "B-city", "I-city", "L-city", "U-city"], "U-city")
        model = ner.load_model("hf:tagger")
        self.assertEqual(
            [span.text for span in model.extract(["to  Ouagadougou, 成"])[0]],
            ["to", "Ouagadougou", ",", "成"],
        )

    def test_checkpoint_without_classifier_weights_is_rejected(self):
        shutil.copytree(checkpoints.build_small_encoder(), "bare")
        config = json.loads((self.temp_directory / "bare/config.json").read_text())
        self.write_file(
            "bare/config.json", json.dumps(config | {"id2label": {"0": "O", "1": "B-X"}})
        )
        with self.assertRaisesRegex(ner.InputError, "no weights for classifier"):
            ner.load_model("hf:bare")


class CheckpointSafetyTests(TempDirectoryTestCase):
    def test_remote_code_is_rejected_before_loading(self):
        self.write_file("custom/config.json", '{"auto_map": {"AutoModel": "x.Y"}}')
        self.write_file("custom/gliner_config.json", "{}")
        for backend in ("hf", "gliner", "gliner2"):
            with self.assertRaisesRegex(ner.InputError, "no remote code"):
                ner.load_model(f"{backend}:custom")

    @needs_modules("huggingface_hub", "openai")
    def test_uncached_model_suggests_download_and_sends_no_request(self):
        from tests.chat import MockChatServer

        with MockChatServer() as server:
            env = {
                "HF_HOME": str(self.temp_directory),
                "HF_HUB_CACHE": str(self.temp_directory),
                "HF_ENDPOINT": server.url,
            }
            result = run_cli_subprocess("quickstart", env=env)
        self.assertEqual((result.status, server.headers), (2, []))
        self.assertIn(
            "gliner_medium-v2.1 isn't downloaded yet. Run it again with --download",
            result.stderr,
        )
