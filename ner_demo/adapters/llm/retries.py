"""Decides whether a failed request is sent again, and waits until it may be."""

import random
import re
import time
from collections.abc import Collection

from ..errors import ExtractionError, RunStoppedError
from . import failures

#: If a server asks for a longer wait, the document fails instead.
MAX_WAIT_SECONDS = 120
#: The server, or a gateway in front of it, is overloaded or timed out. 520 to 524 are Cloudflare's.
BUSY_STATUSES = (408, 429, 502, 503, 504, 520, 521, 522, 523, 524, 529)
#: None stands for a request that got no response.
TRANSIENT_STATUSES = (*BUSY_STATUSES, None, 409, 500)

#: After this many documents fail in a row, assume an outage and stop retrying.
_MAX_CONSECUTIVE_FAILURES = 16
_MODEL_LOADING = re.compile(r"loading model|model\b.{0,200}\bloading", re.IGNORECASE)
_LOAD_POLL_SECONDS = 2
_LOAD_TIMEOUT_SECONDS = 600


class RetryPolicy:
    """Retries a request up to `max_retries` times if its HTTP status is in `statuses`."""

    def __init__(self, max_retries: int, statuses: Collection[int | None]) -> None:
        self._max_retries = max_retries
        self._statuses = statuses
        self.consecutive_failures = 0

    def wait_for_retry(self, error: Exception, attempt: int) -> bool:
        """Return whether to send again, after sleeping as long as the server asked.

        Raises:
            RunStoppedError: The server was still loading its model after the timeout.
        """
        status = failures.get_http_status(error)
        if not self._max_retries or status not in self._statuses:
            return False
        if isinstance(error, ExtractionError):
            return False
        # Loading can take minutes, so it has a timeout instead of `max_retries`.
        if status == 503 and _MODEL_LOADING.search(str(error)):
            if attempt * _LOAD_POLL_SECONDS > _LOAD_TIMEOUT_SECONDS:
                raise RunStoppedError(
                    f"The server was still loading its model after {_LOAD_TIMEOUT_SECONDS} "
                    "seconds, so the run was stopped. Check the server's log, then run this again."
                )
            time.sleep(_LOAD_POLL_SECONDS)
            return True
        if attempt > self._max_retries or self.consecutive_failures > _MAX_CONSECUTIVE_FAILURES:
            return False
        wait_seconds = failures.get_retry_delay(error)
        if wait_seconds is None:
            wait_seconds = 2 ** (attempt - 2) * random.uniform(0.75, 1.25)
        if wait_seconds > MAX_WAIT_SECONDS:
            return False
        time.sleep(max(0.0, wait_seconds))
        return True
