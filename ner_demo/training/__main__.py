"""Convert reviewed records, or gold datasets, to checked training rows. Nothing is trained.

examples:
  python -m ner_demo.training artifacts/reviewed.jsonl --model gliner
  python -m ner_demo.training --train ncbi-disease:train --development ncbi-disease:dev \\
      --test ncbi-disease:test --model sentence-transformers/all-MiniLM-L6-v2 --leave-out
"""  # noqa: D301

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import cli
from ..cli import flags
from ..data.annotations import SPLITS
from ..messages.errors import InputError
from .conversion import Conversion, convert_gold, convert_reviewed


def build_parser() -> argparse.ArgumentParser:
    """Return this command's argument parser."""
    parser = cli.create_command_parser("training", __doc__)
    add_argument = flags.create_flag_adder(parser)
    add_argument(
        "reviewed", nargs="?", type=Path, metavar="FILE", help="records from the teacher, reviewed"
    )
    add_argument(
        "--model", default="gliner", metavar="NAME", help="a GLiNER (default) or a bare encoder"
    )
    add_argument("--output", type=Path, metavar="DIR", help="default: artifacts/training")
    add_argument("--download")
    flags.add_training_data_flags(parser)
    return parser


def convert_from_arguments(
    arguments: cli.Arguments, reviewed_path: Path | None, output_directory: Path
) -> Conversion:
    """Convert `reviewed_path`, or else the gold datasets that `arguments` names, to rows."""
    dataset_names = [getattr(arguments, split) for split in SPLITS]
    options = {"download": arguments.download, "head": arguments.head or "spans"}
    if reviewed_path and not any(dataset_names) and not arguments.leave_out:
        return convert_reviewed(reviewed_path, output_directory, arguments.model, **options)
    if reviewed_path or not all(dataset_names):
        raise InputError(
            "Give either a reviewed file, or all of --train, --development and --test. "
            "--leave-out is only for the second."
        )
    train, development, test = (
        flags.load_dataset_from_flags(arguments, name) for name in dataset_names
    )
    options |= {"leave_out": arguments.leave_out, "words": arguments.words}
    return convert_gold(train, development, test, output_directory, arguments.model, **options)


def _run_command(arguments: cli.Arguments) -> int:
    output_directory = arguments.output or cli.ARTIFACTS_DIRECTORY / "training"
    with cli.redirect_stdout_to_stderr():
        conversion = convert_from_arguments(arguments, arguments.reviewed, output_directory)
    print(conversion, flush=True)
    cli.log_info(
        f"Saved {output_directory}. Next: python -m ner_demo.finetune {output_directory} "
        f"--model {arguments.model}"
    )
    return cli.SUCCESS


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with the arguments `argv`, and return its exit status."""
    return cli.run_command(build_parser(), _run_command, argv)


if __name__ == "__main__":
    sys.exit(main())
