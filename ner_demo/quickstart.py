"""Find the entities in one sentence, and show them in place. Only cached models run by default.

examples:
  python -m ner_demo.quickstart --download
  python -m ner_demo.quickstart --model rules
  python -m ner_demo.quickstart --labels drug symptom --text "Ibuprofen eased her headache."
"""

import argparse
import sys
from collections.abc import Sequence

from . import cli
from .cli import flags
from .inference.loading import open_model
from .rendering.display import Table, mark_spans, render_text

_DEFAULT_TEXT = "Marie Curie left Warsaw for Paris in 1891, and later worked with the Red Cross."
_DEFAULT_LABELS = ("person", "organization", "location", "date")


def build_parser() -> argparse.ArgumentParser:
    """Return this command's argument parser."""
    parser = cli.create_command_parser("quickstart", __doc__)
    add_flag = flags.create_flag_adder(parser)
    add_flag("--model", default="gliner", metavar="NAME", help="default: gliner")
    add_flag("--text", default=_DEFAULT_TEXT, help="your own sentence")
    add_flag("--labels", help="what to look for")
    flags.add_model_flags(parser)
    flags.add_llm_flags(parser)
    return parser


def _run_quickstart(arguments: cli.Arguments) -> int:
    with cli.redirect_stdout_to_stderr():
        model = open_model(arguments.model, flags.build_settings(arguments))
        labels = arguments.labels or model.labels or _DEFAULT_LABELS
        (spans,) = model.extract([arguments.text], labels)
    rows = []
    for span in spans:
        score_text = "" if span.score is None else f"{span.score:.2f}"
        rows.append([span.text, span.label, str(span.start), str(span.end), score_text])
    table = Table(["text", "label", "start", "end", "score"], rows, text_columns=2)
    print(
        render_text([mark_spans(arguments.text, spans), table if rows else "No entity was found."])
    )
    return cli.SUCCESS


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, or with `sys.argv`, and return the exit status."""
    return cli.run_command(build_parser(), _run_quickstart, argv)


if __name__ == "__main__":
    sys.exit(main())
