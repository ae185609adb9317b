"""The error analysis of one system."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from ..core.spans import SpanKey
from ..messages.option_names import format_option_names
from ..rendering.display import Table, format_decimal
from ..scoring.result import Score
from ..statistics.descriptive import safe_divide
from ..text.words import split_words
from .mistakes import GOLD_KINDS, NO_LABEL, Mistake, Mistakes, format_span_in_context, get_excerpt
from .thresholds import FOLD_COUNT, THRESHOLD_GRID, ThresholdSweep

_LENGTH_GROUPS = ("1 word", "2 words", "3 words", "4 words", "5 or more words")
_SEEN_GROUP = "seen in training"
_UNSEEN_GROUP = "unseen in training"
_DISPLAYED_THRESHOLDS = (0.05, 0.1, 0.3, 0.5, 0.7, 0.9)
#: With more labels than this, the confusion matrix is too wide for a terminal, and becomes a list.
_MAX_MATRIX_LABELS = 8
_MAX_CONFUSION_LIST_ROWS = 15
_ADVICE_BY_KINDS = {
    ("boundary off", "both", "surplus"): (
        "Most mistakes are about where a mention starts or ends, which suggests that the system "
        "and the gold follow different conventions."
    ),
    ("wrong type",): (
        "Most mistakes are the right span with the wrong label: try clearer label names, or check "
        "`--label-map`."
    ),
    ("missed",): (
        "Most mistakes are mentions that it never finds: try a model that knows this domain."
    ),
    ("spurious", "unplaceable"): (
        "Most mistakes are spans where the gold has nothing: check whether the gold is complete."
    ),
}
#: Another threshold is advised only if its cross-fitted F1 is higher by at least this much.
_MIN_THRESHOLD_GAIN = 0.005


class Diagnosis:
    """One system's mistakes, recall by mention group, and threshold sweep.

    Args:
        score: The system's score.
        records: The predictions that `score` was computed from.
        training_mentions: The case-folded mentions of the training split, if there is one.

    Attributes:
        score: The system's score.
        task: The gold and labels of `score`.
        mistakes: The classified mistakes of the first run.
        sweep: The threshold sweep of the first run.
    """

    def __init__(
        self, score: Score, records: Any, training_mentions: set[str] | None = None
    ) -> None:
        self.score = score
        self.task = score.task
        self.mistakes = Mistakes(score.counts)
        self.sweep = ThresholdSweep(score.task, records)
        self._training_mentions = training_mentions

    @property
    def boundary_gap(self) -> float:
        """Partial F1 minus strict F1."""
        return self.score.micro("partial").f1 - self.score.micro().f1

    def get_advice(self) -> str:
        """Return advice on the most frequent group of mistake kinds, and on the threshold."""
        if self.score.completion < 0.5:
            return "Most documents have no answer, so the mistakes say little: mend that first."
        group_counts = {}
        for kinds in _ADVICE_BY_KINDS:
            group_counts[kinds] = sum(self.mistakes.counts_by_kind[kind] for kind in kinds)
        if not any(group_counts.values()):
            return "It makes no mistake."
        largest_group = max(group_counts, key=group_counts.__getitem__)
        is_majority = 2 * group_counts[largest_group] > sum(group_counts.values())
        advice = format_option_names(_ADVICE_BY_KINDS[largest_group])
        if not is_majority:
            advice = advice.replace("Most", "The commonest", 1)
        return advice + self._get_threshold_advice()

    def _get_threshold_advice(self) -> str:
        """Return a sentence that names a better threshold, or "" if the sweep shows none."""
        if self.thresholds is None:
            return ""
        gold_count, predicted_count, match_count, *_ = self.score.counts.total
        current_f1 = safe_divide(2 * match_count, gold_count + predicted_count)
        expected_f1 = self.thresholds["cross_fitted_f1"]
        if expected_f1 < current_f1 + _MIN_THRESHOLD_GAIN:
            return ""
        return format_option_names(
            f" `--threshold {self.sweep.overall.best_threshold:g}` should raise F1 to about "
            f"{format_decimal(expected_f1)}."
        )

    @cached_property
    def recall_by_group(self) -> dict[str, dict[str, Any]]:
        """The gold count and recall by mention length and, with a training split, by novelty."""
        groups = self._compute_group_recall(_get_length_group, _LENGTH_GROUPS)
        training_mentions = self._training_mentions
        if training_mentions is not None:

            def get_novelty_group(mention: str) -> str:
                return _SEEN_GROUP if mention.casefold() in training_mentions else _UNSEEN_GROUP

            groups |= self._compute_group_recall(get_novelty_group, (_SEEN_GROUP, _UNSEEN_GROUP))
        return groups

    def _compute_group_recall(
        self, get_group: Callable[[str], str], groups: Iterable[str]
    ) -> dict[str, Any]:
        texts = self.task.gold.texts

        def count_groups(spans: Iterable[tuple[int, SpanKey]]) -> Counter[str]:
            return Counter(get_group(get_excerpt(texts[index], *key[:2])) for index, key in spans)

        gold_counts = count_groups(
            (index, key) for index, keys in enumerate(self.task.spans) for key in keys
        )
        missed_counts = count_groups(self.mistakes.get_false_negatives())
        return {
            group: {"gold": count, "recall": safe_divide(count - missed_counts[group], count)}
            for group in groups
            if (count := gold_counts[group])
        }

    @cached_property
    def thresholds(self) -> dict[str, Any] | None:
        """The threshold curves and the calibration, or None if no span has a score."""
        sweep = self.sweep
        if not sweep.has_scores:
            return None
        bins = sweep.compute_calibration_bins()
        total_error = sum(row["spans"] * abs(row["mean_score"] - row["precision"]) for row in bins)
        return {
            "grid": THRESHOLD_GRID,
            "overall": sweep.overall.to_dict(),
            "labels": {label: curve.to_dict() for label, curve in sweep.by_label.items()},
            "cross_fitted_f1": sweep.compute_cross_fitted_f1(),
            "calibration": bins,
            "calibration_error": total_error / sum(row["spans"] for row in bins),
        }

    def find_common_patterns(self, max_count: int) -> list[dict[str, Any]]:
        """Return the `max_count` most frequent mistake patterns, each with one example."""
        return [
            {"pattern": pattern, "count": len(mistakes), **self.format_example(mistakes[0])}
            for pattern, mistakes in self.mistakes.group_by_pattern()[:max_count]
        ]

    def format_example(self, mistake: Mistake) -> dict[str, str]:
        """Return the document ID of `mistake`, and its gold and predicted spans in context."""
        text = self.task.gold.texts[mistake.document_index]
        keys = mistake.gold, mistake.predicted
        return {
            "document_id": self.task.gold.ids[mistake.document_index],
            "gold": format_span_in_context(text, mistake.gold, keys),
            "predicted": format_span_in_context(text, mistake.predicted, keys),
        }

    def to_dict(self, top: int = 10) -> dict[str, Any]:
        """Return the analysis as plain data, with the `top` most frequent mistake patterns."""
        return {
            "f1": self.score.micro().f1,
            "coverage": self.score.coverage,
            "kinds": self.mistakes.counts_by_kind,
            "confusion": self.mistakes.compute_confusion_matrix(),
            "commonest": self.find_common_patterns(top),
            "partial_minus_strict": self.boundary_gap,
            "advice": self.get_advice(),
            "recall": self.recall_by_group,
            "thresholds": self.thresholds,
        }

    def build_blocks(self, top: int) -> list[str | Table]:
        """Return the paragraphs and tables, with the `top` most frequent mistake patterns."""
        notes = [*self.task.gold.notes, *self.score.build_notes()]
        if len(self.score.runs) > 1:
            notes.append("F1 is the mean of its runs, and the mistakes are the first run's.")
        strict_f1 = self.score.micro().f1
        partial_f1 = self.score.micro("partial").f1
        return [
            *notes,
            self._build_kind_table(),
            f"Strict F1 is {format_decimal(strict_f1)} and partial F1 "
            f"{format_decimal(partial_f1)}, a gap of {format_decimal(self.boundary_gap)}. "
            f"{self.get_advice()}",
            self._build_confusion_table(),
            *self._format_common_patterns(top),
            self._build_recall_table(),
            *self._build_threshold_blocks(),
        ]

    def _build_kind_table(self) -> Table:
        gold_count = self.score.counts.total[0]
        rows = []
        for kind, count in self.mistakes.counts_by_kind.items():
            if kind in GOLD_KINDS:
                rows.append([kind, f"{count:,}", f"{safe_divide(count, gold_count):.1%}"])
            elif count:
                rows.append([kind, f"{count:,}", ""])
        return Table(["outcome", "spans", "of the gold"], rows)

    def _build_recall_table(self) -> Table:
        rows = [
            [group, f"{metrics['gold']:,}", format_decimal(metrics["recall"])]
            for group, metrics in self.recall_by_group.items()
        ]
        return Table(["mentions", "gold", "recall"], rows)

    def _build_confusion_table(self) -> Table:
        matrix = self.mistakes.compute_confusion_matrix()
        if len(matrix) > _MAX_MATRIX_LABELS + 1:  # One row is for `NO_LABEL`.
            return _build_confusion_list(matrix)
        unknown_labels = {label for row in matrix.values() for label in row} - matrix.keys()
        columns = [*self.task.prompts, *sorted(unknown_labels), NO_LABEL]
        rows = []
        for label in (*self.task.prompts, NO_LABEL):
            rows.append([label, *(f"{matrix[label].get(column, 0):,}" for column in columns)])
        return Table(["gold \\ predicted", *columns], rows)

    def _format_common_patterns(self, max_count: int) -> list[str]:
        lines = []
        for row in self.find_common_patterns(max_count):
            lines += [
                f"- {row['count']:,} x {row['pattern']} (document {row['document_id']})",
                f"    gold:      {row['gold']}",
                f"    predicted: {row['predicted']}",
            ]
        return ["The commonest mistakes:", *lines] if lines else []

    def _build_threshold_blocks(self) -> list[str | Table]:
        thresholds = self.thresholds
        if not thresholds:
            return ["Its spans carry no scores, so there is no threshold to sweep."]
        overall = self.sweep.overall
        curve_rows = [
            [f"{threshold:g}", *map(format_decimal, overall.get_metrics_at(threshold))]
            for threshold in sorted({*_DISPLAYED_THRESHOLDS, overall.best_threshold})
        ]
        label_rows = [
            [
                label,
                f"{curve.best_threshold:g}",
                *map(format_decimal, curve.get_metrics_at(curve.best_threshold)),
            ]
            for label, curve in self.sweep.by_label.items()
            if curve.gold_count
        ]
        calibration_rows = [
            [
                f"{row['from']:.1f} to {row['from'] + 0.1:.1f}",
                f"{row['spans']:,}",
                format_decimal(row["mean_score"]),
                format_decimal(row["precision"]),
            ]
            for row in thresholds["calibration"]
        ]
        return [
            Table(["threshold", "precision", "recall", "F1"], curve_rows),
            f"The best threshold here is {overall.best_threshold:g}, with F1 "
            f"{format_decimal(overall.get_metrics_at(overall.best_threshold).f1)}. "
            "That is chosen on the data that it is scored on; "
            f"cross-fitted over {FOLD_COUNT} folds, "
            f"expect {format_decimal(thresholds['cross_fitted_f1'])}.",
            Table(["label", "best threshold", "precision", "recall", "F1"], label_rows),
            Table(["score", "spans", "mean score", "right"], calibration_rows),
            f"Expected calibration error: {format_decimal(thresholds['calibration_error'])}.",
        ]


def _get_length_group(mention: str) -> str:
    return _LENGTH_GROUPS[min(len(split_words(mention)), len(_LENGTH_GROUPS)) - 1]


def _build_confusion_list(matrix: dict[str, dict[str, int]]) -> Table:
    """Return the largest off-diagonal entries of `matrix`, one in each row."""
    entries = [
        (count, gold_label, predicted_label)
        for gold_label, row in matrix.items()
        for predicted_label, count in row.items()
        if gold_label != predicted_label
    ]
    entries.sort(reverse=True)
    rows = [
        [gold_label, predicted_label, f"{count:,}"]
        for count, gold_label, predicted_label in entries[:_MAX_CONFUSION_LIST_ROWS]
    ]
    return Table(["gold", "predicted", "spans"], rows, text_columns=2)
