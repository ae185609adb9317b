"""Masking whole files and folders, each in its own format. See docs/pii.md."""

from .files import Redaction, redact

__all__ = ["Redaction", "redact"]
