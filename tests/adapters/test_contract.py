"""The contract that every adapter must satisfy."""

import contextlib
import io
import unittest
import warnings

import ner_demo as ner
from ner_demo.core.candidates import split_by_threshold
from tests import checkpoints
from tests.chat import MockChatServer
from tests.support import SubstringModel, needs_models, needs_modules, to_span_keys

TEXTS = ["Mary took trip 3 to Lima .", "Lima or Lima", "🙂 Mary\r\nsaw Lima, on 3 May 2020", "no"]


class ContractTests:
    labels = ("person", "location")

    @classmethod
    def setUpClass(cls):
        cls.enterClassContext(contextlib.redirect_stdout(io.StringIO()))
        cls.enterClassContext(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        cls.model = cls.load_model()

    def extract_spans(self, texts, model=None, **options):
        return (model or self.model).extract(texts, self.labels, **options)

    def test_spans_are_sorted_slices_of_the_text_with_the_requested_labels(self):
        spans_by_text = self.extract_spans(TEXTS)
        self.assertTrue(any(spans_by_text))
        for text, spans in zip(TEXTS, spans_by_text, strict=True):
            self.assertEqual(spans, sorted(spans, key=lambda span: span[:2]))
            for span in spans:
                self.assertEqual(span.text, text[span.start : span.end])
                self.assertEqual(span.text, span.text.strip())
                self.assertIn(span.label, self.labels)

    def test_blank_texts_get_empty_results_at_their_indices(self):
        actual = self.extract_spans(["", " \n", "\ufeff", TEXTS[2]])
        self.assertEqual(
            to_span_keys(actual), [[], [], [], *to_span_keys(self.extract_spans(TEXTS[2:3]))]
        )

    def test_spans_do_not_depend_on_batch_size(self):
        batched = self.extract_spans(TEXTS)
        unbatched = self.extract_spans(TEXTS, batch_size=1)
        self.assertEqual(to_span_keys(batched), to_span_keys(unbatched))

    def test_invisible_characters_do_not_shift_spans(self):
        def extract_mentions(text):
            (spans,) = self.extract_spans([text])
            return [(span.text.replace("\u200b", "").split(), span.label) for span in spans]

        text_with_invisibles = "\ufeff" + TEXTS[2].replace("saw ", "saw \u200b")
        self.assertEqual(extract_mentions(text_with_invisibles), extract_mentions(TEXTS[2]))

    def test_repeated_mention_gives_two_spans(self):
        actual = self.extract_spans(["Lima or Lima"])
        self.assertEqual(to_span_keys(actual), [[(0, 4, "location"), (8, 12, "location")]])

    def test_long_text_is_never_truncated_and_succeeds_with_windows(self):
        text = "Mary took trip 3 to Lima . " * 120 + "On 3 May 2020 Mary took a trip to Lima ."
        try:
            results = self.extract_spans([text])
        except ner.ExtractionError as error:
            self.assertRegex(str(error), r"takes [\d,]+ .* limit is [\d,]+.*windows=True")
            results = []
        (windowed_spans,) = self.extract_spans([text], self.model.with_settings(windows=True))
        for spans in [*results, windowed_spans]:
            self.assertGreater(max(span.end for span in spans), len(text) - 60)
            self.assertEqual(len(set(to_span_keys([spans])[0])), len(spans))
            self.assertTrue(all(span.text == text[span.start : span.end] for span in spans))

    def test_saved_candidates_reproduce_the_prediction_at_any_threshold(self):
        (prediction,) = self.model.pipe(TEXTS[2:3], self.labels)
        for threshold in (0.05, 0.3, 0.52, 0.9):
            actual = split_by_threshold([*prediction.entities, *prediction.candidates], threshold)[
                0
            ]
            expected = self.extract_spans(TEXTS[2:3], self.model.with_settings(threshold=threshold))
            self.assertEqual(to_span_keys([actual]), to_span_keys(expected))


def define_case(name, skip_decorator, loader, is_trained=True, is_batch_invariant=True, **fields):
    """Add the test class `{name}ContractTests` to this module.

    Args:
        name: The prefix of the class name.
        skip_decorator: Skips the class if a dependency is missing.
        loader: Takes the test class, and returns the model.
        is_trained: Whether the model labels "Lima" as a location.
        is_batch_invariant: False if its spans depend on the batch, as with dynamic INT8.
        **fields: Class attributes to override.
    """
    members = {"load_model": classmethod(loader), "__module__": __name__, **fields}
    if not is_trained:
        members[ContractTests.test_repeated_mention_gives_two_spans.__name__] = None
    if not is_batch_invariant:
        members[ContractTests.test_spans_do_not_depend_on_batch_size.__name__] = None
    class_name = f"{name}ContractTests"
    test_class = type(class_name, (ContractTests, unittest.TestCase), members)
    globals()[class_name] = skip_decorator(test_class)


def create_loader(name):
    """Return a loader for `name`: a model name, or a function that builds a model and names it."""
    return lambda cls: ner.load_model(name() if callable(name) else name)


def create_llm_loader(name):
    return lambda cls: ner.load_model(
        name, self_hosted=cls.enterClassContext(MockChatServer()).url, context_size=4096
    )


def create_onnx_loader(architecture, precision):
    return create_loader(
        lambda: f"onnx:{checkpoints.build_onnx_packages(architecture) / precision}"
    )


_NEEDS_PATTERNS = needs_modules("phonenumbers", "stdnum", "detect_secrets")
_NEEDS_GLINER = needs_models("gliner", "accelerate")
_NEEDS_ONNX = needs_models("gliner", "accelerate", "onnx")

define_case("Rules", needs_modules(), create_loader("rules"))
define_case(
    "Python",
    needs_modules(),
    lambda cls: ner.load_model(SubstringModel(location="Lima", person="Mary")),
)
define_case(
    "Patterns", _NEEDS_PATTERNS, create_loader("patterns"), labels=["date"], is_trained=False
)
define_case("Union", _NEEDS_PATTERNS, create_loader("rules+patterns"), labels=["location", "date"])
define_case("OpenAi", needs_modules("openai"), create_llm_loader("llm"))
define_case("LiteLlm", needs_modules("litellm"), create_llm_loader("llm:hosted_vllm/small"))
define_case(
    "Spacy",
    needs_modules("spacy"),
    create_loader(lambda: f"spacy:{checkpoints.build_spacy_pipeline()}"),
)
define_case(
    "Presidio",
    needs_models("presidio_analyzer", "en_core_web_sm"),
    create_loader("presidio:en_core_web_sm"),
    is_trained=False,
)
define_case("Encoder", needs_models("transformers"), create_loader("encoder"))
define_case(
    "Gliner", _NEEDS_GLINER, create_loader(lambda: checkpoints.resolve_model_name("gliner"))
)
define_case(
    "GlinerBi",
    _NEEDS_GLINER,
    create_loader(lambda: checkpoints.resolve_model_name("bi")),
    is_trained=False,
)
define_case(
    "GlinerToken",
    _NEEDS_GLINER,
    create_loader(lambda: f"gliner:{checkpoints.build_untrained_gliner('token')}"),
    is_trained=False,
)
define_case(
    "GlinerStreaming",
    _NEEDS_GLINER,
    create_loader(lambda: f"gliner:{checkpoints.build_streaming_gliner()}"),
    is_trained=False,
)
define_case(
    "Gliner2Span",
    needs_models("gliner2"),
    create_loader(lambda: f"gliner2:{checkpoints.build_gliner2('span')}"),
    is_trained=False,
)
define_case(
    "Gliner2Boundary",
    needs_models("gliner2"),
    create_loader(lambda: f"gliner2:{checkpoints.build_gliner2('boundary')}"),
    is_trained=False,
)
define_case("OnnxClassifier", _NEEDS_ONNX, create_onnx_loader("classifier", "fp32"))
define_case("OnnxGliner", _NEEDS_ONNX, create_onnx_loader("gliner", "fp32"))
define_case(
    "OnnxGlinerInt8", _NEEDS_ONNX, create_onnx_loader("gliner", "int8"), is_batch_invariant=False
)
