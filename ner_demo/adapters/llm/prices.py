"""A model's price and context size, from its pin or from LiteLLM."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from ...models import CHAT_MODELS
from .transports import import_litellm


@dataclass(frozen=True)
class Price:
    """A model's token prices. Discounts for cached input are ignored, so costs are upper bounds."""

    model: str

    def compute_cost(self, input_tokens: int, output_tokens: int) -> float:
        """Return the cost in US dollars, at the long-context rate where that applies."""
        if pin := CHAT_MODELS.get(self.model):
            return (input_tokens * pin.input_price + output_tokens * pin.output_price) / 1e6
        input_cost, output_cost = import_litellm().cost_per_token(
            self.model, input_tokens, output_tokens
        )
        # Any output token may be a reasoning token, for which some providers charge more.
        reasoning_rate = _get_model_info(self.model).get("output_cost_per_reasoning_token") or 0
        return float(input_cost + max(output_cost, output_tokens * reasoning_rate))


def find_price(model: str) -> Price | None:
    """Return the price of `model`, or None if it is unknown. A price of 0 counts as unknown."""
    rate_keys = ("input_cost_per_token", "output_cost_per_token", "tiered_pricing")
    if model not in CHAT_MODELS and not any(map(_get_model_info(model).get, rate_keys)):
        return None
    price = Price(model)
    return price if price.compute_cost(1, 1) else None


def find_context_size(model: str) -> int | None:
    """Return the context size of `model` in tokens, or None if it is unknown."""
    if pin := CHAT_MODELS.get(model):
        return pin.context_size
    context_size = _get_model_info(model).get("max_input_tokens")
    return context_size if isinstance(context_size, int) else None


@cache
def _get_model_info(model: str) -> dict[str, Any]:
    try:
        return dict(import_litellm().get_model_info(model))
    except Exception:  # LiteLLM raises a bare Exception for an unknown model, or isn't installed.
        return {}
