"""Documents of any length, token classifiers, and distillation, through the real libraries."""

import random
import subprocess
import sys
from pathlib import Path

import ner_demo as ner
from ner_demo.adapters.checkpoints import locate_checkpoint
from ner_demo.models import Checkpoint
from ner_demo.training.heads import open_trainable
from ner_demo.training.rows import create_training_rows
from scripts.test_models import TOKENIZERS
from tests import checkpoints
from tests.support import (
    TempDirectoryTestCase,
    build_environment,
    make_document_row,
    make_trip_rows,
    needs_models,
    read_json,
    to_span_keys,
)

PROMPTS = {label: label for label in checkpoints.LABELS}


def create_long_document(document_id, sentences):
    text = "Travel notes\n"
    spans = []
    for sentence in sentences:
        offset = len(text)
        for span in sentence["entities"]:
            spans.append(span | {"start": span["start"] + offset, "end": span["end"] + offset})
        text += sentence["text"] + " "
    return {"document_id": document_id, "text": text, "entities": spans}


def generate_random_document(generator):
    """Return a document with 60 mentions, some of which start or end inside a word."""
    text = ""
    spans = []
    for index in range(60):
        text += generator.choice([" and so ", ". ", "\n", " pre", ", \u200b"])
        mention = " ".join([f"Name{index}x"] * generator.randint(1, 2))
        spans.append(ner.Span(len(text), len(text) + len(mention), mention, "person"))
        text += mention + generator.choice(["", " ", "ish "])
    return ner.Document("1", text, tuple(spans))


class SplitsTestCase(TempDirectoryTestCase):
    def write_splits(self, train, development, test):
        """Write the three splits, and return the flags that name them and the base model."""
        flags = []
        for split, rows in {"train": train, "development": development, "test": test}.items():
            flags += [f"--{split}", self.write_file(f"{split}.jsonl", rows)]
        return [*flags, "--model", checkpoints.build_small_encoder()]


@needs_models("gliner", "accelerate")
class LongDocuments(SplitsTestCase):
    def test_every_span_is_complete_in_some_row_and_no_row_has_a_partial_span(self):
        generator = random.Random(0)
        for head in ("spans", "tokens"):
            model = open_trainable(
                str(checkpoints.build_small_encoder()), head, PROMPTS, download=False
            )
            model.max_input_length = 48
            for _ in range(20):
                gold = generate_random_document(generator)
                rows, lost_spans = create_training_rows(gold, PROMPTS, model, use_gold_tokens=True)
                all_mentions = set()
                for row in rows:
                    words = row["tokenized_text"]
                    mentions = [" ".join(words[first : last + 1]) for first, last, _ in row["ner"]]
                    self.assertEqual("".join(words).count("Name"), " ".join(mentions).count("Name"))
                    all_mentions.update(mentions)
                self.assertEqual(all_mentions, {span.text for span in gold.entities})
                self.assertEqual(lost_spans, {})
                self.assertEqual(list(model.find_misread_rows(rows)), [])

    def test_a_repeated_heading_is_not_leakage_and_the_test_gold_is_not_split(self):
        splits = (
            [create_long_document(str(index), make_trip_rows(120, 200 * index))]
            for index in range(3)
        )
        self.assert_succeeds("training", *self.write_splits(*splits), "--output", "rows")
        self.assertGreater(len(read_json("rows/train.json")), 2)
        self.assertEqual(len(ner.load_dataset("rows/test.gold.json")[0].entities), 240)

    def test_losing_many_spans_is_refused_and_the_suggested_remedy_works(self):
        wide_mention = "a b c d e f g h i j k l m"
        wide_document = make_document_row(
            "w", f"see {wide_mention} in Lima", (wide_mention, "person"), ("Lima", "location")
        )
        train = [*make_trip_rows(4), wide_document]
        flags = self.write_splits(train, make_trip_rows(2, 20), make_trip_rows(2, 30))
        flags += ["--output", "rows", "--leave-out"]
        self.assert_fails(
            "lose 1 of 10 spans.*rows.problems.txt.*--head tokens", "training", *flags
        )
        self.assertIn("document w: [4,29)", Path("rows.problems.txt").read_text())
        self.assert_succeeds("training", *flags, "--head", "tokens")
        self.write_file("train.jsonl", [*train, *make_trip_rows(10, 50)])
        self.assert_succeeds("training", *flags)
        row_words = [
            row["tokenized_text"]
            for row in read_json("rows/train.json")
            if row["document_id"] == "w"
        ]
        self.assertEqual(row_words, [["see"], ["in", "Lima"]])


@needs_models("transformers", "accelerate")
class TokenClassifiers(SplitsTestCase):
    def test_each_seed_learns_and_the_transformers_pipeline_predicts_the_same_spans(self):
        from transformers import pipeline

        flags = [
            *self.write_splits(make_trip_rows(40), make_trip_rows(6, 50), make_trip_rows(12, 70)),
            "--head",
            "tokens",
        ]
        flags += ["--epochs", 6, "--batch-size", 4, "--output", "out"]
        self.assertRegex(
            self.assert_succeeds("finetune", *flags, "--seeds", 2).unwrapped_output,
            r"mean 1.0000 ± 0.0000",
        )
        pattern = "S=out/seed-*/evaluation/test.student.jsonl"
        self.assertRegex(
            self.assert_succeeds(
                "evaluate", "--dataset", "test.jsonl", "--runs", pattern
            ).unwrapped_output,
            "S 2 1.0000",
        )
        texts = ["Mary took trip 5 to Tokyo, and Zoë McDonald to LONDON.", "john went to lima"]
        actual_spans = to_span_keys(ner.load_model("hf:out/seed-1").extract(texts))
        ner_pipeline = pipeline("ner", "out/seed-1", aggregation_strategy="first")
        expected_spans = []
        for entities in ner_pipeline(texts):
            expected_spans.append(
                [(entity["start"], entity["end"], entity["entity_group"]) for entity in entities]
            )
        self.assertEqual(actual_spans, expected_spans)
        self.assertIn((20, 25, "location"), actual_spans[0])
        self.assertEqual(
            ner_pipeline.tokenizer.tokenize("Paris PARIS paris"), ["Paris", "PARIS", "paris"]
        )
        self.assertIn("library_name: transformers", Path("out/seed-1/README.md").read_text("utf-8"))
        split_flags = flags[:6]
        retrain_flags = ["--model", "hf:out/seed-1", "--head", "tokens", "--epochs", 1]
        result = self.assert_succeeds(
            "finetune", *split_flags, *retrain_flags, "--retain", "test.jsonl"
        )
        self.assertIn("retain: test.jsonl", result.stdout)

    def test_training_and_inference_use_the_same_words_with_each_tokenizer_type(self):
        import transformers

        for index, name in enumerate(TOKENIZERS):
            source_directory = locate_checkpoint(
                Checkpoint(name), False, "encoder", include_weights=False
            )
            dimensions = {
                "hidden_size": 32,
                "num_hidden_layers": 1,
                "num_attention_heads": 2,
                "intermediate_size": 32,
            }
            base = f"base{index}"
            config = transformers.AutoConfig.from_pretrained(source_directory, **dimensions)
            transformers.AutoModel.from_config(config).save_pretrained(base)
            transformers.AutoTokenizer.from_pretrained(source_directory).save_pretrained(base)
            rows = [
                row | {"text": row["text"].replace(" .", ", ok.")} for row in make_trip_rows(60)
            ]
            flags = [*self.write_splits(rows[:40], rows[40:50], rows[50:]), "--model", base]
            flags += ["--head", "tokens", "--learning-rate", 0.01, "--epochs", 5, "--batch-size", 4]
            self.assert_succeeds("finetune", *flags, "--output", f"out{index}")
            self.assertGreater(
                read_json(f"out{index}/training.json")["test"]["student"]["f1"], 0.9, name
            )

    def test_nested_gold_is_refused_and_a_student_that_learns_nothing_fails(self):
        nested = make_document_row("n", "Lima Bank", ("Lima Bank", "person"), ("Lima", "location"))
        flags = self.write_splits(
            [*make_trip_rows(4), nested], make_trip_rows(2, 9), make_trip_rows(2, 19)
        )
        flags += ["--head", "tokens"]
        self.assert_fails("document n: .* overlap.*--head spans", "finetune", *flags)
        self.write_file("train.jsonl", [row | {"entities": []} for row in make_trip_rows(8)])
        self.assert_fails("learned nothing", "finetune", *flags, "--batch-size", 2, status=1)


@needs_models("transformers", "accelerate", "onnx", "onnxruntime")
class DistillCommand(TempDirectoryTestCase):
    def build_command(self, *extra_flags):
        flags = ["--teacher", "rules", "--labels", *checkpoints.LABELS]
        flags += ["--input", "notes", "--output", "out"]
        flags += ["--model", checkpoints.build_small_encoder(), "--copies", 1]
        return ["distill", *flags, *extra_flags]

    def test_a_directory_of_long_documents_yields_a_package_that_runs_without_torch(self):
        for index in range(12):
            note = create_long_document("", make_trip_rows(70, 100 * index))
            self.write_file(f"notes/{index}.txt", note["text"])
        # Without its heading, this test document is a substring of notes/1.txt.
        excerpt = create_long_document("t", make_trip_rows(8, 103))
        excerpt["text"] = excerpt["text"].replace("Travel notes", " " * 12)
        gold_path = self.write_file("gold.jsonl", [*make_trip_rows(12, 5_000), excerpt])
        flags = ["--format", "whole", "--test", gold_path, "--batch-size", 4, "--epochs", 2]
        result = self.assert_succeeds(*self.build_command(*flags))
        self.assertRegex(result.unwrapped_output, r"student, INT8 (1.0|0.9).* of the teacher's F1")
        self.assertIn("since the test gold has them: 1 text", result.unwrapped_output)
        train_rows = read_json("out.data/rows/train.json")
        train_texts = [row["text"] for row in train_rows if "text" in row]
        self.assertFalse(any("trip 103 " in text for text in train_texts))
        self.assertTrue(any("trip 203 " in text for text in train_texts))
        self.assertIn("labelled by the model rules", Path("out/README.md").read_text("utf-8"))
        code = (
            "import sys; sys.modules['torch'] = None; import ner_demo as ner; "
            "print(ner.load_model('onnx:out/int8').extract(['Anna took trip 1 to Berlin .']))"
        )
        self.assertIn(
            b"'Berlin'",
            subprocess.check_output([sys.executable, "-c", code], env=build_environment()),
        )

    def test_without_gold_it_reports_agreement_and_not_f1(self):
        self.write_file("notes/a.jsonl", make_trip_rows(60))
        output = self.assert_succeeds(
            *self.build_command("--batch-size", 4, "--epochs", 3)
        ).unwrapped_output
        self.assertRegex(output, "held-out text agreement MB.*It isn't accuracy")
        self.assertNotIn("strict F1", output)

    def test_an_llm_teacher_is_refused(self):
        self.write_file("notes/a.jsonl", make_trip_rows(60))
        self.assert_fails("need a review", *self.build_command("--teacher", "llm"))
