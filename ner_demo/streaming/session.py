"""One stream's session in a `StreamingSpanGLiNER`, used only for `BufferedPII.snapshot`."""

import uuid
import weakref
from typing import Any

from ..adapters.gliner.adapter import GlinerBase
from ..core.candidates import resolve_candidate_overlaps, split_by_threshold
from ..core.spans import Span
from ..text.passage import Passage
from .detector import Detector


class Session:
    """The library drops a chunk that is only whitespace, splits a word that arrives in two chunks,
    and fails past its token limit. So it gets whole words, and a new session when one is full."""

    @classmethod
    def of(cls, detector: Detector) -> "Session | None":
        adapter = detector.model.adapter
        streams = isinstance(adapter, GlinerBase) and hasattr(adapter.library, "clear_session")
        return cls(detector, adapter) if streams else None

    def __init__(self, detector: Detector, adapter: Any) -> None:
        self._detector, self._adapter, self._id = detector, adapter, uuid.uuid4().hex
        #: Text that isn't sent yet, and how much was sent before it and before this session.
        self._waiting, self._sent, self._origin = "", 0, 0
        self._tokens = 0
        self._settled: list[Span] = []
        self._current: list[Span] = []
        # A stream that is simply forgotten must not leave its text in the model.
        weakref.finalize(self, adapter.library.clear_session, self._id)

    @property
    def spans(self) -> list[Span]:
        return self._settled + self._current

    def feed(self, chunk: str) -> None:
        self._waiting += chunk
        if not any(map(str.isspace, chunk)):
            return
        with self._detector.lock:
            room = self._adapter.compute_text_capacity(self._detector.asked)
            whole = self._waiting[: max(map(self._waiting.rfind, set(filter(str.isspace, chunk))))]
            base, end = self._sent, 0
            for word in self._adapter.get_input_words(Passage(whole)):
                size = self._adapter.count_subwords(word.text)
                if self._tokens + size > room:
                    self._send(base + end - self._sent)
                    self._restart()
                if size > room:  # No session can hold it. The final pass still reads it.
                    self._skip(base + word.end - self._sent)
                    self._restart()
                else:
                    self._tokens += size
                end = word.end
            self._send(base + end - self._sent)

    def clear(self) -> None:
        with self._detector.lock:
            self._restart()
        self._waiting, self._settled = "", []

    def _send(self, length: int) -> None:
        if not (piece := self._skip(length)):
            return
        adapter, detector = self._adapter, self._detector
        (found,) = adapter.library.inference(
            [piece], detector.asked, threshold=adapter.candidate_threshold, session_id=[self._id]
        )
        shift, label_for = self._origin, detector.wanted.create_label_mapper(None)
        spans = (
            Span(s["start"] + shift, s["end"] + shift, s["text"], label_for(s["label"]), s["score"])
            for s in found
        )
        thresholds = detector.model.threshold, adapter.default_threshold
        self._current = split_by_threshold(
            resolve_candidate_overlaps(spans, nested=False), *thresholds
        )[0]

    def _skip(self, length: int) -> str:
        piece, self._waiting = self._waiting[:length], self._waiting[length:]
        self._sent += length
        return piece

    def _restart(self) -> None:
        self._adapter.library.clear_session(self._id)
        self._settled, self._current = self.spans, []
        self._origin, self._tokens = self._sent, 0
