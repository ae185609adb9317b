r"""Train a GLiNER or a token classifier, choose it on development data, and test it once.

examples:
  python -m ner_demo.finetune artifacts/reviewed.jsonl --model gliner --output artifacts/student
  python -m ner_demo.finetune --train a.conll --development b.conll --test c.conll \
      --model sentence-transformers/all-MiniLM-L6-v2 --head tokens --seeds 3

After an interruption, the same command resumes. Exit status 1: the student learned nothing.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from . import cli
from .cli import flags
from .core.gold_policy import select_gold
from .data import load_dataset
from .messages.errors import InputError
from .training import Student, Students, TrainingConfig, finetune, finetune_seeds
from .training.__main__ import convert_from_arguments
from .training.conversion import read_manifest


def build_parser() -> argparse.ArgumentParser:
    """Return this command's argument parser."""
    parser = cli.create_command_parser("finetune", __doc__)
    add_flag = flags.create_flag_adder(parser)
    add_flag(
        "data", nargs="?", type=Path, help="reviewed records, or a folder from ner_demo.training"
    )
    add_flag("--model", default="gliner", metavar="BASE", help="a GLiNER (default) or an encoder")
    add_flag("--output", type=Path, metavar="FOLDER", help="default: artifacts/student")
    add_flag("--retain", metavar="DATASET", help="also show what the student forgot on this")
    add_flag("--seeds", type=int, metavar="N", help="train N students, which differ in their seed")
    add_flag("--download")
    flags.add_training_data_flags(parser)
    flags.add_training_config_flags(parser, TrainingConfig())
    return parser


def _run_finetune(arguments: cli.Arguments) -> int:
    config = TrainingConfig(**flags.get_explicit_options(arguments, TrainingConfig))
    download = arguments.download
    retain_dataset = None
    if arguments.retain:
        retain_dataset = select_gold(load_dataset(arguments.retain, download=download), log=True)
    output_directory = arguments.output or cli.ARTIFACTS_DIRECTORY / "student"
    with cli.redirect_stdout_to_stderr():
        data_directory = _prepare_training_data(arguments, output_directory)
        training_arguments = (data_directory, arguments.model, output_directory, config)
        result: Student | Students
        if arguments.seeds is None:
            result = finetune(*training_arguments, retain=retain_dataset, download=download)
        else:
            result = finetune_seeds(
                *training_arguments, arguments.seeds, retain=retain_dataset, download=download
            )
    print(result)
    return cli.SUCCESS if result.learned else cli.GATE_FAILED


def _prepare_training_data(arguments: cli.Arguments, output_directory: Path) -> Path:
    """Return the directory of training rows, converting the input unless it already is one."""
    if not (arguments.data and arguments.data.is_dir()):
        data_directory = output_directory.with_name(f"{output_directory.name}.data")
        conversion = convert_from_arguments(arguments, arguments.data, data_directory)
        print(conversion, file=sys.stderr)
        return conversion.folder
    if arguments.head not in (None, read_manifest(arguments.data).get("head", "spans")):
        raise InputError(
            f"{arguments.data} was converted for another head. Convert the data again with "
            f"--head {arguments.head}."
        )
    return Path(arguments.data)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, or with `sys.argv`, and return the exit status."""
    return cli.run_command(build_parser(), _run_finetune, argv, is_resumable=True)


if __name__ == "__main__":
    sys.exit(main())
