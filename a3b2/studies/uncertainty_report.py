"""Whether the image adapters help or hurt by the model's confidence, and how the experts share the work."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from a3b2 import papers
from a3b2.errors import UserError
from a3b2.files import write_atomically
from a3b2.output_parser.aggregating.table import Table, listing
from a3b2.output_parser.names import grouped
from a3b2.output_parser.rendering.formats import as_csv, render, write_tables

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

EDGES = (0, 0.3, 0.5, 0.7, 0.9, 1)
BINS = [f"{low:g}–{high:g}" for low, high in itertools.pairwise(EDGES)]
EVERY_BIN = "any"
TEST = ["dataset", "classes"]
_TEST_COLUMNS = {"dataset": ("Data set", ""), "classes": ("Classes", "")}


def write_uncertainty(images: "DataFrame", loads: "DataFrame", to: Path) -> str:
    """Writes uncertainty .md, .tex, .csv, .pdf and .png and uncertainty-loads.csv into `to`.

    `images` has a row per scored image: dataset, classes, seed, confidence, correct, correct_without (the
    image adapters) and update. `loads` has dataset, classes, seed, tower, block, expert and load.
    Returns the tables as text.
    """
    if images.empty:
        raise UserError("The uncertainty study has no scored images.")
    bins, ranked = _by_confidence(images), _by_rank(loads)
    tables = [_confidence_table(bins)] + ([] if loads.empty else [_load_table(ranked)])
    write_tables(tables, to, "uncertainty")
    raw_loads = listing("", loads.to_dict("records"), {})
    write_atomically(to / "uncertainty-loads.csv", as_csv([raw_loads]).encode())
    _write_figure(bins, ranked, to)
    return render(tables, "text")


def _by_confidence(images: "DataFrame") -> list[dict[str, Any]]:
    import pandas as pd

    entries = []
    for (dataset, classes), test in images.groupby(TEST, sort=False):
        binned = pd.cut(test["confidence"].astype(float).clip(0, 1), EDGES, labels=BINS, include_lowest=True)
        for name, part in [*test.groupby(binned, observed=True), (EVERY_BIN, test)]:
            hits = part[["correct", "correct_without"]].astype(float) * 100
            gain = hits["correct"] - hits["correct_without"]
            by_seed = gain.groupby(part["seed"]).mean()
            entries.append(
                {
                    "dataset": dataset,
                    "classes": classes,
                    "confidence": name,
                    "images": len(part),
                    "seeds": len(by_seed),
                    "accuracy": hits["correct"].mean(),
                    "accuracy_without": hits["correct_without"].mean(),
                    "gain": gain.mean(),
                    "gain_std": by_seed.std(ddof=0) if len(by_seed) > 1 else None,
                    "update": part["update"].mean(),
                }
            )
    return entries


def _by_rank(loads: "DataFrame") -> "DataFrame":
    """Experts are numbered arbitrarily, so a mean by number over seeds would hide an imbalance."""
    layer = [*TEST, "tower", "block"]
    rank = loads.groupby([*layer, "seed"])["load"].rank(method="first", ascending=False).astype(int)
    return loads.assign(rank=rank).groupby([*layer, "rank"])["load"].mean().unstack("rank")


def _confidence_table(bins: list[dict[str, Any]]) -> Table:
    shown = _TEST_COLUMNS | {
        "confidence": ("Confidence", ""),
        "images": ("Images", ",d"),
        "seeds": ("Seeds", "d"),
        "accuracy": ("With", ".2f"),
        "accuracy_without": ("Without", ".2f"),
        "gain": ("Gain", "+.2f"),
        "gain_std": ("Std", ".2f"),
        "update": ("Update", ".3g"),
    }
    note = (
        "Accuracy in percent with and without the image adapters, by the confidence of the adapted model. "
        "Seeds are pooled, so an image counts once for each; the std is that of the gain over seeds. "
        "Update is the mean norm of the image update."
    )
    return listing("Image adapters by confidence", bins, shown, [note])


def _load_table(ranked: "DataFrame") -> Table:
    shown = _TEST_COLUMNS | {"tower": ("Tower", ""), "block": ("Block", "d")}
    shown |= {rank: (f"Rank {rank}", ".3f") for rank in ranked.columns}
    note = "Mean gate of each expert, busiest first. Experts are ranked within a seed, then averaged over seeds."
    table = listing("Load of the experts", ranked.reset_index().to_dict("records"), shown, [note])
    table.summary = True  # the loads have a CSV file of their own
    return table


def _write_figure(bins: list[dict[str, Any]], ranked: "DataFrame", to: Path) -> None:
    from matplotlib import colormaps

    from a3b2.output_parser.rendering.plotting import COLOURS, legend, panels, paper_style, save

    tests = grouped([e for e in bins if e["confidence"] != EVERY_BIN], lambda e: (e["dataset"], e["classes"]))
    titles = [
        f"{papers.DATASETS.get(dataset, dataset)}, {'novel' if classes == 'new' else classes}\n{what}"
        for dataset, classes in tests
        for what in ("Accuracy", "Image update", "Image experts", "Text experts")
    ]
    shades = {rank: colormaps["Purples"](0.9 - 0.65 * (rank - 1) / len(ranked.columns)) for rank in ranked}
    with paper_style():
        figure, grid = panels(titles, height=1.9, width_ratios=[1.5, 1, 1, 1])
        for number, (test, entries) in enumerate(tests.items()):
            accuracy, update, *towers = grid[4 * number : 4 * number + 4]
            _draw_bins(accuracy, update, entries, COLOURS)
            for axes, tower in zip(towers, ("image", "text"), strict=True):
                if (*test, tower) in ranked.index:
                    _draw_loads(axes, ranked.loc[(*test, tower)], shades)
                else:
                    axes.set_visible(False)
        colours = {"With image adapters": COLOURS[0], "Without": COLOURS[1]}
        colours |= {"Busiest expert": shades[1], "Idlest expert": shades[len(shades)]} if shades else {}
        legend(figure, {label: {"color": colour, "linewidth": 4} for label, colour in colours.items()})
        save(figure, to, "uncertainty")


def _draw_bins(accuracy: "Axes", update: "Axes", entries: list[dict[str, Any]], colours: Sequence[str]) -> None:
    centres = [BINS.index(entry["confidence"]) + 0.5 for entry in entries]
    for shift, key, colour in ((-0.2, "accuracy", colours[0]), (0.2, "accuracy_without", colours[1])):
        accuracy.bar([x + shift for x in centres], [entry[key] for entry in entries], 0.4, color=colour)
    for x, entry in zip(centres, entries, strict=True):
        top = max(entry["accuracy"], entry["accuracy_without"])
        accuracy.text(x, top + 2, f"{entry['images']:,}", ha="center", fontsize=5, color="0.3")
    accuracy.set(ylim=(0, 110), ylabel="Accuracy (%)", xlabel="Confidence (images above bars)")
    update.bar(centres, [entry["update"] for entry in entries], 0.8, color="0.55")
    update.set(ylabel="Mean norm", xlabel="Confidence")
    for axes in (accuracy, update):
        axes.set_xticks(range(len(EDGES)), [f"{edge:g}".replace("0.", ".") for edge in EDGES])
        axes.grid(False, axis="x")


def _draw_loads(axes: "Axes", by_block: "DataFrame", shades: dict[int, Any]) -> None:
    tops = by_block.cumsum(axis=1)
    for rank, shade in shades.items():
        load = by_block[rank]
        axes.bar(by_block.index, load, bottom=tops[rank] - load, color=shade, edgecolor="white", lw=0.3)
    axes.set(xlabel="Block", ylabel="Load", xticks=by_block.index[:: 1 + len(by_block) // 7])
    axes.grid(False)
