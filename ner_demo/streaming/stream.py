"""The base class of PII streams. Any error closes the stream and drops the text that it holds."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, ClassVar, Self

from ..core.spans import Span
from ..io.text import StrPath
from ..messages.errors import InputError
from . import worker
from .detector import Detector, MaskingError
from .masker import Masker
from .masks import Mask
from .placeholders import Placeholders
from .policy import Policy

#: One call's work. It yields each text to detect, is sent its spans, and returns what is released.
#: So `feed` can run the model itself, and an async stream can await it.
Step = Generator[str, Sequence[Span], str]


class Stream(ABC):
    #: The default of `max_characters`.
    MAX_CHARACTERS: ClassVar[int]

    def __init__(
        self,
        model: Any = "pii",
        labels: Iterable[str] | None = None,
        *,
        mask: str | Mask | None = None,
        policy: Policy | StrPath | None = None,
        max_characters: int | None = None,
    ) -> None:
        """Open a stream for one text.

        Args:
            model: A name, a loaded model, or your own object. Load it once for many streams.
            labels: By default all the PII labels that it has.
            mask: `characters` (the default), `tags`, `placeholders`, a `Placeholders` to share
                between turns, or a function of a span.
            policy: A TOML file with your own labels' masks, patterns, and deny and allow lists.
            max_characters: The most text that may be held.

        Raises:
            InputError: An option or the policy file is invalid, or the model can't be opened.
        """
        self._max_characters = self.MAX_CHARACTERS if max_characters is None else max_characters
        if type(self._max_characters) is not int or self._max_characters < 1:
            raise InputError("max_characters must be a whole number of at least 1.")
        policy = Policy.read(policy)
        self._detector = model if isinstance(model, Detector) else Detector(model, labels, policy)
        self.masker = Masker(mask, policy)
        self._chunks: list[str] = []
        self._held = 0
        self._open = True
        self._busy = threading.RLock()

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that are detected."""
        return tuple(self._detector.wanted.prompts)

    def __repr__(self) -> str:
        state = f"holding {self._held:,} characters" if self._open else "ended"
        return f"{type(self).__name__}({self._detector.model.name!r}, {state})"

    def __enter__(self) -> Self:
        self._require_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def feed(self, chunk: str) -> str:
        """Append a chunk, and return the masked text that can be released now.

        Args:
            chunk: The next part of the text.

        Raises:
            MaskingError: The stream has ended, detection failed, or the buffer is full.
        """
        return self._guarded(self._run, self._accept(chunk))

    def finish(self) -> str:
        """Return the remaining text, masked, and end the stream.

        Raises:
            MaskingError: The stream has ended, detection failed, or the buffer is full.
        """
        return self._guarded(self._run, self._finish())

    async def afeed(self, chunk: str) -> str:
        """Return what `feed` would, with the model on a thread that its async streams share.

        Args:
            chunk: The next part of the text.

        Raises:
            MaskingError: The stream has ended, detection failed, or the buffer is full.
        """
        return await self._awaited(self._accept(chunk))

    async def afinish(self) -> str:
        """Return what `finish` would, without blocking the event loop.

        Raises:
            MaskingError: The stream has ended, detection failed, or the buffer is full.
        """
        return await self._awaited(self._finish())

    def close(self) -> None:
        """Discard the buffered text without releasing it, and end the stream."""
        with self._busy:
            self.masker.forget(originals=self._open)
            self._end()

    @property
    def placeholders(self) -> Placeholders:
        """The placeholder store, which stays valid after `finish`.

        Raises:
            InputError: The stream's `mask` is not placeholders.
        """
        if self.masker.placeholders is None:
            raise InputError('Only mask="placeholders" can be restored.')
        return self.masker.placeholders

    def restore(self, text: str) -> str:
        """Return a text with this stream's placeholders replaced by their originals.

        Args:
            text: The masked text, or a reply to it.

        Raises:
            InputError: The stream's `mask` is not placeholders.
        """
        return self.placeholders.restore(text)

    def _run(self, step: Step) -> str:
        try:
            text = next(step)
            while True:
                text = step.send(self._detector.detect(text))
        except StopIteration as done:
            return str(done.value)

    async def _awaited(self, step: Step) -> str:
        import asyncio  # Imported late: start-up time matters.

        self._require_open()
        try:
            text = next(step)
            while True:
                spans = await asyncio.wrap_future(worker.submit(self._detector, text))
                self._require_open()
                text = step.send(spans)
        except StopIteration as done:
            return str(done.value)
        except BaseException as error:
            failure = self._failure(error)
        raise failure

    def _guarded(self, action: Callable[..., str], *arguments: Any) -> str:
        with self._busy:
            self._require_open()
            try:
                return action(*arguments)
            except BaseException as error:
                failure = self._failure(error)
            raise failure  # Out here, it isn't chained to an error that may quote the text.

    def _failure(self, error: BaseException) -> BaseException:
        """Close the stream, and give an error that quotes no text."""
        self.close()
        if isinstance(error, MaskingError) or not isinstance(error, Exception):
            return error
        return MaskingError(
            f"Masking failed with {type(error).__name__}, so the stream was dropped."
        )

    def _finish(self) -> Step:
        rest = yield from self._release_all()
        self.masker.forget(originals=False)
        self._end()
        return rest

    def _accept(self, chunk: str) -> Step:
        if not isinstance(chunk, str):
            raise MaskingError(
                f"A chunk must be a str, not {type(chunk).__name__}. Decode it first."
            )
        if chunk:
            self._chunks.append(chunk)
            self._held += len(chunk)
        return (yield from self._release())

    def _require_room(self) -> None:
        if self._held > self._max_characters:
            raise MaskingError(
                f"The stream would hold more than {self._max_characters:,} characters, so it was "
                "dropped. Raise `--max-characters`."
            )

    def _require_open(self) -> None:
        if not self._open:
            raise MaskingError("This stream has ended. Make a new one for the next text.")

    def _end(self) -> None:
        self._open, self._chunks, self._held = False, [], 0

    @abstractmethod
    def _release(self) -> Step: ...

    @abstractmethod
    def _release_all(self) -> Step: ...
