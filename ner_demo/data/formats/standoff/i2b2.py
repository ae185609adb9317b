"""The XML of i2b2 and n2c2: standoff `<TAGS>` after a `<TEXT>`, or inline `<PHI>`."""

import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from ....core.offsets import DEFAULT_OFFSETS, create_offset_converter
from ....messages.errors import InputError, format_count, quote_value
from ....text.words import Bounds
from ...entries import Entry, ParsedSource, Source, make_span_dict
from .discontinuous import resolve_fragments
from .xml_files import parse_xml

#: As `fields["label"]`, this selects the element's name (NAME) over its TYPE (PATIENT).
_ELEMENT_NAME = "element"
_FRAGMENTS = re.compile(r"\d{1,15}~\d{1,15}(?:,\d{1,15}~\d{1,15})*")


def read_files(source: Source) -> ParsedSource:
    """Read one file, or every `.xml` file of a directory."""
    is_directory = source.path.is_dir()
    paths = sorted(source.path.rglob("*.xml")) if is_directory else [source.path]
    root_directory = source.path if is_directory else source.path.parent
    locations: list[str] = []
    parsed = ParsedSource([], locations.__getitem__, has_tool_generated_ids=True)
    unanchored_count = 0
    untagged_count = 0
    for path in paths:
        root = parse_xml(path, source.options.encoding)
        file_id = path.relative_to(root_directory).with_suffix("").as_posix()
        for record in root.findall("RECORD") or [root]:
            text_element = record.find("TEXT")
            tags_element = record.find("TAGS")
            if text_element is None:
                raise InputError(
                    f"{path}:1: <{record.tag[:60]}> has no <TEXT> element, so it isn't an i2b2 "
                    "record. Move the file elsewhere, or export it again."
                )
            untagged_count += record is root and tags_element is None
            text, spans = _read_inline_spans(text_element)
            for element in () if tags_element is None else tags_element:
                tag_spans = _read_standoff_spans(element, text, path, source)
                unanchored_count += tag_spans is None
                spans += tag_spans or ()
            document_id = record.get("ID", file_id)
            parsed.entries.append(Entry(len(locations), document_id, text, spans))
            locations.append(str(path) if record is root else f"{path}, record {document_id}")
    if untagged_count:
        parsed.notes.append(
            f"Read {format_count(untagged_count, 'file')} without a <TAGS> element as having no "
            "entities. Check that these are the annotated files."
        )
    if unanchored_count:
        parsed.notes.append(
            f"Left out {format_count(unanchored_count, 'tag')} without offsets, such as links."
        )
    return parsed


def _read_inline_spans(text_element: Element) -> tuple[str, list[dict[str, Any]]]:
    parts = [text_element.text or ""]
    offset = len(parts[0])
    spans = []
    for child in text_element:
        mention = "".join(child.itertext())
        spans.append(make_span_dict(offset, offset + len(mention), child.get("TYPE", child.tag)))
        parts += [mention, child.tail or ""]
        offset += len(mention) + len(child.tail or "")
    return "".join(parts), spans


def _read_standoff_spans(
    element: Element, text: str, path: Path, source: Source
) -> list[dict[str, Any]] | None:
    """Return the spans of one tag, or None if it isn't anchored in the text."""
    location = f"{path}, tag {quote_value(element.get('id', element.tag))}"
    offsets = element.get("spans")
    if offsets is None and element.attrib.keys() & {"start", "end"}:
        offsets = f"{element.get('start', '').strip()}~{element.get('end', '').strip()}"
    if offsets in (None, "-1~-1"):
        return None
    if not _FRAGMENTS.fullmatch(offsets):
        raise InputError(f"{location}: its offsets, {quote_value(offsets)}, aren't whole numbers.")
    pairs = (fragment.split("~") for fragment in offsets.split(","))
    fragments: Bounds = [(int(start), int(end)) for start, end in pairs]
    mention = element.get("text")
    if len(fragments) > 1:
        try:
            fragments = resolve_fragments(
                mention or element.tag, fragments, source.options.discontinuous
            )
        except InputError as error:
            raise InputError(f"{location}: {error}") from None
        mention = None
    elif mention is not None:
        # An XML parser turns the line breaks in an attribute into spaces.
        start, end = create_offset_converter(text, source.options.offsets or DEFAULT_OFFSETS)(
            *fragments[0]
        )
        if text[int(start) : int(end)].split() == mention.split():
            mention = None
    label = _get_label(element, source.options.fields.get("label"))
    return [
        make_span_dict(start, end, label, mention) | {"source_location": location}
        for start, end in fragments
    ]


def _get_label(element: Element, attribute: str | None) -> str | None:
    if attribute is None:
        return element.get("TYPE") or element.get("type") or element.tag
    return element.tag if attribute == _ELEMENT_NAME else element.get(attribute)
