"""One small dataset in every format, and a test case with a temporary directory."""

import contextlib
import io
import json
import tempfile
import unittest
from pathlib import Path

import ner_demo as ner
from ner_demo.data.__main__ import main
from ner_demo.messages.option_names import use_message_context

#: Each sentence's text and spans.
CONTENT = [
    ("Ana Núñez flew to Lima .", [(0, 9, "PER"), (18, 22, "LOC")]),
    ('It cost 1,200 " soles " .', []),
    ("São Paulo , Rio", [(0, 9, "LOC"), (12, 15, "LOC")]),
]
TOKENS = [text.split() for text, _ in CONTENT]
TAGS = [["B-PER", "I-PER", "O", "O", "B-LOC", "O"], ["O"] * 7, ["B-LOC", "I-LOC", "O", "B-LOC"]]


def list_texts_and_spans(dataset):
    """Return (text, sorted spans) for each document, in the form of `CONTENT`."""
    return [(document.text, _list_span_keys(document)) for document in dataset]


def _list_span_keys(document):
    return sorted((span.start, span.end, span.label) for span in document.entities)


def list_mentions(dataset):
    return [(span.text, span.label) for document in dataset for span in document.entities]


def to_json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def to_json_array(rows):
    return json.dumps(list(rows), ensure_ascii=False, indent=1) + "\n"


def format_conll_columns(line_template):
    """Return `CONTENT` as CoNLL. `line_template` may use the fields `n`, `token` and `tag`."""
    output = ""
    for tokens, tags in zip(TOKENS, TAGS, strict=True):
        for number, (token, tag) in enumerate(zip(tokens, tags, strict=True), 1):
            output += line_template.format(n=number, token=token, tag=tag) + "\n"
        output += "\n"
    return output


def to_span_dicts(spans, keys=("start", "end", "label")):
    """Convert each tuple in `spans` to a dict with `keys`."""
    return [dict(zip(keys, span, strict=True)) for span in spans]


def _make_regions(text, spans):
    return [
        {"start": start, "end": end, "text": text[start:end], "labels": [label]}
        for start, end, label in spans
    ]


def make_label_studio_annotation(text, spans, **extra_fields):
    """Return a Label Studio annotation with a region for each of `spans`."""
    result = [{"type": "labels", "value": region} for region in _make_regions(text, spans)]
    return {"result": result, **extra_fields}


def _format_label_studio_tasks(annotations_key):
    return to_json_array(
        {
            "id": number,
            "data": {"text": text},
            annotations_key: [make_label_studio_annotation(text, spans)],
        }
        for number, (text, spans) in enumerate(CONTENT, 1)
    )


def _make_presidio_row(text, spans):
    keys = ("start_position", "end_position", "entity_type", "entity_value")
    spans_with_text = [(start, end, label, text[start:end]) for start, end, label in spans]
    return {"full_text": text, "spans": to_span_dicts(spans_with_text, keys)}


RECORDS = [
    {"document_id": str(number), "text": text, "entities": to_span_dicts(spans)}
    for number, (text, spans) in enumerate(CONTENT, 1)
]
#: Each sentence's spans as [first token, last token, label].
_TOKEN_SPANS = [[[0, 1, "PER"], [4, 4, "LOC"]], [], [[0, 1, "LOC"], [3, 3, "LOC"]]]

#: By file name: the format that should be detected, and `CONTENT` in that format.
SAMPLES = {
    "tabs.tsv": ("conll", format_conll_columns("{token}\t{tag}")),
    "spaces.conll": ("conll", format_conll_columns("{token} {tag}")),
    "conll2003.txt": (
        "conll",
        "-DOCSTART- -X- -X- O\n\n" + format_conll_columns("{token} NN I-NP {tag}"),
    ),
    "universal.iob2": (
        "conll",
        "# newdoc id = a\n" + format_conll_columns("{n}\t{token}\t{tag}\t-\t-"),
    ),
    "records.jsonl": ("jsonl", to_json_lines(RECORDS)),
    "bundle.json": ("bundle", json.dumps({"name": "trip", "documents": RECORDS}, indent=1)),
    "huggingface.jsonl": (
        "huggingface",
        to_json_lines(
            {"tokens": tokens, "ner_tags": tags} for tokens, tags in zip(TOKENS, TAGS, strict=True)
        ),
    ),
    "gliner.json": (
        "gliner",
        to_json_array(
            {"tokenized_text": tokens, "ner": spans}
            for tokens, spans in zip(TOKENS, _TOKEN_SPANS, strict=True)
        ),
    ),
    "studio0.json": ("label-studio", _format_label_studio_tasks("completions")),
    "studio1.json": ("label-studio", _format_label_studio_tasks("annotations")),
    "studio-min.json": (
        "label-studio",
        to_json_array(
            {"id": number, "text": text, "label": _make_regions(text, spans), "annotator": 1}
            for number, (text, spans) in enumerate(CONTENT, 1)
        ),
    ),
    "doccano.jsonl": (
        "doccano",
        to_json_lines(
            {"id": number, "text": text, "label": spans}
            for number, (text, spans) in enumerate(CONTENT, 1)
        ),
    ),
    "prodigy.jsonl": (
        "prodigy",
        to_json_lines(
            {"text": text, "spans": to_span_dicts(spans), "answer": "accept"}
            for text, spans in CONTENT
        ),
    ),
    "spacy.json": ("spacy", to_json_array([text, {"entities": spans}] for text, spans in CONTENT)),
    "presidio.json": (
        "presidio",
        to_json_array(_make_presidio_row(text, spans) for text, spans in CONTENT),
    ),
}


class FileTestCase(unittest.TestCase):
    def setUp(self):
        self.temp_directory = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def write_file(self, text, name="file"):
        path = self.temp_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def load_from_content(self, text, **options):
        return ner.load_dataset(self.write_file(text), **options)

    def load_predictions_from_content(self, text, gold, **options):
        return ner.load_predictions(self.write_file(text, "system"), gold, **options)

    @contextlib.contextmanager
    def assert_input_error(self, *phrases):
        """Assert an `InputError` that contains all `phrases`, with options spelled as flags."""
        with self.assertRaises(ner.InputError) as caught, use_message_context("command line"):
            yield
        for phrase in phrases:
            self.assertIn(phrase, str(caught.exception))

    def run_data_command(self, *arguments):
        """Run `python -m ner_demo.data`, and return (exit status, stdout, stderr)."""
        stdout = io.StringIO()
        stderr = io.StringIO()
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            status = main(list(map(str, arguments)))
        return status, stdout.getvalue(), stderr.getvalue()
