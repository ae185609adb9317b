"""The JSON Lines file that a teacher model writes and a person reviews. See docs/training.md."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

from ..core.dataset import Document
from ..core.gold_policy import is_permitted
from ..core.label_source import ANNOTATION_FORMAT, LabelSource, read_annotation_source
from ..core.spans import InvalidSpanError, validate_span
from ..io.atomic import write_text
from ..io.output_guard import OutputKind
from ..io.rows import read_json_rows
from ..io.schema import SchemaError, parse_typed, require_version
from ..io.serialize import compute_text_sha256, to_json
from ..messages.errors import (
    InputError,
    format_count,
    format_list,
    quote_value,
    raise_first_problem,
)
from ..scoring.task import describe_duplicate_spans

FORMAT = ANNOTATION_FORMAT
VERSION = 1
#: Reviewers edit the file with any tool, and `format` is optional, so the marker is a required key.
#: Code that writes the file validates and preserves all existing records.
ANNOTATION_OUTPUT_KIND = OutputKind(FORMAT, marker='"labels"', is_replaced_whole=False)
SPLITS = ("train", "development", "test")

AnnotationFields = dict[str, Any]


class _RejectedEntry(TypedDict, total=False):
    message: str | None


class _Proposal(TypedDict):
    status: str
    entities: list[Any]


class _Provenance(TypedDict, total=False):
    proposed: _Proposal | None


class _Sampling(TypedDict):
    order: str
    pool_size: int


class _RecordSchema(TypedDict):
    """The fields that a readable record needs. `find_problems` validates their content."""

    document_id: str | int
    text: str
    labels: list[str]
    entities: list[Any]
    rejected: NotRequired[list[_RejectedEntry]]
    error: NotRequired[str]
    meta: NotRequired[dict[str, Any]]
    provenance: NotRequired[_Provenance]
    sampling: NotRequired[_Sampling]


class Annotation(NamedTuple):
    """One record of an annotation file."""

    #: The record's file and line number, for messages.
    location: str
    record: AnnotationFields

    @property
    def document_id(self) -> str:
        """The record's document ID, as a string."""
        return str(self.record["document_id"])

    @property
    def is_marked_reviewed(self) -> bool:
        """Whether a person has set `reviewed`. `label_source` also requires a `reviewer`."""
        return self.record.get("reviewed") is True

    @property
    def label_source(self) -> LabelSource:
        return read_annotation_source(self.record)

    def to_document(self) -> tuple[Document, list[str]]:
        """Return the document with its valid spans, and an error message for each invalid span."""
        text = self.record["text"]
        labels = self.record["labels"]
        spans = []
        errors = []
        for entity in self.record["entities"]:
            try:
                spans.append(validate_span(entity, text))
            except InvalidSpanError as error:
                errors.append(str(error))
        errors += [
            f"{quote_value(span.label)} isn't one of its labels: {format_list(labels)}. Correct it."
            for span in spans
            if span.label not in labels
        ]
        errors += describe_duplicate_spans((span.start, span.end, span.label) for span in spans)
        unique_spans = dict.fromkeys(
            span._replace(score=None) for span in spans if span.label in labels
        )
        meta = self.record.get("meta") or {}
        document = Document(
            self.document_id, text, tuple(unique_spans), meta=meta, label_source=self.label_source
        )
        return document, errors

    def find_problems(self) -> list[str]:
        """Return a message for each reason that the record can't be used for training."""
        record = self.record
        messages = []
        if not is_permitted(self.label_source, "training"):
            if self.is_marked_reviewed:
                messages.append('it has no "reviewer". Name the person who checked it.')
            else:
                messages.append('it isn\'t reviewed. Check its spans, then set "reviewed" to true.')
        if record.get("status") != "ok":
            status = quote_value(record.get("status"))
            messages.append(f'its status is {status}. Annotate it, then set "status" to "ok".')
        if rejected := record.get("rejected"):
            count = format_count(len(rejected), "rejected entry")
            messages.append(
                f'it has {count}. Move what is right to "entities", and empty "rejected".'
            )
        if record.get("split") not in SPLITS:
            messages.append(
                f"its split is {quote_value(record.get('split'))}. Set it to train, development or "
                "test, or run `teacher split`."
            )
        if record.get("source_sha256") != compute_text_sha256(record["text"]):
            messages.append("its text no longer matches source_sha256. Restore the text.")
        _, span_errors = self.to_document()
        return messages + span_errors


def read_annotations(path: Path) -> list[Annotation]:
    """Read the annotation file at `path`, and check each record against the schema."""
    rows = read_json_rows(path)

    def parse_annotation(index: int, row: Any) -> Annotation:
        if "version" in row:
            require_version(path, row, VERSION)
        # A reviewer may empty or delete the optional fields.
        required_keys = _RecordSchema.__required_keys__
        checked_fields = {key: value for key, value in row.items() if value or key in required_keys}
        try:
            parse_typed(_RecordSchema, checked_fields)
        except SchemaError as error:
            raise InputError(f"this record is damaged: {error}. Restore it.") from None
        if not row["labels"] or not all(row["labels"]):
            raise InputError('"labels" must list the names that were looked for.')
        return Annotation(rows.locate(index), row)

    shape = '{"document_id": "1", "text": "Lima", "labels": ["city"], "entities": [], ...}'
    return rows.map_rows(parse_annotation, shape)


def index_annotations_by_id(annotations: list[Annotation]) -> dict[str, Annotation]:
    """Map each document ID to its annotation. Raise `InputError` if an ID occurs twice."""
    raise_first_problem(
        [
            f"{location}: {message}"
            for location, message in find_duplicate_annotation_ids(annotations)
        ]
    )
    return {annotation.document_id: annotation for annotation in annotations}


def find_duplicate_annotation_ids(annotations: list[Annotation]) -> list[tuple[str, str]]:
    """Return (location, message) for each annotation that reuses an earlier document ID."""
    first_by_id: dict[str, Annotation] = {}
    duplicates = []
    for annotation in annotations:
        first = first_by_id.setdefault(annotation.document_id, annotation)
        if first is not annotation:
            message = (
                f"document ID {quote_value(annotation.document_id)} is already used at "
                f"{first.location}."
            )
            duplicates.append((annotation.location, message))
    return duplicates


def write_annotations(path: Path, records: Iterable[AnnotationFields]) -> None:
    """Write `records` to `path` atomically, as JSON Lines."""
    write_text(path, (to_json(record) + "\n" for record in records))
