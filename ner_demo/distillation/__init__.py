"""A small, fast model from a teacher and unlabelled text. See docs/training.md."""

from .distilling import Distillation, distill

__all__ = ["Distillation", "distill"]
