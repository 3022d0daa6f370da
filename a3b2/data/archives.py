"""Unpacking an archive without letting it write outside its folder."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from tqdm import tqdm

from a3b2.data.images import entries
from a3b2.errors import UserError, some


def unpack(archive: Path, folder: Path, inner: str = "") -> None:
    """`inner` names an archive inside this one, to be unpacked as well."""
    folder.mkdir(parents=True, exist_ok=True)

    def progress(members: Iterable) -> Iterable:
        return tqdm(members, desc=f"Unpacking {archive.name}", unit=" files", disable=None)

    try:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                # zipfile would quietly rename these; tarfile's filter refuses them.
                for name in zipped.namelist():
                    if name.startswith("/") or ".." in Path(name).parts:
                        raise zipfile.BadZipFile(f"'{name}' would be extracted outside the destination")
                zipped.extractall(folder, progress(zipped.namelist()))
        else:
            with tarfile.open(archive) as tarred:
                tarred.extractall(folder, progress(tarred), filter="data")
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise UserError(f"Cannot unpack {archive.name}: {error}.") from None
    if inner:
        unpack(find_in(folder, {inner}, Path.is_file), folder)


def find_in(folder: Path, names: Collection[str], fits: Callable[[Path], bool]) -> Path:
    """The shallowest match: publishers wrap the same contents in different top folders."""
    level = [folder]
    while level:
        for path in level:
            if path.name in names and fits(path):
                return path
        level = [Path(entry) for path in level if path.is_dir() for entry in entries(path)]
    raise UserError(f"The downloaded archive holds no {some(sorted(names))}.")
