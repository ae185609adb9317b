"""Queries about a model and some documents that need no inference."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator

from ..analysis.recall_ceiling import get_unreachable_reasons
from ..core.dataset import Document
from .model import Model
from .pipeline import create_query
from .store import Store, compute_record_key


def find_missing_documents(
    model: Model, documents: Iterable[Document], run_key: str, store: Store, repetition: int = 0
) -> Iterator[Document]:
    """Yield the documents that have no reusable record in `store`."""
    for document in documents:
        query = create_query(
            document, repetition, compute_record_key(run_key, model.create_passage(document))
        )
        if not store.find_reusable(query, model.adapter.has_complete_identity):
            yield document


def count_unreachable_spans(
    model: Model, documents: Iterable[Document], labels: Container[str]
) -> Counter[str] | None:
    """Count, by reason, the gold spans that `model` can't express. None if it has no words."""
    adapter = model.adapter
    if adapter.split_into_words("a") is None:
        return None
    reason_counts = Counter[str]()
    is_nested = adapter.overlap_policy != "flat"
    for document in documents:
        if spans := [span for span in document.entities if span.label in labels]:
            words = (
                model.create_passage(document).tokens
                or adapter.split_into_words(document.text)
                or []
            )
            reason_counts.update(
                get_unreachable_reasons(spans, words, adapter.max_width, is_nested)
            )
    return reason_counts
