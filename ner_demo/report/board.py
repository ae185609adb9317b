"""The leaderboard: a list of tracks, loaded from saved runs."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from ..core.memory import pause_garbage_collector
from ..io.text import StrPath
from ..messages.errors import require_choice
from ..rendering.display import Table, build_legend
from ..rendering.table_export import Exportable
from ..scoring.counts import SCHEMES
from .cells import read_cells
from .page import Page, render_page
from .track import PROTOCOL_NOTE, Track, group_into_tracks
from .track_tables import TRAINED_NOTE, build_track_blocks, build_track_rows


@dataclass(frozen=True, repr=False, eq=False)
class Board(Exportable):
    """A leaderboard. It prints as text tables, and a notebook displays it as the HTML page.

    Attributes:
        tracks: The tracks. Each has a separate ranking.
        scheme: The scheme whose F1 the tables show. If None, each track shows the metric that its
            runs ranked by. The HTML page always has every scheme.
    """

    tracks: list[Track]
    scheme: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Convert the board to plain data.

        Returns:
            The `scheme`, and `cells`: one row for each model on each dataset, as in the CSV file.
        """
        rows = [row for track in self.tracks for row in build_track_rows(track, self.scheme)]
        return {"scheme": self.scheme or "strict", "cells": rows}

    def build_blocks(self) -> list[str | Table]:
        """Build the content that is printed.

        Returns:
            Each track's heading, summary and tables, followed by the notes.
        """
        blocks: list[str | Table] = []
        for track in self.tracks:
            blocks += [f"== {track.title} ==", *build_track_blocks(track, self.scheme)]
        return [*blocks, *self.build_notes(blocks)]

    def build_paper_tables(self) -> list[Table]:
        """Build the tables that are exported.

        Returns:
            Each track's tables, with its title and the notes as their caption.
        """
        tables = []
        for track in self.tracks:
            for block in build_track_blocks(track, self.scheme):
                if isinstance(block, Table):
                    notes = " ".join(self.build_notes([block]))
                    tables.append(replace(block, caption=f"{track.title}. {notes}"))
        return tables

    def build_notes(self, blocks: Iterable[str | Table]) -> list[str]:
        """Build the notes that follow the board's tables.

        Args:
            blocks: The paragraphs and tables that the notes accompany.

        Returns:
            An explanation of each mark in use, and then the protocol.
        """
        notes = build_legend(*(block for block in blocks if isinstance(block, Table)))
        if any(cell.trained_on for track in self.tracks for cell in track.cells.values()):
            notes.append(TRAINED_NOTE)
        if any(track.unranked_models for track in self.tracks):
            notes.append("A figure in parentheses takes no part in the ranking.")
        return [*notes, PROTOCOL_NOTE]

    @pause_garbage_collector()
    def _repr_html_(self) -> str:
        return Page(render_page(self.tracks))._repr_html_()


@pause_garbage_collector()
def load_board(runs: StrPath | Iterable[StrPath], scheme: str | None = None) -> Board:
    """Load a leaderboard from saved runs. This requires no model and no extra.

    Args:
        runs: One or more `bench` output directories and `evaluate` result files.
        scheme: The scheme whose F1 the tables rank by: "strict", "exact", "partial" or "type". By
            default, each track uses the metric and scheme that its runs ranked by.

    Returns:
        The board.

    Raises:
        InputError: If `scheme` is unknown, `runs` has no results, or a run is missing or damaged.
    """
    if scheme is not None:
        require_choice("scheme", scheme, SCHEMES)
    paths = [runs] if isinstance(runs, str | os.PathLike) else runs
    return Board(group_into_tracks(read_cells(paths)), scheme)
