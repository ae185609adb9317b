"""E-mail, as one message or an mbox. Its parts are decoded, masked and encoded again."""

import codecs
import contextlib
import email
import email.policy
import io
import re
from collections.abc import Iterator
from email.headerregistry import HeaderRegistry
from email.message import EmailMessage
from email.utils import formataddr, getaddresses
from typing import Any, BinaryIO

from ..messages.errors import InputError
from .json_files import redact_json
from .tables import redact_table
from .values import Value, ValueMasker

#: They say how to read the message, or when it was sent, and must stay as they are.
_STRUCTURAL = (
    "mime-version",
    "content-type",
    "content-transfer-encoding",
    "content-disposition",
    "date",
)
_ADDRESSES = re.compile(
    r"(?i)(resent-|x-original-|delivered-|reply-|errors-)?(from|to|cc|bcc|sender)|return-path"
)
_TEXT_TYPES = ("application/json", "application/xml", "message/delivery-status")
_BY_FORMAT = {
    "text/csv": redact_table,
    "text/tab-separated-values": redact_table,
    "application/json": redact_json,
}
_SEPARATOR = re.compile(rb"(?:\xef\xbb\xbf)?From \S* .{0,30}\d:\d\d")
#: It reads every header as plain text, so that a malformed one is no obstacle.
_PLAIN_HEADER = HeaderRegistry(use_default_map=False)
_MOST_BYTES = 200_000_000


def redact_mail(
    file: BinaryIO, values: ValueMasker, name: str, left_out: list[str], several: bool
) -> Iterator[bytes]:
    """An attachment that isn't text is replaced by a note, and named in `left_out`."""
    for number, raw in enumerate(_messages(file, name, several), 1):
        place = f"{name}, message {number}" if several else name
        try:
            masked = _masked(raw.removeprefix(codecs.BOM_UTF8), values, place, left_out, several)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            # The email package raises all of these on malformed mail, and may quote its text.
            if not several:
                raise InputError(
                    f"{place} is malformed mail. Save it again from a mail program."
                ) from None
            left_out.append(f"{place} is malformed mail.")
        else:
            yield (
                b"From MAILER-DAEMON Thu Jan  1 00:00:00 1970\n" + masked + b"\n"
                if several
                else masked
            )


def _masked(
    raw: bytes, values: ValueMasker, place: str, left_out: list[str], several: bool
) -> bytes:
    message: Any = email.message_from_bytes(raw, policy=email.policy.default)
    if not message.keys():
        raise InputError(f"{place} has no mail headers. If it is plain text, use `--format text`.")
    for part in list(message.walk()):  # The headers come first, since they name the people.
        _mask_headers(part, values)
    for number, part in enumerate(list(message.walk())):
        kind = part.get_content_type()
        if part.is_multipart():
            around = values.masked([Value(part.preamble or ""), Value(part.epilogue or "")])
            part.preamble, part.epilogue = (
                own.encode("ascii", "replace").decode() or None for own in around
            )
        elif not _mask_body(part, values):
            left_out.append(f"{place}: part {number} is {kind}, and can't be read as text.")
    linesep = "\r\n" if b"\r\n" in raw[:1_000] else "\n"
    masked = bytes(message.as_bytes(policy=message.policy.clone(linesep=linesep)))
    return re.sub(rb"(?m)^From ", b">From ", masked) if several else masked


def _messages(file: BinaryIO, name: str, several: bool) -> Iterator[bytes]:
    lines, size = list[bytes](), 0
    for line in iter(lambda: file.readline(_MOST_BYTES), b""):
        if several and _SEPARATOR.match(line):
            yield from filter(bytes.strip, [b"".join(lines)])
            lines, size = [], 0
        elif (size := size + len(line)) > _MOST_BYTES:
            raise InputError(
                f"{name} has a message past the limit of 200 MB. Remove its attachments."
            )
        else:
            lines.append(line)
    yield b"".join(lines)


def _mask_headers(part: EmailMessage, values: ValueMasker) -> None:
    headers = list(part.raw_items())
    for key in {key.lower() for key, _ in headers}:
        del part[key]
    for key, raw in headers:
        if key.lower() in _STRUCTURAL:
            part.set_raw(key, raw)
        elif _ADDRESSES.fullmatch(key):
            pairs = (map(_decoded, pair) for pair in getaddresses([" ".join(raw.split())]))
            part.set_raw(key, ", ".join(_address(next(own), next(own), values) for own in pairs))
        else:
            (text,) = values.masked([Value(_decoded(raw))])
            part.set_raw(key, text if text.isascii() else _PLAIN_HEADER(key, text))
    for header, parameter in (("content-disposition", "filename"), ("content-type", "name")):
        if filename := part.get_param(parameter, header=header):
            stem, dot, suffix = str(filename).rpartition(".")
            (masked,) = values.masked([Value((stem or suffix).replace("_", " "))])
            part.set_param(parameter, masked + dot + suffix * bool(dot), header, replace=True)


def _decoded(header: str) -> str:
    return " ".join(_PLAIN_HEADER("any", " ".join(header.split())).split())


def _address(shown: str, address: str, values: ValueMasker) -> str:
    """A masked address keeps a domain that can't exist, so that the header still parses."""
    name, masked = values.masked([Value(shown, "name"), Value(address, "email")])
    masked = masked if masked == address else f'"{masked}"@redacted.invalid'
    return formataddr((name, masked.encode("ascii", "backslashreplace").decode()))


def _mask_body(part: Any, values: ValueMasker) -> bool:
    kind, masked = part.get_content_type(), None
    options = {"disposition": part.get_content_disposition(), "filename": part.get_filename()}
    # A part that claims to be multipart, and has no parts, is text.
    if kind.startswith(("text/", "multipart/")) or kind in _TEXT_TYPES:
        with contextlib.suppress(LookupError, UnicodeError):
            masked = _masked_text(
                part.get_payload(decode=True).decode(part.get_content_charset("utf-8")),
                kind,
                values,
            )
    part.clear_content()
    if masked is None:
        part.set_content("This part couldn't be checked, so it was left out.", **options)
    elif kind.startswith("application/"):
        part.set_content(masked.encode(), *kind.split("/"), **options)
    else:
        part.set_content(masked, kind[5:] if kind.startswith("text/") else "plain", **options)
    return masked is not None


def _masked_text(text: str, kind: str, values: ValueMasker) -> str:
    if kind in _BY_FORMAT:
        with contextlib.suppress(InputError):  # If it isn't what it claims to be, it is still text.
            return "".join(_BY_FORMAT[kind](io.StringIO(text, newline=""), values, kind))
    return values.masked([Value(text)])[0]
