"""A sweep on a real one-node Slurm."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.lab import REPO, assert_equal_outputs


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


@pytest.fixture
def slurm(monkeypatch):
    if not (shutil.which("slurmd") and shutil.which("munged") and os.geteuid() == 0):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs root, and Debian's slurm-wlm and munge")
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        monkeypatch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        daemons = subprocess.Popen(
            ["bash", REPO / "tests/slurm.sh", folder, free_port(), free_port()], stdout=log, stderr=log
        )
        try:
            wait_for(lambda: Path(folder, "node.pid").exists() and ask("sinfo", "-h", "-o", "%t") == ["idle"], 30)
            yield
        finally:
            ask("scancel", "--partition=test")
            daemons.terminate()
            daemons.wait()


def test_a_pre_empted_job_resumes_and_the_sweep_equals_a_local_one(lab, slurm):
    sweep = ("--backbone", lab.backbone, "--shots", 2, "OPTIM.MAX_EPOCH", 80, "DEVICE", "cpu")
    script = (
        "bash",
        "-c",
        f'source {REPO}/scripts/common.sh; a3b2 "$@"',
        "a3b2",
        "run",
        "--datasets",
        "dtd",
        "--seeds",
        "1,2",
    )
    resources = [f"--slurm-option={option}" for option in ("gpus_per_node=0", "cpus_per_task=2", "mem=1G")]
    with ThreadPoolExecutor() as pool:
        submitted = pool.submit(lab.process, *script, *sweep, "--slurm", *resources, OMP_NUM_THREADS="1")
        wait_for(lambda: any(lab.output.rglob("resume.pt")) or submitted.done() and submitted.result())
        (running,) = ask("squeue", "-h", "-t", "running", "-o", "%i")
        ask("scancel", "--signal=USR2", running)  # Slurm's warning before it pre-empts
        assert "Runs: 4 done, 0 skipped, 0 failed" in submitted.result()
    assert sum("Requeued job" in log.read_text() for log in lab.output.glob(".slurm/*.out")) == 1
    assert sum("Resuming after epoch" in log.read_text() for log in lab.output.rglob("log.txt")) == 1
    lab.elsewhere().process(*script, *sweep, OMP_NUM_THREADS="1")
    assert_equal_outputs(lab.output, lab.elsewhere().output)
