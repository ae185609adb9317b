"""The record of one system's output for one text."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..messages.option_names import format_option_names
from ..rendering.display import highlight_spans
from .spans import Span

STATUSES = ("ok", "error", "skipped")


class Prediction(NamedTuple):
    """A system's output for one text, from `Model.pipe` or `load_predictions`.

    Attributes:
        entities: The predicted spans. Spans that were read from a file keep the file's
            representation, and are validated when they are scored.
        status: `ok`, `error` or `skipped`.
        error: The error message, if the text wasn't processed.
        document_id: The identifier of the document, if it has one.
        text: The text that the system received, if it is known.
        repetition: The index of the pass over the dataset, from 0.
        candidates: The spans whose score didn't exceed the threshold.
        rejected: The spans that failed validation, as the model returned them, each with a
            `reason`.
        usage: What the provider reported, such as token counts, the cost and the response ID.
        windows: How the text and the labels were split, if they exceeded the model's limit.
        seconds: This text's share of the time that its batch took.
        key: A hash of the text and of all settings that affect the output. It is set only if the
            prediction was made for a store.
        reused: Whether the prediction was reused from an earlier run.
        meta: The `meta` of the document.
        unused_labels: The number of spans dropped for each model label that matches no requested
            label.
    """

    entities: Sequence[Span] = ()
    status: str = "ok"
    error: str | None = None
    document_id: str | None = None
    text: str | None = None
    repetition: int = 0
    candidates: Sequence[Span] = ()
    rejected: Sequence[Mapping[str, Any]] = ()
    usage: Mapping[str, Any] | None = None
    windows: Mapping[str, Any] | None = None
    seconds: float | None = None
    key: str | None = None
    reused: bool = False
    meta: Mapping[str, Any] | None = None
    unused_labels: Mapping[str, int] | None = None

    @property
    def calls(self) -> Sequence[Mapping[str, Any]]:
        """The usage of each request to a provider. A text split into windows has several."""
        return self.usage.get("calls", [self.usage]) if self.usage else ()

    def _repr_html_(self) -> str | None:
        """Return the highlighted text, or None, for which a notebook falls back on `repr`."""
        has_valid_spans = self.status == "ok" and all(type(span) is Span for span in self.entities)
        return highlight_spans(self.text, self.entities) if self.text and has_valid_spans else None

    @classmethod
    def failure(cls, error: str, **fields: Any) -> "Prediction":
        """Create the prediction for a text on which the system failed.

        Args:
            error: The error message.
            **fields: The values of other attributes, such as `usage`.

        Returns:
            A prediction whose `status` is `error`.
        """
        return cls(status="error", error=format_option_names(error), **fields)

    @classmethod
    def from_dict(cls, line: Mapping[str, Any]) -> "Prediction":
        """Create a prediction from a stored record, without validating it.

        Args:
            line: The record, as `to_dict` returns it. Unknown keys are ignored.

        Returns:
            A prediction with the default value for each attribute that `line` omits.
        """
        return cls._make(map(line.get, cls._fields, cls._field_defaults.values()))

    def to_dict(self) -> dict[str, Any]:
        """Convert the prediction to the record that is stored.

        Returns:
            A dict with `document_id`, `repetition`, `status` and `entities`, and with each other
            attribute that isn't empty, except for `text`, `reused` and `meta`.
        """
        record: dict[str, Any] = {
            "document_id": self.document_id,
            "repetition": self.repetition,
            "status": self.status,
            "entities": _serialize_spans(self.entities),
        }
        if self.candidates:
            record["candidates"] = _serialize_spans(self.candidates)
        for name in ("rejected", "unused_labels", "error", "usage", "windows", "seconds", "key"):
            if value := getattr(self, name):
                record[name] = value
        return record


def count_unused_labels(predictions: Iterable[Prediction]) -> Counter[str]:
    """Return the sum of `unused_labels` over `predictions`."""
    span_counts: Counter[str] = Counter()
    for prediction in predictions:
        # A record from an edited file can hold any value here.
        if prediction.unused_labels and isinstance(prediction.unused_labels, Mapping):
            for label, count in prediction.unused_labels.items():
                span_counts[label] += count if isinstance(count, int) else 0
    return span_counts


def _serialize_spans(spans: Sequence[Any] | None) -> list[Any]:
    return [span.to_dict() if type(span) is Span else span for span in spans or ()]
