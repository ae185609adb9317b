"""Slices of a dataset: subsets of its documents, or of their mentions."""

import json
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any

from ..core.dataset import Document
from ..core.spans import SpanKey
from ..messages.errors import InputError, format_list, format_suggestion, quote_value
from ..text.words import classify_characters
from .metrics import SpanFilter
from .task import Task

BUILT_IN_SLICE_FIELDS = ("length", "case", "depth", "seen")
MAX_SLICES = 200
#: A numeric field with more distinct values than this is binned into quartiles.
_MAX_DISTINCT_NUMBERS = 12
#: Mentions at this nesting depth or deeper share one slice.
_MAX_DEPTH = 3
_MISSING_VALUE = "(none)"
_URL = re.compile(r"(?:https?://|www\.)\S+")
#: Over a text's character classes: one letter of a script without spaces, or a run of other
#: non-space characters.
_WORD_CANDIDATE = re.compile(r"u|[^u ]+")

#: Takes a document's index and one of its spans, and returns the value of that span's slice.
_SpanClassifier = Callable[[int, SpanKey], str]


@dataclass(frozen=True)
class Slice:
    """The documents, or the mentions, whose `field` has `value`."""

    field: str
    value: str
    #: The indices of the slice's documents in the gold.
    document_indices: Sequence[int]
    #: For a slice of mentions, selects the spans of those documents that are counted.
    span_filter: SpanFilter | None = None

    def __str__(self) -> str:
        return f"{self.field}: {self.value}"


def build_slices(
    documents: Iterable[Document],
    task: Task,
    fields: Iterable[str],
    train: Iterable[Document] | None = None,
) -> list[Slice]:
    """Return the slices of each of `fields`. A field of `meta` overrides a built-in one."""
    metas = _collect_metas(documents, task)
    meta_fields = dict.fromkeys(field for meta in metas for field in meta)
    slices: list[Slice] = []
    for field in dict.fromkeys(fields):
        if field in meta_fields:
            slices += _slice_by_value(field, [meta.get(field) for meta in metas])
        elif field == "length":
            word_counts = dict(enumerate(map(_count_words, task.gold.texts)))
            slices += _slice_by_quartile(field, word_counts, " words")
        elif field == "case":
            slices += _slice_by_value(field, list(map(_classify_case, task.gold.texts)))
        elif field == "depth":
            slices += _slice_by_mention(field, task, _build_depth_classifier(task))
        elif field == "seen":
            slices += _slice_by_mention(field, task, _build_seen_classifier(task, train))
        else:
            choices = [*meta_fields, *BUILT_IN_SLICE_FIELDS]
            raise InputError(
                "The documents have no field "
                f"{quote_value(field)}.{format_suggestion(field, choices)} Choose from: "
                f"{format_list(choices, 30)}."
            )
    return slices


def select_default_slice_fields(
    documents: Iterable[Document], task: Task, has_train: bool
) -> list[str]:
    """Return the fields of `meta` that give a few large slices, then the built-in fields."""
    values_by_field = defaultdict(set)
    for meta in _collect_metas(documents, task):
        for field, value in meta.items():
            values_by_field[field].update(_format_slice_values(value))
    max_value_count = min(MAX_SLICES, len(task) / 10)
    meta_fields = [
        field for field, values in values_by_field.items() if 1 < len(values) <= max_value_count
    ]
    return meta_fields + [field for field in BUILT_IN_SLICE_FIELDS if has_train or field != "seen"]


def _collect_metas(documents: Iterable[Document], task: Task) -> list[dict[str, Any]]:
    """Return each gold document's `meta` with its group. Only a `Document` has either."""
    documents_by_id = {
        document.document_id: document for document in documents if isinstance(document, Document)
    }
    gold_documents = list(map(documents_by_id.get, task.gold.ids))
    texts = [document.text if document else None for document in gold_documents]
    if documents_by_id and texts != list(task.gold.texts):
        raise InputError("These documents aren't the ones that were scored. Give the same gold.")
    metas = []
    for document in gold_documents:
        meta: dict[str, Any] = {}
        if document:
            if document.group:
                meta["group"] = document.group
            meta.update(document.meta)
        metas.append(meta)
    return metas


def _format_slice_values(meta_value: Any) -> list[str]:
    """Return the slices that `meta_value` puts a document in: for a list, one for each element."""
    elements = meta_value if isinstance(meta_value, list | tuple) else [meta_value]
    slice_values = [
        element if isinstance(element, str) else json.dumps(element, default=str)
        for element in elements
        if element == element and element not in (None, "")  # NaN is unequal to itself.
    ]
    return list(dict.fromkeys(slice_values)) or [_MISSING_VALUE]


def _slice_by_value(field: str, values: Sequence[Any]) -> Iterator[Slice]:
    """Yield a slice for each distinct one of `values`, or for each quartile of many numbers."""
    indices_by_value = defaultdict(list)
    for index, value in enumerate(values):
        for slice_value in _format_slice_values(value):
            indices_by_value[slice_value].append(index)
    numbers = {
        index: value
        for index, value in enumerate(values)
        if type(value) in (int, float) and value == value  # NaN is unequal to itself.
    }
    missing_indices = indices_by_value.get(_MISSING_VALUE, [])
    is_numeric = len(numbers) + len(missing_indices) == len(values)
    if is_numeric and len(indices_by_value) > _MAX_DISTINCT_NUMBERS:
        yield from _slice_by_quartile(field, numbers, "")
        if missing_indices:
            yield Slice(field, _MISSING_VALUE, missing_indices)
    elif len(indices_by_value) > MAX_SLICES:
        raise InputError(
            f"{quote_value(field)} has {len(indices_by_value):,} values, and the limit is "
            f"{MAX_SLICES}. Choose another field."
        )
    else:
        for slice_value in sorted(indices_by_value):
            yield Slice(field, slice_value, indices_by_value[slice_value])


def _slice_by_quartile(field: str, numbers: Mapping[int, float], suffix: str) -> Iterator[Slice]:
    """Yield a slice for each quartile of `numbers`, whose keys are document indices."""
    sorted_numbers = sorted(numbers.values())
    edges = [sorted_numbers[len(sorted_numbers) * quartile // 4] for quartile in (1, 2, 3)]
    indices_by_bin = defaultdict(list)
    for index, number in numbers.items():
        indices_by_bin[bisect_right(edges, number)].append(index)
    for _, indices in sorted(indices_by_bin.items()):
        bin_numbers = [numbers[index] for index in indices]
        bounds = sorted({min(bin_numbers), max(bin_numbers)})
        yield Slice(field, " to ".join(f"{bound:.12g}" for bound in bounds) + suffix, indices)


def _count_words(text: str) -> int:
    """Count the space-separated words that have a letter or a digit.

    A URL, a handle or a contraction is one word. In a script without spaces, each letter is one.
    """
    candidates = _WORD_CANDIDATE.findall(classify_characters(_URL.sub("url", text)))
    return sum(candidate == "u" or "w" in candidate for candidate in candidates)


def _classify_case(text: str) -> str:
    if text.islower():
        return "all lower case"
    if text.isupper():
        return "all capitals"
    return "no letter case" if text.lower() == text.upper() else "mixed"


def _slice_by_mention(field: str, task: Task, classify_span: _SpanClassifier) -> Iterator[Slice]:
    """Yield a slice for each value that `classify_span` returns for a gold span."""

    def build_filter(slice_value: str) -> SpanFilter:
        return lambda index, key: classify_span(index, key) == slice_value

    slice_values = {
        classify_span(index, key) for index, keys in enumerate(task.spans) for key in keys
    }
    for slice_value in sorted(slice_values):
        yield Slice(field, slice_value, range(len(task)), build_filter(slice_value))


def _build_depth_classifier(task: Task) -> _SpanClassifier:
    """Classify spans by nesting depth. A span inside no other gold span has depth 1."""
    gold = list(task.spans)

    @cache
    def index_spans(document_index: int) -> tuple[list[SpanKey], list[int], list[int]]:
        """Return the sorted gold spans, their starts, and the running maximum of their ends."""
        keys = sorted(gold[document_index])
        starts = [key[0] for key in keys]
        max_ends = list(accumulate((key[1] for key in keys), max))
        return keys, starts, max_ends

    def classify_depth(document_index: int, key: SpanKey) -> str:
        keys, starts, max_ends = index_spans(document_index)
        depth = 1
        for outer in keys[bisect_left(max_ends, key[1]) : bisect_right(starts, key[0])]:
            if outer[1] >= key[1] and outer[:2] != key[:2]:
                depth += 1
        return str(depth) if depth < _MAX_DEPTH else f"{_MAX_DEPTH} or more"

    # If the gold is flat, a prediction inside a gold mention doesn't count as nested.
    has_nested_gold = any(
        classify_depth(index, key) != "1" for index, keys in enumerate(gold) for key in keys
    )
    return classify_depth if has_nested_gold else lambda document_index, key: "1"


def _build_seen_classifier(task: Task, train: Iterable[Document] | None) -> _SpanClassifier:
    """Classify spans by whether their text is a mention in `train`, ignoring case."""
    if train is None:
        raise InputError(
            "Telling seen mentions from unseen ones takes the training split, as `--train`."
        )
    train_mentions = {span.text.casefold() for document in train for span in document.entities}
    texts = task.gold.texts

    def classify_seen(document_index: int, key: SpanKey) -> str:
        mention = texts[document_index][key[0] : key[1]]
        return "in training" if mention.casefold() in train_mentions else "not in training"

    return classify_seen
