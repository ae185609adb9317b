"""Cutting a text into the sentences that the name models were trained on.

A segment's end depends only on what follows its start, and on little beyond it. So a stream that
releases whole segments reads the same ones as a pass over the whole text.
"""

import re

from ...text.lexicon import TITLES

LONGEST = 300
#: A line shorter than this stays with the next, as a greeting does with the name under it.
_SHORTEST = 24
_END = re.compile(
    r"""(?<![\w.])(?P<word>\w*+)[.!?]+["')]?\s+(?=\S)|\n\s*+(?=\S)|[。！？]|["}\]],(?=\s?["{])"""
)
_GAP = re.compile(r"(?s).*[\s,;&](?=\S)")
_ABBREVIATIONS = TITLES | {"st", "av", "avda", "no", "nr", "str", "mt", "inc", "vs", "etc"}


def segment_starts(text: str) -> list[int]:
    starts = [0]
    while (start := _next_start(text, starts[-1])) is not None:
        starts.append(start)
    return starts


def _next_start(text: str, start: int) -> int | None:
    for end in _END.finditer(text, start, start + LONGEST + 1):
        word = end["word"]
        is_short = word is not None and (len(word) == 1 or word.lower() in _ABBREVIATIONS)
        if end.end() - start >= _SHORTEST and not is_short and end.end() < len(text):
            return end.end()
    if len(text) - start <= LONGEST:
        return None
    gap = _GAP.match(text, start + _SHORTEST, start + LONGEST + 1)
    return gap.end() if gap else start + LONGEST
