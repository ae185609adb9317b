"""Measure inter-annotator agreement, from one file per annotator or from one tool's export."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..analysis.agreement import Agreement
from ..core.dataset import Dataset, Document
from ..core.gold_policy import REVIEW_REMEDY, select_gold
from ..io.output_guard import OutputKind, save_output
from ..io.serialize import to_json
from ..io.text import StrPath
from ..messages.errors import InputError
from .entries import Source
from .formats import parse_source
from .loading import load_dataset
from .options import ReadOptions

ADJUDICATION_NOTE = (
    'Set each "accept" to true or false. The file is then gold only if people annotated its '
    f"sources, because an entity that all of them missed is never shown. {REVIEW_REMEDY}"
)

ADJUDICATION_OUTPUT_KIND = OutputKind("adjudication")


def agree(*sources: StrPath | Mapping[str, Dataset], **options: Any) -> Agreement:
    """Measure the agreement between each pair of annotators, on the documents that they share.

    Documents are matched by their text. If a text occurs several times, its occurrences are matched
    in order. Documents with a model's unreviewed labels are excluded.

    Args:
        *sources: One file or directory per annotator, one Label Studio or Prodigy export that names
            its annotators, or one mapping from annotator names to datasets.
        **options: The reading options of `load_dataset`, such as `format` or `encoding`. They apply
            to every path.

    Returns:
        An `Agreement`, with the strict span F1 and the token-level Cohen's kappa of each pair.

    Raises:
        InputError: A source can't be read or has only a model's labels, there are fewer than two
            annotators, or no two annotators share a document with a span.
    """
    datasets = _load_datasets_by_annotator(sources, options)
    if len(datasets) < 2:
        raise InputError(
            "Agreement takes two annotators. Give a file for each, or an export that names them. "
            "Models aren't annotators, so an export's predictions don't count."
        )
    # The key is (text, occurrence number), and the value has each annotator's version.
    versions: dict[tuple[str, int], dict[str, Document]] = defaultdict(dict)
    for annotator, dataset in datasets.items():
        occurrence_counts = Counter[str]()
        for document in select_gold(dataset, "agreement", log=True):
            occurrence_counts[document.text] += 1
            versions[document.text, occurrence_counts[document.text]][annotator] = document
    return Agreement(list(datasets), list(versions.values()))


def _load_datasets_by_annotator(
    sources: Sequence[StrPath | Mapping[str, Dataset]], options: dict[str, Any]
) -> dict[str, Dataset]:
    if len(sources) == 1 and isinstance(sources[0], Mapping):
        return dict(sources[0])
    paths = [Path(str(source)) for source in sources]
    if len(paths) == 1:
        export_path = paths[0]
        export = Source(export_path, ReadOptions.from_dict(options | {"annotator": "first"}))
        other_options = {name: value for name, value in options.items() if name != "annotator"}
        return {
            annotator: load_dataset(export_path, annotator=annotator, **other_options)
            for annotator in parse_source(export).annotators
        }
    has_unique_stems = len({path.stem for path in paths}) == len(paths)
    return {
        path.stem if has_unique_stems else str(path): load_dataset(path, **options)
        for path in paths
    }


def save_adjudication(agreement: Agreement, path: Path) -> None:
    """Write each document with its agreed and disputed spans to `path`, as JSON Lines."""
    lines = (to_json(row) + "\n" for row in agreement.build_adjudication_rows())
    save_output(path, ADJUDICATION_OUTPUT_KIND, "".join(lines))
