"""The exception for invalid input, and helpers that format values in messages."""

import reprlib
from collections.abc import Collection, Iterable, Sequence

from .option_names import format_option_names

_BOUNDED_REPR = reprlib.Repr()  # Unlike repr, it is fast on huge values and safe on deep ones.
_BOUNDED_REPR.maxdict = 6
_BOUNDED_REPR.maxlevel = 3
_BOUNDED_REPR.maxother = 90


class InputError(ValueError):
    """Invalid input or usage. The message states the problem, its location and the remedy.

    A command reports this error without a traceback, and exits with status 2.

    Args:
        message: The description of the error. An option in it is spelled as a flag on the command
            line, and as a keyword argument in Python.
    """

    def __init__(self, message: object) -> None:
        super().__init__(format_option_names(str(message)))


def raise_first_problem(problems: Sequence[str]) -> None:
    """Raise `InputError` with the first of `problems` and their count, if there are any."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        raise InputError(f"{problems[0]} (The first of {len(problems):,} problems.)")


def require_choice(option_name: str, value: object, choices: Collection[str]) -> None:
    """Raise `InputError` unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            f"Unknown {option_name} {quote_value(value)}.{format_suggestion(value, choices)} "
            f"Choose from: {', '.join(choices)}."
        )


def format_suggestion(value: object, choices: Iterable[str]) -> str:
    """Return ' Did you mean "x"?' if `value` is close to one of `choices`, else an empty string."""
    import difflib  # Only errors need it, and start-up time matters.

    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(str(value).casefold(), choices_by_casefold, n=1, cutoff=0.7)
    return f" Did you mean {quote_value(choices_by_casefold[matches[0]])}?" if matches else ""


def quote_value(value: object, max_length: int = 60) -> str:
    """Format `value` for a message: truncated to `max_length`, with control characters escaped."""
    text = value if isinstance(value, str) else _BOUNDED_REPR.repr(value)
    if len(text) > max_length:
        text = text[: max_length - 3] + "..."
    text = escape_unprintable(text)
    return f'"{text}"' if isinstance(value, str) else text


def escape_unprintable(text: str) -> str:
    """Replace the control and invisible characters of `text` with escape sequences."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`, as in "1,200 entities"."""
    if count != 1:
        noun = noun[:-1] + "ies" if noun.endswith(("ty", "ry", "ly")) else noun + "s"
    return f"{count:,} {noun}"


def format_list(names: Iterable[object], max_count: int = 12) -> str:
    """Join up to `max_count` of `names` with commas, followed by the number omitted."""
    escaped_names = [escape_unprintable(str(name)) for name in names]
    omitted_count = len(escaped_names) - max_count
    if omitted_count > 0:
        return f"{', '.join(escaped_names[:max_count])} and {omitted_count:,} more"
    return ", ".join(escaped_names) or "(none)"
