"""Score spans or tags against their gold."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from os import PathLike
from typing import Any

from ..core.dataset import Dataset, Document
from ..core.memory import PackedKeys, pause_garbage_collector
from ..core.signature import require_comparable
from ..core.span_conversion import describe_unknown_shape, get_field, is_unlabeled_span
from ..core.spans import Span
from ..messages.errors import InputError, format_list, quote_value
from ..text import tags
from ..text.offset_units import detect_offset_mismatch
from .counts import Counts
from .records import Predictions, Repetition, align_predictions
from .result import Score
from .task import Gold, Task

#: A `Dataset`, or documents as objects or as plain dicts.
Documents = Iterable[Document | Mapping[str, Any]]
#: Records, one sequence of spans for each document, or a mapping from ID to spans.
PredictionsInput = Iterable[Any] | Mapping[str, Sequence[Any]]

#: With fewer spans than these, shifted offsets or unknown labels may be a deliberate example.
_MIN_SHIFTED_SPANS = 3
_MIN_UNKNOWN_LABEL_SPANS = 10


class Runs(list[Any]):
    """A list of the runs of one system, such as its training seeds or an LLM's repetitions.

    Each element is one run's predictions, in any form that `score` takes, or its `Score`. The
    system's metrics are means over the runs. Its intervals and tests include the variation between
    the runs, so they describe the method and not a single run.
    """


@pause_garbage_collector()
def score(
    gold: Documents,
    predictions: PredictionsInput,
    labels: Iterable[str] | None = None,
    *,
    invalid_spans: str = "withhold",
) -> Score:
    """Score one system's spans against the gold.

    Args:
        gold: A `Dataset`, or documents with `document_id`, `text` and `entities`.
        predictions: Records with `document_id`, `entities` and optionally `status`; or a mapping
            from ID to spans; or one list of spans for each document, as `model.extract` returns
            them; or `Runs` of any of these. A span is a dict, a `(start, end, label)` tuple, or
            what spaCy, the transformers pipeline, GLiNER, Flair, Stanza, SpanMarker or Presidio
            returns.
        labels: The labels to score, which may restrict or extend the dataset's. By default, all of
            the dataset's.
        invalid_spans: An invalid span is always a false positive. With `withhold` it also lowers
            coverage, and with `fp` it doesn't.

    Returns:
        The system's metrics and intervals under every matching scheme.

    Raises:
        InputError: If the gold is empty or invalid, a record is malformed or matches no gold
            document, or the spans have an unknown shape, only unknown labels or shifted offsets.
    """
    return score_user_predictions(
        Task.from_gold(gold, labels, invalid_spans), predictions, get_gold_repairs(gold)
    )


def score_user_predictions(task: Task, predictions: Any, repairs: dict[str, int]) -> Score:
    """Score a caller's `predictions`, and raise `InputError` if they were evidently misread."""
    if isinstance(predictions, Score):
        require_comparable({"the gold": task.signature, "this score": predictions.signature})
        return predictions
    if isinstance(predictions, Runs):
        if not predictions or isinstance(predictions[0], str | PathLike):
            raise InputError(
                "Give each run's predictions, as in Runs([load_predictions(path, gold), ...])."
            )
        return Score.from_runs([score_user_predictions(task, run, repairs) for run in predictions])
    if isinstance(predictions, Predictions):  # Its reader has checked it.
        repetitions = align_predictions(task, predictions, predictions.locate)
        return score_repetitions(task, repetitions, repairs | {"predicted": predictions.repairs})
    repetitions = align_predictions(task, predictions)
    result = score_repetitions(task, repetitions, repairs)
    _require_known_shapes(result.counts)
    _require_any_known_label(result)
    spans = repetitions[0].entities
    if not result.counts.invalid_spans and _have_mention_text(spans):
        return result  # Each span was compared with its text, so none can be shifted.
    if shift := detect_offset_mismatch(task.gold.texts, spans, min_span_count=_MIN_SHIFTED_SPANS):
        raise InputError(
            f"In document {quote_value(task.gold.ids[shift.document_index])}, {shift.message} "
            "Convert them, so that text[start:end] is the mention."
        )
    return result


def score_stored_records(task: Task, records: Any, are_runs: bool = False) -> Score:
    """Score a run's stored `records`, without the input checks of `score_user_predictions`."""
    return score_repetitions(task, align_predictions(task, records), {}, are_runs)


def _have_mention_text(spans_by_document: Iterable[Iterable[Any]]) -> bool:
    """Return whether the first spans have a `text`. One system writes all its spans alike."""
    first_spans = islice(chain.from_iterable(spans_by_document), 100)
    return all(isinstance(span, Span | dict) and get_field(span, "text") for span in first_spans)


def _require_known_shapes(counts: Counts) -> None:
    """Raise for a prediction in an unknown shape.

    One span without a label is only invalid. If all spans lack one, the label must be under another
    field name.
    """
    are_all_unrecognized = len(counts.unrecognized_spans) == counts.total[1]
    for index, span in counts.unrecognized_spans:
        if are_all_unrecognized or not is_unlabeled_span(span):
            document_id = counts.task.gold.ids[index]
            raise InputError(
                f"In document {quote_value(document_id)}, {describe_unknown_shape(span)}"
            )


def _require_any_known_label(result: Score) -> None:
    unknown_labels = result.unknown_labels
    predicted_count = result.counts.total[1]
    are_all_unknown = sum(unknown_labels.values()) == predicted_count
    if are_all_unknown and predicted_count >= _MIN_UNKNOWN_LABEL_SPANS and result.task.support:
        raise InputError(
            "No span has one of the gold's labels, so F1 would be 0. The spans have: "
            f"{format_list(unknown_labels)}. The gold has: {format_list(result.task.prompts)}. "
            "Rename them."
        )


@pause_garbage_collector()
def score_repetitions(
    task: Task, repetitions: list[Repetition], repairs: dict[str, int], are_runs: bool = False
) -> Score:
    """Score `repetitions`, whose records are already in the gold's order."""
    return Score([Counts.from_records(task, records) for records in repetitions], repairs, are_runs)


def get_gold_repairs(gold: object) -> dict[str, int]:
    """Return the gold's entry of `Score.repairs`, or {} if `gold` wasn't read from tags."""
    return {"gold": gold.tagging.repairs} if isinstance(gold, Dataset) and gold.tagging else {}


@pause_garbage_collector()
def score_tags(
    gold_tags: Iterable[Sequence[str]],
    predicted_tags: Iterable[Sequence[str]],
    labels: Iterable[str] | None = None,
    *,
    repair: str = "conlleval",
    outside_tag: str | None = None,
) -> Score:
    """Score one system's tags against the gold tags, in any common tagging scheme.

    Args:
        gold_tags: One list of tags for each sentence.
        predicted_tags: One list of tags for each gold sentence, with one tag for each gold token.
        labels: The labels to score, without a prefix such as `B-`. By default, all in `gold_tags`.
        repair: How to handle an ill-formed tag sequence: `conlleval` repairs it, `discard` drops
            its entity, and `error` raises.
        outside_tag: The tag of tokens outside any entity, if that isn't `O`.

    Returns:
        The system's metrics and intervals under every matching scheme.

    Raises:
        InputError: If a sentence isn't a list of tags, the two sides differ in length, a tag can't
            be parsed, or a tag sequence is ill-formed and `repair` is `error`.
    """
    gold_sentences = _validate_sentences("gold_tags", gold_tags)
    predicted_sentences = _validate_sentences("predicted_tags", predicted_tags)
    lengths = list(map(len, gold_sentences))
    _require_equal_lengths(lengths, list(map(len, predicted_sentences)))
    gold = tags.decode_tags(gold_sentences, "gold_tags[{}][{}]".format, repair, None, outside_tag)
    predicted = tags.decode_tags(
        predicted_sentences, "predicted_tags[{}][{}]".format, repair, gold.scheme, outside_tag
    )
    ids = list(map(str, range(1, len(lengths) + 1)))
    # There is no text, so the signature uses each sentence's length instead.
    texts = list(map(str, lengths))
    task = Task(Gold(ids, texts, PackedKeys(gold.token_spans)), labels, repair=repair)
    counts = Counts.from_keys(task, predicted.token_spans)
    return Score([counts], {"gold": gold.repair_count, "predicted": predicted.repair_count})


def _validate_sentences(
    parameter_name: str, tag_lists: Iterable[Sequence[str]]
) -> list[Sequence[str]]:
    sentences = list(tag_lists) if isinstance(tag_lists, Iterable) else [tag_lists]
    sentence_types = set(map(type, sentences))
    for sentence_type in sentence_types:
        if issubclass(sentence_type, str | dict) or not hasattr(sentence_type, "__len__"):
            index = list(map(type, sentences)).index(sentence_type)
            raise InputError(
                f"{parameter_name}[{index}] is {quote_value(sentences[index])}, not a list of "
                'tags. Give one list for each sentence, as in [["B-PER", "O"]].'
            )
    if sentence_types <= {list, tuple}:
        return sentences
    return list(map(list, sentences))  # A pandas Series would be indexed by its own labels.


def _require_equal_lengths(gold_lengths: list[int], predicted_lengths: list[int]) -> None:
    if len(gold_lengths) != len(predicted_lengths):
        raise InputError(
            f"gold_tags has {len(gold_lengths):,} sentences and predicted_tags "
            f"{len(predicted_lengths):,}. Give one list of tags for each gold sentence."
        )
    if gold_lengths != predicted_lengths:
        mismatches = [
            index for index, length in enumerate(gold_lengths) if length != predicted_lengths[index]
        ]
        index = mismatches[0]
        raise InputError(
            f"gold_tags[{index}] has {gold_lengths[index]} tags and predicted_tags[{index}] has "
            f"{predicted_lengths[index]} ({len(mismatches):,} of the sentences differ). Give one "
            "tag for each gold token; a model may have truncated its input."
        )
