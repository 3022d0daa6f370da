"""A sweep on a real one-node Slurm."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from a3b2.runs import slurm as slurm_runs
from a3b2.runs.execute import Outcome
from tests.lab import REPO, assert_equal_outputs
from tests.nvidia import install_driver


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
            wait_for(lambda: not ask("squeue", "--noheader"))  # slurmd does not stop while a job is completing
            daemons.terminate()
            daemons.wait()


def command(lab, *arguments):
    common = shlex.quote(str(REPO / "scripts/common.sh"))
    script = ("bash", "-c", f'source {common}; LAST_COMMAND=1 a3b2 "$@"', "a3b2", "run")
    return (*script, "--datasets", "dtd", "--backbone", lab.backbone, "--shots", 2, *arguments)


def on_slurm(*options):
    return "--slurm", *(f"--slurm-option={one}" for one in ("gpus_per_node=0", "cpus_per_task=2", "mem=1G", *options))


def jobs(field, states="all"):
    return ask("squeue", "--noheader", "--array", f"--states={states}", f"--format={field}")


@pytest.mark.slow
def test_a_pre_empted_job_resumes_and_the_sweep_equals_a_local_one(lab, slurm):
    sweep = command(lab, "--seeds", "1,2", "OPTIM.MAX_EPOCH", 80, "DEVICE", "cpu")
    with ThreadPoolExecutor() as pool:
        options = ("DATALOADER.NUM_WORKERS", 2, *on_slurm("time=10:00:00"))
        submitted = pool.submit(lab.process, *sweep, *options, OMP_NUM_THREADS="1")
        wait_for(lambda: any(lab.output.rglob("resume.pt")) or submitted.done() and submitted.result())
        assert jobs("%l") == ["10:00:00"] * 2
        (running,) = jobs("%i", "running")
        for name in ("TERM", "USR2"):  # as Slurm warns before it pre-empts
            ask("scancel", f"--signal={name}", running)
        assert "Runs: 4 done, 0 skipped, 0 failed" in submitted.result()
    assert len(set(re.findall(r"^started a3b2 .*: cpu", submitted.result(), re.MULTILINE))) == 4
    assert sum(log.read_text().count("Requeued job") for log in lab.output.glob(".slurm/*.out")) == 1
    assert sum("Resuming after epoch" in log.read_text() for log in lab.output.rglob("log.txt")) == 1
    lab.elsewhere().process(*sweep, OMP_NUM_THREADS="1")
    assert_equal_outputs(lab.output, lab.elsewhere().output)


def test_a_second_command_waits_for_the_queued_jobs(lab, slurm, monkeypatch, tmp_path):
    """The job that runs stops at a GPU that torch cannot use. The login node has one too, and still submits."""
    monkeypatch.setenv("PATH", install_driver(tmp_path, "3.0", "418.87.01"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")  # hides real cards, and not as a choice of the CPU
    ask("scontrol", "update", "PartitionName=test", "State=DOWN")  # takes jobs and starts none

    def submit_and_leave(seeds):
        with monkeypatch.context() as patch:
            patch.setattr(slurm_runs, "_as_they_end", lambda jobs, folder: [])
            return lab.sweep("--seeds", seeds, *on_slurm("time=0"))

    assert "Submitted 2 jobs" in submit_and_leave("1,2")
    assert jobs("%l") == ["UNLIMITED"] * 2
    output = submit_and_leave("1,2,3")
    assert "2 jobs are in the queue already" in output and "Submitted 1 jobs" in output
    assert len(jobs("%i")) == 3

    ask("scancel", "--partition=test")
    assert "Submitted 1 jobs" in submit_and_leave("1")
    ask("scontrol", "update", "PartitionName=test", "State=UP")
    output = lab.sweep(*on_slurm(), status=1)
    assert "Submitted 0 jobs" in output
    assert "cannot use this machine's Some GPU" in output
    assert not any(lab.output.rglob("result.json"))


def test_finished_runs_are_named_without_a_job(lab, slurm):
    lab.sweep()
    assert "Submitted 0 jobs" in lab.sweep("--name", "Second try", *on_slurm())
    assert "Second try" in lab.cli("table", lab.output)


def test_a_cancelled_job_ends_the_wait(lab, slurm, monkeypatch):
    monkeypatch.setattr(slurm_runs, "_QUEUE_POLL_SECONDS", 0)
    monkeypatch.setattr(slurm_runs, "_POLL_SECONDS", 0.1)
    ask("scontrol", "update", "PartitionName=test", "State=DOWN")
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: ask("scancel", *wait_for(lambda: jobs("%i"))))
        output = lab.sweep(*on_slurm(), status=1)
    assert "0 done, 0 skipped, 2 failed" in output and "ended early" in output


@pytest.mark.parametrize(("terminated", "status"), [(True, "done"), (False, "failed")])
def test_a_run_that_dies_of_slurms_warning_has_not_failed(lab, monkeypatch, terminated, status):
    statuses = iter(["failed", "done"])

    def finish_chain(chain, worker, report):
        if (ending := next(statuses)) == "failed" and terminated:
            signal.raise_signal(signal.SIGTERM)
        report(SimpleNamespace(folder=lab.output), Outcome(ending, ""))

    monkeypatch.setattr(slurm_runs, "finish_chain", finish_chain)
    before = signal.getsignal(signal.SIGTERM)
    try:
        assert [outcome.status for outcome in slurm_runs.ChainJob()(None).values()] == [status]
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [
        ("600", 600),
        ("90:01", 91),
        ("10:00:00", 600),
        ("2-3", 3060),
        ("2-3:04", 3064),
        ("1-00:00:30", 1441),
        ("0", 0),
        ("unlimited", 0),
    ],
)
def test_slurms_forms_of_a_time_limit(limit, minutes):
    assert slurm_runs.minutes(limit) == minutes


@pytest.mark.parametrize(
    ("options", "message"),
    [(on_slurm("time=10h"), "'10h' is not a time limit"), (("--slurm", "--devices", "cpu"), "for this machine")],
)
def test_a_mistaken_option_submits_nothing(lab, options, message):
    assert message in lab.sweep(*options, status=1)
    assert not lab.output.exists()
