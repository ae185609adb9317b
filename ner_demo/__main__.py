"""`python -m ner_demo VERB`, installed as `ner-demo VERB`."""

import importlib
import sys
from collections.abc import Sequence

from .messages.errors import format_suggestion, quote_value
from .version import __version__

#: The module and the description of each command.
COMMANDS = {
    "evaluate": ("evaluate", "score predictions and models, and test their differences"),
    "quickstart": ("quickstart", "find the entities in one sentence"),
    "extract": ("extract", "run a model over a file of texts"),
    "analyze": ("analyze", "explain saved scores: mistakes, thresholds, gold errors"),
    "bench": ("bench", "run a plan of models on suites of datasets, and rank them"),
    "report": ("report.__main__", "write a leaderboard as HTML, Markdown or CSV"),
    "onnx_check": ("onnx_check.__main__", "export to ONNX and INT8, and prove that it still works"),
    "teacher": ("teacher.__main__", "annotate with an LLM, and manage the review"),
    "training": ("training.__main__", "convert reviewed or gold spans to training rows"),
    "finetune": ("finetune", "train a GLiNER or a token classifier"),
    "distill": ("distill", "make a small INT8 model from a teacher and unlabelled text"),
    "streaming": ("streaming.__main__", "mask PII in a stream, and measure what leaks"),
    "redact": ("redact", "mask PII in files and folders"),
    "data": ("data.__main__", "fetch, list, check and convert datasets"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that the first argument names, and return the exit status."""
    verb, *command_argv = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    verb = verb.replace("onnx-check", "onnx_check")
    if verb in COMMANDS:
        module_name, _ = COMMANDS[verb]
        return int(importlib.import_module(f"ner_demo.{module_name}").main(command_argv))
    if verb == "--version":
        print(f"ner-demo {__version__}")
        return 0
    listing = "\n".join(f"  {name:<12}{summary}" for name, (_, summary) in COMMANDS.items())
    usage = f"usage: ner-demo VERB [options]\n\n{listing}\n\nexample: ner-demo evaluate --help"
    if verb in ("-h", "--help", "help"):
        print(usage)
        return 0
    message = f"unknown verb {quote_value(verb)}.{format_suggestion(verb, COMMANDS)}"
    print(f"error: {message}\n\n{usage}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
