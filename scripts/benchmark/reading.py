"""Reading datasets."""

import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import ner_demo as ner

from . import layouts, workloads
from .harness import Result, assert_close, get_data_path, measure_process, time_contenders

MILLION = 1_000_000


def time_conll_reader() -> Iterator[Result]:
    """Time the CoNLL reader and SeqScore's on two public files."""
    for name in ("biomedical/BC5CDR-IOB/test.tsv", "general/crossner/science/test.txt"):
        yield _compare_with_seqscore(get_data_path(name))


def _compare_with_seqscore(path: Path) -> Result:
    from seqscore.conll import LineSpec, ingest_conll_file

    options = {"repair": None, "ignore_document_boundaries": False, "allow_comment_lines": False}
    seconds, outputs = time_contenders(
        {
            "ours": lambda: ner.load_dataset(path),
            "peer": lambda: ingest_conll_file(path, "BIO", "utf-8", LineSpec(0, -1), **options),
        },
        rounds=7,
    )
    peer_count = sum(len(sentence.mentions) for sentence in chain.from_iterable(outputs["peer"]))
    assert_close(
        "the entities", sum(len(document.entities) for document in outputs["ours"]), peer_count
    )
    workload = f"read CoNLL, {len(outputs['ours']):,} sentences"
    return Result(workload, seconds["ours"], "SeqScore", seconds["peer"], target=2)


def measure_million_sentences() -> Iterator[Result]:
    """Measure the peak memory of `evaluate` on a million sentences."""
    sentences = workloads.generate_sentences(list(ner.load_dataset("wikigold")), MILLION // 50)
    with tempfile.TemporaryDirectory() as directory:
        gold_path = Path(directory, "gold.conll")
        predictions_path = Path(directory, "predicted.conll")
        for side, path in enumerate((gold_path, predictions_path), 1):
            path.write_text(workloads.to_conll(sentences, side) * 50, "utf-8")
        options = ["--dataset", gold_path, "--predictions", predictions_path]
        seconds, peak_bytes = measure_process("-m", "ner_demo.evaluate", *options)
    workload = f"evaluate, a million sentences ({seconds:.0f} s)"
    yield Result(workload, peak_bytes / 1e9, "the limit", 3, target=1, unit="GB")


def time_format_readers() -> Iterator[Result]:
    """Time each reader on the same 100,000 sentences, and on a tenth to show its growth."""
    documents = list(ner.load_dataset("uner-en-ewt:dev"))
    # A unique word in each sentence stops a reader from gaining by repeated sentences.
    sentences: list[workloads.Sentence] = [
        ([*words, f"w{index}"], gold, [])
        for index, (words, gold, _) in enumerate(workloads.generate_sentences(documents, 100_000))
    ]
    small_seconds, _ = _time_readers(sentences[:10_000])
    seconds, entity_counts = _time_readers(sentences)
    for name in list(seconds)[1:]:
        assert_close(f"the entities in {name}", entity_counts[name], entity_counts["CoNLL"])
        growth = seconds[name] / small_seconds[name]
        workload = f"read {name}, 100,000 sentences ({growth:.0f}x 10,000)"
        yield Result(workload, seconds[name], "our CoNLL reader", seconds["CoNLL"], target=0.5)


def _time_readers(sentences: list[workloads.Sentence]) -> tuple[dict[str, float], dict[str, int]]:
    with tempfile.TemporaryDirectory() as directory:
        sources = layouts.write_all_formats(sentences, Path(directory, "formats"))
        readers = {name: partial(_count_entities, source) for name, source in sources.items()}
        return time_contenders(readers, rounds=2)


def _count_entities(source: object) -> int:
    return sum(len(document.entities) for document in ner.load_dataset(source))
