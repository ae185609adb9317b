"""Optimal one-to-one pairing of one document's spans, under the four SemEval 2013 schemes.

This module runs for each document, so it indexes a `SpanKey` as (start, end, label) and inlines
work that would otherwise be a function call.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from heapq import heappop, heappush
from itertools import accumulate
from operator import itemgetter

from ..core.spans import SpanKey

#: A document's pair counts beyond its strict matches, in this order: other overlapping pairs under
#: `strict`; additional correct pairs, and other pairs, under `exact`; the same two under `type`.
NearMisses = tuple[int, ...]
NO_NEAR_MISSES: NearMisses = (0, 0, 0, 0, 0)
#: The gold spans without a strict match, the predictions without one, and their near misses.
MatchResult = tuple[Collection[SpanKey], list[SpanKey], NearMisses]

#: Starts after the end of any text.
_SENTINEL_KEY: SpanKey = (1 << 62, 0, "")
#: Up to this many pairs of spans, comparing every pair is faster than sorting.
_MAX_BRUTE_FORCE_PAIRS = 400
#: A document with more gold spans than this is matched one segment at a time.
_MAX_UNSPLIT_SPANS = 20


def match_spans(
    gold: list[SpanKey], predicted: list[SpanKey], is_segment: bool = False
) -> MatchResult:
    """Return the gold and the predicted spans without a strict match, and their near misses.

    A duplicate prediction is unmatched. A long document is split into segments, unless
    `is_segment` says that it is one already.
    """
    if len(gold) > _MAX_UNSPLIT_SPANS and not is_segment:
        return _match_by_segment(gold, predicted)
    missed = set(gold)
    extra = []
    for key in predicted:
        if key in missed:
            missed.remove(key)
        else:
            extra.append(key)
    if not missed or not extra:
        return missed, extra, NO_NEAR_MISSES
    if near_misses := _count_unambiguous_pairs(gold, missed, extra):
        return missed, extra, near_misses
    overlap_count = len(missed) - len(pair_overlapping_spans(missed, extra)[0])
    boundary_counts = _count_boundary_pairs(missed, extra, overlap_count)
    label_counts = _count_label_pairs(gold, predicted, missed, extra, overlap_count)
    return missed, extra, (overlap_count, *boundary_counts, *label_counts)


def _match_by_segment(gold: list[SpanKey], predicted: list[SpanKey]) -> MatchResult:
    missed: list[SpanKey] = []
    extra: list[SpanKey] = []
    near_misses = []
    for segment in _split_into_segments(sorted(gold), sorted(predicted)):
        segment_missed, segment_extra, segment_near_misses = match_spans(*segment, is_segment=True)
        missed += segment_missed
        extra += segment_extra
        near_misses.append(segment_near_misses)
    return missed, extra, tuple(map(sum, zip(*near_misses, strict=True)))


def _split_into_segments(
    gold: list[SpanKey], predicted: list[SpanKey]
) -> Iterator[tuple[list[SpanKey], list[SpanKey]]]:
    """Split the sorted spans into sentence-sized segments, at offsets that no span crosses."""
    gold_max_ends = _accumulate_max_ends(gold)
    predicted_max_ends = _accumulate_max_ends(predicted)
    gold_first = 0
    predicted_first = 0
    for gold_stop, (start, _, _) in enumerate(gold):
        if gold_stop - gold_first >= _MAX_UNSPLIT_SPANS // 2 and gold_max_ends[gold_stop] <= start:
            predicted_stop = bisect_left(predicted, (start,), predicted_first)
            if predicted_max_ends[predicted_stop] <= start:
                yield gold[gold_first:gold_stop], predicted[predicted_first:predicted_stop]
                gold_first = gold_stop
                predicted_first = predicted_stop
    yield gold[gold_first:], predicted[predicted_first:]


def _accumulate_max_ends(keys: list[SpanKey]) -> list[int]:
    """Return the maximum end offset of `keys[:index]` for each index up to `len(keys)`."""
    return list(accumulate(map(itemgetter(1), keys), max, initial=0))


def _count_unambiguous_pairs(
    gold: Sequence[SpanKey], missed: set[SpanKey], extra: list[SpanKey]
) -> NearMisses | None:
    """Return the near misses, or None if a span has two candidates or there are too many spans.

    This is the fast path. Most sentences have no ambiguity, so all schemes form the same pairs.
    """
    if len(gold) * len(extra) > _MAX_BRUTE_FORCE_PAIRS:
        return None
    paired_gold = []
    same_boundary_count = 0
    same_label_count = 0
    for start, end, label in extra:
        is_unpaired = True
        for key in gold:
            if key[0] < end and start < key[1]:
                if key not in missed:
                    if key[2] == label:  # Under `type`, it could replace this strict match.
                        return None
                elif is_unpaired and key not in paired_gold:
                    is_unpaired = False
                    paired_gold.append(key)
                    if key[0] == start and key[1] == end:
                        same_boundary_count += 1
                    if key[2] == label:
                        same_label_count += 1
                else:
                    return None
    pair_count = len(paired_gold)
    return (
        pair_count,
        same_boundary_count,
        pair_count - same_boundary_count,
        same_label_count,
        pair_count - same_label_count,
    )


def pair_overlapping_spans(
    gold: Collection[SpanKey],
    predicted: Collection[SpanKey],
    pairs: list[tuple[SpanKey, SpanKey]] | None = None,
) -> tuple[list[SpanKey], list[SpanKey]]:
    """Find a maximum matching of overlapping spans, and return the unpaired spans of each side.

    This is a sweep line: the span that ends first is paired with the overlapping span on the other
    side that ends first. If `pairs` is given, each (gold, predicted) pair is appended to it.
    """
    events = [(key, 0) for key in gold]
    events += [(key, 1) for key in predicted]
    events.sort()
    events.append((_SENTINEL_KEY, 0))
    unpaired_gold: list[SpanKey] = []
    unpaired_predicted: list[SpanKey] = []
    # For each side, the spans that have started, as a min-heap by end offset.
    heaps: tuple[list[tuple[int, SpanKey]], ...] = ([], [])
    gold_heap, predicted_heap = heaps
    for key, side in events:
        offset = key[0]
        while (
            gold_heap
            and predicted_heap
            and (gold_heap[0][0] <= offset or predicted_heap[0][0] <= offset)
        ):
            pair = heappop(gold_heap)[1], heappop(predicted_heap)[1]
            if pairs is not None:
                pairs.append(pair)
        while gold_heap and gold_heap[0][0] <= offset:
            unpaired_gold.append(heappop(gold_heap)[1])
        while predicted_heap and predicted_heap[0][0] <= offset:
            unpaired_predicted.append(heappop(predicted_heap)[1])
        heappush(heaps[side], (key[1], key))
    return unpaired_gold, unpaired_predicted


def _count_boundary_pairs(
    missed: set[SpanKey], extra: list[SpanKey], overlap_count: int
) -> tuple[int, int]:
    """Return the additional correct pairs, and the other pairs, under `exact`."""
    gold_by_bounds: dict[tuple[int, int], list[SpanKey]] = {}
    for key in missed:
        gold_by_bounds.setdefault(key[:2], []).append(key)
    remaining_predicted = []
    for key in extra:
        if candidates := gold_by_bounds.get(key[:2]):
            candidates.pop()
        else:
            remaining_predicted.append(key)
    correct_count = len(extra) - len(remaining_predicted)
    if not correct_count:
        return 0, overlap_count
    if not remaining_predicted:
        return correct_count, 0
    remaining_gold = [key for keys in gold_by_bounds.values() for key in keys]
    unpaired_gold, _ = pair_overlapping_spans(remaining_gold, remaining_predicted)
    return correct_count, len(remaining_gold) - len(unpaired_gold)


def _count_label_pairs(
    gold: Sequence[SpanKey],
    predicted: Sequence[SpanKey],
    missed: set[SpanKey],
    extra: list[SpanKey],
    overlap_count: int,
) -> tuple[int, int]:
    """Return the additional correct pairs, and the other pairs, under `type`."""
    # A label can gain a pair only if it has an unmatched span on both sides. Then all its spans
    # are paired again, because with nested spans one strict match can prevent two pairs.
    shared_labels = {key[2] for key in missed} & {key[2] for key in extra}
    if not shared_labels:
        return 0, overlap_count
    sides_by_label: dict[str, tuple[list[SpanKey], list[SpanKey]]] = {
        label: ([], []) for label in shared_labels
    }
    for side, keys in enumerate((gold, predicted)):
        for key in keys:
            if key[2] in shared_labels:
                sides_by_label[key[2]][side].append(key)
    remaining_gold = [key for key in missed if key[2] not in shared_labels]
    remaining_predicted = [key for key in extra if key[2] not in shared_labels]
    for sides in sides_by_label.values():
        unpaired_gold, unpaired_predicted = pair_overlapping_spans(*sides)
        remaining_gold += unpaired_gold
        remaining_predicted += unpaired_predicted
    unpaired_gold, _ = pair_overlapping_spans(remaining_gold, remaining_predicted)
    return len(missed) - len(remaining_gold), len(remaining_gold) - len(unpaired_gold)
