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
from a3b2.data.base import Datum
from a3b2.data.class_names import read_class_names
from a3b2.data.finding import check_files, entries, is_file
from a3b2.data.folders import read_folders
from a3b2.data.groups import joined, same, subfolders
from a3b2.data.images import has_16_bits
from a3b2.data.layout import EVIDENT, Entry, Layout
from a3b2.data.lists import read_list
from a3b2.data.split import PARTS, Contents, Row, Split, make_split, read_split_file, under
from a3b2.errors import UserError, some
from a3b2.files import digest, hash_file
from a3b2.task import as_prompted

_GARBLED = re.compile("[\x00-\x1f\ud800-\udfff]")


def read_own_images(path: Path, layout: Layout = EVIDENT, hold_out: bool = True) -> Contents:
    """Images that the user has not split get our split or, without `hold_out`, are all training images."""
    notes: list[str] = []
    if path.is_file() and path.suffix.lower() == ".json":
        if layout != EVIDENT:
            raise UserError(f"{path} is a split file, which has its own columns and class names.")
        given = read_split_file(path)
        keys = _keys([row.key for row in chain(*given.parts)], path)
        files, hashes, deep = _inspect(keys, path)
        train, val, test = ([row._replace(key=keys[row.key]) for row in part] for part in given.parts)
        split = Split(train, val, test, path)
    else:
        listed = read_folders(path, layout, notes) if path.is_dir() else read_list(path, layout)
        if layout.class_names:
            names = read_class_names(Path(layout.class_names), {entry.classname for entry in listed})
            listed = [entry._replace(classname=names[entry.classname]) for entry in listed]
        keys = _keys([entry.path for entry in listed], path)
        files, hashes, deep = _inspect(keys, path)
        keyed = {Entry(keys[name], _composed(classname), part) for name, classname, part in listed}
        split = _split(sorted(keyed), hashes, path, notes, hold_out)  # sorted: the order of rows changes nothing
    if len(split.classnames) < 2:
        raise UserError(f"{path} has one class, '{split.classnames[0]}'. At least two are needed.")
    _refuse_garbled(split.classnames, path)
    notes += _copies(split, hashes)
    # Version 0.1 scaled 16-bit images in another way, so runs on them must not be mixed with its runs.
    scaling = ["by the bits in use"] if deep else []
    split_digest = digest([split.digest, [hashes[row.key] for row in chain(*split.parts)], *scaling])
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


def _inspect(keys: Mapping[str, str], source: Path) -> tuple[dict[str, str], dict[str, str], bool]:
    """By key: each image's file, and the hash of its contents. Also whether any image has 16 bits."""
    locate = under(_image_folder(source, keys))
    files = {key: locate(name) for name, key in sorted(keys.items())}
    check_files(Datum(path) for path in files.values())

    def read_files() -> list[tuple[str, bool]]:
        paths = tqdm(files.values(), desc="Reading images", delay=2, leave=False, disable=None)
        return [(hash_file(path), has_16_bits(path)) for path in paths]

    hashes, deep = zip(*remembered(f"images of {source}", stamp(files.values()), read_files), strict=True)
    return files, dict(zip(files, hashes, strict=True)), any(deep)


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
        raise UserError(f"The paths in {source} fit several folders: {some(beside)}. Move it into the right one.")
    return beside[0] if beside else source.parent


def _split(listed: Sequence[Entry], hashes: Mapping[str, str], source: Path, notes: list[str], hold_out: bool) -> Split:
    classnames = sorted({entry.classname for entry in listed})
    if len(classnames) == len(listed) > 2:
        raise UserError(f"{source} gives each image a class of its own, such as '{classnames[0]}'. Are they captions?")
    _refuse_near_names(classnames, source)
    labels = {name: label for label, name in enumerate(classnames)}
    rows = defaultdict(list)
    for path, name, part in listed:
        rows[part].append(Row(path, labels[name], name))
    if all(name.isdigit() for name in classnames):
        notes.append("the class names are numbers, which tell CLIP nothing. --class-names can give words for them.")
    if rows[""] and len(rows[""]) < len(listed):
        raise UserError(f"{source} gives only some of its images a split.")
    if rows[""] and hold_out:
        return _our_split(rows[""], hashes, source, notes)
    if not rows["val"] and not rows["test"]:
        return Split(rows[""] + rows["train"], [], [], source, needs_test=False)
    if not rows["train"]:
        raise UserError(f"{source} has no training images.")
    if not rows["test"]:
        notes.append("there is no test split, so val serves as the test split and nothing is validated.")
        return Split(rows["train"], [], rows["val"], source)
    return Split(rows["train"], rows["val"], rows["test"], source)


def _our_split(rows: Sequence[Row], hashes: Mapping[str, str], source: Path, notes: list[str]) -> Split:
    rows = sorted(rows, key=lambda row: hashes[row.key])  # so a group is known by its lowest hash, whatever its name
    folders = subfolders(rows)
    if folders:
        notes.append(f"each subfolder stays on one side of the split: {some(sorted(set(folders.values())))}.")
    links = same(hashes[row.key] for row in rows) + same(folders.get(row.key) for row in rows)
    group = {row.key: hashes[rows[first].key] for row, first in zip(rows, joined(len(rows), links), strict=True)}
    return make_split(sorted(rows), lambda row: group[row.key], source)


def _refuse_near_names(classnames: Sequence[str], source: Path) -> None:
    seen: dict[str, str] = {}
    for name in classnames:
        other = seen.setdefault(as_prompted(name), name)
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
