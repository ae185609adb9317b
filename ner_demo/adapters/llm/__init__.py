"""`llm` and `llm:PROVIDER/MODEL`: a chat model as an annotator, with its spending bounded."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from ...core.prediction import Prediction
from ...core.signature import compute_json_digest
from ...io.serialize import encode_utf8, to_json
from ...messages.errors import InputError
from ...models import PINS, Pin
from ...text.passage import Passage
from ...text.words import Word, tokenize_visible_text
from ..base import Adapter, Backend, copy_adapter
from ..errors import RunStoppedError, TooLongError, check_length
from ..settings import Settings
from . import failures, prices, replies, request_limits, transports
from .answers import AnswerProtocol
from .billing import PaidBilling
from .budget import Budget
from .dialect import Dialect
from .examples import DEFAULT_SHOT_COUNT, Examples
from .retries import BUSY_STATUSES, TRANSIENT_STATUSES, RetryPolicy

DEFAULT_CONCURRENCY = 16

#: The output limit leaves at least this many tokens for the answer, beyond a thinking budget.
_MIN_ANSWER_TOKENS = 1_024
#: An allowance for the tokens that a provider adds around the messages and the schema.
_FRAMING_TOKENS = 1_000
_MAX_ERROR_LENGTH = 500


class Llm(Adapter):
    """The adapter for a chat model, from a paid provider or on a self-hosted server."""

    backend = Backend("llm", 3)
    batch_budget = 0
    is_compute_bound = False

    def __init__(self, pin: Pin, settings: Settings) -> None:
        options = settings.llm
        self._options = options
        self._retry_policy = RetryPolicy(options.retries, BUSY_STATUSES)
        uses_served_model = pin is PINS["llm"] and options.self_hosted
        self._route = transports.resolve_route(
            None if uses_served_model else pin.target, options.self_hosted, self._retry_policy
        )
        self._model_name = self._route.model
        self._is_paid = self._route.url is None
        # A provider's model name identifies the model. A self-hosted server's weights can change.
        self.has_complete_identity = self._is_paid
        self.needs_warmup = not self._is_paid

        self._uses_windows = settings.windows
        self._repetition = 0
        self._protocol = AnswerProtocol(
            options.answer_format, settings.nested, options.guidelines, options.align
        )
        self._examples = self._sample_examples(excluded_texts=())
        self.reads_words = options.answer_format == "words"

        if self._is_paid:
            self._price = prices.find_price(self._model_name)
            known_context_size = prices.find_context_size(self._model_name)
        else:
            self._price = None
            known_context_size = self._route.context_size
        self.max_input_length = options.context_size or known_context_size

        self._has_request_limits = self._is_paid and options.max_cost is None
        if self._has_request_limits:
            self._retry_policy = RetryPolicy(0, ())
        elif options.max_cost is not None or (options.concurrency or 1) > 1:
            self._retry_policy = RetryPolicy(options.retries, TRANSIENT_STATUSES)
            self.max_concurrency = options.concurrency or DEFAULT_CONCURRENCY

        # Anthropic counts thinking towards the limit, and rejects a limit that isn't above it.
        thinking_budget = transports.get_thinking_budget(self._route, options.reasoning_effort)
        answer_tokens = min(options.max_output_tokens, _MIN_ANSWER_TOKENS)
        self._output_limit = max(options.max_output_tokens, thinking_budget + answer_tokens)
        self._budget = Budget(options.max_cost)
        if self._is_paid:
            self.billing = PaidBilling(
                model_name=self._model_name,
                options=options,
                budget=self._budget,
                has_price=self._price is not None,
                output_limit=self._output_limit,
                worker_count=self.max_concurrency,
            )
        is_unknown_server = not (self._is_paid or self._route.provider)
        self._dialect = Dialect(options, self._output_limit, send_both_limits=is_unknown_server)
        self.identity = self._build_identity(settings)

    def _build_identity(self, settings: Settings) -> dict[str, Any]:
        """Return `identity`. It is part of every record key, so its content must stay stable."""
        url = self._route.url
        provider = self._route.provider
        return {
            "producer": "self-hosted" if url else provider or "openai",
            "model": self._model_name,
            "transport": "litellm" if provider else "openai",
            **({"url": url} if url else {}),
            **asdict(self._protocol),
            "temperature": self._options.temperature,
            "reasoning_effort": self._options.reasoning_effort,
            "examples": self._examples.get_identity(),
            "endpoint": transports.get_endpoint_hash() if self._is_paid else None,
            "window": self._get_window_identity(settings),
        }

    def _get_window_identity(self, settings: Settings) -> list[int | None] | None:
        """Return the values that determine where a long text is split, or None without windows."""
        return [self.max_input_length, self._output_limit] if settings.windows else None

    def _sample_examples(self, excluded_texts: Iterable[str]) -> Examples:
        gold = self._options.examples
        shot_count = self._options.shots
        if gold is None and shot_count:
            raise InputError("`--shots` needs the gold to draw from, as `--examples GOLD`.")
        if gold is None:
            return Examples()
        return Examples.from_gold(
            gold,
            shot_count=DEFAULT_SHOT_COUNT if shot_count is None else shot_count,
            seed=self._options.seed,
            nested=self._protocol.nested,
            excluded_texts=excluded_texts,
        )

    def without_examples_in(self, texts: Iterable[str]) -> Adapter:
        if not self._examples.shot_count:
            return self
        examples = self._sample_examples(texts)
        identity = {**self.identity, "examples": examples.get_identity()}
        return copy_adapter(self, _examples=examples, identity=identity)

    def with_settings(self, settings: Settings) -> Adapter:
        identity = {**self.identity, "window": self._get_window_identity(settings)}
        return copy_adapter(self, _uses_windows=settings.windows, identity=identity)

    def for_repetition(self, repetition: int) -> Adapter:
        return copy_adapter(self, _repetition=repetition) if repetition else self

    def estimate_cost(
        self, passages: Sequence[Passage], labels: Sequence[str]
    ) -> tuple[float, float] | None:
        if self._price is None:
            return None if self._is_paid else (0.0, 0.0)
        requests = [self._build_request(passage, labels) for passage in passages]
        # Assume three bytes in a token, and an answer about as long as the text.
        expected_cost = sum(
            self._price.compute_cost(_count_bytes(request) // 3, 10 + len(passage.text) // 3)
            for request, passage in zip(requests, passages, strict=True)
        )
        max_cost = sum(self._compute_max_cost(request) or 0.0 for request in requests)
        return expected_cost, max_cost

    def load(self) -> None:
        if isinstance(self.billing, PaidBilling):
            self.billing.require_permission()
            transports.load_env_file()
        if self._route.provider:
            self._send_request = transports.create_litellm_sender(self._route.url)
        else:
            self._send_request = transports.create_openai_sender(self._route.url)

    def split_into_words(self, text: str) -> list[Word] | None:
        return tokenize_visible_text(text) if self.reads_words else None

    def measure_length(self, passage: Passage, labels: Sequence[str]) -> int:
        has_character_limit = self._uses_windows or self._has_request_limits
        if has_character_limit and len(passage.text) > request_limits.MAX_CHARACTERS:
            raise TooLongError(len(passage.text), request_limits.MAX_CHARACTERS, "characters")
        # No tokenizer is available. Numbered words take about one token for every two bytes.
        token_count = _count_bytes(self._build_request(passage, labels)) // 2 + self._output_limit
        return check_length(
            token_count,
            self.max_input_length,
            "tokens (an estimate, with the prompt and the answer)",
        )

    def predict(self, passages: Sequence[Passage], labels: Sequence[str]) -> list[Prediction]:
        return [self._annotate_passage(passage, labels) for passage in passages]

    def _build_request(self, passage: Passage, labels: Sequence[str]) -> dict[str, Any]:
        examples = self._examples.select_for_text(passage.text)
        dialect = self._dialect
        prompt = self._protocol.build_prompt(
            passage, labels, examples, dialect.response_format, dialect.has_system_role
        )
        return {"model": self._model_name, **prompt, **dialect.parameters}

    def _compute_max_cost(self, request: dict[str, Any]) -> float | None:
        """Return an upper bound on the cost of `request`, counting each input byte as a token."""
        if self._price is None:
            return None
        max_input_tokens = _count_bytes(request) + _FRAMING_TOKENS
        return self._price.compute_cost(max_input_tokens, self._output_limit)

    def _compute_ledger_key(self, request: dict[str, Any]) -> str:
        # The key omits the output limit, so that raising the limit reuses the finished replies.
        key_fields = {name: value for name, value in request.items() if not name.startswith("max_")}
        return compute_json_digest([key_fields, self._repetition, self.identity["endpoint"]])

    def _fetch_reply(self, request: dict[str, Any]) -> dict[str, Any]:
        """Send `request`, and return the stored form of its reply."""
        start_time = time.perf_counter()
        return {
            "requested_producer": self.identity["producer"],
            "requested_model": self._model_name,
            **replies.extract_reply_fields(self._send_request(request), self._price),
            "seconds": time.perf_counter() - start_time,
        }

    def _annotate_passage(self, passage: Passage, labels: Sequence[str]) -> Prediction:
        """Return the prediction for `passage`, from a stored reply or by sending with retries."""
        attempt = 0
        while True:
            attempt += 1
            request = self._build_request(passage, labels)
            key = self._compute_ledger_key(request)
            if self._is_paid:
                stored_reply = self._budget.reserve_request(key, self._compute_max_cost(request))
                if stored_reply:
                    usage = {**stored_reply, "request": request, "reused": True}
                    return replies.build_prediction(self._protocol, usage, passage, labels)
            try:
                reply = self._fetch_reply(request)
            except BaseException as error:
                if self._is_paid:
                    self._budget.record_cost(key, 0.0 if failures.is_unbilled(error) else None)
                if isinstance(error, RunStoppedError) or not isinstance(error, Exception):
                    raise
                failures.raise_if_fatal(error, self._model_name)
                if self._dialect.adapt_to_error(error, request):
                    continue
                if self._retry_policy.wait_for_retry(error, attempt):
                    continue
                self._retry_policy.consecutive_failures += 1
                return _build_failed_prediction(error, request, attempt)
            usage = {**reply, "request": request, "attempts": attempt}
            prediction = replies.build_prediction(self._protocol, usage, passage, labels)
            self._retry_policy.consecutive_failures = 0
            if self._is_paid:
                self._budget.record_cost(key, reply["cost"], None if prediction.error else reply)
            return prediction


def _build_failed_prediction(
    error: Exception, request: dict[str, Any], attempt_count: int
) -> Prediction:
    message = failures.redact_secrets(f"{type(error).__name__}: {error}")
    status = failures.get_http_status(error)
    usage = {"request": request, "attempts": attempt_count, "http_status": status}
    return Prediction.failure(" ".join(message.split())[:_MAX_ERROR_LENGTH], usage=usage)


def _count_bytes(request: dict[str, Any]) -> int:
    return len(encode_utf8(to_json(request)))


create = Llm
