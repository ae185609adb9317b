r"""Run a model over texts, tables or folders of any size, and write one prediction record for each.

examples:
  python -m ner_demo.extract --model encoder --download news.txt
  python -m ner_demo.extract --model gliner --labels drug disease --windows notes.jsonl \
      --output entities.jsonl

With --output, a rerun goes on where the last one stopped. Exit status 1: some document failed.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from . import cli
from .cli import flags
from .data.options import ReadOptions
from .data.texts import read_texts
from .inference.loading import open_model
from .io.output_guard import get_ledger_path, require_not_an_input
from .messages.errors import InputError
from .messages.progress import log_info
from .runs import extract


def build_parser() -> argparse.ArgumentParser:
    """Return this command's argument parser."""
    parser = cli.create_command_parser("extract", __doc__)
    add_flag = flags.create_flag_adder(parser)
    add_flag(
        "files", nargs="*", metavar="FILE", help="text, JSON Lines, CSV or folders; - is stdin"
    )
    add_flag(
        "--model", required=True, metavar="NAME", help="a pin such as encoder, or BACKEND:TARGET"
    )
    add_flag("--labels", help="default: the model's own")
    add_flag("--label-map", help="model=your label")
    add_flag("--output", type=Path, metavar="FILE", help="default: standard output")
    add_flag("--fresh", action="store_true", help="replace the output instead of resuming it")
    add_flag("--resume")
    flags.add_text_format_flags(parser)
    add_flag = flags.create_flag_adder(flags.add_model_flags(parser))
    add_flag("--batch-size", default="auto", help="default: auto")
    flags.add_llm_flags(parser)
    flags.add_ray_flags(parser)
    return parser


def _run_extract(arguments: cli.Arguments) -> int:
    sources = _collect_sources(arguments)
    output_path = arguments.output
    require_not_an_input(
        [output_path] if output_path else [], sources, include_directory_contents=True
    )
    documents = read_texts(*sources, **flags.get_explicit_options(arguments, ReadOptions))
    with cli.redirect_stdout_to_stderr():
        local_model = open_model(arguments.model, flags.build_settings(arguments))
        with (
            flags.open_model_deployer(arguments) as deploy_model,
            deploy_model(local_model) as model,
        ):
            extraction = extract(
                model,
                documents,
                output_path or arguments.stdout.write_bytes,
                arguments.labels,
                label_map=arguments.label_map,
                batch_size=arguments.batch_size,
                fresh=arguments.fresh,
                resume=arguments.resume,
                ledger=None
                if output_path
                else get_ledger_path(cli.ARTIFACTS_DIRECTORY / "extract"),
            )
    for message in extraction.build_blocks():
        log_info(str(message))
    return cli.GATE_FAILED if extraction.failed else cli.SUCCESS


def _collect_sources(arguments: cli.Arguments) -> list[str]:
    """Return the input paths, and remove any that argparse parsed as labels from those.

    In `--labels person place FILE`, the variadic `--labels` also consumes the file.
    """
    files = list(arguments.files)
    labels = arguments.labels or []
    while labels and not arguments.files and _is_likely_path(labels[-1], is_last=not files):
        files.insert(0, labels.pop())
    if not files:
        raise InputError("Name the file to read, or - for standard input.")
    return files


def _is_likely_path(argument: str, is_last: bool) -> bool:
    """Return whether `argument` is more likely an input path than a label.

    The last argument may be a misspelt file name or a directory. Any other must exist, and must
    have a suffix.
    """
    path = Path(argument)
    if is_last:
        return argument == "-" or bool(path.suffix) or path.exists()
    return bool(path.suffix) and path.exists()


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, or with `sys.argv`, and return the exit status."""
    return cli.run_command(build_parser(), _run_extract, argv, is_resumable=True)


if __name__ == "__main__":
    sys.exit(main())
