"""The native JSON Lines and bundle formats, and other JSON through a field mapping."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

from ....core.dataset import Dataset, Tagging
from ....core.gold_policy import REVIEW_REMEDY
from ....core.label_source import (
    ANNOTATION_FORMAT,
    LABEL_SOURCE_FIELD,
    SOURCE_FIELDS,
    LabelSource,
    is_annotation_record,
    is_prediction_record,
    read_description_source,
    read_row_source,
)
from ....core.labels import derive_prompt_name, normalize_label_list
from ....core.row_fields import get_by_path
from ....core.signature import compute_json_digest
from ....core.span_conversion import get_score, parse_span_fields
from ....io.rows import Rows
from ....io.schema import SchemaError, parse_typed, require_version
from ....io.serialize import to_json
from ....messages.errors import InputError, quote_value, raise_first_problem
from ...entries import Entry, ParsedSource, Source, make_span_dict
from ..row_values import parse_gold_tokens

BUNDLE_FORMAT = "ner-demo-dataset"
BUNDLE_VERSION = 1

_SHAPE = (
    '{"document_id": "1", "text": "Lima", "entities": [{"start": 0, "end": 4, "label": "LOC"}]}'
)
_RECORD_FIELDS = ("status", "repetition", "rejected")
#: A row with none of these fields takes the fast path.
_OPTIONAL_FIELDS = SOURCE_FIELDS | {*_RECORD_FIELDS}
#: Label Studio's pre-annotations, and the original proposal in a teacher's record.
_MODEL_OUTPUT_PATHS = ("predictions.", "provenance.proposed")
#: The fields of a native row that `read_records` uses.
USED_FIELDS = "entities tokens status repetition rejected candidates disputed"


class _Info(TypedDict, total=False):
    selection: list[Any]


@dataclass
class _Description:
    """The schema of the result of `Dataset.description`."""

    name: str | int | None = None
    labels: dict[str, str] | list[str] = field(default_factory=dict)
    tagging: Tagging | None = None
    info: _Info = field(default_factory=lambda: _Info())
    notes: list[str] = field(default_factory=list)


def read_records(rows: Rows, source: Source) -> ParsedSource:
    """Read rows with a `text` and `entities`, after applying the field mapping if there is one."""
    fields = source.options.fields
    reads_model_output = fields.get("entities", "").startswith(_MODEL_OUTPUT_PATHS)

    def read_row(index: int, row: Any) -> Entry:
        if source.gold is not None and row.get("format") == ANNOTATION_FORMAT and not fields:
            row = row | row["provenance"]["proposed"]  # The top-level entities are the gold.
        if fields:
            row = _apply_field_mapping(row, fields)
        extra: dict[str, Any] = {}
        if reads_model_output or not _OPTIONAL_FIELDS.isdisjoint(row):
            if source.gold is None:
                row, extra = _read_label_source(row, reads_model_output)
            extra |= {name: row[name] for name in _RECORD_FIELDS if row.get(name) is not None}
        text = row["text"] if source.gold is None else row.get("text")
        entities = row["entities"] if extra.get("status", "ok") == "ok" else row.get("entities")
        if row.get("disputed"):
            entities = [*entities, *filter(_is_accepted, row["disputed"])]
        if source.gold is None and extra.get("status", "ok") != "ok":
            raise InputError(
                f"its status is {quote_value(row['status'])}, so it can't serve as gold."
            )
        if (
            source.gold is None
            and (tokens := parse_gold_tokens(row.get("tokens"), text)) is not None
        ):
            extra["tokens"] = tokens
        document_id = row.get("document_id", row.get("id"))
        meta = row.get("meta") if isinstance(row.get("meta"), dict) else None
        # Positional arguments are faster, and this runs for each document.
        return Entry(index, document_id, text, entities, None, row.get("group"), extra, meta)

    entries = rows.map_rows(read_row, f"{_SHAPE}; for other JSON, use `--fields`")
    _require_known_span_fields(entries, rows)
    return ParsedSource(entries, rows.locate)


def _read_label_source(row: Any, reads_model_output: bool) -> tuple[Any, dict[str, Any]]:
    """Return the row to read as a document, and its label source as `Entry.extra`."""
    label_source = LabelSource("model") if reads_model_output else read_row_source(row)
    if label_source is None:
        return row, {}
    if "text" not in row and is_prediction_record(row):
        raise InputError(
            "this is a model's prediction record. It has no text, and a model's labels are not "
            f"gold or an annotator's work. Give the file to `--predictions`. {REVIEW_REMEDY}"
        )
    if label_source.kind != "reviewed" and (is_annotation_record(row) or is_prediction_record(row)):
        # A failed record is still a text. Its label source keeps it from being used as gold.
        row = {**row, "status": None, "entities": row.get("entities") or []}
    return row, {LABEL_SOURCE_FIELD: label_source}


def _is_accepted(disputed_span: Any) -> bool:
    """Return the `accept` flag of a disputed span in the file that `data agree` writes."""
    if not isinstance(is_accepted := disputed_span.get("accept"), bool):
        raise InputError(
            f"nobody has decided on {quote_value(disputed_span.get('text'))} as "
            f"{quote_value(disputed_span.get('label'))}. "
            'Set its "accept" to true or false.'
        )
    return is_accepted


def _require_known_span_fields(entries: list[Entry], rows: Rows) -> None:
    """Raise InputError if no span has a `start`, or none has a `label`.

    One span without these is invalid, but a file without any uses other field names.
    """
    span_entries = [
        entry for entry in entries if entry.entities and isinstance(entry.entities, list)
    ]
    if not span_entries:
        return
    first_entry = span_entries[0]
    if parse_span_fields(first_entry.entities[0]):
        return
    for name in ("start", "label"):
        entities = (entity for entry in span_entries for entity in entry.entities)
        if not any(isinstance(entity, dict) and name in entity for entity in entities):
            raise InputError(
                f'{rows.locate(first_entry.position)}: no entity has a "{name}"; the first is '
                f"{quote_value(first_entry.entities[0], 90)}. Say where its parts are, as in "
                "`--fields start=span.0 end=span.1 label=type mention=name`, with length in "
                "place of end if it has that."
            )


def read_bundle(rows: Rows, source: Source) -> ParsedSource:
    """Read a bundle's documents and description, and verify its hashes if it has them."""
    header = rows.wrapper
    if header.get("format") == BUNDLE_FORMAT:
        require_version(source.path, header, BUNDLE_VERSION)
    parsed = read_records(rows, source)
    parsed.is_trusted_bundle = header.get("format") == BUNDLE_FORMAT and "sha256" in header
    if "sha256" in header:
        _verify_hashes(rows, source)
    # A bundle that is written by hand may leave any field of the header empty.
    nonempty_fields = {name: value for name, value in header.items() if value}
    try:
        description = parse_typed(_Description, nonempty_fields)
    except SchemaError as error:
        raise InputError(f"{source.path}:1: {error}. docs/formats.md shows a bundle.") from None
    labels = description.labels
    parsed.labels = {
        label: labels[label] if isinstance(labels, dict) else derive_prompt_name(label)
        for label in normalize_label_list(labels)
    }
    parsed.name = str(description.name) if description.name else None
    parsed.tagging = description.tagging
    parsed.info = dict(description.info)
    parsed.notes += description.notes
    if source.gold is None and header.get("format") == BUNDLE_FORMAT:
        set_default_source(parsed, read_description_source(parsed.info))
    return parsed


def set_default_source(parsed: ParsedSource, label_source: LabelSource | None) -> None:
    """Set `label_source` on each entry of `parsed` that has no label source."""
    if label_source is not None:
        parsed.entries = [
            entry._replace(extra={LABEL_SOURCE_FIELD: label_source, **(entry.extra or {})})
            for entry in parsed.entries
        ]


def format_bundle_lines(dataset: Dataset) -> Iterator[str]:
    """Yield `dataset` as a bundle, with one document per line so that it can be diffed."""
    rows = [document.to_dict() for document in dataset]
    hashes = [_compute_row_hash(row) for row in rows]
    header = {"format": BUNDLE_FORMAT, "version": BUNDLE_VERSION, **dataset.description()}
    header["sha256"] = compute_json_digest([header["labels"], *hashes])
    yield to_json(header, indent=1).removesuffix("\n}") + ',\n "documents": [\n'
    for index, row in enumerate(rows):
        yield to_json(row | {"sha256": hashes[index]}) + (",\n" if index + 1 < len(rows) else "\n")
    yield " ]\n}\n"


def _compute_row_hash(row: Mapping[str, Any]) -> str:
    return compute_json_digest([{name: value for name, value in row.items() if name != "sha256"}])


def _verify_hashes(rows: Rows, source: Source) -> None:
    remedy = 'Make the bundle again or, to edit it on purpose, delete its top-level "sha256".'
    hashes = [_compute_row_hash(row) for row in rows.items]
    raise_first_problem(
        [
            f"{rows.locate(index)}: document {quote_value(row.get('document_id'))} no longer "
            f"matches its hash: it changed after the bundle was written. {remedy}"
            for index, row in enumerate(rows.items)
            if row.get("sha256") != hashes[index]
        ]
    )
    if compute_json_digest([rows.wrapper.get("labels"), *hashes]) != rows.wrapper["sha256"]:
        raise InputError(
            f"{source.path}:1: the bundle no longer matches its hash: its labels changed, or "
            f"documents were added, removed or reordered. {remedy}"
        )


def _apply_field_mapping(row: Any, fields: Mapping[str, str]) -> dict[str, Any]:
    """Return `row` as a native row. `fields` maps each role to its path in the row or a span."""

    def get_value(container: Any, role: str) -> Any:
        return get_by_path(container, fields.get(role, role))

    def convert_span(raw_span: Any) -> Any:
        span_roles = {"start", "end", "length", "label", "mention", "score"}
        if not fields.keys() & span_roles and parse_span_fields(raw_span):
            return raw_span
        span_fields = raw_span if isinstance(raw_span, dict) else {}
        if "mention" in fields:
            mention = get_value(raw_span, "mention")
        else:
            mention = span_fields.get("text") or None
        start = get_value(raw_span, "start")
        if "length" in fields:
            end = start + get_value(raw_span, "length")
        else:
            end = get_value(raw_span, "end")
        label = get_value(raw_span, "label")
        score = get_value(raw_span, "score") if "score" in fields else get_score(span_fields)
        return make_span_dict(start, end, label, mention) | {"score": score}

    native_row = dict(row) if isinstance(row, dict) else {}
    for native_key, role in (("document_id", "id"), ("text", "text"), ("group", "group")):
        if role in fields:
            native_row[native_key] = get_value(row, role)
    if native_row.get("status", "ok") == "ok":
        native_row["entities"] = [convert_span(raw_span) for raw_span in get_value(row, "entities")]
    return native_row
