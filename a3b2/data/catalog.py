"""From what a user types to a data set."""

import importlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from a3b2 import papers
from a3b2.data.base import DATASET_REGISTRY
from a3b2.data.benchmark import Benchmark
from a3b2.errors import UserError, unknown
from a3b2.identity import own_id
from a3b2.registry import import_error, modules_of
from a3b2.task import PHOTO

PACKAGE = "a3b2.datasets"


@dataclass(frozen=True)
class DatasetInfo:
    id: str  # in folder names and tables
    name: str  # upstream's spelling, which indexes the template tables of trainers
    spec: str  # the DATASET.NAME that finds it again
    template: str = PHOTO
    benchmark: str | None = None
    variant_of: str | None = None

    @property
    def in_paper(self) -> bool:
        return self.benchmark in papers.DATASETS

    @property
    def default_source(self) -> bool:
        return self.benchmark == papers.DEFAULT_SOURCE

    @property
    def test_only(self) -> bool:
        return self.variant_of is not None

    @property
    def own(self) -> bool:
        return Path(self.spec).is_absolute()


@cache
def _import_declarations() -> dict[str, UserError]:
    """The failures by file name: a broken file disables only its own data set."""
    failures = {}
    for module in modules_of(PACKAGE):
        try:
            importlib.import_module(module)
        except Exception:
            failures[module.rpartition(".")[2]] = import_error(module)
    return failures


def _describe(cls: type) -> DatasetInfo:
    name = cls.__name__
    if not issubclass(cls, Benchmark):
        return DatasetInfo(name.lower(), name, name, getattr(cls, "template", PHOTO))
    return DatasetInfo(cls.id, name, name, cls.template, cls.id, cls.variant_of)


def _registered() -> dict[DatasetInfo, type]:
    """In table order. Ours come first, so a checkout's class of the same name is left out."""
    _import_declarations()

    def order(cls: type) -> tuple[bool, int]:
        return not cls.__module__.startswith(f"{PACKAGE}."), papers.position(getattr(cls, "id", ""))

    found = {}
    taken: set[str] = set()
    newest_first = reversed(DATASET_REGISTRY.classes.values())
    for cls in sorted(newest_first, key=order):
        info = _describe(cls)
        if taken.isdisjoint(_spellings(info)):
            found[info] = cls
            taken |= _spellings(info)
    return found


def _spellings(info: DatasetInfo) -> set[str]:
    return {info.id.lower(), info.name.lower()}


def all_datasets() -> list[DatasetInfo]:
    return list(_registered())


def class_of(info: DatasetInfo) -> type | None:
    """The registered class; None for a user's own images."""
    return _registered().get(info)


def find_dataset(name_or_path: str | Path) -> DatasetInfo:
    """By id or upstream name in any letter case, or else by path. `./dtd` is a path."""
    name = str(name_or_path)
    known = all_datasets()
    if isinstance(name_or_path, str):
        for info in known:
            if name.lower() in _spellings(info):
                return info
        if name.lower() in _import_declarations():
            raise _import_declarations()[name.lower()]
    path = Path(name).expanduser()
    if name and path.exists():
        return _describe_own(path)
    if path.name != name or path.suffix:
        raise UserError(f"There is no folder or image list at {path.absolute()}.")
    mistyped = unknown("data set", name, [info.id for info in known])
    raise UserError(f"{mistyped} You can also give the path to your own images.")


def _describe_own(path: Path) -> DatasetInfo:
    # A linked list keeps its place, since its image paths start from there.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    name = own_id(path.name if path.is_dir() else path.stem)
    return DatasetInfo(name, name, str(path))
