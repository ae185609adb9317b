"""Prompt names for labels, and matching labels across label sets."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from ..messages.errors import InputError, quote_value

#: Abbreviations and concatenated spellings in common use, by their lower-case form.
_PROMPT_NAMES = {
    "per": "person",
    "pers": "person",
    "org": "organization",
    "organisation": "organization",
    "loc": "location",
    "misc": "miscellaneous",
    "gpe": "geopolitical entity",
    "fac": "facility",
    "veh": "vehicle",
    "prod": "product",
    "norp": "nationality, religious or political group",
    "academicjournal": "academic journal",
    "astronomicalobject": "astronomical object",
    "astronomything": "astronomical object",
    "biologything": "biological entity",
    "bodiesofwater": "body of water",
    "broadcastprogram": "broadcast program",
    "chemicalthing": "chemical",
    "chemicalcompound": "chemical compound",
    "chemicalelement": "chemical element",
    "educationaldegree": "educational degree",
    "governmentagency": "government agency",
    "literarygenre": "literary genre",
    "livingthing": "living thing",
    "militaryconflict": "military conflict",
    "musicalartist": "musical artist",
    "musicalinstrument": "musical instrument",
    "musicgenre": "music genre",
    "politicalparty": "political party",
    "programlang": "programming language",
    "showorganization": "performing group",
    "sportsevent": "sports event",
    "sportsfacility": "sports facility",
    "sportsleague": "sports league",
    "sportsteam": "sports team",
    "writtenart": "written work",
}
#: The canonical name of each synonym. Synonyms are equally good prompts, and a model with fixed
#: labels treats them as one label.
_SYNONYMS = {
    synonym: name
    for name, synonyms in {
        "email": ("email address", "e mail"),
        "phone": ("phone number", "telephone", "telephone number"),
        "card": ("credit card", "credit card number", "card number"),
        "iban": ("iban code",),
        "ip address": ("ip",),
        "date": ("date time", "datetime", "date or time"),
        "amount": ("money",),
        "reference number": ("reference",),
        "postal address": ("address", "street address"),
        "geopolitical entity": ("country, state or city",),
        "national id": ("national identifier", "national id number"),
        "us ssn": ("ssn", "social security number"),
    }.items()
    for synonym in synonyms
}
NATIONAL_ID = "national id"
#: Presidio's labels for the identity, tax and social insurance numbers of a person. Each matches
#: `national id`, but not another one of them.
_NATIONAL_ID_TYPES = frozenset(
    {
        *("au medicare", "au tfn", "ca sin", "de health insurance", "de id card"),
        *("de social security", "de tax id", "de tax number", "es nie", "es nif"),
        *("fi personal identity code", "in aadhaar", "in pan", "in voter", "it fiscal code"),
        *("it identity card", "kr frn", "kr rrn", "ng nin", "ph tin", "ph umid", "pl pesel"),
        *("se personnummer", "sg nric fin", "th tnin", "tr national id", "uk nhs", "uk nino"),
        *("us itin", "us mbi", "us ssn", "za id number", "za income tax number"),
    }
)


def derive_prompt_name(label: str) -> str:
    """Return the words that a model is asked for, such as "person" for the label `PER`.

    A label without a known expansion is split into words: `WORK_OF_ART` is "work of art".
    """
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|[\s_-]+", " ", label).strip().lower()
    return _PROMPT_NAMES.get(words, words or label)


def normalize_label_list(labels: Iterable[str]) -> list[str]:
    """Validate `labels` and return them without duplicates. A set is unordered, so it is sorted."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError(
            f'Give labels as a list, such as ["person"], not as {quote_value(labels)}.'
        )
    names = list(labels)
    for name in names:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"A label must be a name, not {quote_value(name)}.")
    return sorted(names) if isinstance(labels, set | frozenset) else list(dict.fromkeys(names))


def order_aliases_by_support(
    prompts: Mapping[str, str], support: Mapping[str, int]
) -> dict[str, str]:
    """Reorder the labels of `prompts` that share a prompt name, by descending `support`.

    The first label with a prompt name receives a model's spans, so this prevents a single `Per`
    from receiving those of 934 `PER`. The order of the prompt names is unchanged.
    """
    labels_by_prompt: dict[str, list[str]] = {}
    for label in sorted(prompts, key=lambda label: -support.get(label, 0)):
        labels_by_prompt.setdefault(prompts[label], []).append(label)
    return {labels_by_prompt[prompt].pop(0): prompt for prompt in prompts.values()}


def find_matching_label(name: str, prompts: Mapping[str, str]) -> str | None:
    """Return the label in `prompts` that is a model's label `name` or an alias of it, or None."""
    if name in prompts:
        return name
    canonical_name = canonicalize_label(name)
    for label, prompt in prompts.items():
        if canonical_name in (canonicalize_label(prompt), canonicalize_label(label)):
            return label
    return _match_national_id(canonical_name, prompts)


def find_fallback_label(name: str, prompts: Mapping[str, str]) -> str | None:
    """Return the label in `prompts` for a model's label `name` that has no synonym there.

    `GPE` is a location, unless `prompts` has labels such as `GPE_LOC` that subdivide it.
    """
    canonical_name = canonicalize_label(name)
    if canonical_name != "geopolitical entity":
        return _match_national_id(canonical_name, prompts)
    if any("gpe" in derive_prompt_name(label).split() for label in prompts):
        return None
    return find_matching_label("location", prompts)


def _match_national_id(canonical_name: str, prompts: Mapping[str, str]) -> str | None:
    """Match one country's ID with `national id`, in either direction."""
    if canonical_name == NATIONAL_ID:
        matching_names = _NATIONAL_ID_TYPES
    elif canonical_name in _NATIONAL_ID_TYPES:
        matching_names = frozenset({NATIONAL_ID})
    else:
        return None
    for label, prompt in prompts.items():
        if (
            canonicalize_label(label) in matching_names
            or canonicalize_label(prompt) in matching_names
        ):
            return label
    return None


@lru_cache(4_096)
def canonicalize_label(name: str) -> str:
    """Return the canonical name that the label `name` shares with all its aliases."""
    words = derive_prompt_name(name)
    return _SYNONYMS.get(words, words)
