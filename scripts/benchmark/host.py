"""Benchmarks of host-side processing with tiny models, of a sparse model, and of the defaults."""

import tempfile
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import ner_demo as ner
from ner_demo.adapters import checkpoints
from ner_demo.models import PINS

from . import random_models, workloads
from .harness import (
    ROOT,
    Result,
    assert_close,
    compute_agreement,
    extract_release,
    measure_process,
    time_in_subprocess,
)

_SENTENCE_COUNT = 20_000


def compare_with_release() -> Iterator[Result]:
    """Compare with release 0.1.0, on distinct sentences so that caches gain nothing extra."""
    names = ("wnut17:train", "uner-en-ewt:dev", "uner-en-ewt", "bc5cdr", "ncbi-disease:train")
    documents = [document for name in names for document in ner.load_dataset(name)]
    documents += workloads.load_crossner()
    short_texts = (document.text for document in documents if len(document.text) < 600)
    texts = list(dict.fromkeys(short_texts))[:_SENTENCE_COUNT]
    with tempfile.TemporaryDirectory() as directory, extract_release() as release_directory:
        tokenizer_directory = random_models.locate_encoder_tokenizer()
        sample = texts[::100]
        tagger = random_models.build_classifier(
            Path(directory, "tagger"), tokenizer_directory, sample, **random_models.TINY_CONFIG
        )
        gliner = random_models.build_gliner(
            Path(directory, "gliner"), sample, 4, **random_models.TINY_CONFIG
        )
        for name, model in (("classifier", f"hf:{tagger}"), ("GLiNER", f"gliner:{gliner}")):
            # The release had this threshold for every model.
            options: dict[str, Any] = {
                "model": model,
                "labels": random_models.LABELS,
                "threshold": 0.5,
            }
            timing = time_in_subprocess("ours", texts, 2, 0, ROOT, **options)
            release_timing = time_in_subprocess("ours", texts, 2, 0, release_directory, **options)
            spans = timing.spans
            release_spans = release_timing.spans
            if name == "GLiNER":  # At this width the labels tie, and rounding decides among them.
                spans = list(map(_remove_labels, spans))
                release_spans = list(map(_remove_labels, release_spans))
            assert_close("the spans", compute_agreement(spans, release_spans), 1, 0.02)
            description = f"a {name} of width 4, {len(texts):,} sentences"
            yield Result(description, timing.seconds, "release 0.1.0", release_timing.seconds, 3)
        yield from _benchmark_extract_memory(tagger, texts, Path(directory))


def _remove_labels(spans: list[Any]) -> list[Any]:
    return [(*span[:3], "") for span in spans]


def _benchmark_extract_memory(tagger: Path, texts: list[str], directory: Path) -> Iterator[Result]:
    """Compare the peak memory of `extract` on a million lines with that on 100,000."""
    input_path = directory / "lines.txt"
    measurements = []
    for line_count in (100_000, 1_000_000):
        lines = (f"{text} {index}\n" for index, text in enumerate(islice(cycle(texts), line_count)))
        with input_path.open("w", encoding="utf-8") as file:
            file.writelines(lines)
        arguments = "--model", f"hf:{tagger}", input_path, "--output", directory / str(line_count)
        measurements.append(measure_process("-m", "ner_demo.extract", *arguments))
    (_, baseline_peak_bytes), (seconds, peak_bytes) = measurements
    yield Result(
        f"extract with it, a million lines ({1e6 / seconds:,.0f} a second)",
        peak_bytes / 1e9,
        "100,000 lines",
        baseline_peak_bytes / 1e9,
        target=0.9,
        unit="GB",
    )


def benchmark_sparse_model() -> Iterator[Result]:
    """Compare Privacy Filter with the transformers pipeline.

    The pipeline doesn't decode as the model card specifies, so INT8's agreement is measured with
    this package's FP32.
    """
    directory = checkpoints.locate_checkpoint(PINS["privacy-filter"].checkpoint, True, "encoder")
    documents = ner.load_dataset("presidio-synth").select(sample=400, seed=5)
    texts = [document.text for document in documents]
    options: dict[str, Any] = {"model": directory, "strategy": "simple", "dtype": "float32"}
    peer_timings = [
        time_in_subprocess("pipeline", texts, 1, 40, batch_size=size, **options) for size in (8, 32)
    ]
    fp32_timing = time_in_subprocess("ours", texts, 1, 40, model=f"hf:{directory}")
    int8_timing = time_in_subprocess("ours", texts, 2, 40, model="privacy-filter", dtype="int8")
    peer_single_seconds = min(timing.unbatched_seconds for timing in peer_timings)
    peer_bulk_seconds = min(timing.seconds for timing in peer_timings)
    int8_agreement = compute_agreement(fp32_timing.spans, int8_timing.spans)
    assert_close("INT8's spans", int8_agreement, 1, 0.01)
    peer_name = "the FP32 pipeline"
    for name, timing, (single_target, bulk_target, memory_target) in (
        ("FP32", fp32_timing, (None, None, None)),
        (f"INT8 (agreement {int8_agreement:.3f})", int8_timing, (4, 2, 1)),
    ):
        prefix = f"Privacy Filter in {name}"
        yield Result(
            f"{prefix}, 40 prompts singly",
            timing.unbatched_seconds,
            peer_name,
            peer_single_seconds,
            single_target,
        )
        yield Result(
            f"{prefix}, 400 in bulk", timing.seconds, peer_name, peer_bulk_seconds, bulk_target
        )
        yield Result(
            f"{prefix}, peak", timing.peak_bytes / 1e9, "the limit", 3.5, memory_target, unit="GB"
        )


def compare_defaults_with_fp32() -> Iterator[Result]:
    """Check that no default is slower than the library's unpatched FP32 model, on any CPU."""
    texts = [document.text for document in ner.load_dataset("wikigold").select(sample=100)]
    for name in ("encoder", "privacy-filter"):
        default = time_in_subprocess("ours", texts, 1, 20, model=name, download=True)
        baseline = time_in_subprocess(
            "ours", texts, 1, 20, model=name, dtype="float32", optimize=False
        )
        assert_close("the spans", compute_agreement(baseline.spans, default.spans), 1, 0.02)
        yield Result(f"{name}, 100 sentences", default.seconds, "plain FP32", baseline.seconds, 1)
        yield Result(
            f"{name}, 20 singly",
            default.unbatched_seconds,
            "plain FP32",
            baseline.unbatched_seconds,
            1,
        )
