"""Redacted files and directories keep their structure, and no PII is copied unmasked."""

import csv
import email
import email.policy
import gzip
import io
import json
import mailbox
import random
from email.message import EmailMessage
from pathlib import Path

from tests.streaming.test_detector import needs_patterns
from tests.support import TempDirectoryTestCase, make_document_row, read_json, run_cli

MODEL_FLAGS = ("--model", "rules+patterns")


@needs_patterns
class RedactCommandTest(TempDirectoryTestCase):
    def redact_file(self, name, content, *options):
        path = Path("in", name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        arguments = ["redact", path, "--output", "out", "--fresh", *MODEL_FLAGS, *options]
        self.assert_succeeds(*arguments)
        return Path("out", name).read_bytes()

    def test_a_log_is_byte_identical_except_for_the_masks(self):
        text = "\ufeffok user=pdoyle\r\n\r\n  then pdoyle left\r\n"
        expected = text.replace("pdoyle", "******")
        self.assertEqual(self.redact_file("a.log", text).decode(), expected)
        compressed_output = self.redact_file("a.log.gz", gzip.compress(text.encode()))
        self.assertEqual(gzip.decompress(compressed_output).decode(), expected)
        utf16_output = self.redact_file("b.log", text[1:].encode("utf-16"), "--encoding", "utf-16")
        self.assertEqual(utf16_output.decode("utf-16"), expected[1:])

    def test_a_table_is_masked_by_its_columns_and_its_text(self):
        for separator in ",;\t":
            rows = [["id", "Surname", "note"], ["7", "Qwertz", 'ask qwertz,\n"kit@example.org"']]
            file = io.StringIO()
            csv.writer(file, delimiter=separator).writerows(rows)
            masked = self.redact_file("a.csv", "\ufeff" + file.getvalue(), "--mask", "tags")
            self.assertEqual(
                list(csv.reader(io.StringIO(masked.decode("utf-8-sig")), delimiter=separator)),
                [rows[0], ["7", "[PERSON]", 'ask [PERSON],\n"[EMAIL]"']],
            )

    def test_a_table_without_a_header_has_its_first_row_masked(self):
        self.assertEqual(
            self.redact_file("a.csv", "Mary,kit@x.org\n1,2\n"), b"****,*********\n1,2\n"
        )

    def test_any_json_keeps_its_structure_and_non_pii_values(self):
        generator = random.Random(0)

        def generate_value(depth):
            type_index = generator.randrange(3 if depth else 1)  # A scalar, a list or an object.
            if type_index == 0:
                return generator.choice([1, -2.5, None, True, "", 'é\n"\\', "to\nkit@example.org"])
            children = [generate_value(depth - 1) for _ in range(generator.randrange(4))]
            if type_index == 1:
                return children
            return {f"k{index}": child for index, child in enumerate(children)}

        for indent in (None, 2):
            text = (
                "\n".join(json.dumps(generate_value(4), indent=indent) for _ in range(100)) + "\n"
            )
            self.assertEqual(
                self.redact_file("a.jsonl", text).decode(),
                text.replace("kit@example.org", "*" * 15),
            )

    def test_json_keys_label_their_values_and_are_masked_themselves(self):
        record = {"password": ["a b"], "phone": 2025550143, "ts": 1767225600, "kit@example.org": 1}
        self.assertEqual(
            json.loads(self.redact_file("a.json", json.dumps(record), "--mask", "tags")),
            {"password": ["[SECRET]"], "phone": "[PHONE]", "ts": 1767225600, "[EMAIL]": 1},
        )

    def test_mail_is_decoded_and_an_unreadable_attachment_is_omitted(self):
        message = EmailMessage()
        message["From"] = "Jürgen Qwertz <jq@example.org>"
        message["Subject"] = "Für Qwertz"
        message.set_content("Grüße, jürgen. Call +44 20 7946 0958", cte="base64")
        message.add_attachment(b"\0Qwertz", "application", "pdf", filename="Qwertz_cv.pdf")
        Path("a.eml").write_bytes(bytes(message))
        arguments = ["redact", "a.eml", "--output", "b.eml", *MODEL_FLAGS]
        self.assert_fails("part 2 is application/pdf", *arguments, status=1)
        masked = email.message_from_bytes(Path("b.eml").read_bytes(), policy=email.policy.default)
        self.assertEqual((masked["Subject"], len(masked["From"].addresses)), ("Für ******", 1))
        self.assertEqual(masked.get_body().get_content().strip(), "Grüße, ******. Call " + "*" * 16)
        self.assertNotRegex(masked.as_string(), "Qwertz|jq@|AFF3ZXJ0eg")

    def test_sensitive_keys_are_detected_in_any_position(self):
        for table in (
            "Name,Password,Sales 2024\nA,hunter,5\n",
            "id,password\r1,hunter\r",
            "field,value\npassword,hunter\n",
        ):
            self.assertNotIn(b"hunter", self.redact_file("a.csv", table))
        record = {
            "password": {"value": "hunter"},
            "passwords": ["hunter"],
            "user": "jsmith",
            "jsmith": 1,
            "env": [{"name": "DB_PASSWORD", "value": "tiger"}],
            "a@b.org": 1,
            "c@d.org": 2,
        }
        masked = self.redact_file("a.json", json.dumps(record))
        self.assertNotRegex(masked, b"hunter|tiger|jsmith|@")
        self.assertEqual((len(json.loads(masked)), b"DB_PASSWORD" in masked), (len(record), True))

    def test_every_part_of_irregular_mail_is_masked(self):
        headers = "From: kit@example.org\nContent-Type: multipart/mixed; boundary=B\n"
        for remainder in (
            "\nfor Mary\n--B\nContent-Type: text/csv\n\nid,password\n1,hunter\n--B--\nto "
            "kit@example.org\n",
            "Message-ID: <>\nTo: Mary <a@>, <\nX-Note: =?utf-8?q?caf=C3=A9=0AMary?=\n\nno parts, "
            "Mary\n",
        ):
            self.assertNotRegex(
                self.redact_file("a.eml", "\ufeff" + headers + remainder), b"Mary|kit|hunter"
            )

    def test_a_mailbox_keeps_its_messages(self):
        message = (
            "From kit@example.org Thu Jan  1 00:00:00 2026\nTo: kit@example.org\n\nFrom Mary\n\n"
        )
        self.assertNotRegex(self.redact_file("a.mbox", message * 3), b"kit|Mary")
        masked_mailbox = mailbox.mbox("out/a.mbox")
        self.addCleanup(masked_mailbox.close)
        self.assertEqual(
            [masked.get_payload().strip() for masked in masked_mailbox], [">From ****"] * 3
        )

    def test_an_unreadable_file_is_reported_and_skipped(self):
        self.write_file("in/deep/good.txt", "Mary")
        self.write_file("in/empty.txt", "")
        self.write_file("in/bad.json", '{"a": "Mary"')
        Path("in/latin.txt").write_bytes(b"Mary " * 50_000 + b"\xe9")
        Path("in/scan.png").write_bytes(b"\x89PNG\0\0Mary")
        result = run_cli("redact", "in", "--output", "out", *MODEL_FLAGS)
        self.assertEqual(result.status, 1)
        self.assertRegex(result.unwrapped_output, r"bad\.json:1: .* in.latin\.txt.* in.scan\.png")
        self.assertNotIn("Mary", result.unwrapped_output)
        files = {path.name: path.read_text() for path in Path("out").rglob("*") if path.is_file()}
        self.assertEqual(files, {"good.txt": "****", "empty.txt": ""})

    def test_the_input_is_never_overwritten(self):
        self.write_file("in/a.txt", "Mary")
        self.write_file("b.txt", "mine")
        for source, output in (("in", "in"), ("in", "in/x"), ("in/a.txt", "in"), ("in/a.txt",) * 2):
            arguments = ["redact", source, "--output", output, "--fresh", *MODEL_FLAGS]
            self.assert_fails("Choose another", *arguments)
        arguments = ["redact", "in", "--output", "o", "--placeholders", "o/p.json"]
        self.assert_fails("hold the originals", *arguments)
        arguments = ["redact", "in/a.txt", "--output", "b.txt", *MODEL_FLAGS]
        self.assert_fails("b.txt exists", *arguments)
        self.assertEqual(Path("in/a.txt").read_text(), "Mary")

    def test_placeholders_are_stable_across_files_and_runs(self):
        flags = ("--placeholders", "names.json")
        self.assertEqual(self.redact_file("a.txt", "Mary", *flags), b"[PERSON_1]")
        self.assertEqual(self.redact_file("b.txt", "John, Mary", *flags), b"[PERSON_2], [PERSON_1]")


@needs_patterns
class DetectorComparisonTest(TempDirectoryTestCase):
    def test_detectors_are_compared_and_text_appears_only_on_request(self):
        rows = [
            make_document_row(
                n, f"Mary {n} is kit@example.org", ("Mary", "x"), ("kit@example.org", "y")
            )
            for n in range(12)
        ]
        arguments = (
            "streaming",
            "--measure",
            self.write_file("gold.jsonl", rows),
            "--output",
            "a.json",
        )
        arguments += ("--hold-back", 20, "--model", "rules", "rules+patterns")
        result = self.assert_succeeds(*arguments)
        self.assertNotIn("kit", result.unwrapped_output + Path("a.json").read_text())
        leaked, overmasked = read_json("a.json")["comparisons"]
        self.assertAlmostEqual(leaked["difference"], 15 / 19)
        self.assertAlmostEqual(leaked["p"], 2 / 2**12)  # The exact sign test.
        self.assertEqual(overmasked["p"], 1)
        self.assertIn(
            "0 10..25 y kit@example.org",
            self.assert_succeeds(*arguments, "--details").unwrapped_output,
        )
