"""Run a plan of models on suites of datasets, and rank the models within each track.

examples:
  python -m ner_demo.bench configs/gliner.yaml --dry-run
  python -m ner_demo.bench configs/gliner.yaml --download
  python -m ner_demo.bench configs/llm.yaml --allow-paid --max-cost 5

A rerun does only what is missing or changed. Exit status 1: some cell failed or is incomplete.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from . import cli
from .adapters.settings import Settings
from .cli import flags
from .messages.progress import log_info
from .rendering.display import render_text
from .report import load_board
from .runs.matrix import Matrix
from .runs.plan import read_plan


def build_parser() -> argparse.ArgumentParser:
    """Return this command's argument parser."""
    parser = cli.create_command_parser("bench", __doc__)
    add_flag = flags.create_flag_adder(parser)
    add_flag("plan", type=Path, metavar="PLAN.yaml", help="see docs/leaderboard.md")
    add_flag("--output", type=Path, metavar="DIR", help="default: artifacts/bench/PLAN")
    add_flag("--dry-run", action="store_true", help="show the cells, what is cached, and the cost")
    add_flag("--fresh", action="store_true", help="ignore the cache; paid replies are still reused")
    add_flag("--resume")
    add_flag("--download")
    add_flag("--device", help="cpu, cuda, cuda:1 or mps; overrides the plan")
    add_flag("--allow-paid")
    add_flag("--max-cost", help="a hard ceiling for this output folder")
    flags.add_ray_flags(parser)
    return parser


def _run_bench(arguments: cli.Arguments) -> int:
    plan = read_plan(arguments.plan)
    settings = flags.get_explicit_settings(arguments)
    Settings.from_mapping(settings)  # This validates them before any cell runs.
    output_directory = arguments.output or cli.ARTIFACTS_DIRECTORY / "bench" / plan.name
    if arguments.dry_run:
        with cli.redirect_stdout_to_stderr():
            matrix = Matrix(
                plan, output_directory, settings, fresh=arguments.fresh, resume=arguments.resume
            )
            preview = matrix.preview()
        print(preview)
        return cli.SUCCESS
    with cli.redirect_stdout_to_stderr(), flags.open_model_deployer(arguments) as deploy_model:
        matrix = Matrix(
            plan,
            output_directory,
            settings,
            deploy_model,
            fresh=arguments.fresh,
            resume=arguments.resume,
        )
        result = matrix.run()
    print(
        render_text([*load_board([output_directory]).build_blocks(), *result.build_blocks()]),
        flush=True,
    )
    log_info(
        f"Saved {output_directory}. "
        f"Next: python -m ner_demo.report {output_directory} --output board.html"
    )
    return cli.SUCCESS if result.passed else cli.GATE_FAILED


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, or with `sys.argv`, and return the exit status."""
    return cli.run_command(build_parser(), _run_bench, argv, is_resumable=True)


if __name__ == "__main__":
    sys.exit(main())
