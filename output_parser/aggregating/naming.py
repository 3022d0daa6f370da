"""What tells a run's data set and version from the others in an output, so that a name says no more than it must.

A tag is always the one that `a3b2.identity` gives, and that the run's folder has.
"""

import datetime
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from msgspec.structs import asdict, replace

from a3b2 import papers
from a3b2.identity import SHORT, Column, Row
from a3b2.output_parser.names import grouped
from a3b2.output_parser.reading.run import Run

Tags = tuple[str, ...]


class DataSet(NamedTuple):
    """A column of the tables. They sort in the order that they are shown."""

    position: int
    id: str
    number: int = 0  # among those with its id: the one without tags first, then by first run
    tags: Tags = ()
    benchmark: bool = True
    shares_id: bool = False  # whether the output has results on another data set with this id

    @property
    def name(self) -> str:
        """In CSV files and data frames."""
        return with_tags(self.id, self.tags if self.shares_id else ())

    @property
    def title(self) -> str:
        return with_tags(papers.DATASETS.get(self.id, self.id) if self.id else "Average", self.tags)


AVERAGE = DataSet(-1, "")


class Version(NamedTuple):
    """Of a method's code and recipe."""

    number: int  # by first run; those without any result come last
    first_run: datetime.date
    edited: bool  # a shipped method that its user has changed
    release: int  # of a shipped method that is unchanged: higher for a later one. 0 for all other versions


class NamedRun(Run, frozen=True, kw_only=True):
    data: DataSet
    source: DataSet | None  # None unless it is part of a transfer
    version: Version
    tags: Tags  # of its row, but for the version
    row_tags: Tags  # with the version, where the output has several or it was edited

    @property
    def is_source(self) -> bool:
        return self.identity.protocol == "transfer" and not self.on_target


def with_tags(name: str, tags: Sequence[str]) -> str:
    return f"{name} [{','.join(tags)}]" if tags else name


def average_title(datasets: Collection[DataSet]) -> str:
    return next(iter(datasets)).title if len(datasets) == 1 else f"Average of {len(datasets)} data sets"


def one_of_each(datasets: Iterable[DataSet]) -> frozenset[DataSet]:
    """What an average is over: of a benchmark with several splits or templates, only the first."""
    return frozenset({data.id if data.benchmark else data: data for data in sorted(datasets, reverse=True)}.values())


class _Kinds:
    """The kinds of something, such as a method's versions, in groups whose members could be confused."""

    def __init__(self, members: Iterable[tuple[Hashable, Hashable, Run]]) -> None:
        self._first: dict[Hashable, dict[Hashable, datetime.datetime]] = defaultdict(dict)
        self._finished: dict[Hashable, set[Hashable]] = defaultdict(set)
        self._shown: dict[Hashable, set[Hashable]] = defaultdict(set)
        for group, kind, run in members:
            first = self._first[group]
            first[kind] = min(first.get(kind, run.started), run.started)
            if run.done:
                self._finished[group].add(kind)
                if not run.labels.hidden:
                    self._shown[group].add(kind)

    def needs_tag(self, group: Hashable, kind: Hashable) -> bool:
        """A kind that is hidden, or has no result, does not cost another its plain name."""
        return len(self._shown[group] if kind in self._shown[group] else self._first[group]) > 1

    def has_several(self, group: Hashable, kind: Hashable) -> bool:
        """As `needs_tag`, but hiding a run changes nothing."""
        return len(self._finished[group] if kind in self._finished[group] else self._first[group]) > 1

    def first_run(self, group: Hashable, kind: Hashable) -> datetime.datetime:
        return self._first[group][kind]

    def in_order(self, group: Hashable) -> list[Hashable]:
        first = self._first[group]
        return sorted(first, key=lambda kind: (kind not in self._finished[group], first[kind], repr(kind)))


def name_runs(runs: Sequence[Run]) -> list[NamedRun]:
    columns, rows = _Columns(runs), _Rows(_earliest(runs, lambda run: (run.identity.protocol, run.identity.row)))
    named = []
    for run in runs:
        of = run.identity
        version, tags, row_tags = rows.describe(of.protocol, of.row)
        data, source = columns.scored_by(run), columns.source_of(run)
        named.append(NamedRun(**asdict(run), data=data, source=source, version=version, tags=tags, row_tags=row_tags))
    return named


def _earliest(runs: Sequence[Run], key: Callable[[Run], Hashable]) -> list[Run]:
    """The few runs that decide a name, out of thousands."""
    alike = grouped(runs, lambda run: (key(run), run.done, run.labels.hidden))
    return [min(members, key=lambda run: run.started) for members in alike.values()]


class _Columns:
    def __init__(self, runs: Sequence[Run]) -> None:
        trainings = (run for run in runs if run.digests.checkpoint and not run.is_evaluation)
        self._trained_on = {run.digests.checkpoint: run.digests.split for run in trainings}
        runs = _earliest(runs, lambda run: (run.identity.source, run.identity.column, run.digests.split))
        members = [(run.identity.column, run) for run in runs]
        members += [(run.identity.source, run) for run in runs if run.on_target and run.identity.source.tags]
        self._columns = _Kinds((column.dataset, column, run) for column, run in members)
        # ImageNet's splits have no pinned digest, so two that count as official can differ in their class names.
        self._lists = _Kinds((run.identity.column, run.digests.split, run) for run in runs if run.digests.split)
        self._describe = cache(self._data_set)

    def scored_by(self, run: Run) -> DataSet:
        return self._describe(run.identity.column, run.digests.split)

    def source_of(self, run: Run) -> DataSet | None:
        of = run.identity
        if of.protocol != "transfer" and of.source == of.column:
            return None
        lists = run.digests.split if of.source == of.column else self._trained_on.get(run.digests.checkpoint, "")
        return self._describe(of.source, lists)

    def _data_set(self, column: Column, lists: str) -> DataSet:
        all_lists, all_columns = self._lists.in_order(column), self._columns.in_order(column.dataset)
        if lists not in all_lists:  # it has no record that says
            lists = str(next(iter(all_lists), ""))
        shares_id = self._columns.needs_tag(column.dataset, column)
        tags = column.tags if column.benchmark or shares_id else []
        if self._lists.needs_tag(column, lists):
            tags, shares_id = [*tags, f"images={lists[:SHORT]}"], True
        number = 1 + all_columns.index(column) if tags and column in all_columns else 0
        return DataSet(
            papers.position(column.dataset),
            column.dataset,
            number,
            tuple(tags),
            column.benchmark,
            shares_id and bool(tags),
        )


class _Rows:
    def __init__(self, runs: Sequence[Run]) -> None:
        rows = [(run.identity.protocol, run.identity.row, run) for run in runs]
        self._recipes = _Kinds((_recipe_file(protocol, row), row.recipe_digest, run) for protocol, row, run in rows)
        self._own_recipes = _Kinds(((p, row.method), row.recipe, run) for p, row, run in rows if not row.other_recipe)
        self._weights = _Kinds((row.backbone, row.weights, run) for _, row, run in rows)
        self._version_of = cache(self._version)
        self._versions = _Kinds((row.method, self._version_of(protocol, row), run) for protocol, row, run in rows)
        self._rivals = _Kinds(((p, row.method), self._version_of(p, row), run) for p, row, run in rows)
        self.describe = cache(self._describe)

    def _version(self, protocol: str, row: Row) -> tuple[str, str]:
        """Two recipe files are two experiments with one version. Only an edit of a file makes a new one."""
        shipped_recipe = row.shipped and not row.other_recipe
        counts = shipped_recipe or self._recipes.has_several(_recipe_file(protocol, row), row.recipe_digest)
        return row.code, row.recipe_digest if counts else ""

    def _describe(self, protocol: str, row: Row) -> tuple[Version, Tags, Tags]:
        _, recipe_digest = kind = self._version_of(protocol, row)
        as_shipped = row.shipped and all(re.fullmatch(r"(v\d+)?", part) for part in kind)
        version = Version(
            number=1 + self._versions.in_order(row.method).index(kind),
            first_run=self._versions.first_run(row.method, kind).date(),
            edited=row.edited,
            release=sum(int(part[1:] or 1) for part in kind) if as_shipped else 0,
        )
        recipe = [f"recipe={row.recipe}"] if row.other_recipe else []
        if not row.other_recipe and self._own_recipes.needs_tag((protocol, row.method), row.recipe):
            recipe = [f"own-recipe={row.recipe}"]  # such as before and after a method got one for this protocol
        weights = row.weights if self._weights.needs_tag(row.backbone, row.weights) else ""
        unversioned = replace(row, code="", recipe_digest="", weights=weights)
        versioned = unversioned
        if row.edited or self._rivals.needs_tag((protocol, row.method), kind):
            versioned = replace(row, recipe_digest=recipe_digest, weights=weights)
        tags, row_tags = ((*recipe, *shown.version_tags, *row.setting_tags) for shown in (unversioned, versioned))
        return version, tags, row_tags


def _recipe_file(protocol: str, row: Row) -> Hashable:
    return protocol, row.method, row.recipe, row.other_recipe
