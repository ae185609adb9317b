"""Standard output and standard error, either of which may be closed, full or a broken pipe."""

import contextlib
import io
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from ..messages.progress import logger

#: When standard error isn't a terminal, the delay before the first progress line, and the interval
#: between later ones.
_PROGRESS_DELAY_SECONDS = 2
_PROGRESS_INTERVAL_SECONDS = 10


class GuardedStream:
    """A standard stream that stores its first error in `error` instead of raising it.

    The command can then still finish and return its exit status.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.TextIOWrapper(open(os.devnull, "wb"))  # noqa: PTH123, SIM115
        self.error: OSError | None = None
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._call_guarded(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._call_guarded(self._stream.flush)

    def write_bytes(self, data: bytes) -> bool:
        """Write and flush `data`. Return False if the stream has failed."""
        self._call_guarded(self._stream.buffer.write, data)
        self._call_guarded(self._stream.buffer.flush)
        return self.error is None

    def _call_guarded(self, operation: Callable[..., object], *arguments: object) -> None:
        try:
            operation(*arguments)
        except OSError as error:
            self.error = self.error or error
            # Python flushes again on exit, and would change the exit status if that failed.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


class _TerminalLogHandler(logging.Handler):
    """Writes the library's log. On a terminal, each progress line overwrites the previous one."""

    def __init__(self, stream: GuardedStream) -> None:
        super().__init__()
        self._stream = stream
        self._is_terminal = stream.isatty()
        self._progress_line_width = 0
        self._next_progress_time = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if self._progress_line_width:
            self._stream.write("\r" + " " * self._progress_line_width + "\r")
            self._progress_line_width = 0
        line = record.getMessage()
        elapsed_seconds = getattr(record, "progress", None)
        if elapsed_seconds is None:
            if record.levelno >= logging.INFO:
                prefix = "warning: " if record.levelno == logging.WARNING else ""
                self._stream.write(f"{prefix}{line}\n")
        elif self._is_terminal:
            self._progress_line_width = self._stream.write(line)
        elif (
            elapsed_seconds >= _PROGRESS_DELAY_SECONDS
            and time.monotonic() >= self._next_progress_time
        ):
            self._next_progress_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
            self._stream.write(line + "\n")
        self._stream.flush()


@contextlib.contextmanager
def guard_standard_streams() -> Iterator[GuardedStream]:
    """Guard both streams, send the library's log to standard error, and yield standard output."""
    stdout = GuardedStream(sys.stdout)
    stderr = GuardedStream(sys.stderr)
    handler = _TerminalLogHandler(stderr)
    previous_level = logger.level
    previous_propagate = logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False  # A model's library may have added a handler to the root logger.
    try:
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            yield stdout
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate
        stdout.flush()
        stderr.flush()
