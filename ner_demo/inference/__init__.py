"""Running a model: `Model.pipe`, with its labels, batches, windows, keys and Ray."""

from .loading import load_model, open_model
from .model import Model
from .store import Store

__all__ = ["Model", "Store", "load_model", "open_model"]
