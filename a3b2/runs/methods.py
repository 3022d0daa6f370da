"""The methods at hand: the files in trainers/, and plug-ins."""

import ast
import functools
import importlib
import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from a3b2 import trainers
from a3b2.engine import TRAINER_REGISTRY, TrainerX
from a3b2.errors import UserError, unknown
from a3b2.files import digest
from a3b2.registry import import_error

TRAINERS = Path(trainers.__file__).resolve().parent


@dataclass(frozen=True)
class Method:
    id: str
    trainer: str  # the class's name
    file: Path
    label: str = ""  # of its plug-in
    foreign: bool = False  # written for Dassl: it is imported only in a process of its own
    checkout: Path | None = None

    def load(self) -> type[TrainerX]:
        if self.foreign:
            from a3b2.compat.loading import load_trainer

            return load_trainer(self.file, self.trainer, self.checkout)
        return TRAINER_REGISTRY.classes[_import(self.file), self.trainer]

    def code_digest(self) -> str:
        """Of a plug-in's code, whose edits change results as settings do. Comments do not count."""
        files = [self.file]
        if self.checkout:
            files += [self.checkout / "train.py", *sorted(self.checkout.glob("clip/*.py"))]
        for file in files:  # grows by the files nearby that each one imports
            for module in _code(file.read_bytes())[1]:
                for folder in (file.parent, self.checkout or self.file.parent):
                    stem = folder.joinpath(*module.split("."))
                    found = [stem.with_name(f"{stem.name}.py"), stem / "__init__.py"]
                    files += [path for path in found if path.is_file() and path not in files]
        return digest([_code(file.read_bytes())[0] for file in files])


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
    if checkout or any(name.partition(".")[0] == "dassl" for name in _imports(nodes)):
        label = label or file.stem
        return [
            Method(f"{label}:{node.name}", node.name, file, label, foreign=True, checkout=checkout)
            for node in nodes
            if isinstance(node, ast.ClassDef)
            and any("TRAINER_REGISTRY" in ast.unparse(decorator) for decorator in node.decorator_list)
        ]
    module = _import(file)
    names = [name for source, name in TRAINER_REGISTRY.classes if source == module]
    if not label and len(names) == 1:
        return [Method(file.stem, names[0], file)]
    return [Method(f"{file.stem}:{name}", name, file, label) for name in names]


def _imports(nodes: Sequence[ast.AST]) -> list[str]:
    """Every dotted name that may be an imported module."""
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            names += [node.module or "", *(f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names)]
    return list(filter(None, names))


@functools.lru_cache(maxsize=256)
def _code(source: bytes) -> tuple[str, list[str]]:
    """The source without its comments and layout, and its imports."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return source.hex(), []
    return ast.unparse(tree), _imports(list(ast.walk(tree)))


def _import(file: Path) -> str:
    """Returns the module's name. A plug-in that was edited is imported afresh."""
    plugin = file.parent != TRAINERS
    name = (
        f"a3b2_plugin_{digest([str(file), file.read_bytes().hex()])[:12]}" if plugin else f"a3b2.trainers.{file.stem}"
    )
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
