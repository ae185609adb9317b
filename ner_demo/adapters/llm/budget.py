"""The spending limit of one paid model over its lifetime, across calls and outputs."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from ...messages.errors import InputError
from ..errors import ExtractionError
from .ledger import Ledger, Reply

#: Without a cost limit, a model sends at most this many requests.
MAX_UNCAPPED_REQUESTS = 32


class Budget:
    """Enforces a cost limit, and caches paid replies. It is thread-safe.

    `cost_limit` applies to the model's own total, and to the total of each ledger that it records
    to, which includes earlier runs. A request's maximum cost is reserved before it is sent.
    """

    def __init__(self, cost_limit: float | None) -> None:
        self._cost_limit = cost_limit
        self._condition = threading.Condition()
        #: The known costs, plus the maximum cost of each request whose cost is unknown.
        self._spent = 0.0
        self._request_count = 0
        self._replies: dict[str, Reply] = {}
        #: The maximum cost of each request in flight, by key.
        self._reservations: dict[str, float] = {}
        self._ledger: Ledger | None = None
        self._last_ledger: Ledger | None = None

    @property
    def spent(self) -> float:
        """The amount that counts against the cost limit, in US dollars."""
        return max(self._spent, self._ledger.spent if self._ledger else 0.0)

    @contextlib.contextmanager
    def record_to(self, path: Path | None) -> Iterator[None]:
        """In this context, read and write the ledger at `path`, unless `path` is None."""
        if path is None:
            yield
            return
        with self._condition:
            if self._ledger:
                raise InputError(
                    f"This model is already recording to {self._ledger.path}. Wait for that run "
                    "to finish."
                )
            if not self._last_ledger or self._last_ledger.path != path.absolute():
                self._last_ledger = Ledger(path.absolute())
            ledger = self._last_ledger
            self._ledger = ledger
        try:
            ledger.open_file()
            yield
        finally:
            with self._condition:
                self._ledger = None
                ledger.close_file()

    def reserve_request(self, key: str, max_cost: float | None) -> Reply | None:
        """Return the stored reply for `key`, or else reserve `max_cost` and return None.

        Raises:
            ExtractionError: The request would exceed the cost limit or the request limit.
        """

        def is_ready() -> bool:
            if key in self._reservations:  # Wait for the identical request, to reuse its reply.
                return False
            # Requests in flight usually cost less than they reserved, so `max_cost` may fit later.
            return not self._reservations or self._is_within_limit(max_cost)

        with self._condition:
            if self._ledger:
                self._ledger.lock_file()
            self._condition.wait_for(is_ready)
            if reply := self._find_stored_reply(key):
                return reply
            self._require_within_limits(max_cost)
            if self._ledger:
                self._ledger.write_reservation(key, max_cost)
            self._reservations[key] = max_cost or 0.0
            self._spent += max_cost or 0.0
            self._request_count += 1
            return None

    def record_cost(self, key: str, cost: float | None, reply: Reply | None = None) -> None:
        """Record a finished request. If `cost` is None, its reservation still counts as spent."""
        with self._condition:
            reserved_cost = self._reservations.pop(key)
            if cost is not None:
                self._spent += cost - reserved_cost
            if cost == 0 and not reply:  # A rejected request doesn't count towards the limit.
                self._request_count -= 1
            self._condition.notify_all()
            if reply:
                self._replies[key] = reply
            if self._ledger:
                self._ledger.write_cost(key, reserved_cost, cost, reply)

    def _find_stored_reply(self, key: str) -> Reply | None:
        """Return the reply for `key` from memory or the ledger, and copy it to the other."""
        if self._ledger and key in self._ledger.replies:
            self._replies[key] = self._ledger.replies[key]
        elif self._ledger and key in self._replies:
            self._ledger.write_cost(key, reserved_cost=0.0, cost=0.0, reply=self._replies[key])
        return self._replies.get(key)

    def _is_within_limit(self, max_cost: float | None) -> bool:
        return self._cost_limit is None or self.spent + (max_cost or 0.0) <= self._cost_limit

    def _require_within_limits(self, max_cost: float | None) -> None:
        if self._cost_limit is None and self._request_count >= MAX_UNCAPPED_REQUESTS:
            raise ExtractionError(
                f"Not sent: without `--max-cost`, a model stops at {MAX_UNCAPPED_REQUESTS} "
                "requests."
            )
        if not self._is_within_limit(max_cost):
            raise ExtractionError(
                f"Not sent: ${self.spent:.4f} is spent, earlier runs included, and this request "
                f"could cost ${max_cost:.4f}, which passes `--max-cost {self._cost_limit:g}`. "
                "Raise it to go on."
            )
