"""The reading options: every choice that can't be inferred from a file's content."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from dataclasses import fields as dataclass_fields
from typing import Any

from ..core.offsets import validate_offsets_option
from ..io.text import require_encoding
from ..messages.errors import InputError, quote_value, require_choice
from ..text.tags import REPAIR_POLICIES

DISCONTINUOUS_POLICIES = ("error", "split", "cover", "drop")
BAD_SPAN_POLICIES = ("error", "drop")
LABEL_SETS = ("restricted", "coarse", "fine")
FIELD_ROLES = (
    *("id", "text", "group", "entities", "start", "end", "length", "label", "mention"),
    *("tokens", "tags", "score"),
)


@dataclass(frozen=True)
class ReadOptions:
    """The options for reading a dataset or predictions. See docs/formats.md.

    Each field is also a command-line flag: `tag_column` is `--tag-column`.
    """

    format: str | None = None
    encoding: str = "utf-8"
    #: The offset convention. By default it is characters, and a systematic shift is an error.
    offsets: str | None = None
    repair: str = "conlleval"
    #: Counted from 1. Several columns hold nested entities.
    tag_column: int | Sequence[int] | None = None
    #: For a custom JSON layout, the dotted path of each of `FIELD_ROLES`, such as `span.0`.
    fields: Mapping[str, str] = field(default_factory=dict)
    #: The tag for each class index.
    class_names: Sequence[str] | None = None
    discontinuous: str = "error"
    bad_spans: str = "error"
    annotator: str | None = None
    #: Which of Few-NERD's label sets to keep.
    label_set: str = "coarse"
    #: The tag of tokens outside any entity, if that isn't O.
    outside_tag: str | None = None
    #: For predictions: the gold is a subset of their documents, so the others are ignored.
    subset: bool = False

    def __post_init__(self) -> None:
        if self.offsets is not None:
            validate_offsets_option(self.offsets)
        require_choice("repair policy", self.repair, REPAIR_POLICIES)
        require_choice("discontinuous policy", self.discontinuous, DISCONTINUOUS_POLICIES)
        require_choice("bad-spans policy", self.bad_spans, BAD_SPAN_POLICIES)
        require_choice("label set", self.label_set, LABEL_SETS)
        for name in self.fields:
            require_choice("field", name, FIELD_ROLES)
        if not all(type(column) is int for column in self.tag_columns or ()):
            raise InputError(
                f"tag_column takes column numbers, not {quote_value(self.tag_column)}."
            )
        if not isinstance(self.outside_tag, str | None):
            raise InputError(f"outside_tag takes a tag, not {quote_value(self.outside_tag)}.")
        require_encoding(self.encoding)

    @property
    def tag_columns(self) -> Sequence[int] | None:
        """`tag_column` as a sequence, or None if it isn't set."""
        column = self.tag_column
        return column if column is None or isinstance(column, Sequence) else [column]

    @classmethod
    def from_dict(cls, options: Mapping[str, Any]) -> "ReadOptions":
        """Build the options from a mapping. Raise `InputError` for an unknown key."""
        for name in options:
            require_choice("option", name, [option.name for option in dataclass_fields(cls)])
        return cls(**options)

    def get_non_defaults(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, by name."""
        defaults = vars(ReadOptions())
        return {name: value for name, value in vars(self).items() if value != defaults[name]}
