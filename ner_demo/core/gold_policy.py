"""Decides which labels may be scored against or trained on. `is_permitted` is the only rule."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Literal

from ..messages.errors import InputError, format_count, format_list
from ..messages.progress import log_info
from .dataset import Dataset
from .label_source import LabelSource

LabelUse = Literal["scoring", "examples", "training", "agreement"]
#: The number of documents with each label source.
SourceCounts = Mapping[LabelSource | None, int]

REVIEW_REMEDY = (
    "To get gold, annotate the texts with python -m ner_demo.teacher, and review a random sample "
    "from: teacher export FILE --budget N --order random"
)

_CONSEQUENCES: dict[LabelUse, str] = {
    "scoring": "A model's labels are not gold, so nothing can be scored against them.",
    "examples": "A model's labels are not gold, so they can't be few-shot examples.",
    "training": (
        "A model's labels are not gold, so nothing was trained or converted. Review or remove "
        "those documents. Only python -m ner_demo.distill trains on a local model's labels."
    ),
    "agreement": (
        "Models aren't annotators: an entity that all of them miss is never disputed, so their "
        "adjudicated output would overstate their recall."
    ),
}

_is_distilling = ContextVar("is_distilling", default=False)


def is_permitted(source: LabelSource | None, use: LabelUse) -> bool:
    """Return whether labels from `source` are permitted for `use`."""
    if source is None or source.kind == "reviewed":
        return True
    if source.kind == "scored":
        return use != "agreement"
    return source.kind == "model" and _is_distilling.get()


@contextlib.contextmanager
def permit_local_teacher() -> Iterator[None]:
    """Permit a local model's labels in this context. Only `distill` enters it."""
    token = _is_distilling.set(True)
    try:
        yield
    finally:
        _is_distilling.reset(token)


def count_excluded(source_counts: SourceCounts, use: LabelUse) -> int:
    """Return the number of documents whose labels aren't permitted for `use`."""
    return sum(count for source, count in source_counts.items() if not is_permitted(source, use))


def check_sources(name: str, source_counts: SourceCounts, use: LabelUse) -> str | None:
    """Return a note on the documents that `use` excludes, or None if it excludes none.

    Raises `InputError` if it excludes all documents or, for training, any.
    """
    excluded_count = count_excluded(source_counts, use)
    if not excluded_count:
        return None
    document_count = sum(source_counts.values())
    excluded_sources = [
        source for source in source_counts if source is not None and not is_permitted(source, use)
    ]
    model_names = sorted({source.model_name for source in excluded_sources} - {""})
    origin = f"unreviewed labels from {format_list(model_names) if model_names else 'a model'}"
    if all(source.kind == "scored" for source in excluded_sources):
        origin = "a score on every span, as in a model's output"
    if excluded_count == document_count or use == "training":
        raise InputError(
            f"{name} has {origin}, in {excluded_count:,} of "
            f"{format_count(document_count, 'document')}. {_CONSEQUENCES[use]} A teacher's record "
            f'is gold once it has "reviewed": true and a "reviewer". {REVIEW_REMEDY}'
        )
    return (
        f"Used only the {document_count - excluded_count:,} reviewed of "
        f"{format_count(document_count, 'document')}, and left out {excluded_count:,} with "
        f"{origin}. Unless the reviewed ones were drawn at random, they don't represent the rest."
    )


def select_gold(dataset: Dataset, use: LabelUse = "scoring", *, log: bool = False) -> Dataset:
    """Return the documents of `dataset` that are permitted for `use`, as `check_sources` allows.

    A note on the excluded documents is added to the dataset's notes and, with `log`, is logged.
    """
    note = check_sources(dataset.name, dataset.label_sources, use)
    if note is None:
        return dataset
    if log:
        log_info(f"{dataset.name}: {note}")
    documents = tuple(document for document in dataset if is_permitted(document.label_source, use))
    return replace(dataset, documents=documents, notes=(*dataset.notes, note))
