"""Write a dataset in another format, losslessly unless the caller's options allow a loss."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from ..core.dataset import Dataset, Document
from ..core.gold_policy import is_permitted
from ..core.label_source import LABEL_SOURCE_FIELD
from ..core.offsets import DEFAULT_OFFSETS
from ..io.output_guard import OutputKind, require_writable, save_output
from ..io.serialize import encode_utf8, to_json
from ..io.text import StrPath
from ..messages.errors import (
    InputError,
    escape_unprintable,
    format_list,
    quote_value,
    require_choice,
)
from .entries import Source
from .formats.rows import docbin, label_studio, native
from .formats.writers import conll_writer, parquet_writer, tag_constraints
from .loading import read_dataset
from .options import ReadOptions


def _format_json_lines(dataset: Dataset) -> Iterator[str]:
    """Yield one line per document. No header can declare tokens, so each row lists them."""
    for document in dataset:
        tokens = {"tokens": document.gold_tokens} if document.gold_tokens else {}
        yield to_json(document.to_dict() | tokens) + "\n"


def _format_label_studio_tasks(dataset: Dataset) -> Iterator[str]:
    """Yield a JSON array of tasks. A model's labels become `predictions`, pending review."""
    tasks = []
    for document in dataset:
        is_gold = is_permitted(document.label_source, "scoring")
        tasks.append(label_studio.build_task(document, "annotations" if is_gold else "predictions"))
    yield "[\n" + ",\n".join(map(to_json, tasks)) + "\n]\n"


def _copy_sources_to_meta(dataset: Dataset) -> Dataset:
    """Copy each `label_source` to `meta`, for the formats that have no field for it."""
    documents = []
    for document in dataset:
        if document.label_source is not None:
            stored_source = escape_unprintable(str(document.label_source))
            document = replace(document, meta={**document.meta, LABEL_SOURCE_FIELD: stored_source})
        documents.append(document)
    return replace(dataset, documents=tuple(documents))


_TEXT_WRITERS: dict[str, Callable[[Dataset], Iterator[str]]] = {
    "bundle": native.format_bundle_lines,
    "jsonl": _format_json_lines,
    "conll": conll_writer.format_lines,
    "label-studio": _format_label_studio_tasks,
}
OUTPUT_FORMATS = (*_TEXT_WRITERS, "parquet", "docbin")
_FORMATS_BY_SUFFIX = {
    ".json": "bundle",
    ".jsonl": "jsonl",
    ".parquet": "parquet",
    ".spacy": "docbin",
}
_FORMATS_BY_SUFFIX |= dict.fromkeys((".conll", ".tsv", ".txt", ".iob2", ".bio"), "conll")
#: The display name of each token-based format. These can lose data, so the output is read back.
_TOKENIZED_FORMAT_NAMES = {"conll": "CoNLL", "parquet": "Parquet", "docbin": "a DocBin"}
DATASET_OUTPUT_KIND = OutputKind("dataset")


def save_dataset(
    dataset: Dataset,
    path: StrPath,
    to: str | None = None,
    *,
    overlaps: str = "error",
    whitespace: str = "error",
) -> list[str]:
    """Write `dataset` to `path`, and return a note on each kind of information that was lost.

    Args:
        dataset: The dataset to write.
        path: The output file.
        to: One of `OUTPUT_FORMATS`. By default the suffix of `path` selects it.
        overlaps: The policy for overlapping spans, which one tag column can't represent.
        whitespace: The policy for whitespace that a token-based format can't represent.

    Raises:
        InputError: `path` may not be written, or the format can't represent `dataset`.
    """
    path = Path(path)
    to = to or _FORMATS_BY_SUFFIX.get(path.suffix.lower())
    if to is None:
        raise InputError(
            f"Say what {path.name} should be with `--to`: {', '.join(OUTPUT_FORMATS)}."
        )
    require_choice("format to write", to, OUTPUT_FORMATS)
    require_writable(path, DATASET_OUTPUT_KIND)
    losses: list[str] = []
    if to == "parquet" and overlaps == "columns":
        raise InputError("Parquet has one column of tags. Use `--overlaps longest`, or a DocBin.")
    if to in _TOKENIZED_FORMAT_NAMES:
        # A DocBin supports overlapping spans, and only CoNLL can't represent line breaks.
        if to == "docbin" and overlaps == "error":
            overlaps = "columns"
        whitespace_policy = whitespace if to == "conll" or whitespace != "error" else None
        dataset = _copy_sources_to_meta(dataset)
        dataset, losses = tag_constraints.fit_to_tag_columns(dataset, overlaps, whitespace_policy)
    if to == "docbin":
        content, notes = docbin.serialize_dataset(dataset)
        losses += notes
    elif to == "parquet":
        content = parquet_writer.serialize_dataset(dataset)
    else:
        content = b"".join(map(encode_utf8, _TEXT_WRITERS[to](dataset)))
    if to in _TOKENIZED_FORMAT_NAMES:
        _require_round_trip(dataset, content, to)
    save_output(path, DATASET_OUTPUT_KIND, content)
    if to == "conll" and (lost_fields := conll_writer.find_unwritable_fields(dataset)):
        losses.append(
            f"A comment can't hold these fields, so they were left out: {format_list(lost_fields)}."
        )
    if to != "bundle":
        losses.append("Only a bundle keeps the licence, the source and the labels' prompt names.")
    return losses


def _require_round_trip(dataset: Dataset, content: bytes, output_format: str) -> None:
    """Raise `InputError` unless `content` reads back with the IDs, texts and spans of `dataset`."""
    display_name = _TOKENIZED_FORMAT_NAMES[output_format]
    remedy = "Nothing was written. Write a bundle or JSON Lines instead."
    if output_format != "conll":
        remedy += " If a span starts or ends in whitespace, `--whitespace normalize` trims it."
    options = ReadOptions(
        format="nested" if output_format == "conll" else None, offsets=DEFAULT_OFFSETS
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "output")
        path.write_bytes(content)
        try:
            reloaded = read_dataset(Source(path, options))
        except InputError as error:
            cause = str(error).replace(f"{path}:", "line ")
            raise InputError(
                f"As {display_name}, this wouldn't read back: {cause} {remedy}"
            ) from None
    for index, document in enumerate(dataset):
        if index >= len(reloaded) or _get_content_key(reloaded[index]) != _get_content_key(
            document
        ):
            raise InputError(
                f"As {display_name}, document {quote_value(document.document_id)} wouldn't read "
                f"back the same. {remedy}"
            )


def _get_content_key(document: Document) -> object:
    """Return the ID, text and spans of `document`, without scores."""
    return document.document_id, document.text, sorted(span[:4] for span in document.entities)
