"""An edit to a method's code never reuses old results."""

import shutil
import sys
from pathlib import Path

import pytest

import a3b2
from a3b2.engine.checkpoint import MODEL_FILE, read_checkpoint, write_checkpoint
from a3b2.output_parser.reading.run import only_tags
from a3b2.records import read_record
from a3b2.runs import code, methods
from a3b2.runs.workers import Worker
from tests.lab import REPO, copy_checkout
from tests.plugin import BASELINE, write_plugin


def test_a_plugin_file_is_a_method_and_an_edit_to_it_is_a_new_variant(lab, tmp_path, caplog):
    plugin = tmp_path / "mine.py"
    plugin.write_text(BASELINE)
    assert "mine:Shift" in lab.cli("list", "--plugin", plugin)
    first = lab.run(["zsclip", "shift"], plugins=plugin)[2]
    assert set(a3b2.table_frame(lab.output).method) == {"zsclip", "mine:Shift"}

    plugin.write_text(BASELINE + "# a comment\n")
    assert lab.run("shift", plugins=plugin)[0] == first
    plugin.write_text(BASELINE.replace("+ self.options", "- self.options"))
    assert "rev=" in read_record(lab.run("shift", plugins=plugin)[0]).identity.variant

    image = next(lab.root.rglob("*.jpg"))
    assert "Give its --plugin again" in lab.cli("predict", first, image, status=1)
    assert "apple" in lab.cli("predict", first, image, "--plugin", plugin)
    assert "mine:Shift was edited since" in caplog.text


def test_the_released_methods_are_the_files_in_trainers():
    assert {name: code.release_digest(methods.TRAINERS / name) for name in code.RELEASED} == code.RELEASED


def test_the_engine_is_no_part_of_a_plugin_that_lies_beside_it():
    assert code.source_files(REPO / "train.py") == [REPO / "train.py"]


def test_an_edit_in_trainers_never_reuses_old_results(lab, tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    (checkout / "trainers/shift.py").write_text(BASELINE)
    script = f"""
import pathlib, a3b2
def after(file, old, new):
    path = pathlib.Path("trainers", file)
    path.write_text(path.read_text().replace(old, new))
    folders = a3b2.run(["shift", "kgcoop", "mma"], "dtd", protocol="fewshot", seeds=1, shots=1,
                       backbone={str(lab.backbone)!r}, settings={{"OPTIM.MAX_EPOCH": 2}})
    print("folders", *folders)
after("coop.py", "", "")
after("coop.py", "import torch\\n", "import torch  # a comment\\n\\n")
after("shift.py", "+ self.options", "+ 2 * self.options")
after("coop.py", "replace(1, self.ctx)", "replace(1, 2 * self.ctx)")
after("coop.py", "replace(1, 2 * self.ctx)", "replace(1, self.ctx)")
"""
    lines = lab.process(sys.executable, "-B", "-c", script, cwd=checkout).splitlines()
    first, commented, dropped_in, inherited, restored = (
        list(map(Path, line.split()[1:])) for line in lines if line.startswith("folders")
    )
    assert commented == first
    assert [a != b for a, b in zip(first, dropped_in, strict=True)] == [True, False, False]
    assert [a != b for a, b in zip(dropped_in, inherited, strict=True)] == [False, True, False]
    assert restored == dropped_in
    assert "code=" in read_record(inherited[1]).identity.variant
    for old, new in zip(first[:2], inherited[:2], strict=True):  # the edited code is what ran
        assert read_record(old).digests.checkpoint != read_record(new).digests.checkpoint


def test_a_worker_refuses_code_that_was_edited_after_the_plan(tmp_path):
    plugin = tmp_path / "mine.py"
    plugin.write_text(BASELINE)
    method = methods.find_methods([plugin]).find("shift")
    plugin.write_text(BASELINE.replace("+ self.options", "- self.options"))
    with pytest.raises(a3b2.UserError, match="edited after this sweep began"):
        Worker().call(method.load, fresh=True)
    assert method.load().__name__ == "Shift"  # this process still has the planned code


def test_an_edit_to_a_helper_gives_one_new_row_over_all_data_sets(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python's own cache misses an edit within a second
    uses = ("import torch", "import torch\nimport my_helper"), ("self.options.GAIN", "my_helper.FACTOR")
    plugin, photos = write_plugin(tmp_path, *uses), shutil.copytree(lab.root / "dtd/images", tmp_path / "photos")

    def records(factor, plugin, *datasets):
        (tmp_path / "my_helper.py").write_text(f"FACTOR = {factor}")
        return list(map(read_record, lab.run("shift", datasets, plugins=plugin, eval_sample=6)))

    first, second = records(1, plugin, "dtd"), records(2, plugin, "dtd", photos)
    (tag,) = {only_tags(record.identity.variant, "rev") for record in second}
    assert tag and not only_tags(first[0].identity.variant, "rev")
    other_plugin = records(3, shutil.copy(plugin, tmp_path / "other.py"), "dtd")
    assert len({runs[0].digests.checkpoint for runs in (first, second, other_plugin)}) == 3


@pytest.mark.parametrize(
    ("line", "imported"),
    [
        ("from .a3b2 import A3B2", ["a3b2.py"]),
        ("from . import mma", ["mma.py"]),
        ("from trainers.maple import MaPLe", ["maple.py", "coop.py"]),
        ("from a3b2.trainers import coop", ["coop.py"]),
        ("from a3b2.trainers._ops.gate import G", ["_ops/gate.py", "_ops/__init__.py", "rpo.py"]),
        ("import a3b2, a3b2.engine, trainers", []),
    ],
)
def test_each_spelling_of_an_import_is_followed(tmp_path, monkeypatch, line, imported):
    folder = shutil.copytree(methods.TRAINERS, tmp_path / "trainers")
    monkeypatch.setattr(a3b2.trainers, "__path__", [str(folder)])
    (folder / "_ops").mkdir()
    for name, text in (("mine.py", line), ("_ops/__init__.py", "X = 1"), ("_ops/gate.py", "from ..rpo import RPO")):
        (folder / name).write_text(text)
    assert code.source_files(folder / "mine.py") == [folder / name for name in ("mine.py", *imported)]


def test_an_evaluation_with_other_code_is_kept_apart(lab, tmp_path):
    trained, _ = lab.run("shift", plugins=write_plugin(tmp_path))
    plugin = write_plugin(tmp_path, ("+ self.options", "- self.options"))
    options = ("--plugin", plugin, "--trainer", "shift", "--eval-only", "--model-dir", trained)
    lab.train(*options, "--output-dir", tmp_path / "scored", "DATASET.SUBSAMPLE_CLASSES", "new")
    assert "code=" in read_record(tmp_path / "scored").identity.variant


def test_an_edit_to_a_case_gives_one_new_row_over_all_data_sets(lab, tmp_path):
    def variants(cases, *datasets):
        (tmp_path / "mine.yaml").write_text(f"RECIPE: {{CASES: [{cases}]}}")
        folders = lab.run("coop", datasets, config_file=tmp_path / "mine.yaml", protocol="fewshot")
        return {only_tags(read_record(folder).identity.variant, "rev") for folder in folders}

    old, new = (f"{{datasets: [dtd, eurosat], OPTIM.LR: {rate}}}" for rate in (0.1, 0.2))
    assert variants(old, "dtd", "eurosat") == {""}
    (edited,) = variants(new, "caltech101")  # whose own settings are as before
    assert edited
    assert variants(new, "dtd", "eurosat") == {edited}
    assert variants(new + ", {datasets: [ucf101], OPTIM.LR: 0.3}", "dtd") == {edited}
    (again,) = variants(new + ", {datasets: [caltech101], OPTIM.LR: 0.3}", "dtd", "caltech101")
    assert again not in (edited, "")
    assert variants(old, "dtd", "caltech101") == {""}


def test_a_model_that_is_older_than_a_key_is_evaluated_with_its_default(lab, tmp_path):
    key = "TRAINER.MMADAPTER.DROP_OVERFLOWS"
    tensors, header = read_checkpoint(lab.run("mma", shots=16, settings={key: False})[0] / MODEL_FILE)
    del header.config[key]
    write_checkpoint(tmp_path / MODEL_FILE, tensors, header)
    options = ("--trainer", "mma", "--eval-only", "--model-dir", tmp_path, "--output-dir", tmp_path / "scored")
    lab.train(*options, "DATASET.SUBSAMPLE_CLASSES", "new")
    assert read_record(tmp_path / "scored").config[key] is False
