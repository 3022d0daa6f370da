"""What a Python file says, read without running it."""

import ast
import functools
import os.path
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from a3b2.files import STORED_CHARACTERS, digest

_LABELS = ("display_name", "footnotes")  # of a trainer: they are only shown
# By function: which argument is the path that it writes to. -1 is the object whose method it is.
_WRITERS = {"write_text": -1, "write_bytes": -1, "torch.save": 1, "save_file": 1, "save_image": 1}
_WRITERS |= dict.fromkeys(("save", "savez", "savetxt", "savefig", "to_csv", "to_json", "FileHandler"), 0)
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
        return Source(digest(text.hex())[:STORED_CHARACTERS], [], [])
    strings = [_GAP.sub("*", string) for string in _strings(tree, _outputs(tree))]
    return Source(digest(_plain(tree))[:STORED_CHARACTERS], _imports(tree), strings)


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
    """A docstring, the `pass` that it may have replaced, or a label."""
    if isinstance(node, ast.Assign):
        return all(getattr(target, "id", "") in _LABELS for target in node.targets)
    return isinstance(node, ast.Pass) or isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _imports(tree: ast.AST) -> list[str]:
    nodes = list(ast.walk(tree))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            dots, package = "." * node.level, [node.module] if node.module else []
            names += [dots + name for name in package] + [dots + ".".join([*package, a.name]) for a in node.names]
    return names


def _strings(node: ast.AST, outputs: set[ast.AST], in_output: bool = False) -> Iterator[str]:
    in_output = in_output or node in outputs
    if isinstance(node, ast.JoinedStr | ast.Constant):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        values = [part.value if isinstance(part, ast.Constant) else "*" for part in parts]
        text = "".join(value for value in values if isinstance(value, str))
        yield os.path.dirname(text) if in_output and "." in text else text  # noqa: PTH120 (inputs may lie there too)
    elif not _says_nothing(node):
        for child in ast.iter_child_nodes(node):
            yield from _strings(child, outputs, in_output)


def _outputs(tree: ast.AST) -> set[ast.AST]:
    """The expressions for paths that the code writes to, and those that give their variables a value."""
    found: set[ast.AST] = set()
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Module)):
        inside = list(_scope(function))
        for path in filter(None, map(_written_path, inside)):
            found.add(path)
            for variable in (node for node in ast.walk(path) if isinstance(node, ast.Name | ast.Attribute)):
                wider = ast.walk(tree) if isinstance(variable, ast.Attribute) else _scope(tree)
                found.update(_values_of(variable, inside) or _values_of(variable, wider))
    return found


def _scope(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef):
            yield from (child, *_scope(child))


def _values_of(variable: ast.AST, nodes: Iterable[ast.AST]) -> list[ast.AST]:
    name = ast.unparse(variable)
    return [node.value for node in nodes if isinstance(node, ast.Assign) and name in map(ast.unparse, node.targets)]


def _written_path(call: ast.AST) -> ast.AST | None:
    if not isinstance(call, ast.Call):
        return None
    owner = getattr(call.func, "value", None)
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
    place = _WRITERS.get(f"{getattr(owner, 'id', '')}.{name}", _WRITERS.get(name))
    if name == "open":
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        modes = [at for at, given in enumerate(arguments) if _WRITE_MODE.fullmatch(str(getattr(given, "value", "")))]
        place = None if not modes else 0 if modes[0] else -1
    return owner if place == -1 else call.args[place] if place is not None and place < len(call.args) else None
