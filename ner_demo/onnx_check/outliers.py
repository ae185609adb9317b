"""Smoothing activations and splitting off outlier channels before quantization.

A transformer has a few channels whose values are a hundred times the others'. With one scale for
a whole tensor, that leaves the other channels two or three quantization levels. Both rewrites here
are exact in FP32.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..adapters.onnx import open_session
from ..extras import LazyModule
from .config import QuantizationConfig

np = LazyModule("numpy", "export")
onnx = LazyModule("onnx", "export")

#: The candidates for `alpha`: how much of a channel's range moves from activations to weights.
_SMOOTHING_STRENGTHS = (0.3, 0.5, 0.6, 0.7, 0.8)
#: A cheaper scaling is preferred if its error is at most this multiple of the lowest error.
_MAX_ERROR_RATIO = 1.3
_SAMPLE_ROW_COUNT = 256
#: A narrower layer, such as the classifier, stays in FP32: it takes negligible time, and its error
#: would affect every prediction.
_MIN_LAYER_WIDTH = 64


@dataclass(frozen=True)
class ActivationStatistics:
    """The input of one layer during calibration."""

    #: The maximum absolute value of each channel, with the shape (channels,).
    channel_peaks: Any
    #: A sample of the input, with the shape (rows, channels).
    sample_rows: Any


def find_linear_layers(graph: Any) -> list[Any]:
    """Return the nodes that multiply activations by a weight matrix, which dominate run time."""
    weight_shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    return [
        node
        for node in graph.node
        if node.op_type in ("MatMul", "Attention")
        and len(shape := weight_shapes.get(node.input[1], ())) == 2
        and min(shape) >= _MIN_LAYER_WIDTH
    ]


def calibrate_activations(
    model: Any, feeds: Iterable[Mapping[str, Any]]
) -> dict[str, ActivationStatistics]:
    """Run `model` on `feeds`, and return the statistics of each linear layer's input, by name."""
    tensor_names = list(dict.fromkeys(node.input[0] for node in find_linear_layers(model.graph)))
    # The tensors are graph outputs only while the session is created.
    graph_outputs = model.graph.output
    original_output_count = len(graph_outputs)
    graph_outputs.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in tensor_names
    )
    session = open_session(model.SerializeToString())
    del graph_outputs[original_output_count:]
    if not tensor_names:
        return {}
    peaks: dict[str, Any] = dict.fromkeys(tensor_names, 0)
    samples: dict[str, list[Any]] = {name: [] for name in tensor_names}
    for feed in feeds:
        tensors = session.run(tensor_names, select_graph_inputs(model, feed))
        for name, tensor in zip(tensor_names, tensors, strict=True):
            rows = tensor.reshape(-1, tensor.shape[-1])
            peaks[name] = np.maximum(peaks[name], np.abs(rows).max(axis=0))
            if sum(map(len, samples[name])) < _SAMPLE_ROW_COUNT:
                samples[name].append(rows[:_SAMPLE_ROW_COUNT])
    return {
        name: ActivationStatistics(peaks[name], np.concatenate(samples[name]))
        for name in tensor_names
    }


def select_graph_inputs(model: Any, feed: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `feed` that are inputs of `model`."""
    return {graph_input.name: feed[graph_input.name] for graph_input in model.graph.input}


def smooth_activation_outliers(
    graph: Any, statistics: Mapping[str, ActivationStatistics], recipe: QuantizationConfig
) -> list[str]:
    """Rewrite the linear layers of `graph` in place, and return the names of those to quantize.

    The caller must sort `graph` topologically afterwards.
    """
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    # Layers that read the same tensor, as query, key and value do, share one scaling.
    layers_by_input: dict[str, list[Any]] = {}
    for layer in find_linear_layers(graph):
        layers_by_input.setdefault(layer.input[0], []).append(layer)
    scalings = {}
    for input_name, layers in layers_by_input.items():
        weights = np.hstack(
            [onnx.numpy_helper.to_array(initializers[layer.input[1]]) for layer in layers]
        )
        can_split = all(layer.op_type == "MatMul" for layer in layers)
        scalings[input_name] = _select_scaling(statistics[input_name], weights, recipe, can_split)
    fp32_inputs = sorted(scalings, key=lambda name: -scalings[name].error)[: recipe.keep_fp32]
    new_nodes = []
    names_to_quantize = []
    for input_name, layers in layers_by_input.items():
        if input_name in fp32_inputs:
            continue
        scaling = scalings[input_name]
        if (scaling.factors != 1).any():
            new_nodes += _rewrite_layers(graph, input_name, layers, scaling, initializers)
        names_to_quantize += [layer.name for layer in layers]
    graph.node.extend(new_nodes)
    return names_to_quantize


@dataclass(frozen=True)
class _Scaling:
    #: The factor of each input channel, which is 0 for an outlier. The weights get the inverse.
    factors: Any
    #: The sorted indices of the channels that stay in FP32.
    outlier_channels: Any
    #: The variance of the remaining quantization noise. In the result of `_select_scaling`, it is
    #: relative to the variance of the layer's output.
    error: float


def _select_scaling(
    statistics: ActivationStatistics, weights: Any, recipe: QuantizationConfig, can_split: bool
) -> _Scaling:
    """Return the cheapest scaling whose error is within `_MAX_ERROR_RATIO` of the lowest."""
    strengths = _SMOOTHING_STRENGTHS if recipe.smoothing else (0.0,)
    input_size, output_size = weights.shape
    # The cost of the FP32 path grows with `output_size`, so a widening layer doesn't get one.
    max_outlier_count = 0
    if can_split and output_size <= input_size:
        max_outlier_count = min(recipe.outliers, input_size - 1)
    # In ascending order of cost: no rewrite, smoothing, and smoothing with outlier channels.
    methods = dict.fromkeys([((0.0,), 0), (strengths, 0), (strengths, max_outlier_count)])
    best_per_method = []
    for alphas, outlier_count in methods:
        candidates = (
            _simulate_scaling(statistics, weights, recipe, alpha, outlier_count) for alpha in alphas
        )
        best_per_method.append(min(candidates, key=lambda scaling: scaling.error))
    error_limit = _MAX_ERROR_RATIO * min(scaling.error for scaling in best_per_method)
    cheapest = next(scaling for scaling in best_per_method if scaling.error <= error_limit)
    output_variance = float(np.median((statistics.sample_rows @ weights).var(axis=0))) or 1
    return replace(cheapest, error=cheapest.error / output_variance)


def _simulate_scaling(
    statistics: ActivationStatistics,
    weights: Any,
    recipe: QuantizationConfig,
    alpha: float,
    outlier_count: int,
) -> _Scaling:
    """Return the scaling for `alpha` and `outlier_count`, with its estimated quantization error."""
    peaks = statistics.channel_peaks
    factors = np.ones_like(peaks)
    if alpha:
        # A channel with small values in calibration may have large ones later, so each range is
        # at least the median, and no such channel is amplified.
        activation_ranges = np.maximum(peaks, max(np.median(peaks), 1e-4))
        weight_ranges = np.maximum(np.abs(weights).max(axis=1), 1e-4)
        factors = (weight_ranges ** (1 - alpha) / activation_ranges**alpha).astype(np.float32)
    outlier_channels = np.sort(np.argsort(-peaks)[:outlier_count])
    factors[outlier_channels] = 0
    scaled_activations = statistics.sample_rows * factors
    scaled_weights = weights * _invert_factors(factors)[:, None]
    # Rounding to a step of s adds noise of variance s^2 / 12, to activations and to weights.
    activation_step = (scaled_activations.max() - scaled_activations.min()) / 255
    weight_steps = np.abs(scaled_weights).max(axis=0) / (63 if recipe.reduce_range else 127)
    activation_noise = activation_step**2 * np.mean((scaled_weights**2).sum(axis=0))
    weight_noise = np.mean(weight_steps**2) * np.mean((scaled_activations**2).sum(axis=1))
    return _Scaling(factors, outlier_channels, float((activation_noise + weight_noise) / 12))


def _invert_factors(factors: Any) -> Any:
    """Return 1 / `factors`, with 0 where a factor is 0."""
    return np.divide(1, factors, out=np.zeros_like(factors), where=factors > 0)


def _rewrite_layers(
    graph: Any,
    input_name: str,
    layers: list[Any],
    scaling: _Scaling,
    initializers: Mapping[str, Any],
) -> list[Any]:
    """Rewrite `x @ W` as `(x * f) @ (W / f) + x[outliers] @ W[outliers]`. Return the new nodes."""
    new_nodes: list[Any] = []

    def add_initializer(name: str, array: Any) -> str:
        graph.initializer.append(onnx.numpy_helper.from_array(np.ascontiguousarray(array), name))
        return name

    def add_node(op_type: str, inputs: list[str], output: str, **attributes: Any) -> str:
        new_nodes.append(
            onnx.helper.make_node(op_type, inputs, [output], f"{output}_{op_type}", **attributes)
        )
        return output

    has_outliers = len(scaling.outlier_channels) > 0
    factors_name = add_initializer(f"{input_name}_factors", scaling.factors)
    scaled_input = add_node("Mul", [input_name, factors_name], f"{input_name}_tamed")
    if has_outliers:
        channels = scaling.outlier_channels.astype(np.int64)
        channels_name = add_initializer(f"{input_name}_channels", channels)
        outlier_input = add_node(
            "Gather", [input_name, channels_name], f"{input_name}_outliers", axis=-1
        )
    for layer in layers:
        weights = onnx.numpy_helper.to_array(initializers[layer.input[1]])
        output_name = layer.output[0]
        scaled_weights = weights * _invert_factors(scaling.factors)[:, None]
        layer.input[0] = scaled_input
        layer.input[1] = add_initializer(f"{output_name}_weights", scaled_weights)
        if has_outliers:
            layer.output[0] = f"{output_name}_bulk"
            outlier_weights = add_initializer(
                f"{output_name}_outlier_weights", weights[scaling.outlier_channels]
            )
            outlier_output = add_node(
                "MatMul", [outlier_input, outlier_weights], f"{output_name}_rest"
            )
            add_node("Add", [layer.output[0], outlier_output], output_name)
    return new_nodes
