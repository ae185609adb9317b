"""`onnx:DIRECTORY`: a package on ONNX Runtime. It runs a self-test each time it loads."""

import os
import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.signature import compute_json_digest
from ...extras import import_optional
from ...models import Pin
from .. import checkpoints
from ..base import Adapter, Backend, RawPredictor, StagedAdapter, copy_adapter
from ..classifier import token_classifier
from ..classifier.token_classifier import TokenClassifier, read_tokenizer_limit
from ..cpu import describe_cpu, has_exact_int8_sums
from ..errors import LoadError, describe_error
from ..gliner.adapter import GlinerBase
from ..settings import Settings
from .package import GRAPH_FILE_NAME, TOKENIZER_FILE_NAME, Package, create_damaged_file_error
from .probes import find_probe_failure

_RUNTIME_DISTRIBUTIONS = ("onnxruntime", "onnxruntime-gpu")


class _OnnxAdapter(StagedAdapter):
    """Package loading and self-testing, mixed into the adapter of each architecture."""

    #: `onnx_check` disables the self-test, since it needs a broken package's predictions.
    is_self_test_enabled = True

    def attach_package(
        self, package: Package, settings: Settings, config: Mapping[str, Any]
    ) -> None:
        """Set the identity and the defaults from `package`. `config` is its transformer's."""
        self.package = package
        self.device = settings.device
        if settings.dtype is not None:
            raise LoadError(
                "A package's arithmetic is fixed when it is exported. Leave `--dtype` out."
            )
        # INT8 uses smaller batches: a batch shares one scale, and large ones overflow the cache.
        recipe = package.manifest.recipe
        self.configure_batching(config, settings.device, bert_base_budget=256 if recipe else 512)
        self.is_batch_dependent = bool(recipe and not recipe.get("static"))
        if package.manifest.threshold is not None:
            self.default_threshold = package.manifest.threshold
        self.identity = {
            "package": package.directory.resolve().name,
            "sha256": compute_json_digest([package.manifest.files]),
            "source": package.manifest.source,
        }

    def load(self) -> None:
        if self.is_self_test_enabled and (changed_paths := self.package.find_changed_files()):
            raise create_damaged_file_error(changed_paths[0], "it doesn't match its hash")
        path = self.package.directory / TOKENIZER_FILE_NAME
        tokenizers = import_optional("tokenizers", "onnx")
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:
            raise create_damaged_file_error(path, error) from None
        self._attach_session(
            tokenizer, open_session(self.package.directory / GRAPH_FILE_NAME, self.device)
        )

    def run_self_test(self, predict_raw: RawPredictor) -> None:
        if not self.is_self_test_enabled:
            return
        self._require_matching_int8_kernels()
        if failure := self.run_probes(predict_raw):
            raise LoadError(
                f"{self.package.directory} doesn't work on this machine: {failure}. An INT8 recipe "
                "can pass on one CPU and fail on another: run onnx_check here, or use fp32."
            )
        verdict = self.package.manifest.verdict
        if verdict is None or verdict["verdict"] != "passed":
            failures = verdict["failures"] if verdict else ()
            reasons = "; ".join(failures) or "it has no conclusive check"
            warnings.warn(
                f"{self.package.directory} didn't pass onnx_check: {reasons}.", stacklevel=4
            )

    def _require_matching_int8_kernels(self) -> None:
        """Raise `LoadError` if INT8 sums saturate on this CPU, but didn't on the checked one.

        Saturation can lower F1 substantially and still pass the probes.
        """
        recipe = self.package.manifest.recipe or {}
        verdict = self.package.manifest.verdict
        if not (verdict and recipe.get("may_saturate")):
            return
        checked_cpu = verdict["cpu"]
        was_exact = has_exact_int8_sums(checked_cpu["instruction_sets"])
        if was_exact and not has_exact_int8_sums(describe_cpu()["instruction_sets"]):
            raise LoadError(
                f"{self.package.directory} has 8-bit weights, which saturate on a CPU without VNNI "
                f"such as this one, and it was checked on another ({checked_cpu['name']}). Check "
                "it here with python -m ner_demo.onnx_check --reuse, export it again without "
                "--tune, or use the fp32 package."
            )

    def run_probes(self, predict_raw: RawPredictor) -> str | None:
        """Return the reason that the model fails its package's probes, or None if it passes."""
        return find_probe_failure(
            predict_raw, self.compute_raw_scores, self.package.manifest.probes
        )

    if TYPE_CHECKING:  # The architecture's base class implements this.

        def compute_raw_scores(self, text: str, labels: Sequence[str]) -> list[float]: ...

    @abstractmethod
    def _attach_session(self, tokenizer: Any, session: Any) -> None:
        """Finish loading with `tokenizer` and the ONNX Runtime `session`."""


class OnnxClassifier(_OnnxAdapter, TokenClassifier):
    """Runs a token classifier's package on ONNX Runtime."""

    backend = Backend("onnx", token_classifier.VERSION, (*_RUNTIME_DISTRIBUTIONS, "tokenizers"))

    def _attach_session(self, tokenizer: Any, session: Any) -> None:
        self.use_tokenizer(tokenizer)
        self.session = session

    def for_bulk(self) -> Adapter:
        if self.device == "cpu" and _get_thread_limit() != 1:
            return self._parallel_variant
        return self

    @cached_property
    def _parallel_variant(self) -> Adapter:
        """A copy that runs one batch per core. It is faster, but needs a second session."""
        session = open_session(self.package.directory / GRAPH_FILE_NAME, thread_count=1)
        variant = copy_adapter(self, session=session)
        variant.max_concurrency = get_usable_core_count()
        return variant

    def compute_logits(self, ids: Any, mask: Any) -> Any:
        return self.session.run(["logits"], {"input_ids": ids, "attention_mask": mask})[0]


class OnnxGliner(_OnnxAdapter, GlinerBase):
    """Runs a GLiNER's package on ONNX Runtime."""

    backend = GlinerBase.backend._replace(
        name="onnx", libraries=(*_RUNTIME_DISTRIBUTIONS, *GlinerBase.backend.libraries)
    )

    def _attach_session(self, tokenizer: Any, session: Any) -> None:
        gliner = import_optional("gliner", "gliner")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = gliner.GLiNER.from_pretrained(
                str(self.package.directory),
                local_files_only=True,
                load_onnx_model=True,
                runtime_options={"session": session},
            )
        self.attach_model(model)


def create(pin: Pin, settings: Settings) -> OnnxClassifier | OnnxGliner:
    """Return the adapter for the package in the directory `pin.target`."""
    directory = Path(pin.target).expanduser()
    package = Package.from_directory(directory)
    checkpoints.locate_checkpoint(
        pin.checkpoint, False, "onnx"
    )  # Raises if it requires remote code.
    config = checkpoints.read_config(package.config_path)
    adapter: OnnxClassifier | OnnxGliner
    if package.manifest.kind == "gliner":
        adapter = OnnxGliner(config, settings)
    else:
        adapter = OnnxClassifier(
            config, settings, package.manifest.decode, read_tokenizer_limit(directory)
        )
    adapter.attach_package(package, settings, config.get("encoder_config") or config)
    return adapter


def open_session(graph: Path | bytes, device: str = "cpu", thread_count: int = 0) -> Any:
    """Return an ONNX Runtime session for `graph` on `device`, or raise `LoadError`.

    A `thread_count` of 0 means OMP_NUM_THREADS or, if that is unset, ONNX Runtime's default.
    """
    runtime = import_optional("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    device_type, _, device_index = device.partition(":")
    provider = f"{device_type.upper()}ExecutionProvider"
    if provider not in runtime.get_available_providers():
        raise LoadError(
            f"This ONNX Runtime can't use `--device {device}`. For cuda, install onnxruntime-gpu."
        )
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Errors are raised, so they needn't be logged too.
    options.intra_op_num_threads = thread_count or _get_thread_limit()
    try:
        session = runtime.InferenceSession(
            graph if isinstance(graph, bytes) else str(graph),
            options,
            providers=[(provider, {"device_id": int(device_index)} if device_index else {})],
            # On x86 the fused kernel takes four times as long as the two that it replaces.
            disabled_optimizers=["SkipLayerNormFusion"],
            enable_fallback=0,  # Otherwise a provider's error moves the session to the CPU.
        )
    except Exception as error:
        if device_type != "cpu":
            raise _create_provider_error(device, describe_error(error)) from None
        raise create_damaged_file_error(
            graph if isinstance(graph, Path) else Path(GRAPH_FILE_NAME), error
        ) from None
    # A provider whose shared libraries are missing is dropped without an exception.
    if provider not in session.get_providers():
        raise _create_provider_error(device, f"{provider} didn't start")
    return session


def _create_provider_error(device: str, cause: str) -> LoadError:
    return LoadError(
        f"ONNX Runtime couldn't use `--device {device}` ({' '.join(cause.split())[:300]}). Check "
        "that the driver, CUDA and cuDNN match onnxruntime-gpu, or use `--device cpu`."
    )


def _get_thread_limit() -> int:
    """Return OMP_NUM_THREADS, or 0 if unset. Ray and users set it, but ONNX Runtime ignores it."""
    thread_limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(thread_limit) if thread_limit.isdecimal() else 0


def get_usable_core_count() -> int:
    """Return OMP_NUM_THREADS if it is set, and otherwise the number of available cores."""
    core_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    )
    return _get_thread_limit() or core_count or 1
