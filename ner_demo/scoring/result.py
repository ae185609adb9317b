"""A system's score: its metrics, their intervals, and the notes that qualify them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple, Self

from ..core.signature import require_comparable
from ..messages.errors import InputError, format_count, format_list, require_choice
from ..messages.option_names import format_option_names
from ..rendering.display import (
    Renderable,
    Table,
    build_legend,
    format_decimal,
    format_interval_cell,
    format_percent,
)
from ..statistics.descriptive import Vector, safe_divide
from ..statistics.estimates import Estimate, compute_ratio_interval
from .counts import SCHEMES, Counts, compute_f1_terms, count_pairs
from .metrics import Metric
from .task import Task, sum_by_group

_INVALID_SPANS_HINT = " With `--invalid-spans fp` they don't lower coverage."
_METRIC_COLUMNS = ("precision", "recall", "F1", "95% interval")


class PrecisionRecallF1(NamedTuple):
    """Precision, recall and F1, each from 0 to 1. A ratio whose denominator is 0 counts as 0.

    Attributes:
        precision: The credit divided by the number of predicted spans.
        recall: The credit divided by the number of gold spans.
        f1: The harmonic mean of the two. In an average over labels or runs, the mean of the F1s.
    """

    precision: float
    recall: float
    f1: float

    @classmethod
    def from_counts(cls, credit: float, predicted_count: int, gold_count: int) -> Self:
        """Compute the metrics from the span counts. `credit` is 1 for each correct span."""
        return cls(
            precision=safe_divide(credit, predicted_count),
            recall=safe_divide(credit, gold_count),
            f1=safe_divide(2 * credit, predicted_count + gold_count),
        )


@dataclass(frozen=True, repr=False, eq=False)
class Score(Renderable):
    """One system's metrics on one gold dataset, as `score` and `score_tags` return them.

    With several repetitions, the metrics are those of the first. With several runs, they are the
    means. In both cases, coverage is the minimum.

    Attributes:
        repetitions: The per-document counts of each repetition.
        repairs: The number of ill-formed tag sequences that were repaired or discarded, by side:
            `gold` and `predicted`.
        are_runs: Whether the repetitions are runs of one method, such as training seeds, which
            all contribute to the metrics.
    """

    repetitions: Sequence[Counts]
    repairs: dict[str, int] = field(default_factory=dict)
    are_runs: bool = False
    _intervals: dict[object, tuple[float, float]] = field(default_factory=dict, init=False)
    _estimates: dict[Metric, Estimate] = field(default_factory=dict, init=False)
    _terms: dict[Metric, list[list[Vector]]] = field(default_factory=dict, init=False)

    @classmethod
    def from_runs(cls, scores: Sequence["Score"]) -> "Score":
        """Combine the scores of several runs of one method.

        Args:
            scores: The score of each run.

        Returns:
            A score whose metrics are the means over the runs.

        Raises:
            InputError: If the signatures of `scores` differ.
        """
        require_comparable({f"run {number}": run.signature for number, run in enumerate(scores, 1)})
        predicted_repair_count = sum(run.repairs.get("predicted", 0) for run in scores)
        repairs = scores[0].repairs | {"predicted": predicted_repair_count}
        return cls([counts for run in scores for counts in run.repetitions], repairs, are_runs=True)

    @property
    def runs(self) -> Sequence[Counts]:
        """The repetitions that contribute to the metrics: all if `are_runs`, or else the first."""
        return self.repetitions if self.are_runs else self.repetitions[:1]

    def get_terms(self, metric: Metric) -> list[list[Vector]]:
        """Return the per-document terms of a metric. They are cached.

        Args:
            metric: The metric whose numerators and denominators are returned.

        Returns:
            For each run, each document's vector.

        Raises:
            InputError: If `metric` is a macro average over more than 1,000 labels.
        """
        if metric not in self._terms:
            self._terms[metric] = list(map(metric.compute_terms, self.runs))
        return self._terms[metric]

    def get_estimate(self, metric: Metric) -> Estimate:
        """Return the estimate of a metric. It is cached.

        Args:
            metric: The metric to estimate.

        Returns:
            The metric's mean over the runs, with its uncertainty.

        Raises:
            InputError: If `metric` is a macro average over more than 1,000 labels.
        """
        if metric not in self._estimates:
            runs = [sum_by_group(terms, self.task.groups) for terms in self.get_terms(metric)]
            self._estimates[metric] = Estimate(runs, metric.error_scale)
        return self._estimates[metric]

    @property
    def counts(self) -> Counts:
        """The per-document counts of the first repetition."""
        return self.repetitions[0]

    @property
    def task(self) -> Task:
        """The gold documents, the requested labels and the scoring policies."""
        return self.counts.task

    @property
    def signature(self) -> str:
        """The string that identifies the task. Only scores with equal signatures are comparable."""
        return self.task.signature

    @property
    def completion(self) -> float:
        """The fraction of the documents with an `ok` record, in the worst repetition."""
        return min(counts.completion for counts in self.repetitions)

    @property
    def coverage(self) -> float:
        """Like `completion`, but an invalid span also lowers it, unless `invalid_spans` is `fp`."""
        return min(counts.coverage for counts in self.repetitions)

    @property
    def headline(self) -> PrecisionRecallF1 | None:
        """Strict micro precision, recall and F1, or None if `coverage` is below 1."""
        return self.micro() if self.coverage == 1 else None

    @property
    def agreed(self) -> bool:
        """Whether all repetitions have the same counts and the same unmatched spans."""
        return all(self.counts.agrees_with(other) for other in self.repetitions[1:])

    @property
    def unknown_labels(self) -> dict[str, int]:
        """The first repetition's span count for each unknown label, most frequent first."""
        label_counts = self.counts.unmatchable_label_counts.most_common()
        return {label: count for label, count in label_counts if label not in self.task.prompts}

    def micro(self, scheme: str = "strict") -> PrecisionRecallF1:
        """Compute the micro-averaged metrics, which pool the spans of all labels.

        Args:
            scheme: How spans are matched: `strict`, `exact`, `partial` or `type`.

        Returns:
            Precision, recall and F1.

        Raises:
            InputError: If `scheme` is unknown.
        """
        require_choice("scheme", scheme, SCHEMES)
        run_metrics = []
        for counts in self.runs:
            gold_count, predicted_count, *_ = counts.total
            doubled_credit, _denominator = compute_f1_terms(counts.total, scheme)
            run_metrics.append(
                PrecisionRecallF1.from_counts(doubled_credit / 2, predicted_count, gold_count)
            )
        return _average_metrics(run_metrics)

    def macro(self) -> PrecisionRecallF1:
        """Compute the macro-averaged strict metrics.

        Returns:
            The means of precision, recall and F1 over the explicitly requested labels or, if there
            are none, over the labels with gold spans.
        """
        return _average_metrics([self.label(label) for label in self.task.macro_labels])

    def label(self, label: str) -> PrecisionRecallF1:
        """Compute the strict metrics of one label.

        Args:
            label: One of the scored labels.

        Returns:
            Precision, recall and F1.

        Raises:
            InputError: If `label` wasn't scored.
        """
        require_choice("label", label, self.task.prompts)
        run_counts = (counts.by_label[label] for counts in self.runs)
        return _average_metrics(
            [PrecisionRecallF1.from_counts(tp, tp + fp, tp + fn) for tp, fp, fn in run_counts]
        )

    @property
    def by_label(self) -> dict[str, tuple[int, ...]]:
        """Each label's strict TP, FP and FN. With several runs they are rounded means."""
        label_counts: dict[str, tuple[int, ...]] = {}
        for label in self.task.prompts:
            tp, fp, _ = _average_counts([counts.by_label[label] for counts in self.runs])
            label_counts[label] = (tp, fp, self.task.support[label] - tp)
        return label_counts

    @property
    def _mean_total(self) -> tuple[int, ...]:
        return _average_counts([counts.total for counts in self.runs])

    def interval(
        self, scheme: str = "strict", *, label: str | None = None, seed: int = 0
    ) -> tuple[float, float]:
        """Compute the 95% interval of micro F1, or of one label's strict F1. It is cached.

        Args:
            scheme: How spans are matched: `strict`, `exact`, `partial` or `type`.
            label: The label whose F1 is estimated, or None for micro F1.
            seed: The seed of the bootstrap.

        Returns:
            The lower and the upper bound.

        Raises:
            InputError: If `scheme` or `label` is unknown, or `label` is given with a scheme other
                than `strict`.
        """
        if label is not None and scheme != "strict":
            raise InputError("Per-label figures are strict: give a scheme or a label, not both.")
        cache_key = (scheme, label, seed)
        if cache_key not in self._intervals:
            require_choice("scheme", scheme, SCHEMES)
            if label is None:
                self._intervals[cache_key] = self.get_estimate(
                    Metric(scheme=scheme)
                ).compute_interval(seed)
            else:
                require_choice("label", label, self.task.prompts)
                self._intervals[cache_key] = self._compute_label_interval(label, seed)
        return self._intervals[cache_key]

    def macro_interval(self, *, seed: int = 0) -> tuple[float, float]:
        """Compute the 95% interval of macro F1.

        It resamples all labels together, which is far slower than `interval`.

        Args:
            seed: The seed of the bootstrap.

        Returns:
            The lower and the upper bound.

        Raises:
            InputError: If there are more than 1,000 labels.
        """
        return self.get_estimate(Metric(macro=True)).compute_interval(seed)

    def get_unit_vectors(self, scheme: str) -> Sequence[Vector]:
        """Return the first run's terms of micro F1.

        Args:
            scheme: How spans are matched: `strict`, `exact`, `partial` or `type`.

        Returns:
            The numerator and the denominator of each resampling unit (document or group).

        Raises:
            InputError: If `scheme` is unknown.
        """
        require_choice("scheme", scheme, SCHEMES)
        return self.get_estimate(Metric(scheme=scheme)).runs[0]

    def estimate_label_f1(self, label: str, unit_indices: Sequence[int]) -> Estimate:
        """Estimate one label's strict F1 on a subset of the resampling units.

        Args:
            label: One of the scored labels.
            unit_indices: The units to use. They must include every unit that has `label`.

        Returns:
            The mean F1 over the runs, with its uncertainty.
        """
        terms_by_run = (counts.label_terms[label] for counts in self.runs)
        runs = [list(map(terms.get, unit_indices, repeat((0, 0)))) for terms in terms_by_run]
        return Estimate(runs, Metric().error_scale)

    def _compute_label_interval(self, label: str, seed: int) -> tuple[float, float]:
        # Only the units that have `label` are visited, since there may be thousands of rare labels.
        first_terms, *other_terms = (counts.label_terms[label] for counts in self.runs)
        if other_terms:
            unit_indices = sorted(set(first_terms).union(*other_terms)) or [0]
            return self.estimate_label_f1(label, unit_indices).compute_interval()
        empty_units = Counter({(0, 0): self.task.unit_count - len(first_terms)})
        unit_counts = Counter[Vector](first_terms.values()) + empty_units
        return compute_ratio_interval(unit_counts, Metric().error_scale, seed)

    def to_dict(self) -> dict[str, Any]:
        """Convert the score to plain data, without intervals.

        Returns:
            A JSON-serializable dict: the coverage, the counts and metrics by scheme and by label,
            and a summary of the repetitions.
        """
        gold_count, predicted_count, tp, *_ = self._mean_total
        micro_counts = {"tp": tp, "fp": predicted_count - tp, "fn": gold_count - tp}
        return {
            "documents": len(self.task),
            "completion": self.completion,
            "coverage": self.coverage,
            "invalid_spans": self.counts.invalid_spans,
            "unknown_label_spans": sum(self.unknown_labels.values()),
            "left_out": {
                "gold": self.task.excluded_gold_count,
                "predicted": self.counts.excluded_span_count,
            },
            "repairs": {"gold": 0, "predicted": 0} | self.repairs,
            "headline": self.headline._asdict() if self.headline else None,
            "micro": micro_counts | self.micro()._asdict(),
            "macro": self.macro()._asdict(),
            "labels": self._summarize_labels(),
            "schemes": {
                scheme: self._count_outcomes(scheme) | self.micro(scheme)._asdict()
                for scheme in SCHEMES
            },
            "repetitions": self._summarize_repetitions(),
        }

    def _summarize_labels(self) -> dict[str, dict[str, Any]]:
        return {
            label: {"tp": tp, "fp": fp, "fn": fn, "support": tp + fn} | self.label(label)._asdict()
            for label, (tp, fp, fn) in self.by_label.items()
        }

    def _summarize_repetitions(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"count": len(self.repetitions)}
        if self.are_runs:
            summary["averaged"] = True
        return summary | {
            "agreed": self.agreed,
            "f1": self._compute_repetition_f1s(),
            "coverage": [counts.coverage for counts in self.repetitions],
        }

    def to_rows(self) -> list[dict[str, Any]]:
        """Convert the strict metrics to table rows.

        Returns:
            A row for each label, then a `(micro)` and a `(macro)` row. All but the last have the
            interval of F1, as `low` and `high`.
        """
        summary = self.to_dict()
        rows = [
            {"label": label, **metrics, **interval_to_columns(self.interval(label=label))}
            for label, metrics in summary["labels"].items()
        ]
        micro_row = {"label": "(micro)", **summary["micro"], "support": self.counts.total[0]}
        rows.append(micro_row | interval_to_columns(self.interval()))
        rows.append({"label": "(macro)", **summary["macro"]})
        return rows

    def _count_outcomes(self, scheme: str) -> dict[str, int]:
        """Return the count of each SemEval outcome under `scheme`."""
        gold_count, predicted_count, *_ = self._mean_total
        correct_count, other_count = count_pairs(self._mean_total, scheme)
        return {
            "correct": correct_count,
            "incorrect": 0 if scheme == "partial" else other_count,
            "partial": other_count if scheme == "partial" else 0,
            "missed": gold_count - correct_count - other_count,
            "spurious": predicted_count - correct_count - other_count,
        }

    def _compute_repetition_f1s(self) -> list[float]:
        return [
            safe_divide(*compute_f1_terms(counts.total, "strict")) for counts in self.repetitions
        ]

    def build_notes(self) -> list[str]:
        """Describe the irregularities in this system's output.

        Returns:
            A message for each one, such as failed documents, invalid spans or unknown labels.
        """
        worst_counts = min(self.repetitions, key=lambda counts: counts.coverage)
        notes = []
        if self.headline is None:
            notes.append(
                f"No headline: coverage is {format_percent(self.coverage)}. The figures are "
                "diagnostic, and count the gold of every document."
            )
        if worst_counts.failed_count:
            notes.append(
                f"{format_count(worst_counts.failed_count, 'document')} failed, were skipped or "
                "had no record."
            )
        if worst_counts.invalid_spans:
            hint = "" if self.headline else format_option_names(_INVALID_SPANS_HINT)
            notes.append(
                f"{format_count(worst_counts.invalid_spans, 'invalid span')} counted as false "
                f"positives; the first is in {worst_counts.first_invalid_message}{hint}"
            )
        if unknown_labels := self.unknown_labels:
            notes.append(
                f"{format_count(sum(unknown_labels.values()), 'span')} with an unknown label "
                f"({format_list(unknown_labels)}) counted as false positives. Rename them, as "
                + format_option_names("evaluate does with `--label-map`.")
            )
        if self.counts.excluded_span_count:
            excluded_spans = format_count(self.counts.excluded_span_count, "predicted span")
            notes.append(f"Left out {excluded_spans} with labels that weren't requested.")
        if repair_count := self.repairs.get("predicted"):
            notes.append(_describe_repairs(repair_count, "predicted", self.task.repair))
        if len(self.repetitions) > len(self.runs):
            f1_list = ", ".join(map(format_decimal, self._compute_repetition_f1s()))
            outcome = "agreed." if self.agreed else f"disagreed (F1 {f1_list}); the first is shown."
            notes.append(f"The {len(self.repetitions)} repetitions {outcome}")
        return notes

    def build_task_notes(self) -> list[str]:
        """Describe the properties of the task that affect every system's score.

        Returns:
            A message for each one, such as excluded labels, repaired gold tags or groups.
        """
        task = self.task
        notes = list(task.gold.notes)
        if task.excluded_labels:
            notes.append(
                f"Restricted task: left out {format_count(task.excluded_gold_count, 'gold span')} "
                f"labelled {format_list(sorted(task.excluded_labels))}."
            )
        if repair_count := self.repairs.get("gold"):
            notes.append(_describe_repairs(repair_count, "gold", task.repair))
        if labels_without_gold := sorted(task.prompts.keys() - task.macro_labels):
            notes.append(
                f"Macro leaves out the labels without gold: {format_list(labels_without_gold)}."
            )
        if task.groups:
            notes.append(
                f"Intervals and tests resample {len(task.groups):,} groups (articles), not "
                "single documents, because sentences of one article aren't independent."
            )
        return notes

    def build_label_table(self) -> Table:
        """Tabulate the strict metrics by label.

        Returns:
            A table with each label's metrics, F1 interval and counts, then the macro average.
        """
        rows = []
        for label, (tp, fp, fn) in self.by_label.items():
            row = [label, *map(format_decimal, self.label(label))]
            row.append(format_interval_cell(*self.interval(label=label)))
            row += [f"{count:,}" for count in (tp + fn, tp, fp, fn)]
            rows.append(row)
        rows.append(["(macro)", *map(format_decimal, self.macro()), *[""] * 5])
        return Table(["label (strict)", *_METRIC_COLUMNS, "support", "TP", "FP", "FN"], rows)

    def build_scheme_table(self) -> Table:
        """Tabulate the micro metrics by matching scheme.

        Returns:
            A table with each scheme's metrics, F1 interval and outcome counts.
        """
        rows = []
        for scheme in SCHEMES:
            row = [
                scheme,
                *map(format_decimal, self.micro(scheme)),
                format_interval_cell(*self.interval(scheme)),
            ]
            row += [f"{count:,}" for count in self._count_outcomes(scheme).values()]
            rows.append(row)
        return Table(["scheme", *_METRIC_COLUMNS, *self._count_outcomes("strict")], rows)

    def build_blocks(self) -> list[str | Table]:
        """Build the content of the printed, notebook and Markdown forms.

        Returns:
            The headline, the scheme and label tables, the notes and the signature.
        """
        documents = format_count(len(self.task), "document")
        if self.headline:
            f1 = format_estimate(self.get_estimate(Metric()))
            title = f"Strict F1 {f1} {format_interval_cell(*self.interval())} on {documents}"
        else:
            title = f"No headline on {documents}"
        tables = [self.build_scheme_table(), self.build_label_table()]
        notes = [*self.build_notes(), *self.build_task_notes(), *build_legend(*tables)]
        return [title, *tables, *notes, f"Signature: {self.signature}"]


def _average_metrics(rows: Sequence[PrecisionRecallF1]) -> PrecisionRecallF1:
    if not rows:
        return PrecisionRecallF1(0.0, 0.0, 0.0)
    return PrecisionRecallF1(*(math.fsum(column) / len(rows) for column in zip(*rows, strict=True)))


def _average_counts(rows: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    return tuple(round(sum(column) / len(rows)) for column in zip(*rows, strict=True))


def format_estimate(estimate: Estimate) -> str:
    """Return the value, followed by the standard deviation if there are several runs."""
    if estimate.deviation is None:
        return format_decimal(estimate.value)
    return f"{format_decimal(estimate.value)} ± {format_decimal(estimate.deviation)}"


def interval_to_columns(interval: tuple[float, float]) -> dict[str, float]:
    """Return `interval` as the columns `low` and `high` of a row."""
    low, high = interval
    return {"low": low, "high": high}


def _describe_repairs(repair_count: int, side: str, policy: str) -> str:
    verb = "Discarded" if policy == "discard" else "Repaired"
    entities = format_count(repair_count, f"ill-formed {side} entity")
    return format_option_names(f"{verb} {entities} (`--repair {policy}`).")
