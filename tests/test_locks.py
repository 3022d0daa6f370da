"""Locks between processes, on a file system without flock."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from a3b2 import locks

LEASE_SECONDS = 2.0
HOLDER = f"""
import errno, fcntl, pathlib, socket, sys

def no_flock(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock = no_flock
if sys.argv[2] == "another node":
    socket.gethostname = lambda: "another-node"
from a3b2 import locks

locks.LEASE_SECONDS = {LEASE_SECONDS}
with locks.locked(pathlib.Path(sys.argv[1]), "holding"):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("place", ["this node", "another node"])
def test_a_lock_holds_while_its_process_lives_and_no_longer(tmp_path, monkeypatch, capsys, place):
    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE_SECONDS)
    path = tmp_path / "run" / ".lease"

    def take():
        with locks.locked(path, "training"):
            return True

    command = [sys.executable, "-c", HOLDER, path, place]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ThreadPoolExecutor() as pool, subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as holder:
        assert holder.stdout.readline() == b"held\n"
        assert (b"another-node" in path.read_bytes()) == (place == "another node")
        taken = pool.submit(take)
        time.sleep(1.5 * LEASE_SECONDS)
        assert not taken.done()
        holder.kill()
        holder.wait()
        assert taken.result(30)
    assert "Waiting for another process that is training" in capsys.readouterr().err
    assert list(path.parent.iterdir()) == []
