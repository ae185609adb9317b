"""Serialize values to JSON and UTF-8, and compute hashes."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any


def encode_utf8(text: str) -> bytes:
    """Encode `text` as UTF-8. A lone surrogate, which JSON can hold, becomes its JSON escape."""
    return text.encode("utf-8", "backslashreplace")


def compute_text_sha256(text: str) -> str:
    """Return the hexadecimal SHA-256 of `text` in UTF-8."""
    return hashlib.sha256(encode_utf8(text)).hexdigest()


def compute_file_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def to_json(value: Any, indent: int | None = None) -> str:
    """Serialize `value` as JSON, without escaping non-ASCII characters."""
    return _get_encoder(indent).encode(value)


def encode_json_line(value: Any) -> bytes:
    """Return `value` as one encoded line of JSON Lines."""
    return encode_utf8(to_json(value) + "\n")


def to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types: tuples and arrays to lists, and dates to ISO strings."""
    if type(value) in (str, int, float):
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: to_json_value(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_json_value, value))
    return value.isoformat() if hasattr(value, "isoformat") else value


@cache
def _get_encoder(indent: int | None) -> json.JSONEncoder:
    return json.JSONEncoder(ensure_ascii=False, indent=indent, default=_convert_unserializable)


def _convert_unserializable(value: Any) -> Any:
    """Return a serializable substitute for `value`.

    A user's model can put any object in a span, such as a NumPy scalar. That must not abort a run.
    """
    return value.tolist() if hasattr(value, "tolist") else repr(value)
