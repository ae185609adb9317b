"""An ONNX package: a directory with a graph, a config, a tokenizer and a manifest."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict

from ...io.atomic import write_json
from ...io.schema import read_stored_file
from ...io.serialize import compute_file_sha256
from ...messages.errors import InputError
from ..cpu import CpuDescription
from ..errors import LoadError
from .probes import Probe

MANIFEST_FORMAT = "ner-demo-onnx-package"
MANIFEST_VERSION = 1
MANIFEST_FILE_NAME = "package.json"
GRAPH_FILE_NAME = "model.onnx"
TOKENIZER_FILE_NAME = "tokenizer.json"
CONFIG_FILE_NAMES = {"token-classifier": "config.json", "gliner": "gliner_config.json"}

_RECOVERY_HINT = "Copy the package again, or export it anew with `python -m ner_demo.onnx_check`."


class Verdict(TypedDict):
    """The result of the last `onnx_check`. The stored object also contains its metrics."""

    verdict: str
    failures: list[str]
    gate: dict[str, float | None]
    cpu: CpuDescription


@dataclass
class Manifest:
    """The contents of a package's package.json."""

    #: A key of `CONFIG_FILE_NAMES`.
    kind: str
    #: The identity of the model that the package was exported from.
    source: dict[str, Any]
    probes: list[Probe]
    recipe: dict[str, Any] | None = None
    #: The settings at export time, which are the package's defaults.
    threshold: float | None = None
    decode: str | None = None
    #: Each file's SHA-256.
    files: dict[str, str] = field(default_factory=dict)
    verdict: Verdict | None = None


@dataclass(frozen=True)
class Package:
    """A package directory and its parsed manifest."""

    directory: Path
    manifest: Manifest

    @classmethod
    def from_directory(cls, directory: Path) -> "Package":
        """Read the package in `directory`. Raise `LoadError` naming a missing or damaged file."""
        if not (directory / MANIFEST_FILE_NAME).exists():
            hint = _RECOVERY_HINT
            if (directory / "int8").is_dir():
                hint = f"Did you mean {directory / 'int8'}?"
            raise LoadError(f"{directory / MANIFEST_FILE_NAME} is missing. {hint}")
        try:
            manifest = read_stored_file(
                directory / MANIFEST_FILE_NAME,
                Manifest,
                MANIFEST_FORMAT,
                MANIFEST_VERSION,
                _RECOVERY_HINT,
            )
        except InputError as error:
            raise LoadError(error) from None
        if not (manifest.kind in CONFIG_FILE_NAMES and manifest.probes and manifest.files):
            raise create_damaged_file_error(directory / MANIFEST_FILE_NAME, "a field is missing")
        package = cls(directory, manifest)
        package.require_files(
            [
                GRAPH_FILE_NAME,
                TOKENIZER_FILE_NAME,
                CONFIG_FILE_NAMES[manifest.kind],
                *manifest.files,
            ]
        )
        return package

    @classmethod
    def write_manifest(cls, directory: Path, manifest: Manifest) -> "Package":
        """Hash the files in `directory`, write `manifest` with them, and return the package."""
        paths = sorted(
            path
            for path in directory.rglob("*")
            if path.is_file() and path.name != MANIFEST_FILE_NAME
        )
        file_hashes = {
            path.relative_to(directory).as_posix(): compute_file_sha256(path) for path in paths
        }
        package = cls(directory, replace(manifest, files=file_hashes))
        package.save()
        return package

    def save(self) -> None:
        """Write the manifest, without recomputing its file hashes."""
        content = {"format": MANIFEST_FORMAT, "version": MANIFEST_VERSION, **asdict(self.manifest)}
        write_json(self.directory / MANIFEST_FILE_NAME, content)

    def require_files(self, names: Iterable[str]) -> None:
        """Raise `LoadError` unless each of `names` is a file in the package."""
        for name in names:
            if not (self.directory / name).is_file():
                raise LoadError(f"{self.directory / name} is missing. {_RECOVERY_HINT}")

    def find_changed_files(self) -> list[Path]:
        """Return the paths of the files whose hash differs from the manifest's."""
        return [
            self.directory / name
            for name, expected_hash in self.manifest.files.items()
            if compute_file_sha256(self.directory / name) != expected_hash
        ]

    @property
    def config_path(self) -> Path:
        """The path of the model's config file."""
        return self.directory / CONFIG_FILE_NAMES[self.manifest.kind]

    @property
    def size_bytes(self) -> int:
        """The total size of the package's files, in bytes."""
        return sum(path.stat().st_size for path in self.directory.rglob("*") if path.is_file())


def create_damaged_file_error(path: Path, cause: object) -> LoadError:
    """Return the error for the damaged package file `path`."""
    return LoadError(f"{path} is damaged ({' '.join(str(cause).split())[:200]}). {_RECOVERY_HINT}")
