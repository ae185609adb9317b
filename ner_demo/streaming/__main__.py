"""Mask PII in a stream of text, or measure how much a detector and a policy let through.

examples:
  python -m ner_demo.streaming --download      a demonstration
  cat chat.txt | python -m ner_demo.streaming --mask tags -
  python -m ner_demo.streaming --measure presidio-synth --model pii presidio --output leak.json
"""

import argparse
import codecs
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from .. import cli
from ..cli import flags
from ..data.options import ReadOptions
from ..inference.loading import open_model
from ..inference.model import Model
from ..io.atomic import write_json
from ..io.output_guard import OutputKind, require_writable, save_output
from ..messages.errors import InputError, quote_value
from ..rendering.display import Table
from . import BufferedPII, IncrementalPII, Placeholders, Policy, mask_stream
from .leakage import CHUNK_SIZE, FORMAT, HOLD_BACKS, LeakageComparison, measure
from .plot import leakage_plot
from .stream import Stream

#: Invented, and cut so that the name, the address and the number each cross a seam.
_CHUNKS = (
    *("Please write to Mar", "ta Okafor at marta.oka", "for@example.org, or call +44 20 79"),
    "46 0958 before Friday.",
)


def build_parser() -> argparse.ArgumentParser:
    """Return this command's argument parser."""
    command = cli.create_command_parser("streaming", __doc__)
    add = flags.create_flag_adder(command)
    add("source", nargs="?", choices=["-"], help="filter standard input, as in: - < FILE")
    add(
        "--model",
        nargs="+",
        default=["pii"],
        metavar="NAME",
        help="default: pii; --measure takes several",
    )
    flags.add_masking_flags(command)
    add(
        "--hold-back",
        nargs="+",
        action=flags.NamesAction,
        metavar="N",
        help="release N characters behind",
    )
    add("--max-characters", type=int, metavar="N", help="default: 1000000, or 16000 held back")
    group = command.add_argument_group("measuring leakage (docs/pii.md)")
    add = group.add_argument
    add("--measure", metavar="DATASET", help="replay this annotated data through both policies")
    add("--output", type=Path, metavar="X.json", help="and X.svg (default: artifacts/leakage.json)")
    add("--details", action="store_true", help="list each item that leaked, with its text")
    add("--chunk-size", type=int, default=CHUNK_SIZE, metavar="N", help="default: 4")
    flags.add_selection_flags(group)
    flags.add_model_flags(command)
    flags.add_llm_flags(command, include_seed=False)
    flags.add_dataset_format_flags(command)
    cli.add_overwrite_flag(command)
    return command


def _job(arguments: cli.Arguments) -> int:
    for words in (arguments.model, arguments.labels, arguments.hold_back):
        if words and words[-1] == "-":  # A list swallows the "-" after it.
            arguments.source = words.pop()
    if not all(word.isdecimal() for word in arguments.hold_back or ()):
        raise InputError(
            f"--hold-back takes whole numbers, not {quote_value(arguments.hold_back)}."
        )
    hold_backs = list(map(int, arguments.hold_back or ()))
    policy = arguments.policy and Policy.read(arguments.policy)
    models = [open_model(name, flags.build_settings(arguments)) for name in arguments.model]
    if arguments.measure:
        return _measure(arguments, models, policy, hold_backs or HOLD_BACKS)
    if len(hold_backs) > 1 or len(models) != 1 or arguments.output or arguments.details:
        raise InputError(
            "--output, --details and several models or hold-backs go with --measure DATASET."
        )
    kind = partial(IncrementalPII, hold_back=hold_backs[0]) if hold_backs else BufferedPII
    with Placeholders.kept_in(arguments.placeholders) as shared:
        options = {"policy": policy, "max_characters": arguments.max_characters}
        with cli.redirect_stdout_to_stderr():
            stream = kind(models[0], arguments.labels, mask=shared or arguments.mask, **options)
        return _filter(stream, arguments) if arguments.source else _show(stream)


def _filter(stream: Stream, arguments: cli.Arguments) -> int:
    encoding = ReadOptions(encoding=arguments.encoding or "utf-8").encoding
    arriving = iter(partial(sys.stdin.buffer.read1, 4_096), b"")  # type: ignore[union-attr]
    with cli.redirect_stdout_to_stderr():
        pieces = mask_stream(codecs.iterdecode(arriving, encoding), stream)
        for piece in codecs.iterencode(pieces, encoding):
            if not arguments.stdout.write_bytes(piece):
                break
    return cli.SUCCESS


def _show(stream: Stream) -> int:
    with stream:
        rows = [[f'feed("{chunk}")', f'"{stream.feed(chunk)}"'] for chunk in _CHUNKS]
        rows.append(["finish()", f'"{stream.finish()}"'])
    print(Table(["call", "released"], rows, text_columns=2).to_text())
    print("\nThis was a demonstration. To mask standard input, end the command with -")
    print("Whatever the detector misses still leaks: --measure DATASET says how much.")
    return cli.SUCCESS


def _measure(
    arguments: cli.Arguments, models: list[Model], policy: Policy | None, hold_backs: Sequence[int]
) -> int:
    output = arguments.output or cli.ARTIFACTS_DIRECTORY / "leakage.json"
    plot = output.with_name(output.name.removesuffix(".json") + ".svg")
    plot_kind = OutputKind("plot")
    require_writable(output, OutputKind.from_format_name(FORMAT), [arguments.measure])
    require_writable(plot, plot_kind, [arguments.measure])
    dataset = flags.load_selected_documents(arguments, arguments.measure)
    with cli.redirect_stdout_to_stderr():
        options = {"chunk_size": arguments.chunk_size, "details": arguments.details}
        leakage = LeakageComparison(
            [
                measure(
                    dataset, own, arguments.labels, hold_backs=hold_backs, policy=policy, **options
                )
                for own in models
            ]
        )
    write_json(output, leakage.to_dict())
    save_output(plot, plot_kind, leakage_plot(leakage.to_dict()))
    print(leakage, flush=True)
    cli.log_info(f"Saved {output} and {plot.name}")
    return cli.SUCCESS


def main(argv: Sequence[str] | None = None) -> int:
    return cli.run_command(build_parser(), _job, argv)


if __name__ == "__main__":
    sys.exit(main())
