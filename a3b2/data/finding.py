"""Finding image files."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from a3b2.data.base import Datum
from a3b2.errors import UserError, some

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
OUTPUT_FILES = ("run.json", "fit.json", "model.onnx")  # one of these lies in every folder of results

is_file = os.path.isfile  # unlike Path's, it does not raise on a name that is too long


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """Sorted by name, without what operating systems leave behind."""
    with os.scandir(folder) as found:
        kept = [entry for entry in found if entry.name[0] != "." and entry.name.lower() not in CLUTTER]
    return sorted(kept, key=lambda entry: entry.name)


def walk(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    """The relative path of every file, following links except those that lead in a circle."""
    if folder.resolve() in ancestors:
        return
    for entry in entries(folder):
        if entry.is_dir():
            inner = walk(folder / entry.name, (*ancestors, folder.resolve()))
            yield from (f"{entry.name}/{name}" for name in inner)
        else:
            yield entry.name


def without_outputs(names: Sequence[str]) -> list[str]:
    """Leaves out our own output folders: they hold results, and no image but figures, each beside its PDF."""
    results = [PurePosixPath(name) for name in names if posixpath.basename(name) in OUTPUT_FILES]
    marked = {folder for path in results for folder in path.parents[:-1]}
    if not marked:
        return list(names)
    figures = {name.removesuffix(".pdf") + ".png" for name in names if name.endswith(".pdf")}
    with_photos = {posixpath.dirname(name) for name in names if is_image(name) and name not in figures}
    marked -= {folder for name in with_photos for folder in (PurePosixPath(name), *PurePosixPath(name).parents)}
    outputs = tuple(f"{folder}/" for folder in marked if folder.parent not in marked)
    return [name for name in names if not name.startswith(outputs)]


def finder_by_id(folder: Path) -> Callable[[str], str]:
    """From a name without its extension to the image in this folder or a subfolder; "" if there is none."""

    @cache
    def paths() -> dict[str, list[str]]:
        found = defaultdict(list)
        for entry in entries(folder):
            readable = entry.is_dir() and os.access(entry, os.R_OK)
            for path in [f"{entry.name}/{inner.name}" for inner in entries(entry.path)] if readable else [entry.name]:
                stem = path.rpartition(".")[0]
                for name in {stem, posixpath.basename(stem)} if is_image(path) else ():
                    found[name].append(path)
        return dict(found)

    def find(name: str) -> str:
        fitting = paths().get(name, [""])
        if len(fitting) > 1:
            raise UserError(f"'{name}' fits several images in {folder}: {some(fitting)}. Move the list to its images.")
        return fitting[0]

    return find


def find_images(paths: Iterable[str | Path], skipped: list[Path] | None = None) -> list[Datum]:
    """The given files, and the images in and below the given folders. Other files there are added to `skipped`."""
    found: list[Path] = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise UserError(f"There is no image or folder at {path}.")
        if not path.is_dir():
            found.append(path)
            continue
        names = without_outputs(list(walk(path)))
        if not any(map(is_image, names)):
            others = f", only {some(names)}" if names else ""
            raise UserError(f"{path} holds no images ({', '.join(SUFFIXES)}){others}.")
        found += [path / name for name in names if is_image(name)]
        if skipped is not None:
            skipped += [path / name for name in names if not is_image(name)]
    return [Datum(str(path), key=path.as_posix(), own=True) for path in found]


def check_files(items: Iterable[Datum]) -> None:
    paths = dict.fromkeys(item.impath for item in items)
    missing = [path for path in paths if not is_file(path)]
    if missing:
        raise UserError(f"{len(missing):,} of {len(paths):,} images are missing: {some(missing)}.")
