"""Rows of published figures, for methods that were not run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from a3b2 import papers
from a3b2.errors import some, unknown
from a3b2.output_parser import names
from a3b2.output_parser.aggregating import stats
from a3b2.output_parser.aggregating.boards import Board, Setting
from a3b2.output_parser.aggregating.naming import AVERAGE, DataSet, Tags, with_tags
from a3b2.output_parser.aggregating.rows import Row
from a3b2.output_parser.aggregating.stats import Place, Stat
from a3b2.output_parser.names import grouped, plain
from a3b2.output_parser.reading import printed
from a3b2.output_parser.reading.printed import Printed

MARK = "†"
MARK_NOTE = f"{MARK} Published figures, not measured here."
TRANSCRIBED = "A model transcribed the figures that come with a3b2: check them before you quote them."
AVERAGED = {  # the data sets of a paper's average
    "base2new": papers.BENCHMARKS.keys(),
    "fewshot": papers.BENCHMARKS.keys(),
    "xdataset": papers.BENCHMARKS.keys() - {papers.DEFAULT_SOURCE},
    "domaingen": papers.IMAGENET_VARIANTS.keys(),
}


@dataclass(kw_only=True)
class PublishedRow(Row):
    """It has no runs, and so no seeds."""

    figures: list[Printed]  # of one method and variant; a later one replaces an earlier
    beside: Board = field(repr=False)  # the measured rows, whose columns it fills

    @property
    def method(self) -> str:
        return self.figures[0].method

    @property
    def name(self) -> str:
        return ""

    @property
    def variant(self) -> Tags:
        return tuple(filter(None, [self.figures[0].variant]))

    @property
    def tags(self) -> Tags:
        return "published", *self.variant

    @property
    def fixed_label(self) -> str:
        return (self.title or with_tags(names.TITLES.get(self.method, self.method), self.variant)) + MARK

    @cached_property
    def _used(self) -> dict[Place, Printed]:
        board = self.beside
        columns = [(data, data.id) for data in board.datasets]
        if {data.id for data in board.averaged} == AVERAGED[board.setting.protocol]:
            columns.append((AVERAGE, printed.AVERAGE))
        by_cell = {(figure.dataset, figure.metric): figure for figure in self.figures}
        cells = {(data, metric): (id, metric) for data, id in columns for metric in board.metrics}
        return {place: by_cell[cell] for place, cell in cells.items() if cell in by_cell}

    @cached_property
    def stats(self) -> dict[Place, Stat]:
        """What the paper prints is kept. An HM or an average that it lacks is worked out as for measured rows."""
        whole = self.beside.averaged
        given = {
            (data, metric): Stat(figure.value, {}, whole if data == AVERAGE else frozenset([data]))
            for (data, metric), figure in self._used.items()
        }
        parts = {place: stat for place, stat in given.items() if place[0] != AVERAGE and place[1] != "hm"}
        found = stats.completed(parts, self.beside.sources)
        if (AVERAGE, "base") in given and (AVERAGE, "novel") in given:
            found[AVERAGE, "hm"] = stats.harmonic(given[AVERAGE, "base"], given[AVERAGE, "novel"])
        return found | given

    def differs(self, stat: Stat) -> bool:
        return not is_papers_test(self.beside, [data for data in stat.datasets if data.id in papers.DATASETS])

    @property
    def source(self) -> str:
        sources = some(list(dict.fromkeys(figure.source for figure in self._used.values())), 20)
        return sources + "".join(f" ({variant})" for variant in self.variant)

    @property
    def is_shipped(self) -> bool:
        """Whether any of its figures comes from our own list."""
        return any(not figure.place for figure in self._used.values())


def source_notes(rows: Sequence[PublishedRow]) -> list[str]:
    notes = [
        f"{', '.join(dict.fromkeys(row.fixed_label for row in alike))}: {source.removesuffix('.')}."
        for source, alike in grouped(rows, lambda row: row.source).items()
    ]
    return notes + ([TRANSCRIBED] if any(row.is_shipped for row in rows) else [])


def of_setting(figures: Sequence[Printed], setting: Setting) -> list[Printed]:
    """Those with the table's protocol, backbone, shots and source."""
    if setting.source and (setting.source.id != papers.DEFAULT_SOURCE or setting.protocol == "base2new"):
        return []
    return [
        figure
        for figure in figures
        if (figure.protocol, plain(figure.backbone)) == (setting.protocol, plain(setting.backbone))
        and figure.shots in (0, setting.shots)
    ]


def is_papers_test(board: Board, datasets: Collection[DataSet]) -> bool:
    """Whether runs were scored as papers do: with the whole official test split, its template and published weights."""
    parts = [data for data in (*datasets, board.setting.source) if data]
    return not (board.setting.scoring or board.local_weights) and all(
        data.benchmark and not data.tags for data in parts
    )


def figures_called(figures: Sequence[Printed], name: str) -> list[Printed]:
    """`name` is a method, or a method with its variant, as in `coop [DePT rerun]`."""

    def of_method(method: str) -> list[Printed]:
        return [figure for figure in figures if figure.method.lower() == (names.method_id(method) or method).lower()]

    if found := of_method(name):
        return found
    method, _, variant = (part.strip() for part in name.removesuffix("]").partition("["))
    if not (found := of_method(method)):
        raise unknown("published method", name, {figure.method for figure in figures})
    if chosen := [figure for figure in found if figure.variant.lower() == variant.lower()]:
        return chosen
    raise unknown(f"published variant of {method}", variant, {figure.variant for figure in found} - {""})


def published_row(board: Board, figures: Sequence[Printed], title: str = "") -> PublishedRow | None:
    """Of one method: the figures that later papers quote, or else the variant that fills the most cells."""
    if board.setting.split == "val":
        return None
    variants = grouped(of_setting(figures, board.setting), lambda figure: figure.variant)
    candidates = [variants[""]] if "" in variants else variants.values()
    rows = [PublishedRow([], title=title, figures=members, beside=board) for members in candidates]
    return max((row for row in rows if row.stats), key=lambda row: len(row.stats), default=None)


def gaps_of(row: PublishedRow, name: str, figures: Sequence[Printed]) -> list[str]:
    """For the user: the data sets that the row lacks, and where to get them. `figures` are of all its variants."""
    board = row.beside
    lacking = [data for data in board.datasets if not any((data, metric) in row.stats for metric in board.metrics)]
    if not lacking:
        return []
    ids = {data.id for data in lacking}
    variants = dict.fromkeys(figure.variant for figure in of_setting(figures, board.setting) if figure.dataset in ids)
    others = "".join(f", or take '{name} [{variant}]'" for variant in variants)
    return [f"{name} has no figures for {some([data.title for data in lacking], 11)}. Add a --published-csv{others}."]
