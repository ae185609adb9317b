"""Decide whether a path may be written. Every command and function checks before it starts work.

An output may replace only an unedited earlier output of the same kind, and never an input.
"""

import contextlib
import json
from collections.abc import Collection, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..messages.errors import InputError
from ..messages.option_names import is_on_command_line
from .atomic import open_atomically, remove_stale_partials
from .checksums import CHECKSUMS_NAME, is_recorded, record_checksum
from .serialize import encode_utf8
from .text import StrPath

_PREFIX_BYTE_COUNT = 200
_MAX_LINE_BYTES = 1 << 28

_is_overwrite_allowed = ContextVar("is_overwrite_allowed", default=False)


@dataclass(frozen=True)
class OutputKind:
    """How to recognise one kind of output.

    A kind with neither `prefix` nor `marker` is recognised by the checksum that `save_output`
    records.
    """

    name: str
    #: The prefix of the file's content, ignoring whitespace.
    prefix: str = ""
    #: A required substring of the first line or, without `prefix`, of the whole file.
    marker: str = ""
    #: For a directory, the name of the file in it that identifies the kind.
    manifest: str | None = None
    #: For a directory that is replaced as a unit, the names of all files that it may contain.
    files: Collection[str] | None = None
    #: False for a file that is read back and extended, so that `--overwrite` doesn't apply.
    is_replaced_whole: bool = True
    #: Replaces the default advice in the error message.
    remedy: str = ""

    @classmethod
    def from_format_name(cls, name: str, manifest: str | None = None, **options: Any) -> Self:
        """Return the kind of JSON whose first field is `"format": name`."""
        return cls(name, f'{{"format":"{name}"', manifest=manifest, **options)

    def matches_path(self, path: Path) -> bool:
        """Return whether `path` is an output of this kind."""
        if self.files and path.is_dir():
            names = {child.name for child in path.iterdir()}
            if not names.issubset(self.files):
                return False
        file_path = path / self.manifest if self.manifest else path
        if not file_path.is_file():
            return False
        if self.prefix:
            if not _read_compact_prefix(file_path).startswith(self.prefix):
                return False
            return not self.marker or self.marker.encode() in _read_first_line(file_path)
        if self.marker:
            return self.marker.encode() in file_path.read_bytes()
        return is_recorded(file_path, self.name)


@contextlib.contextmanager
def allow_overwrite(is_allowed: bool) -> Iterator[None]:
    """If `is_allowed`, let outputs in this context replace any regular file except an input."""
    token = _is_overwrite_allowed.set(is_allowed)
    try:
        yield
    finally:
        _is_overwrite_allowed.reset(token)


def require_writable(path: Path, kind: OutputKind, inputs: Iterable[StrPath | None] = ()) -> None:
    """Check that `path` may be written, and delete its stale temporary files.

    Raises:
        InputError: `path` is one of `inputs`, or exists and isn't an unedited output of `kind`.
    """
    if kind.manifest is None:
        require_not_an_input([path], inputs)
    _require_replaceable(path, kind)
    remove_stale_partials(path)


def require_all_writable(
    root: Path, paths: Collection[Path], kind: OutputKind, inputs: Iterable[StrPath]
) -> None:
    """Apply `require_writable` to all `paths` under one output `root`, in linear time."""
    require_not_an_input(paths, inputs)
    for path in paths:
        _require_replaceable(path, kind)
    remove_stale_partials(root)


def _require_replaceable(path: Path, kind: OutputKind) -> None:
    can_overwrite = kind.is_replaced_whole and kind.manifest is None and path.is_file()
    is_forced = can_overwrite and _is_overwrite_allowed.get()
    if path.exists() and not (is_forced or kind.matches_path(path) or _is_unused(path, kind)):
        if path.is_dir():
            cause = "exists and holds other files"
        elif kind.remedy:
            cause = "exists"
        elif kind.prefix or kind.marker:
            cause = "exists and isn't a result of this command"
        else:
            cause = "exists and isn't a result of this command, or has been edited"
        remedy = "Choose another path, or delete it."
        if can_overwrite and is_on_command_line():
            remedy = "Choose another path, or replace it with --overwrite."
        raise InputError(f"{path} {cause}. {kind.remedy or remedy}")


def save_output(path: Path, kind: OutputKind, content: str | bytes) -> None:
    """Write `content` atomically, and record its checksum so that a rerun may replace it."""
    require_writable(path, kind)  # It may have been edited while the work ran.
    encoded_content = encode_utf8(content) if isinstance(content, str) else content
    with open_atomically(path) as file:
        file.write(encoded_content)
        record_checksum(path.parent, kind.name, encoded_content)


def require_not_an_input(
    outputs: Iterable[Path],
    inputs: Iterable[StrPath | None],
    include_directory_contents: bool = False,
) -> None:
    """Raise `InputError` if one of `outputs` is a directory or one of `inputs`.

    This is the part of `require_writable` that a command calls if only it knows the input paths. If
    `include_directory_contents`, every path under an input directory counts as an input.
    """
    sources = [path for path in map(Path, filter(None, inputs)) if path.exists()]
    source_ids = set(map(_get_file_id, sources))
    input_directories = (
        [source for source in sources if source.is_dir()] if include_directory_contents else []
    )
    for output in outputs:
        if output.is_dir():
            raise InputError(f"{output} is a folder. Give `--output` a file's name.")
        for directory in input_directories:
            if output.resolve().is_relative_to(directory.resolve()):
                raise InputError(
                    f"{output} is in {directory}, so it would be read too. "
                    "Choose another `--output`."
                )
        if output.exists() and _get_file_id(output) in source_ids:
            raise InputError(f"Writing {output} would replace an input. Choose another `--output`.")


def get_ledger_path(output: Path) -> Path:
    """Return the path of the ledger that stores the paid LLM replies for `output`."""
    stem = output.name.removesuffix(".jsonl").removesuffix(".json")
    return output.with_name(f"{stem}.paid.jsonl")


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _is_unused(path: Path, kind: OutputKind) -> bool:
    """Return whether `path` is empty, or holds only an incomplete first line of a `kind` file."""
    if path.is_dir():
        return all(
            child.match(".*.partial") or child.name == CHECKSUMS_NAME for child in path.iterdir()
        )
    if kind.manifest or not path.is_file():
        return False
    if not kind.prefix:
        return not path.stat().st_size
    file_prefix = _read_compact_prefix(path)
    if not (kind.prefix.startswith(file_prefix) or file_prefix.startswith(kind.prefix)):
        return False
    line = _read_first_line(path)
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return len(line) == path.stat().st_size and not line.endswith(b"\n")
    return False


def _read_compact_prefix(path: Path) -> str:
    """Return the first characters of the file at `path`, without whitespace."""
    with path.open("rb") as file:
        return "".join(file.read(_PREFIX_BYTE_COUNT).decode("utf-8-sig", "replace").split())


def _read_first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(_MAX_LINE_BYTES)
