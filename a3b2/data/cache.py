"""Results of slow passes over a user's files, kept until those files change."""

import hashlib
import os
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from a3b2.files import cache_dir, digest, write_atomically

Value = TypeVar("Value")

CLOCK_TICK_SECONDS = 2.0  # of the coarsest file systems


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
