"""Cuts boards down to the settings, rows and data sets that a user has chosen, in the chosen order."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from a3b2 import papers
from a3b2.errors import UserError, some, unknown
from a3b2.output_parser.aggregating.boards import Board, Setting
from a3b2.output_parser.aggregating.choices import Choices
from a3b2.output_parser.aggregating.lookup import (
    EVERYTHING,
    GROUPS,
    PUBLISHED,
    datasets_called,
    find_rows,
    listed,
    rows_called,
    split_outside_brackets,
)
from a3b2.output_parser.aggregating.published_rows import figures_called, gaps_of, published_row
from a3b2.output_parser.aggregating.rows import Row, RowKey, labels_of
from a3b2.output_parser.names import grouped, plain
from a3b2.output_parser.reading import printed
from a3b2.output_parser.reading.printed import Printed


class _Wanted(NamedTuple):
    """One item of `--methods`: measured rows, or published figures."""

    name: str
    title: str
    keys: frozenset[RowKey] = frozenset()
    figures: Sequence[Printed] = ()


def select(boards: Sequence[Board], choices: Choices) -> list[Board]:
    own_figures = [figure for file in choices.csv_files for figure in printed.read_figures(Path(file))]
    _check_datasets(own_figures, boards)
    boards = _with_settings(boards, choices)
    wanted = list(_wanted(boards, listed(choices.methods), own_figures))
    if wanted:
        series = grouped(boards, lambda board: board.setting._replace(shots=0))
        plain_keys = {
            setting: {row.key for board in members for row in board.rows if not row.tags}
            for setting, members in series.items()
        }
        boards = [_with_rows(board, wanted, plain_keys[board.setting._replace(shots=0)]) for board in boards]
    if choices.datasets:
        boards = _with_datasets(boards, choices.datasets)
    return [_completed(board, wanted) if wanted else board for board in boards if board.rows]


def _check_datasets(figures: Sequence[Printed], boards: Sequence[Board]) -> None:
    """A mistyped data set would only leave a gap in the table."""
    known = {printed.AVERAGE, *papers.DATASETS, *(data.id for board in boards for data in board.datasets)}
    for figure in figures:
        if figure.dataset not in known:
            raise UserError(f"{figure.place}: {unknown('data set', figure.dataset, known)}")


def _with_settings(boards: Sequence[Board], choices: Choices) -> list[Board]:
    def fits(setting: Setting) -> bool:
        return (
            choices.shots in (None, setting.shots)
            and choices.split in (None, setting.split)
            and choices.eval_sample in (None, setting.sample)
            and (not choices.backbone or plain(setting.backbone) in map(plain, _spellings(choices.backbone)))
        )

    if found := [board for board in boards if fits(board.setting)]:
        return found
    present = some([board.setting.describe() for board in boards], 10)
    raise UserError(f"No runs have this backbone, split, sample and number of shots. There are: {present}.")


def _spellings(backbone: str) -> list[str]:
    """A backbone in a local folder is called by that folder's name."""
    return [backbone, Path(backbone).name]


def _wanted(boards: Sequence[Board], items: Sequence[str], own_figures: Sequence[Printed]) -> Iterator[_Wanted]:
    rows = [row for board in boards for row in board.rows]
    if not items:
        own = grouped(own_figures, lambda figure: (figure.method.lower(), figure.variant))
        yield from (_Wanted(PUBLISHED + figures[0].method, "", figures=figures) for figures in own.values())
    for item in items:
        name, *titles = [item] if find_rows(rows, item) else split_outside_brackets(item, "=")
        title = "=".join(titles)
        if name.lower().startswith(PUBLISHED):
            figures = figures_called([*printed.shipped_figures(), *own_figures], name[len(PUBLISHED) :].strip())
            yield _Wanted(name, title, figures=figures)
        else:
            yield _Wanted(name, title, frozenset(row.key for row in rows_called(rows, name)))
    if (items or own_figures) and all(item.lower().startswith(PUBLISHED) for item in items):
        yield _Wanted(EVERYTHING, "", frozenset(row.key for row in rows))


def _with_rows(board: Board, wanted: Sequence[_Wanted], plain_keys: set[RowKey]) -> Board:
    """A method's name stands for its row without tags. Only where it has none does it stand for all of its rows."""
    chosen: dict[RowKey, Row] = {}
    variants = []
    for item in sorted(wanted, key=lambda item: item.name.lower() in GROUPS):
        rows = [row for row in board.rows if row.key in item.keys]
        if item.name.lower() not in GROUPS and item.keys & plain_keys:
            variants += [row for row in rows if row.tags]
            rows = [row for row in rows if not row.tags]
        for row in rows:
            chosen.setdefault(row.key, dataclasses.replace(row, title=item.title, place=wanted.index(item)))
    passed_over = [row.label for row in variants if row.key not in chosen]
    hints = [f"Not shown: {some(passed_over, 6)}. Give such a name to show its row."] if passed_over else []
    return dataclasses.replace(board, rows=list(chosen.values()), hints=hints)


def _with_datasets(boards: Sequence[Board], given: str | Sequence[str]) -> list[Board]:
    """A transfer keeps its source, as in `a3b2 run`."""
    runs = [run for board in boards for row in board.rows for run in row.runs]
    chosen = dict.fromkeys(data for name in listed(given) for data in datasets_called(runs, name))
    ids = list(dict.fromkeys(data.id for data in chosen))  # the columns of one id stay in their order
    moved = {data: data._replace(position=ids.index(data.id)) for data in chosen}

    def cut(row: Row) -> Row:
        kept = [
            replace(run, data=moved.get(run.data, run.data)) for run in row.runs if run.data in moved or run.is_source
        ]
        return dataclasses.replace(row, runs=kept)

    return [
        dataclasses.replace(board, rows=[row for row in map(cut, board.rows) if row.runs])
        for board in boards
        if not moved.keys().isdisjoint(board.datasets)
    ]


def _completed(board: Board, wanted: Sequence[_Wanted]) -> Board:
    """With its published rows, all rows in order and labelled, and a word on each that it lacks."""
    rows, absent = {row.key: row for row in board.rows}, []
    for place, item in enumerate(wanted):
        if item.figures and (row := published_row(board, item.figures, item.title)):
            row.place = place
            rows.setdefault(row.key, row)
            absent += gaps_of(row, item.name, item.figures)
        elif item.figures:
            absent.append(f"{item.name} has no figures for this protocol, backbone, split, shots and data sets.")
        elif item.keys.isdisjoint(rows):
            absent.append(f"{item.name} has no runs here.")
    ordered = sorted(rows.values(), key=lambda row: row.place)
    labels = labels_of(ordered)
    for shown in ordered:
        shown.label = labels[shown.key]
    return dataclasses.replace(board, rows=ordered, hints=board.hints + absent)
