"""Buffered and incremental masking, their wrappers, and leakage measurement."""

import asyncio
import gc
import random
import re
import traceback
import unittest
from pathlib import Path
from xml.etree import ElementTree

import ner_demo as ner
from ner_demo.streaming import BufferedPII, IncrementalPII, MaskingError, amask_stream, mask_stream
from ner_demo.text.passage import Passage
from tests import checkpoints
from tests.support import (
    SubstringModel,
    TempDirectoryTestCase,
    make_document_row,
    needs_models,
    needs_modules,
    read_json,
    run_cli_subprocess,
)

SECRET = "kit.ray@example.org"
STREAM_CLASSES = (BufferedPII, IncrementalPII)


class FixedSpanModel:
    def __init__(self, *spans):
        self.spans = [{"start": start, "end": end, "label": "x"} for start, end in spans]

    def extract(self, texts, labels):
        return [self.spans for _ in texts]


class FailingModel:
    def extract(self, texts, labels):
        raise ValueError(texts)


def split_randomly(text, generator):
    offsets = sorted(generator.choices(range(len(text) + 1), k=generator.randrange(len(text) + 1)))
    return [
        text[start:end] for start, end in zip([0, *offsets], [*offsets, len(text)], strict=True)
    ]


def mask_chunks(stream, chunks):
    return "".join(mask_stream(chunks, stream))


class BufferedTest(unittest.TestCase):
    def test_every_chunking_gives_the_same_output(self):
        generator = random.Random(0)
        model = ner.load_model(SubstringModel(email=SECRET, place="成都"))
        for _ in range(200):
            text = "".join(generator.choices(["to ", SECRET, "成都", "\r\n", "🙂", " now"], k=8))
            with BufferedPII(model, ["email", "place"]) as stream:
                self.assertEqual(
                    {stream.feed(chunk) for chunk in split_randomly(text, generator)}, {""}
                )
                self.assertEqual(
                    stream.finish(), text.replace(SECRET, "*" * 19).replace("成都", "**")
                )

    def test_overlapping_detections_are_masked_as_their_union(self):
        for mask, expected in (("characters", "x ******, y"), ("tags", "x [X], y")):
            self.assertEqual(
                mask_chunks(
                    BufferedPII(FixedSpanModel((2, 6), (4, 8)), ["x"], mask=mask), "x 123456, y"
                ),
                expected,
            )

    def test_a_long_text_is_windowed(self):
        model = SubstringModel(email=SECRET)
        model.max_characters = 200
        self.assertNotIn(
            "kit", mask_chunks(BufferedPII(model, ["email"]), [f"write to {SECRET} . " * 100])
        )

    def test_placeholders_are_stable_and_restore_exactly(self):
        text = "Mary met Anna; [PERSON_1] is Mary."
        for stream_class in STREAM_CLASSES:
            stream = stream_class("rules", ["person"], mask="placeholders")
            masked = mask_chunks(stream, text)
            self.assertEqual(masked, "[PERSON_1] met [PERSON_2]; [TEXT_1] is [PERSON_1].")
            self.assertEqual(stream.restore(masked), text)


class SafetyTest(unittest.TestCase):
    def test_a_failure_emits_no_text_leaks_none_in_the_error_and_ends_the_stream(self):
        for stream_class in STREAM_CLASSES:
            for model, max_characters in (
                (FailingModel(), 500),
                (FixedSpanModel((5, 999)), 500),
                (FixedSpanModel(), 100),
            ):
                stream = stream_class(model, ["x"], max_characters=max_characters)
                released = []
                with self.assertRaises(MaskingError) as caught:
                    released.extend(mask_stream([SECRET] * 6, stream))
                self.assertEqual(released, [])
                self.assertNotIn(
                    "kit",
                    "".join(traceback.format_exception(caught.exception)) + repr(vars(stream)),
                )
                with self.assertRaisesRegex(MaskingError, "has ended"):
                    stream.finish()

    def test_exiting_the_context_early_clears_the_buffer(self):
        for stream_class in STREAM_CLASSES:
            with stream_class(FixedSpanModel(), ["x"]) as stream:
                stream.feed(SECRET)
                self.assertNotIn("kit", repr(stream))
            self.assertNotIn("kit", repr(vars(stream)))
            self.assertRaises(MaskingError, stream.feed, "more")

    def test_an_unsupported_label_raises_in_the_constructor(self):
        with self.assertRaisesRegex(ner.InputError, "can't detect email, so that would leak"):
            BufferedPII("rules", ["person", "email"])

    @needs_modules("phonenumbers", "stdnum", "detect_secrets")
    def test_a_union_with_a_zero_shot_model_keeps_the_labels_of_all_components(self):
        stream = BufferedPII(f"python:{__name__}.FixedSpanModel+patterns")
        self.assertEqual(mask_chunks(stream, ["id X1234567"]), "id ********")

    def test_the_async_wrapper_masks_and_clears_when_cancelled(self):
        async def generate_deltas(delay_seconds):
            for delta in ("Ma", None, "ry"):
                yield delta
            await asyncio.sleep(delay_seconds)

        async def collect_chunks(stream, delay_seconds):
            return [chunk async for chunk in amask_stream(generate_deltas(delay_seconds), stream)]

        self.assertEqual(asyncio.run(collect_chunks(BufferedPII("rules"), 0)), ["****"])
        stream = BufferedPII("rules")
        with self.assertRaises(TimeoutError):
            asyncio.run(asyncio.wait_for(collect_chunks(stream, 60), 0.05))
        self.assertIn("ended", repr(stream))


class IncrementalTest(unittest.TestCase):
    @needs_modules("phonenumbers", "stdnum", "detect_secrets")
    def test_zero_hold_back_splits_no_word_span_or_partial_identifier(self):
        generator = random.Random(1)
        model = ner.load_model("rules+patterns")
        phrases = [
            "and then",
            "we paid with",
            "4111 1111 1111 1111",
            SECRET,
            "Marie Curie",
            "+44 20 7946 0958",
            "GB82 WEST 1234 5698 7654 32",
            "March 3, 1999",
        ]
        for _ in range(40):
            text = " or ".join(generator.choices(phrases, k=12))
            output_chunks = list(
                mask_stream(split_randomly(text, generator), IncrementalPII(model, hold_back=0))
            )
            self.assertEqual("".join(output_chunks), mask_chunks(BufferedPII(model), [text]))
            self.assertGreater(len(output_chunks), 2)
            self.assertTrue(all(chunk.endswith(" ") for chunk in output_chunks[:-1]))

    def test_output_lag_is_at_least_the_hold_back_and_bounded(self):
        for unit in ("some words ", "我住在成都，"):
            stream = IncrementalPII(FixedSpanModel(), ["x"], hold_back=50)
            released_count = 0
            for fed_count, char in enumerate(unit * 300, 1):
                released_count += len(stream.feed(char))
                self.assertTrue(min(fed_count, 50) <= fed_count - released_count <= 110)

    def test_work_is_linear_even_while_a_span_holds_the_text_back(self):
        class FullTextSpanModel(SubstringModel):
            def extract(self, texts, labels):
                self.calls.append(texts)
                return [[{"start": 0, "end": len(text), "label": "x"}] for text in texts]

        for model in (SubstringModel(x="zz"), FullTextSpanModel()):
            mask_chunks(IncrementalPII(model, ["x"]), "a few words " * 1000)
            self.assertLess(sum(len(texts[0]) for texts in model.calls), 9 * 12_000)

    def test_a_detection_in_unspaced_text_does_not_block_output(self):
        stream = IncrementalPII(SubstringModel(x="成都"), ["x"])
        self.assertGreater(len("".join(map(stream.feed, "我住在成都，" * 100))), 450)

    def test_an_unbounded_word_overflows_the_buffer(self):
        with self.assertRaisesRegex(MaskingError, "more than 16,000"):
            mask_chunks(IncrementalPII(FixedSpanModel(), ["x"]), "a" * 20_000)


class CommandTest(TempDirectoryTestCase):
    def test_standard_input_is_filtered_verbatim(self):
        for flags in ([], ["--hold-back", 10]):
            arguments = ["streaming", "--model", "rules", "--mask", "tags", *flags, "-"]
            result = run_cli_subprocess(*arguments, stdin="🙂 Mary\r\n".encode())
            self.assertEqual(result.stdout, "🙂 [PERSON]\r\n")
        result = run_cli_subprocess("streaming", "--model", "rules", "-", stdin=b"secret \xff")
        self.assertEqual((result.status, result.stdout, "secret" in result.stderr), (2, "", False))

    def test_leakage_counts_non_space_characters_whatever_their_label(self):
        gold = [
            make_document_row(1, "Mary Lou saw * Lima", ("Mary Lou", "NAME")),
            make_document_row(2, "Zed", ("Zed", "NAME")),
        ]
        gold_path = self.write_file("g.jsonl", gold)
        arguments = ["streaming", "--model", "rules", "--measure", gold_path, "--output", "x.json"]
        self.assert_succeeds(*arguments)
        report = read_json("x.json")
        self.assertEqual((report["leaked_share"], report["overmasked_share"]), (6 / 10, 4 / 8))
        self.assertEqual(report["entities"], {"gold": 2, "leaked_whole": 1, "leaked_in_part": 1})
        self.assertEqual(report["delay_characters"], {"p50": 7, "p95": 18})
        self.assertEqual(
            [policy["hold_back"] for policy in report["incremental"]], [20, 40, 80, 160]
        )
        self.assertEqual(len(ElementTree.parse(Path("x.svg")).findall("{*}circle")), 4)


@needs_models("gliner")
class GlinerSessionTest(unittest.TestCase):
    def setUp(self):
        self.model = ner.load_model(f"gliner:{checkpoints.build_streaming_gliner()}")
        self.library = self.model.adapter.library

    def test_a_hundred_interleaved_streams_share_nothing_and_leave_no_session(self):
        generator = random.Random(0)
        texts = [f"caller{n} from  town{n} rang " for n in range(100)]
        streams = [BufferedPII(self.model, ["person"]) for _ in texts]
        pending_chunks = dict(enumerate(split_randomly(text, generator) for text in texts))
        while pending_chunks:
            number = generator.choice(list(pending_chunks))
            streams[number].feed(pending_chunks[number].pop(0))
            if not pending_chunks[number]:
                del pending_chunks[number]
            if number % 2:
                streams[number].snapshot()
        self.assertEqual(self.library.session_count, 50)  # Only a snapshot opens one.
        self.assertGreater(sum(len(stream.snapshot()) for stream in streams), 50)
        self.assertEqual(self.library.session_count, 100)
        for number, (text, stream) in enumerate(zip(texts, streams, strict=True)):
            for span in stream.snapshot():
                self.assertEqual(span.text, text[span.start : span.end])
                self.assertLessEqual(set(span.text.split()), set(text.split()))
            if number % 3:
                self.assertEqual(
                    stream.finish(), mask_chunks(BufferedPII(self.model, ["person"]), [text])
                )
            else:
                stream.close()
        self.assertEqual(self.library.session_count, 0)

    def test_snapshots_keep_document_offsets_beyond_the_token_limit(self):
        text = "\ufeff" + "".join(f"word {n} \u200b and\n" for n in range(60))
        stream = BufferedPII(self.model, ["person"])
        for chunk in re.findall("(?s).{1,50}", text):
            stream.feed(chunk)
        self.assertGreater(stream.snapshot()[-1].end, len(text) - 80)
        self.assertTrue(all(span.text == text[span.start : span.end] for span in stream.snapshot()))
        del stream
        gc.collect()
        self.assertEqual(self.library.session_count, 0)

    def test_masking_keeps_spans_that_overlap_a_higher_scoring_span(self):
        text = "one two three four five six seven"
        (outcome,) = self.model.adapter.predict([Passage(text)], ["person"])
        detected_indices = set()
        for span in outcome.entities:
            if span.score > 0.5:
                detected_indices.update(range(span.start, span.end))
        output = mask_chunks(BufferedPII(self.model, ["person"]), [text])
        self.assertEqual(
            {index for index, char in enumerate(output) if char == "*"}, detected_indices
        )
        self.assertTrue(detected_indices)

    def test_overflow_clears_the_session(self):
        with self.assertRaises(MaskingError):
            mask_chunks(BufferedPII(self.model, ["person"], max_characters=20), ["some words "] * 3)
        self.assertEqual(self.library.session_count, 0)
