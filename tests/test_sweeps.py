"""`a3b2 run`: identities, folders, skipping, failing and workers."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import a3b2
from a3b2.config import CONFIGS
from a3b2.engine.checkpoint import MODEL_FILE, read_checkpoint, read_header, write_checkpoint
from a3b2.errors import UserError
from a3b2.records import read_record
from tests.lab import assert_equal_outputs


def test_folders_are_coops(lab):
    plan = "".join(
        lab.cli(
            "run", "--dry-run", "--methods", "mma", "--datasets", "digits", "--seeds", 2, "--protocol", protocol, *more
        )
        for protocol, *more in (["base2new"], ["fewshot"], ["xdataset", "--source", "dtd"])
    )
    for folder in (
        "base2new/train_base/digits/shots_16/MultiModalAdapter/base2new/seed2",
        "base2new/test_new/digits/shots_16/MultiModalAdapter/base2new/seed2",
        "digits/MultiModalAdapter/fewshot_16shots/seed2",
        "evaluation/MultiModalAdapter/transfer+source=dtd+splitfile=",
    ):
        assert f"output/{folder}" in plan
    assert not lab.output.exists()


def test_finished_runs_are_skipped_whatever_does_not_change_a_result(lab, tmp_path):
    assert "Runs: 4 done, 0 skipped" in lab.sweep("--seeds", "0,1")
    moved = shutil.copytree(lab.root / "caltech-101", tmp_path / "moved" / "caltech-101").parent
    harmless = ("--root", moved, "DATALOADER.NUM_WORKERS", 3, "TRAIN.PRINT_FREQ", 1, "OPTIM.MOMENTUM", 0.9)
    assert "Runs: 0 done, 4 skipped" in lab.sweep("--seeds", "0,1", *harmless)


def test_a_changed_setting_gets_its_own_folder_and_row(lab):
    first, second = lab.run()[0], lab.run(settings={"OPTIM.LR": 0.01}, split="val", eval_sample=4)[0]
    weights = read_record(second).digests.weights[:6]
    assert second.parent.name.startswith(f"base2new+tiny+weights={weights}+LR=0.01+MAX_EPOCH=2+sample=4+split=val")
    assert (read_record(first).scores.total, read_record(second).scores.total) == (9, 4)
    assert a3b2.table_frame(lab.output).variant.nunique() == 2


def test_an_edited_recipe_never_reuses_or_joins_old_results(lab, tmp_path):
    recipe = shutil.copy(CONFIGS / "trainers/general.yaml", tmp_path / "mine.yaml")
    old = lab.run(config_file=recipe)
    text = recipe.read_text()
    recipe.write_text(text.replace("0.001", "0.002"))
    new = lab.run(config_file=recipe, seeds=[2, 1])
    assert {folder.parent for folder in new}.isdisjoint(folder.parent for folder in old)
    assert len({read_record(folder).identity.row for folder in new}) == 1
    assert lab.run(config_file=recipe, seeds=[2, 1]) == new
    recipe.write_text(text)
    assert lab.run(config_file=recipe) == old


def test_changed_images_never_reuse_old_results(lab, tmp_path):
    photos = shutil.copytree(lab.root / "dtd/images", tmp_path / "photos")
    old = lab.run(datasets=photos, protocol="fewshot")[0]
    assert (old / "split.json").exists()
    next(photos.rglob("*.jpg")).unlink()
    assert lab.run(datasets=photos, protocol="fewshot")[0] != old


def test_an_option_of_one_method_leaves_the_others_as_they_are(lab):
    folders = lab.run(["a3b2", "coop", "zsclip"], settings={"TRAINER.A3B2.RANK": 2}, protocol="fewshot")
    variants = [read_record(folder).identity.row.setting_tags for folder in folders]
    assert variants == [["MAX_EPOCH=2", "RANK=2"], ["MAX_EPOCH=2"], []]


def test_an_evaluation_is_redone_when_its_training_run_has_changed(lab):
    trained, novel = lab.run()
    before = read_record(novel).digests.checkpoint
    tensors, header = read_checkpoint(trained / MODEL_FILE)
    write_checkpoint(trained / MODEL_FILE, {name: t + 0.01 for name, t in tensors.items()}, header)  # as on a GPU
    (trained / "result.json").unlink()
    assert "1 done" in lab.sweep("--stage", "train")
    assert "1 done, 1 skipped" in lab.sweep()
    assert read_record(novel).digests.checkpoint == read_record(trained).digests.checkpoint != before


def test_a_sweep_goes_on_past_failures_and_names_a_corrupt_image(lab, tmp_path):
    root = tmp_path / "data"
    for folder in ("dtd", "eurosat"):
        shutil.copytree(lab.root / folder, root / folder)
    for image in (root / "dtd/images/apple").iterdir():
        image.write_bytes(b"not a JPEG")
    output = lab.sweep("--root", root, "--datasets", "dtd,food101,eurosat", "DATALOADER.NUM_WORKERS", 1, status=1)
    assert "Runs: 2 done, 0 skipped, 4 failed" in output
    assert "apple/apple_" in output
    assert "a3b2 data download food101" in output
    assert "Traceback" not in output


def test_missing_images_and_long_class_names_are_found_before_training(lab, tmp_path):
    photos = shutil.copytree(lab.root / "dtd/images", tmp_path / "photos")
    (photos / "ferry").rename(photos / ("z " * 80).strip())
    assert "z z z" in lab.sweep("--datasets", photos, "--protocol", "fewshot", status=1)
    root = shutil.copytree(lab.root / "dtd", tmp_path / "data" / "dtd").parent
    shutil.rmtree(root / "dtd/images/apple")
    assert "apple_" in lab.sweep("--root", root, "--datasets", "dtd", status=1)
    assert not lab.output.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--methods", "mapel"), "Did you mean 'maple'"),
        (("--datasets", "caltech11"), "Did you mean 'caltech101'"),
        (("--protocol", "base2novel"), "Did you mean 'base2new'"),
        (("TRAINER.A3B2.RANKS", "2"), "Did you mean 'TRAINER.A3B2.RANK'"),
        (("TRAINER.A3B2.BRANCHES", "txt"), "Did you mean 'text'"),
        (("--seed", "1"), "Did you mean '--seeds'"),
        (("--seeds", "one"), "whole numbers"),
        (("--seeds", "-1"), "seed must be between"),
        (("--shots", "0"), "Shots must be at least 1"),
        (("--shots", "-2"), "Shots must be at least 1"),
        (("--template", "a bird"), "must hold one {}"),
        (("--devices", "99"), "no device 'cuda:99'"),
        (("DEVICE", "tpu"), "no device 'tpu'"),
        (("SEED", "3"), "use --seeds"),
        (("INPUT.SIZE", "(224, 224)"), "tiny takes (32, 32)"),
        (("--config-file", "absent.yaml"), "does not exist"),
        (("--datasets", "imagenet_a"), "test set only"),
        (("--datasets", "imagenet", "--split", "val"), "no validation images"),
        (("--datasets", "imagenet", "TEST.FINAL_MODEL", "best_val"), "must not select on its test split"),
        (("OPTIM.ADAM_BETA1", "1.5"), "Invalid beta"),
        (("OPTIM.STEPSIZE", "[]"), "cannot be empty"),
        (("INPUT.PIXEL_STD", "0,0,0"), "three numbers each"),
        (("INPUT.COLORJITTER_H", "0.9"), "above 0.5"),
        (("MODEL.HEAD.NAME", "mlp"), "nothing here uses it"),
        (("--methods", "mmrlpp", "TRAINER.MMRLpp.RES_LORA_DIM", "0"), "at least 1"),
        (("--slurm-option", "time=5"), "needs --slurm"),
        (("--stage", "test"), "Train it first"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, tuple) else "",
)
def test_a_mistake_is_one_message_before_any_work(lab, arguments, message):
    output = lab.sweep(*arguments, status=1)
    assert output.count(message) == 1
    assert not lab.output.exists()


def test_best_val_keeps_the_epoch_that_was_best_on_validation(lab):
    settings = {"TEST.FINAL_MODEL": "best_val", "OPTIM.MAX_EPOCH": 4, "TRAIN.CHECKPOINT_FREQ": 1, "OPTIM.LR": 0.05}
    folder = lab.run(settings=settings, protocol="fewshot")[0]
    curve = read_record(folder).curves["val_accuracy"]
    best = folder / f"model-{curve.index(max(curve)) + 1}.safetensors"
    assert read_header(best).digest == read_record(folder).digests.checkpoint


def test_the_python_interface_finishes_the_rest_and_then_raises(lab):
    with pytest.raises(UserError, match="2 done, 0 skipped, 2 failed"):
        lab.run(datasets=["imagenet_r", "dtd"])


def test_two_workers_give_the_runs_of_a_serial_sweep(lab):
    options = {"methods": ["a3b2", "coop"], "seeds": [1, 2], "settings": {"DEVICE": "cpu"}}
    lab.run(**options)
    lab.elsewhere().run(**options, devices=["cpu", "cpu"])
    assert_equal_outputs(lab.output, lab.elsewhere().output)


def test_two_processes_given_the_same_runs_share_them(lab):
    command = (sys.executable, "-m", "a3b2", "run", "--backbone", lab.backbone, "--datasets", "dtd", "--shots", 2)
    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(lambda _: lab.process(*command, cwd=CONFIGS.parent), range(2)))
    assert sum(output.count("\ndone ") + output.startswith("done ") for output in outputs) == 6
    lab.elsewhere().cli(*command[3:])
    assert_equal_outputs(lab.output, lab.elsewhere().output)


def test_a_worker_sees_its_own_gpu_among_the_visible_ones(monkeypatch):
    from a3b2.runs.workers import device_environment

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    assert [device_environment(device, [device])["CUDA_VISIBLE_DEVICES"] for device in ("1", "cpu")] == ["7", ""]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{CASES: [{datasets: [caltech11], OPTIM.LR: 0.5}]}", "Did you mean 'caltech101'"),
        ("{CASES: [{shots: 2, OPTIM.LR: 0.5}]}", "Expected `array`"),
        ("{FOOTNOTES: hello}", "Expected `array"),
        ("{CASE: []}", "unknown field `CASE`"),
        ("{BASE: mine.yaml}", "its own RECIPE.BASE"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(lab, tmp_path, section, message):
    (tmp_path / "mine.yaml").write_text(f"RECIPE: {section}")
    assert message in lab.sweep("--config-file", tmp_path / "mine.yaml", status=1)


def test_a_case_names_a_data_set_in_either_spelling(lab, tmp_path):
    (tmp_path / "mine.yaml").write_text("RECIPE: {CASES: [{datasets: [DescribableTextures], OPTIM.LR: 0.5}]}")
    folders = lab.run(datasets=["dtd", "eurosat"], config_file=tmp_path / "mine.yaml", protocol="fewshot")
    assert [read_record(folder).config["OPTIM.LR"] for folder in folders] == [0.5, 0.0003]
