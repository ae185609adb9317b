"""A model's labels are never scored against or trained on, through any entry point."""

import json
import shutil
from pathlib import Path

import ner_demo as ner
from ner_demo.data.agreement import agree
from ner_demo.data.texts import read_texts
from ner_demo.runs import evaluate
from ner_demo.teacher import annotate
from ner_demo.training import convert_gold
from ner_demo.training.card import render_model_card
from tests.chat import MockChatServer
from tests.support import (
    ROOT,
    TempDirectoryTestCase,
    make_trip_rows,
    needs_modules,
    read_json,
    read_json_lines,
)

NOT_GOLD_PATTERN = "unreviewed labels from rules.* not gold"
REVIEW_FIELDS = {"reviewed": True, "reviewer": "a test"}
PARTIAL_NOTE = "only the 3 reviewed of 8 documents"


class TeacherFilesTestCase(TempDirectoryTestCase):
    """`unreviewed.jsonl` has 8 records from `rules`. In `partial.jsonl`, 3 of them are reviewed."""

    def setUp(self):
        super().setUp()
        self.write_file("gold.jsonl", make_trip_rows(8))
        texts = read_texts("gold.jsonl")
        annotate(texts, ["person", "location"], ner.load_model("rules"), "unreviewed.jsonl")
        self.records = read_json_lines("unreviewed.jsonl")
        # Each review removes the location, so the teacher's precision on them is 0.5.
        self.partial_records = [
            row | REVIEW_FIELDS | {"entities": row["entities"][:1]} if index in (1, 4, 6) else row
            for index, row in enumerate(self.records)
        ]
        self.write_file("partial.jsonl", self.partial_records)


class Scoring(TeacherFilesTestCase):
    def test_commands_refuse_unreviewed_records(self):
        for arguments in (
            ["evaluate", "--dataset", "unreviewed.jsonl", "--models", "rules"],
            ["evaluate", "--dataset", "unreviewed.jsonl", "--limit", 2],
            ["evaluate", "--dataset", "unreviewed.jsonl", "--fields", "entities=entities"],
            ["streaming", "--model", "rules", "--measure", "unreviewed.jsonl"],
            ["onnx_check", "--dataset", "unreviewed.jsonl"],
            ["onnx_check", "--dataset", "gold.jsonl", "--tune", "unreviewed.jsonl"],
            ["finetune", "partial.jsonl", "--retain", "unreviewed.jsonl"],
        ):
            with self.subTest(arguments):
                self.assert_fails(NOT_GOLD_PATTERN, *arguments)

    def test_functions_refuse_unreviewed_records_in_any_container(self):
        dataset = ner.load_dataset("unreviewed.jsonl")
        for gold in (
            dataset,
            dataset[:3],
            dataset.select(sample=3),
            list(dataset),
            dataset.to_rows(),
            ner.load_dataset(dataset.to_rows()),
            ner.load_dataset(list(dataset)),
            self.records,
        ):
            predictions = [[] for _ in gold]
            with self.assertRaisesRegex(ner.InputError, NOT_GOLD_PATTERN):
                ner.score(gold, predictions)
            with self.assertRaisesRegex(ner.InputError, NOT_GOLD_PATTERN):
                ner.compare(gold, {"a": predictions, "b": predictions})
            with self.assertRaisesRegex(ner.InputError, NOT_GOLD_PATTERN):
                ner.explain(gold, {"a": predictions})

    @needs_modules("pandas")
    def test_a_data_frame_keeps_the_label_source(self):
        import pandas

        for frame in (pandas.DataFrame(self.records), ner.load_dataset(self.records).to_pandas()):
            with self.assertRaisesRegex(ner.InputError, NOT_GOLD_PATTERN):
                evaluate(ner.load_dataset(frame), ["rules"])

    def test_a_review_needs_a_reviewer(self):
        self.write_file("anonymous.jsonl", [row | {"reviewed": True} for row in self.records])
        self.assert_fails('"reviewer"', "evaluate", "--dataset", "anonymous.jsonl")

    def test_the_proposals_in_reviewed_records_are_not_gold(self):
        self.write_file("reviewed.jsonl", [row | REVIEW_FIELDS for row in self.records])
        self.assert_succeeds("evaluate", "--dataset", "reviewed.jsonl")
        fields = ["--fields", "entities=provenance.proposed.entities"]
        self.assert_fails("not gold", "evaluate", "--dataset", "reviewed.jsonl", *fields)

    def test_evaluate_uses_only_the_reviewed_records(self):
        failure = {"status": "error", "entities": [], "error": "timeout"}
        self.write_file(
            "gold.jsonl", [self.partial_records[0] | failure, *self.partial_records[1:]]
        )
        systems = ["--models", "rules", "--predictions", "partial.jsonl"]
        command_line = ["evaluate", "--dataset", "gold.jsonl", *systems, "--output", "r.json"]
        result = self.assert_succeeds(*command_line)
        self.assertEqual(result.unwrapped_output.count(PARTIAL_NOTE), 1)
        scores = [system["score"] for system in read_json("r.json")["systems"]]
        self.assertEqual(
            [(score["documents"], score["micro"]["precision"]) for score in scores], [(3, 0.5)] * 2
        )
        self.assert_succeeds("analyze", "r.pred.jsonl")

    def test_functions_use_only_the_reviewed_records(self):
        dataset = ner.load_dataset("partial.jsonl")
        spans = ner.load_model("rules").extract(dataset, dataset.labels)
        for gold in (dataset, list(dataset), self.partial_records):
            for predictions in (spans, make_trip_rows(8), [spans[1], spans[4], spans[6]]):
                score = ner.score(gold, predictions)
                self.assertEqual((len(score.task), score.headline.precision), (3, 0.5))
            for result in (
                score,
                ner.compare(gold, {"a": spans, "b": make_trip_rows(8)}),
                ner.explain(gold, {"a": spans}),
            ):
                self.assertIn(PARTIAL_NOTE, " ".join(str(result).split()))

    def test_leakage_is_measured_on_the_reviewed_records(self):
        command_line = [
            "streaming",
            "--model",
            "rules",
            "--measure",
            "partial.jsonl",
            "--output",
            "l.json",
        ]
        self.assertIn(PARTIAL_NOTE, self.assert_succeeds(*command_line).unwrapped_output)
        self.assertEqual(read_json("l.json")["documents"], 3)

    @needs_modules("yaml")
    def test_a_bench_plan_refuses_unreviewed_records_as_gold_and_as_a_dictionary(self):
        self.write_file("gold.yaml", "models: [rules]\nsuites: {test: {files: unreviewed.jsonl}}\n")
        self.assert_fails(NOT_GOLD_PATTERN, "bench", "gold.yaml", "--output", "a", status=1)
        plan = "models: [{model: rules, dictionary: [unreviewed.jsonl]}]\n"
        plan += "suites: {test: {files: gold.jsonl}}\n"
        self.write_file("dictionary.yaml", plan)
        self.assert_fails(NOT_GOLD_PATTERN, "bench", "dictionary.yaml", "--output", "b", status=1)

    def test_a_log_with_model_labelled_gold_is_refused_for_thresholds_and_analysis(self):
        self.write_file("development.jsonl", make_trip_rows(8, start_index=20))
        self.assert_succeeds("evaluate", "--dataset", "development.jsonl", "--output", "dev.json")
        lines = [
            line | {"label_source": "model:rules"} if line["kind"] == "document" else line
            for line in read_json_lines("dev.pred.jsonl")
        ]
        log = self.write_file("dev.pred.jsonl", lines)
        command_line = ["evaluate", "--dataset", "gold.jsonl", "--thresholds-from", log]
        self.assert_fails(NOT_GOLD_PATTERN, *command_line)
        self.assert_fails(NOT_GOLD_PATTERN, "evaluate", "--predictions", log)
        self.assert_fails(NOT_GOLD_PATTERN, "analyze", log)

    @needs_modules("openai", "dotenv")
    def test_few_shot_examples_are_reviewed_records(self):
        server = self.enterContext(MockChatServer())
        self.write_file("test.jsonl", make_trip_rows(1, start_index=50))
        command_line = ["evaluate", "--dataset", "test.jsonl", "--models", "llm", "--allow-paid"]
        self.assert_fails(NOT_GOLD_PATTERN, *command_line, "--examples", "unreviewed.jsonl")
        self.assertEqual(server.requests, [])
        example_flags = ["--examples", "partial.jsonl", "--shots", 3]
        result = self.assert_succeeds(*command_line, *example_flags, "--output", "r.json")
        self.assertIn(PARTIAL_NOTE, result.unwrapped_output)
        example_ids = read_json("r.json")["systems"][0]["identity"]["examples"]["ids"]
        self.assertEqual(sorted(example_ids), ["1", "4", "6"])

    def test_unreviewed_records_remain_predictions_and_texts(self):
        command_line = ["evaluate", "--dataset", "gold.jsonl", "--predictions", "unreviewed.jsonl"]
        self.assertIn("1.0000", self.assert_succeeds(*command_line).stdout)
        self.assertEqual(len(list(read_texts("unreviewed.jsonl"))), 8)

    def test_records_of_the_first_release_are_refused(self):
        shutil.copy(ROOT / "tests/released/0.1.0/annotations.jsonl", ".")
        self.assertEqual(len(ner.load_dataset("annotations.jsonl")), 2)
        self.assert_fails("labels from llm", "evaluate", "--dataset", "annotations.jsonl")

    def test_fields_of_another_tool_do_not_mark_a_model(self):
        fields = {"reviewed": False, "key": "a", "format": "news", "label_source": "crowd"}
        dataset = ner.load_dataset([row | fields for row in make_trip_rows(3)])
        self.assertEqual(ner.score(dataset, make_trip_rows(3)).headline.f1, 1)
        self.assertEqual(dataset[0].meta, fields)


class OtherModelOutputs(TeacherFilesTestCase):
    def test_extracted_records_and_logs_are_not_gold(self):
        command_line = ["extract", "--model", "rules", "gold.jsonl", "--output", "extracted.jsonl"]
        self.assert_succeeds(*command_line)
        self.assert_fails(
            "prediction record.* not gold", "evaluate", "--dataset", "extracted.jsonl"
        )
        pairs = zip(make_trip_rows(8), read_json_lines("extracted.jsonl"), strict=True)
        self.write_file("joined.jsonl", [row | record for row, record in pairs])
        self.assert_fails("not gold", "evaluate", "--dataset", "joined.jsonl")
        self.assert_succeeds("evaluate", "--dataset", "gold.jsonl", "--output", "run.json")
        self.assert_fails("output of an earlier run", "evaluate", "--dataset", "run.pred.jsonl")

    def test_prediction_objects_are_not_gold(self):
        predictions = list(ner.load_model("rules").pipe(read_texts("gold.jsonl")))
        with self.assertRaisesRegex(ner.InputError, "not gold"):
            ner.score(predictions, predictions)

    def test_label_studio_predictions_are_not_gold(self):
        self.assert_succeeds("teacher", "export", "unreviewed.jsonl", "--output", "tasks.json")
        self.assert_fails("never read as gold", "evaluate", "--dataset", "tasks.json")
        fields = ["text=data.text", "entities=predictions.0.result", "start=value.start"]
        fields += ["end=value.end", "label=value.labels.0"]
        command_line = ["evaluate", "--dataset", "tasks.json", "--fields", *fields]
        self.assert_fails("not gold", *command_line)
        command_line = ["evaluate", "--dataset", "gold.jsonl", "--predictions", "tasks.json"]
        self.assertIn("1.0000", self.assert_succeeds(*command_line).stdout)


class DataCommands(TeacherFilesTestCase):
    def assert_conversion_keeps_sources(self, name):
        self.assert_succeeds("data", "convert", "partial.jsonl", name)
        converted = ner.load_dataset(name)
        self.assertEqual(converted.label_sources, ner.load_dataset("partial.jsonl").label_sources)
        self.assertEqual(converted[0].meta, {})
        self.assertIn(
            PARTIAL_NOTE, self.assert_succeeds("evaluate", "--dataset", name).unwrapped_output
        )
        self.assert_succeeds("evaluate", "--dataset", "gold.jsonl", "--predictions", name)
        self.assertEqual(len(list(read_texts(name))), 8)

    def test_text_formats_keep_the_label_source(self):
        for name in ("converted.json", "converted.jsonl", "converted.conll"):
            with self.subTest(name):
                self.assert_conversion_keeps_sources(name)

    @needs_modules("pyarrow", "spacy")
    def test_binary_formats_keep_the_label_source(self):
        for name in ("converted.parquet", "converted.spacy"):
            with self.subTest(name):
                self.assert_conversion_keeps_sources(name)

    def test_label_studio_gets_unreviewed_labels_as_predictions(self):
        command_line = ["data", "convert", "partial.jsonl", "tasks.json", "--to", "label-studio"]
        self.assert_succeeds(*command_line)
        self.assertEqual(sum("predictions" in task for task in read_json("tasks.json")), 5)
        self.assertEqual(len(ner.load_dataset("tasks.json")), 3)

    def test_a_converted_file_can_be_annotated_and_reviewed(self):
        self.assert_succeeds("data", "convert", "unreviewed.jsonl", "converted.jsonl")
        annotate(read_texts("converted.jsonl"), ["person"], ner.load_model("rules"), "new.jsonl")
        self.assert_succeeds("teacher", "export", "new.jsonl", "--output", "tasks.json")
        tasks = [task | {"annotations": task["predictions"]} for task in read_json("tasks.json")]
        self.assert_succeeds(
            "evaluate", "--dataset", self.write_file("export.json", json.dumps(tasks))
        )

    def test_check_reports_unreviewed_labels(self):
        command_line = ["data", "check", "partial.jsonl", "--strict"]
        self.assert_fails("unreviewed labels are in 5 of 8 documents", *command_line, status=1)

    def test_models_are_not_annotators(self):
        self.write_file("copy.jsonl", self.records)
        for other_file in ("copy.jsonl", "gold.jsonl"):
            command_line = [
                "data",
                "agree",
                "unreviewed.jsonl",
                other_file,
                "--output",
                "adjudicate.jsonl",
            ]
            self.assert_fails(
                "Models aren't annotators.* teacher export .* --order random", *command_line
            )
        self.assertFalse(Path("adjudicate.jsonl").exists())
        self.assertEqual(agree("partial.jsonl", "gold.jsonl").to_rows()[0]["documents"], 3)

    def test_a_file_with_a_score_on_every_span_is_not_an_annotator(self):
        rows = make_trip_rows(8)
        for row in rows:
            row["entities"] = [span | {"score": 0.9} for span in row["entities"]]
        self.write_file("scored.jsonl", rows)
        self.assert_fails("Models aren't annotators", "data", "agree", "scored.jsonl", "gold.jsonl")
        result = self.assert_succeeds("evaluate", "--dataset", "scored.jsonl")
        self.assertIn("Every span has a score", result.unwrapped_output)


class Training(TeacherFilesTestCase):
    def test_no_split_may_have_an_unreviewed_record(self):
        for command in ("finetune", "training"):
            for flag in ("--train", "--development", "--test"):
                for name in ("unreviewed.jsonl", "partial.jsonl"):
                    splits = dict.fromkeys(("--train", "--development", "--test"), "gold.jsonl")
                    arguments = [word for pair in (splits | {flag: name}).items() for word in pair]
                    self.assert_fails(NOT_GOLD_PATTERN, command, *arguments, "--leave-out")
        gold = ner.load_dataset("gold.jsonl")
        with self.assertRaisesRegex(ner.InputError, NOT_GOLD_PATTERN):
            convert_gold(ner.load_dataset("unreviewed.jsonl"), gold, gold, "rows")

    def test_distill_refuses_an_unreviewed_test_dataset(self):
        command_line = ["distill", "--teacher", "rules", "--input", "gold.jsonl"]
        self.assert_fails(NOT_GOLD_PATTERN, *command_line, "--test", "unreviewed.jsonl")

    def test_the_card_of_a_distilled_student_names_its_label_source(self):
        summary = read_json(ROOT / "tests/released/0.1.0/models/training.json")
        manifest = read_json(ROOT / "tests/released/0.1.0/training/manifest.json")
        info = {"labelled": "by the model rules, and nobody reviewed it"}
        card = render_model_card(
            summary, manifest | {"sources": dict.fromkeys(manifest["rows"], info)}
        )
        self.assertRegex(card, "(?s)labelled by the model rules.* agreement with the teacher")
        self.assertNotIn("agreement with the teacher", render_model_card(summary, manifest))

    def test_the_rows_of_distill_are_refused_outside_it(self):
        shutil.copytree(ROOT / "tests/released/0.1.0/training", "rows")
        info = {"labelled": "by the model rules, and nobody reviewed it"}
        for name, changes in (
            ("manifest.json", {"sources": dict.fromkeys(("train", "development", "test"), info)}),
            ("test.gold.json", {"info": info}),
        ):
            self.write_file(f"rows/{name}", json.dumps(read_json(f"rows/{name}") | changes))
        self.assert_fails(NOT_GOLD_PATTERN, "finetune", "rows")
        self.assert_fails(NOT_GOLD_PATTERN, "evaluate", "--dataset", "rows/test.gold.json")
        self.assert_fails(NOT_GOLD_PATTERN, "evaluate", "--dataset", "rows/train.json")
