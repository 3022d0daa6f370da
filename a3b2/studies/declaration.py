"""What a study declares: one of configs/studies/, or a user's file of the same form."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from a3b2.config import CONFIGS, flatten, require
from a3b2.documents import beside, declare, read_document
from a3b2.errors import UserError, unknown

STUDIES = sorted(path.stem for path in (CONFIGS / "studies").glob("*.yaml"))
MAX_POINTS = 1000

Settings = dict[str, Any]  # by dotted key


@dataclass(frozen=True)
class Variant:
    settings: Settings
    method: str
    config_file: str | Path | None = None  # None: that of the study, if this is its method
    name: str | None = None  # for its row in the tables of the whole output


@dataclass(frozen=True, kw_only=True)
class Study:
    name: str
    method: str
    plugins: list[str | Path]
    config_file: str | Path | None
    panels: dict[str, dict[str, Variant]]  # by title, then by row label
    grid: dict[str, Settings]  # its points, by label
    choose_on: str
    split: str | None
    analysis: str | None


class _File(msgspec.Struct):
    method: str
    plugin: str | list[str] = []
    config_file: str | None = None
    panels: dict[str, dict[str, Settings | None]] = {}
    sweeps: dict[str, Settings] = {}
    grid: Settings = {}
    choose_on: Literal["hm", "base"] = "hm"
    split: Literal["test", "val"] | None = None
    analysis: Literal["uncertainty"] | None = None


def read_study(name: str) -> Study:
    """`name` is a shipped study's, or a path."""
    path = CONFIGS / "studies" / f"{name}.yaml" if name in STUDIES else Path(name).expanduser()
    if not path.is_file():
        require(not path.suffix, f"The study file {path} does not exist.")
        raise UserError(f"{unknown('study', name, STUDIES)} You can also give the path to a YAML file.")
    file = declare(read_document(path), _File, path)
    require(file.panels or file.sweeps or file.grid, f"{path} needs panels, sweeps or a grid.")

    def variant(row: Settings) -> Variant:
        settings = {key: value for key, value in row.items() if key not in ("method", "config_file")}
        return Variant(flatten(settings), str(row.get("method", file.method)), _recipe(path, row.get("config_file")))

    panels: dict[str, dict[str, Settings | None]] = dict(file.panels)
    for title, swept in file.sweeps.items():
        require(title not in panels, f"In {path}: a panel and a sweep are both called {title}.")
        panels[title] = dict(_one_at_a_time(_values(swept, path)))
    for title, rows in panels.items():
        require(rows, f"In {path}: {title} has no rows.")
    plugins = [file.plugin] if isinstance(file.plugin, str) else file.plugin
    return Study(
        name=path.stem,
        method=file.method,
        plugins=[beside(path, plugin) for plugin in plugins],
        config_file=_recipe(path, file.config_file),
        panels={title: {label: variant(row or {}) for label, row in rows.items()} for title, rows in panels.items()},
        grid=_every_combination(_values(file.grid, path), path) if file.grid else {},
        choose_on=file.choose_on,
        split=file.split,
        analysis=file.analysis,
    )


def _recipe(study: Path, given: object) -> str | Path | None:
    """A file beside the study, or else the name of one of the method's own."""
    if not given:
        return None
    return path if (path := beside(study, str(given))).exists() else str(given)


def _values(lists: Settings, path: Path) -> dict[str, list[Any]]:
    values = flatten(lists)
    for key, listed in values.items():
        require(listed and isinstance(listed, list), f"In {path}: {key} needs a list of values, such as [1, 2].")
    return values


def _short_names(keys: Settings) -> dict[str, str]:
    leaves = [key.rpartition(".")[2] for key in keys]
    return {key: leaf if leaves.count(leaf) == 1 else key for key, leaf in zip(keys, leaves, strict=True)}


def _one_at_a_time(values: dict[str, list[Any]]) -> dict[str, Settings]:
    prefixes = {key: f"{name}=" if len(values) > 1 else "" for key, name in _short_names(values).items()}
    return {f"{prefixes[key]}{value}": {key: value} for key, listed in values.items() for value in listed}


def _every_combination(values: dict[str, list[Any]], path: Path) -> dict[str, Settings]:
    count = math.prod(map(len, values.values()))
    require(count <= MAX_POINTS, f"The grid in {path} has {count:,} points. At most {MAX_POINTS:,} are allowed.")
    names = _short_names(values)
    points = (dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values()))
    return {", ".join(f"{names[key]}={value}" for key, value in point.items()): point for point in points}
