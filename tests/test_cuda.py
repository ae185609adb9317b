"""Each feature with `--device cuda`. These are the only tests that CI may skip."""

import shutil
import unittest
from functools import cache
from pathlib import Path

import ner_demo as ner
from ner_demo.training import TrainingConfig, convert_gold, finetune
from tests import checkpoints
from tests.adapters import test_dtypes
from tests.support import (
    TempDirectoryTestCase,
    make_trip_rows,
    needs_models,
    read_json,
    read_json_lines,
    to_span_keys,
)

CUDA_FLAGS = ["--device", "cuda"]
TEXTS = [row["text"] for row in make_trip_rows(10, 300)]


def get_gold_keys(row):
    return [(span["start"], span["end"], span["label"]) for span in row["entities"]]


EXPECTED_SPANS = [get_gold_keys(row) for row in make_trip_rows(10, 300)]


@cache
def has_gpu():
    import torch

    return torch.cuda.is_available()


class GpuTestCase(TempDirectoryTestCase):
    def setUp(self):
        if not has_gpu():
            raise unittest.SkipTest("needs a CUDA GPU")
        super().setUp()


@checkpoints.cache_on_disk
def build_student(directory, head):
    """Train a student on the GPU, in the default mixed precision."""
    base = str(checkpoints.build_small_encoder())
    splits = [
        ner.load_dataset(rows)
        for rows in (make_trip_rows(80), make_trip_rows(10, 100), make_trip_rows(10, 200))
    ]
    convert_gold(*splits, f"{directory}-rows", base, head=head)
    config = TrainingConfig(epochs=10, batch_size=4, device="cuda")
    finetune(f"{directory}-rows", base, directory, config)


def get_student_names():
    return [f"hf:{build_student('tokens')}", f"gliner:{build_student('spans')}"]


@needs_models("gliner", "gliner2", "detect_secrets")
class CudaArchitectureTests(test_dtypes.ArchitectureTests, GpuTestCase):
    device = "cuda"


@needs_models("gliner", "accelerate")
class InferenceTests(GpuTestCase):
    def test_students_trained_on_the_gpu_give_the_same_spans_on_both_devices(self):
        for name in get_student_names():
            for device in ("cpu", "cuda", "cuda:0", "auto"):
                spans = ner.load_model(name, device=device).extract(TEXTS, checkpoints.LABELS)
                self.assertEqual(to_span_keys(spans), EXPECTED_SPANS, (name, device))

    def test_evaluate_records_the_device_and_half_precision(self):
        gold = self.write_file("gold.jsonl", make_trip_rows(10, 300))
        for flags in ([], ["--batch-size", "auto", "--decode", "viterbi", "--windows"]):
            arguments = ["evaluate", "--dataset", gold, "--models", *get_student_names(), *flags]
            self.assert_succeeds(*arguments, "--device", "auto", "--output", "result.json")
            for system in read_json("result.json")["systems"]:
                self.assertEqual(system["score"]["headline"]["f1"], 1)
                self.assertEqual(system["settings"]["device"], "cuda")
                self.assertEqual(system["settings"]["dtype"], "float16")

    def test_extract_teacher_redact_and_quickstart_run_on_the_gpu(self):
        texts = self.write_file("texts.txt", "\n".join(TEXTS))
        for index, name in enumerate(get_student_names()):
            flags = ["--model", name, "--labels", *checkpoints.LABELS, *CUDA_FLAGS]
            self.assert_succeeds("extract", texts, *flags, "--output", f"{index}.jsonl")
            self.assertEqual(len(read_json_lines(f"{index}.jsonl")[0]["entities"]), 2)
            arguments = ["teacher", "--input", texts, *flags, "--output", f"t{index}.jsonl"]
            self.assert_succeeds(*arguments)
            self.assert_succeeds("redact", texts, *flags, "--output", f"{index}.txt")
            self.assertNotRegex(Path(f"{index}.txt").read_text(), "Mary|Lima")
            self.assertIn(
                "Lima", self.assert_succeeds("quickstart", "--text", TEXTS[0], *flags).stdout
            )

    def test_a_pipeline_on_the_gpu_keeps_its_device(self):
        import transformers

        model = ner.load_model(transformers.pipeline("ner", str(build_student("tokens")), device=0))
        self.assertEqual(model.settings.device, "cuda:0")
        self.assertEqual(to_span_keys(model.extract(TEXTS)), EXPECTED_SPANS)

    def test_a_batch_that_exceeds_the_gpus_memory_is_halved(self):
        import torch

        self.addCleanup(torch.cuda.set_per_process_memory_fraction, 1.0)
        total_bytes = torch.cuda.get_device_properties(0).total_memory
        for name in get_student_names():
            torch.cuda.set_per_process_memory_fraction(1.0)
            model = ner.load_model(name, device="cuda")
            model.extract(TEXTS, checkpoints.LABELS)
            initial_budget = model.adapter.batch_budget
            torch.cuda.empty_cache()
            limit_bytes = torch.cuda.memory_reserved() + 100 * 2**20
            torch.cuda.set_per_process_memory_fraction(limit_bytes / total_bytes)
            spans = model.extract(TEXTS * 1_000, checkpoints.LABELS)
            self.assertEqual(to_span_keys(spans), EXPECTED_SPANS * 1_000)
            self.assertLess(model.adapter.batch_budget, initial_budget)

    def test_a_missing_gpu_is_named_in_the_error(self):
        arguments = ["quickstart", "--model", get_student_names()[0], "--device", "cuda:99"]
        self.assert_fails("cuda:99 can't be used", *arguments)


@needs_models("gliner", "accelerate", "onnx", "onnxruntime")
class TrainingTests(GpuTestCase):
    def test_distill_labels_and_trains_on_the_gpu(self):
        texts = self.write_file("texts.txt", "\n".join(row["text"] for row in make_trip_rows(200)))
        flags = ["--model", checkpoints.build_small_encoder(), "--epochs", 6, "--output", "student"]
        teacher = get_student_names()[0]
        arguments = ["distill", "--teacher", teacher, "--input", texts]
        self.assert_succeeds(*arguments, *flags, *CUDA_FLAGS)
        self.assertEqual(read_json("student/training.json")["run"]["recipe"]["device"], "cuda")
        self.assertEqual(
            to_span_keys(ner.load_model("onnx:student/int8").extract(TEXTS)), EXPECTED_SPANS
        )

    def test_training_stops_when_the_gpus_memory_runs_out(self):
        import torch

        shutil.copytree(checkpoints.build_training_rows(), "rows")
        self.addCleanup(torch.cuda.set_per_process_memory_fraction, 1.0)
        torch.cuda.empty_cache()
        # Enough for the weights, about 50 MB, but not for their gradients too.
        limit_bytes = torch.cuda.memory_reserved() + 90 * 2**20
        total_bytes = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(limit_bytes / total_bytes)
        arguments = ["finetune", "rows", "--model", checkpoints.build_small_encoder(), *CUDA_FLAGS]
        self.assert_fails("Memory ran out", *arguments)
        self.assertFalse(Path("artifacts/student/model.safetensors").exists())
