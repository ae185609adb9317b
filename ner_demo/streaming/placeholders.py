"""Numbered stand-ins such as `[PERSON_1]`, and putting the originals back into a reply."""

import contextlib
import json
import re
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..adapters.patterns import LABELS
from ..analysis.mentions import MentionIndex
from ..core.labels import derive_prompt_name
from ..core.spans import Span
from ..io.atomic import open_atomically
from ..io.output_guard import OutputKind, require_writable
from ..io.schema import read_stored_file
from ..io.serialize import encode_utf8
from ..io.text import StrPath

FORMAT = "ner-demo-placeholders"
VERSION = 1
_OPENER, _CLOSER = r"(?:\\?[\[<【]|\{\{?) ?", r" ?(?:\\?[\]>】]|\}\}?)"
_SEPARATOR = re.compile(r"\\?_|[ #-]")
#: As we write one, or as a model rewrites it: in another case, with other brackets or none, with a
#: space, or escaped for Markdown.
_REWRITTEN = re.compile(
    rf"{_OPENER}(?P<tag>[^\W_](?:[^\W_]|\\?_|[ -]){{0,80}}?)"
    rf"(?:\\?_|[ #-]{{1,2}})?(?P<number>\d{{1,9}}){_CLOSER}"
    r"|(?<![^\W_])(?P<bare>[A-Z](?:[A-Z]|\\?_){0,80}?)\\?_(?P<count>\d{1,9})(?![^\W_])"
)
_OURS = re.compile(r"\[\w{1,80}_\d{1,9}\]")
_UNFINISHED = re.compile(
    rf"(?:(?P<opener>{_OPENER})|(?<![^\W_])(?=[A-Z])|(?=\\$))(?P<name>[\w\\ #-]{{0,100}})\}}?$"
)
_LONGEST = 110


class Original(NamedTuple):
    text: str
    #: A number in JSON, which had to be put in quotation marks when it was masked.
    bare: bool = False


@dataclass
class _Stored:
    originals: dict[str, str]
    bare: list[str]


class Placeholders:
    """Maps numbered placeholders such as `[PERSON_1]` to their originals.

    It is as sensitive as the unmasked text. Streams that share a store share its numbering.
    """

    def __init__(self) -> None:
        self._names: dict[Original, str] = {}
        self._originals: dict[str, Original] = {}
        self._counts: Counter[str] = Counter()
        #: The placeholders whose originals are `bare`.
        self._numbers: set[str] = set()
        self._lock = threading.Lock()
        #: The people and the secrets that have been masked, for finding their later mentions.
        self.memory = MentionIndex()

    def __repr__(self) -> str:
        return f"Placeholders({len(self._names)} in use)"

    def __call__(self, span: Span, bare: bool = False) -> str:
        with self._lock:
            if (original := Original(span.text, bare)) not in self._names:
                tag = tag_of(span.label)
                self._add(f"[{tag}_{self._counts[tag] + 1}]", original)
            return self._names[original]

    def _add(self, name: str, original: Original) -> None:
        tag, _, number = name[1:-1].rpartition("_")
        self._names[original], self._originals[name] = name, original
        self._numbers.update([name] * original.bare)
        self._counts[tag] = max(self._counts[tag], int(number))

    def issued(self) -> Counter[str]:
        """How many of each tag are in use."""
        return self._counts.copy()

    def lookalikes(self, text: str, issued: Counter[str]) -> tuple[list[Span], list[Span]]:
        """The placeholders in a text that were among those `issued`, as in a chat's history, and
        other text that `restore` might take for one."""
        ours, others = [], []
        for match in _REWRITTEN.finditer(text):
            tag, number = _parts(match)
            span = Span(*match.span(), match[0], "text")
            if 0 < number <= issued[tag]:
                ours.append(span)
            elif _OURS.fullmatch(match[0]) or tag in self._counts or tag in _USUAL_TAGS:
                others.append(span)
        return ours, others

    def restore(self, text: str) -> str:
        """Return a text with the placeholders replaced by their originals.

        Args:
            text: The masked text, or a reply to it.
        """
        return self.restore_after("", text)

    def restore_after(self, before: str, text: str) -> str:
        """`before` is the character that `text` follows."""
        whole, parts, done = before + text, [], len(before)
        for match in _REWRITTEN.finditer(whole, done):
            if original := self._originals.get("[{}_{}]".format(*_parts(match))):
                start, end = match.span()
                # A backslash before it is Markdown's only if its other bracket has one too.
                start += match[0][0] == "\\" and match[0][-2] != "\\"
                if (
                    original.bare
                    and start > done
                    and whole[start - 1] == whole[end : end + 1] == '"'
                ):
                    start, end = start - 1, end + 1
                parts += [whole[done:start], original.text]
                done = end
        return "".join([*parts, whole[done:]])

    def undecided_from(self, text: str, first: int = 0) -> int:
        """Where the end of `text` starts that could still become one of these placeholders."""
        for start in range(max(first, len(text) - _LONGEST), len(text)):
            quoted = bool(self._numbers) and text[start] == '"'
            if quoted and text[text.rfind('"', first, start) + 1 : start] in self._numbers:
                continue  # This mark closes one.
            rest = text[start + quoted :]
            if quoted and (not rest or rest in self._originals):
                return start
            if (match := _UNFINISHED.match(text, start + quoted)) and self._could_become(match):
                return start
        return len(text)

    def _could_become(self, match: re.Match[str]) -> bool:
        name, opener = match["name"].removesuffix("\\"), match["opener"] or ""
        if match[0].endswith("}") and not opener.startswith("{{"):
            return False
        if not opener and not re.fullmatch(r"(?:[A-Z]|\\?_)*\d*", name):
            return False
        typed = _SEPARATOR.sub("", name.upper())
        return any(
            own.startswith(typed)
            or (
                typed.startswith(own)
                and typed[len(own) :].isdecimal()
                and int(typed[len(own) :]) <= count
            )
            for tag, count in self._counts.items()
            for own in [tag.replace("_", "")]
        )

    def save(self, path: StrPath) -> None:
        """Write the store to a JSON file that only its owner can read.

        Args:
            path: The file to write.

        Raises:
            InputError: `path` exists and is not a placeholder file.
        """
        require_writable(
            path := Path(path), OutputKind.from_format_name(FORMAT, is_replaced_whole=False)
        )
        originals = {name: own.text for name, own in self._originals.items()}
        bare = sorted(self._numbers)
        content = {"format": FORMAT, "version": VERSION, "originals": originals, "bare": bare}
        with open_atomically(path, private=True) as file:
            file.write(encode_utf8(json.dumps(content, indent=1)))

    @classmethod
    def load(cls, path: StrPath) -> "Placeholders":
        """Return the store in a file.

        Args:
            path: A file that `save` wrote.

        Raises:
            InputError: The file is missing, damaged or of a later version.
        """
        stored = read_stored_file(Path(path), _Stored, FORMAT, VERSION, "Restore it from a copy.")
        loaded = cls()
        for name, text in stored.originals.items():
            if _OURS.fullmatch(name):
                loaded._add(name, Original(text, name in stored.bare))
                label = name[1:].rpartition("_")[0].replace("_", " ").lower()
                loaded.memory.add_spans([Span(0, len(text), text, label)])
        return loaded

    @classmethod
    @contextlib.contextmanager
    def kept_in(cls, path: Path | None) -> Iterator["Placeholders | None"]:
        """Those of a file, if it exists, which is written again however the work ends."""
        kept = None if path is None else cls.load(path) if path.exists() else cls()
        try:
            yield kept
        finally:
            if path and kept:
                kept.save(path)

    def clear(self) -> None:
        """Delete every placeholder and original."""
        for table in (self._names, self._originals, self._counts, self._numbers, self.memory):
            table.clear()


def tag_of(label: str) -> str:
    return re.sub(r"\W+", "_", derive_prompt_name(label).upper())[:80]


def _parts(match: re.Match[str]) -> tuple[str, int]:
    tag = _SEPARATOR.sub("_", match["tag"] or match["bare"]).upper()
    return tag, int(match["number"] or match["count"])


#: A later part of the same text may bring these into use.
_USUAL_TAGS = {tag_of(label) for label in (*LABELS, "text")}
