"""Exports of other tools and corpora. The files in `exports/` are invented and model-labelled."""

import json
import unittest
from importlib.util import find_spec
from pathlib import Path

import ner_demo as ner
from ner_demo.adapters.settings import Settings
from ner_demo.runs import Saved, evaluate
from tests.data.files import FileTestCase, list_mentions, list_texts_and_spans, to_json_lines

EXPORTS = Path(__file__).with_name("exports")
GOLD = ner.load_dataset(EXPORTS / "gold.jsonl")
COMPREHEND_FIELDS = {
    "entities": "Entities",
    "start": "BeginOffset",
    "end": "EndOffset",
    "label": "Type",
}


def read_rows(name):
    return [json.loads(line) for line in (EXPORTS / name).read_text("utf-8").splitlines()]


def score_file(path, gold=GOLD, **options):
    return ner.score(gold, ner.load_predictions(path, gold, **options))


def evaluate_file(path, threshold, **options):
    return evaluate(GOLD, [Saved(path, options)], settings=Settings(threshold=threshold))


def get_recall(evaluation):
    (score,) = evaluation.comparison.scores.values()
    return score.micro().recall


class Thresholds(FileTestCase):
    def test_comprehend_scores_are_read_with_and_without_fields(self):
        for options in ({}, {"fields": COMPREHEND_FIELDS}):
            evaluation = evaluate_file(EXPORTS / "comprehend.jsonl", 0.5, **options)
            self.assertAlmostEqual(get_recall(evaluation), 4 / 7)
            self.assertNotIn("no numeric score", str(evaluation))

    def test_score_under_an_unknown_key_is_reported_and_can_be_mapped(self):
        path = self.write_file((EXPORTS / "comprehend.jsonl").read_text().replace('"Score"', '"p"'))
        evaluation = evaluate_file(path, 0.5, fields=COMPREHEND_FIELDS)
        self.assertIn("not applied to 7 of its 7 spans", " ".join(str(evaluation).split()))
        evaluation = evaluate_file(path, 0.5, fields=COMPREHEND_FIELDS | {"score": "p"})
        self.assertAlmostEqual(get_recall(evaluation), 4 / 7)

    def test_confidence_is_a_score(self):
        rows = read_rows("gold.jsonl")
        for row in rows:
            for span in row["entities"]:
                span["confidence"] = 0.9 if span["label"] == "PERSON" else 0.1
        self.assertAlmostEqual(
            get_recall(evaluate_file(self.write_file(to_json_lines(rows)), 0.5)), 4 / 7
        )


class Services(FileTestCase):
    def test_comprehend_rows_are_sorted_by_line(self):
        path = self.write_file(to_json_lines(reversed(read_rows("comprehend.jsonl"))))
        for options in ({}, {"fields": COMPREHEND_FIELDS}):
            self.assertEqual(score_file(path, **options).micro().f1, 1)

    def test_a_comprehend_error_is_a_failed_document(self):
        rows = read_rows("comprehend.jsonl")
        rows[1] = {"File": "docs.txt", "Line": 1, "ErrorCode": "X", "ErrorMessage": "too long"}
        statuses = [
            record.status
            for record in self.load_predictions_from_content(to_json_lines(rows), GOLD)
        ]
        self.assertEqual(statuses, ["ok", "error", "ok", "ok"])

    def test_each_google_mention_is_a_span(self):
        self.assertEqual(score_file(EXPORTS / "google.jsonl").micro().f1, 1)

    def test_google_offsets_are_read_in_each_encoding_type(self):
        text = "🙂 Zoë left São Paulo"
        gold = ner.load_dataset([{"text": text, "entities": [[11, 20, "LOCATION"]]}])
        for offset in (11, 12, 15):
            mention = {"text": {"content": "São Paulo", "begin_offset": offset}}
            row = {"entities": [{"type_": 2, "mentions": [mention]}]}
            self.assertEqual(score_file([row], gold).micro().f1, 1)
        mention["text"]["begin_offset"] = -1
        with self.assert_input_error("encodingType"):
            score_file([row], gold)

    def test_an_unaligned_extraction_is_one_invalid_span(self):
        fields = {
            "entities": "extractions",
            "start": "char_interval.start_pos",
            "end": "char_interval.end_pos",
            "label": "extraction_class",
        }
        for options in ({}, {"fields": fields}):
            score = score_file(EXPORTS / "langextract.jsonl", **options)
            self.assertEqual(score.counts.invalid_spans, 1)
            self.assertAlmostEqual(score.micro().recall, 6 / 7)

    def test_model_output_is_not_gold(self):
        for name in ("google.jsonl", "comprehend.jsonl", "langextract.jsonl"):
            with self.assert_input_error("not gold", "--predictions"):
                ner.load_dataset(EXPORTS / name)


class Argilla(FileTestCase):
    def test_only_submitted_or_validated_answers_are_gold(self):
        for name, document_count in (
            ("argilla-2.json", 3),
            ("argilla-2-flat.jsonl", 3),
            ("argilla-1.jsonl", 2),
        ):
            self.assertEqual(
                list_texts_and_spans(ner.load_dataset(EXPORTS / name)),
                list_texts_and_spans(GOLD)[:document_count],
            )

    def test_draft_is_omitted_with_a_note(self):
        rows = read_rows("argilla-2-flat.jsonl")
        rows[2]["entities.responses.status"] = ["draft"]
        dataset = ner.load_dataset(rows)
        self.assertEqual(len(list_mentions(dataset)), 3)
        self.assertIn("Left out 1 record", dataset.notes[0])

    def test_suggestions_are_the_predictions(self):
        for name in ("argilla-2.json", "argilla-2-flat.jsonl"):
            gold = ner.load_dataset(EXPORTS / name)
            self.assertAlmostEqual(score_file(EXPORTS / name, gold).micro().recall, 2 / 5)

    def test_disagreeing_annotators_and_several_questions_require_an_option(self):
        row = read_rows("argilla-2-flat.jsonl")[2]
        row["entities.responses"].append([])
        row["entities.responses.users"].append("bo")
        row["entities.responses.status"].append("submitted")
        with self.assert_input_error("disagree", "--annotator"):
            ner.load_dataset([row])
        self.assertEqual(list_mentions(ner.load_dataset([row], annotator="bo")), [])
        row["cities.responses"] = [[{"start": 13, "end": 17, "label": "CITY"}]]
        with self.assert_input_error("entities, cities", "--fields entities="):
            ner.load_dataset([row])
        dataset = ner.load_dataset([row], fields={"entities": "cities"})
        self.assertEqual(list_mentions(dataset), [("Oslo", "CITY")])


class Rows(FileTestCase):
    def test_another_tools_status_is_meta(self):
        rows = [row | {"status": "completed"} for row in read_rows("gold.jsonl")]
        dataset = ner.load_dataset(rows)
        self.assertEqual(list_texts_and_spans(dataset), list_texts_and_spans(GOLD))
        self.assertEqual(dataset[0].meta, {"status": "completed"})
        self.assertEqual(score_file(rows).micro().f1, 1)
        rows[1]["status"] = "pending"
        self.assertIn("pending (1)", ner.load_dataset(rows).notes[0])

    def test_spans_serialized_as_a_string_are_parsed(self):
        fields = {"text": "generated_text", "entities": "pii_spans"}
        dataset = ner.load_dataset(EXPORTS / "spans-in-a-string.jsonl", fields=fields)
        self.assertEqual(list_texts_and_spans(dataset), list_texts_and_spans(GOLD))
        rows = [row | {"entities": repr(row["entities"])} for row in read_rows("gold.jsonl")]
        self.assertEqual(list_texts_and_spans(ner.load_dataset(rows)), list_texts_and_spans(GOLD))
        rows[2]["entities"] = rows[2]["entities"][:-9]
        with self.assert_input_error("row 3", "truncated"):
            ner.load_dataset(rows)

    @unittest.skipUnless(find_spec("pyarrow"), "needs pyarrow")
    def test_spans_serialized_as_a_string_in_parquet_are_parsed(self):
        import pyarrow.parquet

        table = pyarrow.Table.from_pylist(read_rows("spans-in-a-string.jsonl"))
        path = self.temp_directory / "rows.parquet"
        pyarrow.parquet.write_table(table, path)
        dataset = ner.load_dataset(path, fields={"text": "generated_text", "entities": "pii_spans"})
        self.assertEqual(list_texts_and_spans(dataset), list_texts_and_spans(GOLD))

    def test_null_row_is_omitted_with_a_note(self):
        dataset = ner.load_dataset(EXPORTS / "skipped-row.json")
        self.assertEqual(list_texts_and_spans(dataset), list_texts_and_spans(GOLD))
        self.assertIn("1 null row", dataset.notes[0])

    def test_legacy_doccano_rows_are_read(self):
        span = {"label": 1, "start_offset": 3, "end_offset": 7, "user": 4}
        rows = [
            {"id": 1, "text": "Hi", "annotations": []},
            {"id": 2, "text": "to Lima", "annotations": [span]},
        ]
        self.assertEqual(
            list_mentions(self.load_from_content(to_json_lines(rows))), [("Lima", "1")]
        )
        dataset = self.load_from_content(to_json_lines(rows), class_names=["PER", "LOC"])
        self.assertEqual(list_mentions(dataset), [("Lima", "LOC")])
        rows[1]["annotations"].append(span | {"user": 5, "label": 0})
        with self.assert_input_error("disagree"):
            self.load_from_content(to_json_lines(rows))
        dataset = self.load_from_content(to_json_lines(rows), annotator="5")
        self.assertEqual(list_texts_and_spans(dataset), [("Hi", []), ("to Lima", [(3, 7, "0")])])


class TokenSpans(FileTestCase):
    TOKENS = ("Ana", "Paz", "left", "the", "Bank", "of", "Lima", ".")
    EXPECTED = (("Ana Paz", "PERSON"), ("Bank of Lima", "ORG"), ("Lima", "LOCATION"))
    RUNS = ((0, 2, "PERSON"), (4, 7, "ORG"), (6, 7, "LOCATION"))

    def test_entity_mentions_layout_is_read(self):
        dataset = ner.load_dataset(EXPORTS / "token-spans.jsonl")
        self.assertEqual(tuple(list_mentions(dataset)), self.EXPECTED)
        self.assertEqual(dataset[0].document_id, "a")
        self.assertEqual(score_file(EXPORTS / "token-spans.jsonl", dataset).micro().f1, 1)

    def test_exclusive_inclusive_index_and_document_layouts_are_read(self):
        exclusive = [{"start": start, "end": end, "type": label} for start, end, label in self.RUNS]
        inclusive = [[start, end - 1, label] for start, end, label in self.RUNS]
        indices = [
            {"index": list(range(start, end)), "type": label} for start, end, label in self.RUNS
        ]
        shifted = [[start + 1, end + 1, label] for start, end, label in inclusive]
        for row in (
            {"tokens": self.TOKENS, "entities": exclusive},
            {"tokens": self.TOKENS, "ner": inclusive},
            {"sentence": self.TOKENS, "ner": indices},
            {"doc_key": "d", "sentences": [["Hi"], self.TOKENS], "ner": [[], shifted]},
        ):
            with self.subTest(list(row)):
                self.assertEqual(
                    tuple(list_mentions(self.load_from_content(to_json_lines([row])))),
                    self.EXPECTED,
                )

    def test_character_offsets_beside_tokens_are_read_as_characters(self):
        rows = [row | {"tokens": row.pop("text").split()} for row in read_rows("gold.jsonl")]
        rows = [{"tokens": row["tokens"], "entities": row["entities"]} for row in rows]
        self.assertEqual(score_file(rows).micro().f1, 1)

    def test_mention_that_mismatches_its_tokens_is_rejected(self):
        (row,) = read_rows("token-spans.jsonl")
        row["entity_mentions"][0]["end"] = 3
        with self.assert_input_error(":1:", '"Ana Paz"', "--bad-spans drop"):
            self.load_from_content(to_json_lines([row]))


class Columns(FileTestCase):
    def test_wikiann_prefixes_are_removed(self):
        dataset = ner.load_dataset(EXPORTS / "wikiann.conll")
        self.assertEqual(dataset[0].text, "Ana Paz left Lima .")
        self.assertIn('"en:Ana"', dataset.notes[0])
        self.assertEqual(self.load_from_content("re:Lima\tB-LOC\nnow\tO\n")[0].text, "re:Lima now")

    def test_ontonotes_brackets_are_decoded_and_must_be_closed(self):
        dataset = ner.load_dataset(EXPORTS / "ontonotes.gold_conll")
        self.assertEqual(list_mentions(dataset), [("Ana Paz", "PERSON"), ("Lima", "GPE")])
        self.assertEqual(dataset[0].group, "nw/x/00/x_0001")
        text = (EXPORTS / "ontonotes.gold_conll").read_text()
        with self.assert_input_error(":5:", "not closed"):
            self.load_from_content(text.replace("(GPE)", "(GPE*"))

    def test_tags_without_tokens_are_aligned_with_the_gold(self):
        gold = ner.load_dataset(EXPORTS / "wikiann.conll")
        for text in ("B-PER I-PER O O O\nO O\n", "B-PER\nI-PER\nO\nO\nO\n\nO\nO\n"):
            score = ner.score(gold, self.load_predictions_from_content(text, gold))
            self.assertEqual((score.micro().precision, score.micro().recall), (1, 0.5))
        with self.assert_input_error(":1:", "3 tags", "5 tokens", "max_seq_length"):
            self.load_predictions_from_content("B-PER I-PER O\nO O\n", gold)
        with self.assert_input_error("1 sentence,", "has 2"):
            self.load_predictions_from_content("B-PER I-PER O O O\n", gold)
        with self.assert_input_error("no tokens", "--predictions"):
            self.load_from_content("B-PER I-PER O\nO O\n")


def build_cas(text, *annotations):
    sofa = {"%ID": 1, "%TYPE": "uima.cas.Sofa", "sofaID": "_InitialView", "sofaString": text}
    structures = [
        {"%ID": structure_id, "@sofa": 1, **structure}
        for structure_id, structure in enumerate(annotations, 2)
    ]
    view = {"%SOFA": 1, "%MEMBERS": [structure["%ID"] for structure in structures]}
    cas = {"%TYPES": {}, "%FEATURE_STRUCTURES": [sofa, *structures]}
    return json.dumps(cas | {"%VIEWS": {"_InitialView": view}}, indent=1)


class UimaCas(FileTestCase):
    NAMED_ENTITY = "de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity"

    def test_offsets_count_utf16_and_a_begin_of_zero_may_be_omitted(self):
        person = {"%TYPE": self.NAMED_ENTITY, "end": 3, "value": "PER"}
        location = {"%TYPE": self.NAMED_ENTITY, "begin": 7, "end": 11, "value": "LOC"}
        cas = build_cas("Ana 🙂 Lima", person, location)
        self.assertEqual(
            list_mentions(self.load_from_content(cas)), [("Ana", "PER"), ("Lima", "LOC")]
        )
        self.write_file(cas, "export/a.json")
        self.write_file(build_cas("Nothing"), "export/b.json")
        dataset = ner.load_dataset(self.temp_directory / "export")
        self.assertEqual(
            [(document.document_id, len(document.entities)) for document in dataset],
            [("a", 2), ("b", 0)],
        )

    def test_several_custom_layers_require_fields(self):
        drug = {"%TYPE": "webanno.custom.Drug", "begin": 0, "end": 7, "kind": "GENERIC"}
        dose = {"%TYPE": "webanno.custom.Dose", "begin": 8, "end": 11}
        self.assertEqual(
            list_mentions(self.load_from_content(build_cas("aspirin 5mg", drug))),
            [("aspirin", "GENERIC")],
        )
        cas = build_cas("aspirin 5mg", drug, dose)
        with self.assert_input_error("Dose, Drug", "--fields entities="):
            self.load_from_content(cas)
        self.assertEqual(
            list_mentions(self.load_from_content(cas, fields={"entities": "Dose"})),
            [("5mg", "Dose")],
        )


class I2b2(FileTestCase):
    RECORD = (
        '<?xml version="1.0" encoding="UTF-8" ?>\n<deIdi2b2>\n'
        "<TEXT><![CDATA[\nAna\nPaz & Lima]]></TEXT>\n<TAGS>\n"
        '<NAME id="P0" start="1" end="8" text="Ana\nPaz" TYPE="PATIENT" />\n'
        '<LOCATION id="P1" start="11" end="15" text="Lima" TYPE="CITY" />\n</TAGS>\n</deIdi2b2>\n'
    )

    def test_standoff_tags_are_read_from_a_file_or_a_directory(self):
        expected = [("Ana\nPaz", "PATIENT"), ("Lima", "CITY")]
        self.assertEqual(list_mentions(self.load_from_content(self.RECORD)), expected)
        self.write_file(self.RECORD, "corpus/100-01.xml")
        dataset = ner.load_dataset(self.temp_directory / "corpus", fields={"label": "element"})
        self.assertEqual(
            (dataset[0].document_id, set(dataset.labels)), ("100-01", {"NAME", "LOCATION"})
        )

    def test_tag_that_mismatches_the_text_is_rejected(self):
        with self.assert_input_error('tag "P1"', '"Rome"'):
            self.load_from_content(self.RECORD.replace('text="Lima"', 'text="Rome"'))

    def test_inline_tags_are_read(self):
        record = '<RECORD ID="7"><TEXT>Dr. <PHI TYPE="DOCTOR">Paz</PHI> left</TEXT></RECORD>'
        dataset = self.load_from_content(f"<ROOT>{record}</ROOT>")
        self.assertEqual(list_texts_and_spans(dataset), [("Dr. Paz left", [(4, 7, "DOCTOR")])])


class Biomedical(FileTestCase):
    def test_wrapped_bioc_json_is_read(self):
        annotation = {"infons": {"type": "LOC"}, "locations": [{"offset": 0, "length": 4}]}
        passages = [{"offset": 0, "text": "Lima", "annotations": [annotation]}]
        first = {"id": "a", "passages": passages}
        second = {"id": "b", "passages": passages}
        for export in (
            {"PubTator3": [first, second]},
            [{"source": "x", "documents": [first]}, {"source": "y", "documents": [second]}],
        ):
            self.assertEqual(
                list_mentions(self.load_from_content(json.dumps(export))), [("Lima", "LOC")] * 2
            )

    def test_pubtator_with_trailing_spaces_is_read(self):
        text = "1|t|In Lima\n1|a|Ana left\n1\t3\t7\tLima\tLOC\n1\t8\t11\tAna\tPER\n\n"
        expected = list_texts_and_spans(self.load_from_content(text))
        for padded in (text.replace("\n", "  \n"), text.replace("Lima\n", "Lima \n")):
            self.assertEqual(list_texts_and_spans(self.load_from_content(padded)), expected)
        counted_space = text.replace("Lima\n", "Lima \n").replace("8\t11", "9\t12")
        self.assertEqual(
            list_mentions(self.load_from_content(counted_space)), [("Lima", "LOC"), ("Ana", "PER")]
        )


def build_task(task_data, *values):
    result = [{"type": "labels", "value": value} for value in values]
    return json.dumps([{"id": 1, "data": task_data, "annotations": [{"result": result}]}])


class LabelStudio(FileTestCase):
    def test_text_is_read_from_a_referenced_local_file(self):
        self.write_file("to Lima", "texts/a.txt")
        region = {"start": 3, "end": 7, "labels": ["LOC"]}
        for reference in ("texts/a.txt", "/data/local-files/?d=texts/a.txt"):
            for value in (region, region | {"text": "Lima"}):
                dataset = self.load_from_content(build_task({"text": reference}, value))
                self.assertEqual(list_texts_and_spans(dataset), [("to Lima", [(3, 7, "LOC")])])

    def test_url_or_missing_file_is_rejected(self):
        region = {"start": 3, "end": 7, "labels": ["LOC"]}
        for reference in ("https://example.org/a.txt", "/data/upload/1/a.txt"):
            with self.assert_input_error(reference, 'valueType="url"'):
                self.load_from_content(build_task({"text": reference}, region))

    def test_annotated_url_is_not_treated_as_a_reference(self):
        url = "https://example.org"
        region = {"start": 0, "end": len(url), "text": url, "labels": ["URL"]}
        self.assertEqual(
            list_mentions(self.load_from_content(build_task({"text": url}, region))), [(url, "URL")]
        )

    def test_offsets_over_collapsed_whitespace_are_realigned(self):
        person = {"start": 0, "end": 7, "text": "Ana Paz", "labels": ["PER"]}
        location = {"start": 11, "end": 15, "text": "Lima", "labels": ["LOC"]}
        dataset = self.load_from_content(
            build_task({"text": " Ana  Paz\n\nto   Lima"}, person, location)
        )
        self.assertEqual(list_mentions(dataset), [("Ana  Paz", "PER"), ("Lima", "LOC")])
        with self.assert_input_error('"Rome"'):
            self.load_from_content(
                build_task({"text": "Ana  Paz to Lima"}, location | {"text": "Rome"})
            )

    def test_hypertext_regions_are_located_in_the_visible_text(self):
        task_data = {"html": "<div><p>Lima &amp; Oslo</p><p>To <b>Lima</b></p></div>"}
        xpath = "/div[1]/p[2]/b[1]/text()[1]"
        region = {"start": xpath, "end": xpath, "startOffset": 0, "endOffset": 4}
        region |= {"text": "Lima", "hypertextlabels": ["LOC"]}
        unresolved = region | {"start": "/x[1]", "end": "/x[1]"}
        for value in (region, unresolved | {"globalOffsets": {"start": 14, "end": 18}}):
            dataset = self.load_from_content(build_task(task_data, value))
            self.assertEqual(
                list_texts_and_spans(dataset), [("Lima & Oslo\nTo Lima", [(15, 19, "LOC")])]
            )
        dataset = self.load_from_content(build_task(task_data, unresolved | {"text": "Oslo"}))
        self.assertEqual(list_mentions(dataset), [("Oslo", "LOC")])
        with self.assert_input_error("occurs 2 times"):
            self.load_from_content(build_task(task_data, unresolved))
