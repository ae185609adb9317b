"""The parity check: export, quantize, evaluate all three models, and save the comparison."""

from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..adapters.classifier.encoder import Encoder
from ..adapters.errors import ExtractionError
from ..adapters.gliner.adapter import Gliner
from ..adapters.onnx.package import Package, Verdict
from ..adapters.onnx.probes import PROBE_SENTENCES
from ..adapters.settings import Settings
from ..core.dataset import Dataset
from ..core.gold_policy import select_gold
from ..data import SAMPLE, load_dataset
from ..extras import import_optional
from ..inference.batching import predict_raw
from ..inference.loading import open_model
from ..inference.model import Model
from ..io.atomic import create_directory_atomically, write_json
from ..io.log import lock_output
from ..io.output_guard import OutputKind, require_writable
from ..io.schema import parse_typed
from ..io.text import StrPath
from ..messages.errors import InputError, quote_value
from ..messages.progress import log_info
from ..models import PINS, Checkpoint
from ..runs import Execution, Scoring
from ..text.passage import Passage
from ..text.words import fold_case_and_spacing
from . import graphs
from .config import QuantizationConfig
from .export import export_fp32_package
from .gate import MIN_AGREEMENT, ParityGate, count_spans
from .parity import REFERENCE_NAME, Parity
from .quantizer import Quantizer
from .running import PackageModel, ParityRunner, load_without_self_test
from .tuning import Tuning, search_recipes

PACKAGE_NAMES = ("fp32", "int8")
#: The default of `max_f1_drop` when tuning.
TUNING_MAX_F1_DROP = 0.005
MAX_TUNING_DOCUMENTS = 600
_MAX_CALIBRATION_DOCUMENTS = 64
_MAX_CALIBRATION_LABELS = 20
_MAX_CALIBRATION_CHARACTERS = 600
#: No checksum is recorded for this kind of output, so packages are never overwritten.
_NEW_DIRECTORY = OutputKind(
    "packages",
    manifest="comparison.json",
    remedy="Choose a new `--output`, or check it again with `--reuse`.",
)


def check_export(
    dataset: Dataset,
    output: StrPath,
    model: str | None = None,
    *,
    gate: ParityGate = ParityGate(),  # noqa: B008
    recipe: QuantizationConfig | None = None,
    tune: Dataset | None = None,
    reuse: bool = False,
    scoring: Scoring = Scoring(),  # noqa: B008
    settings: Settings = Settings(),  # noqa: B008
    execution: Execution = Execution(),  # noqa: B008
) -> Parity:
    """Export a model as the packages `fp32` and `int8`, and compare both with PyTorch.

    At most one of `recipe`, `tune` and `reuse` may be set.

    Args:
        dataset: The gold data to compare on.
        output: The directory for the packages and `comparison.json`. It must be new, unless
            `reuse` is set.
        model: The name of a token classifier or an encoder GLiNER. The default is `gliner` or,
            with `reuse`, the model that the packages were exported from.
        gate: The tolerance for `int8`. By default any disagreement fails. With `tune`, the
            defaults are an F1 drop of 0.005 and an agreement of 0.98. With `reuse`, the default
            is the tolerance of the last check.
        recipe: The quantization settings. The default is `QuantizationConfig()`.
        tune: Development data on which to search for the fastest recipe that passes `gate`.
        reuse: Whether to check the existing packages in `output` instead of exporting.
        scoring: The labels and the label map.
        settings: The inference settings of all three models.
        execution: The batch size, warm-ups and repetitions of all three models.

    Returns:
        The comparison. Check `passed`: a package that fails the gate raises no error.

    Raises:
        InputError: If the options conflict, `dataset` or `tune` isn't gold, `model` can't be
            exported, `output` exists without `reuse`, PyTorch finds no entity in `tune`, or a
            reused package is damaged or comes from another model.
    """
    output = Path(output)
    dataset = select_gold(dataset)
    tune = tune and select_gold(tune)
    if sum(map(bool, (recipe, tune, reuse))) > 1:
        raise InputError("Give only one of `--tune`, `--recipe` and `--reuse`.")
    if not reuse:
        require_writable(output, _NEW_DIRECTORY)
    for library in ("onnx", "onnxruntime", "torch"):
        import_optional(library, "export")
    if tune:
        gate = ParityGate(
            max_f1_drop=TUNING_MAX_F1_DROP if gate.max_f1_drop is None else gate.max_f1_drop,
            min_agreement=MIN_AGREEMENT if gate.min_agreement is None else gate.min_agreement,
        )
    packages: dict[str, Package] = {}
    if reuse:
        packages = _open_packages(output)
        model = model or _get_source_model_name(packages["int8"])
        if gate == ParityGate():
            gate = _read_last_gate(packages["int8"])
        manifest = packages["int8"].manifest
        threshold = manifest.threshold if settings.threshold is None else settings.threshold
        decode = settings.decode or manifest.decode
        settings = replace(settings, threshold=threshold, decode=decode)
    reference = _open_reference_model(model or "gliner", settings)
    runner = ParityRunner(scoring, execution)
    with lock_output(output):
        tuning = None
        if not reuse:
            with create_directory_atomically(output) as directory:
                tuning = _build_packages(
                    reference=reference,
                    dataset=dataset,
                    directory=directory,
                    runner=runner,
                    recipe=recipe or QuantizationConfig(),
                    development=tune,
                    gate=gate,
                )
            packages = _open_packages(output)
        for package in packages.values():
            graphs.validate_graph(package)
            _validate_source(package, reference)
        package_models = {
            name: load_without_self_test(name, package, reference)
            for name, package in packages.items()
        }
        package_errors = {
            name: _find_package_errors(packages[name], package_model)
            for name, package_model in package_models.items()
        }
        evaluation = runner.evaluate_models(
            dataset, [reference, *package_models.values()], output / "evaluation.json"
        )
        spans = {name: count_spans(records) for name, records in evaluation.records.items()}
        parity = Parity(
            evaluation=evaluation,
            spans=spans,
            packages=packages,
            gate=gate,
            faults=package_errors,
            tuning=tuning,
        )
        write_json(output / "comparison.json", parity.to_dict())
        _save_verdicts(parity, dataset.name)
    return parity


def _open_packages(directory: Path) -> dict[str, Package]:
    return {name: Package.from_directory(directory / name) for name in PACKAGE_NAMES}


def _validate_source(package: Package, reference: Model) -> None:
    """Raise `InputError` unless `package` was exported from `reference`."""
    identity = reference.adapter.identity
    # A local checkpoint is identified by its hash alone, since its directory may have been renamed.
    ignored_fields = {"checkpoint": None} if "sha256" in identity else {}
    if package.manifest.source | ignored_fields != {**identity, **ignored_fields}:
        source = quote_value(package.manifest.source, 200)
        raise InputError(f"{package.directory} came from {source}. Name that with `--model`.")


def _find_package_errors(package: Package, model: PackageModel) -> list[str]:
    """Return a message for each modified file of `package`, and for a failed self-test."""
    errors = [f"{path} changed after the export" for path in package.find_changed_files()]
    if self_test_error := model.adapter.run_probes(partial(predict_raw, model.adapter)):
        errors.append(self_test_error)
    return errors


def _save_verdicts(parity: Parity, dataset_name: str) -> None:
    """Store the result of the check in each package's manifest."""
    for name, package in parity.packages.items():
        summary = {
            key: value
            for key, value in parity.summary(name).items()
            if key not in ("recipe", "bytes")
        }
        conditions = {"dataset": dataset_name, "gate": asdict(parity.gate), "cpu": parity.cpu}
        package.manifest.verdict = parse_typed(Verdict, summary | conditions)
        package.save()


def _get_source_model_name(package: Package) -> str:
    source = package.manifest.source
    if "revision" not in source:
        raise InputError(f"{package.directory} came from a local folder. Name it with `--model`.")
    checkpoint = Checkpoint(source["checkpoint"], source["revision"])
    backend = "gliner" if package.manifest.kind == "gliner" else "hf"
    pinned_names = (name for name, pin in PINS.items() if pin.checkpoint == checkpoint)
    return next(pinned_names, f"{backend}:{checkpoint.name}@{checkpoint.revision}")


def _read_last_gate(package: Package) -> ParityGate:
    verdict = package.manifest.verdict
    gate = ParityGate(**verdict["gate"]) if verdict else ParityGate()
    if gate != ParityGate():
        log_info(
            f"Keeping the tolerance of the last check: {gate}. `--min-agreement 1` allows none."
        )
    return gate


def _open_reference_model(name: str, settings: Settings) -> Model:
    adapter = open_model(name, settings).adapter
    is_streaming = "streaming" in str(getattr(adapter, "config", {}).get("model_type"))
    if not isinstance(adapter, Encoder | Gliner) or is_streaming:
        raise InputError(f"{name} can't be exported. Name a token classifier or an encoder GLiNER.")
    return Model(REFERENCE_NAME, adapter, settings)


def _build_packages(
    *,
    reference: Model,
    dataset: Dataset,
    directory: Path,
    runner: ParityRunner,
    recipe: QuantizationConfig,
    development: Dataset | None,
    gate: ParityGate,
) -> Tuning | None:
    """Write both packages in `directory`. With `development`, tune the recipe and return trials."""
    _, _, request = runner.scoring.select(dataset)
    model_labels = request.get_model_labels(reference.name, reference.labels)
    # Calibration uses built-in sentences and any development data, never the checked texts.
    built_in_texts = [*PROBE_SENTENCES, *(document.text for document in load_dataset(SAMPLE))]
    checked_texts = {document.text for document in dataset}
    calibration_texts = [text for text in built_in_texts if text not in checked_texts]
    if not calibration_texts:
        calibration_texts = list(PROBE_SENTENCES)
    tuning = None
    if development:
        tuning_dataset, shared_text_count = _select_tuning_data(development, dataset)
        tuning = Tuning(tuning_dataset, shared_text_count, gate)
        sample = tuning_dataset.select(sample=_MAX_CALIBRATION_DOCUMENTS)
        calibration_texts += [document.text for document in sample]
    log_info("Exporting...")
    fp32_package = export_fp32_package(reference, directory / "fp32", model_labels)
    feeds = _create_calibration_feeds(reference, calibration_texts, model_labels)
    quantizer = Quantizer(fp32_package, feeds)
    if tuning:
        tuning_runner = _create_tuning_runner(runner, tuning.development)
        search_recipes(tuning, reference, quantizer, tuning_runner, directory)
        recipe = tuning.best.recipe
    log_info(f"Quantizing: {recipe}")
    quantizer.build_package(recipe, directory / "int8")
    return tuning


def _create_tuning_runner(runner: ParityRunner, development: Dataset) -> ParityRunner:
    """Return a runner with a single repetition, and only labels that `development` has."""
    has_all_labels = set(runner.scoring.labels or ()) <= set(development.labels)
    label_map = {
        model_label: label
        for model_label, label in runner.scoring.label_map.items()
        if label in development.labels
    }
    scoring = Scoring(runner.scoring.labels if has_all_labels else None, label_map)
    return ParityRunner(scoring, Execution(runner.execution.batch_size))


def _select_tuning_data(development: Dataset, dataset: Dataset) -> tuple[Dataset, int]:
    """Return a sample of `development` without the texts of `dataset`, and the number removed."""
    checked_texts = {fold_case_and_spacing(document.text) for document in dataset}
    documents = tuple(
        document
        for document in development
        if fold_case_and_spacing(document.text) not in checked_texts
    )
    if not documents:
        raise InputError(
            f"Every text of {development.name} is in {dataset.name}. Tune on other data."
        )
    sample = replace(development, documents=documents).select(sample=MAX_TUNING_DOCUMENTS)
    return sample, len(development) - len(documents)


def _create_calibration_feeds(
    reference: Model, texts: list[str], labels: list[str]
) -> list[dict[str, Any]]:
    """Return the graph's inputs for each of `texts` that has words and fits the model."""
    adapter = reference.adapter
    assert isinstance(adapter, Encoder | Gliner)
    calibration_labels = labels[:_MAX_CALIBRATION_LABELS]
    feeds = []
    for text in texts:
        if not adapter.split_into_words(text):
            continue
        truncated_text = text[:_MAX_CALIBRATION_CHARACTERS]
        with suppress(ExtractionError):
            adapter.measure_length(Passage(truncated_text), calibration_labels)
            feeds.append(adapter.build_onnx_inputs(truncated_text, calibration_labels))
    return feeds
