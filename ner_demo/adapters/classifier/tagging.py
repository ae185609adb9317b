"""Vectorized decoding of a batch's word classes into entities."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ...extras import LazyModule
from ...text.tags import TagSet
from .subwords import Words

np = LazyModule("numpy", "onnx")
#: The label index of a tag that marks no entity.
_OUTSIDE_INDEX = -1


class EntityArrays(NamedTuple):
    """Parallel arrays with one element for each entity."""

    first_word_indices: Any
    last_word_indices: Any
    label_indices: Any
    scores: Any


class TagDecoder:
    """The vectorized equivalent of `TagSet`'s entity decoding, plus the Viterbi algorithm."""

    def __init__(self, tags: Sequence[str], tagset: TagSet, labels: Sequence[str]) -> None:
        self._tags = tags
        self._tagset = tagset
        # These three arrays are indexed by class.
        self._label_indices = np.array(
            [
                labels.index(tagset.labels[tag]) if tag in tagset.labels else _OUTSIDE_INDEX
                for tag in tags
            ]
        )
        self._continues_entity = np.array([tagset.roles.get(tag, "O") in "IE" for tag in tags])
        self._ends_entity = np.array([tagset.roles.get(tag, "O") in "ES" for tag in tags])

    def decode_entities(self, words: Words, classes: Any, scores: Any) -> EntityArrays:
        """Return the entities that the `classes` of `words` encode.

        A tag that can't continue an entity starts one. An entity's score is the mean of its
        words' `scores`.
        """
        labels = self._label_indices[classes]
        # Element i says whether word i + 1 continues the entity of word i.
        is_continued = self._continues_entity[classes[1:]] & ~self._ends_entity[classes[:-1]]
        if words.is_korean_suffix is not None:
            is_continued |= words.is_korean_suffix[1:]
        is_same_text = words.text_indices[1:] == words.text_indices[:-1]
        is_continued &= (labels[1:] == labels[:-1]) & is_same_text
        is_inside = labels != _OUTSIDE_INDEX
        is_first = is_inside & np.concatenate([[True], ~is_continued])[: len(labels)]
        is_last = is_inside & np.append(~is_continued, True)[: len(labels)]
        (first_indices,) = is_first.nonzero()
        (last_indices,) = is_last.nonzero()
        score_sums = 0
        if len(first_indices):
            # reduceat sums from one entity's first word to the next one's. Outside words add 0.
            score_sums = np.add.reduceat(scores * is_inside, first_indices, dtype=np.float64)
        mean_scores = score_sums / (last_indices + 1 - first_indices)
        return EntityArrays(first_indices, last_indices, labels[first_indices], mean_scores)

    def decode_constrained(self, text_indices: Any, logits: Any) -> Any:
        """Return each word's class in its text's most probable well-formed tag sequence."""
        transition_penalties, start_penalties, end_penalties = self._penalties
        classes = logits.argmax(axis=1)
        boundaries = np.flatnonzero(np.diff(text_indices, prepend=-1, append=-1))
        starts = boundaries[:-1]
        stops = boundaries[1:]
        # A well-formed argmax sequence is already optimal, so only the other texts need Viterbi.
        pair_penalties = transition_penalties[classes[:-1], classes[1:]]
        penalties = np.concatenate([[0.0], pair_penalties])[: len(classes)]
        penalties[starts] = start_penalties[classes[starts]]
        penalties[stops - 1] += end_penalties[classes[stops - 1]]
        ill_formed_texts = np.unique(boundaries.searchsorted(penalties.nonzero()[0], "right") - 1)
        for index in ill_formed_texts:
            text_slice = slice(starts[index], stops[index])
            classes[text_slice] = self._run_viterbi(logits[text_slice])
        return classes

    @cached_property
    def _penalties(self) -> tuple[Any, Any, Any]:
        """The penalties for a class following another, starting a text and ending a text."""
        return (
            self._compute_penalties(self._tags, self._tags),
            self._compute_penalties(["O"], self._tags)[0],
            self._compute_penalties(self._tags, ["O"])[:, 0],
        )

    def _compute_penalties(self, previous_tags: Sequence[str], next_tags: Sequence[str]) -> Any:
        """Return a (previous tag, next tag) matrix: 0 for an allowed transition, otherwise -inf."""
        is_allowed = []
        for previous_tag in previous_tags:
            is_allowed.append(
                [self._tagset.is_valid_transition(previous_tag, tag) for tag in next_tags]
            )
        return np.where(is_allowed, 0.0, -np.inf)

    def _run_viterbi(self, logits: Any) -> list[int]:
        """Return the best well-formed class sequence for one text.

        Log-softmax would only add a constant to each row of `logits`, so it is skipped.
        """
        transition_penalties, start_penalties, end_penalties = self._penalties
        best_scores = start_penalties + logits[0]
        backpointers = []
        for word_logits in logits[1:]:
            path_scores = best_scores[:, None] + transition_penalties
            backpointers.append(path_scores.argmax(axis=0))
            best_scores = path_scores.max(axis=0) + word_logits
        path = [int((best_scores + end_penalties).argmax())]
        for previous_classes in reversed(backpointers):
            path.append(int(previous_classes[path[-1]]))
        return path[::-1]


def compute_class_probabilities(logits: Any, classes: Any) -> Any:
    """Return the softmax probability of `classes[i]` in each row i of `logits`."""
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials[np.arange(len(classes)), classes] / exponentials.sum(axis=1)
