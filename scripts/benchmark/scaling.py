"""Every command and public function at its usual size and at ten times that, on other data."""

import json
import tempfile
from pathlib import Path
from typing import Any

import ner_demo as ner
from ner_demo.io.serialize import compute_text_sha256
from ner_demo.rendering.display import Table

from . import workloads
from .harness import measure_process

_BASE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_LOAD = "import json, ner_demo as ner; gold = ner.load_dataset('{gold}'); "
_PREDICTIONS = _LOAD + "a, b = (ner.load_predictions(p, gold) for p in ('{a}', '{b}')); "
_FUNCTIONS = {
    "load_dataset": _LOAD,
    "score, printed": _PREDICTIONS + "print(ner.score(gold, a))",
    "compare": _PREDICTIONS + "print(ner.compare(gold, dict(a=a, b=b)))",
    "explain": _PREDICTIONS + "print(ner.explain(gold, dict(a=a, b=b)))",
    "Model.extract, patterns": _LOAD + "ner.load_model('patterns').extract([d.text for d in gold])",
    "score_tags": "import json, ner_demo as n; n.score_tags(*json.load(open('{tags}'))).to_dict()",
}
#: In order: later commands read the output of earlier ones.
_COMMANDS = {
    "data check": "data check {gold} {a}",
    "data convert": "data convert {gold} {temp}/out.conll",
    "evaluate": "evaluate --dataset {gold} --predictions {a} {b} --output {run}",
    "evaluate --baseline": "evaluate --dataset {gold} --predictions {a} {b} --baseline {run}",
    "evaluate, rules:FILE": "evaluate --dataset {gold} --models rules:{names} --output {run}2",
    "analyze": "analyze {temp}/run.pred.jsonl",
    "bench": "bench {plan} --output {temp}/bench",
    "bench, cached": "bench {plan} --output {temp}/bench",
    "report": "report {run} --examples --output {temp}/page.html",
    "extract, patterns": "extract {texts} --model patterns --output {temp}/spans.jsonl",
    "streaming -, patterns": "streaming --model patterns --hold-back 80 -",
    "streaming --measure": "streaming --model rules --measure {gold} --output {temp}/leak.json",
    "redact, patterns": "redact {texts} --model patterns --output {temp}/masked.txt",
    "data agree": "data agree {a} {b}",
    "teacher, rules": "teacher --model rules --labels location --input {texts} --output {notes}",
    "teacher export": "teacher export {notes}",
    "teacher split": "teacher split {reviewed}",
    "teacher status": "teacher status {reviewed}",
    "training": "training {reviewed} --download --output {temp}/rows --model " + _BASE_MODEL,
}
#: These spend their time in a model, so they get fewer sentences.
_MODEL_COMMANDS = {
    "teacher split": _COMMANDS["teacher split"],
    # A new head learns nothing in so few steps, and the command would then exit with 1.
    "finetune, one epoch": "finetune {reviewed} --head tokens --model hf:dslim/distilbert-NER "
    "--download --epochs 1 --output {temp}/student",
    "extract, encoder": "extract {texts} --model encoder --download --output {temp}/spans.jsonl",
    "onnx_check, encoder": "onnx_check --model encoder --dataset {gold} --max-f1-drop 0.05 "
    "--batch-size auto --output {temp}/onnx",
}

#: Python's arguments, by the job's name.
_Jobs = dict[str, list[str]]


def tabulate_scaling() -> Table:
    """Return the time and memory of the functions, and of the commands that need no model."""
    function_jobs = {name: ["-c", code] for name, code in _FUNCTIONS.items()}
    return _tabulate_jobs(10_000, function_jobs | _build_command_jobs(_COMMANDS))


def tabulate_model_scaling() -> Table:
    """Return the time and memory of the commands that run a model."""
    return _tabulate_jobs(300, _build_command_jobs(_MODEL_COMMANDS))


def _build_command_jobs(commands: dict[str, str]) -> _Jobs:
    return {name: ["-m", "ner_demo", *line.split()] for name, line in commands.items()}


def _tabulate_jobs(sentence_count: int, jobs: _Jobs) -> Table:
    small = _measure_jobs(sentence_count, jobs)
    large = _measure_jobs(10 * sentence_count, jobs)
    rows = []
    for name in jobs:
        small_seconds, small_bytes = small[name]
        large_seconds, large_bytes = large[name]
        times = [f"{small_seconds:.1f}", f"{large_seconds:.1f}"]
        megabytes = [f"{small_bytes / 1e6:,.0f}", f"{large_bytes / 1e6:,.0f}"]
        rows.append([name, *times, f"{large_seconds / small_seconds:.1f}x", *megabytes])
    header = [f"{sentence_count:,} sentences", "s", "s at 10x", "growth", "MB", "MB at 10x"]
    return Table(header, rows)


def _measure_jobs(sentence_count: int, jobs: _Jobs) -> dict[str, tuple[float, int]]:
    """Return the seconds and peak bytes of each job."""
    measurements = {}
    with tempfile.TemporaryDirectory() as directory:
        paths = _write_inputs(Path(directory), sentence_count) | {
            "temp": directory,
            "run": f"{directory}/run.json",
            "notes": f"{directory}/notes.jsonl",
        }
        for name, templates in jobs.items():
            arguments = [template.format_map(paths) for template in templates]
            stdin = Path(paths["texts"]) if "-" in arguments else None
            measurements[name] = measure_process(*arguments, stdin=stdin)
    return measurements


def _generate_unique_sentences(sentence_count: int, seed: int) -> list[workloads.Sentence]:
    """Append a number to each sentence, so that no job gains from a cache."""
    documents = list(ner.load_dataset("uner-en-ewt:test"))
    sentences = workloads.generate_sentences(documents, sentence_count, seed)
    return [
        ([*words, f"n{index}"], gold, predicted)
        for index, (words, gold, predicted) in enumerate(sentences)
    ]


def _mark_reviewed(row: dict[str, Any]) -> dict[str, Any]:
    return row | {
        "reviewed": True,
        "reviewer": "benchmark",
        "status": "ok",
        "labels": ["PER", "ORG", "LOC"],
        "source_sha256": compute_text_sha256(row["text"]),
        "entities": [span for span in row["entities"] if span["text"].isalpha()],
    }


def _write_inputs(directory: Path, sentence_count: int) -> dict[str, str]:
    """Write the jobs' input files, and return their paths by stem."""
    sentences = _generate_unique_sentences(sentence_count, seed=1)
    second_system = _generate_unique_sentences(sentence_count, seed=2)
    gold = workloads.to_dicts(sentences, 1)
    reviewed = (_mark_reviewed(row) for row in gold if len(row["text"]) < 400)
    names = "".join(f"Name{index} Surname\tPER\n" for index in range(sentence_count))
    contents = {
        "gold.conll": workloads.to_conll(sentences, 1),
        "a.conll": workloads.to_conll(sentences, 2),
        "b.conll": workloads.to_conll(second_system, 2),
        "tags.json": json.dumps([workloads.to_tags(sentences, side) for side in (1, 2)]),
        "texts.txt": "\n".join(row["text"] for row in gold),
        "names.tsv": names + "Google\tORG\n",
        "plan.yaml": "suites: {own: {files: gold.conll}}\nmodels: [rules]\n",
        "reviewed.jsonl": "".join(json.dumps(row) + "\n" for row in reviewed),
    }
    for name, content in contents.items():
        (directory / name).write_text(content, "utf-8")
    return {name.partition(".")[0]: (directory / name).as_posix() for name in contents}
