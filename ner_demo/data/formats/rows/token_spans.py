"""Rows of tokens with spans over token indices, as GENIA, ACE and SciERC are distributed.

A row is one sentence (OneIE, SpERT, W2NER), or a document with a list of `sentences` (DyGIE++).
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ....core.row_fields import TOKEN_SPAN_FIELDS, find_prediction_field, get_by_path
from ....core.span_conversion import get_score, is_integral, stringify_label
from ....core.spans import SpanKey
from ....io.rows import Rows
from ....messages.errors import InputError, format_count, quote_value
from ....messages.option_names import format_option_names
from ...entries import Entry, ParsedSource, Source
from ..meta import extract_meta
from ..row_values import get_mapped_value
from ..tagged.token_rows import validate_tokens

_SHAPE = '{"tokens": ["to", "Lima"], "entities": [{"start": 1, "end": 2, "type": "LOC"}]}'
_TOKEN_KEYS = ("tokens", "words", "sentence")
_LABEL_KEYS = ("label", "entity_type", "entity-type", "type")
_ID_KEYS = ("document_id", "sent_id", "id")
_GROUP_KEYS = ("group", "doc_id", "doc_key", "orig_id")


class _TokenSpan(NamedTuple):
    start: Any
    #: Inclusive or exclusive, as in the file.
    end: Any
    label: Any
    mention: Any = None
    score: Any = None


class _Sentence(NamedTuple):
    #: Its `entities` are `_TokenSpan`s.
    entry: Entry
    #: True if the layout of the row defines its ends as inclusive.
    is_inclusive: bool = False


def read_rows(rows: Rows, source: Source) -> ParsedSource:
    """Read rows with token spans into one entry for each sentence."""
    first_row = rows.items[0]
    is_document_layout = isinstance(first_row, dict) and "sentences" in first_row
    span_key = _select_span_key(rows, source, is_document_layout)

    def read_row(index: int, row: Any) -> list[_Sentence]:
        read_sentences = _read_document if is_document_layout else _read_sentence
        return list(read_sentences(index, row, span_key, source))

    sentences = [sentence for row in rows.map_rows(read_row, _SHAPE) for sentence in row]
    parsed = ParsedSource([], rows.locate)
    is_inclusive = _has_inclusive_ends(sentences, source, parsed.notes)
    dropped_count = 0
    for entry, _ in sentences:
        runs = []
        for token_span in entry.entities:
            try:
                runs.append(_validate_span(token_span, entry.tokens or (), is_inclusive))
            except InputError as error:
                if source.options.bad_spans != "drop" or source.gold is not None:
                    raise InputError(f"{rows.locate(entry.position)}: {error}") from None
                dropped_count += 1
        extra = None
        if source.gold is not None:
            extra = {"scores": [token_span.score for token_span in entry.entities]}
        parsed.entries.append(entry._replace(entities=runs, extra=extra))
    if dropped_count:
        parsed.notes.append(f"Dropped {format_count(dropped_count, 'invalid token span')}.")
    _use_unique_groups_as_ids(parsed)
    return parsed


def _select_span_key(rows: Rows, source: Source, is_document_layout: bool) -> str:
    if "entities" in source.options.fields:
        return source.options.fields["entities"]
    dict_rows = [row for row in rows.items if isinstance(row, dict)]
    keys = set().union(*dict_rows)
    if is_document_layout:
        return "predicted_ner" if source.gold is not None and "predicted_ner" in keys else "ner"
    if source.gold is not None:
        try:
            if key := find_prediction_field(dict_rows, keys):
                return key
        except InputError as error:
            raise InputError(
                f"{rows.locate(0)}: {error} Name the prediction, with `--fields entities=NAME`."
            ) from None
    return next((key for key in TOKEN_SPAN_FIELDS if key in keys), "entities")


def _read_sentence(index: int, row: Any, span_key: str, source: Source) -> Iterator[_Sentence]:
    token_key = source.options.fields.get("tokens") or next(
        (key for key in _TOKEN_KEYS if isinstance(row.get(key), list)), "tokens"
    )
    tokens = validate_tokens(get_by_path(row, token_key))
    spans = [_read_span(raw_span, source) for raw_span in get_by_path(row, span_key)]
    document_id = get_mapped_value(row, source, "id", _get_first_value(row, _ID_KEYS))
    group = get_mapped_value(row, source, "group", _get_first_value(row, _GROUP_KEYS))
    text = get_mapped_value(row, source, "text", row.get("text", row.get("sentence")))
    scalars = {key: value for key, value in row.items() if not isinstance(value, list)}
    meta = extract_meta(scalars, {"text", "meta", *_ID_KEYS, *_GROUP_KEYS}, text)
    text = text if isinstance(text, str) else None
    yield _Sentence(Entry(index, document_id, text, spans, tokens, group=group, meta=meta))


def _read_document(index: int, row: Any, span_key: str, source: Source) -> Iterator[_Sentence]:
    """Yield the sentences of a DyGIE++ row, whose indices are document-level and inclusive."""
    group = (
        get_mapped_value(row, source, "id", _get_first_value(row, _GROUP_KEYS))
        or f"article-{index + 1}"
    )
    token_offset = 0
    pairs = zip(row["sentences"], get_by_path(row, span_key), strict=True)
    for sentence_number, (tokens, raw_spans) in enumerate(pairs, 1):
        spans = []
        for start, end, label, *scores in raw_spans:
            score = scores[-1] if scores else None  # A prediction ends in its softmax score.
            spans.append(_TokenSpan(start - token_offset, end - token_offset, label, None, score))
        entry = Entry(
            index, f"{group}:{sentence_number}", None, spans, validate_tokens(tokens), group=group
        )
        yield _Sentence(entry, is_inclusive=True)
        token_offset += len(tokens)


def _read_span(raw_span: Any, source: Source) -> _TokenSpan:
    if isinstance(raw_span, list):
        start, end, label = raw_span
        return _TokenSpan(start, end, label)
    label = get_mapped_value(raw_span, source, "label", _get_first_value(raw_span, _LABEL_KEYS))
    mention = get_mapped_value(raw_span, source, "mention", raw_span.get("text"))
    score = get_mapped_value(raw_span, source, "score", get_score(raw_span))
    if "start" in source.options.fields:
        start = get_mapped_value(raw_span, source, "start")
        end = get_mapped_value(raw_span, source, "end", raw_span.get("end"))
    elif "start" in raw_span or not raw_span.keys() & {"span", "index"}:
        start = raw_span["start"]
        end = raw_span["end"]
    elif "span" in raw_span:
        start, end = raw_span["span"]
    else:
        start = raw_span["index"][0]
        end = raw_span["index"][-1] + 1
        if raw_span["index"] != list(range(start, end)):
            raise InputError(
                f"the tokens {quote_value(raw_span['index'])} are discontinuous, and a span must "
                "be one stretch of text. Split the mention, or remove it."
            )
    return _TokenSpan(start, end, label, mention, score)


def _has_inclusive_ends(sentences: Sequence[_Sentence], source: Source, notes: list[str]) -> bool:
    """Return whether the span ends are inclusive.

    The `offsets` option decides, then the layout, then a majority of the spans whose mention or
    bounds fit only one convention.
    """
    if source.options.offsets is not None:
        return "inclusive" in source.options.offsets
    if any(sentence.is_inclusive for sentence in sentences):
        return True
    inclusive_count = 0
    exclusive_count = 0
    span_count = 0
    for entry, _ in sentences:
        tokens = entry.tokens or ()
        for token_span in entry.entities:
            fits_inclusive = _fits_tokens(token_span, tokens, is_inclusive=True)
            fits_exclusive = _fits_tokens(token_span, tokens, is_inclusive=False)
            inclusive_count += fits_inclusive and not fits_exclusive
            exclusive_count += fits_exclusive and not fits_inclusive
            span_count += 1
    if span_count and not inclusive_count and not exclusive_count:
        notes.append(
            format_option_names(
                "Read the ends of its token spans as exclusive (`--offsets inclusive` overrides)."
            )
        )
    return inclusive_count > exclusive_count


def _fits_tokens(token_span: _TokenSpan, tokens: Sequence[str], is_inclusive: bool) -> bool:
    if not (is_integral(token_span.start) and is_integral(token_span.end)):
        return False
    start = int(token_span.start)
    stop = int(token_span.end) + is_inclusive
    if not 0 <= start < stop <= len(tokens):
        return False
    if not isinstance(token_span.mention, str):
        return True
    return "".join(token_span.mention.split()).casefold() == "".join(tokens[start:stop]).casefold()


def _validate_span(token_span: _TokenSpan, tokens: Sequence[str], is_inclusive: bool) -> SpanKey:
    label = stringify_label(token_span.label)
    if not isinstance(label, str) or not label:
        raise InputError(
            f"the span at token {quote_value(token_span.start)} has no label. If it is in another "
            "field, name that with `--fields label=NAME`."
        )
    if not _fits_tokens(token_span, tokens, is_inclusive):
        convention = "inclusive" if is_inclusive else "exclusive"
        expected = (
            quote_value(token_span.mention) if isinstance(token_span.mention, str) else "a span"
        )
        raise InputError(
            f"tokens {quote_value(token_span.start)} to {quote_value(token_span.end)} "
            f"({convention}, from 0) of this sentence's {len(tokens):,} aren't {expected}. Correct "
            "the indices. To read gold without such spans, use `--bad-spans drop`."
        )
    return int(token_span.start), int(token_span.end) + is_inclusive, label


def _use_unique_groups_as_ids(parsed: ParsedSource) -> None:
    """Use the groups as document IDs if no entry has an ID and every group is unique."""
    entries = parsed.entries
    groups = {str(entry.group) for entry in entries if entry.group is not None}
    if len(groups) == len(entries) and all(entry.document_id is None for entry in entries):
        parsed.entries = [entry._replace(document_id=entry.group, group=None) for entry in entries]


def _get_first_value(row: Any, keys: Sequence[str]) -> Any:
    return next((row[key] for key in keys if key in row), None)
