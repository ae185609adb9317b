"""Interpret several tag columns: as nested entities, or as conlleval's gold and prediction.

A layer is one decoded tag column. Column numbers count from 1.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from ....core.dataset import Dataset
from ....messages.errors import InputError
from ....messages.option_names import format_option_names
from ....text.tags import DecodedTags
from ...entries import Source

#: Below 1, since nested corpora have a few inner entities that cross the outer entity's boundary.
_MIN_NESTED_FRACTION = 0.95


class _RelationCounts(NamedTuple):
    """The number of inner-layer spans in each relation to the spans of the outer layer."""

    #: Within an outer span, and shorter.
    inside: int
    #: Not within any outer span.
    outside: int
    #: With the bounds and the label of an outer span.
    identical: int
    #: With the bounds of an outer span, and another label.
    relabelled: int


def select_layers(
    decode_layer: Callable[[int], DecodedTags],
    tokens: Sequence[Sequence[str]],
    column_numbers: Sequence[int],
    unread_column_numbers: Sequence[int],
    source: Source,
) -> tuple[DecodedTags, list[str]]:
    """Select or merge the layers, and return the result with notes on the decision.

    `decode_layer` takes an index into `column_numbers`.
    """
    indices = range(len(column_numbers))
    format_name = source.options.format
    if source.options.tag_column is not None or format_name == "nested":
        return _merge_layers([decode_layer(index) for index in indices]), []
    if format_name == "conlleval":
        if len(indices) < 2:
            raise InputError(f"{source.path}:1: conlleval's layout needs two columns of tags.")
        if source.gold is None:
            return decode_layer(indices[-2]), []
        indices = indices[-2:]
    layers = {column_numbers[index]: decode_layer(index) for index in indices}
    if source.gold is None:
        return _select_gold_layers(layers, source)
    return _select_predicted_layers(layers, tokens, unread_column_numbers, source, source.gold)


def _select_gold_layers(
    layers: dict[int, DecodedTags], source: Source
) -> tuple[DecodedTags, list[str]]:
    outer_number, *inner_numbers = layers
    outer_layer = layers[outer_number]
    if not inner_numbers:
        return outer_layer, []
    counts = _count_relations(list(layers.values()))
    if not (counts.inside or counts.outside or counts.relabelled):
        return outer_layer, []  # Every interpretation gives the same spans.
    if _are_nested(outer_layer, counts):
        return _merge_as_nested(layers)
    if len(inner_numbers) == 1 and counts.identical and counts.outside:
        note = format_option_names(
            f"Read column {outer_number} as the gold, and took column {inner_numbers[0]} for "
            "conlleval's predictions (`--tag-column` overrides)."
        )
        return outer_layer, [note]
    raise _build_ambiguity_error(list(layers), source)


def _select_predicted_layers(
    layers: dict[int, DecodedTags],
    tokens: Sequence[Sequence[str]],
    unread_column_numbers: Sequence[int],
    source: Source,
    gold: Dataset,
) -> tuple[DecodedTags, list[str]]:
    """Select the prediction. A column that repeats `gold` is selected only if no other can be."""
    column_numbers = list(layers)
    last_layer = layers[column_numbers[-1]]
    if len(layers) == 1 and not unread_column_numbers:
        return last_layer, []
    gold_mentions = Counter(
        ("".join(span.text.split()), span.label) for document in gold for span in document.entities
    )
    non_gold_numbers = [
        number for number in layers if _count_mentions(layers[number], tokens) != gold_mentions
    ]
    if not non_gold_numbers and unread_column_numbers:
        raise _build_ambiguity_error([*column_numbers, *unread_column_numbers], source)
    if all(layer.token_spans == last_layer.token_spans for layer in layers.values()):
        return last_layer, []
    is_conlleval = source.options.format == "conlleval"
    if is_conlleval and column_numbers[-1] in non_gold_numbers:
        return last_layer, []
    if len(non_gold_numbers) == 1 and not is_conlleval:
        predicted_number = non_gold_numbers[0]
        gold_number = next(number for number in column_numbers if number != predicted_number)
        note = f"Read column {predicted_number}, because column {gold_number} repeats the gold."
        return layers[predicted_number], [note]
    # Several columns can be one system's nested entities only if the gold is nested too.
    if non_gold_numbers == column_numbers and _has_overlapping_spans(gold):
        counts = _count_relations(list(layers.values()))
        if counts.inside and _are_nested(layers[column_numbers[0]], counts):
            return _merge_as_nested(layers)
    raise _build_ambiguity_error(column_numbers, source)


def _count_mentions(
    layer: DecodedTags, tokens: Sequence[Sequence[str]]
) -> Counter[tuple[str, str]]:
    """Count the (mention without whitespace, label) pairs of `layer`."""
    return Counter(
        ("".join("".join(sentence_tokens[start:stop]).split()), label)
        for sentence_tokens, runs in zip(tokens, layer.token_spans, strict=True)
        for start, stop, label in runs
    )


def _has_overlapping_spans(gold: Dataset) -> bool:
    return any(
        previous.end > current.start
        for document in gold
        for previous, current in pairwise(sorted(document.entities))
    )


def _are_nested(outer_layer: DecodedTags, counts: _RelationCounts) -> bool:
    nested_count = counts.inside + counts.relabelled
    outer_count = sum(map(len, outer_layer.token_spans))
    is_coarse_and_fine = counts.relabelled + counts.identical == outer_count and not counts.inside
    return (
        nested_count >= _MIN_NESTED_FRACTION * (nested_count + counts.outside)
        and nested_count >= counts.identical
        and not is_coarse_and_fine
    )


def _merge_as_nested(layers: dict[int, DecodedTags]) -> tuple[DecodedTags, list[str]]:
    column_list = " and ".join(map(str, layers))
    note = format_option_names(
        f"Read columns {column_list} as nested entities (`--tag-column` overrides)."
    )
    return _merge_layers(list(layers.values())), [note]


def _build_ambiguity_error(column_numbers: Sequence[int], source: Source) -> InputError:
    numbers = list(map(str, column_numbers))
    example = numbers[0 if source.gold is None else -1]
    return InputError(
        f"{source.path}:1: columns {' and '.join(numbers)} all hold tags, and it isn't clear "
        f"which to read. Choose one, as in `--tag-column {example}`, or read them as nested "
        f"entities with `--tag-column {','.join(numbers)}`. For gold beside predictions, use "
        "`--format conlleval`."
    )


def _merge_layers(layers: Sequence[DecodedTags]) -> DecodedTags:
    """Return the union of `layers`. A span that is in several layers counts once."""
    if len(layers) == 1:
        return layers[0]
    runs_by_sentence = zip(*(layer.token_spans for layer in layers), strict=True)
    runs = [sorted(set(chain.from_iterable(layer_runs))) for layer_runs in runs_by_sentence]
    return DecodedTags(runs, layers[0].scheme, sum(layer.repair_count for layer in layers))


def _count_relations(layers: Sequence[DecodedTags]) -> _RelationCounts:
    """Count how the spans of `layers[1:]` relate to those of the outer layer, `layers[0]`."""
    inner_layer = _merge_layers(layers[1:])
    inside_count = 0
    outside_count = 0
    identical_count = 0
    relabelled_count = 0
    for outer_runs, inner_runs in zip(layers[0].token_spans, inner_layer.token_spans, strict=True):
        if not inner_runs:
            continue
        outer_run_by_token = {index: run for run in outer_runs for index in range(run[0], run[1])}
        for run in inner_runs:
            outer_run = outer_run_by_token.get(run[0])
            if outer_run is None or outer_run[1] < run[1]:
                outside_count += 1
            elif outer_run[:2] != run[:2]:
                inside_count += 1
            elif outer_run == run:
                identical_count += 1
            else:
                relabelled_count += 1
    return _RelationCounts(inside_count, outside_count, identical_count, relabelled_count)
