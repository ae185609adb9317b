"""What the patterns are built from.

Every pattern takes linear time: each repetition is either bounded, or possessive and anchored at
the start of its run, so that no stretch of text is scanned from each of its characters.
"""

import re
from collections.abc import Callable, Iterator

from ...text.words import classify_characters

Finder = Callable[[str], Iterator[tuple[int, int]]]

#: The capitals of the Latin, Greek and Cyrillic alphabets.
UPPER = "".join(filter(str.isupper, map(chr, range(0x530)))) + "\u1e00-\u1eff"
#: A word with a capital first, such as `O'Neil` or `Saint-Denis`.
NAME = rf"[{UPPER}][\w'’-]{{0,40}}+"
GAP = r"(?: {1,3})"


_SPACES = "\t\u00a0\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_PLAIN = str.maketrans(dict.fromkeys(_SPACES, " ") | dict.fromkeys("‐‑‒–—―−－", "-") | {"＠": "@"})


def plain(text: str, unspaced: str) -> str:
    """The text with one kind of space and dash, at the same offsets.

    An accent counts as a letter, and a letter of a script without spaces becomes `unspaced`.
    """
    if text.isascii():
        return text.replace("\t", " ")
    stand_ins = {"m": "a", "u": unspaced}
    return "".join(map(stand_ins.get, classify_characters(text), text.translate(_PLAIN)))


def any_of(words: str) -> str:
    """Alternatives parted by spaces, the longest first. `_` stands for a space."""
    return f"(?:{'|'.join(sorted(words.split(), key=len, reverse=True)).replace('_', GAP)})"


def finder(*patterns: str, valid: Callable[[str], object] = bool) -> Finder:
    """Each match that is `valid`. If a pattern has a group named `it`, that is the span."""
    compiled = [re.compile(pattern) for pattern in patterns]

    def find(text: str) -> Iterator[tuple[int, int]]:
        for pattern in compiled:
            group = pattern.groupindex.get("it", 0)
            yield from (m.span(group) for m in pattern.finditer(text) if valid(m[group]))

    return find


def together(*finders: Finder) -> Finder:
    return lambda text: (span for find in finders for span in find(text))
