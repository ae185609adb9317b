"""`--ray`: copies of a model as Ray actors. Records and spending stay with the driver."""

import contextlib
import os
import tempfile
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from ..adapters.errors import LoadError
from ..core.prediction import Prediction
from ..extras import import_optional
from ..messages.errors import InputError, format_count
from ..messages.progress import log_info
from ..text.passage import Passage
from .batching import Batch, BatchSize
from .labels import LabelRequest
from .model import Model
from .pipeline import Runner
from .worker import Worker, WorkerSpec

#: A document is recorded as failed after this many workers have died on it.
_MAX_ATTEMPTS = 3
_SHARD_SIZES = range(4, 129)
_WORKER_TIMEOUT_SECONDS = 900


class Cluster:
    """A connection to Ray, which is opened when the first model needs it."""

    def __init__(self, address: str = "local", workers: int | None = None) -> None:
        """Take `address` as `ray.init` does: `local` starts Ray here, for this run alone."""
        if workers is not None and workers < 1:
            raise InputError("`--workers` must be at least 1.")
        self._address = address
        self._max_workers = workers
        self._stack = contextlib.ExitStack()
        self.ray: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @contextlib.contextmanager
    def deploy_model(self, model: Model) -> Iterator[Model]:
        """Yield `model` with its inference moved to the cluster's workers."""
        if not model.adapter.is_compute_bound:
            log_info(f"{model.name} only waits for a server, so its requests are sent from here.")
            yield model
            return
        self._connect_to_ray()
        resource = "GPU" if model.settings.device.startswith("cuda") else "CPU"
        available = int(self.ray.cluster_resources().get(resource, 0))
        if not available:
            raise InputError(
                f"The Ray cluster has no {resource}. Add a node, or change `--device`."
            )
        remote = _RemoteModel(
            model, self.ray, min(self._max_workers or available, available), self._home_variables
        )
        try:
            yield remote
        finally:
            remote.stop_workers()

    def _connect_to_ray(self) -> None:
        if self.ray:
            return
        # Ray reads these as it is imported. Without them it reports usage, copies the working
        # folder under `uv run`, and listens on the machine's public address.
        variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
        self._home_variables: dict[str, str] = {}
        if self._address == "local":
            variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
            # Unless this file is in its home, Ray probes the clouds' metadata addresses.
            home = self._stack.enter_context(tempfile.TemporaryDirectory())
            Path(home, "ray_bootstrap_config.yaml").write_text("{}\n", "utf-8")
            self._home_variables = dict.fromkeys(("HOME", "USERPROFILE"), str(Path.home()))
            variables |= dict.fromkeys(self._home_variables, home)
        options = {"include_dashboard": False} if self._address == "local" else {}
        with _patch_environment(variables):
            ray = import_optional("ray", "ray")
            try:
                ray.init(self._address, log_to_driver=False, logging_level="error", **options)
            except (ConnectionError, RuntimeError, ValueError) as error:
                raise InputError(
                    f"Ray couldn't be reached at {self._address} ({error}). Give the address that "
                    "`ray start --head` printed, or `--ray` alone to start it here."
                ) from None
        self._stack.callback(ray.shutdown)
        self.ray = ray


class _RemoteModel(Model):
    """A model on Ray actors. A shard goes to an idle actor, and to another if that one dies."""

    def __init__(self, model: Model, ray: Any, workers: int, home: dict[str, str]) -> None:
        super().__init__(model.name, model.adapter, model.settings, model.source)
        self.replica_count = workers
        self._ray = ray
        self._home_variables = home
        self._idle_actors: list[Any] = []
        #: What each busy actor is doing: a shard, or None while it loads.
        self._running_jobs: dict[Any, tuple[Any, list[int] | None]] = {}
        self._failed_start_count = 0

    def measures_latency(self, batch_size: BatchSize) -> bool:
        return False

    def load(self) -> None:
        if self._load_error:
            raise self._load_error
        if not self._is_loaded:
            self._spec = self._ray.put(WorkerSpec.from_model(self))
            for _ in range(self.replica_count):
                self._start_worker()
            while not self._idle_actors:
                self._wait_for_result()
            self._is_loaded = True

    def stop_workers(self) -> None:
        for actor in (*self._idle_actors, *(actor for actor, _ in self._running_jobs.values())):
            self._ray.kill(actor)

    def _create_runner(
        self, request: LabelRequest, batch_size: BatchSize, repetition: int
    ) -> Runner:
        return lambda passages: self._run_shards(passages, request, batch_size)

    def _run_shards(
        self, texts: Sequence[Passage], request: LabelRequest, batch_size: BatchSize
    ) -> Generator[Batch, None, None]:
        pending_shards = _split_into_shards(texts, self.replica_count)
        death_counts = Counter[int]()
        while pending_shards or any(shard for _, shard in self._running_jobs.values()):
            while pending_shards and self._idle_actors:
                actor = self._idle_actors.pop()
                shard = pending_shards.popleft()
                job = actor.predict_shard.remote(
                    [texts[index] for index in shard], request, batch_size
                )
                self._running_jobs[job] = actor, shard
            indices, predictions = self._wait_for_result()
            if indices and predictions is not None:
                yield dict(zip(indices, predictions, strict=True))
            elif indices:
                log_info(
                    f"{self.name}: a worker died. Redoing {format_count(len(indices), 'document')}."
                )
                death_counts.update(indices)
                if death_counts[indices[0]] < _MAX_ATTEMPTS - 1:
                    pending_shards.append(indices)
                elif death_counts[indices[0]] < _MAX_ATTEMPTS:
                    # The last attempt sends one document at a time, so that only the bad one fails.
                    pending_shards += [[index] for index in indices]
                else:
                    yield dict.fromkeys(
                        indices, Prediction.failure("Every worker that took it died.")
                    )

    def _start_worker(self) -> None:
        gpus = int(self.settings.device.startswith("cuda"))
        actor = self._ray.remote(num_cpus=1, num_gpus=gpus)(Worker).remote()
        self._running_jobs[actor.load_model.remote(self._spec, self._home_variables)] = actor, None

    def _wait_for_result(self) -> tuple[list[int] | None, list[Prediction] | None]:
        """Wait for one actor. Return its shard, if any, and its predictions, unless it died."""
        while not (
            ready := self._ray.wait(list(self._running_jobs), timeout=_WORKER_TIMEOUT_SECONDS)[0]
        ):
            log_info(f"{self.name}: still waiting for a worker. `ray status` shows what is free.")
        actor, shard = self._running_jobs.pop(ready[0])
        errors = self._ray.exceptions
        try:
            result = self._ray.get(ready[0])
        except errors.RayError as error:
            self._ray.kill(actor)
            self._failed_start_count += shard is None
            if (
                isinstance(error, errors.RayTaskError)
                or self._failed_start_count > _MAX_ATTEMPTS * self.replica_count
            ):
                cause = getattr(error, "cause", None) or str(error).strip().splitlines()[-1]
                if isinstance(cause, MemoryError):
                    raise MemoryError from None
                self._load_error = LoadError(f"On a Ray worker: {cause}")
                raise self._load_error from None
            self._start_worker()
            return shard, None
        self._idle_actors.append(actor)
        self._failed_start_count = 0
        if shard is None:
            self.placement = {"ray_workers": self.replica_count, **result}
        return shard, result


@contextlib.contextmanager
def _patch_environment(values: dict[str, str]) -> Iterator[None]:
    previous_values = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(previous_values)


def _split_into_shards(texts: Sequence[Passage], workers: int) -> deque[list[int]]:
    """Group texts by length into ever smaller shards, so that the workers finish together."""
    order = sorted(range(len(texts)), key=lambda index: -len(texts[index].text))
    shards = deque[list[int]]()
    start = 0
    while start < len(order):
        size = min(max((len(order) - start) // (3 * workers), _SHARD_SIZES[0]), _SHARD_SIZES[-1])
        shards.append(order[start : start + size])
        start += size
    return shards
