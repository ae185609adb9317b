"""Record checksums of outputs whose format has no field for a marker, such as LaTeX or CoNLL.

A hidden file in the output directory lists each checksum with its output kind, but no file name.
"""

import contextlib
import hashlib
from pathlib import Path

from .serialize import compute_file_sha256

CHECKSUMS_NAME = ".ner-demo-outputs"


def is_recorded(path: Path, kind_name: str) -> bool:
    """Return whether `path` has exactly the content of an earlier output of this kind."""
    entries = _read_entries(path.parent)
    return bool(entries) and f"{compute_file_sha256(path)} {kind_name}" in entries


def record_checksum(directory: Path, kind_name: str, content: bytes) -> None:
    """Add the SHA-256 of `content` to the checksum file of `directory`, unless it is there."""
    entry = f"{hashlib.sha256(content).hexdigest()} {kind_name}"
    if entry not in _read_entries(directory):
        with (directory / CHECKSUMS_NAME).open("a", encoding="utf-8") as file:
            file.write(f"{entry}\n")


def _read_entries(directory: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        return (directory / CHECKSUMS_NAME).read_text("utf-8", "replace").splitlines()
    return []
