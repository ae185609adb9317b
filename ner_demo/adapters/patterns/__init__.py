"""`patterns`: identifiers that have a shape, such as emails, cards, dates and addresses."""

import re
from collections.abc import Sequence

from ...core.prediction import Prediction
from ...core.spans import Span
from ...extras import import_optional
from ...models import Pin
from ...text.normalization import normalize_text
from ...text.passage import Passage
from ..base import Adapter, Backend
from ..settings import Settings
from .keys import NOT_PII, keyed_values
from .shapes import plain, together

#: If two labels match the same characters, the one listed first wins.
LABELS = (
    *("secret", "email", "url", "ip address", "iban", "card", "national id", "date", "phone"),
    *("amount", "age", "postal address", "titled name", "person", "username", "organization"),
    *("location", "reference number"),
)
_RANKS = {label: rank for rank, label in enumerate((NOT_PII, *LABELS))}
#: These match a date's digits too. Whoever leaves dates out wants those kept.
_LIKE_DATES = ("phone", "reference number")
#: Where an address in Latin letters touches Chinese, the Chinese is the sentence around it.
_LATIN_ADDRESS = re.compile(r"[A-Za-z\d]@[A-Za-z\d-]++\.[A-Za-z]|//[A-Za-z\d]|www\.")


class Patterns(Adapter):
    backend = Backend("patterns", 2, ("phonenumbers", "python-stdnum", "detect-secrets", "babel"))
    labels = LABELS

    def __init__(self, pin: Pin, settings: Settings) -> None:
        self.identity = {}

    def load(self) -> None:
        for library in ("phonenumbers", "stdnum", "detect_secrets"):
            import_optional(library, "patterns")
        from . import addresses, identifiers, quantities, secrets

        self._finders = (
            identifiers.FINDERS | quantities.FINDERS | addresses.FINDERS | secrets.FINDERS
        )
        self._finders["date"] = together(
            self._finders["date"], quantities.dates_in_other_languages()
        )

    def predict(self, passages: Sequence[Passage], labels: Sequence[str]) -> list[Prediction]:
        return [Prediction(self._find(text, labels)) for text, _ in passages]

    def _find(self, text: str, labels: Sequence[str]) -> list[Span]:
        view = normalize_text(text)
        # Chinese runs straight into a number, but can be part of an email or a URL.
        apart, joined = plain(view.text, "|"), plain(view.text, "a")
        found = [own for own in keyed_values(apart) if own[2] in labels or own[2] == NOT_PII]
        for label in (label for label in labels if label in self._finders):
            matches = list(self._finders[label](apart))
            if matches and label in _LIKE_DATES and "date" not in labels:
                dates = {at for bounds in self._finders["date"](apart) for at in range(*bounds)}
                matches = [bounds for bounds in matches if not dates.issuperset(range(*bounds))]
            found += [(*bounds, label) for bounds in matches]
            if label in ("email", "url") and joined != apart:
                others = self._finders[label](joined)
                found += [
                    (*own, label) for own in others if not _LATIN_ADDRESS.search(view.text, *own)
                ]
        spans, reach = [], 0
        for start, end, label in sorted(found, key=lambda own: (own[0], -own[1], _RANKS[own[2]])):
            if end > max(reach, start):  # Drop contained spans, but keep partly overlapping ones.
                reach = end
                spans += [view.to_source_span(start, end, label)] if label != NOT_PII else []
        if '\\"' in text and "secret" in labels:  # In the view, an escaped mark ends the value.
            known = {span[:2] for span in spans}
            values = (
                own for own in keyed_values(text) if own[2] == "secret" and own[:2] not in known
            )
            spans += [Span(a, b, text[a:b], label) for a, b, label in values if text[a - 1] == '"']
        return spans


create = Patterns
