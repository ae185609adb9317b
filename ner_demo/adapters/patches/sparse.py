"""Patches for OpenAI's Privacy Filter, a mixture of experts with banded attention.

The library computes a text's full attention matrix, and selects the tokens of one expert at a time.
Here a batch is packed into one sequence without padding, attention is computed only within its
band, and the subwords are sorted by expert once.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from ..cpu import has_avx512_vnni
from ..torch_runtime import torch
from .dense import Replacement

#: The numbers of subwords that attention and the experts process at a time, to bound memory use.
_QUERY_BLOCK_SIZE = 128
_EXPERT_BLOCK_SIZE = 2_048
_EXPERT_MATRIX_NAMES = ("gate_up_proj", "down_proj")

#: An (expert index, row count) pair for each expert that has rows, in order.
_ExpertCounts = list[tuple[int, int]]
#: Multiplies each row by its expert's matrix. The arguments are the rows sorted by expert, the
#: expert index of each row, and the row counts.
_ExpertMatmul = Callable[[Any, Any, _ExpertCounts], Any]


def keep_experts_as_stored(model: Any) -> None:
    """Convert all parameters to FP32, except the experts and the embeddings.

    Those are 98% of the weights. They are upcast when used, which gives the same results in half
    the memory.

    Args:
        model: The Privacy Filter model to modify in place.
    """
    for name, parameter in model.named_parameters():
        if not name.endswith((*_EXPERT_MATRIX_NAMES, "embed_tokens.weight")):
            parameter.data = parameter.data.float()
    # The other weights may be converted to half precision later, so the hook follows their dtype.
    model.get_input_embeddings().register_forward_hook(
        lambda _module, _inputs, embeddings: embeddings.to(model.model.norm.weight.dtype)
    )


def patch_sparse_layers(model: Any) -> Iterator[Replacement]:
    """Yield replacements for the forward pass of a Privacy Filter `model` and of its experts."""
    if type(backbone := getattr(model, "model", None)).__name__ != "OpenAIPrivacyFilterModel":
        return
    assert backbone is not None

    def run_packed(input_ids: Any, attention_mask: Any, **_: Any) -> Any:
        text_indices, positions = attention_mask.nonzero(as_tuple=True)
        hidden = backbone.embed_tokens(input_ids[text_indices, positions])
        rotation = backbone.rotary_emb(hidden.float(), positions[None])
        blocks = list(_iterate_attention_blocks(text_indices, backbone.config.sliding_window))
        for layer in backbone.layers:
            hidden += _compute_attention(
                layer.self_attn, layer.input_layernorm(hidden), rotation, blocks
            )
            for hidden_block in hidden.split(_EXPERT_BLOCK_SIZE):  # Each is a view of `hidden`.
                hidden_block += layer.mlp(layer.post_attention_layernorm(hidden_block)[None])[0][0]
        padded = hidden.new_zeros(*input_ids.shape, hidden.size(1))
        padded[text_indices, positions] = backbone.norm(hidden)
        return SimpleNamespace(last_hidden_state=padded, hidden_states=None, attentions=None)

    yield backbone, "forward", run_packed
    for layer in backbone.layers:
        experts = layer.mlp.experts
        matmuls = (_create_upcast_matmul(getattr(experts, name)) for name in _EXPERT_MATRIX_NAMES)
        yield experts, "forward", partial(_run_experts, experts, *matmuls)


def quantize_experts(model: Any, read_weight: Callable[[str], Any]) -> None:
    """Quantize each expert to INT8, with one scale per output channel.

    Activations get one scale per subword, so a prediction doesn't depend on its batch.

    Args:
        model: The Privacy Filter model to modify in place.
        read_weight: Reads one weight by name. The model's parameters share one memory mapping of
            the file, which would keep every page that was read resident, so it is released first.
    """
    experts_by_name = {
        name: module for name, module in model.named_modules() if name.endswith(".experts")
    }
    for experts in experts_by_name.values():
        del experts.gate_up_proj, experts.down_proj
        vars(experts).pop("forward", None)
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
    # If oneDNN is limited to AVX2, it adds pairs of products in 16 bits, which needs 7-bit weights.
    worst_case = torch.full((32, 64), 127, dtype=torch.int8)
    has_exact_sums = (torch._int_mm(worst_case, worst_case.t()) == 64 * 127**2).all()
    max_weight = 127 if has_exact_sums else 63
    for prefix, experts in experts_by_name.items():
        matmuls = [
            _create_int8_matmul(read_weight(f"{prefix}.{name}"), max_weight)
            for name in _EXPERT_MATRIX_NAMES
        ]
        experts.forward = partial(_run_experts, experts, *matmuls)


def _iterate_attention_blocks(text_indices: Any, window: int) -> Iterator[tuple[slice, slice, Any]]:
    """Yield the query slice, the key slice and the attention mask of each block of queries.

    The first column of the mask is for the attention sink.
    """
    subword_count = len(text_indices)
    positions = torch.arange(subword_count, device=text_indices.device)
    # For each subword, the bounds of its text in the packed sequence.
    text_starts = torch.searchsorted(text_indices, text_indices, right=False).tolist()
    text_stops = torch.searchsorted(text_indices, text_indices, right=True).tolist()
    for start in range(0, subword_count, _QUERY_BLOCK_SIZE):
        stop = min(start + _QUERY_BLOCK_SIZE, subword_count)
        query_slice = slice(start, stop)
        key_slice = slice(
            max(text_starts[start], start - window), min(text_stops[stop - 1], stop + window)
        )
        is_in_window = (positions[query_slice, None] - positions[key_slice]).abs() <= window
        mask = is_in_window & (text_indices[query_slice, None] == text_indices[key_slice])
        yield query_slice, key_slice, torch.nn.functional.pad(mask, (1, 0), value=True)


def _compute_attention(attention: Any, hidden: Any, rotation: Any, blocks: list[Any]) -> Any:
    """Return the output of the `attention` layer. It is computed in FP32, the sinks' dtype."""
    pad = torch.nn.functional.pad
    head_size = attention.head_dim
    queries, keys, values = (
        projection(hidden).float().view(1, len(hidden), -1, head_size).transpose(1, 2)
        for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    rotate = import_module(type(attention).__module__).apply_rotary_pos_emb
    queries, keys = (tensor * attention.scaling for tensor in rotate(queries, keys, *rotation))
    # A sink is one extra logit per head. The queries carry it in an extra dimension, which is 1 in
    # an extra key and 0 in all other keys.
    queries, keys, values = (pad(tensor, (0, 1)) for tensor in (queries, keys, values))
    queries[..., -1] = attention.sinks[:, None]
    block_outputs = []
    for query_slice, key_slice, mask in blocks:
        block_keys = pad(keys[:, :, key_slice], (0, 0, 1, 0))
        block_values = pad(values[:, :, key_slice], (0, 0, 1, 0))
        block_keys[:, :, 0, -1] = 1
        block_output = torch.nn.functional.scaled_dot_product_attention(
            queries[:, :, query_slice], block_keys, block_values, mask, scale=1.0, enable_gqa=True
        )
        block_outputs.append(block_output)
    context = torch.cat(block_outputs, dim=2)[0, :, :, :-1].transpose(0, 1).flatten(1)
    return attention.o_proj(context.to(hidden.dtype))


def _run_experts(
    experts: Any,
    multiply_gate_up: _ExpertMatmul,
    multiply_down: _ExpertMatmul,
    hidden: Any,
    router_indices: Any,
    routing_weights: Any,
) -> Any:
    expert_indices, order = router_indices.flatten().sort()
    subword_indices = order // router_indices.size(1)
    active_experts, row_counts = expert_indices.unique_consecutive(return_counts=True)
    expert_counts = list(zip(active_experts.tolist(), row_counts.tolist(), strict=True))
    inputs = hidden[subword_indices].float()  # As in the library, experts always compute in FP32.
    intermediate = multiply_gate_up(inputs, expert_indices, expert_counts)
    intermediate.add_(experts.gate_up_proj_bias[expert_indices])
    outputs = multiply_down(experts._apply_gate(intermediate), expert_indices, expert_counts)
    outputs.add_(experts.down_proj_bias[expert_indices])
    outputs.mul_(routing_weights.flatten()[order, None])
    return outputs.new_zeros(hidden.shape).index_add_(0, subword_indices, outputs).to(hidden.dtype)


def _create_upcast_matmul(matrices: Any) -> _ExpertMatmul:
    """Return a matmul that upcasts one of `matrices` at a time to the dtype of the rows."""

    def multiply_upcast(rows: Any, _expert_indices: Any, expert_counts: _ExpertCounts) -> Any:
        upcast_buffer = rows.new_empty(matrices.shape[1:])
        result = rows.new_empty(len(rows), matrices.size(2))
        for expert, expert_rows, expert_result in _split_by_expert(expert_counts, rows, result):
            torch.mm(expert_rows, upcast_buffer.copy_(matrices[expert]), out=expert_result)
        return result

    return multiply_upcast


def _create_int8_matmul(matrices: Any, max_weight: int) -> _ExpertMatmul:
    """Return a matmul with `matrices` quantized to integers of at most `max_weight`.

    Without a fast INT8 kernel, the same integers are multiplied in FP32.
    """
    has_int8_kernel = has_avx512_vnni() and torch.backends.mkldnn.enabled
    expert_count, input_size, output_size = matrices.shape
    scales = torch.empty(expert_count, output_size)
    quantized = torch.empty(expert_count, input_size, output_size, dtype=torch.int8)
    if has_int8_kernel:  # The kernel is fastest on a column-major matrix.
        quantized = quantized.view(expert_count, output_size, input_size).transpose(1, 2)
    for scale, matrix, quantized_matrix in zip(scales, matrices, quantized, strict=True):
        fp32_matrix = matrix.float()
        scale.copy_(fp32_matrix.abs().amax(dim=0).clamp_(min=1e-20) / max_weight)
        quantized_matrix.copy_((fp32_matrix / scale).round_())
    expert_matrices = quantized.unbind()

    def multiply_int8(rows: Any, _expert_indices: Any, expert_counts: _ExpertCounts) -> Any:
        result = torch.empty(len(rows), scales.size(1), dtype=torch.int32)
        groups = _split_by_expert(expert_counts, rows.to(torch.int8), result)
        for expert, expert_rows, expert_result in groups:
            torch._int_mm(expert_rows, expert_matrices[expert], out=expert_result)
        return result

    multiply_integers = multiply_int8 if has_int8_kernel else _create_upcast_matmul(quantized)

    def multiply_quantized(rows: Any, expert_indices: Any, expert_counts: _ExpertCounts) -> Any:
        row_scales = rows.abs().amax(dim=1, keepdim=True).clamp_(min=1e-20) / 127
        product = multiply_integers((rows / row_scales).round_(), expert_indices, expert_counts)
        return scales[expert_indices].mul_(row_scales).mul_(product)

    return multiply_quantized


def _split_by_expert(expert_counts: _ExpertCounts, rows: Any, result: Any) -> Iterator[Any]:
    """Return an iterator of (expert index, view of `rows`, view of `result`)."""
    experts, counts = zip(*expert_counts, strict=True)
    return zip(experts, rows.split(counts), result.split(counts), strict=True)
