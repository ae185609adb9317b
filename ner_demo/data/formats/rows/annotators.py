"""Select one of several annotations of a document, and reject unresolved disagreements."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ....io.rows import Rows
from ....messages.errors import (
    InputError,
    format_count,
    format_list,
    quote_value,
    raise_first_problem,
)
from ...entries import Entry, ParsedSource, Source

_SELECTION_POLICIES = ("first", "last")


class Submission(NamedTuple):
    """One annotator's annotation of one document."""

    entry: Entry
    #: The annotator's identifiers in the file, such as an ID and an email address.
    annotator_ids: Sequence[Any]

    @property
    def annotator_names(self) -> list[str]:
        """The `annotator_ids` that aren't None, as strings."""
        return [str(name) for name in self.annotator_ids if name is not None]


def select_submissions(
    submissions: Sequence[Submission], rows: Rows, source: Source
) -> ParsedSource:
    """Return one entry for each document in `submissions`.

    Submissions that share a document ID must agree, unless `--annotator` selects one of them.
    """
    annotator = source.options.annotator
    submissions_by_document: dict[object, list[Submission]] = {}
    for submission in submissions:
        entry = submission.entry
        document_id = entry.document_id
        key = entry.position if document_id is None else (str(document_id), str(entry.text))
        submissions_by_document.setdefault(key, []).append(submission)
    all_names = sorted({name for submission in submissions for name in submission.annotator_names})
    if annotator is not None and annotator not in (*_SELECTION_POLICIES, *all_names):
        raise InputError(
            f"{source.path} has no annotator {quote_value(annotator)}. It has: "
            f'{format_list(all_names)}. You can also choose "first" or "last".'
        )

    entries = []
    errors = []
    for versions in submissions_by_document.values():
        if annotator in _SELECTION_POLICIES:
            versions = [versions[0 if annotator == "first" else -1]]
        elif annotator is not None:
            matches = [version for version in versions if annotator in version.annotator_names]
            versions = matches[-1:]
        if any(_get_span_keys(version) != _get_span_keys(versions[0]) for version in versions[1:]):
            names = format_list((version.annotator_names or ["unnamed"])[0] for version in versions)
            errors.append(
                f"{rows.locate(versions[-1].entry.position)}: the annotators of document "
                f"{quote_value(versions[0].entry.document_id)} ({names}) disagree, and a document "
                "can hold only one answer. Choose with `--annotator NAME`, first or last."
            )
        if versions:
            entries.append(versions[0].entry)
    raise_first_problem(errors)

    primary_names = {name for submission in submissions for name in submission.annotator_names[:1]}
    parsed = ParsedSource(
        entries, rows.locate, has_tool_generated_ids=True, annotators=sorted(primary_names)
    )
    if omitted_count := len(submissions_by_document) - len(entries):
        parsed.notes.append(
            f"Left out {format_count(omitted_count, 'document')} that {annotator} didn't annotate."
        )
    return parsed


def _get_span_keys(submission: Submission) -> list[str]:
    """Return a sorted key for each span. Keys are strings, since the spans aren't validated yet."""
    return sorted(
        repr([entity.get("start"), entity.get("end"), entity.get("label")])
        for entity in submission.entry.entities
    )
