"""Runs that the first release stored. `format1/` holds what it wrote for the commands below."""

import shutil
from pathlib import Path

import pytest

import a3b2
from a3b2.records import read_record, read_start
from tests.lab import REPO, resolve
from tests.plugin import write_plugin

STORED = Path(__file__).with_name("format1")
SHORT = ("--seeds", 1, "--shots", 1, "--eval-sample", 4, "OPTIM.MAX_EPOCH", 1)
COMMANDS = {
    "own images": ("run", "--methods", "coop", "--datasets", "photos", "--template", "a {}, a colour.", *SHORT),
    "transfer": (
        "run",
        "--methods",
        "coop",
        "--protocol",
        "xdataset",
        "--source",
        "digits",
        "--datasets",
        "photos",
        *SHORT,
    ),
    "config file": (
        *("train", "--trainer", "coop", "--config-file", "other.yaml", "--output-dir", "output/given"),
        *("DATASET.NAME", "photos", "DATASET.NUM_SHOTS", 1),
    ),
    "plug-in": (
        *("train", "--trainer", "shift", "--plugin", "mine.py", "--output-dir", "output/plugin"),
        *("DATASET.NAME", "photos", "DATASET.NUM_SHOTS", 1, "OPTIM.MAX_EPOCH", 1),
    ),
}


def write_inputs(home):
    for label, name in enumerate(("black", "blue", "green", "red")):
        (home / "photos" / name).mkdir(parents=True)
        for index in range(3):
            (home / "photos" / name / f"{index}.ppm").write_bytes(b"P6 8 8 255\n" + bytes([index, label, 9] * 64))
    (home / "other.yaml").write_text("OPTIM: {MAX_EPOCH: 1}\nTRAINER: {COOP: {N_CTX: 1}}")
    write_plugin(home)


@pytest.fixture
def home(lab, tmp_path, monkeypatch):
    shutil.copytree(STORED, lab.output)
    write_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", COMMANDS)
def test_it_still_counts_as_done_and_is_not_rewritten(lab, home, name):
    before = contents(lab.output)
    printed = lab.cli(*COMMANDS[name])
    assert "0 done, 2 skipped" in printed or "Already finished" in printed
    assert contents(lab.output) == before


def test_the_stored_benchmark_run_counts_as_done(lab):
    folder = lab.output / "base2new/train_base/digits/shots_1/CoOp/base2new+MAX_EPOCH=2+sample=20/seed1"
    shutil.copytree(REPO / "tests/format1", folder)
    options = ("--methods", "coop", "--datasets", "digits", "--seeds", 1, "--shots", 1, "--eval-sample", 20)
    assert "1 done, 1 to do" in lab.cli("run", *options, "--dry-run", "OPTIM.MAX_EPOCH", 2)


def test_a_new_zero_shot_seed_would_join_the_stored_ones():
    folder = REPO / "results/eurosat/base2new/test_new/eurosat/shots_16/ZeroshotCLIP/general/seed1"
    assert read_record(folder).digests.training == resolve("zsclip").row.digest


def test_every_run_opens_and_is_in_the_tables():
    folders = [path.parent for path in STORED.rglob("result.json")]
    assert [read_start(folder).identity for folder in folders] == [read_record(folder).identity for folder in folders]
    accuracies = sorted(read_record(folder).scores.accuracy for folder in folders)
    table = a3b2.table_frame(STORED).query("metric != 'hm'")
    assert sorted(table[~table.dataset.str.startswith("average")]["mean"]) == pytest.approx(accuracies)
    assert len(accuracies) == 6


def test_it_does_not_count_for_changed_images(lab, home):
    (home / "photos/red/0.ppm").unlink()
    assert "0 done, 2 to do" in lab.cli(*COMMANDS["own images"], "--dry-run")
    flags = ("--trainer", "shift", "--plugin", "mine.py", "--eval-only", "--model-dir", "output/plugin")
    assert "are not those that" in lab.cli("train", *flags, "DATASET.NAME", "photos", status=1)


def test_a_plugins_checkpoint_knows_its_code(home):
    assert a3b2.load_run("output/plugin", plugin="mine.py").classes == ["black", "blue", "green", "red"]
    with pytest.raises(a3b2.UserError, match="has changed since"):
        a3b2.load_run("output/plugin", plugin=write_plugin(home, ("+ self.options", "- self.options")))
