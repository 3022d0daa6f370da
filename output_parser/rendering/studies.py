"""The files of a study: its tables, and a figure with a panel for each."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from a3b2.output_parser import names
from a3b2.output_parser.aggregating.boards import Board
from a3b2.output_parser.aggregating.naming import AVERAGE, average_title
from a3b2.output_parser.aggregating.studies import (
    ROWS_SUFFIX,
    Panel,
    StudyRuns,
    panel_table,
    panels_of,
    write_study_runs,
)
from a3b2.output_parser.names import printable
from a3b2.output_parser.rendering.formats import render, write_tables
from a3b2.output_parser.rendering.plotting import METRIC_COLOURS, Look, legend, panels, paper_style, remark, save

MOST_ACROSS = 6  # rows whose names fit below a panel


def write_study(name: str, study: StudyRuns, to: Path) -> str:
    """Writes `name` .md, .tex, .csv, .pdf and .png into `to`, and which runs they show. Returns the tables as text."""
    found, problems = panels_of(study)
    tables = list(map(panel_table, found))
    write_tables(tables, to, name, problems)
    write_study_runs(study, to / f"{name}{ROWS_SUFFIX}")
    with paper_style():
        save(study_figure(found), to, name)
    return render(tables, "text", problems)


def study_figure(found: Sequence[Panel]) -> Figure:
    shown = [panel for panel in found if panel.board.averaged]
    mixed = len({board.setting for _, board in shown}) > 1
    titles = [f"{title}\n{board.setting.describe()}" if mixed else title for title, board in shown]
    metrics = shown[0].board.metrics
    marks: dict[str, Look] = {
        metric: {"color": METRIC_COLOURS[metric], "marker": marker, "linestyle": "none"}
        for metric, marker in zip(metrics, "osD", strict=False)
    }
    most_rows = max(len(board.rows) for _, board in shown)
    accuracy = f"{average_title(shown[0].board.averaged)}: accuracy (%)"
    if across := most_rows <= MOST_ACROSS:
        figure, grid = panels(titles, height=1.8, columns=3, sharey=True)
        figure.supylabel(accuracy)
    else:
        figure, grid = panels(titles, height=min(0.16 * most_rows, 40), columns=2, sharex=True)
        figure.supxlabel(accuracy)
    for axes, (_, board) in zip(grid, shown, strict=True):
        _draw(axes, board, marks, across)
    if len(metrics) > 1:
        legend(figure, {names.METRICS[metric]: look for metric, look in marks.items()})
    lacking = [
        row.label
        for _, board in found
        for row in board.rows
        if not row.whole_stat(AVERAGE, metrics[-1], board.averaged)
    ]
    remark(figure, f"Left out, for lack of a whole average: {', '.join(lacking)}." if lacking else "")
    return figure


def _draw(axes: Axes, board: Board, marks: dict[str, Look], across: bool) -> None:
    labels = [printable(row.label) for row in board.rows]
    # A line suits the values of one number, but not variants that have no order.
    line: Look = {"linestyle": "-"} if all(re.fullmatch(r"[-+\d.e]+", row.method) for row in board.rows) else {}
    for number, (metric, look) in enumerate(marks.items()):
        points = [
            (position + (0 if line else 0.1) * (number - (len(marks) - 1) / 2), stat.mean, stat.std)
            for position, row in enumerate(board.rows)
            if (stat := row.whole_stat(AVERAGE, metric, board.averaged))
        ]
        if not points:
            continue
        place, mean, std = zip(*points, strict=True)
        if across:
            axes.errorbar(place, mean, yerr=std, elinewidth=0.6, **look | line)
        else:
            axes.errorbar(mean, place, xerr=std, elinewidth=0.6, **look | line)
    if across:
        axes.set_xticks(range(len(labels)), [textwrap.fill(label, 11, break_long_words=False) for label in labels])
        axes.set_xlim(-0.5, len(labels) - 0.5)
        axes.grid(False, axis="x")
    else:
        axes.set_yticks(range(len(labels)), labels)
        axes.set_ylim(len(labels) - 0.5, -0.5)
