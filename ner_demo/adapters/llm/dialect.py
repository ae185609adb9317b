"""The request parameters that a server accepts, adapted whenever it rejects one."""

from typing import Any

from ..settings import LlmOptions
from .answers import RESPONSE_FORMATS
from .failures import rejects_parameter, rejects_system_role

#: The newer and the older name of the output limit.
_LIMIT_NAMES = ("max_completion_tokens", "max_tokens")


class Dialect:
    """The response format, message roles and parameters to use with one server.

    OpenAI rejects the older name of the output limit, and Ollama ignores the newer one. So for an
    unknown server, set `send_both_limits`.
    """

    def __init__(self, options: LlmOptions, output_limit: int, send_both_limits: bool) -> None:
        self.response_format = RESPONSE_FORMATS[0]
        self.has_system_role = True
        limit_names = _LIMIT_NAMES if send_both_limits else _LIMIT_NAMES[:1]
        self.parameters: dict[str, Any] = dict.fromkeys(limit_names, output_limit)
        # Many models reject these two, so each is sent only if the user sets it.
        if options.temperature is not None:
            self.parameters["temperature"] = options.temperature
        if options.reasoning_effort is not None:
            self.parameters["reasoning_effort"] = options.reasoning_effort
        self._rejected_limit_names: set[str] = set()

    def adapt_to_error(self, error: Exception, request: dict[str, Any]) -> bool:
        """If `error` rejects the form of `request`, switch to a fallback form and return True."""
        if request["messages"][0]["role"] == "system" and rejects_system_role(error):
            self.has_system_role = False
            return True
        sent_format = request.get("response_format", {"type": "text"})["type"]
        format_pattern = "json_schema|response_format|json_object"
        if sent_format != "text" and rejects_parameter(error, format_pattern):
            fallback = RESPONSE_FORMATS[RESPONSE_FORMATS.index(sent_format) + 1]
            # A concurrent request may already have fallen back further.
            self.response_format = max(self.response_format, fallback, key=RESPONSE_FORMATS.index)
            return True
        return self._switch_limit_name(error, request)

    def _switch_limit_name(self, error: Exception, request: dict[str, Any]) -> bool:
        message = str(error)
        mentioned_names = [
            name for name in _LIMIT_NAMES if name in message and rejects_parameter(error, name)
        ]
        if not mentioned_names:
            return False
        # A message may name both, as in "max_tokens is not supported: use max_completion_tokens".
        rejected_name = min(mentioned_names, key=message.find)
        (other_name,) = set(_LIMIT_NAMES) - {rejected_name}
        if rejected_name not in request or other_name in self._rejected_limit_names:
            return False
        self._rejected_limit_names.add(rejected_name)
        other_parameters = {
            name: value for name, value in self.parameters.items() if name not in _LIMIT_NAMES
        }
        self.parameters = other_parameters | {other_name: request[rejected_name]}
        return True
