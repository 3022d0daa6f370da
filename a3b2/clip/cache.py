"""Frozen features on disk, by a digest of everything that went into them.

A key covers the bytes of the input or of its file, so an entry cannot go stale. The cache only ever saves time:
when it is damaged, locked, full or read-only, features are computed.
"""

import contextlib
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from a3b2.cache import limit
from a3b2.files import cache_dir

_SCHEMA = "CREATE TABLE IF NOT EXISTS features (key BLOB UNIQUE, checksum INTEGER, value BLOB)"
_one_thread = threading.Lock()  # SQLite would make the others sleep and try again
_PAUSE_SECONDS = 30  # after it was locked or full: a GPU computes features sooner than we could wait for them
_SLACK_BYTES = 20e6  # more than one call stores before it evicts
_paused_until: dict[Path, float] = {}


def cache_file() -> Path:
    return cache_dir() / "features.sqlite"


@contextlib.contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    cache_file().parent.mkdir(parents=True, exist_ok=True)
    with _one_thread:
        if time.monotonic() < _paused_until.get(cache_file(), 0):
            raise sqlite3.OperationalError("paused")
        try:
            with contextlib.closing(sqlite3.connect(cache_file(), timeout=1)) as database, database:
                database.execute("PRAGMA synchronous = OFF")  # checksums catch what a crash tears
                database.execute("PRAGMA page_size = 8192")  # the default page would hold only one feature
                database.execute(_SCHEMA)
                yield database
        except sqlite3.OperationalError:
            _paused_until[cache_file()] = time.monotonic() + _PAUSE_SECONDS
            raise
        except sqlite3.DatabaseError:  # corrupt
            cache_file().unlink(missing_ok=True)
            raise


def fetch(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    found = {}
    if limit("features"):
        with contextlib.suppress(sqlite3.Error, OSError), _database() as database:
            query = f"SELECT key, checksum, value FROM features WHERE key IN ({', '.join('?' * len(keys))})"
            for key, checksum, value in database.execute(query, keys):
                if key in keys and isinstance(value, bytes) and checksum == zlib.crc32(key + value):
                    found[key] = value
    return found


def store(entries: dict[bytes, bytes]) -> None:
    if not (entries and limit("features")):
        return
    with contextlib.suppress(OSError), _one_thread:
        if cache_file().stat().st_size > limit("features") + _SLACK_BYTES:  # the cap was lowered; it cannot shrink
            cache_file().unlink()
    with contextlib.suppress(sqlite3.Error, OSError), _database() as database:
        rows = [(key, zlib.crc32(key + value), value) for key, value in entries.items()]
        database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)
        used = "SELECT (page_count - freelist_count) * page_size"
        used += " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        oldest_tenth = "SELECT min(rowid) + (max(rowid) - min(rowid)) / 10 FROM features"
        while database.execute(used).fetchone()[0] > limit("features"):
            if not database.execute(f"DELETE FROM features WHERE rowid <= ({oldest_tenth})").rowcount:
                break
