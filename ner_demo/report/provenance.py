"""Describe the origin of a result for the page, without private data."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from ..runs.evaluation.notes import iter_method_notes
from .cells import BoardCell, CellResult

#: Keys of a model's identity whose values a user wouldn't expect to be published.
_PRIVATE_KEYS = ("guidelines", "url", "examples")
_CHECKPOINT_KEYS = ("checkpoint", "model", "pipeline", "file")


def find_checkpoints(identity: Any) -> Iterator[str]:
    """Yield the checkpoint names in a model's `identity`. A composite model has several."""
    if isinstance(identity, Mapping):
        values = map(identity.get, _CHECKPOINT_KEYS)
        if name := next((value for value in values if isinstance(value, str)), None):
            revision = identity.get("revision")
            yield f"{name}@{revision[:7]}" if revision else name
            return
        identity = list(identity.values())
    if isinstance(identity, list):
        for child in identity:
            yield from find_checkpoints(child)


def select_notes(result: CellResult, include_private_texts: bool) -> list[str]:
    """Return the notes of `result` for the page. All but the method notes can be private."""
    notes = result.notes if include_private_texts else iter_method_notes(result.system)
    return list(filter(None, map(_remove_option_references, notes)))


def _remove_option_references(note: str) -> str:
    """Remove parentheses and sentences that name an option: the page's reader runs no command."""
    note = re.sub(r" \(`?--[^)]*\)", "", note)
    sentences = re.split(r"(?<=\.) (?=[A-Z`-])", note)
    return " ".join(sentence for sentence in sentences if not re.search(r"--[a-z]|\w=", sentence))


def describe_label_coverage(result: CellResult) -> str | None:
    """Return a phrase such as "has 2 of 9 labels" if the system lacks many labels, or else None.

    It lacks many if they are more than half of the gold labels, or a third of the gold spans.
    """
    score = result.score
    support = score.task.support
    if result.system.adapter is None:  # For a prediction file, only the labels in use are known.
        verb = "uses"
        missing_labels = {label for label, (tp, fp, _) in score.by_label.items() if not tp + fp}
    else:
        verb = "has"
        missing_labels = set(result.system.unreachable_labels)
    gold_labels = [label for label in score.task.prompts if support[label]]
    covered_label_count = len(set(gold_labels) - missing_labels)
    missed_span_count = sum(support[label] for label in missing_labels)
    gold_span_count = score.counts.total[0]
    if 2 * covered_label_count < len(gold_labels) or 3 * missed_span_count > gold_span_count:
        return f"{verb} {covered_label_count} of {len(gold_labels)} labels"
    return None


def build_provenance(cell: BoardCell, result: CellResult) -> dict[str, str]:
    """Return the non-empty fields of the page's Provenance section."""
    score = result.score
    system = result.system
    run = result.provenance
    runs_note = ""
    if len(score.runs) > 1:
        runs_note = f"{len(score.runs)}. The mistakes and documents are those of the first."
    fields = {
        "Documents": f"{len(score.task):,}",
        "Selection": "; ".join(map(_format_mapping, result.dataset.info.get("selection", ()))),
        "Runs": runs_note,
        "Signature": score.signature,
        "Model": _format_mapping(system.identity),
        "Settings": _format_mapping(asdict(system.settings) if system.settings else None),
        "Label map": _format_mapping(system.label_map),
        "Batch size": str(system.timing.batch_size) if system.timing else "",
        "Packages": _format_mapping(run.packages),
        "Run": f"{run.finished}, Python {run.python}, {run.cpus} CPUs",
        "Data licence": cell.catalog_entry.license if cell.catalog_entry else "",
        "Data credit": cell.catalog_entry.citation if cell.catalog_entry else "",
    }
    return {name: value for name, value in fields.items() if value}


def _format_mapping(mapping: Mapping[str, Any] | None) -> str:
    """Format `mapping` as "key: value" pairs, without `_PRIVATE_KEYS` and values of None."""
    pairs = []
    for key, value in (mapping or {}).items():
        if key in _PRIVATE_KEYS or value is None:
            continue
        formatted_value = " + ".join(map(_format_mapping, value)) if key == "union" else value
        pairs.append(f"{key}: {formatted_value}")
    return ", ".join(pairs)
