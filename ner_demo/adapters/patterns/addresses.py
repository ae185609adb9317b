"""Postal addresses in the orders that different countries use, and names after a title or
a word such as Hospital."""

import re
from collections.abc import Iterator

from ...text.lexicon import TITLES
from .shapes import GAP, NAME, UPPER, any_of, finder

#: After a street's name. From the common English street types and their abbreviations.
_TYPE_AFTER = any_of(
    "street st road rd avenue ave av boulevard blvd lane ln drive dr court ct place pl square sq "
    "way terrace close crescent circle highway hwy parkway pkwy trail row gardens grove park hill "
    "plaza alley walk loop parade quay mews pike heights "
    "strasse straße str platz weg allee gasse gade vej gate gata vei väg utca út u tér krt"
)
#: Before it, as in Romance and Slavic languages.
_TYPE_BEFORE = any_of(
    "rue avenue boulevard bd chemin impasse place quai route allée cours via viale vicolo piazza "
    "corso strada calle avenida avda av paseo plaza camino carrer carretera rua travessa praça "
    "estrada largo alameda ul ulica ulice al aleja nám jalan square passage faubourg ronda ctra "
    "pza glorieta travesía urbanización polígono"
)
#: Those of them that mean nothing else.
_SURE_BEFORE = any_of(
    "rue avenue boulevard bd chemin impasse quai allée calle avenida avda paseo carretera ctra "
    "plaza rua"
)
#: Joined to it, as in Germanic and Finnic languages.
_TYPE_JOINED = any_of(
    "straße strasse str weg platz gasse allee damm ring straat laan plein gracht dreef gatan vägen "
    "gränd gade vej vænget stræde veien vegen gata vegur braut katu tie kuja"
)
_LINK = any_of("de del della dei di da do dos das du des la le les el van von der den of the")
_NAMES = rf"{NAME}\.?(?:{GAP}(?:{_LINK}{GAP}){{0,2}}(?:[dl]['’])?{NAME}\.?){{0,3}}"
_HOUSE = r"\d{1,6}[A-Za-z]?(?:[-/]\d{1,5}[A-Za-z]?)?\b"
_UNIT = (
    rf"\b(?i:apt|apartment|suite|ste|unit|flat|floor|room|building|bldg|psc|(?:p\.?{GAP}?o\.?{GAP})?box)"
    rf"\.?{GAP}#?{_HOUSE}"
)
#: Postcodes that nothing else looks like: British, Canadian, and American after a state.
_SURE_POSTCODE = (
    rf"\b(?:[A-Z]{{1,2}}\d[A-Z\d]?{GAP}\d[A-Z]{{2}}|[A-Z]\d[A-Z]{GAP}?\d[A-Z]\d|"
    rf"(?:[ADF]PO{GAP})?[A-Z]{{2}}{GAP}\d{{5}}(?:-\d{{4}})?)\b"
)
_POSTCODE = (
    rf"(?:{_SURE_POSTCODE}|(?:[A-Z]{{1,2}}-)?(?:\d{{2,5}}-\d{{3,4}}|\d{{3}}{GAP}\d\d|\d{{3,6}})\b)"
)
_SEPARATOR = r"(?:[.,]?\s{1,4}(?:[>,]\s{0,3})?)"
_STREET = finder(
    rf"\b{_HOUSE},?{GAP}(?:(?:{NAME}\.?|\d{{1,3}}(?:st|nd|rd|th)){GAP}){{1,4}}(?i:{_TYPE_AFTER})\b"
    rf"(?:{GAP}(?:[NS][EW]?|[EW]|North|South|East|West)\b)?",
    rf"(?i)\b{_HOUSE}{GAP}(?:[a-z]{{2,20}}{GAP}){{1,2}}(?:street|road|avenue|boulevard|lane)\b",
    rf"\b(?:{_HOUSE},?{GAP})?(?:{_NAMES}{GAP}(?i:{_TYPE_AFTER})|(?:{NAME}{GAP})?[{UPPER}][\w-]{{1,30}}"
    rf"{_TYPE_JOINED})\.?,?{GAP}{_HOUSE}",
    rf"\b{_HOUSE},?{GAP}(?i:{_TYPE_BEFORE})\.?{GAP}(?:{_LINK}{GAP}){{0,2}}(?:[dl]['’])?{_NAMES}",
    rf"\b(?:(?i:{_TYPE_BEFORE})\.?{GAP}|C/{GAP}?)(?:{_LINK}{GAP}){{0,2}}{_NAMES},?{GAP}{_HOUSE}",
    rf"\b(?:{_HOUSE},?{GAP})?{_NAMES}{GAP}(?:Street|Road|Avenue|Boulevard|Lane)\b",
    # Without a known street type, require a unit or a postcode after it.
    rf"\b(?:{_HOUSE},?{GAP}{_NAMES}(?:{GAP}{_HOUSE})?|{_NAMES}{GAP}{_HOUSE})"
    rf"(?={_SEPARATOR}{_UNIT}|\.?[,\n]\s{{0,3}}(?:{_NAMES}{_SEPARATOR}){{0,3}}{_POSTCODE})",
    # In lower case, as people type in a chat.
    rf"(?i)\b{_HOUSE}{GAP}(?:[a-z]{{3,20}}{GAP}){{1,2}}(?:rd|st|ave|blvd|ln|dr|crescent|terrace)\b",
    rf"(?i)\b{_HOUSE}(?:{GAP}(?:bis|ter))?,?{GAP}{_SURE_BEFORE}\.?{GAP}(?:{_LINK}{GAP}){{0,2}}(?:[dl]['’])?"
    rf"[^\W\d][\w'’-]{{1,30}}+(?:{GAP}(?:{_LINK}{GAP})?(?-i:{NAME})){{0,3}}",
    rf"\b(?:(?i:{_SURE_BEFORE})\.?{GAP}|C/{GAP}?)(?:{_LINK}{GAP}){{0,2}}(?:[dl]['’])?{_NAMES}"
    rf"(?:,?{GAP}(?:(?i:n[.ºo°]{{1,2}}|número|km){GAP}?)?(?:{_HOUSE}|s/n))?",
    rf"(?i)\b[^\W\d]{{3,30}}(?:straße|strasse|str\.){GAP}{_HOUSE}",
    # A postcode before its town, as most of Europe writes it.
    rf"(?<![\w.,/-])(?:[DEF]-)?\d{{5}}\.?(?:{GAP}|-){_NAMES}",
    rf"(?i)\b[a-z]{{1,2}}\d[a-z\d]?{GAP}\d[abd-hjlnp-uw-z]{{2}}\b(?<!\dst|\dnd|\drd|\dth)",
    _UNIT,
    _SURE_POSTCODE,
)
#: What may follow a street: units, then a town and a region that lead to a postcode.
_REST = re.compile(
    rf"(?:{_SEPARATOR}{_UNIT}|,?{GAP}?-?\d{{1,2}}\.?[ºª°oa](?:{GAP}?(?:[A-H]\b|(?i:izq|dch|der)\w{{0,6}}))?){{0,3}}"
    rf"(?:(?:,?{GAP}[a-z]{{3,20}}){{0,2}},?{GAP}[a-z]{{1,2}}\d[a-z\d]?{GAP}?\d[a-z]{{2}}\b)?"
    rf"(?:{_SEPARATOR}(?:{_NAMES}{_SEPARATOR}){{0,4}}{_POSTCODE}(?:{GAP}{NAME}){{0,2}}"
    rf"|(?:\.?,{GAP}{NAME}(?:{GAP}{NAME}){{0,2}}(?=[,.\n]|$)){{1,3}})?"
)
_TITLE = any_of(
    " ".join(sorted(title.title() for title in TITLES - {"jr"}))
    + r" M(?=\.) DR MME MR monsieur madame docteur"
)
_INSTITUTION = any_of(
    "Hospital Hôpital Hopital CHU CHR Clinique Clínica Klinik Klinikum Krankenhaus Universidad "
    "Université Universität Universitätsklinikum Institut Instituto Fundación Fondation "
    "Complejo_Hospitalario Centre_Hospitalier Centro_de_Salud Facultad"
)


def _addresses(text: str) -> Iterator[tuple[int, int]]:
    for start, end in _STREET(text):
        rest = _REST.match(text, end)
        yield start, rest.end() if rest else end


FINDERS = {
    "postal address": _addresses,
    "organization": finder(
        rf"\b{_INSTITUTION}(?:{GAP}(?:{_LINK}{GAP}){{0,2}}(?:[dl]['’])?(?:{NAME}|\d\d(?={GAP}de))){{1,6}}"
    ),
    "titled name": finder(
        rf"\b{_TITLE}\.?(?:{GAP}(?:{_LINK}{GAP}){{0,2}}(?:(?:[{UPPER}]\.-?){{1,4}}(?:{NAME})?|{NAME})){{1,5}}"
    ),
}
