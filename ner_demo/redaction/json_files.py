"""JSON and JSON Lines of any size, a token at a time, so that all but the masked values stay as
they were written."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TextIO

from ..adapters.patterns.keys import GENERIC_KEYS, label_of_key
from ..messages.errors import InputError
from .values import BLOCK, Value, ValueMasker, batches

_TOKEN = re.compile(
    r"""[\s\ufeff]*+(?:(?P<string>"(?:[^"\\\n]++|\\.)*+")|(?P<number>-?\d[\d.eE+-]*+)"""
    r"""|(?P<word>true|false|null|NaN|-?Infinity)|(?P<mark>[{}\[\],:]))"""
)
#: A key such as this names a field. Any other may be data, as an email address is.
_FIELD_NAME = re.compile(r"[$@_]*(?:[a-z]|[A-Z][a-z]+[A-Z_]|[A-Z_]{2})[A-Za-z_-]{0,60}\d{0,2}|")
_LONGEST_TOKEN = 50_000_000
#: The tokens that a value can start with.
_VALUE = {"{", "[", "scalar"}


class _Token(NamedTuple):
    #: As it was written, with the space before it.
    source: str
    #: What is to be checked, for a string or a number.
    value: Value | None = None
    #: For a key, how often each masked key has been used in its object.
    taken: Counter[str] | None = None


@dataclass
class _Bracket:
    closer: str
    #: The key that it stands under itself, and the one of the value that is being read in it.
    outer: str
    key: str
    #: In {"name": "DB_PASSWORD", "value": ...}, what its "name" says.
    named: str = ""
    taken: Counter[str] = field(default_factory=Counter)

    @property
    def meaning(self) -> str:
        return (self.named or self.outer) if self.key.lower() in GENERIC_KEYS else self.key


def redact_json(file: TextIO, values: ValueMasker, name: str) -> Iterator[str]:
    for batch in batches(_parsed(_matches(file), name), lambda token: len(token.source)):
        masked = iter(values.masked([token.value for token in batch if token.value]))
        yield "".join(
            _written(token, next(masked)) if token.value else token.source for token in batch
        )


def _written(token: _Token, masked: str) -> str:
    if token.value and masked == token.value.text:
        return token.source
    if token.taken is not None:  # Of two equal keys, a parser would keep only one.
        token.taken[masked] += 1
        masked += f" #{token.taken[masked]}" * (token.taken[masked] > 1)
    space = token.source[: len(token.source) - len(token.source.lstrip())]
    return space + json.dumps(masked, ensure_ascii=token.source.isascii())


def _matches(file: TextIO) -> Iterator[re.Match[str] | str]:
    """Each token, and at last whatever is left."""
    text, place, ended = "", 0, False
    while True:
        match = _TOKEN.match(text, place)
        if match and (ended or match.end() < len(text)):
            place = match.end()
            yield match
        elif ended or len(text) - place > _LONGEST_TOKEN:
            yield text[place:]
            return
        else:
            more = file.read(max(BLOCK, len(text) - place))
            text, place, ended = text[place:] + more, 0, not more


def _parsed(matches: Iterable[re.Match[str] | str], name: str) -> Iterator[_Token]:
    """Checks the grammar, and gives each value the key that it stands under."""
    open_: list[_Bracket] = []
    expected, line = _VALUE, 1
    for match in matches:
        if isinstance(match, str):
            if open_ or match.strip():
                break
            yield _Token(match)
            return
        line += match[0].count("\n")
        kind, key = match["mark"] or "scalar", open_[-1].meaning if open_ else ""
        try:
            text = json.loads(match["string"], strict=False) if match["string"] else match["number"]
        except ValueError:
            break
        if "key" in expected and match["string"]:
            open_[-1].key, expected = text, {":"}
            is_known = label_of_key(text) and not re.search(r".@|\d{3}", text)
            value = Value(text, is_a_name=bool(_FIELD_NAME.fullmatch(text)))
            yield _Token(match[0], None if is_known else value, open_[-1].taken)
            continue
        if kind not in expected:
            break
        if (
            text
            and key.lower() in ("name", "key", "field")
            and label_of_key(text)
            and " " not in text
        ):
            open_[-1].named, key = text, ""
        yield _Token(match[0], Value(text, key) if text else None)
        if kind in "{[":
            open_.append(_Bracket("}" if kind == "{" else "]", key, key))
            expected = {"key", "}"} if kind == "{" else _VALUE | {"]"}
        elif kind in ",:":
            expected = {"key"} if kind == "," and open_[-1].closer == "}" else _VALUE
        else:
            del open_[len(open_) - (kind != "scalar") :]
            expected = {",", open_[-1].closer} if open_ else _VALUE
    raise InputError(f"{name}:{line}: this is not valid JSON. Correct it, or use `--format text`.")
