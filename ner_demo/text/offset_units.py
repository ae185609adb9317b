"""Detects offsets that follow another convention, such as UTF-16 units or bytes."""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count, islice, repeat
from operator import contains, not_
from typing import Any, NamedTuple

from ..core.offsets import CONVENTION_DESCRIPTIONS, DEFAULT_OFFSETS, create_offset_converter
from ..core.span_conversion import is_integral, parse_span_fields
from ..messages.errors import quote_value
from .words import classify_characters, is_hangul

_UNIT_CONVENTIONS = [DEFAULT_OFFSETS, "utf16", "crlf", "utf16,crlf", "utf8", "utf8,crlf"]
#: The values of the `offsets` option to try, in descending order of likelihood.
_CONVENTIONS = [
    *_UNIT_CONVENTIONS,
    *(
        f"{unit},{indexing}".removeprefix(f"{DEFAULT_OFFSETS},")
        for indexing in ("inclusive", "one-based", "inclusive,one-based")
        for unit in _UNIT_CONVENTIONS
    ),
    "words",
    "words,inclusive",
]
#: A few spans can match by chance, so their texts must then match `_NAME_PATTERN`. Fewer spans than
#: this are evidence only for one of `_COMMON_CONVENTIONS`.
_MIN_NAME_COUNT = 3
#: This many corrected spans are evidence whatever their texts are.
_CONCLUSIVE_SPAN_COUNT = 3 * _MIN_NAME_COUNT
_COMMON_CONVENTIONS = ("utf16", "crlf", "utf16,crlf")
_NAME_PATTERN = re.compile(r"\w\w+(?:[ .@/-]+\w+)*")
#: A mismatch shows in every document that it affects, so a sample of each category suffices.
_MAX_DOCUMENTS_PER_CATEGORY = 30
_MAX_SPANS_PER_DOCUMENT = 100
_ASTRAL_PATTERN = re.compile("[\U00010000-\U0010ffff]")


class OffsetMismatch(NamedTuple):
    """Evidence that spans follow another offset convention than the configured one."""

    #: The index of the document that contains the example span.
    document_index: int
    #: A span that is wrong under the configured convention, and right under `offsets`.
    example_span: Any
    #: The value of `--offsets` that reads the spans correctly.
    offsets: str
    #: The cause, with an example and the evidence.
    message: str


class _SampledSpan(NamedTuple):
    document_index: int
    start: int
    end: int
    #: The text that the span states, if any.
    mention: Any
    #: The span in its original shape.
    entity: Any


def detect_offset_mismatch(
    texts: Sequence[str],
    entities: Sequence[Any],
    offsets: str = DEFAULT_OFFSETS,
    get_gold_bounds: Callable[[int], Container[tuple[int, int]]] | None = None,
    min_span_count: int = 1,
) -> OffsetMismatch | None:
    """Find a convention under which `entities` match `texts` clearly better than under `offsets`.

    A span matches if its offsets select its stated text or, if it states none, if they are word
    boundaries. In scripts without spaces every offset is a word boundary, so predictions are also
    compared with `get_gold_bounds(document_index)`. At least `min_span_count` spans must be
    affected.
    """
    spans = list(_sample_spans(texts, entities))

    def matches_text(span: _SampledSpan, start: int, end: int) -> bool:
        text = texts[span.document_index]
        if isinstance(span.mention, str):
            return text[start:end] == span.mention
        is_trimmed = not (text[start].isspace() or text[end - 1].isspace())
        return is_trimmed and _is_word_boundary(text, start) and _is_word_boundary(text, end)

    text_search = _ConventionSearch(texts, spans, offsets, matches_text)
    mismatch = text_search.find_mismatch(min_match_count=min_span_count, min_match_ratio=0.8)
    if mismatch or get_gold_bounds is None:
        return mismatch

    non_ascii_spans = [span for span in spans if not texts[span.document_index].isascii()]
    document_indices = {span.document_index for span in non_ascii_spans}
    gold_bounds = {index: get_gold_bounds(index) for index in document_indices}

    def matches_gold(span: _SampledSpan, start: int, end: int) -> bool:
        return (start, end) in gold_bounds[span.document_index]

    gold_search = _ConventionSearch(texts, non_ascii_spans, offsets, matches_gold)
    return gold_search.find_mismatch(min_match_count=10, min_match_ratio=0.3)


def _sample_spans(texts: Sequence[str], entities: Sequence[Any]) -> Iterator[_SampledSpan]:
    """Yield spans from the first documents of each category that a convention can affect."""
    # These scan every text, so `map` and `compress` keep the loops in C.
    non_ascii_indices = list(compress(count(), map(not_, map(str.isascii, texts))))
    carriage_return_indices = compress(count(), map(contains, texts, repeat("\r")))
    non_ascii_texts = map(texts.__getitem__, non_ascii_indices)
    astral_indices = compress(non_ascii_indices, map(_ASTRAL_PATTERN.search, non_ascii_texts))
    sampled_indices: set[int] = set()
    for indices in (range(len(texts)), carriage_return_indices, non_ascii_indices, astral_indices):
        annotated_indices = (
            index
            for index in indices
            if isinstance(entities[index], list | tuple) and entities[index]
        )
        sampled_indices.update(islice(annotated_indices, _MAX_DOCUMENTS_PER_CATEGORY))
    for index in sorted(sampled_indices):
        stride = len(entities[index]) // _MAX_SPANS_PER_DOCUMENT + 1
        for entity in entities[index][::stride]:
            if (
                (fields := parse_span_fields(entity))
                and is_integral(fields[0])
                and is_integral(fields[1])
            ):
                yield _SampledSpan(index, int(fields[0]), int(fields[1]), fields[2], entity)


@dataclass(frozen=True)
class _ConventionSearch:
    """Compares offset conventions on a sample of spans."""

    texts: Sequence[str]
    spans: list[_SampledSpan]
    #: The configured convention.
    offsets: str
    #: Returns whether a span is correct with this converted start and end.
    is_correct: Callable[[_SampledSpan, int, int], bool]

    def find_mismatch(self, min_match_count: int, min_match_ratio: float) -> OffsetMismatch | None:
        """Return the mismatch for the convention that gains the most matches, or None.

        Of the spans whose offsets a convention changes, at least `min_match_count` and at least
        the fraction `min_match_ratio` must match under it.
        """
        unmatched_spans = [span for span in self.spans if not self._is_match(span, self.offsets)]
        if len(unmatched_spans) < min_match_count:
            return None
        # Most conventions correct no span, so for speed each is first tried on a few spans.
        probe_spans = unmatched_spans[:: len(unmatched_spans) // 10 + 1]
        best_mismatch = None
        best_gain = 0
        for convention in _CONVENTIONS:
            if not any(self._is_match(span, convention) for span in probe_spans):
                continue
            changed_spans = [
                span
                for span in self.spans
                if self._convert_bounds(span, convention)
                != self._convert_bounds(span, self.offsets)
            ]
            old_match_count = sum(self._is_match(span, self.offsets) for span in changed_spans)
            new_match_count = sum(self._is_match(span, convention) for span in changed_spans)
            corrected_spans = [span for span in unmatched_spans if self._is_match(span, convention)]
            required_count = max(
                min_match_count, min_match_ratio * len(changed_spans), 3 * old_match_count
            )
            gain = new_match_count - old_match_count
            if (
                new_match_count >= required_count
                and gain > best_gain
                and self._is_conclusive(corrected_spans, len(unmatched_spans), convention)
            ):
                evidence = (
                    f"{new_match_count:,} of {len(changed_spans):,} spans checked fit, "
                    f"against {old_match_count:,}"
                )
                best_mismatch = self._create_mismatch(corrected_spans[0], convention, evidence)
                best_gain = gain
        return best_mismatch

    def _is_conclusive(
        self, corrected_spans: list[_SampledSpan], unmatched_count: int, convention: str
    ) -> bool:
        """Return whether `corrected_spans` are unlikely to match under `convention` by chance."""
        if any(span.mention for span in corrected_spans):
            return True
        corrected_count = len(corrected_spans)
        if convention.startswith("words"):
            # Any small offsets match as word indices. So all spans must match, and not all of them
            # may start at the first word.
            has_nonzero_start = any(span.start for span in corrected_spans)
            return (
                corrected_count == unmatched_count >= _CONCLUSIVE_SPAN_COUNT and has_nonzero_start
            )
        if corrected_count >= _CONCLUSIVE_SPAN_COUNT:
            return True
        if 2 * corrected_count < unmatched_count:  # Among so many, a few would match by chance.
            return False
        span_texts = (self._get_span_text(span, convention) for span in corrected_spans)
        name_count = sum(bool(_NAME_PATTERN.fullmatch(text)) for text in span_texts)
        is_plausible = corrected_count >= _MIN_NAME_COUNT or convention in _COMMON_CONVENTIONS
        return 2 * name_count > corrected_count and is_plausible

    def _create_mismatch(
        self, span: _SampledSpan, convention: str, evidence: str
    ) -> OffsetMismatch:
        causes = " and ".join(
            CONVENTION_DESCRIPTIONS.get(name, "count characters") for name in convention.split(",")
        )
        actual_text = quote_value(self._get_span_text(span, self.offsets))
        corrected_text = quote_value(self._get_span_text(span, convention))
        message = (
            f"the offsets seem to {causes}. {span.start}..{span.end} gives {actual_text}, and "
            f"would give {corrected_text}. Read that way, {evidence}."
        )
        return OffsetMismatch(span.document_index, span.entity, convention, message)

    def _convert_bounds(self, span: _SampledSpan, convention: str) -> tuple[Any, Any]:
        if convention == DEFAULT_OFFSETS:
            return span.start, span.end
        return create_offset_converter(self.texts[span.document_index], convention)(
            span.start, span.end
        )

    def _get_span_text(self, span: _SampledSpan, convention: str) -> str:
        start, end = (max(0, int(offset)) for offset in self._convert_bounds(span, convention))
        return self.texts[span.document_index][start:end]

    def _is_match(self, span: _SampledSpan, convention: str) -> bool:
        start, end = self._convert_bounds(span, convention)
        text_length = len(self.texts[span.document_index])
        is_valid = type(start) is type(end) is int and 0 <= start < end <= text_length
        return is_valid and self.is_correct(span, start, end)


def _is_word_boundary(text: str, offset: int) -> bool:
    adjacent_chars = text[max(0, offset - 1) : offset + 1]
    # In Korean a name correctly ends inside a word, before its particle.
    is_inside_word = classify_characters(adjacent_chars) in ("ww", "wm", "mw")
    return not is_inside_word or any(map(is_hangul, adjacent_chars))
