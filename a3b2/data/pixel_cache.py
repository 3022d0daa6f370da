"""Preprocessed test images on disk: one file for each block of images, named by a digest of all that went into it.

Files appear by renaming and carry a checksum, so processes need no lock. A missing or damaged file only costs time.
"""

import os
import shutil
import threading
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from a3b2.cache import limit, own_files
from a3b2.files import cache_dir, write_atomically

# A file that was used this recently is not evicted. Otherwise a test set that is larger than the cache would push
# out its own first images with its last, and never find any.
PROTECTED_SECONDS = 3600
SPARE_DISK_BYTES = 5e9  # left free for results
_CHECKSUM_BYTES = 4
_GRANTS = 32  # the folder is measured again after this fraction of the cap is written, as other processes write too


class PixelCache:
    def __init__(self) -> None:
        self._folder, self._limit = cache_dir() / "pixels", limit("pixels")
        self.full = False
        self._granted, self._lock = 0.0, threading.Lock()

    def touch(self, key: str) -> bool:
        """Marks a block as used, and says whether it is there."""
        with suppress(OSError):
            os.utime(self._folder / key)
        return (self._folder / key).exists()

    def fetch(self, key: str, shape: tuple[int, ...]) -> np.ndarray | None:
        with suppress(OSError, ValueError):
            if self.touch(key):
                data = np.fromfile(self._folder / key, np.uint8)
                pixels = data[_CHECKSUM_BYTES:].reshape(shape)
                if data[:_CHECKSUM_BYTES].tobytes() == _checksum(key, [pixels]):
                    return pixels
        return None

    def store(self, key: str, images: Sequence[np.ndarray]) -> None:
        try:
            if self.touch(key) or self._reserve(_CHECKSUM_BYTES + sum(image.nbytes for image in images)):
                write_atomically(self._folder / key, b"".join([_checksum(key, images), *(i.data for i in images)]))
        except OSError:
            self.full = True

    def _reserve(self, size: int) -> bool:
        with self._lock:
            if self._granted < size and not self.full:
                self._granted = self._make_room(max(size, self._limit / _GRANTS))
                self.full = self._granted < size
            self._granted -= size
            return not self.full

    def _make_room(self, wanted: float) -> float:
        """Evicts the files that were used longest ago. Returns how many of the wanted bytes may be written."""
        self._folder.mkdir(parents=True, exist_ok=True)
        files: list[tuple[float, int, Path]] = []
        for path in own_files("pixels"):
            with suppress(FileNotFoundError):  # another process evicted it
                status = path.stat()
                files.append((status.st_mtime, status.st_size, path))
        room = self._limit - sum(size for _, size, _ in files)
        room = min(room, shutil.disk_usage(self._folder).free - SPARE_DISK_BYTES)
        for used, size, path in sorted(files):
            if room >= wanted or time.time() - used < PROTECTED_SECONDS:
                break
            path.unlink(missing_ok=True)
            room += size
        return min(room, wanted)


def _checksum(key: str, parts: Sequence[np.ndarray]) -> bytes:
    checksum = zlib.crc32(key.encode())
    for part in parts:
        checksum = zlib.crc32(part.data, checksum)
    return checksum.to_bytes(_CHECKSUM_BYTES, "little")
