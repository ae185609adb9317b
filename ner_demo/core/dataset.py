"""Documents and datasets: the representation that every format is converted to."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, overload

from ..messages.errors import InputError, format_count
from ..rendering.display import Renderable, Table, highlight_spans
from .label_source import LABEL_SOURCE_FIELD, LabelSource
from .spans import Span

_RESERVED_FIELDS = {"document_id", "id", "text", "entities", "group", "tokens", "meta", "status"}
_RESERVED_FIELDS |= {LABEL_SOURCE_FIELD}


@dataclass(frozen=True, slots=True)
class Document:
    """A text with its gold entities. In a notebook, it displays with the entities highlighted.

    Attributes:
        document_id: The identifier, which is unique within a dataset.
        text: The text that the offsets of `entities` refer to.
        entities: The gold spans.
        group: The identifier of the article or page that contains this text, if there is one.
        tokens: The source's tokens. They are stored only if they differ from `text.split(" ")`, so
            read them through `gold_tokens`.
        tokenized: Whether the source is tokenized. If it is and `tokens` is None, the tokens are
            `text.split(" ")`.
        meta: The source's other fields, such as `source` or `date`.
        label_source: The origin of `entities` if a model produced them, with or without a review.
            Otherwise None.
    """

    document_id: str
    text: str
    entities: tuple[Span, ...] = ()
    group: str | None = None
    tokens: tuple[str, ...] | None = None
    tokenized: bool = False
    meta: Mapping[str, Any] = field(default_factory=dict, hash=False)
    label_source: LabelSource | None = None

    @property
    def gold_tokens(self) -> Sequence[str] | None:
        """The source's tokens, or None if the source isn't tokenized."""
        return self.text.split(" ") if self.tokenized and self.tokens is None else self.tokens

    def to_dict(self) -> dict[str, Any]:
        """Convert the document to a row of the native JSON format.

        Returns:
            A dict with `document_id`, `text` and `entities`, and with `group`, `tokens`, `meta` and
            `label_source` if they are set.
        """
        row: dict[str, Any] = {"document_id": self.document_id, "text": self.text}
        row["entities"] = [span.to_dict() for span in self.entities]
        if self.group is not None:
            row["group"] = self.group
        if self.tokens is not None:
            row["tokens"] = list(self.tokens)
        if self.meta:
            row["meta"] = dict(self.meta)
        if self.label_source is not None:
            row[LABEL_SOURCE_FIELD] = str(self.label_source)
        return row

    def _repr_html_(self) -> str:
        return highlight_spans(self.text, self.entities)


@dataclass(frozen=True)
class Tagging:
    """How a dataset's spans were decoded from tags.

    Attributes:
        scheme: The tagging scheme, such as `BIO`.
        repair: The policy that was applied to ill-formed entities.
        repairs: The number of ill-formed entities.
        text: How each text was built: `joined` (tokens separated by one space), `original` or
            `unspaced`.
    """

    scheme: str
    repair: str
    repairs: int
    text: str = "joined"


@dataclass(frozen=True, repr=False)
class Dataset(Sequence[Document], Renderable):
    """An immutable sequence of documents, with their labels and provenance.

    `load_dataset` and `from_tags` create one. An integer index returns a `Document`, and a slice
    returns a `Dataset` that records the selection in `info`.

    Attributes:
        name: The name that results and messages show.
        documents: The documents, in the source's order.
        labels: A mapping from each label, in the dataset's spelling, to the prompt name that a
            model is asked for.
        tagging: How the spans were decoded from tags, or None if the source has no tags.
        info: Provenance, such as the source, hash, licence and selection. Every result copies it.
        notes: Caveats that are shown with every score on this dataset.
    """

    name: str
    documents: tuple[Document, ...]
    labels: Mapping[str, str]
    tagging: Tagging | None = None
    info: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @cached_property
    def label_sources(self) -> Mapping[LabelSource | None, int]:
        """The number of documents with each `label_source`."""
        return Counter(map(attrgetter("label_source"), self.documents))

    def __len__(self) -> int:
        return len(self.documents)

    def __iter__(self) -> Iterator[Document]:
        return iter(self.documents)

    @overload
    def __getitem__(self, index: int) -> Document: ...
    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...
    def __getitem__(self, index: int | slice) -> "Document | Dataset":
        if isinstance(index, slice):
            bounds = list(index.indices(len(self)))
            return self._create_subset(self.documents[index], {"slice": bounds})
        return self.documents[index]

    def select(
        self, limit: int | None = None, sample: int | None = None, seed: int = 0
    ) -> "Dataset":
        """Select the first `limit` documents, or a random sample of `sample` documents.

        Args:
            limit: The maximum number of documents to take from the start.
            sample: The maximum number of documents to draw at random. They keep their order.
            seed: The random seed for `sample`.

        Returns:
            A dataset that records the selection in `info["selection"]`, or this dataset if `limit`
            and `sample` are both None.

        Raises:
            InputError: If both `limit` and `sample` are set, or if either is less than 1.
        """
        if limit is not None and sample is not None:
            raise InputError("Give `--limit` (the first N) or `--sample` (N at random), not both.")
        count = sample if limit is None else limit
        if count is None:
            return self
        if count < 1:
            raise InputError(f"Can't select {count} documents: ask for at least 1.")
        if sample is None:
            return self._create_subset(self.documents[:count], {"limit": count})
        indices = sorted(random.Random(int(seed)).sample(range(len(self)), min(count, len(self))))
        documents = tuple(self.documents[index] for index in indices)
        return self._create_subset(documents, {"sample": count, "seed": seed})

    def _create_subset(
        self, documents: tuple[Document, ...], selection: dict[str, Any]
    ) -> "Dataset":
        selections = [*self.info.get("selection", ()), selection | {"of": len(self)}]
        return replace(self, documents=documents, info={**self.info, "selection": selections})

    def to_dict(self) -> dict[str, Any]:
        """Convert the dataset to a dict.

        Returns:
            The entries of `description`, and `documents` with a dict for each document.
        """
        documents = [document.to_dict() for document in self]
        return self.description() | {"documents": documents}

    def to_rows(self) -> list[dict[str, Any]]:
        """Convert the documents to rows that `load_dataset` can read.

        Returns:
            A dict for each document, with its tokens if it has any. The entries of `meta` become
            top-level fields, unless one of them has the name of a document field.
        """
        rows = []
        for document in self:
            row = document.to_dict()
            if gold_tokens := document.gold_tokens:
                row["tokens"] = list(gold_tokens)
            if _RESERVED_FIELDS.isdisjoint(document.meta):
                row |= row.pop("meta", {})
            rows.append(row)
        return rows

    def description(self) -> dict[str, Any]:
        """Return the dataset's metadata, without its documents.

        Returns:
            A dict with `name`, `labels`, `tagging`, `info` and `notes`.
        """
        return {
            "name": self.name,
            "labels": dict(self.labels),
            "tagging": asdict(self.tagging) if self.tagging else None,
            "info": dict(self.info),
            "notes": list(self.notes),
        }

    def build_blocks(self) -> list[str | Table]:
        """Summarize the dataset for display.

        Returns:
            Its size, a table of entity counts by label, its label sources and its notes.
        """
        span_counts = dict.fromkeys(self.labels, 0)
        for document in self.documents:
            for span in document.entities:
                span_counts[span.label] = span_counts.get(span.label, 0) + 1
        rows = [
            [label, self.labels.get(label, ""), f"{count:,}"]
            for label, count in span_counts.items()
        ]
        entity_count = sum(span_counts.values())
        size = f"{format_count(len(self), 'document')}, {format_count(entity_count, 'entity')}"
        source_notes = [
            f"Label source of {format_count(count, 'document')}: {source}."
            for source, count in self.label_sources.items()
            if source is not None
        ]
        return [
            f"{self.name}: {size}",
            Table(["label", "prompt name", "entities"], rows, text_columns=2),
            *source_notes,
            *self.notes,
        ]
