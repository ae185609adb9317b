"""brat's standoff files: each `.txt` with its `.ann`, in a directory or alone."""

import re
from operator import itemgetter
from pathlib import Path
from typing import Any

from ....core.offsets import DEFAULT_OFFSETS, create_offset_converter
from ....io.text import read_text
from ....messages.errors import InputError, format_count, quote_value, raise_first_problem
from ...entries import Entry, ParsedSource, Source, make_span_dict
from ...options import ReadOptions
from .discontinuous import resolve_fragments

_TEXT_BOUND = re.compile(r"(T\S+)\t(.+?) (\d{1,15} \d{1,15}(?:;\d{1,15} \d{1,15})*)(?:\t(.*))?")
#: Relations, events, attributes, normalisations, equivalences and notes define no spans.
_OTHER_LINE = re.compile(r"[REAMN#*]\S*\t")


def _find_annotation_files(path: Path) -> list[Path]:
    return sorted(path.rglob("*.ann")) if path.is_dir() else [path.with_suffix(".ann")]


def read_files(source: Source) -> ParsedSource:
    """Read one `.ann` file, or every `.ann` file of a directory, each with its `.txt` file."""
    paths = _find_annotation_files(source.path)
    if not paths:
        raise InputError(
            f"{source.path} is a directory, but not of brat's .ann files or from save_to_disk. "
            "For any other format, name a file."
        )
    root_directory = source.path if source.path.is_dir() else source.path.parent
    entries = []
    errors = []
    discontinuous_count = 0
    for index, path in enumerate(paths):
        document = _Document(path, source.options)
        document_id = path.relative_to(root_directory).with_suffix("").as_posix()
        entries.append(Entry(index, document_id, document.text, document.spans))
        errors += document.errors
        discontinuous_count += document.discontinuous_count
    raise_first_problem(errors)
    parsed = ParsedSource(entries, lambda index: str(paths[index]))
    if discontinuous_count:
        span_count = format_count(discontinuous_count, "discontinuous span")
        parsed.notes.append(f"Read {span_count} as: {source.options.discontinuous}.")
    text_paths = root_directory.rglob("*.txt") if source.path.is_dir() else ()
    if missing_paths := {path.with_suffix(".ann") for path in text_paths} - set(paths):
        file_count = format_count(len(missing_paths), ".txt file")
        parsed.notes.append(f"Left out {file_count} without an .ann file.")
    return parsed


class _Document:
    """The text, the spans and the error messages of one `.ann` file."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        # brat's offsets count every character, a byte order mark and carriage returns included.
        self.text = read_text(path.with_suffix(".txt"), options.encoding, verbatim=True)
        self.spans: list[dict[str, Any]] = []
        self.errors: list[str] = []
        self.discontinuous_count = 0
        fragment_spans: list[dict[str, Any]] = []
        for line_number, line in enumerate(read_text(path, options.encoding).split("\n"), 1):
            location = f"{path}:{line_number}"
            if match := _TEXT_BOUND.fullmatch(line.rstrip("\t ")):
                if ";" in match[3]:
                    self.discontinuous_count += 1
                    target_spans = fragment_spans
                else:
                    target_spans = self.spans
                try:
                    for entity in _parse_spans(match, self.text, options):
                        target_spans.append(entity | {"source_location": location})
                except InputError as error:
                    self.errors.append(f"{location}: {error}")
            elif line.strip() and not _OTHER_LINE.match(line):
                self.errors.append(
                    f"{location}: {quote_value(line)} is not a brat annotation. An entity is "
                    '"T1<TAB>LABEL START END<TAB>text"; check for lost tabs or a truncated file.'
                )
        # Discontinuous mentions often share a fragment, which is then one span, not a duplicate.
        get_key = itemgetter("start", "end", "label")
        continuous_keys = set(map(get_key, self.spans))
        fragments_by_key = {get_key(fragment): fragment for fragment in fragment_spans}
        self.spans += [
            fragment for key, fragment in fragments_by_key.items() if key not in continuous_keys
        ]


def _parse_spans(match: re.Match[str], text: str, options: ReadOptions) -> list[dict[str, Any]]:
    """Return the spans of the text-bound annotation in `match`."""
    annotation_id, label, offsets, mention = match.groups()
    convert = create_offset_converter(text, options.offsets or DEFAULT_OFFSETS)
    fragments = [tuple(map(int, fragment.split())) for fragment in offsets.split(";")]
    covered_text = " ".join(text[slice(*map(int, convert(*fragment)))] for fragment in fragments)
    # An .ann line can't hold a line break, and editors trim its end, so spacing isn't compared.
    is_match = mention is None or covered_text.split() == mention.split()
    if len(fragments) == 1:
        start, end = fragments[0]
        return [make_span_dict(start, end, label, None if is_match else mention)]
    bounds = [(start, end) for start, end in fragments]
    bounds = resolve_fragments(mention or covered_text, bounds, options.discontinuous)
    if bounds and not is_match:
        raise InputError(
            f"{annotation_id} is {quote_value(covered_text)}, not {quote_value(mention)}. Correct "
            "its offsets."
        )
    return [make_span_dict(start, end, label) for start, end in bounds]
