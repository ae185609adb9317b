"""Annotation of a corpus into a file that a reviewer may edit concurrently."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ..core.dataset import Document
from ..core.label_source import LABEL_SOURCE_FIELD
from ..core.prediction import Prediction, count_unused_labels
from ..data import annotations
from ..data.annotations import Annotation, AnnotationFields
from ..inference.labels import LabelRequest
from ..inference.model import Model
from ..inference.store import Store
from ..inference.unused_labels import (
    UnusedLabels,
    describe_unused_labels,
    find_unsearched_labels,
    merge_unused_labels,
)
from ..io.log import lock_output
from ..io.output_guard import get_ledger_path, require_writable
from ..io.serialize import compute_text_sha256, to_json
from ..io.text import StrPath
from ..messages.errors import InputError, format_list, quote_value, raise_first_problem
from ..messages.progress import ProgressLogger
from ..rendering.display import Renderable, Table
from ..scoring.task import find_duplicates

#: The built-in document that the `teacher` command annotates if it has no `--input`.
EXAMPLE = Document(
    "nvidia-arm-2020",
    "In September 2020, NVIDIA proposed to buy Arm, which is based in Cambridge, from SoftBank.",
)
_MIN_SAVE_INTERVAL_SECONDS = 2
#: The interval is at least this multiple of the last save's duration, so that saving a large file
#: takes a small fraction of the run time.
_SAVE_INTERVAL_FACTOR = 20


@dataclass(frozen=True, repr=False)
class AnnotationSummary(Renderable):
    """The result of `annotate`.

    Attributes:
        output: The path of the annotation file.
        annotated: The number of documents that this run annotated.
        failed: The number of documents on which the model failed in this run.
        kept: The number of input documents whose existing record was left unchanged.
        other_teachers: For each other model, how many of the `kept` records it proposed.
        unused_labels: The model's labels that match no requested label, with the number of their
            spans in the new records.
    """

    output: str
    annotated: int
    failed: int
    kept: int
    other_teachers: dict[str, int]
    unused_labels: UnusedLabels = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as a JSON-serializable dictionary."""
        return asdict(self)

    def build_blocks(self) -> list[str | Table]:
        """Return the paragraphs to display."""
        blocks: list[str | Table] = []
        if unused_note := describe_unused_labels(self.unused_labels):
            blocks.append(unused_note)
        blocks.append(
            f"{self.output}: {self.annotated:,} annotated, {self.failed:,} failed, {self.kept:,} "
            "kept from before. These are a model's labels: review them first."
        )
        for teacher_name, record_count in self.other_teachers.items():
            blocks.append(
                f"{record_count:,} of the kept records came from {teacher_name}, which differs "
                "from this model. To replace them, annotate into a new file."
            )
        return blocks


def annotate(
    documents: Iterable[Document],
    labels: Sequence[str],
    model: Model,
    output: StrPath,
    *,
    label_map: Mapping[str, str] | None = None,
) -> AnnotationSummary:
    """Annotate each document that has no record in `output`, or only an unedited failed record.

    Every other record stays unchanged, whichever model proposed it, since a reviewer may have
    edited it.

    Args:
        documents: The texts to annotate. Each needs a unique `document_id`.
        labels: The labels to request.
        model: The teacher, as returned by `load_model`.
        output: The annotation file, in JSON Lines. It is created or extended.
        label_map: A mapping from the model's labels to `labels`, for those without a built-in
            alias.

    Returns:
        The numbers of annotated, failed and unchanged records. A failure on one document is
        stored in its record, and isn't raised.

    Raises:
        InputError: If a document ID is repeated, `label_map` has a target outside `labels`,
            `output` isn't an annotation file, or an existing record has a different text or
            different labels.
    """
    output = Path(output)
    require_writable(output, annotations.ANNOTATION_OUTPUT_KIND)
    documents = list(documents)
    request = LabelRequest.from_labels(labels, label_map)
    _validate_label_map(request)
    duplicate_ids = find_duplicates(document.document_id for document in documents)
    raise_first_problem(
        [
            f"The input has document ID {quote_value(name)} more than once. Give each document its "
            "own."
            for name in duplicate_ids
        ]
    )
    model = model.exclude_examples(documents)
    with lock_output(output):
        existing_annotations = _read_existing_annotations(output)
        pending_documents = [
            document
            for document in documents
            if _is_pending(document, list(request.prompts), existing_annotations)
        ]
        with ProgressLogger(model.name, len(pending_documents)) as progress:
            index_by_id = {document.document_id: index for index, document in enumerate(documents)}
            store = _AnnotationStore(
                ledger=get_ledger_path(output),
                progress=progress,
                path=output,
                index_by_id=index_by_id,
                create_record=partial(_create_record, request=request, model=model),
            )
            status_counts: Counter[str] = Counter()
            unused_counts: Counter[str] = Counter()
            try:
                for prediction in model.pipe(pending_documents, request, store=store):
                    status_counts[prediction.status] += 1
                    if prediction.unused_labels:
                        unused_counts.update(count_unused_labels([prediction]))
            finally:
                store.save_records()
    unchanged_ids = index_by_id.keys() - {document.document_id for document in pending_documents}
    other_teacher_counts: Counter[str] = Counter()
    for document_id in unchanged_ids:
        provenance = existing_annotations[document_id].record.get("provenance") or {}
        if _is_another_model(provenance, model):
            other_teacher_counts[str(provenance["teacher"])] += 1
    unsearched_labels = find_unsearched_labels(model.adapter, request)
    return AnnotationSummary(
        output=str(output),
        annotated=status_counts["ok"],
        failed=status_counts["error"],
        kept=len(unchanged_ids),
        other_teachers=dict(other_teacher_counts),
        unused_labels=merge_unused_labels(unsearched_labels, unused_counts),
    )


def _validate_label_map(request: LabelRequest) -> None:
    for model_label, label in request.label_map.items():
        if label not in request.prompts:
            raise InputError(
                f"`--label-map` maps {quote_value(model_label)} to {quote_value(label)}, which "
                f"isn't one of `--labels`: {format_list(request.prompts, 40)}. Give the model's "
                "label first."
            )


def _is_another_model(provenance: Mapping[str, Any], model: Model) -> bool:
    stored_identity = provenance.get("identity")
    if not isinstance(stored_identity, dict) or "teacher" not in provenance:
        return False
    current_identity = json.loads(to_json(model.adapter.identity))
    if provenance["teacher"] != model.name:
        return True
    return any(current_identity.get(key) != value for key, value in stored_identity.items())


@dataclass(kw_only=True)
class _AnnotationStore(Store):
    """A store that buffers new records, and merges them into `path` every few seconds."""

    path: Path
    #: The index of each document in the input, which determines the order of the records.
    index_by_id: dict[str, int]
    create_record: Callable[[Prediction], AnnotationFields]
    unsaved_records: list[AnnotationFields] = field(default_factory=list)
    next_save_time: float = field(
        default_factory=lambda: time.monotonic() + _MIN_SAVE_INTERVAL_SECONDS
    )

    def add_records(self, predictions: Sequence[Prediction]) -> None:
        self.unsaved_records += map(self.create_record, predictions)
        super().add_records(predictions)
        start_time = time.monotonic()
        if start_time > self.next_save_time:
            self.save_records()
            save_seconds = time.monotonic() - start_time
            interval = max(_MIN_SAVE_INTERVAL_SECONDS, _SAVE_INTERVAL_FACTOR * save_seconds)
            self.next_save_time = time.monotonic() + interval

    def save_records(self) -> None:
        """Merge the buffered records into `path`, rereading it to preserve concurrent edits."""
        if not self.unsaved_records:
            return
        records = {
            document_id: annotation.record
            for document_id, annotation in _read_existing_annotations(self.path).items()
        }
        for record in self.unsaved_records:
            document_id = record["document_id"]
            old_record = records.get(document_id, {})
            if not old_record or _is_unedited_failure(old_record):
                records[document_id] = old_record | record | {"split": old_record.get("split")}
        sorted_ids = sorted(records, key=lambda document_id: self.index_by_id.get(document_id, -1))
        sorted_records = (records[document_id] for document_id in sorted_ids)
        annotations.write_annotations(self.path, sorted_records)
        self.unsaved_records.clear()


def _read_existing_annotations(path: Path) -> dict[str, Annotation]:
    """Return the annotations in `path` by document ID, or {} if the file is missing or empty."""
    if not path.exists() or not path.stat().st_size:
        return {}
    return annotations.index_annotations_by_id(annotations.read_annotations(path))


def _is_pending(
    document: Document, labels: list[str], existing_annotations: dict[str, Annotation]
) -> bool:
    """Return whether `document` needs annotating. Raise if its record has other text or labels."""
    annotation = existing_annotations.get(document.document_id)
    if annotation is None:
        return True
    record = annotation.record
    remedy = "Choose another `--output`."
    if record.get("source_sha256") != compute_text_sha256(document.text):
        raise InputError(
            f"{annotation.location}: document {quote_value(annotation.document_id)} was annotated "
            f"with another text than the input has now. {remedy}"
        )
    if set(record["labels"]) != set(labels):
        raise InputError(
            f"{annotation.location}: it was annotated for {format_list(record['labels'])}. {remedy}"
        )
    return _is_unedited_failure(record)


def _is_unedited_failure(record: AnnotationFields) -> bool:
    is_edited = any(record.get(key) for key in ("reviewed", "reviewer", "entities"))
    return record.get("status") == "error" and not is_edited


def _create_record(prediction: Prediction, request: LabelRequest, model: Model) -> AnnotationFields:
    entities = [span.to_dict() for span in prediction.entities]
    rejected = [
        {**span, "reason": "label"} if span["reason"] == "malformed" else span
        for span in prediction.rejected
    ]
    if any(call.get("finish_reason", "stop") != "stop" for call in prediction.calls):
        rejected.append({"reason": "unfinished generation", "message": prediction.error})
    # A label source in the input's `meta` describes labels that this record doesn't have.
    input_meta = prediction.meta or {}
    meta = {key: value for key, value in input_meta.items() if key != LABEL_SOURCE_FIELD}
    # The fields that a reviewer edits come first on the line.
    return {
        "document_id": prediction.document_id,
        "reviewed": False,
        "reviewer": None,
        "split": None,
        "status": prediction.status,
        "text": prediction.text,
        "entities": entities,
        "rejected": rejected,
        "error": prediction.error,
        "labels": list(request.prompts),
        **({"meta": meta} if meta else {}),
        "source_sha256": compute_text_sha256(prediction.text or ""),
        "format": annotations.FORMAT,
        "version": annotations.VERSION,
        "provenance": {
            "teacher": model.name,
            "identity": model.adapter.identity,
            "usage": prediction.usage,
            **({"label_map": dict(request.label_map)} if request.label_map else {}),
            "proposed": {"status": prediction.status, "entities": entities, "rejected": rejected},
        },
    }
