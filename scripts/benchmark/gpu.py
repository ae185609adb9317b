"""The GPU benchmarks, on random-weight models that need no download. They take under 8 minutes.

Without a GPU, the same code runs on a small sample as a smoke test, with no targets.
"""

import contextlib
import os
import random
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import ner_demo as ner
from ner_demo.adapters.torch_runtime import select_device
from ner_demo.data import SAMPLE

from . import random_models, zero_shot
from .harness import Result, compute_agreement, measure_process, time_in_subprocess

#: Compilation can take minutes. A peer that exceeds this timeout is omitted.
_PEER_TIMEOUT_SECONDS = 90


def benchmark_gpu() -> Iterator[Result]:
    device = select_device()
    scale = 1 if device != "cpu" else 1 / 500
    texts = _load_sentences(int(50_000 * scale))
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        tokenizer_directory = _train_tokenizer(texts, directory / "tokenizer")
        line_count = int(1e6 * scale**1.3)
        results = list(
            _benchmark_classifier(texts, tokenizer_directory, directory, device, line_count)
        )
        if find_spec("gliner"):
            results += _benchmark_gliner(
                texts[: len(texts) // 5], tokenizer_directory, directory, device
            )
    for result in results:
        yield result if device != "cpu" else replace(result, target=None)


def _benchmark_classifier(
    texts: list[str], tokenizer_directory: Path, directory: Path, device: str, line_count: int
) -> Iterator[Result]:
    checkpoint = random_models.build_classifier(
        directory / "tagger", tokenizer_directory, texts[:32]
    )
    model = f"hf:{checkpoint}"
    sample = texts[: len(texts) // 10]
    timing = time_in_subprocess("ours", texts, 2, 200, model=model, device=device)
    fp32_timing = time_in_subprocess("ours", sample, 1, model=model, device=device, dtype="float32")
    # Random weights put far more words near a tie than trained ones, so this is a lower bound.
    fp32_agreement = compute_agreement(fp32_timing.spans, timing.spans[: len(sample)])
    yield Result(
        f"BERT-base on {device}, agreement {fp32_agreement:.4f}",
        1e6 * timing.seconds / len(texts),
        "30,000 a second",
        1e6 / 30_000,
        target=1,
        unit="µs",
    )
    yield Result("the same, p50 at batch 1", 1e3 * timing.p50, "the goal", 1.5, target=1, unit="ms")
    with (directory / "lines.txt").open("w", encoding="utf-8") as file:
        file.writelines(f"{text}\n" for text in islice(cycle(texts), line_count))
    arguments = "--model", model, "--device", device, directory / "lines.txt"
    seconds, _ = measure_process(
        "-m", "ner_demo.extract", *arguments, "--output", directory / "out.jsonl"
    )
    yield Result(
        f"extract, {line_count:,} lines", seconds, "15,000 a second", line_count / 15_000, 1
    )


def _benchmark_gliner(
    texts: list[str], tokenizer_directory: Path, directory: Path, device: str
) -> Iterator[Result]:
    model = random_models.build_gliner(
        directory / "gliner", texts[:32], tokenizer_directory=tokenizer_directory
    )
    options: dict[str, Any] = {"labels": random_models.LABELS, "device": device}
    timing = time_in_subprocess("ours", texts, 2, model=f"gliner:{model}", **options)
    peer_timings = {}
    variants = [
        ("its library, batch 64", 64, False, False),
        ("its library, batch 256, packed", 256, True, False),
    ]
    if device != "cpu":
        variants.append(("its library, batch 64, compiled", 64, False, True))
    for name, batch_size, use_packing, use_compilation in variants:
        peer_options: dict[str, Any] = options | {
            "batch_size": batch_size,
            "use_packing": use_packing,
            "use_compilation": use_compilation,
        }
        with contextlib.suppress(subprocess.TimeoutExpired):
            peer_timings[name] = time_in_subprocess(
                "gliner", texts, 1, timeout=_PEER_TIMEOUT_SECONDS, model=model, **peer_options
            )
    fastest_peer = min(peer_timings, key=lambda name: peer_timings[name].seconds)
    peer_timing = peer_timings[fastest_peer]
    description = f"GLiNER, agreement {compute_agreement(peer_timing.spans, timing.spans):.3f}"
    yield Result(description, timing.seconds, fastest_peer, peer_timing.seconds, 4)
    if find_spec("accelerate"):
        gold = []
        for index, (text, spans) in enumerate(zip(texts[:3_200], timing.spans, strict=False)):
            entities = tuple(
                ner.Span(start, end, text[start:end], label) for start, end, _, label in spans
            )
            gold.append(ner.Document(str(index), text, entities))
        labels = {label: label for label in random_models.LABELS}
        yield zero_shot.compare_training(str(model), gold, labels, device, target=2)


def _load_sentences(count: int) -> list[str]:
    """Return `count` sentences: wikigold's if available, or else random words from the sample."""
    if "NER_DEMO_DATA" in os.environ:
        return list(
            islice(cycle(document.text for document in ner.load_dataset("wikigold")), count)
        )
    words = " ".join(document.text for document in ner.load_dataset(SAMPLE)).split()
    generator = random.Random(0)
    return [" ".join(generator.choices(words, k=generator.randint(5, 45))) for _ in range(count)]


def _train_tokenizer(texts: list[str], directory: Path) -> Path:
    """Save a tokenizer that splits wikigold's sentences into about as many subwords as BERT's."""
    import transformers

    untrained_tokenizer = transformers.BertTokenizer(do_lower_case=False, model_max_length=512)
    untrained_tokenizer.train_new_from_iterator(texts[:2_000], 4_000).save_pretrained(directory)
    return directory
