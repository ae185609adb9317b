"""From a teacher and unlabelled text to a small, fast model, as a checked INT8 package.

examples:
  python -m ner_demo.distill --teacher encoder --input texts.txt --test wikigold --download
  python -m ner_demo.distill --teacher gliner --labels drug disease --input notes/ --output drugs

After an interruption, the same command resumes. Exit status 1: the student learned nothing, or its
package failed its check.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from . import cli
from .adapters.settings import Settings
from .cli import flags
from .data import load_dataset
from .data.options import ReadOptions
from .data.texts import read_texts
from .distillation.distilling import DEFAULT_BASE_MODEL, DEFAULT_RECIPE, MAX_F1_DROP, distill
from .training import TrainingConfig


def build_parser() -> argparse.ArgumentParser:
    """Return this command's argument parser."""
    parser = cli.create_command_parser("distill", __doc__)
    add_flag = flags.create_flag_adder(parser)
    add_flag("--teacher", required=True, metavar="NAME", help="any local model")
    add_flag(
        "--input", nargs="+", required=True, metavar="FILE", help="texts, as extract reads them"
    )
    add_flag(
        "--model",
        default=DEFAULT_BASE_MODEL,
        metavar="ENCODER",
        help=f"default: {DEFAULT_BASE_MODEL}",
    )
    add_flag("--test", metavar="DATASET", help="gold to compare teacher and student on")
    add_flag("--output", type=Path, metavar="FOLDER", help="default: artifacts/distilled")
    add_flag("--labels", help="default: those of --test, or else the teacher's own")
    add_flag("--label-map", help="from the teacher's labels to yours")
    add_flag("--threshold", type=float, metavar="T", help="the teacher's")
    add_flag(
        "--copies",
        type=int,
        metavar="N",
        help="variants of each text (default: up to 3)",
    )
    add_flag(
        "--max-f1-drop",
        type=float,
        default=MAX_F1_DROP,
        metavar="D",
        help=f"from INT8 (default: {MAX_F1_DROP})",
    )
    add_flag("--download")
    flags.add_training_config_flags(parser, DEFAULT_RECIPE)
    flags.add_text_format_flags(parser)
    return parser


def _run_distill(arguments: cli.Arguments) -> int:
    config = TrainingConfig(**flags.get_explicit_options(arguments, TrainingConfig))
    download = arguments.download
    with cli.redirect_stdout_to_stderr():
        result = distill(
            arguments.teacher,
            read_texts(*arguments.input, **flags.get_explicit_options(arguments, ReadOptions)),
            arguments.output or cli.ARTIFACTS_DIRECTORY / "distilled",
            arguments.model,
            config,
            test=load_dataset(arguments.test, download=download) if arguments.test else None,
            labels=arguments.labels,
            label_map=arguments.label_map,
            copies=arguments.copies,
            max_f1_drop=arguments.max_f1_drop,
            settings=Settings.from_mapping(flags.get_explicit_options(arguments, Settings)),
        )
    print(result)
    return cli.SUCCESS if result.passed else cli.GATE_FAILED


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, or with `sys.argv`, and return the exit status."""
    return cli.run_command(build_parser(), _run_distill, argv, is_resumable=True)


if __name__ == "__main__":
    sys.exit(main())
