"""The methods at hand: the files in trainers/, and plug-ins."""

import ast
import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from a3b2 import trainers
from a3b2.config import require
from a3b2.engine import TRAINER_REGISTRY, TrainerX
from a3b2.errors import UserError, unknown
from a3b2.files import digest
from a3b2.registry import import_error
from a3b2.runs.code import code_digest, imported_names, is_shipped, source_files

TRAINERS = Path(trainers.__file__).resolve().parent


@dataclass(frozen=True)
class Method:
    id: str
    trainer: str  # the class's name
    file: Path
    code: str  # digest of its source; empty for a method as it was released
    label: str = ""  # of its plug-in
    foreign: bool = False  # written for Dassl: it is imported only in a process of its own
    checkout: Path | None = None

    def edited_since(self, code: str) -> bool:
        """`code` is a checkpoint's. An empty one says nothing of a method that was never released."""
        return code != self.code and (bool(code) or is_shipped(self.file))

    def load(self) -> type[TrainerX]:
        if self not in _loaded:  # a worker imports it later than the plan was made
            now = code_digest(source_files(self.file, self.checkout))
            require(now == self.code, f"{self.id} was edited after this sweep began. Give the command again.")
            if self.foreign:
                from a3b2.compat.loading import load_trainer

                _loaded[self] = load_trainer(self.file, self.trainer, self.checkout)
            else:
                _loaded[self] = TRAINER_REGISTRY.classes[_import(self.file), self.trainer]
        return _loaded[self]


_loaded: dict[Method, type[TrainerX]] = {}
_imported: dict[Path, bytes] = {}  # the files of trainers and of their helpers, as they were imported


@dataclass
class Catalog:
    methods: list[Method] = field(default_factory=list)
    broken: dict[str, UserError] = field(default_factory=dict)  # by file name: they disable nothing else

    def find(self, name: str) -> Method:
        exact = [method for method in self.methods if name == method.id]
        by_class = [method for method in self.methods if name.lower() == method.trainer.lower()]
        found = exact or by_class or [m for m in self.methods if name.lower() in (m.id.lower(), m.label.lower())]
        if len(found) > 1:
            raise UserError(f"'{name}' could mean {' or '.join(method.id for method in found)}. Give one of these.")
        if found:
            return found[0]
        if name.partition(":")[0] in self.broken:
            raise self.broken[name.partition(":")[0]]
        error = unknown("method", name, [spelling for m in self.methods for spelling in (m.trainer, m.id)])
        raise UserError("\n".join(map(str, [error, *self.broken.values()])))

    def select(self, names: Sequence[str]) -> list[Method]:
        chosen = (self.methods if name.lower() == "all" else [self.find(name)] for name in names)
        return list(dict.fromkeys(method for group in chosen for method in group))


def find_methods(plugins: Sequence[str | Path] = ()) -> Catalog:
    catalog = Catalog()
    sources: list[tuple[Path, str, Path | None]] = [(file, "", None) for file in sorted(TRAINERS.glob("[!_.]*.py"))]
    for plugin in dict.fromkeys(Path(plugin).expanduser().resolve() for plugin in plugins):
        if (plugin / "train.py").is_file() and (plugin / "trainers").is_dir():
            sources += [(file, plugin.name, plugin) for file in sorted(plugin.glob("trainers/[!_.]*.py"))]
        elif plugin.is_file() and plugin.suffix == ".py":
            sources.append((plugin, plugin.stem, None))
        else:
            raise UserError(f"The plug-in {plugin} is neither a .py file nor a folder with train.py and trainers/.")
    for file, label, checkout in sources:
        try:
            found = _methods_in(file, label, checkout)
        except UserError as error:
            catalog.broken[file.stem] = error
            continue
        if label and not checkout and not found:
            raise UserError(f"{file} has no trainer. Put @TRAINER_REGISTRY.register() above its class.")
        catalog.methods += found
    return catalog


def _methods_in(file: Path, label: str, checkout: Path | None) -> list[Method]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes(), file)))
    except SyntaxError:
        raise import_error(file) from None
    code = code_digest(source_files(file, checkout))
    if checkout or any(name.partition(".")[0] == "dassl" for name in imported_names(nodes)):
        label = label or file.stem
        return [
            Method(f"{label}:{node.name}", node.name, file, code, label, foreign=True, checkout=checkout)
            for node in nodes
            if isinstance(node, ast.ClassDef)
            and any("TRAINER_REGISTRY" in ast.unparse(decorator) for decorator in node.decorator_list)
        ]
    module = _import(file)
    names = [name for source, name in TRAINER_REGISTRY.classes if source == module]
    ids = [file.stem] if not label and len(names) == 1 else [f"{file.stem}:{name}" for name in names]
    methods = [Method(id, name, file, code, label) for id, name in zip(ids, names, strict=True)]
    _loaded.update((method, TRAINER_REGISTRY.classes[module, method.trainer]) for method in methods)
    return methods


def _import(file: Path) -> str:
    """Returns the module's name. After an edit, the file and its helpers are imported afresh."""
    plugin = file.parent != TRAINERS
    name = f"a3b2_plugin_{digest(str(file))[:12]}" if plugin else f"a3b2.trainers.{file.stem}"
    sources = {path: path.read_bytes() for path in source_files(file)}
    if any(_imported.get(path, source) != source for path, source in sources.items()):
        _forget_imported()
    _imported.update(sources)
    if name in sys.modules:
        return name
    try:
        if plugin:
            module = sys.modules[name] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
            module.__file__ = str(file)
            if str(file.parent) not in sys.path:
                sys.path.append(str(file.parent))  # for the helpers that lie beside it
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
        else:
            importlib.import_module(name)
    except Exception:
        sys.modules.pop(name, None)
        raise import_error(file) from None
    return name


def _forget_imported() -> None:
    """All of them, since any may hold something of the edited one."""
    paths = set(map(os.path.realpath, _imported))
    _imported.clear()
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.items()}
    stale = [name for name, file in files.items() if name != "__main__" and file and os.path.realpath(file) in paths]
    for name in stale:
        del sys.modules[name]
        parent, _, child = name.rpartition(".")
        getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)  # `from parent import child` looks there
    TRAINER_REGISTRY.classes = {key: cls for key, cls in TRAINER_REGISTRY.classes.items() if key[0] not in stale}
