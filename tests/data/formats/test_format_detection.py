"""The format of a file comes from its content, for datasets, texts and masking alike."""

import json
from email import message_from_bytes

import ner_demo as ner
from ner_demo.data.texts import read_texts
from ner_demo.redaction import redact
from tests.data.files import CONTENT, SAMPLES, FileTestCase, list_texts_and_spans

MAIL = (
    "From: a@example.org\nMessage-ID: <1@example.org>\nMIME-Version: 1.0\n"
    "Content-Type: text/plain\nContent-Transfer-Encoding: base64\n\ndG8gTGltYQ==\n"
)


class DetectionByContent(FileTestCase):
    def load_texts(self, text, name):
        return [document.text for document in read_texts(self.write_file(text, name))]

    def mask_file(self, text, name):
        output_directory = self.temp_directory / "masked"
        result = redact(
            [self.write_file(text, name)], output_directory, "rules", ["location"], mask="tags"
        )
        self.assertEqual(result.left_out, [])
        return (output_directory / name).read_bytes()

    def test_dataset_format_is_detected_under_any_suffix(self):
        for name, (_, text) in SAMPLES.items():
            for suffix in (".json", ".csv", ".txt"):
                with self.subTest(name + suffix):
                    dataset = ner.load_dataset(self.write_file(text, f"data{suffix}"))
                    self.assertEqual(list_texts_and_spans(dataset), CONTENT)

    def test_text_format_is_detected_under_a_misleading_suffix(self):
        self.assertEqual(self.load_texts('{"text": "a"}\n{"text": "b"}\n', "rows.csv"), ["a", "b"])
        self.assertEqual(self.load_texts("id,text\n1,a\n2,b\n", "rows.json"), ["a", "b"])
        self.assertEqual(self.load_texts("[INFO] a\n[INFO] b\n", "log"), ["[INFO] a", "[INFO] b"])

    def test_suffix_decides_when_content_is_ambiguous(self):
        self.assertEqual(self.load_texts("text\na\n", "one.csv"), ["a"])
        self.assertEqual(self.load_texts("text\na\n", "one.txt"), ["text", "a"])

    def test_masking_detects_json_and_mail_without_a_suffix(self):
        masked = self.mask_file('{"city": "\\u004cima"}\n', "events")
        self.assertEqual(json.loads(masked), {"city": "[LOCATION]"})
        body = message_from_bytes(self.mask_file(MAIL, "message")).get_payload(decode=True)
        self.assertEqual(body.strip(), b"to [LOCATION]")

    def test_log_that_starts_with_json_lines_is_masked_as_text(self):
        for json_line_count in (1, 50):
            json_lines = '{"level": "info"}\n' * json_line_count
            masked = self.mask_file(f"{json_lines}flew to Lima\n", f"{json_line_count}.log")
            self.assertEqual(masked.decode(), f"{json_lines}flew to [LOCATION]\n")
