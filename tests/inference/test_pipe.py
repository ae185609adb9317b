"""`Model.pipe`, the one loop that runs a model."""

import itertools
import random

import ner_demo as ner
from ner_demo.runs import Settings, evaluate
from tests.support import (
    SubstringModel,
    TempDirectoryTestCase,
    make_trip_rows,
    read_json_lines,
    to_span_keys,
)


class FailingModel(SubstringModel):
    def extract(self, texts, labels):
        if any("boom" in text for text in texts):
            raise RuntimeError("boom")
        return super().extract(texts, labels)


class ScoringModel:
    def extract(self, texts, labels):
        spans = [(0, 4, "person", 0.99), (20, 24, "location", 0.9)]
        names = ("start", "end", "label", "score")
        return [[dict(zip(names, span, strict=True)) for span in spans]] * len(texts)


class Pipe(TempDirectoryTestCase):
    def test_every_text_gets_its_own_prediction_in_order(self):
        generator = random.Random(14)
        words = ["Lima", "and", "boom", " ", "x" * 300]
        model = ner.load_model(FailingModel(location="Lima"))
        for size, count in itertools.product(("auto", 1, 3, 64), (0, 1, 40, 2500)):
            texts = [
                " ".join(generator.choices(words, [9, 30, 1, 3, 1], k=generator.randrange(6)))
                for _ in range(count)
            ]
            predictions = list(model.pipe(iter(texts), ["location"], batch_size=size))
            self.assertEqual(
                [
                    (prediction.text, prediction.status, len(prediction.entities))
                    for prediction in predictions
                ],
                [(t, "error", 0) if "boom" in t else (t, "ok", t.count("Lima")) for t in texts],
            )
            self.assertLessEqual(
                {prediction.error for prediction in predictions}, {None, "RuntimeError: boom"}
            )

    def test_an_endless_stream_is_read_only_as_far_as_is_needed(self):
        for size, max_buffered_count in (("auto", 2048), (1, 1)):
            numbers = itertools.count()
            texts = (f"Lima {number}" for number in numbers)
            stream = ner.load_model("rules").pipe(texts, batch_size=size)
            self.assertEqual(repr(numbers), "count(0)")
            for index, prediction in enumerate(itertools.islice(stream, 5000)):
                self.assertEqual(prediction.text, f"Lima {index}")
            self.assertLess(next(numbers), 5000 + max_buffered_count)

    def test_a_document_gives_its_id_and_the_predictions_can_be_scored(self):
        gold = ner.load_dataset(self.write_file("gold.jsonl", make_trip_rows(5)))
        predictions = list(ner.load_model("rules").pipe(gold, ["person", "location"]))
        self.assertEqual([prediction.document_id for prediction in predictions], list("01234"))
        self.assertEqual(ner.score(gold, predictions[::-1]).headline.f1, 1)

    def test_an_invalid_argument_raises_before_iteration(self):
        model = ner.load_model("rules")
        for arguments, options in ((["Lima"], {}), ([["Lima"]], {"batch_size": 0})):
            with self.assertRaises(ner.InputError):
                model.pipe(*arguments, **options)

    def test_a_label_that_was_not_asked_for_is_dropped_by_every_interface(self):
        self.write_file(
            "chatty.py",
            "from tests.support import SubstringModel\nmodel = SubstringModel(city='Lima', "
            "pet='Rex')",
        )
        self.write_file("texts.txt", "Rex of Lima\n")
        job = ["--model", "python:chatty.model", "--labels", "city", "--output", "out.jsonl"]
        self.assert_succeeds("extract", "texts.txt", *job)
        (written,) = read_json_lines("out.jsonl")
        model = ner.load_model("python:chatty.model")
        (piped,) = model.pipe(["Rex of Lima"], ["city"])
        self.assertEqual([span["label"] for span in written["entities"]], ["city"])
        self.assertEqual(to_span_keys([piped.entities]), [[(7, 11, "city")]])
        self.assertEqual(model.extract(["Rex of Lima"], ["city"]), [list(piped.entities)])


class LoadedModels(TempDirectoryTestCase):
    def setUp(self):
        super().setUp()
        self.gold = ner.load_dataset(self.write_file("gold.jsonl", make_trip_rows(1)))
        self.model = ner.load_model(ScoringModel())

    def compute_recall(self, **settings):
        result = evaluate(self.gold, [self.model], settings=Settings(**settings))
        return result.to_dict()["systems"][0]["score"]["micro"]["recall"]

    def test_a_threshold_is_applied_and_leaves_the_model_as_it_was(self):
        self.assertEqual([self.compute_recall(threshold=0.95), self.compute_recall()], [0.5, 1])

    def test_a_threshold_for_one_label_may_use_its_alias(self):
        self.assertEqual(
            [self.compute_recall(threshold={name: 0.95}) for name in ("LOC", "PER")], [0.5, 1]
        )

    def test_a_setting_that_needs_another_load_is_refused(self):
        with self.assertRaisesRegex(ner.InputError, "nested setting can't change.*load_model"):
            self.compute_recall(nested=True)
