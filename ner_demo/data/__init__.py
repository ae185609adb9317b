"""Read files in every common NER format as a `Dataset`, or as one system's predictions."""

from .loading import SAMPLE, from_tags, load_dataset, load_predictions

__all__ = ["SAMPLE", "from_tags", "load_dataset", "load_predictions"]
