"""Benchmarks of GLiNER against its library, and of concurrent requests to an LLM."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import ner_demo as ner
from ner_demo.adapters.cpu import describe_cpu, has_exact_int8_sums
from ner_demo.onnx_check import ParityGate, QuantizationConfig, check_export
from ner_demo.runs import Execution
from ner_demo.training import TrainingConfig, loop
from ner_demo.training.heads import open_trainable
from ner_demo.training.rows import create_training_rows

from . import random_models
from .chat_server import serve_chat
from .harness import WORK_DIRECTORY, Result, assert_close, compute_agreement, time_contenders
from .random_models import LABELS

_LATENCY_SECONDS = 0.2


@cache
def _get_checkpoints() -> Path:
    """Return the directory of a random-weight GLiNER and its ONNX packages, built if missing."""
    directory = WORK_DIRECTORY / "gliner-stand-in"
    sample = ner.load_dataset("wikigold").select(sample=32)
    if not (directory / "onnx" / "comparison.json").exists():
        random_models.build_gliner(directory / "model", [document.text for document in sample])
        has_vnni = has_exact_int8_sums(describe_cpu()["instruction_sets"])
        recipe = QuantizationConfig(reduce_range=not has_vnni)
        name = f"gliner:{directory / 'model'}"
        check_export(
            sample,
            directory / "onnx",
            name,
            gate=ParityGate(1),
            recipe=recipe,
            execution=Execution("auto"),
        )
    return directory


def benchmark_gliner() -> Iterator[Result]:
    from gliner import GLiNER

    directory = _get_checkpoints()
    texts = [document.text for document in ner.load_dataset("wikigold").select(sample=128, seed=1)]
    library_model = GLiNER.from_pretrained(str(directory / "model"))
    model = ner.load_model(f"gliner:{directory / 'model'}")
    contenders = {
        f"inference, batch {size}": partial(library_model.inference, texts, LABELS, batch_size=size)
        for size in (1, 4, 8, 32)
    }
    contenders["GLiNER"] = partial(model.extract, texts, LABELS)
    contenders["GLiNER at batch 1"] = partial(model.extract, texts, LABELS, batch_size=1)
    for name in ("fp32", "int8"):
        package = ner.load_model(f"onnx:{directory / 'onnx' / name}")
        contenders[f"GLiNER, ONNX {name.upper()}"] = partial(package.extract, texts, LABELS)
    seconds, spans = time_contenders(contenders, rounds=2)
    fastest_peer = min(
        (name for name in seconds if name.startswith("inference")), key=seconds.__getitem__
    )
    library_spans = list(map(_convert_entities, spans[fastest_peer]))
    for name, peer, target in (
        ("GLiNER", fastest_peer, 1.5),
        ("GLiNER at batch 1", "inference, batch 1", 1 / 1.05),
        ("GLiNER, ONNX FP32", fastest_peer, 2),
        ("GLiNER, ONNX INT8", fastest_peer, 3.5),
    ):
        if "INT8" not in name:
            assert_close(f"the spans of {name}", compute_agreement(spans[name], library_spans), 1)
        yield Result(f"{name}, {len(texts)} sentences", seconds[name], peer, seconds[peer], target)


def _convert_entities(entities: list[dict[str, Any]]) -> list[tuple[int, int, int, str]]:
    """Return the library's `entities` with the field order of `Span`."""
    return [(entity["start"], entity["end"], 0, entity["label"]) for entity in entities]


def benchmark_training() -> Iterator[Result]:
    """Time one epoch on the same rows, with each implementation's default batch size."""
    base = "sentence-transformers/all-MiniLM-L6-v2"
    gold = ner.load_dataset("ncbi-disease:train")
    yield compare_training(base, gold.select(sample=800), gold.labels, "cpu", target=1.5)


def compare_training(
    base: str, gold: Iterable[ner.Document], labels: Mapping[str, str], device: str, target: float
) -> Result:
    model = open_trainable(base, "spans", labels, download=True)
    peer_model = open_trainable(base, "spans", labels, download=True)
    rows = [
        row for document in gold for row in create_training_rows(document, labels, model, True).rows
    ]
    config = TrainingConfig(epochs=1, device=device)
    with tempfile.TemporaryDirectory() as directory:
        options = {
            "max_steps": math.ceil(len(rows) / 8),
            "use_cpu": device == "cpu",
            "disable_tqdm": True,
            "bf16": config.mixed_precision(),
        }
        skip_evaluation: Any = lambda: {"f1": 0.0}  # noqa: E731
        seconds, _ = time_contenders(
            {
                "ours": lambda: loop.run_training(
                    model, rows, config, Path(directory, "a"), skip_evaluation
                ),
                "peer": lambda: peer_model.library.train_model(
                    rows, None, output_dir=f"{directory}/b", **options
                ),
            },
            rounds=1,
        )
    return Result(
        f"training, {len(rows)} sentences", seconds["ours"], "train_model", seconds["peer"], target
    )


def benchmark_llm_concurrency() -> Iterator[Result]:
    texts = [document.text for document in ner.load_dataset("wikigold")[:96]]
    with serve_chat(_LATENCY_SECONDS) as url:
        contenders = {}
        for concurrency in (1, 16):
            model = ner.load_model("llm:slow", self_hosted=url, concurrency=concurrency)
            contenders[str(concurrency)] = partial(model.extract, texts, LABELS)
        seconds, _ = time_contenders(contenders, rounds=1)
    yield Result(
        "16 LLM requests at once, 200 ms each", seconds["16"], "one at a time", seconds["1"], 12
    )
