"""How fast PII is masked, and what leaks on data that played no part in tuning."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import ner_demo as ner
from ner_demo.rendering.display import Table
from ner_demo.streaming.leakage import measure

from .harness import (
    ROOT,
    WORK_DIRECTORY,
    Result,
    assert_close,
    compute_agreement,
    extract_release,
    measure_process,
    time_in_subprocess,
)

_DETECTORS = ("presidio", "privacy-filter", "encoder+patterns", "pii", "pii-max")
#: Put annotated_data/main of github.com/mooselab/SDLog here, to have server logs measured too.
_SDLOG_DIRECTORY = WORK_DIRECTORY / "sdlog"


def time_masking() -> Iterator[Result]:
    """Time one stream, 50 concurrent streams, and `redact` on a large file."""
    sentences = [document.text for document in ner.load_dataset("wikigold")]
    text = " ".join(sentences[:120])
    single_stream = time_in_subprocess("streams", [text], rounds=1, model="pii")
    workload = f"pii, {len(text):,} characters in fours"
    yield Result(workload, single_stream.seconds, "1,000 a second", len(text) / 1000, target=1)
    texts = [" ".join(sentences[first : first + 4]) for first in range(200, 400, 4)]
    with extract_release() as release_directory:
        current, release = (
            time_in_subprocess("streams", texts, rounds=1, source=source, model="encoder+patterns")
            for source in (ROOT, release_directory)
        )
    assert_close(
        "the masked characters", compute_agreement(current.spans, release.spans), 1, tolerance=0.1
    )
    workload = "50 async streams, encoder+patterns"
    yield Result(workload, current.seconds, "release 0.1.0", release.seconds, target=3)
    yield _measure_large_file(sentences)


def _measure_large_file(sentences: list[str]) -> Result:
    with TemporaryDirectory() as directory:
        peak_gigabytes = []
        for line_count in (10_000, 100_000):
            texts = islice(cycle(sentences), line_count)
            lines = (f"user=u{index} {text}\n" for index, text in enumerate(texts))
            log_path = Path(directory, f"{line_count}.log")
            log_path.write_text("".join(lines), "utf-8")
            options = ["--model", "patterns", "--output", Path(directory, f"{line_count}.out")]
            seconds, peak_bytes = measure_process("-m", "ner_demo.redact", log_path, *options)
            peak_gigabytes.append(peak_bytes / 1e9)
        bytes_per_second = log_path.stat().st_size / seconds
    workload = f"redact with patterns, 100,000 lines ({bytes_per_second:,.0f} bytes a second)"
    return Result(workload, peak_gigabytes[1], "10,000 lines", peak_gigabytes[0], unit="GB")


def _load_held_out_datasets() -> dict[str, ner.Dataset]:
    """Return the part of each dataset that no threshold or rule was tuned on."""
    wnut = ner.load_dataset("wnut17:test")
    person_documents = []
    for document in wnut:
        persons = tuple(span for span in document.entities if span.label == "person")
        person_documents.append(replace(document, entities=persons))
    datasets = {
        "presidio-synth": ner.load_dataset("presidio-synth")[750:],
        "WNUT test, persons": replace(wnut, documents=tuple(person_documents)),
        "eds-pseudo": ner.load_dataset("eds-pseudo-synth")[500:],
        "MEDDOCAN": ner.load_dataset("meddocan:test25"),
    }
    log_paths = sorted(_SDLOG_DIRECTORY.glob("*.txt"))
    if logs := [ner.load_dataset(path, format="conll") for path in log_paths]:
        lines = (line for log in logs for line in log[1_000:].select(sample=50))
        documents = (replace(line, document_id=str(index)) for index, line in enumerate(lines))
        datasets["SDLog"] = replace(logs[0], documents=tuple(documents))
    return datasets


def tabulate_detectors() -> Table:
    """Return each detector's leaked and overmasked shares on the held-out datasets."""
    datasets = _load_held_out_datasets()
    rows = []
    for name in _DETECTORS:
        model = ner.load_model(name, download=True)
        row = [name]
        for dataset in datasets.values():
            figures = measure(dataset, model, hold_backs=(), chunk_size=10_000).figures
            leaked_percent = 100 * figures["leaked_share"]
            overmasked_percent = 100 * figures["overmasked_share"]
            row.append(f"{leaked_percent:.1f} / {overmasked_percent:.1f}")
        rows.append(row)
    return Table(["per cent leaked / overmasked", *datasets], rows)


def tabulate_leakage() -> Table:
    """Return both policies' leakage on long documents, each of 15 consecutive short ones."""
    dataset = ner.load_dataset("presidio-synth")
    documents = []
    for first in range(900, 1_500, 15):
        text = ""
        spans = []
        for part in dataset[first : first + 15]:
            offset = len(text)
            spans += [
                span._replace(start=span.start + offset, end=span.end + offset)
                for span in part.entities
            ]
            text += part.text + "\n"
        documents.append(ner.Document(str(first), text, tuple(spans)))
    model = ner.load_model("pii", download=True)
    leakage = measure(replace(dataset, documents=tuple(documents)), model, hold_backs=(40, 80, 160))
    return next(block for block in leakage.build_blocks() if isinstance(block, Table))
