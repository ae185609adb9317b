"""Two ways to send one chat request: the OpenAI SDK, and LiteLLM. Neither retries by itself."""

import contextlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ...extras import import_optional
from ...io.serialize import compute_text_sha256
from ...messages.errors import InputError, format_list, quote_value
from ..errors import LoadError, RunStoppedError
from .failures import has_network_cause, raise_for_body_error, summarize_error
from .retries import RetryPolicy

#: Takes a request, and returns the response as plain data.
RequestSender = Callable[[dict[str, Any]], dict[str, Any]]

_TIMEOUT_SECONDS = 300


def load_env_file() -> None:
    """Load `.env` from the working directory, without overriding environment variables."""
    import_optional("dotenv", "llm").load_dotenv(Path.cwd() / ".env", encoding="utf-8-sig")


def _create_openai_client(self_hosted_url: str | None) -> Any:
    openai = import_optional("openai", "llm")
    options: dict[str, Any] = {"max_retries": 0, "timeout": _TIMEOUT_SECONDS}
    if not self_hosted_url:
        if not os.environ.get("OPENAI_API_KEY"):
            raise LoadError("OPENAI_API_KEY isn't set. Export it, or copy .env.example to .env.")
        url = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        return openai.OpenAI(base_url=url, **options)
    # By default, the SDK would send the environment's OpenAI credentials and headers to any server.
    custom_headers = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
    omitted_names = ["OpenAI-Organization", "OpenAI-Project"]
    omitted_names += [header.partition(":")[0].strip() for header in custom_headers]
    api_key = _get_self_hosted_key()
    headers = dict.fromkeys(omitted_names, openai.Omit()) | {"Authorization": f"Bearer {api_key}"}
    return openai.OpenAI(
        base_url=self_hosted_url, api_key=api_key, default_headers=headers, **options
    )


class Route(NamedTuple):
    """The destination of a model's requests."""

    #: The model name in each request.
    model: str
    #: The URL of a self-hosted server, whose requests are free.
    url: str | None = None
    #: Set if the requests go through LiteLLM.
    provider: str | None = None
    #: The context size in tokens, if the server reports it.
    context_size: int | None = None


def resolve_route(name: str | None, url: str | None, retry_policy: RetryPolicy) -> Route:
    """Return the route for model `name`. If `name` is None, ask the server at `url` for it."""
    if name is None:
        served_name, context_size = _fetch_served_model(url or "", retry_policy)
        return Route(served_name, url, context_size=context_size)
    provider, slash, unprefixed_name = name.partition("/")
    if slash and provider in ("ollama", "ollama_chat"):
        host = url or os.environ.get("OLLAMA_API_BASE") or "http://localhost:11434"
        return Route(unprefixed_name, host.rstrip("/").removesuffix("/v1") + "/v1")
    # On a self-hosted server, openai/gpt-oss-20b is a repository name, with no provider prefix.
    is_repository_name = (
        url and slash and (provider == "openai" or provider not in import_litellm().provider_list)
    )
    return Route(name, url, provider if slash and not is_repository_name else None)


def _list_models(url: str, retry_policy: RetryPolicy) -> list[dict[str, Any]]:
    attempt = 0
    while True:
        attempt += 1
        try:
            return list(_create_openai_client(url).models.list().model_dump()["data"])
        except InputError as error:
            raise LoadError(error) from None
        except Exception as error:
            if not retry_policy.wait_for_retry(error, attempt):
                raise LoadError(
                    f"{url} didn't list its models ({summarize_error(error)}). Check that the "
                    "server is running and that the URL ends in /v1, or name the model as llm:NAME."
                ) from None


def _fetch_served_model(url: str, retry_policy: RetryPolicy) -> tuple[str, int | None]:
    """Return the name of the only model at `url`, and its context size if it is reported."""
    models = _list_models(url, retry_policy)
    if len(models) != 1:
        names = [model["id"] for model in models]
        raise InputError(f"{url} serves {quote_value(names, 200)}. Name one, as in llm:NAME.")
    model = models[0]
    context_size = model.get("max_model_len") or (model.get("meta") or {}).get("n_ctx")
    return model["id"], context_size


def create_openai_sender(self_hosted_url: str | None) -> RequestSender:
    """Return a function that sends a request with the OpenAI SDK."""
    completions = _create_openai_client(self_hosted_url).chat.completions.with_raw_response

    def send_request(request: dict[str, Any]) -> dict[str, Any]:
        response = completions.create(**request).http_response.json()
        raise_for_body_error(response)
        return dict(response)

    return send_request


def create_litellm_sender(self_hosted_url: str | None) -> RequestSender:
    """Return a function that sends a request with LiteLLM."""
    litellm = import_litellm()
    options: dict[str, Any] = {"num_retries": 0, "max_retries": 0, "timeout": _TIMEOUT_SECONDS}
    if self_hosted_url:
        options |= {"api_base": self_hosted_url, "api_key": _get_self_hosted_key()}

    def send_request(request: dict[str, Any]) -> dict[str, Any]:
        logged_bodies: list[Any] = []

        def log_call(call: dict[str, Any]) -> None:
            logged_bodies.append(call.get("original_response"))

        try:
            response = litellm.completion(**request, **options, logger_fn=log_call)
        except Exception as error:
            # LiteLLM can't parse content that comes in parts, but it has logged the reply.
            if reply := _get_logged_completion(logged_bodies):
                return reply
            # LiteLLM reports a missing key as a failed connection, which would be counted as spent
            # and retried. `validate_environment` can't run first, because it demands keys that
            # other authentication methods make unnecessary.
            missing_keys = litellm.validate_environment(request["model"])["missing_keys"]
            if self_hosted_url or not missing_keys or has_network_cause(error):
                raise
            raise RunStoppedError(
                f"Nothing was sent to {request['model']}: {summarize_error(error)} These aren't "
                f"set: {format_list(missing_keys)}. Export what it needs, or put it in .env."
            ) from None
        _get_logged_completion(logged_bodies)  # Raises for an `error` that LiteLLM has dropped.
        return dict(response.model_dump(warnings=False))

    return send_request


def _get_logged_completion(logged_bodies: list[Any]) -> dict[str, Any] | None:
    """Return the chat completion that LiteLLM logged. Raise if its body reports an error."""
    for body in logged_bodies:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            reply = json.loads(body) if isinstance(body, str) else body
            raise_for_body_error(reply)
            if reply["choices"]:
                return dict(reply)
    return None


def get_thinking_budget(model_route: Route, reasoning_effort: str | None) -> int:
    """Return the `budget_tokens` that LiteLLM sends to a Claude model for this effort, or 0."""
    if not (model_route.provider and reasoning_effort):
        return 0
    litellm = import_litellm()
    try:
        parameters = litellm.utils.get_optional_params(
            model=model_route.model.partition("/")[2],
            custom_llm_provider=model_route.provider,
            reasoning_effort=reasoning_effort,
        )
    except litellm.BadRequestError:  # The first request raises it again, and stops the run.
        return 0
    return int((parameters.get("thinking") or {}).get("budget_tokens") or 0)


def import_litellm() -> Any:
    """Import LiteLLM in offline mode, with its telemetry and debug messages off."""
    # Otherwise it reads any .env file above its own directory, and fetches price maps, headers and
    # tokenizers. It reads these variables on later calls too, so they have to stay set.
    os.environ.update(LITELLM_MODE="PRODUCTION", LITELLM_OFFLINE_MODE="true")
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True")
    litellm = import_optional("litellm", "llm")
    litellm.suppress_debug_info = True
    litellm.telemetry = False
    return litellm


def _get_self_hosted_key() -> str:
    return os.environ.get("SELF_HOSTED_API_KEY") or "none"


def get_endpoint_hash() -> str | None:
    """Return a short hash of `OPENAI_BASE_URL`, which may hold credentials, or None if unset."""
    url = os.environ.get("OPENAI_BASE_URL")
    env_path = Path.cwd() / ".env"
    if url is None and env_path.is_file():  # `load_env_file` runs only when the model loads.
        env_values = import_optional("dotenv", "llm").dotenv_values(env_path, encoding="utf-8-sig")
        url = env_values.get("OPENAI_BASE_URL")
    return compute_text_sha256(url)[:12] if url else None
