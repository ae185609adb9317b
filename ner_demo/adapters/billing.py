"""The interface through which callers authorize and record a model's spending."""

import contextlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path


class Billing:
    """The billing of a free model, which authorizes every job. A paid model overrides it."""

    is_paid = False

    def record_to(self, ledger: Path | None) -> AbstractContextManager[object]:
        """Return a context in which costs and replies are written to `ledger`."""
        return contextlib.nullcontext()

    def authorize_job(self, texts: Sequence[str], repeats: int = 1) -> str:
        """Return a cost notice for the job, or "" if it is free.

        Raises:
            InputError: The job isn't permitted, or exceeds a request limit.
        """
        return ""
