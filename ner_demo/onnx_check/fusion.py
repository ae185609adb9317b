"""Fusion of attention and activation subgraphs into ONNX Runtime's kernels."""

from pathlib import Path
from typing import Any

from ..extras import LazyModule
from . import graphs

helper = LazyModule("onnx.helper", "export")
optimizer = LazyModule("onnxruntime.transformers.optimizer", "export")


def load_fused_model(path: Path, config: dict[str, Any]) -> Any:
    """Load the graph at `path` and fuse it. Unknown patterns, such as DeBERTa's attention, stay."""
    encoder_config = config.get("encoder_config") or config
    head_count = encoder_config.get("num_attention_heads") or encoder_config.get("n_heads") or 0
    hidden_size = encoder_config.get("hidden_size") or encoder_config.get("dim") or 0
    model = optimizer.optimize_model(str(path), "bert", head_count, hidden_size, opt_level=0).model
    if all(opset.domain != "com.microsoft" for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    # Attention fusion needs SkipLayerNormalization fusion, which is slow on a CPU, so undo that.
    nodes = []
    for node in model.graph.node:
        nodes += _expand_skip_layer_norm(node)
    node_copies = [type(node).FromString(node.SerializeToString()) for node in nodes]
    del model.graph.node[:]
    model.graph.node.extend(node_copies)
    return graphs.sort_and_prune(model)


def _expand_skip_layer_norm(node: Any) -> list[Any]:
    """Return Add and LayerNormalization nodes for a SkipLayerNormalization, or else `[node]`."""
    if node.op_type != "SkipLayerNormalization" or any(node.output[1:]):
        return [node]
    current_tensor, residual, scale, shift, *bias = node.input
    add_nodes = []
    for index, addend in enumerate([*bias, residual]):
        sum_tensor = f"{node.name}_{index}"
        add_nodes.append(helper.make_node("Add", [current_tensor, addend], [sum_tensor]))
        current_tensor = sum_tensor
    attributes = {
        attribute.name: attribute.f for attribute in node.attribute if attribute.name == "epsilon"
    }
    norm_node = helper.make_node(
        "LayerNormalization", [current_tensor, scale, shift], node.output[:1], **attributes
    )
    return [*add_nodes, norm_node]
