"""A digest of a method's source, because an edit changes its results as a setting does."""

import ast
import functools
import re
from collections.abc import Sequence
from pathlib import Path

from a3b2 import trainers
from a3b2.config import CONFIGS, read_yaml
from a3b2.files import digest

RELEASED = read_yaml(CONFIGS / "released.yaml")


def source_files(file: Path, checkout: Path | None = None) -> list[Path]:
    """A trainer's file, and the files beside it or in trainers/ that it imports."""
    files = [file]
    if checkout:
        files += [checkout / "train.py", *sorted(checkout.glob("clip/*.py"))]
    for importer in files:  # which grow as they are read
        for name in _parsed(importer.read_bytes())[1]:
            for folder, module in _places(name, importer, checkout or file.parent):
                stem = folder.joinpath(*module.split("."))
                found = [stem.with_name(f"{stem.name}.py"), stem / "__init__.py"]
                above = [folder / package / "__init__.py" for package in stem.relative_to(folder).parents[:-1]]
                found += [path for path in above if path.is_file() and path.stat().st_size]
                files += [path for path in found if path.is_file() and path not in files]
    return files


def _places(name: str, importer: Path, root: Path) -> list[tuple[Path, str]]:
    """The folders that an import may start from, each with the module's name there."""
    module, ours = name.lstrip("."), Path(trainers.__path__[0]).resolve()
    if module != name:
        return [(importer.joinpath(*[".."] * (len(name) - len(module))).resolve(), module)]
    top, _, rest = name.partition(".")
    if top == "a3b2" or (top == "trainers" and root in (ours, ours.parent)):  # the second is CoOp's spelling
        package, _, module = (rest if top == "a3b2" else name).partition(".")
        return [(ours, module)] if package == "trainers" and module else []  # the engine does not count
    return [(importer.parent, name), (root, name)]


def is_shipped(file: Path) -> bool:
    return file.name in RELEASED and file.parent.samefile(trainers.__path__[0])


def code_digest(files: Sequence[Path]) -> str:
    """Comments do not count, nor files as they were released, so that an upgrade keeps their runs."""
    edited = [file for file in files if not (is_shipped(file) and RELEASED[file.name] == release_digest(file))]
    return digest([_parsed(file.read_bytes())[0] for file in edited])[:12] if edited else ""


def release_digest(file: Path) -> str:
    """Of the lines themselves: a syntax tree is written differently by each version of Python."""
    lines = re.sub(rb"#.*", b"", file.read_bytes()).splitlines()
    return digest([line.rstrip().hex() for line in lines if line.strip()])[:12]


def imported_names(nodes: Sequence[ast.AST]) -> list[str]:
    """Every dotted name that may be an imported module. A relative one keeps its leading dots."""
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            dots, package = "." * node.level, [node.module] if node.module else []
            names += [dots + name for name in package] + [dots + ".".join([*package, a.name]) for a in node.names]
    return names


@functools.lru_cache(maxsize=256)
def _parsed(source: bytes) -> tuple[str, list[str]]:
    """The source without its comments and layout, and its imports."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return source.hex(), []
    return ast.unparse(tree), imported_names(list(ast.walk(tree)))
