"""Training of a student on reviewed, gold or teacher-labelled spans. See docs/training.md."""

from .config import TrainingConfig
from .conversion import Conversion, convert_gold, convert_reviewed
from .seeds import Students, finetune_seeds
from .student import Student, finetune

__all__ = [
    "Conversion",
    "Student",
    "Students",
    "TrainingConfig",
    "convert_gold",
    "convert_reviewed",
    "finetune",
    "finetune_seeds",
]
