"""From figures to the cells of a results table: ranks, marks on what cannot be compared, and the row of gains."""

from collections.abc import Sequence
from typing import NamedTuple

from a3b2.errors import UserError, some
from a3b2.output_parser.aggregating.boards import Board
from a3b2.output_parser.aggregating.choices import Choices
from a3b2.output_parser.aggregating.lookup import find_rows, rows_called
from a3b2.output_parser.aggregating.naming import DataSet
from a3b2.output_parser.aggregating.remarks import is_caveat, renaming_note, row_footnotes
from a3b2.output_parser.aggregating.rows import Row, RowKey, labels_of
from a3b2.output_parser.aggregating.stats import Stat
from a3b2.output_parser.aggregating.table import MISSING, Cell, Column, Table
from a3b2.output_parser.names import grouped

BEST = "best"  # for `--gains`: in each column, the best of the other rows
FEWER_SEEDS = "Some seeds are absent."
OTHER_TEST = "The measured rows have other test images, another template or local weights; not ranked."


class Entry(NamedTuple):
    """One figure of a table, before its column is ranked."""

    row: Row
    stat: Stat
    whole: frozenset[DataSet]  # the data sets that it should cover
    seeds: int  # how many it should have

    @property
    def is_ranked(self) -> bool:
        return self.stat.datasets == self.whole and not self.row.differs(self.stat)

    @property
    def shown(self) -> float:
        return round(self.stat.mean, 2)


def ranked_table(title: str, rows: list[Row], columns: list[tuple[Column, list[Entry]]], choices: Choices) -> Table:
    figures = [_ranked_cells(entries, choices) for _, entries in columns]
    labels, lines = labels_of(rows), []
    for key, alike in grouped(rows, lambda row: row.key).items():
        footnotes = [*renaming_note(alike[0]), *row_footnotes(alike)]
        name = Cell(labels[key], footnotes=tuple(note for note in footnotes if choices.notes or is_caveat(note)))
        leading = [name, _seeds(alike)] if choices.n else [name]
        lines.append(leading + [cells.get(key, Cell(MISSING)) for cells in figures])
    stub = [Column("Method", numeric=False), *([Column("n")] if choices.n else [])]
    headings = stub + [column for column, _ in columns]
    table = Table(title, headings, lines, data=[], stub=len(stub), terse=not choices.notes)
    if choices.gains and (pair := _gain_rows(rows, choices.gains)):
        ours, other = pair
        gains = [_gain(entries, ours, other) for _, entries in columns]
        note = (f"{labels[ours]} minus {labels[other] if other else 'the best other row'}.",) if choices.notes else ()
        name = Cell(f"Δ vs. {labels[other] if other else BEST}", footnotes=note)
        table.rows.append([name, *([Cell("")] if choices.n else []), *gains])
        table.footer = 1
    return table


def check_gains(boards: Sequence[Board], choices: Choices) -> None:
    """A table that lacks the row has no gains, but a name that no table has is a mistake."""
    if choices.gains and choices.gains.lower() != BEST:
        rows_called([row for board in boards for row in board.rows], choices.gains)


def _seeds(alike: Sequence[Row]) -> Cell:
    if not alike[0].runs:
        return Cell(MISSING)
    counts = [len(runs) for row in alike for runs in row.cells.values()] or [0]
    return Cell(str(max(counts)) if min(counts) == max(counts) else f"{min(counts)}–{max(counts)}")


def _ranked_cells(entries: list[Entry], choices: Choices) -> dict[RowKey, Cell]:
    rivals = [entry for entry in entries if entry.is_ranked]
    podium = sorted({entry.shown for entry in rivals}, reverse=True)[: min(2, len(rivals) - 1)]
    places = {mean: place for place, mean in enumerate(podium, 1)}
    ranks = {entry.row.key: places.get(entry.shown, 0) for entry in rivals}
    cells = {}
    for row, stat, datasets, seeds in entries:
        footnotes = [FEWER_SEEDS] if stat.n < seeds else []
        if row.differs(stat):
            footnotes.append(OTHER_TEST)
        if len(stat.datasets) != len(datasets):
            footnotes.append(f"Average over {len(stat.datasets)} of {len(datasets)} data sets; not ranked.")
        if others := sorted(stat.datasets - datasets):
            footnotes.append(f"Average with {', '.join(data.title for data in others)}; not ranked.")
        spread = f"{stat.ci95 if choices.ci95 else stat.std:.2f}" if stat.n > 1 and choices.std else ""
        cells[row.key] = Cell(f"{stat.mean:.2f}", spread, ranks.get(row.key, 0), tuple(footnotes))
    return cells


def _gain_rows(rows: Sequence[Row], over: str) -> tuple[RowKey, RowKey | None] | None:
    """The last measured row and the named one, which is None for the best. None if the table has no such pair."""
    found = [] if over.lower() == BEST else find_rows(rows, over)
    named = {row.key: row.label for row in [row for row in found if not row.tags] or found}
    if len(named) > 1:
        raise UserError(f"--gains {over} could mean {some(list(named.values()))}. Give one of these.")
    ours = [row.key for row in rows if row.runs and row.key not in named]
    if not ours or len({row.key for row in rows}) < 2 or not (named or over.lower() == BEST):
        return None
    return ours[-1], next(iter(named), None)


def _gain(entries: list[Entry], ours: RowKey, other: RowKey | None) -> Cell:
    """Of the figures as they are printed, and only of those that can be compared."""
    ranked = {entry.row.key: entry.shown for entry in entries if entry.is_ranked}
    rivals = [mean for key, mean in ranked.items() if key != ours and other in (None, key)]
    return Cell(f"{ranked[ours] - max(rivals):+.2f}" if ours in ranked and rivals else MISSING)
