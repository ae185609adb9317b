"""The backend registry. Each backend has one module, which is imported on first use."""

import importlib
import re
from dataclasses import replace
from typing import Any

from ..extras import import_optional
from ..messages.errors import InputError, format_list, format_suggestion, quote_value
from ..models import PINS, Pin
from . import torch_runtime
from .base import Adapter
from .settings import Settings

#: The module of each backend. Its `create(pin, settings)` returns an `Adapter`.
_BACKENDS = {
    "rules": "rules",
    "patterns": "patterns",
    "hf": "classifier.encoder",
    "gliner": "gliner.adapter",
    "gliner2": "gliner.gliner2",
    "onnx": "onnx",
    "llm": "llm",
    "spacy": "spacy",
    "presidio": "presidio",
    "python": "user",
}
#: A "+" separates two models only if a model name follows it, since a path may contain one too.
_UNION_SEPARATOR = re.compile(
    rf"\+(?=(?:{'|'.join(_BACKENDS)}):|(?:{'|'.join(map(re.escape, PINS))})(?:\+|$))"
)


def create_adapter(name: str, settings: Settings) -> Adapter:
    """Return the adapter for `name`, a pin or a `BACKEND:TARGET`, without loading its weights."""
    pin = _resolve_pin(name)
    backend = importlib.import_module(f"{__name__}.{_BACKENDS[pin.backend]}")
    adapter: Adapter = backend.create(pin, settings)
    return adapter


def create_adapter_from_object(model: Any, settings: Settings) -> tuple[str, Adapter, Settings]:
    """Return the name, the adapter and the effective settings for an in-memory `model`."""
    libraries = {base_class.__module__.partition(".")[0] for base_class in type(model).__mro__}
    name = type(model).__name__
    device = "cpu" if settings.device == "auto" else settings.device
    if hasattr(model, "extract") or not libraries & {"transformers", "spacy"}:
        from .user import UserAdapter

        return name, UserAdapter(model), replace(settings, device=device)
    if "spacy" in libraries:
        from .spacy import LoadedSpacy

        return name, LoadedSpacy(model), replace(settings, device=device)
    from .classifier.encoder import LoadedEncoder

    if device == "cpu":  # "cpu" is the default, so the model stays on its current device.
        device = str(getattr(model, "device", device))
    settings = replace(settings, device=device)
    return name, LoadedEncoder(model, settings), settings


def select_device_for_model(name: str) -> str:
    """Resolve `--device auto` to a GPU that the runtime of model `name` can use, or to "cpu"."""
    backend = _resolve_pin(name).backend
    if backend == "onnx":
        providers = import_optional("onnxruntime", "onnx").get_available_providers()
        return "cuda" if "CUDAExecutionProvider" in providers else "cpu"
    return torch_runtime.select_device() if backend in ("hf", "gliner", "gliner2") else "cpu"


def split_union_name(name: str) -> list[str]:
    """Return the model names in the union `A+B`, or `[name]` if `name` isn't a union."""
    return _UNION_SEPARATOR.split(name)


def resolve_pins(name: str) -> list[Pin]:
    """Return the pin of each model in `name`, which may be a union."""
    return list(map(_resolve_pin, split_union_name(name)))


def _resolve_pin(name: str) -> Pin:
    if name in PINS:
        return PINS[name]
    backend, _, target = name.partition(":")
    if backend not in _BACKENDS or not target:
        if "/" in backend:
            hint = f' For a hub model or a folder, try "hf:{name}".'
        else:
            hint = format_suggestion(backend.rpartition("+")[2], [*PINS, *_BACKENDS])
        raise InputError(
            f"Unknown model {quote_value(name)}.{hint} Choose a pin ({format_list(PINS, 20)}), or "
            f"give BACKEND:TARGET with one of: {format_list(_BACKENDS, 20)}."
        )
    return Pin(backend, target)
