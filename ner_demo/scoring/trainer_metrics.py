"""The metric function for Hugging Face's `Trainer`. It needs neither NumPy nor torch itself."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from ..messages.errors import InputError, quote_value
from ..text.tags import TagSet
from .scorer import score_tags

#: The label of padding, of special tokens, and of a word's later subwords.
_IGNORE_INDEX = -100


class _WordClasses(NamedTuple):
    """The class IDs of the words of consecutive sentences, as flat lists."""

    sentence_lengths: list[int]
    gold: list[int]
    predicted: list[int]


class TrainerMetrics:
    """The callable that `compute_metrics` returns. It is a class so that it can be pickled."""

    def __init__(self, class_names: Sequence[str], per_label: bool) -> None:
        self._tags_by_class = dict(enumerate(class_names))
        self._labels = list(dict.fromkeys(TagSet(class_names).labels.values())) if per_label else []
        self._gold_tags: list[list[str]] = []
        self._predicted_tags: list[list[str]] = []

    def __call__(self, evaluation: Any, compute_result: bool = True) -> dict[str, float]:
        """Score one evaluation, or add one batch of it.

        Args:
            evaluation: An `EvalPrediction`, or a pair of predictions and labels.
            compute_result: Whether to score everything since the last result. With
                `batch_eval_metrics`, the Trainer sets it only for the last batch.

        Returns:
            Each metric by name, or {} if `compute_result` is false.

        Raises:
            InputError: If the labels are missing, the shapes differ, or a class has no name.
        """
        gold_tags, predicted_tags = self._convert_to_tags(evaluation[0], evaluation[1])
        self._gold_tags += gold_tags
        self._predicted_tags += predicted_tags
        if not compute_result:
            return {}
        gold_tags = self._gold_tags
        predicted_tags = self._predicted_tags
        self._gold_tags = []
        self._predicted_tags = []
        score = score_tags(gold_tags, predicted_tags, self._labels or None)
        metrics = score.micro()._asdict()
        for label in self._labels:
            for name, value in score.label(label)._asdict().items():
                metrics[f"{label}_{name}"] = value
        return metrics

    def _convert_to_tags(
        self, predictions: Any, labels: Any
    ) -> tuple[list[list[str]], list[list[str]]]:
        """Return each sentence's gold tags, and each sentence's predicted tags."""
        if labels is None:
            raise InputError('There is no gold to score against. Give the dataset its "labels".')
        words = _select_word_classes(predictions, labels, len(self._tags_by_class))
        return (
            self._split_into_sentences(words.gold, words.sentence_lengths),
            self._split_into_sentences(words.predicted, words.sentence_lengths),
        )

    def _split_into_sentences(self, class_ids: list[int], lengths: list[int]) -> list[list[str]]:
        """Return the tags of `class_ids`, as one list for each of `lengths`."""
        try:
            tags = iter([self._tags_by_class[class_id] for class_id in class_ids])
        except KeyError as error:
            class_count = len(self._tags_by_class)
            raise InputError(
                f"There is no class {quote_value(error.args[0])}: the {class_count} class names "
                f"cover 0 to {class_count - 1}. Give compute_metrics all of them, in order."
            ) from None
        return [list(islice(tags, length)) for length in lengths]


def compute_metrics(
    class_names: Sequence[str] | Mapping[int, str] | Any, *, per_label: bool = False
) -> TrainerMetrics:
    """Build the metric function for `Trainer(compute_metrics=...)`.

    The function takes logits or class IDs, as arrays, tensors or lists, and ignores the positions
    whose gold label is -100. It sees subwords and not words, so label each subword after a word's
    first as -100. Labels from `label_all_tokens` would make each subword count as a word.

    Args:
        class_names: Each class's tag: a list, a model's `id2label`, or a dataset's feature.
        per_label: Whether to add each label's metrics, as `PER_f1` and so on.

    Returns:
        A picklable function that returns strict micro `precision`, `recall` and `f1`.

    Raises:
        InputError: If `class_names` isn't an ordered collection of tags, or holds the placeholder
            `LABEL_0`.
    """
    names = getattr(class_names, "feature", class_names)
    names = getattr(names, "names", names)
    if isinstance(names, Mapping) and all(str(class_id).isdecimal() for class_id in names):
        names = [names[class_id] for class_id in sorted(names, key=int)]
    is_list = isinstance(names, Iterable) and not isinstance(names, str | Mapping | set)
    if not is_list or not all(isinstance(name, str) for name in names) or "LABEL_0" in names:
        raise InputError(
            f'Give the tag of each class in order, as in ["O", "B-PER", "I-PER"], not '
            f"{quote_value(class_names)}."
        )
    return TrainerMetrics(list(map(str, names)), per_label)


def _select_word_classes(predictions: Any, labels: Any, class_count: int) -> _WordClasses:
    """Return the gold and the predicted class at each position whose label isn't -100."""
    predictions = _select_logits(predictions, labels)
    if getattr(labels, "ndim", 0) and hasattr(predictions, "shape"):
        return _select_from_arrays(predictions, labels, class_count)
    if len(predictions) != len(labels):
        raise InputError(f"There are {len(predictions):,} predictions for {len(labels):,} labels.")
    if len(labels) and hasattr(labels[0], "__len__"):  # Sentences, or batches of them.
        words = _WordClasses([], [], [])
        for inner_predictions, inner_labels in zip(predictions, labels, strict=True):
            inner_words = _select_word_classes(inner_predictions, inner_labels, class_count)
            words.sentence_lengths.extend(inner_words.sentence_lengths)
            words.gold.extend(inner_words.gold)
            words.predicted.extend(inner_words.predicted)
        return words
    pairs = [pair for pair in zip(labels, predictions, strict=True) if pair[0] != _IGNORE_INDEX]
    return _WordClasses(
        sentence_lengths=[len(pairs)],
        gold=[int(label) for label, _ in pairs],
        predicted=[_get_predicted_class(prediction) for _, prediction in pairs],
    )


def _select_from_arrays(predictions: Any, labels: Any, class_count: int) -> _WordClasses:
    shape = tuple(predictions.shape)
    if shape not in (tuple(labels.shape), (*labels.shape, class_count)):
        raise InputError(
            f"The predictions have the shape {shape} and the gold {tuple(labels.shape)}, with "
            f"{class_count} class names. Give a class, or a logit for each class, at each position."
        )
    word_mask = labels != _IGNORE_INDEX
    word_predictions = predictions[word_mask]
    if len(shape) > labels.ndim:
        word_predictions = word_predictions.argmax(-1)
    return _WordClasses(
        sentence_lengths=word_mask.sum(-1).reshape(-1).tolist(),
        gold=labels[word_mask].tolist(),
        predicted=word_predictions.tolist(),
    )


def _select_logits(outputs: Any, labels: Any) -> Any:
    """Return the first of a model's `outputs` if it has several, as with `output_hidden_states`.

    With `eval_do_concat_batches=False`, each batch has its own tuple of outputs.
    """
    if not isinstance(outputs, tuple | list) or not outputs:
        return outputs
    first_output = outputs[0]
    if not hasattr(first_output, "shape"):
        return outputs
    if isinstance(outputs, tuple):
        return first_output
    # A list may hold sentences instead, whose logits have no more axes than an array of labels.
    is_batch_of_logits = hasattr(labels, "ndim") and first_output.ndim > labels.ndim
    return first_output if is_batch_of_logits else outputs


def _get_predicted_class(prediction: Any) -> int:
    """Return the argmax of `prediction` if it holds logits, or else the class ID that it is."""
    logits = prediction.tolist() if hasattr(prediction, "tolist") else prediction
    return logits.index(max(logits)) if isinstance(logits, list | tuple) else logits
