import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import a3b2
from a3b2.engine.checkpoint import MODEL_FILE, read_checkpoint
from a3b2.records import read_predictions, read_record
from a3b2.runs import code, methods
from a3b2.runs.workers import Worker
from tests.lab import REPO

TESTS = Path(__file__).parent
BASELINE = """
import torch
from a3b2.engine import TRAINER_REGISTRY, Classifier, ClipTrainer

class Shifted(Classifier):
    def build(self):
        self.shift = torch.nn.Parameter(torch.zeros(self.clip.embed_dim))

    def text_features(self):
        return self.frozen_text + self.options.GAIN * self.shift

@TRAINER_REGISTRY.register()
class Shift(ClipTrainer):
    model_class = Shifted
    options = {"GAIN": 1.0}
"""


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


def test_a_file_dropped_into_trainers_needs_no_other_edit_and_a_broken_one_disables_nothing(lab, tmp_path, monkeypatch):
    folder = tmp_path / "trainers"
    shutil.copytree(methods.TRAINERS, folder)
    (folder / "shift.py").write_text(BASELINE)
    (folder / "broken.py").write_text("import a_package_that_is_absent\n")
    (folder / "unparsable.py").write_text("def (:\n")
    shutil.copy(TESTS / "lone_dassl_trainer.py", folder)
    monkeypatch.setattr(methods, "TRAINERS", folder)
    monkeypatch.setattr(a3b2.trainers, "__path__", [str(folder)])

    assert "4 done" in lab.sweep("--methods", "shift,coop")
    message = lab.sweep("--methods", "broken", status=1)
    assert "ModuleNotFoundError: No module named 'a_package_that_is_absent'" in message
    assert "line 1" in message
    listing = lab.cli("list")
    assert "SyntaxError" in listing
    assert "lone_dassl_trainer:Offset" in listing


def test_the_released_methods_are_the_files_in_trainers():
    assert {name: code.release_digest(methods.TRAINERS / name) for name in code.RELEASED} == code.RELEASED


def test_the_engine_is_no_part_of_a_plugin_that_lies_beside_it():
    assert code.source_files(REPO / "train.py") == [REPO / "train.py"]


def test_an_edit_in_trainers_never_reuses_old_results(lab, tmp_path):
    checkout = shutil.copytree(REPO, tmp_path / "checkout", ignore=shutil.ignore_patterns(".*", "tests", "results"))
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


def test_a_checkout_runs_unchanged_beside_our_method_of_the_same_name(lab, tmp_path):
    checkout = shutil.copytree(
        TESTS / "dassl_repository", tmp_path / "theirs", ignore=shutil.ignore_patterns("__pycache__")
    )
    before = sorted(checkout.rglob("*")), sorted(lab.root.rglob("*"))
    assert "could mean coop or theirs:CoOp" in lab.sweep("--plugin", checkout, "--methods", "CoOp", status=1)

    *_, trained, novel = lab.run(["coop", "theirs:CoOp"], "eurosat", plugins=checkout)
    record = read_record(trained)
    assert (record.config["TRAINER.OFFSET.GAIN"], record.config["TASK"]) == (3.0, "B2N")  # from its own setup_cfg
    assert record.curves["lr"] == pytest.approx([0.1, 0.05])
    assert read_record(novel).digests.checkpoint == record.digests.checkpoint
    assert {name.partition(".")[0] for name in read_checkpoint(trained / MODEL_FILE)[0]} == {"norm"}
    assert "norm.running_mean" in read_checkpoint(trained / MODEL_FILE)[0]
    assert set(a3b2.table_frame(lab.output).method) == {"coop", "theirs:CoOp"}
    assert (sorted(checkout.rglob("*")), sorted(lab.root.rglob("*"))) == before
    assert not {"dassl", "clip"} & sys.modules.keys()


def test_a_checkouts_new_data_set_serves_its_trainer_through_train_py(lab):
    options = ("--plugin", TESTS / "dassl_repository", "--trainer", "dassl_repository:CoOp", "--backbone", lab.backbone)
    output = lab.process(
        sys.executable, TESTS.parent / "train.py", *options, "DATASET.NAME", "Shapes", "DATASET.NUM_SHOTS", 2
    )
    assert "* total: 27" in output


def test_a_lone_dassl_trainer_gets_the_stock_clip_and_its_options_from_yaml(lab, tmp_path):
    plugin = TESTS / "lone_dassl_trainer.py"
    (tmp_path / "options.yaml").write_text("TRAINER:\n  OFFSET:\n    GAIN: 0.0\n")
    folders = lab.run(
        ["zsclip", "Offset"],
        settings={"PRECISION": "fp32"},
        protocol="fewshot",
        plugins=plugin,
        config_file=tmp_path / "options.yaml",
    )
    np.testing.assert_allclose(*(read_predictions(folder).confidence for folder in folders), atol=1e-5)

    options = ("--plugin", plugin, "--trainer", "Offset", "--backbone", lab.backbone, "DATASET.NAME", "dtd")
    assert "reads the config key OFFSET" in lab.process(sys.executable, TESTS.parent / "train.py", *options, status=1)


def write_plugin(folder, *replacements):
    code = BASELINE
    for old, new in replacements:
        assert old in code
        code = code.replace(old, new)
    (folder / "mine.py").write_text(code)
    return folder / "mine.py"


def test_an_edit_to_a_helper_gives_one_new_row_over_all_data_sets(lab, tmp_path):
    plugin = write_plugin(tmp_path, ("import torch", "import torch\nimport my_helper"))
    photos, rows = shutil.copytree(lab.root / "dtd/images", tmp_path / "photos"), []
    for factor, datasets in ((1, ["digits"]), (2, ["digits", photos])):
        (tmp_path / "my_helper.py").write_text(f"FACTOR = {factor}")
        folders = lab.run("shift", datasets, plugins=plugin, eval_sample=6)
        rows.append({read_record(folder).identity.variant for folder in folders})
    assert [len(variants) for variants in rows] == [1, 1]
    assert rows[0] != rows[1]


def test_a_parameter_made_of_clips_own_tensor_trains_a_copy(lab, tmp_path):
    own = ("torch.zeros(self.clip.embed_dim)", "self.clip.image.projection[0]")
    shared = lab.trainer("zsclip", settings={"PRECISION": "auto", "DEVICE": "auto"}).clip.image.projection
    before = shared.clone()
    lab.run("shift", plugins=write_plugin(tmp_path, own))
    assert shared.equal(before)


def test_parameters_for_each_class_never_serve_as_many_other_classes(lab, tmp_path):
    plugin = write_plugin(tmp_path, ("torch.zeros(self.clip.embed_dim)", "torch.zeros_like(self.frozen_text)"))
    assert "cannot serve other classes" in lab.sweep("--plugin", plugin, "--methods", "shift", status=1)
    assert len(list(lab.output.rglob("result.json"))) == 1


def test_buffers_are_saved_if_training_changes_them_and_otherwise_rebuilt(lab, tmp_path):
    buffers = "self.register_buffer('steps', torch.zeros(1)); self.register_buffer('text', self.frozen_text)"
    plugin = write_plugin(
        tmp_path,
        ("        self.shift =", f"        {buffers}\n        self.shift ="),
        ("        return self.frozen_text", "        self.steps += self.training\n        return self.text"),
    )
    trained, _ = lab.run("shift", plugins=plugin)
    assert read_checkpoint(trained / MODEL_FILE)[0].keys() == {"shift", "steps"}
    assert a3b2.load_run(trained, ["a", "b"], plugin=plugin)._trainer.model.steps.item() == 2


def test_a_subclass_of_a_shipped_trainer_keeps_its_options(lab, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from a3b2.engine import TRAINER_REGISTRY\nfrom a3b2.trainers.coop import CoOp\n"
        "@TRAINER_REGISTRY.register()\nclass Mine(CoOp):\n    footnotes = 'One note.'\n"
    )
    record = read_record(lab.run("Mine", plugins=tmp_path / "mine.py", settings={"TRAINER.COOP.N_CTX": 3})[0])
    assert (record.cost.trainable, record.footnotes[0]) == (3 * 32, "One note.")


def test_losses_in_another_form_are_explained(lab, tmp_path):
    bare = ("    def text_features", "    def losses(self, x, y):\n        return self(x).sum()\n    def text_features")
    assert "with its weight" in lab.sweep("--plugin", write_plugin(tmp_path, bare), "--methods", "shift", status=1)
