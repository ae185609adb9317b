"""Real sentences at any scale, with seeded predictions that contain errors."""

import random
from itertools import cycle, islice
from typing import Any

from ner_demo import Document, load_dataset
from ner_demo.core.spans import SpanKey
from ner_demo.text.tags import encode_token_spans
from ner_demo.text.tokens import (
    build_spans_in_joined_text,
    compute_token_spans,
    get_document_tokens,
)

from .harness import get_data_path

#: Tokens, gold runs and predicted runs.
Sentence = tuple[list[str], list[SpanKey], list[SpanKey]]


def load_crossner() -> list[Document]:
    """Return the documents of every CrossNER file."""
    files = sorted(get_data_path("general/crossner").glob("*/*.txt"))
    return [document for path in files for document in load_dataset(path)]


def generate_sentences(documents: list[Document], count: int, seed: int = 0) -> list[Sentence]:
    """Return `count` sentences whose predictions get about 70% of the entities right.

    The other entities get a wrong label or a wrong boundary, or are missed, and some predictions
    are spurious.
    """
    generator = random.Random(seed)
    labels = sorted({span.label for document in documents for span in document.entities})
    gold_sentences = [
        (list(get_document_tokens(document)), compute_token_spans(document))
        for document in documents
    ]
    generated = []
    for tokens, gold in islice(cycle(gold_sentences), count):
        predicted = []
        for first, stop, label in gold:
            draw = generator.random()
            if draw < 0.7:
                predicted.append((first, stop, label))
            elif draw < 0.8:
                predicted.append((first, stop, generator.choice(labels)))
            elif draw < 0.9:
                shifted = (first + 1, stop) if stop - first > 1 else (first, stop + 1)
                predicted.append((shifted[0], min(shifted[1], len(tokens)), label))
        if generator.random() < 0.4:
            first = generator.randrange(len(tokens))
            predicted.append((first, first + 1, generator.choice(labels)))
        non_overlapping: list[SpanKey] = []
        for run in sorted(predicted):
            if not non_overlapping or run[0] >= non_overlapping[-1][1]:
                non_overlapping.append(run)
        generated.append((tokens, gold, non_overlapping))
    return generated


def to_dicts(generated: list[Sentence], side: int) -> list[dict[str, Any]]:
    """Return gold documents for `side` 1, and prediction records for `side` 2."""
    rows = []
    for number, sentence in enumerate(generated):
        text = " ".join(sentence[0])
        spans = build_spans_in_joined_text(
            sentence[0], text, sentence[1] if side == 1 else sentence[2]
        )
        row = {"document_id": str(number), "entities": [span.to_dict() for span in spans]}
        rows.append(row | {"text": text} if side == 1 else row)
    return rows


def to_tags(generated: list[Sentence], side: int) -> list[list[str]]:
    """Return the gold tags for `side` 1, and the predicted tags for `side` 2."""
    return [
        encode_token_spans(gold if side == 1 else predicted, len(tokens))
        for tokens, gold, predicted in generated
    ]


def to_conll(generated: list[Sentence], side: int) -> str:
    """Return the sentences as CoNLL, with the tags of `side`."""
    return "".join(
        "".join(f"{token}\t{tag}\n" for token, tag in zip(sentence[0], tags, strict=True)) + "\n"
        for sentence, tags in zip(generated, to_tags(generated, side), strict=True)
    )
