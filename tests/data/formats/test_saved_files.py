"""Files as annotation tools, corpora, pandas and spreadsheets save them."""

import gzip
import json
import re
from pathlib import Path

import ner_demo as ner
from ner_demo.data.convert import save_dataset
from tests.support import needs_modules

from ..files import (
    CONTENT,
    RECORDS,
    SAMPLES,
    TAGS,
    TOKENS,
    FileTestCase,
    format_conll_columns,
    list_mentions,
    list_texts_and_spans,
    to_json_lines,
)

CASES_DIRECTORY = Path(__file__).with_name("cases")
CONLLU_TEMPLATE = "{n}\t{token}\t_\tX\t_\t_\t0\tdep\t_\t"
WEBANNO_HEADER = "#FORMAT=WebAnno TSV 3.3\n#T_SP=custom.Entity|value\n\n\n"


def read_expected_content(case):
    rows = json.loads((CASES_DIRECTORY / case / "expected.json").read_bytes())
    return [(row["text"], list(map(tuple, row["entities"]))) for row in rows]


def build_bioc_xml(*passages):
    return f"<collection><document><id>7</id>{''.join(passages)}</document></collection>"


def build_passage_xml(offset, text, *annotations):
    """Each of `annotations` is a mention followed by its (offset, length) locations."""
    annotation_xml = ""
    for mention, *locations in annotations:
        location_xml = "".join(
            f'<location offset="{start}" length="{length}"/>' for start, length in locations
        )
        annotation_xml += (
            f'<annotation><infon key="type">X</infon>{location_xml}<text>{mention}</text>'
            "</annotation>"
        )
    return f"<passage><offset>{offset}</offset><text>{text}</text>{annotation_xml}</passage>"


class SampleFiles(FileTestCase):
    FILES = (
        "comment-with-a-tab/input.conll",
        "sentence-number-csv/input.csv",
        "sentence-number-csv/kaggle-layout.csv",
        "webanno-tsv/input.tsv",
        "pubtator/input.txt",
        "bioc/input.xml",
        "sentence-per-line/input.iob",
    )

    def test_compression_encoding_and_line_endings_do_not_change_content(self):
        for name in self.FILES:
            original = (CASES_DIRECTORY / name).read_bytes()
            for variant, encoded, options in (
                ("a", original, {}),
                ("a.gz", gzip.compress(original), {}),
                ("windows", b"\xef\xbb\xbf" + original.replace(b"\n", b"\r\n"), {}),
                ("unicode", original.decode().encode("utf-16"), {"encoding": "utf-16"}),
                ("unended", original.rstrip(b"\n"), {}),
            ):
                with self.subTest(name, variant=variant):
                    path = self.write_file(encoded, variant)
                    gold = ner.load_dataset(path, **options)
                    self.assertEqual(
                        list_texts_and_spans(gold), read_expected_content(name.partition("/")[0])
                    )
                    predicted = ner.load_predictions(path, gold, **options)
                    self.assertEqual(ner.score(gold, predicted).headline.f1, 1)

    def test_every_sample_format_may_be_gzipped(self):
        for name, (_, text) in SAMPLES.items():
            path = self.write_file(gzip.compress(text.encode()), f"{name}.gz")
            self.assertEqual(list_texts_and_spans(ner.load_dataset(path)), CONTENT, name)
        with self.assert_input_error("not a whole gzip file"):
            ner.load_dataset(self.write_file(path.read_bytes()[:-20], "cut.gz"))

    def test_spans_with_offset_and_length_are_read(self):
        gold = ner.load_dataset(CASES_DIRECTORY / "offset-and-length/gold.jsonl")
        for fields in ({}, {"start": "offset", "length": "length", "label": "category"}):
            predicted = ner.load_predictions(
                CASES_DIRECTORY / "offset-and-length/input.jsonl", gold, fields=fields
            )
            self.assertEqual(ner.score(gold, predicted).headline.f1, 1)

    def test_brat_crlf_error_suggests_a_working_flag(self):
        with self.assert_input_error("--offsets crlf"):
            ner.load_dataset(CASES_DIRECTORY / "brat-crlf")
        dataset = ner.load_dataset(CASES_DIRECTORY / "brat-crlf", offsets="crlf")
        self.assertEqual(list_texts_and_spans(dataset), read_expected_content("brat-crlf"))


class Columns(FileTestCase):
    def test_hipe_main_column_and_comments_below_the_heading_are_read(self):
        heading = (
            "TOKEN\tNE-COARSE-LIT\tNE-COARSE-METO\tNE-FINE-LIT\tMISC\n# hipe2022:date = 1790\n"
        )
        rows = "Rome\tB-loc\tB-org\tB-loc.adm\t_\n#\tO\tO\tO\t_\nwon\tO\tO\tO\tEndOfSentence\n"
        dataset = self.load_from_content(heading + rows)
        self.assertEqual(list_texts_and_spans(dataset), [("Rome # won", [(0, 4, "loc")])])
        self.assertEqual(dataset[0].meta, {"date": "1790"})
        self.assertEqual(
            list_mentions(self.load_from_content(heading + rows, tag_column=3)), [("Rome", "org")]
        )

    def test_blank_token_outside_an_entity_is_omitted(self):
        for text in ("to\tO\n\tO\nLima\tB-LOC\n", "to O\n O\nLima B-LOC\n"):
            self.assertEqual(
                list_texts_and_spans(self.load_from_content(text)), [("to Lima", [(3, 7, "LOC")])]
            )
        with self.assert_input_error("file:2:", "no token"):
            self.load_from_content("to\tO\n\tB-LOC\nLima\tI-LOC\n")

    def test_conllu_tags_are_read_from_the_last_column(self):
        for misc in ("NER={tag}", "SpaceAfter=No|name={tag}", "NE={tag}|Gloss=x"):
            self.assertEqual(
                list_texts_and_spans(
                    self.load_from_content(format_conll_columns(CONLLU_TEMPLATE + misc))
                ),
                CONTENT,
            )
        only_entities = format_conll_columns(CONLLU_TEMPLATE + "NER={tag}").replace("NER=O", "_")
        self.assertEqual(list_texts_and_spans(self.load_from_content(only_entities)), CONTENT)
        with self.assert_input_error("file:2:", "not a CoNLL-U line"):
            self.load_from_content(only_entities.replace("Núñez\t_", "Núñez"))

    def test_one_sentence_per_line_is_read(self):
        text = "1/2/O of/O Lima/B-LOC\nHi/O !/O\n"
        self.assertEqual(
            list_texts_and_spans(self.load_from_content(text)),
            [("1/2 of Lima", [(7, 11, "LOC")]), ("Hi !", [])],
        )
        with self.assert_input_error("file:3:", '"oops" has no tag'):
            self.load_from_content(text + "a/O oops\n")

    def test_class_numbers_require_class_names(self):
        with self.assert_input_error("--class-names O B-PER I-PER"):
            self.load_from_content("Ana 1\nPaz 2\nleft 0\n")
        dataset = self.load_from_content(
            "Ana 1\nPaz 2\nleft 0\n", class_names=["O", "B-PER", "I-PER"]
        )
        self.assertEqual(list_mentions(dataset), [("Ana Paz", "PER")])

    def test_underscore_prefixes_are_decoded_beside_a_padding_class(self):
        row = {"tokens": ["Ana", "Paz", "!"], "ner_tags": ["B_PER", "I_PER", "[PAD]"]}
        self.assertEqual(
            list_mentions(self.load_from_content(to_json_lines([row]))), [("Ana Paz", "PER")]
        )


class Rows(FileTestCase):
    def test_numeric_labels_and_integral_float_offsets_are_accepted(self):
        text = to_json_lines(
            [{"text": "to Lima", "entities": [{"start": 3.0, "end": 7.0, "label": 1}]}]
        )
        gold = self.load_from_content(text)
        self.assertEqual(list_mentions(gold), [("Lima", "1")])
        self.assertEqual(ner.score(gold, [[(3, 7, 1)]]).headline.f1, 1)
        self.assertEqual(
            list_mentions(self.load_from_content(text, class_names=["PER", "LOC"])),
            [("Lima", "LOC")],
        )
        with self.assert_input_error("whole numbers"):
            self.load_from_content(text.replace("3.0", "3.5"))

    def test_a_doc_without_ents_has_no_entities(self):
        doc_without_ents = {"text": "Hi", "tokens": [{"id": 0, "start": 0, "end": 2}]}
        doc_with_ents = {"text": "Lima", "ents": [{"start": 0, "end": 4, "label": "LOC"}]}
        self.assertEqual(
            list_texts_and_spans(
                self.load_from_content(to_json_lines([doc_without_ents, doc_with_ents]))
            ),
            [("Hi", []), ("Lima", [(0, 4, "LOC")])],
        )
        self.assertEqual(
            list_texts_and_spans(self.load_from_content(to_json_lines([doc_without_ents]))),
            [("Hi", [])],
        )

    def test_export_with_only_prediction_ids_suggests_a_snapshot(self):
        task = {"data": {"text": "Lima"}, "annotations": [{"result": []}], "predictions": [4]}
        with self.assert_input_error("only IDs", "Export a snapshot"):
            self.load_predictions_from_content(
                to_json_lines([task]), self.load_from_content(to_json_lines([task]))
            )

    def test_unsupported_input_error_reports_its_type(self):
        (self.temp_directory / "empty").mkdir()
        for path, phrase in (
            (self.write_file(b"PK\3\4\xff", "a.xlsx"), "is a spreadsheet. Save it as CSV"),
            (self.temp_directory / "empty", "is a directory"),
            (
                self.write_file("<?xml version='1.0'?><html></html>", "a.xml"),
                "isn't BioC",
            ),
        ):
            with self.assert_input_error(phrase):
                ner.load_dataset(path)
        with self.assert_input_error("is a spaCy DocBin"):
            ner.load_model(f"rules:{self.write_file(b'x', 'a.spacy')}")

    def test_invalid_byte_is_never_reported_at_an_earlier_line(self):
        with self.assertRaises(ner.InputError) as caught:
            self.load_from_content("\ufffd O\n".encode() + b"a O\n" * 50 + b"\xe9 O\n")
        self.assertIn(re.findall(r"file:(\d+)", str(caught.exception)), ([], ["52"]))

    def test_splits_with_the_same_directory_name_are_distinguished(self):
        for split in ("train", "test"):
            self.write_file("Lima", f"{split}/brat/a.txt")
            self.write_file("T1\tLOC 0 4\tLima\n", f"{split}/brat/a.ann")
        _, stdout, _ = self.run_data_command(
            "check", self.temp_directory / "train/brat", self.temp_directory / "test/brat"
        )
        self.assertRegex(stdout, r"test/brat in \S*train/brat")


class Tables(FileTestCase):
    SPANS = 'id,text,start,end,label\na,"Lima,\r\nRio",0,4,LOC\n'
    SPANS += 'a,"Lima,\r\nRio",7.0,10.0,LOC\nb,Hi,,,\n'

    def test_table_with_one_span_per_row_is_read(self):
        expected = [("Lima,\r\nRio", [(0, 4, "LOC"), (7, 10, "LOC")]), ("Hi", [])]
        with_row_numbers = self.SPANS.replace("\na,", "\n1,", 1)
        with_title = (
            "My export\n\n" + self.SPANS.replace("id,text,start", "ID,Text,Start") + ",,,,\n"
        )
        for text in (self.SPANS, with_row_numbers, with_title):
            self.assertEqual(list_texts_and_spans(self.load_from_content(text)), expected)
        with self.assert_input_error("file:4:", "out of range"):
            self.load_from_content(self.SPANS.replace("10.0", "11"))

    def test_predicted_spans_need_no_row_for_an_empty_document(self):
        gold = self.load_from_content(self.SPANS)
        predicted = self.load_predictions_from_content(
            "doc_id;start;end;label;text\na;0;4;LOC;Lima\na;7;10;LOC;Rio\n", gold
        )
        self.assertEqual(ner.score(gold, predicted).headline.f1, 1)
        self.assertIn("1 document without a row", predicted.notes[0])

    def test_unknown_headings_are_read_with_the_suggested_fields(self):
        text = "row,term,class\n1,Lima,B-LOC\n2,Hi,O\n"
        with self.assert_input_error("--fields id=row tokens=term tags=class"):
            self.load_from_content(text, format="csv")
        dataset = self.load_from_content(
            text, fields={"id": "row", "tokens": "term", "tags": "class"}
        )
        self.assertEqual(list_texts_and_spans(dataset), [("Lima", [(0, 4, "LOC")]), ("Hi", [])])

    def test_table_provides_gold_and_predictions(self):
        text = "sentence,word,tag,pred\n1,to,O,O\n1,Lima,B-LOC,O\n2,Rio,B-LOC,B-LOC\n"
        gold = self.load_from_content(text)
        self.assertEqual(
            ner.score(gold, self.load_predictions_from_content(text, gold)).micro().recall, 0.5
        )

    def test_a_lone_quotation_mark_between_tabs_is_a_token(self):
        text = 'sentence\tword\ttag\n1\t"\tO\n1\tLima\tB-LOC\n1\t"\tO\n'
        self.assertEqual(
            list_texts_and_spans(self.load_from_content(text)), [('" Lima "', [(2, 6, "LOC")])]
        )

    def test_errors_report_their_line(self):
        for rows, *phrases in (
            ("1,a,O\n2,b,O\n1,c,O\n", "file:4:", "Keep each sentence's rows together"),
            ("1,a,O\n1,,,O\n", "file:3:", "4 cells"),
            ("1,a,O\n1,,B-X\n", "file:3:", "token is missing"),
            ('1,a,O\n1,",O\n1,b,O\n1,",O\n', "file:3:", "several lines"),
        ):
            with self.subTest(rows), self.assert_input_error(*phrases):
                self.load_from_content("sentence,word,tag\n" + rows)

    @needs_modules("pandas")
    def test_every_default_pandas_export_is_read(self):
        import numpy as np
        import pandas

        token_rows = [
            (sentence_index, token, tag)
            for sentence_index, (tokens, tags) in enumerate(zip(TOKENS, TAGS, strict=True))
            for token, tag in zip(tokens, tags, strict=True)
        ]
        span_rows = [(text, *span) for text, spans in CONTENT for span in spans or [(None,) * 3]]
        frames = {
            "tokens": pandas.DataFrame(token_rows, columns=["sentence_id", "words", "labels"]),
            "spans": pandas.DataFrame(span_rows, columns=["text", "start", "end", "label"]),
            "lists": pandas.DataFrame({"tokens": TOKENS, "ner_tags": TAGS}),
            "arrays": pandas.DataFrame(
                {"tokens": map(np.array, TOKENS), "tags": map(np.array, TAGS)}
            ),
            "spaced": pandas.DataFrame(
                {"text": map(" ".join, TOKENS), "labels": map(" ".join, TAGS)}
            ),
            "records": pandas.DataFrame(RECORDS),
            "triples": pandas.DataFrame(CONTENT, columns=["text", "entities"]),
        }
        for name, frame in frames.items():
            exports = [frame.to_csv(), frame.to_csv(index=False, sep=";"), frame.to_csv(sep="\t")]
            exports += [
                frame.to_json(orient=orient) for orient in (None, "records", "split", "index")
            ]
            self.assertEqual(list_texts_and_spans(ner.load_dataset(frame)), CONTENT, name)
            for text in exports:
                with self.subTest(name, start=text[:30]):
                    self.assertEqual(list_texts_and_spans(self.load_from_content(text)), CONTENT)


class WebAnno(FileTestCase):
    def test_stacked_spans_escapes_and_subtoken_spans_are_read(self):
        rows = (
            "#Text=😀 FC Köln-Fans \\_\n"
            "1-1\t0-2\t😀\t_\n"
            "1-2\t3-5\tFC\tORG[1]\n"
            "1-3\t6-15\tKöln-Fans\t_\n"
            "1-3.1\t6-10\tKöln\tORG[1]|A\\_B[2]\n"
            "1-4\t16-17\t\\_\t_\n"
        )
        dataset = self.load_from_content(WEBANNO_HEADER + rows)
        self.assertEqual(
            list_texts_and_spans(dataset), [("😀 FC Köln-Fans _", [(2, 9, "ORG"), (5, 9, "A_B")])]
        )

    def test_a_span_across_sentences_joins_them(self):
        rows = "#Text=St.\n1-1\t0-3\tSt.\tLOC[4]\n\n#Text=Paul\n2-1\t4-8\tPaul\tLOC[4]\n"
        self.assertEqual(
            list_texts_and_spans(self.load_from_content(WEBANNO_HEADER + rows)),
            [("St. Paul", [(0, 8, "LOC")])],
        )

    def test_options_suggested_by_errors_work(self):
        two_features = (
            WEBANNO_HEADER.replace("value", "value|kind") + "#Text=Lima\n1-1\t0-4\tLima\tLOC\t*\n"
        )
        with self.assert_input_error("4 Entity|value, 5 Entity|kind", "--tag-column 4"):
            self.load_from_content(two_features)
        self.assertEqual(
            list_mentions(self.load_from_content(two_features, tag_column=4)), [("Lima", "LOC")]
        )
        with self.assert_input_error("has no label", "--bad-spans drop"):
            self.load_from_content(two_features, tag_column=5)
        self.assertEqual(
            list_mentions(self.load_from_content(two_features, tag_column=5, bad_spans="drop")), []
        )


class Biomedical(FileTestCase):
    def test_passages_are_positioned_at_their_offsets(self):
        for second_offset in (4, 9):  # BC5CDR declares 9 for a passage at offset 4.
            dataset = self.load_from_content(
                build_bioc_xml(
                    build_passage_xml(0, "A'b"),
                    build_passage_xml(second_offset, "a rash", ("rash", (6, 4))),
                )
            )
            self.assertEqual(list_texts_and_spans(dataset), [("A'b a rash", [(6, 10, "X")])])

    def test_discontinuous_annotation_requires_a_policy(self):
        text = build_bioc_xml(
            build_passage_xml(0, "left and right arm", ("left arm", (0, 4), (15, 3)))
        )
        with self.assert_input_error("discontinuous", "--discontinuous"):
            self.load_from_content(text)
        self.assertEqual(
            list_mentions(self.load_from_content(text, discontinuous="split")),
            [("left", "X"), ("arm", "X")],
        )

    def test_no_xml_entity_is_expanded(self):
        with self.assert_input_error("file:2:", "never expanded"):
            self.load_from_content(
                '<!DOCTYPE collection [\n<!ENTITY a "aaaa">]>'
                + build_bioc_xml(build_passage_xml(0, "&a;"))
            )

    def test_pubtator_error_reports_the_line_of_a_mismatched_mention(self):
        with self.assert_input_error("file:3:", '"rash"'):
            self.load_from_content(
                "1|t|A rash.\n1|a|\n1\t0\t3\trash\tDisease\n1\t2\t6\trash\tDisease\n"
            )


class Meta(FileTestCase):
    def test_unused_fields_are_preserved_by_every_conversion(self):
        rows = [
            row | {"source": f"feed {index}", "_internal": 1} for index, row in enumerate(RECORDS)
        ]
        gold = self.load_from_content(to_json_lines(rows))
        expected = [{"source": f"feed {index}"} for index in range(3)]
        self.assertEqual([document.meta for document in gold], expected)
        for format_name in ("bundle", "jsonl", "conll", "label-studio"):
            save_dataset(gold, self.temp_directory / "out", format_name)
            reloaded = ner.load_dataset(self.temp_directory / "out")
            self.assertEqual([document.meta for document in reloaded], expected, format_name)

    def test_fields_that_conll_cannot_store_are_reported(self):
        gold = self.load_from_content(to_json_lines([RECORDS[0] | {"year": 2020}]))
        self.assertIn(
            "left out: year", " ".join(save_dataset(gold, self.temp_directory / "a.conll"))
        )

    def test_column_constant_within_a_sentence_becomes_a_scalar(self):
        dataset = self.load_from_content(
            "sentence,word,pos,tag,source\n1,to,P,O,web\n1,Lima,N,B-LOC,web\n"
        )
        self.assertEqual(dataset[0].meta, {"pos": ["P", "N"], "source": "web"})
