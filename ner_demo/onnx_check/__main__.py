"""Export a model to ONNX and INT8, and check both against PyTorch, span by span.

examples:
  python -m ner_demo.onnx_check --dataset artifacts/few-nerd-test.json --output artifacts/onnx
  python -m ner_demo.onnx_check --model encoder --dataset wikigold --tune uner-en-ewt:dev \\
      --batch-size auto --output artifacts/tuned

exit status: 0 if both packages pass, 1 if not (the comparison is written first), 2 for bad input.
"""  # noqa: D301

import argparse
import os
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from .. import cli
from ..cli import flags
from ..data import SAMPLE
from ..messages.errors import InputError, format_list, require_choice
from ..runs import Execution, Scoring
from . import ParityGate, QuantizationConfig, check_export


def build_parser() -> argparse.ArgumentParser:
    """Return this command's argument parser."""
    parser = cli.create_command_parser("onnx_check", __doc__)
    parser.add_argument(
        "--dataset", default=SAMPLE, metavar="FILE", help="what to check on (default: a sample)"
    )
    parser.add_argument("--model", metavar="NAME", help="a GLiNER (default) or a token classifier")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="a new folder (default: artifacts/onnx-comparison)",
    )
    parser.add_argument(
        "--reuse", action="store_true", help="check the packages that are already in it"
    )
    parser.add_argument(
        "--max-f1-drop", type=float, metavar="D", help="a tolerance for INT8 (--tune: 0.005)"
    )
    parser.add_argument(
        "--min-agreement", type=float, metavar="A", help="F1 against PyTorch's spans (--tune: 0.98)"
    )
    parser.add_argument(
        "--tune", metavar="DEV_DATASET", help="search for the fastest recipe that passes on this"
    )
    parser.add_argument(
        "--recipe",
        nargs="+",
        action=flags.PairsAction,
        metavar="KEY=VALUE",
        help="see docs/onnx.md",
    )
    flags.add_label_flags(parser)
    flags.add_selection_flags(parser)
    flags.add_execution_flags(flags.add_model_flags(parser))
    flags.add_dataset_format_flags(parser)
    return parser


def _run_command(arguments: cli.Arguments) -> int:
    # PyTorch's exporter warns about every LSTM.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    output_directory = arguments.output or cli.ARTIFACTS_DIRECTORY / "onnx-comparison"
    dataset = flags.load_selected_documents(arguments, arguments.dataset)
    development = (
        flags.load_dataset_from_flags(arguments, arguments.tune) if arguments.tune else None
    )
    with cli.redirect_stdout_to_stderr():
        parity = check_export(
            dataset,
            output_directory,
            arguments.model,
            gate=ParityGate(**flags.get_explicit_options(arguments, ParityGate)),
            recipe=_parse_recipe(arguments.recipe) if arguments.recipe else None,
            tune=development,
            reuse=arguments.reuse,
            scoring=Scoring(arguments.labels, arguments.label_map or {}),
            settings=flags.build_settings(arguments),
            execution=Execution(**flags.get_explicit_options(arguments, Execution)),
        )
    print(parity, flush=True)
    passed_models = [
        f"onnx:{output_directory / name}"
        for name in parity.packages
        if parity.verdict(name) == "passed"
    ]
    cli.log_info(
        f"Saved {output_directory / 'comparison.json'}. Ready to use: {format_list(passed_models)}"
    )
    return cli.SUCCESS if parity.passed else cli.GATE_FAILED


def _parse_recipe(pairs: dict[str, str]) -> QuantizationConfig:
    field_types = {field.name: type(field.default) for field in fields(QuantizationConfig)}
    values: dict[str, Any] = {}
    for key, text in pairs.items():
        name = key.replace("-", "_")
        require_choice("recipe key", name, field_types)
        field_type: Any = field_types[name]
        try:
            if field_type is bool:
                values[name] = {"true": True, "false": False}[text.lower()]
            else:
                values[name] = field_type(text.lower())
        except (KeyError, ValueError):
            raise InputError(f"--recipe {key} takes a {field_type.__name__}, not {text}.") from None
    return QuantizationConfig(**values)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with the arguments `argv`, and return its exit status."""
    return cli.run_command(build_parser(), _run_command, argv)


if __name__ == "__main__":
    sys.exit(main())
