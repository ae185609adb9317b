"""Conversion of an FP32 package to INT8, with ONNX Runtime's quantizers."""

import gc
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..adapters import checkpoints
from ..adapters.onnx.package import GRAPH_FILE_NAME, MANIFEST_FILE_NAME, Package
from ..extras import LazyModule
from . import fusion, graphs, outliers
from .config import QuantizationConfig
from .export import suppress_warnings

onnx = LazyModule("onnx", "export")
quantization = LazyModule("onnxruntime.quantization", "export")
blockwise = LazyModule("onnxruntime.quantization.matmul_nbits_quantizer", "export")

_BLOCK_SIZE = 128
#: The `accuracy_level` at which MatMulNBits computes in INT8.
_INT8_ACCURACY_LEVEL = 4
#: Some fused operators have no shape inference. All their outputs are FP32, which is type 1.
_EXTRA_OPTIONS = {"DefaultTensorType": 1}
#: A table with more rows than this counts as a vocabulary's embeddings.
_EMBEDDING_ROW_THRESHOLD = 2_000


class Quantizer:
    """A builder of INT8 packages, which shares fusion and calibration between recipes."""

    def __init__(self, fp32_package: Package, feeds: Sequence[Mapping[str, Any]]) -> None:
        """Store the package and `feeds`, the graph's inputs for the calibration sentences."""
        self._fp32_package = fp32_package
        self._feeds = feeds
        self._get_calibrated_model = cache(self._load_and_calibrate)

    def build_package(self, recipe: QuantizationConfig, directory: Path) -> Package:
        """Write the package for `recipe` to the new `directory`, and validate its graph."""
        ignore_graph_and_manifest = shutil.ignore_patterns(
            f"{GRAPH_FILE_NAME}*", MANIFEST_FILE_NAME
        )
        shutil.copytree(self._fp32_package.directory, directory, ignore=ignore_graph_and_manifest)
        with suppress_warnings():
            cached_model, statistics = self._get_calibrated_model(recipe.fuse)
            model = _copy_model(cached_model)
            node_names = outliers.smooth_activation_outliers(model.graph, statistics, recipe)
            model = graphs.sort_and_prune(model)
            if recipe.embeddings:
                node_names += _find_embedding_nodes(model.graph)
            if node_names:
                model = self._quantize_nodes(model, node_names, recipe)
            graphs.save_graph(model, directory / GRAPH_FILE_NAME)
        recipe_fields = asdict(recipe) | {"may_saturate": recipe.may_saturate}
        manifest = replace(self._fp32_package.manifest, recipe=recipe_fields, verdict=None)
        package = Package.write_manifest(directory, manifest)
        graphs.validate_graph(package)
        return package

    def _load_and_calibrate(
        self, fuse: bool
    ) -> tuple[Any, dict[str, outliers.ActivationStatistics]]:
        path = self._fp32_package.directory / GRAPH_FILE_NAME
        config = checkpoints.read_config(self._fp32_package.config_path)
        model = fusion.load_fused_model(path, config) if fuse else onnx.load(str(path))
        gc.collect()  # The exporter and the optimizer leave whole models in reference cycles.
        return model, outliers.calibrate_activations(model, self._feeds)

    def _quantize_nodes(self, model: Any, node_names: list[str], recipe: QuantizationConfig) -> Any:
        """Return `model` with the nodes in `node_names` quantized."""
        if recipe.weights == "blocks":
            return _quantize_blockwise(model, set(node_names))
        quant_type = quantization.QuantType
        options = {
            "op_types_to_quantize": ["MatMul", "Attention", "Gather", "EmbedLayerNormalization"],
            "nodes_to_quantize": node_names,
            "per_channel": recipe.per_channel,
            "reduce_range": recipe.reduce_range,
            "weight_type": quant_type.QInt8 if recipe.weights == "signed" else quant_type.QUInt8,
            "extra_options": dict(_EXTRA_OPTIONS),
        }
        with tempfile.TemporaryDirectory() as temporary_directory:
            output_path = Path(temporary_directory, GRAPH_FILE_NAME)
            if recipe.static:
                feeds = (outliers.select_graph_inputs(model, feed) for feed in self._feeds)
                calibration_reader = SimpleNamespace(get_next=lambda: next(feeds, None))
                input_path = output_path.with_name("smoothed.onnx")
                graphs.save_graph(model, input_path)
                options["activation_type"] = quant_type.QUInt8
                options["op_types_to_quantize"] = ["MatMul"]
                options["extra_options"] = _EXTRA_OPTIONS | {
                    "OpTypesToExcludeOutputQuantization": ["MatMul"]
                }
                quantization.quantize_static(input_path, output_path, calibration_reader, **options)
            else:
                quantization.quantize_dynamic(model, output_path, **options)
            return onnx.load(str(output_path))


def _quantize_blockwise(model: Any, node_names: set[str]) -> Any:
    excluded_names = [node.name for node in model.graph.node if node.name not in node_names]
    quantizer = blockwise.MatMulNBitsQuantizer(
        model,
        bits=8,
        block_size=_BLOCK_SIZE,
        is_symmetric=True,
        accuracy_level=_INT8_ACCURACY_LEVEL,
        nodes_to_exclude=excluded_names,
    )
    quantizer.process()
    return quantizer.model.model


def _copy_model(model: Any) -> Any:
    """Copy `model`. A protobuf never frees deleted fields, but its copy omits them."""
    model_copy = onnx.ModelProto()
    model_copy.CopyFrom(model)
    return model_copy


def _find_embedding_nodes(graph: Any) -> list[str]:
    """Return the names of the nodes that read an embedding table."""
    table_names = {
        tensor.name
        for tensor in graph.initializer
        if len(tensor.dims) == 2 and tensor.dims[0] > _EMBEDDING_ROW_THRESHOLD
    }
    return [
        node.name
        for node in graph.node
        if node.op_type in ("Gather", "EmbedLayerNormalization") and table_names & set(node.input)
    ]
