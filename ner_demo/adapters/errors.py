"""Model errors: a failure to load, a failure on one text, and a failure that stops the run."""

import re
from collections.abc import Callable
from typing import Any

from ..core.prediction import Prediction
from ..messages.errors import InputError

#: How PyTorch and ONNX Runtime report a failed allocation, on the CPU, CUDA, ROCm and MPS.
_OUT_OF_MEMORY_PATTERN = re.compile(
    r"OutOfMemoryError|[\w:] out of memory|not enough memory|(?:can't|cannot) allocate memory"
    r"|Failed to allocate|bad[_ ]alloc|STATUS_ALLOC_FAILED|ALLOCATION_FAILED|Invalid buffer size"
    r"|smaller than requested bytes",
    re.IGNORECASE,
)


class LoadError(InputError):
    """The model's name is valid, but it can't be found or loaded on this machine."""


class ExtractionError(InputError):
    """A model failed on a text. The message gives the cause."""


class TooLongError(ExtractionError):
    """A text exceeds the model's maximum input length."""

    def __init__(self, length: int, limit: int, unit: str) -> None:
        super().__init__(
            f"The text takes {length:,} {unit}, and the model's limit is {limit:,}. Nothing is "
            "truncated: use `--windows` to read it in overlapping parts."
        )


def check_length(length: int, limit: int | None, unit: str) -> int:
    """Return `length`, or raise `TooLongError` if it exceeds `limit`."""
    if limit is not None and length > limit:
        raise TooLongError(length, limit, unit)
    return length


class RunStoppedError(InputError):
    """An error that would affect every text, such as a missing API key, and so stops the run."""


def create_failure_prediction(error: Exception) -> Prediction:
    """Return the failed `Prediction` for `error`. Raise a run-stopping or out-of-memory error."""
    if isinstance(error, RunStoppedError):
        raise error
    return Prediction.failure(describe_error(error))


def describe_error(error: Exception) -> str:
    """Return the message for `error`. Raise `MemoryError` if it is an out-of-memory error."""
    if is_out_of_memory(error):
        raise MemoryError(str(error)) from error
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` reports a failed memory allocation."""
    if isinstance(error, InputError):
        return False
    message = f"{type(error).__name__}: {error}"
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY_PATTERN.search(message))


def call_capturing_error(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return the result of `function(*arguments)`, or the exception that it raises."""
    try:
        return function(*arguments)
    except Exception as error:
        return error
