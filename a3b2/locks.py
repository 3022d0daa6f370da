"""A lock between processes that outlives no holder, on any file system."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

# All processes that share a lock must agree on this.
LEASE_SECONDS = 60.0


@contextlib.contextmanager
def locked(path: Path, work: str) -> Iterator[None]:
    """Holds the lock file `path`. While another process holds it, says that this one waits for its `work`.

    Cluster file systems may lack flock, or keep it within one node. So the lock is a lease that its holder renews. That
    of a dead process is taken over at once on the same machine, and after `LEASE_SECONDS` from another.
    """
    from filelock import SoftFileLease, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lease = SoftFileLease(path, lease_duration=LEASE_SECONDS)
    try:
        lease.acquire(timeout=0.2)  # long enough to clear away a dead process's lease
    except Timeout:
        print(f"Waiting for another process that is {work}", file=sys.stderr)
        lease.acquire(poll_interval=0.5)
    try:
        yield
    finally:
        lease.release()
