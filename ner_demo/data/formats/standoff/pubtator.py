"""PubTator: an article's title and abstract, then a line for each of its mentions."""

import re
from typing import Any

from ....io.text import read_text
from ....messages.errors import InputError, format_count, quote_value
from ...entries import Entry, ParsedSource, Source

_TEXT_LINE = re.compile(r"([^|\t]+)\|([ta])\|(.*)")


def read_file(source: Source) -> ParsedSource:
    """Read a PubTator file. A document is a title and its abstract, joined by a space."""
    path = source.path
    lines = read_text(path, source.options.encoding).split("\n")
    if all(line[-1].isspace() for line in lines if line):  # An editor or a script padded them.
        lines = [line.rstrip(" ") for line in lines]
    entries: list[Entry] = []
    # For an article whose title ends in whitespace, its text without that whitespace.
    trimmed_texts: dict[int, str] = {}
    for line_number, line in enumerate(lines, 1):
        cells = line.split("\t")
        if len(cells) >= 5 and cells[1].isdecimal() and cells[2].isdecimal():
            if not entries or entries[-1].document_id != cells[0]:
                entries.append(Entry(line_number, cells[0], None, []))  # Predictions need no text.
            entries[-1].entities.append((cells, f"{path}:{line_number}"))
        elif match := _TEXT_LINE.match(line):
            document_id, section, text = match.groups()
            if section == "a" and entries and entries[-1].document_id == document_id:
                title = entries[-1].text or ""
                if title != title.rstrip():
                    trimmed_texts[entries[-1].position] = f"{title.rstrip()} {text}".rstrip()
                entries[-1] = entries[-1]._replace(text=f"{title} {text}" if text else title)
            else:
                entries.append(Entry(line_number, document_id, text, []))
        elif line.strip() and line[0] != "#" and (len(cells) < 3 or cells[1].isdecimal()):
            # A relation has its type in the second column, and is skipped.
            raise InputError(
                f"{path}:{line_number}: {quote_value(line)} is not a PubTator line. A text is "
                '"ID|t|..." or "ID|a|...", and a mention is its ID, start, end, text and type, '
                "between tabs."
            )
    for index, entry in enumerate(entries):
        if entry.position in trimmed_texts:
            entry = _select_text(entry, trimmed_texts[entry.position])
            entries[index] = entry
        entry.entities[:] = [
            _parse_span(cells, entry.text, location) for cells, location in entry.entities
        ]
    return _remove_repeated_articles(
        ParsedSource(entries, lambda line_number: f"{path}:{line_number}")
    )


def _select_text(entry: Entry, trimmed_text: str) -> Entry:
    """Return `entry`, with `trimmed_text` as its text if more of its mention lines match that.

    Offsets may or may not count whitespace after the title.
    """

    def count_matches(text: str) -> int:
        spans = (_parse_span(cells, text, location) for cells, location in entry.entities)
        return sum(text[span["start"] : span["end"]] == span["text"] for span in spans)

    if count_matches(trimmed_text) > count_matches(entry.text):
        return entry._replace(text=trimmed_text)
    return entry


def _parse_span(cells: list[str], text: str | None, location: str) -> dict[str, Any]:
    start = int(cells[1][:15])
    end = int(cells[2][:15])
    mention = cells[3]
    covered_text = text[start:end] if text else mention
    # Some corpora pad a mention, or replace its quotation marks by spaces.
    if (
        covered_text != mention
        and covered_text == covered_text.strip()
        and covered_text.replace('"', " ").split() == mention.replace('"', " ").split()
    ):
        mention = covered_text
    return {
        "start": start,
        "end": end,
        "label": cells[4].strip(),
        "text": mention,
        "source_location": location,
    }


def _remove_repeated_articles(parsed: ParsedSource) -> ParsedSource:
    """Remove exact repeats of an article. The NCBI disease corpus lists one article twice."""
    first_entries: dict[str, Entry] = {}

    def get_content(entry: Entry) -> object:
        keys = [(entity["start"], entity["end"], entity["label"]) for entity in entry.entities]
        return entry.text, keys

    unique_entries = [
        entry
        for entry in parsed.entries
        if (first_entry := first_entries.setdefault(entry.document_id, entry)) is entry
        or get_content(first_entry) != get_content(entry)
    ]
    if repeat_count := len(parsed.entries) - len(unique_entries):
        parsed.notes.append(
            f"Left out {format_count(repeat_count, 'article')} that repeat an earlier one."
        )
    parsed.entries = unique_entries
    return parsed
