"""Render a result's paragraphs and tables as terminal text, notebook HTML or Markdown."""

import importlib
import re
import textwrap
import unicodedata
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import pairwise
from typing import Any, Protocol
from zlib import crc32

from ..messages.errors import InputError, escape_unprintable

LINE_WIDTH = 100
#: These CSS classes stop a notebook from typesetting a text such as "$x$" as mathematics.
_NO_MATH_CLASSES = "tex2jax_ignore mathjax_ignore"
#: Intervals wider than this get `WIDE_MARK`.
WIDE_INTERVAL = 0.15
WIDE_MARK = "~"
WIDE_NOTE = (
    f"{WIDE_MARK} marks an interval wider than {WIDE_INTERVAL}, so read that figure with care."
)
#: Matches each character that needs a backslash in Markdown. The report page compiles it too, so
#: it must be valid in both Python and JavaScript.
MARKDOWN_ESCAPE_PATTERN = r"[\\`*_<>|~$&@]|\](?=[(\[:])|(?<=\w):(?=//)|(?<=www)\."


class SpanLike(Protocol):
    """A labelled, half-open range of code points in a text."""

    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...

    @property
    def label(self) -> str: ...


@dataclass(frozen=True, repr=False)
class Table:
    """A table of formatted cells.

    Attributes:
        header: The column names.
        rows: The cells of each row.
        text_columns: The number of leading columns that are left-aligned. The others hold numbers.
        caption: The caption in an export for a paper.
        bold: The (row, column) indices of the cells that are bold in Markdown and LaTeX.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    caption: str = ""
    bold: Collection[tuple[int, int]] = ()

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return _render_html([self])

    def to_text(self) -> str:
        """Return the table as aligned plain text."""
        rows = [list(map(escape_unprintable, row)) for row in (self.header, *self.rows)]
        widths = [max(map(_measure_width, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        return "\n".join(self._format_text_row(row, widths) for row in rows)

    def _format_text_row(self, row: Sequence[str], widths: Sequence[int]) -> str:
        cells = []
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - _measure_width(cell))
            cells.append(cell + padding if column < self.text_columns else padding + cell)
        return "  ".join(cells).rstrip()

    def to_markdown(self) -> str:
        """Return the table as Markdown, without its caption."""
        alignments = [
            "---" if column < self.text_columns else "--:" for column in range(len(self.header))
        ]
        header, *rows = (list(map(escape_markdown, row)) for row in (self.header, *self.rows))
        if rows:
            for row_index, column in self.bold:
                rows[row_index][column] = f"**{rows[row_index][column]}**"
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, alignments, *rows))

    def to_html(self) -> str:
        """Return the table as an HTML `table` element."""
        header = self._format_html_row("th", self.header)
        body = "".join(self._format_html_row("td", row) for row in self.rows)
        return f"<table><thead>{header}</thead><tbody>{body}</tbody></table>"

    def _format_html_row(self, tag: str, row: Sequence[str]) -> str:
        cells = []
        for column, cell in enumerate(row):
            alignment = "left" if column < self.text_columns else "right"
            cells.append(f'<{tag} style="text-align:{alignment}">{escape(cell)}</{tag}>')
        return f"<tr>{''.join(cells)}</tr>"


class Renderable(ABC):
    """A result whose terminal, notebook and Markdown forms all come from `build_blocks`."""

    @abstractmethod
    def build_blocks(self) -> list[str | Table]:
        """Build the content that is displayed.

        Returns:
            The paragraphs and tables, in order. An empty string is a paragraph break.
        """

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Convert the result to plain data.

        Returns:
            A JSON-serializable dict.
        """

    def to_rows(self) -> list[dict[str, Any]]:
        """Convert the result's main table to plain data.

        Returns:
            The rows of `to_pandas`. A result without a main table has one row, its `to_dict`.
        """
        return [self.to_dict()]

    def to_pandas(self) -> Any:
        """Convert the result's main table to a DataFrame.

        Returns:
            A `pandas.DataFrame` of `to_rows`, with unrounded values.

        Raises:
            InputError: If pandas isn't installed.
        """
        return create_data_frame(self.to_rows())

    def to_markdown(self) -> str:
        """Render the result as Markdown.

        Returns:
            The paragraphs and tables that `print` shows.
        """
        return render_markdown(self.build_blocks())

    def __repr__(self) -> str:
        return render_text(self.build_blocks())

    def _repr_html_(self) -> str:
        return _render_html(self.build_blocks())


def create_data_frame(records: list[dict[str, Any]]) -> Any:
    """Return `records` as a pandas DataFrame, or raise `InputError` if pandas isn't installed."""
    try:
        return importlib.import_module("pandas").DataFrame(records)
    except ModuleNotFoundError:
        raise InputError("to_pandas needs pandas. Run: pip install pandas") from None


def highlight_spans(text: str, spans: Iterable[SpanLike]) -> str:
    """Return notebook HTML with `spans` highlighted. Overlapping colours are layered."""
    pending_spans = deque(sorted(spans, key=lambda span: (span.start, -span.end)))
    boundaries = {0, len(text)}
    for span in pending_spans:
        boundaries.update((span.start, span.end))
    segments = []
    open_spans: list[SpanLike] = []
    for start, end in pairwise(sorted(boundaries)):
        while pending_spans and pending_spans[0].start == start:
            open_spans.append(pending_spans.popleft())
        segment = escape(text[start:end])
        for span in reversed(open_spans):
            if span.end == end:
                segment += f'<small style="font-weight:bold"> {escape(span.label)}</small>'
            colour = f"hsla({crc32(ascii(span.label).encode()) % 360},80%,55%,.3)"
            style = f"background:{colour};color:inherit;padding:.1em 0"
            segment = f'<mark style="{style}">{segment}</mark>'
        segments.append(segment)
        open_spans = [span for span in open_spans if span.end > end]
    style = "white-space:pre-wrap;line-height:1.8"
    return f'<div class="{_NO_MATH_CLASSES}" dir="auto" style="{style}">{"".join(segments)}</div>'


def _render_html(blocks: Sequence[str | Table]) -> str:
    elements = (
        block.to_html() if isinstance(block, Table) else f"<p>{escape(block)}</p>"
        for block in blocks
        if block
    )
    return f'<div class="{_NO_MATH_CLASSES}">{"".join(elements)}</div>'


def render_text(blocks: Sequence[str | Table]) -> str:
    """Render the blocks with blank lines around tables. An empty string is a paragraph break."""
    lines: list[str] = []
    for block in blocks:
        block_lines = ["", block.to_text(), ""] if isinstance(block, Table) else [_wrap_text(block)]
        for line in block_lines:
            if line or (lines and lines[-1]):  # No leading or repeated blank lines.
                lines.append(line)
    return "\n".join(lines).rstrip()


def render_markdown(blocks: Iterable[str | Table]) -> str:
    """Render the blocks as Markdown."""
    return "\n\n".join(
        block.to_markdown() if isinstance(block, Table) else escape_markdown(block)
        for block in blocks
        if block
    )


def escape_markdown(text: str) -> str:
    """Escape whatever Markdown would parse as a link, a tag, emphasis or mathematics."""
    return re.sub(MARKDOWN_ESCAPE_PATTERN, r"\\\g<0>", escape_unprintable(text))


def mark_spans(text: str, spans: Iterable[SpanLike]) -> str:
    """Return the text with each of `spans` written as `[Lima](location)`."""
    # At one offset, closing markers sort before opening ones, and spans nest.
    markers: list[tuple[int, int, int, str]] = []
    for span in spans:
        markers.append((span.start, 1, -span.end, "["))
        markers.append((span.end, 0, -span.start, f"]({span.label})"))
    segments = []
    previous_offset = 0
    for offset, _, _, marker in sorted(markers):
        segments += [text[previous_offset:offset], marker]
        previous_offset = offset
    return "".join([*segments, text[previous_offset:]])


def format_decimal(value: float) -> str:
    """Format `value` with four decimals."""
    return f"{value:.4f}"


def format_p_value(p: float) -> str:
    """Format the p-value `p` with four decimals, or as "<0.0001"."""
    return format_decimal(p) if p >= 0.0001 else "<0.0001"


def format_percent(share: float) -> str:
    """Format `share` as a percentage. A share below 1 is never rounded up to 100%."""
    return "100%" if share == 1 else f"{min(share, 0.999):.1%}"


def get_wide_mark(low: float, high: float) -> str:
    """Return `WIDE_MARK` if the interval is wider than `WIDE_INTERVAL`, or else ""."""
    return WIDE_MARK if high - low > WIDE_INTERVAL else ""


def format_interval_cell(low: float, high: float) -> str:
    """Format an interval as `[low, high]`, after `WIDE_MARK` if it is wide."""
    return f"{get_wide_mark(low, high)}[{low:.3f}, {high:.3f}]"


def build_legend(*tables: Table) -> list[str]:
    """Return `[WIDE_NOTE]` if a numeric cell of `tables` contains `WIDE_MARK`, or else `[]`."""
    cells = (cell for table in tables for row in table.rows for cell in row[table.text_columns :])
    return [WIDE_NOTE] if any(WIDE_MARK in cell for cell in cells) else []


def _wrap_text(paragraph: str) -> str:
    return textwrap.fill(
        escape_unprintable(paragraph),
        LINE_WIDTH,
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _measure_width(cell: str) -> int:
    """Return the terminal columns of `cell`: 2 per wide character, and 0 per combining mark."""
    if cell.isascii():
        return len(cell)
    wide_count = sum(unicodedata.east_asian_width(character) in "WF" for character in cell)
    combining_count = sum(unicodedata.combining(character) != 0 for character in cell)
    return len(cell) + wide_count - combining_count
