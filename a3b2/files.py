"""Where files go, writing them safely, and naming their contents."""

import contextlib
import functools
import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import platformdirs

STORED_CHARACTERS = 12  # of a digest, in records. Stored runs are recognised by these


def write_atomically(path: Path, data: bytes) -> None:
    """After a kill or a full disk, `path` holds its old contents or the new ones, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def drafted(folder: Path, last: str) -> Iterator[Path]:
    """A place for files that belong together. If all were written they move into `folder`, ending with `last`."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".draft") as draft:
        yield Path(draft)
        for path in sorted(Path(draft).iterdir(), key=lambda path: path.name == last):
            path.replace(folder / path.name)


def cache_dir() -> Path:
    """Where everything that can be recomputed is kept. `a3b2.cache.ENTRIES` must list each file written there."""
    return Path(os.environ.get("A3B2_CACHE") or platformdirs.user_cache_dir()) / "a3b2"


def data_root() -> str:
    return os.environ.get("DATA") or "data"


def output_root() -> Path:
    return Path(os.environ.get("OUTPUT") or "output")


def digest(value: object) -> str:
    """SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def hash_file(path: str | Path, algorithm: str = "sha256") -> str:
    hashed = hashlib.new(algorithm, usedforsecurity=False)
    with Path(path).open("rb") as file:
        while block := file.read(1 << 20):
            hashed.update(block)
    return hashed.hexdigest()


def file_digest(path: Path) -> str:
    """`hash_file`, remembered until the file changes."""
    status = path.stat()
    return _remembered_hash(path, status.st_size, status.st_mtime_ns)


@functools.cache
def _remembered_hash(path: Path, size: int, modified: int) -> str:
    return hash_file(path)
