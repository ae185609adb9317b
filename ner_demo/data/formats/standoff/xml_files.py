"""Parse an XML file without expanding entities."""

from pathlib import Path
from xml.etree import ElementTree

from ....io.text import read_text
from ....messages.errors import InputError


def parse_xml(path: Path, encoding: str) -> ElementTree.Element:
    """Return the root element of the file at `path`."""
    text = read_text(path, encoding)
    if (declaration_offset := text.find("<!ENTITY")) >= 0:
        line_number = text.count("\n", 0, declaration_offset) + 1
        raise InputError(
            f"{path}:{line_number}: it declares an XML entity. Those are never expanded, since a "
            "small file can use them to fill all memory. Remove it."
        )
    try:
        return ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise InputError(
            f"{path}:{error.position[0]}: not valid XML ({error}). Export or download it again."
        ) from None
