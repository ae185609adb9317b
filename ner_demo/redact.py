"""Mask PII in files and folders of any size: text, logs, CSV, JSON, JSON Lines and e-mail.

examples:
  python -m ner_demo.redact tickets/ --output clean/ --download
  python -m ner_demo.redact users.csv --output users.clean.csv --policy policy.toml

Each output has its input's structure. Exit status 1: something couldn't be read, and was left out.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from . import cli
from .cli import flags
from .inference.loading import open_model
from .messages.errors import InputError
from .redaction import redact
from .redaction.files import FORMATS
from .streaming import Placeholders


def build_parser() -> argparse.ArgumentParser:
    """Return this command's argument parser."""
    parser = cli.create_command_parser("redact", __doc__)
    add_flag = flags.create_flag_adder(parser)
    add_flag("inputs", nargs="+", type=Path, metavar="PATH", help="files and folders")
    add_flag(
        "--output",
        type=Path,
        required=True,
        metavar="PATH",
        help="a folder, or a file for one file",
    )
    add_flag("--model", default="pii", metavar="NAME", help="default: pii")
    flags.add_masking_flags(parser)
    add_flag("--format", choices=FORMATS, help="default: by each file's content and suffix")
    add_flag("--encoding")
    add_flag("--fresh", action="store_true", help="replace files that exist in the output")
    flags.add_model_flags(parser)
    return parser


def _run_redact(arguments: cli.Arguments) -> int:
    placeholder_path = arguments.placeholders
    if placeholder_path:
        for path in (arguments.output, *arguments.inputs):
            if placeholder_path.resolve().is_relative_to(path.resolve()):
                raise InputError(
                    f"{placeholder_path} will hold the originals, so it can't be in {path}. "
                    "Keep it elsewhere."
                )
    with cli.redirect_stdout_to_stderr(), Placeholders.kept_in(placeholder_path) as placeholders:
        result = redact(
            arguments.inputs,
            arguments.output,
            open_model(arguments.model, flags.build_settings(arguments)),
            arguments.labels,
            mask=placeholders or arguments.mask,
            policy=arguments.policy,
            format=arguments.format,
            encoding=arguments.encoding or "utf-8",
            fresh=arguments.fresh,
        )
    print(result)
    return cli.GATE_FAILED if result.left_out else cli.SUCCESS


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, or with `sys.argv`, and return the exit status."""
    return cli.run_command(build_parser(), _run_redact, argv)


if __name__ == "__main__":
    sys.exit(main())
