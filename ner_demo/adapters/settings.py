"""The settings for loading and running a model."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from ..core.candidates import Threshold
from ..core.dataset import Dataset
from ..core.gold_policy import select_gold
from ..messages.errors import InputError, quote_value, require_choice

WORD_SOURCES = ("gold", "own")
DECODERS = ("argmax", "viterbi")
DTYPES = ("float32", "float16", "bfloat16", "int8")
ANSWER_FORMATS = ("words", "offsets")
ALIGNMENTS = ("strict", "nearest")
REASONING_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh")
MAX_CONCURRENCY = 256


@dataclass(frozen=True)
class LlmOptions:
    """The settings that apply only to LLMs. Each is also a flag: `max_cost` is `--max-cost`.

    Attributes:
        allow_paid: Whether requests that cost money are allowed, within small request limits.
        max_cost: The maximum cost in US dollars over the model's lifetime. It replaces the
            request limits.
        self_hosted: The URL of your own OpenAI-compatible server.
        concurrency: The maximum number of concurrent requests. The default is 16 with
            `max_cost`, and otherwise 1.
        retries: The number of retries after a transient error. It applies only with `max_cost`
            or `concurrency`.
        answer_format: How a reply locates mentions: by numbered `words` or by `offsets`.
        guidelines: Definitions of the labels, which are added to the prompt.
        temperature: The sampling temperature. By default none is sent.
        max_output_tokens: The maximum number of tokens in one reply.
        context_size: The context size in tokens, if neither LiteLLM nor the server reports it.
        reasoning_effort: A reasoning model's effort, from `none` to `xhigh`. By default none is
            sent.
        align: `strict` rejects a mention with an incorrect position. `nearest` moves it to its
            nearest occurrence in the text.
        examples: The gold documents from which few-shot examples are sampled.
        shots: The number of few-shot examples before each text. The default is 5 with `examples`.
        seed: The random seed for sampling the examples.

    Raises:
        InputError: A value is invalid.
    """

    allow_paid: bool = False
    max_cost: float | None = None
    self_hosted: str | None = None
    concurrency: int | None = None
    retries: int = 5
    answer_format: str = "words"
    guidelines: str = ""
    temperature: float | None = None
    max_output_tokens: int = 2_048
    context_size: int | None = None
    reasoning_effort: str | None = None
    align: str = "strict"
    examples: Dataset | None = None
    shots: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for flag, value, minimum, maximum in (
            ("max-cost", self.max_cost, 0, 1e6),
            ("concurrency", self.concurrency, 1, MAX_CONCURRENCY),
            ("retries", self.retries, 0, 20),
            ("temperature", self.temperature, 0, 2),
            ("max-output-tokens", self.max_output_tokens, 1, math.inf),
            ("context-size", self.context_size, 1, math.inf),
            ("shots", self.shots, 0, 100),
        ):
            if value is not None:
                _require_number(flag, value, minimum, maximum)
        _require_booleans(self, "allow_paid")
        if isinstance(self.examples, Dataset):
            object.__setattr__(self, "examples", select_gold(self.examples, "examples", log=True))
        require_choice("answer format", self.answer_format, ANSWER_FORMATS)
        require_choice("alignment", self.align, ALIGNMENTS)
        require_choice("reasoning effort", self.reasoning_effort or "low", REASONING_EFFORTS)
        url = self.self_hosted
        if url is not None and not re.fullmatch(r"https?://[^\s@?/]+(/[^\s?]*)?", str(url)):
            raise InputError(
                "`--self-hosted` takes a plain URL, such as http://localhost:8080/v1. If the "
                "server needs a key, put it in SELF_HOSTED_API_KEY."
            )


@dataclass(frozen=True)
class Settings:
    """The settings for loading and running any model. Each is also a parameter of `load_model`.

    Attributes:
        threshold: Only spans that score above it are kept. A mapping gives one for each label.
            By default only zero-shot span models have a threshold.
        device: `cpu`, `cuda`, `cuda:1`, `mps`, or `auto` for a GPU if one is available.
        download: Whether a checkpoint that isn't cached may be downloaded.
        nested: Whether a span may lie inside another.
        windows: Whether a text over the length limit is processed in overlapping windows,
            instead of failing.
        words: `gold` passes a document's tokens to the model if it has any, and `own` passes its
            raw text.
        decode: `argmax` or `viterbi`, for a token classifier. The default comes from its pin.
        optimize: Whether to apply the library optimizations, each verified as the model loads.
        llm: The settings that apply only to LLMs. `load_model` takes their fields directly.
        model_encoding: The encoding of a dictionary file, if it isn't UTF-8.
        dtype: `float32`, `float16`, `bfloat16`, or `int8` for the experts of a sparse model. The
            default is half precision on a GPU, and `float32` on a CPU.
        max_length: Lowers the model's input limit to this number of subwords.

    Raises:
        InputError: A value is invalid.
    """

    threshold: Threshold | None = None
    device: str = "cpu"
    download: bool = False
    nested: bool = False
    windows: bool = False
    words: str = "gold"
    decode: str | None = None
    optimize: bool = True
    llm: LlmOptions = field(default_factory=LlmOptions)
    model_encoding: str | None = None
    dtype: str | None = None
    max_length: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.threshold, Mapping):
            for label_threshold in self.threshold.values():
                _require_number("threshold", label_threshold, 0, 1)
        elif self.threshold is not None:
            _require_number("threshold", self.threshold, 0, 1)
        require_choice("choice of words", self.words, WORD_SOURCES)
        require_choice("decoder", self.decode or DECODERS[0], DECODERS)
        require_choice("dtype", self.dtype or DTYPES[0], DTYPES)
        if self.max_length is not None:
            _require_number("max-length", self.max_length, 8, math.inf)
        _require_booleans(self, "download", "nested", "windows", "optimize")

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> "Settings":
        """Create settings from a flat mapping, such as parsed flags or a plan's entry.

        Args:
            values: Values by the name of a field of `Settings` or of `LlmOptions`.

        Returns:
            The settings, with the default for each field that isn't in `values`.

        Raises:
            InputError: A name is unknown, or a value is invalid.
        """
        general_names = [setting.name for setting in fields(cls)]
        llm_names = {option.name for option in fields(LlmOptions)}
        for name in values:
            require_choice("setting", name, [*general_names, *llm_names])
        general_values = {name: value for name, value in values.items() if name not in llm_names}
        llm_values = {name: value for name, value in values.items() if name in llm_names}
        return cls(**general_values, llm=LlmOptions(**llm_values))

    def apply_max_length(self, model_limit: int) -> int:
        """Lower a model's input limit to `max_length`, if that is set.

        Args:
            model_limit: The maximum number of subwords that the model supports.

        Returns:
            The effective limit, in subwords.
        """
        return min(model_limit, int(self.max_length or model_limit))

    def get_non_default_values(self) -> dict[str, Any]:
        """Collect the fields that differ from their defaults.

        Returns:
            The value of each such field, by name.
        """
        defaults = vars(Settings())
        return {name: value for name, value in vars(self).items() if value != defaults[name]}


@dataclass(frozen=True)
class AnswerSettings:
    """The settings that affect a model's predictions, with the model's defaults filled in.

    An LLM's options are part of its identity instead. A field is None if it didn't apply, or
    wasn't recorded.
    """

    threshold: Threshold | None = None
    device: str | None = None
    nested: bool | None = None
    windows: bool | None = None
    words: str | None = None
    decode: str | None = None
    optimize: bool | None = None
    dtype: str | None = None
    max_length: int | None = None


def _require_number(flag: str, value: object, minimum: float, maximum: float) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not minimum <= value <= maximum
    ):
        is_unbounded = maximum == math.inf
        bounds = f"at least {minimum:g}" if is_unbounded else f"from {minimum:g} to {maximum:g}"
        raise InputError(f"`--{flag}` must be a number {bounds}, not {quote_value(value)}.")


def _require_booleans(settings: object, *names: str) -> None:
    for name in names:
        if not isinstance(value := getattr(settings, name), bool):
            raise InputError(f"{name} must be true or false, not {quote_value(value)}.")
