"""Every pinned architecture runs end to end in each floating-point type."""

import unittest
from unittest import mock

import ner_demo as ner
from ner_demo.models import PINS
from ner_demo.streaming import BufferedPII
from tests import checkpoints
from tests.support import make_trip_rows, needs_models

HALF_DTYPES = ("float16", "bfloat16")
#: The minimum fraction of spans shared with FP32, and the maximum mean error of their scores.
#: bfloat16 has 8 significant bits, and float16 has 11.
TOLERANCES = {"float32": (0.99, 0.001), "float16": (0.85, 0.02), "bfloat16": (0.7, 0.08)}
TEXTS = [
    *(row["text"] for row in make_trip_rows(20)),
    "Lima",
    " ".join(row["text"] for row in make_trip_rows(6)),
]


def get_scores(model, labels):
    """Return scores by span. Overlaps are kept, since rounding would decide their near ties."""
    spans_by_text = model.with_overlaps().extract(TEXTS, labels)
    return {
        (index, span.start, span.end, span.label): span.score
        for index, spans in enumerate(spans_by_text)
        for span in spans
    }


class ArchitectureTests:
    """The checkpoints are small and random. tests/test_cuda.py runs these on a GPU."""

    device = "cpu"

    def assert_dtypes_agree(self, name, labels=None, **settings):
        expected = get_scores(ner.load_model(name, dtype="float32", **settings), labels)
        self.assertGreater(len(expected), 5)
        for dtype in HALF_DTYPES if self.device == "cpu" else ("float32", *HALF_DTYPES):
            with self.subTest(dtype), self.assertNoLogs("ner_demo", "WARNING"):
                model = ner.load_model(name, dtype=dtype, device=self.device, **settings)
                actual = get_scores(model, labels)
                shared_keys = expected.keys() & actual.keys()
                min_shared_fraction, max_error = TOLERANCES[dtype]
                span_count = max(len(expected), len(actual))
                self.assertGreater(len(shared_keys), min_shared_fraction * span_count)
                errors = [abs(actual[key] - expected[key]) for key in shared_keys]
                self.assertLess(sum(errors) / len(errors), max_error)
                if dtype in HALF_DTYPES:  # A silent rerun in FP32 would give the same scores.
                    self.assertGreater(max(errors), 1e-5)

    def test_bert(self):
        for pin in ("encoder", "encoder-uncased"):
            self.assert_dtypes_agree(f"hf:{checkpoints.build_small_classifier(pin)}")

    def test_privacy_filter(self):
        for optimize in (True, False):
            self.assert_dtypes_agree(f"hf:{checkpoints.build_privacy_filter()}", optimize=optimize)

    def test_gliner_on_deberta(self):
        name = f"gliner:{checkpoints.build_deberta_gliner()}"
        self.assert_dtypes_agree(name, checkpoints.LABELS, threshold=0.05)

    def test_gliner_bi_encoder_on_modernbert(self):
        name = f"gliner:{checkpoints.build_modernbert_bi_gliner()}"
        self.assert_dtypes_agree(name, checkpoints.LABELS, threshold=0.05)

    def test_streaming_gliner_and_its_sessions(self):
        name = f"gliner:{checkpoints.build_streaming_gliner()}"
        self.assert_dtypes_agree(name, checkpoints.LABELS, threshold=0.05)
        for dtype in HALF_DTYPES:
            model = ner.load_model(name, dtype=dtype, device=self.device, threshold=0.05)
            stream = BufferedPII(model, ["person"])
            for chunk in ("Mary to", "ok a trip "):
                stream.feed(chunk)
                self.assertTrue(stream.snapshot())

    def test_gliner2(self):
        for architecture in ("span", "boundary"):
            name = f"gliner2:{checkpoints.build_gliner2(architecture)}"
            self.assert_dtypes_agree(name, checkpoints.LABELS, threshold=0.05)

    def test_pii_max(self):
        directories = {
            pin: checkpoints.build_small_classifier(pin) for pin in ("encoder", "encoder-uncased")
        }
        directories["privacy-filter"] = checkpoints.build_privacy_filter()
        pins = {pin: PINS[pin]._replace(target=str(path)) for pin, path in directories.items()}
        for dtype in (None, *HALF_DTYPES):
            with mock.patch.dict(PINS, pins):
                model = ner.load_model("pii-max", dtype=dtype, device=self.device)
            (spans,) = model.extract(["Write to nadia@example.org today."])
            self.assertTrue(any(span.start <= 9 and span.end >= 26 for span in spans))


@needs_models("gliner", "gliner2", "detect_secrets")
class CpuArchitectureTests(ArchitectureTests, unittest.TestCase):
    def test_tensor_dtypes_match_those_of_transformers(self):
        import torch
        from transformers import AutoModelForTokenClassification

        def get_dtypes(model):
            tensors = (*model.named_parameters(), *model.named_buffers())
            return {name: tensor.dtype for name, tensor in tensors}

        for directory in (
            checkpoints.build_privacy_filter(),
            checkpoints.build_small_classifier("modernbert"),
        ):
            for dtype in HALF_DTYPES:
                reference = AutoModelForTokenClassification.from_pretrained(directory, dtype=dtype)
                adapter = ner.load_model(f"hf:{directory}", dtype=dtype).adapter
                self.assertEqual(get_dtypes(adapter._model), get_dtypes(reference))
                self.assertIn(torch.float32, get_dtypes(reference).values())
