"""Image lists, as people type them and spreadsheets save them."""

import csv
import io
import posixpath
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from a3b2.data import limits
from a3b2.data.images import SUFFIXES, is_image
from a3b2.errors import UserError

PART_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
# Headings without spaces and punctuation, best first: a name tells CLIP more than a number.
PATH_HEADINGS = ("path", "imagepath", "filepath", "impath", "filename", "file", "image")
CLASS_HEADINGS = ("classname", "labelname", "class", "label", "category")
PART_HEADINGS = ("split", "set", "subset", "partition")
SEPARATORS = ",;\t|"
LINES_TO_FIRST_IMAGE = 100
_FILE_NAME = re.compile(r"\S\.[A-Za-z]\w{1,4}(\s|$)")
_SPACED = re.compile(rf"\s*\"?(.+?(?:{'|'.join(map(re.escape, SUFFIXES))}))\"?(?:\s+(.*))?", re.IGNORECASE)


class Entry(NamedTuple):
    path: str
    classname: str
    part: str = ""  # train, val or test, if the user chose


class Columns(NamedTuple):
    path: int
    classname: int
    part: int | None
    width: int
    header: list[str] | None = None


def read_list(path: Path) -> list[Entry]:
    text = limits.read_list_text(path)
    limits.check_count(max(map(text.count, "\r\n")) - LINES_TO_FIRST_IMAGE, limits.MAX_IMAGES, "lines", path)
    limits.check_count(max(map(text.count, SEPARATORS)), limits.MAX_LIST_CELLS, "cells", path)
    try:
        return parse_list(text)
    except (ValueError, csv.Error) as error:
        raise UserError(f"{path}: {error}") from None


def parse_list(text: str) -> list[Entry]:
    """Raises ValueError with the line and the cause."""
    separator, columns, start = _layout(text)
    found: dict[str, tuple[int, Entry]] = {}
    for line, cells in _rows(text, separator):
        if line < start or cells == columns.header:
            continue
        try:
            entry = _entry(cells, columns)
        except ValueError as error:
            raise ValueError(f"line {line} {error}") from None
        first_line, first = found.setdefault(entry.path, (line, entry))
        if first != entry:
            raise ValueError(f"lines {first_line} and {line} give {entry.path} different classes or splits.")
    entries = [entry for _, entry in found.values()]
    if all(entry.classname.lower() in PART_NAMES for entry in entries):
        raise ValueError("it gives splits but no classes. Add a 'label' column.")
    if separator == " " and all(entry.classname.rpartition(" ")[2].lower() in PART_NAMES for entry in entries):
        raise ValueError("a list with a split column needs commas, semicolons or tabs between its columns.")
    return entries


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells, without blank rows and comments."""
    lines = io.StringIO(text, newline=None)
    if separator == " ":
        numbered = ((number, _split_after_path(line)) for number, line in enumerate(lines, 1))
    else:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        numbered = ((reader.line_num, cells) for cells in reader)
    for number, cells in numbered:
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells and (not cells[0].startswith("#") or is_image(cells[0])):
            yield number, cells


def _split_after_path(line: str) -> list[str]:
    """Both the path and the class name may hold spaces."""
    match = _SPACED.fullmatch(line.strip())
    return list(match.groups("")) if match else [line]


def _layout(text: str) -> tuple[str, Columns, int]:
    """The separator, the columns, and the first line that is not a title or a header."""
    candidates = []
    for separator in (*SEPARATORS, " "):
        above: dict[int, list[str]] = {}
        for line, cells in islice(_rows(text, separator), LINES_TO_FIRST_IMAGE):
            if len(cells) > 1 and any(map(is_image, cells)):
                headers = [n for n, row in above.items() if len(row) > 1 and _headed(row, CLASS_HEADINGS)]
                # A wrong separator shows no header, and leaves the right one inside a cell.
                stray = sum(cell.count(other) for cell in cells for other in SEPARATORS)
                candidates.append(((not headers, line, stray), separator, above, headers, cells))
                break
            above[line] = cells
    if not candidates:
        raise ValueError("found no row with an image's path and its class, such as 'cats/1.jpg,cat'.")
    (_, first_line, _), separator, above, headers, first = min(candidates, key=lambda found: found[0])
    if headers:
        return separator, _columns(first, first_line, above[headers[-1]]), headers[-1] + 1
    # A faulty first row must not pass for a title.
    faulty = [
        line
        for line, cells in above.items()
        if any(map(is_image, cells))
        or (any(map(_FILE_NAME.search, cells)) and (len(cells) == len(first) or separator == " "))
    ]
    return separator, _columns(first, first_line), min(faulty, default=first_line)


def _headed(header: list[str], names: tuple[str, ...]) -> list[int]:
    """The columns with one of these headings, best first."""
    headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    return [headings.index(name) for name in names if name in headings]


def _columns(first: list[str], line: int, header: list[str] | None = None) -> Columns:
    """Without a header, only if the first row leaves no doubt."""
    images = [index for index, cell in enumerate(first) if is_image(cell)]
    others = [index for index, cell in enumerate(first) if cell and index != images[0]]
    parts = [index for index in others if first[index].lower() in PART_NAMES]
    if header:
        classes = _headed(header, CLASS_HEADINGS)
        paths = [index for index in _headed(header, PATH_HEADINGS) if index in images] + images
        parts = _headed(header, PART_HEADINGS) + [i for i in parts if i < len(header) and i not in classes]
        return Columns(paths[0], classes[0], parts[0] if parts else None, len(header), header)
    if len(others) == 1:
        return Columns(images[0], others[0], None, len(first))
    if len(others) == 2 and len(parts) == 1:
        others.remove(parts[0])
        return Columns(images[0], others[0], parts[0], len(first))
    raise ValueError(f"cannot tell which cell of line {line} is the class. Add a header with 'path' and 'label'.")


def _entry(cells: list[str], columns: Columns) -> Entry:
    if len(cells) > columns.width:
        raise ValueError(f"has {len(cells)} cells, not {columns.width}. Quote a name that holds the separator.")
    cells = cells + [""] * (max(columns.width, columns.path + 1) - len(cells))
    path, classname = cells[columns.path], cells[columns.classname]
    if not is_image(path):
        raise ValueError(f"has '{path[:80]}' where an image's path should be ({' '.join(SUFFIXES)}).")
    if not classname:
        raise ValueError(f"gives {path} no class.")
    if "\n" in classname:
        raise ValueError("ends a class name that spans several lines. Is a quotation mark unclosed?")
    part = "" if columns.part is None else PART_NAMES.get(cells[columns.part].lower())
    if part is None:
        raise ValueError(f"has the split '{cells[columns.part or 0]}'. Use train, val or test.")
    return Entry(posixpath.normpath(path.replace("\\", "/")), " ".join(classname.split()), part)


def read_pairs(path: Path) -> list[tuple[str, str]]:
    """A benchmark's lines of an id, a space and a name."""
    lines = (line.strip().partition(" ") for line in limits.read_list_text(path).splitlines())
    return [(identifier, name) for identifier, _, name in lines if identifier]
