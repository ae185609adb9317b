"""Infer the role of each table column from its heading."""

import re
from collections.abc import Iterable, Mapping

from .delimited import Heading, find_heading

#: The common headings for each role, normalized as by `normalize_heading`, in priority order.
HEADINGS = {
    "id": "documentid docid document doc articleid textid id uid guid",
    "sentence": "sentence# sentenceid sentid sentenceidx sentencenumber sentenceno sentenceindex "
    "sentidx sentno sentnum sent# sentence sent",
    "tokens": "token word tokens words form text",
    "tags": "nertags nertag ner tags tag bio iob labels label nerlabels entity gold",
    "text": "text fulltext sentence content body document message",
    "entities": "entities spans ents annotations",
    "start": "start startchar startoffset startposition startindex charstart begin offset",
    "end": "end endchar endoffset endposition endindex charend stop",
    "length": "length len",
    "label": "label entitytype entitylabel entitygroup type category tag class",
    "mention": "mention entitytext spantext entity span word value",
    "score": "score confidence",
}
#: Two tags with a space between them.
TAG_SEQUENCE = re.compile(r"\b(O|[BI]-\w+) (O|[BI]-\w+)\b")
PREDICTION_HEADING = re.compile(r"pred|hyp|guess")
_SEPARATORS = re.compile(r"[\s_.:-]")


def normalize_heading(name: str) -> str:
    """Return `name` case-folded and without separators."""
    return _SEPARATORS.sub("", name).casefold()


def find_column(role: str, names: Iterable[str], fields: Mapping[str, str]) -> str | None:
    """Return the column that `fields` names for `role`, or else the one with a usual heading."""
    names = [name for name in names if isinstance(name, str)]
    if role in fields:
        return fields[role] if fields[role] in names else None
    names_by_heading = {normalize_heading(name): name for name in reversed(names)}
    candidates = (names_by_heading.get(heading) for heading in HEADINGS[role].split())
    return next((name for name in candidates if name and name not in fields.values()), None)


def is_pandas_index(name: str) -> bool:
    """Return whether `name` is one that pandas gives an index column when it writes or reads."""
    return bool(re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name))


def find_annotation_heading(
    sample: str, fields: Mapping[str, str], is_known_table: bool = False
) -> Heading | None:
    """Return the heading if `sample` starts a table of annotations.

    Unless `is_known_table`, a table with only tokens and tags doesn't count: it is CoNLL.
    """

    def has_column(names: list[str], *roles: str) -> bool:
        return any(find_column(role, names, fields) for role in roles)

    def is_heading(names: list[str]) -> bool:
        if len(names) < 2:
            return False
        if has_column(names, "start") and has_column(names, "end", "length"):
            return True
        has_prediction = any(PREDICTION_HEADING.match(name.lower()) for name in names)
        has_answer = has_prediction or has_column(names, "tags", "entities")
        return has_answer and has_column(names, "tokens", "text", "id", "sentence")

    heading = find_heading(sample, is_heading)
    if heading is None:
        return None
    body = sample.split("\n", heading.line_index + 1)[-1]
    if is_known_table or has_column(heading.names, "entities", "start", "sentence"):
        return heading
    first_row = body.lstrip().partition("\n")[0]
    if re.search(r"""\[['"\d]""", first_row) or TAG_SEQUENCE.search(first_row):
        return heading
    has_sentence_ids = has_column(heading.names, "id") and not re.search(r"\n\W*\n\W*\w", body)
    return heading if has_sentence_ids else None


def find_text_heading(sample: str, fields: Mapping[str, str]) -> Heading | None:
    """Return the heading if `sample` starts a table that has a column of texts."""

    def has_text_column(names: list[str]) -> bool:
        text_column = find_column("text", names, fields)
        if text_column is None:
            return False
        # Beside a column of tokens, one named `sentence` holds sentence numbers.
        other_names = [name for name in names if name.lower() != "text"]
        is_sentence_column = find_column("text", names, {}) == find_column("sentence", names, {})
        return not (is_sentence_column and find_column("tokens", other_names, {}))

    sample = sample.replace("\r\n", "\n").replace("\r", "\n")
    return find_heading(sample, has_text_column, allow_space_delimiter=False)
