"""The tables of a paper: accuracy by data set, and accuracy against shots."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from a3b2.output_parser import names
from a3b2.output_parser.aggregating.boards import Board, Row, against_shots, grouped
from a3b2.output_parser.aggregating.gaps import warnings_of
from a3b2.output_parser.aggregating.stats import Stat
from a3b2.output_parser.aggregating.table import MISSING, Cell, Column, Table
from a3b2.output_parser.names import AVERAGE
from a3b2.output_parser.reading.run import join_tags, only_tags

LONG_COLUMNS = ["protocol", "backbone", "shots", "method", "variant", "dataset", "metric", "mean", "std", "n"]

STD = "Accuracy in percent, mean±std over n seeds. The std is the population's, as in CoOp's parser."
CI95 = "Accuracy in percent, mean over n seeds ± half the 95% t interval, from the sample std."
HM = "HM is the harmonic mean of mean base and mean novel accuracy; its spread is that of the per-seed HMs."
AVERAGE_HM = "The average HM is the HM of average base and average novel."
FEWER_SEEDS = "Some seeds are absent."
UNOFFICIAL = "Not the official split."


class Entry(NamedTuple):
    """One figure of a table, before its column is ranked."""

    row: Row
    stat: Stat
    whole: frozenset[str]  # the data sets that it should cover
    seeds: int  # how many it should have


def row_keys(board: Board, row: Row) -> dict[str, Any]:
    setting = board.setting
    return {
        "protocol": setting.protocol,
        "backbone": setting.backbone,
        "shots": setting.shots,
        "method": row.method,
        "variant": row.variant,
    }


def long_entry(board: Board, row: Row, dataset: str, metric: str, ci95: bool = False) -> dict[str, Any]:
    stat = row.stats[dataset, metric]
    entry = row_keys(board, row)
    if not only_tags(row.variant, "splitfile"):
        entry["variant"] = join_tags(row.variant, row.unofficial_splits(stat))
    if dataset == AVERAGE:
        part = f" ({len(stat.datasets)} of {len(board.averaged)} data sets)"
        dataset = "average" if stat.datasets == board.averaged else f"average{part}"
    entry |= {"dataset": dataset, "metric": metric, "mean": stat.mean, "std": stat.std, "n": stat.n}
    return entry | {"ci95": stat.ci95} if ci95 else entry


def long_entries(board: Board, ci95: bool = False) -> list[dict[str, Any]]:
    return [
        long_entry(board, row, dataset, metric, ci95)
        for row in board.rows
        for dataset in [*board.datasets, AVERAGE]
        for metric in board.metrics
        if (dataset, metric) in row.stats
    ]


def shown_datasets(board: Board) -> list[str]:
    """In the order of the columns. An average of one data set would only repeat it."""
    average = [AVERAGE] if len(board.averaged) > 1 else []
    return average + board.datasets if board.setting.protocol == "base2new" else board.datasets + average


def series_datasets(series: Sequence[Board]) -> tuple[frozenset[str], list[str]]:
    """The data sets of a whole average, and those to show."""
    averaged = frozenset().union(*(board.averaged for board in series))
    return averaged, names.in_paper_order([*averaged, AVERAGE] if len(averaged) > 1 else averaged)


def paper_tables(boards: Sequence[Board], ci95: bool = False) -> list[Table]:
    tables = [results_table(board, ci95) for board in boards]
    return tables + [shots_table(series, ci95) for series in against_shots(boards)]


def results_table(board: Board, ci95: bool = False) -> Table:
    columns = {}
    for dataset in shown_datasets(board):
        title = names.dataset_title(dataset)
        for metric in board.metrics:
            if len(board.metrics) > 1:
                column = Column(names.METRICS[metric], title)
            else:
                is_source = dataset == board.setting.source and dataset != AVERAGE
                column = Column(f"{title} (source)" if is_source else title)
            columns[dataset, metric] = column, _entries(board, dataset, metric, board.averaged)
    table = _ranked_table(board.setting.describe(), board.rows, list(columns.values()), ci95)
    table.data = long_entries(board, ci95)
    table.notes = _conventions(board, board.averaged, ci95)
    table.warnings = warnings_of(board)
    return table


def shots_table(series: Sequence[Board], ci95: bool = False) -> Table:
    """HM, or accuracy, of boards that differ only in their shots."""
    first = series[0]
    metric = first.metrics[-1]
    averaged, datasets = series_datasets(series)
    columns = [
        (
            Column(names.shots_title(board.setting.shots), names.dataset_title(dataset)),
            _entries(board, dataset, metric, averaged),
        )
        for dataset in datasets
        for board in series
    ]
    title = f"{names.METRICS[metric]} against shots: {first.setting.describe(with_shots=False)}"
    table = _ranked_table(title, [row for board in series for row in board.rows], columns, ci95)
    table.data = [entry for board in series for entry in long_entries(board, ci95) if entry["metric"] == metric]
    table.notes = _conventions(first, averaged, ci95)
    table.summary = True
    return table


def _entries(board: Board, dataset: str, metric: str, averaged: frozenset[str]) -> list[Entry]:
    whole = averaged if dataset == AVERAGE else frozenset([dataset])
    return [
        Entry(row, row.stats[dataset, metric], whole, len(board.expected_seeds(row)))
        for row in board.rows
        if (dataset, metric) in row.stats
    ]


def _conventions(board: Board, averaged: frozenset[str], ci95: bool) -> list[str]:
    notes = [CI95 if ci95 else STD]
    if "hm" in board.metrics:
        notes.append(HM)
    if len(averaged) > 1:
        over = f"the {len(averaged)} {'targets' if board.setting.source else 'data sets'}"
        note = f"The average is over {over}; its spread is that of the per-seed averages."
        notes.append(f"{note} {AVERAGE_HM}" if "hm" in board.metrics else note)
    return notes


def _ranked_table(title: str, rows: list[Row], columns: list[tuple[Column, list[Entry]]], ci95: bool) -> Table:
    figures = [_ranked_cells(entries, ci95) for _, entries in columns]
    lines = []
    for key, alike in grouped(rows, lambda row: row.key).items():
        footnotes = dict.fromkeys(note for row in alike for run in row.done for note in run.footnotes)
        counts = [len(runs) for row in alike for runs in row.cells.values()] or [0]
        n = str(max(counts)) if min(counts) == max(counts) else f"{min(counts)}–{max(counts)}"
        stub = [Cell(alike[0].label, footnotes=tuple(footnotes)), Cell(n)]
        lines.append(stub + [cells.get(key, Cell(MISSING)) for cells in figures])
    headings = [Column("Method", numeric=False), Column("n"), *(column for column, _ in columns)]
    return Table(title, headings, lines, data=[], stub=2)


def _ranked_cells(entries: list[Entry], ci95: bool) -> dict[tuple[str, str], Cell]:
    whole = [entry for entry in entries if entry.stat.datasets == entry.whole]
    by_split = grouped(whole, lambda entry: entry.row.unofficial_splits(entry.stat))
    # Figures from different splits do not compete.
    rivals = whole if len(by_split) == 1 else by_split.get("", [])
    podium = sorted({round(entry.stat.mean, 2) for entry in rivals}, reverse=True)[: min(2, len(rivals) - 1)]
    places = {mean: place for place, mean in enumerate(podium, 1)}
    ranks = {entry.row.key: places.get(round(entry.stat.mean, 2), 0) for entry in rivals}
    cells = {}
    for row, stat, datasets, seeds in entries:
        footnotes = [FEWER_SEEDS] * (stat.n < seeds) + [UNOFFICIAL] * bool(row.unofficial_splits(stat))
        if stat.datasets != datasets:
            footnotes.append(f"Average over {len(stat.datasets)} of {len(datasets)} data sets; not ranked.")
        spread = f"{stat.ci95 if ci95 else stat.std:.2f}" if stat.n > 1 else ""
        cells[row.key] = Cell(f"{stat.mean:.2f}", spread, ranks.get(row.key, 0), tuple(footnotes))
    return cells
