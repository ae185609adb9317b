"""Accessors for the values of a row, shared by the readers of all subpackages."""

from typing import Any

from ...core.row_fields import get_by_path
from ...text.tokens import find_token_bounds
from ..entries import Source


def parse_gold_tokens(tokens: Any, text: Any) -> tuple[str, ...] | None:
    """Return `tokens` as strings, or None if they aren't a tokenization of `text`.

    `tokens` is a list of strings, or of Prodigy's or spaCy's token objects.
    """
    if not isinstance(tokens, list) or not isinstance(text, str):
        return None
    if set(map(type, tokens)) == {str} and all(tokens) and " ".join(tokens) == text:
        return tuple(tokens)
    if all(
        isinstance(token, dict) and type(token.get("start")) is type(token.get("end")) is int
        for token in tokens
    ):
        token_texts = (token.get("text") or text[token["start"] : token["end"]] for token in tokens)
        tokens = [token_text for token_text in token_texts if str(token_text).strip()]
    if not tokens or not all(isinstance(token, str) and token for token in tokens):
        return None
    return tuple(tokens) if find_token_bounds(tokens, text) is not None else None


def get_mapped_value(row: Any, source: Source, role: str, default: Any = None) -> Any:
    """Return the value of `row` at the path that `--fields` maps `role` to, or else `default`."""
    fields = source.options.fields
    return get_by_path(row, fields[role]) if role in fields else default


def flatten_spacy_pair(row: Any) -> Any:
    """Convert spaCy's `[text, {...}]` pair to one dict. Return any other `row` unchanged."""
    is_pair = isinstance(row, list) and len(row) == 2 and isinstance(row[1], dict)
    return row[1] | {"text": row[0]} if is_pair else row
