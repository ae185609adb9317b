"""Export of a PyTorch model as an FP32 ONNX package."""

import contextlib
import logging
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..adapters import patches
from ..adapters.classifier.encoder import Encoder
from ..adapters.gliner.adapter import Gliner
from ..adapters.onnx.package import GRAPH_FILE_NAME, Manifest, Package
from ..adapters.onnx.probes import create_probes
from ..extras import LazyModule
from ..inference.batching import predict_raw
from ..inference.model import Model
from . import graphs

onnx = LazyModule("onnx", "export")
torch = LazyModule("torch", "export")

_OPSET_VERSION = 19
_MAX_PROBE_LABELS = 8


def export_fp32_package(reference: Model, directory: Path, labels: Sequence[str]) -> Package:
    """Export `reference` to `directory`. A GLiNER's self-test uses the first few of `labels`."""
    adapter = reference.adapter
    assert isinstance(adapter, Encoder | Gliner)
    reference.load()
    directory.mkdir(parents=True)
    enabled_patches = patches.EXPORT_PATCHES if reference.settings.optimize else {}
    with (
        tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory,
        suppress_warnings(),
    ):
        traced_path = Path(temporary_directory, GRAPH_FILE_NAME)
        if isinstance(adapter, Gliner):
            kind = "gliner"
            probe_labels = labels[:_MAX_PROBE_LABELS]
            _trace_gliner(adapter, traced_path, directory, enabled_patches)
        else:
            kind = "token-classifier"
            probe_labels = adapter.labels or ()
            _trace_classifier(adapter, traced_path, directory, enabled_patches)
        graphs.save_graph(onnx.load(str(traced_path)), directory / GRAPH_FILE_NAME)
    manifest = Manifest(
        kind=kind,
        source=dict(adapter.identity),
        # Store the checked settings, so that the package uses them by default.
        threshold=None if isinstance(reference.threshold, Mapping) else reference.threshold,
        decode=adapter.decode,
        probes=create_probes(
            partial(predict_raw, adapter), adapter.compute_raw_scores, probe_labels
        ),
    )
    return Package.write_manifest(directory, manifest)


@contextlib.contextmanager
def suppress_warnings() -> Iterator[None]:
    """Silence the tracer's and the quantizer's warnings. The parity check finds real problems."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous_level)


def _trace_gliner(adapter: Gliner, graph_path: Path, directory: Path, enabled_patches: Any) -> None:
    model = adapter.files.build_model().eval()  # The running copy's layers are packed for oneDNN.
    patches.optimize_gliner(model, enabled_patches)
    model.export_to_onnx(graph_path.parent, graph_path.name, opset=_OPSET_VERSION)
    model.config.to_json_file(directory / "gliner_config.json")
    model.data_processor.transformer_tokenizer.save_pretrained(directory)
    if tokenizer := getattr(model.data_processor, "labels_tokenizer", None):
        tokenizer.save_pretrained(directory / "labels_tokenizer")


def _trace_classifier(
    adapter: Encoder, graph_path: Path, directory: Path, enabled_patches: Any
) -> None:
    tokenizer, model = adapter.from_pretrained()
    model.eval().set_attn_implementation("eager")
    patches.optimize_encoder(model, enabled_patches)

    class Logits(torch.nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any, mask: Any) -> Any:
            return self.model(input_ids=ids, attention_mask=mask).logits

    # With padding in the example, tracing can't optimize the mask away.
    mask = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    input_names = ["input_ids", "attention_mask"]
    output_names = ["logits"]
    torch.onnx.export(
        Logits().eval(),
        (torch.full_like(mask, 5), mask),
        str(graph_path),
        input_names=input_names,
        output_names=output_names,
        dynamic_axes={name: {0: "batch", 1: "length"} for name in input_names + output_names},
        opset_version=_OPSET_VERSION,
        dynamo=False,
    )
    model.config.to_json_file(directory / "config.json")
    tokenizer.save_pretrained(directory)
