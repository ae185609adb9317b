"""Word lists for detecting a text's language, and for distinguishing names from common words.

The lists were written from general knowledge of each language, and not from any dataset.
"""

import re
from collections import Counter


def parse_word_set(words: str) -> frozenset[str]:
    """Return the set of the whitespace-separated `words`."""
    return frozenset(words.split())


_FUNCTION_WORD_LISTS = {
    "en": """the of and to is was that it for on with as at by this have has had from or be are
        were not but they he she we you i my your his her their our its me him them us if so do
        does did can could would should will what which who when where how why there here been
        being an a in about after before into over just than then now no yes please thanks thank hi
        hello hey dear regards im dont cant u ur pls ok okay lol all any some am get got""",
    "es": """el la los las de del que y en un una unos unas por con para se su sus al es son fue
        era lo le les no más pero como sin sobre entre tras desde hasta este esta estos estas ese
        esa ha han había muy ya también cuando donde mi tu yo él ella nos o e ni hola gracias""",
    "fr": """le la les de des du et en un une est sont à au aux que qui dans pour par sur avec sans
        ce cet cette ces il elle ils elles je tu nous vous ne pas plus son sa ses leur leurs été
        être a ont ou mais chez lors depuis après avant votre notre mon ma mes d l qu bonjour merci
        cher chère cordialement né née""",
    "de": """der die das den dem des und ist sind war ein eine einer einen einem nicht mit von zu
        zum zur im in am an auf für bei nach aus über unter vom ich du er sie es wir ihr ihre ihren
        sein seine mein meine hat haben wird werden wurde auch oder aber wie als dass sich noch nur
        hier bitte danke hallo sehr""",
    "it": """il lo la gli le di del della dei delle che e è sono un una per con non da dal nel
        nella al alla si suo sua come più ma anche questo questa ho ha ciao grazie""",
    "pt": """o a os as de do da dos das que e é em um uma para com não por no na nos nas se ao seu
        sua foi são mais mas como você eu ele ela olá obrigado""",
    "nl": """de het een en van in is dat op te zijn voor met niet aan er ook als bij naar maar om
        ik je hij zij wij uw mijn heeft wordt bedankt""",
}
_FUNCTION_WORDS_BY_LANGUAGE = {
    language: parse_word_set(words) for language, words in _FUNCTION_WORD_LISTS.items()
}
FUNCTION_WORDS = frozenset().union(*_FUNCTION_WORDS_BY_LANGUAGE.values())
_NON_ENGLISH_WORDS = frozenset().union(
    *(words for language, words in _FUNCTION_WORDS_BY_LANGUAGE.items() if language != "en")
)
_SHARED_WITH_ENGLISH = _FUNCTION_WORDS_BY_LANGUAGE["en"] & _NON_ENGLISH_WORDS
#: The language that each word is evidence of. It omits single letters, and the words that English
#: shares with another language. A word of several other languages maps to the last of them.
_LANGUAGE_BY_WORD = {
    word: language
    for language, words in _FUNCTION_WORDS_BY_LANGUAGE.items()
    for word in words
    if len(word) > 1 and word not in _SHARED_WITH_ENGLISH
}
#: Lower-case words that occur inside a name, and aren't names by themselves.
NAME_PARTICLES = parse_word_set(
    """de del della di da do dos das du des la le el al bin ibn van von der den ten ter y"""
)
TITLES = parse_word_set(
    """mr mrs ms miss mx dr drs prof professor sir dame lord lady rev judge mme mlle monsieur madame
    mademoiselle docteur professeur pr herr herrn frau sr sra srta dra señor señora doña dña doctor
    doctora signor signora dott jr"""
)
#: Given names and surnames that are also common words.
AMBIGUOUS_NAMES = parse_word_set(
    """will may mark bill rose grace hope joy faith art pat sue rob bob jack frank grant guy ray
    dawn april june august summer autumn winter spring amber ruby pearl crystal ivy lily daisy iris
    holly violet heather olive hazel ginger jade cliff chase chip chuck clay dale dean don drew earl
    gene glen heath hunter lance miles max nick norm page penny rich rod sandy skip wade ward warren
    woody victor major royal king prince queen duke pope bishop priest knight baker cook cooper
    farmer fisher carpenter mason miller porter potter taylor turner walker butler barber singer
    shepherd gardener brown black white green gray grey blue gold silver young long short small
    little strong swift sharp wise best good love bright price banks bell berry bird bush brooks
    burns case church day english french field fields ford forest fox frost hall hand hart hill
    house lake lamb lane law light marsh moon moss north south east west park parks power powers
    read reed rice rivers rock sands snow star steel stone storm street wall waters watts weeks
    wells wolf wood woods more new man son sun tan ago bond booth bridges cash chance close cross
    early free gates key last low march mills noble story well test user admin root guest patient
    team support koch bauer müller fischer weber schneider richter klein groß schwarz weiß braun
    lang jung neu mai ernst vogel berg stein sommer herbst kaiser könig rosa blanca blanco luz sol
    paz cruz flores mar pilar dolores alba campos torres reyes santos vega ríos moreno rubio delgado
    bueno leal calvo mayor medio petit grand blanc noir roux pierre claire fort bon jour marin page
    fleur"""
)
_WORD_PATTERN = re.compile(r"[^\W\d_]+")


def detect_language(text: str) -> str | None:
    """Return the language code of `text` by its function words, or None if it has too few."""
    words = _WORD_PATTERN.findall(text.lower())
    word_counts = Counter(filter(None, map(_LANGUAGE_BY_WORD.get, words)))
    english_count = word_counts.pop("en", 0)
    non_english_count = word_counts.total()
    if non_english_count >= max(2, 2 * english_count):
        return word_counts.most_common(1)[0][0]
    return "en" if english_count > non_english_count else None


def is_function_word(word: str, language: str | None) -> bool:
    """Return whether `word` is a function word of `language`, which defaults to English."""
    return word.lower() in _FUNCTION_WORDS_BY_LANGUAGE[language or "en"]
