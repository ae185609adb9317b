"""Decide which format an input has. The content decides, and the file suffix breaks ties.

`detect_format` inspects a path and `detect_text_format` the start of a stream. Files that hold rows
(JSON, Parquet, tables) need a second step after parsing: `detect_row_format`.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..core.row_fields import TAG_FIELDS, TOKEN_FIELDS, TOKEN_SPAN_FIELDS
from .delimited import is_regular_table
from .headings import find_annotation_heading, find_text_heading
from .text import get_inner_suffix, open_bytes, read_text_sample

#: The syntax that each suffix suggests.
_SUFFIX_HINTS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".eml": "eml",
    ".mbox": "mbox",
}
_SAMPLE_LINE_COUNT = 20
_SAMPLE_BYTE_COUNT = 16_384


class FileFormat(NamedTuple):
    """The detected format of an input, and the strength of the evidence for it."""

    #: How the input is encoded: `text`, `csv`, `json`, `jsonl`, `json-like`, `xml`, `eml`, `mbox`,
    #: `parquet`, `docbin`, `saved-dataset` or `directory`.
    syntax: str
    #: The annotation format, if the input shows it before its rows are parsed.
    annotation_format: str | None = None
    #: Whether the file suffix suggests `syntax`.
    matches_suffix: bool = False
    #: Whether the inspected sample parses as `syntax`.
    is_well_formed: bool = False

    @property
    def is_confirmed(self) -> bool:
        """Whether the evidence for `syntax` is more than the first characters."""
        return self.matches_suffix or self.is_well_formed


def detect_format(
    path: Path, encoding: str | None = None, fields: Mapping[str, str] | None = None
) -> FileFormat:
    """Return the format of the file or directory at `path`.

    Args:
        path: The file or directory to inspect.
        encoding: The encoding of a text file.
        fields: The user's column names, which count as known table headings.

    Raises:
        InputError: A text file doesn't decode as `encoding`.
    """
    if path.is_dir():
        return detect_directory_format(path)
    if binary_syntax := detect_binary_syntax(path):
        return FileFormat(binary_syntax, is_well_formed=True)
    hint = get_suffix_hint(path)
    if mail_syntax := _detect_mail_syntax(path, hint):
        return FileFormat(mail_syntax, matches_suffix=mail_syntax == hint, is_well_formed=True)
    sample = read_text_sample(path, encoding, may_be_blank=True)
    file_format = detect_text_format(sample, fields, hint)
    if path.suffix in (".ann", ".txt") and path.with_suffix(".ann").exists():
        return file_format._replace(annotation_format="brat")
    return file_format


def get_suffix_hint(path: Path) -> str | None:
    """Return the syntax that the suffix of `path` suggests, ignoring a final `.gz`."""
    return _SUFFIX_HINTS.get(get_inner_suffix(path))


def detect_directory_format(path: Path) -> FileFormat:
    """Return the format of a directory: a saved dataset, a corpus of standoff files, or neither."""
    has_shards = (path / "state.json").is_file() and any(path.glob("*.arrow"))
    if has_shards or (path / "dataset_dict.json").is_file():
        return FileFormat("saved-dataset", is_well_formed=True)
    if any(path.rglob("*.ann")):
        return FileFormat("directory", "brat")
    for name, pattern in (("i2b2", "*.xml"), ("uima-cas", "*.json")):
        for file in sorted(path.rglob(pattern))[:3]:
            if file.is_file() and _SIGNATURES[name](_read_prefix(file).decode("latin-1")):
                return FileFormat("directory", name)
    return FileFormat("directory")


def detect_binary_syntax(path: Path) -> str | None:
    """Return `parquet` or `docbin` if the file at `path` has that magic number, otherwise None."""
    with path.open("rb") as file:
        magic = file.read(5)
    if magic[:4] == b"PAR1" and magic[4:] not in b" \t":  # PAR1 is also a gene's name.
        return "parquet"
    if magic[:2] == b"x\x9c" or path.suffix == ".spacy":  # A DocBin starts with zlib's header.
        return "docbin"
    return None


def detect_text_format(
    sample: str, fields: Mapping[str, str] | None = None, hint: str | None = None
) -> FileFormat:
    """Return the format of a text that starts with `sample`. `hint` is the suffix's syntax."""
    sample = sample.lstrip()
    fields = fields or {}
    syntax, is_well_formed = _detect_text_syntax(sample, fields, hint)
    annotation_format = _detect_annotation_format(sample, syntax, fields) if sample else None
    matches_suffix = syntax == hint or {syntax, hint} == {"json", "jsonl"}
    return FileFormat(syntax, annotation_format, matches_suffix, is_well_formed)


# Syntax

_MAIL_HEADER = re.compile(rb"(?m)^([!-9;-~]+):")
_MAIL_HEADER_BLOCK = re.compile(rb"(?:[!-9;-~]++:.*+\n(?:[ \t].*+\n)*+)++")
#: A message that was pasted into a text file has none of these.
_TRANSPORT_HEADERS = {b"message-id", b"received", b"mime-version", b"return-path", b"content-type"}
_JSON_START = re.compile(r'\{\s*(?:"|$)|\[\s*(?:[{"]|\[\s*[\[{"\]]|null\b|$)')
#: JSON under a comment or a code fence, which the JSON parser can name as the cause of its error.
_COMMENTED_JSON = re.compile(r'(```|//|#).*\n\s*[\[{][\[{\s]*"')
_XML_START = re.compile(r"<\?xml|<!DOCTYPE|<collection[\s>]")


def _read_prefix(path: Path) -> bytes:
    with open_bytes(path, limit_size=False) as file:
        return file.read(_SAMPLE_BYTE_COUNT)


def _detect_mail_syntax(path: Path, hint: str | None) -> str | None:
    """Return `eml`, `mbox` or None. It inspects bytes, as each MIME part declares its charset."""
    prefix = _read_prefix(path)
    has_separator = prefix.startswith(b"From ")
    header_start = prefix.find(b"\n") + 1 if has_separator else 0
    if header_block := _MAIL_HEADER_BLOCK.match(prefix, header_start):
        names = {name.lower() for name in _MAIL_HEADER.findall(header_block[0])}
        if b"from" in names and has_separator:
            return "mbox"
        if b"from" in names and names & _TRANSPORT_HEADERS:
            return "eml"
    return hint if hint in ("eml", "mbox") else None


def _detect_text_syntax(
    sample: str, fields: Mapping[str, str], hint: str | None
) -> tuple[str, bool]:
    """Return the syntax of `sample`, and whether `sample` parses as that syntax."""
    lines = sample.split("\n", _SAMPLE_LINE_COUNT)
    complete_lines = lines[:-1] or lines
    if _JSON_START.match(sample):
        is_one_object = lines[0].startswith("{") and lines[0].rstrip() != "{"
        syntax = "jsonl" if is_one_object and hint != "json" else "json"
        is_well_formed = _is_json_prefix(sample, complete_lines)
        if is_well_formed or hint != "csv":
            return syntax, is_well_formed
    if _XML_START.match(sample):
        return "xml", False
    if is_regular_table(complete_lines):
        return "csv", True
    if hint in ("csv", "json", "jsonl"):
        return hint, False
    heading = find_text_heading(lines[0], fields)
    if heading and len(heading.names) > 1 and all(name.count(" ") < 3 for name in heading.names):
        return "csv", False
    return "json-like" if _resembles_json(sample) else "text", False


def _is_json_prefix(sample: str, complete_lines: Sequence[str]) -> bool:
    """Return whether the first lines are JSON values, or a value that continues after them."""
    decoder = json.JSONDecoder()
    prefix = "\n".join(complete_lines)[:_SAMPLE_BYTE_COUNT].rstrip()
    is_truncated = len(prefix) < len(sample.rstrip())
    while prefix:
        try:
            prefix = prefix[decoder.raw_decode(prefix)[1] :].lstrip()
        except json.JSONDecodeError as error:
            is_at_end = len(prefix) - error.pos < 8 or error.msg.startswith("Unterminated")
            return is_truncated and is_at_end
        except (ValueError, RecursionError):
            return False
    return True


def _resembles_json(sample: str) -> bool:
    """Return whether `sample` starts like JSON, valid or not.

    A CoNLL sentence can start with the token `[` or `{` too, but then a tag follows it.
    """
    first_line = sample.partition("\n")[0]
    is_token = re.search(r"[\s,;|][A-Za-z]", first_line) and not re.search("[\"']", first_line)
    return (sample.startswith(("[", "{")) and not is_token) or bool(_COMMENTED_JSON.match(sample))


# Annotation formats of text files

_TAG = re.compile(r"O|[BIMELSU]-[^\W\d].*")
_TAGGED_WORD = re.compile(r"\S+?[|/](?:O|[BIMELSU]-[^\s|]+)")
_CONLLU_LINE = (
    r"(?m)^\d+(?:\t[^\t\n]*){8}\t(?:[^\t\n]*\|)?(?i:ner?|name|ner_?tag)=(O|[BIMELSU]-[^|\s]+)"
)
_I2B2_ELEMENT = r"<deIdi2b2>|<TEXT>\s*<!\[CDATA\[|<RECORD ID=|</TEXT>\s*<TAGS"
_ONTONOTES_LINE = r"(?:#.*\n\s*)*\S+\s+\d+\s+\d+(?:[ \t]+\S+){7}[ \t]+(?:\*|\([^\s*]+[*)])\)*\s"


def _has_tagged_words(sample: str) -> bool:
    lines = sample.split("\n", _SAMPLE_LINE_COUNT)[:_SAMPLE_LINE_COUNT]
    sentences = [line.split()[:200] for line in lines if not line.startswith("# ")]
    words = [word for sentence in sentences for word in sentence]
    tagged_count = sum(bool(_TAGGED_WORD.fullmatch(word)) for word in words)
    return tagged_count > 0.8 * len(words) and max(map(len, sentences)) > 1


def _has_only_tags(sample: str) -> bool:
    words = sample.split(maxsplit=1_000)[:1_000]
    complete_words = words[:-1] or words
    return all(_TAG.fullmatch(word) and "," not in word for word in complete_words) and (
        len(words) > 1 or words == ["O"] or "-" in words[0]
    )


def _is_i2b2(sample: str) -> bool:
    is_xml = sample.lstrip("\xef\xbb\xbf \r\n").startswith("<")
    return is_xml and bool(re.search(_I2B2_ELEMENT, sample))


def _is_uima_cas(sample: str) -> bool:
    return bool(re.match(r'[\xef\xbb\xbf\s]*\{\s*"%(TYPES|FEATURE_STRUC|VIEWS|HEADER)', sample))


#: The test for each format's first characters, in the order in which they are tried.
_SIGNATURES: dict[str, Callable[[str], object]] = {
    "webanno": lambda sample: sample.startswith("#FORMAT=WebAnno TSV 3"),
    "i2b2": _is_i2b2,
    "uima-cas": _is_uima_cas,
    "bioc": lambda sample: _XML_START.match(sample) and "<collection" in sample,
    "pubtator": lambda sample: re.search(r"(?m)^([^|\s]+)\|t\|.*\n\s*\1(\|a\||\t)", sample),
    "brat": lambda sample: re.match(r"T\d+\t.+ \d+ \d+(\t|$)", sample.partition("\n")[0]),
    "conllu": lambda sample: "=" in sample and re.search(_CONLLU_LINE, sample),
    "ontonotes": lambda sample: "*" in sample and re.match(_ONTONOTES_LINE, sample),
    "sentence-lines": _has_tagged_words,
    "tag-lines": _has_only_tags,
}


def _detect_annotation_format(sample: str, syntax: str, fields: Mapping[str, str]) -> str | None:
    if syntax in ("json", "jsonl") and _JSON_START.match(sample) and _resembles_json(sample):
        return "uima-cas" if _is_uima_cas(sample) else None
    for name, has_signature in _SIGNATURES.items():
        if has_signature(sample):
            return name
    if syntax == "xml" or _resembles_json(sample):
        return None
    if find_annotation_heading(sample, fields):
        return "csv"
    return "conll" if _has_tag_columns(sample) else None


def _has_tag_columns(sample: str) -> bool:
    """Return whether the lines of `sample` form columns, of which one holds tags.

    Lines of prose can end in "type O" or "on I-95" too, but those don't form columns.
    """
    lines = sample.split("\n", 200)
    lines = lines[:-1] or lines
    rows = [re.split("\t" if "\t" in line else "[ ,;]", line.strip()) for line in lines]
    rows = [cells for cells in rows if cells[0][:1] not in ("", "#")]
    if not rows:
        return False
    width = Counter(map(len, rows)).most_common(1)[0][0]
    tagged_rows = [
        cells for cells in rows if len(cells) == width > 1 and any(map(_TAG.fullmatch, cells[1:]))
    ]
    if len(tagged_rows) < max(2, 0.8 * (len(rows) - 2)):
        return False
    middle_cells = (cell for cells in tagged_rows for cell in cells[1:-1])
    if "\t" not in sample and any(cell.isalpha() and cell.islower() for cell in middle_cells):
        return False
    later_cells = (cell for cells in tagged_rows for cell in cells[1:])
    if any(len(cell) > 1 and _TAG.fullmatch(cell) for cell in later_cells):
        return True
    return "" in lines


def select_dataset_format(file_format: FileFormat) -> str | None:
    """Return the format in which to read an input that must hold annotations.

    None means that it holds rows, for `detect_row_format`. Text without a signature is read as
    `conll`, which also has bare labels and class numbers, and names the cause if it is neither.
    """
    if file_format.annotation_format:
        return file_format.annotation_format
    fallbacks = {"directory": "brat", "xml": "bioc"}
    if file_format.syntax in ("text", "csv", "eml", "mbox"):
        return "conll"
    return fallbacks.get(file_format.syntax)


# Annotation formats of rows

_SPAN_FIELD_OPTIONS = {"entities", "start", "end", "length", "label", "mention", "score"}
_LABEL_STUDIO_LABEL_KEYS = ("labels", "hypertextlabels", "htmllabels")
#: The keys that identify a format when no row has an entity.
_KEYS_WITHOUT_ENTITIES = {
    "label-studio": {"annotation_id"},
    "prodigy": {"spans"},
    "doccano": {"label", "labels", "annotations"},
    "comprehend": {"Entities"},
}


def is_label_studio_task(row: Any) -> bool:
    """Return whether `row` is a task of Label Studio's full export."""
    return isinstance(row, dict) and isinstance(row.get("data"), dict) and "text" not in row


def get_region_label_key(value: Any) -> str | None:
    """Return the key of the labels if `value` is a Label Studio region, otherwise None."""
    if isinstance(value, dict) and "start" in value:
        for key in _LABEL_STUDIO_LABEL_KEYS:
            if key in value:
                return key
    return None


def is_unannotated_spacy_doc(row: dict[str, Any]) -> bool:
    """Return whether `row` is a `Doc.to_json()` without `ents`, which spaCy omits if unset."""
    token = _get_first_element(row.get("tokens"))
    is_token = isinstance(token, dict) and token.keys() >= {"id", "start"} and "text" not in token
    return is_token and not row.keys() & {"entities", "spans", "ents"}


def detect_tool_format(rows: Sequence[Any], fields: Mapping[str, str]) -> str | None:
    """Return the format of `rows` if it is one that defines its own gold and prediction fields."""
    row = rows[0]
    if not isinstance(row, dict) or "start" in fields or "." in fields.get("entities", ""):
        return None
    if row.keys() >= {"annotation", "status"} and row.keys() & {"annotation_agent", "prediction"}:
        return "argilla"
    is_nested = isinstance(row.get("fields"), dict) and row.keys() & {"responses", "suggestions"}
    if is_nested or any(str(key).endswith((".responses", ".suggestion")) for key in row):
        return "argilla"
    if "%FEATURE_STRUCTURES" in row:
        return "uima-cas"
    if "extractions" in row and "entities" not in row:
        return "langextract"
    if isinstance(_get_first_element(row.get("sentences")), list):
        return "token-spans" if row.keys() & {"ner", "predicted_ner"} else None
    return "token-spans" if "tags" not in fields and _has_token_spans(rows, fields) else None


def _has_token_spans(rows: Sequence[Any], fields: Mapping[str, str]) -> bool:
    """Return whether the rows have tokens, and spans whose offsets can only be token indices."""
    first_row = rows[0]
    token_keys = [fields["tokens"]] if "tokens" in fields else ["tokens", "words", "sentence"]
    token_key = next((key for key in token_keys if isinstance(first_row.get(key), list)), None)
    span_keys = [fields["entities"]] if "entities" in fields else TOKEN_SPAN_FIELDS
    span_key = next((key for key in span_keys if isinstance(first_row.get(key), list)), None)
    if token_key is None or span_key is None:
        return False
    if "mentions" in span_key:
        return True
    if "text" in first_row or first_row.keys() & (set(TAG_FIELDS) - {span_key}):
        return False
    fitting_count = 0
    span_count = 0
    for row in rows[:200]:
        if not isinstance(row, dict) or not isinstance(row.get(span_key), list):
            continue
        for span in row[span_key]:
            if not isinstance(span, dict | list):
                return False
            end = span.get("end") if isinstance(span, dict) else _get_first_element(span[1:])
            tokens = row.get(token_key)
            span_count += 1
            if type(end) is not int or (isinstance(tokens, list) and end <= len(tokens)):
                fitting_count += 1
    return fitting_count > 0.6 * span_count


def detect_row_format(
    rows: Sequence[Any], fields: Mapping[str, str], *, is_wrapped: bool, is_prediction: bool
) -> str | None:
    """Return the format of `rows`, or None if they are in no known format.

    Args:
        rows: The parsed rows, at least one.
        fields: The user's field paths, and those that were chosen for a prediction.
        is_wrapped: Whether the rows were a member of an object that has other members.
        is_prediction: Whether the rows are read as predictions.
    """
    first_row = rows[0]
    first_keys = first_row.keys() if isinstance(first_row, dict) else set()
    if "passages" in first_keys and "entities" not in fields:
        return "bioc"
    if "tokens" in fields or "tags" in fields:
        return "huggingface"
    if is_prediction and is_label_studio_task(first_row) and "start" not in fields:
        return "label-studio"
    if "entities" in fields and "tokenized_text" in first_keys:
        return "gliner"
    if fields.keys() & _SPAN_FIELD_OPTIONS:
        return "jsonl"
    native_format = "bundle" if is_wrapped else "jsonl"
    # A row without entities may fit several formats, so the first that has some decides.
    for row in rows:
        if name := _detect_format_of_row(row):
            return native_format if name == "jsonl" else name
    keys = {key for row in rows if isinstance(row, dict) for key in row}
    if keys & {"entities", "status"} or (fields and "spans" not in keys):
        return native_format
    for name, identifying_keys in _KEYS_WITHOUT_ENTITIES.items():
        if keys & identifying_keys:
            return name
    return None


def _detect_format_of_row(row: Any) -> str | None:
    if isinstance(row, list):
        return "spacy"
    if not isinstance(row, dict):
        return None
    keys = row.keys()
    if "fine_ner_tags" in keys:
        return "few-nerd"
    if "tokenized_text" in keys:
        return "gliner"
    if "full_text" in keys:
        return "presidio"
    if is_label_studio_task(row):
        return "label-studio"
    if "ents" in keys or is_unannotated_spacy_doc(row):
        return "spacy"
    if "entities" not in keys:
        has_tags = keys & set(TAG_FIELDS)
        if keys & {"answer", "_input_hash"} or (row.get("spans") and not has_tags):
            return "prodigy"
        if has_tags and keys & set(TOKEN_FIELDS):
            return "huggingface"
    for key, value in row.items():
        first_element = _get_first_element(value)
        if get_region_label_key(first_element):
            return "label-studio"
        has_list_elements = isinstance(first_element, list)
        if key in ("label", "labels") and has_list_elements and "entities" not in keys:
            return "doccano"
        if key == "entities" and has_list_elements:
            return "spacy"
        if not isinstance(first_element, dict):
            continue
        if key in ("entities", "annotations") and "start_offset" in first_element:
            return "doccano"
        if key == "Entities" and "BeginOffset" in first_element:
            return "comprehend"
        if key == "entities":
            is_google = "mentions" in first_element and "start" not in first_element
            return "google" if is_google else "jsonl"
    return None


def _get_first_element(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else None
