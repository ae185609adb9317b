"""The permission check, request limits and ledger of a paid LLM."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from ...messages.errors import InputError
from ..billing import Billing
from ..settings import LlmOptions
from . import request_limits
from .budget import Budget


@dataclass(frozen=True, kw_only=True)
class PaidBilling(Billing):
    """The billing of a model whose provider charges for each request."""

    model_name: str
    options: LlmOptions
    budget: Budget
    has_price: bool
    output_limit: int
    worker_count: int

    is_paid = True

    def record_to(self, ledger: Path | None) -> AbstractContextManager[object]:
        return self.budget.record_to(ledger)

    def authorize_job(self, texts: Sequence[str], repeats: int = 1) -> str:
        self.require_permission()
        if self.options.max_cost is not None:
            return (
                f"{self.model_name} is paid for. The ceiling is ${self.options.max_cost:g}, of "
                f"which ${self.budget.spent:.4f} is spent; up to {self.worker_count} requests run "
                "at once."
            )
        request_limits.require_within_limits(texts, repeats, self.options)
        limits = request_limits.format_limits(self.output_limit)
        return f"{self.model_name} is paid for, and capped at {limits}."

    def require_permission(self) -> None:
        """Raise `InputError` without `allow_paid`, or if `max_cost` can't be enforced."""
        if not self.options.allow_paid:
            raise InputError(
                f"{self.model_name} costs money. Add `--allow-paid`, or name "
                "your own server with `--self-hosted URL`."
            )
        if self.options.max_cost is not None and not self.has_price:
            raise InputError(
                f"The price of {self.model_name} is unknown, so `--max-cost` can't be held. "
                "Upgrade litellm for a newer price list, or stay within the caps by leaving the "
                "flag out."
            )
