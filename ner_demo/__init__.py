"""Score any named-entity recognition system exactly, and learn whether a difference is real."""

from typing import TYPE_CHECKING, Any

from .adapters.errors import ExtractionError
from .core.dataset import Dataset, Document
from .core.prediction import Prediction
from .core.spans import Span
from .data import from_tags, load_dataset, load_predictions
from .inference import Model, load_model
from .messages.errors import InputError
from .scoring.comparison import Comparison, compare
from .scoring.result import Score
from .scoring.scorer import Runs, score, score_tags
from .scoring.trainer_metrics import compute_metrics
from .version import __version__

if TYPE_CHECKING:
    from .runs.evaluation.explanation import explain

__all__ = [
    "Comparison",
    "Dataset",
    "Document",
    "ExtractionError",
    "InputError",
    "Model",
    "Prediction",
    "Runs",
    "Score",
    "Span",
    "__version__",
    "compare",
    "compute_metrics",
    "explain",
    "from_tags",
    "load_dataset",
    "load_model",
    "load_predictions",
    "score",
    "score_tags",
]


def __getattr__(name: str) -> Any:
    """Import `explain` lazily: every command imports this package, and few need the analysis."""
    if name != "explain":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .runs.evaluation.explanation import explain

    return explain
