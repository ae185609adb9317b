"""A model as a PII detector: it covers the whole text, or fails without quoting any of it."""

import os
import threading
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from ..adapters.settings import Settings
from ..core.labels import find_matching_label
from ..core.prediction import Prediction
from ..core.spans import Span, validate_span
from ..inference.labels import LabelRequest
from ..inference.loading import open_model
from ..inference.pii_labels import get_pii_labels
from ..messages.errors import InputError, format_list
from .policy import KEEP, Policy

_LOCKS: WeakKeyDictionary[Any, threading.RLock] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):  # A thread that holds a lock doesn't exist in the child.
    os.register_at_fork(after_in_child=_LOCKS.clear)


class MaskingError(InputError):
    """A stream had to stop. No unchecked text was released, and the message quotes no text."""


class Detector:
    def __init__(self, model: Any, labels: Iterable[str] | None, policy: Policy) -> None:
        opened = open_model(model, Settings())
        self.wanted = LabelRequest.from_labels(get_pii_labels(opened) if labels is None else labels)
        model_labels = {label: label for label in opened.labels or ()}
        unreachable = self.wanted.find_unreachable(opened.labels)
        if missing := [
            label for label in unreachable if not find_matching_label(label, model_labels)
        ]:
            raise InputError(
                f"{opened.name} can't detect {format_list(missing, 40)}, so that would leak. It "
                f"has: {format_list(opened.labels or (), 40)}. Add a model that can, such as pii."
            )
        policy.require_known(self.wanted.prompts)
        # A label that is kept isn't looked for, or a URL would shield the address inside it.
        masked = {k: v for k, v in self.wanted.prompts.items() if policy.mask_for(k) != KEEP}
        if masked:
            kept = {k: v for k, v in self.wanted.prompts.items() if k not in masked}
            self.wanted = LabelRequest(masked, unrequested_prompts=kept)
        self.asked = self.wanted.get_model_labels(opened.name, opened.labels)
        opened.load()
        self.model = opened.with_settings(windows=True).with_overlaps()
        self._shared_adapter = opened.adapter

    @property
    def lock(self) -> "threading.RLock":
        """Streams in several threads may share a model, and not every library allows for that."""
        return _LOCKS.setdefault(self._shared_adapter, threading.RLock())

    def detect(self, text: str) -> Sequence[Span]:
        return self.checked(self.predictions([text])[0])

    def predictions(self, texts: Sequence[str]) -> list[Prediction]:
        with self.lock:
            return list(self.model.pipe(texts, self.wanted))

    @cached_property
    def batch_key(self) -> object:
        """Detectors with an equal key give the same answers, so their texts can share a batch."""
        return (
            id(self.lock),
            repr(self.model.get_answer_settings()),
            tuple(self.wanted.prompts.items()),
        )

    def checked(self, prediction: Prediction) -> Sequence[Span]:
        """A span with a label that wasn't asked for is masked too: the model took it for PII."""
        # Both kinds of message may quote the text, so neither is passed on.
        if prediction.error or any(span["reason"] != "label" for span in prediction.rejected):
            fault = "failed" if prediction.error else "returned an invalid span"
            raise MaskingError(
                f"The detector {self.model.name} {fault}, so the stream was dropped. To see why, "
                "call its extract method on a text that isn't sensitive."
            )
        unasked = (validate_span(span, prediction.text or "") for span in prediction.rejected)
        return [*prediction.entities, *unasked]
