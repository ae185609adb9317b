"""Build the JSON data of the HTML page. The page's scripts compute no statistic."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from ..analysis.masking_shares import LEAKED
from ..analysis.mistakes import NO_LABEL, Mistakes
from ..analysis.thresholds import THRESHOLD_GRID, ThresholdSweep
from ..core.candidates import parse_span_score
from ..core.signature import PROTOCOL_VERSION
from ..rendering.display import WIDE_INTERVAL
from ..rendering.table_export import get_escape_rules
from ..scoring.counts import SCHEMES
from ..scoring.metrics import Metric
from ..statistics.estimates import Estimate
from ..statistics.significance import Relation
from ..version import __version__
from .breakdowns import build_breakdown_tables, compute_pair_margins
from .cells import BoardDataset, CellResult, compute_throughput
from .documents import DocumentEncoder
from .provenance import build_provenance, describe_label_coverage, find_checkpoints, select_notes
from .track import PROTOCOL_NOTE, Track

_CURVE_THRESHOLDS = THRESHOLD_GRID[::5]
#: The size limit for all documents and their mistakes. With the scores, a page stays under 10 MB.
_MAX_EXAMPLE_BYTES = 6_000_000

#: For each measure and each language family, the mean rank of each model.
_FamilyRanks = dict[str, dict[str, dict[str, float]]]


class _StringTable(dict[str, int]):
    """Assigns an index to each string, so that one that many cells share is written once."""

    def __missing__(self, text: str) -> int:
        return self.setdefault(text, len(self))


class _PageDataset:
    """One dataset of a track, with the results that have its reference signature."""

    def __init__(self, track: Track, dataset: BoardDataset, include_private_texts: bool) -> None:
        self.track = track
        self.dataset = dataset
        cells = [cell for cell in track.cells.values() if cell.dataset.name == dataset.name]
        all_results = {cell.model: cell.result for cell in cells if cell.result}
        reference_signature = track.reference_signatures.get(dataset.name)
        self.results = {
            model: result
            for model, result in all_results.items()
            if result.score.signature == reference_signature
        }
        self.mistakes = {
            model: Mistakes(result.score.counts) for model, result in all_results.items()
        }
        self.include_texts = include_private_texts or any(cell.is_public for cell in cells)
        self.document_encoder = None
        if self.include_texts and all_results:
            self.document_encoder = DocumentEncoder(self.results, self.mistakes)

    @property
    def example_bytes(self) -> int:
        """The approximate size of all documents and mistakes on the page."""
        return self.document_encoder.total_bytes if self.document_encoder else 0

    def encode_dataset(self, max_example_bytes: float) -> dict[str, Any]:
        examples = None
        mistakes_by_model: dict[str, Any] = {}
        if self.document_encoder:
            examples, mistakes_by_model = self.document_encoder.encode_sample(max_example_bytes)
        return asdict(self.dataset) | {
            "ranked": self.dataset.name in self.track.ranked_datasets,
            "examples": examples,
            "mistakes": [mistakes_by_model.get(model) for model in self.track.models],
            "pairs": compute_pair_margins(self.results),
            "tables": build_breakdown_tables(self.results, self.include_texts),
        }


def build_page_data(tracks: Sequence[Track], include_private_texts: bool) -> dict[str, Any]:
    """Return the object that the page's scripts read as `DATA`."""
    strings = _StringTable()
    encoded_tracks = list(_encode_tracks(tracks, include_private_texts, strings))
    versions = f"Protocol version {PROTOCOL_VERSION}, ner-demo {__version__}."
    return {
        "protocol": f"{PROTOCOL_NOTE} {versions}",
        "nothing": NO_LABEL,
        "wide": WIDE_INTERVAL,
        "thresholds": _CURVE_THRESHOLDS,
        "relations": [relation.value for relation in Relation],
        "escapeRules": get_escape_rules(),
        "tracks": encoded_tracks,
        "strings": list(strings),
    }


def _allocate_example_bytes(datasets: list[_PageDataset]) -> dict[_PageDataset, float]:
    """Divide `_MAX_EXAMPLE_BYTES` equally. A small dataset's unused share goes to larger ones."""
    budgets = {}
    remaining_bytes = float(_MAX_EXAMPLE_BYTES)
    for index, dataset in enumerate(sorted(datasets, key=lambda dataset: dataset.example_bytes)):
        budgets[dataset] = min(dataset.example_bytes, remaining_bytes / (len(datasets) - index))
        remaining_bytes -= budgets[dataset]
    return budgets


def _encode_tracks(
    tracks: Sequence[Track], include_private_texts: bool, strings: _StringTable
) -> Iterator[dict[str, Any]]:
    datasets_by_track = []
    for track in tracks:
        datasets_by_track.append(
            [_PageDataset(track, dataset, include_private_texts) for dataset in track.datasets]
        )
    all_datasets = [dataset for datasets in datasets_by_track for dataset in datasets]
    budgets = _allocate_example_bytes(all_datasets)
    for track, datasets in zip(tracks, datasets_by_track, strict=True):
        family_ranks = {scheme: track.compute_family_ranks(scheme) for scheme in SCHEMES}
        models = []
        for model in track.models:
            cells = [
                _encode_cell(model, dataset, include_private_texts, strings) for dataset in datasets
            ]
            models.append(_encode_model(track, model, family_ranks) | {"cells": cells})
        yield {
            "tab": track.tab,
            "name": track.name,
            "measures": track.measures,
            "usual": track.default_measure,
            "answers": {measure: track.describe_leader(measure) for measure in track.measures},
            "verdicts": {measure: _encode_verdicts(track, measure) for measure in track.measures},
            "datasets": [dataset.encode_dataset(budgets[dataset]) for dataset in datasets],
            "models": models,
        }


def _encode_verdicts(track: Track, measure: str) -> dict[str, Any] | None:
    """Return the ranked models, and a matrix of their pairs' indices into `relations`."""
    ranking = track.get_ranking(measure)
    if ranking is None:
        return None
    codes = {relation: str(index) for index, relation in enumerate(Relation)}
    models = [entry.model for entry in ranking.entries]
    matrix = []
    for model in models:
        row = (
            "-" if other == model else codes[ranking.get_relation(model, other)] for other in models
        )
        matrix.append("".join(row))
    insufficient_data = ranking.significance.describe_insufficient_data()
    return {"models": models, "matrix": matrix, "insufficientData": insufficient_data}


def _encode_model(track: Track, model: str, family_ranks: _FamilyRanks) -> dict[str, Any]:
    results = [cell.result for cell in track.cells.values() if cell.model == model and cell.result]
    adapter = "none"
    checkpoint = ""
    if results:
        system = results[0].system
        adapter = system.adapter or "file"
        checkpoint = " + ".join(dict.fromkeys(find_checkpoints(system.identity)))
    return _encode_speed_and_cost(track.get_results(model)) | {
        "name": model,
        "adapter": adapter,
        "checkpoint": checkpoint,
        "runs": max((len(result.score.runs) for result in results), default=1),
        "unranked": track.unranked_models.get(model),
        "standing": _encode_ranks(track, model, family_ranks),
    }


def _encode_ranks(track: Track, model: str, family_ranks: _FamilyRanks) -> dict[str, Any]:
    """Return the ranking entry of `model` for each measure. It is empty for an unranked model."""
    entries = {}
    for measure in track.measures:
        for entry in track.get_ranking_entries(measure):
            if entry.model != model:
                continue
            ranks_by_family = family_ranks.get(measure, {})
            entries[measure] = {
                "rank": entry.mean_rank,
                "interval": _round_values(entry.interval),
                "groups": entry.groups,
                "families": {family: ranks[model] for family, ranks in ranks_by_family.items()},
            }
    return entries


def _encode_speed_and_cost(results: list[CellResult]) -> dict[str, float | None]:
    """Return `speed` in documents per second, and `cost` in US dollars per 1,000 documents."""
    speed = compute_throughput(results)
    costs = [result.cost or 0 for result in results]
    cost = None
    if costs and all(costs):
        cost = 1000 * sum(costs) / sum(len(result.records) for result in results)
    return {"speed": speed and float(f"{speed:.4g}"), "cost": cost}


def _encode_cell(
    model: str, page_dataset: _PageDataset, include_private_texts: bool, strings: _StringTable
) -> dict[str, Any] | None:
    """Return the data of `model` on `page_dataset`, or None if the track has no such cell."""
    track = page_dataset.track
    cell = track.cells.get((model, page_dataset.dataset.name))
    if cell is None:
        return None
    cell_data: dict[str, Any] = {
        "obstacle": track.get_exclusion_reason(model, cell.dataset.name),
        "trained": cell.trained_on,
    }
    result = cell.result
    if result is None:
        return cell_data
    mistakes = page_dataset.mistakes[model]
    notes = select_notes(result, include_private_texts)
    provenance = build_provenance(cell, result)
    return {
        **cell_data,
        **_encode_extra_measures(track, result),
        **_encode_speed_and_cost([result]),
        "lacking": describe_label_coverage(result),
        "schemes": {
            scheme: _round_values([*result.score.micro(scheme), *result.get_f1_interval(scheme)])
            for scheme in SCHEMES
        },
        "labels": _encode_labels(result, strings),
        "kinds": list(mistakes.counts_by_kind.values()),
        "confusion": _encode_confusion_matrix(mistakes, strings),
        "curve": _encode_threshold_curve(result),
        "notes": [strings[note] for note in notes],
        "provenance": [strings[text] for pair in provenance.items() for text in pair],
    }


def _encode_extra_measures(track: Track, result: CellResult) -> dict[str, Any]:
    """Return the measures other than F1 and, for several runs, the deviations of all measures."""
    score = result.score
    has_masking = LEAKED in track.measures
    extra_metric = track.extra_metric
    measures: dict[str, Any] = {}
    if has_masking:
        measures["leaked"] = _encode_estimate(result.masking_shares.leaked)
        measures["overmasked"] = _encode_estimate(result.masking_shares.overmasked)
    if extra_metric:
        measures[str(extra_metric)] = _encode_estimate(score.get_estimate(extra_metric))
    if len(score.runs) > 1:
        deviations = {
            scheme: score.get_estimate(Metric(scheme=scheme)).deviation for scheme in SCHEMES
        }
        if extra_metric:
            deviations[str(extra_metric)] = score.get_estimate(extra_metric).deviation
        if has_masking:
            deviations[LEAKED] = result.masking_shares.leaked.deviation
        measures["deviations"] = deviations
    return measures


def _encode_estimate(estimate: Estimate) -> list[float]:
    return _round_values([estimate.value, *estimate.compute_interval()])


def _encode_labels(result: CellResult, strings: _StringTable) -> list[list[float]]:
    """Return [string index, support, precision, recall, F1, low, high] for each label."""
    score = result.score
    rows: list[list[float]] = []
    for label in score.task.prompts:
        metrics = _round_values([*score.label(label), *result.intervals["labels"][label]])
        rows.append([strings[label], score.task.support[label], *metrics])
    return rows


def _encode_confusion_matrix(mistakes: Mistakes, strings: _StringTable) -> list[int]:
    """Return the nonzero entries as flattened (gold label, predicted label, count) triples."""
    triples: list[int] = []
    for gold_label, row in mistakes.compute_confusion_matrix().items():
        for predicted_label, count in row.items():
            if count:
                triples += (strings[gold_label], strings[predicted_label], count)
    return triples


def _encode_threshold_curve(result: CellResult) -> list[int] | None:
    """Return flattened (precision, recall, F1) percentages, or None if no span has a score."""
    if all(parse_span_score(span) is None for record in result.records for span in record.entities):
        return None
    curve = ThresholdSweep(result.score.task, result.records).overall
    return [
        round(100 * value)
        for threshold in _CURVE_THRESHOLDS
        for value in curve.get_metrics_at(threshold)
    ]


def _round_values(values: Iterable[float]) -> list[float]:
    return [round(value, 6) for value in values]
