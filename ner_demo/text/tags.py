"""Converts tags to token spans. Scheme detection, decoding and repair are separate steps."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from ..core.spans import SpanKey
from ..messages.errors import InputError, quote_value, require_choice

REPAIR_POLICIES = ("conlleval", "discard", "error")

#: Each prefix of each scheme has one of four roles: Begin, Inside, End or Single.
_ROLE_BY_PREFIX = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}
#: The roles with which an entity may start, and those with which it may end.
_BOUNDARY_ROLES_BY_SCHEME = {
    "IO": ("I", "I"),
    "IOB1": ("I", "BI"),  # Also B, to separate adjacent entities with the same label
    "BIO": ("B", "BI"),
    "IOE1": ("IE", "I"),  # Also E, for the same purpose
    "IOE2": ("IE", "E"),
    "BIOES": ("BS", "ES"),  # Also covers BILOU and BMES
}
#: By the gold's scheme: predictions that resemble one of these schemes are treated as ill-formed
#: tags of the gold's scheme.
_EXCLUDED_SCHEMES = {"BIO": ("IO", "IOB1", "IOE1"), "BIOES": ("IOE1", "IOE2")}
#: A model may also have classes for its special tokens, which mark no entity.
_OUTSIDE_TAGS = (
    "O",
    "o",
    "[PAD]",
    "[CLS]",
    "[SEP]",
    "[UNK]",
    "<pad>",
    "<PAD>",
    "<s>",
    "</s>",
    "<unk>",
)
#: The names of the outside tag in corpora without an O, in lower case and without separators.
_OUTSIDE_SYNONYMS = {"other", "others", "oth", "out", "outside", "none", "null", "nil", "na", "no"}
_OUTSIDE_SYNONYMS |= {"non", "noentity", "nonentity", "notentity", "notanentity", "background"}
#: With at least this many tokens, a label on most of them is assumed to be the outside tag.
_MIN_MAJORITY_TOKEN_COUNT = 50
_PREFIXED_TAG_PATTERN = re.compile(r"(?P<prefix>[BIMELSU])(?:[-_](?P<label>.+))?", re.IGNORECASE)
_SUFFIXED_TAG_PATTERN = re.compile(r"(?P<label>.+)[-_](?P<prefix>[BIMELSU])")
#: A tag without a prefix is a name: not a class number, a placeholder or a tag in quotes.
_BARE_TAG_PATTERN = re.compile(r"""(?!["']).*[^\W\d_]""")
#: Hugging Face's name for the first class, usually O, of a model without class names.
_UNNAMED_CLASS_TAG = "LABEL_0"
#: The label of entities that are tagged with a bare `B` and `I`.
_DEFAULT_LABEL = "entity"

#: Formats a sentence index and a token index as a location in the user's input.
LocationFormatter = Callable[[int, int], str]
#: The sentence index and the token span of an ill-formed entity.
_Violation = tuple[int, SpanKey]


@dataclass(frozen=True)
class DecodedTags:
    """The entities that were decoded from a corpus of tags."""

    #: Each sentence's entities as (first token index, last token index + 1, label).
    token_spans: list[list[SpanKey]]
    #: The detected tagging scheme.
    scheme: str
    #: The number of ill-formed entities.
    repair_count: int


class TagSet:
    """The role and the label of each tag in a vocabulary.

    Attributes:
        roles: The role of each entity tag: B, I, E or S.
        labels: The label of each entity tag.
        invalid_tags: The tags that couldn't be parsed.
        has_role_affixes: True for tags such as `B-PER`, and False for bare labels.
        has_outside_tag: Whether the vocabulary has O or a special token's tag.
    """

    def __init__(self, tags: Collection[str]) -> None:
        entity_tags = [tag for tag in tags if tag not in _OUTSIDE_TAGS]
        pattern = _detect_tag_pattern(entity_tags)
        self.roles: dict[str, str] = {}
        self.labels: dict[str, str] = {}
        self.invalid_tags = set()
        needs_label = any(len(tag) > 1 for tag in entity_tags)  # If so, a bare B is invalid.
        for tag in entity_tags:
            match = pattern.fullmatch(tag) if pattern else None
            if pattern is None and _BARE_TAG_PATTERN.match(tag):
                self.roles[tag] = "I"
                self.labels[tag] = tag
            elif match and (match["label"] or not needs_label):
                self.roles[tag] = _ROLE_BY_PREFIX[match["prefix"].upper()]
                self.labels[tag] = match["label"] or _DEFAULT_LABEL
            else:
                self.invalid_tags.add(tag)
        self.has_role_affixes = pattern is not None
        self.has_outside_tag = len(entity_tags) < len(tags)
        inside_tags = {self.labels[tag]: tag for tag, role in self.roles.items() if role == "I"}
        # For each tag: its label, whether it may continue an entity, the label that it leaves
        # open, and the next tag that wouldn't change the decoder's state.
        self._transitions: dict[str, tuple[str | None, bool, str | None, str | None]]
        self._transitions = {tag: (None, False, None, tag) for tag in _OUTSIDE_TAGS}
        for tag, role in self.roles.items():
            label = self.labels[tag]
            if role in "ES":
                self._transitions[tag] = (label, role == "E", None, None)
            else:
                self._transitions[tag] = (label, role == "I", label, inside_tags.get(label))

    def decode_sentence(self, tags: Iterable[str]) -> list[SpanKey]:
        """Decode one sentence as conlleval does: a tag that can't continue an entity opens one."""
        token_spans: list[SpanKey] = []
        transitions = self._transitions
        start = -1
        index = -1
        label: str | None = None
        open_label: str | None = None
        no_op_tag: str | None = "O"
        # This runs once for each token, so a tag that changes no state skips the table look-up.
        for tag in tags:
            index += 1
            if tag != no_op_tag:
                previous_open_label = open_label
                new_label, may_continue, open_label, no_op_tag = transitions[tag]
                if not may_continue or new_label != previous_open_label:
                    if label is not None:
                        token_spans.append((start, index, label))
                    start = index
                    label = new_label
        if label is not None:
            token_spans.append((start, index + 1, label))
        return token_spans

    def is_valid_transition(self, previous_tag: str, next_tag: str) -> bool:
        """Return whether `next_tag` may follow `previous_tag`. A sentence boundary counts as O."""
        roles = set(self.roles.values())
        previous_role = self.roles.get(previous_tag, "O")
        next_role = self.roles.get(next_tag, "O")
        has_same_label = self.labels.get(previous_tag) == self.labels.get(next_tag)
        is_continuation = previous_role in "BI" and next_role in "IE" and has_same_label
        lacks_start = next_role in "IE" and "B" in roles
        lacks_end = previous_role in "BI" and "E" in roles
        return is_continuation or not (lacks_start or lacks_end)

    def detect_scheme(
        self,
        sentences: Sequence[Sequence[str]],
        token_spans: Sequence[list[SpanKey]],
        gold_scheme: str | None,
    ) -> tuple[str, list[_Violation]]:
        """Return the tagging scheme of `sentences`, and the `token_spans` that violate it.

        This is the scheme that the prefixes imply, unless most entities violate it and at most a
        tenth violate another scheme.
        """
        roles = set(self.roles.values())
        if roles & {"E", "S"}:
            scheme = "BIOES"
        elif gold_scheme == "BIO" and self.has_role_affixes:
            scheme = "BIO"
        elif "B" in roles:
            scheme = "BIO" if any(self._find_violations("IOB1", sentences, token_spans)) else "IOB1"
        else:
            scheme = "IO"
        violations = list(self._find_violations(scheme, sentences, token_spans))
        entity_count = sum(map(len, token_spans))
        if len(violations) > entity_count / 2:
            excluded_schemes = _EXCLUDED_SCHEMES.get(gold_scheme or "", ())
            violations_by_scheme = {
                name: list(self._find_violations(name, sentences, token_spans))
                for name in _BOUNDARY_ROLES_BY_SCHEME
                if name not in excluded_schemes
            }
            best_scheme = min(
                violations_by_scheme, key=lambda name: len(violations_by_scheme[name])
            )
            if len(violations_by_scheme[best_scheme]) <= entity_count / 10:
                return best_scheme, violations_by_scheme[best_scheme]
        return scheme, violations

    def _find_violations(
        self, scheme: str, sentences: Sequence[Sequence[str]], token_spans: Sequence[list[SpanKey]]
    ) -> Iterator[_Violation]:
        first_roles, last_roles = _BOUNDARY_ROLES_BY_SCHEME[scheme]
        first_tags = {tag for tag, role in self.roles.items() if role in first_roles}
        last_tags = {tag for tag, role in self.roles.items() if role in last_roles}
        for sentence_index, (tags, spans) in enumerate(zip(sentences, token_spans, strict=True)):
            for span in spans:
                if tags[span[0]] in first_tags and tags[span[1] - 1] in last_tags:
                    continue
                if not self._separates_adjacent_entities(scheme, tags, span):
                    yield sentence_index, span

    def _separates_adjacent_entities(self, scheme: str, tags: Sequence[str], span: SpanKey) -> bool:
        """Return whether `span` has IOB1's B or IOE1's E beside an entity with the same label."""
        start, stop, label = span
        if scheme == "IOB1" and start > 0:
            return self.roles[tags[start]] == "B" and self.labels.get(tags[start - 1]) == label
        if scheme == "IOE1" and stop < len(tags):
            return self.roles[tags[stop - 1]] == "E" and self.labels.get(tags[stop]) == label
        return False


def decode_tags(
    sentences: Sequence[Sequence[str]],
    format_location: LocationFormatter,
    repair: str = "conlleval",
    gold_scheme: str | None = None,
    outside_tag: str | None = None,
) -> DecodedTags:
    """Decode a corpus in whichever scheme it uses, applying `repair` to ill-formed entities.

    Pass `gold_scheme` for predictions: `O I-X` is valid IO, but is ill-formed if the gold is BIO.
    `outside_tag` is read as O, in addition to O itself.
    """
    require_choice("repair policy", repair, REPAIR_POLICIES)
    if outside_tag not in (None, "O"):
        sentences = [_replace_outside_tag(tags, outside_tag) for tags in sentences]
    tagset = _build_tagset(sentences, format_location)
    if outside_tag is None and not tagset.has_role_affixes and not tagset.has_outside_tag:
        _require_no_renamed_outside_tag(sentences, format_location)
    token_spans = list(map(tagset.decode_sentence, sentences))
    scheme, violations = tagset.detect_scheme(sentences, token_spans, gold_scheme)
    if violations and repair == "error":
        sentence_index, (start, stop, _) = violations[0]
        entity_tags = " ".join(sentences[sentence_index][start:stop])
        raise InputError(
            f"{format_location(sentence_index, start)}: {quote_value(entity_tags)} is not "
            f"a well-formed {scheme} entity ({len(violations):,} in all). Correct the tags, or "
            "choose `--repair conlleval` or `--repair discard`."
        )
    if repair == "discard":
        discarded = set(violations)
        affected_indices = {sentence_index for sentence_index, _ in violations}
        for index in affected_indices:
            token_spans[index] = [
                span for span in token_spans[index] if (index, span) not in discarded
            ]
    return DecodedTags(token_spans, scheme, len(violations))


def encode_token_spans(token_spans: Iterable[SpanKey], token_count: int) -> list[str]:
    """Return the BIO tags of a sentence with `token_spans`, which must not overlap."""
    tags = ["O"] * token_count
    for first, stop, label in token_spans:
        tags[first:stop] = [f"B-{label}"] + [f"I-{label}"] * (stop - first - 1)
    return tags


def _replace_outside_tag(tags: Sequence[str], outside_tag: str | None) -> list[str]:
    return ["O" if tag == outside_tag else tag for tag in tags]


def _is_outside_synonym(tag: str) -> bool:
    return re.sub(r"[\W_]", "", tag).lower() in _OUTSIDE_SYNONYMS


def _require_no_renamed_outside_tag(
    sentences: Sequence[Sequence[str]], format_location: LocationFormatter
) -> None:
    """Raise `InputError` if a bare label, in a corpus without O, is likely the outside tag."""
    tag_counts = Counter(chain.from_iterable(sentences))
    is_large = tag_counts.total() >= _MIN_MAJORITY_TOKEN_COUNT and len(tag_counts) > 1
    for tag, count in tag_counts.most_common():
        if _is_outside_synonym(tag) or (is_large and 2 * count > tag_counts.total()):
            sentence_index = next(index for index, tags in enumerate(sentences) if tag in tags)
            location = format_location(sentence_index, list(sentences[sentence_index]).index(tag))
            raise InputError(
                f"{location}: no tag is O, so {quote_value(tag)} would count as an entity type. If "
                f"it marks tokens outside any entity, use `--outside-tag {tag[:60]}`. If it is an "
                "entity type, use `--outside-tag O`."
            )


def _detect_tag_pattern(tags: Collection[str]) -> re.Pattern[str] | None:
    """Return the pattern for `B-PER` or the rarer `PER-B`, or None for bare labels.

    Few-NERD's `building-hotel` is an example of a bare label.
    """
    are_all_prefixed = all(map(_PREFIXED_TAG_PATTERN.fullmatch, tags))
    if are_all_prefixed or any(tag[:2] in ("B-", "I-") for tag in tags):
        return _PREFIXED_TAG_PATTERN
    if any(tag[-2:] in ("-B", "-I", "_B", "_I") for tag in tags):
        return _SUFFIXED_TAG_PATTERN
    return None


def _build_tagset(sentences: Sequence[Sequence[str]], format_location: LocationFormatter) -> TagSet:
    """Return the tag set of `sentences`, or raise `InputError` at the first invalid tag."""
    try:
        tagset = TagSet(set().union(*sentences))
    except (TypeError, AttributeError):  # Some tag isn't a string. The loop below locates it.
        tagset = TagSet(())
    else:
        if not tagset.invalid_tags and _UNNAMED_CLASS_TAG not in tagset.labels:
            return tagset
    for sentence_index, tags in enumerate(sentences):
        for token_index, tag in enumerate(tags):
            if not isinstance(tag, str) or tag == _UNNAMED_CLASS_TAG:
                remedy = "Replace class numbers with their names, and leave out padding."
            elif tag in tagset.invalid_tags:
                remedy = "Tags are the letter O, or a prefix and a label such as B-PER."
                if _BARE_TAG_PATTERN.match(tag) and len(tag) <= 60:
                    remedy += f" If it marks tokens outside any entity, use `--outside-tag {tag}`."
            else:
                continue
            location = format_location(sentence_index, token_index)
            raise InputError(f"{location}: {quote_value(tag)} is not a tag. {remedy}")
    raise AssertionError("the tag set has an invalid tag that occurs in no sentence")
