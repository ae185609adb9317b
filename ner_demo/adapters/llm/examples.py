"""Selects the gold documents that precede each text as few-shot examples."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...analysis.recall_ceiling import get_unreachable_reasons
from ...core.dataset import Dataset, Document
from ...core.signature import compute_json_digest
from ...messages.errors import InputError, format_count
from ...text.passage import Passage
from ...text.words import fold_case_and_spacing, tokenize_visible_text

DEFAULT_SHOT_COUNT = 5
#: Every request pays for its examples, so longer documents are used only if too few are shorter.
_MAX_PREFERRED_LENGTH = 600


@dataclass(frozen=True)
class Examples:
    """The few-shot examples of a model.

    The first `shot_count` of `documents` are used. One more is held as a substitute, for an input
    text that equals one of them.
    """

    documents: Sequence[Document] = ()
    shot_count: int = 0

    @classmethod
    def from_gold(
        cls,
        gold: Dataset,
        shot_count: int,
        seed: int,
        nested: bool,
        excluded_texts: Iterable[str] = (),
    ) -> "Examples":
        """Sample examples at random, giving priority to short documents that add a new label."""
        excluded = set(map(fold_case_and_spacing, excluded_texts))
        documents_by_text = {fold_case_and_spacing(document.text): document for document in gold}
        pool = [
            document
            for text, document in documents_by_text.items()
            if text and text not in excluded
        ]
        random.Random(seed).shuffle(pool)
        pool.sort(key=lambda document: len(document.text) > _MAX_PREFERRED_LENGTH)

        preferred: list[Document] = []
        fallbacks: list[Document] = []
        seen_labels: set[str] = set()
        for document in pool:
            if not _is_expressible(document, nested):
                continue
            labels = {span.label for span in document.entities}
            if labels - seen_labels and len(document.text) <= _MAX_PREFERRED_LENGTH:
                preferred.append(document)
            else:
                fallbacks.append(document)
            seen_labels |= labels
            has_all_labels = seen_labels >= gold.labels.keys()
            if len(preferred) > shot_count or (len(fallbacks) > shot_count and has_all_labels):
                break

        documents = preferred + fallbacks
        if len(documents) < shot_count:
            raise InputError(
                f"{gold.name} has only {format_count(len(documents), 'document')} to show, and "
                f"`--shots` asks for {shot_count}. A text that is being scored is never an "
                "example, and neither is one with a span that cuts a word. Draw them from the "
                "training data."
            )
        return cls(documents[: shot_count + 1], shot_count)

    def select_for_text(self, text: str) -> list[Document]:
        """Return the examples to send before `text`, which is never one of them."""
        if not self.shot_count:
            return []
        input_text = fold_case_and_spacing(text)
        other_documents = [
            document
            for document in self.documents
            if fold_case_and_spacing(document.text) != input_text
        ]
        return other_documents[: self.shot_count]

    def get_identity(self) -> dict[str, object] | None:
        """Return the examples' IDs and content hash for the record key, or None without any."""
        if not self.shot_count:
            return None
        document_ids = [document.document_id for document in self.documents[: self.shot_count]]
        content_hash = compute_json_digest(
            [document.text, document.gold_tokens, document.entities] for document in self.documents
        )
        return {"ids": document_ids, "sha256": content_hash}


def _is_expressible(document: Document, nested: bool) -> bool:
    """Return whether a valid answer can express every gold span of `document`."""
    words = Passage.from_document(document).tokens or tokenize_visible_text(document.text)
    return not any(get_unreachable_reasons(document.entities, words, None, nested))
