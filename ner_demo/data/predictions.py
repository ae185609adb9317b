"""Build prediction records from a format reader's entries, matched to the gold documents."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from ..core.dataset import Dataset, Document
from ..core.prediction import Prediction
from ..core.row_fields import require_distinct_from_gold
from ..messages.errors import InputError, format_count, quote_value
from ..scoring.records import Predictions, resolve_document_ids
from ..text import tokens as tokenized
from ..text.words import Bounds
from .entries import Entry, ParsedSource, Source
from .offsets import normalize_spans, require_unshifted

#: In a dataset's `info["source"]`: its documents had no IDs, and were numbered from 1.
POSITIONAL_IDS = {"document_ids": "positions"}


def get_source_info(dataset: Dataset) -> Mapping[str, Any]:
    """Return the record of how `dataset` was read. A hand-written bundle may have none."""
    source_info = dataset.info.get("source")
    return source_info if isinstance(source_info, Mapping) else {}


def build_predictions(parsed: ParsedSource, source: Source, gold: Dataset) -> Predictions:
    """Match the entries of `parsed` to the documents of `gold`, and return them as records."""
    if source.options.subset:
        _restrict_to_gold(parsed, source, gold)
    positions = [entry.position for entry in parsed.entries]
    locate_position = parsed.locate  # The closure mustn't keep `parsed` and its entries alive.
    predictions = Predictions(
        [], lambda index: locate_position(positions[index]), notes=parsed.notes
    )
    if parsed.entries and parsed.entries[0].tokens is not None:
        predictions.records, alignment_notes = _align_tagged_entries(parsed, source, gold)
        predictions.repairs = parsed.tagging.repairs if parsed.tagging else 0
        predictions.notes += alignment_notes
    else:
        predictions.records = _match_span_entries(parsed, source, gold)
    if parsed.lists_only_spans:
        predicted_ids = {record.document_id for record in predictions.records}
        missing_ids = [
            document.document_id for document in gold if document.document_id not in predicted_ids
        ]
        if missing_ids:
            predictions.records += [
                Prediction(document_id=document_id) for document_id in missing_ids
            ]
            positions += [0] * len(missing_ids)
            predictions.notes.append(
                f"It has a row for each span, so the {format_count(len(missing_ids), 'document')} "
                "without a row count as having no entities."
            )
    predicted_entities = (record.entities for record in predictions.records)
    gold_entities = (document.entities for document in gold)
    try:
        require_distinct_from_gold(predicted_entities, gold_entities, parsed.unread_fields)
    except InputError as error:
        raise InputError(
            f"{source.path}: {error} Convert it to spans. If the file is right as it stands, name "
            "its prediction with `--fields entities=NAME` or `--fields tags=NAME`."
        ) from None
    return predictions


def _restrict_to_gold(parsed: ParsedSource, source: Source, gold: Dataset) -> None:
    """Remove from `parsed` the entries for documents that aren't in `gold`.

    An entry matches by its ID if its text is absent or equal, and otherwise by its text.
    """
    entries_by_id = defaultdict(list)
    entries_by_text: dict[str | None, list[Entry]] = {}
    for entry in parsed.entries:
        entries_by_id[str(entry.document_id)].append(entry)
        entries_by_text.setdefault(_get_compact_text(entry), []).append(entry)
    if None in entries_by_text and "None" in entries_by_id:
        raise InputError(
            f"{source.path}: `--subset` needs each prediction's ID or text, to find its document. "
            "Add one."
        )
    if None in entries_by_text:
        _require_explicit_gold_ids(entries_by_id.keys(), source, gold, parsed.notes)
    selected_entries = []
    for document in gold:
        compact_text = "".join(document.text.split())
        id_matches = [
            entry
            for entry in entries_by_id[document.document_id]
            if _get_compact_text(entry) in (None, compact_text)
        ]
        matches = id_matches or entries_by_text.get(compact_text, [])[:1]
        selected_entries += [entry._replace(document_id=document.document_id) for entry in matches]
    parsed.notes.append(
        f"It was scored on a subset: {len(selected_entries):,} of its {len(parsed.entries):,} "
        "records."
    )
    parsed.entries = selected_entries
    parsed.has_tool_generated_ids = False


def _get_compact_text(entry: Entry) -> str | None:
    """Return the text of `entry` without whitespace, or None if it has no text."""
    text = entry.text if entry.tokens is None else "".join(entry.tokens)
    return "".join(text.split()) if isinstance(text, str) else None


def _require_explicit_gold_ids(
    prediction_ids: Set[str], source: Source, gold: Dataset, notes: list[str]
) -> None:
    """Raise `InputError` if predictions without text would be matched to positional gold IDs.

    If the gold's IDs are explicit but look positional, append a warning to `notes`.
    """
    gold_ids = [document.document_id for document in gold]
    if prediction_ids <= set(gold_ids):
        return
    if POSITIONAL_IDS.items() <= get_source_info(gold).items():
        raise InputError(
            f"{source.path}: `--subset` can't match these predictions to the gold. They have IDs "
            "and no text, and the gold has no IDs: its documents are only numbered by position. "
            'Add each prediction\'s "text", or give the gold its IDs, as in "# sent_id = 17". To '
            "score the first N documents, give the whole gold and `--limit N`."
        )
    if gold_ids == list(map(str, range(1, len(gold) + 1))):
        notes.append(
            f"It has no texts, so it was matched by the gold's IDs, 1 to {len(gold):,}. If the "
            "gold was renumbered when it was selected, this score is wrong: add the texts."
        )


def _match_span_entries(parsed: ParsedSource, source: Source, gold: Dataset) -> list[Prediction]:
    """Return a record for each entry with character spans, with the ID of its gold document."""
    gold_by_id = {document.document_id: document for document in gold}
    try:
        entry_ids = resolve_document_ids(_resolve_entry_ids(parsed, gold), list(gold_by_id))
    except InputError as error:
        raise InputError(f"{source.path}: {error}") from None
    # A record without a gold document gets a placeholder here, and is rejected when it is scored.
    documents = [gold_by_id.get(entry_id) or Document(entry_id, "") for entry_id in entry_ids]
    if not parsed.is_trusted_bundle:
        require_unshifted(
            texts=[document.text for document in documents],
            entities=[entry.entities for entry in parsed.entries],
            source=source,
            locate=lambda index: parsed.locate(parsed.entries[index].position),
            get_gold_offsets=lambda index: {span[:2] for span in documents[index].entities},
        )
    records = []
    for document, entry in zip(documents, parsed.entries, strict=True):
        entities = entry.entities
        if not parsed.is_trusted_bundle:
            entities = normalize_spans(entities, document.text, source.options)
        extra_fields = entry.extra or {}
        records.append(
            Prediction(entities, document_id=document.document_id, text=entry.text, **extra_fields)
        )
    return records


def _resolve_entry_ids(parsed: ParsedSource, gold: Dataset) -> list[Any]:
    """Return each entry's document ID, or None to match by position.

    If a tool generated the file's IDs, the entries are matched to `gold` by text.
    """
    entry_ids = [entry.document_id for entry in parsed.entries]
    texts = [entry.text for entry in parsed.entries]
    if not parsed.has_tool_generated_ids and not _has_only_unknown_ids(entry_ids, texts, gold):
        return entry_ids
    if texts == [document.text for document in gold]:
        return [None] * len(entry_ids)
    gold_texts_by_id = {document.document_id: document.text for document in gold}
    gold_ids_by_text = {document.text: document.document_id for document in gold}
    if [gold_texts_by_id.get(str(entry_id)) for entry_id in entry_ids] == texts:
        return entry_ids
    has_duplicate_texts = len(gold_ids_by_text) < len(gold)
    if has_duplicate_texts or not all(text in gold_ids_by_text for text in map(str, texts)):
        return entry_ids
    return [gold_ids_by_text[text] for text in texts]


def _has_only_unknown_ids(entry_ids: list[Any], texts: list[Any], gold: Dataset) -> bool:
    """Return whether every entry has a text and an ID, and no ID is in `gold`."""
    if not entry_ids or str(entry_ids[0]) == gold[0].document_id:
        return False
    if None in texts or None in entry_ids:
        return False
    return {document.document_id for document in gold}.isdisjoint(map(str, entry_ids))


class _TokenMismatch(NamedTuple):
    """A tagged sentence whose tokens differ from those of its gold document."""

    entry: Entry
    document: Document
    #: (predicted token, gold token) for each token that differs.
    token_pairs: list[tuple[str, str]]


def _align_tagged_entries(
    parsed: ParsedSource, source: Source, gold: Dataset
) -> tuple[list[Prediction], list[str]]:
    """Return a record for each tagged sentence, and notes on tokens that differ from the gold's.

    The spans get the offsets of the gold document, which is matched by ID or else by position.
    """
    gold_by_id = {document.document_id: document for document in gold}
    entry_ids = [str(entry.document_id) for entry in parsed.entries]
    has_unique_ids = len(set(entry_ids)) == len(entry_ids)
    is_matched_by_id = has_unique_ids and all(entry_id in gold_by_id for entry_id in entry_ids)
    documents = map(gold_by_id.__getitem__, entry_ids) if is_matched_by_id else gold
    is_gold_tagged = gold.tagging is not None
    records = []
    mismatches = []
    for entry, document in zip(parsed.entries, documents, strict=False):
        tokens = entry.tokens or ()
        gold_tokens, bounds = _get_gold_tokens(tokens, document, is_gold_tagged)
        if len(tokens) != len(gold_tokens):
            location = parsed.locate(entry.position)
            raise InputError(_format_token_count_error(location, tokens, gold_tokens, document))
        if gold_tokens is not tokens:
            token_pairs = [
                pair for pair in zip(tokens, gold_tokens, strict=True) if pair[0] != pair[1]
            ]
            if token_pairs:
                mismatches.append(_TokenMismatch(entry, document, token_pairs))
        if bounds is None:
            spans = tokenized.build_spans_in_joined_text(gold_tokens, document.text, entry.entities)
        else:
            spans = tokenized.build_spans_from_bounds(bounds, document.text, entry.entities)
        if entry.extra and "scores" in entry.extra:
            scored_spans = zip(spans, entry.extra["scores"], strict=True)
            spans = [span._replace(score=score) for span, score in scored_spans]
        records.append(Prediction(spans, document_id=document.document_id))
    if not is_matched_by_id:
        _require_same_length(parsed, source, gold)
    notes = [_check_token_mismatches(mismatches, parsed, gold)] if mismatches else []
    return records, notes


def _check_token_mismatches(
    mismatches: list[_TokenMismatch], parsed: ParsedSource, gold: Dataset
) -> str:
    """Return a note on the tokens that the system rewrote.

    Raises:
        InputError: A sentence has the tokens of another gold document, or most tokens differ.
    """
    remedy = "Put the sentences in the gold's order, or give each the ID of its gold document."
    gold_by_compact_text = {
        "".join(document.gold_tokens or document.text.split()): document for document in gold
    }
    for entry, document, token_pairs in mismatches:
        actual_document = gold_by_compact_text.get("".join(entry.tokens or ()))
        if actual_document and _count_caseless_differences(token_pairs):
            raise InputError(
                f"{parsed.locate(entry.position)}: this sentence stands for gold document "
                f"{quote_value(document.document_id)}, but has the tokens of document "
                f"{quote_value(actual_document.document_id)}. {remedy}"
            )
    token_count = sum(len(entry.tokens or ()) for entry in parsed.entries)
    all_token_pairs = [pair for mismatch in mismatches for pair in mismatch.token_pairs]
    predicted_token, gold_token = map(quote_value, all_token_pairs[0])
    location = parsed.locate(mismatches[0].entry.position)
    summary = f"{len(all_token_pairs):,} of its {token_count:,} tokens differ from the gold's"
    if 2 * _count_caseless_differences(all_token_pairs) > token_count:
        raise InputError(
            f"{location}: {summary}, starting with {predicted_token} for {gold_token}, so these "
            f"are other sentences. Check that both files come from the same split. {remedy}"
        )
    return (
        f"{summary}, and were aligned by position; the first is {predicted_token} for "
        f"{gold_token} in the sentence at {location}."
    )


def _count_caseless_differences(token_pairs: list[tuple[str, str]]) -> int:
    return sum(token.casefold() != gold_token.casefold() for token, gold_token in token_pairs)


def _get_gold_tokens(
    tokens: Sequence[str], document: Document, is_gold_tagged: bool
) -> tuple[Sequence[str], Bounds | None]:
    """Return the tokens of `document` to align `tokens` with, and their character offsets.

    The offsets are None if the text is those tokens joined with spaces.
    """
    if document.tokens is None:
        joined_text = " ".join(tokens)
        if joined_text == document.text and joined_text.count(" ") + 1 == len(tokens):
            return tokens, None
        if is_gold_tagged:
            return document.text.split(" "), None
    # Gold with character spans accepts any tokenization of its text.
    if not is_gold_tagged and (
        bounds := tokenized.find_token_bounds(tokens, document.text, allow_contractions=False)
    ):
        return tokens, bounds
    gold_tokens = document.text.split() if document.tokens is None else document.tokens
    return gold_tokens, tokenized.find_token_bounds(gold_tokens, document.text)


def _format_token_count_error(
    location: str, tokens: Sequence[str], gold_tokens: Sequence[str], document: Document
) -> str:
    common_length = min(len(tokens), len(gold_tokens))
    differing_indices = (
        index for index in range(common_length) if tokens[index] != gold_tokens[index]
    )
    index = next(differing_indices, common_length)
    predicted_token = quote_value(tokens[index]) if index < len(tokens) else "nothing"
    gold_token = quote_value(gold_tokens[index]) if index < len(gold_tokens) else "nothing"
    return (
        f"{location}: this sentence has {format_count(len(tokens), 'token')}, but gold document "
        f"{quote_value(document.document_id)} has {len(gold_tokens):,}. Token {index + 1} is "
        f"{predicted_token} here and {gold_token} there. Tag the gold's own tokens, in its order "
        "or with its IDs, or give character spans as JSON Lines. If the gold is a part of these, "
        "add `--subset`."
    )


def _require_same_length(parsed: ParsedSource, source: Source, gold: Dataset) -> None:
    entries: list[Entry] = parsed.entries
    if len(entries) != len(gold):
        location = parsed.locate(entries[min(len(gold), len(entries) - 1)].position)
        raise InputError(
            f"{location}: {source.path.name} has {format_count(len(entries), 'sentence')} and the "
            f"gold has {len(gold):,}; they part here. Give one tagged sentence for each gold "
            "sentence. If the gold is a part of these, add `--subset`."
        )
