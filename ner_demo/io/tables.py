"""Save a result's tables as LaTeX, Markdown or CSV."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ..messages.errors import InputError
from ..rendering.table_export import Exportable
from .output_guard import OutputKind, require_writable, save_output
from .text import StrPath

_EXPORT_METHODS_BY_SUFFIX = {".tex": "to_latex", ".md": "to_markdown_table", ".csv": "to_csv"}
_TABLE_OUTPUT = OutputKind("table")


def check_table_paths(paths: Iterable[Path], inputs: Sequence[StrPath | None]) -> None:
    """Raise `InputError` unless each of `paths` has a supported suffix and may be written."""
    for path in paths:
        if path.suffix.lower() not in _EXPORT_METHODS_BY_SUFFIX:
            raise InputError(f"Can't tell what {path} should be. End it in .tex, .md or .csv.")
        require_writable(path, _TABLE_OUTPUT, inputs)


def save_tables(result: Exportable, path: Path) -> None:
    """Write the tables of `result` to `path`, in the format that its suffix selects."""
    export_tables = getattr(result, _EXPORT_METHODS_BY_SUFFIX[path.suffix.lower()])
    save_output(path, _TABLE_OUTPUT, export_tables())
