"""spaCy's `Doc` objects, and the DocBin that holds them in a .spacy file."""

from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path
from typing import Any

from ....core.dataset import Dataset
from ....core.unannotated import UNANNOTATED_KEY, merge_token_ranges
from ....extras import LazyModule
from ....io.rows import Rows
from ....io.serialize import to_json_value
from ....messages.errors import InputError
from ..writers.tag_constraints import compute_token_bounds, slice_tokens, split_into_layers

spacy = LazyModule("spacy", "spacy")
#: The span group of spaCy's span categorizer. Unlike `doc.ents`, its spans may overlap.
_DEFAULT_SPAN_GROUP = "sc"
#: The value of ENT_IOB at an entity's first token.
_IOB_BEGIN = 3
#: The value of ENT_IOB at a token whose entity annotation is missing.
_IOB_MISSING = 0
#: The fields of a document that are written to `doc.user_data`.
_USER_DATA_FIELDS = ("document_id", "group", "meta")


def load_rows(path: Path, span_group: str | None) -> Rows:
    """Return a row for each Doc in the .spacy file at `path`."""
    doc_bin = spacy.tokens.DocBin(store_user_data=True)
    try:
        doc_bin.from_disk(path)
    except Exception as error:  # msgpack, zlib and spaCy each raise different types.
        raise InputError(f"{path} is not a whole DocBin ({error}). Save it again.") from None
    return read_docbin_rows(doc_bin, str(path), span_group)


def read_docbin_rows(doc_bin: Any, source_name: str, span_group: str | None) -> Rows:
    """Return a row for each Doc in `doc_bin`.

    Building a Doc is slow, so this reads the token arrays directly unless there are span groups.
    """
    attributes = [spacy.attrs.ORTH, spacy.attrs.ENT_IOB, spacy.attrs.ENT_TYPE]
    # An empty list of span groups is serialized as one byte.
    has_span_groups = any(len(serialized) > 1 for serialized in doc_bin.span_groups)
    if span_group or has_span_groups or not doc_bin.tokens or set(attributes) - set(doc_bin.attrs):
        return read_doc_rows(doc_bin.get_docs(spacy.vocab.Vocab()), source_name, span_group)
    import numpy as np
    import srsly

    strings_by_id = {spacy.strings.get_string_id(string): string for string in doc_bin.strings}
    token_arrays = [array for array in doc_bin.tokens if array.size]
    token_table = np.concatenate(token_arrays or [np.zeros((0, len(doc_bin.attrs)))])
    word_ids, iob_codes, label_ids = (
        token_table[:, doc_bin.attrs.index(attribute)].tolist() for attribute in attributes
    )
    words = list(map(strings_by_id.__getitem__, word_ids))
    spaces = np.concatenate([array.ravel() for array in doc_bin.spaces]).tolist()
    spaced_words = [
        word + " " if has_space else word for word, has_space in zip(words, spaces, strict=True)
    ]
    # One call reads all user data, as a MessagePack array, since each call has a large overhead.
    serialized_user_data = doc_bin.user_data or [None] * len(doc_bin.tokens)
    array_header = b"\xdd" + len(doc_bin.tokens).to_bytes(4)
    array_body = b"".join(serialized or b"\x80" for serialized in serialized_user_data)
    user_data_by_doc = srsly.msgpack_loads(array_header + array_body, False)

    rows = []
    start = 0
    for token_count, user_data in zip(map(len, doc_bin.tokens), user_data_by_doc, strict=True):
        stop = start + token_count
        entities: list[dict[str, Any]] = []
        if any(label_ids[start:stop]):
            offset = 0
            for index in range(start, stop):
                if label_id := label_ids[index]:
                    if iob_codes[index] == _IOB_BEGIN or not entities:
                        entities.append({"start": offset, "label": strings_by_id[label_id]})
                    entities[-1]["end"] = offset + len(words[index])
                offset += len(spaced_words[index])
        row = _build_row("".join(spaced_words[start:stop]), words[start:stop], entities, user_data)
        if _IOB_MISSING in iob_codes[start:stop]:
            offsets = accumulate(map(len, spaced_words[start:stop]), initial=0)
            tokens = zip(offsets, words[start:stop], iob_codes[start:stop], strict=False)
            _mark_unannotated(row, tokens)
        rows.append(row)
        start = stop
    return Rows(rows, lambda index: f"{source_name}, document {index + 1}")


def _build_row(text: str, words: list[str], entities: list[Any], user_data: Any) -> dict[str, Any]:
    fields = {key: to_json_value(value) for key, value in user_data.items() if isinstance(key, str)}
    return fields | {"text": text, "tokens": list(filter(str.strip, words)), "entities": entities}


def _mark_unannotated(row: dict[str, Any], tokens: Iterable[tuple[int, str, int]]) -> None:
    """Add the unannotated ranges to `row`. Each of `tokens` is (offset, text, IOB code)."""
    ranges = merge_token_ranges(
        (start, start + len(text), iob == _IOB_MISSING) for start, text, iob in tokens
    )
    if ranges:
        meta = row["meta"] if isinstance(row.get("meta"), dict) else {}
        row["meta"] = {**meta, UNANNOTATED_KEY: ranges}


def read_doc_rows(docs: Iterable[Any], source_name: str, span_group: str | None) -> Rows:
    """Return a row for each of `docs`.

    The entities are those of `span_group`. If that is None, they are `doc.ents`, or the default
    span group for a Doc without any.
    """
    group_names: set[str] = set()

    def convert_doc(doc: Any) -> dict[str, Any]:
        if span_group:
            spans = doc.spans.get(span_group, ())
        else:
            spans = doc.ents or doc.spans.get(_DEFAULT_SPAN_GROUP, ())
        group_names.update(doc.spans)
        entities = [
            {"start": span.start_char, "end": span.end_char, "label": span.label_} for span in spans
        ]
        return _build_row(doc.text, [token.text for token in doc], entities, doc.user_data)

    docs = list(docs)
    rows = list(map(convert_doc, docs))
    # Span groups leave ENT_IOB unset.
    if not span_group and _DEFAULT_SPAN_GROUP not in group_names:
        for doc, row in zip(docs, rows, strict=True):
            if not doc.has_annotation("ENT_IOB", require_complete=True):
                _mark_unannotated(row, ((token.idx, token.text, token.ent_iob) for token in doc))
    if (group_names or span_group) and not any(row["entities"] for row in rows):
        raise InputError(
            f"{source_name}: no Doc has entities there, and its span groups are: "
            f"{sorted(group_names)}. Name the one to read, as in `--fields entities=NAME`."
        )
    return Rows(rows, lambda index: f"{source_name}, document {index + 1}")


def serialize_dataset(dataset: Dataset) -> tuple[bytes, list[str]]:
    """Return `dataset` as a serialized DocBin, and a note if its spans are in a span group."""
    has_overlaps = any(len(split_into_layers(document.entities)) > 1 for document in dataset)
    vocab = spacy.vocab.Vocab()
    doc_bin = spacy.tokens.DocBin(store_user_data=True)
    for document in dataset:
        text = document.text
        words = slice_tokens(document, compute_token_bounds(document))
        doc = spacy.tokens.Doc(vocab, *spacy.util.get_words_and_spaces(words, text))
        spans = [doc.char_span(span.start, span.end, span.label) for span in document.entities]
        # The caller detects a dropped span when it reads the file back.
        spans = [span for span in spans if span is not None]
        if has_overlaps:
            doc.spans[_DEFAULT_SPAN_GROUP] = spans
        else:
            doc.ents = spans
        doc.user_data = {
            name: value for name, value in document.to_dict().items() if name in _USER_DATA_FIELDS
        }
        doc_bin.add(doc)
    notes = []
    if has_overlaps:
        notes.append(
            f'Some spans overlap, so all are in doc.spans["{_DEFAULT_SPAN_GROUP}"], and none in '
            "doc.ents."
        )
    return doc_bin.to_bytes(), notes
