"""Library patches are verified when a model loads."""

from unittest import mock

import ner_demo as ner
from ner_demo.adapters import patches
from tests import checkpoints
from tests.support import TempDirectoryTestCase, make_trip_rows, needs_models, to_span_keys

TEXTS = [row["text"] for row in make_trip_rows(4)]
LABELS = ["person", "location"]


def get_linear_layers(model):
    return [layer for layer in model.modules() if type(layer).__name__ == "Linear"]


def patch_with_wrong_output(model):
    for layer in get_linear_layers(model):
        yield layer, "forward", lambda inputs, layer=layer: type(layer).forward(layer, inputs) * 2


def patch_missing_method(model):
    yield get_linear_layers(model)[0], "forward", lambda inputs: inputs * 0
    yield model, "a_renamed_method", print


def get_trained_model_names():
    return [checkpoints.resolve_model_name("gliner"), f"hf:{checkpoints.build_tagger('bert')}"]


def extract_spans(name, **settings):
    return to_span_keys(ner.load_model(name, **settings).extract(TEXTS, LABELS))


@needs_models("gliner", "transformers")
class PatchTests(TempDirectoryTestCase):
    def test_all_patches_pass_verification_and_change_no_span(self):
        gliner_directories = [
            checkpoints.build_untrained_gliner("bi"),
            checkpoints.build_untrained_gliner("token"),
            checkpoints.build_deberta_gliner(),
            checkpoints.build_streaming_gliner(),
        ]
        names = [
            *get_trained_model_names(),
            *(f"gliner:{directory}" for directory in gliner_directories),
            f"gliner2:{checkpoints.build_gliner2('span')}",
            "encoder",
        ]
        for name in names:
            with self.subTest(name), self.assertNoLogs("ner_demo", "WARNING"):
                self.assertEqual(extract_spans(name), extract_spans(name, optimize=False))

    def test_patch_that_raises_or_changes_output_is_reverted_with_a_warning(self):
        for name in get_trained_model_names():
            expected = extract_spans(name, optimize=False)
            self.assertTrue(any(expected))
            for patch, cause in (
                (patch_with_wrong_output, "its results differ"),
                (patch_missing_method, "a_renamed_method"),
            ):
                with mock.patch.dict(patches.INFERENCE_PATCHES, {"bad": patch}, clear=True):
                    with self.assertLogs("ner_demo", "WARNING") as logs:
                        self.assertEqual(extract_spans(name), expected)
                    self.assertRegex(logs.output[0], f"bad: .*{cause}.*Using the plain one")

    def test_optimize_false_disables_patches(self):
        for name in get_trained_model_names():
            patch = mock.Mock(return_value=[])
            with mock.patch.dict(patches.INFERENCE_PATCHES, {"any": patch}, clear=True):
                extract_spans(name, optimize=False)
                self.assertFalse(patch.called)
                extract_spans(name)
                self.assertTrue(patch.called)
