"""Write a leaderboard from saved runs: one HTML file with no external request, Markdown or CSV.

examples:
  python -m ner_demo.report artifacts/bench/local --output board.html
  python -m ner_demo.report old.json new.json --output board.html board.md board.csv
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import cli
from ..core.memory import pause_garbage_collector
from ..scoring.counts import SCHEMES
from . import check_board_path, load_board, save_board
from .page import DEFAULT_TITLE


def build_parser() -> argparse.ArgumentParser:
    """Return this command's argument parser."""
    parser = cli.create_command_parser("report", __doc__)
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="bench folders and evaluate outputs"
    )
    parser.add_argument(
        "--output",
        nargs="+",
        action="extend",
        type=Path,
        metavar="FILE",
        help="default: artifacts/report.html",
    )
    parser.add_argument(
        "--examples", action="store_true", help="also publish text from PII data and your own files"
    )
    parser.add_argument(
        "--scheme", choices=SCHEMES, help="for Markdown and CSV (default: what the runs ranked by)"
    )
    parser.add_argument("--title", default=DEFAULT_TITLE, help="the heading of the page")
    cli.add_overwrite_flag(parser)
    return parser


@pause_garbage_collector()
def _write_reports(arguments: cli.Arguments) -> int:
    output_paths = arguments.output or [cli.ARTIFACTS_DIRECTORY / "report.html"]
    for output_path in output_paths:
        check_board_path(output_path, arguments.runs)
    board = load_board(arguments.runs, arguments.scheme)
    for output_path in output_paths:
        save_board(board, output_path, examples=arguments.examples, title=arguments.title)
        cli.log_info(f"Saved {output_path}")
    return cli.SUCCESS


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, and return its exit status."""
    return cli.run_command(build_parser(), _write_reports, argv)


if __name__ == "__main__":
    sys.exit(main())
