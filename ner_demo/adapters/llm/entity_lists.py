"""Finds the list of entities in a reply, which may hold reasoning, prose and code fences too."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...messages.errors import quote_value
from ..errors import ExtractionError

_REASONING_END = re.compile(r"</(?:think|thinking|reasoning)>|\[/THINK\]|<\|channel\|>final")
_JSON_START = re.compile(r'\{\s*"|\[\s*\{')
_EMPTY_ARRAY = re.compile(r"\s*(?:```\w*\s*)?\[\s*\]\s*(?:```\s*)?")
_ENTITIES_KEY = re.compile(r'"entities"\s*:\s*\[')
_LABEL_KEY = re.compile(r'"label"\s*:\s*"')
_MAX_DECODE_ATTEMPTS = 100
#: Without `strict`, a string may contain a raw newline or tab.
_DECODER = json.JSONDecoder(strict=False)


class _EntityList(NamedTuple):
    start: int
    end: int
    entities: list[Any]


def parse_entity_list(content: Any) -> list[Any]:
    """Return the entities of a reply.

    Raises:
        ExtractionError: `content` has no entity list, or has several that differ.
    """
    answer = _remove_reasoning(content if isinstance(content, str) else "")
    if _EMPTY_ARRAY.fullmatch(answer):
        return []
    entity_lists = list(_find_entity_lists(answer))
    if not entity_lists:
        raise ExtractionError(
            f'The reply is not JSON with a list of "entities": {quote_value(content)}.'
        )
    if _is_ambiguous(answer, entity_lists):
        raise ExtractionError(
            f"The reply has several different answers, so none was chosen: {quote_value(content)}."
        )
    return entity_lists[0].entities


def _remove_reasoning(content: str) -> str:
    with contextlib.suppress(ValueError, RecursionError):
        _DECODER.decode(content)
        return content  # An end marker inside valid JSON is part of a mention.
    answer = _REASONING_END.split(content)[-1]
    # Unterminated reasoning may contain a draft, which isn't an answer.
    return "" if "<think>" in answer.partition("{")[0] else answer


def _find_entity_lists(answer: str) -> Iterator[_EntityList]:
    """Yield each object with `entities`, and each array of entities that no key precedes."""
    position = 0
    for _ in range(_MAX_DECODE_ATTEMPTS):
        match = _JSON_START.search(answer, position)
        if match is None:
            return
        start = match.start()
        position = start + 1
        try:
            value, end = _DECODER.raw_decode(answer, start)
        except (ValueError, RecursionError):
            continue
        if isinstance(value, dict):
            entities = value.get("entities")
        elif re.search(r'"\s*:\s*\Z', answer[max(0, start - 80) : start]):
            entities = None
        else:
            entities = value if "label" in value[0] else None
        if isinstance(entities, list):
            yield _EntityList(start, end, entities)
            position = end


def _is_ambiguous(answer: str, entity_lists: list[_EntityList]) -> bool:
    """Return whether the lists differ, or the reply has entities that none of them contains."""
    unparsed_parts = []
    position = 0
    for start, end, entities in entity_lists:
        has_duplicate_key = len(_ENTITIES_KEY.findall(answer, start, end)) > 1
        if has_duplicate_key or entities != entity_lists[0].entities:
            return True
        unparsed_parts.append(answer[position:start])
        position = end
    unparsed_text = " ".join([*unparsed_parts, answer[position:]])
    return bool(_ENTITIES_KEY.search(unparsed_text) or _LABEL_KEY.search(unparsed_text))
