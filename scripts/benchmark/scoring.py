"""Benchmarks of scoring, intervals and start-up."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import ner_demo as ner

from . import workloads
from .harness import Result, assert_close, time_contenders

SENTENCE_COUNT = 20_000
#: The indices of the gold and the predicted spans in a `workloads.Sentence`.
_GOLD_SIDE = 1
_PREDICTED_SIDE = 2
_IGNORE_INDEX = -100

_Rows = list[dict[str, Any]]


def benchmark_spans() -> Iterator[Result]:
    """Time `score` against nervaluate."""
    sentences = workloads.generate_sentences(workloads.load_crossner(), SENTENCE_COUNT)
    rows = _convert_to_rows(sentences)
    # Dicts that are built one by one are scattered in memory, which slows a fast scorer the most.
    yield _time_score("read from JSON", *json.loads(json.dumps(rows)))
    yield _time_score("built in a loop", *rows)


def _convert_to_rows(sentences: list[workloads.Sentence]) -> tuple[_Rows, _Rows]:
    """Return the gold documents and the prediction records."""
    return workloads.to_dicts(sentences, _GOLD_SIDE), workloads.to_dicts(sentences, _PREDICTED_SIDE)


def _convert_to_tags(
    sentences: list[workloads.Sentence],
) -> tuple[list[list[str]], list[list[str]]]:
    """Return the gold tags and the predicted tags."""
    return workloads.to_tags(sentences, _GOLD_SIDE), workloads.to_tags(sentences, _PREDICTED_SIDE)


def _convert_to_inclusive_ends(row: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the spans of `row` as nervaluate takes them."""
    return [span | {"end": span["end"] - 1} for span in row["entities"]]


def _score_to_dict(gold: _Rows, predicted: _Rows) -> dict[str, Any]:
    return ner.score(gold, predicted).to_dict()


def _time_score(origin: str, gold: _Rows, predicted: _Rows) -> Result:
    from nervaluate import Evaluator

    labels = sorted({span["label"] for document in gold for span in document["entities"]})
    peer_inputs = [list(map(_convert_to_inclusive_ends, rows)) for rows in (gold, predicted)]
    seconds, outputs = time_contenders(
        {
            "ours": lambda: _score_to_dict(gold, predicted),
            "peer": lambda: Evaluator(*peer_inputs, tags=labels, loader="dict").evaluate(),
        }
    )
    for scheme, metrics in outputs["ours"]["schemes"].items():
        peer_metrics = outputs["peer"]["overall"]["ent_type" if scheme == "type" else scheme]
        # nervaluate pairs greedily, so its F1 can be slightly below that of the optimal pairing.
        assert_close(f"{scheme} F1", metrics["f1"], peer_metrics.f1, 0.002)
    workload = f"score, {SENTENCE_COUNT:,} sentences {origin}"
    return Result(workload, seconds["ours"], "nervaluate", seconds["peer"], 40)


def benchmark_tags() -> Iterator[Result]:
    """Time `score_tags` against seqeval and SeqScore."""
    from seqeval.metrics import f1_score
    from seqscore.scoring import score_label_sequences

    sentences = workloads.generate_sentences(workloads.load_crossner(), SENTENCE_COUNT)
    gold, predicted = _convert_to_tags(sentences)
    seconds, f1 = time_contenders(
        {
            "ours": lambda: ner.score_tags(gold, predicted).to_dict()["micro"]["f1"],
            "seqeval f1_score": lambda: f1_score(gold, predicted),
            "SeqScore": lambda: score_label_sequences(predicted, gold, "BIO", repair=None)[0].f1,
        },
        rounds=5,
    )
    our_seconds = seconds.pop("ours")
    workload = f"score_tags, {SENTENCE_COUNT:,} sentences"
    for peer, peer_seconds in seconds.items():
        assert_close(f"F1 from {peer}", f1["ours"], f1[peer])
        yield Result(workload, our_seconds, peer, peer_seconds, 4)


def benchmark_interval() -> Iterator[Result]:
    """Time `Score.interval` against SciPy's bootstrap."""
    import numpy as np
    from scipy.stats import bootstrap

    sentences = workloads.generate_sentences(workloads.load_crossner(), 10 * SENTENCE_COUNT)
    gold, predicted = _convert_to_tags(sentences)
    # A score caches its interval, so each round needs a new one.
    scores = [ner.score_tags(gold, predicted) for _ in range(3)]
    for score in scores:
        score.to_dict()
    columns = tuple(np.array(scores[0].get_unit_vectors("strict")).T.copy())

    def compute_f1(credit: Any, total: Any, axis: int) -> Any:
        return credit.sum(axis) / total.sum(axis)

    run_scipy = partial(
        bootstrap, columns, compute_f1, n_resamples=1_000, paired=True, method="percentile"
    )
    seconds, intervals = time_contenders(
        {
            "ours": lambda: scores.pop().interval(),
            "peer": lambda: run_scipy(batch=10, rng=0).confidence_interval,
        }
    )
    for bound, peer_bound in zip(intervals["ours"], intervals["peer"], strict=True):
        assert_close("the interval", bound, peer_bound, 2e-4)
    workload = f"interval, {len(sentences):,} documents"
    yield Result(workload, seconds["ours"], "SciPy", seconds["peer"], 2)


def benchmark_long_document() -> Iterator[Result]:
    """Time `score` on one long document against the same spans in many short ones."""
    sentences = workloads.generate_sentences(workloads.load_crossner(), SENTENCE_COUNT)
    while sum(len(sentence[_GOLD_SIDE]) for sentence in sentences) > 100_500:
        del sentences[-50:]
    document = _concatenate_sentences(sentences)
    seconds, outputs = time_contenders(
        {
            "one": partial(_score_to_dict, *_convert_to_rows([document])),
            "many": partial(_score_to_dict, *_convert_to_rows(sentences)),
        },
        rounds=5,
    )
    for scheme, metrics in outputs["one"]["schemes"].items():
        assert_close(f"{scheme} F1", metrics["f1"], outputs["many"]["schemes"][scheme]["f1"])
    workload = f"one document, {len(document[1]):,} spans"
    yield Result(workload, seconds["one"], "ours, many documents", seconds["many"], 0.67)


def _concatenate_sentences(sentences: list[workloads.Sentence]) -> workloads.Sentence:
    all_tokens: list[str] = []
    all_gold = []
    all_predicted = []
    for tokens, gold, predicted in sentences:
        offset = len(all_tokens)
        all_gold += [(start + offset, end + offset, label) for start, end, label in gold]
        all_predicted += [(start + offset, end + offset, label) for start, end, label in predicted]
        all_tokens += tokens
    return all_tokens, all_gold, all_predicted


def benchmark_start_up() -> Iterator[Result]:
    """Time the default command against a process that imports three standard modules."""
    with tempfile.TemporaryDirectory() as directory:
        run_process = partial(subprocess.run, check=True, capture_output=True, cwd=directory)
        bare_imports = "import argparse, json, dataclasses"
        seconds, _ = time_contenders(
            {
                "ours": lambda: run_process([sys.executable, "-m", "ner_demo.evaluate"]),
                "bare": lambda: run_process([sys.executable, "-c", bare_imports]),
            },
            rounds=20,
        )
    yield Result("the default command", seconds["ours"], "bare imports", seconds["bare"], 0.2)


def benchmark_trainer_metrics() -> Iterator[Result]:
    """Time `compute_metrics` against the code of Hugging Face's token-classification example."""
    import numpy as np
    from seqeval.metrics import accuracy_score, classification_report

    sentences = workloads.generate_sentences(workloads.load_crossner(), 5_000)
    gold_tags, predicted_tags = _convert_to_tags(sentences)
    class_names = sorted(set[str]().union(*gold_tags, *predicted_tags))

    def encode_tags(tag_lists: list[list[str]]) -> Any:
        """Return padded class IDs, with a special token at each end of a sentence."""
        class_ids = np.full((len(tag_lists), 2 + max(map(len, tag_lists))), _IGNORE_INDEX)
        for row, sentence_tags in zip(class_ids, tag_lists, strict=True):
            row[1 : 1 + len(sentence_tags)] = list(map(class_names.index, sentence_tags))
        return class_ids

    labels = encode_tags(gold_tags)
    logits = np.eye(len(class_names), dtype=np.float32)[encode_tags(predicted_tags).clip(0)]

    def run_example() -> float:
        # The nested comprehensions are the example's.
        rows = list(zip(logits.argmax(axis=2), labels, strict=True))
        predicted = [
            [
                class_names[class_id]
                for class_id, label in zip(*row, strict=True)
                if label != _IGNORE_INDEX
            ]
            for row in rows
        ]
        gold = [[class_names[label] for label in row[1] if label != _IGNORE_INDEX] for row in rows]
        accuracy_score(gold, predicted)
        report = classification_report(gold, predicted, output_dict=True, zero_division=0)
        return float(report["micro avg"]["f1-score"])

    metrics = ner.compute_metrics(class_names, per_label=True)
    seconds, f1 = time_contenders(
        {"ours": lambda: metrics((logits, labels))["f1"], "peer": run_example}
    )
    assert_close("F1", f1["ours"], f1["peer"])
    yield Result("compute_metrics, 5,000 sentences", seconds["ours"], "seqeval", seconds["peer"], 5)
