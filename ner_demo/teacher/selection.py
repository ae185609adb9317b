"""Selection of the records to review within a budget."""

import heapq
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from ..data.annotations import Annotation
from ..text.words import fold_case_and_spacing, split_words
from .sampling import RANDOM, draw_prefix, record_selection, shuffle_annotations

#: The first is the default.
ORDERS = ("uncertain", RANDOM)
#: The gain for a mention that no selected record has, in addition to the teacher's uncertainty.
_NEW_MENTION_GAIN = 0.1
#: The fixed cost of reviewing a record, as an equivalent number of words.
_RECORD_OVERHEAD_WORDS = 10
#: A record is a near-duplicate if earlier records contain this fraction of its word trigrams.
_MIN_DUPLICATE_OVERLAP = 0.8


def select_for_review(pool: Sequence[Annotation], budget: int, order: str) -> list[Annotation]:
    """Return `budget` unreviewed records, and store in each record how it was selected.

    Development and test records are drawn at random in either `order`, so that a score on them is
    unbiased.
    """
    reviewed = [annotation for annotation in pool if annotation.is_marked_reviewed]
    if order == RANDOM:
        drawn = draw_prefix(pool, budget)
    else:
        # Over all rounds, held-out records get the share of the reviews that they have of the pool.
        prefix = shuffle_annotations(pool)[: len(reviewed) + budget]
        held_out = [annotation for annotation in prefix if annotation.record["split"] != "train"]
        drawn = draw_prefix(held_out, budget)
    record_selection(drawn, RANDOM, len(pool))
    selected = [annotation for annotation in drawn if not annotation.is_marked_reviewed]
    if order == RANDOM:
        return selected
    candidates = shuffle_annotations(
        annotation
        for annotation in pool
        if annotation.record["split"] == "train" and not annotation.is_marked_reviewed
    )
    ranked = _defer_near_duplicates(rank_by_uncertainty(candidates, reviewed), reviewed)
    uncertain = list(islice(ranked, budget - len(selected)))
    record_selection(uncertain, order, len(pool))
    return [*selected, *uncertain]


def rank_by_uncertainty(
    candidates: Sequence[Annotation], reviewed: Iterable[Annotation]
) -> Iterator[Annotation]:
    """Yield `candidates` in descending order of uncertainty per word.

    Only mentions that occur neither in `reviewed` nor in an earlier candidate count.
    """
    seen_mentions = {
        mention for annotation in reviewed for mention in _compute_mention_gains(annotation)
    }
    mention_gains = list(map(_compute_mention_gains, candidates))
    costs = [
        _RECORD_OVERHEAD_WORDS + len(split_words(annotation.record["text"]))
        for annotation in candidates
    ]

    def create_heap_entry(index: int) -> tuple[float, int]:
        total_gain = sum(
            gain for mention, gain in mention_gains[index].items() if mention not in seen_mentions
        )
        return -total_gain / costs[index], index

    heap = list(map(create_heap_entry, range(len(candidates))))
    heapq.heapify(heap)
    # Lazy greedy selection: a gain can only decrease, so it is recomputed only when it is popped.
    while heap:
        popped_entry = heapq.heappop(heap)
        _, index = popped_entry
        current_entry = create_heap_entry(index)
        if current_entry != popped_entry:
            heapq.heappush(heap, current_entry)
        else:
            seen_mentions.update(mention_gains[index])
            yield candidates[index]


def _compute_mention_gains(annotation: Annotation) -> dict[str, float]:
    """Return `_NEW_MENTION_GAIN` plus the uncertainty, 1 - `score`, for each normalized mention.

    Spans without a `score`, such as an LLM's, have uncertainty 0. Rejected spans have 1.
    """
    record = annotation.record
    rejected_spans = [{**span, "score": 0} for span in record.get("rejected") or ()]
    return {
        fold_case_and_spacing(str(span.get("text"))): _NEW_MENTION_GAIN + 1 - score
        for span in [*record["entities"], *rejected_spans]
        if isinstance(span, dict) and isinstance(score := span.get("score", 1), float | int)
    }


def _defer_near_duplicates(
    candidates: Iterable[Annotation], reviewed: Iterable[Annotation]
) -> Iterator[Annotation]:
    """Yield `candidates` in order, with near-duplicates of earlier or `reviewed` records last."""
    seen_trigrams = {trigram for annotation in reviewed for trigram in _find_trigrams(annotation)}
    near_duplicates = []
    for annotation in candidates:
        trigrams = _find_trigrams(annotation)
        if len(trigrams & seen_trigrams) >= _MIN_DUPLICATE_OVERLAP * len(trigrams):
            near_duplicates.append(annotation)
        else:
            seen_trigrams |= trigrams
            yield annotation
    yield from near_duplicates


def _find_trigrams(annotation: Annotation) -> set[tuple[str, ...]]:
    words = re.findall(r"[^\W\d]+", annotation.record["text"].casefold())
    return {tuple(words[start : start + 3]) for start in range(max(1, len(words) - 2))}
