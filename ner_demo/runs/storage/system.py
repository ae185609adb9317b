"""The description of one system in a run: its identity, settings, timing and usage.

The field names of these dataclasses are keys in logs and result files.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ...adapters.settings import AnswerSettings
from ...core.candidates import Threshold, parse_span_score
from ...core.prediction import Prediction, count_unused_labels
from ...inference.unused_labels import merge_unused_labels
from ...io.schema import parse_typed


@dataclass(frozen=True)
class Timing:
    """The execution options and the speed of a model's run."""

    batch_size: int | str | None = None
    repeats: int = 1
    warmups: int = 0
    #: The number of records from an earlier run.
    reused: int = 0
    load_error: str | None = None
    load_seconds: float | None = None
    warmup_seconds: float | None = None
    warmup_errors: Sequence[str] = ()
    #: The model's time on the documents, without loading and warm-up.
    seconds: float | None = None
    documents_per_second: float | None = None
    p50_ms: float | None = None
    p95_ms: float | None = None


@dataclass(frozen=True)
class Spending:
    """Totals over an LLM's replies. A total is None if any of its terms is unknown."""

    replies: int
    #: The number of replies that had been paid for before.
    reused: int
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    #: The number of spans that `--align nearest` moved.
    aligned: int = 0
    #: The number of replies whose prompt held the schema, because the server couldn't enforce it.
    without_schema: int = 0

    @classmethod
    def from_records(cls, records: Sequence[Prediction]) -> "Spending | None":
        """Return the totals over `records`, or None if they hold no LLM reply."""
        answered_records = [
            record for record in records if record.usage and "input_tokens" in record.usage
        ]
        usages = [record.usage for record in answered_records if record.usage]
        replies = [call for record in answered_records for call in record.calls]
        if not replies:
            return None

        def sum_usage(key: str) -> Any:
            values = [usage[key] for usage in usages]
            return None if None in values else sum(values)

        formats = (reply.get("request", {}).get("response_format", {}) for reply in replies)
        return cls(
            replies=len(replies),
            reused=sum(bool(reply.get("reused")) for reply in replies),
            input_tokens=sum_usage("input_tokens"),
            output_tokens=sum_usage("output_tokens"),
            cost=sum_usage("cost"),
            aligned=sum(reply.get("aligned", 0) for reply in replies),
            without_schema=sum("json_schema" not in response_format for response_format in formats),
        )


@dataclass(frozen=True)
class Windowing:
    """The numbers of split documents and of their windows, and the most label groups in one."""

    documents: int
    windows: int
    label_groups: int

    @classmethod
    def from_records(cls, records: Sequence[Prediction]) -> "Windowing | None":
        """Return the counts for the first repetition, or None if no document was split."""
        layouts = [record.windows for record in records if record.windows and not record.repetition]
        if not layouts:
            return None
        return cls(
            documents=len(layouts),
            windows=sum(len(layout["bounds"]) for layout in layouts),
            label_groups=max(len(layout.get("label_groups", [None])) for layout in layouts),
        )


@dataclass(frozen=True)
class ReachableGold:
    """The share of the gold spans that a model can express, which bounds its recall."""

    share: float
    #: The number of gold spans with a requested label.
    gold: int
    #: The number of unreachable spans, by reason.
    out_of_reach: Mapping[str, int]


@dataclass(frozen=True)
class ThresholdUse:
    """The threshold that was applied, and the number of spans that it removed."""

    #: None for a union, whose members have separate thresholds.
    value: Threshold | None
    removed: int


@dataclass(frozen=True)
class System:
    """The description of a system.

    A prediction file has only `name`, `identity`, `repairs` and `notes`.
    """

    name: str
    adapter: str | None = None
    identity: Mapping[str, Any] = field(default_factory=dict)
    settings: AnswerSettings | None = None
    #: `Model.compute_run_key`.
    key: str | None = None
    #: For a word-based model: `gold` if it read the gold tokens, `own` if it split the text.
    words: str | None = None
    label_map: Mapping[str, str] = field(default_factory=dict)
    asked_for: Sequence[str] = ()
    unreachable_labels: Sequence[str] = ()
    #: Its labels that match no requested label, each with its number of dropped spans. The count
    #: is None if the model didn't search for the label.
    unused_labels: Mapping[str, int | None] = field(default_factory=dict)
    #: Its labels that were scored as a broader or narrower one, as `GPE` as `LOC`.
    fallback_labels: Mapping[str, str] = field(default_factory=dict)
    reachable_gold: ReachableGold | None = None
    #: A threshold that was applied to its saved records afterwards.
    frozen_threshold: Threshold | None = None
    threshold: ThresholdUse | None = None
    timing: Timing | None = None
    usage: Spending | None = None
    windows: Windowing | None = None
    #: Under Ray, the number of workers and what they ran on.
    placement: Mapping[str, Any] | None = None
    repairs: int = 0
    first_error: str | None = None
    notes: Sequence[str] = ()
    #: If it is a group of runs, their names. Each is a repetition of its records.
    runs: Sequence[str] = ()

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "System":
        """Validate and convert `stored`, in which an empty object means an absent field.

        Raises:
            SchemaError: A field is missing or has the wrong type.
        """
        return parse_typed(cls, {name: value for name, value in stored.items() if value != {}})

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return asdict(self)

    @property
    def load_error(self) -> str | None:
        """The error message if the model failed to load, or None."""
        return self.timing.load_error if self.timing else None

    def with_note(self, note: str) -> "System":
        """Return a copy with `note` appended to `notes`."""
        return replace(self, notes=[*self.notes, note])

    def with_outcome(self, records: Sequence[Prediction]) -> "System":
        """Return a copy with `first_error`, `unused_labels` and `threshold` set from `records`."""
        errors = (
            f"document {record.document_id}: {record.error}" for record in records if record.error
        )
        threshold = self.frozen_threshold
        if threshold is None and self.settings:
            threshold = self.settings.threshold
        first_repetition = [record for record in records if not record.repetition]
        removed_count = sum(len(record.candidates) for record in first_repetition)
        spans = (span for record in first_repetition for span in record.entities or ())
        is_threshold_applied = removed_count > 0 or (
            threshold is not None and any(parse_span_score(span) is not None for span in spans)
        )
        unused_counts = count_unused_labels(first_repetition)
        return replace(
            self,
            first_error=next(errors, None),
            unused_labels=merge_unused_labels(self.unused_labels, unused_counts),
            threshold=ThresholdUse(threshold, removed_count) if is_threshold_applied else None,
        )
