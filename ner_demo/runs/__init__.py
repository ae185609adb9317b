"""Running models over datasets, and storing their predictions."""

from ..adapters.settings import LlmOptions, Settings
from .evaluation.evaluator import evaluate
from .evaluation.execution import Execution
from .evaluation.extraction import Extraction, extract
from .evaluation.result import Evaluation
from .evaluation.saved_outputs import Saved, SavedRuns
from .evaluation.scoring_options import Scoring

__all__ = [
    "Evaluation",
    "Execution",
    "Extraction",
    "LlmOptions",
    "Saved",
    "SavedRuns",
    "Scoring",
    "Settings",
    "evaluate",
    "extract",
]
