"""From a detector's spans to the masked text: memory, the policy, and each label's mask."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ..analysis.mentions import MentionIndex
from ..core.spans import Span
from .masks import Mask, mask_of, masked
from .placeholders import Placeholders
from .policy import Policy


class Masker:
    def __init__(self, mask: str | Mask | None, policy: Policy) -> None:
        self.policy = policy
        self._default = mask_of(mask or self.policy.mask or "characters")
        self._owns = not isinstance(mask, Placeholders)
        self.placeholders = self._default if isinstance(self._default, Placeholders) else None
        if self.placeholders is None and "placeholders" in self.policy.labels.values():
            self.placeholders = Placeholders()
        self._memory = self.placeholders.memory if self.placeholders else MentionIndex()
        self._issued = self.placeholders.issued() if self.placeholders else Counter[str]()
        #: How many stretches of each label it has masked.
        self.counts: Counter[str] = Counter()

    def learn(self, text: str, detected: Iterable[Span]) -> None:
        self._memory.add_spans(self._permitted(text, detected))

    def spans(self, text: str, detected: Sequence[Span], settled: int | None = None) -> list[Span]:
        """All that is to be masked in a text, given what the detector found in it. Only spans that
        end by `settled` are remembered."""
        self.learn(text, (own for own in detected if settled is None or own.end <= settled))
        spans = self._permitted(text, [*detected, *self._memory.find_mentions(text)])
        return (
            spans + self.placeholders.lookalikes(text, self._issued)[1]
            if self.placeholders
            else spans
        )

    def _permitted(self, text: str, spans: Iterable[Span]) -> list[Span]:
        """The placeholders of earlier turns stay as they are, whatever a model makes of them."""
        kept = self.policy.applied(text, spans)
        ours = self.placeholders.lookalikes(text, self._issued)[0] if self.placeholders else []
        return [part for span in kept for part in _outside(span, ours, text)]

    def masked(self, text: str, spans: Iterable[Span], part: slice = slice(None)) -> str:
        return masked(text, spans, self._mask_for, part)

    def _mask_for(self, label: str) -> Mask:
        self.counts[label] += 1
        own = (
            "placeholders" if label == "text" and self.placeholders else self.policy.mask_for(label)
        )
        if own == "placeholders" and self.placeholders:
            return self.placeholders
        return mask_of(own) if own else self._default

    def forget(self, originals: bool) -> None:
        """Drop what only this masker holds. Finished text may still have to be restored."""
        if self.placeholders is None:
            self._memory.clear()
        elif originals and self._owns:
            self.placeholders.clear()


def _outside(span: Span, kept: Sequence[Span], text: str) -> Iterator[Span]:
    """The parts of a span between those of `kept`, which are in order."""
    first = bisect_right(kept, span.start, key=lambda own: own.end)
    inside = kept[first : bisect_left(kept, span.end, key=lambda own: own.start)]
    if not inside:
        yield span
        return
    edges = [span.start, *(edge for own in inside for edge in own[:2]), span.end]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        if any(map(str.isalnum, piece := text[start:end])):
            start += len(piece) - len(piece.lstrip())
            yield span._replace(start=start, end=start + len(piece.strip()), text=piece.strip())
