"""Checkpoints with the file names, dtypes and configs of published models."""

import json
import shutil
from pathlib import Path
from unittest import mock

import ner_demo as ner
from ner_demo.adapters.torch_runtime import has_native_bfloat16
from ner_demo.training import TrainingConfig, finetune
from scripts.test_models import MODERNBERT
from tests import checkpoints
from tests.hub import MockHubServer
from tests.support import (
    TempDirectoryTestCase,
    needs_models,
    read_json,
    run_cli_subprocess,
    to_span_keys,
)

TEXTS = ["Mary took trip 3 to Lima ."]
LABELS = checkpoints.LABELS
TINY_CONFIG = {
    "hidden_size": 8,
    "num_attention_heads": 1,
    "intermediate_size": 8,
    "id2label": {0: "O", 1: "B-X"},
}


@needs_models("gliner", "accelerate")
class GlinerCheckpointTests(TempDirectoryTestCase):
    def copy_checkpoint(self, source, **config_overrides):
        shutil.copytree(source, "copy")
        config = read_json("copy/gliner_config.json")
        for name, value in config_overrides.items():
            config[name] = config[name] | value if isinstance(value, dict) else value
        self.write_file("copy/gliner_config.json", json.dumps(config))
        return Path("copy")

    def test_first_download_fetches_only_full_precision_weights(self):
        import torch
        from safetensors.torch import load_file, save_file

        directory = self.copy_checkpoint(checkpoints.build_gliner())
        weights = load_file(directory / "model.safetensors")
        torch.save(weights, directory / "pytorch_model.bin")
        for name, dtype in (("fp16", torch.float16), ("bf16", torch.bfloat16)):
            half_weights = {key: tensor.to(dtype) for key, tensor in weights.items()}
            save_file(half_weights, directory / f"model.{name}.safetensors")
        (directory / "model.safetensors").unlink()
        command = ["extract", "--model", "gliner:someone/gliner", "--labels", "location", "--", "-"]
        with MockHubServer(directory) as hub:
            env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": "cache", "HF_HUB_OFFLINE": "0"}
            env["HF_HUB_ETAG_TIMEOUT"] = str(10**9)  # Too large for the HTTP client.
            first_run = run_cli_subprocess(
                command[0], "--download", *command[1:], stdin=TEXTS[0].encode(), env=env
            )
        self.assertIn('"text": "Lima"', first_run.stdout, first_run.stderr)
        self.assertEqual(
            [name for name in hub.fetched_file_names if "model" in name], ["pytorch_model.bin"]
        )
        self.assertEqual(
            run_cli_subprocess(*command, stdin=TEXTS[0].encode(), env=env).stdout, first_run.stdout
        )

    def test_backbone_with_bfloat16_config_gives_the_same_spans(self):
        directory = self.copy_checkpoint(
            checkpoints.build_gliner(), encoder_config={"dtype": "bfloat16"}
        )
        self.assertEqual(
            ner.load_model(f"gliner:{directory}").extract(TEXTS, LABELS),
            ner.load_model(checkpoints.resolve_model_name("gliner")).extract(TEXTS, LABELS),
        )

    def test_bfloat16_encoder_trains_in_mixed_precision(self):
        import torch
        import transformers

        shutil.copytree(checkpoints.build_small_encoder(), "half")
        transformers.AutoModel.from_pretrained("half", dtype=torch.bfloat16).save_pretrained("half")
        # Emulated bfloat16 is ten times slower, so without native support it trains one epoch.
        is_native = has_native_bfloat16("cpu")
        training_config = TrainingConfig(12 if is_native else 1, 4, 1e-4, dtype="bfloat16")
        finetune(checkpoints.build_training_rows(), "half", "student", training_config)
        model = ner.load_model("gliner:student", threshold=None if is_native else 0)
        (spans,) = to_span_keys(model.with_overlaps().extract(TEXTS, LABELS))
        self.assertIn((20, 24, "location"), spans)

    def test_tied_weights_that_are_stored_once_load(self):
        from safetensors.torch import load_file, save_file

        directory = self.copy_checkpoint(checkpoints.build_untrained_gliner("bi"))
        name = f"gliner:{directory}"
        model = ner.load_model(name).adapter.files.build_model()
        layers = model.model.token_rep_layer
        text_embeddings = layers.bert_layer.model.embeddings
        label_embeddings = layers.labels_encoder.model.embeddings
        label_embeddings.position_embeddings = text_embeddings.position_embeddings
        model.save_pretrained(directory, safe_serialization=True)
        self.assertLess(
            len(load_file(directory / "model.safetensors")), len(model.model.state_dict())
        )
        tied_spans = ner.load_model(name, threshold=0.1).extract(TEXTS, LABELS)
        untied_weights = {key: tensor.clone() for key, tensor in model.model.state_dict().items()}
        save_file(untied_weights, "untied")
        shutil.move("untied", directory / "model.safetensors")
        self.assertEqual(tied_spans, ner.load_model(name, threshold=0.1).extract(TEXTS, LABELS))

    def test_deberta_limit_counts_words_as_the_library_does(self):
        from gliner import GLiNER

        directory = checkpoints.build_deberta_gliner()
        text = "Mary took Xqzvjkqx trip 3 to Lima . " * 47  # 376 words, and about 700 subwords.
        model = ner.load_model(f"gliner:{directory}", threshold=1e-9)
        library_spans = GLiNER.from_pretrained(directory).predict_entities(
            text, LABELS, threshold=1e-9
        )
        expected = sorted((span["start"], span["end"], span["label"]) for span in library_spans)
        self.assertGreater(expected[-1][0], len(text) / 2)
        self.assertEqual(to_span_keys(model.extract([text], LABELS)), [expected])
        (capped,) = ner.load_model(f"gliner:{directory}", max_length=512).pipe([text], LABELS)
        self.assertIn("limit is 512", capped.error)
        many_words, huge_words = model.pipe(["a " * 385, ("xq" * 40 + " ") * 100], LABELS)
        self.assertIn("385 words", many_words.error)
        self.assertIn("limit is 4,096", huge_words.error)

    def test_relation_extraction_checkpoint_is_rejected(self):
        directory = self.copy_checkpoint(checkpoints.build_gliner(), relations_layer="dot")
        self.assertRaisesRegex(
            ner.InputError, "relation extraction", ner.load_model, f"gliner:{directory}"
        )


@needs_models("transformers")
class ClassifierCheckpointTests(TempDirectoryTestCase):
    def test_limit_accounts_for_roberta_position_offset(self):
        checkpoints.save_random_classifier(
            "FacebookAI/roberta-base",
            "r",
            max_position_embeddings=258,
            num_hidden_layers=1,
            **TINY_CONFIG,
        )
        at_limit, over_limit = ner.load_model("hf:r").pipe(["a" + " a" * 253, "a" + " a" * 254])
        self.assertEqual(at_limit.status, "ok")
        self.assertIn("limit is 256", over_limit.error)
        (windowed,) = ner.load_model("hf:r", windows=True).pipe(["a " * 900])
        self.assertEqual(windowed.status, "ok")

    def test_limit_comes_from_the_checkpoint_unless_max_length_lowers_it(self):
        checkpoints.save_random_classifier(MODERNBERT, "m", **TINY_CONFIG)
        for name, limit in (("hf:m", 8_192), (f"hf:{checkpoints.build_privacy_filter()}", 128_000)):
            within_limit, over_limit = ner.load_model(name).pipe(["a " * 700, "a " * limit + "a"])
            self.assertEqual(within_limit.status, "ok")
            self.assertIn(f"limit is {limit:,}", over_limit.error)
            (lowered,) = ner.load_model(name, max_length=600).pipe(["a " * 700])
            self.assertIn("limit is 600", lowered.error)

    def test_korean_mention_ends_at_the_last_tagged_subword(self):
        import numpy as np
        import torch

        checkpoints.save_constant_tagger(["O", "B-city", "I-city"], "O")
        model = ner.load_model("hf:tagger")
        adapter = model.adapter
        text = "나는 서울에게서 왔다"
        subwords = adapter._tokenizer.encode(text).tokens

        def create_fake_forward(classes):
            tensors = {
                "classes": torch.from_numpy(classes),
                "scores": torch.from_numpy(np.ones(classes.shape)),
            }
            return lambda _model, ids, mask: (ids, mask, tensors)

        for tagged_subwords, mention in (
            (["▁서울"], "서울"),
            (["▁서울", "에게", "서"], "서울에게서"),
        ):
            classes = np.array([[subword in tagged_subwords for subword in subwords]], int)
            with mock.patch.object(adapter, "_start_forward", create_fake_forward(classes)):
                self.assertEqual([span.text for span in model.extract([text])[0]], [mention])

    def test_pure_python_tokenizer_is_supported(self):
        import transformers

        config = transformers.BertConfig(vocab_size=400, num_hidden_layers=1, **TINY_CONFIG)
        model = transformers.BertForTokenClassification(config)
        model.classifier.bias.data[1] = 9
        model.save_pretrained("slow")
        transformers.ByT5Tokenizer().save_pretrained("slow")
        gold = ner.from_tags([["Lima's", "fog"]], [["O", "O"]])
        token_spans, raw_text_spans = ner.load_model("hf:slow").extract([*gold, "Lima's fog"])
        self.assertEqual([span.text for span in token_spans], ["Lima's", "fog"])
        self.assertEqual([span.text for span in raw_text_spans], ["Lima", "'", "s", "fog"])

    def test_missing_onednn_operator_falls_back_to_the_unpatched_model(self):
        import torch

        name = "hf:dslim/distilbert-NER"
        missing_operator = mock.patch.object(
            torch.ops.mkldnn, "_reorder_linear_weight", side_effect=AttributeError("gone")
        )
        with missing_operator, self.assertLogs("ner_demo", "WARNING") as logs:
            spans_by_text = ner.load_model(name).extract(TEXTS)
        self.assertIn("Using the plain one", logs.output[0])
        self.assertEqual(
            to_span_keys(spans_by_text), to_span_keys(ner.load_model(name).extract(TEXTS))
        )
