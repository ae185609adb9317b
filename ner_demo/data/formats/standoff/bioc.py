"""BioC, as XML or JSON. A document's text is built by writing its passages at their offsets."""

from collections.abc import Iterator
from typing import Any

from ....io.rows import Rows
from ....messages.errors import InputError, format_count
from ...entries import Entry, ParsedSource, Source, make_span_dict
from .discontinuous import resolve_fragments

_SHAPE = (
    '{"id": "1", "passages": [{"offset": 0, "text": "Lima", "annotations": [{"infons": '
    '{"type": "LOC"}, "locations": [{"offset": 0, "length": 4}]}]}]}'
)
#: A gap between two passages is filled with at most this many spaces.
_MAX_GAP_LENGTH = 100


def load_xml_rows(source: Source) -> Rows:
    """Return the documents of a BioC XML file as rows in the shape of BioC JSON."""
    from .xml_files import parse_xml  # Imported late: JSON doesn't need it.

    path = source.path
    root = parse_xml(path, source.options.encoding)
    if root.tag != "collection":
        raise InputError(
            f"{path}:1: this XML isn't BioC, whose root is <collection>, or i2b2, which has <TEXT> "
            "and <TAGS>. From INCEpTION or GATE, export UIMA CAS JSON, WebAnno TSV or CoNLL."
        )
    documents = [_convert_element(document, 0) for document in root.iterfind("document")]
    return Rows(documents, lambda index: f"{path}, document {index + 1}")


def _convert_element(element: Any, depth: int) -> dict[str, Any]:
    fields: dict[str, Any] = {"infons": {}}
    for child in element:
        if (tag := child.tag) == "infon":
            fields["infons"][child.get("key")] = child.text
        elif tag == "location":
            fields.setdefault("locations", []).append(child.attrib)
        elif tag not in ("passage", "sentence", "annotation"):
            fields[tag] = child.text
        elif depth < 3:
            fields.setdefault(f"{tag}s", []).append(_convert_element(child, depth + 1))
    return fields


def _starts_at(passage: Any, offset: int) -> bool:
    """Return whether the first annotation matches the text if `passage` starts at `offset`."""
    annotation = (passage.get("annotations") or [{}])[0]
    location = (annotation.get("locations") or [{"offset": -1}])[0]
    start = int(location["offset"]) - offset
    return start >= 0 and passage["text"].startswith((annotation.get("text") or "\0")[:5], start)


def read_documents(rows: Rows, source: Source) -> ParsedSource:
    """Read BioC documents, with their document, passage and sentence annotations."""
    options = source.options
    has_byte_offsets = "utf8" in (options.offsets or "")
    composite_part_count = 0

    def read_spans(container: Any, shift: int) -> Iterator[dict[str, Any]]:
        nonlocal composite_part_count
        for annotation in container.get("annotations") or ():
            infons = annotation.get("infons") or {}
            if infons.get("CompositeRole") == "IndividualMention":
                composite_part_count += 1
                continue
            fragments = []
            for location in annotation["locations"]:
                start = int(location["offset"]) + shift
                fragments.append((start, start + int(location["length"])))
            label = infons.get(options.fields.get("label", "type"))
            mention = annotation.get("text")
            if len(fragments) == 1:
                yield make_span_dict(*fragments[0], label, mention)
            else:
                display_name = mention or "an annotation"
                for start, end in resolve_fragments(display_name, fragments, options.discontinuous):
                    yield make_span_dict(start, end, label)

    def read_document(index: int, row: Any) -> Entry:
        text_parts = []
        length = 0
        spans = list(read_spans(row, 0))
        for passage in row["passages"]:
            shift = 0
            segments = [passage] if passage.get("text") else passage.get("sentences") or ()
            for segment in segments:
                offset = int(segment["offset"])
                text = segment.get("text") or ""
                if length and not _starts_at(segment, offset) and _starts_at(segment, length + 1):
                    # BC5CDR counts the characters of "&apos;" in passage offsets only.
                    offset = length + 1
                gap_length = min(offset - length, _MAX_GAP_LENGTH) if offset >= length else 1
                text_parts += [" " * gap_length, text]
                shift = length + gap_length - offset
                length += gap_length + (len(text.encode()) if has_byte_offsets else len(text))
                if segment is not passage:
                    spans += read_spans(segment, shift)
            spans += read_spans(passage, shift)
        return Entry(index, row.get("id"), "".join(text_parts), spans, meta=row.get("infons"))

    parsed = ParsedSource(rows.map_rows(read_document, _SHAPE), rows.locate)
    if composite_part_count:
        parsed.notes.append(
            f"Left out {format_count(composite_part_count, 'part')} of composite mentions, as the "
            "corpus's own scorer does."
        )
    return parsed
