"""The cache folder: what we keep there, how much of it, and results that last until a user's files change."""

import functools
import hashlib
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from a3b2.errors import UserError
from a3b2.files import cache_dir, digest, hash_file, write_atomically

Value = TypeVar("Value")

CLOCK_TICK_SECONDS = 2.0  # of the coarsest file systems

_HEX = "[0-9a-f]"
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
# Every file that we write in the cache folder, as glob patterns. The folder may also hold files of the user's.
ENTRIES = {
    "features": ["features.sqlite", "features.sqlite-journal"],
    "pixels": [f"pixels/{_HEX * 64}"],
    "listings": [f"listings/{_HEX * 64}"],
    "digits": [f"digits/{name}/{'[0-9]' * 4}.png" for name in _DIGITS],
}
_SHARES = {"features": 1 / 3, "pixels": 2 / 3}  # of A3B2_CACHE_GB


def own_files(*kinds: str) -> Iterator[Path]:
    """Our files of these kinds, or of all, and what a killed process left of them."""
    for kind in kinds or ENTRIES:
        for pattern in map(Path, ENTRIES[kind]):
            for name in (pattern.name, f".{pattern.name}.{_HEX * 32}.partial"):
                yield from filter(Path.is_file, (cache_dir() / pattern.parent).glob(name))


def clear() -> None:
    """Deletes our files, and the folders that this leaves empty."""
    folders: set[Path] = set()
    for path in list(own_files()):
        path.unlink(missing_ok=True)
        folders.update(path.relative_to(cache_dir()).parents)
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):  # it holds something else
            (cache_dir() / folder).rmdir()


def limit(kind: str) -> float:
    """The most bytes that features or pixels may take."""
    return _SHARES[kind] * gigabytes("A3B2_CACHE_GB", 4)  # small, for home folders with a quota


def gigabytes(variable: str, default: float) -> float:
    """In bytes, a size that the environment gives in GB."""
    text = os.environ.get(variable) or str(default)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise UserError(f"{variable} must be a number from 0 up, not '{text}'.")


def stamp(paths: Iterable[str | Path]) -> str:
    """Changes when one of these files, or the list of names in one of these folders, does."""
    state = hashlib.sha256()
    for path in paths:
        stat = os.stat(path)  # noqa: PTH116 (far faster than Path on long lists)
        if abs(time.time() - stat.st_ctime) < CLOCK_TICK_SECONDS:
            return uuid.uuid4().hex  # another change within this tick would not show
        state.update(ascii((str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return state.hexdigest()


def remembered(name: str, current_stamp: str, compute: Callable[[], Value]) -> Value:
    """What `compute` returned under this name and stamp. It must consist of lists, dicts and strings."""
    path = cache_dir() / "listings" / digest(name)

    def seal(payload: bytes) -> bytes:
        return hashlib.sha256(current_stamp.encode() + payload).hexdigest().encode()

    with suppress(OSError):
        stored_seal, _, payload = path.read_bytes().partition(b"\n")
        if stored_seal == seal(payload):
            return msgspec.json.decode(payload)
    value = compute()
    with suppress(OSError, UnicodeEncodeError):  # without a cache we are only slower
        payload = msgspec.json.encode(value)
        write_atomically(path, seal(payload) + b"\n" + payload)
    return value


def lasting_digest(path: Path) -> str:
    """The SHA-256 of a large file. No process computes it again until the file changes."""
    return _digest_at(path.absolute(), stamp([path.absolute()]))


@functools.cache
def _digest_at(path: Path, current_stamp: str) -> str:
    return remembered(f"digest of {path}", current_stamp, lambda: hash_file(path))
