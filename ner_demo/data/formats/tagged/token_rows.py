"""Rows of tokens: Hugging Face's tokens and tags, and GLiNER's training JSON."""

import json
from collections.abc import Sequence
from typing import Any

from ....core.dataset import Tagging
from ....core.labels import derive_prompt_name
from ....core.row_fields import TAG_FIELDS, TOKEN_FIELDS, get_by_path
from ....io.rows import Rows
from ....io.text import read_text
from ....messages.errors import InputError, quote_value
from ....text import tags
from ...entries import Entry, ParsedSource, Source
from ..row_values import get_mapped_value


def read_tokens_and_tags(rows: Rows, source: Source) -> ParsedSource:
    """Read rows with a list of tokens and a list of tags or class numbers."""
    fields = source.options.fields
    first_row = rows.items[0]
    default_tag_field = _find_first_field(TAG_FIELDS, first_row)
    token_field = fields.get("tokens") or _find_first_field(TOKEN_FIELDS, first_row)
    tag_field = fields.get("tags") or default_tag_field
    # Predicted class numbers use the class names of the gold column beside them.
    class_names = (
        source.options.class_names
        or read_class_names(rows, source, tag_field)
        or read_class_names(rows, source, default_tag_field)
        or None
    )

    def read_row(index: int, row: Any) -> Entry:
        tokens = validate_tokens(get_by_path(row, token_field))
        document_id = get_mapped_value(row, source, "id", row.get("document_id", row.get("id")))
        text = get_mapped_value(row, source, "text", row.get("text"))
        if not isinstance(text, str):
            text = None
        group = get_mapped_value(row, source, "group", row.get("group"))
        row_tags = resolve_tag_names(get_by_path(row, tag_field), class_names, len(tokens))
        # Positional arguments are faster, and this runs for each document.
        return Entry(index, document_id, text, row_tags, tokens, group)

    entries = rows.map_rows(read_row, f'{{"{token_field}": ["Lima"], "{tag_field}": ["B-LOC"]}}')
    parsed = decode_entries(entries, rows, source)
    parsed.used_fields = {tag_field}
    declared_tags = [name for name in class_names or () if name != source.options.outside_tag]
    declared_labels = tags.TagSet(declared_tags).labels.values()
    parsed.labels = {label: derive_prompt_name(label) for label in declared_labels}
    return parsed


def decode_entries(entries: list[Entry], rows: Rows, source: Source) -> ParsedSource:
    """Replace the tags in each entry's `entities` by their token runs."""

    def locate_tag(row_index: int, token_index: int) -> str:
        return f"{rows.locate(row_index)}, tag {token_index + 1}"

    result = tags.decode_tags(
        [entry.entities for entry in entries],
        locate_tag,
        source.options.repair,
        source.gold_scheme,
        source.options.outside_tag,
    )
    entries = [
        entry._replace(entities=runs)
        for entry, runs in zip(entries, result.token_spans, strict=True)
    ]
    tagging = Tagging(result.scheme, source.options.repair, result.repair_count)
    return ParsedSource(entries, rows.locate, tagging=tagging)


def read_gliner(rows: Rows, source: Source) -> ParsedSource:
    """Read GLiNER's training rows, whose spans are token indices with an inclusive end."""

    def read_row(index: int, row: Any) -> Entry:
        tokens = validate_tokens(row["tokenized_text"])
        runs = []
        for first, last, label in get_by_path(row, source.options.fields.get("entities", "ner")):
            is_in_range = type(first) is type(last) is int and 0 <= first <= last < len(tokens)
            if not is_in_range or not isinstance(label, str) or not label:
                raise InputError(
                    f"{quote_value([first, last, label])} must be a first token, a last token "
                    f"(both from 0 to {len(tokens) - 1}; the end is inclusive) and a label."
                )
            runs.append((first, last + 1, label))
        document_id = get_mapped_value(row, source, "id", row.get("document_id"))
        group = get_mapped_value(row, source, "group")
        return Entry(index, document_id, None, runs, tokens, group=group)

    shape = '{"tokenized_text": ["to", "Lima"], "ner": [[1, 1, "city"]]}'
    return ParsedSource(rows.map_rows(read_row, shape), rows.locate)


def validate_tokens(tokens: Any) -> list[str]:
    """Return `tokens`, or raise InputError if it isn't a list of non-empty strings."""
    if not isinstance(tokens, list) or not set(map(type, tokens)) <= {str}:
        raise InputError(f"the tokens must be a list of strings, not {quote_value(tokens)}.")
    if "" in tokens:
        raise InputError(f"token {tokens.index('') + 1} is empty. Remove it, with its tag.")
    return tokens


def resolve_tag_names(
    raw_tags: Any, class_names: Sequence[str] | None, token_count: int
) -> list[str]:
    """Return `raw_tags`, one for each token, with class numbers replaced by `class_names`."""
    if not isinstance(raw_tags, list) or len(raw_tags) != token_count:
        description = len(raw_tags) if isinstance(raw_tags, list) else quote_value(raw_tags)
        raise InputError(
            f"there are {token_count} tokens, and the tags are {description}. Give one each."
        )
    if set(map(type, raw_tags)) != {int}:
        return raw_tags
    if class_names is None:
        raise InputError(
            "the tags are class numbers, and the file doesn't name the classes. List them in "
            "order, as in `--class-names O B-PER I-PER`."
        )
    if min(raw_tags) < 0 or max(raw_tags) >= len(class_names):
        invalid_number = min(raw_tags) if min(raw_tags) < 0 else max(raw_tags)
        raise InputError(
            f"there is no class {invalid_number}: the {len(class_names)} class names cover 0 to "
            f"{len(class_names) - 1}. Check `--class-names`, and leave out padding."
        )
    return [class_names[number] for number in raw_tags]


def read_class_names(rows: Rows, source: Source, column: str) -> list[str] | None:
    """Return the class names of `column`, or None if the source doesn't declare any.

    They come from Parquet's metadata, or else from Hugging Face's `dataset_info.json` in the same
    directory.
    """
    features = rows.features
    info_path = source.path.with_name("dataset_info.json")
    try:
        if not features and source.path.is_file() and info_path.is_file():
            features = json.loads(read_text(info_path))["features"]
        feature = features[column]
        names = (feature[0] if isinstance(feature, list) else feature["feature"])["names"]
        return list(map(str, names))
    except (LookupError, TypeError, ValueError):
        return None


def _find_first_field(names: Sequence[str], row: Any) -> str:
    """Return the first of `names` that is a key of `row`, or else `names[0]`."""
    return next((name for name in names if isinstance(row, dict) and name in row), names[0])
