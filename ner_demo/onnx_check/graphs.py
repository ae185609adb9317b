"""Sorting, pruning, validating and saving ONNX graphs."""

from pathlib import Path
from typing import Any

from ..adapters.onnx.package import GRAPH_FILE_NAME, Package, create_damaged_file_error
from ..extras import LazyModule

onnx = LazyModule("onnx", "export")
ir = LazyModule("onnx_ir", "export")
passes = LazyModule("onnx_ir.passes.common", "export")

#: A protobuf holds at most 2 GB, so a larger model's weights go in an external file.
_MAX_INLINE_BYTES = 1_800_000_000


def sort_and_prune(model: Any) -> Any:
    """Return a copy of `model` in topological order, without unused nodes and initializers.

    ONNX Runtime's quantizer ignores the values that a subgraph captures, and so misorders an `If`.
    """
    ir_model = ir.from_proto(model)
    passes.TopologicalSortPass()(ir_model)
    passes.RemoveUnusedNodesPass()(ir_model)
    return ir.to_proto(ir_model)


def save_graph(model: Any, path: Path) -> None:
    """Sort and prune `model`, and write it to `path`."""
    model = sort_and_prune(model)
    weight_bytes = sum(tensor.ByteSize() for tensor in model.graph.initializer)
    is_large = weight_bytes > _MAX_INLINE_BYTES
    onnx.save(model, str(path), save_as_external_data=is_large, location=f"{path.name}.data")


def validate_graph(package: Package) -> None:
    """Raise `InputError` if a weight file is missing or truncated, or ONNX's checker fails."""
    path = package.directory / GRAPH_FILE_NAME
    try:
        model = ir.load(path)
    except Exception as error:
        raise create_damaged_file_error(path, error) from None
    tensors = (
        initializer.const_value
        for graph in model.graphs()
        for initializer in graph.initializers.values()
    )
    for tensor in tensors:
        if isinstance(tensor, ir.ExternalTensor):
            package.require_files([str(tensor.location)])
            weights_path = package.directory / tensor.location
            if weights_path.stat().st_size < (tensor.offset or 0) + (tensor.length or 0):
                raise create_damaged_file_error(weights_path, "it is cut short")
    del model  # Free the memory, since the checker loads another copy.
    try:
        onnx.checker.check_model(str(path))
    except onnx.checker.ValidationError as error:
        raise create_damaged_file_error(path, error) from None
