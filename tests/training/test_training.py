"""Conversion and fine-tuning, through GLiNER's real collator and trainer."""

import hashlib
import shutil
from pathlib import Path
from unittest import mock

import ner_demo as ner
from ner_demo.training import TrainingConfig, finetune, student
from ner_demo.training.heads import open_trainable
from tests import checkpoints
from tests.chat import MockChatServer
from tests.support import (
    TempDirectoryTestCase,
    make_document_row,
    make_trip_rows,
    needs_models,
    needs_modules,
    read_json,
    read_json_lines,
)


def create_reviewed_record(row, split="train", **changes):
    sha256 = hashlib.sha256(row["text"].encode()).hexdigest()
    review_fields = {
        "reviewed": True,
        "reviewer": "a test",
        "status": "ok",
        "rejected": [],
        "split": split,
    }
    return row | review_fields | {"source_sha256": sha256, "labels": checkpoints.LABELS} | changes


HELD_OUT_RECORDS = [
    create_reviewed_record(make_trip_rows(1, 90)[0], "development"),
    create_reviewed_record(make_trip_rows(1, 91)[0], "test"),
]


@needs_models("gliner", "accelerate")
class Conversion(TempDirectoryTestCase):
    def build_command(self, *arguments):
        return [
            "training",
            *arguments,
            "--model",
            checkpoints.build_small_encoder(),
            "--output",
            "rows",
        ]

    def test_rows_have_inclusive_token_ends_and_include_rows_without_entities(self):
        rows = [
            make_document_row(1, "to New Delhi", ("New Delhi", "location")),
            make_document_row(2, "go \n \u200b Lima", ("Lima", "location")),
            make_document_row(3, "nothing"),
        ]
        records = [*map(create_reviewed_record, rows), *HELD_OUT_RECORDS]
        self.assert_succeeds(*self.build_command(self.write_file("r.jsonl", records)))
        self.assertEqual(
            [(row["tokenized_text"], row["ner"]) for row in read_json("rows/train.json")],
            [
                (["to", "New", "Delhi"], [[1, 2, "location"]]),
                (["go", "Lima"], [[1, 1, "location"]]),
                (["nothing"], []),
            ],
        )

    def test_every_problem_is_listed_with_its_line_and_nothing_is_written(self):
        valid_rows = make_trip_rows(9)
        cases = [
            (create_reviewed_record(valid_rows[0], reviewed=False), "isn't reviewed"),
            (create_reviewed_record(valid_rows[1], reviewer=" "), 'no "reviewer"'),
            (
                create_reviewed_record(valid_rows[2], rejected=[{"reason": "text"}]),
                "1 rejected entry",
            ),
            (
                create_reviewed_record(valid_rows[3], source_sha256="0"),
                "no longer matches source_sha256",
            ),
            (create_reviewed_record(valid_rows[4], document_id="0"), "already used at r.jsonl:1"),
            (create_reviewed_record(valid_rows[5], status="error"), 'status is "error"'),
            (create_reviewed_record(valid_rows[6], "validation"), 'split is "validation"'),
            (create_reviewed_record(HELD_OUT_RECORDS[1], document_id="23"), "is in test too"),
        ]
        self.write_file("r.jsonl", [*(record for record, _ in cases), HELD_OUT_RECORDS[1]])
        command_line = self.build_command("r.jsonl")
        result = self.assert_fails("development split is empty.* 9 problems", *command_line)
        lines = result.stderr.splitlines()
        for line_number, (line, (_, problem)) in enumerate(zip(lines, cases, strict=False), 1):
            self.assertRegex(line, f"r.jsonl:{line_number}: .*{problem}")
        self.assertEqual([path.name for path in self.temp_directory.iterdir()], ["r.jsonl"])

    def test_the_collator_check_detects_a_row_that_would_be_misread(self):
        model = open_trainable(
            str(checkpoints.build_small_encoder()), "spans", ["x"], download=False
        )
        row = {"ner_labels": ["x"]}
        rows = [
            row | {"tokenized_text": ["go", "Lima"], "ner": [[1, 1, "x"]]},
            row | {"tokenized_text": ["go", "Lima", "\n"], "ner": [[1, 1, "x"]]},
            row | {"tokenized_text": ["go", "Lima"], "ner": [[1, 2, "x"]]},
            row | {"tokenized_text": ["go", "Lima"], "ner": [[1, 1, "y"]]},
        ]
        self.assertEqual(sorted(dict(model.find_misread_rows(rows))), [1, 2, 3])

    def test_gold_is_left_out_only_on_request_and_the_test_gold_is_complete(self):
        subword_mention = make_document_row("odd", "Oslofjord", ("Oslo", "location"))
        splits = {
            "train": make_trip_rows(24),
            "development": make_trip_rows(2, 23),
            "test": [*make_trip_rows(2, 39), subword_mention],
        }
        flags = []
        for split, rows in splits.items():
            flags += [f"--{split}", self.write_file(f"{split}.jsonl", rows)]
        self.assert_fails("--leave-out.*1 problem", *self.build_command(*flags))
        self.assertIn(
            "train: 2 of 48 spans in texts",
            self.assert_succeeds(*self.build_command(*flags, "--leave-out")).unwrapped_output,
        )
        self.assertEqual(read_json("rows/manifest.json")["left_out"][0]["document_id"], "23")
        self.assertEqual(read_json("rows/test.json")[-1]["tokenized_text"], ["Oslo", "fjord"])
        self.assertEqual(len(read_json("rows/train.json")), 23)
        self.assertEqual(len(ner.load_dataset("rows/test.gold.json")), 3)
        self.write_file("rows/notes.txt", "mine")
        self.assert_fails("holds other files", *self.build_command(*flags, "--leave-out"))


@needs_models("gliner", "accelerate")
class Training(TempDirectoryTestCase):
    def test_the_student_beats_its_base_and_has_a_card_with_its_data_hashes(self):
        summary = read_json(checkpoints.build_gliner() / "training.json")
        self.assertEqual(summary["test"]["student"]["f1"], 1)
        self.assertLess(summary["test"]["difference"]["p"], 0.05)
        sha256 = hashlib.sha256(
            (checkpoints.build_training_rows() / "train.json").read_bytes()
        ).hexdigest()
        self.assertIn(sha256, (checkpoints.build_gliner() / "README.md").read_text("utf-8"))

    def test_a_student_and_its_package_default_to_the_selected_threshold(self):
        shutil.copytree(checkpoints.build_gliner(), "student")
        summary = read_json("student/training.json")
        summary["chosen"]["threshold"] = 0.77
        self.write_file("student/training.json", [summary])
        self.assertEqual(ner.load_model("gliner:student").threshold, 0.77)
        self.assertEqual(ner.load_model("gliner:student", threshold=0.3).threshold, 0.3)
        gold = checkpoints.build_training_rows() / "test.gold.json"
        flags = ["--model", "gliner:student", "--dataset", gold, "--output", "exported"]
        self.assert_succeeds("onnx_check", *flags, "--max-f1-drop", 0.1)
        self.assertEqual(ner.load_model("onnx:exported/int8").threshold, 0.77)

    def test_rows_and_scores_use_the_words_that_the_words_flag_selects(self):
        flags = ["--model", checkpoints.build_small_encoder()]
        for split in ("train", "development", "test"):
            flags += [f"--{split}", self.write_file(f"{split}.conll", f"U.N. B-ORG\n{split} O\n")]
        for words, expected in (("gold", ["U.N."]), ("own", ["U", ".", "N", "."])):
            self.assert_succeeds("training", *flags, "--words", words)
            (row,) = read_json("artifacts/training/train.json")
            self.assertEqual(row["tokenized_text"], [*expected, "train"])
            trained_student = finetune(
                "artifacts/training", str(flags[1]), words, TrainingConfig(epochs=1)
            )
            self.assertEqual(trained_student.summary["test"]["words"], words)

    def test_a_resumed_run_equals_an_uninterrupted_run_and_never_reads_the_test_split(self):
        recipe = TrainingConfig(epochs=2, batch_size=1)
        base = str(checkpoints.build_small_encoder())
        shutil.copytree(checkpoints.build_training_rows(), "rows")
        finetune("rows", base, "uninterrupted", recipe)
        for path in Path("rows").glob("test*"):
            path.unlink()
        development_results = [{"f1": 0.0, "threshold": 0.5}, KeyboardInterrupt]
        with (
            mock.patch.object(student, "_evaluate_checkpoint", side_effect=development_results),
            self.assertRaises(KeyboardInterrupt),
        ):
            finetune("rows", base, "resumed", recipe)
        command_line = ["finetune", "rows", "--model", base, "--output", "resumed"]
        recipe_flags = ["--epochs", 2, "--batch-size", 1]
        self.assert_fails(
            "Resuming from step 50 of 66.*test.gold.json doesn't exist",
            *command_line,
            *recipe_flags,
        )
        self.assertTrue(
            Path("uninterrupted/model.safetensors").read_bytes()
            == Path("resumed/model.safetensors").read_bytes()
        )
        self.assert_fails("recipe differed", *command_line)

    def test_batches_without_entities_train_and_retain_measures_forgetting(self):
        negative_records = [
            create_reviewed_record(row | {"entities": []}) for row in make_trip_rows(24)
        ]
        base = checkpoints.resolve_model_name("gliner")
        gold = self.write_file("old.jsonl", make_trip_rows(12, 300))
        self.assert_succeeds(
            "training",
            self.write_file("r.jsonl", negative_records + HELD_OUT_RECORDS),
            "--model",
            base,
        )
        flags = ["--model", base, "--retain", gold, "--learning-rate", 0.001, "--batch-size", 4]
        result = self.assert_fails(
            "learned nothing.*Too little", "finetune", "artifacts/training", *flags, status=1
        )
        self.assertIn("retain: old.jsonl", result.stdout)
        self.assertNotIn("Use it as", result.stdout)
        self.assertLess(
            read_json("artifacts/student/training.json")["retain"]["difference"]["difference"], -0.5
        )

    def test_running_out_of_memory_fails_instead_of_skipping_the_batch(self):
        import torch

        error = torch.OutOfMemoryError("CUDA out of memory.")
        command_line = [
            "finetune",
            checkpoints.build_training_rows(),
            "--model",
            checkpoints.build_small_encoder(),
        ]
        with mock.patch("accelerate.Accelerator.backward", side_effect=error):
            self.assert_fails("Memory ran out at training step 1.*--batch-size", *command_line)
        self.assertFalse(Path("artifacts/student/model.safetensors").exists())

    def test_a_missing_gpu_is_refused_before_anything_is_written(self):
        command_line = [
            "finetune",
            checkpoints.build_training_rows(),
            "--model",
            checkpoints.build_small_encoder(),
        ]
        result = self.assert_fails(
            "--device cuda:99 can't be used here", *command_line, "--device", "cuda:99"
        )
        self.assertNotIn("Traceback", result.stderr)
        self.assertFalse(Path("artifacts/student").exists())

    def test_a_bi_encoder_can_be_trained(self):
        recipe = TrainingConfig(epochs=8, batch_size=8, learning_rate=2e-4)
        trained_student = finetune(
            checkpoints.build_training_rows(), checkpoints.resolve_model_name("bi"), "bi", recipe
        )
        self.assertGreater(trained_student.summary["test"]["student"]["f1"], 0.8)

    @needs_modules("openai", "dotenv")
    def test_annotation_review_training_and_evaluation_work_end_to_end(self):
        base = checkpoints.build_small_encoder()
        with MockChatServer():
            flags = [
                "--input",
                self.write_file("in.jsonl", make_trip_rows(50)),
                "--labels",
                *checkpoints.LABELS,
            ]
            self.assert_succeeds("teacher", "--allow-paid", "--max-cost", 1, *flags)
        self.assert_fails("isn't reviewed", "training", "artifacts/teacher.jsonl", "--model", base)
        review_fields = {"reviewed": True, "reviewer": "a test"}
        records = [record | review_fields for record in read_json_lines("artifacts/teacher.jsonl")]
        self.write_file("r.jsonl", records)
        share_flags = ["--shares", 60, 20, 20]
        self.assert_succeeds("teacher", "split", "r.jsonl", *share_flags)
        self.assert_succeeds("training", "r.jsonl", "--model", base)
        recipe_flags = ["--epochs", 20, "--batch-size", 4]
        self.assert_succeeds("finetune", "artifacts/training", "--model", base, *recipe_flags)
        gold = self.write_file("gold.jsonl", make_trip_rows(10, 500))
        evaluate_flags = ["--dataset", gold, "--models", "gliner:artifacts/student"]
        self.assert_succeeds("evaluate", *evaluate_flags, "--output", "x.json")
        self.assertGreater(read_json("x.json")["systems"][0]["score"]["headline"]["f1"], 0.9)
