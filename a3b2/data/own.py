"""A user's own images: class folders, an image list or a split file."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

from tqdm import tqdm

from a3b2.cache import remembered, stamp
from a3b2.data import limits
from a3b2.data.base import Datum
from a3b2.data.images import check_files, entries, is_file, is_image, walk
from a3b2.data.lists import PART_NAMES, Entry, read_list
from a3b2.data.split import PARTS, Contents, Row, Split, make_split, read_split_file, under
from a3b2.errors import UserError, some
from a3b2.files import digest, hash_file

_GARBLED = re.compile("[\x00-\x1f\ud800-\udfff]")


def read_own_images(path: Path) -> Contents:
    notes: list[str] = []
    if path.is_file() and path.suffix.lower() == ".json":
        given = read_split_file(path)
        keys = _keys([row.key for row in chain(*given.parts)], path)
        files, hashes = _inspect(keys, path)
        train, val, test = ([row._replace(key=keys[row.key]) for row in part] for part in given.parts)
        split = Split(train, val, test, path)
    else:
        listed = _read_folders(path, notes) if path.is_dir() else read_list(path)
        keys = _keys([entry.path for entry in listed], path)
        files, hashes = _inspect(keys, path)
        keyed = {Entry(keys[name], _composed(classname), part) for name, classname, part in listed}
        split = _split(sorted(keyed), hashes, path, notes)  # sorted: the order of rows changes nothing
    if len(split.classnames) < 2:
        raise UserError(f"{path} has one class, '{split.classnames[0]}'. At least two are needed.")
    _refuse_garbled(split.classnames, path)
    notes += _copies(split, hashes)
    split_digest = digest([split.digest, [hashes[row.key] for row in chain(*split.parts)]])
    return Contents(split, files.__getitem__, split_digest, own=True, notes=tuple(notes))


def _composed(name: str) -> str:
    """macOS stores an accent apart from its letter; other systems do not."""
    return unicodedata.normalize("NFC", name)


def _refuse_garbled(names: Iterable[str], source: Path) -> None:
    garbled = [ascii(name) for name in names if _GARBLED.search(name)]
    if garbled:
        raise UserError(f"{source} has names with control characters or bytes that are not UTF-8: {some(garbled)}.")


def _keys(names: Sequence[str], source: Path) -> dict[str, str]:
    """Each path without what is particular to this machine."""
    _refuse_garbled(names, source)
    absolute = set(filter(posixpath.isabs, names))
    start = str(source.parent)
    if absolute.issuperset(names):
        start = posixpath.commonpath([posixpath.dirname(name) for name in names])
    return {name: _composed(posixpath.relpath(name, start) if name in absolute else name) for name in names}


def _read_folders(folder: Path, notes: list[str]) -> list[Entry]:
    names = list(islice(walk(folder), limits.MAX_IMAGES + 1))
    limits.check_count(len(names), limits.MAX_IMAGES, "files", folder)
    images = [name.split("/") for name in names if is_image(name)]
    tops = {steps[0] for steps in images if len(steps) > 1}
    parts = {top: PART_NAMES[top.lower()] for top in tops if top.lower() in PART_NAMES}
    # A class may be called "train", but then its images lie directly inside.
    has_parts = any(len(steps) > 2 and parts.get(steps[0]) == "train" for steps in images)
    if has_parts and len(parts) == 1 and len(tops) > 1:
        raise UserError(
            f"Cannot tell whether 'train' in {folder} is a class or the training split, as it lies beside "
            f"{some(sorted(tops - set(parts)))}. The other splits should be called 'val' and 'test'."
        )
    if not has_parts and parts and set(parts) == tops:
        raise UserError(f"{folder} has no training images in class folders, such as train/cat/1.jpg.")
    if has_parts:
        listed = [Entry("/".join(s), s[1], parts[s[0]]) for s in images if len(s) > 2 and s[0] in parts]
    else:
        listed = [Entry("/".join(steps), steps[0]) for steps in images if len(steps) > 1]
    if not listed:
        raise UserError(f"{folder} holds no folders of images. Give one folder per class, or an image list.")
    used = {entry.path for entry in listed}
    unused = [name for name in names if name not in used]
    if unused:
        notes.append(f"left out, as they are not images in a class folder: {some(unused)}.")
    classes = {entry.classname for entry in listed}
    above = [folder / top for top in parts] if has_parts else [folder]
    empty = {entry.name for place in above for entry in entries(place) if entry.is_dir()} - classes
    if empty:
        notes.append(f"left out, as they hold no images: {some(sorted(empty))}.")
    return listed


def _inspect(keys: Mapping[str, str], source: Path) -> tuple[dict[str, str], dict[str, str]]:
    """By key: each image's file, and the hash of its contents."""
    locate = under(_image_folder(source, keys))
    files = {key: locate(name) for name, key in sorted(keys.items())}
    check_files(Datum(path) for path in files.values())

    def hash_files() -> list[str]:
        paths = tqdm(files.values(), desc="Reading images", delay=2, leave=False, disable=None)
        return [hash_file(path) for path in paths]

    hashes = remembered(str(source), stamp(files.values()), hash_files)
    return files, dict(zip(files, hashes, strict=True))


def _image_folder(source: Path, names: Iterable[str]) -> Path:
    """Paths start from a list's own folder or, as in CoOp's layout, from one folder beside it."""
    if source.is_dir():
        return source
    probes = list(islice(names, 20))

    def fits(folder: Path) -> bool:
        return any(is_file(under(folder)(name)) for name in probes)

    if fits(source.parent) or all(Path(name).is_absolute() for name in probes):
        return source.parent
    beside = [Path(entry) for entry in entries(source.parent) if entry.is_dir() and fits(Path(entry))]
    if len(beside) > 1:
        raise UserError(f"The paths in {source} fit several folders: {some(beside)}. Begin them with one.")
    return beside[0] if beside else source.parent


def _split(listed: Sequence[Entry], hashes: Mapping[str, str], source: Path, notes: list[str]) -> Split:
    classnames = sorted({entry.classname for entry in listed})
    _refuse_near_names(classnames, source)
    labels = {name: label for label, name in enumerate(classnames)}
    rows = defaultdict(list)
    for path, name, part in listed:
        rows[part].append(Row(path, labels[name], name))
    if all(name.isdigit() for name in classnames):
        notes.append("the class names are numbers, which tell CLIP nothing unless the images show them.")
    if not rows["val"] and not rows["test"]:
        return make_split(rows[""] + rows["train"], lambda row: hashes[row.key], source)
    if not rows["train"]:
        raise UserError(f"{source} has no training images.")
    if not rows["test"]:
        notes.append("there is no test split, so val serves as the test split and nothing is validated.")
        return Split(rows["train"], [], rows["val"], source)
    return Split(rows["train"], rows["val"], rows["test"], source)


def _refuse_near_names(classnames: Sequence[str], source: Path) -> None:
    seen: dict[str, str] = {}
    for name in classnames:
        other = seen.setdefault(" ".join(name.replace("_", " ").lower().split()), name)
        if other != name:
            raise UserError(
                f"{source} has the classes '{other}' and '{name}', which read the same to CLIP. "
                "Spell them alike if they are one class, or rename one."
            )


def _copies(split: Split, hashes: Mapping[str, str]) -> list[str]:
    first: dict[str, tuple[str, Row]] = {}
    across, relabelled = [], []
    for part, rows in zip(PARTS, split.parts, strict=True):
        for row in rows:
            first_part, original = first.setdefault(hashes[row.key], (part, row))
            if first_part != part:
                across.append(f"{original.key} ({first_part}) = {row.key} ({part})")
            if original.label != row.label:
                relabelled.append(f"{original.key} = {row.key}")
    found = {"on both sides of the split, which inflates accuracy": across, "in two classes": relabelled}
    return [f"copies of one image are {where}: {some(pairs)}." for where, pairs in found.items() if pairs]
