"""Export to ONNX and INT8, with a parity check against PyTorch. See docs/onnx.md."""

from .checking import check_export
from .config import QuantizationConfig
from .gate import ParityGate
from .parity import Parity

__all__ = ["Parity", "ParityGate", "QuantizationConfig", "check_export"]
