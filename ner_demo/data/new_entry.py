"""Generate the TOML catalog entry for local files, with their hashes, counts and labels."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..io.serialize import to_json
from .catalog.download import compute_fingerprint
from .loading import load_dataset


def format_catalog_entry(
    name: str, paths_by_split: Mapping[str, Path], options: Mapping[str, Any]
) -> str:
    """Return the TOML table `name` for `paths_by_split`, which are read with `options`."""
    parent_directories = [path.resolve().parent for path in paths_by_split.values()]
    source_directory = Path(os.path.commonpath(parent_directories))
    labels: dict[str, str] = {}
    split_tables = {}
    for split, path in paths_by_split.items():
        dataset = load_dataset(path, **options)
        labels |= dataset.labels
        document_ids = [document.document_id for document in dataset] if path.is_dir() else []
        sha256, byte_count = compute_fingerprint(path, document_ids)
        split_tables[split] = {
            "path": path.resolve().relative_to(source_directory).as_posix(),
            "sha256": sha256,
            "bytes": byte_count,
            "documents": len(dataset),
            "entities": sum(len(document.entities) for document in dataset),
        }
        if document_ids:
            split_tables[split]["names"] = document_ids

    entry_fields: dict[str, Any] = {
        "source": str(source_directory),
        "license": "unstated",
        "citation": "unstated",
        "language": "en",
        "family": "English",
        "role": "general",
        "labels": labels,
    }
    if options:
        entry_fields["options"] = options
    lines = [f"[{_format_toml_key(name)}]"]
    for key, value in entry_fields.items():
        lines.append(f"{key} = {_format_toml_value(value)}")
    for split, table in split_tables.items():
        lines.append(f"splits.{_format_toml_key(split)} = {_format_toml_value(table)}")
    return "\n".join(lines) + "\n"


def _format_toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else to_json(key)


def _format_toml_value(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = [
            f"{_format_toml_key(key)} = {_format_toml_value(member)}"
            for key, member in value.items()
        ]
        return "{ " + ", ".join(pairs) + " }"
    return to_json(value)  # JSON strings, numbers and arrays are valid TOML.
