"""Saved runs as a leaderboard: in a terminal, as one HTML page, or as Markdown, LaTeX or CSV."""

from .board import Board, load_board
from .export import check_board_path, save_board, show

__all__ = ["Board", "check_board_path", "load_board", "save_board", "show"]
