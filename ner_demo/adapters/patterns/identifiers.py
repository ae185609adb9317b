"""Emails, URLs and numbers. A number that fails its check is still a reference number."""

import ipaddress
import re
from collections.abc import Callable, Iterator

from ...extras import LazyModule
from .shapes import GAP, Finder, any_of, finder, together

phonenumbers = LazyModule("phonenumbers", "patterns")
iban, luhn = LazyModule("stdnum.iban", "patterns"), LazyModule("stdnum.luhn", "patterns")

#: National schemes with a check digit or, in the case of the US, fixed ranges.
_NATIONAL = [
    LazyModule(f"stdnum.{name}", "patterns")
    for name in (
        *("us.itin", "ca.sin", "gb.nhs", "au.tfn", "ie.pps", "in_.aadhaar", "in_.pan", "za.idnr"),
        *("es.dni", "es.nie", "fr.nir", "de.idnr", "it.codicefiscale", "nl.bsn", "be.nn"),
        *("se.personnummer", "no.fodselsnummer", "fi.hetu", "pl.pesel", "br.cpf", "cn.ric"),
    )
]
#: A number without a country code is tried as one of these countries'.
_REGIONS = ("US", "GB", "DE", "FR", "ES", "IT", "IN", "AU", "BR", "NL", "SE", "PL")
_TOP_LEVEL = any_of(
    "com org net edu gov mil int info biz io co ai app dev me tv eu us uk ca au nz ie za in de fr "
    "es it nl be ch at se no dk fi is pl cz sk hu ro gr pt br mx ar ru ua tr cn jp kr sg hk"
)
_AT = rf"(?:{GAP}?[\[({{<](?:at|@)[\])}}>]{GAP}?|{GAP}@{GAP}|@)"
_DOT = rf"(?:{GAP}?[\[({{<](?:dot|\.)[\])}}>]{GAP}?|{GAP}(?:dot|punkt|punto|point|\.){GAP})"
#: Versions, and names of algorithms, encodings and standards.
_TECHNICAL = re.compile(
    r"(?i)v?\d{1,3}(?:\.\d{1,3}){2}(?:[-.]?(?:rc|a|b|dev|post)\d*)?|x86[-_]64|"
    r"(?:sha\d?|md|aes|rsa|[her]s|ed|utf|iso|rfc|cp|ipv|u?int|float|base|x|h|http|tls|pkcs|covid)"
    r"[-_/v]?\d{1,5}(?:[-.](?:\d{1,2}|gcm|cbc))?(?:sum)?|"
    r"[\d.,/-]+(?:[mµμnkcd]?[glm]\d?|mmol|mmhg|u?i|[kmgt]i?b|ms|h\d\d)(?:/[\d.]*[a-zµμ]{1,4}\d?)*"
)
_JOINT = r"[ .\n-]{0,3}"
_CUE = any_of(
    r"no\.? nos\. nr\.? number id ref\.? reference account code pin cvv cvc password passcode "
    "passport licen[cs]e plate policy invoice order case ticket serial zip postcode port "
    "nummer número numéro nº n°"
)


def _is_ip_address(text: str) -> bool:
    try:
        return bool(ipaddress.ip_address(text)) and (len(text) > 4 or text == "::1")
    except ValueError:
        return False


def _digits(text: str) -> str:
    return "".join(str(int(char)) for char in text if char.isdecimal())


def _is_card(text: str) -> bool:
    digits = _digits(text) if text[0].isdecimal() and text[-1].isdecimal() else ""
    return 12 <= len(digits) <= 19 and bool(luhn.is_valid(digits))


def _is_iban(text: str) -> bool:
    return bool(iban.is_valid(re.sub(r"[\s-]", "", text), check_country=False))


def _is_national_id(text: str) -> bool:
    return len(_digits(text)) >= 4 and any(scheme.is_valid(text) for scheme in _NATIONAL)


def _is_phone(text: str) -> bool:
    """A country code or grouped digits make a possible number a phone. Bare ones must be valid."""
    whole = re.fullmatch(r"[+(\d].*\d", text) and ("/" not in text or text[0] in "0+(")
    is_decimal = re.fullmatch(r"(?!\d{3}\.\d{4}$)\d+\.\d+", text)
    if not whole or is_decimal or _TECHNICAL.fullmatch(text) or not 7 <= len(_digits(text)) <= 21:
        return False
    check = phonenumbers.is_valid_number if text.isdecimal() else phonenumbers.is_possible_number
    for region in _REGIONS[:1] if text[0] == "+" else _REGIONS:
        try:
            if check(phonenumbers.parse(text, region)):
                return True
        except phonenumbers.NumberParseException:
            continue
    return False


def _longest_valid(pattern: str, valid: Callable[[str], bool]) -> Finder:
    """Find the longest run of space-separated groups in each match that passes `valid`."""
    candidates = finder(pattern)

    def find(text: str) -> Iterator[tuple[int, int]]:
        for start, end in candidates(text):
            groups = [match.span() for match in re.compile(r"\S+").finditer(text, start, end)]
            first = 0
            while first < len(groups):
                for last in reversed(range(first, min(first + 9, len(groups)))):
                    if valid(text[groups[first][0] : groups[last][1]]):
                        yield groups[first][0], groups[last][1]
                        first = last
                        break
                first += 1

    return find


def _is_reference(text: str) -> bool:
    """Five digits or more, or letters mixed with three: not a year, a count or a decimal."""
    if (
        len(text) < 5
        or text.isalpha()
        or _TECHNICAL.fullmatch(text)
        or re.fullmatch(r"\d+\.\d+|\d+-[a-z-]+|\d+(?:st|nd|rd|th|s)", text)
    ):
        return False
    return len(_digits(text)) >= (3 if re.search(r"[^\W\d_]", text) else 5)


FINDERS = {
    "email": finder(
        r"(?<![\w.+%'-])[.']*+(?P<it>[\w.+%'-]++@[\w-]++(?:\.[\w-]++)++)",
        # Spelt out, as in "pat at example dot org" and "pat[at]example.org".
        rf"(?i)(?<![\w.+-])[\w.+-]{{1,64}}+(?:{_DOT}[\w+-]{{1,30}}+){{0,3}}(?:{_AT}[\w-]{{1,63}}+"
        rf"(?:(?:\.|{_DOT})[\w-]{{1,63}}+){{0,3}}(?:\.|{_DOT})|{GAP}at{GAP}[\w.-]{{1,63}}+"
        rf"(?:{_DOT}[\w-]{{1,63}}+){{0,3}}{_DOT}){_TOP_LEVEL}\b",
        rf"(?i)(?<![\w.+-])\w{{1,30}}+[._][\w.]{{1,30}}+{GAP}at{GAP}(?:[\w-]{{1,63}}+\.){{1,3}}{_TOP_LEVEL}\b",
    ),
    "url": finder(
        r"""(?i)\b(?:(?:https?|ftp)://|www\.)(?:[.,;:!?)\]']{0,8}+[^\s<>"|.,;:!?)\]'])++""",
        rf"(?<![\w.@-])(?:[\w-]{{1,63}}+\.){{1,6}}{_TOP_LEVEL}\b(?!\.?[\w@])"
        r"""(?:/(?:[.,;:!?]{0,8}+[^\s<>"|.,;:!?)\]'])*+)?""",
    ),
    "ip address": finder(
        r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)",
        r"(?i)(?<![\w:])[\da-f]{0,4}(?::[\da-f]{0,4}){2,7}(?:(?:\.\d{1,3}){3})?(?!\w)",
        valid=_is_ip_address,
    ),
    "iban": _longest_valid(r"(?i)\b[a-z]{2}\d\d(?:[ \n-]{0,3}[a-z\d]){11,64}\b", _is_iban),
    "card": together(
        _longest_valid(rf"(?<!\d)\d(?:{_JOINT}\d){{11,}}+", _is_card),
        # With one digit mistyped, a number in a card's layout still gives the rest away.
        finder(
            r"(?<![\w-])(?<!\d )(?:[2-6]\d{3}([ -]?)\d{4}\1\d{4}\1\d{4}|"
            r"3[47]\d\d([ -]?)\d{6}\2\d{5})(?![ -]?\w*\d)"
        ),
    ),
    "national id": together(
        finder(
            rf"\b\d{{3}}(-|{GAP})\d\d\1\d{{4}}\b",  # A US social security number.
            rf"\b[A-CEGHJ-PR-TW-Z]{{2}}(?:{GAP}?\d\d){{3}}{GAP}?[A-D]\b",  # UK national insurance.
        ),
        finder(
            r"\b[A-Z\d][A-Z\d.+-]{6,18}[A-Z\d]\b",
            rf"\b\d{{1,4}}(?:{GAP}\d{{2,4}}){{2,6}}\b",
            valid=_is_national_id,
        ),
    ),
    "phone": _longest_valid(
        rf"(?<![\w+])(?:\+ ?)?(?:\(\+?\d{{1,5}}\)|\d)(?:[ ./-]{{0,3}}(?:\(\d{{1,4}}\)|\d)){{4,}}+"
        rf"(?:{GAP}?(?:x|ext\.?){GAP}?\d{{1,6}})?",
        _is_phone,
    ),
    "reference number": together(
        finder(r"(?<![^\W_])[^\W_]++(?:(?:[-_/.]|(?<=\d):)[^\W_]++)*+", valid=_is_reference),
        finder(
            rf"(?<!\d)\d{{2,}}+(?:{GAP}\d{{2,}}+){{2,}}+",
            r"(?<![\w.])(?:\d[ .-]{1,3}){7,40}\d\b",
            r"#\d{3,}+",
            r"(?i)\b[\da-f]{2}([:-])(?:[\da-f]{2}\1){4}[\da-f]{2}\b",  # A MAC address.
            rf"(?i)\b{_CUE}(?:{GAP}is)?[:#]?{GAP}#?(?P<it>(?=[\w/-]{{0,30}}\d)\w[\w/-]{{1,40}}\w)",
        ),
    ),
}
