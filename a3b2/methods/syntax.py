"""What a Python file says, read without running it."""

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from a3b2.files import digest

_WRITES = re.compile(r"write|save|dump|to_csv|to_json")
_WRITE_MODE = re.compile(r"[wax][bt+]*")
_GAP = re.compile(r"\{[^{}]*\}|%\d*[sd]|^(?=[._-]\w)")  # where a name is filled in, or a beginning is added


class Source(NamedTuple):
    digest: str  # the same whatever the comments, the docstrings, the layout and the version of Python
    imports: list[str]  # every dotted name that may be an imported module; a relative one keeps its leading dots
    strings: list[str]  # those that may name a file to read, with * for what is filled in later


def read_source(file: Path) -> Source:
    return _read(file.read_bytes())


@functools.lru_cache(maxsize=512)
def _read(text: bytes) -> Source:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # importing it will say why
        return Source(digest(text.hex())[:12], [], [])
    strings = [_GAP.sub("*", string) for string in _strings(tree)]
    return Source(digest(_plain(tree))[:12], _imports(tree), strings)


def _plain(node: object) -> object:
    """The tree as lists and strings. Empty fields are left out, because each version of Python adds some."""
    if isinstance(node, list):
        return [_plain(item) for item in node if not _says_nothing(item)]
    if isinstance(node, ast.JoinedStr):  # some versions put empty strings between its parts
        return ["JoinedStr", [_plain(part) for part in node.values if getattr(part, "value", None) != ""]]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = {name: _plain(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}]
    return node


def _says_nothing(node: object) -> bool:
    """A docstring, or the `pass` that it may have replaced."""
    return isinstance(node, ast.Pass) or isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _imports(tree: ast.AST) -> list[str]:
    nodes = list(ast.walk(tree))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            dots, package = "." * node.level, [node.module] if node.module else []
            names += [dots + name for name in package] + [dots + ".".join([*package, a.name]) for a in node.names]
    return names


def _strings(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.JoinedStr):
        yield "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in node.values)
    elif isinstance(node, ast.Constant):
        yield from [node.value] if isinstance(node.value, str) else []
    elif not (_says_nothing(node) or _writes(node)):
        for child in ast.iter_child_nodes(node):
            yield from _strings(child)


def _writes(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
    arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
    modes = [str(argument.value) for argument in arguments if isinstance(argument, ast.Constant)]
    return bool(_WRITES.match(name)) or name == "open" and any(map(_WRITE_MODE.fullmatch, modes))
