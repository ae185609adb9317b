"""A track's paragraphs and tables, and its rows in the CSV file."""

from collections.abc import Iterator
from typing import Any

from ..analysis.masking_shares import LEAKED
from ..core.candidates import describe_threshold
from ..messages.errors import format_list
from ..rendering.display import Table, get_wide_mark
from ..scoring.counts import SCHEMES
from ..scoring.metrics import Metric
from .cells import CellResult, compute_throughput
from .track import Track

TRAINED_MARK = "†"
TRAINED_NOTE = f"{TRAINED_MARK} marks a model that is declared to have trained on that dataset."


def build_track_blocks(track: Track, requested_scheme: str | None) -> list[str | Table]:
    """Return the summary, the tables and the notes of `track`."""
    measure = track.select_measure(requested_scheme)
    metric = track.get_metric(measure)
    ranked_models = [entry.model for entry in track.get_ranking_entries(measure)]
    models = [*ranked_models, *track.unranked_models]

    blocks: list[str | Table] = [
        track.describe_leader(LEAKED if LEAKED in track.measures else measure)
    ]
    if track.get_ranking_entries(LEAKED):
        blocks.append(_build_leakage_table(track))
    if ranked_models:
        blocks.append(_build_rank_table(track, measure))
    for model, reason in track.unranked_models.items():
        blocks.append(f"- Not ranked: {model}: {reason}.")
    blocks.append(_build_score_table(track, models, metric))
    for model in models:
        blocks.extend(_describe_model(track, model))
    return blocks


def _build_leakage_table(track: Track) -> Table:
    rows = []
    for entry in track.get_ranking_entries(LEAKED):
        row = [entry.model, " ".join(entry.groups)]
        for result in track.get_results(entry.model):
            row.append(" / ".join(f"{100 * share.value:.1f}" for share in result.masking_shares))
        rows.append(row)
    return Table(
        ["per cent leaked / overmasked", "group", *track.ranked_datasets], rows, text_columns=2
    )


def _build_rank_table(track: Track, measure: str) -> Table:
    family_ranks = track.compute_family_ranks(measure)
    trained_models = {cell.model for cell in track.cells.values() if cell.trained_on}
    rows = []
    for entry in track.get_ranking_entries(measure):
        name = entry.model + TRAINED_MARK if entry.model in trained_models else entry.model
        low, high = entry.interval
        row = [name, " ".join(entry.groups), f"{entry.mean_rank:.2f}", f"[{low:.2f}, {high:.2f}]"]
        row += [f"{mean_ranks[entry.model]:.2f}" for mean_ranks in family_ranks.values()]
        rows.append(row)
    rank_header = "mean rank"
    if LEAKED in track.measures:
        rank_header += f" by {track.get_metric(measure)}"
    header = ["model", "group", rank_header, "95% interval", *family_ranks]
    return Table(header, rows, text_columns=2)


def _build_score_table(track: Track, models: list[str], metric: Metric) -> Table:
    rows = []
    for dataset in track.datasets:
        cells = [_format_score(track, model, dataset.name, metric) for model in models]
        rows.append([dataset.name, *cells])
    return Table([f"{metric.scheme} {metric}", *models], rows)


def _format_score(track: Track, model: str, dataset: str, metric: Metric) -> str:
    cell = track.cells.get((model, dataset))
    if not (cell and cell.result):
        return "-"
    estimate = cell.result.score.get_estimate(metric)
    if metric.name == "f1":
        interval = cell.result.get_f1_interval(metric.scheme)
    else:
        interval = estimate.compute_interval()
    text = f"{estimate.value:.3f}"
    if estimate.deviation is not None:
        text += f" ± {estimate.deviation:.3f}"
    if track.get_exclusion_reason(model, dataset):
        text = f"({text})"
    if cell.trained_on:
        text += TRAINED_MARK
    return get_wide_mark(*interval) + text


def _describe_model(track: Track, model: str) -> Iterator[str]:
    """Yield notes on the labels that `model` can't produce, and on its thresholds."""
    cells = (track.cells.get((model, dataset.name)) for dataset in track.datasets)
    systems = {cell.dataset.name: cell.result.system for cell in cells if cell and cell.result}
    if datasets := [dataset for dataset, system in systems.items() if system.unreachable_labels]:
        yield f"- {model} can't produce some labels of {format_list(datasets)}, so it misses them."
    thresholds = [system.threshold.value for system in systems.values() if system.threshold]
    descriptions = {describe_threshold(threshold) for threshold in thresholds if threshold}
    if descriptions:
        yield f"- {model} is scored at {format_list(sorted(descriptions))}."


def build_track_rows(track: Track, requested_scheme: str | None) -> Iterator[dict[str, Any]]:
    """Yield one CSV row for each cell of `track`."""
    entries = track.get_ranking_entries(track.select_measure(requested_scheme))
    entries_by_model = {entry.model: entry for entry in entries}
    for (model, dataset), cell in track.cells.items():
        entry = entries_by_model.get(model)
        row: dict[str, Any] = {
            "track": track.name,
            "model": model,
            "dataset": dataset,
            "language": cell.dataset.language,
            "trained_on": cell.trained_on,
            "mean_rank": entry.mean_rank if entry else None,
            "group": " ".join(entry.groups) if entry else None,
            "not_ranked_because": track.unranked_models.get(model),
        }
        if result := cell.result:
            row["documents"] = len(result.score.task)
            row["coverage"] = result.score.coverage
            if cell.is_complete:
                row |= _build_metric_columns(result, include_masking=LEAKED in track.measures)
            row["runs"] = len(result.score.runs)
            row["documents_per_second"] = compute_throughput([result])
            row["signature"] = result.score.signature
        yield row


def _build_metric_columns(result: CellResult, include_masking: bool) -> dict[str, float]:
    columns: dict[str, float] = {}
    for scheme in SCHEMES:
        metrics = result.score.micro(scheme)._asdict()
        metrics["f1_low"], metrics["f1_high"] = result.get_f1_interval(scheme)
        columns |= {f"{scheme}_{name}": value for name, value in metrics.items()}
    if include_masking:
        columns["leaked_share"] = result.masking_shares.leaked.value
        columns["overmasked_share"] = result.masking_shares.overmasked.value
    return {name: round(value, 6) for name, value in columns.items()}
