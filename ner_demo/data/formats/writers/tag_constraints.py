"""Adapt a dataset to the constraints of the formats that store tokens and tags."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from ....core.dataset import Dataset, Document
from ....core.spans import Span
from ....messages.errors import format_count, quote_value, raise_first_problem, require_choice
from ....text import tags
from ....text.tokens import compute_token_spans, find_token_bounds, get_document_tokens
from ....text.words import Bounds, classify_characters

OVERLAP_POLICIES = ("error", "longest", "columns")
WHITESPACE_POLICIES = ("error", "normalize")

#: A token, in the string of character classes that `text.words` computes.
_TOKEN = re.compile(r"[wmi]+|[up][mi]*")


def fit_to_tag_columns(
    dataset: Dataset, overlaps: str, whitespace: str | None
) -> tuple[Dataset, list[str]]:
    """Return `dataset` adjusted to fit tag columns, and notes on what was lost.

    `overlaps` and `whitespace` are policies. If `whitespace` is None, the texts are unchanged.
    """
    require_choice("overlaps policy", overlaps, OVERLAP_POLICIES)
    require_choice("whitespace policy", whitespace or WHITESPACE_POLICIES[0], WHITESPACE_POLICIES)
    documents = []
    errors = []
    normalized_count = 0
    dropped_count = 0
    for original in dataset:
        document = _normalize_whitespace(original) if whitespace else original
        display_name = f"Document {quote_value(original.document_id)}"
        if whitespace and (document != original or not document.text):
            normalized_count += 1
            if whitespace == "error":
                errors.append(
                    f"{display_name} is blank, has a line break, or has whitespace at the edge of "
                    "its text or of a span, and CoNLL can't hold that. `--whitespace normalize` "
                    "turns breaks into spaces, trims the edges and leaves out blank documents."
                )
        outer_layer, *inner_layers = split_into_layers(document.entities)
        if inner_layers and overlaps == "error":
            errors.append(
                f"{display_name}: {quote_value(inner_layers[0][0].text)} overlaps another span, "
                "and one column of tags can't hold both. Choose `--overlaps longest` (drop the "
                "shorter) or `--overlaps columns` (a column for each layer)."
            )
        if inner_layers and overlaps == "longest":
            dropped_count += len(document.entities) - len(outer_layer)
            document = replace(document, entities=tuple(sorted(outer_layer)))
        if document.text or not whitespace:
            documents.append(document)
    raise_first_problem(errors)
    notes = []
    if normalized_count:
        notes.append(f"Changed the whitespace of {format_count(normalized_count, 'document')}.")
    if dropped_count:
        notes.append(f"Dropped {format_count(dropped_count, 'overlapping span')}.")
    return replace(dataset, documents=tuple(documents)), notes


def _normalize_whitespace(document: Document) -> Document:
    """Replace line breaks by spaces, and strip the text and each span."""
    single_line = re.sub(r"[\r\n]", " ", document.text)
    text = single_line.strip()
    leading_length = len(single_line) - len(single_line.lstrip())
    unique_spans = {}
    for span in document.entities:
        mention = single_line[span.start : span.end]
        start = span.end - len(mention.lstrip()) - leading_length
        if mention := mention.strip():
            stripped_span = span._replace(start=start, end=start + len(mention), text=mention)
            unique_spans[stripped_span[:4]] = stripped_span
    return replace(
        document,
        text=text,
        entities=tuple(unique_spans.values()),
        tokens=document.tokens if text == document.text else None,
    )


def split_into_layers(spans: Sequence[Span]) -> list[list[Span]]:
    """Partition `spans` into one or more layers without overlaps, with the longest in the first."""
    layers: list[list[Span]] = [[]]
    offsets_by_layer: list[set[int]] = [set()]
    for span in sorted(spans, key=lambda span: (span.start - span.end, span.start, span.label)):
        offsets = range(span.start, span.end)
        for layer, covered_offsets in zip(layers, offsets_by_layer, strict=True):
            if covered_offsets.isdisjoint(offsets):
                layer.append(span)
                covered_offsets.update(offsets)
                break
        else:
            layers.append([span])
            offsets_by_layer.append(set(offsets))
    return layers


def compute_token_bounds(document: Document) -> Bounds:
    """Return the bounds of the gold tokens, or else of the words, split at each span boundary."""
    text = document.text
    bounds = None
    if document.gold_tokens:
        bounds = find_token_bounds(
            [token for token in get_document_tokens(document) if token.strip()], text
        )
    if bounds is None or any("\t" in text[start:end] for start, end in bounds):
        bounds = [match.span() for match in _TOKEN.finditer(classify_characters(text))]
    span_boundaries = {offset for span in document.entities for offset in (span.start, span.end)}
    split_bounds: Bounds = []
    for start, end in dict.fromkeys(bounds):
        inner_boundaries = sorted(span_boundaries.intersection(range(start + 1, end)))
        split_bounds += pairwise([start, *inner_boundaries, end])
    return split_bounds


def slice_tokens(document: Document, bounds: Bounds) -> list[str]:
    """Return the text of `document` at each of `bounds`."""
    return [document.text[start:end] for start, end in bounds]


def encode_bio_tags(document: Document, spans: Sequence[Span], bounds: Bounds) -> list[str]:
    """Return the BIO tag of each token in `bounds`. `spans` must not overlap."""
    runs = compute_token_spans(replace(document, entities=tuple(spans)), bounds)
    return tags.encode_token_spans(runs, len(bounds))
