"""From the names that a user types to rows and data sets. Every name that `a3b2 run` takes is known here too."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from a3b2 import papers
from a3b2.errors import unknown
from a3b2.identity import own_id
from a3b2.output_parser import names
from a3b2.output_parser.aggregating.naming import DataSet, NamedRun
from a3b2.output_parser.aggregating.rows import Row, RowKey
from a3b2.output_parser.names import plain

EVERYTHING = "all"
GROUPS = (EVERYTHING, "paper")  # names for many methods
PUBLISHED = "published:"  # before a method's name


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """A row's name may hold commas and equals signs, as `MMA [LR=0.01,RANK=8]` does."""
    parts, depth = [""], 0
    for character in text:
        depth = max(0, depth + (character in "[(") - (character in "])"))
        if character == separator and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


def listed(given: str | Sequence[str]) -> list[str]:
    items = split_outside_brackets(given, ",") if isinstance(given, str) else given
    return [item.strip() for item in items if item.strip()]


def is_run_of(run: NamedRun, name: str) -> bool:
    """By the method's id or its trainer's name, and for a plug-in also by its file or folder."""
    method, wanted = run.identity.row.method.lower(), name.lower()
    return method == names.method_id(name) or wanted in (method, run.trainer.lower(), *method.split(":"))


def find_rows(rows: Sequence[Row], name: str) -> list[Row]:
    """All rows of a method. A `--name`, a new name or a row's label gives only those rows."""
    wanted = name.lower()
    published = wanted.removeprefix(PUBLISHED)
    tests: tuple[Callable[[Row], object], ...] = (
        lambda row: row.title == name,
        lambda row: row.runs and row.method == name,
        lambda row: wanted in (row.title.lower(), row.name.lower()),
        lambda row: row.runs and row.method.lower() in (wanted, names.method_id(name)),
        lambda row: any(is_run_of(run, name) for run in row.runs),
        lambda row: wanted in (row.label.lower(), *(run.display_name.lower() for run in row.runs)),
        lambda row: not row.runs and row.method.lower() == (names.method_id(published) or published),
        lambda row: wanted == EVERYTHING or (wanted in GROUPS and row.method in papers.METHODS),
    )
    return next(filter(None, ([row for row in rows if test(row)] for test in tests)), [])


def rows_called(rows: Sequence[Row], name: str) -> list[Row]:
    if found := find_rows(rows, name):
        return found
    raise unknown("method", name, {row.title or row.name or row.method for row in rows})


def keys_called(rows: Sequence[Row], given: str) -> set[RowKey]:
    """Of one name, or of a list of them."""
    found = find_rows(rows, given) or [row for name in listed(given) for row in rows_called(rows, name)]
    return {row.key for row in found}


def datasets_called(runs: Collection[NamedRun], name: str) -> list[DataSet]:
    """By a column's title, or all columns of a data set by its id, its class or the path to one's own images."""
    classes = {run.data: run.dataset_class for run in runs}
    path = Path(name).expanduser().resolve()
    own = {plain(own_id(part)) for part in (path.name, path.stem)}
    found = (
        [data for data in classes if data.tags and name.lower() in (data.title.lower(), data.name.lower())]
        or [data for data in classes if names.dataset_id(name) in (data.id, classes[data].lower())]
        or [data for data in classes if plain(data.id) in own or name.lower() == EVERYTHING]
    )
    if not found:
        raise unknown("data set of these runs", name, {data.id for data in classes})
    return sorted(found)
