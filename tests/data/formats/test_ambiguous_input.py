"""Ambiguous input gives the correct result, or an error that states the cause."""

import csv
import json
import tracemalloc
import unittest
from importlib.util import find_spec

import ner_demo as ner
from ner_demo.runs import Saved, Scoring, evaluate
from tests.data.files import FileTestCase, list_mentions, list_texts_and_spans, to_json_lines
from tests.data.formats.test_exports import GOLD, read_rows


class Subset(FileTestCase):
    def setUp(self):
        super().setUp()
        self.rows = [
            {"document_id": 1, "entities": []},
            {"document_id": 2, "entities": [[3, 7, "LOC"]]},
        ]

    def test_positions_are_not_used_as_ids(self):
        for gold in (
            self.load_from_content("to O\nLima B-LOC\n"),
            ner.from_tags([["to", "Lima"]], [["O", "B-LOC"]]),
        ):
            with self.assert_input_error("--subset", "no IDs"):
                self.load_predictions_from_content(to_json_lines(self.rows), gold, subset=True)

    def test_subset_is_matched_by_id_or_text(self):
        gold = self.load_from_content("# sent_id = 2\nto O\nLima B-LOC\n")
        predictions = self.load_predictions_from_content(
            to_json_lines(self.rows), gold, subset=True
        )
        self.assertEqual(ner.score(gold, predictions).micro().f1, 1)
        gold = self.load_from_content("to O\nLima B-LOC\n")
        rows = [self.rows[0] | {"text": "Hi"}, self.rows[1] | {"text": "to Lima"}]
        self.assertEqual(
            ner.score(
                gold, self.load_predictions_from_content(to_json_lines(rows), gold, subset=True)
            )
            .micro()
            .f1,
            1,
        )


class OutsideTag(FileTestCase):
    def test_score_tags_error_reports_the_tag_and_the_option(self):
        gold = [["PER", "OTHER", "LOC", "OTHER"]]
        predicted = [["PER", "OTHER", "PER", "OTHER"]]
        with self.assertRaisesRegex(ner.InputError, 'outside_tag="OTHER"'):
            ner.score_tags(gold, predicted)
        self.assertEqual(ner.score_tags(gold, predicted, outside_tag="OTHER").micro().f1, 0.5)
        self.assertEqual(ner.score_tags(gold, predicted, outside_tag="O").micro().f1, 0.75)

    def test_unknown_majority_tag_suggests_outside_tag(self):
        with self.assert_input_error("--outside-tag rien"):
            ner.score_tags([["PER", "rien", "rien"]] * 20, [["PER", "rien", "rien"]] * 20)

    def test_other_is_a_label_beside_o(self):
        self.assertEqual(ner.score_tags([["other", "O"]], [["other", "O"]]).label("other").f1, 1)

    def test_outside_tag_of_gold_applies_to_its_predictions(self):
        text = "to OTHER\nLima B-LOC\nnow OTHER\n"
        with self.assert_input_error(":1:", "--outside-tag OTHER"):
            self.load_from_content(text)
        gold = self.load_from_content(text, outside_tag="OTHER")
        self.assertEqual(list_mentions(gold), [("Lima", "LOC")])
        self.assertEqual(
            ner.score(gold, self.load_predictions_from_content(text, gold)).micro().f1, 1
        )


def build_pipeline_span(span):
    """Return `span` as an uncased transformers pipeline does."""
    return {
        "entity_group": span.label,
        "word": span.text.lower(),
        "start": span.start,
        "end": span.end,
    }


class PipelineOutput(FileTestCase):
    def setUp(self):
        super().setUp()
        self.rows = [list(map(build_pipeline_span, document.entities)) for document in GOLD]

    def test_rows_in_gold_order_are_scored(self):
        self.assertEqual(ner.score(GOLD, self.rows).micro().f1, 1)
        self.assertEqual(
            ner.score(GOLD, self.load_predictions_from_content(to_json_lines(self.rows), GOLD))
            .micro()
            .f1,
            1,
        )

    def test_rows_in_another_order_are_rejected(self):
        rows = [*self.rows[:2], self.rows[3], self.rows[2]]
        with self.assert_input_error('document "3"', '"bo ek"', "order"):
            ner.score(GOLD, rows)
        for key in ("entities", "predictions"):
            with self.assert_input_error('document "3"', '"bo ek"'):
                ner.score(
                    GOLD,
                    self.load_predictions_from_content(
                        to_json_lines({key: row} for row in rows), GOLD
                    ),
                )


class Tables(FileTestCase):
    def test_token_column_is_inferred_or_must_be_mapped(self):
        body = "1,to,O\n1,Lima,B-LOC\n2,Hi,O\n"
        expected = [("to Lima", [(3, 7, "LOC")]), ("Hi", [])]
        self.assertEqual(
            list_texts_and_spans(self.load_from_content("sentence,,tag\n" + body)), expected
        )
        for heading in ("sentence,term,tag\n", "sentence_id,term,tag\n", "id,term,tag\n"):
            with self.assert_input_error("--fields tokens=term"):
                self.load_from_content(heading + body)
            self.assertEqual(
                list_texts_and_spans(
                    self.load_from_content(heading + body, fields={"tokens": "term"})
                ),
                expected,
            )
        with self.assert_input_error("number the sentences", "sentence,word,tag"):
            self.load_from_content(body)

    def test_empty_id_in_the_first_row_is_rejected(self):
        with self.assert_input_error(":2:", "sentence ID is empty"):
            self.load_from_content("sentence,word,tag\n,to,O\n,Lima,B-LOC\n2,Hi,O\n")
        with self.assert_input_error(":2:", "document ID is empty"):
            self.load_from_content("id,text,start,end,label\n,Lima,0,4,LOC\nb,Oslo,0,4,LOC\n")

    def test_malformed_list_cell_error_reports_the_cause(self):
        valid_row = "\"['to', 'Lima']\",\"['O', 'B-LOC']\"\n"
        for cell, cause in (
            ("['O', 'B-LOC'", "truncated"),
            ("['O', 'B-LOC]", "quotation mark"),
            ("['O', ..., 'B-LOC']", "NumPy"),
        ):
            with self.assert_input_error(":3:", '"ner_tags"', cause):
                self.load_from_content(
                    f"tokens,ner_tags\n{valid_row}\"['to', 'Lima']\",\"{cell}\"\n"
                )

    def test_near_duplicate_headings_require_fields(self):
        for name in ("Tag", "tag.1"):
            text = f"sentence,word,tag,{name}\n1,to,O,O\n1,Lima,B-LOC,B-ORG\n"
            with self.assert_input_error(f'"{name}"', "--fields tags="):
                self.load_from_content(text)
            self.assertEqual(
                list_mentions(self.load_from_content(text, fields={"tags": name})),
                [("Lima", "ORG")],
            )

    def test_a_long_cell_leaves_the_csv_limit_unchanged(self):
        self.addCleanup(csv.field_size_limit, csv.field_size_limit(1_000))
        text = "Lima " * 100_000
        dataset = self.load_from_content(f'text,start,end,label\n"{text}",0,4,LOC\n')
        self.assertEqual(dataset[0].text, text)
        self.assertEqual(csv.field_size_limit(), 1_000)


@unittest.skipUnless(find_spec("pandas") and find_spec("pyarrow"), "needs pandas and pyarrow")
class DataFrames(FileTestCase):
    def test_duplicate_tag_columns_are_rejected(self):
        import pandas

        rows = [[1, "to", "O", "O"], [1, "Lima", "B-LOC", "O"]]
        frame = pandas.DataFrame(rows, columns=["sentence", "word", "tag", "tag"])
        with self.assert_input_error("two columns are named tag", "which"):
            ner.load_dataset(frame)
        with self.assert_input_error("two columns are named tag"):
            self.load_from_content(frame.to_json(orient="split"))

    def test_numpy_arrays_are_read_as_span_lists(self):
        import pandas

        path = self.temp_directory / "rows.parquet"
        pandas.DataFrame(read_rows("gold.jsonl")).to_parquet(path)
        frame = pandas.read_parquet(path)
        for predictions in (
            frame.to_dict("records"),
            frame.rename(columns={"entities": "predictions"}).to_dict("records"),
            frame["entities"],
            dict(zip("1234", frame["entities"], strict=True)),
            ner.load_predictions(frame, GOLD),
        ):
            self.assertEqual(ner.score(GOLD, predictions).micro().f1, 1)


class Limits(FileTestCase):
    def test_a_huge_line_gets_a_short_error_in_little_memory(self):
        for text in (
            "Lima" + " O" * 100_000 + "\n",
            "Lima" + "\tO" * 5_000 + "\n",
            "to O\n" + "a" * 5_000_000 + " B-LOC\n",
            to_json_lines([{"tokens": ["a" * 5_000_000], "ner_tags": ["O"]}]),
        ):
            path = self.write_file(text)
            tracemalloc.start()
            self.addCleanup(tracemalloc.stop)
            with self.assertRaisesRegex(ner.InputError, "limit") as caught:
                ner.load_dataset(path)
            self.assertLess(tracemalloc.get_traced_memory()[1], 60_000_000)
            self.assertLess(len(str(caught.exception)), 400)

    def test_a_model_reads_a_huge_word_in_little_memory(self):
        model = ner.load_model("rules")
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        (spans,) = model.extract(["a" * 5_000_000 + " Lima"], ["location"])
        self.assertEqual([span.text for span in spans], ["Lima"])
        self.assertLess(tracemalloc.get_traced_memory()[1], 100_000_000)


class Labels(FileTestCase):
    @unittest.skipUnless(find_spec("stdnum"), "needs the patterns extra")
    def test_presidios_us_ssn_is_a_national_id(self):
        (spans,) = ner.load_model("patterns").extract(["SSN 536-90-4399"], ["US_SSN"])
        self.assertEqual([(span.text, span.label) for span in spans], [("536-90-4399", "US_SSN")])

    def test_saved_run_may_have_extra_labels_but_not_lack_requested_ones(self):
        output = self.temp_directory / "run.json"
        scoring = Scoring(labels=["LOCATION", "DRUG"])
        evaluate(GOLD, ["rules"], scoring=scoring, output=output)
        saved = Saved(self.temp_directory / "run.pred.jsonl")
        self.assertEqual(len(evaluate(GOLD, [saved], scoring=scoring).comparison.scores), 1)
        with self.assert_input_error("asked for LOCATION, DRUG, and not for PERSON."):
            evaluate(GOLD, [saved], scoring=Scoring(labels=["DRUG", "PERSON"]))

    def test_saved_run_with_another_prompt_name_is_rejected(self):
        documents = [{"text": "aspirin in Lima", "entities": [[0, 7, "DRUG"], [11, 15, "LOC"]]}]
        drug_gold, medicine_gold = (
            self.load_from_content(
                json.dumps({"labels": {"DRUG": name}, "documents": documents}), format="bundle"
            )
            for name in ("drug", "medicine")
        )
        evaluate(drug_gold, ["rules"], output=self.temp_directory / "run.json")
        with self.assert_input_error('asked for DRUG as "drug"', 'name for it is "medicine"'):
            evaluate(medicine_gold, [Saved(self.temp_directory / "run.pred.jsonl")])


@unittest.skipUnless(find_spec("spacy"), "needs spaCy")
class Spacy(FileTestCase):
    def test_missing_annotation_is_scored_as_spacy_scores_it(self):
        import spacy
        from spacy.scorer import get_ner_prf
        from spacy.tokens import DocBin, Span
        from spacy.training import Example

        nlp = spacy.blank("en")
        complete, partial, unannotated = (nlp("Ana left Lima today") for _ in range(3))
        complete.ents = [Span(complete, 0, 1, "PER")]
        partial.set_ents([Span(partial, 0, 1, "PER")], missing=[partial[2:3]])
        references = [complete, partial, unannotated]
        predicted = [nlp(doc.text) for doc in references]
        for doc in predicted:
            doc.ents = [Span(doc, 0, 1, "PER"), Span(doc, 2, 3, "PER")]
        expected = get_ner_prf(list(map(Example, predicted, references)))["ents_p"]
        self.assertAlmostEqual(expected, 2 / 3)
        path = self.temp_directory / "gold.spacy"
        DocBin(docs=references).to_disk(path)
        for source in (path, references):
            gold = ner.load_dataset(source)
            self.assertIn("missing in all or part of 2 texts", gold.notes[0])
            self.assertAlmostEqual(ner.score(gold, predicted).micro().precision, expected)
        reloaded = self.load_from_content(json.dumps(gold.to_dict()))
        self.assertAlmostEqual(ner.score(reloaded, predicted).micro().precision, expected)

    def test_every_component_that_sets_entities_runs(self):
        import spacy

        nlp = spacy.blank("en")
        for factory, name, config, label, pattern in (
            ("entity_ruler", "entity_ruler", {}, "PER", "Ana"),
            ("entity_ruler", "cities", {}, "LOC", "Lima"),
            ("span_ruler", "drugs", {"annotate_ents": True, "overwrite": False}, "DRUG", "aspirin"),
        ):
            ruler = nlp.add_pipe(factory, name, config=config)
            ruler.add_patterns([{"label": label, "pattern": pattern}])
        nlp.to_disk(self.temp_directory / "pipeline")
        model = ner.load_model(f"spacy:{self.temp_directory / 'pipeline'}")
        (spans,) = model.extract(["Ana took aspirin in Lima"], ["PER", "LOC", "DRUG"])
        self.assertEqual([span.label for span in spans], ["PER", "DRUG", "LOC"])
