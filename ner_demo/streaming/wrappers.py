"""A stream of strings in, and masked or restored strings out."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import Any

from .placeholders import Placeholders
from .stream import Stream

#: The most chunks that an async stream reads while it waits for the model.
_READ_AHEAD = 256


def mask_stream(chunks: Iterable[str | None], stream: Stream) -> Iterator[str]:
    """Mask a stream of text chunks.

    Args:
        chunks: The text. `None`, as in an OpenAI stream's last delta, is skipped.
        stream: A new `BufferedPII` or `IncrementalPII`. It is closed afterwards.

    Yields:
        The masked text, as `stream` releases it.

    Raises:
        MaskingError: Detection failed, or the stream would hold more than its `max_characters`.
    """
    with stream:
        for chunk in chunks:
            if chunk is not None and (released := stream.feed(chunk)):
                yield released
        if rest := stream.finish():
            yield rest


async def amask_stream(chunks: AsyncIterable[str | None], stream: Stream) -> AsyncIterator[str]:
    """Mask an async stream of text chunks, without blocking the event loop.

    Chunks that arrive while the model is busy are fed together, so a loaded server runs the model
    less often.

    Args:
        chunks: The text. `None` is skipped.
        stream: A new `BufferedPII` or `IncrementalPII`. It is closed afterwards.

    Yields:
        The masked text, as `stream` releases it.

    Raises:
        MaskingError: Detection failed, or the stream would hold more than its `max_characters`.
    """
    arrived: asyncio.Queue[str | BaseException | None] = asyncio.Queue(_READ_AHEAD)

    async def read() -> None:
        try:
            async for chunk in chunks:
                if chunk is not None:
                    await arrived.put(chunk)
        except BaseException as error:
            if reader.cancelling():  # The consumer has ended, so nothing would take the error.
                raise
            await arrived.put(error)
        else:
            await arrived.put(None)

    reader = asyncio.create_task(read())
    try:
        with stream:
            while True:
                taken = [
                    await arrived.get(),
                    *(arrived.get_nowait() for _ in range(arrived.qsize())),
                ]
                if isinstance(last := taken[-1], BaseException):
                    raise last
                for piece in _joined(taken[:-1] if last is None else taken):
                    if released := await stream.afeed(piece):
                        yield released
                if last is None:
                    break
            if rest := await stream.afinish():
                yield rest
    finally:
        reader.cancel()


def _joined(chunks: list[Any]) -> list[Any]:
    """One string, unless some chunk isn't one: the stream's own error names that."""
    return ["".join(chunks)] if all(isinstance(own, str) for own in chunks) else chunks


def restore_stream(chunks: Iterable[str | None], placeholders: Placeholders) -> Iterator[str]:
    """Replace the placeholders in a streamed reply with their originals.

    Args:
        chunks: The reply. `None` is skipped.
        placeholders: The store that masked the prompt.

    Yields:
        The restored text. Only a suffix that could still become a placeholder is delayed.
    """
    restorer = _Restorer(placeholders)
    yield from filter(None, map(restorer.feed, filter(None, chunks)))
    yield from filter(None, [restorer.finish()])


async def arestore_stream(
    chunks: AsyncIterable[str | None], placeholders: Placeholders
) -> AsyncIterator[str]:
    """Replace the placeholders in an async streamed reply with their originals.

    Args:
        chunks: The reply. `None` is skipped.
        placeholders: The store that masked the prompt.

    Yields:
        The restored text. Only a suffix that could still become a placeholder is delayed.
    """
    restorer = _Restorer(placeholders)
    async for chunk in chunks:
        if chunk and (released := restorer.feed(chunk)):
            yield released
    if rest := restorer.finish():
        yield rest


class _Restorer:
    def __init__(self, placeholders: Placeholders) -> None:
        self._placeholders = placeholders
        #: The last character that was released, which says whether a word starts after it.
        self._before = self._held = ""

    def feed(self, chunk: str) -> str:
        text, first = self._before + self._held + chunk, len(self._before)
        cut = self._placeholders.undecided_from(text, first)
        released = self._placeholders.restore_after(self._before, text[first:cut])
        self._before, self._held = text[:cut][-1:], text[cut:]
        return released

    def finish(self) -> str:
        return self._placeholders.restore_after(self._before, self._held)
