"""Host-side processing: vectorized decoding, half precision, memory errors and pipelining."""

import random
from itertools import count, islice
from typing import ClassVar
from unittest import mock

import ner_demo as ner
from ner_demo.adapters.base import Backend, EncodedPassage, StagedAdapter
from ner_demo.adapters.classifier.token_classifier import TokenClassifier
from ner_demo.adapters.patches import sparse
from ner_demo.adapters.settings import Settings
from ner_demo.models import PINS, Checkpoint
from ner_demo.text.passage import Passage
from ner_demo.text.tags import TagSet
from scripts.test_models import MINILM, MODERNBERT, TOKENIZERS
from tests import checkpoints
from tests.support import (
    TempDirectoryTestCase,
    make_trip_rows,
    needs_models,
    read_json,
    to_span_keys,
)

from . import reference_decoder

TEXT_FRAGMENTS = [
    *"aZé5£.,'-#▁ \t\n\xa0\u3000\u0301\u200b\ufeff\ufe0f\ud83d😀中文のกั",
    *("  ", "Lima", "naïve", "##", "[SEP]", "<s>", "ﬁ", "½", "İ", "عربي", "हिन्दी"),
    *(" the ", "Schwarzenegger", "\r\n"),
]
TEXTS = [row["text"] for row in make_trip_rows(12)]
LABELS = checkpoints.LABELS


def generate_texts(generator, text_count):
    return [
        "".join(generator.choices(TEXT_FRAGMENTS, k=generator.randrange(14)))
        for _ in range(text_count)
    ]


class DeterministicClassifier(TokenClassifier):
    """A subword's logits are a function of its ID, so the reference decoder can compute them."""

    backend = Backend("test", 1)
    identity: ClassVar = {}

    def compute_logits(self, ids, mask):
        import numpy as np

        return 3 * np.sin(ids[..., None] * np.arange(1.0, len(self._tags) + 1))


@needs_models("transformers")
class DecodingTests(TempDirectoryTestCase):
    def test_vectorized_decoder_matches_the_reference_on_random_text(self):
        import numpy as np
        import transformers

        from ner_demo.adapters import checkpoints as checkpoint_files

        generator = random.Random(0)
        for name, roles in zip(
            (*TOKENIZERS, MINILM, MODERNBERT), ("BI", "BIES", "I", "BILU", "BI"), strict=True
        ):
            directory = checkpoint_files.locate_checkpoint(
                Checkpoint(name), False, "encoder", include_weights=False
            )
            tags = ["O", "O", *(f"{role}-{label}" for label in "XY" for role in roles)]
            config = checkpoint_files.read_config(directory / "config.json")
            config["id2label"] = dict(enumerate(tags))
            adapter = DeterministicClassifier(config, Settings(), None, None)
            adapter.use_tokenizer(
                transformers.AutoTokenizer.from_pretrained(directory).backend_tokenizer
            )
            texts = [text for text in generate_texts(generator, 600) if text.strip()]
            tokenized = [" ".join(text.replace("\ud83d", "x").split()) for text in texts[:150]]
            passages = [
                Passage.from_document(ner.Document("", text, tokenized=True)) for text in tokenized
            ]
            passages += map(Passage, texts)
            generator.shuffle(passages)
            spans_by_text = ner.Model("test", adapter, Settings()).extract(passages)
            for passage, spans in zip(passages, spans_by_text, strict=True):
                encoding = adapter.encode_or_raise([passage], [])[0].subwords
                exponentials = np.exp(adapter.compute_logits(np.array(encoding.ids), None))
                subword_tags = [tags[index] for index in exponentials.argmax(1)]
                subword_scores = exponentials.max(1) / exponentials.sum(1)
                expected = reference_decoder.decode_spans(
                    passage, encoding, TagSet(tags), subword_tags, subword_scores
                )
                if passage.text.strip("\u200b\ufeff\ufe0f\ud83d \t\r\n\xa0\u3000"):
                    self.assertEqual(
                        [span[:4] for span in spans],
                        sorted(span[:4] for span in expected),
                        (name, passage),
                    )
                    np.testing.assert_allclose(
                        [span.score for span in spans], [span.score for span in sorted(expected)]
                    )

    @needs_models("gliner")
    def test_vectorized_gliner_matches_its_library_on_random_text(self):
        texts = generate_texts(random.Random(1), 80) + TEXTS
        for directory in (
            checkpoints.build_deberta_gliner(),
            checkpoints.build_untrained_gliner("bi"),
            checkpoints.build_untrained_gliner("token"),
        ):
            optimized = ner.load_model(f"gliner:{directory}", optimize=True, threshold=0.3)
            unoptimized = ner.load_model(f"gliner:{directory}", optimize=False, threshold=0.3)
            self.assertTrue(optimized.adapter._collator.is_vectorized)
            actual = to_span_keys(optimized.extract(texts, LABELS))
            self.assertTrue(any(actual))
            self.assertEqual(actual, to_span_keys(unoptimized.extract(texts, LABELS)))


@needs_models("gliner")
class PrecisionTests(TempDirectoryTestCase):
    def test_half_precision_gives_the_same_f1_and_is_part_of_the_record_key(self):
        gold = self.write_file("gold.jsonl", make_trip_rows(12))
        for name in ("hf:dslim/distilbert-NER", checkpoints.resolve_model_name("gliner")):
            command = ["evaluate", "--dataset", gold, "--models", name, "--batch-size", "auto"]
            systems = []
            for flags in ([], ["--dtype", "bfloat16"], ["--dtype", "float16", "--device", "auto"]):
                self.assert_succeeds(*command, "--output", "a.json", *flags)
                systems += read_json("a.json")["systems"]
            self.assertEqual(
                [system["settings"]["dtype"] for system in systems],
                ["float32", "bfloat16", "float16"],
            )
            self.assertEqual(len({system["key"] for system in systems}), 3)
            self.assertEqual({system["score"]["micro"]["f1"] for system in systems}, {1})

    def test_batch_that_overflows_is_rerun_in_fp32(self):
        import shutil

        from safetensors.torch import load_file, save_file

        for backend, source, layer in (
            ("hf", checkpoints.build_tagger("bert"), "classifier.weight"),
            ("gliner", checkpoints.build_gliner(), "prompt_rep_layer.3.weight"),
        ):
            shutil.copytree(source, backend)
            weights = load_file(source / "model.safetensors")
            save_file(weights | {layer: weights[layer] * 1e7}, f"{backend}/model.safetensors")
            half_model = ner.load_model(f"{backend}:{backend}", dtype="float16")
            fp32_model = ner.load_model(f"{backend}:{backend}", dtype=None)
            actual = half_model.extract(TEXTS, LABELS)
            self.assertEqual(to_span_keys(actual), to_span_keys(fp32_model.extract(TEXTS, LABELS)))
            self.assertTrue(any(actual))

    def test_gpu_defaults_to_half_precision_and_large_batches(self):
        from ner_demo.inference.loading import open_model

        with mock.patch("torch.cuda.is_available", return_value=True):
            dense_model = open_model("encoder", Settings(device="auto"))
            sparse_model = open_model(
                f"hf:{checkpoints.build_privacy_filter()}", Settings(device="auto")
            )
            self.assertEqual(open_model("rules", Settings(device="auto")).settings.device, "cpu")
        self.assertEqual(
            (dense_model.settings.device, dense_model.adapter.dtype, sparse_model.adapter.dtype),
            ("cuda", "float16", "bfloat16"),
        )
        self.assertEqual(dense_model.adapter.batch_budget, 32_768)


@needs_models("transformers")
class SparseModelTests(TempDirectoryTestCase):
    def test_patched_logits_match_the_library_beyond_the_attention_window_and_across_texts(self):
        import numpy as np

        name = f"hf:{checkpoints.build_privacy_filter()}"
        ids = np.random.default_rng(0).integers(0, 5_000, (3, 300))
        mask = (np.arange(300) < np.array([[300], [7], [150]])).astype(np.int64)

        def compute_logits(**settings):
            return ner.load_model(name, **settings).adapter.compute_logits(ids, mask)[mask == 1]

        with self.assertNoLogs("ner_demo", "WARNING"):
            expected = compute_logits(optimize=False)
            patched_logits = compute_logits()
            int8_logits = compute_logits(dtype="int8")
        np.testing.assert_allclose(patched_logits, expected, atol=2e-3)
        self.assertGreater(np.corrcoef(int8_logits.ravel(), expected.ravel())[0, 1], 0.98)
        self.assertFalse(np.allclose(int8_logits, expected, atol=2e-3))

    def test_int8_is_the_default_only_for_the_pin_and_only_with_vnni(self):
        from ner_demo.inference.loading import open_model

        directory = str(checkpoints.build_privacy_filter())
        pin = PINS["privacy-filter"]._replace(target=directory)
        self.enterContext(mock.patch.dict(PINS, {"privacy-filter": pin}))
        for instruction_sets, expected_dtype in (
            (["avx2", "avx512_vnni"], "int8"),
            (["avx2", "avx_vnni"], "float32"),
            (["asimd", "asimddp"], "float32"),
        ):
            cpu = {"name": "test", "instruction_sets": instruction_sets}
            with mock.patch("ner_demo.adapters.cpu.describe_cpu", return_value=cpu):
                pinned = open_model("privacy-filter", Settings()).adapter
                unpinned = open_model(f"hf:{directory}", Settings()).adapter
            self.assertEqual((pinned.dtype, pinned.decode), (expected_dtype, "viterbi"))
            self.assertEqual((unpinned.dtype, unpinned.decode), ("float32", "viterbi"))
        self.assertRaisesRegex(
            ner.InputError, "onnx_check", ner.load_model, "encoder", dtype="int8"
        )

    def test_int8_without_vnni_gives_the_same_scores_and_avoids_the_slow_kernel(self):
        import torch

        results = []
        for has_vnni in (True, False):
            with mock.patch.object(sparse, "has_avx512_vnni", return_value=has_vnni):
                model = ner.load_model(f"hf:{checkpoints.build_privacy_filter()}", dtype="int8")
            with mock.patch.object(sparse.torch, "_int_mm", wraps=torch._int_mm) as int8_kernel:
                results.append(model.extract(TEXTS))
            self.assertEqual(int8_kernel.called, has_vnni)
        self.assertTrue(any(results[0]))
        self.assertEqual(*results)


class RecordingAdapter(StagedAdapter):
    """Records its stages, and raises `error` on a batch larger than `max_batch_size`."""

    backend = Backend("test", 1)
    identity: ClassVar = {}
    labels = ("x",)
    batch_budget = 64

    def __init__(self, max_batch_size=64, error=None):
        self.max_batch_size = max_batch_size
        self.steps = []
        self.error = error or RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")

    def encode_passages(self, passages, labels):
        return [EncodedPassage(passage, 1) for passage in passages]

    def start_batch(self, batch, labels):
        self.steps.append(("start", len(batch)))
        if len(batch) > self.max_batch_size:
            raise self.error

    def decode_output(self, batch, output, labels):
        self.steps.append(("read", len(batch)))
        return [ner.Prediction([ner.Span(0, 1, encoded.passage.text[0], "x")]) for encoded in batch]


class StagedBatchTests(TempDirectoryTestCase):
    def test_next_batch_starts_before_the_current_one_is_decoded(self):
        adapter = RecordingAdapter()
        ner.Model("test", adapter, Settings()).extract(["a"] * 130)
        self.assertEqual(
            [step for step, _ in adapter.steps], ["start", "start", "read", "start", "read", "read"]
        )

    def test_out_of_memory_halves_the_batch_budget_permanently(self):
        texts = list(map(str, range(1_000)))
        adapter = RecordingAdapter(max_batch_size=20)
        spans_by_text = ner.Model("test", adapter, Settings()).extract(texts)
        self.assertEqual([spans[0].text for spans in spans_by_text], [text[0] for text in texts])
        batch_sizes = [size for step, size in adapter.steps if step == "start"]
        self.assertEqual((max(batch_sizes[20:]), adapter.batch_budget), (16, 16))
        self.assertRaises(
            MemoryError,
            ner.Model("test", RecordingAdapter(max_batch_size=0), Settings()).extract,
            texts,
        )

    def test_out_of_memory_error_of_each_runtime_halves_the_batch_budget(self):
        messages = (
            "[enforce fail at alloc_cpu.cpp:121] DefaultCPUAllocator: not enough memory: you tried",
            "DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes",
            "CUDA error: out of memory",
            "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
            "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
            "Invalid buffer size: 19.11 GB",
            "MPS backend out of memory (MPS allocated: 9.06 GB)",
            "Status Message: bad allocation",
            "Available memory of 0 is smaller than requested bytes of 256",
        )
        torch_error = type("OutOfMemoryError", (RuntimeError,), {})("Allocation on device")
        for error in (*map(RuntimeError, messages), torch_error):
            adapter = RecordingAdapter(max_batch_size=20, error=error)
            ner.Model("test", adapter, Settings()).extract(["a"] * 64)
            self.assertEqual(adapter.batch_budget, 16, error)
        adapter = RecordingAdapter(
            max_batch_size=20, error=RuntimeError("CUDA error: device-side assert triggered")
        )
        ner.Model("test", adapter, Settings()).extract(["a"] * 64)
        self.assertEqual(adapter.batch_budget, 64)

    def test_read_ahead_is_bounded_and_errors_are_raised_in_input_order(self):
        adapter = RecordingAdapter()
        adapter.chunk_size = 3_000
        counter = count()
        model = ner.Model("test", adapter, Settings())
        self.assertEqual(
            [prediction.text for prediction in islice(model.pipe(map(str, counter)), 3)],
            ["0", "1", "2"],
        )
        self.assertEqual(next(counter), 6_000)
        predictions = []
        with self.assertRaisesRegex(ner.InputError, r"texts\[3001\]"):
            predictions += model.pipe([*"a" * 3_001, None])
        self.assertEqual(len(predictions), 3_001)
