"""The look that all figures share, and saving them."""

import io
import itertools
import math
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from a3b2.files import write_atomically
from a3b2.output_parser.names import printable

PAGE_WIDTH = 6.9  # inches, across both columns of a paper
# Okabe and Ito's colours, which colour-blind readers tell apart. Markers do the same in black and white.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
MARKERS = "osD^vP<X>*h"
METRIC_COLOURS = {"base": "#0072B2", "novel": "#E69F00", "hm": "#009E73", "accuracy": "#0072B2"}
STYLE: Any = {
    "font.size": 7,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "figure.labelsize": 7,
    "grid.color": "0.92",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # conferences reject Type 3 fonts
    "text.parse_math": False,  # names are text, whatever they hold
    "text.usetex": False,
}

Look = dict[str, Any]


@contextmanager
def paper_style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE):
        yield


def looks() -> Iterator[Look]:
    for colour, marker in zip(itertools.cycle(COLOURS), itertools.cycle(MARKERS)):
        yield {"color": colour, "marker": marker}


def panels(titles: Iterable[str], height: float = 1.6, columns: int = 4, **shared: Any) -> tuple[Figure, list[Axes]]:
    """A grid with one titled panel each. `height` is that of a row."""
    titles = list(titles)
    columns = min(columns, len(titles))
    rows = math.ceil(len(titles) / columns)
    size = (PAGE_WIDTH if columns > 1 else PAGE_WIDTH / 2, rows * height + 0.7)
    figure = Figure(figsize=size, layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    room = int(14 * size[0] / columns)  # characters
    for axes, title in zip(grid, titles, strict=False):
        axes.set_title("\n".join(textwrap.fill(printable(line), room) for line in title.splitlines()))
    for unused in grid[len(titles) :]:
        unused.remove()
    return figure, grid[: len(titles)]


def legend(figure: Figure, entries: dict[str, Look]) -> None:
    """Above the panels, in as many columns as the labels allow. The figure grows to make room."""
    if not entries:
        return
    width, height = figure.get_size_inches()
    fitting = max(1, int(width / (0.45 + 0.058 * max(map(len, entries)))))
    rows = math.ceil(len(entries) / fitting)
    handles = [Line2D([], [], **look) for look in entries.values()]
    labels = [printable(label) for label in entries]
    columns = math.ceil(len(entries) / rows)
    figure.legend(handles, labels, loc="outside upper center", ncols=columns, columnspacing=1.2)
    figure.set_size_inches(width, height + 0.15 * (rows - 1))


def save(figure: Figure, to: Path, stem: str) -> bytes:
    """Writes a PDF and a PNG, and returns the PNG."""
    for format, metadata in (("pdf", {"CreationDate": None}), ("png", {})):
        buffer = io.BytesIO()
        figure.savefig(buffer, format=format, dpi=200, metadata=metadata)
        figure.set_layout_engine("none")  # laying it out is the slow part, and once is enough
        write_atomically(to / f"{stem}.{format}", buffer.getvalue())
    return buffer.getvalue()
