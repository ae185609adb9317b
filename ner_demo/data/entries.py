"""The input and output types of format readers, before conversion to gold or predictions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..core.dataset import Dataset, Tagging
from ..io.rows import Rows
from .options import ReadOptions


@dataclass(frozen=True)
class Source:
    """A file, directory or in-memory object to read, with its options."""

    path: Path
    options: ReadOptions
    #: Set when the file holds predictions for this dataset.
    gold: Dataset | None = None
    #: The rows of an object in memory. If set, `path` is only a display name.
    rows: Rows | None = None

    def with_fields(self, fields: Mapping[str, str]) -> "Source":
        """Return a copy whose `fields` option is replaced."""
        return replace(self, options=replace(self.options, fields=fields))

    def without_table_fields(self) -> "Source":
        """Return a copy without the `fields` that converting a table to documents has consumed."""
        remaining_roles = ["tags", "entities", "group"]
        if self.rows is None or not self.rows.is_from_span_table:
            remaining_roles += ["start", "end", "length", "label", "mention", "score"]
        return self.with_fields(
            {role: path for role, path in self.options.fields.items() if role in remaining_roles}
        )

    @property
    def gold_scheme(self) -> str | None:
        """The tagging scheme of `gold`, or None if there is no tagged gold."""
        return self.gold.tagging.scheme if self.gold and self.gold.tagging else None


class Entry(NamedTuple):
    """One unvalidated document, as its file specifies it."""

    #: The line number or row index, which the reader's `locate` converts to a location.
    position: int
    document_id: Any
    text: Any
    #: With `tokens`, runs of (first token, last token + 1, label). Otherwise character spans.
    entities: Any
    tokens: Sequence[str] | None = None
    group: Any = None
    #: The row's other fields that matter, such as a prediction's `status`.
    extra: Mapping[str, Any] | None = None
    #: The row's fields that the reader doesn't interpret.
    meta: dict[str, Any] | None = None


@dataclass
class ParsedSource:
    """A format reader's result: the entries of one `Source`, and their file-level metadata."""

    entries: list[Entry]
    #: Maps an `Entry.position` to its location for messages, such as `gold.conll:12`.
    locate: Callable[[int], str]
    #: The labels that the file declares, with their prompt names.
    labels: Mapping[str, str] = field(default_factory=dict)
    tagging: Tagging | None = None
    info: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    name: str | None = None
    format: str = ""
    #: True if the IDs are row numbers that a tool generated, which may differ from the gold's.
    has_tool_generated_ids: bool = False
    #: True for a bundle that this package wrote, whose offsets need no check.
    is_trusted_bundle: bool = False
    #: In predictions, the fields that weren't read although they may hold the system's answer.
    unread_fields: Sequence[str] = ()
    #: True for a table with a row for each span, where a document without any needs no row.
    lists_only_spans: bool = False
    #: The fields that the reader chose to read, beyond those that its format always has.
    used_fields: set[str] = field(default_factory=set)
    #: The annotator names in a tool's export.
    annotators: Sequence[str] = ()


def make_span_dict(start: Any, end: Any, label: Any, text: Any = None) -> dict[str, Any]:
    """Return an unvalidated character span, as an element of `Entry.entities`."""
    return {"start": start, "end": end, "label": label, "text": text}
