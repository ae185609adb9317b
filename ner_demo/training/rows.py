"""Conversion of a document of any length to training rows, with the windows that inference uses."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..adapters.errors import TooLongError
from ..analysis.recall_ceiling import TOO_WIDE, align_spans_to_words
from ..core.dataset import Document
from ..core.spans import Span
from ..inference.windows import split_into_windows
from ..text.passage import Passage
from ..text.words import Word
from .trainable import Trainable, TrainingRow

#: For each cause of a lost span, "description: remedy". The keys are stored in the manifest.
LOSS_CAUSES = {
    TOO_WIDE: "wider than the model's span width: shorten them, or use `--head tokens`",
    "unseen": "on characters that the model's tokenizer drops: correct them",
    "uncut": "too long for a window: shorten them",
    "recurring": "in texts that a later split has too: remove those from one split",
}


class DocumentRows(NamedTuple):
    """The training rows of one document."""

    rows: list[TrainingRow]
    #: The spans that no row holds, each with a key of `LOSS_CAUSES`.
    lost_spans: dict[Span, str]


def create_training_rows(
    document: Document, prompts: Mapping[str, str], model: Trainable, use_gold_tokens: bool
) -> DocumentRows:
    """Split `document` into training rows that fit `model`.

    No row contains part of a span, or the text of a span that `model` can't represent. Either
    would train the model to treat that mention as a non-entity.
    """
    full_passage = Passage.from_document(document) if use_gold_tokens else Passage(document.text)
    spans = [_strip_span(span) for span in document.entities]
    labels = list(prompts.values())
    rows = []
    used_spans: set[Span] = set()
    loss_causes: dict[Span, str] = {}

    def fits_model(passage: Passage) -> bool:
        try:
            return bool(model.measure_length(passage, labels))
        except TooLongError:
            return False

    if fits_model(full_passage):
        pending_windows = [(0, len(full_passage.text))]
    else:
        pending_windows = split_into_windows(full_passage, fits_model)
    while pending_windows:
        start, end = _exclude_partial_spans(*pending_windows.pop(0), spans)
        # From each span with offsets in the window to the same span with offsets in the document.
        window_spans = {
            _shift_span(span, -start): span
            for span in spans
            if start <= span.start and span.end <= end
        }
        window = full_passage.slice_window(start, end) if start < end else Passage("")
        if not fits_model(window):
            continue
        words = model.get_input_words(window)
        if not words:
            continue
        _, unaligned_spans = align_spans_to_words(window_spans, words, model.max_width)
        if any(reason != TOO_WIDE for _, reason in unaligned_spans):
            tokens = list(_split_words_at_spans(words, list(window_spans), window.text))
            window = Passage(window.text, tokens)
            if not fits_model(window):
                # The split words have more subwords, so process the window in two halves.
                middle = start + words[len(words) // 2].start
                crossing_starts = [span.start for span in spans if span.start < middle < span.end]
                middle = min(crossing_starts, default=middle)
                if middle > start:
                    pending_windows[:0] = [(start, middle), (middle, end)]
                continue
            words = model.get_input_words(window)
        aligned_spans, unaligned_spans = align_spans_to_words(window_spans, words, model.max_width)
        if unaligned_spans:
            # Cut out the first such span, and process the text on each side of it.
            window_span, reason = unaligned_spans[0]
            lost_span = window_spans[window_span]
            loss_causes[lost_span] = TOO_WIDE if reason == TOO_WIDE else "unseen"
            pending_windows[:0] = [(start, lost_span.start), (lost_span.end, end)]
        else:
            row = model.create_row(window, words, aligned_spans, prompts)
            rows.append({"document_id": document.document_id} | row)
            used_spans.update(window_spans.values())
    lost_spans = {span: loss_causes.get(span, "uncut") for span in spans if span not in used_spans}
    return DocumentRows(rows, lost_spans)


def _strip_span(span: Span) -> Span:
    """Return `span` without leading and trailing whitespace, which belongs to no word."""
    text = span.text.strip()
    if not text:
        return span
    start = span.start + len(span.text) - len(span.text.lstrip())
    return span._replace(start=start, end=start + len(text), text=text)


def _shift_span(span: Span, offset: int) -> Span:
    return span._replace(start=span.start + offset, end=span.end + offset)


def _exclude_partial_spans(start: int, end: int, spans: Sequence[Span]) -> tuple[int, int]:
    """Shrink the window to exclude the spans that cross its bounds, which an adjacent one holds."""
    for span in sorted(spans):
        if span.start < start < span.end:
            start = span.end
    for span in sorted(spans, key=lambda span: -span.end):
        if span.start < end < span.end:
            end = span.start
    return start, end


def _split_words_at_spans(
    words: Sequence[Word], spans: Sequence[Span], text: str
) -> Iterator[Word]:
    """Yield `words`, split wherever a span starts or ends inside one."""
    boundaries = {offset for span in spans for offset in (span.start, span.end)}
    for word in words:
        inner_boundaries = sorted(boundaries.intersection(range(word.start + 1, word.end)))
        if inner_boundaries:
            for start, end in pairwise([word.start, *inner_boundaries, word.end]):
                yield Word(text[start:end], start, end)
        else:
            yield word
