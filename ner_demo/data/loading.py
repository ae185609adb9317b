"""Load a dataset, tagged sentences in memory, or a system's predictions."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter, countOf
from pathlib import Path
from typing import Any

from ..core.dataset import Dataset
from ..core.memory import pause_garbage_collector
from ..core.unannotated import collect_unannotated
from ..io.format_detection import detect_directory_format
from ..io.rows import Rows
from ..io.serialize import compute_file_sha256
from ..io.text import StrPath
from ..messages.errors import InputError, format_count, quote_value
from ..messages.option_names import use_message_context
from ..scoring.records import Predictions
from .entries import Entry, Source
from .formats import parse_source
from .formats.rows import native
from .formats.tagged import token_rows
from .gold import build_dataset
from .options import ReadOptions
from .predictions import POSITIONAL_IDS, build_predictions, get_source_info

#: The path of a dataset of a few synthetic, model-labelled sentences, for smoke tests.
SAMPLE = Path(__file__).with_name("sample.json")


def load_dataset(
    source: StrPath | Any,
    *,
    download: bool = False,
    format: str | None = None,
    encoding: str = "utf-8",
    offsets: str | None = None,
    repair: str = "conlleval",
    tag_column: int | Sequence[int] | None = None,
    fields: Mapping[str, str] | None = None,
    class_names: Sequence[str] | None = None,
    discontinuous: str = "error",
    bad_spans: str = "error",
    annotator: str | None = None,
    label_set: str = "coarse",
    outside_tag: str | None = None,
) -> Dataset:
    """Read a dataset from a file, a directory, the catalog or an in-memory object.

    docs/formats.md describes the formats.

    Args:
        source: The path of a file or of a corpus directory, such as brat's or `save_to_disk`'s; a
            catalog name such as `crossner-ai:dev`; or an object: a `datasets.Dataset`, a DataFrame,
            a DocBin, or a list of spaCy `Doc` objects or of rows.
        download: Whether a catalog dataset may be downloaded.
        format: The name of the format. By default it is detected from the content.
        encoding: The text encoding. It is never guessed.
        offsets: The file's offset convention: `characters`, `utf16`, `utf8`, `crlf`, `inclusive`,
            `one-based` or `words`, or several joined by commas. By default offsets count
            characters, and systematically shifted offsets are an error.
        repair: The policy for ill-formed tag sequences: `conlleval`, `discard` or `error`.
        tag_column: The one-based number of the tag column, or several for nested entities.
        fields: For a custom layout, the dotted path or column name of `text`, `entities` and the
            other fields.
        class_names: The tag for each class index.
        discontinuous: The policy for discontinuous spans, as in brat: `error`, `split`, `cover` or
            `drop`.
        bad_spans: The policy for invalid and duplicate spans: `error`, or `drop` to omit and count
            them.
        annotator: Whose annotation to use where annotators disagree: a name, `first` or `last`.
        label_set: The label set for Few-NERD rows: `restricted`, `coarse` or `fine`.
        outside_tag: The tag of tokens outside any entity, if it isn't `O`.

    Returns:
        The validated documents, with their labels and provenance.

    Raises:
        InputError: An option is invalid, `source` is missing or malformed, or a catalog dataset
            isn't available locally and can't be downloaded. For malformed content, the message
            gives the file and the line or row.
    """
    options = ReadOptions(
        format=format,
        encoding=encoding,
        offsets=offsets,
        repair=repair,
        tag_column=tag_column,
        fields=fields or {},
        class_names=class_names,
        discontinuous=discontinuous,
        bad_spans=bad_spans,
        annotator=annotator,
        label_set=label_set,
        outside_tag=outside_tag,
    )
    if isinstance(source, str) and is_catalog_name(source):
        return _load_catalog_dataset(str(source), download, options.get_non_defaults())
    return read_dataset(_build_source(source, options))


@pause_garbage_collector()
def _build_source(path_or_object: Any, options: ReadOptions, gold: Dataset | None = None) -> Source:
    if isinstance(path_or_object, str | os.PathLike):
        return Source(Path(path_or_object).expanduser(), options, gold)
    from .objects import build_object_source  # Imported late: most inputs are files.

    return build_object_source(path_or_object, options, gold)


@pause_garbage_collector()
def from_tags(
    tokens: Sequence[Iterable[str]],
    tags: Sequence[Iterable[str]],
    *,
    repair: str = "conlleval",
    outside_tag: str | None = None,
) -> Dataset:
    """Build a dataset from tagged sentences. It can be used as gold or as predictions.

    Args:
        tokens: The tokens of each sentence.
        tags: The tags of each sentence, one per token, such as `B-PER`. The scheme is detected.
        repair: The policy for ill-formed tag sequences: `conlleval`, `discard` or `error`.
        outside_tag: The tag of tokens outside any entity, if it isn't `O`.

    Returns:
        A dataset with one document per sentence. The document IDs count from 1.

    Raises:
        InputError: `tokens` and `tags` differ in shape, a sentence is a string instead of a list,
            a token, tag or option is invalid, or a tag sequence is ill-formed and `repair` is
            `error`.
    """
    if len(tokens) != len(tags) or any(isinstance(sentence, str) for sentence in (*tokens, *tags)):
        raise InputError("Give one list of tokens and one list of tags for each sentence.")

    def build_entry(index: int, sentence: Any) -> Entry:
        sentence_tokens, sentence_tags = map(list, sentence)
        if len(sentence_tokens) != len(sentence_tags):
            raise InputError(
                f"there are {len(sentence_tokens)} tokens and {len(sentence_tags)} tags. "
                "Give one each."
            )
        valid_tokens = token_rows.validate_tokens(list(map(str, sentence_tokens)))
        return Entry(index, None, None, sentence_tags, valid_tokens)

    rows = Rows(list(zip(tokens, tags, strict=True)), "sentences[{}]".format)
    source = Source(Path("tags"), ReadOptions(repair=repair, outside_tag=outside_tag))
    parsed = token_rows.decode_entries(rows.map_rows(build_entry, "a list"), rows, source)
    parsed.info = {"source": dict(POSITIONAL_IDS)}
    return build_dataset(parsed, source)


def is_catalog_name(source: StrPath) -> bool:
    """Return whether `source` is a catalog name. An existing file or dataset directory wins."""
    path = Path(source)
    if not isinstance(source, str) or not re.fullmatch(r"[\w-]+(:[\w-]+)?", source):
        return False
    if path.is_dir():
        from .catalog.registry import load_catalog

        return source.partition(":")[0] in load_catalog() and not _is_dataset_directory(path)
    return not path.exists()


def _is_dataset_directory(path: Path) -> bool:
    """Return whether the directory at `path` is one dataset rather than unrelated files."""
    directory_format = detect_directory_format(path)
    return directory_format.syntax != "directory" or directory_format.annotation_format is not None


def _load_catalog_dataset(reference: str, download: bool, options: dict[str, Any]) -> Dataset:
    # Imported late: most inputs are files.
    from .catalog.download import fetch_split
    from .catalog.registry import resolve_reference

    entry, split_name = resolve_reference(reference)
    path = fetch_split(entry, split_name, download)
    dataset = read_dataset(Source(path, ReadOptions.from_dict(entry.options | options)))
    split = entry.splits[split_name]
    source_info = dataset.info["source"] | {"file": split.path, "sha256": split.sha256}
    if "://" in entry.source:
        source_info["url"] = entry.source
    info = {
        "source": source_info,
        "catalog": entry.name,
        "split": split_name,
        "license": entry.license,
        "citation": entry.citation,
        "language": entry.language,
        "family": entry.family,
        "role": entry.role,
    }
    labels = dict(entry.labels)
    for label, prompt_name in dataset.labels.items():
        labels.setdefault(label, prompt_name)
    return replace(dataset, name=f"{entry.name}:{split_name}", labels=labels, info=info)


@pause_garbage_collector()
def read_dataset(source: Source) -> Dataset:
    """Parse and validate `source`, and record its provenance in the dataset's `info`."""
    parsed = parse_source(source)
    source_info = {
        "file": source.path.name,
        "format": parsed.format,
        **source.options.get_non_defaults(),
    }
    if source.rows is None and source.path.is_file():
        source_info["sha256"] = compute_file_sha256(source.path)
    # `map` and `countOf` keep these two passes over all entries out of the interpreter loop.
    if countOf(map(attrgetter("document_id"), parsed.entries), None) == len(parsed.entries):
        source_info |= POSITIONAL_IDS
    unannotated_count = len(collect_unannotated(list(map(attrgetter("meta"), parsed.entries))))
    if unannotated_count and not parsed.is_trusted_bundle:
        parsed.notes.append(
            "Entity annotation is missing in all or part of "
            f"{format_count(unannotated_count, 'text')}. Predictions that overlap the unannotated "
            "tokens aren't scored."
        )
    # A bundle's recorded source takes precedence.
    parsed.info = {"source": source_info} | parsed.info
    return build_dataset(parsed, source)


@pause_garbage_collector()
def build_dataset_from_rows(rows: Rows, path: Path) -> Dataset:
    """Build a dataset from bundle-format `rows` that were embedded in the file at `path`."""
    source = Source(path, ReadOptions())
    parsed = native.read_bundle(rows, source)
    parsed.is_trusted_bundle = True
    return build_dataset(parsed, source)


@pause_garbage_collector()
def load_predictions(path: StrPath | Any, gold: Dataset, **options: Any) -> Predictions:
    """Read one system's predictions for the documents of `gold`.

    Predictions are matched to documents by ID, by position or by text, as docs/formats.md
    describes.

    Args:
        path: The path of a file or directory, or an in-memory object that `load_dataset` accepts.
        gold: The dataset that the system was run on, as returned by `load_dataset`.
        **options: The reading options of `load_dataset`, such as `format` or `fields`. `repair`
            and `outside_tag` default to those that `gold` was read with. With `subset=True`,
            predictions for documents that aren't in `gold` are ignored.

    Returns:
        The prediction records, which `score` and `compare` accept.

    Raises:
        InputError: `gold` isn't a `Dataset`, an option is invalid, `path` is missing or malformed,
            or the predictions can't be matched to `gold`.
    """
    if not isinstance(gold, Dataset):
        raise InputError(f"The gold must be what load_dataset returns, not {quote_value(gold)}.")
    if gold.tagging:
        options = {"repair": gold.tagging.repair} | options
    if outside_tag := get_source_info(gold).get("outside_tag"):
        options = {"outside_tag": outside_tag} | options
    with use_message_context("reading predictions"):
        source = _build_source(path, ReadOptions.from_dict(options), gold)
        return build_predictions(parse_source(source), source, gold)
