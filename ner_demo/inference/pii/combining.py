"""Which of the models' spans to believe. The thresholds were chosen on development data.

Both name models learned from English news. The cased one misses names in lower case, and the
uncased one takes many words of other languages for names. See docs/pii.md.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from ...adapters.patterns.keys import label_of_key
from ...core.spans import Span
from ...text.lexicon import NAME_PARTICLES, TITLES, is_function_word

#: Start, end, label and score.
Found = tuple[int, int, str, float | None]

#: Each model is asked for spans that it holds less likely than not. See `TokenClassifier`.
EAGERNESS = {"encoder": 20.0, "encoder-uncased": 20.0, "privacy-filter": 10.0}
_LABELS = {"PER": "person", "ORG": "organization", "LOC": "location", "MISC": "nationality"}
#: Of the models' miscellaneous names, those that are formed as a people's or a faith's is.
_A_PEOPLE = re.compile(
    r"(?i)[^\W\d]{2,}(?:ans?|ish|ese|[aeiou]\w?[^aeiou]is?|ics?|ims?|ists?)|"
    r"french|dutch|greek|czech|swiss|welsh|thai|arabs?|jews?|hindus?"
)
#: The least score of a span in English text: from the cased model, then from the uncased one.
_ENGLISH = {"PER": (0.05, 0.1), "ORG": (0.5, 0.9), "LOC": (0.3, 0.2), "MISC": (0.9, 0.9)}
#: The same in other languages, where only capitalised words count. Inside a sentence a capital is
#: evidence by itself, except in German.
_FOREIGN = {"PER": (0.9, 0.5), "ORG": (1, 1), "LOC": (0.98, 0.5)}
_FOREIGN_INSIDE = {"PER": (0.1, 0.5), "ORG": (0.95, 0.95), "LOC": (0.5, 0.2)}
_FILTER_LABELS = {
    "private_person": "person",
    "private_address": "postal address",
    "private_date": "date",
    "private_email": "email",
    "private_phone": "phone",
    "private_url": "url",
    "account_number": "reference number",
    "secret": "secret",
}
_FILTER_THRESHOLD = 0.1
_WORD = re.compile(r"[^\W_]+(?:['’.-][^\W_]+)*")
_INSIDE = re.compile(r"[\w,:(] {0,2}$")
_SEPARATOR = re.compile(r'"? ?[:=]')
#: "Dr." identifies nobody.
_TITLE = re.compile(rf"(?i)(?:(?:{'|'.join(sorted(TITLES))})\b\.? +)+(?=\w)")
#: A number beside a place is a house number or a postcode.
_NUMBER_BEFORE = re.compile(r"(?<![\w.,:/-])(?:\d\d )?\d{1,5}[A-Za-z]?,? $")
_NUMBER_AFTER = re.compile(r",? \d{1,5}[A-Za-z]?(?![\w%]|[.,:/-]\d)")
#: What may stand between two parts of one name.
_WITHIN_A_NAME = re.compile(
    rf"[-'’]|\.? {{1,2}}(?:(?i:{'|'.join(sorted(NAME_PARTICLES - {'y'}))}) ){{0,2}}"
)


def names(text: str, readings: Sequence[Sequence[Span]], language: str | None) -> Iterator[Found]:
    """The names in one segment, from the cased model's spans and the uncased one's."""
    foreign = language not in (None, "en")
    for model, spans in enumerate(readings):
        for span in (span for span in spans if span.label in _LABELS):
            if span.label == "MISC" and (foreign or not _A_PEOPLE.fullmatch(text, *span[:2])):
                continue
            for start, end in _name_words(text, span, language, foreign):
                inside = language != "de" and _INSIDE.search(text, max(0, start - 4), start)
                thresholds = _ENGLISH if not foreign else _FOREIGN_INSIDE if inside else _FOREIGN
                is_key = _SEPARATOR.match(text, end) and label_of_key(text[start:end])
                if (span.score or 0) > thresholds[span.label][model] and not is_key:
                    yield start, end, _LABELS[span.label], span.score


def _name_words(
    text: str, span: Span, language: str | None, foreign: bool
) -> Iterator[tuple[int, int]]:
    """The runs of words in a span that can be part of a name."""
    run: list[re.Match[str]] = []
    for word in [*_WORD.finditer(text, span.start, span.end), None]:
        fits = word is not None and (
            not foreign or _is_capitalised(word[0]) or word[0] in NAME_PARTICLES
        )
        if run and (
            word is None or not fits or re.search(r'["\n:<>=]', text[run[-1].end() : word.start()])
        ):
            while run and _is_filler(run[0][0], language):
                del run[0]
            while run and _is_filler(run[-1][0], language):
                del run[-1]
            if run:
                yield run[0].start(), run[-1].end()
            run = []
        if word and fits:
            run.append(word)


def _is_capitalised(word: str) -> bool:
    return re.sub(r"^[dlDL]['’]", "", word)[:1].isupper()


def _is_filler(word: str, language: str | None) -> bool:
    return (
        word.isdecimal()
        or word in NAME_PARTICLES
        or (is_function_word(word, language) and word != "Will" and not word.isupper())
    )


def from_filter(text: str, spans: Iterable[Span]) -> Iterator[Found]:
    for span in spans:
        if (span.score or 0) > _FILTER_THRESHOLD:
            # A quotation mark inside a span would belong to the JSON or the CSV around it.
            for part in re.compile(r'[^\s",;:{}]([^"\n]*[^\s",;:{}])?').finditer(
                text, span.start, span.end
            ):
                if any(map(str.isalnum, part[0])):
                    yield *part.span(), _FILTER_LABELS[span.label], span.score


def joined(text: str, spans: Iterable[Span]) -> list[Span]:
    """Each mention whole, as one span."""
    whole: list[Span] = []
    for span in sorted(spans, key=lambda own: (own.start, -own.end, own.score is not None)):
        start, end, _, label, score = span
        if label in ("person", "titled name"):
            title = _TITLE.match(text, start, end)
            start, label = title.end() if title else start, "person"
        elif label == "location":
            before = _NUMBER_BEFORE.search(text, max(0, start - 10), start)
            after = _NUMBER_AFTER.match(text, end)
            start, end = before.start() if before else start, after.end() if after else end
        if whole and end <= whole[-1].end:
            continue
        last = whole[-1] if whole else None
        if (
            last
            and last.label == label
            and (
                start <= last.end
                or (label == "person" and _WITHIN_A_NAME.fullmatch(text, last.end, start))
            )
        ):
            whole.pop()
            start, score = (
                last.start,
                None if None in (score, last.score) else max(score or 0, last.score or 0),
            )
        whole.append(Span(start, end, text[start:end], label, score))
    return whole
