import gzip
import json

import ner_demo as ner
from tests.support import needs_modules

from ..files import (
    CONTENT,
    RECORDS,
    SAMPLES,
    TOKENS,
    FileTestCase,
    list_mentions,
    list_texts_and_spans,
    make_label_studio_annotation,
    to_json_array,
    to_json_lines,
    to_span_dicts,
)

LIMA_SPANS = [(0, 4, "LOC")]


class EveryFormat(FileTestCase):
    def test_format_is_detected_from_content(self):
        for name, (format_name, text) in SAMPLES.items():
            for options in ({}, {"format": format_name}):
                with self.subTest(name, **options):
                    dataset = self.load_from_content(text, **options)
                    self.assertEqual(list_texts_and_spans(dataset), CONTENT)
                    self.assertEqual(dataset.info["source"]["format"], format_name)
                    self.assertEqual(dataset.labels, {"LOC": "location", "PER": "person"})

    def test_format_is_read_as_predictions_for_tagged_and_span_gold(self):
        for gold in (
            self.load_from_content(SAMPLES["tabs.tsv"][1]),
            self.load_from_content(to_json_lines(RECORDS)),
        ):
            for name, (_, text) in SAMPLES.items():
                with self.subTest(name):
                    result = ner.score(gold, self.load_predictions_from_content(text, gold))
                    self.assertEqual(result.headline, (1, 1, 1))

    def test_line_endings_and_byte_order_marks_are_ignored(self):
        for name, (_, text) in SAMPLES.items():
            for encoded in (
                text.replace("\n", "\r\n"),
                text.replace("\n", "\r"),
                "\ufeff\n" + text,
            ):
                with self.subTest(name):
                    self.assertEqual(list_texts_and_spans(self.load_from_content(encoded)), CONTENT)

    def test_non_utf8_file_requires_the_encoding_option(self):
        for name in ("tabs.tsv", "records.jsonl"):
            for encoding in ("utf-16", "cp1252"):
                encoded = SAMPLES[name][1].encode(encoding)
                with self.assert_input_error("file is not utf-8", "--encoding"):
                    self.load_from_content(encoded)
                self.assertEqual(
                    list_texts_and_spans(self.load_from_content(encoded, encoding=encoding)),
                    CONTENT,
                )

    def test_truncated_json_is_rejected_at_any_length(self):
        for name, (format_name, text) in SAMPLES.items():
            if format_name == "conll":
                continue
            for length in range(2, len(text) - 1, 11):
                if name.endswith(".jsonl") and "\n" in text[length - 1 : length + 1]:
                    continue  # Truncation at a line boundary gives a valid, shorter file.
                with self.subTest(name, length=length), self.assert_input_error("file:"):
                    self.load_from_content(text[:length])


class DamagedFiles(FileTestCase):
    def test_error_reports_the_file_and_line(self):
        records = to_json_lines(RECORDS)
        gold = self.load_from_content(records)
        for text, *phrases in (
            ("", ":1:", "empty"),
            ("\ufeff \n\n", ":1:", "empty"),
            ("[]", ":1:", "no documents"),
            (gzip.compress(records.encode()), " is not", "archive"),
            (b"a\tO\n\0\0\0", " is not utf-8 text"),
            (records[:-20], ":3:", "truncated"),
            ("[" * 200_000, ":1:", "nested"),
            (records + '{"a":' * 200_000, ":4:", "nested"),
            (records + "9" * 5_000, ":4:", "too long"),
            (records + "7\n", ":4:", "wrong shape"),
            (f"```json\n{records}```\n", ":1:", "code fences"),
            (f"// exported\n{to_json_array(RECORDS)}", ":1:", "comments"),
            (str(RECORDS), ":1:", "single quotes"),
            ('{"body": "Lima"}', ":1:", "-fields text="),
        ):
            with self.subTest(phrases):
                with self.assert_input_error("file" + phrases[0], *phrases):
                    self.load_from_content(text)
                with self.assert_input_error("system" + phrases[0], *phrases):
                    self.load_predictions_from_content(text, gold)

    def test_missing_file_error_suggests_a_similar_name(self):
        self.write_file("", "gold.conll")
        with self.assert_input_error("doesn't exist", '"gold.conll"'):
            ner.load_dataset(self.temp_directory / "gold.conl")

    def test_invalid_options_are_rejected(self):
        for options in ({"format": "xml"}, {"encoding": "hex"}, {"encoding": None}):
            with self.subTest(options), self.assert_input_error("Unknown"):
                self.load_from_content(to_json_lines(RECORDS), **options)
        with self.assert_input_error("load_dataset"):
            self.load_predictions_from_content(to_json_lines(RECORDS), RECORDS)


class Records(FileTestCase):
    def test_utf16_offsets_are_detected_and_converted(self):
        span = {"start": 3, "end": 7, "text": "Lima", "label": "LOC"}
        text = to_json_lines([{"text": "🙂 Lima", "entities": [span]}])
        with self.assert_input_error("file:1:", "UTF-16", "--offsets utf16"):
            self.load_from_content(text)
        gold = self.load_from_content(text, offsets="utf16")
        self.assertEqual(list_texts_and_spans(gold), [("🙂 Lima", [(2, 6, "LOC")])])
        predictions = self.load_predictions_from_content(
            to_json_lines([{"entities": [span]}]), gold, offsets="utf16"
        )
        self.assertEqual(ner.score(gold, predictions).headline.f1, 1)

    def test_text_is_never_normalised(self):
        text = "\ufeffe\u0301\r\n\u2028 Lima "
        self.assertEqual(
            self.load_from_content(to_json_lines([{"text": text, "entities": []}]))[0].text, text
        )

    def test_concatenated_files_with_byte_order_marks_are_read(self):
        text = "".join("\ufeff" + to_json_lines([record]) for record in RECORDS)
        self.assertEqual(list_texts_and_spans(self.load_from_content(text)), CONTENT)

    def test_invalid_gold_spans_are_rejected_or_dropped(self):
        rows = [
            RECORDS[0],
            {"text": "Lima", "entities": to_span_dicts([*LIMA_SPANS, *LIMA_SPANS, (2, 9, "LOC")])},
        ]
        with self.assert_input_error("file:2:", "[2,9)", "first of 2", "--bad-spans drop"):
            self.load_from_content(to_json_lines(rows))
        dataset = self.load_from_content(to_json_lines(rows), bad_spans="drop")
        self.assertEqual(list_texts_and_spans(dataset)[1], ("Lima", LIMA_SPANS))
        self.assertIn("Dropped 2", dataset.notes[0])

    def test_duplicate_id_error_reports_both_lines(self):
        with self.assert_input_error("file:4:", "file:1."):
            self.load_from_content(to_json_lines([*RECORDS, RECORDS[0]]))

    def test_blank_label_is_rejected(self):
        with self.assert_input_error("file:1:", "blank"):
            self.load_from_content(
                to_json_lines([{"text": "Lima", "entities": to_span_dicts([(0, 4, " ")])}])
            )

    def test_similar_labels_produce_a_note(self):
        for misspelling in ("loc", " LOC ", "LOC.", "ＬＯＣ"):
            dataset = self.load_from_content(to_json_lines(RECORDS).replace("LOC", misspelling, 1))
            self.assertIn(misspelling, dataset.labels)
            self.assertIn("look alike", dataset.notes[0])

    def test_field_mapping_reads_nested_paths(self):
        row = {"n": 7, "doc": {"body": "Lima"}, "found": [{"at": [0, 4], "type": "LOC"}]}
        fields = {"id": "n", "text": "doc.body", "entities": "found", "label": "type"}
        dataset = self.load_from_content(
            to_json_array([row]), fields=fields | {"start": "at.0", "end": "at.1"}
        )
        self.assertEqual(
            (list_texts_and_spans(dataset), dataset[0].document_id), ([("Lima", LIMA_SPANS)], "7")
        )

    def test_id_text_and_group_can_be_mapped_in_a_known_format(self):
        shared_fields = {"key": "k", "page": "p", "body": "Lima"}
        for row in (
            shared_fields | {"label": LIMA_SPANS},
            shared_fields | {"entities": LIMA_SPANS},
            shared_fields | {"spans": to_span_dicts(LIMA_SPANS), "answer": "accept"},
            shared_fields | {"tokens": ["Lima"], "tags": ["B-LOC"]},
            shared_fields | {"tokenized_text": ["Lima"], "ner": [[0, 0, "LOC"]]},
            {
                "data": shared_fields,
                "annotations": [make_label_studio_annotation("Lima", LIMA_SPANS)],
            },
        ):
            with self.subTest(row):
                (document,) = self.load_from_content(
                    to_json_lines([row]), fields={"id": "key", "group": "page", "text": "body"}
                )
                self.assertEqual(
                    (document.document_id, document.group, list_texts_and_spans([document])),
                    ("k", "p", [("Lima", LIMA_SPANS)]),
                )

    def test_scoring_reports_the_line_of_a_record_missing_from_gold(self):
        gold = self.load_from_content(to_json_lines(RECORDS[:2]))
        with self.assert_input_error("system:3:", "not in the gold"):
            ner.score(gold, self.load_predictions_from_content(to_json_lines(RECORDS), gold))

    def test_failed_records_and_invalid_spans_are_left_for_scoring(self):
        gold = self.load_from_content(to_json_lines(RECORDS))
        rows = [
            RECORDS[0],
            {"id": 2, "status": "error"},
            {"id": 3, "entities": to_span_dicts([(0, 99, "LOC")])},
        ]
        result = ner.score(gold, self.load_predictions_from_content(to_json_lines(rows), gold))
        self.assertEqual((result.completion, result.coverage), (2 / 3, 1 / 3))


class AnnotationTools(FileTestCase):
    def build_export(self, *annotations, text="Lima"):
        return to_json_array([{"id": 1, "data": {"text": text}, "annotations": list(annotations)}])

    def test_disagreeing_annotators_require_the_annotator_option(self):
        text = self.build_export(
            make_label_studio_annotation(
                "Lima", LIMA_SPANS, completed_by={"id": 1, "email": "a@example.org"}
            ),
            make_label_studio_annotation("Lima", [], completed_by=2),
        )
        with self.assert_input_error("disagree", "a@example.org", "--annotator"):
            self.load_from_content(text)
        for annotator, mention_count in (("a@example.org", 1), ("2", 0), ("first", 1), ("last", 0)):
            self.assertEqual(
                len(list_mentions(self.load_from_content(text, annotator=annotator))), mention_count
            )
        with self.assert_input_error('no annotator "3"'):
            self.load_from_content(text, annotator="3")

    def test_cancelled_annotations_and_pre_annotations_are_not_gold(self):
        annotations = [
            make_label_studio_annotation("Lima", LIMA_SPANS),
            make_label_studio_annotation("Lima", [], was_cancelled=True),
        ]
        pre_annotations = [make_label_studio_annotation("Lima", [(0, 2, "LOC")])]
        tasks = [
            {
                "data": {"text": "Lima"},
                "annotations": task_annotations,
                "predictions": pre_annotations,
            }
            for task_annotations in (annotations, [])
        ]
        gold = self.load_from_content(to_json_array(tasks))
        self.assertEqual(list_texts_and_spans(gold), [("Lima", LIMA_SPANS)])
        self.assertIn("Left out 1 task", gold.notes[0])
        self.assertEqual(
            self.load_predictions_from_content(to_json_array(tasks[:1]), gold)
            .records[0]
            .entities[0]["end"],
            2,
        )

    def test_label_studio_escaped_line_break_is_unescaped(self):
        escaped_annotation = make_label_studio_annotation("New\nYork", [(0, 8, "LOC")])
        escaped_annotation["result"][0]["value"]["text"] = "New\\nYork"
        self.assertEqual(
            list_mentions(
                self.load_from_content(self.build_export(escaped_annotation, text="New\nYork"))
            ),
            [("New\nYork", "LOC")],
        )

    def test_label_studio_regions_are_never_silently_dropped(self):
        def build_region_export(*values):
            return self.build_export({"result": [{"value": value} for value in values]})

        bounds = {"start": 0, "end": 4}
        export_with_choices = build_region_export(
            bounds | {"labels": "LOC"}, bounds | {"choices": ["sure"]}, {"choices": ["ok"]}
        )
        self.assertEqual(
            list_texts_and_spans(self.load_from_content(export_with_choices)),
            [("Lima", LIMA_SPANS)],
        )
        for value in (bounds | {"taxonomy": [["LOC"]]}, {"end": 4, "labels": ["LOC"]}):
            with self.subTest(value), self.assert_input_error("file:2:"):
                self.load_from_content(build_region_export(value))

    def test_prodigy_keeps_accepted_answers_only(self):
        rows = [
            {"text": "Lima", "spans": to_span_dicts(LIMA_SPANS), "answer": answer}
            for answer in ("reject", "accept")
        ]
        dataset = self.load_from_content(to_json_lines([*rows, {"text": "no", "answer": "accept"}]))
        self.assertEqual(list_texts_and_spans(dataset), [("Lima", LIMA_SPANS), ("no", [])])
        self.assertIn("Left out 1 row", dataset.notes[0])

    def test_doccano_empty_label_list_does_not_hide_entities(self):
        spans = to_span_dicts(LIMA_SPANS, ("start_offset", "end_offset", "label"))
        dataset = self.load_from_content(
            to_json_lines([{"text": "Lima", "label": [], "entities": spans}])
        )
        self.assertEqual(list_texts_and_spans(dataset), [("Lima", LIMA_SPANS)])

    def test_tool_generated_ids_are_ignored_when_texts_match_gold(self):
        gold = self.load_from_content(to_json_lines(RECORDS))
        rows = [
            {"id": 900 + index, "text": text, "label": spans}
            for index, (text, spans) in enumerate(CONTENT)
        ]
        self.assertEqual(
            ner.score(
                gold, self.load_predictions_from_content(to_json_lines(rows), gold)
            ).headline.f1,
            1,
        )

    def test_gliner_ends_are_inclusive(self):
        with self.assert_input_error("file:1:", "inclusive"):
            self.load_from_content(
                to_json_lines([{"tokenized_text": ["Lima"], "ner": [[0, 1, "LOC"]]}])
            )


class Brat(FileTestCase):
    def load_brat(self, annotations, text="left and right arm", **options):
        self.write_file(text, "corpus/part/a.txt")
        self.write_file(annotations, "corpus/part/a.ann")
        return ner.load_dataset(self.temp_directory / "corpus", **options)

    def test_directory_is_read_recursively(self):
        self.write_file("unannotated", "corpus/b.txt")
        dataset = self.load_brat("T1\tLOC 5 9\tLima\r\nA1\tSure T1\r\n", "\ufeffTo\r\nLima")
        self.assertEqual(list_texts_and_spans(dataset), [("\ufeffTo\r\nLima", [(5, 9, "LOC")])])
        self.assertEqual(dataset[0].document_id, "part/a")
        self.assertIn("1 .txt file", dataset.notes[0])

    def test_discontinuous_span_requires_a_policy(self):
        line = "T1\tX 0 4;15 18\tleft arm\n"
        with self.assert_input_error("a.ann:1:", "left arm", "--discontinuous"):
            self.load_brat(line)
        expected_by_policy = {"split": ["left", "arm"], "cover": ["left and right arm"], "drop": []}
        for policy, expected_texts in expected_by_policy.items():
            dataset = self.load_brat(line, discontinuous=policy)
            self.assertEqual([text for text, _ in list_mentions(dataset)], expected_texts)

    def test_modified_text_error_reports_the_cause(self):
        for text, cause in (("\ufeffTo\nLima", "byte order mark"), ("To\r\nLima", "CRLF")):
            with self.assert_input_error("a.ann:1:", cause):
                self.load_brat("T1\tLOC 3 7\tLima\n", text)
        with self.assert_input_error("Unicode normalisation"):
            self.load_brat("T1\tLOC 0 4\tPeru\u0301\n", "Perú")

    def test_line_without_tabs_is_rejected(self):
        with self.assert_input_error("a.ann:2:", "lost tabs"):
            self.load_brat("T1\tX 0 4\tleft\nT2 X 5 8 and\n")


class ClassNumbers(FileTestCase):
    CLASS_NAMES = ("O", "B-PER", "I-PER", "B-LOC", "I-LOC", "B-ORG")
    TAGS = ([1, 2, 0, 0, 3, 0], [0] * 7, [3, 4, 0, 3])

    def setUp(self):
        super().setUp()
        self.rows = [
            {"tokens": tokens, "ner_tags": tags}
            for tokens, tags in zip(TOKENS, self.TAGS, strict=True)
        ]
        self.info = {"features": {"ner_tags": {"feature": {"names": self.CLASS_NAMES}}}}

    def test_class_names_come_from_the_option_or_dataset_info(self):
        with self.assert_input_error("file:1:", "--class-names"):
            self.load_from_content(to_json_lines(self.rows))
        with self.assert_input_error("file:3:", "no class 4"):
            self.load_from_content(to_json_lines(self.rows), class_names=self.CLASS_NAMES[:4])
        self.assertEqual(
            list_texts_and_spans(
                self.load_from_content(to_json_lines(self.rows), class_names=self.CLASS_NAMES)
            ),
            CONTENT,
        )
        self.write_file(json.dumps(self.info), "dataset_info.json")
        self.assertEqual(
            list(self.load_from_content(to_json_lines(self.rows)).labels), ["PER", "LOC", "ORG"]
        )

    def test_numeric_strings_are_not_tags(self):
        with self.assert_input_error("file:1, tag 1", "not a tag"):
            self.load_from_content(to_json_lines([{"tokens": ["a", "b"], "ner_tags": ["0", "1"]}]))

    @needs_modules("pyarrow")
    def test_parquet_metadata_gives_class_names_and_damaged_files_are_rejected(self):
        import pyarrow.parquet

        def serialize_parquet(metadata):
            table = pyarrow.Table.from_pylist(self.rows, metadata={"huggingface": metadata})
            pyarrow.parquet.write_table(table, self.temp_directory / "shard")
            return (self.temp_directory / "shard").read_bytes()

        complete_file = serialize_parquet(json.dumps({"info": self.info}))
        self.assertEqual(list_texts_and_spans(self.load_from_content(complete_file)), CONTENT)
        for damaged in (complete_file[:-30], serialize_parquet("[]")):
            with self.assert_input_error("not a whole Parquet file"):
                self.load_from_content(damaged)
