"""Mapping a model's own labels to the requested ones, and reporting those that match none."""

import json
import warnings

import ner_demo as ner
from ner_demo.runs import Scoring, evaluate
from ner_demo.streaming import BufferedPII
from tests.support import (
    SubstringModel,
    TempDirectoryTestCase,
    make_document_row,
    needs_modules,
    read_json,
    read_json_lines,
)

TEXT = "Obama flew from Paris to the Alps on Monday."
MENTIONS = {"PERSON": "Obama", "GPE": "Paris", "LOC": "Alps", "DATE": "Monday"}
DROPPED_DATE = r"Dropped 1 span whose label matches no requested label: DATE \(1\)"


def create_fixed_model(**mentions):
    model = SubstringModel(**mentions)
    model.labels = list(mentions)
    return model


def extract_mentions(model, text, labels):
    with warnings.catch_warnings(action="ignore"):
        (spans,) = ner.load_model(model).extract([text], labels)
    return {span.text: span.label for span in spans}


class LabelMapping(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        self.write_file(
            "names.tsv", "".join(f"{text}\t{label}\n" for label, text in MENTIONS.items())
        )
        self.write_file("people.tsv", "Obama\tPER\n")
        mentions = [("Obama", "PER"), ("Paris", "LOC"), ("Alps", "LOC")]
        self.write_file("gold.jsonl", [make_document_row(1, TEXT, *mentions)])

    def test_gpe_is_a_location_and_an_unused_label_is_counted(self):
        for name in ("rules:names.tsv", "rules:names.tsv+rules:people.tsv"):
            job = ["evaluate", "--dataset", "gold.jsonl", "--models", name, "--output", "run.json"]
            output = self.assert_succeeds(*job).unwrapped_output
            self.assertRegex(output, DROPPED_DATE)
            self.assertRegex(output, "Scored its (GPE|geopolitical entity) as LOC")
            (system,) = read_json("run.json")["systems"]
            self.assertEqual(system["score"]["micro"]["f1"], 1)
            self.assertEqual(system["unused_labels"], {"DATE": 1})
            rescored = self.assert_succeeds("evaluate", "--predictions", "run.pred.jsonl")
            self.assertRegex(rescored.unwrapped_output, DROPPED_DATE)

    def test_gpe_is_not_a_location_if_the_gold_has_its_own(self):
        for gpe_label in ("GPE", "GPE_LOC"):
            gold = ner.load_dataset(
                [make_document_row(1, TEXT, ("Paris", gpe_label), ("Alps", "LOC"))]
            )
            for name in ("rules:names.tsv", "rules:names.tsv+rules:people.tsv"):
                result = evaluate(gold, [name], scoring=Scoring(["LOC"]))
                self.assertEqual(result.scores[name].headline.f1, 1)
                self.assertEqual(result.systems[name].unused_labels["GPE"], 1)

    def test_a_label_map_overrides_the_fallback(self):
        model = ner.load_model("rules:names.tsv")
        (prediction,) = model.pipe(["Paris"], ["ORG", "LOC"], label_map={"GPE": "ORG"})
        self.assertEqual(prediction.entities[0].label, "ORG")

    @needs_modules("spacy")
    def test_a_spacy_pipeline_through_extract(self):
        import spacy

        pipeline = spacy.blank("en")
        patterns = [{"label": label, "pattern": text} for label, text in MENTIONS.items()]
        pipeline.add_pipe("entity_ruler").add_patterns(patterns)
        pipeline.to_disk("pipeline")
        job = ["extract", "--model", "spacy:pipeline", "--labels", "PER", "ORG", "LOC"]
        result = self.assert_succeeds(*job, "--", self.write_file("text.txt", TEXT))
        self.assertEqual(
            [(span["text"], span["label"]) for span in json.loads(result.stdout)["entities"]],
            [("Obama", "PER"), ("Paris", "LOC"), ("Alps", "LOC")],
        )
        self.assertRegex(result.unwrapped_output, DROPPED_DATE)

    def test_the_extract_method_warns_of_an_unused_label(self):
        with self.assertWarnsRegex(UserWarning, DROPPED_DATE):
            ner.load_model("rules:names.tsv").extract([TEXT], ["PER", "LOC"])

    def test_spans_below_the_threshold_are_not_counted(self):
        class ScoredModel:
            labels = ("PER", "DATE")

            def extract(self, texts, labels):
                spans = [ner.Span(0, 1, "a", "DATE", 0.9), ner.Span(2, 3, "b", "DATE", 0.1)]
                return [spans for _ in texts]

        (prediction,) = ner.load_model(ScoredModel(), threshold=0.5).pipe(["a b"], ["PER"])
        self.assertEqual(prediction.unused_labels, {"DATE": 1})

    def test_teacher_takes_a_label_map_and_names_unused_labels(self):
        job = ["teacher", "--model", "rules:names.tsv", "--input", "gold.jsonl", "--labels"]
        job += ["politician", "LOC", "--output", "records.jsonl", "--label-map"]
        self.assert_fails('"PERSON", which isn\'t one of --labels', *job, "politician=PERSON")
        self.assertRegex(
            self.assert_succeeds(*job, "PERSON=politician").unwrapped_output, DROPPED_DATE
        )
        (record,) = read_json_lines("records.jsonl")
        self.assertEqual(
            [span["label"] for span in record["entities"]], ["politician", "LOC", "LOC"]
        )

    def test_the_other_labels_of_a_python_model_are_not_false_positives(self):
        model = create_fixed_model(**MENTIONS)
        model.labels.append("MONEY")
        result = evaluate(ner.load_dataset("gold.jsonl"), [model])
        self.assertEqual(result.scores["SubstringModel"].headline.f1, 1)
        self.assertEqual(result.systems["SubstringModel"].unused_labels, {"DATE": 1, "MONEY": None})
        self.assertIn("wasn't asked for its labels MONEY", " ".join(str(result).split()))

    def test_a_label_that_a_python_model_does_not_declare_is_a_false_positive(self):
        model = create_fixed_model(**MENTIONS)
        model.labels.remove("DATE")
        result = evaluate(ner.load_dataset("gold.jsonl"), [model])
        self.assertEqual(result.scores["SubstringModel"].headline.precision, 0.75)

    def test_a_saved_run_with_another_prompt_name_gives_both_names(self):
        rows = [make_document_row(1, "John took aspirin", ("John", "PER"), ("aspirin", "DRUG"))]
        bundle = {"labels": {"PER": "person", "DRUG": "medication"}, "documents": rows}
        self.write_file("bundle.json", json.dumps(bundle))
        self.assert_succeeds("evaluate", "--dataset", "bundle.json", "--output", "run.json")
        job = ["evaluate", "--dataset", self.write_file("rows.jsonl", rows), "--labels", "DRUG"]
        self.assert_fails(
            'DRUG as "medication", .* is "drug"', *job, "--predictions", "run.pred.jsonl"
        )
        self.assert_fails("can produce none of the requested labels", *job, "--models", "rules")


class NationalIds(TempDirectoryTestCase):
    def test_each_presidio_id_is_a_national_id_in_both_directions(self):
        for label in ("US_SSN", "UK_NHS", "ES_NIF", "IN_AADHAAR", "PL_PESEL", "IT_FISCAL_CODE"):
            for model_label, requested in ((label, "NATIONAL_ID"), ("national id", label)):
                model = create_fixed_model(**{model_label: "123"})
                self.assertEqual(extract_mentions(model, "ID 123", [requested]), {"123": requested})

    def test_one_country_is_not_an_alias_of_another(self):
        model = create_fixed_model(US_SSN="123", UK_NHS="456")
        self.assertEqual(extract_mentions(model, "123 456", ["US_SSN"]), {"123": "US_SSN"})

    @needs_modules("phonenumbers", "stdnum", "detect_secrets")
    def test_a_masker_takes_presidio_labels(self):
        stream = BufferedPII("patterns", ["US_SSN", "UK_NHS"], mask="tags")
        self.assertEqual(
            stream.feed("My SSN is 536-90-4399.") + stream.finish(), "My SSN is [US_SSN]."
        )

    @needs_modules("phonenumbers", "stdnum", "detect_secrets")
    def test_keeping_one_countrys_id_releases_no_national_id(self):
        stream = BufferedPII(
            "patterns", policy=self.write_file("p.toml", '[labels]\nUK_NHS = "keep"')
        )
        self.assertNotIn("4399", stream.feed("My SSN is 536-90-4399.") + stream.finish())
