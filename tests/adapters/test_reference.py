"""The scores of real models, compared with standard reference implementations."""

import itertools
import random
import re
import warnings
from operator import itemgetter
from unittest import mock

import ner_demo as ner
from ner_demo.models import PINS, Pin
from ner_demo.runs import Execution, Scoring, Settings, evaluate
from ner_demo.text.tokens import compute_token_spans, get_document_tokens
from tests import checkpoints
from tests.support import (
    TempDirectoryTestCase,
    needs_data,
    needs_models,
    needs_modules,
    to_span_keys,
)

WNUT_LABEL_MAP = {"person": "PER", "location": "LOC", "corporation": "ORG"}


def evaluate_f1(gold, model, label_map=None, **settings):
    result = evaluate(
        gold,
        [model],
        scoring=Scoring(label_map=label_map or {}),
        settings=Settings(**settings),
        execution=Execution("auto"),
    )
    return result.scores[model].headline.f1


def compute_reference_f1(gold, directory, map_label=str):
    """Return seqeval's F1 of first-subword argmax tags, as in Hugging Face's example script."""
    import torch
    import transformers
    from seqeval.metrics import f1_score

    model = transformers.AutoModelForTokenClassification.from_pretrained(directory).eval()
    tokenizer_options = {"add_prefix_space": True} if model.config.model_type == "roberta" else {}
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory, **tokenizer_options)
    gold_sequences = []
    predicted_sequences = []
    for document in gold:
        inputs = tokenizer(
            list(get_document_tokens(document)), is_split_into_words=True, return_tensors="pt"
        )
        with torch.no_grad():
            classes = model(**inputs).logits[0].argmax(-1).tolist()
        tags = checkpoints.encode_gold_tags(document, map_label)
        word_ids = inputs.word_ids()
        first_indices = [
            index
            for index, word_id in enumerate(word_ids)
            if word_id is not None and word_id != word_ids[index - 1]
        ]
        gold_sequences.append([tags[word_ids[index]] for index in first_indices])
        predicted_sequences.append(
            [model.config.id2label[classes[index]] for index in first_indices]
        )
    return f1_score(gold_sequences, predicted_sequences)


@needs_data
@needs_models("transformers", "seqeval")
class TokenClassifierTests(TempDirectoryTestCase):
    def test_gold_tokens_give_the_reference_f1_with_each_tokenizer_type(self):
        # The Universal NER sets have natural spacing, and the German one has contractions too.
        names = ("wikigold", "wnut17", "uner-en-ewt", "uner-de-pud")
        for family, name in itertools.product(("bert", "roberta", "xlm"), names):
            with self.subTest(family=family, dataset=name):
                gold = ner.load_dataset(name).select(sample=400)
                directory = checkpoints.build_tagger(family)
                label_map = WNUT_LABEL_MAP if name == "wnut17" else {}
                expected = compute_reference_f1(
                    gold, directory, lambda label, label_map=label_map: label_map.get(label, label)
                )
                inverse_map = {target: source for source, target in label_map.items()}
                actual = evaluate_f1(gold, f"hf:{directory}", inverse_map)
                self.assertGreater(expected, 0.005)
                self.assertAlmostEqual(actual, expected, places=9)

    def test_published_model_gets_its_reference_f1_and_less_on_raw_text(self):
        gold = ner.load_dataset("wikigold").select(sample=400)
        name = "dslim/distilbert-NER"
        expected = compute_reference_f1(gold, checkpoints.locate_cached_checkpoint(name))
        self.assertEqual(round(expected, 3), 0.745)
        self.assertAlmostEqual(evaluate_f1(gold, f"hf:{name}"), expected, places=9)
        self.assertLess(evaluate_f1(gold, f"hf:{name}", words="own"), expected - 0.01)

    @needs_modules("onnx", "onnxruntime", "gliner")
    def test_onnx_package_matches_pytorch_under_each_setting(self):
        gold = ner.load_dataset("wikigold").select(sample=60)
        package = checkpoints.build_onnx_packages("classifier") / "fp32"
        for settings in ({}, {"decode": "viterbi"}, {"words": "own"}):
            self.assertEqual(
                evaluate_f1(gold, f"onnx:{package}", **settings),
                evaluate_f1(gold, "hf:dslim/distilbert-NER", **settings),
            )

    def test_raw_text_spans_match_the_transformers_pipeline(self):
        import transformers

        texts = [document.text for document in ner.load_dataset("wikigold").select(sample=60)]
        texts += ["They paid £5 for Ascot°Park, or 3½ Euros at Café Müller."]
        directory = checkpoints.locate_cached_checkpoint("dslim/distilbert-NER")
        pipeline = transformers.pipeline("ner", str(directory), aggregation_strategy="first")
        get_key = itemgetter("start", "end", "entity_group")
        expected = [list(map(get_key, entities)) for entities in pipeline(texts)]
        self.assertEqual(to_span_keys(ner.load_model(f"hf:{directory}").extract(texts)), expected)

    def test_raw_text_and_pretokenized_input_give_the_same_spans(self):
        documents = []
        for sentence in ner.load_dataset("wikigold")[:300]:
            if len(sentence.text) > 30:
                words = [token for token in get_document_tokens(sentence) if token.isalpha()]
                documents.append(ner.from_tags([words], [["O"] * len(words)])[0])
        model = ner.load_model(f"hf:{checkpoints.build_tagger('xlm')}")
        spans_by_text = model.extract(documents)
        self.assertGreater(sum(map(len, spans_by_text)), 100)
        self.assertEqual(
            to_span_keys(model.extract([document.text for document in documents])),
            to_span_keys(spans_by_text),
        )

    def test_windowed_spans_align_with_gold_tokens(self):
        sentences = ner.load_dataset("wikigold")[:60]
        tokens = [token for document in sentences for token in get_document_tokens(document)]
        (document,) = ner.from_tags([tokens], [["O"] * len(tokens)])
        (spans,) = ner.load_model("hf:dslim/distilbert-NER", windows=True).extract([document])
        self.assertGreater(spans[-1].end, len(document.text) - 300)
        for span in spans:
            self.assertIn(f" {span.text} ", f" {document.text} "[span.start : span.end + 2])


@needs_modules("numpy")
class ViterbiTests(TempDirectoryTestCase):
    def test_result_matches_exhaustive_search_of_well_formed_sequences(self):
        import numpy as np

        from ner_demo.adapters.classifier.tagging import TagDecoder
        from ner_demo.text.tags import TagSet

        def is_well_formed(tags, roles):
            sequence = " ".join(tags) + " "
            entity_pattern = {
                "BI": r"B-(\w) (I-\2 )*",
                "BIES": r"S-\w |B-(\w) (I-\2 )*E-\2 ",
                "BILU": r"U-\w |B-(\w) (I-\2 )*L-\2 ",
                "IE": r"E-\w |I-(\w) (I-\2 )*E-\2 ",
                "I": r"I-\w ",
            }[roles]
            return re.fullmatch(f"(O |{entity_pattern})*", sequence)

        generator = random.Random(0)
        for roles in ("BI", "BIES", "BILU", "IE", "I") * 12:
            tags = ["O", *(f"{role}-{label}" for label in "XY" for role in roles)]
            length = generator.randint(1, 4)
            samples = [generator.gauss(0, 1) for _ in range(length * len(tags))]
            logits = np.array(samples).reshape(length, len(tags))
            path_scores = {}
            for path in itertools.product(range(len(tags)), repeat=length):
                if is_well_formed([tags[index] for index in path], roles):
                    path_scores[path] = logits[range(length), path].sum()
            expected = max(path_scores, key=path_scores.get)
            decoder = TagDecoder(tags, TagSet(tags), ["X", "Y"])
            text_indices = np.repeat([0, 2], length)  # The batch has the same text twice.
            actual = decoder.decode_constrained(text_indices, np.concatenate([logits, logits]))
            self.assertEqual(actual.tolist(), 2 * list(expected))

    @needs_models("transformers")
    def test_decode_setting_overrides_the_pin(self):
        checkpoints.save_constant_tagger(["O", "B-city", "I-city", "E-city", "S-city"], "B-city")
        for name, settings, expected in (
            ("hf:tagger", {}, ["a", "b"]),  # B B
            ("hf:tagger", {"decode": "viterbi"}, ["a b"]),  # B E
            ("encoder", {}, ["a b"]),
            ("encoder", {"decode": "argmax"}, ["a", "b"]),
        ):
            with mock.patch.dict(PINS, encoder=Pin("hf", "tagger", decode="viterbi")):
                (spans,) = ner.load_model(name, **settings).extract(["a b"])
            self.assertEqual([span.text for span in spans], expected)


@needs_data
@needs_models("gliner", "accelerate")
class GlinerTests(TempDirectoryTestCase):
    def test_gold_tokens_give_the_librarys_f1(self):
        from gliner import GLiNER

        name = checkpoints.resolve_model_name("gliner")
        threshold = 0.06
        library_model = GLiNER.from_pretrained(name.partition(":")[2], local_files_only=True)
        for dataset in ("wikigold", "uner-en-ewt"):
            gold = ner.load_dataset(dataset).select(sample=300)
            rows = []
            for document in gold:
                entities = [
                    [start, stop - 1, gold.labels[label]]
                    for start, stop, label in compute_token_spans(document)
                ]
                rows.append(
                    {"tokenized_text": list(get_document_tokens(document)), "ner": entities}
                )
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                _, expected = library_model.evaluate(
                    rows, True, threshold=threshold, entity_types=list(gold.labels.values())
                )
            self.assertGreater(expected, 0.005)
            self.assertAlmostEqual(evaluate_f1(gold, name, threshold=threshold), expected, places=6)
            self.assertNotAlmostEqual(
                evaluate_f1(gold, name, threshold=threshold, words="own"), expected, places=6
            )
