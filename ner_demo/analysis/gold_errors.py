"""Find the spans where the gold, and not the system, is probably wrong."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from ..core.spans import SpanKey
from ..messages.errors import format_count, format_list
from .diagnosis import Diagnosis
from .mistakes import format_span_in_context, get_excerpt

#: Scores are clipped to [1 - this, this], which bounds their log odds.
_MAX_PROBABILITY = 0.9999
#: The score of a vote that has none: a missed span, or a prediction without a score.
_DEFAULT_VOTE_SCORE = 0.9
#: With only one system, a dispute is listed only if its suspicion is at least this.
_MIN_SINGLE_SYSTEM_SUSPICION = 4.0
#: A system with a lower strict F1 is wrong far more often than the gold, so it gets no vote.
_MIN_VOTER_F1 = 0.6
#: A system's miss is a vote only for a label on which it has at least this recall.
_MIN_VOTER_RECALL = 0.5
#: More disputes than this share of the gold spans indicate an error that the systems share.
_MAX_DISPUTED_SHARE = 0.25
#: This many disputes are listed however small the gold is.
_MIN_DISPUTE_LIMIT = 5

#: A document index, the gold span if any, and the predicted span if any.
_Dispute = tuple[int, SpanKey | None, SpanKey | None]


class GoldErrorSearch(NamedTuple):
    """The result of `search_gold_errors`.

    Attributes:
        errors: The likely gold errors, by descending suspicion.
        notes: Which systems were too inaccurate to vote, and why `errors` was withheld if it was.
    """

    errors: list[dict[str, Any]]
    notes: list[str]


def search_gold_errors(systems: Mapping[str, Diagnosis]) -> GoldErrorSearch:
    """Return the likely gold errors, according to the systems that are accurate enough to vote."""
    voters = {name: system for name, system in systems.items() if _can_vote(system)}
    notes = []
    if excluded_names := [name for name in systems if name not in voters]:
        notes.append(
            f"Not used to look for gold errors: {format_list(excluded_names)}. That takes an "
            f"answer for every document, and a strict F1 of at least {_MIN_VOTER_F1}."
        )
    if not voters:
        return GoldErrorSearch([], notes)
    errors = _rank_disputes(list(voters.values()))
    gold_count = next(iter(voters.values())).score.counts.total[0]
    if len(errors) > max(_MIN_DISPUTE_LIMIT, _MAX_DISPUTED_SHARE * gold_count):
        notes.append(
            f"No gold errors are listed: {format_list(voters)} dispute {len(errors):,} places in "
            f"{format_count(gold_count, 'gold span')}. So many indicate a shared weakness or "
            "another annotation convention."
        )
        return GoldErrorSearch([], notes)
    return GoldErrorSearch(errors, notes)


def _can_vote(system: Diagnosis) -> bool:
    return system.score.completion == 1 and system.score.micro().f1 >= _MIN_VOTER_F1


def _rank_disputes(systems: Sequence[Diagnosis]) -> list[dict[str, Any]]:
    """Return the spans where most `systems` differ from the gold in the same way.

    They are sorted by descending suspicion, which is in log odds. It is the sum of the systems'
    scores, raised if the gold labels the same text elsewhere as the systems do, and lowered if it
    labels it elsewhere as it does here.
    """
    task = systems[0].task
    if len(systems) == 1 and not systems[0].sweep.has_scores:
        return []
    gold_keys = list(task.spans)
    texts = task.gold.texts
    votes = _collect_votes(systems, gold_keys)

    def get_mention(index: int, key: SpanKey | None) -> tuple[str, str] | None:
        return key and (get_excerpt(texts[index], *key[:2]), key[2])

    gold_mention_counts = Counter(
        get_mention(index, key) for index, keys in enumerate(gold_keys) for key in keys
    )
    dispute_counts = Counter(
        get_mention(index, predicted_key or gold_key) for index, gold_key, predicted_key in votes
    )
    errors: list[dict[str, Any]] = []
    for (index, gold_key, predicted_key), scores in votes.items():
        if len(scores) <= len(systems) / 2:
            continue
        disputed_key = predicted_key or gold_key
        assert disputed_key
        suspicion = sum(map(_compute_log_odds, scores))
        if predicted_key:
            suspicion += math.log1p(gold_mention_counts[get_mention(index, predicted_key)])
        if gold_key:
            suspicion -= math.log(gold_mention_counts[get_mention(index, gold_key)])
        # A recurring dispute indicates an annotation convention, or a systematic model error.
        suspicion -= 2 * math.log(dispute_counts[get_mention(index, disputed_key)])
        if len(systems) > 1 or suspicion >= _MIN_SINGLE_SYSTEM_SUSPICION:
            start, end, label = disputed_key
            context_keys = gold_key, predicted_key
            errors.append(
                {
                    "document_id": task.gold.ids[index],
                    "systems": len(scores),
                    "suspicion": suspicion,
                    "start": start,
                    "end": end,
                    "label": label,
                    "gold": format_span_in_context(texts[index], gold_key, context_keys),
                    "predicted": format_span_in_context(texts[index], predicted_key, context_keys),
                }
            )
    return sorted(errors, key=lambda error: -error["suspicion"])


def _collect_votes(
    systems: Sequence[Diagnosis], gold_keys: Sequence[list[SpanKey]]
) -> dict[_Dispute, list[float]]:
    """Return, for each dispute, the score of each system that votes against the gold."""
    labels = systems[0].task.prompts
    get_gold_index = cache(lambda document_index: _GoldIndex(gold_keys[document_index]))
    votes: dict[_Dispute, list[float]] = defaultdict(list)
    for system in systems:
        high_recall_labels = {
            label for label in labels if system.score.label(label).recall >= _MIN_VOTER_RECALL
        }
        for document_index, kind, gold_key, predicted_key in system.mistakes.entries:
            if predicted_key and predicted_key not in get_gold_index(document_index).keys:
                overlapping_key = get_gold_index(document_index).find_overlapping(predicted_key)
                score = system.sweep.span_scores.get((document_index, predicted_key))
                votes[document_index, overlapping_key, predicted_key].append(
                    _DEFAULT_VOTE_SCORE if score is None else score
                )
            elif kind == "missed" and gold_key and gold_key[2] in high_recall_labels:
                votes[document_index, gold_key, None].append(_DEFAULT_VOTE_SCORE)
    return votes


def _compute_log_odds(score: float) -> float:
    probability = min(max(score, 1 - _MAX_PROBABILITY), _MAX_PROBABILITY)
    return math.log(probability / (1 - probability))


class _GoldIndex:
    """One document's gold spans, indexed for overlap queries."""

    def __init__(self, keys: list[SpanKey]) -> None:
        self.keys = set(keys)
        self._sorted_keys = sorted(keys)
        self._running_max_ends = list(accumulate((key[1] for key in self._sorted_keys), max))

    def find_overlapping(self, key: SpanKey) -> SpanKey | None:
        """Return the first gold span that overlaps `key`, or None."""
        start, end, _ = key
        index = bisect_right(self._running_max_ends, start)
        if index < len(self._sorted_keys) and self._sorted_keys[index][0] < end:
            return self._sorted_keys[index]
        return None
