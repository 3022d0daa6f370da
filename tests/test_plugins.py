import shutil
from pathlib import Path

import a3b2
from a3b2.engine.checkpoint import MODEL_FILE, read_checkpoint
from a3b2.records import read_record
from tests.lab import copy_checkout
from tests.plugin import BASELINE, write_plugin

TESTS = Path(__file__).parent


def test_a_file_dropped_into_trainers_needs_no_other_edit_and_a_broken_one_disables_nothing(lab, tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    folder = checkout / "trainers"
    (folder / "shift.py").write_text(BASELINE)
    (folder / "broken.py").write_text("import a_package_that_is_absent\n")
    (folder / "unparsable.py").write_text("def (:\n")
    shutil.copy(TESTS / "lone_dassl_trainer.py", folder)

    sweep = ("run", "--backbone", lab.backbone, "--datasets", "dtd", "--seeds", 1, "--shots", 1, "OPTIM.MAX_EPOCH", 1)
    ran, message, listing = lab.commands(
        checkout, (*sweep, "--methods", "shift,coop"), (*sweep, "--methods", "broken"), ("list",)
    )
    assert "4 done" in ran
    assert "ModuleNotFoundError: No module named 'a_package_that_is_absent'" in message
    assert "line 1" in message
    assert "SyntaxError" in listing
    assert "lone_dassl_trainer:Offset" in listing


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
