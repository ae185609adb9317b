"""Benchmarks of token classifiers: training speed, inference speed and review selection."""

import random
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from statistics import mean
from typing import Any

import ner_demo as ner
from ner_demo.adapters import checkpoints
from ner_demo.data.annotations import read_annotations
from ner_demo.distillation.distilling import DEFAULT_BASE_MODEL
from ner_demo.models import PINS
from ner_demo.rendering.display import Table
from ner_demo.teacher import annotate
from ner_demo.teacher.selection import rank_by_uncertainty
from ner_demo.training import Student, TrainingConfig, convert_gold, finetune, loop
from ner_demo.training.heads import open_trainable
from ner_demo.training.rows import create_training_rows

from .harness import Result, time_contenders, time_in_subprocess

#: The number of reviewed words at the start of a simulation, and after a round in random order.
_INITIAL_WORD_COUNT = 6_000
_FINAL_WORD_COUNT = 24_000


def measure_training_speed() -> Iterator[Result]:
    """Time one training epoch over the same sentences, with our loop and with the peer's.

    The peer is the transformers token-classification example with its defaults: batches of 8 in
    random order, dynamic padding, and FP32.
    """
    import transformers

    gold = ner.load_dataset("ncbi-disease:train").select(sample=1_600)
    model = open_trainable(DEFAULT_BASE_MODEL, "tokens", gold.labels, download=True)
    rows = [
        row
        for document in gold
        for row in create_training_rows(document, gold.labels, model, True).rows
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_BASE_MODEL)

    def create_peer_example(row: dict[str, Any]) -> dict[str, Any]:
        encoding = tokenizer(row["tokenized_text"], is_split_into_words=True)
        # The classes are 0 for O, 1 for B and 2 for I. Only a word's first subword has one.
        word_classes = {
            index: 1 if index == first else 2
            for first, last, _ in row["ner"]
            for index in range(first, last + 1)
        }
        word_ids = encoding.word_ids()
        labels = [
            -100 if word_id in (None, previous_id) else word_classes.get(word_id, 0)
            for previous_id, word_id in zip([None, *word_ids], word_ids, strict=False)
        ]
        return {**encoding, "labels": labels}

    with tempfile.TemporaryDirectory() as directory:
        peer = transformers.Trainer(
            transformers.AutoModelForTokenClassification.from_pretrained(
                DEFAULT_BASE_MODEL, num_labels=3
            ),
            transformers.TrainingArguments(
                f"{directory}/b", num_train_epochs=1, use_cpu=True, disable_tqdm=True
            ),
            transformers.DataCollatorForTokenClassification(tokenizer),
            list(map(create_peer_example, rows)),
        )

        def skip_evaluation() -> dict[str, Any]:
            return {"f1": 0.0}

        def create_training_run(dtype: str | None) -> Any:
            trainable = open_trainable(DEFAULT_BASE_MODEL, "tokens", gold.labels, download=False)
            config = TrainingConfig(epochs=1, dtype=dtype)
            output_directory = Path(directory, str(dtype))
            return lambda: loop.run_training(
                trainable, rows, config, output_directory, skip_evaluation
            )

        training_runs = {
            "default": create_training_run(None),
            "FP32": create_training_run("float32"),
            "peer": peer.train,
        }
        seconds, _ = time_contenders(training_runs, 1)
    for name, target in (("default", 2), ("FP32", None)):
        workload = f"a token classifier, {len(rows):,} sentences, {name}"
        yield Result(workload, seconds[name], "the transformers example", seconds["peer"], target)


def measure_distilled_package() -> Iterator[Result]:
    """Time the package from the example in docs/training.md against its teacher's pipeline."""
    package_directory = Path("artifacts/distilled/int8")
    if not package_directory.exists():
        return
    texts = [document.text for document in ner.load_dataset("wikigold").select(sample=300, seed=3)]
    teacher_directory = checkpoints.locate_checkpoint(PINS["encoder"].checkpoint, True, "encoder")
    peer_seconds = min(
        time_in_subprocess(
            "pipeline", texts, 1, model=teacher_directory, batch_size=batch_size
        ).seconds
        for batch_size in (1, 8, 32)
    )
    student_seconds = time_in_subprocess(
        "ours", texts, 2, model=f"onnx:{package_directory}"
    ).seconds
    workload = "a distilled INT8 student, 300 sentences"
    yield Result(workload, student_seconds, "encoder's pipeline", peer_seconds, 25)


def compare_review_strategies() -> Table:
    """Compare the selection of records by uncertainty with random selection.

    A student trained on the first reviews pre-annotates the other records. The gold simulates the
    reviewer.
    """
    simulations = [_simulate_review(seed) for seed in range(3)]
    rows = []
    for strategy in simulations[0]:
        f1_scores = [simulation[strategy] for simulation in simulations]
        rows.append([strategy, *(f"{f1:.3f}" for f1 in f1_scores), f"{mean(f1_scores):.3f}"])
    return Table(["test F1 on NCBI-disease", "seed 0", "seed 1", "seed 2", "mean"], rows)


def _simulate_review(seed: int) -> dict[str, float]:
    """Return the test F1 of the student that each selection strategy leads to."""
    gold = ner.load_dataset("ncbi-disease:train")
    test = ner.load_dataset("ncbi-disease:test")
    development = ner.load_dataset("ncbi-disease:dev").select(sample=100)
    pool = random.Random(seed).sample(list(gold), len(gold))

    with tempfile.TemporaryDirectory() as directory:

        def train_student(name: str, documents: Sequence[ner.Document]) -> Student:
            train = replace(gold, documents=tuple(documents))
            rows_directory = Path(directory, "rows")
            convert_gold(
                train,
                development,
                test,
                rows_directory,
                DEFAULT_BASE_MODEL,
                head="tokens",
                leave_out=True,
            )
            recipe = TrainingConfig(epochs=5, batch_size=8, seed=seed)
            return finetune(rows_directory, DEFAULT_BASE_MODEL, Path(directory, name), recipe)

        initial_documents = _take_prefix(pool, _INITIAL_WORD_COUNT)
        remaining_by_id = {
            document.document_id: document for document in pool[len(initial_documents) :]
        }
        teacher = ner.load_model(train_student("first", initial_documents).name)
        records_path = Path(directory, "records.jsonl")
        annotate(remaining_by_id.values(), list(gold.labels), teacher, records_path)
        ranked_documents = list(initial_documents)
        for annotation in rank_by_uncertainty(read_annotations(records_path), ()):
            ranked_documents.append(remaining_by_id[annotation.document_id])
        word_budget = 2 * _FINAL_WORD_COUNT // 3
        selections = {
            f"random, {word_budget:,} words": _take_prefix(pool, word_budget),
            f"uncertain, {word_budget:,} words": _take_prefix(ranked_documents, word_budget),
            f"random, {_FINAL_WORD_COUNT:,} words": _take_prefix(pool, _FINAL_WORD_COUNT),
        }
        return {
            strategy: train_student(strategy, documents).summary["test"]["student"]["f1"]
            for strategy, documents in selections.items()
        }


def _take_prefix(documents: Sequence[ner.Document], max_word_count: int) -> Sequence[ner.Document]:
    """Return the longest prefix of `documents` that has at most `max_word_count` words."""
    cumulative_counts = accumulate(len(document.text.split()) for document in documents)
    return documents[: sum(count <= max_word_count for count in cumulative_counts)]
