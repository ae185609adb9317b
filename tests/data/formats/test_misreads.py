"""Input that could give a wrong score is read correctly, or rejected with the cause."""

import contextlib
import json
import random
import unittest
import warnings
from types import SimpleNamespace

import ner_demo as ner
from ner_demo.messages.option_names import use_message_context
from ner_demo.runs import evaluate
from tests.support import (
    DATA_DIRECTORY,
    SubstringModel,
    TempDirectoryTestCase,
    make_document_row,
    make_trip_rows,
    needs_data,
    needs_modules,
    read_json,
)

TAGS = ["B-person", "O", "O", "O", "O", "B-location", "O"]
HALF_RECALL_TAGS = ["B-person", *"OOOOOO"]
ROWS = make_trip_rows(10)


def build_tagged_row(row, **columns):
    return {"id": row["document_id"], "tokens": row["text"].split(), **columns}


def convert_to_triples(spans):
    return [[span["start"], span["end"], span["label"]] for span in spans]


def build_annotations(spans):
    """Return `spans` as a list of one Label Studio annotation, or of none if it is empty."""
    if not spans:
        return []
    values = [
        {"start": span["start"], "end": span["end"], "labels": [span["label"]]} for span in spans
    ]
    return [{"result": [{"value": value} for value in values]}]


def build_label_studio_task(row, **spans_by_key):
    results = {key: build_annotations(spans) for key, spans in spans_by_key.items()}
    return {"id": 900 + int(row["document_id"]), "data": {"text": row["text"]}, **results}


class ScoringTestCase(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        self.gold = ner.load_dataset(self.write_file("gold.jsonl", ROWS))

    def score_rows(self, rows, **options):
        path = self.write_file("system.jsonl", rows)
        return ner.score(self.gold, ner.load_predictions(path, self.gold, **options))

    def format_tag_columns(self, *tag_columns, heading=""):
        sentences = []
        for row in ROWS:
            token_rows = zip(row["text"].split(), *tag_columns, strict=True)
            sentences.append("".join("\t".join(cells) + "\n" for cells in token_rows))
        return heading + "\n".join(sentences)

    @contextlib.contextmanager
    def assert_rejected(self, message):
        with self.assertRaisesRegex(ner.InputError, message), use_message_context("command line"):
            yield


class GoldBesidePredictions(ScoringTestCase):
    def test_unambiguous_prediction_field_is_read(self):
        def get_first_span(row):
            return row["entities"][:1]

        for build_row in (
            lambda row: build_tagged_row(row, ner_tags=TAGS, predictions=HALF_RECALL_TAGS),
            lambda row: build_tagged_row(
                row, labels=TAGS, y_pred=HALF_RECALL_TAGS, pred_scores=[0.5] * 7
            ),
            lambda row: build_tagged_row(
                row, gold_tags=TAGS, tags=HALF_RECALL_TAGS, pos_tags=[3] * 7
            ),
            lambda row: build_tagged_row(row, ner_tags=TAGS, predictedEntities=get_first_span(row)),
            lambda row: (
                row
                | {
                    "predicted_entities": get_first_span(row),
                    "model": "bert",
                    "predicted_at": "noon",
                }
            ),
            lambda row: row | {"gold": row["entities"], "entities": get_first_span(row)},
            lambda row: row | {"model_output": {"entities": get_first_span(row), "seconds": 1}},
            lambda row: {
                "text": row["text"],
                "label": convert_to_triples(row["entities"]),
                "pred": convert_to_triples(get_first_span(row)),
            },
            lambda row: [
                row["text"],
                {
                    "entities": convert_to_triples(row["entities"]),
                    "preds": convert_to_triples(get_first_span(row)),
                },
            ],
            lambda row: {
                "text": row["text"],
                "spans": row["entities"],
                "prediction": get_first_span(row),
                "answer": "accept",
            },
            lambda row: {
                "tokenized_text": row["text"].split(),
                "ner": [[0, 0, "person"], [5, 5, "location"]],
                "predictions": [[0, 0, "person"]],
            },
            lambda row: build_label_studio_task(
                row, annotations=row["entities"], predictions=get_first_span(row)
            ),
        ):
            with self.subTest(build_row(ROWS[0])):
                self.assertEqual(self.score_rows(list(map(build_row, ROWS))).headline[:2], (1, 0.5))

    def test_empty_prediction_is_not_replaced_by_the_gold(self):
        for build_row in (
            lambda row: build_tagged_row(row, ner_tags=TAGS, predictions=["O"] * 7),
            lambda row: row | {"predicted_entities": []},
            lambda row: row | {"output": []},
        ):
            self.assertEqual(self.score_rows(list(map(build_row, ROWS))).headline.f1, 0)

    def test_predicted_class_numbers_use_the_class_names(self):
        rows = [
            build_tagged_row(row, ner_tags=[1, 0, 0, 0, 0, 2, 0], preds=[1] + [0] * 6)
            for row in ROWS
        ]
        result = self.score_rows(rows, class_names=["O", "B-person", "B-location"])
        self.assertEqual(result.headline.recall, 0.5)

    def test_ambiguous_prediction_field_must_be_mapped(self):
        for extra_fields in (
            {"bert": HALF_RECALL_TAGS},
            {"pred_a": HALF_RECALL_TAGS, "pred_b": TAGS},
        ):
            rows = [build_tagged_row(row, ner_tags=TAGS, **extra_fields) for row in ROWS]
            path = self.write_file("a.jsonl", rows)
            arguments = ["evaluate", "--dataset", "gold.jsonl", "--predictions", path]
            self.assert_fails(
                "isn't clear which is the prediction.*--prediction-fields tags=NAME", *arguments
            )
            self.assertEqual(
                self.score_rows(rows, fields={"tags": next(iter(extra_fields))}).headline.recall,
                0.5,
            )
        for unreadable in ("B-person O", None):
            with self.assert_rejected("system.jsonl:1"):
                self.score_rows(
                    [build_tagged_row(row, ner_tags=TAGS, prediction=unreadable) for row in ROWS]
                )

    def test_in_memory_records_are_read_like_files(self):
        rows = [row | {"predicted_entities": row["entities"][:1]} for row in ROWS]
        self.assertEqual(ner.score(ROWS, rows).headline.recall, 0.5)
        with self.assert_rejected("isn't clear which is the prediction"):
            ner.score(ROWS, [row | {"bert": row["entities"][:1]} for row in ROWS])

    def test_a_column_that_repeats_the_gold_is_not_the_prediction(self):
        for columns in (
            (TAGS, HALF_RECALL_TAGS),
            (HALF_RECALL_TAGS, TAGS),
            (TAGS, TAGS, HALF_RECALL_TAGS),
        ):
            self.assertEqual(
                self.score_rows(self.format_tag_columns(*columns)).headline.recall, 0.5
            )
        self.assertEqual(self.score_rows(self.format_tag_columns(TAGS, "O" * 7)).headline.f1, 0)
        self.assertEqual(self.score_rows(self.format_tag_columns(TAGS, TAGS)).headline.f1, 1)
        with_heading = self.format_tag_columns(TAGS, HALF_RECALL_TAGS, heading="word\tgold\tpred\n")
        self.assertEqual(self.score_rows(with_heading).headline.recall, 0.5)

    def test_ambiguous_tag_columns_require_prediction_column(self):
        older_gold = [*TAGS[:-1], "I-location"]
        for columns, options in (
            ((older_gold, "O" * 7), {}),
            ((TAGS, HALF_RECALL_TAGS, "O" * 7), {}),
            ((TAGS, "1000000"), {}),
            ((HALF_RECALL_TAGS, TAGS), {"format": "conlleval"}),
        ):
            with self.subTest(columns), self.assert_rejected("--prediction-column"):
                self.score_rows(self.format_tag_columns(*columns), **options)

    def test_a_conlleval_file_alone_is_scored(self):
        path = self.write_file("both.txt", self.format_tag_columns(TAGS, HALF_RECALL_TAGS))
        self.assertIn(
            "0.6667",
            self.assert_succeeds("evaluate", "--dataset", path, "--format", "conlleval").stdout,
        )

    def test_label_studio_annotations_never_replace_missing_predictions(self):
        rows = [
            build_label_studio_task(row, annotations=row["entities"], predictions=[])
            for row in ROWS
        ]
        with self.assert_rejected("no task has predictions.*entities=annotations"):
            self.score_rows(rows)
        self.assertEqual(self.score_rows(rows, fields={"entities": "annotations"}).headline.f1, 1)
        rows[3] = build_label_studio_task(
            ROWS[3], annotations=ROWS[3]["entities"], predictions=ROWS[3]["entities"]
        )
        result = self.score_rows(rows)
        self.assertEqual(
            (result.headline, result.coverage, result.micro().recall), (None, 0.1, 0.1)
        )
        with self.assert_rejected("only IDs"):
            self.score_rows([rows[0] | {"predictions": [17]}])

    def test_reviewed_annotation_is_scored_by_the_teacher_proposal(self):
        proposals = [{"status": "ok", "entities": row["entities"][:1]} for row in ROWS]
        rows = [
            row | {"format": "ner-demo-annotation", "provenance": {"proposed": proposal}}
            for row, proposal in zip(ROWS, proposals, strict=True)
        ]
        self.assertEqual(self.score_rows(rows).headline.recall, 0.5)


class DocumentMatching(ScoringTestCase):
    def shuffle_rows(self, rows):
        return random.Random(0).sample(rows, len(rows))

    def test_records_with_ids_are_matched_by_id(self):
        def format_sentence(row):
            pairs = zip(row["text"].split(), TAGS, strict=True)
            token_lines = "".join(f"{token} {tag}\n" for token, tag in pairs)
            return f"# sent_id = {row['document_id']}\n{token_lines}"

        rows = self.shuffle_rows(ROWS)
        for content in (
            [build_tagged_row(row, ner_tags=TAGS) for row in rows],
            [
                {"sentence_id": int(row["document_id"]), "words": row["text"].split(), "tags": TAGS}
                for row in rows
            ],
            [{"doc_id": row["document_id"], "entities": row["entities"]} for row in rows],
            "\n".join(map(format_sentence, rows)),
        ):
            self.assertEqual(self.score_rows(content).headline.f1, 1)
        for name in ("id", "docId"):
            records = [{name: row["document_id"], "entities": row["entities"]} for row in rows]
            self.assertEqual(ner.score(ROWS, records).headline.f1, 1)
        self.assertEqual(
            self.score_rows([build_tagged_row(row, tags=TAGS) for row in rows[:4]]).coverage, 0.4
        )

    def test_records_with_non_gold_ids_are_matched_by_position(self):
        rows = [
            build_tagged_row(row, tags=TAGS) | {"id": index + 1} for index, row in enumerate(ROWS)
        ]
        self.assertEqual(self.score_rows(rows).headline.f1, 1)

    def test_different_sentences_are_rejected_but_rewritten_tokens_are_accepted(self):
        def build_rows(transform):
            return [{"tokens": transform(row["text"].split()), "tags": TAGS} for row in ROWS]

        rows = build_rows(list)
        swapped = [*rows[:2], rows[7], *rows[3:7], rows[2], *rows[8:]]
        with self.assert_rejected(
            'system.jsonl:3: .* document "2", but has the tokens of document "7"'
        ):
            self.score_rows(swapped)
        with self.assert_rejected("40 of its 70 tokens differ.*other sentences"):
            self.score_rows(build_rows(lambda tokens: ["x"] * 4 + tokens[4:]))
        for transform in (
            lambda tokens: ["x"] * 3 + tokens[3:],
            lambda tokens: list(map(str.upper, tokens)),
        ):
            self.assertEqual(self.score_rows(build_rows(transform)).headline.f1, 1)


def convert_offset(text, offset, conventions):
    """Convert the character `offset` to the `conventions` of another tool."""
    prefix = text[:offset]
    if "crlf" in conventions:
        prefix = prefix.replace("\r\n", "\n")
    if "utf8" in conventions:
        length = len(prefix.encode())
    elif "utf16" in conventions:
        length = len(prefix.encode("utf-16-le")) // 2
    else:
        length = len(prefix)
    return length + 1 if "one-based" in conventions else length


def convert_span_offsets(text, span, conventions):
    start = convert_offset(text, span["start"], conventions)
    end = convert_offset(text, span["end"], conventions)
    if "inclusive" in conventions:
        end -= 1
    return span | {"start": start, "end": end}


def convert_row_offsets(rows, conventions):
    converted_rows = []
    for row in rows:
        spans = [convert_span_offsets(row["text"], span, conventions) for span in row["entities"]]
        converted_rows.append(row | {"entities": spans})
    return converted_rows


def convert_to_rows(dataset):
    rows = []
    for gold_document in dataset:
        spans = [
            {"start": span.start, "end": span.end, "label": span.label}
            for span in gold_document.entities
        ]
        rows.append(
            {
                "document_id": gold_document.document_id,
                "text": gold_document.text,
                "entities": spans,
            }
        )
    return rows


class Offsets(ScoringTestCase):
    def load_rows(self, rows, **options):
        return convert_to_rows(ner.load_dataset(self.write_file("rows.jsonl", rows), **options))

    def test_each_offset_convention_is_detected_and_read_with_its_flag(self):
        rows = [
            make_document_row(
                index,
                f"😀😀😀 Olá,\r\n\r\n{name} left\r\nfor Lima today",
                (name, "PER"),
                ("Lima", "LOC"),
            )
            for index, name in enumerate(("Ana Paz", "José", "Marie Curie"))
        ]
        self.gold = ner.load_dataset(self.write_file("gold.jsonl", rows))
        for conventions in (
            "utf16",
            "crlf",
            "inclusive",
            "utf8",
            "one-based",
            "utf16,crlf",
            "crlf,inclusive",
        ):
            with self.subTest(conventions):
                converted_rows = convert_row_offsets(rows, conventions)
                with self.assert_rejected(
                    f"rows.jsonl:1: the offsets seem to .* Use --offsets {conventions} "
                ):
                    self.load_rows(converted_rows, bad_spans="drop")
                self.assertEqual(self.load_rows(converted_rows, offsets=conventions), rows)
                with self.assert_rejected(f"Use --prediction-offsets {conventions} "):
                    self.score_rows(converted_rows)
                self.assertEqual(
                    self.score_rows(converted_rows, offsets=conventions).headline.f1, 1
                )
                with self.assert_rejected("the offsets seem to"):
                    ner.score(rows, converted_rows)
        with self.assert_rejected("Use --offsets characters"):
            self.load_rows(rows, offsets="inclusive", bad_spans="drop")

    def test_one_span_suffices_to_detect_utf16_or_crlf_offsets(self):
        for text, span, flag, mention in (
            ("😀 Marie is here", [3, 8, "PER"], "utf16", "Marie"),
            ("Hi,\r\nAna Paz left", [4, 11, "PER"], "crlf", "Ana Paz"),
        ):
            path = self.write_file("doccano.jsonl", [{"id": 1, "text": text, "label": [span]}])
            self.assert_fails(f"--offsets {flag} ", "data", "check", path)
            self.assertEqual(ner.load_dataset(path, offsets=flag)[0].entities[0].text, mention)
            self.assertNotEqual(
                ner.load_dataset(path, offsets="characters")[0].entities[0].text, mention
            )

    def test_inclusive_ends_are_detected_through_a_field_mapping(self):
        points = ((0, 6, "PER"), (13, 16, "LOC"), (22, 26, "LOC"))
        annotation = [
            {"label": [label], "points": [{"start": start, "end": end}]}
            for start, end, label in points
        ]
        path = self.write_file(
            "a.json", [{"content": "Ana Paz left Lima for Quito .", "annotation": annotation}]
        )
        fields = {"text": "content", "entities": "annotation", "label": "label.0"}
        fields |= {side: f"points.0.{side}" for side in ("start", "end")}
        with self.assert_rejected("inclusive ends"):
            ner.load_dataset(path, fields=fields)
        (loaded_document,) = ner.load_dataset(path, fields=fields, offsets="inclusive")
        self.assertEqual(
            [span.text for span in loaded_document.entities], ["Ana Paz", "Lima", "Quito"]
        )

    def test_brat_crlf_offsets_are_detected_and_converted(self):
        self.write_file("brat/a.txt", "Hi,\r\nAna Paz left\r\nfor Lima today.")
        self.write_file("brat/a.ann", "T1\tPER 4 11\tAna Paz\nT2\tLOC 21 25\tLima\n")
        self.assert_fails("a.ann:1: .*--offsets crlf", "data", "check", "brat")
        (loaded_document,) = ner.load_dataset("brat", offsets="crlf")
        self.assertEqual(
            [span[:3] for span in loaded_document.entities], [(5, 12, "Ana Paz"), (23, 27, "Lima")]
        )

    def test_one_shifted_document_is_detected_among_thousands(self):
        rows = [
            *make_trip_rows(3_000),
            make_document_row("last", "😀 Marie left", ("Marie", "person")),
        ]
        with self.assert_rejected("rows.jsonl:3001: .*--offsets utf16"):
            self.load_rows(convert_row_offsets(rows, "utf16"))

    def test_valid_subword_spans_are_accepted(self):
        rows = [
            *make_trip_rows(4),
            *(
                make_document_row(
                    name, f"{name}s Buch liegt im Oslofjord", (name, "PER"), ("Oslo", "LOC")
                )
                for name in ("Anna", "Karl", "Eva")
            ),
        ]
        korean_rows = [
            make_document_row(name, f"{name}에 갔다", (name, "LOC"))
            for name in ("서울", "부산", "대구", "인천")
        ]
        for gold_rows in (rows, rows[4:5], korean_rows):
            self.assertEqual(self.load_rows(gold_rows), gold_rows)

    def test_offsets_in_unspaced_text_are_checked_against_the_gold(self):
        rows = [
            make_document_row(index, f"{'我' * index}住在成都市区", ("成都", "LOC"))
            for index in range(12)
        ]
        self.gold = ner.load_dataset(self.write_file("gold.jsonl", rows))
        with self.assert_rejected("--prediction-offsets inclusive"):
            self.score_rows(convert_row_offsets(rows, "inclusive"))

    @needs_data
    def test_real_corpora_load_and_are_rejected_with_shifted_offsets(self):
        paths = [
            *DATA_DIRECTORY.glob("general/crossner/*/test.txt"),
            *DATA_DIRECTORY.glob("multilingual/uner-*/*test*"),
        ]
        paths += [
            DATA_DIRECTORY / "pii/meddocan-test",
            DATA_DIRECTORY / "nested/litbank/brat",
            DATA_DIRECTORY / "general/wnut17/emerging.test.annotated",
        ]
        paths += [
            *DATA_DIRECTORY.glob("formats/[dp]*/*.jsonl"),
            DATA_DIRECTORY / "pii/presidio/synth_dataset_v2.json",
        ]
        for path in paths:
            with self.subTest(path):
                rows = convert_to_rows(ner.load_dataset(path))
                self.assertEqual(self.load_rows(rows), rows)
                if "zh" not in path.name:
                    with self.assert_rejected("--offsets inclusive "):
                        self.load_rows(convert_row_offsets(rows, "inclusive"))


class SpanShapes(unittest.TestCase):
    gold = (make_document_row(1, "Ana Paz left Lima", ("Ana Paz", "PER"), ("Lima", "LOC")),)

    def test_other_libraries_spans_are_read(self):
        for build_span in (
            lambda start, end, label: (start, end, label),
            lambda start, end, label: {
                "start": start,
                "end": end,
                "entity_group": label,
                "word": "##",
            },
            lambda start, end, label: {
                "start": max(0, start - 1),
                "end": end,
                "entity_group": label,
            },
            lambda start, end, label: SimpleNamespace(start_char=start, end_char=end, type=label),
            lambda start, end, label: SimpleNamespace(
                start_position=start, end_position=end, tag=label
            ),
            lambda start, end, label: {
                "char_start_index": start,
                "char_end_index": end,
                "label": label,
            },
        ):
            spans = [build_span(0, 7, "PER"), build_span(13, 17, "LOC")]
            self.assertEqual(ner.score(self.gold, [spans]).headline.f1, 1)
            self.assertIn("no mistake", str(ner.explain(self.gold, {"a": [spans]})))
            model = ner.load_model(SimpleNamespace(extract=lambda *_, spans=spans: [spans]))
            predicted_spans = model.extract([self.gold[0]["text"]], ["PER", "LOC"])
            self.assertEqual(ner.score(self.gold, predicted_spans).headline.f1, 1)

    @needs_modules("spacy")
    def test_spacy_entities_are_read_by_character_offsets(self):
        import spacy

        doc = spacy.blank("en")(self.gold[0]["text"])
        doc.ents = [doc.char_span(0, 7, "PER"), doc.char_span(13, 17, "LOC")]
        self.assertEqual(ner.score(self.gold, [doc.ents]).headline.f1, 1)

    def test_unknown_span_shape_raises(self):
        for span in (
            ("PER", 0, 1),
            (0, 7),
            "Ana Paz",
            {"begin": 0, "end": 7, "label": "PER"},
            {"start": 0, "end": 7, "category": "PER"},
            {"start": 0, "end": 7},
            {"start": 0, "end": 3, "entity": "B-PER", "index": 1},
        ):
            for call in (
                lambda spans: ner.score(self.gold, spans, invalid_spans="fp"),
                lambda spans: ner.compare(self.gold, {"a": spans}),
                lambda spans: ner.explain(self.gold, {"a": spans}),
            ):
                with (
                    self.subTest(span),
                    self.assertRaisesRegex(ner.InputError, "shape|aggregation"),
                ):
                    call([[span]])
        one_without_label = [[{"start": 0, "end": 7}, (13, 17, "LOC")]]
        self.assertEqual(ner.score(self.gold, one_without_label).counts.invalid_spans, 1)

    def test_a_system_with_none_of_the_golds_labels_raises(self):
        def uppercase_labels(row):
            return [(span["start"], span["end"], span["label"].upper()) for span in row["entities"]]

        spans = list(map(uppercase_labels, ROWS))
        with self.assertRaisesRegex(ner.InputError, "The spans have: PERSON, LOCATION"):
            ner.score(ROWS, spans)


class Labels(TempDirectoryTestCase):
    def test_misspelled_gold_label_receives_no_predicted_spans(self):
        for usual_label, typo_label, model_label in (
            ("PER", "Per", "person"),
            ("per", "PER", "person"),
            ("person", "PER", "PER"),
        ):
            rows = [
                make_document_row(
                    index, f"Mary took trip {index}", ("Mary", usual_label if index else typo_label)
                )
                for index in range(50)
            ]
            gold = ner.load_dataset(self.write_file("gold.jsonl", rows))
            self.assertRegex(
                gold.notes[0], f'"{usual_label}" .49. and "{typo_label}" .1. .*gold.jsonl:1'
            )
            fixed_label_model = SubstringModel(**{model_label: "Mary"})
            zero_shot_model = SubstringModel(person="Mary")
            fixed_label_model.labels = [model_label]
            models = [fixed_label_model]
            if model_label == "person":
                models.append(zero_shot_model)
            for model in models:
                self.assertEqual(evaluate(gold, [model]).scores["SubstringModel"].headline.f1, 0.98)
                loaded_model = ner.load_model(model)
                with warnings.catch_warnings(record=True, action="always") as caught:
                    spans = loaded_model.extract(["Mary"], gold.labels)[0]
                    self.assertEqual(spans[0].label, usual_label)
                self.assertIn(f"can't produce: {typo_label}", str(caught[0].message))

    def test_a_model_that_has_both_spellings_keeps_them(self):
        rows = [
            make_document_row(
                1, "Mary Anna Lima", ("Mary", "PER"), ("Anna", "PER"), ("Lima", "Per")
            )
        ]
        model = SubstringModel(PER="Mary", Per="Lima")
        model.labels = ["PER", "Per"]
        gold = ner.load_dataset(self.write_file("gold.jsonl", rows))
        self.assertEqual(evaluate(gold, [model]).scores["SubstringModel"].headline.precision, 1)

    def test_prodigy_binary_answers_are_rejected(self):
        row = {"text": "Mary left Lima", "answer": "accept", "_input_hash": 1}
        span = {"start": 0, "end": 4, "label": "PER"}
        for extra_fields in (
            {"spans": [span], "_view_id": "ner"},
            {"spans": [span | {"rank": 0, "score": 0.5}]},
            {"spans": [span | {"answer": "reject"}], "_view_id": "ner_manual"},
        ):
            self.assert_fails(
                "partial annotation",
                "data",
                "check",
                self.write_file("a.jsonl", [row | extra_fields]),
            )
        manual = row | {"spans": [span | {"source": "en_core_web_sm"}], "_view_id": "ner_manual"}
        self.assert_succeeds("data", "check", self.write_file("a.jsonl", [manual]))

    @needs_data
    def test_perfect_predictions_have_a_macro_f1_of_1(self):
        gold = ner.load_dataset("meddocan:test25")
        self.assertEqual(ner.score(gold, gold).macro().f1, 1)


class Tokens(TempDirectoryTestCase):
    def test_conversions_preserve_gold_tokens(self):
        text = "# text = The U.N. met.\nThe\tO\nU.N.\tB-ORG\nmet\tO\n.\tO\n\n"
        text += "In\tO\nSt.\tB-LOC\nIves\tI-LOC\n"
        expected = [["The", "U.N.", "met", "."], ["In", "St.", "Ives"]]
        for name in ("a.json", "a.jsonl", "a.conll"):
            self.assert_succeeds("data", "convert", self.write_file("gold.conll", text), name)
            tokens = [list(sentence.gold_tokens) for sentence in ner.load_dataset(name)]
            self.assertEqual(tokens, expected)
        self.assertIsNone(ner.load_dataset(self.write_file("raw.jsonl", ROWS))[0].gold_tokens)

    def test_prodigys_tokens_are_gold_tokens(self):
        tokens = [{"text": "U.N.", "start": 0, "end": 4}, {"text": "\n", "start": 4, "end": 5}]
        tokens.append({"text": "met", "start": 5, "end": 8})
        row = {"text": "U.N.\nmet", "tokens": tokens, "answer": "accept"}
        self.assertEqual(
            ner.load_dataset(self.write_file("a.jsonl", [row]))[0].gold_tokens, ("U.N.", "met")
        )

    @needs_modules("openai", "spacy")
    def test_llm_and_spacy_receive_gold_tokens_and_the_run_records_it(self):
        from tests import checkpoints
        from tests.chat import MockChatServer

        gold = self.write_file("gold.conll", "Lima/Rio O\nor O\nLima B-LOC\n's O\n")
        arguments = [
            "evaluate",
            "--dataset",
            gold,
            "--output",
            "out.json",
            "--warmups",
            0,
            "--models",
        ]
        for words, note, first_word, has_false_positives in (
            ("gold", "gold's tokens", "Lima/Rio", False),
            ("own", "raw text", "Lima", True),
        ):
            with MockChatServer() as server:
                models = [
                    "llm",
                    f"spacy:{checkpoints.build_spacy_pipeline()}",
                    "--self-hosted",
                    server.url,
                ]
                self.assertIn(
                    note,
                    self.assert_succeeds(*arguments, *models, "--words", words).unwrapped_output,
                )
            prompt_words = json.loads(server.requests[0]["messages"][1]["content"])["words"]
            self.assertEqual(prompt_words.split()[0], f"[0]{first_word}")
            for system in read_json("out.json")["systems"]:
                micro = system["score"]["micro"]
                self.assertEqual(
                    (system["words"], micro["tp"], bool(micro["fp"])),
                    (words, 1, has_false_positives),
                )


class AmbiguousPredictions(ScoringTestCase):
    def test_gold_beside_an_unreadable_prediction_is_not_scored(self):
        for build_row in (
            lambda row: row | {"llm_output": "[]"},
            lambda row: row | {"extracted": [{"text": "took", "label": "person"}]},
            lambda row: row | {"result": []},
            lambda row: build_tagged_row(row, ner_tags=TAGS, output="O O O O O O O"),
        ):
            rows = list(map(build_row, ROWS))
            with (
                self.subTest(rows[0]),
                self.assert_rejected("repeat the gold exactly.*--prediction-fields"),
            ):
                self.score_rows(rows)
        rows = [row | {"result": []} for row in ROWS]
        with self.assert_rejected("repeat the gold exactly"):
            ner.score(self.gold, rows)
        self.assertEqual(self.score_rows(rows, fields={"entities": "entities"}).headline.f1, 1)
        rows[0]["entities"] = []  # Now the field holds the system's spans, beside its raw reply.
        self.assertEqual(self.score_rows(rows).headline[:2], (1, 0.9))

    def test_ids_are_detected_under_any_key_but_row_indices_are_not_ids(self):
        gold = [row | {"entities": row["entities"][: index % 3]} for index, row in enumerate(ROWS)][
            ::-1
        ]
        self.gold = ner.load_dataset(self.write_file("gold.jsonl", gold))
        for name in ("idx", "key", "filename"):
            rows_with_ids = [
                {name: row["document_id"], "entities": row["entities"]} for row in gold
            ]
            rows_with_indices = [row | {name: number} for number, row in enumerate(rows_with_ids)]
            for rows in (rows_with_ids[3:] + rows_with_ids[:3], rows_with_indices):
                self.assertEqual(self.score_rows(rows).headline.f1, 1)
                self.assertEqual(ner.score(self.gold, rows).headline.f1, 1)

    def test_word_offsets_are_detected_and_read_with_their_flag(self):
        spans = [
            {"start": 0, "end": 1, "label": "person"},
            {"start": 5, "end": 6, "label": "location"},
        ]
        rows = [row | {"entities": spans} for row in ROWS]
        with self.assert_rejected("count the words.*--prediction-offsets words "):
            self.score_rows(rows)
        self.assertEqual(self.score_rows(rows, offsets="words").headline.f1, 1)
