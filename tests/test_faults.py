"""Kills, full disks and damaged files cost no finished result and give no wrong one."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from a3b2.engine import hardware
from a3b2.records import DamagedFile, read_predictions, read_record
from tests.killer import POINTS
from tests.lab import REPO, assert_equal_outputs, assert_equal_runs, interrupted_at


@pytest.mark.parametrize(("kills", "seeds"), [(len(POINTS), "1"), pytest.param(30, "0,1,2,3", marks=pytest.mark.slow)])
def test_a_sweep_killed_again_and_again_ends_as_a_clean_one(lab, kills, seeds):
    arguments = (
        *("run", "--backbone", lab.backbone, "--methods", "a3b2,promptsrc,prograd,mma", "--datasets", "dtd"),
        *("--shots", 3, "--seeds", seeds, "OPTIM.MAX_EPOCH", 3, "TRAINER.PROMPTSRC.GPA_MEAN", 2, "DEVICE", "cpu"),
    )
    output = lab.process(sys.executable, "-m", "tests.killer", kills, *arguments, cwd=REPO, OMP_NUM_THREADS="1")
    assert output.count("killed in") == kills
    assert all(f"killed in {point}" in output for point in POINTS)
    lab.elsewhere().process(sys.executable, "-m", "a3b2", *arguments, cwd=REPO, OMP_NUM_THREADS="1")
    assert_equal_outputs(lab.output, lab.elsewhere().output)
    assert not [path for path in lab.output.rglob("*") if path.suffix in (".partial", ".pt")]


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_a_script_stopped_by_a_signal_is_finished_by_the_same_command(lab, number):
    arguments = ("dtd", "1", "--backbone", str(lab.backbone), "--shots", "2", "OPTIM.MAX_EPOCH", "40", "DEVICE", "cpu")
    script = subprocess.Popen(
        ["bash", REPO / "scripts/a3b2/base2new_train.sh", *arguments],
        env={**os.environ, **lab.environment},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),  # ignored in background jobs
    )
    while not any(lab.output.rglob("resume.pt")) and script.poll() is None:
        time.sleep(0.01)
    script.send_signal(number)
    assert "Traceback" not in script.communicate()[1]
    assert script.returncode != 0
    for each in (lab, lab.elsewhere()):
        each.cli("run", "--stage", "train", "--datasets", arguments[0], "--seeds", *arguments[1:])
    assert "Resuming after epoch" in next(lab.output.rglob("log.txt")).read_text()
    assert_equal_outputs(lab.output, lab.elsewhere().output)


def interrupt(lab, **options):
    with interrupted_at(1):
        lab.run(**options)


def test_a_resumed_run_keeps_its_loss_scale(lab):
    settings = {"TRAINER.MMADAPTER.DROP_OVERFLOWS": True, "OPTIM.MAX_EPOCH": 8, "DATALOADER.TRAIN_X.BATCH_SIZE": 2}
    options = {"methods": "mma", "settings": settings | {"DEVICE": "cpu"}}
    interrupt(lab, **options)
    resumed, plain = (each.run(**options)[0] for each in (lab, lab.elsewhere()))
    dropped = read_record(resumed).curves["dropped"]
    assert dropped[0] == 1 > dropped[-1]
    assert_equal_runs(resumed, plain)


def test_precision_is_fixed_when_a_run_starts(lab, monkeypatch):
    monkeypatch.setattr(hardware, "cpu_multiplies_bf16", lambda: False)
    interrupt(lab, settings={"DEVICE": "cpu"})
    monkeypatch.setattr(hardware, "cpu_multiplies_bf16", lambda: True)
    assert read_record(lab.run(settings={"DEVICE": "cpu"})[0]).precision == "fp32"


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) * 3 // 4] ^= 0x40
    path.write_bytes(data)


@pytest.mark.parametrize(("name", "damage"), [("resume.pt", cut), ("resume.pt", flip), ("run.json", cut)])
def test_damage_to_an_unfinished_run(lab, name, damage):
    interrupt(lab)
    damage(next(lab.output.rglob(name)))
    lab.run()
    lab.elsewhere().run()
    assert_equal_outputs(lab.output, lab.elsewhere().output)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *((name, cut) for name in ("result.json", "run.json", "predictions.npz", "model.safetensors")),
        ("model.safetensors", flip),
        ("model.safetensors", os.unlink),
    ],
)
def test_damage_to_a_finished_run_whose_evaluation_is_pending(lab, name, damage):
    lab.sweep("--stage", "train")
    damage(next(lab.output.rglob(name)))
    lab.sweep("--stage", "test")
    lab.elsewhere().run()
    assert_equal_outputs(lab.output, lab.elsewhere().output)


def test_deleting_weights_to_save_space_costs_no_result(lab):
    (lab.run()[0] / "model.safetensors").unlink()
    assert "0 done, 2 skipped" in lab.sweep()


@pytest.mark.parametrize("writes", range(7))
def test_a_full_disk(lab, monkeypatch, writes):
    finished = lab.run(seeds=2)
    before = [(folder / "result.json").read_bytes() for folder in finished]
    left = iter(range(writes))

    def fsync(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        output = lab.sweep("--seeds", "1,2", status=1)
    assert "No space left on device" in output
    assert "Traceback" not in output
    assert [(folder / "result.json").read_bytes() for folder in finished] == before
    lab.run()
    lab.elsewhere().run(seeds=[1, 2])
    assert_equal_outputs(lab.output, lab.elsewhere().output)


def test_finished_runs_need_no_writing_and_an_unusable_output_folder_is_one_message(lab):
    lab.run()
    stamps = {path: path.stat().st_mtime_ns for path in lab.output.rglob("*")}
    lab.run()
    assert stamps == {path: path.stat().st_mtime_ns for path in lab.output.rglob("*")}
    output = lab.sweep("--output", next(lab.output.rglob("log.txt")) / "below_a_file", status=1)
    assert "Not a directory" in output
    assert "Traceback" not in output


def test_with_the_weights_cached_no_connection_is_made(lab, monkeypatch):
    import socket

    from a3b2.clip import find_backbone

    find_backbone("ViT-B/16").weights_file()
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda *args: attempts.append(args))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **kwargs: attempts.append(args))
    lab.cli("run", "--methods", "zsclip", "--datasets", "digits", "--seeds", 1, "--eval-sample", 5)
    assert attempts == []


def test_any_flipped_byte_of_the_predictions_is_harmless_or_reported(lab):
    folder = lab.run("zsclip", protocol="fewshot")[0]
    whole, expected = (folder / "predictions.npz").read_bytes(), read_predictions(folder)
    for position in range(len(whole)):
        (folder / "predictions.npz").write_bytes(
            whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :]
        )
        with contextlib.suppress(DamagedFile):
            assert all(map(np.array_equal, read_predictions(folder), expected))
