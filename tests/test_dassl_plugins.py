"""Trainers that were written for Dassl."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import a3b2
from a3b2.engine.checkpoint import MODEL_FILE, read_checkpoint
from a3b2.records import read_predictions, read_record

TESTS = Path(__file__).parent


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
    (tmp_path / "options.yaml").write_text("TRAINER:\n  OFFSET:\n    GAIN: 0.0\n    PREC: fp32\n")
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


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("prec", "dtype"), [("fp16", torch.float16), ("fp32", torch.float32)])
def test_a_lone_dassl_trainer_follows_its_prec_on_cuda(lab, prec, dtype):
    settings = {"TRAINER.OFFSET.GAIN": 1.0, "TRAINER.OFFSET.PREC": prec}
    (folder,) = lab.run("Offset", settings=settings, protocol="fewshot", plugins=TESTS / "lone_dassl_trainer.py")
    assert f"CLIP is in {dtype}" in (folder / "log.txt").read_text()
