"""Extracts the stored fields from a chat completion, and turns them into a `Prediction`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...core.prediction import Prediction
from ...messages.errors import quote_value
from ...text.passage import Passage
from ..errors import ExtractionError
from .answers import AnswerProtocol
from .prices import Price

#: The finish reasons of a reply that the model ended itself. "none" is for an absent reason.
_NORMAL_FINISH_REASONS = (
    "stop",
    "eos",
    "eos_token",
    "end_turn",
    "stop_sequence",
    "complete",
    "none",
)
#: Ollama's original default of 2,048 tokens is the smallest size that servers truncate a prompt to.
_MIN_CONTEXT_TOKENS = 2_000


def extract_reply_fields(response: dict[str, Any], price: Price | None) -> dict[str, Any]:
    """Return the fields of `response` that are stored in records and in the ledger.

    Raises:
        ExtractionError: `response` isn't a chat completion.
    """
    try:
        choice = response["choices"][0]
        message = choice["message"]
        usage = response.get("usage") or {}
        input_tokens = usage.get("prompt_tokens")
        output_tokens = usage.get("completion_tokens")
        provider_fields = message.get("provider_specific_fields") or {}
        finish_reason = choice.get("finish_reason")
        content = message.get("content")
        reasoning = message.get("reasoning_content") or message.get("reasoning")
        token_details = usage.get("completion_tokens_details") or {}
        has_reasoning = bool(reasoning or token_details.get("reasoning_tokens"))
        if isinstance(content, list):  # Content parts, of which some may be reasoning.
            has_reasoning = has_reasoning or any(part.get("type") != "text" for part in content)
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        is_finished = str(finish_reason).lower() in _NORMAL_FINISH_REASONS
        # If a server's reasoning parser finds no end marker, it puts all the output in `reasoning`.
        if is_finished and isinstance(reasoning, str) and not (content or "").strip():
            content = reasoning
    except (LookupError, TypeError, AttributeError):
        raise ExtractionError(f"The reply is no chat completion: {quote_value(response)}") from None
    cost = None
    # Some libraries report 0 tokens if the provider reported nothing.
    if price and type(input_tokens) is int and type(output_tokens) is int and input_tokens:
        cost = price.compute_cost(input_tokens, output_tokens)
    return {
        "returned_producer": response.get("provider"),
        "returned_model": response.get("model"),
        "response_id": response.get("id"),
        "finish_reason": "stop" if is_finished else finish_reason,
        "refusal": message.get("refusal") or provider_fields.get("refusal"),
        "content": content,
        "thought": has_reasoning or "<think>" in str(content),
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cost": cost,
    }


def build_prediction(
    protocol: AnswerProtocol, usage: Mapping[str, Any], passage: Passage, labels: Sequence[str]
) -> Prediction:
    """Convert the reply fields in `usage` to a prediction. An invalid reply gives a failure."""
    error_message = _check_generation(usage) or _check_truncation(protocol, usage, passage)
    if error_message:
        return Prediction.failure(error_message, usage=usage)
    try:
        prediction, aligned_count = protocol.parse_answer(usage["content"], passage, labels)
    except ExtractionError as error:
        return Prediction.failure(str(error), usage=usage)
    if aligned_count:
        usage = {**usage, "aligned": aligned_count}
    return prediction._replace(usage=usage)


def _check_generation(usage: Mapping[str, Any]) -> str | None:
    """Return an error message if the model refused or didn't finish, or else None."""
    finish_reason = usage["finish_reason"]
    if usage["refusal"]:
        return f"The model refused: {quote_value(usage['refusal'], 200)}"
    if finish_reason == "stop":
        return None
    if finish_reason != "length":
        remedy = ""
    elif usage.get("thought") or not usage["content"]:
        remedy = (
            " The model's thinking used up the limit. Shorten it with "
            "`--reasoning-effort low`, or allow more with `--max-output-tokens 16000`, which "
            "for a paid model needs `--max-cost` too."
        )
    else:
        remedy = " Raise `--max-output-tokens`, or use `--windows`."
    return (
        f"The generation is unfinished: its finish reason is {quote_value(finish_reason)}.{remedy}"
    )


def _check_truncation(
    protocol: AnswerProtocol, usage: Mapping[str, Any], passage: Passage
) -> str | None:
    """Return an error message if the server read too few tokens for `passage`, or else None."""
    word_count = len(passage.text.split())
    token_count = usage["input_tokens"]
    is_truncated = type(token_count) is int and (
        0 < token_count < word_count
        or _MIN_CONTEXT_TOKENS <= token_count < protocol.count_min_tokens(passage)
    )
    if not is_truncated:
        return None
    return (
        f"The server read {token_count:,} tokens of a text with {word_count:,} words, so it "
        "truncated the prompt. Raise its context size (OLLAMA_CONTEXT_LENGTH for Ollama), or use "
        f"`--context-size {token_count}` with `--windows` and "
        f"`--max-output-tokens {token_count // 4}`."
    )
