"""Build a validated `Dataset` from a format reader's entries."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.dataset import Dataset, Document, Tagging
from ..core.label_source import LABEL_SOURCE_FIELD, parse_label_source
from ..core.labels import derive_prompt_name, order_aliases_by_support
from ..core.span_conversion import get_field
from ..core.spans import InvalidSpanError, Span, check_overlap_depth, validate_span
from ..messages.errors import InputError, format_count, quote_value, raise_first_problem
from ..scoring.task import describe_duplicate_spans
from ..text import tokens as tokenized
from .entries import Entry, ParsedSource, Source
from .formats.rows.native import set_default_source
from .label_sources import SCORED_NOTE, mark_scored, read_manifest_source
from .offsets import normalize_spans, require_unshifted


def build_dataset(parsed: ParsedSource, source: Source) -> Dataset:
    """Validate the entries of `parsed` as gold documents, and return them as a dataset."""
    if not parsed.entries:
        cause = " ".join(parsed.notes) or "Check that it was saved or downloaded whole."
        if parsed.format == "label-studio":
            cause += " A task's predictions are a model's labels, and are never read as gold."
        raise InputError(f"{source.path}:1: there are no documents in it. {cause}")
    if parsed.entries[0].tokens is None and not parsed.is_trusted_bundle:
        entries = [entry for entry in parsed.entries if isinstance(entry.text, str)]
        require_unshifted(
            [entry.text for entry in entries],
            [entry.entities for entry in entries],
            source,
            lambda index: parsed.locate(entries[index].position),
        )
    if parsed.format == "gliner":
        set_default_source(parsed, read_manifest_source(source.path))

    builder = _DocumentBuilder(parsed, source)
    document_numbers = range(1, len(parsed.entries) + 1)
    documents = tuple(map(builder.build_document, parsed.entries, document_numbers))
    raise_first_problem(builder.errors + _find_duplicate_ids(documents, parsed))
    label_counts = Counter([span.label for document in documents for span in document.entities])
    if any(map(str.isspace, label_counts)):
        raise_first_problem(_find_blank_labels(documents, parsed))
    labels = dict(parsed.labels)
    labels |= {label: derive_prompt_name(label) for label in sorted(label_counts.keys() - labels)}
    labels = order_aliases_by_support(labels, label_counts)

    tagging = parsed.tagging
    if text_counts := builder.text_origin_counts:
        text_origin = max(text_counts, key=lambda origin: (origin != "joined", text_counts[origin]))
        tagging = replace(tagging or Tagging("spans", source.options.repair, 0), text=text_origin)

    notes = list(parsed.notes)
    if not parsed.is_trusted_bundle:  # A bundle has these notes already.
        notes += _find_similar_labels(label_counts, documents, parsed)
        if label_counts and (scored_documents := mark_scored(documents, parsed.format)):
            documents = scored_documents
            notes.append(SCORED_NOTE)
    if builder.unaligned_count:
        notes.append(
            f"The tokens of {format_count(builder.unaligned_count, 'sentence')} couldn't be placed "
            "exactly in the original text, so there the text is the tokens, joined with spaces."
        )
    if builder.dropped_span_count:
        notes.append(
            f"Dropped {format_count(builder.dropped_span_count, 'invalid or duplicate gold span')}."
        )
    return Dataset(
        name=parsed.name or source.path.resolve().name,
        documents=documents,
        labels=labels,
        tagging=tagging,
        info=parsed.info,
        notes=tuple(notes),
    )


class _DocumentBuilder:
    """Converts entries to documents, and accumulates errors and counts over all of them."""

    def __init__(self, parsed: ParsedSource, source: Source) -> None:
        self.errors: list[str] = []
        #: The number of tokenized documents whose text is `original`, `unspaced` or `joined`.
        self.text_origin_counts: Counter[str] = Counter()
        #: The number of documents whose tokens couldn't be aligned with their original text.
        self.unaligned_count = 0
        self.dropped_span_count = 0
        self._locate = parsed.locate
        self._options = source.options
        self._is_tagged = parsed.tagging is not None
        self._is_trusted_bundle = parsed.is_trusted_bundle
        self._is_unspaced = tokenized.is_unspaced_script(
            entry.tokens or () for entry in parsed.entries
        )

    def build_document(self, entry: Entry, document_number: int) -> Document:
        """Return the document for `entry`. If it has no ID, `document_number` is used.

        This is the hot loop of reading, so it indexes spans and passes arguments by position.
        """
        position, document_id, text, entities, tokens, group, extra, meta = entry
        # `stored_tokens` is None if `text.split(" ")` reproduces the tokens.
        if tokens is None:
            spans = self._validate_spans(entry)
            stored_tokens = extra.get("tokens") if extra else None
            if (
                stored_tokens is not None
                and " ".join(stored_tokens) == text
                and text.count(" ") + 1 == len(stored_tokens)
            ):
                tokens = stored_tokens
                stored_tokens = None
        else:
            self._require_shallow(position, entities)
            text, spans, stored_tokens = self._convert_token_runs(tokens, text, entities)
        # Spans are duplicates if their (start, end, label) are equal.
        if len(spans) > 1 and len({(span[0], span[1], span[3]) for span in spans}) < len(spans):
            spans = self._remove_duplicate_spans(position, spans)
        document_id = str(document_number if document_id is None else document_id)
        if group is not None:
            group = str(group)
        has_tokens = self._is_tagged or tokens is not None or stored_tokens is not None
        label_source = extra.get(LABEL_SOURCE_FIELD) if extra else None
        if meta and (stated_source := parse_label_source(meta.get(LABEL_SOURCE_FIELD))):
            label_source = label_source or stated_source
            meta = {key: value for key, value in meta.items() if key != LABEL_SOURCE_FIELD}
        return Document(
            document_id,
            text,
            tuple(spans),
            group,
            stored_tokens,
            has_tokens,
            meta or {},
            label_source,
        )

    def _convert_token_runs(
        self, tokens: Sequence[str], original_text: str | None, runs: list[tuple[int, int, str]]
    ) -> tuple[str, list[Span], tuple[str, ...] | None]:
        """Return the document's text, the character spans of `runs`, and the tokens to store."""
        joined_text = " ".join(tokens)
        text = original_text or (tokenized.join_unspaced(tokens) if self._is_unspaced else None)
        if text is not None and text != joined_text:
            bounds = tokenized.find_token_bounds(tokens, text)
            if bounds is not None and tokenized.are_spans_token_aligned(tokens, bounds, text, runs):
                self.text_origin_counts["original" if original_text else "unspaced"] += 1
                return text, tokenized.build_spans_from_bounds(bounds, text, runs), tuple(tokens)
            self.unaligned_count += 1
        self.text_origin_counts["original" if original_text == joined_text else "joined"] += 1
        spans = tokenized.build_spans_in_joined_text(tokens, joined_text, runs) if runs else []
        stored_tokens = None if joined_text.count(" ") + 1 == len(tokens) else tuple(tokens)
        return joined_text, spans, stored_tokens

    def _validate_spans(self, entry: Entry) -> list[Span]:
        """Return the valid character spans of `entry`, and report the invalid ones."""
        text = entry.text
        entities = entry.entities
        if not isinstance(text, str) or not isinstance(entities, list):
            missing_field = "a list of entities" if isinstance(text, str) else "a text"
            self.errors.append(
                f"{self._locate(entry.position)}: a gold document needs {missing_field}. If this "
                "file keeps it under another name, say where with `--fields`."
            )
            return []
        self._require_shallow(entry.position, entities)
        if not self._is_trusted_bundle:
            entities = normalize_spans(entities, text, self._options)
        spans = []
        for entity in entities:
            try:
                spans.append(validate_span(entity, text))
            except InvalidSpanError as error:
                location = get_field(entity, "source_location") or self._locate(entry.position)
                self._report_bad_span(location, str(error))
        return spans

    def _require_shallow(self, position: int, entities: Sequence[Any]) -> None:
        try:
            check_overlap_depth(entities)
        except InputError as error:
            raise InputError(f"{self._locate(position)}: {error}") from None

    def _remove_duplicate_spans(self, position: int, spans: list[Span]) -> list[Span]:
        keys = [(span.start, span.end, span.label) for span in spans]
        for message in describe_duplicate_spans(keys):
            self._report_bad_span(self._locate(position), message)
        return list(dict(zip(keys, spans, strict=True)).values())

    def _report_bad_span(self, location: str, message: str) -> None:
        if self._options.bad_spans == "drop":
            self.dropped_span_count += 1
        else:
            remedy = "To read the file without such spans, use `--bad-spans drop`."
            self.errors.append(f"{location}: {message} {remedy}")


def _find_blank_labels(documents: Sequence[Document], parsed: ParsedSource) -> list[str]:
    """Return an error message for each span whose label is only whitespace."""
    return [
        f"{parsed.locate(entry.position)}: the label of {quote_value(span.text)} is blank. Name it."
        for document, entry in zip(documents, parsed.entries, strict=True)
        for span in document.entities
        if span.label.isspace()
    ]


def _find_similar_labels(
    label_counts: Counter[str], documents: Sequence[Document], parsed: ParsedSource
) -> Iterator[str]:
    """Yield a note on each likely typo, such as `loc` or `LOC.` for `LOC`. None is merged."""
    most_frequent_spellings: dict[str, str] = {}
    corrections = {}
    for label, _ in label_counts.most_common():
        normalized_label = derive_prompt_name(
            unicodedata.normalize("NFKC", label).strip().rstrip(".,;")
        )
        if most_frequent_spellings.setdefault(normalized_label, label) != label:
            corrections[label] = most_frequent_spellings[normalized_label]
    if not corrections:
        return
    for document, entry in zip(documents, parsed.entries, strict=False):
        for span in document.entities:
            if span.label not in corrections:
                continue
            typo = span.label
            correction = corrections.pop(typo)
            yield (
                f"The labels {quote_value(correction)} ({label_counts[correction]:,}) and "
                f"{quote_value(typo)} ({label_counts[typo]:,}) look alike, but are scored as "
                f"different labels. If {quote_value(typo)} is a typo, correct it: the first is in "
                f"document {quote_value(document.document_id)}, at "
                f"{Path(parsed.locate(entry.position)).name}."
            )


def _find_duplicate_ids(documents: Sequence[Document], parsed: ParsedSource) -> list[str]:
    """Return an error message for each document that reuses an earlier document's ID."""
    first_positions: dict[str, int] = {}
    return [
        f"{parsed.locate(entry.position)}: document ID {quote_value(document.document_id)} is "
        f"already used at {parsed.locate(first_positions[document.document_id])}. Give each "
        "document its own."
        for document, entry in zip(documents, parsed.entries, strict=True)
        if first_positions.setdefault(document.document_id, entry.position) != entry.position
    ]
