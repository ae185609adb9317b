"""The output of extraction services: Amazon Comprehend, Google Cloud Natural Language, LangExtract.

Each holds a model's labels, so it is read only as predictions.
"""

from pathlib import PurePosixPath
from typing import Any

from ....core.dataset import Dataset
from ....core.offsets import DEFAULT_OFFSETS, create_offset_converter, measure_length
from ....io.rows import Rows
from ....messages.errors import InputError, format_count, quote_value
from ...entries import Entry, ParsedSource, Source, make_span_dict
from ..row_values import get_mapped_value

#: The values of Google's `Entity.Type`, which its Python client serializes as numbers.
_GOOGLE_TYPES = {
    0: "UNKNOWN",
    1: "PERSON",
    2: "LOCATION",
    3: "ORGANIZATION",
    4: "EVENT",
    5: "WORK_OF_ART",
    6: "CONSUMER_GOOD",
    7: "OTHER",
    9: "PHONE_NUMBER",
    10: "ADDRESS",
    11: "DATE",
    12: "NUMBER",
    13: "PRICE",
}


def read_comprehend(rows: Rows, source: Source) -> ParsedSource:
    """Read responses of DetectEntities or DetectPiiEntities, or the output of a batch job."""
    gold_ids = {document.document_id for document in _require_gold(source, "Amazon Comprehend")}

    def read_response(index: int, row: Any) -> Entry:
        document_id = _get_document_id(row, source)
        if document_id is None and "File" in row and "Line" not in row:
            stem = PurePosixPath(row["File"]).with_suffix("").as_posix()
            document_id = stem if stem in gold_ids else None
        if "ErrorCode" in row:
            error = f"{row['ErrorCode']}: {row.get('ErrorMessage')}"
            return Entry(index, document_id, None, [], extra={"status": "error", "error": error})
        spans = [
            make_span_dict(
                raw_span["BeginOffset"],
                raw_span["EndOffset"],
                raw_span["Type"],
                raw_span.get("Text"),
            )
            | {"score": raw_span.get("Score")}
            for raw_span in row["Entities"]
        ]
        return Entry(index, document_id, None, spans)

    shape = '{"Entities": [{"BeginOffset": 0, "EndOffset": 4, "Type": "LOCATION", "Score": 0.9}]}'
    return ParsedSource(rows.map_rows(read_response, shape), rows.locate)


def read_google(rows: Rows, source: Source) -> ParsedSource:
    """Read responses of analyzeEntities. Each mention of an entity is a span."""
    gold = _require_gold(source, "Google Cloud Natural Language")
    common_mentions = []

    def read_response(index: int, row: Any) -> Entry:
        document_id = _get_document_id(row, source)
        if isinstance(row.get("error"), dict):
            failure = {"status": "error", "error": str(row["error"].get("message"))}
            return Entry(index, document_id, None, [], extra=failure)
        spans = []
        # Protocol Buffers' JSON omits an empty list and an offset of 0.
        for entity in row.get("entities", ()):
            label = entity.get("type", entity.get("type_", 0))
            for mention in entity["mentions"]:
                text_span = mention["text"]
                start = text_span.get("beginOffset", text_span.get("begin_offset", 0))
                if type(start) is not int or not isinstance(text_span["content"], str):
                    raise InputError(
                        f'the mention {quote_value(text_span)} needs a string as its "content" and '
                        'a whole number as its "beginOffset".'
                    )
                if start == -1:
                    raise InputError(
                        "its mentions have the offset -1, because the request had no encodingType. "
                        "Repeat the requests with encodingType UTF32."
                    )
                span_dict = make_span_dict(
                    start, None, _GOOGLE_TYPES.get(label, label), text_span["content"]
                )
                span_dict["end"] = start + measure_length(
                    span_dict["text"], source.options.offsets or DEFAULT_OFFSETS
                )
                spans.append(span_dict | {"score": mention.get("probability")})
                if mention.get("type", mention.get("type_")) in ("COMMON", 2):
                    common_mentions.append(mention)
        return Entry(index, document_id, row.get("text"), spans)

    shape = '{"entities": [{"type": "LOCATION", "mentions": [{"text": {"content": "Lima", ...}}]}]}'
    parsed = ParsedSource(rows.map_rows(read_response, shape), rows.locate)
    if source.options.offsets is None:
        _convert_google_offsets(parsed, gold)
    if common_mentions:
        parsed.notes.append(
            f"Its spans include {format_count(len(common_mentions), 'mention')} of the type "
            "COMMON, which are common nouns."
        )
    return parsed


def _convert_google_offsets(parsed: ParsedSource, gold: Dataset) -> None:
    """Convert the offsets in `parsed` to characters, in place.

    A response doesn't state its encodingType, so use the unit under which every mention matches.
    """
    texts = {document.document_id: document.text for document in gold}
    text_entity_pairs = []
    for index, entry in enumerate(parsed.entries):
        if entry.document_id is None and len(parsed.entries) == len(gold):
            text = gold[index].text
        else:
            text = texts.get(str(entry.document_id), "")
        if text:
            text_entity_pairs += [(text, entity) for entity in entry.entities]
    for unit in (DEFAULT_OFFSETS, "utf8", "utf16"):
        starts = [
            create_offset_converter(text, unit)(entity["start"], entity["start"])[0]
            for text, entity in text_entity_pairs
        ]
        if all(
            type(start) is int and text.startswith(entity["text"], start)
            for start, (text, entity) in zip(starts, text_entity_pairs, strict=True)
        ):
            for start, (_, entity) in zip(starts, text_entity_pairs, strict=True):
                entity.update(start=start, end=start + len(entity["text"]))
            if unit != DEFAULT_OFFSETS:
                parsed.notes.append(f"Read its offsets as {unit}, under which every mention fits.")
            return


def read_langextract(rows: Rows, source: Source) -> ParsedSource:
    """Read annotated documents. An extraction that wasn't aligned is an invalid span."""
    _require_gold(source, "LangExtract")

    def read_document(index: int, row: Any) -> Entry:
        spans = []
        for extraction in row["extractions"] or ():
            interval = extraction.get("char_interval") or {}
            start = interval.get("start_pos")
            end = interval.get("end_pos")
            # After a fuzzy alignment, `extraction_text` is the model's wording, not the source's.
            mention = extraction.get("extraction_text") if start is None else None
            spans.append(make_span_dict(start, end, extraction["extraction_class"], mention))
        return Entry(index, _get_document_id(row, source), row.get("text"), spans)

    shape = '{"text": "Lima", "extractions": [{"extraction_class": "LOC", "char_interval": {...}}]}'
    return ParsedSource(
        rows.map_rows(read_document, shape), rows.locate, has_tool_generated_ids=True
    )


def _get_document_id(row: Any, source: Source) -> Any:
    return get_mapped_value(row, source, "id", row.get("document_id", row.get("id")))


def _require_gold(source: Source, service: str) -> Dataset:
    if source.gold is None:
        raise InputError(
            f"{source.path}:1: this is the output of {service}, and a model's labels are not gold. "
            "Give it to `--predictions`, with the gold as `--dataset`."
        )
    return source.gold
