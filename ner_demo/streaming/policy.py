"""A team's own rules: how each label is masked, its own patterns, and deny and allow lists."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..adapters.dictionary_file import read_entries
from ..analysis.mentions import PhraseMatcher, compute_phrase_key
from ..core.labels import NATIONAL_ID, canonicalize_label, find_matching_label
from ..core.spans import Span
from ..io.text import StrPath, read_text
from ..messages.errors import InputError, format_list, format_suggestion, quote_value
from ..text.normalization import normalize_text
from .masks import MASKS

#: In place of a mask: this label stays readable.
KEEP = "keep"
_KEYS = ("mask", "labels", "patterns", "deny", "allow")
_DENIED = "denied"


@dataclass(frozen=True)
class Policy:
    #: The file, for messages.
    name: str = ""
    mask: str | None = None
    #: From a label to its own mask, or to `KEEP`.
    labels: Mapping[str, str] = field(default_factory=dict)
    patterns: tuple[tuple[str, re.Pattern[str]], ...] = ()
    #: From each phrase to its label.
    denied: Mapping[str, str] = field(default_factory=dict)
    allowed: tuple[str, ...] = ()

    @classmethod
    def read(cls, given: "StrPath | Policy | None") -> "Policy":
        if given is None or isinstance(given, Policy):
            return given or cls()
        path = Path(given)
        try:
            return _policy(tomllib.loads(read_text(path)), path)
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f"{path}: this is not valid TOML: {error}. Put a pattern in single quotes."
            ) from None

    @property
    def own_labels(self) -> list[str]:
        return list(dict.fromkeys([*(label for label, _ in self.patterns), *self.denied.values()]))

    def require_known(self, detected: Iterable[str]) -> None:
        known = {label: label for label in (*detected, *self.own_labels)}
        for label in self.labels:
            if not find_matching_label(label, known):
                raise InputError(
                    f"{self.name}: [labels] has {quote_value(label)}, which nothing here detects."
                    f"{format_suggestion(label, known)} Choose from: {format_list(known, 40)}."
                )

    def mask_for(self, label: str) -> str | None:
        policy_label = find_matching_label(label, {name: name for name in self.labels})
        if policy_label is None:
            return None
        # A detector's `national id` may be of any country, so keeping `US_SSN` can't release it.
        is_narrower = (
            canonicalize_label(label) == NATIONAL_ID
            and canonicalize_label(policy_label) != NATIONAL_ID
        )
        mask = self.labels[policy_label]
        return None if mask == KEEP and is_narrower else mask

    def applied(self, text: str, spans: Iterable[Span]) -> list[Span]:
        """A detector's spans without those that may stay, and with the policy's own."""
        spans = list(spans)
        if self.labels:
            spans = [span for span in spans if self.mask_for(span.label) != KEEP]
        for allowed in self._allowed.find_phrases(text) if self.allowed else ():
            spans = [s for s in spans if not allowed.start <= s.start < s.end <= allowed.end]
        own = [*self._matches(text), *self._denied.find_phrases(text)]
        places = {span[:2] for span in own}  # There the policy's label is the one that counts.
        return [*(span for span in spans if span[:2] not in places), *own]

    def _matches(self, text: str) -> Iterator[Span]:
        view = normalize_text(text if self.patterns else "")
        for label, pattern in self.patterns:
            matches = (own.span() for own in pattern.finditer(view.text))
            yield from (
                view.to_source_span(start, end, label) for start, end in matches if start < end
            )

    @cached_property
    def _denied(self) -> PhraseMatcher:
        return PhraseMatcher(dict(self.denied))

    @cached_property
    def _allowed(self) -> PhraseMatcher:
        return PhraseMatcher(dict.fromkeys(self.allowed, KEEP))


def _policy(content: dict[str, Any], path: Path) -> Policy:
    def require(condition: object, fault: str) -> None:
        if not condition:
            raise InputError(f"{path}: {fault}")

    def table(name: str) -> dict[str, Any]:
        require(
            isinstance(own := content.get(name, {}), dict), f"{name} must be a table, as [{name}]."
        )
        return dict(own)

    def strings(name: str, value: Any) -> list[str]:
        items = [value] if isinstance(value, str) else value
        is_list = isinstance(items, list) and all(isinstance(own, str) for own in items)
        require(is_list, f'{name} must be a list of strings, as in ["Acme"].')
        return list(items)

    for key in content:
        require(
            key in _KEYS,
            f"{quote_value(key)} is no setting.{format_suggestion(key, _KEYS)} They are: "
            f"{format_list(_KEYS)}.",
        )
    for name in ("labels", "patterns", "deny"):
        inner = content.get(name)
        for key in {"mask", "allow"}.intersection(inner if isinstance(inner, dict) else ()):
            raise InputError(f"{path}: {key} stands under [{name}]. Move it above the first table.")
    labels, mask = table("labels"), content.get("mask")
    require(
        mask in (None, *MASKS),
        f"the mask {quote_value(mask)} is unknown. Choose from: {format_list(MASKS)}.",
    )
    for label, own in labels.items():
        require(
            own in (*MASKS, KEEP),
            f"{label} has the mask {quote_value(own)}. Choose from: {format_list([*MASKS, KEEP])}.",
        )

    patterns = [
        (label, own) for label, value in table("patterns").items() for own in strings(label, value)
    ]
    given = content.get("deny", {})
    if isinstance(given, str):  # A dictionary file.
        denied = dict(read_entries(path.parent / given, None))
    else:
        lists = given if isinstance(given, dict) else {_DENIED: given}
        denied = {own: label for label, value in lists.items() for own in strings("deny", value)}
    allowed = strings("allow", content.get("allow", []))
    for phrase in (*denied, *allowed):
        require(
            any(map(str.isalnum, phrase)),
            f"the entry {quote_value(phrase)} has no word, so it can't match.",
        )
        require(
            not re.search(r"\w[,\t][a-z ]+$|^\^|\\[dw]|\.\*", phrase),
            f"the entry {quote_value(phrase)} would be looked for exactly as it is. Give a label "
            'as product = ["Zephyr"] under [deny], and a regular expression under [patterns].',
        )
    both = set(map(compute_phrase_key, denied)) & set(map(compute_phrase_key, allowed))
    require(
        not both,
        f"{format_list(map(' '.join, sorted(both)))} is both denied and allowed. Keep one.",
    )
    compiled = tuple(
        (label, _compiled(own, f"{path}: the pattern of {quote_value(label)}"))
        for label, own in patterns
    )
    policy = Policy(str(path), mask, labels, compiled, denied, tuple(allowed))
    for label in policy.own_labels:
        require(
            policy.mask_for(label) != KEEP,
            f"{quote_value(label)} is kept, so its entries would never be masked.",
        )
    return policy


def _compiled(pattern: str, what: str) -> re.Pattern[str]:
    if "\b" in pattern:
        raise InputError(
            f"{what} holds a backspace, which \\b is in double quotes. Use single quotes."
        )
    try:
        compiled = re.compile(pattern, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"{what} is no regular expression: {error}. Correct it.") from None
    if compiled.fullmatch(""):
        raise InputError(f"{what} matches an empty text. Make it need a character.")
    if re.search(r"(?<![\\\[])\$\w|(?<!\\)\w\^", pattern):
        raise InputError(
            f"{what} has ^ or $ inside it, so it can't match. Write \\^ or \\$ for the sign."
        )
    return compiled
