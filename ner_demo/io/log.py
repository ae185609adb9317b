"""Append-only JSON Lines files, and exclusive locks on outputs."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Self

from ..messages.errors import InputError
from .atomic import open_atomically
from .serialize import encode_json_line

#: The errors of `flock` on file systems without locks, such as Lustre with `noflock`, or NFS with
#: no lock daemon. 524 is the kernel's own ENOTSUPP, which Cray's DVS returns.
_NO_LOCKING_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL, 524)
_LOCKING_VARIABLE = "NER_DEMO_FILE_LOCKING"
_SCAN_BLOCK_BYTES = 65_536


class Log:
    """A JSON Lines file with one writer. Lines survive a crash once `append` has returned."""

    def __init__(self, path: Path, display_path: Path | None = None) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        display_path = display_path or path
        self._file = path.open("a+b")
        try:
            _acquire_lock(self._file)
            if not os.path.samestat(os.fstat(self._file.fileno()), path.stat()):
                raise BlockingIOError  # The previous writer has just replaced the file.
        except OSError as error:
            self._file.close()
            if error.errno in _NO_LOCKING_ERRNOS:
                raise InputError(
                    f"{display_path} can't be locked, because its file system doesn't support "
                    f"that ({error.strerror}). Choose an `--output` on another file system, or "
                    f"set {_LOCKING_VARIABLE}=0 and make sure that only one run writes to it."
                ) from None
            if not isinstance(error, BlockingIOError | PermissionError | FileNotFoundError):
                raise OSError(error.errno, error.strerror, str(display_path)) from None
            raise InputError(
                f"Another run is writing to {display_path}. Wait, or choose another `--output`."
            ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file, which releases its lock."""
        with contextlib.suppress(OSError):  # `append` has already reported a full disk.
            self._file.close()

    def truncate_partial_line(self) -> int:
        """Remove a final line that a crash left incomplete, and return the new size in bytes."""
        end = self._file.seek(0, os.SEEK_END)
        while end:
            start = self._file.seek(max(0, end - _SCAN_BLOCK_BYTES))
            complete_byte_count = self._file.read(end - start).rfind(b"\n") + 1
            end = start + complete_byte_count
            if complete_byte_count:
                break
        return self._file.truncate(end)

    def iter_lines(self) -> Iterator[bytes]:
        """Return an iterator over all lines. Exhaust it before appending."""
        self._file.seek(0)
        return iter(self._file)

    def append(self, values: Iterable[Any], durable: bool = False) -> None:
        """Append `values` as JSON lines. If `durable`, `fsync` them to survive a power failure."""
        self.append_lines(map(encode_json_line, values), durable)

    def append_lines(self, lines: Iterable[bytes], durable: bool = False) -> None:
        """Append already encoded `lines`. `durable` is as for `append`."""
        try:
            self._file.writelines(lines)
            self._file.flush()
            if durable:
                os.fsync(self._file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None

    def replace_lines(self, lines: Iterable[bytes]) -> None:
        """Replace the file atomically with `lines`, which may stream from it, and close the log."""
        with open_atomically(self.path) as file:
            file.writelines(lines)
            if sys.platform == "win32":  # Windows can't replace an open file.
                self.close()
        self.close()

    def delete_file(self) -> None:
        """Delete the file, if the platform allows that while it is open."""
        with contextlib.suppress(PermissionError):  # Windows can't delete an open file.
            self.path.unlink()

    def truncate_at(self, offset: int) -> None:
        """Truncate the file to `offset` bytes."""
        self._file.truncate(offset)

    def delete_prefix(self, offset: int) -> None:
        """Delete the first `offset` bytes of the file. The log must not be used afterwards."""
        if offset:
            self._file.seek(offset)
            self.replace_lines(self._file)


@contextlib.contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Hold an exclusive lock for a file or directory that is replaced rather than appended to."""
    resolved_path = path.resolve()
    with Log(resolved_path.parent / f".{resolved_path.name}.lock", display_path=path) as lock:
        try:
            yield
        finally:
            lock.delete_file()


def _acquire_lock(file: BinaryIO) -> None:
    if os.environ.get(_LOCKING_VARIABLE) == "0":
        return
    if sys.platform == "win32":
        import msvcrt

        file.seek(0)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
