"""Passwords, tokens, private keys and user names that their form or their place gives away."""

import importlib
import re
from collections.abc import Iterator
from functools import cache

from ...text.lexicon import FUNCTION_WORDS, parse_word_set
from .shapes import GAP, any_of, finder, together

#: The modules of detect-secrets whose rules describe one provider's tokens.
_PROVIDERS = """artifactory aws azure_storage_key discord github_token gitlab_token jwt mailchimp
    openai pypi_token sendgrid slack square_oauth stripe telegram_token twilio"""
#: No provider's token is shorter, and only this much of a longer word is searched.
_CANDIDATE, _SEARCHED = re.compile(r"[\w+/=:.-]{16,}+"), 400
_PASSWORD = any_of(
    "password passphrase passcode passwort kennwort contraseña mot_de_passe api_key token pin"
)
_OF_A_PASSWORD = FUNCTION_WORDS | parse_word_set(
    """wrong right correct incorrect valid invalid weak strong short long empty blank secure safe
    fine good same different unknown lost forgotten reset optional mandatory case below above"""
)
_USER = r"""[^\W\d][\w.@$-]{0,40}\w"""


@cache
def _provider_rules() -> list[re.Pattern[str]]:
    return [
        rule
        for name in _PROVIDERS.split()
        for plugin in vars(importlib.import_module(f"detect_secrets.plugins.{name}")).values()
        if isinstance(rules := getattr(plugin, "denylist", None), list | tuple)
        for rule in rules
    ]


def _provider_tokens(text: str) -> Iterator[tuple[int, int]]:
    """A rule may match only a token's start, so the rest of its word goes with it."""
    for word in _CANDIDATE.finditer(text):
        found = (rule.search(word[0][:_SEARCHED]) for rule in _provider_rules())
        if match := next((own for own in found if own and not own[0].isalpha()), None):
            yield word.start() + match.start(), word.start() + len(word[0].rstrip(".:"))


def _looks_random(word: str) -> bool:
    """Generated keys switch between capitals, small letters and digits all the time."""
    runs = re.findall(r"[A-Z]+|[a-z]+|\d+", word)
    has_all = all(re.search(kind, word) for kind in ("[A-Z]", "[a-z]"))
    return has_all and len(runs) > 0.45 * len(word)


def _is_no_word(word: str) -> bool:
    return not word.isalpha() or not (word.islower() or word.istitle())


def _may_be_a_password(word: str) -> bool:
    """In "the password is wrong", it isn't."""
    return word.lower() not in _OF_A_PASSWORD and not word.endswith(("ed", "ing", "ble"))


def _is_a_user(word: str) -> bool:
    return word.lower() not in FUNCTION_WORDS | {"unknown", "invalid", "illegal", "user", "public"}


FINDERS = {
    "secret": together(
        _provider_tokens,
        finder(
            # Until its last line has arrived, a key runs to the end of the text.
            r"-----BEGIN [A-Z\d ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----[\w\s+/=:,.-]*?"
            r"(?:-----END [A-Z\d ]{5,50}-----|(?![\w\s+/=:,.-]))",
            r"(?i)\b[a-z][a-z\d+]{1,20}://[^\s:/@]{0,64}:(?P<it>[^\s/]{1,200})@",
            rf"\b(?:Bearer|Basic){GAP}(?P<it>(?![A-Za-z][a-z-]+\b(?![\d=]))[\w.~+/-]{{8,}}+=*)",
            r"(?<![\w-])--(?:password|passwd|token|secret|api-key) +"
            r"""['"]?(?P<it>[^\s'"-][^\s'"]{0,200})""",
            r"""(?<![\w-])(?:-u|--user) +['"]?(?P<it>[^\s'":]{1,64}:[^\s'"]{1,200})""",
            r"(?i)\bCookie: *(?P<it>[\w.-]{1,64}=[^\s;\"']*(?:; ?[\w.-]{1,64}=[^\s;\"']*)*)",
            r"""\b(?:mysql|mysqldump|mariadb)\b[^\n]{0,200}? -p['"]?(?P<it>[^\s'"]{1,200})""",
            r"(?i)\b(?:identified by|password) +'(?P<it>[^'\n]{1,200})'",
            r"(?<![\w-])(?:sk|pk|rk|hf|npm|xapp|github_pat)[-_](?=[\w-]{0,30}\d)[\w-]{16,}+",
        ),
        finder(r"(?<![\w+/-])[\w+/-]{20,}+={0,2}", valid=_looks_random),
        finder(
            rf"""(?i)\b{_PASSWORD}(?:{GAP}\w{{1,20}}){{0,5}}?{GAP}(?:is|was|to|ist|lautet|es|est):?{GAP}"""
            r"""['"]?(?P<it>[^\s'"]{3,200}[^\s'".,;])""",
            valid=_is_no_word,
        ),
        finder(
            rf"(?i)\b(?:password|passphrase){GAP}is:?{GAP}(?P<it>[^\W\d]{{4,200}})(?=[.,;!]|\s*$|{GAP}(?:and|but|if|btw)\b)",
            valid=_may_be_a_password,
        ),
    ),
    "username": finder(
        r"(?<![\w.@/])@(?P<it>\w(?:[\w.-]{0,38}\w)?)(?![\w@(/])",
        rf"(?i)(?:/home/|/Users/|\b[a-z]:\\{{1,2}}(?:Users|Documents and Settings)\\{{1,2}})"
        rf"(?P<it>{_USER}(?: [A-Z]\w{{1,30}}(?=\\))?)",
        r"(?i)\b[a-z][a-z\d+]{1,20}://(?P<it>[^\s:/@]{1,64})(?::[^\s/]{1,200})?@",
        # As sshd, sudo and databases write their logs.
        rf"""\b(?i:(?:invalid|illegal|for|by|of|as|from){GAP}user){GAP}['"]?(?P<it>\w[\w.@$-]{{0,40}})""",
        rf"""\b(?i:user(?:name)?){GAP}(?:is{GAP}|['"]|(?=\w+[._\d]\w))(?P<it>{_USER})""",
        rf"\b(?:for|[Uu]ser){GAP}(?P<it>{_USER}){GAP}(?:from{GAP}\d|logged|\[preauth)",
        rf"(?m)(?<![\w.+-])(?P<it>{_USER})@[a-z][\w-]{{0,40}}+(?!\.\w)",
        valid=_is_a_user,
    ),
}
