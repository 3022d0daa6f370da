"""Names what a board's means would hide: missing seeds, mixed runs and runs that collapsed."""

from collections.abc import Iterable

from a3b2.errors import some
from a3b2.output_parser import names
from a3b2.output_parser.aggregating.boards import Board
from a3b2.output_parser.aggregating.naming import NamedRun
from a3b2.output_parser.aggregating.rows import Row, cell_of
from a3b2.output_parser.aggregating.stats import Place
from a3b2.output_parser.names import grouped

FAR_BELOW = 15  # points
FAR_BELOW_UNSEEN = 25  # a sound CoOp run loses 20 on the novel classes of several benchmarks


def warnings_of(board: Board) -> list[str]:
    zero_shot = {
        _test_of(run): run.accuracy for row in board.rows if row.method == names.ZERO_SHOT_CLIP for run in row.done
    }
    found = []
    for row in board.measured:
        found += _absent_seeds(board, row)
        found += _collapsed(row, zero_shot)
    if apart := [row.label for row in board.rows if row.apart]:
        found.append(
            f"Runs of one name differ in their settings, code or CLIP weights, and are not merged: {some(apart, 6)}."
        )
    columns = grouped(board.datasets, lambda data: data.id)
    if split := [data.title for alike in columns.values() if len(alike) > 1 for data in alike]:
        found.append(
            f"Data sets of one name differ in their images, classes or template, and are not merged: {some(split, 6)}."
        )
    return found


def _absent_seeds(board: Board, row: Row) -> list[str]:
    expected = board.expected_seeds(row)
    states = {(cell_of(run), run.identity.seed): run.state for run in row.runs if not run.done}
    started = {run.data for run in row.runs}
    places: dict[str, list[Place]] = {}
    metrics = [metric for metric in board.metrics if metric != "hm"]
    for cell in [(dataset, metric) for dataset in board.datasets if dataset in started for metric in metrics]:
        absent = sorted(expected - {run.identity.seed for run in row.cells.get(cell, [])})
        reasons = grouped([(states.get((cell, seed), "missing"), seed) for seed in absent], lambda x: x[0])
        for state, pairs in reasons.items():
            seeds = some([seed for _, seed in pairs], 20)
            places.setdefault(f"seed{'s' if len(pairs) > 1 else ''} {seeds} {state}", []).append(cell)
    gaps = [f"{what} on {_places(cells, len(metrics))}" for what, cells in places.items()]
    if untried := [dataset.title for dataset in board.datasets if dataset not in started]:
        gaps.append(f"not run on {some(untried, 15)}")
    return [f"{row.label}: {'; '.join(gaps)}."] if gaps else []


def _places(cells: Iterable[Place], metrics: int) -> str:
    return ", ".join(
        dataset.title + ("" if len(members) == metrics else f" {members[0][1]}")
        for dataset, members in grouped(cells, lambda cell: cell[0]).items()
    )


def _test_of(run: NamedRun) -> tuple[object, ...]:
    return cell_of(run), run.digests.scored


def _collapsed(row: Row, zero_shot: dict[tuple[object, ...], float]) -> list[str]:
    low = [
        f"{run.data.title} {cell_of(run)[1]} seed {run.identity.seed} "
        f"({run.accuracy:.1f} against {zero_shot[_test_of(run)]:.1f})"
        for run in row.done
        if zero_shot.get(_test_of(run), 0) - run.accuracy > (FAR_BELOW_UNSEEN if run.is_evaluation else FAR_BELOW)
    ]
    return [f"{row.label} is far below zero-shot CLIP on {some(low, 6)}."] if low else []
