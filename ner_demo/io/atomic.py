"""Write files and directories atomically: to a temporary `.partial` path, followed by a rename."""

import contextlib
import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ..messages.errors import InputError
from .serialize import encode_utf8, to_json

_PARTIAL_SUFFIX_GLOB = f".{'[0-9a-f]' * 8}.partial"


@contextlib.contextmanager
def open_atomically(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """Yield a temporary file in the directory of `path`, and rename it to `path` on success.

    If `private`, the file is created with mode 0o600, so other users can never read it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = _make_partial_path(path)
    mode = 0o600 if private else 0o666

    def open_with_mode(name: str, flags: int) -> int:
        return os.open(name, flags, mode)

    try:
        with open(partial_path, "xb", opener=open_with_mode) as file, _hold_lock(partial_path):
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()
            partial_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        partial_path.unlink(missing_ok=True)


def _make_partial_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")


@contextlib.contextmanager
def _hold_lock(path: Path) -> Iterator[bool]:
    """Lock a temporary file or directory to mark it as in use, and yield whether that worked."""
    with contextlib.ExitStack() as stack:
        try:
            import fcntl

            descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_WRONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = True
        except (ImportError, OSError):
            is_locked = False
        yield is_locked


def remove_stale_partials(output: Path) -> None:
    """Delete the temporary paths that killed processes left next to `output` or under it.

    Those of a running process are locked, and are skipped.
    """
    partial_paths = list(output.parent.glob(f".{glob.escape(output.name)}{_PARTIAL_SUFFIX_GLOB}"))
    if output.is_dir():
        partial_paths += output.rglob(f".*{_PARTIAL_SUFFIX_GLOB}")
    for partial_path in partial_paths:
        with _hold_lock(partial_path) as is_locked:
            if is_locked and partial_path.is_dir():
                import shutil  # Slow to import.

                shutil.rmtree(partial_path, ignore_errors=True)
            elif is_locked:
                partial_path.unlink(missing_ok=True)


def write_text(path: Path, chunks: Iterable[str]) -> None:
    """Write the concatenation of `chunks` to `path` atomically, as UTF-8."""
    with open_atomically(path) as file:
        file.writelines(map(encode_utf8, chunks))


def write_json(path: Path, value: Any) -> None:
    """Write `value` to `path` atomically, as indented JSON."""
    write_text(path, [to_json(value, indent=2), "\n"])


@contextlib.contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary directory next to `path`, and rename it to `path` on success."""
    import shutil  # Slow to import.

    path = path.resolve()
    if Path.cwd().is_relative_to(path):
        raise InputError(
            "The output can't be the working directory. Name a new one with `--output`."
        )
    partial_path = _make_partial_path(path)
    partial_path.mkdir(parents=True)
    try:
        with _hold_lock(partial_path):
            yield partial_path
            if path.exists():
                shutil.rmtree(path)
            partial_path.rename(path)
    finally:
        shutil.rmtree(partial_path, ignore_errors=True)
