"""Write Parquet in Hugging Face's token classification layout, with the class names."""

import json
from typing import Any

from ....core.dataset import Dataset
from ....extras import import_optional
from ....messages.errors import InputError
from .tag_constraints import compute_token_bounds, encode_bio_tags, slice_tokens


def serialize_dataset(dataset: Dataset) -> bytes:
    """Return `dataset` as the content of a Parquet file."""
    pyarrow = import_optional("pyarrow", "data")
    parquet = import_optional("pyarrow.parquet", "data")
    class_names = ["O", *(f"{prefix}-{label}" for label in dataset.labels for prefix in "BI")]
    class_numbers = {name: number for number, name in enumerate(class_names)}
    token_column = []
    tag_column = []
    for document in dataset:
        bounds = compute_token_bounds(document)
        token_column.append(slice_tokens(document, bounds))
        tags = encode_bio_tags(document, document.entities, bounds)
        tag_column.append([class_numbers[tag] for tag in tags])
    columns: dict[str, list[Any]] = {
        "id": [document.document_id for document in dataset],
        "text": [document.text for document in dataset],
        "tokens": token_column,
        "ner_tags": tag_column,
    }
    optional_columns: dict[str, list[Any]] = {
        "group": [document.group for document in dataset],
        "meta": [document.meta or None for document in dataset],
    }
    columns |= {name: cells for name, cells in optional_columns.items() if any(cells)}
    # `Sequence` is the name that both old and new versions of `datasets` read.
    tag_feature = {"_type": "Sequence", "feature": {"_type": "ClassLabel", "names": class_names}}
    try:
        table = pyarrow.table(columns)
        features = json.dumps({"info": {"features": {"ner_tags": tag_feature}}})
        sink = pyarrow.BufferOutputStream()
        parquet.write_table(table.replace_schema_metadata({"huggingface": features}), sink)
    except (pyarrow.ArrowException, UnicodeError, OverflowError) as error:
        raise InputError(
            f"Parquet can't hold this dataset ({error}). A field of meta must have one type in "
            "all documents. Nothing was written. Write JSON Lines instead."
        ) from None
    return bytes(sink.getvalue())
