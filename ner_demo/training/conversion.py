"""Conversion of reviewed records or gold datasets to training files. Any problem aborts it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

from ..adapters.errors import ExtractionError
from ..adapters.settings import WORD_SOURCES
from ..core.dataset import Dataset, Document
from ..core.gold_policy import check_sources, select_gold
from ..core.label_source import LabelSource, read_description_source
from ..core.labels import derive_prompt_name
from ..data.annotations import SPLITS, find_duplicate_annotation_ids, read_annotations
from ..data.formats.rows.native import format_bundle_lines
from ..inference.labels import LabelRequest
from ..io.atomic import create_directory_atomically, write_json, write_text
from ..io.output_guard import OutputKind, require_writable
from ..io.schema import read_stored_file
from ..io.serialize import compute_file_sha256, to_json
from ..io.text import StrPath
from ..messages.errors import (
    InputError,
    format_count,
    quote_value,
    raise_first_problem,
    require_choice,
)
from ..rendering.display import Renderable, Table
from ..text.words import fold_case_and_spacing
from .heads import open_trainable
from .rows import LOSS_CAUSES, DocumentRows, create_training_rows
from .trainable import Trainable, TrainingRow

FORMAT = "ner-demo-training-data"
VERSION = 1
MANIFEST_FILENAME = "manifest.json"
#: A conversion that loses more than this fraction of a split's spans is refused.
MAX_LOST_FRACTION = 0.05
_MAX_DISPLAYED_PROBLEMS = 20
_OUTPUT_FILENAMES = {
    MANIFEST_FILENAME,
    *(f"{split}{suffix}" for split in SPLITS for suffix in (".json", ".gold.json")),
}


class DataManifest(TypedDict):
    """The fields of `manifest.json` that training reads."""

    model: dict[str, Any]
    #: Absent in manifests that predate gold tokens, whose rows have the model's own words.
    words: NotRequired[str]
    #: Absent in manifests that predate token classifiers, whose rows are for a span head.
    head: NotRequired[str]
    words_splitter: str
    labels: dict[str, str]
    sources: dict[str, dict[str, Any]]
    rows: dict[str, int]
    sha256: dict[str, str]
    left_out: list[Any]


def read_manifest(directory: Path) -> DataManifest:
    """Read the manifest of the training rows in `directory`.

    Raises:
        InputError: If the rows' labels may not be trained on, as with those of `distill`.
    """
    remedy = "Make the folder with `python -m ner_demo.training`."
    manifest = read_stored_file(
        directory / MANIFEST_FILENAME, DataManifest, FORMAT, VERSION, remedy
    )
    for split, info in manifest["sources"].items():
        label_source = read_description_source(info)
        row_count = manifest["rows"].get(split, 1)
        check_sources(f"The {split} split of {directory}", {label_source: row_count}, "training")
    return manifest


class _SourceDocument(NamedTuple):
    """A document to convert, with the `location` by which error messages refer to it."""

    location: str
    split: str
    document: Document
    prompts: Mapping[str, str]


@dataclass(repr=False)
class Conversion(Renderable):
    """The result of `convert_gold` or `convert_reviewed`.

    Attributes:
        folder: The directory that holds the training files.
        rows: The training rows of each split.
        spans: The number of spans in each split, including those that were left out.
        left_out: An entry for each span that no row holds, and for each text that recurs in a
            later split.
    """

    folder: Path
    rows: dict[str, list[TrainingRow]] = field(
        default_factory=lambda: {split: [] for split in SPLITS}
    )
    spans: Counter[str] = field(default_factory=Counter)
    left_out: list[dict[str, Any]] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as a JSON-serializable dictionary, with `rows` as counts."""
        row_counts = {split: len(rows) for split, rows in self.rows.items()}
        return {
            "folder": str(self.folder),
            "rows": row_counts,
            "spans": dict(self.spans),
            "left_out": self.left_out,
        }

    def lost(self, split: str) -> Counter[str]:
        """Count the spans that were left out of a split.

        Args:
            split: `train`, `development` or `test`.

        Returns:
            The number of spans, by cause.
        """
        lost_counts: Counter[str] = Counter()
        for entry in self.left_out:
            if entry["split"] == split and entry["spans"] > 0:
                lost_counts[entry["cause"]] += entry["spans"]
        return lost_counts

    def causes(self) -> list[str]:
        """Return a line for each split and cause of lost spans, with their count and the remedy."""
        return [
            f"- {split}: {count:,} of {format_count(self.spans[split], 'span')} "
            f"{LOSS_CAUSES[cause]}."
            for split in SPLITS
            for cause, count in self.lost(split).most_common()
        ]

    def build_blocks(self) -> list[str | Table]:
        """Return the paragraphs and tables to display."""
        table_rows = []
        for split, rows in self.rows.items():
            document_count = len({row["document_id"] for row in rows})
            counts = [document_count, len(rows), self.spans[split], self.lost(split).total()]
            table_rows.append([split, *(f"{count:,}" for count in counts)])
        header = ["split", "documents", "rows", "spans", "spans left out"]
        blocks: list[str | Table] = [Table(header, table_rows)]
        if self.left_out:
            blocks.append(f"Left out, and listed in {self.folder / MANIFEST_FILENAME}:")
            blocks += self.causes()
        blocks.append("A student is always scored on whole documents, with all their spans.")
        return blocks


def convert_reviewed(
    path: StrPath,
    output: StrPath,
    model: str = "gliner",
    *,
    download: bool = False,
    head: str = "spans",
) -> Conversion:
    """Convert a reviewed annotation file to training files.

    Args:
        path: An annotation file in which every record is reviewed and has a split.
        output: The directory to write.
        model: The base model whose words and length limit the rows must fit: a trained model or
            a bare encoder.
        download: Whether `model` may be downloaded.
        head: `spans` for a GLiNER, or `tokens` for a token classifier.

    Returns:
        The rows of each split, and the spans that were left out.

    Raises:
        InputError: If a record isn't ready for training, a split is empty or would lose more
            than 5% of its spans, a text is in two splits, `model` can't be trained with `head`,
            or `output` holds unrelated files. No training file is written then.
    """
    annotations = read_annotations(Path(path))
    problems = []
    sources = []
    for annotation in annotations:
        problems += [(annotation.location, problem) for problem in annotation.find_problems()]
        prompts = {label: derive_prompt_name(label) for label in annotation.record["labels"]}
        split = str(annotation.record.get("split"))
        sources.append(
            _SourceDocument(annotation.location, split, annotation.to_document()[0], prompts)
        )
    labels = {label: prompt for source in sources for label, prompt in source.prompts.items()}
    file_info = {"file": Path(path).name, "sha256": compute_file_sha256(Path(path))}
    info = {"source": file_info, "labelled": LabelSource("reviewed").describe_provenance()}
    datasets = {
        split: Dataset(f"{Path(path).stem}:{split}", (), labels, info=info) for split in SPLITS
    }
    converter = _Converter(
        Path(output), sources, datasets, problems + find_duplicate_annotation_ids(annotations)
    )
    return converter.convert_documents(model, head, download, leave_out=False)


def convert_gold(
    train: Dataset,
    development: Dataset,
    test: Dataset,
    output: StrPath,
    model: str = "gliner",
    *,
    download: bool = False,
    leave_out: bool = False,
    words: str = "gold",
    head: str = "spans",
) -> Conversion:
    """Convert three gold datasets to training files.

    Args:
        train: The data to train on.
        development: The data on which the checkpoint and the threshold are selected.
        test: The data on which the student is scored.
        output: The directory to write.
        model: The base model whose words and length limit the rows must fit: a trained model or
            a bare encoder.
        download: Whether `model` may be downloaded.
        leave_out: Whether to drop a text that recurs in a later split, instead of raising.
        words: `gold` to train and test on the gold's tokens, or `own` for the model's own words.
        head: `spans` for a GLiNER, or `tokens` for a token classifier.

    Returns:
        The rows of each split, and the spans that were left out.

    Raises:
        InputError: If a dataset has a model's unreviewed labels, a split is empty or would lose
            more than 5% of its spans, a text is in two splits without `leave_out`, a token
            classifier would have to learn overlapping spans, `model` can't be trained with
            `head`, or `output` holds unrelated files. No training file is written then.
    """
    require_choice("choice of words", words, WORD_SOURCES)
    datasets = {
        split: _add_review_info(select_gold(dataset, "training"))
        for split, dataset in zip(SPLITS, (train, development, test), strict=True)
    }
    labels = {**test.labels, **development.labels, **train.labels}
    sources = [
        _SourceDocument(f"{dataset.name}, document {document.document_id}", split, document, labels)
        for split, dataset in datasets.items()
        for document in dataset
    ]
    datasets = {split: replace(dataset, labels=labels) for split, dataset in datasets.items()}
    converter = _Converter(Path(output), sources, datasets, problems=[], words=words)
    return converter.convert_documents(model, head, download, leave_out)


def _add_review_info(dataset: Dataset) -> Dataset:
    """Record in `info`, for the manifest and the card, that a model proposed reviewed labels."""
    for label_source in dataset.label_sources:
        if label_source is not None and label_source.kind == "reviewed":
            return replace(
                dataset, info={**dataset.info, "labelled": label_source.describe_provenance()}
            )
    return dataset


@dataclass
class _Converter:
    """The state of one conversion."""

    output_directory: Path
    sources: list[_SourceDocument]
    #: The name, labels and `info` of each split.
    datasets: dict[str, Dataset]
    #: (location, message) pairs.
    problems: list[tuple[str, str]]
    words: str = "gold"

    def convert_documents(
        self, model_name: str, head: str, download: bool, leave_out: bool
    ) -> Conversion:
        output_kind = OutputKind.from_format_name(
            FORMAT, MANIFEST_FILENAME, files=_OUTPUT_FILENAMES
        )
        require_writable(self.output_directory, output_kind)
        labels = self.datasets["train"].labels
        recurrences = dict(_find_recurring_texts(self.sources))
        if head == "tokens":
            non_test_sources = [source for source in self.sources if source.split != "test"]
            self.problems += _find_overlapping_spans(non_test_sources)
        else:
            LabelRequest(labels).get_model_labels(model_name, None)
        if not leave_out:
            self.problems += [
                (self.sources[index].location, message) for index, message in recurrences.items()
            ]
        model = open_trainable(model_name, head, labels, download)
        conversion = Conversion(self.output_directory)
        documents_by_split: dict[str, list[Document]] = {split: [] for split in SPLITS}
        for index, (location, split, document, prompts) in enumerate(self.sources):
            span_count = len(document.entities)
            conversion.spans[split] += span_count
            entry = {"split": split, "document_id": document.document_id, "place": location}
            if index in recurrences:
                loss = {"cause": "recurring", "spans": span_count, "reason": recurrences[index]}
                conversion.left_out.append(entry | loss)
            elif split in SPLITS:
                document_rows = self._create_rows(location, document, prompts, model)
                conversion.rows[split] += document_rows.rows
                documents_by_split[split].append(document)
                for span, cause in document_rows.lost_spans.items():
                    description = LOSS_CAUSES[cause].partition(":")[0]
                    reason = f"[{span.start},{span.end}) {quote_value(span.text)} is {description}."
                    loss = {"cause": cause, "spans": 1, "reason": reason}
                    conversion.left_out.append(entry | loss)
        empty_splits = [split for split, documents in documents_by_split.items() if not documents]
        self._raise_for_problems(empty_splits)
        self._raise_for_lost_spans(conversion)
        for split, rows in conversion.rows.items():
            raise_first_problem(
                [
                    f"{split}, document {quote_value(rows[index]['document_id'])}: {message}"
                    for index, message in model.find_misread_rows(rows)
                ]
            )
        self._write_files(conversion, documents_by_split, model, head)
        return conversion

    def _create_rows(
        self, location: str, document: Document, prompts: Mapping[str, str], model: Trainable
    ) -> DocumentRows:
        try:
            return create_training_rows(
                document, prompts, model, use_gold_tokens=self.words == "gold"
            )
        except ExtractionError as error:
            self.problems.append((location, str(error)))
            return DocumentRows([], {})

    def _raise_for_problems(self, empty_splits: Sequence[str]) -> None:
        index_by_location = {source.location: index for index, source in enumerate(self.sources)}
        sorted_problems = sorted(self.problems, key=lambda problem: index_by_location[problem[0]])
        lines = [f"{location}: {message}" for location, message in sorted_problems]
        lines += [f"The {split} split is empty. Give it some documents." for split in empty_splits]
        if not lines:
            return
        summary = f"{format_count(len(lines), 'problem')}, so nothing was converted."
        if len(lines) > _MAX_DISPLAYED_PROBLEMS:
            problems_path = self._write_problems(lines)
            summary += f" All are in {problems_path}."
        raise InputError("\n".join([*lines[:_MAX_DISPLAYED_PROBLEMS], summary]))

    def _raise_for_lost_spans(self, conversion: Conversion) -> None:
        for split, rows in conversion.rows.items():
            lost_count = conversion.lost(split).total()
            span_count = conversion.spans[split]
            if rows and lost_count <= MAX_LOST_FRACTION * span_count:
                continue
            problems_path = self._write_problems(
                [f"{entry['place']}: {entry['reason']}" for entry in conversion.left_out]
            )
            if not lost_count:
                raise InputError(f"The {split} split has no words.")
            summary = (
                f"The {split} split would lose {lost_count:,} of "
                f"{format_count(span_count, 'span')}, and the limit is {MAX_LOST_FRACTION:.0%}, so "
                f"nothing was converted. Each is listed in {problems_path}."
            )
            raise InputError("\n".join([summary, *conversion.causes()]))

    def _write_problems(self, lines: Sequence[str]) -> Path:
        path = self.output_directory.with_name(f"{self.output_directory.name}.problems.txt")
        write_text(path, (f"{line}\n" for line in lines))
        return path

    def _write_files(
        self,
        conversion: Conversion,
        documents_by_split: dict[str, list[Document]],
        model: Trainable,
        head: str,
    ) -> None:
        with create_directory_atomically(self.output_directory) as directory:
            for split, rows in conversion.rows.items():
                lines = ",\n".join(map(to_json, rows))
                write_text(directory / f"{split}.json", ["[\n", lines, "\n]\n"])
                if split != "train":
                    # The bundle's `info` states the label source of the whole split.
                    split_documents = tuple(
                        replace(document, label_source=None)
                        for document in documents_by_split[split]
                    )
                    gold = replace(self.datasets[split], documents=split_documents)
                    write_text(directory / f"{split}.gold.json", format_bundle_lines(gold))
            manifest: dict[str, Any] = {
                "format": FORMAT,
                "version": VERSION,
                "model": model.identity,
                "words": self.words,
                "head": head,
                "words_splitter": model.words_splitter,
                "labels": self.datasets["train"].labels,
                "sources": {split: dataset.info for split, dataset in self.datasets.items()},
                "rows": {split: len(rows) for split, rows in conversion.rows.items()},
                "sha256": {
                    path.name: compute_file_sha256(path) for path in sorted(directory.iterdir())
                },
                "left_out": conversion.left_out,
            }
            write_json(directory / MANIFEST_FILENAME, manifest)


def _find_recurring_texts(sources: Sequence[_SourceDocument]) -> Iterator[tuple[int, str]]:
    """Yield (index, message) for each text that a later split has, ignoring case and spacing."""
    latest_source_by_text: dict[str, _SourceDocument] = {}
    for split in reversed(SPLITS):
        for index, source in enumerate(sources):
            if source.split != split:
                continue
            text = source.document.text
            latest_source = latest_source_by_text.setdefault(fold_case_and_spacing(text), source)
            if latest_source.split != split:
                message = (
                    f"{quote_value(text, 40)} is in {latest_source.split} too "
                    f"({latest_source.location}). Keep one or, for gold, give `--leave-out`."
                )
                yield index, message


def _find_overlapping_spans(sources: Sequence[_SourceDocument]) -> Iterator[tuple[str, str]]:
    """Yield (location, message) for the first pair of overlapping spans in each document."""
    for source in sources:
        spans = sorted(source.document.entities, key=lambda span: (span.start, span.end))
        for outer, inner in pairwise(spans):
            if inner.start < outer.end:
                message = (
                    f"{quote_value(outer.text)} and {quote_value(inner.text)} overlap, and a token "
                    "classifier gives a word one tag. Keep one of them, or use `--head spans`."
                )
                yield source.location, message
                break
