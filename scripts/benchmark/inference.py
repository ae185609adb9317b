"""`encoder` on PyTorch and as a tuned INT8 package, compared with the transformers pipeline."""

import subprocess
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import ner_demo as ner
from ner_demo.adapters import checkpoints
from ner_demo.models import PINS
from ner_demo.onnx_check import check_export
from ner_demo.runs import Execution

from .harness import (
    WORK_DIRECTORY,
    Result,
    assert_close,
    compute_agreement,
    time_contenders,
    time_in_subprocess,
)

_LABELS = ["PER", "ORG", "LOC", "MISC"]
#: Each corpus's sample size, FP32 speedup target and INT8 speedup target.
_CORPORA = {"wikigold": (300, 2, 6), "crossner-politics": (150, 1.7, 4)}


@cache
def get_tuned_package() -> Path:
    """Return the INT8 package, tuned on data that isn't timed. It is cached, as tuning is slow."""
    directory = WORK_DIRECTORY / "encoder-onnx"
    if not (directory / "comparison.json").exists():
        development = ner.load_dataset("crossner-literature:dev")
        gold = ner.load_dataset("wikigold")
        print(
            check_export(gold, directory, "encoder", tune=development, execution=Execution("auto"))
        )
    return directory / "int8"


def benchmark_throughput() -> Iterator[Result]:
    pipeline = _load_pipeline()
    fp32_model = ner.load_model("encoder", download=True)
    int8_model = ner.load_model(f"onnx:{get_tuned_package()}")
    for name, (sample_size, fp32_target, int8_target) in _CORPORA.items():
        texts = [
            document.text for document in ner.load_dataset(name).select(sample=sample_size, seed=1)
        ]
        contenders = {
            f"pipeline, batch {batch_size}": partial(pipeline, texts, batch_size=batch_size)
            for batch_size in (1, 8, 32)
        }
        contenders["sorted"] = partial(pipeline, sorted(texts, key=len), batch_size=8)
        contenders["fp32"] = partial(fp32_model.extract, texts, _LABELS)
        contenders["int8"] = partial(int8_model.extract, texts, _LABELS)
        seconds, spans = time_contenders(contenders, rounds=2)
        unbatched_spans = fp32_model.extract(texts, _LABELS, batch_size=1)
        assert_close("the spans at batch 1", compute_agreement(spans["fp32"], unbatched_spans), 1)
        pipeline_spans = list(map(_convert_entities, spans["pipeline, batch 1"]))
        assert_close("the pipeline's spans", compute_agreement(spans["fp32"], pipeline_spans), 1)
        fastest_peer = min(
            (key for key in seconds if key.startswith("pipeline")), key=seconds.__getitem__
        )
        workload = f"{sample_size} of {name}"
        int8_agreement = compute_agreement(spans["fp32"], spans["int8"])
        yield Result(
            f"encoder, {workload}",
            seconds["fp32"],
            fastest_peer,
            seconds[fastest_peer],
            fp32_target,
        )
        yield Result(f"encoder, {workload}", seconds["fp32"], "pipeline, sorted", seconds["sorted"])
        description = f"INT8 (agreement {int8_agreement:.3f}), {workload}"
        yield Result(description, seconds["int8"], fastest_peer, seconds[fastest_peer], int8_target)


def _convert_entities(entities: list[dict[str, Any]]) -> list[tuple[int, int, int, str]]:
    """Return the pipeline's `entities` with the field order of `Span`."""
    return [(entity["start"], entity["end"], 0, entity["entity_group"]) for entity in entities]


def compare_runtimes() -> Iterator[Result]:
    texts = [
        document.text
        for document in ner.load_dataset("crossner-science").select(sample=200, seed=3)
    ]
    package = f"onnx:{get_tuned_package().with_name('fp32')}"
    torch_timing = time_in_subprocess("ours", texts, 3, model="encoder")
    onnx_timing = time_in_subprocess("ours", texts, 3, model=package)
    assert_close("the spans", compute_agreement(torch_timing.spans, onnx_timing.spans), 1)
    yield Result(
        "encoder in PyTorch, 200 sentences",
        torch_timing.seconds,
        "our ONNX FP32",
        onnx_timing.seconds,
        0.95,
    )


def benchmark_latency() -> Iterator[Result]:
    texts = [document.text for document in ner.load_dataset("wikigold").select(sample=200, seed=2)]
    pipeline = _load_pipeline()
    int8_model = ner.load_model(f"onnx:{get_tuned_package()}")

    def measure_median_ms(extract: Any) -> float:
        latencies = []
        for text in texts:
            start = perf_counter()
            extract([text])
            latencies.append(perf_counter() - start)
        return 1000 * median(latencies)

    int8_ms = min(measure_median_ms(int8_model.extract) for _ in range(2))
    pipeline_ms = min(measure_median_ms(pipeline) for _ in range(2))
    yield Result("INT8, p50 at batch 1", int8_ms, "pipeline", pipeline_ms, target=4, unit="ms")


def benchmark_cold_start() -> Iterator[Result]:
    sentence = "Ada Lovelace lived in London."
    directory = _locate_encoder()
    run_process = partial(
        subprocess.run, check=True, capture_output=True, text=True, input=sentence
    )
    arguments = ["-m", "ner_demo.extract", "--model", f"onnx:{get_tuned_package()}", "-"]
    peer_code = (
        f"import transformers; print(transformers.pipeline('ner', {str(directory)!r})(input()))"
    )
    seconds, outputs = time_contenders(
        {
            "ours": lambda: run_process([sys.executable, *arguments]).stdout,
            "peer": lambda: run_process([sys.executable, "-c", peer_code]).stdout,
        }
    )
    assert_close("finding London", "London" in outputs["ours"], "London" in outputs["peer"])
    yield Result("cold start of extract, INT8", seconds["ours"], "pipeline", seconds["peer"], 3)


def _locate_encoder() -> Path:
    return checkpoints.locate_checkpoint(PINS["encoder"].checkpoint, True, "encoder")


def _load_pipeline() -> Any:
    import transformers

    transformers.utils.logging.set_verbosity_error()
    return transformers.pipeline(
        "ner", str(_locate_encoder()), aggregation_strategy="first", device="cpu"
    )
