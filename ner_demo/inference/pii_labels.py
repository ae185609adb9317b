"""Selects the labels of a model that are PII."""

from collections.abc import Sequence

from ..adapters.rules import Dictionary
from ..core.labels import canonicalize_label, derive_prompt_name
from .model import Model
from .union import Union

#: What a model that takes any label is asked for by default.
PII_LABELS = (
    *("person", "organization", "location", "address", "email address", "phone number", "url"),
    *("credit card number", "iban", "ip address", "date", "amount", "id number"),
)


#: The labels of general models that identify nobody, by their prompt names.
_NOT_PII = {
    "miscellaneous",
    "ordinal",
    "cardinal",
    "language",
    "law",
    "work of art",
    "event",
    "product",
}


def get_pii_labels(model: Model) -> Sequence[str]:
    """Return the labels that `model` is asked for when it masks a text."""
    if isinstance(model.adapter, Union):
        labels_by_meaning: dict[str, str] = {}
        for label in (label for part in model.adapter.parts for label in get_pii_labels(part)):
            label = label if model.labels is None else derive_prompt_name(label)
            labels_by_meaning.setdefault(canonicalize_label(label), label)
        return list(labels_by_meaning.values())
    if model.labels is None:
        return PII_LABELS
    # Every entry of a user's dictionary is meant to be masked.
    is_dictionary = isinstance(model.adapter, Dictionary)
    return [
        label
        for label in model.labels
        if is_dictionary or derive_prompt_name(label) not in _NOT_PII
    ]
