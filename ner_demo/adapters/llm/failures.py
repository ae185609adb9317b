"""Classifies a failed request: whether it was billed, and whether to retry, adapt or stop."""

import json
import os
import re
from email.utils import parsedate_to_datetime
from time import time
from typing import Any

from ..errors import RunStoppedError

#: Patterns for the errors that fail every request of an account, each with its remedy.
_ACCOUNT_ERROR_REMEDIES = {
    r"location is not supported|unsupported_country|not (?:available|supported) in your "
    r"(?:region|country)|unsupported countries": "Use a provider that serves your region.",
    r"insufficient_quota|credit balance is too low|PerDay|billing_(?:hard_limit_reached|not_active"
    r"|error)|(?:reached|exceeded)[\w ]* (?:usage|spend(?:ing)?) (?:limit|cap)|Key limit exceeded"
    r"|Budget has been exceeded": "Check the account's credit and its usage limits.",
    r"API key (?:not valid|expired)|API_KEY_INVALID|PERMISSION_DENIED|permission_error"
    r"|AccessDenied|(?:does not|doesn't|don't) have (?:access|permission)|account_deactivated"
    r"|organization (?:has been disabled|must be verified)": "Check the API key's permissions.",
}
#: From chat templates (Gemma's, Mistral's), and from OpenAI, Gemini and Bedrock.
_NO_SYSTEM_ROLE = re.compile(
    r"system (?:role|message|prompt)s? (?:is |are )?(?:not |un)supported|roles must alternate"
    r"|only user and assistant roles|(?:not|n't) support \W*system"
    r"|developer instruction is not enabled",
    re.IGNORECASE,
)
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_MIN_SECRET_LENGTH = 8
_MAX_SUMMARY_LENGTH = 300


class ResponseBodyError(Exception):
    """An error that a gateway reported in the body of a response with HTTP status 200."""

    def __init__(self, body: Any, has_started: bool) -> None:
        super().__init__(str(body))
        self.body = body
        #: Whether the model had begun to generate, so that the request may be billed.
        self.has_started = has_started
        fields = body if isinstance(body, dict) else {}
        codes = (str(fields.get(name)) for name in ("code", "status", "status_code"))
        status = next((code for code in codes if re.fullmatch(r"[45]\d\d", code)), None)
        if status is None and re.search(r"rate.?limit|overloaded", str(body), re.IGNORECASE):
            status = "429"
        self.status_code = int(status or 200)


def raise_for_body_error(response: Any) -> None:
    """Raise `ResponseBodyError` if `response`, or its first choice, has an `error`."""
    match response:
        case {"choices": [{"error": body}, *_]} if body:
            raise ResponseBodyError(body, has_started=True)
        case {"error": body} if body:
            raise ResponseBodyError(body, has_started=bool(response.get("choices")))


def has_network_cause(error: BaseException) -> bool:
    """Return whether `error` was caused by a network call, or by parsing its response.

    LiteLLM's local errors have the same types as the OpenAI SDK's, so only the causes differ.
    """
    cause = error.__cause__ or error.__context__
    if cause is None:
        return False
    library = type(cause).__module__.partition(".")[0]
    return (
        library.startswith(("httpx", "httpcore"))
        or isinstance(cause, OSError | json.JSONDecodeError)
        or has_network_cause(cause)
    )


def raise_if_fatal(error: Exception, model: str) -> None:
    """Raise `RunStoppedError` if every other request to `model` would fail with `error` too."""
    status = get_http_status(error)
    account_remedies = [
        remedy
        for pattern, remedy in _ACCOUNT_ERROR_REMEDIES.items()
        if re.search(pattern, _get_full_text(error), re.IGNORECASE)
    ]
    if status in (401, 402) or (status and account_remedies):
        cause = "refused this account"
        remedy = account_remedies[0] if account_remedies else "Check the API key and its credit."
    elif status == 404:
        cause = "doesn't have it"
        remedy = "Check the model's name, and that a URL ends in /v1."
    elif rejects_parameter(error, "reasoning_effort|does not support thinking"):
        cause = "refused the effort"
        remedy = "Leave `--reasoning-effort` out, or choose another."
    elif rejects_parameter(error, "temperature"):
        cause = "refused the temperature"
        remedy = "Leave `--temperature` out."
    else:
        return
    raise RunStoppedError(
        f"The server of {model} {cause}, so the run was stopped: {summarize_error(error)} {remedy}"
    ) from None


def rejects_parameter(error: Exception, pattern: str) -> bool:
    """Return whether the server rejected the request for a parameter that matches `pattern`."""
    return get_http_status(error) in (400, 422) and bool(re.search(pattern, _get_full_text(error)))


def rejects_system_role(error: Exception) -> bool:
    """Return whether the server rejected the request for its system message."""
    # llama.cpp reports an exception in a chat template with status 500.
    status = get_http_status(error)
    return status in (400, 422, 500) and bool(_NO_SYSTEM_ROLE.search(_get_full_text(error)))


def _get_full_text(error: BaseException) -> str:
    """Return the message and response body of `error`, and of each of its causes.

    The message omits fields of the body such as `code` and `details`. LiteLLM's errors drop the
    body, so only their causes have it.
    """
    cause = error.__cause__ or error.__context__
    cause_text = _get_full_text(cause) if cause else ""
    return f"{error} {getattr(error, 'body', None) or ''} {cause_text}"


def summarize_error(error: Exception) -> str:
    """Return the message of `error` as one short line, without a traceback or secrets."""
    message = str(error).partition("\nTraceback")[0]
    return redact_secrets(" ".join(message.split()))[:_MAX_SUMMARY_LENGTH]


def get_http_status(error: Exception) -> int | None:
    """Return the HTTP status of `error`, or None if there was no response."""
    if re.search("Timeout|Connection", type(error).__name__):
        return None
    status = getattr(error, "status_code", None)
    return status if isinstance(status, int) else None


def is_unbilled(error: BaseException) -> bool:
    """Return whether the request certainly cost nothing: it was rejected, or never connected."""
    if isinstance(error, RunStoppedError):
        return True
    if isinstance(error, ResponseBodyError) and error.has_started:
        return False
    if isinstance(error, Exception) and 400 <= (get_http_status(error) or 0) < 500:
        return True
    cause = error.__cause__ or error.__context__
    is_connect_error = type(error).__name__ in ("ConnectError", "ConnectTimeout")
    return is_connect_error or (cause is not None and is_unbilled(cause))


def get_retry_delay(error: Exception) -> float | None:
    """Return the number of seconds that the server asked to wait, or None."""
    headers = getattr(error, "litellm_response_headers", None)
    headers = headers or getattr(getattr(error, "response", None), "headers", None) or {}
    # Gemini puts the delay in the body, as a RetryInfo.
    delay_match = re.search(r"retryDelay\W+([\d.]+)s", _get_full_text(error))
    retry_after = headers.get("retry-after") or (delay_match[1] if delay_match else "")
    try:
        if milliseconds := headers.get("retry-after-ms"):
            return float(milliseconds) / 1000
        if re.fullmatch(r"[\d.]+", retry_after):
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time()
    except ValueError:
        return None


def redact_secrets(message: str) -> str:
    """Replace API keys in `message`, since providers echo all or part of an invalid key."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= _MIN_SECRET_LENGTH:
            message = message.replace(value, "[hidden]")
    return re.sub(r"\bsk-[\w*.-]{4,}|(?<=[?&]key=)[\w-]+", "[hidden]", message)
