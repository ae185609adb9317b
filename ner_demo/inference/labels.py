"""Maps the labels that a user requests to the labels that a model has."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ..core.candidates import Threshold, passes_threshold, split_by_threshold
from ..core.labels import (
    canonicalize_label,
    derive_prompt_name,
    find_fallback_label,
    normalize_label_list,
)
from ..core.prediction import Prediction
from ..core.spans import Span
from ..messages.errors import InputError, format_list, quote_value


@dataclass(frozen=True)
class LabelRequest:
    """The labels that a caller requests from a model."""

    #: The requested labels, in order, with their prompt names.
    prompts: Mapping[str, str]
    #: From a system's label to the dataset's.
    label_map: Mapping[str, str] = field(default_factory=dict)
    #: The dataset's other labels. A span with one of them is left out of the score, not unknown.
    unrequested_prompts: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_labels(
        cls, labels: Iterable[str], label_map: Mapping[str, str] | None = None
    ) -> "LabelRequest":
        """Build a request from label names, or from a mapping to their prompt names."""
        names = normalize_label_list(labels)
        prompts = dict(labels) if isinstance(labels, Mapping) else {}
        return cls(
            {name: prompts.get(name) or derive_prompt_name(name) for name in names}, label_map or {}
        )

    def create_label_mapper(self, model_labels: Sequence[str] | None) -> Callable[[str], str]:
        """Return a function that maps a model's label to the caller's spelling.

        `model_labels` are the model's fixed labels, or None if it takes any prompt.
        """
        known_prompts = {**self.prompts, **self.unrequested_prompts}
        # If several labels match a name, the first wins, so these dicts are filled in reverse.
        mapped_by_meaning = {
            canonicalize_label(name): label
            for name, label in reversed(dict(self.label_map).items())
        }
        by_prompt = {prompt: label for label, prompt in reversed(dict(self.prompts).items())}
        by_meaning = {
            canonicalize_label(name): label
            for label, prompt in reversed(known_prompts.items())
            for name in (prompt, label)
        }
        fixed_labels = set(model_labels or ())

        @cache
        def map_label(name: str) -> str:
            if label := self.label_map.get(name) or mapped_by_meaning.get(canonicalize_label(name)):
                return label
            if name in self.prompts and (model_labels is not None or name not in by_prompt):
                # The name may be a rare typo in the gold, such as `Per` beside `PER`. Use the usual
                # spelling, unless the model has both labels.
                usual_label = by_prompt[self.prompts[name]]
                return name if usual_label in fixed_labels else usual_label
            label = by_prompt.get(name) or (name if name in known_prompts else None)
            label = label or by_meaning.get(canonicalize_label(name))
            return label or find_fallback_label(name, known_prompts) or name

        return map_label

    def create_postprocessor(
        self, model_labels: Sequence[str] | None, threshold: Threshold | None, default: float | None
    ) -> Callable[[Prediction], Prediction]:
        """Return a function that applies the caller's labels and `threshold` to a prediction.

        A span whose label wasn't requested is never an entity. If the label is in `model_labels`,
        the span is counted in `unused_labels`. Otherwise it is kept under `rejected`.
        """
        map_label = self.create_label_mapper(model_labels)
        if isinstance(threshold, Mapping):  # Its labels may be given by an alias, too.
            by_alias = {map_label(name): value for name, value in threshold.items()}
            threshold = {**by_alias, **threshold}

        def relabel_spans(spans: Iterable[Span]) -> list[Span]:
            # This runs for every span, and indexing is faster than attributes and `_replace`.
            return [
                span
                if (label := map_label(span[3])) == span[3]
                else Span(span[0], span[1], span[2], label, span[4])
                for span in spans
            ]

        unused_labels = {name for name in model_labels or () if map_label(name) not in self.prompts}

        def drop_unused(prediction: Prediction) -> Prediction:
            used_spans = [span for span in prediction.entities if span[3] not in unused_labels]
            if len(used_spans) == len(prediction.entities):
                return prediction
            span_counts = Counter(prediction.unused_labels)
            for _, _, _, label, score in prediction.entities:
                if label in unused_labels and passes_threshold(
                    score, map_label(label), threshold, default
                ):
                    span_counts[label] += 1
            return prediction._replace(entities=used_spans, unused_labels=dict(span_counts) or None)

        def postprocess_prediction(prediction: Prediction) -> Prediction:
            if unused_labels and prediction.entities:
                prediction = drop_unused(prediction)
            entities = prediction.entities
            candidates = prediction.candidates
            rejected = prediction.rejected
            if not (entities or candidates or rejected):
                return prediction
            accepted, below_threshold = split_by_threshold(
                relabel_spans(entities), threshold, default
            )
            if candidates or below_threshold:
                below_threshold = [
                    span
                    for span in below_threshold + relabel_spans(candidates)
                    if span.label in self.prompts
                ]
            requested_spans = [span for span in accepted if span[3] in self.prompts]
            if rejected or len(requested_spans) < len(accepted):
                rejected = self._collect_rejected(prediction.rejected, accepted, map_label)
            return Prediction._make(
                (requested_spans, *prediction[1:6], below_threshold, rejected, *prediction[8:])
            )

        return postprocess_prediction

    def _collect_rejected(
        self,
        rejected: Iterable[Mapping[str, Any]],
        accepted: list[Span],
        map_label: Callable[[str], str],
    ) -> list[Mapping[str, Any]]:
        """Return `rejected`, and the `accepted` spans whose label wasn't requested."""
        relabelled = [
            {**span, "label": map_label(span["label"])} if isinstance(span["label"], str) else span
            for span in rejected
        ]
        return relabelled + [
            span.to_dict()
            | {"reason": "label", "message": f"{quote_value(span.label)} wasn't asked for."}
            for span in accepted
            if span.label not in self.prompts
        ]

    def get_model_labels(self, model_name: str, model_labels: Sequence[str] | None) -> list[str]:
        """Return the prompt names or, with `model_labels`, those that map to a requested label.

        Raises:
            InputError: The model can produce none of the requested labels.
        """
        if not self.prompts:
            raise InputError(
                f"There are no labels to ask {model_name} for. Name some with `--labels`."
            )
        if model_labels is None:
            self._require_distinct_prompts()
            return list(dict.fromkeys(self.prompts.values()))
        map_label = self.create_label_mapper(model_labels)
        if matching_labels := [name for name in model_labels if map_label(name) in self.prompts]:
            return matching_labels
        raise InputError(
            f"{model_name} can produce none of the requested labels. "
            f"It has: {format_list(model_labels, 30)}. Requested: {format_list(self.prompts, 30)}. "
            "Request some that it has, or connect them with `--label-map FROM=TO`."
        )

    def find_unused(self, model_labels: Sequence[str] | None) -> list[str]:
        """Return the labels in `model_labels` that map to no requested label."""
        map_label = self.create_label_mapper(model_labels)
        return [name for name in model_labels or () if map_label(name) not in self.prompts]

    def find_fallbacks(self, model_labels: Sequence[str] | None) -> dict[str, str]:
        """Return the labels in `model_labels` that map to a broader or narrower label."""
        map_label = self.create_label_mapper(model_labels)
        known_prompts = {**self.prompts, **self.unrequested_prompts}
        fallbacks = {}
        for name in model_labels or ():
            label = map_label(name)
            if label not in self.prompts or name in self.label_map:
                continue
            is_synonym = canonicalize_label(name) in (
                canonicalize_label(label),
                canonicalize_label(self.prompts[label]),
            )
            if not is_synonym and label == find_fallback_label(name, known_prompts):
                fallbacks[name] = label
        return fallbacks

    def find_unreachable(self, model_labels: Sequence[str] | None) -> list[str]:
        """Return the requested labels that no label of the model maps to."""
        output_labels = self.prompts.values() if model_labels is None else model_labels
        reachable = set(map(self.create_label_mapper(model_labels), output_labels))
        return [label for label in self.prompts if label not in reachable]

    def _require_distinct_prompts(self) -> None:
        """Raise if two labels share a prompt, unless they differ only in letter case."""
        labels_by_prompt: dict[str, str] = {}
        for label, prompt in self.prompts.items():
            if labels_by_prompt.setdefault(prompt, label).casefold() != label.casefold():
                raise InputError(
                    f"The labels {quote_value(labels_by_prompt[prompt])} and {quote_value(label)} "
                    f"would both be asked for as {quote_value(prompt)}. Request one of them, or "
                    "give each its own prompt name."
                )
