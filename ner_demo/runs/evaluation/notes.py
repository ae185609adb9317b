"""The notes below a result's tables, which describe how each system's records were produced."""

from collections.abc import Iterator

from ...core.candidates import describe_threshold
from ...inference.unused_labels import describe_unused_labels
from ...messages.errors import format_count, format_list
from ...messages.option_names import format_option_names
from ...rendering.display import format_percent
from ..storage.system import ReachableGold, Spending, System, ThresholdUse, Timing, Windowing

_WORD_SOURCE_NOTES = {
    "gold": "It was given the gold's tokens as its words.",
    "own": "It read the raw text, and split it into words itself.",
}
_MIN_REPORTED_LOAD_SECONDS = 0.1


def iter_system_notes(system: System) -> Iterator[str]:
    """Yield all notes on `system`. They can quote documents, paths and servers."""
    yield from system.notes
    if system.first_error:
        yield f"The first failure is {system.first_error}"
    yield from iter_method_notes(system)
    if system.unreachable_labels and not any(system.unused_labels.values()):
        yield format_option_names(
            "`--label-map` connects labels, and `--labels` restricts the task."
        )
    if system.usage:
        yield _describe_usage(system.usage, system.identity.get("producer") == "self-hosted")
    if system.timing:
        yield from _iter_timing_notes(system.timing)


def iter_method_notes(system: System) -> Iterator[str]:
    """Yield the notes that are safe to publish: they quote no document, path or server."""
    if system.words in _WORD_SOURCE_NOTES:
        yield _WORD_SOURCE_NOTES[system.words]
    if system.settings and system.settings.decode == "viterbi":
        yield "Its tags were decoded under the scheme's constraints (Viterbi)."
    if examples := system.identity.get("examples"):
        yield f"It was shown {format_count(len(examples['ids']), 'example')} before each text."
    if system.usage and system.identity.get("align") == "nearest":
        moved_spans = format_count(system.usage.aligned, "misplaced span")
        yield f"Moved {moved_spans} to the nearest place with the same text."
    if system.usage and system.usage.without_schema:
        yield "The server refused json_schema, so the schema was put in the prompt."
    if system.threshold and system.threshold.removed:
        yield _describe_removed_spans(system.threshold)
    if system.reachable_gold and system.reachable_gold.share < 1:
        yield _describe_reachable_gold(system.reachable_gold)
    if system.windows:
        yield _describe_windowing(system.windows)
    if system.fallback_labels:
        pairs = [f"{name} as {label}" for name, label in system.fallback_labels.items()]
        yield f"Scored its {format_list(pairs, len(pairs))}."
    if unused_note := describe_unused_labels(system.unused_labels):
        yield unused_note
    if unreachable := system.unreachable_labels:
        yield f"It can't produce {format_list(unreachable, 40)}, so that gold counts as missed."


def _describe_removed_spans(threshold: ThresholdUse) -> str:
    if threshold.value is None:
        description = "the thresholds of its parts"
    else:
        description = describe_threshold(threshold.value)
    removed_spans = format_count(threshold.removed, "span")
    return f"{removed_spans} scored no more than {description}, and didn't count."


def _describe_reachable_gold(reachable: ReachableGold) -> str:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in reachable.out_of_reach.items())
    return (
        f"Reachable gold: {format_percent(reachable.share)}. It can't express the rest: {reasons}."
    )


def _describe_windowing(windowing: Windowing) -> str:
    documents = format_count(windowing.documents, "document")
    note = f"Read {documents} in {format_count(windowing.windows, 'window')}"
    if windowing.label_groups > 1:
        note += f", with the labels in {windowing.label_groups} groups"
    return f"{note}."


def _iter_timing_notes(timing: Timing) -> Iterator[str]:
    if timing.warmup_errors:
        yield f"Its warm-up failed. {timing.warmup_errors[0]}"
    if (timing.load_seconds or 0) >= _MIN_REPORTED_LOAD_SECONDS:
        yield (
            f"Loading took {timing.load_seconds:.1f} s and warm-up "
            f"{timing.warmup_seconds or 0:.1f} s, which the speeds leave out."
        )
    yield f"Reused {format_count(timing.reused, 'record')} from an earlier run."


def _describe_usage(usage: Spending, is_self_hosted: bool) -> str:
    note = (
        f"{format_count(usage.replies, 'reply')} took {_format_token_count(usage.input_tokens)} "
        f"input and {_format_token_count(usage.output_tokens)} output tokens"
    )
    if is_self_hosted:
        note += "."
    elif usage.cost is None:
        note += ", at an unknown cost."
    else:
        note += f", for ${usage.cost:.4f}."
    if usage.reused:
        note += f" {usage.reused:,} had been paid for before."
    return note


def _format_token_count(count: int | None) -> str:
    return "unreported" if count is None else f"{count:,}"
