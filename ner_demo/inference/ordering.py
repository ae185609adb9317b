"""Splits a stream into bounded chunks, and restores the order of the results."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import copy_context
from itertools import chain
from typing import Any

from ..core.dataset import Document
from ..messages.errors import InputError, quote_value
from ..text.passage import Passage

#: A chunk ends early if it has this many characters for each copy of the model.
_MAX_CHUNK_CHARACTERS = 2_000_000


_TYPES_WITH_TEXT = (Document, Passage)


def split_into_chunks(
    texts: Iterable[Any], max_text_count: int, copy_count: int
) -> Iterator[list[Any]]:
    """Yield `texts` in chunks. If `texts` raises, those that were read come before the error."""
    chunk = []
    character_count = 0
    try:
        for index, item in enumerate(texts):
            text = item.text if isinstance(item, _TYPES_WITH_TEXT) else item
            if not isinstance(text, str):
                raise InputError(f"texts[{index}] is {quote_value(item)}, not a string.")
            chunk.append(item)
            character_count += len(text)
            if (
                len(chunk) >= max_text_count
                or character_count >= _MAX_CHUNK_CHARACTERS * copy_count
            ):
                yield chunk
                chunk = []
                character_count = 0
    except Exception:
        if chunk:
            yield chunk
        raise
    if chunk:
        yield chunk


def prefetch_items[T](items: Iterator[T]) -> Iterator[T]:
    """Yield each item only after the next is produced. An error still follows the earlier items."""
    buffer: list[T] = []
    try:
        for item in items:
            yield from buffer
            buffer = [item]
    except Exception:
        yield from buffer
        raise
    yield from buffer


def start_in_background[T](task: Callable[[], T]) -> Callable[[], T]:
    """Start `task` on a thread, and return a function that waits for its result."""
    from concurrent.futures import ThreadPoolExecutor  # Imported late: start-up time matters.

    pool = ThreadPoolExecutor(1)
    future = pool.submit(copy_context().run, task)
    pool.shutdown(wait=False)
    return future.result


def restore_order[T](ready: dict[int, T], batches: Iterable[Mapping[int, T]]) -> Iterator[T]:
    """Yield the items by index, each as soon as it and all earlier ones have arrived."""
    position = 0
    for batch in chain([{}], batches):
        ready.update(batch)
        while position in ready:
            yield ready.pop(position)
            position += 1
