"""The registry of formats, and the dispatch from a source to the reader of its format."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from itertools import compress, count
from operator import attrgetter
from typing import Any

from ...core.row_fields import (
    find_id_field,
    find_prediction_field,
    find_unreadable_fields,
    get_by_path,
)
from ...io.arrow import read_parquet_rows, read_saved_dataset_rows
from ...io.format_detection import (
    detect_format,
    detect_row_format,
    detect_tool_format,
    is_label_studio_task,
    select_dataset_format,
)
from ...io.rows import Rows, read_json_rows
from ...io.text import read_text_sample, require_readable
from ...messages.errors import InputError, format_list, quote_value, require_choice
from ...text.tokens import MAX_TOKEN_LENGTH, has_language_prefixes
from ..entries import ParsedSource, Source
from . import meta
from .row_values import flatten_spacy_pair
from .rows import native, row_cleanup, tables

#: Each reader is named as `module.function`, and imported when its format is first read.
_FILE_READERS = {
    "conll": "tagged.conll.read_file",
    "conlleval": "tagged.conll.read_file",
    "nested": "tagged.conll.read_file",
    "conllu": "tagged.conllu.read_file",
    "ontonotes": "tagged.ontonotes.read_file",
    "sentence-lines": "tagged.sentence_lines.read_file",
    "tag-lines": "tagged.tag_lines.read_file",
    "webanno": "tagged.webanno.read_file",
    "pubtator": "standoff.pubtator.read_file",
    "brat": "standoff.brat.read_files",
    "i2b2": "standoff.i2b2.read_files",
}
#: Each row reader, with the fields that it uses. The other fields become `meta`.
_ROW_READERS = {
    "bundle": ("rows.native.read_bundle", f"{native.USED_FIELDS} sha256"),
    "jsonl": ("rows.native.read_records", native.USED_FIELDS),
    "huggingface": ("tagged.token_rows.read_tokens_and_tags", "tokens words tokenized_text"),
    "few-nerd": ("tagged.few_nerd.read_rows", "tokens ner_tags fine_ner_tags"),
    "gliner": ("tagged.token_rows.read_gliner", "tokenized_text ner ner_labels ner_negatives"),
    "token-spans": ("rows.token_spans.read_rows", ""),
    "label-studio": ("rows.label_studio.read_tasks", ""),
    "argilla": ("rows.argilla.read_records", ""),
    "doccano": ("rows.span_lists.read_doccano", "data entities label labels relations Comments"),
    "prodigy": ("rows.span_lists.read_prodigy", "spans tokens answer"),
    "spacy": ("rows.span_lists.read_spacy", "entities ents tokens sents spans"),
    "presidio": ("rows.span_lists.read_presidio", "full_text spans masked"),
    "bioc": ("standoff.bioc.read_documents", "infons passages annotations relations relation"),
    "uima-cas": ("standoff.uima_cas.read_documents", ""),
    "comprehend": ("rows.services.read_comprehend", ""),
    "google": ("rows.services.read_google", ""),
    "langextract": ("rows.services.read_langextract", ""),
}
#: The readers of these formats choose between a row's gold and its prediction themselves.
_TOOL_FORMATS = ("argilla", "uima-cas", "langextract", "token-spans")
FORMATS = (*_FILE_READERS, "csv", *_ROW_READERS)
_RUN_OUTPUT_FORMATS = ("ner-demo-predictions", "ner-demo-result")


def parse_source(source: Source) -> ParsedSource:
    """Read `source` in the format that its options specify, or else in the detected format."""
    parsed = _parse_format(source)
    _require_short_tokens(parsed)
    _remove_language_prefixes(parsed)
    return parsed


def _parse_format(source: Source) -> ParsedSource:
    format_name = source.options.format
    if format_name is not None:
        require_choice("format", format_name, FORMATS)
    if source.rows is not None:
        if format_name in _FILE_READERS:
            raise InputError(f"{format_name} is a format of files, and this is a {source.path}.")
        return _read_rows(source, None if format_name == "csv" else format_name)
    require_readable(source.path)
    if format_name not in _FILE_READERS:
        file_format = detect_format(source.path, source.options.encoding, source.options.fields)
        is_blank = file_format.syntax == "text" and file_format.annotation_format is None
        if is_blank or file_format.matches_suffix:
            _require_content(source, file_format.syntax)
        format_name = format_name or select_dataset_format(file_format)
        if format_name not in _FILE_READERS:
            source = _load_rows(source, format_name, file_format.syntax)
            return _read_rows(source, None if format_name == "csv" else format_name)
    parsed: ParsedSource = _import_reader(_FILE_READERS[format_name])(source)
    return replace(parsed, format=format_name)


def _require_content(source: Source, syntax: str) -> None:
    """Raise InputError if `source` is a text file that is empty or blank."""
    if syntax not in ("eml", "mbox"):
        read_text_sample(source.path, source.options.encoding)


def _import_reader(reference: str) -> Callable[..., Any]:
    module_name, function_name = reference.rsplit(".", 1)
    reader: Callable[..., Any] = getattr(import_module(f".{module_name}", __name__), function_name)
    return reader


def _require_short_tokens(parsed: ParsedSource) -> None:
    """Raise InputError for a token of more than `MAX_TOKEN_LENGTH` characters.

    No tokenizer produces one. The CoNLL reader has already checked the length of its lines.
    """
    if parsed.format == "conll" or not parsed.entries or parsed.entries[0].tokens is None:
        return
    sentences: list[Any] = list(map(attrgetter("tokens"), parsed.entries))
    # Iterate in C, for speed. Only a sentence that exceeds the limit can have a token that does.
    sentence_lengths = map(len, map("".join, sentences))
    for index in compress(count(), map(MAX_TOKEN_LENGTH.__lt__, sentence_lengths)):
        token = max(sentences[index], key=len)
        if len(token) > MAX_TOKEN_LENGTH:
            raise InputError(
                f"{parsed.locate(parsed.entries[index].position)}: the token {quote_value(token)} "
                f"has {len(token):,} characters, and the limit is {MAX_TOKEN_LENGTH:,}. Split it "
                "into words, or remove it."
            )


def _remove_language_prefixes(parsed: ParsedSource) -> None:
    """Remove the language code that WikiANN puts before every token, as in `en:Lima`."""
    if not has_language_prefixes(entry.tokens or () for entry in parsed.entries):
        return
    example = next(token for entry in parsed.entries for token in entry.tokens or ())
    entries = []
    for entry in parsed.entries:
        tokens = [token.partition(":")[2] or " " for token in entry.tokens or ()]
        entries.append(entry._replace(tokens=tokens))
    parsed.entries = entries
    parsed.notes.append(
        f"Removed the language prefix from every token, as in {quote_value(example)}."
    )


def _load_rows(source: Source, format_name: str | None, syntax: str) -> Source:
    path = source.path
    if syntax == "docbin":
        rows = _import_reader("rows.docbin.load_rows")(path, source.options.fields.get("entities"))
        return replace(source, rows=rows).with_fields({})
    if format_name == "csv":
        rows = tables.build_document_rows(*tables.read_csv_columns(source), source)
        return replace(source, rows=rows).without_table_fields()
    if syntax == "saved-dataset":
        rows = read_saved_dataset_rows(path)
    elif syntax == "parquet":
        rows = read_parquet_rows(path)
    elif format_name == "uima-cas":
        rows = _import_reader("standoff.uima_cas.load_rows")(source)
    elif format_name == "bioc" and syntax == "xml":
        rows = _import_reader("standoff.bioc.load_xml_rows")(source)
    else:
        rows = read_json_rows(path, source.options.encoding)
    return replace(source, rows=rows)


def _read_rows(source: Source, format_name: str | None) -> ParsedSource:
    """Detect the format and fields of `source.rows`, read them, and keep unused fields as meta."""
    notes: list[str] = []
    rows = source.rows and row_cleanup.normalize_rows(source.rows, source, notes)
    if not (rows and rows.items):
        raise InputError(f"{source.path}:1: there are no documents in it. Export it again.")
    format_name = format_name or detect_tool_format(rows.items, source.options.fields)
    if format_name in _TOOL_FORMATS:
        parsed = _run_row_reader(format_name, rows, source)
        return replace(parsed, notes=notes + parsed.notes)
    if format_name is None and tables.are_table_rows(rows.items, source.options.fields):
        rows = tables.build_document_rows(tables.transpose_rows(rows.items), rows.locate, source)
        source = replace(source, rows=rows).without_table_fields()
    rows = row_cleanup.remove_foreign_statuses(rows, source, notes)
    inferred_fields = _infer_prediction_fields(rows, source)
    if inferred_fields.keys() & {"tags", "entities"}:
        format_name = None  # An explicit format may describe the gold beside the prediction.
    fields = {**source.options.fields, **inferred_fields}
    source = source.with_fields(fields)
    format_name = format_name or _require_row_format(rows, source)
    parsed = _run_row_reader(format_name, rows, source)
    parsed.notes[:0] = notes
    if field := inferred_fields.get("tags") or inferred_fields.get("entities"):
        parsed.notes.append(f"Read the field {quote_value(field)} as its prediction.")
    elif source.gold is None:
        mapped_fields = {path.partition(".")[0] for path in fields.values()}
        _, reader_fields = _ROW_READERS[format_name]
        meta.attach_meta(parsed, rows, {*reader_fields.split(), *mapped_fields})
    elif not fields.keys() & {"tags", "entities"} and format_name not in ("label-studio", "bioc"):
        dict_rows = [row for row in rows.items if isinstance(row, dict)]
        if parsed.is_trusted_bundle:
            parsed.unread_fields = []
        else:
            parsed.unread_fields = find_unreadable_fields(dict_rows, set().union(*dict_rows))
    return replace(parsed, lists_only_spans=rows.is_from_span_table)


def _run_row_reader(format_name: str, rows: Rows, source: Source) -> ParsedSource:
    reader_reference, _ = _ROW_READERS[format_name]
    parsed: ParsedSource = _import_reader(reader_reference)(rows, source)
    return replace(parsed, format=format_name)


def _infer_prediction_fields(rows: Rows, source: Source) -> dict[str, str]:
    """Return a mapping to the ID and prediction fields, if the default fields may not hold them.

    The mapping is empty for gold. For predictions, this also normalizes `rows.items` in place.
    """
    if source.gold is None:
        return {}
    rows.items = list(map(flatten_spacy_pair, rows.items))
    raw_rows = rows.items
    if not all(isinstance(row, dict) for row in raw_rows) or is_label_studio_task(raw_rows[0]):
        return {}
    explicit_fields = source.options.fields
    inferred_fields: dict[str, str] = {}
    keys = set().union(*raw_rows)
    if not keys & {"document_id", "id"} and "id" not in explicit_fields:
        gold_ids = {document.document_id for document in source.gold}
        if id_key := find_id_field(raw_rows, keys, gold_ids):
            inferred_fields["id"] = id_key
    if explicit_fields.keys() & {"tags", "entities"}:
        return inferred_fields
    try:
        field = find_prediction_field(raw_rows, keys)
    except InputError as error:
        raise InputError(
            f"{rows.locate(0)}: {error} Name the prediction, with `--fields tags=NAME` or "
            "`--fields entities=NAME`."
        ) from None
    if field:
        rows.items = row_cleanup.parse_list_fields(rows, [field]).items
        values = rows.map_rows(lambda _, row: get_by_path(row, field), f'{{..., "{field}": [...]}}')
        first_element = next(
            (value[0] for value in values if value and isinstance(value, list)), None
        )
        inferred_fields["tags" if isinstance(first_element, str | int) else "entities"] = field
    return inferred_fields


def _require_row_format(rows: Rows, source: Source) -> str:
    first_row = rows.items[0]
    if isinstance(first_row, dict) and first_row.get("format") in _RUN_OUTPUT_FORMATS:
        raise InputError(
            f"{source.path}:1: this is the output of an earlier run. To score it again, give its "
            ".pred.jsonl file to `--predictions`."
        )
    format_name = detect_row_format(
        rows.items,
        source.options.fields,
        is_wrapped=bool(rows.wrapper.keys() - {"rows"}),
        is_prediction=source.gold is not None,
    )
    if format_name:
        return format_name
    if isinstance(first_row, dict) and "_views" in first_row:
        raise InputError(
            f"{rows.locate(0)}: this is UIMA's legacy JSON, which can't be read. Export UIMA CAS "
            "JSON 0.4.0 or WebAnno TSV 3 instead."
        )
    content = (
        f"the fields {format_list(first_row)}"
        if isinstance(first_row, dict)
        else quote_value(first_row)
    )
    raise InputError(
        f"{rows.locate(0)}: this JSON is in no format that we know: its first row has "
        f"{content[:400]}. Say where things are, as in "
        "`--fields text=body entities=spans start=from end=to label=type`, or see docs/formats.md."
    )
