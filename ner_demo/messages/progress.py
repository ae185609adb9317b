"""Messages and progress, reported through `logging`. The commands show them on standard error."""

import logging
import time
from typing import Self

from .errors import escape_unprintable
from .option_names import format_option_names

logger = logging.getLogger("ner_demo")

_INITIAL_DELAY_SECONDS = 0.5
_REPORT_INTERVAL_SECONDS = 0.2


def log_info(message: str) -> None:
    """Log `message` at the INFO level, with options formatted and control characters escaped."""
    logger.info(escape_unprintable(format_option_names(message)))


class ProgressLogger:
    """Logs the progress of a task that takes longer than `_INITIAL_DELAY_SECONDS`.

    Each log record has a `progress` attribute: the elapsed seconds, or None when the task ends.
    """

    def __init__(self, name: str, total: int | None, unit: str = "documents") -> None:
        self._name = escape_unprintable(name)
        self._total = total
        self._unit = unit
        self._completed_count = 0
        self._start_time = time.monotonic()
        self._next_report_time = self._start_time + _INITIAL_DELAY_SECONDS

    def add_completed(self, count: int = 1) -> None:
        """Add `count` completed units, and log the progress if the report interval has elapsed."""
        self._completed_count += count
        now = time.monotonic()
        if now < self._next_report_time:
            return
        self._next_report_time = now + _REPORT_INTERVAL_SECONDS
        elapsed_seconds = now - self._start_time
        rate = self._completed_count / elapsed_seconds
        count_text = f"{self._completed_count:,}"
        if self._total:
            count_text += f" of {self._total:,}"
        line = f"{self._name}: {count_text} {self._unit}, {rate:,.1f} a second"
        if self._total and rate:
            remaining_seconds = round((self._total - self._completed_count) / rate)
            line += f", {remaining_seconds // 60}:{remaining_seconds % 60:02} left"
        logger.info(line, extra={"progress": elapsed_seconds})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if time.monotonic() - self._start_time >= _INITIAL_DELAY_SECONDS:
            logger.debug("%s: done", self._name, extra={"progress": None})
