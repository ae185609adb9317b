"""Encode the documents that the page's reader can browse, and each model's mistakes in them.

A text and its gold spans are written once for each dataset. A model adds only its mistakes, since
its other predictions equal the gold.
"""

import random
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ..analysis.mistakes import GOLD_KINDS, PREDICTED_KINDS, Mistake, Mistakes
from ..core.span_conversion import get_span_label
from ..core.spans import extract_span_keys
from ..scoring.records import align_predictions
from ..scoring.slicing import build_slices, select_default_slice_fields
from .cells import CellResult

_KINDS = (*GOLD_KINDS, *PREDICTED_KINDS)
#: The approximate size of a gold span or a mistake on the page.
_SPAN_BYTES = 11
_MAX_SLICE_COUNT = 60


class DocumentEncoder:
    """Encodes one dataset's documents and mistakes within a size limit.

    Args:
        results: Each model's result. All must have the same gold.
        mistakes: Each model's classified mistakes.

    Attributes:
        total_bytes: The approximate encoded size of all documents.
    """

    def __init__(self, results: Mapping[str, CellResult], mistakes: Mapping[str, Mistakes]) -> None:
        first_result = next(iter(results.values()))
        self._documents = first_result.documents
        self._task = first_result.score.task
        self._gold_keys = [sorted(keys) for keys in self._task.spans]
        self._mistakes_by_model = {
            model: [*mistakes[model].entries, *_find_unplaceable_mistakes(result)]
            for model, result in results.items()
        }
        mistake_counts = Counter(
            mistake.document_index
            for model_mistakes in self._mistakes_by_model.values()
            for mistake in model_mistakes
        )
        self._document_bytes = []
        for index, text in enumerate(self._task.gold.texts):
            span_count = len(self._gold_keys[index]) + mistake_counts[index]
            text_bytes = len(text.encode(errors="replace"))
            self._document_bytes.append(text_bytes + _SPAN_BYTES * (2 + span_count))
        self.total_bytes = sum(self._document_bytes)

    def encode_sample(self, max_bytes: float) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the dataset's examples and each model's mistakes, in at most about `max_bytes`.

        If the documents don't all fit, a random sample is encoded.
        """
        # Maps the index of a document in the dataset to its index on the page.
        page_indices = {
            document_index: page_index
            for page_index, document_index in enumerate(self._sample_documents(max_bytes))
        }
        label_ids: dict[str, int] = defaultdict(lambda: len(label_ids))
        gold = self._task.gold
        texts = []
        for index in page_indices:
            span_triples: list[int] = []
            for start, end, label in self._gold_keys[index]:
                span_triples += (start, end, label_ids[label])
            texts.append([gold.ids[index], gold.texts[index], span_triples])
        mistakes_by_model = {
            model: self._encode_mistakes(mistakes, page_indices, label_ids)
            for model, mistakes in self._mistakes_by_model.items()
        }
        examples = {
            "texts": texts,
            "labels": list(label_ids),
            "leftOut": len(self._document_bytes) - len(page_indices),
            "slices": self._encode_slices(page_indices),
        }
        return examples, mistakes_by_model

    def _sample_documents(self, max_bytes: float) -> list[int]:
        """Return the sorted indices of a seeded random sample that fits in `max_bytes`."""
        document_count = len(self._document_bytes)
        remaining_bytes = max_bytes
        selected_indices = []
        for index in random.Random(0).sample(range(document_count), document_count):
            if self._document_bytes[index] <= remaining_bytes:
                remaining_bytes -= self._document_bytes[index]
                selected_indices.append(index)
        return sorted(selected_indices)

    def _encode_mistakes(
        self, mistakes: list[Mistake], page_indices: Mapping[int, int], label_ids: dict[str, int]
    ) -> list[list[int]]:
        """Return one flat row for each document. `decodeOutcomes` in documents.js decodes it.

        Each mistake is its kind, followed by those of these fields that the kind has: the index of
        the gold span, the predicted label, and the predicted start and end.
        """
        rows: list[list[int]] = [[] for _ in page_indices]
        for document_index, kind, gold_key, predicted_key in mistakes:
            if document_index not in page_indices:
                continue
            row = rows[page_indices[document_index]]
            row.append(_KINDS.index(kind))
            if gold_key:
                row.append(bisect_left(self._gold_keys[document_index], gold_key))
            if predicted_key:
                start, end, label = predicted_key
                row.append(label_ids[label])
                if kind != "wrong type":
                    row += (start, end)
        return rows

    def _encode_slices(self, page_indices: Mapping[int, int]) -> list[tuple[str, list[int]]]:
        """Return the name and the page indices of each slice that excludes some document."""
        default_fields = select_default_slice_fields(self._documents, self._task, False)
        fields = [field for field in default_fields if field != "depth"]
        slices = []
        for data_slice in build_slices(self._documents, self._task, fields):
            if len(data_slice.document_indices) < len(self._task):
                indices = [
                    page_indices[index]
                    for index in data_slice.document_indices
                    if index in page_indices
                ]
                slices.append((str(data_slice), indices))
        return slices[-_MAX_SLICE_COUNT:]


def _find_unplaceable_mistakes(result: CellResult) -> Iterator[Mistake]:
    """Yield a mistake for each prediction that is invalid or has an unknown label.

    The counts store only the labels of these predictions, so the offsets come from the records. A
    prediction with invalid offsets gets start 0 and end 0.
    """
    task = result.score.task
    labels_by_document = result.score.counts.unmatchable_labels_by_document
    if not labels_by_document:
        return
    records = align_predictions(task, result.records)[0]
    for index, labels in labels_by_document.items():
        remaining_labels = Counter(labels)
        spans = [
            span for span in records.entities[index] if get_span_label(span) not in task.prompts
        ]
        spans += records.rejected[index]
        for key in extract_span_keys(spans, task.gold.texts[index])[0]:
            if remaining_labels[key[2]] > 0:
                remaining_labels[key[2]] -= 1
                yield Mistake(index, "unplaceable", None, key)
        for label in remaining_labels.elements():
            yield Mistake(index, "unplaceable", None, (0, 0, label))
