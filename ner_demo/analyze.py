"""Explain scores from saved predictions: kinds of mistakes, thresholds, and likely gold errors.

examples:
  python -m ner_demo.analyze artifacts/run.pred.jsonl
  python -m ner_demo.analyze old.pred.jsonl new.pred.jsonl --train wnut17:train --output why.json
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from . import cli
from .cli import flags
from .io.output_guard import require_not_an_input
from .runs.evaluation.explanation import explain
from .runs.storage.record_log import get_result_path


def build_parser() -> argparse.ArgumentParser:
    """Return this command's argument parser."""
    parser = cli.create_command_parser("analyze", __doc__)
    add_flag = flags.create_flag_adder(parser)
    add_flag("runs", nargs="+", type=Path, metavar="X.pred.jsonl", help="from evaluate or bench")
    add_flag("--systems", nargs="+", metavar="NAME", help="only these; the first is the reference")
    add_flag("--train", metavar="DATASET", help="also give recall on seen and unseen mentions")
    add_flag("--download", help="fetch --train from the catalog")
    add_flag(
        "--by",
        nargs="+",
        action=flags.NamesAction,
        metavar="FIELD",
        help="where to look for weak slices",
    )
    add_flag("--top", type=int, default=10, metavar="N", help="examples in each list (default: 10)")
    add_flag(
        "--output", type=Path, metavar="FILE", help="also write all of it, curves too, as JSON"
    )
    flags.add_dataset_format_flags(parser)
    cli.add_overwrite_flag(parser)
    return parser


def _run_analyze(arguments: cli.Arguments) -> int:
    output_path = arguments.output
    input_paths = [*arguments.runs, *map(get_result_path, arguments.runs), arguments.train]
    require_not_an_input([output_path] if output_path else [], input_paths)
    train_dataset = (
        flags.load_dataset_from_flags(arguments, arguments.train) if arguments.train else None
    )
    explanation = explain(
        arguments.runs,
        arguments.systems,
        train=train_dataset,
        by=arguments.by,
        top=arguments.top,
        output=output_path,
    )
    print(explanation)
    return cli.SUCCESS


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, or with `sys.argv`, and return the exit status."""
    return cli.run_command(build_parser(), _run_analyze, argv)


if __name__ == "__main__":
    sys.exit(main())
