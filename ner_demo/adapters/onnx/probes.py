"""Test sentences that are stored in a package, and are run on loading to verify it."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from ...statistics.descriptive import safe_divide
from ..base import RawPredictor

PROBE_SENTENCES = (
    "Angela Merkel met Emmanuel Macron in Paris before the United Nations summit.",
    "Microsoft hired Maria Garcia from the University of Toronto in March 2019.",
    "Patients with cystic fibrosis or breast cancer were given ibuprofen in Nairobi.",
    "Write to John Smith at john.smith@example.org, or call +44 20 7946 0958.",
)
#: Only spans that the original model scored above this are stored. Rounding can change the others.
_STORED_SPAN_THRESHOLD = 0.8
_MIN_RECALL = 0.7
_MIN_CORRELATION = 0.8
_MAX_STORED_LOGITS = 96

#: Returns a model's flattened logits for a text and its labels.
LogitsFunction = Callable[[str, Sequence[str]], list[float]]


class Probe(TypedDict):
    """A test sentence, with the original model's output for it."""

    text: str
    labels: list[str]
    spans: list[dict[str, Any]]
    #: Also checked, because a domain-specific model may find no entity in these sentences.
    logits: list[float]


def create_probes(
    predict_raw: RawPredictor, compute_logits: LogitsFunction, labels: Sequence[str]
) -> list[Probe]:
    """Return a probe for each of `PROBE_SENTENCES`, from the original model's output."""
    probes = []
    for text in PROBE_SENTENCES:
        entities = predict_raw(text, labels).entities
        spans = [span.to_dict() for span in entities if (span.score or 0) > _STORED_SPAN_THRESHOLD]
        logits = [round(logit, 3) for logit in compute_logits(text, labels)[:_MAX_STORED_LOGITS]]
        probes.append(Probe(text=text, labels=list(labels), spans=spans, logits=logits))
    return probes


def find_probe_failure(
    predict_raw: RawPredictor, compute_logits: LogitsFunction, probes: Sequence[Probe]
) -> str | None:
    """Return the reason that a model fails `probes`, or None if it passes."""
    expected_count = 0
    matched_count = 0
    expected_logits: list[float] = []
    actual_logits: list[float] = []
    for probe in probes:
        entities = predict_raw(probe["text"], probe["labels"]).entities
        actual_keys = {
            (span.start, span.end, span.label) for span in entities if (span.score or 0) > 0.5
        }
        expected_keys = [(span["start"], span["end"], span["label"]) for span in probe["spans"]]
        expected_count += len(expected_keys)
        matched_count += sum(key in actual_keys for key in expected_keys)
        expected_logits += probe["logits"]
        actual_logits += compute_logits(probe["text"], probe["labels"])[: len(probe["logits"])]
    if (
        expected_count - matched_count > 1
        and safe_divide(matched_count, expected_count) < _MIN_RECALL
    ):
        return f"it finds {matched_count} of the {expected_count} spans in its built-in sentences"
    try:
        correlation = statistics.correlation(expected_logits, actual_logits)
    except (ValueError, OverflowError):  # The logits are constant or infinite.
        correlation = 0.0
    if not correlation >= _MIN_CORRELATION:  # The negation also catches NaN.
        return f"on its built-in sentences, its logits correlate {correlation:.2f} with PyTorch's"
    return None
