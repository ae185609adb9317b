"""Export of records as Label Studio tasks, and import of the submitted reviews."""

from collections import Counter
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

from ..data import annotations, load_dataset
from ..data.annotations import Annotation
from ..data.formats.rows import label_studio
from ..io.log import lock_output
from ..io.output_guard import OutputKind, require_writable, save_output
from ..io.rows import read_json_rows
from ..io.serialize import compute_text_sha256, to_json
from ..io.text import StrPath
from ..messages.errors import (
    InputError,
    format_list,
    quote_value,
    raise_first_problem,
    require_choice,
)
from .sampling import RANDOM
from .selection import ORDERS, select_for_review
from .splits import fill_splits

_TASKS_OUTPUT = OutputKind("tasks")
_CONFIG_OUTPUT = OutputKind("labelling-config")
_CONFIG_TEMPLATE = """<View>
  <Labels name="label" toName="text">
{labels}
  </Labels>
  <View style="white-space: pre-wrap"><Text name="text" value="$text"/></View>
  <Text name="rejected" value="$rejected"/>
</View>
"""


def export_tasks(
    path: StrPath, tasks: StrPath, budget: int | None = None, order: str = ORDERS[0]
) -> tuple[int, Path]:
    """Write the unreviewed records as pre-annotated Label Studio tasks, with a labelling config.

    With a `budget` or in random `order`, each selected record in `path` gets a `sampling` field
    that states how it was selected.

    Args:
        path: The annotation file.
        tasks: The JSON file to write. The config has the same path, with the suffix `.xml`.
        budget: The maximum number of tasks. If it is set, every record without a split is first
            assigned one.
        order: `uncertain` selects training records by the teacher's uncertainty, and the others
            at random. `random` draws all records at random.

    Returns:
        The number of tasks, and the path of the labelling config.

    Raises:
        InputError: If `budget` or `order` is invalid, `path` is invalid or has no unreviewed
            record, or an output would overwrite an unrelated file.
    """
    require_choice("order", order, ORDERS)
    if budget is not None and budget < 1:
        raise InputError("`--budget` must be at least 1.")
    tasks_path = Path(tasks)
    config_path = tasks_path.with_suffix(".xml")
    if config_path == tasks_path:
        raise InputError(f"{tasks} is where the labelling config goes. End the name in .json.")
    require_writable(tasks_path, _TASKS_OUTPUT, [path])
    require_writable(config_path, _CONFIG_OUTPUT, [path])
    selection = _select_records(Path(path), budget, order)
    task_rows = [_create_task(annotation) for annotation in selection]
    labels = dict.fromkeys(
        label for annotation in selection for label in annotation.record["labels"]
    )
    label_elements = "\n".join(f"    <Label value={quoteattr(label)}/>" for label in labels)
    save_output(tasks_path, _TASKS_OUTPUT, to_json(task_rows, indent=2) + "\n")
    save_output(config_path, _CONFIG_OUTPUT, _CONFIG_TEMPLATE.format(labels=label_elements))
    return len(task_rows), config_path


def _create_task(annotation: Annotation) -> dict[str, Any]:
    """Return the task for `annotation`, with a note that lists its error and rejected spans."""
    task = label_studio.build_task(annotation.to_document()[0], "predictions")
    rejections = annotation.record.get("rejected") or ()
    messages = [annotation.record.get("error")]
    messages += [rejection.get("message") for rejection in rejections]
    note = " ".join(dict.fromkeys(filter(None, messages)))
    task["data"]["rejected"] = f"Not taken from the teacher: {note}" if note else " "
    return task


def _select_records(path: Path, budget: int | None, order: str) -> list[Annotation]:
    if budget is None and order != RANDOM:
        return [annotation for annotation in _read_pool(path) if not annotation.is_marked_reviewed]
    with lock_output(path):
        pool = _read_pool(path)
        records = [annotation.record for annotation in pool]
        if budget is not None:
            fill_splits(records)
        selection = select_for_review(pool, budget or len(pool), order)
        annotations.write_annotations(path, records)
    return selection


def _read_pool(path: Path) -> list[Annotation]:
    pool = list(annotations.index_annotations_by_id(annotations.read_annotations(path)).values())
    if all(annotation.is_marked_reviewed for annotation in pool):
        raise InputError(f"Every record in {path} is reviewed, so there is nothing to export.")
    return pool


def import_tasks(path: StrPath, export: StrPath, reviewer: str, **options: Any) -> Counter[str]:
    """Copy the spans of the submitted tasks into their records, and mark those as reviewed.

    A record that is already reviewed stays unchanged.

    Args:
        path: The annotation file to update.
        export: Label Studio's full JSON export.
        reviewer: The name of the person who submitted the tasks.
        **options: Fields of `ReadOptions` for reading `export`, such as `annotator`, `offsets`
            and `encoding`.

    Returns:
        The number of tasks that were `imported`, `kept` (already reviewed) and `unsubmitted`.

    Raises:
        InputError: If `reviewer` is blank, `export` isn't a full JSON export, or a task matches
            no record or uses a label that its record doesn't list. Nothing is imported then.
    """
    if not reviewer.strip():
        raise InputError("`--reviewer` needs the name of the person who reviewed these tasks.")
    path = Path(path)
    export = Path(export)
    task_count = _validate_full_export(export, options.get("encoding", "utf-8"))
    submitted_documents = load_dataset(export, format="label-studio", **options)
    counts = Counter(unsubmitted=task_count - len(submitted_documents))
    problems = []
    with lock_output(path):
        annotations_by_id = annotations.index_annotations_by_id(annotations.read_annotations(path))
        for document in submitted_documents:
            location = f"{export}, document {quote_value(document.document_id)}"
            annotation = annotations_by_id.get(document.document_id)
            record = None if annotation is None else annotation.record
            if record is None or record.get("source_sha256") != compute_text_sha256(document.text):
                problems.append(f"{location}: {path} has no record with this ID and this text.")
                continue
            unknown_labels = {span.label for span in document.entities} - set(record["labels"])
            if unknown_labels:
                problems.append(
                    f"{location}: {format_list(sorted(unknown_labels))} isn't among its labels."
                )
            elif record.get("reviewed") is True:
                counts["kept"] += 1
            else:
                record |= {
                    "reviewed": True,
                    "reviewer": reviewer,
                    "status": "ok",
                    "error": None,
                    "entities": [span.to_dict() for span in document.entities],
                    "rejected": [],
                }
                counts["imported"] += 1
        raise_first_problem([f"{problem} Nothing was imported." for problem in problems])
        records = (annotation.record for annotation in annotations_by_id.values())
        annotations.write_annotations(path, records)
    return counts


def _validate_full_export(path: Path, encoding: str) -> int:
    """Check that `path` is a full JSON export and not JSON-MIN, and return its number of tasks."""
    rows = read_json_rows(path, encoding)
    for index, row in enumerate(rows.items):
        if not (isinstance(row, dict) and isinstance(row.get("data"), dict)):
            raise InputError(
                f"{rows.locate(index)}: this isn't Label Studio's full JSON. JSON-MIN can't tell a "
                "skipped task from one with no entities: export again, and choose JSON."
            )
    return len(rows.items)
