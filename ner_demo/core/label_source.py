"""The origin of a document's labels, and how it is recognized in rows and dataset descriptions."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

#: The row field, `meta` key or CoNLL comment that stores a `LabelSource`.
LABEL_SOURCE_FIELD = "label_source"
#: The `format` of a teacher's record.
ANNOTATION_FORMAT = "ner-demo-annotation"
#: `read_row_source` returns None for a row that has none of these fields.
SOURCE_FIELDS = frozenset({LABEL_SOURCE_FIELD, "format", "reviewed", "key"})

#: `model`: the output of a local or unidentified model. `llm`: the output of an LLM.
#: `reviewed`: a model's output whose review a person has attested.
#: `scored`: of unstated origin, but with a score on every span, as in a model's output.
SourceKind = Literal["model", "llm", "reviewed", "scored"]
_KINDS: tuple[SourceKind, ...] = ("model", "llm", "reviewed", "scored")

_RECORD_KEY = re.compile(r"[0-9a-f]{32}")
_REVIEWED_DESCRIPTION = "by a model, then attested by the named reviewers"
_MODEL_DESCRIPTION = re.compile(r"by the model (.*), and nobody reviewed it")


class LabelSource(NamedTuple):
    """Where labels came from. Labels with no sign of a model have no `LabelSource`."""

    kind: SourceKind
    model_name: str = ""

    def __str__(self) -> str:
        return f"{self.kind}:{self.model_name}" if self.model_name else self.kind

    def describe_provenance(self) -> str:
        """Return the `labelled` entry of `Dataset.info`, which a model card quotes."""
        if self.kind == "reviewed":
            return _REVIEWED_DESCRIPTION
        return f"by the model {self.model_name}, and nobody reviewed it"


def parse_label_source(value: object) -> LabelSource | None:
    """Parse `KIND` or `KIND:MODEL`. Return None for any other value."""
    if not isinstance(value, str):
        return None
    prefix, _, model_name = value.partition(":")
    for kind in _KINDS:
        if prefix == kind:
            return LabelSource(kind, model_name)
    return None


def read_row_source(row: Mapping[str, Any]) -> LabelSource | None:
    """Return the source of a row's `entities`, or None if the row doesn't show one."""
    if is_annotation_record(row):
        return read_annotation_source(row)
    if is_prediction_record(row):
        return LabelSource("model")
    return parse_label_source(row.get(LABEL_SOURCE_FIELD))


def read_annotation_source(record: Mapping[str, Any]) -> LabelSource:
    """Return the source of a teacher's `record`.

    It is `reviewed` only if the record has `reviewed: true` and a named `reviewer`.
    """
    provenance = record.get("provenance")
    if not isinstance(provenance, Mapping):
        provenance = {}
    model_name = str(provenance.get("teacher") or "")
    reviewer = record.get("reviewer")
    if record.get("reviewed") is True and isinstance(reviewer, str) and reviewer.strip():
        return LabelSource("reviewed", model_name)
    identity = provenance.get("identity")
    is_llm = isinstance(identity, Mapping) and "answer_format" in identity
    return LabelSource("llm" if is_llm else "model", model_name)


def read_description_source(info: Mapping[str, Any]) -> LabelSource | None:
    """Invert `describe_provenance`, for the `info` of a bundle or a training manifest."""
    description = info.get("labelled")
    if description == _REVIEWED_DESCRIPTION:
        return LabelSource("reviewed")
    if isinstance(description, str) and (match := _MODEL_DESCRIPTION.fullmatch(description)):
        return LabelSource("model", match[1])
    return None


def is_annotation_record(row: Mapping[str, Any]) -> bool:
    """Return whether `teacher` wrote `row`. A `reviewed` field alone may be another tool's."""
    if row.get("format") == ANNOTATION_FORMAT:
        return True
    if "reviewed" not in row:
        return False
    provenance = row.get("provenance")
    has_teacher = isinstance(provenance, Mapping) and "teacher" in provenance
    return has_teacher or "source_sha256" in row or ("reviewer" in row and "labels" in row)


def is_prediction_record(row: Mapping[str, Any]) -> bool:
    """Return whether `row` is a record from `extract`, or a prediction in a run's log."""
    if "status" not in row:
        return False
    key = row.get("key")
    has_record_key = isinstance(key, str) and _RECORD_KEY.fullmatch(key) is not None
    return has_record_key or row.get("kind") == "prediction"
