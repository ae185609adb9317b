"""Annotate texts with an LLM or any other model, and manage the human review of its proposals.

examples:
  python -m ner_demo.teacher --allow-paid              one built-in sentence, one request
  python -m ner_demo.teacher --allow-paid --max-cost 2 --input notes.txt --labels drug disease
  python -m ner_demo.teacher export artifacts/teacher.jsonl
  python -m ner_demo.teacher import artifacts/teacher.jsonl project-1.json --reviewer NAME
  python -m ner_demo.teacher split artifacts/teacher.jsonl
  python -m ner_demo.teacher status artifacts/teacher.jsonl
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .. import cli
from ..cli import flags
from ..data.annotations import SPLITS, read_annotations
from ..data.options import ReadOptions
from ..data.texts import read_texts
from ..inference.loading import open_model
from ..io.output_guard import require_not_an_input
from ..messages.errors import InputError, format_count
from ..rendering.display import mark_spans, render_text
from . import EXAMPLE, annotate, assign_splits, export_tasks, import_tasks, status
from .selection import ORDERS

_DEFAULT_RECORDS_PATH = cli.ARTIFACTS_DIRECTORY / "teacher.jsonl"
_EXAMPLE_LABELS = ("person", "organization", "location")


def build_parser() -> argparse.ArgumentParser:
    """Return this command's argument parser."""
    parser = cli.create_command_parser("teacher", __doc__)
    add_argument = flags.create_flag_adder(parser)
    add_argument(
        "--input", nargs="+", metavar="FILE", help="as extract reads them (default: one sentence)"
    )
    add_argument("--labels", help="needed with --input")
    add_argument("--label-map", help="from the model's labels to yours")
    add_argument("--model", default="llm", metavar="NAME", help="default: llm")
    add_argument(
        "--output",
        type=Path,
        default=_DEFAULT_RECORDS_PATH,
        metavar="FILE",
        help=f"default: {_DEFAULT_RECORDS_PATH}",
    )
    flags.add_text_format_flags(parser)
    flags.add_model_flags(parser)
    flags.add_llm_flags(parser)
    parser.set_defaults(job=_run_annotate)

    subparsers = parser.add_subparsers(title="verbs", metavar="VERB")
    export_parser = cli.add_subcommand(
        subparsers, "export", _run_export, "write tasks for Label Studio", "export a.jsonl"
    )
    import_parser = cli.add_subcommand(
        subparsers,
        "import",
        _run_import,
        "import submitted tasks",
        "import a.jsonl ls.json --reviewer Kim",
    )
    split_parser = cli.add_subcommand(
        subparsers, "split", _run_split, "assign splits by a hash", "split a.jsonl --seed 1"
    )
    status_parser = cli.add_subcommand(
        subparsers, "status", _run_status, "show what is left to do", "status a.jsonl"
    )
    for subparser in (export_parser, import_parser, split_parser, status_parser):
        subparser.add_argument(
            "records",
            nargs="?",
            type=Path,
            default=_DEFAULT_RECORDS_PATH,
            metavar="FILE",
            help=f"default: {_DEFAULT_RECORDS_PATH}",
        )
    _add_export_arguments(export_parser)
    _add_import_arguments(import_parser)
    _add_split_arguments(split_parser)
    return parser


def _add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, dest="tasks", help="default: FILE.tasks.json")
    cli.add_overwrite_flag(parser)
    parser.add_argument(
        "--budget", type=int, metavar="N", help="only the N most informative records"
    )
    parser.add_argument(
        "--order",
        choices=ORDERS,
        default=ORDERS[0],
        help=f"random also measures the teacher (default: {ORDERS[0]})",
    )


def _add_import_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "export", type=Path, metavar="EXPORT", help="Label Studio's full JSON export"
    )
    parser.add_argument("--reviewer", required=True, metavar="NAME", help="who submitted the tasks")
    parser.add_argument(
        "--annotator", metavar="NAME", help="whose answer counts, where several differ"
    )
    add_shared_flag = flags.create_flag_adder(parser)
    add_shared_flag("--offsets")
    add_shared_flag("--encoding")


def _add_split_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shares", nargs=3, type=float, default=(80, 10, 10), metavar="N", help="default: 80 10 10"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default: 0")


def _run_annotate(arguments: cli.Arguments) -> int:
    settings = flags.build_settings(arguments)
    output_path = arguments.output
    if not arguments.input:
        documents = [EXAMPLE]
        settings = replace(settings, llm=replace(settings.llm, retries=0))
    elif arguments.labels:
        require_not_an_input([output_path], arguments.input, include_directory_contents=True)
        documents = list(
            read_texts(*arguments.input, **flags.get_explicit_options(arguments, ReadOptions))
        )
    else:
        raise InputError("--input requires --labels, as in --labels drug disease.")
    with cli.redirect_stdout_to_stderr():
        model = open_model(arguments.model, settings)
        labels = arguments.labels or _EXAMPLE_LABELS
        summary = annotate(documents, labels, model, output_path, label_map=arguments.label_map)
    annotations = read_annotations(output_path) if documents else []
    if not arguments.input:
        example_annotation = next(
            annotation
            for annotation in annotations
            if annotation.document_id == EXAMPLE.document_id
        )
        example = example_annotation.to_document()[0]
        print(render_text([mark_spans(example.text, example.entities)]))
    print(summary)
    if not summary.failed:
        return cli.SUCCESS
    failure = next(annotation for annotation in annotations if annotation.record.get("error"))
    cli.log_info(
        f"{failure.location}: {failure.record['error']} A rerun tries the failed ones again."
    )
    return cli.GATE_FAILED


def _run_export(arguments: cli.Arguments) -> int:
    tasks_path = arguments.tasks or arguments.records.with_suffix(".tasks.json")
    task_count, config_path = export_tasks(
        arguments.records, tasks_path, arguments.budget, arguments.order
    )
    print(
        f"Saved {format_count(task_count, 'task')} in {tasks_path}, and the labelling config in "
        f"{config_path}."
    )
    return cli.SUCCESS


def _run_import(arguments: cli.Arguments) -> int:
    read_options = {
        name: value
        for name in ("annotator", "offsets", "encoding")
        if (value := getattr(arguments, name))
    }
    counts = import_tasks(arguments.records, arguments.export, arguments.reviewer, **read_options)
    print(
        f"Imported {format_count(counts['imported'], 'review')}. Left alone: {counts['kept']:,} "
        f"already reviewed, and {counts['unsubmitted']:,} that nobody submitted."
    )
    return cli.SUCCESS


def _run_split(arguments: cli.Arguments) -> int:
    counts = assign_splits(arguments.records, arguments.shares, arguments.seed)
    description = ", ".join(f"{counts[split]:,} to {split}" for split in SPLITS)
    print(f"Assigned {description}.")
    return cli.SUCCESS


def _run_status(arguments: cli.Arguments) -> int:
    print(status(arguments.records))
    return cli.SUCCESS


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with the arguments `argv`, and return its exit status."""
    return cli.run_command(
        build_parser(), lambda arguments: int(arguments.job(arguments)), argv, is_resumable=True
    )


if __name__ == "__main__":
    sys.exit(main())
