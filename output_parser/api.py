"""Tables from Python."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from a3b2.output_parser.aggregating.boards import make_boards, shown_runs
from a3b2.output_parser.aggregating.details import run_entry
from a3b2.output_parser.aggregating.results import LONG_COLUMNS, long_entries, paper_tables
from a3b2.output_parser.reading.collect import Collection, collect_folders, collect_tree, hidden_remark
from a3b2.output_parser.rendering.formats import render

if TYPE_CHECKING:
    from pandas import DataFrame


def table_frame(output: str | Path, protocol: str | None = None) -> "DataFrame":
    """The long table of the runs below `output`: mean, std and n by method, data set and metric."""
    import pandas as pd

    boards = make_boards(_collect(output), protocol)
    return pd.DataFrame([entry for board in boards for entry in long_entries(board)], columns=LONG_COLUMNS)


def runs_frame(output: str | Path) -> "DataFrame":
    """One row per run below `output`, with its scores and cost. `state` says why a run has none."""
    import pandas as pd

    return pd.DataFrame([run_entry(run) for run in shown_runs(_collect(output))])


def render_runs(folders: Sequence[Path]) -> str:
    """The tables over just these run folders, as text."""
    found = collect_folders(folders)
    return render(paper_tables(make_boards(found)), "text", found.problems)


def _collect(output: str | Path) -> Collection:
    found = collect_tree(output)
    if found.hidden:
        logging.getLogger(__name__).warning("Left out: %s", hidden_remark(found.hidden))
    return found
