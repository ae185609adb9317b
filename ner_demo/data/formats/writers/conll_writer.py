"""Write a dataset as CoNLL columns."""

import re
from collections.abc import Iterator

from ....core.dataset import Dataset, Document
from ....text.tokens import is_unspaced_script
from .tag_constraints import compute_token_bounds, encode_bio_tags, slice_tokens, split_into_layers


def format_lines(dataset: Dataset) -> Iterator[str]:
    """Yield the text of `dataset` as CoNLL.

    Comments for IDs, articles and original texts are written only if the dataset needs them.
    """
    bounds_by_document = [compute_token_bounds(document) for document in dataset]
    tokens_by_document = list(map(slice_tokens, dataset, bounds_by_document))
    layers_by_document = [split_into_layers(document.entities) for document in dataset]
    layer_count = max(map(len, layers_by_document), default=1)
    needs_ids = any(
        document.document_id != str(number) for number, document in enumerate(dataset, 1)
    )
    needs_texts = is_unspaced_script(tokens_by_document) or any(
        " ".join(tokens) != document.text
        for document, tokens in zip(dataset, tokens_by_document, strict=True)
    )
    needs_groups = any(document.group for document in dataset)
    previous_group = None
    for document, bounds, tokens, layers in zip(
        dataset, bounds_by_document, tokens_by_document, layers_by_document, strict=True
    ):
        if needs_groups and (document.group is None or document.group != previous_group):
            yield f"# newdoc id = {document.group or document.document_id}\n"
        previous_group = document.group
        if needs_ids:
            yield f"# sent_id = {document.document_id}\n"
        if needs_texts:
            yield f"# text = {document.text}\n"
        for name, value in _get_comment_fields(document).items():
            yield f"# {name} = {value}\n"
        padded_layers = layers + [[]] * (layer_count - len(layers))
        tag_columns = [encode_bio_tags(document, layer, bounds) for layer in padded_layers]
        rows = zip(tokens, *tag_columns, strict=True)
        yield "".join("\t".join(row) + "\n" for row in rows) + "\n"


def _get_comment_fields(document: Document) -> dict[str, str]:
    """Return the fields of `document.meta` that can be written as comments."""
    return {
        name: value
        for name, value in document.meta.items()
        if isinstance(value, str)
        and value.isprintable()
        and re.fullmatch(r"(?!(text|sent_id)$|newdoc)[A-Za-z][\w.]*", name)
    }


def find_unwritable_fields(dataset: Dataset) -> list[str]:
    """Return the sorted names of the `meta` fields that can't be written as comments."""
    names = {
        str(name)
        for document in dataset
        for name in document.meta.keys() - _get_comment_fields(document)
    }
    return sorted(names)
