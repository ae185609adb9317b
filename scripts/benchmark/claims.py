"""The statistics of several runs: their speed, and the false alarms among random slices."""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import ner_demo as ner
from ner_demo.analysis.weak_slices import find_weak_slices
from ner_demo.rendering.display import Table
from ner_demo.scoring.slicing import build_slices

from . import workloads
from .harness import Result, assert_close, get_data_path, time_contenders

_TRIAL_COUNT = 200


def tabulate_slice_false_alarms() -> Table:
    """Measure how often `analyze` reports a weak slice among random ones, on real predictions."""
    gold = ner.load_dataset("wnut17")
    generator = random.Random(0)
    scores = {
        path.stem: ner.score(gold, ner.load_predictions(path, gold))
        for path in sorted(get_data_path("general/wnut17/submissions").glob("[au]*"))
    }
    task = next(iter(scores.values())).task
    rows = []
    for slice_count in (5, 20, 60):
        false_alarm_count = 0
        for _ in range(_TRIAL_COUNT):
            documents = [
                replace(document, meta={"part": str(generator.randrange(slice_count))})
                for document in gold
            ]
            if find_weak_slices(scores, build_slices(documents, task, ["part"])):
                false_alarm_count += 1
        rows.append([str(slice_count), f"{false_alarm_count / _TRIAL_COUNT:.1%}"])
    return Table(["random slices", "analyses that name any"], rows)


def benchmark_runs() -> Iterator[Result]:
    """Time a comparison of many runs with slices, against Python sets with NumPy or SciPy."""
    gold, systems = _build_workload()
    seconds, outputs = time_contenders(
        {
            "total": partial(_run_comparison, gold, systems),
            "counting": partial(_count_with_sets, gold, systems),
        },
        1,
    )
    scored_systems = {
        name: _split_into_runs(score) for name, score in ner.compare(gold, systems).scores.items()
    }
    run_peer = partial(_compute_peer_statistics, gold, outputs["counting"])
    peers = {
        "NumPy, the same formulas": partial(run_peer, uses_bootstrap=False),
        "scipy.stats.bootstrap": partial(run_peer, uses_bootstrap=True),
    }
    statistics_seconds, f1_values = time_contenders(
        {"ours": partial(_run_comparison, gold, scored_systems), **peers}, 1
    )
    workload = "10 systems x 5 runs, 20,000 sentences, 20 slices"
    yield Result(workload, seconds["total"], "the limit", 10, 1)
    for peer in peers:
        assert_close("the mean F1", f1_values["ours"], f1_values[peer])
        peer_seconds = statistics_seconds[peer]
        peer_total_seconds = seconds["counting"] + peer_seconds
        yield Result(workload, seconds["total"], f"sets, and {peer}", peer_total_seconds, 2)
        yield Result("its statistics alone", statistics_seconds["ours"], peer, peer_seconds, 2)


def _build_workload() -> tuple[ner.Dataset, dict[str, ner.Runs]]:
    """Return 20,000 gold documents in 20 slices, and 10 systems with 5 runs each."""
    pool = workloads.load_crossner()
    generator = random.Random(0)
    documents = tuple(
        replace(pool[index % len(pool)], document_id=str(index), meta={"part": str(index % 20)})
        for index in range(20_000)
    )
    labels = sorted({span.label for document in pool for span in document.entities})
    gold = ner.Dataset("crossner", documents, dict(zip(labels, labels, strict=True)))

    def draw_spans(document: ner.Document, label_accuracy: float) -> list[ner.Span]:
        return [
            span if generator.random() < label_accuracy else span._replace(label=labels[0])
            for span in document.entities
            if generator.random() < 0.95
        ]

    def draw_run(mean_accuracy: float) -> list[list[ner.Span]]:
        label_accuracy = generator.gauss(mean_accuracy, 0.005)
        return [draw_spans(document, label_accuracy) for document in gold]

    systems = {}
    for index in range(10):
        systems[f"system {index}"] = ner.Runs(draw_run(0.8 + index / 200) for _ in range(5))
    return gold, systems


def _split_into_runs(score: ner.Score) -> ner.Runs:
    """Return a new `Score` for each run. They share the counts, but no cached statistics."""
    return ner.Runs(ner.Score([counts]) for counts in score.runs)


def _run_comparison(gold: ner.Dataset, systems: dict[str, ner.Runs]) -> float:
    """Compute every interval and test, overall and by slice. Return the first system's mean F1."""
    comparison = ner.compare(gold, systems)
    comparison.to_rows()
    _ = comparison.differences
    comparison.by(gold, "part").to_rows()
    return comparison.get_estimate("system 0").value


def _count_with_sets(gold: ner.Dataset, systems: dict[str, ner.Runs]) -> Any:
    """Return the strict F1 terms, with no validation, as an array (system, run, document, 2)."""
    import numpy as np

    # The comprehensions are nested so that the peer pays for no call per document.
    gold_sets = [
        {(span.start, span.end, span.label) for span in document.entities} for document in gold
    ]

    def compute_terms(run: list[list[ner.Span]]) -> list[tuple[int, int]]:
        predicted_sets = ({(span.start, span.end, span.label) for span in spans} for spans in run)
        return [
            (2 * len(gold_keys & predicted_keys), len(gold_keys) + len(predicted_keys))
            for gold_keys, predicted_keys in zip(gold_sets, predicted_sets, strict=True)
        ]

    return np.array([list(map(compute_terms, runs)) for runs in systems.values()])


def _compute_peer_statistics(gold: ner.Dataset, terms: Any, uses_bootstrap: bool) -> float:
    """Do the work of `_run_comparison` on `terms` with NumPy and SciPy."""
    import numpy as np

    slice_values = np.array([document.meta["part"] for document in gold])
    all_pairs = list(combinations(range(len(terms)), 2))
    _compute_intervals_and_tests(terms, all_pairs, uses_bootstrap)
    pairs_with_best = [(9, other) for other in range(9)]
    for slice_value in np.unique(slice_values):
        slice_terms = terms[:, :, slice_values == slice_value]
        _compute_intervals_and_tests(slice_terms, pairs_with_best, uses_bootstrap)
    return float((terms[0, :, :, 0].sum(1) / terms[0, :, :, 1].sum(1)).mean())


def _compute_intervals_and_tests(
    terms: Any, pairs: list[tuple[int, int]], uses_bootstrap: bool
) -> None:
    """Compute each system's t interval and each pair's t test. Only the time is of interest."""
    import numpy as np
    from scipy import stats

    sums = terms.sum(2)
    f1 = sums[..., 0] / sums[..., 1]
    system_count, run_count = f1.shape
    influences = ((terms[..., 0] - f1[..., None] * terms[..., 1]) / sums[..., 1:]).mean(1)
    series = np.array([*influences, *(influences[a] - influences[b] for a, b in pairs)])
    if uses_bootstrap:
        options = {"n_resamples": 1_000, "method": "percentile", "axis": -1, "batch": 50}
        variances = stats.bootstrap([series], np.sum, **options).standard_error ** 2
    else:
        variances = (series**2).sum(1)
    run_variances = f1.var(1, ddof=1) / run_count
    stats.t.interval(0.95, 4, f1.mean(1), np.sqrt(variances[:system_count] + run_variances))
    for (a, b), variance in zip(pairs, variances[system_count:], strict=True):
        standard_error = np.sqrt(variance + run_variances[a] + run_variances[b])
        stats.t.sf(abs(f1[a].mean() - f1[b].mean()) / standard_error, 8)
