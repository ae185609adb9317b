"""Load Few-NERD from its pinned Parquet shards, with its provenance and attribution."""

import re
from dataclasses import replace
from pathlib import Path

from ..core.dataset import Dataset
from ..extras import import_hub
from ..io.arrow import read_parquet_rows
from ..io.serialize import compute_file_sha256
from ..io.text import StrPath, require_readable
from ..messages.errors import InputError, require_choice
from .entries import Source
from .formats.tagged import few_nerd
from .gold import build_dataset
from .options import ReadOptions

REPOSITORY = "DFKI-SLT/few-nerd"
REVISION = "205f3e9c9f3577ea2561d43f2f62dc249ab92d5b"
CONFIGURATION = "supervised"
SPLITS = ("train", "validation", "test")
MAX_SHARD_BYTES = 100_000_000

_ATTRIBUTION = {
    "license": "CC BY-SA 4.0",
    "license_url": "https://creativecommons.org/licenses/by-sa/4.0/",
    "citation": "Ding, Xu, Chen, Wang, Han, Xie, Zheng and Liu, 2021. "
    "Few-NERD: A Few-shot Named Entity Recognition Dataset.",
    "changes": "Tokens joined with one space; tags turned into character spans; labels mapped.",
    "language": "en",
    "family": "English",
    "role": "general",
}


def load_few_nerd(
    split: str = "test",
    *,
    limit: int | None = None,
    label_set: str = "restricted",
    parquet: StrPath | None = None,
) -> Dataset:
    """Load the first `limit` rows of `split`, from the local shard `parquet` or else the hub."""
    require_choice("split", split, SPLITS)
    if limit is not None and limit < 1:
        raise InputError(f"Can't keep {limit} rows: ask for at least 1.")
    shard = f"{CONFIGURATION}/{split}-00000-of-00001.parquet"
    path = _download_shard(shard) if parquet is None else Path(parquet)
    require_readable(path)
    _require_size_within_limit(path.name, path.stat().st_size)
    rows = read_parquet_rows(path, limit)
    source = Source(path, ReadOptions(label_set=label_set))
    parsed = few_nerd.read_rows(rows, source)
    parsed.name = f"few-nerd:{split}"
    if parquet is None:
        source_info = {"repository": REPOSITORY, "revision": REVISION, "file": shard}
    else:  # A local file may differ from the pinned shard, so no revision is recorded.
        source_info = {"file": path.name}
    source_info["sha256"] = compute_file_sha256(path)
    parsed.info |= {"source": source_info, "configuration": CONFIGURATION, "split": split}
    parsed.info |= _ATTRIBUTION
    parsed.info["selection"] = [{"limit": limit, "of": rows.wrapper["rows"]}]
    dataset = build_dataset(parsed, source)
    prefix = f"few-nerd/{CONFIGURATION}/{split}/"
    documents = (
        replace(document, document_id=prefix + document.document_id) for document in dataset
    )
    return replace(dataset, documents=tuple(documents))


def _require_size_within_limit(name: str, byte_count: int | None) -> None:
    if byte_count is None or byte_count > MAX_SHARD_BYTES:
        size = "of unknown size" if byte_count is None else f"{byte_count / 1e6:,.1f} MB"
        raise InputError(f"{name} is {size}, and the limit for a Few-NERD shard is 100 MB.")


def _download_shard(shard: str) -> Path:
    hub = import_hub("data")
    repository_options = {"repo_type": "dataset", "revision": REVISION}
    path = hub.try_to_load_from_cache(REPOSITORY, shard, **repository_options)
    if not isinstance(path, str):
        try:
            url = hub.hf_hub_url(REPOSITORY, shard, **repository_options)
            metadata = hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
            _require_size_within_limit(shard, metadata.size)
            path = hub.hf_hub_download(REPOSITORY, shard, **repository_options)
        except InputError:
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"{REPOSITORY}/{shard} couldn't be downloaded ({cause}). Check the connection and "
                "HF_HUB_OFFLINE, or give a local copy with `--parquet FILE`."
            ) from None
    # The cache names a large file by its SHA-256.
    blob_path = Path(path).resolve()
    if (
        re.fullmatch(r"[0-9a-f]{64}", blob_path.name)
        and compute_file_sha256(blob_path) != blob_path.name
    ):
        raise InputError(
            f"{blob_path} doesn't match the hub's hash of it. Delete it and try again."
        )
    return Path(path)
