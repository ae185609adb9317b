"""Formats the options in a message as command-line flags or as keyword arguments.

A message names an option in backticks, as its flag: "use `--repair discard`". On the command line
that becomes --repair discard, and in Python repair="discard".
"""

import contextlib
import re
from collections.abc import Iterator
from contextvars import ContextVar

_OPTION_PATTERN = re.compile(r"`--([a-z][a-z0-9-]*)(?: ([^`]+))?`")
_BOOLEAN_OPTIONS = ("allow-paid", "download", "fresh", "leave-out", "resume", "reuse", "windows")
#: `evaluate` has a second flag for each of these, which applies to predictions.
_PREDICTION_OPTIONS = ("encoding", "fields", "format", "offsets", "tag-column")

_active_contexts: ContextVar[frozenset[str]] = ContextVar("active_contexts", default=frozenset())


@contextlib.contextmanager
def use_message_context(name: str) -> Iterator[None]:
    """Activate the context `name`, which determines how options are spelled in messages.

    `name` is "command line", "reading predictions" or "reading a model's file".
    """
    token = _active_contexts.set(_active_contexts.get() | {name})
    try:
        yield
    finally:
        _active_contexts.reset(token)


def is_on_command_line() -> bool:
    """Return whether the "command line" context is active."""
    return "command line" in _active_contexts.get()


def format_option_names(message: str) -> str:
    """Rewrite each option in `message` as a flag or a keyword argument, by the active context."""
    return _OPTION_PATTERN.sub(_format_flag if is_on_command_line() else _format_keyword, message)


def _parse_option(match: re.Match[str]) -> tuple[str, str | None]:
    """Return the option's name in the active context, and its value."""
    name = match[1]
    if name == "encoding" and "reading a model's file" in _active_contexts.get():
        name = "model-encoding"
    return name, match[2]


def _format_flag(match: re.Match[str]) -> str:
    name, value = _parse_option(match)
    if "reading predictions" in _active_contexts.get() and name in _PREDICTION_OPTIONS:
        name = f"prediction-{name.removeprefix('tag-')}"
    return f"--{name} {value}" if value else f"--{name}"


def _format_keyword(match: re.Match[str]) -> str:
    name, value = _parse_option(match)
    keyword = name.replace("-", "_")
    if value is None:
        return f"{keyword}=True" if name in _BOOLEAN_OPTIONS else f"`{keyword}`"
    if "=" in value:
        pairs = (word.partition("=") for word in value.split())
        literal = "{" + ", ".join(f'"{key}": "{path}"' for key, _, path in pairs) + "}"
    elif re.fullmatch(r"\d+(,\d+)+", value):
        literal = f"[{value.replace(',', ', ')}]"
    elif " " in value:
        literal = "[" + ", ".join(f'"{word}"' for word in value.split()) + "]"
    elif re.fullmatch(r"[\d.]+|[A-Z]+", value) and name != "outside-tag":
        literal = value  # A number, or a placeholder such as URL, needs no quotes.
    else:
        literal = f'"{value}"'
    return f"{keyword}={literal}"
