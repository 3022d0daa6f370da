"""The rows of a table: which runs are merged, their figures, and what each row is called."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from a3b2.identity import SHORT
from a3b2.output_parser import names
from a3b2.output_parser.aggregating import stats
from a3b2.output_parser.aggregating.naming import AVERAGE, DataSet, NamedRun, Tags, with_tags
from a3b2.output_parser.aggregating.stats import Place, Stat
from a3b2.output_parser.names import grouped

RowKey = tuple[str, Tags]


@dataclass
class Row:
    runs: list[NamedRun]  # those without a score too
    apart: Tags = ()  # what keeps it from other runs that have its name
    label: str = ""  # in its board: see `labels_of`
    title: str = ""  # a new name, from `--methods a3b2=Ours`
    place: int = 0  # in `--methods`

    @property
    def method(self) -> str:
        return self.runs[0].identity.row.method

    @property
    def name(self) -> str:
        """From `--name`."""
        return self.runs[0].labels.name

    @property
    def fixed_label(self) -> str:
        """Empty if its label depends on the other rows."""
        return ""

    @property
    def tags(self) -> Tags:
        return (*([f"name={self.name}"] if self.name else self.runs[0].row_tags), *self.apart)

    @property
    def key(self) -> RowKey:
        """The same at every number of shots."""
        return self.method, self.tags

    @cached_property
    def seeds(self) -> set[int]:
        return {run.identity.seed for run in self.runs}

    @cached_property
    def done(self) -> list[NamedRun]:
        return sorted((run for run in self.runs if run.done), key=lambda run: run.identity.seed)

    @cached_property
    def zero_shot(self) -> bool:
        return any(run.zero_shot for run in self.done)

    @cached_property
    def cells(self) -> dict[Place, list[NamedRun]]:
        return grouped(self.done, cell_of)

    @cached_property
    def stats(self) -> dict[Place, Stat]:
        """With HM and the averages."""
        found = {
            cell: stats.over_seeds({run.identity.seed: run.accuracy for run in runs}, cell[0])
            for cell, runs in self.cells.items()
        }
        return stats.completed(found, {run.data for run in self.done if run.is_source})

    def differs(self, stat: Stat) -> bool:
        """Whether this figure comes from another test than the rest of its column. Only a published one can."""
        return False

    def whole_stat(self, data: DataSet, metric: str, averaged: frozenset[DataSet]) -> Stat | None:
        """None also for an average over other data sets than these."""
        stat = self.stats.get((data, metric))
        return stat if stat and (data != AVERAGE or stat.datasets == averaged) else None


def cell_of(run: NamedRun) -> Place:
    return run.data, names.METRIC_OF_CLASSES[run.identity.classes]


def make_rows(runs: Sequence[NamedRun]) -> list[Row]:
    """Of one board. Runs are merged if they have the same `Identity.row`, or the same method and `--name`."""
    alike = grouped(runs, lambda run: (run.identity.row.method, run.labels.name or run.identity.row))
    rows = [Row(part, apart) for members in alike.values() for apart, part in _keep_apart(members).items()]
    rows.sort(key=_order)
    labels = labels_of(rows)
    for row in rows:
        row.label = labels[row.key]
    return rows


def _order(row: Row) -> tuple[object, ...]:
    run = row.runs[0]
    within = (0, ()) if row.name else (0 if run.version.release else run.version.number, run.tags)
    return names.method_position(row.method), row.method, row.name, within, row.tags


def _keep_apart(runs: list[NamedRun]) -> dict[Tags, list[NamedRun]]:
    """Divides runs of one name that must not be merged, under tags that say how they differ."""
    many_weights = len({run.digests.weights for run in runs if run.done}) > 1
    tags: dict[int, Tags] = {
        id(run): (f"weights={run.digests.weights[:SHORT]}",) if many_weights and run.done else () for run in runs
    }
    # Settings may differ between data sets, by design or under one `--name`, but never between the seeds of a cell.
    kinds: list[Callable[[NamedRun], Sequence[str]]] = [
        lambda run: run.identity.row.setting_tags,
        lambda run: [f"training={run.digests.training[:SHORT]}"],
    ]
    for tags_of in kinds if runs[0].labels.name else kinds[1:]:
        for members in grouped((run for run in runs if run.done), lambda run: (tags[id(run)], run.data)).values():
            own = [tuple(tags_of(run)) for run in members]
            classes = [run.identity.classes for run in members]
            if len(set(zip(classes, own, strict=True))) > len(set(classes)):
                shared = set(own[0]).intersection(*own)
                for run, its_tags in zip(members, own, strict=True):
                    tags[id(run)] += tuple(tag for tag in its_tags if tag not in shared)
    return grouped(runs, lambda run: tags[id(run)])


def labels_of(rows: Sequence[Row]) -> dict[RowKey, str]:
    """What the rows of one table are called. A method's versions are numbered only where it has several."""
    labels = {row.key: row.fixed_label for row in rows}
    for method, alike in grouped((row for row in rows if not row.fixed_label), lambda row: row.method).items():
        title = next((run.display_name for row in alike for run in row.runs if run.display_name), method)
        unnamed = [row for row in alike if not row.name]
        plain = _plain_versions(unnamed)
        for row in alike:
            run = row.runs[0]
            if row.title and all(other.key == row.key for other in alike if other.title == row.title):
                labels[row.key] = row.title
                continue
            if row.name:
                edited = any(run.version.edited for run in row.done or row.runs)
                labels[row.key] = with_tags((row.title or row.name) + (" (edited)" if edited else ""), row.apart)
                continue
            remarks = ["edited"] if run.version.edited else []
            name = row.title or max(row.done or row.runs, key=lambda run: run.started).display_name or title
            if run.version.number not in plain:
                name += f" v{run.version.number}"
                remarks.append(str(run.version.first_run))
            labels[row.key] = with_tags(f"{name} ({', '.join(remarks)})" if remarks else name, run.tags + row.apart)
    return _told_apart(labels)


def _plain_versions(rows: Sequence[Row]) -> set[int]:
    """The versions that need no number: the latest that was shipped, and the only one with a result."""
    versions = {row.runs[0].version for row in rows}
    latest = max((version.release for version in versions), default=0)
    numbers = {row.runs[0].version.number for row in rows if row.done} or {version.number for version in versions}
    return {version.number for version in versions if version.release == latest > 0} | (
        numbers if len(numbers) == 1 else set()
    )


def _told_apart(labels: dict[RowKey, str]) -> dict[RowKey, str]:
    """Users choose display names and `--name`, so two rows can still look alike."""
    for mark in (lambda key: key[:1], lambda key: key[1]):
        marks = Counter(label for label, _ in {(label, mark(key)) for key, label in labels.items()})
        labels = {key: with_tags(label, mark(key)) if marks[label] > 1 else label for key, label in labels.items()}
    return labels
