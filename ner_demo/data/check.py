"""Check a dataset: its statistics, suspicious annotations, and overlap between splits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

from ..core.dataset import Dataset, Document
from ..core.gold_policy import count_excluded
from ..core.spans import Span
from ..messages.errors import format_count, quote_value
from ..messages.option_names import format_option_names
from ..rendering.display import Renderable, Table
from ..statistics.descriptive import compute_percentile, safe_divide
from ..text.words import fold_case_and_spacing

_MAX_EXAMPLE_COUNT = 3


@dataclass(frozen=True)
class Finding:
    """The number of occurrences of one irregularity, with the first few as examples."""

    count: int
    examples: list[str]

    @classmethod
    def from_occurrences(cls, descriptions: Sequence[str]) -> "Finding":
        """Return the finding for `descriptions`, which has one string per occurrence."""
        return cls(len(descriptions), list(descriptions[:_MAX_EXAMPLE_COUNT]))

    def __str__(self) -> str:
        return f"For example: {'; '.join(self.examples)}."


@dataclass(frozen=True)
class SplitCheck:
    """The statistics and findings of one split. The field names are keys of the JSON output."""

    name: str
    documents: int
    entities: int
    labels: dict[str, int]
    without_entities: int
    characters: dict[str, int]
    mention_characters: dict[str, int]
    repairs: int
    nested: Finding
    crossing: Finding
    edge_whitespace: Finding
    repeated_texts: int
    #: Texts that occur more than once, with different spans.
    conflicts: Finding
    notes: list[str]
    #: The number of documents whose labels are a model's, and can't be used as gold.
    unreviewed_documents: int = 0


@dataclass(frozen=True)
class Leak:
    """The overlap of split `b` with an earlier split `a`."""

    a: str
    b: str
    #: Documents of `b` whose text is in `a`, ignoring letter case and spacing.
    texts: Finding
    text_share: float
    #: Entities of `b` whose text and label also form an entity in `a`.
    mentions: int
    mention_share: float


@dataclass(frozen=True, repr=False)
class DataCheck(Renderable):
    """The result of `check_splits`."""

    splits: list[SplitCheck]
    leaks: list[Leak]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"problems": self.find_problems()}

    def to_rows(self) -> list[dict[str, Any]]:
        return list(map(asdict, self.splits))

    def find_problems(self) -> list[str]:
        """Return a message for each finding that would distort a score."""
        problems = []
        for split in self.splits:
            if split.unreviewed_documents:
                problems.append(
                    f"{split.name}: a model's unreviewed labels are in "
                    f"{split.unreviewed_documents:,} of "
                    f"{format_count(split.documents, 'document')}. They are not gold: scoring "
                    "leaves them out, and training refuses them."
                )
            if split.repairs:
                problems.append(
                    f"{split.name}: {format_count(split.repairs, 'entity')} had ill-formed tags. "
                    + format_option_names("`--repair error` names the first.")
                )
            if edge_whitespace_count := split.edge_whitespace.count:
                problems.append(
                    f"{split.name}: {format_count(edge_whitespace_count, 'span')} start or end in "
                    f"whitespace, which hardly any system will match. {split.edge_whitespace}"
                )
            if conflict_count := split.conflicts.count:
                problems.append(
                    f"{split.name}: {format_count(conflict_count, 'text')} annotated in two ways, "
                    f"so no system can be wholly right. {split.conflicts}"
                )
        return problems + [
            f"{leak.b}: {format_count(leak.texts.count, 'text')} also in {leak.a}, which flatters "
            f"a model that was trained or tuned there. {leak.texts}"
            for leak in self.leaks
            if leak.texts.count
        ]

    def build_blocks(self) -> list[str | Table]:
        problems = self.find_problems()
        verdict = (
            f"{format_count(len(problems), 'problem')} found:" if problems else "No problem found."
        )
        leak_rows = [
            [
                f"{leak.b} in {leak.a}",
                f"{leak.texts.count:,} ({leak.text_share:.1%})",
                f"{leak.mentions:,} ({leak.mention_share:.1%})",
            ]
            for leak in self.leaks
        ]
        return [
            self._build_statistics_table(),
            self._build_label_table(),
            *([Table(["leaks", "texts", "mentions"], leak_rows)] if leak_rows else []),
            *(f"{split.name}: {note}" for split in self.splits for note in split.notes),
            verdict,
            *(f"- {problem}" for problem in problems),
        ]

    def _build_statistics_table(self) -> Table:
        columns = [_format_statistics(split) for split in self.splits]
        rows = []
        for statistic in columns[0]:
            rows.append([statistic, *(column[statistic] for column in columns)])
        return Table(["", *(split.name for split in self.splits)], rows)

    def _build_label_table(self) -> Table:
        labels = dict.fromkeys(label for split in self.splits for label in split.labels)
        rows = []
        for label in labels:
            rows.append([label, *(f"{split.labels.get(label, 0):,}" for split in self.splits)])
        return Table(["label", *(split.name for split in self.splits)], rows)


def _format_statistics(split: SplitCheck) -> dict[str, str]:
    """Return the table cell for each statistic of `split`, by row title."""
    return {
        "documents": f"{split.documents:,}",
        "entities": f"{split.entities:,}",
        "documents without entities": f"{split.without_entities:,}",
        "characters (p50 / p95 / max)": _format_percentiles(split.characters),
        "mention length (p50 / p95 / max)": _format_percentiles(split.mention_characters),
        "nested spans": f"{split.nested.count:,}",
        "crossing spans": f"{split.crossing.count:,}",
        "repaired tags": f"{split.repairs:,}",
        "spans with edge whitespace": f"{split.edge_whitespace.count:,}",
        "repeated texts": f"{split.repeated_texts:,}",
        "texts annotated in two ways": f"{split.conflicts.count:,}",
    }


def _format_percentiles(percentiles: dict[str, int]) -> str:
    return " / ".join(f"{length:,}" for length in percentiles.values())


def check_splits(*splits: Dataset) -> DataCheck:
    """Check each split, and its overlap with each earlier one. Pass the training split first."""
    split_checks = [_check_split(split) for split in splits]
    leaks = [_measure_leak(earlier, later) for earlier, later in combinations(splits, 2)]
    return DataCheck(split_checks, leaks)


def _check_split(dataset: Dataset) -> SplitCheck:
    spans = [span for document in dataset for span in document.entities]
    label_counts = Counter(span.label for span in spans)
    nested_spans = []
    crossing_spans = []
    whitespace_spans = []
    documents_by_text: dict[str, list[Document]] = {}
    for document in dataset:
        documents_by_text.setdefault(document.text, []).append(document)
        for span, is_nested in _find_overlapping_spans(document):
            if is_nested:
                nested_spans.append(_format_example(span.text, document))
            else:
                crossing_spans.append(_format_example(span.text, document))
        for span in document.entities:
            if span.text != span.text.strip():
                whitespace_spans.append(_format_example(span.text, document))
    return SplitCheck(
        name=dataset.name,
        documents=len(dataset),
        entities=len(spans),
        labels={label: label_counts[label] for label in {**dataset.labels, **label_counts}},
        without_entities=sum(not document.entities for document in dataset),
        characters=_compute_percentiles([len(document.text) for document in dataset]),
        mention_characters=_compute_percentiles([len(span.text) for span in spans]),
        repairs=dataset.tagging.repairs if dataset.tagging else 0,
        nested=Finding.from_occurrences(nested_spans),
        crossing=Finding.from_occurrences(crossing_spans),
        edge_whitespace=Finding.from_occurrences(whitespace_spans),
        repeated_texts=len(dataset) - len(documents_by_text),
        conflicts=Finding.from_occurrences(_find_conflicts(documents_by_text)),
        notes=list(dataset.notes),
        unreviewed_documents=count_excluded(dataset.label_sources, "scoring"),
    )


def _find_overlapping_spans(document: Document) -> Iterator[tuple[Span, bool]]:
    """Yield each span that overlaps an earlier one, and whether it is nested in one."""
    max_end = 0
    for span in sorted(document.entities, key=lambda span: (span.start, -span.end)):
        if span.start < max_end:
            yield span, span.end <= max_end
        max_end = max(max_end, span.end)


def _find_conflicts(documents_by_text: dict[str, list[Document]]) -> list[str]:
    """Return a description of each text whose documents have different spans."""
    conflicts = []
    for text, (first, *duplicates) in documents_by_text.items():
        for duplicate in duplicates:
            if _get_span_keys(duplicate) != _get_span_keys(first):
                conflicts.append(
                    f"{quote_value(text, 40)} ({first.document_id}, {duplicate.document_id})"
                )
                break
    return conflicts


def _measure_leak(earlier: Dataset, later: Dataset) -> Leak:
    earlier_texts = {fold_case_and_spacing(document.text) for document in earlier} - {""}
    leaked_documents = [
        document for document in later if fold_case_and_spacing(document.text) in earlier_texts
    ]
    leaked_documents.sort(key=lambda document: -len(document.text))
    examples = [_format_example(document.text, document) for document in leaked_documents]

    earlier_mentions = set(_list_mentions(earlier))
    later_mentions = _list_mentions(later)
    leaked_mention_count = sum(mention in earlier_mentions for mention in later_mentions)
    return Leak(
        a=earlier.name,
        b=later.name,
        texts=Finding.from_occurrences(examples),
        text_share=safe_divide(len(leaked_documents), len(later)),
        mentions=leaked_mention_count,
        mention_share=safe_divide(leaked_mention_count, len(later_mentions)),
    )


def _list_mentions(dataset: Dataset) -> list[tuple[str, str]]:
    return [(span.text, span.label) for document in dataset for span in document.entities]


def _get_span_keys(document: Document) -> set[tuple[int, int, str]]:
    return {(span.start, span.end, span.label) for span in document.entities}


def _format_example(text: str, document: Document) -> str:
    return f"{quote_value(text, 40)} ({document.document_id})"


def _compute_percentiles(lengths: list[int]) -> dict[str, int]:
    percentiles = {"p50": 50, "p95": 95, "max": 100}
    return {
        name: compute_percentile(lengths or [0], percentile)
        for name, percentile in percentiles.items()
    }
