"""Reduces the memory and garbage collection cost of millions of spans."""

import contextlib
import gc
from collections.abc import Iterable, Iterator
from itertools import islice, repeat
from typing import Any

from .spans import SpanKey


@contextlib.contextmanager
def pause_garbage_collector() -> Iterator[None]:
    """Disable the garbage collector in this context.

    Spans form no cycles, but each collection traverses them all: about 40% of the scoring time.
    Only the call that disabled the collector enables it, so calls on several threads can overlap.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class PackedKeys:
    """The span keys of every document, stored in one flat list.

    Compared with a list of tuples for each document, it takes a third of the memory and creates no
    objects for the garbage collector to traverse.
    """

    def __init__(self, keys_by_document: Iterable[list[SpanKey]]) -> None:
        flat_keys: list[Any] = []
        span_counts = []
        for keys in keys_by_document:
            span_counts.append(len(keys))
            for key in keys:
                flat_keys += key
        self._flat_keys = flat_keys
        self._span_counts = span_counts

    def list_labels(self) -> list[str]:
        """Return the label of every span, in document order."""
        return self._flat_keys[2::3]

    def __len__(self) -> int:
        return len(self._span_counts)

    def __iter__(self) -> Iterator[list[SpanKey]]:
        # Each document takes its span count from one shared iterator. For speed, the loop is in C.
        return map(list, map(islice, repeat(unpack_span_keys(self._flat_keys)), self._span_counts))


def unpack_span_keys(flat_keys: Iterable[Any]) -> Iterator[SpanKey]:
    """Group the flat sequence start, end, label, start, end, label, ... into span keys."""
    iterator = iter(flat_keys)
    return zip(iterator, iterator, iterator, strict=False)
