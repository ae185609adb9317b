"""What the default detector masks, buffered and in any chunking. The cases are model-labelled."""

import json
import random
import re
import unittest
from functools import cache

import ner_demo as ner
from ner_demo.streaming import BufferedPII, IncrementalPII, Placeholders, Policy, restore_stream
from tests.streaming.test_streaming import mask_chunks, split_randomly
from tests.support import needs_models, needs_modules

needs_patterns = needs_modules("phonenumbers", "stdnum", "detect_secrets", "babel")
# Concatenated at run time, so that secret scanners don't flag this file.
CLOUD_KEY = "AKIA" + "Q3ZX7BN2MW5PL4RT"
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
PEM_BEGIN = "-----BEGIN RSA PRIVATE " + "KEY-----"
PEM_END = "-----END RSA PRIVATE " + "KEY-----"
#: In each case, the text between backticks must be masked.
PATTERN_CASES = [
    "login failed user=`pat.doyle` password=`blue-river-stone`",
    f"export KEY `{CLOUD_KEY}` and push with `{TOKEN}` today",
    "Authorization: Basic `cGF0OmJsdWUtcml2ZXI=`",
    "it runs on postgres://`pat`:`hunter-two`@db/main now",
    (
        f"the key is\n`{PEM_BEGIN}\nMIIBOgIBAAJBAKj34GkxFhD90vcNLYLInFEX6Ppy\n1tPf9Cnzj4p4\n"
        f"{PEM_END}`\nthanks"
    ),
    "my password is `tr0ub4dor` and it fails",
    '{"surname": "`Okafor`", "apiKey": "`orange pith`", "count": 3}',
    r"see /home/`pdoyle`/notes and C:\Users\`Pat Doyle`\x; ask @`pdoyle`",
    "write to `pat.doyle at example dot org` or `pat [at] example [dot] org`",
    "**Password:** `hunter2` <td>Password:</td><td>`hunter3`</td> <password>`a b`</password>",
    "pw: `tr0ub4dor`, the wifi password is `purplemonkey`. Password:\n`hunter`\n",
    "The password for the staging box is `Blue42sky`. mysql -u root -p`Hunter2`",
    "IDENTIFIED BY '`Tiger`'; Cookie: `sessionid=k3j4h5g6; csrftoken=abcdef`",
    'password: "`a\\"b c' + " and so on" * 20 + '`"',
    "GET /r?to=`pat.doyle%40example.org`",
    "mail `ｋｉｔ＠ｅｘａｍｐｌｅ．ｏｒｇ` from `::1`",
    r'"to": "`kit\u0040example.org`"',
    "née le `2 août 1979`, geboren am `3. März 1984`, nacido el `5 de enero de 2001`",
    "wohnt in der `Lindenstraße 12, 10969 Berlin`",
    "vive en `Calle Mayor 14`, habite `12 rue des Lilas`",
]
NAME_CASES = [
    "hey its `nadia brennan`, can u ask `tom` to call",
    "i live at `9 ashby rd leicester le2 4pq`",
    "Regards,\n`Ifeoma Balogun`\n--\n`IFEOMA BALOGUN`",
    "Ihr Sohn `Jürgen Albers` wohnt hier. Frau `Koch` ruft `Jürgen` an.",
    "`TRAN`, `THI MAI` called.",
]


@cache
def load_cached_model(name):
    return ner.load_model(name)


def mask_text(text, model_name="patterns", **options):
    return mask_chunks(BufferedPII(load_cached_model(model_name), **options), [text])


class DetectorTestCase(unittest.TestCase):
    def assert_cases_are_masked(self, model_name, cases, chunking_count):
        generator = random.Random(0)
        for case in cases:
            with self.subTest(case):
                text = case.replace("`", "")
                buffered_output = mask_text(text, model_name)
                offset = 0
                for index, segment in enumerate(case.split("`")):
                    if index % 2:  # The segment is between backticks.
                        masked_segment = buffered_output[offset : offset + len(segment)]
                        self.assertNotRegex(masked_segment, r"\w", buffered_output)
                    offset += len(segment)

                text = f"That is what the note said, as far as we can tell.\n{text}\n" * 2
                buffered_output = mask_text(text, model_name)
                for _ in range(chunking_count):
                    stream = IncrementalPII(load_cached_model(model_name))
                    streamed_output = mask_chunks(stream, split_randomly(text, generator))
                    pairs = zip(buffered_output, streamed_output, strict=True)
                    characters = {streamed for buffered, streamed in pairs if buffered == "*"}
                    self.assertEqual(characters, {"*"}, streamed_output)


@needs_patterns
class PatternDetectorTest(DetectorTestCase):
    def test_incremental_masking_covers_buffered_masking_in_any_chunking(self):
        self.assert_cases_are_masked("patterns", PATTERN_CASES, chunking_count=8)

    def test_a_card_number_with_an_invalid_checksum_is_masked(self):
        self.assertEqual(mask_text("pay 4111 1111 1111 1112", labels=["card"]), "pay " + "*" * 19)

    def test_text_that_is_not_pii_is_unchanged(self):
        self.assertEqual(
            mask_text("有问题请写信给kit@example.org我们会尽快回复", mask="tags"),
            "有问题请写信给[EMAIL]我们会尽快回复",
        )
        for text in (
            "Flask 3.1.12 and sha256",
            '"GET / HTTP/1.1" 200 2326',
            "the password is wrong.",
            "def f(name: str)",
            "User: can you help",
            "file_name=report.txt",
        ):
            self.assertEqual(mask_text(text), text)

    def test_json_stays_valid(self):
        text = r'{"ts":1767225600,"msg":"hi\npat@example.org","phone":2025550143}'
        for mask_style in ("characters", "tags", "placeholders"):
            stream = BufferedPII(load_cached_model("patterns"), mask=mask_style)
            masked = mask_chunks(stream, [text])
            self.assertEqual(json.loads(masked)["ts"], 1767225600)
            self.assertNotRegex(masked, "pat|555")
        self.assertEqual("".join(restore_stream(masked, stream.placeholders)), text)
        rows = [{"id": n, "phone": 4155552671 + n, "home": r"C:\Users\tkow\x"} for n in range(20)]
        stream = IncrementalPII(load_cached_model("patterns"), mask="placeholders")
        text = json.dumps(rows, indent=1)
        masked = mask_chunks(stream, text)
        self.assertEqual(len(json.loads(masked)), 20)
        self.assertEqual(stream.restore(masked), text)

    def test_pii_inside_a_kept_span_is_masked_and_policy_patterns_take_priority(self):
        policy = Policy(labels={"url": "keep"}, patterns=(("ticket", re.compile(r"T-\d+")),))
        self.assertEqual(
            mask_text(
                "T-123456 https://example.org/u?to=bob@example.org", policy=policy, mask="tags"
            ),
            "[TICKET] https://example.org/u?to=[EMAIL]",
        )

    def test_minified_json_stays_valid_when_streamed(self):
        rows = [{"id": n, "to": f"user{n}@example.org"} for n in range(900)]
        text = json.dumps(rows, separators=(",", ":"))
        for stream_class in (BufferedPII, IncrementalPII):
            chunks = [text[start : start + 64] for start in range(0, len(text), 64)]
            masked = mask_chunks(stream_class(load_cached_model("patterns")), chunks)
            self.assertEqual(len(json.loads(masked)), 900)
            self.assertNotIn("@", masked)


@needs_models("transformers", "phonenumbers", "stdnum", "detect_secrets", "babel")
class DefaultDetectorTest(DetectorTestCase):
    def test_incremental_masking_covers_buffered_masking_in_any_chunking(self):
        self.assert_cases_are_masked("pii", NAME_CASES + PATTERN_CASES, chunking_count=2)

    def test_a_mention_has_one_placeholder(self):
        self.assertEqual(
            mask_text("Ask Su-Yin Tan.", "pii", mask="placeholders"), "Ask [PERSON_1]."
        )

    def test_a_name_from_an_earlier_turn_is_masked(self):
        placeholders = Placeholders()
        mask_text("Please call Will Fairweather today.", "pii", mask=placeholders)
        self.assertRegex(
            mask_text("fairweather will not answer", "pii", mask=placeholders),
            r"^\[PERSON_\d\] will not answer$",
        )

    def test_json_stays_valid(self):
        masked = mask_text(r'{"ts":1767225600,"msg":"hi\npat@example.org, this is Omar"}', "pii")
        self.assertRegex(json.loads(masked)["msg"], r"^hi\n\*+, this is \*+$")
