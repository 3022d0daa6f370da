"""The files of a run: their size, and deleting them and nothing else."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

from a3b2 import records
from a3b2.errors import UserError
from a3b2.locks import LEASE_SECONDS

_LEASE = ".lease"
# In the order of deletion: if that is interrupted, what remains is an unfinished run that can be removed again.
_PATTERNS = (
    *(records.RESULT_FILE, records.PREDICTIONS_FILE, "model.safetensors", "model-[0-9]*.safetensors", "resume.pt"),
    *("tensorboard/events.out.tfevents.*", "split.json", "log.txt", ".*.partial", ".lock"),
    *(records.ERROR_FILE, records.LABELS_FILE, records.START_FILE),
)


def files_of(folder: Path) -> list[Path]:
    return [path for pattern in _PATTERNS for path in folder.glob(pattern) if not path.is_dir()]


def size_of(folder: Path) -> int:
    size = 0
    for path in files_of(folder):
        with contextlib.suppress(FileNotFoundError):  # a run in progress replaces its files
            size += path.lstat().st_size
    return size


def is_running(folder: Path) -> bool:
    """Whether a process has renewed its lease lately. This only looks, so it works on a read-only output."""
    with contextlib.suppress(FileNotFoundError):
        return time.time() - (folder / _LEASE).stat().st_mtime < LEASE_SECONDS
    return False


def remove_runs(folders: Sequence[Path], output: Path) -> list[Path]:
    """Deletes all of the runs, or none if one is in progress. Returns the folders that still hold something else."""
    from filelock import SoftFileLease, Timeout

    # Each lease has a thread that renews it, so they are taken one at a time: first to look, then to delete.
    for deleting in (False, True):
        for folder in folders:
            try:
                with SoftFileLease(folder / _LEASE, lease_duration=LEASE_SECONDS).acquire(timeout=0.2):
                    for path in files_of(folder) if deleting else ():
                        path.unlink()
            except Timeout:
                raise UserError(
                    f"{folder} is in progress. Stop it, or wait for it, and give the command again."
                ) from None
    for folder in folders:
        below_output = [parent for parent in (folder, *folder.parents) if output in parent.parents]
        for empty in (folder / "tensorboard", *below_output):
            with contextlib.suppress(OSError):
                empty.rmdir()
    return [folder for folder in folders if folder.is_dir() and any(folder.iterdir())]
