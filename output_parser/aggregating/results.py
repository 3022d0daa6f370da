"""The tables of a paper: accuracy by data set, and accuracy against shots."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from a3b2.output_parser import names
from a3b2.output_parser.aggregating.boards import Board, against_shots
from a3b2.output_parser.aggregating.gaps import warnings_of
from a3b2.output_parser.aggregating.naming import AVERAGE, DataSet, one_of_each
from a3b2.output_parser.aggregating.remarks import column_notes, row_footnotes
from a3b2.output_parser.aggregating.rows import Row, RowKey, labels_of
from a3b2.output_parser.aggregating.stats import Stat
from a3b2.output_parser.aggregating.table import MISSING, Cell, Column, Table
from a3b2.output_parser.names import grouped

LONG_COLUMNS = ["protocol", "backbone", "shots", "method", "variant", "dataset", "metric", "mean", "std", "n"]

STD = "Accuracy in percent, mean±std over n seeds. The std is the population's, as in CoOp's parser."
CI95 = "Accuracy in percent, mean over n seeds ± half the 95% t interval, from the sample std."
HM = "HM is the harmonic mean of mean base and mean novel accuracy; its spread is that of the per-seed HMs."
AVERAGE_HM = "The average HM is the HM of average base and average novel."
FEWER_SEEDS = "Some seeds are absent."


class Entry(NamedTuple):
    """One figure of a table, before its column is ranked."""

    row: Row
    stat: Stat
    whole: frozenset[DataSet]  # the data sets that it should cover
    seeds: int  # how many it should have


def row_keys(board: Board, row: Row, datasets: Iterable[DataSet] = ()) -> dict[str, Any]:
    setting = board.setting
    return {
        "protocol": setting.protocol,
        "backbone": setting.backbone,
        "shots": setting.shots,
        "method": row.method,
        "variant": setting.variant(row.tags, datasets),
    }


def long_entry(board: Board, row: Row, data: DataSet, metric: str, ci95: bool = False) -> dict[str, Any]:
    stat = row.stats[data, metric]
    entry, dataset = row_keys(board, row, stat.datasets), data.name
    if data == AVERAGE:
        whole = len(stat.datasets) == len(board.averaged)
        dataset = "average" if whole else f"average ({len(stat.datasets)} of {len(board.averaged)} data sets)"
    entry |= {"dataset": dataset, "metric": metric, "mean": stat.mean, "std": stat.std, "n": stat.n}
    return entry | {"ci95": stat.ci95} if ci95 else entry


def long_entries(board: Board, ci95: bool = False, metrics: Sequence[str] = ()) -> list[dict[str, Any]]:
    return [
        long_entry(board, row, dataset, metric, ci95)
        for row in board.rows
        for dataset in [*board.datasets, AVERAGE]
        for metric in metrics or board.metrics
        if (dataset, metric) in row.stats
    ]


def shown_datasets(board: Board) -> list[DataSet]:
    """In the order of the columns. An average of one data set would only repeat it."""
    average = [AVERAGE] if len(board.averaged) > 1 else []
    return average + board.datasets if board.setting.protocol == "base2new" else board.datasets + average


def series_datasets(series: Sequence[Board]) -> tuple[frozenset[DataSet], list[DataSet]]:
    """The data sets of a whole average, and those to show."""
    scored = frozenset().union(*(board.scored for board in series))
    averaged = one_of_each(scored)
    return averaged, sorted([*scored, AVERAGE] if len(averaged) > 1 else scored)


def paper_tables(boards: Sequence[Board], ci95: bool = False) -> list[Table]:
    tables = [results_table(board, ci95) for board in boards]
    return tables + [shots_table(series, ci95) for series in against_shots(boards)]


def results_table(board: Board, ci95: bool = False) -> Table:
    columns = {}
    for dataset in shown_datasets(board):
        title = dataset.title
        for metric in board.metrics:
            if len(board.metrics) > 1:
                column = Column(names.METRICS[metric], title)
            else:
                column = Column(f"{title} (source)" if dataset in board.sources else title)
            columns[dataset, metric] = column, _entries(board, dataset, metric, board.averaged)
    table = _ranked_table(board.setting.describe(), board.rows, list(columns.values()), ci95)
    table.data = long_entries(board, ci95)
    table.notes = _conventions([board], ci95)
    table.warnings = warnings_of(board)
    return table


def shots_table(series: Sequence[Board], ci95: bool = False) -> Table:
    """HM, or accuracy, of boards that differ only in their shots."""
    first = series[0]
    metric = first.metrics[-1]
    averaged, datasets = series_datasets(series)
    columns = [
        (
            Column(names.shots_title(board.setting.shots), dataset.title),
            _entries(board, dataset, metric, averaged),
        )
        for dataset in datasets
        for board in series
    ]
    title = f"{names.METRICS[metric]} against shots: {first.setting.describe(with_shots=False)}"
    table = _ranked_table(title, [row for board in series for row in board.rows], columns, ci95)
    table.data = [entry for board in series for entry in long_entries(board, ci95, [metric])]
    table.notes = _conventions(series, ci95)
    table.summary = True
    return table


def _entries(board: Board, dataset: DataSet, metric: str, averaged: frozenset[DataSet]) -> list[Entry]:
    whole = averaged if dataset == AVERAGE else frozenset([dataset])
    return [
        Entry(row, row.stats[dataset, metric], whole, len(board.expected_seeds(row)))
        for row in board.rows
        if (dataset, metric) in row.stats
    ]


def _conventions(series: Sequence[Board], ci95: bool) -> list[str]:
    board, (averaged, shown) = series[0], series_datasets(series)
    notes = [CI95 if ci95 else STD]
    if "hm" in board.metrics:
        notes.append(HM)
    if len(averaged) > 1:
        over = f"the {len(averaged)} {'targets' if board.setting.source else 'data sets'}"
        note = f"The average is over {over}; its spread is that of the per-seed averages."
        notes.append(f"{note} {AVERAGE_HM}" if "hm" in board.metrics else note)
        if others := [data.title for data in shown if data not in averaged and data != AVERAGE]:
            notes.append(f"A benchmark counts once, so the ranked averages leave out {', '.join(others)}.")
    return notes + column_notes([row for board in series for row in board.rows])


def _ranked_table(title: str, rows: list[Row], columns: list[tuple[Column, list[Entry]]], ci95: bool) -> Table:
    figures = [_ranked_cells(entries, ci95) for _, entries in columns]
    labels, lines = labels_of(rows), []
    for key, alike in grouped(rows, lambda row: row.key).items():
        counts = [len(runs) for row in alike for runs in row.cells.values()] or [0]
        n = str(max(counts)) if min(counts) == max(counts) else f"{min(counts)}–{max(counts)}"
        stub = [Cell(labels[key], footnotes=row_footnotes(alike)), Cell(n)]
        lines.append(stub + [cells.get(key, Cell(MISSING)) for cells in figures])
    headings = [Column("Method", numeric=False), Column("n"), *(column for column, _ in columns)]
    return Table(title, headings, lines, data=[], stub=2)


def _ranked_cells(entries: list[Entry], ci95: bool) -> dict[RowKey, Cell]:
    rivals = [entry for entry in entries if entry.stat.datasets == entry.whole]
    podium = sorted({round(entry.stat.mean, 2) for entry in rivals}, reverse=True)[: min(2, len(rivals) - 1)]
    places = {mean: place for place, mean in enumerate(podium, 1)}
    ranks = {entry.row.key: places.get(round(entry.stat.mean, 2), 0) for entry in rivals}
    cells = {}
    for row, stat, datasets, seeds in entries:
        footnotes = [FEWER_SEEDS] * (stat.n < seeds)
        if len(stat.datasets) != len(datasets):
            footnotes.append(f"Average over {len(stat.datasets)} of {len(datasets)} data sets; not ranked.")
        if others := sorted(stat.datasets - datasets):
            footnotes.append(f"Average with {', '.join(data.title for data in others)}; not ranked.")
        spread = f"{stat.ci95 if ci95 else stat.std:.2f}" if stat.n > 1 else ""
        cells[row.key] = Cell(f"{stat.mean:.2f}", spread, ranks.get(row.key, 0), tuple(footnotes))
    return cells
