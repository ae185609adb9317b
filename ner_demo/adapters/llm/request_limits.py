"""The request limits of a paid run without `--max-cost`."""

from collections.abc import Sequence

from ...messages.errors import InputError
from ..settings import LlmOptions
from .budget import MAX_UNCAPPED_REQUESTS

#: The maximum length of a document without `--max-cost`. It is also the maximum length of a
#: window, so that the answer fits in the output limit.
MAX_CHARACTERS = 4_000
MAX_UNCAPPED_OUTPUT_TOKENS = 2_048


def format_limits(output_limit: int = MAX_UNCAPPED_OUTPUT_TOKENS) -> str:
    """Describe the limits. Only a thinking budget from `--reasoning-effort` raises the default."""
    return (
        f"{MAX_UNCAPPED_REQUESTS} documents of {MAX_CHARACTERS:,} characters, one repetition, "
        f"{output_limit:,} output tokens and no retries"
    )


def require_within_limits(texts: Sequence[str], repeats: int, options: LlmOptions) -> None:
    """Raise `InputError` for the first limit that the job exceeds."""
    max_length = max(map(len, texts), default=0)
    if len(texts) > MAX_UNCAPPED_REQUESTS:
        violation = f"{len(texts):,} documents; try `--limit 32`"
    elif max_length > MAX_CHARACTERS:
        violation = f"a document of {max_length:,} characters"
    elif repeats > 1:
        violation = f"{repeats} repetitions"
    elif options.max_output_tokens > MAX_UNCAPPED_OUTPUT_TOKENS:
        violation = "more output tokens"
    elif (options.concurrency or 1) > 1:
        violation = "concurrent requests"
    else:
        return
    raise InputError(
        f"Nothing was sent. A paid run is capped at {format_limits()}, and this one has "
        f"{violation}. `--max-cost USD` lifts the caps."
    )
