"""The quick policy: text leaves once it is a set distance behind the head of the stream."""

import re
from bisect import bisect_right
from collections.abc import Generator, Sequence
from typing import Any

from ..core.spans import Span
from ..messages.errors import InputError
from ..text.words import classify_characters, split_words
from .masks import united
from .stream import Step, Stream

HOLD_BACK = 80
#: How much released text the detector reads again.
_CONTEXT = 200
#: The detector runs after this many new characters: fewer when the hold-back is short.
_LEAST_STEP, _MOST_STEP = 16, 48
#: No card number, IBAN, date or street line is longer.
_LONGEST_GROWING = 96
#: Where text may be cut, as character classes: after a space, or inside an unspaced script.
_BOUNDARY = re.compile(r"(?<= )(?=[^m])|(?<=u)(?=u)|(?<=up)(?=u)")
#: Minified JSON has no spaces, so it is cut before a key or an object.
_JSON_BOUNDARY = re.compile(r'(?<=["\d}\]el]),(?=["{\[])')


class IncrementalPII(Stream):
    """A stream that releases text while more arrives.

    No finite `hold_back` protects an entity of any length, so measure it on your own data.
    """

    MAX_CHARACTERS = 16_000

    def __init__(self, *arguments: Any, hold_back: int = HOLD_BACK, **options: Any) -> None:
        """Open a stream for one text.

        Args:
            *arguments: As for `BufferedPII`.
            hold_back: The minimum number of characters that must follow text before its release.
            **options: As for `BufferedPII`.

        Raises:
            InputError: `hold_back` is negative or not below `max_characters`.
        """
        super().__init__(*arguments, **options)
        if type(hold_back) is not int or not 0 <= hold_back < self._max_characters:
            raise InputError(
                "The hold-back must be a whole number, from 0 to below max_characters."
            )
        self._hold_back = hold_back
        self._step = min(max(hold_back, _LEAST_STEP), _MOST_STEP)
        self._due = hold_back + self._step
        self._context = ""

    def _release(self) -> Step:
        if self._held < self._due and self._held <= self._max_characters:
            return ""
        text, spans = "".join(self._chunks), []
        places = self._places_to_cut(text)
        cut = _last(places, min(len(text) - self._hold_back, _growing_from(text)))
        if cut:
            spans = yield from self._detect(text)
            for start, end, _ in reversed(united(text, spans)):
                # A span that reaches the last word may go on in the next chunk.
                if start < cut and (cut < end or len(split_words(text[end : end + 200])) < 2):
                    cut = _last(places, start)
        released = self._masked(text, cut, spans)
        if cut:
            self._context = self._kept_of(self._context + text[:cut], text[cut:])
        self._chunks, self._held = [text[cut:]], len(text) - cut
        # While text can't be released, run the detector less often, so that the work stays linear.
        self._due = self._held + max(self._step, (self._held - self._hold_back) // 4)
        self._require_room()
        return released

    def _release_all(self) -> Step:
        text = "".join(self._chunks)
        return self._masked(text, len(text), (yield from self._detect(text)))

    def _places_to_cut(self, text: str) -> list[int]:
        """A detector that reads in segments gets whole ones, just as in a whole text."""
        seams, shift = (
            self._detector.model.adapter.find_segment_starts(self._context + text),
            len(self._context),
        )
        if seams is not None:
            return [seam - shift for seam in seams if seam > shift]
        words = (match.start() for match in _BOUNDARY.finditer(classify_characters(text)))
        return sorted({*words, *(match.end() for match in _JSON_BOUNDARY.finditer(text))})

    def _kept_of(self, released: str, rest: str) -> str:
        """The end of the released text, which the detector reads again."""
        seams = self._detector.model.adapter.find_segment_starts(released + rest[:_CONTEXT])
        if seams is None:
            released = released[-2 * _CONTEXT :]
            seams = [match.start() for match in _BOUNDARY.finditer(classify_characters(released))]
        return released[_last(seams, len(released) - _CONTEXT) :]

    def _detect(self, text: str) -> Generator[str, Sequence[Span], list[Span]]:
        """Of a span that began in released text, the rest is still masked."""
        shift, whole = len(self._context), self._context + text
        detected = yield whole
        # The last word may be only half of one, which mustn't be remembered as a name.
        spans = self.masker.spans(whole, detected, settled=len(whole) - 1)
        return [
            span._replace(start=max(0, span.start - shift), end=span.end - shift)
            for span in spans
            if span.end > shift
        ]

    def _masked(self, text: str, cut: int, spans: list[Span]) -> str:
        """The text up to `cut`. What is around it shows whether a number is a value in JSON."""
        shift = len(self._context)
        own = [s._replace(start=s.start + shift, end=s.end + shift) for s in spans if s.end <= cut]
        return self.masker.masked(self._context + text, own, slice(shift, shift + cut))

    def _end(self) -> None:
        super()._end()
        self._context = ""


def _last(places: Sequence[int], limit: int) -> int:
    """The last of the sorted `places` that isn't past `limit`, or else 0."""
    index = bisect_right(places, limit)
    return places[index - 1] if index else 0


def _growing_from(text: str) -> int:
    """Where the run of words at the head starts that could yet become a number, date or name."""
    start = len(text)
    for word in reversed(list(re.compile(r"\S+").finditer(text, max(0, start - _LONGEST_GROWING)))):
        unfinished = word.end() == len(text)
        if "u" in classify_characters(word[0]) or (
            word[0].islower() and not unfinished and not re.search(r"\d", word[0])
        ):
            break
        start = word.start()
    return start
