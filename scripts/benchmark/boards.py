"""A large leaderboard, and the cost of running on Ray."""

import json
import random
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import ner_demo as ner
from ner_demo.io.atomic import write_json
from ner_demo.runs import Execution, evaluate
from ner_demo.runs.matrix import FORMAT, INDEX_FILE_NAME, VERSION

from . import workloads
from .harness import WORK_DIRECTORY, Result, assert_close, measure_process, time_contenders

MODEL_COUNT = 26
DATASET_COUNT = 46
DOCUMENT_COUNT = 100
_TRACKS = (
    {"role": "general", "language": "en", "family": "English"},
    {"role": "multilingual", "language": "de", "family": "Germanic"},
    {"role": "biomedical", "language": "en", "family": "English"},
)
_CLICK_SELECTORS = (
    "#tab-1",
    "#scheme-type",
    "#sort-1-4",
    ".heat button",
    "#page-Next",
    "#close",
    "#compare-1",
)
#: Reading `offsetTop` forces a layout, so the time includes it.
_TIME_CLICK_SCRIPT = (
    "element => { const start = performance.now(); element.click(); "
    "document.body.offsetTop; return performance.now() - start }"
)


class _NoisyModel:
    """Predicts the gold with seeded errors and scores, so that every page section has content."""

    def __init__(self, gold: ner.Dataset, label_accuracy: float) -> None:
        self._spans_by_text = {document.text: document.entities for document in gold}
        self._label_accuracy = label_accuracy
        self._generator = random.Random(label_accuracy)

    def extract(self, texts: list[str], labels: list[str]) -> list[list[dict[str, Any]]]:
        return [
            [self._perturb_span(span, labels) for span in self._spans_by_text[text]]
            for text in texts
        ]

    def _perturb_span(self, span: ner.Span, labels: list[str]) -> dict[str, Any]:
        end = span.end
        if self._generator.random() > 0.9 and span.end - span.start > 1:
            end -= 1
        score = self._generator.random() ** 0.4
        label = span.label
        if self._generator.random() >= self._label_accuracy:
            label = self._generator.choice(labels)
        return {"start": span.start, "end": end, "score": score, "label": label}


def _write_bench_directory(directory: Path) -> None:
    """Write the files that `bench` would write, for samples of real sentences."""
    corpus = ner.load_dataset("crossner-politics")
    cells = []
    for dataset_index in range(DATASET_COUNT):
        sample = corpus.select(sample=DOCUMENT_COUNT, seed=dataset_index)
        gold = replace(sample, name=f"data-{dataset_index}")
        track = _TRACKS[dataset_index % len(_TRACKS)]
        for model_index in range(MODEL_COUNT):
            model = ner.load_model(_NoisyModel(gold, 0.5 + model_index / 60))
            model.name = f"model-{model_index}"
            file_name = f"{dataset_index}/{model_index}.json"
            evaluate(gold, [model], execution=Execution("auto"), output=directory / file_name)
            cell = {"model": model.name, "dataset": gold.name, "file": file_name, "state": "done"}
            cells.append(cell | track | {"trained_on": False})
    write_json(directory / INDEX_FILE_NAME, {"format": FORMAT, "version": VERSION, "cells": cells})


def time_report() -> Iterator[Result]:
    """Time `report` on a large leaderboard, and its page in Chromium if that is installed."""
    bench_directory = WORK_DIRECTORY / "board"
    page_path = WORK_DIRECTORY / "board.html"
    if not (bench_directory / INDEX_FILE_NAME).exists():
        _write_bench_directory(bench_directory)
    command = ["-m", "ner_demo.report", bench_directory, "--examples", "--output", page_path]
    seconds, _ = min(measure_process(*command) for _ in range(2))
    workload = f"report, {MODEL_COUNT} x {DATASET_COUNT} x {DOCUMENT_COUNT}"
    yield Result(workload, seconds, "the limit", 10, target=1)
    yield Result(workload, page_path.stat().st_size / 1e6, "the limit", 10, target=1, unit="MB")
    if chromium_path := shutil.which("chromium"):
        yield from _time_page(page_path, chromium_path)


def _time_page(page_path: Path, chromium_path: str) -> Iterator[Result]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(executable_path=chromium_path, args=flags).new_page()
        seconds, _ = time_contenders(
            {"open": lambda: page.goto(page_path.resolve().as_uri())}, rounds=1
        )
        click_milliseconds = [
            page.locator(selector).first.evaluate(_TIME_CLICK_SCRIPT)
            for selector in _CLICK_SELECTORS
        ]
    yield Result("opening that page", seconds["open"], "the limit", 1, target=1)
    workload = f"the slowest of {len(_CLICK_SELECTORS)} clicks on it"
    yield Result(workload, max(click_milliseconds) / 1000, "the limit", 0.1, target=1)


def time_ray_overhead() -> Iterator[Result]:
    """Time `extract` with and without `--ray` on one machine."""
    texts = [document.text for document in workloads.load_crossner()][:4_500]
    seconds = {}
    spans = {}
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "texts.txt")
        input_path.write_text("\n".join(texts), "utf-8")
        for name, flags in (("local", []), ("ray", ["--ray"])):
            output_path = Path(directory, f"{name}.jsonl")
            options = ["--model", "encoder", "--output", output_path, *flags]
            seconds[name], _ = measure_process("-m", "ner_demo.extract", input_path, *options)
            records = map(json.loads, output_path.read_text("utf-8").splitlines())
            spans[name] = [
                [(span["start"], span["end"], span["label"]) for span in record["entities"]]
                for record in records
            ]
    assert_close("the spans", spans["ray"] == spans["local"], True)
    workload = f"extract --ray, {len(texts):,} sentences"
    yield Result(workload, seconds["ray"], "without Ray", seconds["local"], target=1 / 1.1)
