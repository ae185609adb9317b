"""Reports the labels of a model that match none of the requested labels."""

from collections.abc import Mapping

from ..adapters.base import Adapter
from ..core.labels import canonicalize_label
from ..messages.errors import format_count, format_list
from ..messages.option_names import format_option_names
from .labels import LabelRequest

#: The number of dropped spans for each unused label, or None if the model didn't search for it.
UnusedLabels = Mapping[str, int | None]


def find_unsearched_labels(adapter: Adapter, request: LabelRequest) -> UnusedLabels:
    """Return the unused labels that `adapter` isn't asked for, and whose spans it needn't find."""
    if adapter.predicts_all_labels:
        return {}
    return dict.fromkeys(request.find_unused(adapter.labels))


def merge_unused_labels(unsearched: UnusedLabels, span_counts: Mapping[str, int]) -> UnusedLabels:
    """Return `span_counts` in descending order, then the labels in `unsearched` with no count."""
    merged: dict[str, int | None] = dict(sorted(span_counts.items(), key=lambda item: -item[1]))
    counted_meanings = set(map(canonicalize_label, span_counts))
    for label, count in unsearched.items():
        if count is None and canonicalize_label(label) not in counted_meanings:
            merged[label] = None
    return merged


def describe_unused_labels(unused_labels: UnusedLabels) -> str:
    """Return a note that names each label in `unused_labels`, or "" if there is none."""
    span_counts = {label: count for label, count in unused_labels.items() if count}
    unsearched = [label for label, count in unused_labels.items() if count is None]
    sentences = []
    if span_counts:
        entries = [f"{label} ({count:,})" for label, count in span_counts.items()]
        sentences.append(
            f"Dropped {format_count(sum(span_counts.values()), 'span')} whose label matches no "
            f"requested label: {format_list(entries, len(entries))}. `--label-map` connects labels."
        )
    if unsearched:
        sentences.append(
            f"It wasn't asked for its labels {format_list(unsearched, len(unsearched))}."
        )
    return format_option_names(" ".join(sentences))
