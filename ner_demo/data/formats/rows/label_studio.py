"""Label Studio's exports: the full JSON of 0.x and 1.x, and JSON-MIN."""

from collections.abc import Mapping
from itertools import chain, repeat
from operator import contains
from typing import Any

from ....core.dataset import Document
from ....core.row_fields import get_by_path
from ....io.format_detection import get_region_label_key, is_label_studio_task
from ....io.rows import Rows
from ....messages.errors import InputError, format_count, format_list
from ...entries import Entry, ParsedSource, Source, make_span_dict
from ..row_values import get_mapped_value
from .annotators import Submission, select_submissions
from .label_studio_text import HtmlText, align_whitespace, is_reference, read_referenced_text

_SHAPE = (
    '{"data": {"text": "Lima"}, "annotations": [{"result": [{"type": "labels", '
    '"value": {"start": 0, "end": 4, "labels": ["LOC"]}}]}]}'
)
#: JSON-MIN has one of these on a task that was annotated, even with no entity.
_SUBMISSION_KEYS = ("annotation_id", "annotator")
_INTERNAL_KEYS = ("id", "document_id", "group", "created_at", "updated_at", *_SUBMISSION_KEYS)
#: The fields that belong to the export, and so don't become the document's `meta`.
_EXPORT_FIELDS = {*_INTERNAL_KEYS, "data", "label", "labels", "lead_time", "rejected"}
#: Without a model version, a new project shows no pre-annotations until it is reloaded.
MODEL_VERSION = "ner-demo"

#: The regions of one annotation, and the identifiers of its annotator.
_Annotation = tuple[list[Any], list[Any]]


def read_tasks(rows: Rows, source: Source) -> ParsedSource:
    """Read the submitted annotations of each task, or its predictions."""
    result_key = _select_result_key(rows, source)

    def get_annotations(_: int, row: Any) -> list[_Annotation]:
        if isinstance(row.get("data"), dict):
            return _get_full_annotations(row, result_key)
        return _get_json_min_annotations(row)

    annotations_by_task = rows.map_rows(get_annotations, _SHAPE)
    reader = _TaskReader(rows, annotations_by_task, source)

    def read_task(index: int, row: Any) -> list[Submission]:
        task_data = _get_task_data(row)
        submissions = []
        for regions, annotator_ids in annotations_by_task[index]:
            text, spans = reader.read_annotation(index, task_data, regions)
            default_id = task_data.get("document_id", row.get("id"))
            document_id = get_mapped_value(task_data, source, "id", default_id)
            group = get_mapped_value(task_data, source, "group", task_data.get("group"))
            entry = Entry(index, document_id, text, spans, group=group)
            submissions.append(Submission(entry, annotator_ids))
        return submissions

    submissions_by_task = rows.map_rows(read_task, _SHAPE)
    parsed = select_submissions(list(chain.from_iterable(submissions_by_task)), rows, source)
    parsed.used_fields = _EXPORT_FIELDS | reader.markup_fields
    if omitted_count := submissions_by_task.count([]):
        result_kind = "prediction" if result_key == "predictions" else "submitted annotation"
        parsed.notes.append(
            f"Left out {format_count(omitted_count, 'task')} with no {result_kind}."
        )
    parsed.notes += reader.get_notes()
    return parsed


def _get_task_data(row: Any) -> Any:
    return row["data"] if isinstance(row.get("data"), dict) else row


class _TaskReader:
    """Resolves the text that each task displayed, and the offsets of its regions in that text."""

    def __init__(self, rows: Rows, annotations_by_task: list[Any], source: Source) -> None:
        self._source = source
        self._text_key = source.options.fields.get("text", "text")
        annotations = chain.from_iterable(annotations_by_task)
        # A HyperText region starts at an XPath.
        self._is_html = any(
            "startOffset" in region and isinstance(region.get("start"), str)
            for regions, _ in annotations
            for region in regions
        )
        self._all_have_references = all(
            any(map(is_reference, _get_task_data(row).values())) for row in rows.items
        )
        self._referenced_indices: set[int] = set()
        self._realigned_indices: set[int] = set()
        #: The fields whose HTML became the text.
        self.markup_fields: set[str] = set()

    def read_annotation(
        self, index: int, task_data: Any, regions: list[Any]
    ) -> tuple[Any, list[dict[str, Any]]]:
        """Return the text and the spans of one annotation of the task at `index`."""
        if self._is_html:
            return self._read_html(index, task_data, regions)
        spans = [_build_span(region, label) for region in regions for label in _get_labels(region)]
        text = task_data.get(self._text_key)
        # Fast path: every span has a mention, and it equals the text at its offsets.
        if spans and type(text) is str:
            for entity in spans:
                if text[entity["start"] : entity["end"]] != entity["text"]:
                    break
            else:
                return text, spans
        text = _select_text(task_data, spans, self._source.options.fields)
        if not isinstance(text, str):
            return text, spans
        if self._is_text_reference(text, spans):
            text = self._read_reference(index, text)
        for entity in spans:  # An export can escape a line break in a mention as \n.
            if entity["text"] and "\\n" in entity["text"] and entity["text"] not in text:
                entity["text"] = entity["text"].replace("\\n", "\n")
        may_realign = self._source.options.offsets is None and not _spans_match_text(text, spans)
        if may_realign and align_whitespace(text, spans):
            self._realigned_indices.add(index)
        return text, spans

    def get_notes(self) -> list[str]:
        notes = []
        if self._referenced_indices:
            task_count = format_count(len(self._referenced_indices), "task")
            notes.append(f"Read the text of {task_count} from the local file that each names.")
        if self._realigned_indices:
            task_count = format_count(len(self._realigned_indices), "task")
            notes.append(
                f"Moved the spans of {task_count} onto their own text, because Label Studio "
                "collapsed or trimmed whitespace."
            )
        if self._is_html:
            notes.append("Its tasks are HTML, so each text is the visible text without markup.")
        return notes

    def _is_text_reference(self, text: str, spans: list[dict[str, Any]]) -> bool:
        """Return whether `text` refers to a file, and isn't a document that consists of a URL.

        The mentions of `spans` decide. Without any, it does if every task has a reference.
        """
        if not is_reference(text):
            return False
        if any(entity["text"] for entity in spans):
            return not _spans_match_text(text, spans)
        return self._all_have_references

    def _read_reference(self, index: int, reference: str) -> str:
        self._referenced_indices.add(index)
        source = self._source
        return read_referenced_text(reference, source.path.parent, source.options.encoding)

    def _read_html(
        self, index: int, task_data: Any, regions: list[Any]
    ) -> tuple[str, list[dict[str, Any]]]:
        fields = self._source.options.fields
        if "html" in task_data:
            fields = {"text": "html", **fields}
        markup = _select_text(task_data, [], fields)
        self.markup_fields.update(key for key, value in task_data.items() if value is markup)
        document = HtmlText(self._read_reference(index, markup) if is_reference(markup) else markup)
        spans = []
        for region in regions:
            start, end = document.locate_region(region)
            located_region = region | {"start": start, "end": end, "text": None}
            spans += [_build_span(located_region, label) for label in _get_labels(region)]
        return document.text, spans


def _build_span(region: Any, label: Any) -> dict[str, Any]:
    entity = make_span_dict(region["start"], region["end"], label, region.get("text"))
    if "score" in region:
        entity["score"] = region["score"]
    return entity


def _spans_match_text(text: str, spans: list[dict[str, Any]]) -> bool:
    """Return whether the mention of each span that has one equals `text` at its offsets."""
    return all(
        text[entity["start"] : entity["end"]] == entity["text"]
        for entity in spans
        if entity["text"]
    )


def _select_result_key(rows: Rows, source: Source) -> str:
    """Return the key of the results to read: `annotations` or `predictions`.

    A model's pre-annotations are never gold. If the tasks have a `predictions` key, their
    annotations are read as predictions only with `--fields entities=annotations`.
    """
    requested_key = source.options.fields.get("entities")
    predictions_by_task = [
        row["predictions"]
        for row in rows.items
        if is_label_studio_task(row) and "predictions" in row
    ]
    if source.gold is None or requested_key == "annotations" or not predictions_by_task:
        return "annotations"
    if not any(predictions_by_task):
        raise InputError(
            f"{source.path}:1: no task has predictions, and its annotations may be the gold. "
            "To score an annotator's work against the gold, say so with "
            "`--fields entities=annotations`."
        )
    return "predictions"


def _get_full_annotations(row: Any, result_key: str) -> list[_Annotation]:
    """Return the annotations under `result_key` that weren't cancelled or skipped."""
    raw_annotations = row.get(result_key)
    if not raw_annotations and result_key == "annotations":
        raw_annotations = row.get("completions")  # The key in version 0.x.
    annotations = []
    for annotation in raw_annotations or []:
        if isinstance(annotation, int):
            raise InputError(
                f"its {result_key} are only IDs, as in an ordinary export. Export a snapshot with "
                f"whole {result_key} instead (in the API, serialization_options with only_id "
                "false)."
            )
        if annotation.get("was_cancelled") or annotation.get("skipped"):
            continue
        values = [result.get("value") or {} for result in annotation["result"]]
        if result_key == "predictions":  # The score of a predicted region is beside its value.
            pairs = zip(annotation["result"], values, strict=True)
            values = [{"score": result.get("score"), **value} for result, value in pairs]
        regions = _filter_regions(values)
        author = annotation.get("completed_by", annotation.get("model_version"))
        if isinstance(author, dict):
            annotator_ids = [author.get("email"), author.get("id")]
        else:
            annotator_ids = [author]
        annotations.append((regions, annotator_ids))
    return annotations


def _filter_regions(values: list[Any]) -> list[Any]:
    """Return the `values` that are regions, except comments and choices on a labelled region.

    An unlabelled region with no labelled one at its offsets is kept, as an invalid span.
    """
    regions = [value for value in values if "start" in value or "labels" in value]
    if all(map(contains, regions, repeat("labels"))):
        return regions
    labelled_bounds = {
        (region["start"], region["end"]) for region in regions if get_region_label_key(region)
    }
    return [
        region
        for region in regions
        if get_region_label_key(region) or (region["start"], region["end"]) not in labelled_bounds
    ]


def _get_labels(region: Any) -> list[Any]:
    labels = region.get("labels") or region.get(get_region_label_key(region))
    return labels if labels and isinstance(labels, list) else [labels]


def _get_json_min_annotations(row: Any) -> list[_Annotation]:
    """Return the annotation of a JSON-MIN row in a list, which is empty if it has none."""
    list_values = [value for value in row.values() if isinstance(value, list)]
    regions = [region for value in list_values for region in value if get_region_label_key(region)]
    is_submitted = regions or any(row.get(key) not in (None, "") for key in _SUBMISSION_KEYS)
    return [(regions, [row.get("annotator")])] if is_submitted else []


def _select_text(task_data: Any, spans: list[dict[str, Any]], fields: Mapping[str, str]) -> Any:
    """Return the annotated text. The export doesn't name its field, so the mentions decide."""
    if "text" in fields:
        return get_by_path(task_data, fields["text"])
    texts = {key: value for key, value in task_data.items() if isinstance(value, str)}
    matching_keys = [key for key, text in texts.items() if _spans_match_text(text, spans)]
    if "text" in texts and ("text" in matching_keys or not matching_keys):
        return texts["text"]
    candidate_keys = [key for key in matching_keys or texts if key not in _INTERNAL_KEYS]
    if len(candidate_keys) != 1:
        raise InputError(
            f"it isn't clear which field holds the text ({format_list(candidate_keys)}). "
            "Name it with `--fields text=NAME`."
        )
    return texts[candidate_keys[0]]


def build_task(document: Document, result_key: str) -> dict[str, Any]:
    """Return `document` as a Label Studio task, with its spans under `result_key`.

    `result_key` is `annotations`, or `predictions` for spans that a person has yet to confirm.
    """
    task_data: dict[str, Any] = {"text": document.text, "document_id": document.document_id}
    if document.group is not None:
        task_data["group"] = document.group
    if document.meta:
        task_data["meta"] = dict(document.meta)
    regions = [
        {
            "id": f"span{index}",
            "from_name": "label",
            "to_name": "text",
            "type": "labels",
            "value": {"start": start, "end": end, "text": text, "labels": [label]},
        }
        for index, (start, end, text, label, _) in enumerate(document.entities)
    ]
    annotation: dict[str, Any] = {}
    if result_key == "predictions":
        annotation["model_version"] = MODEL_VERSION
    annotation["result"] = regions
    return {"data": task_data, result_key: [annotation]}
