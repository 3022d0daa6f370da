"""Tables of what the means are made of: single runs, single classes, and cost."""

from collections.abc import Iterable
from typing import Any

from a3b2.output_parser.aggregating.boards import Board, setting_of
from a3b2.output_parser.aggregating.naming import DataSet, NamedRun
from a3b2.output_parser.aggregating.results import row_keys
from a3b2.output_parser.aggregating.rows import Row, cell_of
from a3b2.output_parser.aggregating.table import Table, listing
from a3b2.output_parser.names import grouped
from a3b2.records import Cost, read_record

CACHED = "Some frozen image features came from the cache, which shortens the times."
_RUN_COLUMNS = {
    "label": ("Method", ""),
    "dataset": ("Data set", ""),
    "classes": ("Classes", ""),
    "seed": ("Seed", "d"),
}


def run_entry(run: NamedRun) -> dict[str, Any]:
    of = run.identity
    scores = ("state", "accuracy", "macro_f1", "calibration_error", "images", "official_split")
    return {
        "protocol": of.protocol,
        "method": of.row.method,
        "backbone": of.row.backbone,
        "recipe": of.row.recipe,
        "variant": setting_of(run).variant(
            (*([f"name={run.labels.name}"] if run.labels.name else []), *run.row_tags), [run.data]
        ),
        "trained_on": (run.source or run.data).name,
        "dataset": run.data.name,
        "classes": of.classes,
        "shots": of.shots,
        "seed": of.seed,
        **{name: getattr(run, name) for name in scores},
        **{name: getattr(run.cost, name, None) for name in Cost.__struct_fields__},
        "device": run.device,
        "folder": str(run.folder),
    }


def seeds_table(board: Board) -> Table:
    data = [
        run_entry(run) | _keys(board, row, [run.data]) | {"column": run.data.title}
        for row in board.rows
        for run in _in_order(board, row)
    ]
    shown = _RUN_COLUMNS | {
        "accuracy": ("Accuracy", ".2f"),
        "macro_f1": ("Macro-F1", ".2f"),
        "calibration_error": ("ECE", ".2f"),
        "state": ("State", ""),
    }
    note = "In percent. ECE is the expected calibration error over 15 confidence bins of equal width."
    return listing(f"Runs: {board.setting.describe()}", data, shown, [note])


def classes_table(board: Board) -> Table:
    data = []
    for row in board.rows:
        for run in _in_order(board, row):
            if not run.cost:
                continue
            of, scores = run.identity, read_record(run.folder).scores
            keys = _keys(board, row, [run.data]) | {"dataset": run.data.name, "column": run.data.title}
            keys |= {"classes": of.classes, "seed": of.seed}
            counts = zip(scores.classnames, scores.class_total, scores.class_correct, strict=False)
            data += [
                keys | {"class": name, "images": total, "accuracy": 100 * correct / total if total else None}
                for name, total, correct in counts
            ]
    shown = _RUN_COLUMNS | {
        "class": ("Class", ""),
        "images": ("Images", ",d"),
        "accuracy": ("Accuracy", ".2f"),
    }
    return listing(f"Classes: {board.setting.describe()}", data, shown, ["Accuracy in percent."])


def cost_table(board: Board) -> Table:
    data, footnotes = [], []
    for row in board.rows:
        for device, runs in grouped([run for run in row.done if run.cost], lambda run: run.device).items():
            data.append(_keys(board, row) | {"device": device} | _cost(runs))
            footnotes.append((CACHED,) if any(run.cost and run.cost.cached_images for run in runs) else ())
    shown = {
        "label": ("Method", ""),
        "device": ("Device", ""),
        "datasets": ("Data sets", "d"),
        "trainable": ("Parameters", ",d"),
        "train_seconds": ("Training (s)", ",.1f"),
        "train_images_per_second": ("Train img/s", ",.1f"),
        "test_images_per_second": ("Test img/s", ",.1f"),
        "peak_mib": ("Peak (MiB)", ",.0f"),
    }
    note = (
        "Trainable parameters and peak memory are the largest of any run, training time is the mean per run, "
        "and speeds are over all runs. Compare rows only on the same device and data sets."
    )
    return listing(f"Cost: {board.setting.describe()}", data, shown, [note]).with_footnotes(0, footnotes)


def _keys(board: Board, row: Row, datasets: Iterable[DataSet] = ()) -> dict[str, Any]:
    return row_keys(board, row, datasets) | {"label": row.label}


def _in_order(board: Board, row: Row) -> list[NamedRun]:
    position = {dataset: number for number, dataset in enumerate(board.datasets)}
    return sorted(row.runs, key=lambda run: (position[run.data], cell_of(run), run.identity.seed))


def _cost(runs: list[NamedRun]) -> dict[str, Any]:
    costs = [run.cost for run in runs if run.cost]
    trainings = [cost for cost in costs if cost.train_images]
    train_seconds = sum(cost.train_seconds for cost in trainings)
    test_seconds = sum(cost.test_seconds for cost in costs)
    return {
        "datasets": len({run.data for run in runs}),
        "trainable": max(cost.trainable for cost in costs),
        "train_seconds": train_seconds / len(trainings) if trainings else None,
        "train_images_per_second": _rate(sum(cost.train_images for cost in trainings), train_seconds),
        "test_images_per_second": _rate(sum(run.images or 0 for run in runs), test_seconds),
        "peak_mib": max(cost.peak_memory for cost in costs) / 2**20,
    }


def _rate(images: int, seconds: float) -> float | None:
    return images / seconds if seconds else None
