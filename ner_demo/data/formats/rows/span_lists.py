"""A text and a list of character spans, as doccano, spaCy, Presidio and Prodigy write them."""

from typing import Any

from ....core.row_fields import get_by_path
from ....core.unannotated import UNANNOTATED_KEY
from ....io.format_detection import is_unannotated_spacy_doc
from ....io.rows import Rows
from ....messages.errors import InputError, format_count
from ...entries import Entry, ParsedSource, Source, make_span_dict
from ..row_values import flatten_spacy_pair, get_mapped_value, parse_gold_tokens
from .annotators import Submission, select_submissions


def read_doccano(rows: Rows, source: Source) -> ParsedSource:
    """Read doccano's JSON Lines export."""
    if all(isinstance(row, dict) and "annotations" in row for row in rows.items[:20]):
        return _read_doccano_annotations(rows, source)

    def read_row(index: int, row: Any) -> Entry:
        # An export can have several of these keys, with the spans in only one.
        keys = [key for key in ("entities", "label", "labels") if key in row] or ["label"]
        key = next((key for key in keys if row[key]), keys[0])
        spans = [
            make_span_dict(raw_span["start_offset"], raw_span["end_offset"], raw_span["label"])
            if isinstance(raw_span, dict)
            else _parse_triple(raw_span)
            for raw_span in row[key]
        ]
        text_field = "data" if "data" in row and "text" not in row else "text"
        return _build_entry(
            index, row, source, spans, document_id=row.get("id"), text_field=text_field
        )

    shape = '{"id": 1, "text": "Lima", "label": [[0, 4, "LOC"]]}'
    return ParsedSource(rows.map_rows(read_row, shape), rows.locate, has_tool_generated_ids=True)


def _read_doccano_annotations(rows: Rows, source: Source) -> ParsedSource:
    """Read the export of doccano before 1.3, where one list holds the spans of every user."""

    def group_by_user(_: int, row: Any) -> dict[str | None, list[Any]]:
        spans_by_user: dict[str | None, list[Any]] = {}
        for raw_span in row["annotations"]:
            user = None if raw_span.get("user") is None else str(raw_span["user"])
            user_spans = spans_by_user.setdefault(user, [])
            user_spans.append(
                make_span_dict(raw_span["start_offset"], raw_span["end_offset"], raw_span["label"])
            )
        return spans_by_user

    shape = '{"text": "Lima", "annotations": [{"label": 7, "start_offset": 0, "end_offset": 4}]}'
    spans_by_row = rows.map_rows(group_by_user, shape)
    all_users = sorted({user for row in spans_by_row for user in row if user is not None})

    def read_row(index: int, row: Any) -> list[Submission]:
        if not spans_by_row[index]:  # The export doesn't name the users who found no entity.
            return [Submission(_build_entry(index, row, source, [], row.get("id")), all_users)]
        return [
            Submission(_build_entry(index, row, source, spans, row.get("id")), [user])
            for user, spans in spans_by_row[index].items()
        ]

    submissions = [submission for row in rows.map_rows(read_row, shape) for submission in row]
    parsed = select_submissions(submissions, rows, source)
    parsed.used_fields = {"annotations", "annotation_approver"}
    return parsed


def read_spacy(rows: Rows, source: Source) -> ParsedSource:
    """Read spaCy's training pairs, or the output of `Doc.to_json`."""

    def read_row(index: int, row: Any) -> Entry:
        if isinstance(row, dict) and "ents" in row:  # Doc.to_json()
            return _build_entry(index, row, source, list(row["ents"]))
        if isinstance(row, dict) and is_unannotated_spacy_doc(row):
            entry = _build_entry(index, row, source, [])
            return entry._replace(meta={UNANNOTATED_KEY: [[0, len(entry.text)]]})
        row = flatten_spacy_pair(row)
        document_id = row.get("document_id", row.get("id"))
        spans = list(map(_parse_triple, row["entities"]))
        return _build_entry(index, row, source, spans, document_id)

    return ParsedSource(
        rows.map_rows(read_row, '["Lima", {"entities": [[0, 4, "LOC"]]}]'), rows.locate
    )


def read_presidio(rows: Rows, source: Source) -> ParsedSource:
    """Read Presidio's evaluation dataset format."""

    def read_row(index: int, row: Any) -> Entry:
        spans = [
            make_span_dict(
                raw_span["start_position"],
                raw_span["end_position"],
                raw_span["entity_type"],
                raw_span.get("entity_value"),
            )
            for raw_span in row["spans"]
        ]
        return _build_entry(index, row, source, spans, text_field="full_text")

    shape = (
        '{"full_text": "Lima", "spans": [{"start_position": 0, "end_position": 4, '
        '"entity_type": "GPE"}]}'
    )
    return ParsedSource(rows.map_rows(read_row, shape), rows.locate)


def read_prodigy(rows: Rows, source: Source) -> ParsedSource:
    """Read the accepted rows of a Prodigy export."""
    has_answers = any(isinstance(row, dict) and "answer" in row for row in rows.items)

    def read_submission(index: int, row: Any) -> Submission | None:
        # Prodigy omits `spans` when there are none.
        spans = list((row.get("spans") or []) if has_answers else row["spans"])
        if _is_binary(row, spans):
            raise InputError(
                "this row comes from Prodigy's binary interface, as in ner.teach. It answers yes "
                "or no about single spans, so it is a partial annotation, and every other entity "
                "of its text would count as absent. Complete it with ner.silver-to-gold or "
                "ner.correct, and export that dataset."
            )
        if has_answers and row.get("answer") != "accept":
            return None
        document_id = row.get("document_id", row.get("id", row.get("_input_hash")))
        annotator = row.get("_annotator_id") or row.get("_session_id")
        return Submission(_build_entry(index, row, source, spans, document_id), [annotator])

    shape = (
        '{"text": "Lima", "spans": [{"start": 0, "end": 4, "label": "LOC"}], "answer": "accept"}'
    )
    submissions = [submission for submission in rows.map_rows(read_submission, shape) if submission]
    parsed = select_submissions(submissions, rows, source)
    if omitted_count := len(rows.items) - len(submissions):
        parsed.notes.append(f"Left out {format_count(omitted_count, 'row')} that weren't accepted.")
    return parsed


def _is_binary(row: Any, spans: list[Any]) -> bool:
    """Return whether `row` comes from one of Prodigy's binary interfaces.

    Old exports have no `_view_id`, but their suggested spans keep a rank or an answer.
    """
    if any(raw_span.get("answer", "accept") != "accept" for raw_span in spans):
        return True
    if view_id := row.get("_view_id"):
        return "answer" in row and view_id in ("ner", "spans", "classification")
    return "answer" in row and any(
        raw_span.keys() & {"answer", "rank", "priority"} for raw_span in spans
    )


def _build_entry(
    index: int,
    row: Any,
    source: Source,
    spans: list[Any],
    document_id: Any = None,
    text_field: str = "text",
) -> Entry:
    text_path = source.options.fields.get("text", text_field)
    may_lack_text = source.gold is not None and "text" not in source.options.fields
    text = row.get(text_path) if may_lack_text else get_by_path(row, text_path)
    group = get_mapped_value(row, source, "group", row.get("group"))
    tokens = parse_gold_tokens(row.get("tokens"), text) if source.gold is None else None
    extra = {"tokens": tokens} if tokens else None
    document_id = get_mapped_value(row, source, "id", document_id)
    # Positional arguments are faster, and this runs for each document.
    return Entry(index, document_id, text, spans, None, group, extra)


def _parse_triple(raw_span: Any) -> dict[str, Any]:
    """Convert `[start, end, label]` to a span. Any other shape raises ValueError."""
    start, end, label = raw_span if isinstance(raw_span, list) else []
    return make_span_dict(start, end, label)
