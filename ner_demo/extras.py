"""Imports optional dependencies on first use, and reports how to install a missing one."""

import importlib
from typing import Any

from .messages.errors import InputError

#: `poll` and `epoll` take a timeout of at most 2**31 - 1 milliseconds.
_MAX_TIMEOUT_SECONDS = 2_000_000


def import_optional(module_name: str, extra: str) -> Any:
    """Import `module_name`, or raise `InputError` with the command that installs `extra`."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the {extra} extra, and {error.name} isn't installed. In a clone of "
            f"ner-demo, run: uv sync --inexact --extra {extra}   (or: pip install '.[{extra}]')"
        ) from None


def import_hub(extra: str) -> Any:
    """Import huggingface_hub, with timeouts that its HTTP client accepts.

    Behind a slow mirror, users set these to a huge value, since they can't be disabled. The
    client then raises `OverflowError` on every new connection.
    """
    hub = import_optional("huggingface_hub", extra)
    constants = import_optional("huggingface_hub.constants", extra)
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), _MAX_TIMEOUT_SECONDS))
    return hub


class LazyModule:
    """A proxy for an optional module, which it imports on the first attribute access."""

    def __init__(self, module_name: str, extra: str) -> None:
        self._import_arguments = (module_name, extra)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Introspection tools mustn't trigger the import.
            raise AttributeError(name)
        value = getattr(import_optional(*self._import_arguments), name)
        vars(self)[name] = value
        return value
