"""A dataset's additional statistics on the page: paired differences, slices and robustness."""

from collections import defaultdict
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

from ..scoring.metrics import Metric
from ..scoring.slicing import BUILT_IN_SLICE_FIELDS
from ..statistics.paired import compute_margins
from ..statistics.significance import describe_verdict
from .cells import CellResult

#: Only this many of the most frequent labels get a paired interval.
_MAX_LABEL_COUNT = 30
#: A meaningful paired interval needs this many units, and for a label this many gold spans.
_MIN_SAMPLE_SIZE = 10
_EARLIER_PROTOCOL_NOTE = (
    "Some of these intervals and tests were stored under an earlier protocol, which was "
    "overconfident on little data. Evaluate again to renew them."
)


def compute_pair_margins(results: Mapping[str, CellResult]) -> dict[str, Any] | None:
    """Return the margin of each model pair in thousandths, for strict F1 and then for each label.

    Return None if fewer than two of `results` have full coverage.
    """
    scores = {model: result.score for model, result in results.items() if result.score.headline}
    if len(scores) < 2:
        return None
    task = next(iter(scores.values())).task
    labels = [
        label
        for label, support in task.support.most_common(_MAX_LABEL_COUNT)
        if support >= _MIN_SAMPLE_SIZE and label in task.prompts
    ]
    estimate_rows = []
    if task.unit_count >= _MIN_SAMPLE_SIZE:
        estimate_rows.append([score.get_estimate(Metric()) for score in scores.values()])
        units = range(task.unit_count)
        for label in labels:
            estimate_rows.append(
                [score.estimate_label_f1(label, units) for score in scores.values()]
            )
    margins = []
    for estimates in estimate_rows:
        margins.append([round(1000 * margin) for margin in compute_margins(estimates)])
    return {"models": list(scores), "labels": labels, "margins": margins}


def build_breakdown_tables(
    results: Mapping[str, CellResult], include_texts: bool
) -> list[dict[str, Any]]:
    """Return the slice table and the robustness table, where `results` have rows for them.

    Unless `include_texts` is set, the values of `meta` fields and the examples are omitted.
    """
    tables = []
    if slice_rows := [row for result in results.values() for row in result.slices]:
        is_outdated = any(result.slices and not result.is_current for result in results.values())
        tables.append(_build_slice_table(slice_rows, include_texts, is_outdated))
    if robustness_rows := [row for result in results.values() for row in result.robustness]:
        tables.append(_build_robustness_table(robustness_rows, include_texts))
    return tables


def _build_slice_table(
    stored_rows: list[dict[str, Any]], include_texts: bool, is_outdated: bool
) -> dict[str, Any]:
    keyed_rows = []
    slice_numbers_by_field: dict[str, dict[str, int]] = defaultdict(dict)
    for row in stored_rows:
        field = row["field"]
        slice_numbers = slice_numbers_by_field[field]
        slice_number = slice_numbers.setdefault(row["slice"], len(slice_numbers) + 1)
        slice_name = (
            row["slice"]
            if include_texts or field in BUILT_IN_SLICE_FIELDS
            else f"value {slice_number}"
        )
        gap_cells = _format_change(-row["difference"], row) if "p_holm" in row else ["", ""]
        cells = [
            f"{field}: {slice_name}",
            row["system"],
            f"{row['entities']:,}",
            f"{row['value']:.3f}",
            f"{row['low']:.3f} to {row['high']:.3f}",
            *gap_cells,
        ]
        sort_key = list(slice_numbers_by_field).index(field), slice_number
        keyed_rows.append((sort_key, cells))
    metric = stored_rows[0]["metric"]
    return {
        "title": "Slices",
        "header": ["Slice", "Model", "Gold", metric, "95% interval", "Gap to the leader", "Real"],
        "rows": [cells for _, cells in sorted(keyed_rows, key=itemgetter(0))],
        "notes": [_EARLIER_PROTOCOL_NOTE] if is_outdated else [],
    }


def _build_robustness_table(
    stored_rows: list[dict[str, Any]], include_texts: bool
) -> dict[str, Any]:
    rows = []
    notes = []
    for row in stored_rows:
        cells = [row["perturbation"], row["system"], f"{row['before']:.3f}"]
        if row["after"] is None:
            cells += ["failed", "", ""]
        else:
            cells += [f"{row['after']:.3f}", *_format_change(row["after"] - row["before"], row)]
        rows.append(cells)
        if include_texts and row["examples"]:
            example = row["examples"][0]
            notes.append(f"{row['system']}, {row['perturbation']}, now misses: {example}")
    metric = stored_rows[0]["metric"]
    header = ["Perturbation", "Model", f"{metric} before", "After", "Change", "Real"]
    return {"title": "Robustness", "header": header, "rows": rows, "notes": notes}


def _format_change(difference: float, row: Mapping[str, Any]) -> list[str]:
    """Return the cells for `difference` and for the stored verdict in `row`."""
    is_testable = row.get("testable", True)  # Rows of protocol 2 lack this key.
    # Adding 0 turns -0.0 into 0.0.
    return [f"{difference + 0:+.3f}", describe_verdict(row["p_holm"], is_testable)]
