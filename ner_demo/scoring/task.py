"""The gold side of a score: validated once, and shared by every system that is scored on it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

from ..core.dataset import Dataset, Document
from ..core.gold_policy import check_sources, is_permitted
from ..core.label_source import SOURCE_FIELDS, LabelSource, read_row_source
from ..core.labels import derive_prompt_name, find_matching_label, normalize_label_list
from ..core.memory import PackedKeys
from ..core.prediction import Prediction
from ..core.signature import compute_signature
from ..core.spans import (
    SpanKey,
    collect_dict_keys,
    describe_span_error,
    extract_field_columns,
    extract_span_keys,
)
from ..core.unannotated import Ranges, collect_unannotated
from ..messages.errors import (
    InputError,
    format_list,
    quote_value,
    raise_first_problem,
    require_choice,
)

#: An invalid predicted span is always a false positive. With `withhold`, it also lowers coverage.
INVALID_SPAN_POLICIES = ("withhold", "fp")
#: With fewer groups than this, resampling them would be too coarse, so documents are resampled.
MIN_GROUPS = 30

_LIST_TYPES = (list, tuple)
#: The document indices of each group, or None if there are too few groups to resample.
Grouping = list[list[int]] | None


@dataclass(frozen=True)
class Gold:
    """Valid documents, as columns."""

    ids: Sequence[str]
    texts: Sequence[str]
    spans: PackedKeys
    groups: Sequence[str | None] = ()
    #: If unreviewed documents were excluded: the IDs of all input documents, in their order.
    input_ids: Sequence[str] = ()
    #: Messages that say which documents were excluded.
    notes: Sequence[str] = ()
    #: By document index, the ranges in which predictions aren't scored.
    unannotated: Mapping[int, Ranges] | None = None


class _DocumentColumns(NamedTuple):
    """Documents and their fields before validation, as parallel lists."""

    documents: list[Any]
    ids: list[str]
    texts: list[Any]
    entities: list[Any]
    groups: list[Any]
    metas: list[Any]


class Task:
    """Gold documents, the requested labels, and the policies for tag repair and invalid spans."""

    def __init__(
        self,
        gold: Gold,
        labels: Iterable[str] | None = None,
        declared_labels: Mapping[str, str] | None = None,
        repair: str = "conlleval",
        invalid_spans: str = "withhold",
    ) -> None:
        require_choice("invalid-spans protocol", invalid_spans, INVALID_SPAN_POLICIES)
        if not gold.ids:
            raise InputError("The gold holds no documents, so there is nothing to score.")
        self.gold = gold
        self.repair = repair
        self.invalid_spans = invalid_spans
        #: By label, the number of gold spans.
        self.support = Counter(gold.spans.list_labels())
        dataset_labels = dict(declared_labels or {})
        for label in sorted(self.support.keys() - dataset_labels):
            dataset_labels[label] = derive_prompt_name(label)
        requested_labels = dataset_labels if labels is None else normalize_label_list(labels)
        if dataset_labels.keys().isdisjoint(requested_labels):
            _reject_misspelled_labels(requested_labels, dataset_labels)
        #: The requested labels, in order, with their prompt names.
        self.prompts = {
            label: dataset_labels.get(label) or derive_prompt_name(label)
            for label in requested_labels
        }
        #: Whether the caller listed the labels, as opposed to using all of the dataset's.
        self.has_explicit_labels = labels is not None
        #: The dataset's labels that weren't requested. Their spans are ignored on both sides.
        self.excluded_labels = dataset_labels.keys() - self.prompts
        self.excluded_gold_count = sum(self.support[label] for label in self.excluded_labels)
        #: Each document's gold spans that have a requested label.
        self.spans = gold.spans
        if self.excluded_gold_count:
            self.spans = PackedKeys(map(self._remove_excluded_spans, gold.spans))

    @classmethod
    def from_gold(
        cls, gold: Iterable[Any], labels: Iterable[str] | None, invalid_spans: str = "withhold"
    ) -> "Task":
        """Validate `gold`, which is a `Dataset`, or documents as objects or plain dicts."""
        if not isinstance(gold, Dataset):
            return cls(_validate_gold(gold), labels, invalid_spans=invalid_spans)
        repair = gold.tagging.repair if gold.tagging else "conlleval"
        return cls(_validate_gold(gold), labels, gold.labels, repair, invalid_spans)

    def __len__(self) -> int:
        return len(self.spans)

    def _remove_excluded_spans(self, keys: list[SpanKey]) -> list[SpanKey]:
        return [key for key in keys if key[2] not in self.excluded_labels]

    @cached_property
    def index_by_id(self) -> dict[str, int]:
        """Each gold document's index, by its ID."""
        return dict(zip(self.gold.ids, range(len(self)), strict=True))

    @cached_property
    def excluded_ids(self) -> set[str]:
        """The IDs of the input documents that aren't gold. Predictions for them are ignored."""
        return set(self.gold.input_ids).difference(self.gold.ids)

    def get_expected_ids(self, record_count: int) -> Sequence[str]:
        """Return the document IDs that `record_count` predictions without IDs correspond to."""
        if self.gold.input_ids and record_count == len(self.gold.input_ids):
            return self.gold.input_ids
        return self.gold.ids

    @cached_property
    def groups(self) -> Grouping:
        """The document indices of each group, or None if documents are resampled."""
        return build_grouping(self.gold.groups)

    @property
    def macro_labels(self) -> list[str]:
        """The explicitly requested labels or, if there are none, the labels with gold spans."""
        return [label for label in self.prompts if self.has_explicit_labels or self.support[label]]

    @cached_property
    def unit_indices(self) -> Sequence[int]:
        """For each document, the index of its resampling unit."""
        if self.groups is None:
            return range(len(self))
        group_indices = [0] * len(self)
        for group_index, members in enumerate(self.groups):
            for document_index in members:
                group_indices[document_index] = group_index
        return group_indices

    @property
    def unit_count(self) -> int:
        """The number of resampling units, which are the groups or else the documents."""
        return len(self.groups or self)

    @cached_property
    def signature(self) -> str:
        """The string that identifies the documents, the gold spans, the labels and the policies."""
        texts = list(self.gold.texts)
        for index, ranges in (self.gold.unannotated or {}).items():
            texts[index] += f"\0{[list(bounds) for bounds in ranges]}"
        documents = zip(self.gold.ids, texts, map(sorted, self.gold.spans), strict=True)
        return compute_signature(documents, self.prompts, self.repair, self.invalid_spans)


def build_grouping(group_names: Sequence[str | None]) -> Grouping:
    """Group the document indices by `group_names`. A document without one is its own group."""
    members: dict[str | int, list[int]] = {}
    for index, group_name in enumerate(group_names):
        members.setdefault(index if group_name is None else group_name, []).append(index)
    named_group_count = sum(isinstance(group, str) for group in members)
    return list(members.values()) if named_group_count >= MIN_GROUPS else None


def sum_by_group(vectors: Sequence[tuple[int, ...]], groups: Grouping) -> Sequence[tuple[int, ...]]:
    """Return the sum of the documents' `vectors` in each group, or `vectors` without `groups`."""
    if groups is None:
        return vectors
    return [
        tuple(map(sum, zip(*map(vectors.__getitem__, members), strict=True))) for members in groups
    ]


def _reject_misspelled_labels(
    requested_labels: Iterable[str], dataset_labels: Mapping[str, str]
) -> None:
    """Raise for a label that looks like a misspelled gold label, as `per` or `B-PER` for `PER`."""
    for label in requested_labels:
        unprefixed_label = label.removeprefix("B-").removeprefix("I-")
        if intended_label := find_matching_label(unprefixed_label, dataset_labels):
            raise InputError(
                f"The gold has no label {quote_value(label)}. Did you mean "
                f"{quote_value(intended_label)}? Labels are case sensitive, and have no prefix: "
                f"{format_list(dataset_labels, 40)}."
            )


def _validate_gold(documents: Any) -> Gold:
    """Validate `documents`, and exclude those whose label source isn't permitted as gold."""
    is_table = hasattr(documents, "columns") or hasattr(documents, "features")
    if is_table or isinstance(documents, str | Mapping) or not isinstance(documents, Iterable):
        raise InputError(
            f"The gold must be a list of documents, not {quote_value(documents)}. "
            "To read a file or a table, call load_dataset first."
        )
    dataset = documents if isinstance(documents, Dataset) else None
    documents = list(documents)
    fields = collect_dict_keys(documents)
    input_columns = _read_columns(documents, fields)
    if dataset is None:
        sources = _read_sources(documents, fields)
        note = check_sources("The gold", Counter(sources), "scoring")
    else:
        note = check_sources(dataset.name, dataset.label_sources, "scoring")
    if note is None:
        return _validate_columns(input_columns)
    is_gold = [is_permitted(source, "scoring") for source in _read_sources(documents, fields)]
    gold_columns = _DocumentColumns(*(list(compress(column, is_gold)) for column in input_columns))
    return replace(_validate_columns(gold_columns), input_ids=input_columns.ids, notes=[note])


def _read_columns(documents: list[Any], fields: set[Any] | None) -> _DocumentColumns:
    """Split `documents` into columns. A document without an ID gets its 1-based number."""
    ids, texts, entities, groups, metas = extract_field_columns(
        documents, fields, document_id=None, text=None, entities=None, group=None, meta=None
    )
    if ids.count(None) == len(ids):
        (ids,) = extract_field_columns(documents, fields, id=None)
    if set(map(type, ids)) != {str}:
        ids = [str(number if raw_id is None else raw_id) for number, raw_id in enumerate(ids, 1)]
    return _DocumentColumns(
        documents=documents, ids=ids, texts=texts, entities=entities, groups=groups, metas=metas
    )


def _read_sources(documents: list[Any], fields: set[Any] | None) -> list[LabelSource | None]:
    """Return each document's label source, or [] for plain dicts whose `fields` can't hold one."""
    if fields is not None and fields.isdisjoint(SOURCE_FIELDS):
        return []
    if set(map(type, documents)) == {Document}:
        return [document.label_source for document in documents]
    return list(map(_read_source, documents))


def _read_source(document: object) -> LabelSource | None:
    if isinstance(document, Prediction):
        return LabelSource("model")
    if isinstance(document, Mapping):
        return read_row_source(document)
    return document.label_source if isinstance(document, Document) else None


def _validate_columns(gold_columns: _DocumentColumns) -> Gold:
    documents, ids, texts, entity_lists, groups, metas = gold_columns
    errors: list[str] = []

    def iter_valid_keys() -> Iterator[list[SpanKey]]:
        for document_id, text, entities in zip(ids, texts, entity_lists, strict=True):
            if not (isinstance(text, str) and isinstance(entities, _LIST_TYPES)):
                raise InputError(
                    f'Gold document {quote_value(document_id)} needs a "text" and a list of '
                    f'"entities", but is {quote_value(documents[ids.index(document_id)], 80)}. For '
                    "lists of tags, call score_tags or from_tags, and for spaCy's documents "
                    "load_dataset."
                )
            keys, invalid = extract_span_keys(entities, text)
            if invalid or (len(keys) > 1 and len(set(keys)) < len(keys)):
                reasons = [
                    describe_span_error(entity, text) for entity in invalid
                ] + describe_duplicate_spans(keys)
                errors.extend(
                    f"Gold document {quote_value(document_id)}: {reason}" for reason in reasons
                )
            yield keys

    spans = PackedKeys(iter_valid_keys())
    if len(set(ids)) < len(ids):
        errors += [
            f"The gold has document ID {quote_value(document_id)} more than once. "
            "Give each document its own."
            for document_id in find_duplicates(ids)
        ]
    raise_first_problem(errors)
    if groups.count(None) == len(groups):
        groups = []
    groups = [None if group is None else str(group) for group in groups]
    return Gold(ids, texts, spans, groups, unannotated=collect_unannotated(metas))


def describe_duplicate_spans(keys: Iterable[SpanKey]) -> list[str]:
    """Return an error message for each duplicate in `keys`."""
    return [
        f"[{start},{end}) {quote_value(label)} is given more than once. Remove the duplicate."
        for start, end, label in find_duplicates(keys)
    ]


def find_duplicates(items: Iterable[Any]) -> list[Any]:
    """Return each of `items` once for every occurrence after its first."""
    return [item for item, count in Counter(items).items() for _ in range(count - 1)]
