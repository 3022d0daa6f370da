"""Dassl's registry of classes by name, filled by importing every file of a package."""

import importlib
import pkgutil
import traceback
from collections.abc import Callable
from typing import Generic, TypeVar

from a3b2.errors import UserError, unknown

Item = TypeVar("Item")


class Registry(Generic[Item]):
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.classes: dict[tuple[str, str], type[Item]] = {}  # by module and name: plug-ins may reuse a name

    def register(self) -> Callable[[type[Item]], type[Item]]:
        def add(cls: type[Item]) -> type[Item]:
            self.classes[cls.__module__, cls.__name__] = cls
            return cls

        return add

    def registered_names(self) -> list[str]:
        return [name for _, name in self.classes]

    def get(self, name: str) -> type[Item]:
        """The class that was registered last under this name."""
        by_name = {cls.__name__: cls for cls in self.classes.values()}
        if name not in by_name:
            raise unknown(self.kind, name, by_name)
        return by_name[name]


def modules_of(package: str) -> list[str]:
    path = importlib.import_module(package).__path__
    return [f"{package}.{found.name}" for found in pkgutil.iter_modules(path) if found.name[0] != "_"]


def import_error(source: object) -> UserError:
    """Call while handling the failed import of someone's file: they need its traceback, as it is."""
    return UserError(f"{source} could not be imported:\n{traceback.format_exc().rstrip()}")
