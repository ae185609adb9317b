"""The settings for quantizing a graph to INT8."""

from dataclasses import dataclass

from ..messages.errors import InputError, require_choice

WEIGHT_TYPES = ("signed", "unsigned", "blocks")


@dataclass(frozen=True)
class QuantizationConfig:
    """A quantization recipe. The defaults are safe on any CPU.

    Attributes:
        weights: `signed`, `unsigned`, or `blocks`, which has a separate scale for each 128
            weights and each 128 activations.
        per_channel: Whether each column of weights has a separate scale.
        reduce_range: Whether weights have 7 bits. Without VNNI, signed 8-bit weights saturate a
            16-bit sum, and F1 can fall to 0.
        static: Whether calibration fixes the activation scales. Otherwise each call computes them.
        smoothing: Whether to move part of each channel's range from the activations to the
            weights, in the layers where that reduces the error.
        outliers: The number of channels with the largest activations that stay in FP32, in the
            layers where that reduces the error.
        fuse: Whether to use ONNX Runtime's fused attention and activation kernels.
        embeddings: Whether to quantize the embedding tables too, which reduces the size.
        keep_fp32: The number of layers with the largest quantization error that stay in FP32.

    Raises:
        InputError: If `weights` is unknown, a count is negative, or more than one of `static`,
            `embeddings` and `weights="blocks"` is set.
    """

    weights: str = "signed"
    per_channel: bool = True
    reduce_range: bool = True
    static: bool = False
    smoothing: bool = True
    outliers: int = 16
    fuse: bool = True
    embeddings: bool = False
    keep_fp32: int = 0

    def __post_init__(self) -> None:
        require_choice("kind of weights", self.weights, WEIGHT_TYPES)
        if min(self.outliers, self.keep_fp32) < 0:
            raise InputError("A recipe's outliers and keep_fp32 can't be negative.")
        if sum((self.static, self.embeddings, self.weights == "blocks")) > 1:
            raise InputError("A recipe can have only one of static, embeddings and blocks.")

    @property
    def may_saturate(self) -> bool:
        """Whether the weights are signed 8-bit, which can overflow on a CPU without VNNI."""
        return self.weights == "signed" and not self.reduce_range

    def __str__(self) -> str:
        bit_count = 7 if self.reduce_range and self.weights != "blocks" else 8
        parts = [f"{self.weights} {bit_count}-bit"]
        if not self.per_channel:
            parts.append("per tensor")
        if self.static:
            parts.append("static")
        if self.smoothing:
            parts.append("smoothed")
        if self.outliers:
            parts.append(f"{self.outliers} outliers")
        if not self.fuse:
            parts.append("unfused")
        if self.embeddings:
            parts.append("embeddings")
        if self.keep_fp32:
            parts.append(f"{self.keep_fp32} in FP32")
        return ", ".join(parts)
