"""Mention propagation, placeholder restoration, policy files, and concurrent async streams."""

import asyncio
import os
import random
import threading
import unittest
from pathlib import Path

import ner_demo as ner
from ner_demo.streaming import (
    BufferedPII,
    IncrementalPII,
    Placeholders,
    amask_stream,
    arestore_stream,
    restore_stream,
)
from tests.streaming.test_streaming import mask_chunks, split_randomly
from tests.support import SubstringModel, TempDirectoryTestCase


def mask_name(text, name, **options):
    return mask_chunks(BufferedPII(SubstringModel(person=name), ["person"], **options), [text])


def issue_placeholders(*names):
    placeholders = Placeholders()
    for name in names:
        mask_name(name, name, mask=placeholders)
    return placeholders


async def iterate_async(chunks):
    for chunk in chunks:
        yield chunk


async def join_async(chunks):
    return "".join([chunk async for chunk in chunks])


class MentionPropagationTest(unittest.TestCase):
    def test_other_mentions_are_masked_case_insensitively_and_by_each_word(self):
        self.assertEqual(
            mask_name("albers said JURGEN is Jürgen Albers, not Albersen", "Jürgen Albers"),
            "****** said ****** is *************, not Albersen",
        )

    def test_a_name_that_is_a_common_word_propagates_only_when_capitalized(self):
        self.assertEqual(
            mask_name("Will Young will call. Ask Will, or will young.", "Will Young", mask="tags"),
            "[PERSON] will call. Ask [PERSON], or [PERSON].",
        )

    def test_only_turns_that_share_placeholders_share_names(self):
        self.assertEqual(
            mask_name("hi nadia", "-", mask=issue_placeholders("Nadia Roy")), "hi [PERSON_2]"
        )
        self.assertEqual(mask_name("hi nadia", "-", mask=Placeholders()), "hi nadia")

    def test_an_incremental_stream_propagates_names_from_released_text(self):
        text = "Nadia Roy " + "and so on " * 80 + "roy left"
        stream = IncrementalPII(SubstringModel(person="Nadia Roy"), ["person"])
        self.assertTrue(mask_chunks(stream, text).endswith("on *** left"))


class RestorationTest(TempDirectoryTestCase):
    def test_any_chunking_restores_every_placeholder_spelling(self):
        placeholders = issue_placeholders(*(f"Kim{letter}" for letter in "abcdefghijkl"))
        generator = random.Random(0)
        spellings = ["[PERSON_1]", "[person_1]", "[PERSON 1]", r"[PERSON\_1]", r"\[PERSON\_1\]"]
        spellings += ["<PERSON_1>", "{{PERSON_1}}", "PERSON_1"]
        restorations = dict.fromkeys(spellings, "Kima")
        restorations |= {
            "[PERSON_12]": "Kiml",
            "PERSON_12": "Kiml",
            "**[PERSON_2]**'s": "**Kimb**'s",
        }
        for unchanged in ("[PERSON_13]", "a[1]", "[PER", "person 1", "XPERSON_1", "\\"):
            restorations[unchanged] = unchanged
        for _ in range(300):
            fragments = generator.choices(list(restorations), k=4)
            chunks = split_randomly(" , ".join(fragments), generator)
            expected = " , ".join(map(restorations.get, fragments))
            self.assertEqual("".join(restore_stream(chunks, placeholders)), expected, chunks)
        self.assertEqual(
            asyncio.run(join_async(arestore_stream(iterate_async(chunks), placeholders))), expected
        )

    def test_only_a_possible_placeholder_prefix_is_buffered(self):
        chunks = ["Hi [PER", None, "SON_1]!", " See [note", " x", " [EMA"]
        self.assertEqual(
            list(restore_stream(chunks, issue_placeholders("Kim"))),
            ["Hi ", "Kim!", " See [note", " x", " [EMA"],
        )

    def test_a_history_with_issued_placeholders_restores_to_the_originals(self):
        placeholders = issue_placeholders("Kim")
        for name in ("Lee", "PERSON_1", "[PERSON_1] met Lee"):
            masked = mask_name("[PERSON_1] met Lee", name, mask=placeholders)
            self.assertTrue(masked.startswith("[PERSON_1] "), masked)
            self.assertEqual(placeholders.restore(masked), "Kim met Lee")

    def test_loaded_placeholders_continue_their_numbering(self):
        issue_placeholders("Kim Okoro", "Lee").save("names.json")
        loaded = Placeholders.load("names.json")
        self.assertEqual(
            mask_name("Lee, okoro, Bo", "Bo", mask=loaded), "[PERSON_2], [PERSON_3], [PERSON_4]"
        )
        self.assertEqual(loaded.restore("[PERSON_1]"), "Kim Okoro")
        if os.name == "posix":
            self.assertEqual(Path("names.json").stat().st_mode & 0o777, 0o600)
        self.assertRaises(ner.InputError, loaded.save, self.write_file("notes.json", "{}"))


class PolicyFileTest(TempDirectoryTestCase):
    def mask_with_policy(self, policy, text):
        return mask_chunks(
            BufferedPII("rules", policy=self.write_file("policy.toml", policy)), [text]
        )

    def test_mask_styles_patterns_and_allow_and_deny_lists_apply(self):
        policy = r"""
            mask = "tags"
            allow = ["anna"]
            [labels]
            location = "keep"
            ticket = "characters"
            [patterns]
            ticket = 'T-\d+'
            [deny]
            product = ["Blue Zephyr"]
        """
        self.assertEqual(
            self.mask_with_policy(policy, "Mary and Anna sold blue  ZEPHYR in Lima, T-42"),
            "[PERSON] and Anna sold [PRODUCT] in Lima, ****",
        )

    def test_a_deny_list_may_be_a_dictionary_file(self):
        self.write_file("deny.csv", "Zephyr,product\r\n")
        self.assertEqual(self.mask_with_policy('deny = "deny.csv"', "a zephyr"), "a ******")

    def test_an_entry_that_could_never_match_is_an_error(self):
        for policy, message in {
            'deny = ["Zephyr,product"]': "exactly as it is",
            'deny = ["--"]': "has no word",
            'deny = ["Ab"]\nallow = ["ab"]': "both denied and allowed",
            '[labels]\npersn = "tags"': "Did you mean",
            '[labels]\nperson = "stars"': "Choose from",
            '[patterns]\nx = "\\bT1"': "single quotes",
            "[patterns]\nx = 'US$5'": "can't match",
            "[patterns]\nx = '('": "no regular expression",
            '[deny]\nx = ["a"]\nallow = ["b"]': "Move it above",
            'alow = ["a"]': "Did you mean",
            "deny = [": "not valid TOML",
        }.items():
            with self.subTest(policy), self.assertRaisesRegex(ner.InputError, message):
                self.mask_with_policy(policy, "")


class BlockingModel(SubstringModel):
    """A model whose `extract` blocks until the test sets `may_proceed`."""

    def __init__(self):
        super().__init__(person="Kim")
        self.has_started = threading.Event()
        self.may_proceed = threading.Event()
        self.thread_names = set()

    def extract(self, texts, labels):
        self.thread_names.add(threading.current_thread().name)
        self.has_started.set()
        if not self.may_proceed.wait(20):
            raise TimeoutError("The event loop waited for the model.")
        return super().extract(texts, labels)


class AsyncTest(unittest.TestCase):
    def test_streams_share_batches_and_cancellation_does_not_block(self):
        blocking_model = BlockingModel()
        model = ner.load_model(blocking_model)

        def start_stream(number):
            stream = BufferedPII(model, ["person"])
            return asyncio.create_task(
                join_async(amask_stream(iterate_async([f"Kim {number}"]), stream))
            )

        async def run_streams():
            first_task = start_stream(0)
            while not blocking_model.has_started.is_set():
                await asyncio.sleep(0.001)
            other_tasks = [start_stream(number) for number in range(1, 20)]
            for _ in range(20):
                await asyncio.sleep(0)
            for task in (first_task, other_tasks.pop()):
                task.cancel()
                await asyncio.wait([task])
            blocking_model.may_proceed.set()
            return await asyncio.gather(*other_tasks)

        self.assertEqual(asyncio.run(run_streams()), [f"*** {number}" for number in range(1, 19)])
        self.assertEqual(sum(map(len, blocking_model.calls)), 19)
        self.assertLess(len(blocking_model.calls), 6)
        self.assertFalse(
            any(name.startswith(("asyncio", "Main")) for name in blocking_model.thread_names)
        )
