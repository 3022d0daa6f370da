"""The table and figure of a study, whose rows are its variants in the order that it gives them."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from a3b2.errors import UserError
from a3b2.output_parser import names
from a3b2.output_parser.aggregating.boards import Board, make_boards
from a3b2.output_parser.aggregating.naming import AVERAGE, average_title
from a3b2.output_parser.aggregating.results import results_table
from a3b2.output_parser.aggregating.table import Column, Table
from a3b2.output_parser.names import printable
from a3b2.output_parser.reading.collect import Collection, collect_folders
from a3b2.output_parser.reading.run import Run
from a3b2.output_parser.rendering.formats import render, write_tables
from a3b2.records import Labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def write_study(name: str, groups: Mapping[str, Mapping[str, Sequence[Path]]], to: Path, protocol: str) -> str:
    """Writes `name` .md, .tex, .csv, .pdf and .png into `to`, and returns the table as text.

    `groups` is {panel title: {row label: run folders of all data sets and seeds}}, in display order.
    `protocol` may also be "transfer", for whichever of xdataset and domaingen the runs belong to.
    """
    problems: list[str] = []
    titled = [(title, board) for title, rows in groups.items() for board in _boards(rows, protocol, problems)]
    if not any(board.averaged for _, board in titled):
        raise UserError(" ".join([f"The study {name} has no finished {protocol} run.", *problems[:5]]))
    tables = [_table(title, board) for title, board in titled]
    problems = list(dict.fromkeys(problems))
    write_tables(tables, to, name, problems)
    _write_figure([(title, board) for title, board in titled if board.averaged], to, name)
    return render(tables, "text", problems)


def _boards(rows: Mapping[str, Sequence[Path]], protocol: str, problems: list[str]) -> list[Board]:
    runs = []
    for label, folders in rows.items():
        found = collect_folders(folders)
        problems += found.problems
        runs += [_as_variant(run, label) for run in found.runs]
    boards = make_boards(Collection(runs, []), None if protocol == "transfer" else protocol)
    for board in boards:
        board.rows.sort(key=lambda row: list(rows).index(row.method))
    return boards


def _as_variant(run: Run, label: str) -> Run:
    """The label stands for the method and its settings. The table still says if its code or recipe was edited."""
    row = run.identity.row
    recipe_digest = "" if row.other_recipe else row.recipe_digest
    row = replace(row, method=label, other_recipe=False, recipe_digest=recipe_digest, overrides=())
    return replace(run.with_identity(row=row), display_name=label, labels=Labels())


def _table(title: str, board: Board) -> Table:
    table = results_table(board)
    table.title = f"{title}: {table.title}"
    table.columns[0] = Column("Setting", numeric=False)
    table.data = [
        {"panel": title, **{"label" if key == "method" else key: value for key, value in entry.items()}}
        for entry in table.data
    ]
    return table


def _write_figure(titled: list[tuple[str, Board]], to: Path, name: str) -> None:
    from a3b2.output_parser.rendering.plotting import METRIC_COLOURS, legend, panels, paper_style, save

    mixed = len({board.setting for _, board in titled}) > 1
    titles = [f"{title}\n{board.setting.describe()}" if mixed else title for title, board in titled]
    metrics = titled[0][1].metrics
    marks = {
        metric: {"color": METRIC_COLOURS[metric], "marker": marker, "linestyle": "none"}
        for metric, marker in zip(metrics, "osD", strict=False)
    }
    with paper_style():
        figure, grid = panels(titles, height=1.8, columns=3, sharey=True)
        for axes, (_, board) in zip(grid, titled, strict=True):
            _draw(axes, board, marks)
        figure.supylabel(f"{average_title(titled[0][1].averaged)}: accuracy (%)")
        if len(metrics) > 1:
            legend(figure, {names.METRICS[metric]: look for metric, look in marks.items()})
        save(figure, to, name)


def _draw(axes: "Axes", board: Board, marks: dict[str, dict[str, Any]]) -> None:
    labels = [printable(row.label) for row in board.rows]
    # A line suits the values of one number, but not variants that have no order.
    line: dict[str, Any] = (
        {"linestyle": "-"} if all(re.fullmatch(r"[-+\d.e]+", row.method) for row in board.rows) else {}
    )
    for number, (metric, look) in enumerate(marks.items()):
        points = [
            (position + (0 if line else 0.1) * (number - (len(marks) - 1) / 2), stat.mean, stat.std)
            for position, row in enumerate(board.rows)
            if (stat := row.whole_stat(AVERAGE, metric, board.averaged))
        ]
        if points:
            x, mean, std = zip(*points, strict=True)
            axes.errorbar(x, mean, std, elinewidth=0.6, **look | line)
    axes.set_xticks(range(len(labels)), [textwrap.fill(label, 11, break_long_words=False) for label in labels])
    axes.set_xlim(-0.5, len(labels) - 0.5)
    axes.grid(False, axis="x")
