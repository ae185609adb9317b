"""Checkpoint file lookup. It uses the network only if a download is requested."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..core.signature import compute_json_digest
from ..extras import import_hub
from ..io.serialize import compute_file_sha256
from ..io.text import read_text
from ..messages.errors import InputError
from ..models import Checkpoint
from .errors import LoadError

_CONFIG_AND_TOKENIZER_PATTERNS = ["*.json", "*.txt", "*.model", "*.codes", "*.spm"]
#: The file patterns of each weight format, unsharded and sharded, in order of preference. A later
#: format is downloaded only if a repository has no earlier one, because a file such as
#: model.fp16.safetensors is a lower-precision copy.
WEIGHT_FORMATS = (
    ("model.safetensors", "model-*-of-*.safetensors"),
    ("pytorch_model.bin", "pytorch_model-*-of-*.bin"),
    ("model.fp16.safetensors",),
    ("model.bf16.safetensors",),
)
_IGNORED_PATTERNS = ["onnx/*", "openvino/*", "coreml/*", "runs/*", "checkpoint-*", "original/*"]
_HASHED_SUFFIXES = (".json", ".txt", ".model", ".safetensors", ".bin", ".onnx", ".data")


def locate_checkpoint(
    checkpoint: Checkpoint, download: bool, extra: str, include_weights: bool = True
) -> Path:
    """Return the directory of a local or hub checkpoint.

    Args:
        checkpoint: A directory or a hub name, with an optional revision.
        download: Whether files that aren't cached may be downloaded.
        extra: The extra to suggest installing if huggingface_hub is missing.
        include_weights: False if only the config and the tokenizer are needed.

    Raises:
        LoadError: The checkpoint is unavailable, or requires remote code.
    """
    directory = Path(checkpoint.name).expanduser()
    if not directory.is_dir():
        name, _, revision = checkpoint.name.partition("@")
        if name.startswith((".", "/", "~", "\\")) or name.count("/") > 1 or directory.exists():
            raise LoadError(f"{directory} is not a folder. Give a checkpoint's folder or hub name.")
        directory = _fetch_snapshot(
            name, checkpoint.revision or revision or None, download, extra, include_weights
        )
    for path in directory.rglob("*config.json"):
        if '"auto_map"' in read_text(path):
            raise LoadError(
                f"{checkpoint.name} asks to run its own code (auto_map in {path.name}), and no "
                "remote code is ever run. Load it yourself, and name it as python:module.object."
            )
    return directory


def identify_checkpoint(checkpoint: Checkpoint, directory: Path) -> dict[str, Any]:
    """Return the identity of `checkpoint`: its hub commit, or a hash of its local files."""
    if not Path(checkpoint.name).expanduser().is_dir():
        return {"checkpoint": checkpoint.name.partition("@")[0], "revision": directory.name}
    paths = [
        *directory.iterdir(),
        *directory.glob("labels_tokenizer/*"),
        *directory.glob("encoder_config/*"),
    ]
    files = sorted(path for path in paths if path.suffix in _HASHED_SUFFIXES and path.is_file())
    files = [path for path in files if path.name != "training.json"]  # It is only a report.
    return {
        "checkpoint": directory.resolve().name,
        "sha256": compute_json_digest(map(compute_file_sha256, files)),
    }


def find_weight_files(directory: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the sorted paths in `directory` that match any of the glob `patterns`."""
    return sorted(path for pattern in patterns for path in directory.glob(pattern))


def find_preferred_weight_files(directory: Path) -> list[Path]:
    """Return the files of the first of `WEIGHT_FORMATS` in `directory`, or raise `LoadError`."""
    for patterns in WEIGHT_FORMATS:
        if files := find_weight_files(directory, patterns):
            return files
    raise LoadError(f"{directory} has no weights, such as model.safetensors. Copy it again.")


def read_config(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or raise `LoadError`."""
    try:
        return dict(json.loads(read_text(path)))
    except (OSError, TypeError, ValueError) as error:
        raise LoadError(f"{path} can't be read ({error}). Is this the right checkpoint?") from None


def _fetch_snapshot(
    name: str, revision: str | None, download: bool, extra: str, include_weights: bool
) -> Path:
    """Return the cache directory of hub repository `name`, downloading it only if `download`."""
    try:
        hub = import_hub(extra)
    except InputError as error:
        raise LoadError(error) from None
    if not download:
        cache_only_attempts = [True]
    elif revision:  # A pinned revision never changes, so the cache is tried first.
        cache_only_attempts = [True, False]
    else:  # The default branch may have new commits.
        cache_only_attempts = [False]
    required_pattern_sets = WEIGHT_FORMATS if include_weights else [("config.json",)]
    last_error: Exception | None = None
    for is_cache_only in cache_only_attempts:
        for patterns in required_pattern_sets:
            try:
                directory = hub.snapshot_download(
                    name,
                    revision=revision,
                    allow_patterns=[*_CONFIG_AND_TOKENIZER_PATTERNS, *patterns],
                    ignore_patterns=_IGNORED_PATTERNS,
                    local_files_only=is_cache_only,
                )
            except Exception as error:
                last_error = error
            else:
                if find_weight_files(Path(directory), patterns):
                    return Path(directory)
    if not download:
        raise LoadError(f"{name} isn't downloaded yet. Run it again with `--download`.")
    if hub.constants.HF_HUB_OFFLINE:
        raise LoadError(f"{name} isn't cached, and HF_HUB_OFFLINE is set. Unset it to download.")
    cause = " ".join(str(last_error or "it has no PyTorch weights").split())[:300]
    raise LoadError(f"{name} couldn't be downloaded. Check the name and the connection: {cause}")
