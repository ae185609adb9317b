"""The ledger: a file beside an output that records all costs and every valid paid reply."""

import json
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from ...io.log import Log
from ...io.output_guard import OutputKind, require_writable
from ...io.schema import parse_typed, require_version
from ...messages.errors import InputError
from ..errors import RunStoppedError

FORMAT = "ner-demo-ledger"
VERSION = 1

Reply = Mapping[str, Any]


class _Entry(TypedDict):
    """One line: the reservation of a request's maximum cost, or the request's actual cost."""

    key: str
    reserved: NotRequired[float | None]
    released: NotRequired[float]
    cost: NotRequired[float | None]
    reply: NotRequired[dict[str, Any] | None]


class Ledger:
    """A ledger file. It is created at the first reservation, and is locked until it is closed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        #: The known costs, plus the maximum cost of each request whose cost is unknown.
        self.spent = 0.0
        self.replies: dict[str, Reply] = {}
        self._log: Log | None = None
        self._line_count = 0

    def open_file(self) -> None:
        """Open the file if it exists, and apply the lines that other runs have appended."""
        if not self.path.exists():
            self.spent = 0.0
            self.replies = {}
            self._line_count = 0
            return
        require_writable(self.path, OutputKind.from_format_name(FORMAT, is_replaced_whole=False))
        self._log = Log(self.path)
        self._log.truncate_partial_line()
        for raw_line in islice(self._log.iter_lines(), self._line_count, None):
            try:
                self._apply_line(json.loads(raw_line))
            except InputError:
                raise
            except (ValueError, LookupError, AttributeError, RecursionError):
                raise InputError(
                    f"{self.path}:{self._line_count + 1}: this line is damaged, so what was spent "
                    "is unknown. Delete the line to go on; its request may then be paid for again."
                ) from None

    def close_file(self) -> None:
        """Close the file, which releases its lock."""
        if self._log:
            self._log.close()
        self._log = None

    def lock_file(self) -> None:
        """Create and lock the file if needed. Another run may have created it since `open_file`."""
        if self._log is None:
            Log(self.path).close()
            self.open_file()
        if not self._line_count:
            self._append_line({"format": FORMAT, "version": VERSION})

    def write_reservation(self, key: str, max_cost: float | None) -> None:
        """Record that request `key` is about to be sent, and can cost up to `max_cost`."""
        self._append_line({"key": key, "reserved": max_cost})

    def write_cost(
        self, key: str, reserved_cost: float, cost: float | None, reply: Reply | None
    ) -> None:
        """Record the end of request `key`. If `cost` is known, it replaces `reserved_cost`."""
        self._append_line({"key": key, "released": reserved_cost, "cost": cost, "reply": reply})

    def _append_line(self, line: dict[str, Any]) -> None:
        if self._log:
            try:
                self._log.append([line], durable=True)
            except OSError as error:
                raise RunStoppedError(
                    f"{self.path}: {error.strerror}. Spending can't be recorded, so the run stops. "
                    "Check the disk, and run it again."
                ) from None
            self._apply_line(line)

    def _apply_line(self, line: Any) -> None:
        if not self._line_count:
            require_version(self.path, line, VERSION)
        elif "reserved" in (entry := parse_typed(_Entry, line)):
            self.spent += entry["reserved"] or 0.0
        else:
            if entry["cost"] is not None:
                self.spent += entry["cost"] - entry["released"]
            if entry["reply"]:
                self.replies[entry["key"]] = entry["reply"]
        self._line_count += 1
