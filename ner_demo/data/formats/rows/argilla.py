"""Argilla's records: token classification of 1.x, and span questions of 2.x, nested or flat."""

from typing import Any, NamedTuple

from ....core.row_fields import get_by_path
from ....io.rows import Rows
from ....messages.errors import InputError, format_count, format_list, quote_value
from ...entries import Entry, ParsedSource, Source, make_span_dict
from ..row_values import get_mapped_value, parse_gold_tokens
from .annotators import Submission, select_submissions

_SHAPE = (
    '{"fields": {"text": "Lima"}, "responses": {"entities": [{"value": [{"start": 0, "end": 4, '
    '"label": "LOC"}], "user_id": "..."}]}}'
)
_INTERNAL_KEYS = {"id", "status", "_server_id", "inserted_at", "updated_at"}
#: As `fields["entities"]`, these select people's answers, not a question.
_RESPONSE_KEYS = ("annotation", "responses")
_SUGGESTION_KEYS = ("prediction", "suggestions")


class _Answer(NamedTuple):
    spans: Any
    author: Any
    #: None if the export doesn't have it.
    status: str | None = "submitted"
    #: One for each span.
    scores: Any = None


#: For each question, people's responses and the model's suggestion.
_Questions = dict[str, tuple[list[_Answer], list[_Answer]]]


def read_records(rows: Rows, source: Source) -> ParsedSource:
    """Read submitted responses as gold, and suggestions as predictions."""
    requested_field = source.options.fields.get("entities")
    if source.gold is None and requested_field in _SUGGESTION_KEYS:
        raise InputError(
            f"{source.path}:1: {quote_value(requested_field)} holds a model's labels, which are "
            "not gold. Give the file to `--predictions`."
        )
    reads_suggestions = source.gold is not None and requested_field not in _RESPONSE_KEYS
    records = rows.map_rows(lambda _, row: _get_questions(row), _SHAPE)
    question = _select_question(records, source)
    unconfirmed_indices = set()

    def read_record(index: int, row: Any) -> list[Submission]:
        responses, suggestions = records[index].get(question, ([], []))
        submissions = []
        for answer in suggestions if reads_suggestions else responses:
            if answer.spans is None or answer.status not in ("submitted", None):
                continue
            if answer.status is None and row.get("status") != "completed":
                unconfirmed_indices.add(index)
            submissions.append(
                Submission(_build_entry(index, row, answer, source), [answer.author])
            )
        return submissions

    submissions_by_row = rows.map_rows(read_record, _SHAPE)
    submissions = [submission for row in submissions_by_row for submission in row]
    if reads_suggestions and not submissions:
        raise InputError(
            f"{source.path}:1: no record has a suggestion, and its responses may be the gold. To "
            "score an annotator's work against the gold, use `--fields entities=responses`."
        )
    parsed = select_submissions(submissions, rows, source)
    if omitted_count := submissions_by_row.count([]):
        answer_kind = "suggestion" if reads_suggestions else "submitted or validated answer"
        parsed.notes.append(
            f"Left out {format_count(omitted_count, 'record')} with no {answer_kind}."
        )
    if unconfirmed_indices:
        parsed.notes.append(
            f"Read the responses of {format_count(len(unconfirmed_indices), 'pending record')} as "
            "submitted, because this export doesn't mark drafts. One made with flatten=True does."
        )
    return parsed


def _get_questions(row: Any) -> _Questions:
    if "annotation" in row:
        status = "submitted" if str(row["status"]).lower() == "validated" else "draft"
        response = _Answer(row["annotation"], row.get("annotation_agent"), status)
        suggestion = _Answer(row.get("prediction"), row.get("prediction_agent"))
        return {"annotation": ([response], [suggestion])}
    if isinstance(row.get("fields"), dict):
        return _get_nested_questions(row)
    return _get_flattened_questions(row)


def _get_nested_questions(row: Any) -> _Questions:
    questions: _Questions = {}
    for name, responses in (row.get("responses") or {}).items():
        answers = [
            _Answer(response["value"], response.get("user_id"), response.get("status"))
            for response in responses or ()
        ]
        questions[name] = (answers, [])
    for name, suggestion in (row.get("suggestions") or {}).items():
        if suggestion:
            answer = _Answer(
                suggestion["value"], suggestion.get("agent"), scores=suggestion.get("score")
            )
            questions.setdefault(name, ([], []))[1].append(answer)
    return questions


def _get_flattened_questions(row: Any) -> _Questions:
    questions: _Questions = {}
    for key, value in row.items():
        name, _, kind = key.rpartition(".")
        if kind == "responses" and value:
            users = row.get(f"{key}.users") or [None] * len(value)
            statuses = row.get(f"{key}.status") or [None] * len(value)
            answers = [_Answer(*answer) for answer in zip(value, users, statuses, strict=True)]
            questions.setdefault(name, ([], []))[0].extend(answers)
        elif kind == "suggestion":
            answer = _Answer(value, row.get(f"{key}.agent"), scores=row.get(f"{key}.score"))
            questions.setdefault(name, ([], []))[1].append(answer)
    return questions


def _select_question(records: list[_Questions], source: Source) -> str:
    """Return the name of the span question to read."""
    span_questions: dict[str, None] = {}
    empty_questions: dict[str, None] = {}
    for questions in records:
        for name, (responses, suggestions) in questions.items():
            for answer in (*responses, *suggestions):
                if answer.spans == []:
                    empty_questions[name] = None
                elif isinstance(answer.spans, list) and isinstance(answer.spans[0], dict | list):
                    span_questions[name] = None
    names = list(span_questions or empty_questions)
    requested_field = source.options.fields.get("entities")
    if requested_field in names:
        return str(requested_field)
    if len(names) == 1 and requested_field in (None, *_RESPONSE_KEYS, *_SUGGESTION_KEYS):
        return names[0]
    if not names:
        raise InputError(
            f"{source.path}:1: no record answers a span question. Export an annotated dataset that "
            "has a SpanQuestion."
        )
    raise InputError(
        f"{source.path}:1: its span questions are: {format_list(names)}. Name the one to read, as "
        f"in `--fields entities={names[0]}`."
    )


def _build_entry(index: int, row: Any, answer: _Answer, source: Source) -> Entry:
    spans = list(map(_read_span, answer.spans))
    if isinstance(answer.scores, list) and len(answer.scores) == len(spans):
        for entity, score in zip(spans, answer.scores, strict=True):
            entity["score"] = score
    text = _get_text(row, source)
    tokens = parse_gold_tokens(row.get("tokens"), text) if source.gold is None else None
    extra = {"tokens": tokens} if tokens else None
    document_id = get_mapped_value(row, source, "id", row.get("id"))
    metadata = row.get("metadata") if isinstance(row.get("metadata"), dict) else None
    group = get_mapped_value(row, source, "group")
    return Entry(index, document_id, text, spans, group=group, extra=extra, meta=metadata)


def _read_span(raw_span: Any) -> dict[str, Any]:
    if isinstance(raw_span, dict):
        return make_span_dict(raw_span["start"], raw_span["end"], raw_span["label"]) | {
            "score": raw_span.get("score")
        }
    label, start, end, *scores = raw_span  # The tuples of the 1.x client have the label first.
    return make_span_dict(start, end, label) | {"score": scores[0] if scores else None}


def _get_text(row: Any, source: Source) -> Any:
    values = row["fields"] if isinstance(row.get("fields"), dict) else row
    if path := source.options.fields.get("text"):
        return values[path] if path in values else get_by_path(row, path)
    names = [
        name
        for name, value in values.items()
        if isinstance(value, str) and name not in _INTERNAL_KEYS and "." not in name
    ]
    if "text" in names:
        return values["text"]
    if len(names) != 1:
        raise InputError(
            f"it isn't clear which field holds the text ({format_list(names)}). Name it with "
            "`--fields text=NAME`."
        )
    return values[names[0]]
