"""The tables of a paper: accuracy by data set, and accuracy against shots."""

from collections.abc import Iterable, Sequence
from typing import Any

from a3b2.output_parser import names
from a3b2.output_parser.aggregating.boards import Board, against_shots
from a3b2.output_parser.aggregating.choices import DEFAULTS, Choices
from a3b2.output_parser.aggregating.gaps import warnings_of
from a3b2.output_parser.aggregating.naming import AVERAGE, DataSet, one_of_each
from a3b2.output_parser.aggregating.published_rows import MARK_NOTE, PublishedRow, source_notes
from a3b2.output_parser.aggregating.ranking import Entry, check_gains, ranked_table
from a3b2.output_parser.aggregating.remarks import column_notes, scoring_note
from a3b2.output_parser.aggregating.rows import Row
from a3b2.output_parser.aggregating.table import Column, Table

LONG_COLUMNS = ["protocol", "backbone", "shots", "method", "variant", "dataset", "metric", "mean", "std", "n"]

STD = "Accuracy in percent, mean±std over {}. The std is the population's, as in CoOp's parser."
CI95 = "Accuracy in percent, mean over {} ± half the 95% t interval, from the sample std."
MEAN = "Accuracy in percent, mean over {}."
HM = "HM is the harmonic mean of mean base and mean novel accuracy"
AVERAGE_HM = "The average HM is the HM of average base and average novel."
WIDE_DATASETS = 4  # with more, base, novel and HM no longer fit across a page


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
    entry |= {} if row.runs else {"std": None, "n": None}
    entry |= {"ci95": stat.ci95} if ci95 else {}
    return entry | {"label": row.label} if any(other.title for other in board.rows) else entry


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


def paper_tables(boards: Sequence[Board], choices: Choices = DEFAULTS) -> list[Table]:
    check_gains(boards, choices)
    tables = [results_table(board, choices) for board in boards]
    return tables + [shots_table(series, choices) for series in against_shots(boards)]


def results_table(board: Board, choices: Choices = DEFAULTS) -> Table:
    datasets, columns = shown_datasets(board), []
    for dataset in datasets:
        title = dataset.title
        for metric in board.metrics:
            if metric != "accuracy":
                column = Column(names.METRICS[metric], title)
            else:
                column = Column(f"{title} (source)" if dataset in board.sources else title)
            columns.append((column, _entries(board, dataset, metric, board.averaged)))
    table = _table(board.setting.describe(), [board], columns, choices)
    table.data = long_entries(board, choices.ci95)
    table.warnings = warnings_of(board) if choices.notes else []
    table.layout = choices.layout or ("grid" if "hm" in board.metrics and len(datasets) > WIDE_DATASETS else "wide")
    return table


def shots_table(series: Sequence[Board], choices: Choices = DEFAULTS) -> Table:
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
    table = _table(title, series, columns, choices)
    table.data = [entry for board in series for entry in long_entries(board, choices.ci95, [metric])]
    table.layout = choices.layout or "wide"
    table.summary = True
    return table


def captioned(tables: list[Table], choices: Choices) -> list[Table]:
    """Several tables keep their titles after the caption, and number their labels."""
    for number, table in enumerate(tables, 1):
        if choices.caption:
            table.title = choices.caption if len(tables) == 1 else f"{choices.caption.rstrip('.')}. {table.title}"
        if choices.label:
            table.label = choices.label if number == 1 else f"{choices.label}-{number}"
    return tables


def _entries(board: Board, dataset: DataSet, metric: str, averaged: frozenset[DataSet]) -> list[Entry]:
    whole = averaged if dataset == AVERAGE else frozenset([dataset])
    return [
        Entry(row, row.stats[dataset, metric], whole, len(board.expected_seeds(row)))
        for row in board.rows
        if (dataset, metric) in row.stats
    ]


def _table(title: str, series: Sequence[Board], columns: list[tuple[Column, list[Entry]]], choices: Choices) -> Table:
    rows = sorted((row for board in series for row in board.rows), key=lambda row: row.place)
    table = ranked_table(title, rows, columns, choices)
    published = [row for row in rows if isinstance(row, PublishedRow)]
    # Without notes, a table still says why a figure cannot be compared with others.
    table.notes = _conventions(series, choices) if choices.notes else []
    table.notes += [scoring_note(series[0].setting)] if choices.caption and series[0].setting.scoring else []
    table.notes += column_notes(rows) + ([MARK_NOTE] if published else [])
    table.notes += source_notes(published) if choices.notes else []
    return table


def _conventions(series: Sequence[Board], choices: Choices) -> list[str]:
    board, (averaged, shown) = series[0], series_datasets(series)
    most_seeds = max(len(row.seeds) for board in series for row in board.rows)
    seeds = "n seeds" if choices.n else names.counted(most_seeds, "seed")
    notes = [(MEAN if not choices.std else CI95 if choices.ci95 else STD).format(seeds)]
    if "hm" in board.metrics:
        notes.append(f"{HM}{'; its spread is that of the per-seed HMs' if choices.std else ''}.")
    if len(averaged) > 1:
        over = f"the {len(averaged)} {'targets' if board.setting.source else 'data sets'}"
        note = f"The average is over {over}{'; its spread is that of the per-seed averages' if choices.std else ''}."
        notes.append(f"{note} {AVERAGE_HM}" if "hm" in board.metrics else note)
        if others := [data.title for data in shown if data not in averaged and data != AVERAGE]:
            notes.append(f"A benchmark counts once, so the ranked averages leave out {', '.join(others)}.")
    return notes
