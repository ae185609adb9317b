"""The student's model card and its table of results."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..core.label_source import read_description_source
from ..io.output_guard import OutputKind, save_output
from ..io.serialize import to_json
from ..messages.errors import InputError
from ..messages.progress import log_info
from ..rendering.display import (
    Table,
    escape_markdown,
    format_decimal,
    format_interval_cell,
    format_p_value,
)


def build_results_table(summary: Mapping[str, Any]) -> Table:
    """Tabulate the F1 of the student and its base on the test split and the `retain` dataset."""
    test_result = summary["test"]
    if "base" not in test_result:
        rows = [[f"test: {test_result['dataset']}", _format_f1(test_result["student"])]]
        for label, f1_by_model in test_result["labels"].items():
            rows.append([f"  {label}", format_decimal(f1_by_model["student"])])
        return Table(["strict F1", "student"], rows)
    rows = []
    for name in ("test", "retain"):
        if result := summary.get(name):
            paired_test = result["difference"]
            rows.append(
                [
                    f"{name}: {result['dataset']}",
                    _format_f1(result["base"]),
                    _format_f1(result["student"]),
                    f"{paired_test['difference']:+.4f} "
                    f"{format_interval_cell(*paired_test['interval'])}",
                    format_p_value(paired_test["p"]),
                ]
            )
    for label, f1_by_model in summary.get("retain", {}).get("labels", {}).items():
        base_f1 = f1_by_model["base"]
        student_f1 = f1_by_model["student"]
        change = f"{student_f1 - base_f1:+.4f}"
        rows.append([f"  {label}", format_decimal(base_f1), format_decimal(student_f1), change, ""])
    base_heading = "base (untrained head)" if summary["bare"] else "base"
    return Table(["strict F1", base_heading, "student", "change", "p"], rows)


def _format_f1(result: Mapping[str, Any]) -> str:
    return f"{format_decimal(result['f1'])} {format_interval_cell(*result['interval'])}"


def render_model_card(summary: Mapping[str, Any], manifest: Mapping[str, Any]) -> str:
    """Return the model card as Markdown, from the training `summary` and the data's `manifest`."""
    run = summary["run"]
    best_checkpoint = summary["chosen"]
    label_table = Table(["label", "prompt"], list(manifest["labels"].items()), text_columns=2)
    hash_table = Table(["file", "SHA-256"], list(run["data"].items()), text_columns=2)
    source_lines = [
        f"- {split}: {manifest['rows'][split]:,} rows. {escape_markdown(to_json(info))}"
        for split, info in manifest["sources"].items()
    ]
    if summary.get("head") == "tokens":
        library = "transformers"
        model_type = "token classifier"
        usage = 'It loads with `pipeline("ner", FOLDER, aggregation_strategy="first")`. The'
    else:
        library = "gliner"
        model_type = "GLiNER"
        threshold = best_checkpoint["threshold"]
        usage = f"Ask it for these prompts, at threshold {threshold:g}. That and the"
    training_notes = []
    if train_source := manifest["sources"]["train"].get("labelled"):
        training_notes.append(
            f"Its training data was labelled {escape_markdown(str(train_source))}."
        )
    test_source = read_description_source(manifest["sources"]["test"])
    results_caveats = []
    if test_source is not None and test_source.kind == "model":
        results_caveats.append(
            "The test split has the teacher's labels, so F1 here is agreement with the teacher, "
            "and not accuracy."
        )
    sections = [
        f"---\nlibrary_name: {library}\npipeline_tag: token-classification\n---",
        f"# A {model_type} fine-tuned from {escape_markdown(run['base']['checkpoint'])}",
        f"{usage} checkpoint (step {best_checkpoint['step']:,}) came from development data.",
        *training_notes,
        label_table.to_markdown(),
        "## Results",
        "The whole test split, scored once, with 95% intervals. A base is compared by a "
        "paired permutation test, and a GLiNER base runs at threshold 0.5.",
        *results_caveats,
        build_results_table(summary).to_markdown(),
        "## Training",
        f"Base: {escape_markdown(to_json(run['base']))}",
        f"Recipe: {escape_markdown(to_json(run['recipe']))}",
        "## Data",
        "\n".join(source_lines),
        f"Spans and texts left out by the converter: {len(manifest['left_out']):,}.",
        hash_table.to_markdown(),
        "The `evaluation` folder holds the test texts. Remove it before you publish this model.",
    ]
    return "\n\n".join(sections) + "\n"


def save_card(directory: Path, content: str) -> None:
    """Write a student's README.md, unless it has been edited since the last run wrote it."""
    path = directory / "README.md"
    try:
        save_output(path, OutputKind("model-card"), content)
    except InputError:
        log_info(
            f"{path} was kept, since it may have been edited. Delete it to get a new model card."
        )
