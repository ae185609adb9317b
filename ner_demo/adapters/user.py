"""`python:module.object`: the user's own object, with an `extract(texts, labels)` method."""

import contextlib
import importlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.labels import normalize_label_list
from ..core.prediction import Prediction
from ..core.span_conversion import get_field, parse_span_fields
from ..core.spans import InvalidSpanError, check_overlap_depth, validate_span
from ..io.serialize import compute_file_sha256
from ..messages.errors import InputError, quote_value
from ..messages.option_names import is_on_command_line
from ..models import Pin
from ..text.passage import Passage
from .base import Adapter, Backend
from .errors import ExtractionError, LoadError, describe_error
from .settings import Settings

_SPAN_FIELD_NAMES = ("start", "end", "text", "label")


class UserAdapter(Adapter):
    """Calls the `extract` method of a user's object, and validates the spans that it returns."""

    backend = Backend("python", 1)

    def __init__(self, model: Any, identity: Mapping[str, Any] | None = None) -> None:
        if not callable(getattr(model, "extract", None)):
            raise InputError(
                f"{quote_value(model)} is not a model: it needs extract(texts, labels)."
            )
        self._model = model
        labels = getattr(model, "labels", None)
        self.labels = None if labels is None else normalize_label_list(labels)
        if self.labels is not None:
            # Version 1 stored the spans of its unrequested labels as false positives.
            self.backend = Backend("python", 2)
        # An object may declare its length limit, which enables `--windows` for it.
        self.max_input_length = getattr(model, "max_characters", None)
        # Predictions may depend on any file or server, so only a declared `version` identifies it.
        version = getattr(model, "version", None)
        self.has_complete_identity = isinstance(version, str | int | float)
        self.identity = dict(identity or {"object": type(model).__name__})
        if self.has_complete_identity:
            self.identity |= {"version": version}

    def predict(self, passages: Sequence[Passage], labels: Sequence[str]) -> list[Prediction]:
        texts = [passage.text for passage in passages]
        result = self._model.extract(list(texts), list(labels))
        entity_lists = list(result) if isinstance(result, Iterable) else None
        if (
            entity_lists is None
            or len(entity_lists) != len(texts)
            or not all(map(_is_list_or_tuple, entity_lists))
        ):
            raise ExtractionError(
                f"extract() must return one list of spans for each text, but for {len(texts)} it "
                f"returned {quote_value(result)}."
            )
        return [
            _validate_entities(entities, text)
            for entities, text in zip(entity_lists, texts, strict=True)
        ]


@contextlib.contextmanager
def _import_from_working_directory() -> Iterator[None]:
    """Add the working directory to `sys.path` within the context.

    In a command it stays there afterwards, for the model's later imports.
    """
    directory = str(Path.cwd())
    is_missing = directory not in sys.path
    if is_missing:
        sys.path.append(directory)
    try:
        yield
    finally:
        if is_missing and not is_on_command_line():
            sys.path.remove(directory)


def create(pin: Pin, settings: Settings) -> UserAdapter:
    """Import `pin.target`: a model, or a class or function that creates one from no arguments."""
    module_name, _, name = pin.target.replace(":", ".").rpartition(".")
    if not module_name or not all(part.isidentifier() for part in [*module_name.split("."), name]):
        raise InputError(f"Name it as python:module.object, not python:{pin.target}.")
    try:
        with _import_from_working_directory():
            module = importlib.import_module(module_name)
            model = getattr(module, name)
            if isinstance(model, type) or (callable(model) and not hasattr(model, "extract")):
                model = model()
    except Exception as error:
        raise LoadError(f"python:{pin.target}: {describe_error(error)}") from error
    source_path = Path(getattr(module, "__file__", None) or "")
    module_hash = compute_file_sha256(source_path) if source_path.is_file() else None
    return UserAdapter(model, {"object": pin.target, "module_sha256": module_hash})


def _is_list_or_tuple(spans: object) -> bool:
    return type(spans) in (list, tuple)


def _validate_entities(entities: Sequence[Any], text: str) -> Prediction:
    """Return a prediction of the valid `entities`, with the invalid ones in `rejected`."""
    spans = []
    rejected = []
    check_overlap_depth(entities)
    for entity in entities:
        try:
            spans.append(validate_span(entity, text))
        except InvalidSpanError as error:
            if error.reason == "shape":
                raise
            field_values = parse_span_fields(entity) or [
                get_field(entity, name) for name in _SPAN_FIELD_NAMES
            ]
            entity_fields = dict(zip(_SPAN_FIELD_NAMES, field_values, strict=False))
            # A span without a label is malformed, unlike a span with an unknown label.
            reason = "malformed" if error.reason == "label" else error.reason
            rejected.append(entity_fields | {"reason": reason, "message": str(error)})
    return Prediction(spans, rejected=rejected)
