"""Tables as terminal text, Markdown and CSV."""

import html
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from tabulate import tabulate

from a3b2.files import write_atomically
from a3b2.output_parser.aggregating.table import SCREEN_COLUMNS, Cell, Table
from a3b2.output_parser.names import printable
from a3b2.output_parser.rendering.latex import as_latex, latex_comment

SUFFIXES = {"markdown": ".md", "latex": ".tex", "csv": ".csv"}
TEXT_WIDTH = 110
TEXT_COLUMNS = 6  # of figures, before a table is wrapped


def render(tables: Sequence[Table], format: str, problems: Sequence[str] = ()) -> str:
    """The tables, then the problems. CSV has no room for those."""
    if format == "csv":
        return as_csv(tables)
    draw, remark = _WRITERS[format]
    parts = [draw(table) for table in tables]
    if problems:
        parts.append("\n".join(remark(f"Left out: {problem}") for problem in problems))
    return "\n\n".join(parts) + "\n"


def write_tables(tables: Sequence[Table], to: Path, stem: str, problems: Sequence[str] = ()) -> None:
    for format, suffix in SUFFIXES.items():
        write_atomically(to / f"{stem}{suffix}", render(tables, format, problems).encode())


def as_csv(tables: Sequence[Table]) -> str:
    tables = [table for table in tables if not table.summary] or tables  # no figure twice
    return to_csv(entry for table in tables for entry in table.data)


def to_csv(rows: Iterable[Mapping[str, object]]) -> str:
    import pandas as pd

    data = [{key: _inert(value) for key, value in row.items()} for row in rows]
    # As objects, whole numbers stay whole in a column that has gaps.
    return pd.DataFrame(data, dtype=object).to_csv(index=False, lineterminator="\n")


def _inert(value: object) -> object:
    """Keeps a spreadsheet from running a name as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _grid(table: Table, band: list[int], headers: list[str], rows: list[list[str]], style: str) -> str:
    # Text keeps figures to the left, so that the marks which follow them do not shift their digits.
    align = [
        "right" if table.columns[number].numeric and (style == "pipe" or table.stub is None) else "left"
        for number in band
    ]
    return tabulate(rows, headers, tablefmt=style, disable_numparse=True, colalign=align if rows else None)


def _paragraph(text: str) -> str:
    return textwrap.fill(
        printable(text), TEXT_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def _as_text(table: Table) -> str:
    marks = table.footnote_marks()

    def show(cell: Cell) -> str:
        figure = printable(cell.text) + (f"±{cell.spread}" if cell.spread else "") + ("", "*", "+")[cell.rank]
        return figure + (f" ({','.join(marks[text] for text in cell.footnotes)})" if cell.footnotes else "")

    grids = []
    for band in table.bands(TEXT_COLUMNS):
        headers = [printable(table.columns[number].name) for number in band]
        if headings := table.headings(band):
            above = [text for group, span in headings for text in [printable(group)] + [""] * (span - 1)]
            headers = [f"{group}\n{name}" for group, name in zip(above, headers, strict=True)]
        grids.append(_grid(table, band, headers, [[show(row[i]) for i in band] for row in table.rows], "simple"))
    notes = ["* best, + second best."] if table.explains_ranks else []
    notes += table.notes + [f"({mark}) {text}" for text, mark in marks.items()] + table.warnings
    return "\n\n".join([printable(table.title), *grids, "\n".join(map(_paragraph, notes))]).rstrip()


def _markdown_text(text: str) -> str:
    escaped = html.escape(re.sub(r"[\\`*_\[\]|#]", r"\\\g<0>", printable(text)), quote=False)
    return escaped.replace("$", "&#36;").replace("~", "&#126;")  # not every dialect takes a backslash here


def _markdown_item(text: str) -> str:
    return f"- {_markdown_text(text)}"


def _as_markdown(table: Table) -> str:
    marks = table.footnote_marks()

    def show(cell: Cell) -> str:
        figure = _markdown_text(cell.text) + (f"±{cell.spread}" if cell.spread else "")
        figure = ("{}", "**{}**", "<ins>{}</ins>")[cell.rank].format(figure)
        return figure + (f"<sup>{','.join(marks[t] for t in cell.footnotes)}</sup>" if cell.footnotes else "")

    grids = []
    for band in table.bands(SCREEN_COLUMNS):
        headers = [_markdown_text(f"{table.columns[i].group} {table.columns[i].name}".strip()) for i in band]
        grids.append(_grid(table, band, headers, [[show(row[i]) for i in band] for row in table.rows], "pipe"))
    notes = ["- **Best**, <ins>second best</ins>."] if table.explains_ranks else []
    notes += [_markdown_item(note) for note in table.notes]
    notes += [f"- <sup>{mark}</sup> {_markdown_text(text)}" for text, mark in marks.items()]
    notes += [_markdown_item(warning) for warning in table.warnings]
    return "\n\n".join([f"### {_markdown_text(table.title)}", *grids, "\n".join(notes)]).rstrip()


_WRITERS: dict[str, tuple[Callable[[Table], str], Callable[[str], str]]] = {
    "text": (_as_text, _paragraph),
    "markdown": (_as_markdown, _markdown_item),
    "latex": (as_latex, latex_comment),
}
