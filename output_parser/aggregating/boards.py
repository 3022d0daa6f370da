"""Sorts runs into boards: the methods that can be compared, with their means over seeds and data sets."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from a3b2 import papers
from a3b2.errors import unknown
from a3b2.output_parser import names
from a3b2.output_parser.aggregating import stats
from a3b2.output_parser.aggregating.stats import Stat
from a3b2.output_parser.names import AVERAGE
from a3b2.output_parser.reading.run import Run, join_tags, only_tags, without_tags

SETTING_TAGS = ("source", "split", "sample")  # these change the test, not the method
DIGEST_TAGS = {"training": "training", "split": "images"}  # by field of `Digests`

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


class Setting(NamedTuple):
    """What the rows of one table have in common."""

    protocol: str
    backbone: str
    source: str  # the data set that a transfer starts from
    scoring: str  # such as "split=val,sample=2000"; empty for the whole test split
    shots: int

    def describe(self, with_shots: bool = True) -> str:
        parts = [
            self.backbone,
            names.shots_title(self.shots) if with_shots else "",
            f"trained on {names.dataset_title(self.source)}" if self.source else "",
            self.scoring,
        ]
        return f"{papers.PROTOCOLS[self.protocol]} ({', '.join(part for part in parts if part)})"


@dataclass
class Row:
    method: str
    variant: str
    runs: list[Run]  # those without a score too
    source: str

    @property
    def key(self) -> tuple[str, str]:
        return self.method, self.variant

    @cached_property
    def seeds(self) -> set[int]:
        return {run.identity.seed for run in self.runs}

    @cached_property
    def label(self) -> str:
        name = next((run.name for run in self.runs if run.name), self.method)
        variant = without_tags(self.variant, *SETTING_TAGS)
        return f"{name} [{variant}]" if variant else name

    @cached_property
    def done(self) -> list[Run]:
        return sorted((run for run in self.runs if run.done), key=lambda run: run.identity.seed)

    @cached_property
    def zero_shot(self) -> bool:
        return any(run.zero_shot for run in self.done)

    @cached_property
    def cells(self) -> dict[tuple[str, str], list[Run]]:
        """The finished runs by data set and metric."""
        return grouped(self.done, cell_of)

    @cached_property
    def stats(self) -> dict[tuple[str, str], Stat]:
        """By data set and metric, with HM and the averages."""
        found = {
            cell: stats.over_seeds({run.identity.seed: run.accuracy for run in runs}, cell[0])
            for cell, runs in self.cells.items()
        }
        paired = [dataset for dataset, metric in found if metric == "base" and (dataset, "novel") in found]
        averaged = grouped([cell for cell in found if cell[0] != self.source], lambda cell: cell[1])
        for metric, cells in averaged.items():
            found[AVERAGE, metric] = stats.average([found[cell] for cell in cells])
        for dataset in paired:
            found[dataset, "hm"] = stats.harmonic(found[dataset, "base"], found[dataset, "novel"])
        if paired:
            halves = [stats.average([found[dataset, half] for dataset in paired]) for half in ("base", "novel")]
            found[AVERAGE, "hm"] = stats.harmonic(*halves)
        return found

    def whole_stat(self, dataset: str, metric: str, averaged: frozenset[str]) -> Stat | None:
        """None also for an average that lacks some of the data sets."""
        stat = self.stats.get((dataset, metric))
        return stat if stat and (dataset != AVERAGE or stat.datasets == averaged) else None

    @cached_property
    def _unofficial(self) -> dict[str, str]:
        return {
            run.identity.dataset: only_tags(run.identity.variant, "splitfile") or "splitfile=unofficial"
            for run in self.done
            if not run.official_split
        }

    def unofficial_splits(self, stat: Stat) -> str:
        """Tags for the split files behind a figure that are not the official ones."""
        return join_tags(*sorted({tag for dataset, tag in self._unofficial.items() if dataset in stat.datasets}))


@dataclass
class Board:
    setting: Setting
    rows: list[Row]

    @cached_property
    def datasets(self) -> list[str]:
        found = names.in_paper_order(run.identity.dataset for row in self.rows for run in row.runs)
        return sorted(found, key=lambda dataset: dataset != self.setting.source)

    @cached_property
    def averaged(self) -> frozenset[str]:
        """The data sets of a whole average."""
        return frozenset(dataset for row in self.rows for dataset, _ in row.cells) - {self.setting.source}

    @property
    def metrics(self) -> tuple[str, ...]:
        """The last one sums the others up."""
        return ("base", "novel", "hm") if self.setting.protocol == "base2new" else ("accuracy",)

    @cached_property
    def _trained_seeds(self) -> set[int]:
        return {seed for row in self.rows if not row.zero_shot for seed in row.seeds}

    def expected_seeds(self, row: Row) -> set[int]:
        """Zero-shot CLIP scores the same on every seed, so it needs no more than it has."""
        return row.seeds if row.zero_shot else self._trained_seeds


def cell_of(run: Run) -> tuple[str, str]:
    return run.identity.dataset, names.METRIC_OF_CLASSES[run.identity.classes]


def make_boards(runs: Iterable[Run], protocol: str | None = None) -> list[Board]:
    if protocol is not None and protocol not in papers.PROTOCOLS:
        raise unknown("protocol", protocol, papers.PROTOCOLS)
    boards = []
    for setting, members in grouped(runs, _setting_of).items():
        if setting.protocol != "transfer":
            boards.append(Board(setting, _rows(members, "")))
            continue
        sources = [run for run in members if not run.is_evaluation]
        targets = grouped((run for run in members if run.is_evaluation), _transfer_protocol)
        if not targets:
            targets["domaingen" if protocol == "domaingen" else "xdataset"] = []
        for name, evaluations in targets.items():
            boards.append(Board(setting._replace(protocol=name), _rows(sources + evaluations, setting.source)))
    order = list(papers.PROTOCOLS)
    boards.sort(key=lambda board: (order.index(board.setting.protocol), board.setting))
    return [board for board in boards if protocol in (None, board.setting.protocol)]


def against_shots(boards: Iterable[Board]) -> list[list[Board]]:
    """Series of boards that differ only in their shots, fewest first."""
    series = grouped(
        (board for board in boards if board.averaged), lambda board: board.setting._replace(shots=0)
    ).values()
    return [
        sorted(members, key=lambda board: (board.setting.shots < 0, board.setting.shots))
        for members in series
        if len(members) > 1
    ]


def _setting_of(run: Run) -> Setting:
    of = run.identity
    source = of.trained_on if of.protocol == "transfer" else ""
    return Setting(of.protocol, of.backbone, source, only_tags(of.variant, "split", "sample"), of.shots)


def _transfer_protocol(run: Run) -> str:
    return "domaingen" if run.identity.dataset in papers.IMAGENET_VARIANTS else "xdataset"


def _rows(runs: list[Run], source: str) -> list[Row]:
    rows = []
    alike = grouped(runs, lambda run: (run.identity.method, without_tags(run.identity.variant, "splitfile")))
    for (method, variant), members in alike.items():
        for tags, part in sorted(_keep_apart(members).items()):
            rows.append(Row(method, join_tags(variant, tags), part, source))
    return sorted(rows, key=lambda row: (names.method_position(row.method), row.method, row.variant))


def _keep_apart(runs: list[Run]) -> dict[str, list[Run]]:
    """Divides runs of one name that must not be merged, under tags that say how they differ."""
    done = [run for run in runs if run.done]
    many_recipes = len({run.identity.recipe for run in runs}) > 1
    many_weights = len({run.digests.weights for run in done}) > 1

    def named(run: Run) -> str:
        return f"recipe={run.identity.recipe}" if many_recipes else ""

    def weights(run: Run) -> str:
        return f"weights={run.digests.weights[:6]}" if many_weights and run.done else ""

    def split_file(run: Run) -> str:
        return only_tags(run.identity.variant, "splitfile")

    # Split files and training settings differ between data sets by design, but must not within a cell.
    split_files = {(run.identity.dataset, split_file(run)) for run in runs}
    files_per_dataset = Counter(dataset for dataset, _ in split_files)

    def declared(run: Run) -> str:
        many_files = files_per_dataset[run.identity.dataset] > 1
        return join_tags(named(run), weights(run), split_file(run) if many_files else "")

    mixed = defaultdict(set)
    for (tags, (dataset, _)), cell in grouped(done, lambda run: (declared(run), cell_of(run))).items():
        for kind in DIGEST_TAGS:
            if len({getattr(run.digests, kind) for run in cell}) > 1:
                mixed[tags, dataset].add(kind)

    def all_tags(run: Run) -> str:
        tags = declared(run)
        kinds = sorted(mixed[tags, run.identity.dataset]) if run.done else []
        return join_tags(tags, *(f"{DIGEST_TAGS[kind]}={getattr(run.digests, kind)[:6]}" for kind in kinds))

    return grouped(runs, all_tags)
