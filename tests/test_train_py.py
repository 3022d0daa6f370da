"""CoOp's command line."""

import numpy as np
import pytest
import torch

import a3b2
from a3b2.data import load_dataset
from a3b2.engine.checkpoint import MODEL_FILE, read_checkpoint, read_header, write_checkpoint
from a3b2.records import read_predictions, read_record
from tests.lab import REPO, assert_equal_runs, resolve

COOP_YAML = """
DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32
  NUM_WORKERS: 0
INPUT:
  SIZE: (32, 32)
  INTERPOLATION: "bicubic"
  PIXEL_MEAN: [0.48145466, 0.4578275, 0.40821073]
  TRANSFORMS: ["random_resized_crop", "random_flip", "normalize"]
OPTIM:
  NAME: "sgd"
  MAX_EPOCH: 2
  WARMUP_CONS_LR: 1e-5
TRAINER:
  COOP:
    CTX_INIT: "a photo of a"
    PREC: "fp32"
"""
BASE = ("DATASET.NUM_SHOTS", 2, "DATASET.SUBSAMPLE_CLASSES", "base", "OPTIM.MAX_EPOCH", 2)
NEW = ("--eval-only", "DATASET.SUBSAMPLE_CLASSES", "new")


def test_it_makes_the_runs_that_a_sweep_makes(lab):
    trained, novel = lab.elsewhere().run(seeds=0, settings={"TRAINER.A3B2.SCALE": 0.5})
    own = lab.output / trained.relative_to(lab.elsewhere().output)
    assert "* accuracy: " in lab.train("--trainer", "A3B2", "--seed", 0, *BASE, "TRAINER.A3B2.SCALE", 0.5)
    lab.train("--trainer", "A3B2", "--model-dir", own, *NEW)  # the seed and the scale come from the checkpoint
    for folder in (trained, novel):
        assert_equal_runs(folder, lab.output / folder.relative_to(lab.elsewhere().output))
    assert "2 skipped" in lab.sweep("--seeds", 0, "TRAINER.A3B2.SCALE", 0.5)


def test_a_yaml_file_in_coops_style_and_its_flags_work(lab, tmp_path):
    (tmp_path / "vit_b16_ctxv1.yaml").write_text(COOP_YAML)
    flags = ("--trainer", "CoOp", "--config-file", tmp_path / "vit_b16_ctxv1.yaml", "--root", lab.root, "--seed", 1)
    lab.train(
        *flags,
        "--transforms",
        "random_flip",
        "normalize",
        "--output-dir",
        lab.output / "a",
        "TRAINER.COOP.N_CTX",
        4,
        *BASE,
    )
    lab.train(*flags, "--output-dir", lab.output / "b", "--model-dir", lab.output / "a", "--load-epoch", 2, *NEW)
    record = read_record(lab.output / "a")
    assert (record.precision, record.config["INPUT.TRANSFORMS"]) == ("fp32", ["random_flip", "normalize"])
    assert set(a3b2.table_frame(lab.output).dropna().metric) == {"base", "novel", "hm"}


def test_a_folder_made_under_another_config_is_refused_with_the_keys(lab):
    flags = ("--trainer", "coop", "--output-dir", lab.output, *BASE)
    lab.train(*flags)
    before = (lab.output / "result.json").read_bytes()
    assert "Already finished" in lab.train(*flags)
    assert "OPTIM.LR was 0.002, is 0.5, SEED was 1, is 2" in lab.train(*flags, "--seed", 2, "OPTIM.LR", 0.5, status=1)
    assert "stage was 'training'" in lab.train(*flags, "--eval-only", "--model-dir", lab.output, status=1)
    assert (lab.output / "result.json").read_bytes() == before


@pytest.mark.parametrize("name", ["log.txt", "model.safetensors"])
def test_someone_elses_folder_is_left_alone(lab, tmp_path, name):
    (tmp_path / name).write_text("theirs")
    assert "not from this run" in lab.train("--trainer", "coop", "--output-dir", tmp_path, *BASE, status=1)
    assert (tmp_path / name).read_text() == "theirs"


def test_only_an_untrained_method_is_evaluated_without_weights(lab):
    assert "cannot be evaluated without --model-dir" in lab.train("--trainer", "coop", *NEW, status=1)
    assert "* total: 9" in lab.train("--trainer", "ZeroshotCLIP", *NEW)
    assert "trained with coop, not with kgcoop" in lab.train(
        "--trainer", "kgcoop", "--model-dir", lab.run("coop")[0], *NEW, status=1
    )


def test_what_no_protocol_does_is_kept_apart_in_tables(lab):
    flags = ("--trainer", "coop", "--output-dir")
    lab.train(*flags, lab.output / "all", "DATASET.NUM_SHOTS", 2, "OPTIM.MAX_EPOCH", 2, "TRAIN.CHECKPOINT_FREQ", 1)
    lab.train(*flags, lab.output / "seen", "--model-dir", lab.output / "all", *NEW)
    lab.train(*flags, lab.output / "early", "--model-dir", lab.output / "all", "--eval-only", "--load-epoch", 1)
    assert "trained=all" in read_record(lab.output / "seen").identity.tags
    assert "epoch=1" in read_record(lab.output / "early").identity.tags


@pytest.mark.parametrize("method", ["mmrl", "a3b2_plus", "gda"])
def test_a_base_model_that_is_tested_on_all_classes_takes_them_for_unseen_as_predict_does(lab, method):
    base = lab.run(method, settings={"PRECISION": "fp32"})[0]
    lab.train("--trainer", method, "--eval-only", "--model-dir", base, "--output-dir", lab.output / "all")
    record, scored = read_record(lab.output / "all"), read_predictions(lab.output / "all")
    assert {"trained=base", "test.UNSEEN=True"} <= set(record.identity.tags)

    images = [item.impath for item in load_dataset(resolve(method, protocol="fewshot", root=lab.root).cfg).scored]
    predicted = a3b2.load_run(base, record.scores.classnames, device="cpu").probabilities(images)
    np.testing.assert_allclose(scored.confidence, predicted.max(1), atol=1e-3)


def test_only_a_rule_for_unseen_classes_that_is_used_adds_a_tag(lab):
    def tested(method, *settings):
        folder = lab.output / "-".join([method, *settings])
        lab.train(
            "--trainer", method, "--eval-only", "--model-dir", lab.run(method)[0], "--output-dir", folder, *settings
        )
        return read_record(folder).identity.tags, read_predictions(folder).confidence

    unseen, as_seen = tested("mmrl"), tested("mmrl", "TEST.UNSEEN", "False")
    assert set(unseen[0]) - set(as_seen[0]) == {"test.UNSEEN=True"}
    assert not np.allclose(unseen[1], as_seen[1])
    assert not any("UNSEEN" in tag for tag in tested("coop")[0])


def test_a_transfer_takes_its_source_from_the_checkpoint(lab):
    source, target = lab.elsewhere().run("mmrlpp", "food101", protocol="xdataset")
    flags = ("--dataset-config-file", REPO / "configs/datasets/food101.yaml", "--output-dir", lab.output)
    lab.train("--trainer", "MMRLpp", "--eval-only", "--model-dir", source, *flags)
    assert_equal_runs(lab.output, target)
    assert read_record(lab.output).config["TRAINER.MMRLpp.BETA"] == 0.3


def test_an_authors_checkpoint_is_evaluated_and_marked(lab, tmp_path):
    torch.save({"state_dict": {"ctx": torch.ones(4, 32)}}, tmp_path / "model.pth.tar-200")
    flags = ("--trainer", "CoOp", "--model-dir", tmp_path, "--load-epoch", 200, "--output-dir", lab.output)
    lab.train(*flags, *NEW, "DATASET.NUM_SHOTS", 16)
    assert "model=imported" in read_record(lab.output).identity.tags


def test_no_train_no_test_resume_and_initial_weights(lab):
    flags = ("--trainer", "coop", *BASE)
    lab.train(*flags, "--no-train")
    assert not lab.output.exists()
    lab.train(*flags, "--output-dir", lab.output / "a", "TEST.NO_TEST", True)
    assert "epoch [" not in lab.train(*flags, "--output-dir", lab.output / "b", "--resume", lab.output / "a")
    lab.train(
        *flags,
        "--output-dir",
        lab.output / "c",
        "MODEL.INIT_WEIGHTS",
        lab.output / "a",
        "OPTIM.LR",
        0,
        "OPTIM.WARMUP_EPOCH",
        0,
    )
    assert read_record(lab.output / "c").digests.checkpoint == read_record(lab.output / "b").digests.checkpoint


def test_an_epoch_is_the_one_that_was_asked_for_and_overwrites_no_other(lab):
    settings = {"OPTIM.MAX_EPOCH": 3, "TRAIN.CHECKPOINT_FREQ": 1, "TEST.FINAL_MODEL": "best_val"}
    trained, novel = lab.run("coop", settings=settings)
    final = read_record(novel)
    lab.train("--trainer", "coop", "--model-dir", trained / "model-1.safetensors", *NEW)
    lab.train("--trainer", "coop", "--model-dir", trained, "--load-epoch", 3, *NEW)
    assert read_record(novel) == final
    for epoch in (1, 3):
        (folder,) = lab.output.glob(f"base2new/test_new/*/*/*/*epoch={epoch}*/seed1")
        assert read_record(folder).digests.checkpoint == read_header(trained / f"model-{epoch}.safetensors").digest
    flags = ("--trainer", "coop", "--model-dir", trained / "model-1.safetensors", "--load-epoch", 2)
    assert "not the checkpoint of epoch 2" in lab.train(*flags, *NEW, status=1)


def test_one_imported_checkpoint_never_overwrites_the_result_of_another(lab, tmp_path):
    for seed in (1, 2):
        torch.save({"state_dict": {"ctx": torch.full((4, 32), seed)}}, tmp_path / f"{seed}.pth")
    flags = ("--trainer", "CoOp", *NEW, "--model-dir")
    lab.train(*flags, tmp_path / "1.pth")
    assert "Give this one's --seed" in lab.train(*flags, tmp_path / "2.pth", status=1)
    lab.train(*flags, tmp_path / "2.pth", "--seed", 2)
    assert a3b2.table_frame(lab.output).query("metric == 'novel'").n.max() == 2


def test_a_model_that_is_older_than_a_key_is_evaluated_with_its_default(lab, tmp_path):
    key = "TRAINER.MMADAPTER.DROP_OVERFLOWS"
    tensors, header = read_checkpoint(lab.run("mma", shots=16, settings={key: False})[0] / MODEL_FILE)
    del header.config[key]
    write_checkpoint(tmp_path / MODEL_FILE, tensors, header)
    lab.train("--trainer", "mma", "--model-dir", tmp_path, "--output-dir", tmp_path / "scored", *NEW)
    assert read_record(tmp_path / "scored").config[key] is False


def test_mmrls_task_key_brings_its_values_for_the_data_set(lab, tmp_path):
    (tmp_path / "vit_b16.yaml").write_text("TRAINER: {MMRLpp: {REG_WEIGHT: 1.0, ALPHA: 0.5}}")
    flags = ("--trainer", "MMRLpp", "--config-file", tmp_path / "vit_b16.yaml", "--output-dir", lab.output)
    lab.train(*flags, *BASE, "TASK", "B2N")
    config = read_record(lab.output).config
    assert [config[f"TRAINER.MMRLpp.{key}"] for key in ("REG_WEIGHT", "BETA", "ALPHA")] == [3, 0.6, 0.5]


def test_a_checkpoint_brings_its_preprocessing_and_the_log_shows_a_prompt_and_the_time_left(lab):
    flags = ("--trainer", "cocoop", "--output-dir")
    log = lab.train(*flags, lab.output / "a", *BASE, "INPUT.INTERPOLATION", "bilinear")
    assert "3 classes, such as 'a photo of a apple.'" in log
    assert " eta 0:00:" in log
    lab.train(*flags, lab.output / "b", "--model-dir", lab.output / "a", *NEW)
    assert read_record(lab.output / "b").config["INPUT.INTERPOLATION"] == "bilinear"
