"""Measures how much a model's score drops on perturbed variants of the same documents."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from ...analysis.mistakes import format_span_in_context
from ...core.dataset import Dataset
from ...core.prediction import Prediction
from ...inference.labels import LabelRequest
from ...inference.model import Model
from ...inference.store import Store
from ...messages.progress import ProgressLogger
from ...rendering.display import (
    Table,
    build_legend,
    format_decimal,
    format_interval_cell,
    format_p_value,
)
from ...rendering.table_export import WORSE_MARK, Exportable
from ...scoring.metrics import Metric
from ...scoring.result import Score
from ...scoring.scorer import score_stored_records
from ...scoring.task import Task
from ...statistics.paired import PairedContrast
from ...statistics.significance import (
    Hypothesis,
    Significance,
    decide_significance,
    describe_verdict,
    is_real,
)

_MAX_EXAMPLE_COUNT = 2


@dataclass(frozen=True)
class Drop:
    """One system's metric before and after one perturbation. The fields are stored keys."""

    system: str
    perturbation: str
    before: float
    #: This and the test's fields are None if the model failed on a perturbed text: see `error`.
    after: float | None = None
    interval: tuple[float, float] | None = None
    p: float | None = None
    p_holm: float | None = None
    #: Gold mentions that only the perturbation made the model miss, in their perturbed context.
    examples: Sequence[str] = ()
    error: str | None = None
    testable: bool = False
    #: `before` minus `after`, which `Robustness.from_drops` tests. It isn't stored.
    contrast: PairedContrast | None = field(default=None, repr=False, compare=False)


def measure_drops(
    model: Model,
    score: Score,
    variants: Mapping[str, Dataset],
    *,
    request: LabelRequest,
    metric: Metric,
    store: Store,
) -> Iterator[Drop]:
    """Run `model` on each of `variants`, and yield its untested drop from the original `score`."""
    task = score.task
    original_estimate = score.get_estimate(metric)
    labels = task.prompts if task.has_explicit_labels else None
    for perturbation, variant in variants.items():
        with ProgressLogger(f"{model.name}, {perturbation}", len(variant)) as store.progress:
            records: list[Prediction] = list(model.pipe(variant, request, store=store))
        variant_score = score_stored_records(
            Task.from_gold(variant, labels, task.invalid_spans), records
        )
        drop = Drop(model.name, perturbation, original_estimate.value)
        if not variant_score.headline:
            errors = (record.error for record in records if record.error)
            yield replace(drop, error=next(errors, " ".join(variant_score.build_notes())))
            continue
        contrast = PairedContrast(original_estimate, variant_score.get_estimate(metric))
        examples = list(islice(_iter_new_misses(score, variant_score), _MAX_EXAMPLE_COUNT))
        yield replace(drop, after=contrast.b.value, examples=examples, contrast=contrast)


def _iter_new_misses(before: Score, after: Score) -> Iterator[str]:
    """Yield each document's first gold mention that only `after` missed, in context."""
    documents = zip(
        before.task.spans,
        after.task.spans,
        before.counts.iter_unmatched_spans(),
        after.counts.iter_unmatched_spans(),
        after.task.gold.texts,
        strict=True,
    )
    for gold_before, gold_after, (missed_before, _), (missed_after, _), text in documents:
        # A perturbation preserves the order of a document's gold spans.
        for span_before, span_after in zip(gold_before, gold_after, strict=True):
            if span_before not in missed_before and span_after in missed_after:
                yield format_span_in_context(text, span_after, [span_after])
                break


@dataclass(frozen=True, repr=False)
class Robustness(Exportable):
    """The drops of all models on all perturbations, with their significance tests."""

    metric: Metric
    drops: list[Drop]
    significance: Significance

    @classmethod
    def from_drops(cls, metric: Metric, drops: Sequence[Drop]) -> "Robustness":
        """Test `drops` as one family of hypotheses."""
        family = {
            Hypothesis("before", "after", index): drop.contrast
            for index, drop in enumerate(drops)
            if drop.contrast
        }
        significance = decide_significance(family)
        tested_drops = []
        for index, drop in enumerate(drops):
            if drop.contrast:
                test = significance.compute_difference("before", "after", index)
                drop = replace(
                    drop,
                    interval=test.interval,
                    p=test.p,
                    p_holm=test.p_holm,
                    testable=test.testable,
                )
            tested_drops.append(drop)
        return cls(metric, tested_drops, significance)

    @property
    def complete(self) -> bool:
        """Whether every model succeeded on every perturbed text."""
        return not any(drop.error for drop in self.drops)

    def to_dict(self) -> dict[str, Any]:
        """Return the `robustness` object of a result file."""
        return {"metric": self.metric.name, "rows": self.to_rows()}

    def to_rows(self) -> list[dict[str, Any]]:
        """Return one row for each system and perturbation."""
        return list(map(_serialize_drop, self.drops))

    def build_blocks(self) -> list[str | Table]:
        """Return the table of drops, followed by failures and examples."""
        header = [
            "system",
            "perturbation",
            f"{self.metric} before",
            "after",
            "drop",
            "95% interval",
            "Holm p",
            "real",
        ]
        table = Table(header, list(map(_format_drop_row, self.drops)), text_columns=2)
        failures = [
            f"- {drop.system}, {drop.perturbation}: {drop.error}"
            for drop in self.drops
            if drop.error
        ]
        examples = [
            f"- {drop.system}, {drop.perturbation}, now misses: {example}"
            for drop in self.drops
            for example in drop.examples
        ]
        return [table, *failures, *examples, *build_legend(table)]

    def build_paper_tables(self) -> list[Table]:
        """Return a table of systems by perturbations, or no table if there are no drops."""
        if not self.drops:
            return []
        rows: dict[str, list[str]] = {}
        for drop in self.drops:
            row = rows.setdefault(drop.system, [drop.system, f"{100 * drop.before:.1f}"])
            row.append(_format_paper_cell(drop))
        caption = f"Robustness: {self.metric} in per cent on seeded variants of the same documents."
        if self.significance.verdicts:
            caption += f" {WORSE_MARK} marks a real change ({self.significance.describe_method()})."
        perturbations = dict.fromkeys(drop.perturbation for drop in self.drops)
        return [Table(["system", "original", *perturbations], list(rows.values()), caption=caption)]


def _serialize_drop(drop: Drop) -> dict[str, Any]:
    return {name: value for name, value in vars(drop).items() if name != "contrast"}


def _format_drop_row(drop: Drop) -> list[str]:
    row = [drop.system, drop.perturbation, format_decimal(drop.before)]
    if drop.after is None or not drop.interval:
        return [*row, "failed", "-", "-", "-", "-"]
    return [
        *row,
        format_decimal(drop.after),
        f"{drop.before - drop.after:+.4f}",
        format_interval_cell(*drop.interval),
        format_p_value(drop.p_holm or 0),
        describe_verdict(drop.p_holm or 0, drop.testable),
    ]


def _format_paper_cell(drop: Drop) -> str:
    if drop.after is None:
        return "-"
    marker = WORSE_MARK if is_real(drop.p_holm or 0) else ""
    return f"{100 * drop.after:.1f}{marker}"
