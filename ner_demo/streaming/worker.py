"""One thread for each model, which runs the texts of all its async streams in shared batches."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextvars import copy_context

from ..core.spans import Span
from .detector import Detector

_Request = tuple[Detector, str, Future[Sequence[Span]]]
#: The requests that wait, for each thread that is at work. A thread ends when it has none.
_WAITING: dict[object, list[_Request]] = {}
_LOCK = threading.Lock()


def _reset_after_fork() -> None:
    """A child process has none of the worker threads, so it must start its own."""
    global _LOCK
    _LOCK = threading.Lock()
    _WAITING.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def submit(detector: Detector, text: str) -> Future[Sequence[Span]]:
    future: Future[Sequence[Span]] = Future()
    with _LOCK:
        if (key := detector.batch_key) not in _WAITING:
            threading.Thread(target=copy_context().run, args=[_work, key], daemon=True).start()
        _WAITING.setdefault(key, []).append((detector, text, future))
    return future


def _work(key: object) -> None:
    while True:
        with _LOCK:
            taken, _WAITING[key] = _WAITING[key], []
            if not taken:
                del _WAITING[key]
                return
        if requests := [own for own in taken if own[2].set_running_or_notify_cancel()]:
            _answer(requests)


def _answer(requests: list[_Request]) -> None:
    try:
        predictions = requests[0][0].predictions([text for _, text, _ in requests])
    except BaseException as error:
        for _, _, future in requests:
            future.set_exception(error)
        return
    for (detector, _, future), prediction in zip(requests, predictions, strict=True):
        try:
            future.set_result(detector.checked(prediction))
        except Exception as error:
            future.set_exception(error)
