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
_PACKAGE = f"{trainers.__name__}."


def source_files(file: Path, checkout: Path | None = None) -> list[Path]:
    """A trainer's file, and the files beside it or in trainers/ that it imports."""
    files = [file]
    if checkout:
        files += [checkout / "train.py", *sorted(checkout.glob("clip/*.py"))]
    for importer in files:  # which grow as they are read
        for module in _parsed(importer.read_bytes())[1]:
            folders = [importer.parent, checkout or file.parent]
            if module.partition(".")[0] == "a3b2":  # the engine does not count, even if it lies beside a plug-in
                folders = list(map(Path, trainers.__path__)) if module.startswith(_PACKAGE) else []
            for folder in folders:
                stem = folder.joinpath(*module.removeprefix(_PACKAGE).split("."))
                found = [stem.with_name(f"{stem.name}.py"), stem / "__init__.py"]
                files += [path for path in found if path.is_file() and path not in files]
    return files


def code_digest(files: Sequence[Path]) -> str:
    """Comments do not count, nor files as they were released, so that an upgrade keeps their runs."""
    edited = [file for file in files if RELEASED.get(file.name) != release_digest(file)]
    return digest([_parsed(file.read_bytes())[0] for file in edited])[:12] if edited else ""


def release_digest(file: Path) -> str:
    """Of the lines themselves: a syntax tree is written differently by each version of Python."""
    lines = re.sub(rb"#.*", b"", file.read_bytes()).splitlines()
    return digest([line.rstrip().hex() for line in lines if line.strip()])[:12]


def imported_names(nodes: Sequence[ast.AST]) -> list[str]:
    """Every dotted name that may be an imported module."""
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            names += [node.module or "", *(f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names)]
    return list(filter(None, names))


@functools.lru_cache(maxsize=256)
def _parsed(source: bytes) -> tuple[str, list[str]]:
    """The source without its comments and layout, and its imports."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return source.hex(), []
    return ast.unparse(tree), imported_names(list(ast.walk(tree)))
