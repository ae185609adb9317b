"""Masking PII in text that arrives in chunks. See docs/pii.md."""

from .buffered import BufferedPII
from .detector import MaskingError
from .incremental import IncrementalPII
from .placeholders import Placeholders
from .policy import Policy
from .wrappers import amask_stream, arestore_stream, mask_stream, restore_stream

__all__ = [
    "BufferedPII",
    "IncrementalPII",
    "MaskingError",
    "Placeholders",
    "Policy",
    "amask_stream",
    "arestore_stream",
    "mask_stream",
    "restore_stream",
]
