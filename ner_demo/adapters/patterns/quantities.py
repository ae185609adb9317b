"""Dates, times, amounts and ages, in English and the main languages of western Europe."""

import re
import unicodedata

from ...extras import import_optional
from .shapes import GAP, Finder, any_of, finder

_FULL_MONTH = any_of(
    "January February March April June July August September October November December"
)
_SHORT_MONTH = any_of("May Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Nov Dec")
#: A month that stands beside a number. "may" and "march" are verbs too, but rarely there.
_MONTH = rf"(?i:{_FULL_MONTH}|{_SHORT_MONTH})\b"
_DAY = r"[0-3]?\d(?:st|nd|rd|th|er|º|o)?\b"
_YEAR = r"(?:1[89]|20)\d\d"
_WEEKDAY = r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day"
_TIME = (
    rf"(?:[0-2]?\d:[0-5]\d(?::[0-5]\d(?:\.\d{{1,9}})?)?(?:Z|[+-]\d\d:?\d\d)?"
    rf"(?:{GAP}?(?i:[ap]\.m\.|[ap]m\b))?|[01]?\d(?:\.[0-5]\d)?{GAP}?(?i:[ap]\.m\.|[ap]m\b))"
)
_SPELLED = any_of(
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety "
    "hundred thousand"
)
_COUNT = rf"(?:\d{{1,3}}|(?i:{_SPELLED}(?:(?:-|{GAP}){_SPELLED}){{0,3}}))"
_NUMBER = (
    rf"\d{{1,15}}(?:(?:[,.']|{GAP}(?=\d{{3}}\b))\d{{1,3}}){{0,6}}"
    rf"(?:{GAP}?(?:k|m|bn|thousand|million|billion|trillion)\b)?"
)
_CODE = any_of(
    "USD EUR GBP JPY CNY INR CHF CAD AUD NZD SEK NOK DKK ISK PLN CZK HUF RON BGN RUB UAH TRY TRL "
    "BRL MXN ZAR KRW SGD HKD AED SAR ILS BTC ETH"
)
_CURRENCY = any_of(
    "dollars? euros? pounds?(?:_sterling)? cents? pence yen yuan rupees? francs? pesos? liras? "
    "lire ro?ubles? zlotys? kron(?:a|e|or|er) crowns? dinars? dirhams? shillings? forints? bucks"
)
_SYMBOL = "[$€£¥₹₽₩₺₿]"


def _month_names(width: str) -> str:
    """From Babel, each also as it is typed without accents."""
    names = import_optional("babel.dates", "patterns").get_month_names
    languages = ("de", "es", "fr", "it", "pt", "nl")
    found = {name.rstrip(".") for own in languages for name in names(width, locale=own).values()}
    found |= {unicodedata.normalize("NFD", own).encode("ascii", "ignore").decode() for own in found}
    return any_of(" ".join(map(re.escape, sorted(found))))


_OF = rf"\.?(?:{GAP}(?:de|del|di|del?{GAP}año))?,?(?:{GAP}|[-/])"
#: Unlike 03.01.12, the form 3.1.12 is a version unless a word says that it is a date.
_SHORT_DATE = r"[0-3]?\d\.[01]?\d\.\d\d(?![-/.]?\d)"
_YEARS = any_of("años? ans anos anni jahren? jaar meses mois monaten?")


def dates_in_other_languages() -> Finder:
    """Dates with the name of a month. This is a function because it needs Babel."""
    month, short = _month_names("wide"), _month_names("abbreviated")
    return finder(
        rf"(?i)\b{_DAY}(?:{_OF})?(?:{month}\b(?:{_OF}(?:{_YEAR}|\d\d)\b)?|"
        rf"{short}\b{_OF}(?:{_YEAR}|\d\d)\b)",
        rf"(?i)\b{month}(?:{_OF}{_YEAR}|[-/]\d\d)\b",
        rf"(?i)\b(?:en|im|début|fin|depuis|desde|mes{GAP}de|mois{GAP}de){GAP}(?P<it>{month})\b",
    )


FINDERS = {
    "date": finder(
        rf"\b(?:\d{{4}}([-/.])[01]?\d\1[0-3]?\d|(?!\d\.|\d\d\.\d\.)[0-3]?\d([-/.])[0-3]?\d\2\d\d|"
        rf"[0-3]?\d{GAP}?([-/.|]){GAP}?[0-3]?\d{GAP}?\3{GAP}?\d{{4}}|[0-3]\d [01]\d {_YEAR})"
        rf"(?:(?:T|,?{GAP}){_TIME})?(?![-/.]?\d)",
        rf"(?i)\b(?:am|vom|bis|den|geb\.|le|du|el|on|born|dob:?){GAP}(?P<it>{_SHORT_DATE})",
        rf"(?i)\b(?:le|du|au|am|vom|el){GAP}(?P<it>[0-3]\d[/.][01]\d)(?![/.]?\d)",
        rf"\b(?:{_WEEKDAY},?{GAP})?(?:{_DAY}(?:{GAP}(?:and|to){GAP}{_DAY})?(?:{GAP}of)?(?:{GAP}|-)"
        rf"{_MONTH}|{_MONTH}\.?{GAP}(?:the{GAP})?{_DAY})(?:(?:\.?,?{GAP}|-){_YEAR})?\b",
        rf"\b{_MONTH}\.?,?{GAP}(?:of{GAP})?{_YEAR}\b",
        rf"\b(?:{_FULL_MONTH}|{_WEEKDAY})\b",
        rf"(?<![\w.,/$€£-])(?:[01]?\d/)?{_YEAR}(?:s|[-/]\d\d(?:\d\d)?)?\b(?![.,/-]\d)",
        rf"\b{_TIME}(?!\d)",
        rf"\b{_COUNT}(?:{GAP}|-)(?:year|month|week|day)s?\b(?!(?:{GAP}|-)old)",
    ),
    "amount": finder(
        rf"(?:\b[A-Z]{{1,3}}(?=\$))?(?:{_SYMBOL}|\b{_CODE}){GAP}?{_NUMBER}",
        rf"(?<![\w.,])(?:{_NUMBER}|{_COUNT}){GAP}?(?:{_SYMBOL}|%|per{GAP}?cent\b|{_CODE}\b|"
        rf"(?:[A-Z][A-Za-z]{{1,12}}{GAP})?(?i:{_CURRENCY})\b(?:{GAP}\([A-Z]{{3}}\))?)",
    ),
    "age": finder(
        rf"\b{_COUNT}(?:{GAP}|-)?(?:(?:years?|yrs?|months?)(?:{GAP}|-)(?:old|of{GAP}age)|y/?o)\b",
        rf"(?i)\b\d{{1,3}}(?:{GAP}?años\b(?={GAP}de{GAP}edad)|{GAP}Jahre{GAP}alt|-jährige?[rn]?)",
        rf"(?i)\b(?:(?:var[oó]n|mujer|hombre|niñ[oa]|paciente|âgée?|homme|femme|patiente?|alter)"
        rf"(?:{GAP}\w{{1,12}})?{GAP}(?:de|von)|edad:?|âge{GAP}?:){GAP}(?P<it>\d{{1,3}}{GAP}?{_YEARS})\b",
        rf"(?i:\b(?:aged?:?(?:{GAP}(?:of|is))?|turn(?:s|ed|ing))){GAP}(?P<it>{_COUNT})\b",
    ),
}
