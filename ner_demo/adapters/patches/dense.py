"""Patches for PyTorch's linear, dropout and LSTM layers, and for DeBERTa's attention."""

import math
import platform
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..torch_runtime import torch

#: An object, the name of one of its methods, and the function that replaces that method.
Replacement = tuple[Any, str, Callable[..., Any]]
_DROPOUT_POOL_SIZE = 1 << 22
#: oneDNN builds and caches a kernel for each input shape, which a smaller layer never amortizes.
_MIN_ONEDNN_WEIGHT_COUNT = 1 << 14


def patch_linear_layers(model: Any) -> Iterator[Replacement]:
    """Yield replacements that run linear layers on oneDNN, like torch.compile but uncompiled.

    The default implementation repacks the weights on each call, and is slow on AMD processors.
    The computation stays in FP32.
    """
    if (
        platform.machine().lower() not in ("x86_64", "amd64")
        or not torch.backends.mkldnn.is_available()
    ):
        return
    fused_layers = set()
    for layer in model.modules():
        # GELU follows BERT's widest layer, and is cheaper while that output is in the CPU cache.
        activation = type(getattr(layer, "intermediate_act_fn", None)).__name__
        if activation == "GELUActivation" and _is_packable(dense := getattr(layer, "dense", None)):
            fused_layers.add(dense)
            yield layer, "forward", _create_packed_forward(dense, ("gelu", [], "none"))
        elif _is_packable(layer) and layer not in fused_layers:
            yield layer, "forward", _create_packed_forward(layer, ("none", [], ""))


def _is_packable(layer: Any) -> bool:
    return (
        type(layer) is torch.nn.Linear
        and layer.weight.dtype == torch.float32
        and layer.weight.is_cpu
        and layer.weight.numel() >= _MIN_ONEDNN_WEIGHT_COUNT
    )


def _create_packed_forward(
    layer: Any, activation: tuple[str, list[float], str]
) -> Callable[[Any], Any]:
    """Return a oneDNN version of `layer`, fused with `activation` (name, scalars, algorithm)."""
    kernels = torch.ops.mkldnn
    bias = layer.bias
    packed_weight = kernels._reorder_linear_weight(layer.weight.detach(), 512)
    return lambda inputs: kernels._linear_pointwise(inputs, packed_weight, bias, *activation)


def patch_deberta_attention(model: Any) -> Iterator[Replacement]:
    """Yield replacements that precompute the relative position projections of each layer."""
    for module in model.modules():
        if type(module).__name__ == "DebertaV2Encoder" and module.relative_attention:
            for layer in module.layer:
                yield from _project_positions_once(layer.attention.self, module.get_rel_embedding())


def _project_positions_once(attention: Any, embeddings: Any) -> Iterator[Replacement]:
    """Yield a replacement for the position bias of `attention`.

    The library projects 512 relative positions in each layer on each call, and scores each token
    against all of them. The projections are constant, and a sentence uses only the nearest few.
    """
    if set(attention.pos_att_type) != {"c2p", "p2c"} or not attention.share_att_key:
        return
    head_count = attention.num_attention_heads
    head_size = attention.attention_head_size
    max_distance = attention.pos_ebd_size
    for name, projection in (("keys", attention.key_proj), ("queries", attention.query_proj)):
        projected = projection(embeddings[: 2 * max_distance]).detach()
        projected = projected.view(-1, head_count, head_size)
        scaled = projected.permute(1, 2, 0) / math.sqrt(3 * head_size)
        attention.register_buffer(f"position_{name}", scaled.contiguous(), persistent=False)

    def compute_bias(
        queries: Any, keys: Any, relative_positions: Any, _embeddings: Any, _scale: int
    ) -> Any:
        length = queries.size(1)
        distances = relative_positions.reshape(length, length)
        position_indices = (distances + max_distance).clamp(0, 2 * max_distance - 1)
        start = position_indices.min()
        stop = position_indices.max() + 1

        def score_positions(tokens: Any, positions: Any, indices: Any) -> Any:
            scores = tokens.view(-1, head_count, length, head_size) @ positions[:, :, start:stop]
            scores = scores.flatten(0, 1)
            return scores.gather(2, (indices - start).expand(scores.size(0), -1, -1))

        key_scores = score_positions(keys, attention.position_queries, position_indices.t())
        position_to_content = key_scores.transpose(1, 2)
        content_to_position = score_positions(queries, attention.position_keys, position_indices)
        return content_to_position + position_to_content

    yield attention, "disentangled_attention_bias", compute_bias


def pool_dropout(model: Any) -> None:
    """Make each dropout mask a slice, at a random offset, of one precomputed random mask.

    On a CPU, generating dropout's random numbers takes a sixth of a small model's training time.

    Args:
        model: The PyTorch module to patch in place.
    """
    pools_by_rate: dict[float, Any] = {}

    def create_forward(layer: Any) -> Callable[[Any], Any]:
        def apply_dropout(inputs: Any) -> Any:
            size = inputs.numel()
            if not layer.training or 2 * size > _DROPOUT_POOL_SIZE:
                return type(layer).forward(layer, inputs)
            start = int(torch.randint(_DROPOUT_POOL_SIZE - size, ()))
            mask = pools_by_rate[layer.p][start : start + size]
            return inputs * mask.view(inputs.shape).to(inputs.dtype)

        return apply_dropout

    for layer in model.modules():
        if type(layer) is torch.nn.Dropout and 0 < layer.p < 1:
            if layer.p not in pools_by_rate:
                ones = torch.ones(_DROPOUT_POOL_SIZE)
                pools_by_rate[layer.p] = torch.nn.functional.dropout(ones, layer.p)
            layer.forward = create_forward(layer)


def keep_lstm_in_fp32(model: Any) -> None:
    """Disable CPU autocast inside each LSTM.

    Under autocast, oneDNN's LSTM raises an error on a CPU without bfloat16 instructions.

    Args:
        model: The PyTorch module to patch in place.
    """

    def run_in_fp32(lstm: Any, *arguments: Any) -> Any:
        with torch.autocast("cpu", enabled=False):
            return type(lstm).forward(lstm, *arguments)

    for layer in model.modules():
        if isinstance(layer, torch.nn.LSTM):
            layer.forward = partial(run_in_fp32, layer)
