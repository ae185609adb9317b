"""The safe policy: nothing leaves until the whole text has been checked."""

from ..core.spans import Span
from ..messages.errors import InputError
from .session import Session
from .stream import Step, Stream


class BufferedPII(Stream):
    """A stream that releases nothing until `finish`, so its output is independent of chunking."""

    MAX_CHARACTERS = 1_000_000
    #: It starts at the first snapshot, and has had this many of the chunks.
    _session: Session | None = None
    _sent = 0

    def snapshot(self) -> list[Span]:
        """Return the spans that a `StreamingSpanGLiNER` has detected so far.

        They don't affect the masking.

        Raises:
            InputError: The model is not a `StreamingSpanGLiNER`, or the stream has ended.
        """
        with self._busy:
            self._require_open()
            if not (session := self._session or Session.of(self._detector)):
                raise InputError("Snapshots need a StreamingSpanGLiNER, such as the pin streaming.")
            self._session = session
            self._guarded(self._catch_up, session)
            return session.spans

    def _catch_up(self, session: Session) -> str:
        session.feed("".join(self._chunks[self._sent :]))
        self._sent = len(self._chunks)
        return ""

    def _release(self) -> Step:
        self._require_room()
        yield from ()
        return ""

    def _release_all(self) -> Step:
        text = "".join(self._chunks)
        return self.masker.masked(text, self.masker.spans(text, (yield text)))

    def _end(self) -> None:
        super()._end()
        if self._session:
            self._session.clear()
