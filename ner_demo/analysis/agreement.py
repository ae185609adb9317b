"""Inter-annotator agreement, on the documents that each pair of annotators shares."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

from ..core.dataset import Document
from ..messages.errors import InputError, format_count
from ..rendering.display import Table, build_legend, format_decimal, format_interval_cell
from ..rendering.table_export import Exportable
from ..scoring.result import Score
from ..scoring.scorer import score_stored_records
from ..scoring.task import Task
from ..text.passage import Passage
from ..text.words import Word, tokenize_visible_text

#: Each annotator's version of one document.
DocumentVersions = Mapping[str, Document]


@dataclass(frozen=True)
class AnnotatorPair:
    """The agreement between two annotators.

    Attributes:
        a: The first annotator's name.
        b: The second annotator's name.
        score: The score of `b` with `a` as the gold. F1 is symmetric.
        kappa: Cohen's kappa on token labels, or None if the chance agreement is 1.
    """

    a: str
    b: str
    score: Score
    kappa: float | None

    @property
    def labels(self) -> list[str]:
        """The labels that either annotator used in the shared documents."""
        return [label for label, counts in self.score.by_label.items() if any(counts)]


@dataclass(frozen=True, repr=False, eq=False)
class Agreement(Exportable):
    """The pairwise agreement between annotators.

    Attributes:
        annotators: The annotators' names.
        documents: For each distinct text, the version of each annotator who labelled it.

    Raises:
        InputError: If no two annotators share a document with a span.
    """

    annotators: Sequence[str]
    documents: Sequence[DocumentVersions]

    def __post_init__(self) -> None:
        if not self.pairs:
            raise InputError(
                "No two annotators share a document with a span. Check that their texts are the "
                "same."
            )

    @cached_property
    def pairs(self) -> list[AnnotatorPair]:
        """The agreement of each two annotators who share a document with a span."""
        all_documents = [document for versions in self.documents for document in versions.values()]
        labels = sorted({span.label for document in all_documents for span in document.entities})
        pairs = []
        for a, b in combinations(self.annotators, 2):
            shared = [versions for versions in self.documents if a in versions and b in versions]
            documents_a = [versions[a] for versions in shared]
            documents_b = [versions[b] for versions in shared]
            if not any(document.entities for document in (*documents_a, *documents_b)):
                continue  # F1 is undefined.
            gold = [
                replace(document, document_id=str(index))
                for index, document in enumerate(documents_a)
            ]
            task = Task.from_gold(gold, labels or None)
            score = score_stored_records(task, [document.entities for document in documents_b])
            pairs.append(AnnotatorPair(a, b, score, _compute_kappa(documents_a, documents_b)))
        return pairs

    @property
    def mean_f1(self) -> float:
        """The mean strict F1 over `pairs`."""
        return sum(pair.score.micro().f1 for pair in self.pairs) / len(self.pairs)

    def build_adjudication_rows(self) -> Iterator[dict[str, Any]]:
        """Yield each document with its unanimous spans, and the other spans under `disputed`."""
        id_counts = Counter[str]()
        for versions in self.documents:
            annotators_by_span = defaultdict(list)
            for annotator, document in versions.items():
                for span in document.entities:
                    annotators_by_span[span._replace(score=None)].append(annotator)
            unanimous_spans = tuple(
                span
                for span, annotators in annotators_by_span.items()
                if len(annotators) == len(versions)
            )
            disputed_spans = [
                {"accept": None, **span.to_dict(), "by": annotators_by_span[span]}
                for span in sorted(annotators_by_span.keys() - unanimous_spans)
            ]
            first_version = next(iter(versions.values()))
            document_id = first_version.document_id
            id_counts[document_id] += 1
            if id_counts[document_id] > 1:
                document_id += f" #{id_counts[document_id]}"
            merged = replace(first_version, document_id=document_id, entities=unanimous_spans)
            row = merged.to_dict()
            if first_version.gold_tokens:
                row["tokens"] = list(first_version.gold_tokens)
            if disputed_spans:
                row["disputed"] = disputed_spans
            yield row

    def to_dict(self) -> dict[str, Any]:
        """Return `mean_f1`, and the rows of `to_rows` as `pairs`."""
        return {"mean_f1": self.mean_f1, "pairs": self.to_rows()}

    def to_rows(self) -> list[dict[str, Any]]:
        """Return one row for each pair of annotators."""
        return list(map(_convert_pair_to_row, self.pairs))

    def build_paper_tables(self) -> list[Table]:
        """Return the table of pairs, with a caption."""
        caption = (
            "Agreement between annotators on the documents that they share: strict span F1 with a "
            "95% interval, and Cohen's kappa on tokens."
        )
        return [replace(self._build_pair_table(), caption=caption)]

    def build_blocks(self) -> list[str | Table]:
        """Return a summary, the tables of pairs and of labels, and the number of disputes."""
        tables = self._build_pair_table(), self._build_label_table()
        dispute_counts = [
            len(row["disputed"]) for row in self.build_adjudication_rows() if "disputed" in row
        ]
        shared_count = sum(len(versions) > 1 for versions in self.documents)
        return [
            f"{format_count(len(self.annotators), 'annotator')} and "
            f"{format_count(len(self.documents), 'document')}, of which {shared_count:,} have more "
            f"than one. The mean span F1 between two is {format_decimal(self.mean_f1)}.",
            *tables,
            f"They disagree on {format_count(sum(dispute_counts), 'span')}, in "
            f"{format_count(len(dispute_counts), 'document')}. Most tokens are in no span, so "
            "kappa tends to flatter.",
            *build_legend(*tables),
        ]

    def _build_pair_table(self) -> Table:
        header = ["annotator", "against", "documents", "span F1", "95% interval", "token kappa"]
        rows = [
            [
                pair.a,
                pair.b,
                f"{len(pair.score.task):,}",
                format_decimal(pair.score.micro().f1),
                format_interval_cell(*pair.score.interval()),
                "-" if pair.kappa is None else format_decimal(pair.kappa),
            ]
            for pair in self.pairs
        ]
        return Table(header, rows, text_columns=2)

    def _build_label_table(self) -> Table:
        pairs_by_label = defaultdict(list)
        for pair in self.pairs:
            for label in pair.labels:
                pairs_by_label[label].append(pair)
        is_single_pair = len(self.pairs) == 1
        rows = []
        for label, pairs in sorted(pairs_by_label.items()):
            mean_f1 = sum(pair.score.label(label).f1 for pair in pairs) / len(pairs)
            if is_single_pair:
                last_cell = format_interval_cell(*pairs[0].score.interval(label=label))
            else:
                last_cell = str(len(pairs))
            rows.append([label, format_decimal(mean_f1), last_cell])
        columns = ["span F1", "95% interval"] if is_single_pair else ["mean span F1", "pairs"]
        return Table(["label", *columns], rows)


def _convert_pair_to_row(pair: AnnotatorPair) -> dict[str, Any]:
    return {
        "a": pair.a,
        "b": pair.b,
        "documents": len(pair.score.task),
        "f1": pair.score.micro().f1,
        "interval": pair.score.interval(),
        "kappa": pair.kappa,
        "labels": {label: pair.score.label(label).f1 for label in pair.labels},
    }


def _compute_kappa(
    documents_a: Sequence[Document], documents_b: Sequence[Document]
) -> float | None:
    """Return Cohen's kappa on the tokens' label sets, or None if the chance agreement is 1."""
    pair_counts = Counter[tuple[frozenset[str], frozenset[str]]]()
    for document_a, document_b in zip(documents_a, documents_b, strict=True):
        words = Passage.from_document(document_a).tokens or tokenize_visible_text(document_a.text)
        labels_a = _get_token_labels(words, document_a)
        labels_b = _get_token_labels(words, document_b)
        pair_counts.update(zip(labels_a, labels_b, strict=True))
    counts_a = Counter(a for a, _ in pair_counts.elements())
    counts_b = Counter(b for _, b in pair_counts.elements())
    token_count = pair_counts.total()
    # The agreement probabilities are scaled by the squared token count, so they are integers.
    scale = token_count**2
    observed = token_count * sum(count for (a, b), count in pair_counts.items() if a == b)
    expected = sum(count * counts_b[labels] for labels, count in counts_a.items())
    return (observed - expected) / (scale - expected) if expected < scale else None


def _get_token_labels(words: Sequence[Word], document: Document) -> list[frozenset[str]]:
    """Return, for each of `words`, the labels of the spans in `document` that overlap it."""
    starts = [word.start for word in words]
    ends = [word.end for word in words]
    labels = [frozenset[str]()] * len(words)
    for span in document.entities:
        for index in range(bisect_right(ends, span.start), bisect_left(starts, span.end)):
            labels[index] |= {span.label}
    return labels
