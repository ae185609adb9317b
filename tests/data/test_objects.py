"""Datasets, predictions and models that are already in memory, through their real libraries."""

import pickle
import random
from types import SimpleNamespace

import ner_demo as ner
from ner_demo.data.convert import save_dataset
from tests import checkpoints
from tests.support import TempDirectoryTestCase, needs_models, needs_modules, to_span_keys

from .files import (
    CONTENT,
    RECORDS,
    TAGS,
    TOKENS,
    FileTestCase,
    list_texts_and_spans,
    to_json_lines,
    to_span_dicts,
)

CLASS_NAMES = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
CLASS_INDICES = [list(map(CLASS_NAMES.index, tags)) for tags in TAGS]
IGNORE_INDEX = -100


def decode_tags(class_indices, labels):
    """Return the tags of each row of `class_indices`, except where `labels` is `IGNORE_INDEX`."""
    tags = []
    for row, label_row in zip(class_indices, labels, strict=True):
        tags.append([CLASS_NAMES[index] for index in row[label_row != IGNORE_INDEX]])
    return tags


@needs_modules("datasets")
class HuggingFaceTest(FileTestCase):
    def make_dataset(self):
        import datasets

        datasets.disable_progress_bars()
        dataset = datasets.Dataset.from_dict(
            {"tokens": TOKENS, "ner_tags": CLASS_INDICES, "source": list("abc")}
        )
        return dataset.cast_column(
            "ner_tags", datasets.Sequence(datasets.ClassLabel(names=CLASS_NAMES))
        )

    def test_a_dataset_loads_from_memory_and_from_disk(self):
        dataset = self.make_dataset()
        dataset.save_to_disk(self.temp_directory / "saved", num_shards=2)
        in_memory_variants = dataset, dataset.with_format("numpy"), dataset.to_iterable_dataset()
        for source in (*in_memory_variants, self.temp_directory / "saved"):
            loaded = ner.load_dataset(source)
            self.assertEqual(
                (list_texts_and_spans(loaded), loaded[2].meta), (CONTENT, {"source": "c"})
            )
        self.assertEqual(
            list_texts_and_spans(ner.load_dataset(dataset.select([2, 0]))), [CONTENT[2], CONTENT[0]]
        )

    def test_a_dataset_dict_with_several_splits_is_rejected(self):
        import datasets

        splits = datasets.DatasetDict(train=self.make_dataset(), test=self.make_dataset())
        splits.save_to_disk(self.temp_directory / "all")
        for source in (splits, self.temp_directory / "all"):
            with self.assert_input_error("the splits train, test"):
                ner.load_dataset(source)
        self.assertEqual(
            list_texts_and_spans(ner.load_dataset(self.temp_directory / "all/test")), CONTENT
        )

    def test_written_parquet_keeps_its_class_names_in_datasets(self):
        import datasets

        gold = ner.load_dataset(self.make_dataset())
        path = self.temp_directory / "a.parquet"
        save_dataset(gold, path)
        loaded = datasets.Dataset.from_parquet(str(path), cache_dir=self.temp_directory)
        names = loaded.features["ner_tags"].feature.names
        tags = []
        for class_indices in loaded["ner_tags"]:
            tags.append([names[index] for index in class_indices])
        self.assertEqual(tags, TAGS)
        self.assertEqual(list(ner.load_dataset(path)), list(gold))


@needs_modules("spacy")
class SpacyTest(FileTestCase):
    def make_docs(self):
        import spacy

        vocab = spacy.blank("en").vocab
        return [
            spacy.tokens.Doc(vocab, words, [True] * (len(words) - 1) + [False], ents=tags)
            for words, tags in zip(TOKENS, TAGS, strict=True)
        ]

    def test_docs_a_docbin_and_a_docbin_file_load_identically(self):
        from spacy.tokens import DocBin

        docs = self.make_docs()
        path = self.temp_directory / "a.spacy"
        DocBin(docs=docs).to_disk(path)
        for source in (docs, iter(docs), DocBin(docs=docs), path):
            gold = ner.load_dataset(source)
            self.assertEqual(
                (list_texts_and_spans(gold), [document.gold_tokens for document in gold]),
                (CONTENT, TOKENS),
            )
        for predictions in (docs, [doc.ents for doc in docs], ner.load_predictions(path, gold)):
            self.assertEqual(ner.score(gold, predictions).headline.f1, 1)

    def test_a_written_docbin_loads_in_spacy_with_any_whitespace_and_nesting(self):
        import spacy

        text = "  FC Köln\n\nwon  "
        for spans in ([(2, 9, "ORG")], [(2, 9, "ORG"), (5, 9, "LOC")]):
            row = {"id": "x", "text": text, "entities": to_span_dicts(spans), "tags": ["a"]}
            gold = self.load_from_content(to_json_lines([row]))
            path = self.temp_directory / "a.spacy"
            save_dataset(gold, path)
            (doc,) = spacy.tokens.DocBin().from_disk(path).get_docs(spacy.blank("de").vocab)
            spacy_spans = doc.ents or doc.spans["sc"]
            span_keys = [(span.start_char, span.end_char, span.label_) for span in spacy_spans]
            self.assertEqual((doc.text, span_keys), (text, spans))
            (reloaded,) = ner.load_dataset(path)
            self.assertEqual(
                (reloaded.document_id, reloaded.entities, reloaded.meta),
                ("x", gold[0].entities, {"tags": ["a"]}),
            )

    def test_a_custom_span_group_is_selected_with_fields(self):
        docs = self.make_docs()
        for doc in docs:
            doc.spans["mine"] = list(doc.ents)
            doc.ents = []
        with self.assert_input_error("'mine'", "--fields entities=NAME"):
            ner.load_dataset(docs)
        self.assertEqual(
            list_texts_and_spans(ner.load_dataset(docs, fields={"entities": "mine"})), CONTENT
        )

    def test_a_loaded_pipeline_is_a_model(self):
        import spacy

        model = ner.load_model(spacy.load(checkpoints.build_spacy_pipeline()))
        predicted_spans = model.extract(["Mary saw Lima."], ["person", "location"])
        self.assertEqual(to_span_keys(predicted_spans), [[(0, 4, "person"), (9, 13, "location")]])


class OtherObjectsTest(FileTestCase):
    def test_a_list_of_rows_or_of_documents_loads(self):
        self.assertEqual(list_texts_and_spans(ner.load_dataset(RECORDS)), CONTENT)
        gold = ner.from_tags(TOKENS, TAGS)
        self.assertEqual(list(ner.load_dataset(list(gold))), list(gold))
        with self.assert_input_error("can't be read"):
            ner.load_dataset({"text": "a"})

    def test_flair_sentences_and_stanza_documents_are_scored(self):
        flair = SimpleNamespace(start_position=0, end_position=4, tag="LOC", text="Lima", score=0.9)
        stanza = SimpleNamespace(start_char=0, end_char=4, type="LOC", text="Lima")
        gold = ner.from_tags([["Lima"]], [["B-LOC"]])
        for prediction in (
            SimpleNamespace(get_spans={"ner": [flair]}.get),
            SimpleNamespace(ents=[stanza]),
        ):
            self.assertEqual(ner.score(gold, [prediction]).headline.f1, 1)

    def test_notebook_html_highlights_spans_and_escapes_text(self):
        spans = ner.Span(4, 11, "FC Köln", "<ORG>"), ner.Span(7, 11, "Köln", "LOC")
        html = ner.Document("1", "<b> FC Köln", spans)._repr_html_()
        self.assertNotIn("<b>", html)
        self.assertRegex(
            html, "&lt;b&gt; <mark[^>]*>FC </mark><mark[^>]*><mark[^>]*>Köln.*LOC.*&lt;ORG"
        )

    @needs_modules("pandas")
    def test_results_convert_to_data_frames(self):
        gold = ner.from_tags(TOKENS, TAGS)
        self.assertEqual(list(ner.load_dataset(gold.to_pandas())), list(gold))
        table = ner.score(gold, gold).to_pandas().set_index("label")
        self.assertEqual((table.loc["LOC", "support"], table.loc["(micro)", "f1"]), (3, 1))
        systems = {"none": [[], [], []], "all": gold}
        ranking = ner.compare(gold, systems).to_pandas()
        self.assertEqual((list(ranking.system), ranking.behind_best[1]), (["all", "none"], 1))
        self.assertEqual(list(ner.explain(gold, systems).to_pandas().kind), ["missed"] * 4)
        with self.assert_input_error("load_predictions"):
            ner.score(gold, gold.to_pandas())
        self.assertEqual(
            ner.score(gold, ner.load_predictions(gold.to_pandas(), gold)).headline.f1, 1
        )


class TrainerMetricsTest(TempDirectoryTestCase):
    @needs_modules("seqeval", "torch")
    def test_every_input_type_matches_seqeval(self):
        import numpy as np
        import torch
        from seqeval.metrics import f1_score, precision_score

        generator = random.Random(0)
        labels = np.array([generator.choices([IGNORE_INDEX, *range(5)], k=12) for _ in range(40)])
        logits = np.random.default_rng(0).normal(size=(40, 12, 5)) + 2 * np.eye(5)[labels.clip(0)]
        gold_tags = decode_tags(labels, labels)
        predicted_tags = decode_tags(logits.argmax(2), labels)
        metrics = pickle.loads(pickle.dumps(ner.compute_metrics(CLASS_NAMES)))
        for eval_prediction in (
            (logits, labels),
            (logits.argmax(2), labels),
            (torch.tensor(logits), torch.tensor(labels)),
            ((logits, logits), labels),
            (logits.tolist(), labels.tolist()),
            (np.split(logits, 4), np.split(labels, 4)),
        ):
            result = metrics(eval_prediction)
            self.assertEqual(list(result), ["precision", "recall", "f1"])
            self.assertAlmostEqual(result["f1"], f1_score(gold_tags, predicted_tags))
            self.assertAlmostEqual(result["precision"], precision_score(gold_tags, predicted_tags))
        self.assertEqual(metrics((logits[:9], labels[:9]), compute_result=False), {})
        self.assertEqual(metrics((logits[9:], labels[9:])), result)
        with self.assertRaisesRegex(ner.InputError, "4 class names"):
            ner.compute_metrics(CLASS_NAMES[:4])((logits, labels))

    def test_per_label_metrics_and_class_name_validation(self):
        metrics = ner.compute_metrics(dict(enumerate(CLASS_NAMES)), per_label=True)
        result = metrics(([[1, 2, 0, 0]], [[1, 2, IGNORE_INDEX, 3]]))
        self.assertEqual((result["PER_f1"], result["LOC_recall"], result["recall"]), (1, 0, 0.5))
        for names in (["LABEL_0", "LABEL_1"], "O B-PER", 5):
            self.assertRaisesRegex(ner.InputError, "tag of each class", ner.compute_metrics, names)

    @needs_modules("transformers", "accelerate")
    def test_a_trainer_selects_its_best_model_by_f1(self):
        import transformers

        transformers.set_seed(0)
        model_size = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
        config = transformers.BertConfig(
            vocab_size=9, intermediate_size=16, num_labels=5, **model_size
        )
        rows = [
            {"input_ids": [8, *ids], "labels": [IGNORE_INDEX, *ids]}
            for ids in ([1, 2, 0], [0, 3, 4])
        ]
        for extra_arguments in (
            {},
            {"batch_eval_metrics": True},
            {"eval_do_concat_batches": False},
        ):
            arguments = transformers.TrainingArguments(
                "out",
                max_steps=20,
                learning_rate=0.05,
                eval_strategy="steps",
                eval_steps=10,
                save_steps=10,
                load_best_model_at_end=True,
                metric_for_best_model="f1",
                per_device_eval_batch_size=1,
                use_cpu=True,
                disable_tqdm=True,
                **extra_arguments,
            )
            model = transformers.BertForTokenClassification(config)
            trainer = transformers.Trainer(
                model,
                arguments,
                train_dataset=rows,
                eval_dataset=rows,
                compute_metrics=ner.compute_metrics(CLASS_NAMES),
            )
            trainer.remove_callback(transformers.PrinterCallback)
            initial_f1 = trainer.evaluate()["eval_f1"]
            trainer.train()
            self.assertLess(initial_f1, trainer.evaluate()["eval_f1"])
            self.assertEqual(trainer.state.best_metric, 1)

    @needs_models("transformers")
    def test_a_loaded_pipeline_is_a_model_and_is_not_modified(self):
        import transformers

        name = "dslim/distilbert-NER"
        texts = ["Ana Paz left Lima for the Red Cross."]
        pipeline = transformers.pipeline(
            "ner", str(checkpoints.locate_cached_checkpoint(name)), aggregation_strategy="first"
        )
        original_output = pipeline(texts)
        predicted_spans = ner.load_model(pipeline).extract(texts)
        self.assertEqual(predicted_spans, ner.load_model(f"hf:{name}").extract(texts))
        gold = [{"text": texts[0], "entities": predicted_spans[0]}]
        self.assertEqual(
            (pipeline(texts), ner.score(gold, original_output).headline.f1), (original_output, 1)
        )
        self.assertTrue(all(parameter.requires_grad for parameter in pipeline.model.parameters()))
        self.assertRaisesRegex(
            ner.InputError, "transformers.pipeline", ner.load_model, pipeline.model
        )
