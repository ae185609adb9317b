"""Masking the texts in one file: a batch of separate values, or one text of any length."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from ..adapters.patterns.keys import NOT_PII, is_value, label_of_key
from ..core.labels import find_matching_label
from ..core.spans import Span
from ..streaming import IncrementalPII
from ..streaming.detector import Detector
from ..streaming.masker import Masker

#: How many rows or tokens, and how many characters, are held at a time.
_BATCH, BLOCK = 4_000, 200_000
#: A text's stream may hold this much without a place to cut it.
_LONGEST = 50_000_000


class Value(NamedTuple):
    text: str
    #: Its key or its column's name.
    key: str = ""
    #: A field's name, which no model reads. Only the policy and the memory can mask it.
    is_a_name: bool = False


class ValueMasker:
    def __init__(self, detector: Detector, masker: Masker) -> None:
        self._detector, self.masker = detector, masker

    def masked(self, values: Sequence[Value]) -> list[str]:
        """A value whose key says what it is goes whole. A name counts throughout the batch."""
        labels = list(map(self._label_of, values))
        unknown = list(
            {own.text: None for own, label in zip(values, labels, strict=True) if not label}
        )
        detected = dict(
            zip(
                unknown,
                map(self._detector.checked, self._detector.predictions(unknown)),
                strict=True,
            )
        )
        spans = [
            [Span(0, len(text), text, label)] * (label != NOT_PII) if label else detected[text]
            for (text, *_), label in zip(values, labels, strict=True)
        ]
        pairs = list(zip((own.text for own in values), spans, strict=True))
        for text, found in pairs:
            self.masker.learn(text, found)
        return [self.masker.masked(text, self.masker.spans(text, found)) for text, found in pairs]

    def _label_of(self, value: Value) -> str | None:
        if value.is_a_name:
            return NOT_PII
        label = label_of_key(value.key) if is_value(value.text) else None
        if label == NOT_PII:
            return label if value.text.isdecimal() else None
        # A column such as `customer` may hold a whole message, in which the detector does better.
        is_prose = label != "secret" and value.text.count(" ") > 15
        return (
            find_matching_label(label, self._detector.wanted.prompts)
            if label and not is_prose
            else None
        )

    def stream(self, blocks: Iterable[str]) -> Iterator[str]:
        stream = IncrementalPII(self._detector, max_characters=_LONGEST, hold_back=2_000)
        stream.masker = self.masker
        yield from map(stream.feed, blocks)
        yield stream.finish()


def batches[T](items: Iterable[T], size: Any = len) -> Iterator[list[T]]:
    """`size` gives an item's number of characters."""
    batch, characters = [], 0
    for item in items:
        batch.append(item)
        characters += size(item)
        if len(batch) == _BATCH or characters > BLOCK:
            yield batch
            batch, characters = [], 0
    yield from islice([batch], bool(batch))
