"""Read catalog entries: the built-in `catalog.toml`, and the files in `NER_DEMO_CATALOG`."""

import os
import re
import tomllib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ...io.schema import SchemaError, parse_typed
from ...io.text import read_text
from ...messages.errors import (
    InputError,
    format_list,
    format_suggestion,
    quote_value,
    require_choice,
)
from ...rendering.display import Renderable, Table
from ..options import ReadOptions

BUILT_IN_CATALOG_PATH = Path(__file__).with_name("catalog.toml")
ROLES = ("general", "multilingual", "pii", "biomedical")
FAMILIES = ("English", "Germanic", "Scandinavian", "Romance", "Slavic", "CJK", "Other")

_DEVELOPMENT_SPLIT_NAMES = ("dev", "development", "validation", "valid", "devel")


@dataclass(frozen=True)
class Split:
    """The location, hash and size of one split of a catalog dataset."""

    #: Relative to the entry's `source`: a file or, with `names`, a brat directory.
    path: str
    sha256: str
    bytes: int
    documents: int = 0
    entities: int = 0
    #: The document names of a brat directory. If set, `sha256` and `bytes` cover all their files.
    names: list[str] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class CatalogEntry(Renderable):
    """One dataset of the catalog. docs/datasets.md describes the fields."""

    name: str
    #: A URL that is pinned to a commit, or a directory.
    source: str
    license: str
    citation: str
    language: str
    family: str
    role: str
    #: Each label with its prompt name.
    labels: dict[str, str]
    splits: dict[str, Split]
    description: str = ""
    #: `ReadOptions` that its files need.
    options: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def build_blocks(self) -> list[str | Table]:
        split_rows = [
            [name, f"{split.documents:,}", f"{split.entities:,}", f"{split.bytes / 1e6:.1f}"]
            for name, split in self.splits.items()
        ]
        return [
            f"{self.name} ({self.role}; {self.language}, {self.family}). {self.description}",
            f"Source: {self.source}",
            f"Licence: {self.license}",
            f"Cite: {self.citation}",
            Table(["split", "documents", "entities", "MB"], split_rows),
            Table(["label", "prompt name"], list(self.labels.items()), text_columns=2),
        ]

    def resolve_split_name(self, requested: str | None) -> str:
        """Return the key in `splits` that `requested` selects, or raise `InputError`.

        None selects the only split, or else `test` or `all`. `dev`, `validation` and similar names
        are synonyms.
        """
        if requested is None and len(self.splits) == 1:
            return next(iter(self.splits))
        if requested is None:
            candidates = ["test", "all"]
        elif requested in _DEVELOPMENT_SPLIT_NAMES:
            candidates = [requested, *_DEVELOPMENT_SPLIT_NAMES]
        else:
            candidates = [requested]
        for name in candidates:
            if name in self.splits:
                return name
        raise InputError(
            f"{self.name} has no split {quote_value(requested or 'test')}. Choose one of "
            f"{format_list(self.splits)}, as in {self.name}:{next(iter(self.splits))}."
        )


def load_catalog() -> dict[str, CatalogEntry]:
    """Return all entries by name. A user's entry replaces the built-in one of the same name."""
    user_paths = filter(None, os.environ.get("NER_DEMO_CATALOG", "").split(os.pathsep))
    paths = [BUILT_IN_CATALOG_PATH, *map(Path, user_paths)]
    return {entry.name: entry for path in paths for entry in _read_catalog_file(path)}


def load_built_in_entries() -> list[CatalogEntry]:
    """Return the entries of the built-in catalog."""
    return _read_catalog_file(BUILT_IN_CATALOG_PATH)


def resolve_reference(reference: str) -> tuple[CatalogEntry, str]:
    """Return the entry and the split name for a `reference` of the form `NAME` or `NAME:SPLIT`."""
    entries = load_catalog()
    name, _, split = reference.partition(":")
    if name not in entries:
        local_names = (path.name for path in Path().glob("*"))
        raise InputError(
            f"{quote_value(reference)} is neither a file nor a dataset in the catalog."
            f"{format_suggestion(name, [*entries, *local_names])} "
            "`python -m ner_demo.data list` shows the catalog."
        )
    return entries[name], entries[name].resolve_split_name(split or None)


def _read_catalog_file(path: Path) -> list[CatalogEntry]:
    try:
        tables = tomllib.loads(read_text(path, "utf-8"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. See docs/datasets.md.") from None
    entries = []
    for name, table in tables.items():
        try:
            entries.append(_parse_entry(name, table, path.parent))
        except (InputError, SchemaError) as error:
            raise InputError(f"{path}, entry {quote_value(name)}: {error}") from None
    return entries


def _parse_entry(name: str, table: Any, catalog_directory: Path) -> CatalogEntry:
    """Validate the TOML `table`, and resolve a relative `source` against `catalog_directory`."""
    if isinstance(table, dict):
        table = table | {"name": name}
    entry = parse_typed(CatalogEntry, table, reject_unknown_keys=True)
    require_choice("role", entry.role, ROLES)
    require_choice("family", entry.family, FAMILIES)
    ReadOptions.from_dict(entry.options)  # Raises if an option is invalid.
    if not entry.splits:
        raise InputError("it needs a split.")
    for split in entry.splits.values():
        if not re.fullmatch(r"[0-9a-f]{64}", split.sha256):
            raise InputError(
                f"{quote_value(split.sha256)} is not a SHA-256 in lower-case hexadecimal."
            )
        if any(Path(stem).name != stem for stem in split.names):
            raise InputError('"names" must be plain file names, without directories or suffixes.')
    if "://" in entry.source:
        return entry
    return replace(entry, source=str(catalog_directory / Path(entry.source).expanduser()))
