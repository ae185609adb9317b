"""An LLM proposes spans, and a person reviews them. See docs/training.md."""

from .annotation import EXAMPLE, annotate
from .label_studio import export_tasks, import_tasks
from .review import Status, status
from .splits import assign_splits

__all__ = [
    "EXAMPLE",
    "Status",
    "annotate",
    "assign_splits",
    "export_tasks",
    "import_tasks",
    "status",
]
