"""Export tables for a paper: as LaTeX with booktabs, as Markdown, and as CSV."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

from ..messages.errors import escape_unprintable
from .display import MARKDOWN_ESCAPE_PATTERN, Renderable, Table, escape_markdown

#: Marks a system that is significantly worse than the best.
WORSE_MARK = "†"
_LATEX_ESCAPES = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\`{}",
    "±": r"$\pm$",
    "≤": r"$\leq$",
    WORSE_MARK: r"$^\dagger$",
    # At the start of a row, LaTeX would parse these as arguments of the previous row's `\\`.
    "[": "{[}",
    "*": "{*}",
}
#: LaTeX would typeset consecutive hyphens as one dash.
_LATEX_LIGATURE_PATTERN = r"-(?=-)"
_LATEX_LIGATURE_REPLACEMENT = "-{}"
#: Matches a cell that a spreadsheet would run as a formula. A signed number doesn't match.
_FORMULA_PATTERN = r"^\s*[=+@-](?![\d.]*$)"


class EstimateLike(Protocol):
    """A metric's value, and its standard deviation between runs (None for one run)."""

    @property
    def value(self) -> float: ...

    @property
    def deviation(self) -> float | None: ...


class Exportable(Renderable):
    """A result whose tables can be exported as LaTeX, Markdown and CSV."""

    @abstractmethod
    def build_paper_tables(self) -> list[Table]:
        """Build the tables that are exported.

        Returns:
            The tables, each with a caption that states the protocol.
        """

    def to_latex(self) -> str:
        r"""Export the tables as LaTeX.

        Returns:
            One `table` environment for each table. It requires `\usepackage{booktabs}`.
        """
        return "\n".join(map(_render_latex, self.build_paper_tables()))

    def to_markdown_table(self) -> str:
        """Export the tables as Markdown.

        Returns:
            Each table, followed by its caption.
        """
        return "\n".join(
            f"{table.to_markdown()}\n\n{escape_markdown(table.caption)}\n"
            for table in self.build_paper_tables()
        )

    def to_csv(self) -> str:
        """Export the tables as CSV.

        Returns:
            Each table followed by its caption, with empty rows between them. The text starts with
            a byte order mark, and cells that a spreadsheet would run as formulas are escaped.
        """
        rows: list[Sequence[str]] = []
        for table in self.build_paper_tables():
            rows += [table.header, *table.rows, [], [table.caption], []]
        return render_csv(rows[:-1])


def get_escape_rules() -> dict[str, Any]:
    """Return the escaping rules as JSON-serializable data, for the report page's downloads.

    Each pattern is valid in both Python and JavaScript.
    """
    return {
        "latexEscapes": dict(_LATEX_ESCAPES),
        "latexLigaturePattern": _LATEX_LIGATURE_PATTERN,
        "latexLigatureReplacement": _LATEX_LIGATURE_REPLACEMENT,
        "markdownPattern": MARKDOWN_ESCAPE_PATTERN,
        "formulaPattern": _FORMULA_PATTERN,
    }


def create_paper_table(
    header: Sequence[str], rows: Mapping[str, Sequence[Any]], worse: Collection[str], caption: str
) -> Table:
    """Return a table of systems, with the best system's metric in bold.

    Args:
        header: The column names.
        rows: Each system's values, best system first. The last two are its metric and that
            metric's interval.
        worse: The systems whose metric is marked with `WORSE_MARK`.
        caption: The table's caption.
    """
    formatted_rows = []
    for system_name, values in rows.items():
        cells = [system_name, *map(format_paper_cell, values)]
        if system_name in worse:
            cells[-2] += WORSE_MARK
        formatted_rows.append(cells)
    return Table(header, formatted_rows, caption=caption, bold={(0, len(header) - 2)})


def format_paper_cell(value: EstimateLike | tuple[float, float] | str) -> str:
    """Format an estimate or an interval in per cent. Return a string unchanged."""
    if isinstance(value, str):
        return value
    if isinstance(value, tuple):
        return f"[{100 * value[0]:.1f}, {100 * value[1]:.1f}]"
    if value.deviation is None:
        return f"{100 * value.value:.1f}"
    return f"{100 * value.value:.1f} ± {100 * value.deviation:.1f}"


def _render_latex(table: Table) -> str:
    header = list(map(_escape_latex, table.header))
    rows = [list(map(_escape_latex, row)) for row in table.rows]
    for row_index, row in enumerate(rows):
        for column, cell in enumerate(row):
            if (row_index, column) in table.bold:
                row[column] = rf"\textbf{{{cell}}}"
    header_line, *row_lines = (" & ".join(row) + r" \\" for row in (header, *rows))
    alignments = "l" * table.text_columns + "r" * (len(header) - table.text_columns)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        header_line,
        r"\midrule",
        *row_lines,
        r"\bottomrule",
        r"\end{tabular}",
        rf"\caption{{{_escape_latex(table.caption)}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _escape_latex(text: str) -> str:
    escaped = "".join(
        _LATEX_ESCAPES.get(character, character) for character in escape_unprintable(text)
    )
    return re.sub(_LATEX_LIGATURE_PATTERN, _LATEX_LIGATURE_REPLACEMENT, escaped)


def render_csv(rows: Iterable[Iterable[Any]]) -> str:
    """Return `rows` as CSV text, with a byte order mark and with formulas escaped."""
    import csv  # Imported late: start-up time matters.
    import io

    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_escape_formula, row) for row in rows)
    return "\ufeff" + buffer.getvalue()  # Without the mark, Excel doesn't decode it as UTF-8.


def _escape_formula(cell: Any) -> Any:
    """Prefix `cell` with an apostrophe if a spreadsheet would run it as a formula."""
    if not isinstance(cell, str):
        return cell
    text = escape_unprintable(cell)
    return "'" + text if re.match(_FORMULA_PATTERN, text) else text
