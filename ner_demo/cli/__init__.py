"""The framework that runs every command: argument parsing, exit statuses and error reporting."""

import argparse
import contextlib
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NoReturn

from ..io.output_guard import allow_overwrite
from ..messages.errors import InputError, escape_unprintable
from ..messages.option_names import use_message_context
from ..messages.progress import log_info as log_info
from . import terminal
from .process import TerminationInterrupt, configure_process

# Exit statuses.
SUCCESS = 0
GATE_FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130
TERMINATED = 143

ARTIFACTS_DIRECTORY = Path("artifacts")

Arguments = argparse.Namespace
#: Runs a command with its parsed arguments, and returns the exit status.
CommandHandler = Callable[[Arguments], int]


class _CommandParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Report a usage error with the command's examples instead of its full list of flags."""
        examples = (self.epilog or "").partition("\n\n")[0].strip()
        self.exit(
            BAD_INPUT,
            f"error: {escape_unprintable(message)}\n\n{examples}\n\n--help has the flags.\n",
        )


def create_command_parser(command_name: str, docstring: str | None) -> argparse.ArgumentParser:
    """Create a command's parser. `docstring` has its description, a blank line and examples."""
    description, _, examples = (docstring or "").partition("\n\n")
    return _CommandParser(
        prog=f"python -m ner_demo.{command_name}",
        description=description,
        epilog=examples,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def add_subcommand(
    subparsers: Any, name: str, handler: CommandHandler, description: str, example: str
) -> argparse.ArgumentParser:
    """Add the subcommand `name`, which `handler` runs, and return its parser."""
    subparser: argparse.ArgumentParser = subparsers.add_parser(
        name, help=description, description=description, allow_abbrev=False
    )
    subparser.epilog = f"example: {subparser.prog.rpartition(' ')[0]} {example}"
    subparser.set_defaults(job=handler, verb=name)
    return subparser


def add_overwrite_flag(command_parser: argparse.ArgumentParser) -> None:
    """Add `--overwrite`."""
    command_parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace an output file even if this command didn't write it, or it was edited",
    )


def run_command(
    command_parser: argparse.ArgumentParser,
    handler: CommandHandler,
    argv: Sequence[str] | None,
    is_resumable: bool = False,
) -> int:
    """Parse `argv`, call `handler` and return the exit status.

    Status 1 always means that a gate failed, and any error gives 2. With `is_resumable`, the
    message after an interruption says that a rerun reuses the finished work.
    """
    with (
        terminal.guard_standard_streams() as stdout,
        use_message_context("command line"),
        configure_process(),
    ):
        argv = list(sys.argv[1:] if argv is None else argv)
        arguments = command_parser.parse_args(argv)
        # argparse would silently discard the flags that precede a subcommand.
        if "verb" in arguments and arguments.verb != argv[0]:
            command_parser.error(f"{argv[0]} must come after {arguments.verb}.")
        arguments.stdout = stdout
        warnings.formatwarning = lambda message, *_, **__: _format_warning(message)
        with allow_overwrite(getattr(arguments, "overwrite", False)):
            status = _call_handler(handler, arguments, is_resumable)
        stdout.flush()
        # A broken pipe only means that the reader, such as `head`, has closed its end.
        if stdout.error and not isinstance(stdout.error, BrokenPipeError):
            _print_error(f"Standard output couldn't be written: {stdout.error.strerror}.")
            return status or BAD_INPUT
        return status


def _call_handler(handler: CommandHandler, arguments: Arguments, is_resumable: bool) -> int:
    """Return the status of `handler`, or report its exception and return the status for that."""
    try:
        return handler(arguments)
    except InputError as error:
        message = str(error)
    except UnicodeDecodeError as error:
        message = f"Standard input is not {error.encoding} text. Convert it, or use --encoding."
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        reason = error.strerror or error
        message = f"{prefix}{reason}. Check the path, its permissions and the disk."
    except MemoryError:
        message = "Memory ran out. Use less data at a time, a smaller model or a larger machine."
    except KeyboardInterrupt as interrupt:
        message = "Interrupted."
        if is_resumable:
            message += " With the same command and output, finished work isn't done again."
        print(f"\n{message}", file=sys.stderr)
        return TERMINATED if isinstance(interrupt, TerminationInterrupt) else INTERRUPTED
    except (Exception, SystemExit):  # If uncaught, it could exit with 1, as a failed gate does.
        traceback.print_exc()
        message = "The command stopped unexpectedly. See the traceback above."
    _print_error(message)
    return BAD_INPUT


def _format_warning(message: object) -> str:
    return f"warning: {escape_unprintable(str(message))}\n"


def _print_error(message: str) -> None:
    print("error:", "\n".join(map(escape_unprintable, message.split("\n"))), file=sys.stderr)


def redirect_stdout_to_stderr() -> AbstractContextManager[Any]:
    """Redirect standard output to standard error, so that a model can't print into the result."""
    return contextlib.redirect_stdout(sys.stderr)
