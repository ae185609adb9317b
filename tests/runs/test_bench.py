"""Plans, their cache, and which models are ranked."""

import json
from pathlib import Path
from unittest import mock

from ner_demo.adapters.rules import Dictionary
from ner_demo.report import load_board
from ner_demo.runs.matrix import Matrix
from ner_demo.runs.plan import read_plan
from tests.chat import MockChatServer
from tests.support import ROOT, TempDirectoryTestCase, make_trip_rows, needs_modules, read_json

SUITES_YAML = """
suites:
  english: {files: [a.jsonl, b.jsonl], role: general, language: en}
  half: {files: a.jsonl, role: general, language: en}
  norwegian: {files: no.jsonl, role: multilingual, language: no, family: Scandinavian}
  bridge: {files: en.jsonl, role: multilingual, language: en}
"""


@needs_modules("yaml")
class BenchTest(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        for index, name in enumerate(("a", "b", "no", "en")):
            self.write_file(f"{name}.jsonl", make_trip_rows(12, 100 * index))
        self.write_file("few.tsv", "Lima\tlocation\n")
        self.write_file("drugs.tsv", "aspirin\tdrug\n")

    def write_plan(self, models, shared_options=""):
        """Write `plan.yaml`, and return the job that runs it."""
        self.write_file("plan.yaml", f"{shared_options}{SUITES_YAML}models: {models}\n")
        return ["bench", "plan.yaml", "--output", "out"]

    def collect_predicted_texts(self, *job):
        """Run `job`, and return the texts that the dictionary model was called on."""
        with mock.patch.object(
            Dictionary, "predict", autospec=True, side_effect=Dictionary.predict
        ) as predict:
            self.assert_succeeds(*job)
        return {text for call in predict.call_args_list for text, _ in call.args[1]}

    def test_rerun_predicts_only_missing_or_changed_texts(self):
        job = self.write_plan("[rules]")
        self.assertEqual(len(self.collect_predicted_texts(*job)), 48)
        with mock.patch.object(Dictionary, "load") as load:
            self.assertEqual(self.collect_predicted_texts(*job), set())
        load.assert_not_called()
        self.write_file("a.jsonl", make_trip_rows(13))
        self.assertIn(
            "4 cells, 3 cached; 1 document to run",
            self.assert_succeeds(*job, "--dry-run").unwrapped_output,
        )
        warmup_text = make_trip_rows(1)[0]["text"]
        new_text = make_trip_rows(13)[-1]["text"]
        self.assertEqual(self.collect_predicted_texts(*job) - {warmup_text}, {new_text})
        job = self.write_plan("[rules]", "threshold: 0.3")
        self.assertEqual(len(self.collect_predicted_texts(*job)), 49)

    def test_changed_gold_is_rescored_from_cached_records(self):
        job = self.write_plan("[{model: rules, suites: half}]")
        self.assertIn("1.000", self.assert_succeeds(*job).stdout)
        first_row, *other_rows = make_trip_rows(12)
        edited_rows = [row | {"entities": row["entities"][:1]} for row in other_rows]
        self.write_file("a.jsonl", [first_row, *edited_rows])
        self.assertEqual(self.collect_predicted_texts(*job), set())
        (cell,) = load_board("out").tracks[0].cells.values()
        self.assertEqual(cell.score.headline.precision, 13 / 24)

    def test_tie_from_too_few_documents_is_explained(self):
        for limit, expects_note in ((5, True), (6, False)):
            suites = "suites: {custom: {files: a.jsonl}}\nmodels: [rules, 'rules:few.tsv']"
            self.write_file("plan.yaml", f"settings: {{limit: {limit}}}\n{suites}")
            output = self.assert_succeeds("bench", "plan.yaml", "--output", "out").unwrapped_output
            self.assertEqual("too little data" in output, expects_note)

    def test_plan_runs_from_python(self):
        self.write_plan("[rules]")
        summary = json.loads(json.dumps(Matrix(read_plan("plan.yaml"), "out").run().to_dict()))
        self.assertEqual((summary["passed"], len(summary["cells"])), (True, 4))

    def test_model_loads_once_and_dry_run_writes_nothing(self):
        with mock.patch.object(Dictionary, "load") as load:
            self.assert_succeeds(*self.write_plan("[rules]"), "--dry-run")
            self.assertFalse(Path("out").exists() or load.called)
            self.assert_succeeds(*self.write_plan("[rules]"))
        load.assert_called_once()

    def test_only_complete_and_comparable_models_are_ranked(self):
        models = """
  - rules:*.tsv
  - {model: rules, trained-on: "*a.jsonl"}
  - {model: rules, name: partial, suites: half}
  - {model: rules, name: lenient, invalid-spans: fp}
  - {model: rules, name: foreign, suites: [norwegian]}
"""
        result = self.assert_fails("drugs.tsv can produce none", *self.write_plan(models), status=1)
        general, multilingual = load_board("out").tracks
        self.assertEqual(
            [(entry.model, entry.mean_rank) for entry in general.get_ranking_entries()],
            [("rules", 1), ("rules:few.tsv", 2)],
        )
        self.assertRegex(general.unranked_models["partial"], "not run on .*b.jsonl")
        self.assertIn("differs in counting of invalid spans", general.unranked_models["lenient"])
        self.assertIn("no result", general.unranked_models["rules:drugs.tsv"])
        self.assertIn("rules†", result.stdout)
        self.assertIn("foreign", multilingual.ranked_models)  # That track doesn't rank on English.
        self.assertEqual(
            [name.rpartition("/")[2] for name in multilingual.ranked_datasets], ["no.jsonl"]
        )

    def test_dictionary_can_be_built_from_training_split(self):
        self.assert_succeeds(
            *self.write_plan("[{model: rules, name: seen, dictionary: a.jsonl, suites: english}]")
        )
        cell = read_json("out/bench.json")["cells"][1]
        self.assertEqual(
            read_json(f"out/{cell['file']}")["systems"][0]["score"]["headline"]["f1"], 1
        )

    def test_plan_error_gives_line_number_and_suggestion(self):
        for models, message in (
            (
                "[{model: rules, treshold: 1}]",
                'plan.yaml:7: unknown key "treshold". Did you mean "threshold"',
            ),
            ("[{model: rules, suites: englsh}]", 'Did you mean "english"'),
            ("[encodr]", 'Did you mean "encoder"'),
            ("[{model: rules, threshold: high}]", 'expected a number, not "high"'),
            ("[{model: rules, sample: 1, sample: 2}]", "given twice"),
            ("[rules, rules]", "listed twice"),
            ("[rules", "not valid YAML"),
        ):
            self.assert_fails(message, *self.write_plan(models))
        self.write_file("plan.yaml", "suites: {x: {datasets: wnut18}}\nmodels: rules")
        self.assert_fails('Did you mean "wnut17"', "bench", "plan.yaml")

    def test_shipped_plans_run_english_models_only_on_english(self):
        for path in (ROOT / "configs").glob("*.yaml"):
            for spec in read_plan(path).model_specs:
                if spec.model in ("encoder", "gliner", "gliner2", "gliner25"):
                    self.assertEqual({target.language for target in spec.targets}, {"en"})

    @needs_modules("openai", "dotenv")
    def test_dry_run_estimates_cost_and_max_cost_covers_all_cells(self):
        job = self.write_plan("[llm]")
        with MockChatServer() as server:
            self.assertRegex(
                self.assert_succeeds(*job, "--dry-run").unwrapped_output,
                r"cost: \$0.0\d \(at most \$0.5\d\)",
            )
            self.assert_fails("--allow-paid", *job, status=1)
            self.assertEqual(server.requests, [])
            self.assert_fails(
                "passes --max-cost", *job, "--allow-paid", "--max-cost", 0.04, status=1
            )
            self.assertLessEqual(0.0012 * len(server.requests), 0.04)
            self.assert_succeeds(*job, "--allow-paid", "--max-cost", 1)
        self.assertEqual(len(server.requests), 48)
