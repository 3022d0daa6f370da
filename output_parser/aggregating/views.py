"""Chooses the tables that `a3b2 table` and `a3b2 report` show."""

from collections.abc import Callable, Sequence
from pathlib import Path

from a3b2.errors import UserError, unknown
from a3b2.output_parser.aggregating.boards import Board, make_boards
from a3b2.output_parser.aggregating.details import classes_table, cost_table, seeds_table
from a3b2.output_parser.aggregating.published import published_table
from a3b2.output_parser.aggregating.table import Table
from a3b2.output_parser.reading.collect import collect_tree
from a3b2.output_parser.reading.dassl_logs import METHOD_IDS

VIEWS: dict[str, tuple[Callable[[Board], Table], str]] = {  # with the reason why one may be empty
    "published": (
        published_table,
        "No published figure matches these runs. They exist for the standard benchmarks with ViT-B/16, "
        "16 shots and the whole test split.",
    ),
    "cost": (cost_table, "No run has recorded its cost."),
    "per_seed": (seeds_table, "There are no runs."),
    "per_class": (classes_table, "No run has recorded per-class accuracies."),
}


def load_boards(output: Path, protocol: str | None) -> tuple[list[Board], list[str]]:
    """The boards below a folder, and what had to be left out."""
    runs, problems = collect_tree(output)
    boards = make_boards(runs, protocol)
    if not boards:
        present = dict.fromkeys(board.setting.protocol for board in make_boards(runs))
        raise UserError(f"{output} holds no {protocol} runs, only {', '.join(present)}.")
    return boards, problems


def view_tables(boards: Sequence[Board], view: str) -> list[Table]:
    return [table for table in map(VIEWS[view][0], boards) if table.rows]


def method_id(boards: Sequence[Board], name: str) -> str:
    """From an id, a trainer's name or a display name."""
    rows = [row for board in boards for row in board.rows]
    ids = {row.method for row in rows}
    spellings = {trainer: method for trainer, method in METHOD_IDS.items() if method in ids}
    spellings |= {spelling.lower(): row.method for row in rows for spelling in (row.label, row.method)}
    if name not in ids and name.lower() not in spellings:
        raise unknown("method", name, ids)
    return name if name in ids else spellings[name.lower()]


def compare_tables(boards: Sequence[Board], method: str) -> list[Table]:
    from a3b2.output_parser.aggregating.significance import comparison_tables

    return [table for board in boards for table in comparison_tables(board, method) if table.rows]
