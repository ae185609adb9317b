"""Save a board to a file, or display it in a notebook."""

from collections.abc import Iterable
from pathlib import Path

from ..core.memory import pause_garbage_collector
from ..io.output_guard import OutputKind, require_writable, save_output
from ..io.text import StrPath
from ..messages.errors import InputError
from ..rendering.display import Table, escape_markdown, render_markdown
from ..rendering.table_export import render_csv
from .board import Board, load_board
from .page import DEFAULT_TITLE, Page, render_page
from .track_tables import build_track_blocks

_BOARD_OUTPUT = OutputKind("board")


def check_board_path(path: Path, inputs: Iterable[StrPath | None] = ()) -> None:
    """Check that a board may be written to `path`.

    Args:
        path: The output file.
        inputs: The input paths, which the output must not replace.

    Raises:
        InputError: If the suffix isn't .html, .htm, .md, .tex or .csv, or if writing would replace
            an input or a file that isn't a board.
    """
    if path.suffix.lower() not in (".html", ".htm", ".md", ".tex", ".csv"):
        raise InputError(f"Can't tell what {path} should be. End it in .html, .md, .tex or .csv.")
    require_writable(path, _BOARD_OUTPUT, inputs)


@pause_garbage_collector()
def save_board(
    board: Board, path: StrPath, *, examples: bool = False, title: str = DEFAULT_TITLE
) -> None:
    """Write a board to a file.

    Args:
        board: The board to write.
        path: The output file. Its suffix selects the format: .html, .md, .tex or .csv.
        examples: Whether the HTML page includes the texts of PII datasets and of local files.
        title: The heading of the HTML page or the Markdown file.

    Raises:
        InputError: If the suffix is unknown, or `path` is an existing file that isn't a board.
    """
    output_path = Path(path)
    check_board_path(output_path)
    suffix = output_path.suffix.lower()
    if suffix in (".html", ".htm"):
        content = render_page(board.tracks, title, include_private_texts=examples)
    elif suffix == ".md":
        content = _render_board_markdown(board, title)
    elif suffix == ".tex":
        content = board.to_latex()
    else:
        content = _render_board_csv(board)
    save_output(output_path, _BOARD_OUTPUT, content)


def _render_board_markdown(board: Board, title: str) -> str:
    sections = [f"# {escape_markdown(title)}"]
    all_blocks: list[str | Table] = []
    for track in board.tracks:
        blocks = build_track_blocks(track, board.scheme)
        all_blocks += blocks
        sections.append(f"## {escape_markdown(track.title)}")
        sections.append(render_markdown(blocks))
    sections += map(escape_markdown, board.build_notes(all_blocks))
    return "\n\n".join(sections) + "\n"


def _render_board_csv(board: Board) -> str:
    rows = board.to_dict()["cells"]
    header = list(dict.fromkeys(column for row in rows for column in row))
    return render_csv([header, *(map(row.get, header) for row in rows)])


@pause_garbage_collector()
def show(
    runs: Board | StrPath | Iterable[StrPath], *, examples: bool = False, title: str = DEFAULT_TITLE
) -> Page:
    """Build the HTML page for display in a notebook.

    Args:
        runs: A board, or the saved runs that `load_board` accepts.
        examples: Whether the page includes the texts of PII datasets and of local files.
        title: The heading of the page.

    Returns:
        The page. A notebook displays it in a sandboxed frame, and `html` is its source.

    Raises:
        InputError: If `runs` has no results, or a run is missing or damaged.
    """
    board = runs if isinstance(runs, Board) else load_board(runs)
    return Page(render_page(board.tracks, title, include_private_texts=examples))
