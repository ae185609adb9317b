"""Inject errors into real gold, and count how many of them `explain` and cleanlab detect."""

import random
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from typing import Any

import ner_demo as ner
from ner_demo.adapters import checkpoints
from ner_demo.models import PINS
from ner_demo.rendering.display import Table
from ner_demo.text.passage import Passage

_ERROR_RATE = 0.05
#: A document's index, and start and end offsets in its text.
_Location = tuple[int, int, int]


def tabulate_gold_errors() -> Table:
    """Return the precision and recall of each tool's flags, for three seeds.

    A flag is correct if it overlaps an injected error, so a flag on an error that the gold already
    had counts against either tool.
    """
    gold = ner.load_dataset("wikigold")
    predictions = ner.load_model("encoder", download=True).extract(gold, gold.labels)
    classes, probabilities = _predict_token_probabilities(gold)
    index_by_id = {document.document_id: index for index, document in enumerate(gold)}
    rows = []
    for seed in (1, 2, 3):
        corrupted, errors = _inject_errors(gold, random.Random(seed))
        explanation = ner.explain(corrupted, {"encoder": predictions}, by=["case"])
        flags_by_tool = {
            "ours": [
                (index_by_id[flag["document_id"]], flag["start"], flag["end"])
                for flag in explanation.find_likely_gold_errors()
            ],
            "cleanlab": _run_cleanlab(corrupted, classes, probabilities),
        }
        for tool, flags in flags_by_tool.items():
            precision, recall = _score_flags(flags, errors)
            _, top_recall = _score_flags(flags[: len(errors)], errors)
            scores = [f"{score:.2f}" for score in (precision, recall, top_recall)]
            rows.append([f"{tool}, seed {seed}", str(len(errors)), str(len(flags)), *scores])
    return Table(
        ["wikigold", "errors", "flags", "precision", "recall", "recall in as many flags as errors"],
        rows,
    )


def _inject_errors(
    gold: ner.Dataset, generator: random.Random
) -> tuple[ner.Dataset, list[_Location]]:
    """Drop, relabel or truncate random spans, or annotate a capitalised word as a new span."""
    documents = []
    errors = []
    for index, document in enumerate(gold):
        spans = list(document.entities)
        for span in document.entities:
            if generator.random() >= _ERROR_RATE:
                continue
            kind = generator.choice(["drop", "label", "truncate", "add"])
            annotated_spans = (*spans, *document.entities)
            candidates = [
                token
                for token in Passage.from_document(document).tokens or ()
                if token.text.istitle() and _find_label(annotated_spans, token.start) == "O"
            ]
            if kind == "add" and candidates:
                token = generator.choice(candidates)
                spans.append(ner.Span(token.start, token.end, token.text, span.label))
                errors.append((index, token.start, token.end))
                continue
            spans.remove(span)
            if kind == "truncate" and " " in span.text:
                end = span.start + span.text.rindex(" ")
                spans.append(span._replace(end=end, text=document.text[span.start : end]))
            elif kind != "drop":
                other_labels = sorted(gold.labels.keys() - {span.label})
                spans.append(span._replace(label=generator.choice(other_labels)))
            errors.append((index, span.start, span.end))
        documents.append(replace(document, entities=tuple(sorted(spans))))
    return replace(gold, documents=tuple(documents)), errors


def _find_label(spans: Iterable[ner.Span], offset: int) -> str:
    return next((span.label for span in spans if span.start <= offset < span.end), "O")


def _predict_token_probabilities(gold: ner.Dataset) -> tuple[list[str], list[Any]]:
    """Return the classes and each token's probabilities, with B and I summed as cleanlab does."""
    import numpy as np
    import torch
    import transformers

    directory = checkpoints.locate_checkpoint(PINS["encoder"].checkpoint, False, "encoder")
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    model = transformers.AutoModelForTokenClassification.from_pretrained(directory)
    tag_labels = [tag.rpartition("-")[2] for tag in model.config.id2label.values()]
    classes = list(dict.fromkeys(tag_labels))
    tag_to_class = np.equal.outer(tag_labels, classes).astype(float)
    probabilities = []
    for document in gold:
        words = list(document.gold_tokens or ())
        encoding = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        with torch.inference_mode():
            subword_probabilities = model(**encoding).logits[0].softmax(-1).numpy() @ tag_to_class
        word_ids = encoding.word_ids()
        first_subwords = [word_ids.index(word_index) for word_index in range(len(words))]
        probabilities.append(subword_probabilities[first_subwords].clip(0, 1))
    return classes, probabilities


def _run_cleanlab(
    gold: ner.Dataset, classes: list[str], probabilities: list[Any]
) -> list[_Location]:
    """Return cleanlab's flags in its order. Adjacent tokens count as one flag, like our spans."""
    from cleanlab.token_classification.filter import find_label_issues

    document_tokens = [Passage.from_document(document).tokens or () for document in gold]
    labels = [
        [classes.index(_find_label(document.entities, token.start)) for token in tokens]
        for document, tokens in zip(gold, document_tokens, strict=True)
    ]
    issues = find_label_issues(labels, probabilities, n_jobs=1)
    flagged_tokens = set(issues)
    flags = []
    for index, first in issues:
        last = first
        while (index, first - 1) in flagged_tokens:
            first -= 1
        while (index, last + 1) in flagged_tokens:
            last += 1
        tokens = document_tokens[index]
        flags.append((index, tokens[first].start, tokens[last].end))
    return list(dict.fromkeys(flags))


def _score_flags(flags: list[_Location], errors: list[_Location]) -> tuple[float, float]:
    """Return the precision and recall of `flags`."""
    matches = [pair for pair in product(flags, errors) if _is_overlapping(*pair)]
    correct_flags = {flag for flag, _ in matches}
    detected_errors = {error for _, error in matches}
    return len(correct_flags) / len(flags), len(detected_errors) / len(errors)


def _is_overlapping(left: _Location, right: _Location) -> bool:
    return left[0] == right[0] and left[1] < right[2] and right[1] < left[2]
