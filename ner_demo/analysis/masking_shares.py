"""Measure masking: the share of gold characters that leak, and of others that are overmasked."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..core.candidates import parse_span_score
from ..core.spans import Span, extract_span_keys
from ..scoring.task import Grouping, Task, sum_by_group
from ..statistics.descriptive import Vector
from ..statistics.estimates import Estimate
from ..statistics.significance import Relation, Significance
from .mentions import MentionIndex

LEAKED = "leaked"
OVERMASKED = "overmasked"


class MaskingShares(NamedTuple):
    """A masker's two error rates. A verdict uses both, since either alone can trivially be 0."""

    leaked: Estimate
    overmasked: Estimate

    @classmethod
    def from_counts(
        cls, runs: Iterable[Sequence[Sequence[int]]], groups: Grouping
    ) -> "MaskingShares":
        """Create the shares from `count_masking_characters` of each document in each run."""
        leaked_runs = []
        overmasked_runs = []
        for run in runs:
            units = sum_by_group(list(map(tuple, run)), groups)
            leaked_runs.append([unit[:2] for unit in units])
            overmasked_runs.append([unit[2:] for unit in units])
        return cls(Estimate(leaked_runs), Estimate(overmasked_runs))

    def compute_accuracies(self) -> dict[str, Estimate]:
        """Return 1 minus each share, so that higher is better."""
        accuracies = {}
        for measure, share in ((LEAKED, self.leaked), (OVERMASKED, self.overmasked)):
            runs = [list(map(_invert_share, run)) for run in share.runs]
            accuracies[measure] = Estimate(runs)
        return accuracies


def _invert_share(unit: Vector) -> Vector:
    error_count, total = unit
    return total - error_count, total


def describe_masking_trade_off(significance: Significance, a: str, b: str) -> str | None:
    """Return which masker is better in which share, or None unless each is better in one."""
    relations = [significance.get_relation(a, b, [name]) for name in MaskingShares._fields]
    if relations == [Relation.BETTER, Relation.WORSE]:
        return f"{a} leaks less, and {b} overmasks less."
    if relations == [Relation.WORSE, Relation.BETTER]:
        return f"{a} overmasks less, and {b} leaks less."
    return None


def count_masking_characters(
    text: str, gold_spans: Iterable[Sequence[Any]], masked_offsets: Iterable[int]
) -> tuple[int, ...]:
    """Count the (leaked PII, all PII, masked non-PII, all non-PII) characters of `text`.

    Whitespace isn't counted.
    """
    all_offsets = {offset for offset, character in enumerate(text) if not character.isspace()}
    pii_offsets = all_offsets.intersection(
        offset for span in gold_spans for offset in range(span[0], span[1])
    )
    masked = all_offsets.intersection(masked_offsets)
    return (
        len(pii_offsets - masked),
        len(pii_offsets),
        len(masked - pii_offsets),
        len(all_offsets - pii_offsets),
    )


def compute_masking_counts(
    task: Task, predictions: Iterable[Iterable[Any]]
) -> Iterator[tuple[int, ...]]:
    """Yield the result of `count_masking_characters` for each document of `task`.

    As in a buffered stream, both the spans in `predictions` and their other mentions are masked.
    """
    documents = zip(task.gold.texts, task.gold.spans, predictions, strict=True)
    for text, gold_spans, predicted_spans in documents:
        spans = [
            Span(start, end, text[start:end], label, parse_span_score(predicted_span))
            for predicted_span in predicted_spans
            for start, end, label in extract_span_keys([predicted_span], text)[0]
        ]
        mention_index = MentionIndex()
        mention_index.add_spans(spans)
        spans += mention_index.find_mentions(text)
        masked_offsets = (offset for span in spans for offset in range(span.start, span.end))
        yield count_masking_characters(text, gold_spans, masked_offsets)
