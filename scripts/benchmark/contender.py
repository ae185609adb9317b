"""Time one implementation in a separate process. Read a JSON job, and print JSON measurements.

A separate process is needed because the transformers pipeline disables tokenizer parallelism
process-wide, and because peak memory is measured per process. This file imports only the project's
public interface, so that it can time an earlier release too.
"""

import asyncio
import json
import resource
import sys
import time
from collections.abc import AsyncIterator, Callable
from operator import itemgetter
from statistics import median
from typing import Any

#: Returns the (start, end, label) spans of each text.
Runner = Callable[[list[str]], list[list[Any]]]


def create_ner_demo_runner(model: str, labels: list[str] | None = None, **settings: Any) -> Runner:
    import ner_demo as ner

    loaded_model = ner.load_model(model, **settings)
    get_key = itemgetter(0, 1, 3)
    return lambda texts: [
        list(map(get_key, spans)) for spans in loaded_model.extract(texts, labels)
    ]


def create_pipeline_runner(
    model: str, batch_size: int, strategy: str = "first", **settings: Any
) -> Runner:
    import transformers

    pipeline = transformers.pipeline("ner", model, aggregation_strategy=strategy, **settings)
    get_key = itemgetter("start", "end", "entity_group")
    return lambda texts: [
        list(map(get_key, entities)) for entities in pipeline(texts, batch_size=batch_size)
    ]


def create_gliner_runner(
    model: str,
    *,
    labels: list[str],
    batch_size: int,
    device: str,
    use_packing: bool,
    use_compilation: bool,
) -> Runner:
    import gliner

    dtype = "fp32" if device == "cpu" else "fp16"
    library_model = gliner.GLiNER.from_pretrained(
        model, map_location=device, dtype=dtype, compile_torch_model=use_compilation
    )
    separator_id = library_model.data_processor.transformer_tokenizer.sep_token_id
    packing_config = gliner.InferencePackingConfig(512, separator_id) if use_packing else None
    get_key = itemgetter("start", "end", "label")

    def extract_spans(texts: list[str]) -> list[list[Any]]:
        entities_by_text = library_model.inference(
            texts, labels, batch_size=batch_size, packing_config=packing_config
        )
        return [list(map(get_key, entities)) for entities in entities_by_text]

    return extract_spans


def create_stream_runner(model: str) -> Runner:
    """Return a runner that masks texts as concurrent streams of 4-character chunks, like a server.

    Each masked character is reported as a span.
    """
    import ner_demo as ner
    from ner_demo.streaming import IncrementalPII, amask_stream, mask_stream

    loaded_model = ner.load_model(model)

    def split_chunks(text: str) -> list[str]:
        return [text[start : start + 4] for start in range(0, len(text), 4)]

    async def stream_chunks(text: str) -> AsyncIterator[str]:
        for chunk in split_chunks(text):
            yield chunk
            await asyncio.sleep(0.002)

    async def mask_text(text: str) -> str:
        masked_chunks = amask_stream(stream_chunks(text), IncrementalPII(loaded_model))
        return "".join([chunk async for chunk in masked_chunks])

    async def mask_concurrently(texts: list[str]) -> list[str]:
        return await asyncio.gather(*map(mask_text, texts))

    def find_masked_spans(masked_text: str) -> list[Any]:
        return [(index, index + 1, "") for index, char in enumerate(masked_text) if char == "*"]

    def mask_texts(texts: list[str]) -> list[list[Any]]:
        if len(texts) == 1:
            masked_chunks = mask_stream(split_chunks(texts[0]), IncrementalPII(loaded_model))
            masked_texts = ["".join(masked_chunks)]
        else:
            masked_texts = asyncio.run(mask_concurrently(texts))
        return list(map(find_masked_spans, masked_texts))

    return mask_texts


#: By the job's "kind". Each factory takes the job's "options" as keyword arguments.
RUNNER_FACTORIES: dict[str, Callable[..., Runner]] = {
    "ours": create_ner_demo_runner,
    "pipeline": create_pipeline_runner,
    "gliner": create_gliner_runner,
    "streams": create_stream_runner,
}


def measure_runner(
    runner: Runner, texts: list[str], round_count: int, single_text_count: int
) -> dict[str, Any]:
    """Return the best time on all `texts`, and the latencies of the first `single_text_count`."""
    runner([text[:80] for text in texts[-8:]])  # Warm up on prefixes, so that no text is cached.
    round_seconds = []
    for _ in range(round_count):
        start_time = time.perf_counter()
        spans = runner(texts)
        round_seconds.append(time.perf_counter() - start_time)
    latencies = []
    for text in texts[:single_text_count]:
        start_time = time.perf_counter()
        runner([text])
        latencies.append(time.perf_counter() - start_time)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        "seconds": min(round_seconds),
        "p50": median(latencies or [0]),
        "unbatched_seconds": sum(latencies),
        "peak_bytes": peak_bytes,
        "spans": spans,
    }


def main() -> None:
    job = json.load(sys.stdin)
    runner = RUNNER_FACTORIES[job["kind"]](**job["options"])
    measurements = measure_runner(runner, job["texts"], job["rounds"], job["unbatched_count"])
    print("\n" + json.dumps(measurements))


if __name__ == "__main__":
    main()
