"""The software versions and hardware that a run used."""

import hashlib
import os
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

from ..version import __version__

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_LIBRARIES = (
    *("torch", "transformers", "tokenizers", "numpy", "gliner", "gliner2"),
    *("onnxruntime", "spacy", "openai", "litellm"),
)


@cache
def compute_source_hash() -> str:
    """Return a hash of our source code, for information. No record's key depends on it."""
    hasher = hashlib.sha256()
    for directory, subdirectories, names in _PACKAGE_DIRECTORY.walk():
        subdirectories[:] = sorted(name for name in subdirectories if name != "__pycache__")
        for name in sorted(name for name in names if name.endswith(".py")):
            content = (directory / name).read_bytes()
            hasher.update(content.replace(b"\r\n", b"\n"))  # As Windows checks it out.
    return hasher.hexdigest()


def collect_provenance() -> dict[str, Any]:
    """Return the versions and the hardware. Call it once the models are loaded."""
    modules = {name: sys.modules[name] for name in _LIBRARIES if sys.modules.get(name)}
    versions = {name: str(getattr(module, "__version__", "")) for name, module in modules.items()}
    return {
        "finished": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "python": sys.version.split()[0],
        "platform": sys.platform,
        "packages": {"ner-demo": __version__, **versions},
        "source_sha256": compute_source_hash(),
        "cpus": os.cpu_count(),
        "threads": _get_thread_count(modules),
    }


def _get_thread_count(modules: dict[str, Any]) -> int:
    if "onnxruntime" in modules:
        from ..adapters.onnx import get_usable_core_count

        return get_usable_core_count()
    return int(modules["torch"].get_num_threads()) if "torch" in modules else 1
