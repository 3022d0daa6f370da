"""The figures of a paper. Each function returns None if the runs give it nothing to show."""

from collections.abc import Collection, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from a3b2.output_parser import names
from a3b2.output_parser.aggregating.boards import Board
from a3b2.output_parser.aggregating.naming import AVERAGE, DataSet, average_title
from a3b2.output_parser.aggregating.published_rows import MARK, MARK_NOTE
from a3b2.output_parser.aggregating.results import series_datasets, shown_datasets
from a3b2.output_parser.aggregating.rows import Row, RowKey, labels_of
from a3b2.output_parser.names import grouped, printable
from a3b2.output_parser.rendering.plotting import METRIC_COLOURS, Look, legend, looks, panels, remark
from a3b2.records import read_record

Palette = dict[RowKey, Look]


def palette_of(groups: Sequence[Sequence[Board]]) -> Palette:
    """A method looks the same in every figure. Each of `groups` holds boards that one figure can show together.

    The last rows, those under study, get the first colours, and rows that were only validated get the last.
    """
    company: dict[RowKey, set[RowKey]] = {}
    for boards in sorted(groups, key=lambda boards: boards[0].setting.split == "val"):
        rows = [row for board in boards for row in board.rows]
        rows.sort(key=lambda row: (row.place, names.method_position(row.method)))
        keys = {row.key for row in rows}
        for row in reversed(rows):
            company.setdefault(row.key, set()).update(keys)
    grey = [key for key in reversed(company) if key[0] == names.ZERO_SHOT_CLIP][:1]
    coloured = looks({key: others for key, others in company.items() if key not in grey})
    return coloured | {key: {"color": "0.5", "marker": "x", "linestyle": "--"} for key in grey}


def _explain(figure: Figure, drawn: Collection[str], lacking: Sequence[str], reason: str) -> Figure:
    """Says below the figure what the mark of a published row means, and which of the table's rows it lacks."""
    parts = [MARK_NOTE] if any(label.endswith(MARK) for label in drawn) else []
    if lacking:
        parts.append(f"{reason}: {', '.join(lacking)}.")
    remark(figure, " ".join(parts))
    return figure


def against_shots(series: Sequence[Board], palette: Palette) -> Figure:
    metric = series[0].metrics[-1]
    averaged, datasets = series_datasets(series)
    figure, grid = panels(data.title for data in datasets)
    labels, drawn = labels_of([row for board in series for row in board.rows]), {}
    for axes, dataset in zip(grid, datasets, strict=True):
        points = [
            (row.key, position, stat)
            for position, board in enumerate(series)
            for row in board.rows
            if (stat := row.whole_stat(dataset, metric, averaged))
        ]
        for key, line in grouped(points, lambda point: point[0]).items():
            _, x, stats = zip(*line, strict=True)
            axes.errorbar(x, [s.mean for s in stats], [s.std for s in stats], elinewidth=0.6, **palette[key])
            drawn[labels[key]] = palette[key]
        shots = [board.setting.shots for board in series]
        axes.set_xticks(range(len(series)), ["all" if count < 0 else str(count) for count in shots])
    figure.supxlabel("Shots per class")
    figure.supylabel(f"{names.METRICS[metric]} (%)")
    legend(figure, drawn)
    whole = {
        labels[key]
        for key, alike in grouped((row for board in series for row in board.rows), lambda row: row.key).items()
        if all(row.whole_stat(datasets[0], metric, averaged) for row in alike)
    }
    lacking = [label for label in labels.values() if label not in whole]
    return _explain(figure, drawn, lacking, f"Left out of {datasets[0].title} where results are lacking")


def base_against_novel(board: Board, palette: Palette) -> Figure | None:
    if "hm" not in board.metrics:
        return None
    rows = [row for row in board.rows if row.whole_stat(AVERAGE, "hm", board.averaged)]
    if not rows:
        return None
    figure, (axes,) = panels([average_title(board.averaged)], height=2.5)
    points: dict[str, Look] = {row.label: palette[row.key] | {"linestyle": "none", "markersize": 5} for row in rows}
    for row in rows:
        base, novel = row.stats[AVERAGE, "base"], row.stats[AVERAGE, "novel"]
        axes.errorbar(base.mean, novel.mean, novel.std, base.std, elinewidth=0.6, **points[row.label])
    _draw_equal_hm(axes, np.array([[row.stats[AVERAGE, m].mean for m in ("base", "novel")] for row in rows]))
    axes.set(xlabel="Base accuracy (%)", ylabel="Novel accuracy (%)")
    axes.grid(False)
    legend(figure, points)
    lacking = [row.label for row in board.rows if row.label not in points]
    return _explain(figure, points, lacking, "Left out, for lack of a whole average")


def _draw_equal_hm(axes: Axes, points: np.ndarray) -> None:
    view = np.array([axes.get_xlim(), axes.get_ylim()])
    low, high = np.maximum(view[:, 0] - 1, -0.5), np.minimum(view[:, 1] + 1, 100.5)
    x, y = np.meshgrid(*np.linspace(np.maximum(low, 0.01), high, 60).T)
    contours = axes.contour(x, y, 2 * x * y / (x + y), 5, colors="0.75", linewidths=0.5, zorder=0)
    spots = []  # each label goes where its line is farthest from the methods and the frame
    for path in contours.get_paths():
        line = (np.asarray(path.vertices) - low) / (high - low)
        to_methods = np.linalg.norm(line[:, None] - (points - low) / (high - low), axis=2).min(1)
        room = np.minimum(to_methods, np.minimum(line, 1 - line).min(1))
        if room.max(initial=0) > 0.07:
            spots.append(low + line[room.argmax()] * (high - low))
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    if spots:
        axes.clabel(contours, manual=spots, fmt=lambda level: f"HM {level:g}", fontsize=5.5, colors="0.45")


def gains_over_zero_shot(board: Board, palette: Palette) -> Figure | None:
    candidates = [row for row in board.rows if row.method == names.ZERO_SHOT_CLIP]
    zero_shot = min(candidates, key=lambda row: not row.runs, default=None)
    if not zero_shot:
        return None
    others = [row for row in board.rows if row is not zero_shot]
    shared = {place for place in zero_shot.stats if place[0] != AVERAGE}
    rows = [row for row in others if row.stats.keys() & shared]
    if not rows:
        return None
    datasets = shown_datasets(board)
    metrics = board.metrics[:2]
    height = 0.5 + 0.08 * len(datasets) * (1 + len(metrics)) / 2
    figure, grid = panels([row.label for row in rows], height, sharex=True, sharey=True)
    thickness = 0.8 / len(metrics)
    for axes, row in zip(grid, rows, strict=True):
        for number, metric in enumerate(metrics):
            bars = [
                (position + (number + 0.5) * thickness - 0.4, stat.mean - zero.mean, stat.std)
                for position, dataset in enumerate(datasets)
                if (stat := row.whole_stat(dataset, metric, board.averaged))
                and (zero := zero_shot.whole_stat(dataset, metric, board.averaged))
            ]
            y, gain, spread = np.reshape(bars, (-1, 3)).T
            axes.barh(y, gain, thickness, xerr=spread, color=METRIC_COLOURS[metric], error_kw={"lw": 0.5})
        axes.axvline(0, color="black", linewidth=0.6)
        axes.tick_params(labelbottom=True)
        axes.grid(False, axis="y")
    grid[0].set_yticks(range(len(datasets)), [printable(data.title) for data in datasets])
    grid[0].set_ylim(len(datasets) - 0.4, -0.6)
    figure.supxlabel("Gain over zero-shot CLIP (points)")
    if len(metrics) > 1:
        legend(figure, {names.METRICS[m]: {"color": METRIC_COLOURS[m], "linewidth": 4} for m in metrics})
    drawn = [row.label for row in (zero_shot, *rows)]
    lacking = [row.label for row in others if row.label not in drawn]
    return _explain(figure, drawn, lacking, "Left out, for lack of a data set in common with zero-shot CLIP")


def training_curves(board: Board, palette: Palette) -> Figure | None:
    curves = [
        (dataset, row, losses)
        for dataset in board.datasets
        for row in board.rows
        if len(losses := _losses(row, dataset))
    ]
    if not curves:
        return None
    by_dataset = grouped(curves, lambda curve: curve[0])
    figure, grid = panels(data.title for data in by_dataset)
    for axes, lines in zip(grid, by_dataset.values(), strict=True):
        for _, row, losses in lines:
            epochs, mean, std = np.arange(losses.shape[1]) + 1, losses.mean(0), losses.std(0)
            axes.plot(epochs, mean, markevery=[0, len(epochs) - 1], **palette[row.key])
            axes.fill_between(epochs, mean - std, mean + std, color=palette[row.key]["color"], alpha=0.2, lw=0)
        lengths = [losses.shape[1] for _, _, losses in lines]
        if max(lengths) >= 10 * min(lengths) and max(lengths) >= 20:  # or short schedules would vanish
            axes.set_xscale("log")
            axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_locator=NullLocator())
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    figure.supxlabel("Epoch")
    figure.supylabel("Training loss")
    drawn = {row.label: palette[row.key] for _, row, _ in curves}
    legend(figure, drawn)
    lacking = [row.label for row in board.rows if row.label not in drawn]
    return _explain(figure, drawn, lacking, "Left out, for lack of a training loss")


def _losses(row: Row, dataset: DataSet) -> np.ndarray:
    """Seeds by epochs."""
    trainings = [run for run in row.done if run.data == dataset and run.cost and not run.is_evaluation]
    curves = [loss for run in trainings if (loss := read_record(run.folder).curves.get("loss"))]
    return np.array(list(zip(*curves, strict=False))).T
