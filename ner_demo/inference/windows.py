"""`--windows`: a text or a label set that won't fit is read in parts, through any adapter."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ..adapters.base import Adapter, EncodedPassage
from ..adapters.errors import TooLongError, create_failure_prediction
from ..core.prediction import Prediction
from ..text.passage import Passage
from ..text.words import Bounds, split_words
from .batching import Batch, BatchSize, encode_all, resolve_overlaps, run_batches
from .stitching import merge_windows

#: The share of a window that the next one reads again.
OVERLAP = 0.3
#: An edge may move by this share of a window to reach a better boundary.
_MAX_EDGE_SHIFT = 0.1
#: A longer run of letters isn't a word, and may be split.
_MAX_WORD_LENGTH = 100
#: Where to split, best first: after a sentence, then at a space. Otherwise at any word's start.
_BOUNDARIES = (re.compile(r"[.!?][\"'”’)]*\s+|[。！？]|\n\s*"), re.compile(r"\s+"))

Labels = tuple[str, ...]


@dataclass
class _WindowPlan:
    label_groups: list[Labels]
    windows: Bounds
    #: By window index, a prediction for each label group that has run.
    predictions: dict[int, list[Prediction]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        self.pending_count = len(self.label_groups) * len(self.windows)


def run_windows(
    adapter: Adapter,
    passages: Sequence[Passage],
    encodings: Sequence[EncodedPassage | Exception | None],
    labels: Sequence[str],
    batch_size: BatchSize,
) -> Iterator[Batch]:
    """Run as `run_batches` does, but split each text that is too long into windows."""
    short_indices = [
        index for index, encoding in enumerate(encodings) if not isinstance(encoding, TooLongError)
    ]
    short_encodings = [encodings[index] for index in short_indices]
    for batch in run_batches(adapter, short_encodings, labels, batch_size):
        yield {short_indices[position]: prediction for position, prediction in batch.items()}

    plans: dict[int, _WindowPlan] = {}
    # For each label group, the (text index, window index) pairs to run.
    jobs_by_group: dict[Labels, list[tuple[int, int]]] = defaultdict(list)
    for index in sorted(set(range(len(passages))).difference(short_indices)):
        try:
            plan = _plan_windows(adapter, passages[index], tuple(labels))
        except Exception as error:
            yield {index: create_failure_prediction(error)}
            continue
        plans[index] = plan
        for group in plan.label_groups:
            jobs_by_group[group] += [(index, window) for window in range(len(plan.windows))]

    for group, jobs in jobs_by_group.items():
        windows = [
            passages[index].slice_window(*plans[index].windows[window]) for index, window in jobs
        ]
        for batch in run_batches(adapter, encode_all(adapter, windows, group), group, batch_size):
            finished = {}
            for job_index, prediction in batch.items():
                index, window = jobs[job_index]
                plan = plans[index]
                plan.predictions[window].append(prediction)
                plan.pending_count -= 1
                if not plan.pending_count:
                    finished[index] = _merge_plan(adapter, passages[index].text, plan)
            if finished:
                yield finished


def _merge_plan(adapter: Adapter, text: str, plan: _WindowPlan) -> Prediction:
    if len(plan.windows) == len(plan.label_groups) == 1:
        return plan.predictions[0][0]
    predictions = [plan.predictions.pop(window) for window in range(len(plan.windows))]
    merged = merge_windows(text, plan.windows, predictions, plan.label_groups)
    return resolve_overlaps(merged, adapter.overlap_policy)


def _plan_windows(adapter: Adapter, passage: Passage, labels: Labels) -> _WindowPlan:
    label_groups = _group_labels(adapter, labels)

    def fits_model(window: Passage) -> bool:
        try:
            for group in label_groups:
                adapter.measure_length(window, group)
        except TooLongError:
            return False
        return True

    return _WindowPlan(label_groups, split_into_windows(passage, fits_model))


def _group_labels(adapter: Adapter, labels: Labels) -> list[Labels]:
    """Halve the labels until each group's prompt leaves half of the limit to the text."""
    if adapter.labels is not None or adapter.max_input_length is None or len(labels) == 1:
        return [labels]
    try:
        min_length = adapter.measure_length(Passage("a"), labels[:1])
        if (
            2 * (adapter.measure_length(Passage("a"), labels) - min_length)
            <= adapter.max_input_length - min_length
        ):
            return [labels]
    except TooLongError:
        pass
    middle = len(labels) // 2
    return _group_labels(adapter, labels[:middle]) + _group_labels(adapter, labels[middle:])


def split_into_windows(passage: Passage, fits_model: Callable[[Passage], bool]) -> Bounds:
    """Return overlapping windows that cover `passage`, each nearly as long as the model takes."""
    text = passage.text
    if passage.tokens is None:
        word_starts = [
            offset
            for start, end in split_words(text)
            for offset in range(start, end, _MAX_WORD_LENGTH)
        ]
    else:
        word_starts = sorted({token.start for token in passage.tokens})
    offsets = [0, *word_starts[1:], len(text)]
    windows: Bounds = []
    first = 0
    word_count = 64
    while True:
        word_count = _count_fitting_words(passage, offsets, first, word_count, fits_model)
        last = first + word_count
        if last == len(offsets) - 1:
            return [*windows, (offsets[first], len(text))]
        max_shift = int(_MAX_EDGE_SHIFT * word_count)
        last = _find_boundary(text, offsets, last - max_shift, last)
        windows.append((offsets[first], offsets[last]))
        overlap_start = max(first + 1, last - int(OVERLAP * word_count))
        earliest_start = max(first + 1, overlap_start - max_shift)
        first = _find_boundary(text, offsets, earliest_start, overlap_start)


def _count_fitting_words(
    passage: Passage,
    offsets: list[int],
    first: int,
    estimate: int,
    fits_model: Callable[[Passage], bool],
) -> int:
    """Return how many words from `first` fit. At least 1, so that an overlong word fails."""

    def is_too_long(word_count: int) -> bool:
        return not fits_model(passage.slice_window(offsets[first], offsets[first + word_count]))

    remaining_count = len(offsets) - 1 - first
    low = 0
    high = min(estimate + estimate // 8 + 1, remaining_count)
    while not is_too_long(high):
        if high == remaining_count:
            return remaining_count
        low = high
        high = min(2 * high, remaining_count)
    return max(1, bisect_left(range(high), True, low + 1, key=is_too_long) - 1)


def _find_boundary(text: str, offsets: list[int], low: int, high: int) -> int:
    """Return the index in `offsets`, from `low` to `high`, of the last of the best boundaries."""
    for pattern in _BOUNDARIES:
        if ends := [match.end() for match in pattern.finditer(text, offsets[low], offsets[high])]:
            return bisect_right(offsets, ends[-1]) - 1
    return high
