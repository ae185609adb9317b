"""`A+B`: every span that any of several models finds."""

from collections.abc import Iterable, Sequence

from ..adapters.base import Adapter, Backend
from ..adapters.settings import Settings
from ..core.dataset import Document
from ..core.labels import derive_prompt_name
from ..core.prediction import Prediction, count_unused_labels
from ..core.spans import Span, SpanKey
from ..messages.errors import InputError
from ..text.passage import Passage
from .labels import LabelRequest
from .model import Model


class Union(Adapter):
    """An adapter that runs several models, and merges their spans."""

    batch_budget = 1 << 16  # Large, because each part splits the batch again by its own budget.

    def __init__(self, parts: Sequence[Model]) -> None:
        self.parts = parts
        adapters = [part.adapter for part in parts]
        for adapter in adapters:
            if adapter.billing.is_paid:  # A union doesn't track the spending of its parts.
                model_name = adapter.identity["model"]
                raise InputError(f"{model_name} is paid for, so it can't be part of a union.")
        backends = [adapter.backend for adapter in adapters]
        self.backend = Backend(
            "+".join(backend.name for backend in backends),
            sum(backend.version for backend in backends),  # It rises whenever one of them does.
            tuple(library for backend in backends for library in backend.libraries),
        )
        self.identity = {
            "union": [adapter.identity for adapter in adapters],
            "thresholds": [adapter.default_threshold for adapter in adapters],
            "dtypes": [adapter.dtype for adapter in adapters],
            "decoders": [adapter.decode for adapter in adapters],
        }
        self.has_complete_identity = all(adapter.has_complete_identity for adapter in adapters)
        self.reads_words = any(adapter.reads_words for adapter in adapters)
        self.is_batch_dependent = any(adapter.is_batch_dependent for adapter in adapters)
        if all(part.labels is not None for part in parts):
            names = (derive_prompt_name(label) for part in parts for label in part.labels or ())
            self.labels = list(dict.fromkeys(names))

    def load(self) -> None:
        for part in self.parts:
            part.load()

    def with_settings(self, settings: Settings) -> "Union":
        changes = {name: getattr(settings, name) for name in ("threshold", "windows", "words")}
        return Union([part.with_settings(**changes) for part in self.parts])

    def without_examples_in(self, texts: Iterable[str]) -> "Union":
        documents = [Document("", text) for text in texts]
        return Union([part.exclude_examples(documents) for part in self.parts])

    def find_segment_starts(self, text: str) -> list[int] | None:
        return next(
            filter(None, (part.adapter.find_segment_starts(text) for part in self.parts)), None
        )

    def with_overlaps(self) -> "Union":
        return Union([part.with_overlaps() for part in self.parts])

    def predict(self, passages: Sequence[Passage], labels: Sequence[str]) -> list[Prediction]:
        others = {label: label for label in self.labels or () if label not in labels}
        request = LabelRequest({label: label for label in labels}, unrequested_prompts=others)
        capable_parts = [
            part for part in self.parts if len(request.find_unreachable(part.labels)) < len(labels)
        ]
        part_predictions = [list(part.pipe(passages, request)) for part in capable_parts]
        return list(map(_merge_predictions, zip(*part_predictions, strict=True)))


def _merge_predictions(predictions: Sequence[Prediction]) -> Prediction:
    if error := next((prediction.error for prediction in predictions if prediction.error), None):
        return Prediction.failure(error)
    # Each part has applied its own threshold, so what one rejects stays a candidate.
    spans = _deduplicate_spans([span for prediction in predictions for span in prediction.entities])
    candidates = _deduplicate_spans(
        [span for prediction in predictions for span in prediction.candidates]
    )
    return Prediction(
        list(spans.values()),
        candidates=[span for key, span in candidates.items() if key not in spans],
        rejected=[span for prediction in predictions for span in prediction.rejected],
        windows=next(
            (prediction.windows for prediction in predictions if prediction.windows), None
        ),
        unused_labels=dict(count_unused_labels(predictions)) or None,
    )


def _deduplicate_spans(spans: list[Span]) -> dict[SpanKey, Span]:
    """Keep the highest score of each span. A span without a score ranks highest."""
    ordered = sorted(spans, key=lambda span: 2 if span.score is None else span.score)
    return {(span.start, span.end, span.label): span for span in ordered}
