"""Classify mistakes by kind, so that the kinds' counts add up to the scorer's counts."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from ..core.spans import SpanKey
from ..messages.errors import quote_value
from ..scoring.counts import Counts
from ..scoring.matching import pair_overlapping_spans

#: The possible outcomes of a gold span.
GOLD_KINDS = ("exact", "wrong type", "boundary off", "both", "missed")
#: An unpaired prediction overlaps no gold span (spurious), overlaps one that is paired with another
#: prediction (surplus), or is invalid or has an unknown label (unplaceable).
PREDICTED_KINDS = ("spurious", "surplus", "unplaceable")
#: The row and column of the confusion matrix for unpaired spans.
NO_LABEL = "(none)"
#: The number of characters that an excerpt keeps at each end of a very long span.
_EXCERPT_EDGE_LENGTH = 100


class Mistake(NamedTuple):
    """A gold span and a prediction that don't match strictly. Either may be None."""

    document_index: int
    kind: str
    gold: SpanKey | None
    predicted: SpanKey | None


class Mistakes:
    """The classified mistakes of one run.

    Attributes:
        counts: The run's match counts.
        entries: The mistakes in document order, without the unplaceable predictions.
    """

    def __init__(self, counts: Counts) -> None:
        self.counts = counts
        documents = enumerate(zip(counts.task.spans, counts.iter_unmatched_spans(), strict=True))
        # One comprehension, since this runs for every document of every system on a board.
        self.entries = [
            Mistake(index, *fields)
            for index, (gold_keys, (unmatched_gold, unmatched_predictions)) in documents
            if unmatched_gold or unmatched_predictions
            for fields in _classify_mistakes(gold_keys, unmatched_gold, unmatched_predictions)
        ]

    @cached_property
    def counts_by_kind(self) -> dict[str, int]:
        """The number of spans of each kind, including the exact matches."""
        kind_counts = Counter(mistake.kind for mistake in self.entries)
        kind_counts["exact"] = self.counts.total[2]
        kind_counts["unplaceable"] = self.counts.unmatchable_label_counts.total()
        return {kind: kind_counts[kind] for kind in (*GOLD_KINDS, *PREDICTED_KINDS)}

    def get_false_negatives(self) -> list[tuple[int, SpanKey]]:
        """Return the (document index, span) of each gold span without a strict match."""
        return [(index, gold) for index, _, gold, _ in self.entries if gold]

    def get_false_positives(self) -> list[tuple[int, SpanKey]]:
        """Return the (document index, span) of each valid prediction without a strict match."""
        return [(index, predicted) for index, _, _, predicted in self.entries if predicted]

    def compute_confusion_matrix(self) -> dict[str, dict[str, int]]:
        """Return, for each gold label, the label counts of the predictions paired with it."""
        matrix: dict[str, Counter[str]] = defaultdict(Counter)
        for label, (match_count, _, _) in self.counts.by_label.items():
            matrix[label][label] = match_count
        for _, _, gold, predicted in self.entries:
            gold_label = gold[2] if gold else NO_LABEL
            predicted_label = predicted[2] if predicted else NO_LABEL
            matrix[gold_label][predicted_label] += 1
        matrix[NO_LABEL].update(self.counts.unmatchable_label_counts)
        return {label: dict(row) for label, row in matrix.items()}

    def group_by_pattern(self) -> list[tuple[str, list[Mistake]]]:
        """Return each pattern's description and its mistakes, the most frequent first."""
        texts = self.counts.task.gold.texts
        groups = defaultdict(list)
        for mistake in self.entries:
            groups[_describe_pattern(mistake, texts[mistake.document_index])].append(mistake)
        return sorted(groups.items(), key=lambda group: -len(group[1]))


def format_span_in_context(
    text: str, key: SpanKey | None, context_keys: Sequence[SpanKey | None], width: int = 24
) -> str:
    """Return the part of `text` within `width` characters of `context_keys`, with `key` marked."""
    context_start = max(0, min(span[0] for span in context_keys if span) - width)
    context_end = max(span[1] for span in context_keys if span) + width
    if key:
        start, end, label = key
        before = get_excerpt(text, context_start, start)
        after = get_excerpt(text, end, context_end)
        context = f"{before}[{get_excerpt(text, start, end)}]({label}){after}"
    else:
        context = get_excerpt(text, context_start, context_end)
    prefix = "..." if context_start > 0 else ""
    suffix = "..." if context_end < len(text) else ""
    return prefix + " ".join(context.split()) + suffix


def get_excerpt(text: str, start: int, end: int) -> str:
    """Return `text[start:end]`, without its middle if it is longer than any real mention."""
    if end - start <= 2 * _EXCERPT_EDGE_LENGTH:
        return text[start:end]
    head = text[start : start + _EXCERPT_EDGE_LENGTH]
    tail = text[end - _EXCERPT_EDGE_LENGTH : end]
    return f"{head} ... {tail}"


def _classify_mistakes(
    gold_keys: list[SpanKey], unmatched_gold: list[SpanKey], unmatched_predictions: list[SpanKey]
) -> Iterator[tuple[str, SpanKey | None, SpanKey | None]]:
    """Yield the (kind, gold span, predicted span) of each mistake in one document."""
    if unmatched_gold and unmatched_predictions:
        gold_by_offsets = defaultdict(list)
        for key in unmatched_gold:
            gold_by_offsets[key[:2]].append(key)
        remaining_predictions = []
        for key in unmatched_predictions:
            if same_offset_keys := gold_by_offsets.get(key[:2]):
                yield "wrong type", same_offset_keys.pop(), key
            else:
                remaining_predictions.append(key)
        remaining_gold = [key for keys in gold_by_offsets.values() for key in keys]
        pairs, unmatched_gold, unmatched_predictions = _pair_overlapping_spans(
            remaining_gold, remaining_predictions
        )
        for gold, predicted in pairs:
            yield "boundary off" if gold[2] == predicted[2] else "both", gold, predicted
    for key in unmatched_gold:
        yield "missed", key, None
    if unmatched_predictions:
        sorted_gold = sorted(gold_keys)
        # The largest end among the first n gold spans, at index n.
        max_ends = list(accumulate((key[1] for key in sorted_gold), max, initial=0))
        for key in unmatched_predictions:
            overlaps_gold = max_ends[bisect_left(sorted_gold, (key[1],))] > key[0]
            yield "surplus" if overlaps_gold else "spurious", None, key


def _pair_overlapping_spans(
    gold_keys: list[SpanKey], predicted_keys: list[SpanKey]
) -> tuple[list[tuple[SpanKey, SpanKey]], list[SpanKey], list[SpanKey]]:
    """Return the overlapping pairs, the unpaired gold spans and the unpaired predictions.

    There are as many pairs as the scorer finds. Pairs with equal labels are preferred, unless that
    would reduce their number.
    """
    if not (gold_keys and predicted_keys):
        return [], gold_keys, predicted_keys
    maximum_pairs: list[tuple[SpanKey, SpanKey]] = []
    unpaired = pair_overlapping_spans(gold_keys, predicted_keys, maximum_pairs)
    if all(gold[2] == predicted[2] for gold, predicted in maximum_pairs):
        return maximum_pairs, *unpaired

    # Pair the spans within each label first, and then the remaining ones across labels.
    gold_by_label = _group_by_label(gold_keys)
    predicted_by_label = _group_by_label(predicted_keys)
    pairs: list[tuple[SpanKey, SpanKey]] = []
    remaining_gold: list[SpanKey] = []
    remaining_predictions: list[SpanKey] = []
    for label in sorted(gold_by_label.keys() | predicted_by_label.keys()):
        label_gold, label_predictions = pair_overlapping_spans(
            gold_by_label[label], predicted_by_label[label], pairs
        )
        remaining_gold += label_gold
        remaining_predictions += label_predictions
    remaining = pair_overlapping_spans(remaining_gold, remaining_predictions, pairs)
    if len(pairs) == len(maximum_pairs):
        return pairs, *remaining
    return maximum_pairs, *unpaired


def _group_by_label(keys: list[SpanKey]) -> defaultdict[str, list[SpanKey]]:
    keys_by_label = defaultdict(list)
    for key in keys:
        keys_by_label[key[2]].append(key)
    return keys_by_label


def _describe_pattern(mistake: Mistake, text: str) -> str:
    """Return a description of `mistake` that is equal for mistakes with the same cause."""
    _, kind, gold, predicted = mistake
    if not (gold and predicted):
        start, end, label = gold or predicted or (0, 0, "")
        return f"{kind}: {quote_value(get_excerpt(text, start, end), 30)} as {label}"
    if kind == "wrong type":
        return f"{kind}: {gold[2]} taken for {predicted[2]}"
    changes = []
    # At each boundary, `left < right` if the prediction extends beyond the gold span.
    for boundary, left, right in (("start", predicted[0], gold[0]), ("end", gold[1], predicted[1])):
        if words := get_excerpt(text, min(left, right), max(left, right)).strip().casefold():
            verb = "swept in" if left < right else "left out"
            changes.append(f"{verb} {quote_value(words, 24)} at the {boundary}")
    return f"boundary off: {', '.join(changes) or 'whitespace'} of {gold[2]}"
