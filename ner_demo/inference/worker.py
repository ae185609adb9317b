"""A model's copy on another machine, which shares no disk with the driver."""

import io
import os
import sys
import tarfile
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..adapters import resolve_pins
from ..adapters.base import Adapter
from ..adapters.errors import LoadError
from ..adapters.settings import Settings
from ..core.prediction import Prediction
from ..messages.option_names import is_on_command_line, use_message_context
from ..models import Pin
from ..text.passage import Passage
from .batching import BatchSize
from .labels import LabelRequest
from .loading import open_model
from .model import Model
from .provenance import collect_provenance
from .store import get_fingerprint


@dataclass(frozen=True)
class WorkerSpec:
    """What the driver sends to a worker. Hub checkpoints and installed packages aren't sent."""

    #: The model's name or, if it has none, its adapter.
    model: str | Adapter
    settings: Settings
    #: The driver's `get_fingerprint`, which is part of each record key.
    fingerprint: list[Any]
    #: For each part of the name, an archive of the local files that it stands for, if any.
    archives: list[bytes | None]
    on_command_line: bool

    @classmethod
    def from_model(cls, model: Model) -> "WorkerSpec":
        paths = map(_get_local_path, resolve_pins(model.source)) if model.source else ()
        archives = [_create_archive(path) if path else None for path in paths]
        return cls(
            model=model.source or model.adapter,
            settings=model.settings,
            fingerprint=get_fingerprint(model.adapter),
            archives=archives,
            on_command_line=is_on_command_line(),
        )


class Worker:
    """The Ray actor that holds one copy of a model."""

    def load_model(self, spec: WorkerSpec, environment: dict[str, str]) -> dict[str, Any]:
        os.environ.update(environment, OMP_NUM_THREADS="1")  # Ray gives it one CPU.
        self._message_context = ExitStack()
        if spec.on_command_line:
            self._message_context.enter_context(use_message_context("command line"))
        # Ray has given this process one GPU of its own, if any.
        settings = replace(spec.settings, device=spec.settings.device.partition(":")[0])
        # The files are deleted once they are loaded, since a worker is killed without notice.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            if isinstance(spec.model, str):
                self._model = open_model(
                    _unpack_archives(spec.model, spec.archives, Path(directory)), settings
                )
            else:
                self._model = Model("worker", spec.model, settings)
            *code, identity = get_fingerprint(self._model.adapter)
            if code != spec.fingerprint[:-1]:
                raise LoadError(
                    f"its code and libraries, {code}, aren't the driver's, "
                    f"{spec.fingerprint[:-1]}. Install the same versions on every node."
                )
            if identity != spec.fingerprint[-1]:
                raise LoadError("its copy of the model isn't the driver's. Pin it: NAME@REVISION.")
            self._model.load()
        return collect_provenance()

    def predict_shard(
        self, texts: list[Passage], request: LabelRequest, batch_size: BatchSize
    ) -> list[Prediction]:
        return list(self._model.pipe(texts, request, batch_size=batch_size))


def _unpack_archives(name: str, archives: list[bytes | None], root: Path) -> str:
    """Extract `archives` in `root`, and return `name` with its paths replaced by the copies."""
    for index, (pin, archive) in enumerate(zip(resolve_pins(name), archives, strict=True)):
        if archive:
            directory = root / str(index)
            with tarfile.open(fileobj=io.BytesIO(archive)) as tar_file:
                tar_file.extractall(directory, filter="data")
            if pin.backend == "python":
                sys.path.insert(0, str(directory))
            else:
                name = name.replace(f":{pin.target}", f":{next(directory.iterdir())}", 1)
    return name


def _get_local_path(pin: Pin) -> Path | None:
    if pin.backend != "python":
        path = Path(pin.target).expanduser()
        return path.resolve() if pin.target and pin.revision is None and path.exists() else None
    module = find_spec(pin.target.replace(":", ".").partition(".")[0])
    if module is None or module.origin is None:
        return None
    path = Path(module.origin).parent if module.submodule_search_locations else Path(module.origin)
    return None if "site-packages" in path.parts else path


def _create_archive(path: Path) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as tar_file:
        tar_file.add(path, path.name)
    return buffer.getvalue()
