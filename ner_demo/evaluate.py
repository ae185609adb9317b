"""Score saved predictions and models on a dataset, and say which differences are real.

examples:
  python -m ner_demo.evaluate
  python -m ner_demo.evaluate --dataset test.conll --predictions old.conll new.jsonl
  python -m ner_demo.evaluate --dataset test.conll --runs A='a-*.conll' B='b-*.conll' --by length
  python -m ner_demo.evaluate --dataset test.conll --models encoder --download --batch-size auto

exit status: 0 on success, 1 if coverage is below 100% or --baseline finds a drop, 2 for bad input.
"""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import cli
from .adapters.settings import AnswerSettings
from .cli import flags
from .core.dataset import Dataset
from .core.signature import compute_json_digest
from .data import SAMPLE
from .data.formats import FORMATS
from .io.output_guard import get_ledger_path, require_not_an_input
from .io.tables import check_table_paths, save_tables
from .messages.errors import InputError, quote_value
from .messages.progress import log_info
from .runs import Execution, Saved, SavedRuns, Scoring, evaluate
from .runs.evaluation.gate import DEFAULT_MAX_DROP
from .runs.evaluation.saved_outputs import list_prediction_files
from .runs.storage.record_log import get_log_path
from .scoring.counts import SCHEMES
from .scoring.task import INVALID_SPAN_POLICIES

_PERTURBATIONS = ("lower", "upper", "typos", "swap", "punctuation")


class _SystemsAction(argparse.Action):
    """Collects prediction files and model names in one list, in command-line order."""

    def __call__(self, parser: Any, arguments: Any, names: Any, flag: str | None = None) -> None:
        systems = [Path(name) if flag == "--predictions" else name for name in names]
        arguments.systems = [*arguments.systems, *systems]


class _RunsAction(argparse.Action):
    """Parses NAME=PATTERN and the paths after it, which a shell's glob expansion may have added."""

    def __call__(self, parser: Any, arguments: Any, values: Any, flag: str | None = None) -> None:
        groups: list[tuple[str, list[str]]] = []
        for value in values:
            name, separator, pattern = value.partition("=")
            if separator and name and not Path(value).exists():
                groups.append((name, [pattern]))
            elif groups:
                groups[-1][1].append(value)
            else:
                parser.error(
                    f"--runs takes NAME=PATTERN, as in A='a-*.conll', not {quote_value(value)}"
                )
        arguments.systems = [*arguments.systems, *groups]


def build_parser() -> argparse.ArgumentParser:
    """Return this command's argument parser."""
    parser = cli.create_command_parser("evaluate", __doc__)
    add_flag = parser.add_argument
    system_options: dict[str, Any] = {
        "nargs": "+",
        "action": _SystemsAction,
        "dest": "systems",
        "default": [],
    }
    add_flag(
        "--dataset", metavar="FILE", help="the gold: a file or a catalog name (default: a sample)"
    )
    add_flag("--predictions", metavar="FILE", help="saved output from any system", **system_options)
    add_flag("--models", metavar="NAME", help="models to run (default: rules)", **system_options)
    add_flag(
        "--runs",
        metavar="NAME=GLOB",
        help="the runs of one system, such as its seeds",
        nargs="+",
        action=_RunsAction,
        dest="systems",
    )
    add_flag(
        "--output", type=Path, metavar="X.json", help="also writes X.pred.jsonl; X.html adds a page"
    )
    add_flag(
        "--examples-on-page", action="store_true", help="put your own or PII texts on that page"
    )
    flags.create_flag_adder(parser)("--table")

    group = parser.add_argument_group("scoring (docs/protocol.md)")
    add_flag = group.add_argument
    flags.add_label_flags(group)
    add_flag(
        "--metric", metavar="NAME", help="f1 (default), recall, macro-f1, PER:recall and so on"
    )
    add_flag("--scheme", choices=SCHEMES, help="how spans are matched (default: strict)")
    add_flag(
        "--by",
        nargs="+",
        action=flags.NamesAction,
        default=[],
        metavar="FIELD",
        help="also by a field of meta, or length, case, depth or seen",
    )
    add_flag("--train", metavar="DATASET", help="the training split, for --by seen")
    add_flag(
        "--perturb",
        nargs="*",
        choices=_PERTURBATIONS,
        metavar="KIND",
        help=f"also run on variants (default: all of {', '.join(_PERTURBATIONS)})",
    )
    add_flag("--invalid-spans", choices=INVALID_SPAN_POLICIES, help="fp: they don't lower coverage")
    flags.add_selection_flags(group)
    add_flag(
        "--thresholds-from",
        type=Path,
        metavar="DEV.pred.jsonl",
        help="freeze thresholds on this run",
    )
    add_flag("--per-label", action="store_true", help="with --thresholds-from: one for each label")
    add_flag("--baseline", type=Path, metavar="OLD.json", help="exit with 1 on a drop against this")
    add_flag(
        "--max-drop",
        type=float,
        metavar="D",
        help=f"fails whatever its p (default: {DEFAULT_MAX_DROP})",
    )

    group = flags.add_model_flags(parser)
    flags.add_execution_flags(group)
    group.add_argument("--fresh", action="store_true", help="don't resume an unfinished run")
    flags.create_flag_adder(group)("--resume")
    flags.add_llm_flags(parser, include_seed=False)

    flags.add_dataset_format_flags(parser)
    description = "--format, --tag-column, --fields and --bad-spans are for the gold alone"
    add_flag = parser.add_argument_group("reading predictions", description).add_argument
    add_flag(
        "--subset", action="store_true", help="the gold is a part of what the predictions cover"
    )
    add_flag("--prediction-format", choices=FORMATS, metavar="NAME", help="as --format")
    add_flag(
        "--prediction-column", type=flags.parse_column_numbers, metavar="N", help="as --tag-column"
    )
    add_flag(
        "--prediction-fields",
        nargs="+",
        action=flags.PairsAction,
        metavar="FIELD=PATH",
        help="as --fields",
    )
    add_flag("--prediction-offsets", metavar="KIND", help="if they differ from --offsets")
    add_flag("--prediction-encoding", metavar="NAME", help="if it differs from --encoding")
    cli.add_overwrite_flag(parser)
    return parser


def _run_evaluate(arguments: cli.Arguments) -> int:
    if arguments.format == "conlleval" and arguments.dataset and not arguments.systems:
        # A conlleval file holds both the gold and the predictions.
        arguments.systems = [Path(arguments.dataset)]
        arguments.dataset = None
    if arguments.max_drop is not None and not arguments.baseline:
        raise InputError("--max-drop needs --baseline OLD.json.")
    systems = [
        _resolve_system(specification, _get_prediction_options(arguments))
        for specification in arguments.systems or ["rules"]
    ]
    prediction_paths = list_prediction_files(systems)
    input_paths = [*prediction_paths, arguments.dataset, arguments.train]
    check_table_paths(arguments.table, input_paths)
    dataset = _load_gold(arguments, prediction_paths)

    output_path = arguments.output
    page_path = None
    ledger = None
    if output_path and output_path.suffix.lower() in (".html", ".htm"):
        from .report import check_board_path  # Imported late: start-up time matters.

        page_path = output_path
        output_path = output_path.with_suffix(".json")
        check_board_path(page_path, input_paths)
    if output_path:
        require_not_an_input(
            [output_path, get_log_path(output_path)], [arguments.dataset, arguments.train]
        )
    elif not all(isinstance(system, Saved | SavedRuns) for system in systems):
        # A model's predictions are always saved, so they need a default output path.
        name = re.sub(r"[^\w.-]+", "-", dataset.name if dataset else "saved")[:60]
        setup_hash = _compute_setup_hash(arguments, dataset)
        output_path = cli.ARTIFACTS_DIRECTORY / "evaluate" / f"{name}-{setup_hash}.json"
        # The dataset has a single ledger, so that a larger --limit pays only for the new texts.
        ledger = get_ledger_path(output_path.with_name(name))

    with cli.redirect_stdout_to_stderr():
        evaluation = evaluate(
            dataset,
            systems,
            scoring=Scoring(
                **flags.get_explicit_options(arguments, Scoring),
                frozen=_load_dev_thresholds(arguments),
            ),
            settings=flags.build_settings(arguments),
            execution=Execution(**flags.get_explicit_options(arguments, Execution)),
            output=output_path,
            reuse="none" if arguments.fresh else "unfinished",
            resume=arguments.resume,
            ledger=ledger,
            baseline=arguments.baseline,
            max_drop=DEFAULT_MAX_DROP if arguments.max_drop is None else arguments.max_drop,
            by=arguments.by,
            train=flags.load_dataset_from_flags(arguments, arguments.train)
            if arguments.train
            else None,
            perturb=_PERTURBATIONS if arguments.perturb == [] else arguments.perturb or (),
        )
    print(evaluation, flush=True)

    for table_path in arguments.table:
        save_tables(evaluation, table_path)
        log_info(f"Saved {table_path}")
    if page_path and evaluation.saved:
        from .report import load_board, save_board  # Imported late: start-up time matters.

        save_board(
            load_board([output_path], evaluation.comparison.scheme),
            page_path,
            examples=arguments.examples_on_page,
            title=evaluation.dataset.name,
        )
        log_info(f"Saved {page_path}")
    if page_path and not arguments.examples_on_page and "catalog" not in evaluation.dataset.info:
        log_info("Your texts aren't on that page. To browse its mistakes, add --examples-on-page.")
    if evaluation.saved:
        log_info(f"Saved {evaluation.saved} and {get_log_path(evaluation.saved).name}")
    elif output_path:
        log_info(f"No model loaded, so {output_path} still holds the earlier result.")
    return cli.SUCCESS if evaluation.passed else cli.GATE_FAILED


def _resolve_system(specification: Any, read_options: dict[str, Any]) -> Any:
    """Convert a prediction path, a model name or a (name, patterns) pair to a system."""
    if isinstance(specification, Path):
        return Saved(specification, read_options)
    if not isinstance(specification, tuple):
        return specification
    from .runs.plan_file import find_local_paths  # Imported late: start-up time matters.

    name, patterns = specification
    for pattern in patterns:
        if not find_local_paths(pattern):
            raise InputError(
                f"--runs {name}: no file matches {quote_value(pattern)}. Check the pattern."
            )
    paths = dict.fromkeys(path for pattern in patterns for path in find_local_paths(pattern))
    return SavedRuns(name, [Saved(path, read_options) for path in paths])


def _compute_setup_hash(arguments: cli.Arguments, dataset: Dataset | None) -> str:
    """Return the hash in the default output's file name.

    It ignores cost limits and permissions, so a rerun that changes only those resumes.
    """
    options = flags.get_explicit_options(arguments, Scoring) | flags.get_explicit_options(
        arguments, AnswerSettings
    )
    other_arguments = [*arguments.systems, arguments.thresholds_from, arguments.per_label]
    return compute_json_digest(
        [dataset and dataset.info, options, list(map(str, other_arguments))]
    )[:8]


def _load_dev_thresholds(arguments: cli.Arguments) -> Any:
    """Return the thresholds for `--thresholds-from`, or None without that flag."""
    if arguments.thresholds_from is None:
        if arguments.per_label:
            raise InputError("--per-label needs --thresholds-from DEV.pred.jsonl.")
        return None
    if arguments.threshold is not None:
        raise InputError("Give --threshold or --thresholds-from, not both.")
    from .runs.evaluation.dev_thresholds import DevThresholds

    return DevThresholds(arguments.thresholds_from, arguments.per_label)


def _load_gold(arguments: cli.Arguments, prediction_paths: list[Path]) -> Dataset | None:
    """Load the gold, or return None if it comes from the saved runs in `prediction_paths`."""
    if arguments.dataset or not prediction_paths:
        return flags.load_dataset_from_flags(arguments, arguments.dataset or SAMPLE)
    if arguments.format == "conlleval":
        return flags.load_dataset_from_flags(arguments, prediction_paths[0])
    return None


def _get_prediction_options(arguments: cli.Arguments) -> dict[str, Any]:
    """Return the read options in `arguments` that apply to prediction files."""
    shared_names = ("repair", "class_names", "discontinuous", "annotator", "label_set")
    options = {name: getattr(arguments, name) for name in shared_names}
    is_combined_file = arguments.format == "conlleval" and not arguments.dataset
    options["format"] = arguments.prediction_format or ("conlleval" if is_combined_file else None)
    options["tag_column"] = arguments.prediction_column
    options["offsets"] = arguments.prediction_offsets or arguments.offsets
    options["encoding"] = arguments.prediction_encoding or arguments.encoding
    options["fields"] = arguments.prediction_fields
    options["subset"] = arguments.subset or None
    return {name: value for name, value in options.items() if value is not None}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, or with `sys.argv`, and return the exit status."""
    return cli.run_command(build_parser(), _run_evaluate, argv, is_resumable=True)


if __name__ == "__main__":
    sys.exit(main())
