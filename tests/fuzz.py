"""Fuzz every parser with mutated files.

Usage: python -m tests.fuzz SECONDS_EACH [PARSER ...]

It isn't part of the test suite. An input that causes a traceback, a hang or a wrong result is saved
under artifacts/fuzz.
"""

import contextlib
import faulthandler
import json
import random
import re
import sys
import tempfile
import time
import traceback
from pathlib import Path

import ner_demo as ner
from ner_demo.adapters.llm.answers import AnswerProtocol
from ner_demo.adapters.llm.budget import Budget
from ner_demo.data.catalog import registry
from ner_demo.data.convert import save_dataset
from ner_demo.runs.plan import read_plan
from ner_demo.text.passage import Passage
from tests.data.files import RECORDS, SAMPLES, list_texts_and_spans, to_json_lines
from tests.data.formats.test_exports import EXPORTS, I2b2, UimaCas, build_cas, build_task
from tests.support import run_cli

_SPECIAL_STRINGS = [
    *'\t\n\r ,;|"#:-[]{}\\\0\ufeff\u2028',
    "\n\n",
    "B-",
    "I-X",
    "O",
    "🙂",
    "-DOCSTART-",
]
_JSON_EDGE_CASES = (
    'null true -1 0 1.5 1e999 NaN 99999999999999999999 "" " " "\\ud800" [] [[]] [null] {}'
)
_JSON_VALUE_PATTERN = re.compile(r'"[^"\n]*"(?!:)|-?[\d.]+|null|\[[^][]*\]|\{[^{}]*\}')
_TEXT = "Ana flew to Lima"
_REPLY_ENTITY = {
    "first_word": 3,
    "last_word": 3,
    "start": 12,
    "end": 16,
    "text": "Lima",
    "label": "LOC",
}
_PLAN = """limit: 5
suites:
  own: {files: gold.jsonl, role: general, language: en, read: {tag-column: [2]}}
  known: {datasets: ["wnut*:test"], exclude: wikigold}
models:
  - rules
  - {model: encoder, name: a, threshold: 0.4, label-map: {PER: person}, suites: [own]}
"""


def mutate_text(text, generator):
    for _ in range(generator.choice((1, 1, 2, 4))):
        start = generator.randrange(len(text) + 1)
        end = start + generator.choice((0, 1, 2, 10, 80))
        replacement = generator.choice(
            ("", text[start:end] * 2, generator.choice(_SPECIAL_STRINGS))
        )
        if generator.random() < 0.5 and (match := _JSON_VALUE_PATTERN.search(text, start)):
            start, end = match.span()
            replacement = generator.choice(re.findall(r'" "|\S+', _JSON_EDGE_CASES))
        text = text[:start] + replacement + text[end:]
    return text


def check_dataset(path):
    """Assert that each span matches its text, and that the dataset round-trips through a bundle."""
    dataset = ner.load_dataset(path)
    for document in dataset:
        assert all(document.text[span.start : span.end] == span.text for span in document.entities)
    assert ner.score(dataset, [document.entities for document in dataset]).micro().f1 in (0, 1)
    save_dataset(dataset, "again.json")
    assert list_texts_and_spans(ner.load_dataset("again.json")) == list_texts_and_spans(dataset), (
        repr(dataset)
    )


def check_ledger(path):
    budget = Budget(1.0)
    with budget.record_to(Path(path)):
        budget.reserve_request("key", 0.1)


def check_reply(path):
    for answer_format in ("words", "offsets"):
        protocol = AnswerProtocol(answer_format, False, "")
        prediction = protocol.parse_answer(_read_text(path), Passage(_TEXT), ["LOC"])[0]
        assert all(_TEXT[span.start : span.end] == span.text for span in prediction.entities)


def create_command_check(template):
    """Return a function that runs the command line `template`, with `{}` replaced by a path."""
    return lambda path: run_cli(*template.format(path).split())


def build_targets():
    """Return the file name, the valid seed inputs and the check function of each parser."""
    Path("gold.jsonl").write_text(to_json_lines(RECORDS), "utf-8")
    Path("brat.txt").write_text(_TEXT, "utf-8")
    Path("plan.yaml").write_text("suites: {own: {files: gold.jsonl}}\nmodels: [rules]", "utf-8")
    for command_line in (
        "evaluate --dataset gold.jsonl --models rules --predictions gold.jsonl --output run.json",
        "evaluate --dataset gold.jsonl --models rules --output kept.json",
        "teacher --model rules --input gold.jsonl --labels location --output notes.jsonl",
        "bench plan.yaml --output board",
        "data convert gold.jsonl bundle.json",
    ):
        run_cli(*command_line.split())
    budget = Budget(None)
    with budget.record_to(Path("paid.jsonl")):
        budget.reserve_request("key", 0.2)
        budget.record_cost("key", 0.1, {"content": "{}"})
    conll_seeds = [text for format_name, text in SAMPLES.values() if format_name == "conll"]
    json_seeds = [text for format_name, text in SAMPLES.values() if format_name != "conll"]
    json_seeds.append(_read_text("bundle.json"))
    annotations = _read_text("notes.jsonl").replace(
        'false, "reviewer": null', 'true, "reviewer": "K"'
    )
    catalog_entry = run_cli("data", "entry", "own", "test=gold.jsonl").stdout
    dictionary_seeds = [
        "phrase,label\nLima,LOC\n",
        "Lima\tLOC\n",
        '{"LOC": ["Lima"], "Ana": "PER"}',
    ]
    score_command = "evaluate --dataset gold.jsonl --predictions {}"
    log_seeds = [_read_text("run.pred.jsonl")]
    resume_command = "evaluate --dataset gold.jsonl --models rules --output again.json"
    export_seeds = [_read_text(path) for path in sorted(EXPORTS.iterdir())]
    location = {"%TYPE": UimaCas.NAMED_ENTITY, "begin": 12, "end": 16, "value": "LOC"}
    xpath = "/p[1]/text()[1]"
    region = {"start": xpath, "end": xpath, "startOffset": 0, "endOffset": 3, "labels": ["PER"]}
    export_seeds += [
        I2b2.RECORD,
        build_cas(_TEXT, location),
        build_task({"html": "<p>Ana</p>"}, region),
    ]
    export_gold = ner.load_dataset(EXPORTS / "gold.jsonl")

    def score_export(path):
        ner.score(export_gold, ner.load_predictions(path, export_gold))

    return {
        "exports": ("file", export_seeds, check_dataset),
        "exported-predictions": ("file", export_seeds, score_export),
        "columns": ("file", conll_seeds, check_dataset),
        "json": ("file", json_seeds, check_dataset),
        "brat": (
            "brat.ann",
            ["T1\tPER 0 3\tAna\nT2\tLOC 12 16\tLima\n#1\tNote T1\tx\n"],
            check_dataset,
        ),
        "predictions": ("file", conll_seeds + json_seeds, create_command_check(score_command)),
        "texts": ("file", [_TEXT, *json_seeds], create_command_check("extract --model rules {}")),
        "dictionary": (
            "file",
            dictionary_seeds,
            create_command_check("quickstart --model rules:{}"),
        ),
        "plan": ("file", [_PLAN], read_plan),
        "catalog": ("file", [catalog_entry], lambda path: registry._read_catalog_file(Path(path))),
        "rescoring": ("file", log_seeds, create_command_check("evaluate --predictions {}")),
        "analysis": ("file", log_seeds, create_command_check("analyze {}")),
        "resuming": (
            "again.pred.jsonl",
            [log_seeds[0].rpartition('{"kind": "end')[0]],
            create_command_check(resume_command),
        ),
        "result": (
            "kept.json",
            [_read_text("kept.json")],
            create_command_check("report {} --output page.html"),
        ),
        "bench": (
            "board/bench.json",
            [_read_text("board/bench.json")],
            create_command_check("report board"),
        ),
        "annotations": ("file", [annotations], create_command_check("teacher status {}")),
        "review": (
            "file",
            [_read_text("notes.jsonl")],
            create_command_check("teacher export {} --output t.json"),
        ),
        "ledger": ("file", [_read_text("paid.jsonl")], check_ledger),
        "reply": ("file", [json.dumps({"entities": [_REPLY_ENTITY, _REPLY_ENTITY]})], check_reply),
    }


def fuzz_target(file_name, seeds, check, duration_seconds):
    """Yield an input and a traceback for each distinct exception that isn't an `InputError`."""
    generator = random.Random()
    deadline = time.monotonic() + duration_seconds
    error_locations = set()
    while time.monotonic() < deadline:
        text = mutate_text(generator.choice(seeds), generator)
        Path(file_name).write_bytes(text.encode())
        faulthandler.dump_traceback_later(20, exit=True)
        try:
            check(file_name)
        except ner.InputError:
            pass
        except Exception as error:
            error_location = traceback.extract_tb(error.__traceback__)[-1][:2]
            if error_location not in error_locations:
                error_locations.add(error_location)
                yield text, traceback.format_exc()
    faulthandler.cancel_dump_traceback_later()


def _read_text(path):
    return Path(path).read_text("utf-8")


def main(duration_seconds, *parser_names):
    output_directory = Path("artifacts/fuzz").resolve()
    output_directory.mkdir(parents=True, exist_ok=True)
    failure_count = 0
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for parser_name, target in build_targets().items():
            if parser_names and parser_name not in parser_names:
                continue
            for text, trace in fuzz_target(*target, float(duration_seconds)):
                failure_count += 1
                failure_name = f"{parser_name}-{failure_count}"
                (output_directory / failure_name).write_bytes(text.encode())
                print(f"== {failure_name}", *trace.splitlines()[-7:], sep="\n", flush=True)
    print(f"{failure_count} failures")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
