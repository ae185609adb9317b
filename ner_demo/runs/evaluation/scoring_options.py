"""The options that select which documents and labels are scored, and by which rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ...core.dataset import Dataset
from ...core.gold_policy import select_gold
from ...core.labels import find_matching_label, order_aliases_by_support
from ...inference.labels import LabelRequest
from ...messages.errors import InputError, format_list, format_suggestion, quote_value
from ...scoring.task import Task

if TYPE_CHECKING:
    from .dev_thresholds import DevThresholds


@dataclass(frozen=True)
class Scoring:
    """Which documents and labels `evaluate` scores, and by which rules.

    Attributes:
        labels: The labels to score, in the dataset's spelling. By default, all its labels.
        label_map: A mapping from a system's label to the dataset's. Gold labels are never renamed.
        scheme: The matching scheme by which systems are compared.
        invalid_spans: `withhold` gives a system with invalid spans no headline score, and `fp`
            counts them as false positives. By default `withhold`, or the saved run's value if the
            gold is read from a log.
        limit: If set, only this many documents from the start are scored.
        sample: If set, only a random sample of this many documents is scored.
        seed: The seed for `sample` and for perturbations.
        frozen: A development run to choose thresholds on. They override `Settings.threshold`.
        metric: The metric by which systems are ranked, tested and gated, as in `compare`.
    """

    labels: Sequence[str] | None = None
    label_map: Mapping[str, str] = field(default_factory=dict)
    scheme: str = "strict"
    invalid_spans: str | None = None
    limit: int | None = None
    sample: int | None = None
    seed: int = 0
    frozen: "DevThresholds | None" = None
    metric: str = "f1"

    def select(self, dataset: Dataset) -> tuple[Dataset, Task, LabelRequest]:
        """Select the documents and labels to score.

        Args:
            dataset: The full gold dataset.

        Returns:
            The selected documents, their scoring task, and the labels to request from a model.

        Raises:
            InputError: The selection is invalid, or `labels` or `label_map` doesn't match the
                dataset's labels.
        """
        selected_dataset = select_gold(dataset).select(self.limit, self.sample, self.seed)
        task = Task.from_gold(selected_dataset, self.labels, self.invalid_spans or "withhold")
        known_labels = {**dataset.labels, **task.prompts}
        _validate_labels(dataset, task)
        _validate_label_map(self.label_map, known_labels)
        unrequested_labels = {label: known_labels[label] for label in sorted(task.excluded_labels)}
        prompts = order_aliases_by_support(task.prompts, task.support)
        return selected_dataset, task, LabelRequest(prompts, self.label_map, unrequested_labels)


def _validate_labels(dataset: Dataset, task: Task) -> None:
    """Raise `InputError` if a requested label is misspelled, or `dataset` has none of them."""
    unknown_labels = [label for label in task.prompts if label not in dataset.labels]
    are_all_unknown = len(unknown_labels) == len(task.prompts)
    for label in unknown_labels:
        equivalent_label = find_matching_label(label, dataset.labels)
        if equivalent_label:
            hint = f" Did you mean {quote_value(equivalent_label)}?"
        elif dataset.labels and are_all_unknown:
            hint = format_suggestion(label, dataset.labels)
        else:
            continue
        raise InputError(
            f"{dataset.name} has no label {quote_value(label)}.{hint} Labels are case sensitive "
            f"and keep the dataset's spelling: {format_list(dataset.labels, 40)}."
        )


def _validate_label_map(label_map: Mapping[str, str], known_labels: Mapping[str, str]) -> None:
    for source, target in label_map.items():
        if target in known_labels:
            continue
        if source in known_labels:
            hint = f" Did you mean {target}={source}?"
        else:
            hint = format_suggestion(target, known_labels)
        raise InputError(
            f"`--label-map` goes from a system's label to the dataset's, and {quote_value(target)} "
            f"isn't one of those.{hint} They are: {format_list(known_labels, 40)}."
        )
