"""Values whose key, column or form field says what they are, as in `user=pat` or `Surname: Lee`."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from ...text.lexicon import FUNCTION_WORDS, parse_word_set

#: A time in seconds looks like a phone number, but says nothing of a person.
NOT_PII = "timestamp"
#: How a key may end, in lower case and without accents or separators.
_KEYS = {
    "secret": """password passwords secrets tokens passwd pwd pw pass passphrase passcode secret
        token apikey accesskey
        secretkey privatekey accountkey signingkey encryptionkey licensekey accesskeyid credential
        credentials authorization auth cookie sessionid sessid otp pin cvv cvc signature sig
        passwort kennwort contrasena clave motdepasse mdp""",
    "username": """user username userid login logname ruser uid euid handle nickname nick
        screenname owner accountname benutzer benutzername usuario utilisateur identifiant""",
    "person": """name fullname firstname lastname surname givenname familyname middlename
        maidenname forename fname lname displayname author sender recipient customer patient
        employee contact assignee reporter cardholder holder spouse mother father guardian
        physician doctor vorname nachname familienname geburtsname arzt nombre apellido apellidos
        paciente medico nom prenom prenoms nomdenaissance nomdusage nomdefamille medecin cognome
        nome naam""",
    "email": "email emails emailaddress mail correo correoelectronico courriel",
    "phone": """phone phones phonenumber telephone tel mobile cell fax msisdn telefon telefono movil
        portable""",
    "postal address": """address street streetaddress addressline addr zip zipcode postcode
        postalcode adresse anschrift strasse plz direccion domicilio calle cp codigopostal
        codepostal""",
    "location": """city town county province country birthplace placeofbirth latitude longitude lat
        lon lng stadt wohnort geburtsort ciudad localidad poblacion provincia pais paisdenacimiento
        ville commune pays lieudenaissance""",
    "date": "dob birthdate birthday dateofbirth geburtsdatum fechadenacimiento datedenaissance",
    "age": "age alter edad",
    "ip address": "ip ipaddress ipaddr rhost remoteaddr",
    "card": "card cardnumber creditcard ccnumber",
    "iban": "iban",
    "national id": "ssn nationalid taxid passport passportnumber dni nie nif nir",
    "reference number": "accountnumber accountno customerid patientid employeeid mrn imei deviceid",
    NOT_PII: "ts time timestamp epoch created updated createdat updatedat iat exp nbf expires",
}
_LABEL_OF = {key: label for label, keys in _KEYS.items() for key in keys.split()}
#: These say nothing themselves, so the key above or beside them counts.
GENERIC_KEYS = parse_word_set("value values val data text content default current old new")
#: After one of these, `name` or `address` belongs to a thing.
_THINGS = parse_word_set(
    """file host product table column field class package app service domain event method type tag
    metric queue topic bucket index job task project item model function module process thread
    device server db database resource policy role logger step plan category brand mac memory max
    min next cache"""
)
_SEPARATOR = re.compile(r"""(?<=[\w"' *])(?:=>|:=|=(?!=)|:(?!//|:))[ ]{0,40}+""")
#: What may stand between a field's name and its value, in Markdown, HTML and YAML.
_MARKUP = re.compile(
    r"(?:(?:\*\*|__|`|</?(?:b|i|em|strong|code|span|td|th|dt|dd)\b[^<>]{0,200}>)\s{0,40}){0,6}"
)
_NEXT_LINE = re.compile(r"(?:[|>]-?)?\r?\n[ \t]{0,40}(?=[^\s:]+[ \t]*(?:\r?\n|\Z))")
_ELEMENT = re.compile(
    r"<(?:\w+:)?(?P<key>[\w.-]{1,60})(?: [^<>]{0,200})?>(?P<it>[^<>\n]{1,2000})</"
)
#: The status and the size in a web server's log, which together look like a phone number.
_STATUS = re.compile(r'(?<=HTTP/\d\.\d" )\d{3} \d+')
#: In a stream, the closing mark may not have arrived yet.
_QUOTED = re.compile(
    r""""(?P<it>(?:[^"\\\n]|\\.){1,2000}+)(?:"|\Z)|'(?P<single>[^'\n]{1,2000}+)(?:'|\Z)"""
)
#: A value without quotes: after `=` or as a secret it is one word, and otherwise it may be several.
_ONE_WORD = re.compile(r"""(?:(?:Basic|Bearer|Digest|Token) +)?(?P<it>[^\s"'<>]{1,4000}+)""")
_NEXT_FIELD = re.compile(r"""[&;,](?=[\w-]+=)|[,;.:)}\]]+$|[,}\]](?=["{\[])""")
_WORDS = re.compile(
    r"""(?P<it>(?:[^\s"{}\[\]<>|;:=]++(?![:=]| :)(?: |(?=[\s"{}\[\]<>|;]|$))){1,12})"""
)
_EMPTY = parse_word_set(
    "null none nil true false unknown undefined n/a na - yes no str string int bool"
)


@lru_cache(4_096)
def label_of_key(key: str) -> str | None:
    """What a key such as `billingAddress`, `first_name` or `Fecha de nacimiento` holds."""
    plain = unicodedata.normalize("NFKD", key[-80:].replace("ß", "ss")).encode("ascii", "ignore")
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", plain.decode())
    words = [word.lower() for word in words[-4:]]
    for first in range(len(words)):
        if label := _LABEL_OF.get("".join(words[first:])):
            return None if first and words[first - 1] in _THINGS and label != "secret" else label
    return None


def is_value(text: str) -> bool:
    return text.strip(" \t,.:)").casefold() not in _EMPTY and any(map(str.isalnum, text))


def keyed_values(text: str) -> Iterator[tuple[int, int, str]]:
    yield from ((*own.span(), NOT_PII) for own in _STATUS.finditer(text))
    for element in _ELEMENT.finditer(text):
        if (label := label_of_key(element["key"])) not in (None, NOT_PII) and is_value(
            element["it"]
        ):
            yield *element.span("it"), str(label)
    for separator in _SEPARATOR.finditer(text):
        before = re.split(
            r"""[^\w .'/"-]|\. """,
            text[max(0, separator.start() - 60) : separator.start()].rstrip("*"),
        )
        if not (label := label_of_key(before[-1])):
            continue
        in_prose = separator[0].rstrip() == ":" and not before[-1].rstrip().endswith(('"', "'"))
        bounds = _value(text, separator.end(), label, in_prose)
        if (
            bounds
            and is_value(value := text[slice(*bounds)])
            and (label != NOT_PII or value.isdecimal())
        ):
            yield *bounds, label


def _value(text: str, start: int, label: str, in_prose: bool) -> tuple[int, int] | None:
    for filler in (_MARKUP, _NEXT_LINE) if label == "secret" else (_MARKUP,):
        start = skipped.end() if (skipped := filler.match(text, start)) else start
    if quoted := _QUOTED.match(text, start):
        return quoted.span(quoted.lastgroup or 0)
    if text.startswith(("{", "["), start):
        return None
    if in_prose and label in ("person", "postal address", "location"):
        return _words(text, start, label)
    if not (word := _ONE_WORD.match(text, start)):
        return None
    start, end = word.span("it")
    if field := _NEXT_FIELD.search(text, start, end):
        end = field.start()
    # "User: can you help" is a turn in a chat, and "Phone: see below" is no number.
    goes_on = re.match(r" [^\W\d]+(?![\w=:])", text[end : end + 30])
    is_word = text[start:end].isalpha() and (label not in ("secret", "username") or goes_on)
    is_plain = label != "secret" or text[start:end].lower() in FUNCTION_WORDS
    return None if in_prose and is_word and is_plain else (start, end)


def _words(text: str, start: int, label: str) -> tuple[int, int] | None:
    """A name or an address after a field's name, unless a sentence stands there."""
    if not (match := _WORDS.match(text, start)):
        return None
    value = match[0].rstrip(" .,")
    if label != "postal address":
        value = re.split(r"(?<=\w{3})\. ", value)[0]
        capitalised = re.match(r"[^\W\da-z]\S*(?: (?:[a-z]{1,3} ){0,2}[^\W\da-z]\S*){0,5}", value)
        if capitalised and capitalised[0].lower() not in FUNCTION_WORDS:
            value = capitalised[0].rstrip(".,")
        elif value.count(" ") > 2 or FUNCTION_WORDS.intersection(value.lower().split()):
            return None
    return start, start + len(value)
