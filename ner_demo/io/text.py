"""Read text files, plain or gzipped, with errors that name the file and the cause."""

import codecs
import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from ..messages.errors import InputError, format_suggestion, quote_value

MAX_FILE_BYTES = 2 * 1024**3
StrPath = str | os.PathLike[str]
#: The file type and the remedy for each suffix of a binary file that users pass by mistake.
_BINARY_FILE_HINTS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "a spreadsheet. Save it as CSV"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".bz2", ".xz", ".7z"), "an archive. Unpack it"),
    **dict.fromkeys((".docx", ".doc", ".odt", ".pdf"), "a formatted document. Save it as text"),
    ".spacy": "a spaCy DocBin, which can be read only as a dataset. Name a text file",
    ".parquet": "a Parquet file, which can be read only as a dataset. Name a text file",
    ".pkl": "a pickle, which isn't safe to read. Load it yourself, and save it as JSON",
}


def require_readable(path: Path) -> None:
    """Raise `InputError` unless `path` is a directory, or a regular file of at most 2 GB."""
    if not path.exists():
        sibling_names = (sibling.name for sibling in path.parent.glob("*"))
        raise InputError(f"{path} doesn't exist.{format_suggestion(path.name, sibling_names)}")
    if path.is_dir():
        return
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save its content to a file first.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of 2 GB. Split it into smaller files.")


def require_encoding(encoding: str) -> None:
    """Raise `InputError` unless `encoding` names a text codec."""
    try:
        codecs.lookup(encoding)
        "".encode(encoding)  # Refuses codecs that aren't for text, such as "hex".
    except (LookupError, TypeError):
        raise InputError(
            f"Unknown encoding {quote_value(encoding)}. Try utf-8, utf-16, cp1252 or latin-1."
        ) from None


def _get_bom_skipping_codec(encoding: str) -> str:
    """Return the variant of `encoding` that skips a BOM. UTF-16 and UTF-32 always skip it."""
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


def get_inner_suffix(path: Path) -> str:
    """Return the lower-case suffix, ignoring `.gz`: `.csv` for `a.CSV` and for `a.csv.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextlib.contextmanager
def open_text(
    path: Path, encoding: str | None = None, verbatim: bool = False, limit_size: bool = True
) -> Iterator[TextIO]:
    """Open a text file, which may be a `.gz`.

    Args:
        path: The file to open.
        encoding: The user's encoding option. None means UTF-8, for a file with no such option.
        verbatim: If False, line endings are translated to LF and a byte order mark is skipped.
        limit_size: Whether the limit on the decompressed size applies. False for a streamed file.
    """
    codec = encoding or "utf-8"
    if verbatim:
        newline = ""
    else:
        codec = _get_bom_skipping_codec(codec)
        newline = None
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if get_inner_suffix(path) in _BINARY_FILE_HINTS:
        raise _make_not_text_error(path, encoding)
    try:
        with (
            open_bytes(path, limit_size) as binary_file,
            io.TextIOWrapper(binary_file, encoding=codec, newline=newline) as file,
        ):
            yield file
    except UnicodeError:
        raise _make_not_text_error(path, encoding) from None


def read_text(path: Path, encoding: str | None = None, verbatim: bool = False) -> str:
    """Return the content of the text file at `path`. The options are those of `open_text`."""
    require_readable(path)
    with open_text(path, encoding, verbatim) as file:
        return file.read()


def read_text_sample(path: Path, encoding: str | None = None, may_be_blank: bool = False) -> str:
    """Return up to 65,536 characters from the start of the file, without leading whitespace.

    Raises:
        InputError: The file is binary, or it is blank and `may_be_blank` is False.
    """
    with open_text(path, encoding) as file:
        while chunk := file.read(65_536):
            if "\0" in chunk:
                raise _make_not_text_error(path, encoding)
            if chunk.strip():
                return chunk.lstrip()
    if may_be_blank:
        return ""
    raise InputError(f"{path}:1: the file is empty. Check that it was saved or downloaded whole.")


@contextlib.contextmanager
def open_bytes(path: Path, limit_size: bool) -> Iterator[BinaryIO]:
    """Open `path` for binary reading, decompressing a `.gz`: up to 2 GB, if `limit_size`."""
    if path.suffix.lower() != ".gz":
        with path.open("rb") as file:
            yield file
        return
    import gzip  # Imported late: start-up time matters.
    import zlib

    class SizeLimitedGzipFile(gzip.GzipFile):
        def read(self, size: Any = -1) -> bytes:
            return b"".join(iter(self.read1, b"")) if size < 0 else super().read(size)

        def read1(self, size: int = 1 << 20) -> bytes:
            if limit_size and self.tell() > MAX_FILE_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of 2 GB. Split it.")
            return super().read1(size)

    try:
        with SizeLimitedGzipFile(path) as gzip_file:
            yield gzip_file  # type: ignore[misc]
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Download it again.") from None


def _make_not_text_error(path: Path, encoding: str | None) -> InputError:
    if hint := _BINARY_FILE_HINTS.get(get_inner_suffix(path)):
        return InputError(f"{path} is {hint}.")
    if encoding is None:
        return InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return InputError(
        f"{path} is not {encoding} text. If it is text, name its encoding, as in "
        "`--encoding utf-16` or `--encoding cp1252`. If it is an archive or a spreadsheet, unpack "
        "or export it first."
    )
