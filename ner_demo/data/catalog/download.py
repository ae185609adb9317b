"""Fetch a catalog split's files from a local directory, the cache, or its pinned URL."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextvars import copy_context
from pathlib import Path

from ...io.serialize import compute_file_sha256
from ...messages.errors import InputError
from .registry import CatalogEntry, Split

MAX_DOWNLOAD_BYTES = 500 * 1024**2
_TIMEOUT_SECONDS = 60


def get_cache_directory() -> Path:
    """Return `NER_DEMO_CACHE`, or else `ner-demo` in the user's cache directory."""
    if configured_directory := os.environ.get("NER_DEMO_CACHE"):
        return Path(configured_directory).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ner-demo"


def fetch_split(entry: CatalogEntry, split_name: str, download: bool) -> Path:
    """Return a path whose content matches the split's pinned hash, which is checked on every call.

    A local copy is preferred, then the cache, and then, if `download`, the entry's URL.
    """
    split = entry.splits[split_name]
    reference = f"{entry.name}:{split_name}"
    cache_path = get_cache_directory() / "datasets" / split.sha256
    if "://" not in entry.source:
        source_path = Path(entry.source, split.path)
        if not _matches_fingerprint(source_path, split):
            raise InputError(
                f"{source_path} is missing or no longer matches the hash of {reference}. Restore "
                "it, or renew the entry with `python -m ner_demo.data entry`."
            )
        candidates: Iterator[Path] = iter([source_path])
    else:
        candidates = _find_local_candidates(split)
    local_path = next((path for path in candidates if _matches_fingerprint(path, split)), None)
    if local_path and not split.names:
        return local_path
    if _matches_fingerprint(cache_path, split):
        return cache_path
    if not local_path:
        _require_download_allowed(reference, split, download, is_damaged=cache_path.exists())

    cache_path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_path.parent, suffix=".partial") as directory:
        staging_path = Path(directory, "split")
        if local_path:  # A local brat directory may hold more documents than the split.
            staging_path.mkdir()
            for name in _list_brat_files(split.names):
                shutil.copyfile(local_path / name, staging_path / name)
        else:
            _download_split(f"{entry.source.rstrip('/')}/", split, staging_path)
        if not _matches_fingerprint(staging_path, split):
            raise InputError(
                f"What {entry.source} sent for {reference} doesn't match its pinned SHA-256, so it "
                "was thrown away. Try again; a proxy may have altered it."
            )
        if split.names:
            shutil.rmtree(cache_path, ignore_errors=True)
        staging_path.replace(cache_path)
    return cache_path


def is_available_locally(entry: CatalogEntry, split_name: str) -> bool:
    """Return whether the split can be loaded without a download."""
    try:
        fetch_split(entry, split_name, download=False)
    except InputError:
        return False
    return True


def compute_fingerprint(path: Path, document_names: list[str]) -> tuple[str, int]:
    """Return the SHA-256 and byte count of a file, or of `document_names` in a brat directory."""
    if not document_names:
        return compute_file_sha256(path), path.stat().st_size
    files = [path / name for name in _list_brat_files(document_names)]
    listing = "".join(f"{compute_file_sha256(file)}  {file.name}\n" for file in files)
    return hashlib.sha256(listing.encode()).hexdigest(), sum(file.stat().st_size for file in files)


def _list_brat_files(document_names: list[str]) -> list[str]:
    return [name + suffix for name in document_names for suffix in (".ann", ".txt")]


def _matches_fingerprint(path: Path, split: Split) -> bool:
    try:
        return compute_fingerprint(path, split.names) == (split.sha256, split.bytes)
    except OSError:
        return False


def _find_local_candidates(split: Split) -> Iterator[Path]:
    """Yield the paths under `NER_DEMO_DATA` that may be `split`: files by size, under any name."""
    if root := os.environ.get("NER_DEMO_DATA"):
        for directory, _, file_names in Path(root).expanduser().walk():
            if not split.names:
                for file_name in file_names:
                    path = directory / file_name
                    if path.is_file() and path.stat().st_size == split.bytes:
                        yield path
            elif f"{split.names[0]}.ann" in file_names:
                yield directory


def _require_download_allowed(
    reference: str, split: Split, download: bool, is_damaged: bool
) -> None:
    state = "is damaged in the cache" if is_damaged else "isn't downloaded yet"
    if not download:
        raise InputError(
            f"{reference} {state} ({split.bytes / 1e6:.1f} MB). Run it again with "
            "`--download`, or set NER_DEMO_DATA to a directory that holds it."
        )
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
        raise InputError(f"{reference} {state}, and HF_HUB_OFFLINE is set. Unset it to download.")
    if split.bytes > MAX_DOWNLOAD_BYTES:
        raise InputError(f"{reference} is past the download limit of 500 MB. Fetch it yourself.")


def _download_split(base_url: str, split: Split, target: Path) -> None:
    from concurrent.futures import ThreadPoolExecutor  # Imported late: they are slow to load.
    from urllib.parse import quote

    if not split.names:
        _download_file(base_url + quote(split.path), target, split.bytes)
        return
    target.mkdir()

    def download_brat_file(name: str) -> None:
        _download_file(base_url + quote(f"{split.path}/{name}"), target / name, split.bytes)

    with ThreadPoolExecutor(4) as pool:
        names = _list_brat_files(split.names)
        futures = [pool.submit(copy_context().run, download_brat_file, name) for name in names]
        try:
            for future in futures:
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)


def _download_file(url: str, target: Path, max_bytes: int) -> None:
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import urlopen

    if not url.startswith(("https://", "http://")):
        raise InputError(f"{url} can't be downloaded: a source is an http(s) URL or a directory.")
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read(max_bytes + 1)
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, HTTPError):  # It holds the open response.
            error.close()
        raise InputError(
            f"{url} couldn't be downloaded ({error}). Check the connection, or fetch it another "
            "way and put it in the directory that NER_DEMO_DATA names."
        ) from None
    if len(content) > max_bytes:
        raise InputError(f"{url} sent more than the pinned {max_bytes:,} bytes, so it was cut off.")
    target.write_bytes(content)
