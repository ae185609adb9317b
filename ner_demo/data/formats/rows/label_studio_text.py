"""Resolve the text that a Label Studio task displayed, if it differs from the stored string.

The task may hold a path or a URL, or HTML, and offsets may count collapsed whitespace.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ....io.text import read_text
from ....messages.errors import InputError, quote_value

_TEXT_SUFFIXES = (".txt", ".text", ".md", ".html", ".htm")
_MAX_REFERENCE_LENGTH = 2_000
_MAX_XPATH_LENGTH = 500
_URL = re.compile(r"(?:https?|s3|gs|azure-blob)://\S+")
#: The prefixes under which Label Studio serves local storage and uploads.
_SERVED_PATH = re.compile(r"(?:https?://[^/\s]+)?/data/(?:local-files/?\?d=|(?=upload/))(.+)")
_PATH = re.compile(r"(?:file://|[A-Za-z]:\\|\.{0,2}/).+|\S+")
_VOID_ELEMENTS = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "wbr"}
_HIDDEN_ELEMENTS = {"head", "title", "script", "style"}
_BLOCK_ELEMENTS = {"p", "div", "br", "hr", "li", "dt", "dd", "tr", "td", "th", "pre", "blockquote"}
_BLOCK_ELEMENTS |= {"h1", "h2", "h3", "h4", "h5", "h6", "section", "article", "header", "footer"}


def is_reference(value: Any) -> bool:
    """Return whether `value` has the form of a URL, or of the path of a text file."""
    if not isinstance(value, str) or len(value) > _MAX_REFERENCE_LENGTH:
        return False
    is_path = value.lower().endswith(_TEXT_SUFFIXES) and _PATH.fullmatch(value)
    return bool(is_path or _URL.fullmatch(value) or _SERVED_PATH.fullmatch(value))


def read_referenced_text(reference: str, export_directory: Path, encoding: str) -> str:
    """Return the content of the local file that `reference` names. Nothing is downloaded.

    Only files with a text suffix are read, so an export can't load a key or a configuration.
    """
    served_match = _SERVED_PATH.fullmatch(reference)
    if not served_match and _URL.fullmatch(reference):
        raise InputError(
            f'its text is the URL {quote_value(reference)} (valueType="url"), and nothing is '
            "downloaded. Save the file beside the export, and replace the URL by its path."
        )
    path = Path(unquote(served_match[1]) if served_match else reference.removeprefix("file://"))
    for candidate in (export_directory / path, path, export_directory / path.name):
        if candidate.suffix.lower() in _TEXT_SUFFIXES and candidate.is_file():
            return read_text(candidate, encoding, verbatim=True).removeprefix("\ufeff")
    raise InputError(
        f'its text is the path {quote_value(reference)} (valueType="url"), and no such text file '
        f"was found. Copy {quote_value(path.name)} into {export_directory}, with one of the "
        f"suffixes {', '.join(_TEXT_SUFFIXES)}."
    )


def align_whitespace(text: str, spans: Sequence[dict[str, Any]]) -> bool:
    """Move `spans` onto `text` if their offsets count each run of whitespace as one character.

    They move only if the mention of every span then matches. Return whether they moved.
    """
    if not all(isinstance(entity["text"], str) and entity["text"].strip() for entity in spans):
        return False
    if not all(type(entity["start"]) is type(entity["end"]) is int for entity in spans):
        return False
    collapsed_offsets = [match.start() for match in re.finditer(r"\s+|\S", text)]
    trimmed_offsets = collapsed_offsets[1:] if text[:1].isspace() else collapsed_offsets
    for offsets in (range(len(text)), trimmed_offsets, collapsed_offsets):
        bounds = [_map_bounds(text, offsets, entity) for entity in spans]
        if None not in bounds:
            for entity, (start, end) in zip(spans, filter(None, bounds), strict=True):
                entity.update(start=start, end=end, text=text[start:end])
            return True
    return False


def _map_bounds(
    text: str, offsets: Sequence[int], entity: dict[str, Any]
) -> tuple[int, int] | None:
    """Return the bounds of `entity` in `text`, or None if its mention doesn't match there.

    `offsets` has the offset in `text` of each character that the entity's offsets count.
    """
    if not 0 <= entity["start"] < entity["end"] <= len(offsets):
        return None
    start = offsets[entity["start"]]
    mention = text[start : offsets[entity["end"] - 1] + 1]
    if mention.split() != entity["text"].split():
        return None
    start += len(mention) - len(mention.lstrip())
    return start, start + len(mention.strip())


class HtmlText(HTMLParser):
    """The visible text of an HTML fragment, with a line break between block elements."""

    def __init__(self, markup: str) -> None:
        super().__init__()
        self._parts: list[str] = []
        self._length = 0
        self._content_length = 0
        #: Each open element's name, its XPath, and how many children of each name it has so far.
        self._stack: list[tuple[str, str, Counter[str]]] = [("", "", Counter())]
        self._offsets_by_xpath: dict[str, int] = {}
        #: Each text node's offset in the DOM's `textContent`, and in `text`.
        self._node_offsets: list[tuple[int, int]] = []
        self._needs_break = False
        self.feed(markup)
        self.close()
        self.text = "".join(self._parts)

    def handle_starttag(self, tag: str, attrs: Any) -> None:
        self._needs_break |= tag in _BLOCK_ELEMENTS
        _, xpath, child_counts = self._stack[-1]
        child_counts[tag] += 1
        if tag in ("html", "body"):  # Label Studio's XPaths start below the body.
            self._stack.append((tag, "", Counter()))
        elif tag not in _VOID_ELEMENTS:
            child_xpath = f"{xpath}/{tag}[{child_counts[tag]}]"
            self._stack.append((tag, child_xpath[-_MAX_XPATH_LENGTH:], Counter()))

    def handle_endtag(self, tag: str) -> None:
        self._needs_break |= tag in _BLOCK_ELEMENTS
        for depth in range(len(self._stack) - 1, 0, -1):
            if self._stack[depth][0] == tag:
                del self._stack[depth:]
                break

    def handle_data(self, data: str) -> None:
        tag, xpath, child_counts = self._stack[-1]
        if tag in _HIDDEN_ELEMENTS or not data:
            return
        is_adjacent = self._parts and not self._parts[-1][-1].isspace() and not data[0].isspace()
        if self._needs_break and is_adjacent:
            self._parts.append("\n")
            self._length += 1
        self._needs_break = False
        child_counts["text()"] += 1
        self._offsets_by_xpath[f"{xpath}/text()[{child_counts['text()']}]"] = self._length
        self._node_offsets.append((self._content_length, self._length))
        self._parts.append(data)
        self._length += len(data)
        self._content_length += len(data)

    def locate_region(self, region: Any) -> tuple[int, int]:
        """Return the offsets in `text` of a HyperText region.

        Its XPaths and its `globalOffsets` are tried first, and each is checked against the region's
        `text`. Otherwise that text must occur exactly once.
        """
        mention = "".join((region.get("text") or "").replace("\\n", " ").split())
        candidates = [self._resolve_xpaths(region)]
        if mention and self._node_offsets and isinstance(region.get("globalOffsets"), dict):
            start = self._map_content_offset(region["globalOffsets"]["start"])
            end = self._map_content_offset(region["globalOffsets"]["end"] - 1) + 1
            candidates.append((start, end))
        for start, end in filter(None, candidates):
            selection = self.text[start:end]
            if selection.strip() and mention in ("", "".join(selection.split())):
                start += len(selection) - len(selection.lstrip())
                return start, start + len(selection.strip())
        mention_pattern = r"\s*".join(map(re.escape, mention))
        matches = list(re.finditer(mention_pattern, self.text)) if mention else []
        if len(matches) == 1:
            return matches[0].span()
        if mention:
            cause = f"its text, {quote_value(region['text'])}, occurs {len(matches)} times"
        else:
            cause = 'it has no text (set saveTextResult="yes")'
        raise InputError(
            f"the HyperText region at {quote_value(region['start'])} can't be located: its offsets "
            f"don't fit the HTML, and {cause}. Correct the region, or annotate plain text with "
            "<Text>."
        )

    def _resolve_xpaths(self, region: Any) -> tuple[int, int] | None:
        start = self._offsets_by_xpath.get(region["start"])
        end = self._offsets_by_xpath.get(region["end"])
        if start is None or end is None or "startOffset" not in region:
            return None
        return start + region["startOffset"], end + region["endOffset"]

    def _map_content_offset(self, offset: int) -> int:
        index = max(0, bisect_right(self._node_offsets, offset, key=lambda node: node[0]) - 1)
        content_offset, text_offset = self._node_offsets[index]
        return text_offset + offset - content_offset
