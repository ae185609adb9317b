"""Construction of a student's training data from unlabelled text and a teacher's predictions."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..analysis.perturbations import perturb_dataset
from ..core.candidates import resolve_candidate_overlaps
from ..core.dataset import Dataset, Document
from ..core.label_source import LabelSource
from ..core.spans import Span
from ..inference.labels import LabelRequest
from ..inference.model import Model
from ..io.rows import read_json_rows
from ..messages.errors import InputError
from ..runs import extract
from ..text.words import fold_case_and_spacing

#: A shorter text, such as a heading, can be a substring of another by chance.
_MIN_SUBSTRING_CHARACTERS = 40
#: The fraction of the documents in each held-out split.
_HELD_OUT_FRACTION = 0.1
_MAX_HELD_OUT_DOCUMENTS = 500
#: By default, variants are added up to about this many characters.
_MAX_VARIANT_CHARACTERS = 5_000_000
_MAX_DEFAULT_COPIES = 3


def remove_leaked_documents(
    documents: Iterable[Document], test_documents: Iterable[Document]
) -> tuple[list[Document], int]:
    """Deduplicate `documents`, and remove those that equal, contain or occur in a test text.

    Returns:
        The remaining documents, and the number of distinct texts that overlapped a test text.
    """
    documents_by_text = {
        fold_case_and_spacing(document.text): document
        for document in documents
        if document.text.strip()
    }
    test_texts = {fold_case_and_spacing(document.text) for document in test_documents}
    leaked_texts = set(test_texts)
    leaked_texts.update(outer for outer, _ in _find_substring_pairs(documents_by_text, test_texts))
    leaked_texts.update(inner for _, inner in _find_substring_pairs(test_texts, documents_by_text))
    remaining_documents = [
        document for text, document in documents_by_text.items() if text not in leaked_texts
    ]
    return remaining_documents, len(leaked_texts & documents_by_text.keys())


def _find_substring_pairs(
    outer_texts: Iterable[str], inner_texts: Iterable[str]
) -> Iterator[tuple[str, str]]:
    """Yield each (outer, inner) pair in which the inner text is a long substring of the outer."""
    prefix_length = _MIN_SUBSTRING_CHARACTERS
    inner_texts_by_prefix: dict[str, list[str]] = {}
    for inner in inner_texts:
        if len(inner) >= prefix_length:
            inner_texts_by_prefix.setdefault(inner[:prefix_length], []).append(inner)
    if not inner_texts_by_prefix:
        return
    for outer in outer_texts:
        for offset in range(len(outer) - prefix_length + 1):
            for inner in inner_texts_by_prefix.get(outer[offset : offset + prefix_length], ()):
                if outer.startswith(inner, offset):
                    yield outer, inner


def split_documents(
    documents: Sequence[Document], held_out_count: int, seed: int
) -> list[Sequence[Document]]:
    """Return `held_out_count` small random splits, followed by the remaining documents."""
    split_size = min(_MAX_HELD_OUT_DOCUMENTS, max(1, int(_HELD_OUT_FRACTION * len(documents))))
    if len(documents) <= 2 * held_out_count * split_size:
        raise InputError(
            f"{len(documents):,} distinct texts are too few to learn from. Give `--input` more. If "
            "each line of a file is a text, add `--format lines`."
        )
    shuffled_documents = random.Random(seed).sample(list(documents), len(documents))
    held_out_splits = [
        shuffled_documents[index * split_size : (index + 1) * split_size]
        for index in range(held_out_count)
    ]
    return [*held_out_splits, shuffled_documents[held_out_count * split_size :]]


def label_documents(
    teacher: Model, documents: Iterable[Document], request: LabelRequest, path: Path
) -> Dataset:
    """Return `documents` with the teacher's spans, which `path` stores so that a rerun resumes."""
    unlabelled_documents = [
        replace(document, document_id=f"{path.stem} {index}", entities=())
        for index, document in enumerate(documents)
    ]
    extraction = extract(
        teacher,
        unlabelled_documents,
        path,
        request.prompts,
        label_map=request.label_map,
        resume=True,
    )
    if extraction.failed:
        raise InputError(f"The teacher failed on {extraction.first_error}")
    label_source = LabelSource("model", teacher.name)
    labelled_documents = []
    for document, record in zip(unlabelled_documents, read_json_rows(path).items, strict=True):
        spans = resolve_candidate_overlaps(
            (Span(**span_fields) for span_fields in record["entities"]), nested=False
        )
        entities = tuple(sorted(span._replace(score=None) for span in spans))
        labelled_documents.append(replace(document, entities=entities, label_source=label_source))
    info = {
        "labelled": label_source.describe_provenance(),
        "teacher": teacher.adapter.identity,
    }
    return Dataset("the teacher's answers", tuple(labelled_documents), request.prompts, info=info)


def generate_variants(dataset: Dataset, copy_count: int | None, seed: int) -> Iterator[Document]:
    """Yield `copy_count` copies of the texts, with each mention replaced by one of any label.

    The teacher labels these again, so the student sees its prediction for each name in many
    contexts.
    """
    documents = tuple(_clear_span_labels(document) for document in dataset if document.entities)
    single_label_dataset = replace(dataset, documents=documents)
    if copy_count is None:
        character_count = sum(len(document.text) for document in dataset)
        copy_count = min(_MAX_DEFAULT_COPIES, _MAX_VARIANT_CHARACTERS // character_count)
    for copy_index in range(copy_count):
        yield from perturb_dataset(single_label_dataset, "swap", seed + copy_index)


def _clear_span_labels(document: Document) -> Document:
    return replace(document, entities=tuple(span._replace(label="") for span in document.entities))
