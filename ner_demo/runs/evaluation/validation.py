"""Stage 1 of `evaluate`: validates the arguments and the output path."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...core.dataset import Dataset
from ...io.output_guard import require_not_an_input, require_writable
from ...io.text import StrPath
from ...messages.errors import InputError, quote_value, require_choice
from ...scoring.counts import SCHEMES
from ..storage.log_writer import REUSE_MODES
from ..storage.record_log import LOG_KIND, get_log_path
from ..storage.result_file import RESULT_KIND
from .saved_outputs import list_prediction_files
from .scoring_options import Scoring


def validate_arguments(dataset: object, systems: object, scoring: Scoring, reuse: str) -> None:
    """Raise `InputError` if an argument of `evaluate` has the wrong type or an unknown value."""
    require_choice("scheme", scoring.scheme, SCHEMES)
    require_choice("reuse", reuse, REUSE_MODES)
    if not isinstance(dataset, Dataset | None):
        raise InputError(
            f"{quote_value(dataset)} isn't a dataset. Read it with load_dataset first."
        )
    if isinstance(systems, str | Mapping) or not isinstance(systems, Iterable):
        raise InputError('Give the systems as a list, as in evaluate(gold, ["encoder"]).')


def validate_output_path(
    output_path: Path, systems: Sequence[Any], scoring: Scoring, baseline: StrPath | None
) -> None:
    """Raise `InputError` if `output_path` or its log would replace an input or unrelated file."""
    if output_path.suffix.lower() in (".html", ".htm"):
        raise InputError("Save the run as X.json, and make its page with ner_demo.report.show.")
    input_paths = list_prediction_files(systems)
    dev_run_path = scoring.frozen.path if scoring.frozen else None
    for run_path in (baseline, dev_run_path):
        if run_path:
            input_paths += [Path(run_path), get_log_path(Path(run_path))]
    require_not_an_input([output_path], input_paths)
    log_file = get_log_path(output_path)
    require_writable(log_file, LOG_KIND, input_paths)
    # A valid log identifies the result file beside it, even if that file is damaged.
    if not LOG_KIND.matches_path(log_file):
        require_writable(output_path, RESULT_KIND)
