"""Infer the label source of a file whose rows don't state one."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..core.dataset import Document
from ..core.label_source import LabelSource, read_description_source

SCORED_NOTE = (
    "Every span has a score, as in a model's output. If no person has checked these labels, they "
    "are not gold, and figures against them measure only agreement with that model."
)
#: A span that a person accepts in these tools keeps the score of the model that proposed it.
_REVIEW_TOOL_FORMATS = ("label-studio", "prodigy", "argilla")


def mark_scored(documents: Sequence[Document], format_name: str) -> tuple[Document, ...] | None:
    """Return `documents` with the source `scored` if every span has a score, and otherwise None.

    Some tools give every manual span the score 1, so a file with no other score isn't marked.
    """
    if format_name in _REVIEW_TOOL_FORMATS:
        return None
    has_uncertain_span = False
    for document in documents:
        if document.label_source is not None:
            return None
        for span in document.entities:
            if span.score is None:
                return None
            has_uncertain_span = has_uncertain_span or span.score != 1
    if not has_uncertain_span:
        return None
    label_source = LabelSource("scored")
    return tuple(replace(document, label_source=label_source) for document in documents)


def read_manifest_source(rows_path: Path) -> LabelSource | None:
    """Return the source that a training manifest beside `rows_path` records for that split."""
    try:
        manifest = json.loads(rows_path.with_name("manifest.json").read_bytes())
        return read_description_source(manifest["sources"][rows_path.stem])
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
