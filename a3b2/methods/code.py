"""A method's code: its source files and the data files that they read. An edit changes results as a setting does."""

import fnmatch
import functools
import os.path
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from a3b2 import format1, trainers
from a3b2.config import CONFIGS, engine_defaults
from a3b2.data.finding import is_file
from a3b2.files import STORED_CHARACTERS, digest, file_digest
from a3b2.methods.syntax import read_source
from a3b2.shipped import is_shipped, version_of

TRAINERS = Path(trainers.__file__).resolve().parent
_TEXT_DATA = (".json", ".txt", ".csv", ".tsv", ".yaml")


@dataclass(frozen=True)
class Code:
    sources: tuple[tuple[Path, str], ...]  # each with its digest; the trainer's own file comes first
    data: tuple[tuple[Path, str], ...]
    imported: tuple[Path, ...]  # the sources, and the other trainers that a checkout's train.py imports

    @property
    def parts(self) -> list[tuple[str, str]]:
        return [(part_name(file), content) for file, content in self.sources + self.data]

    @functools.cached_property
    def version(self) -> str:
        return version_of(self.parts)

    def mentions(self, text: str) -> bool:
        return any(text.encode() in file.read_bytes() for file, _ in self.sources)

    def matches(self, stored: str) -> bool:
        """Whether a run or checkpoint with this version was made by this code."""
        if stored == self.version:
            return True
        edited = [file for file in self.imported if not is_shipped(part_name(file), content_digest(file))]
        return stored == format1.code_digest(edited)


def read_code(file: Path, also: Sequence[Path] = (), root: Path | None = None) -> Code:
    """`also` are files that shape the method although it does not import them. Its imports start from `root`."""
    root = root or file.parent
    own = source_files([file], root)
    imported = source_files([file, *also], root) if also else own
    sources = [path for path in imported if path in (*own, *also) or b"TRAINER_REGISTRY" not in path.read_bytes()]
    return Code(_with_digests(sources), _with_digests(_data_files(own, root)), tuple(imported))


def _with_digests(files: Iterable[Path]) -> tuple[tuple[Path, str], ...]:
    return tuple((file, content_digest(file)) for file in files)


def option_files_digest(*settings: Mapping[str, Any]) -> str:
    """Of the files that a method's options name, and of the text files in the folders that they name."""
    named = [value for group in settings for key, value in group.items() if key.upper() not in engine_defaults()]
    paths = [Path(value) for value in named if isinstance(value, str) and value.strip("./")]
    files = [path for path in paths if path.suffix and is_file(path)]
    folders = filter(os.path.isdir, paths)
    files += [path for folder in folders for path in sorted(folder.iterdir()) if path.suffix in _TEXT_DATA]
    return digest(list(map(content_digest, files)))[:STORED_CHARACTERS] if files else ""


def content_digest(file: Path) -> str:
    if file.suffix == ".py":
        return read_source(file).digest
    if file.suffix == ".txt":  # git may change its line endings
        return digest([line.hex() for line in file.read_bytes().splitlines()])[:STORED_CHARACTERS]
    return file_digest(file)[:STORED_CHARACTERS]


def part_name(file: Path) -> str:
    """As configs/shipped.json would list it. Empty for a file that lies elsewhere."""
    return f"{file.parent.name}/{file.name}" if file.parent in (TRAINERS, CONFIGS) else ""


def source_files(files: Iterable[Path], root: Path) -> list[Path]:
    """These files, and those beside them, below `root` or in trainers/ that they import."""
    files = list(files)
    for importer in files:  # which grow as they are read
        for name in read_source(importer).imports:
            for folder, module in _places(name, importer, root):
                top = module.partition(".")[0]
                if not ((folder / top).exists() or (folder / f"{top}.py").exists()):  # a library, as most are
                    continue
                stem = folder.joinpath(*module.split("."))
                found = [stem.with_name(f"{stem.name}.py"), stem / "__init__.py"]
                above = [folder / package / "__init__.py" for package in stem.relative_to(folder).parents[:-1]]
                found += [path for path in above if path.is_file() and path.stat().st_size]
                files += [path for path in found if path.is_file() and path not in files]
    return files


def _places(name: str, importer: Path, root: Path) -> list[tuple[Path, str]]:
    """The folders that an import may start from, each with the module's name there."""
    module = name.lstrip(".")
    if module != name:
        return [(importer.joinpath(*[".."] * (len(name) - len(module))).resolve(), module)]
    top, _, rest = name.partition(".")
    if top == "a3b2" or (top == "trainers" and root in (TRAINERS, TRAINERS.parent)):  # the second is CoOp's spelling
        package, _, module = (rest if top == "a3b2" else name).partition(".")
        return [(TRAINERS, module)] if package == "trainers" and module else []  # the engine does not count
    above = [(root.parent, name)] if root != TRAINERS and b"sys.path" in importer.read_bytes() else []
    return [(importer.parent, name), (root, name), *above]


def _data_files(sources: Sequence[Path], root: Path) -> list[Path]:
    """The files whose names the sources spell, beside them or in folders whose names they spell too."""
    strings = sorted({string for source in sources for string in read_source(source).strings})
    steps = {step for string in strings for step in re.split(r"[/\\]", string)}
    patterns = [step for step in steps if re.search(r"\.\w+$", step)]
    if not patterns:
        return []
    absolute = [path.parent if path.suffix else path for path in map(Path, strings) if path.is_absolute()]
    named = [path for folder in (CONFIGS, root.parent) for path in sorted(folder.glob("[!.]*")) if path.name in steps]
    places = [root, *(source.parent for source in sources), *(path for path in absolute if path.name), *named]
    folders, candidates = list(dict.fromkeys(filter(os.path.isdir, places))), named
    for folder in folders:  # which grow as they are read
        entries = sorted(folder.glob("[!.]*"))
        folders += [path for e in entries if e.name in steps and e.is_dir() and (path := e.resolve()) not in folders]
        candidates += entries
    found = [path for path in candidates if any(fnmatch.fnmatchcase(path.name, pattern) for pattern in patterns)]
    return [path for path in dict.fromkeys(found) if path.suffix != ".py" and is_file(path)]
