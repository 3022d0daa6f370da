"""Ordinary habits of research, through the documented interfaces. None may mix runs that differ, or lose one."""

import shutil
import sys

import pytest

import a3b2
from a3b2.records import read_record
from tests.lab import copy_checkout, replace_in
from tests.plugin import BASELINE, write_plugin

OTHER_SIGN = ("+ self.options", "- self.options")
FEW = {"protocol": "fewshot"}


def cells(output):
    """The table's entries, without the averages."""
    frame = a3b2.table_frame(output)
    return frame[~frame.dataset.str.startswith("average")]


def photos_in(lab, folder, *left_out):
    return shutil.copytree(lab.root / "dtd/images", folder, ignore=shutil.ignore_patterns(*left_out))


def add_class(lab, photos, name="car"):
    shutil.copytree(lab.root / "dtd/images" / name, photos / name)


def test_an_ablation_never_ranks_old_and_new_code_without_a_word(lab, tmp_path):
    lab.run("shift", plugins=write_plugin(tmp_path), **FEW)
    assert "v1" not in lab.cli("table", lab.output)
    plugin = write_plugin(tmp_path, OTHER_SIGN)
    lab.run("shift", plugins=plugin, settings={"TRAINER.SHIFT.GAIN": 2}, **FEW)
    lab.run("shift", plugins=plugin, **FEW)
    rows = [line for line in lab.cli("table", lab.output).splitlines() if line.startswith("mine:Shift")]
    assert sorted(("v1" in row, "v2" in row, "GAIN" in row) for row in rows) == [
        (False, True, False),
        (False, True, True),
        (True, False, False),
    ]


@pytest.mark.parametrize("edited", ["code", "recipe"])
@pytest.mark.parametrize("how", ["output-dir", "merge"])
def test_an_edit_between_two_data_sets_gives_two_rows(lab, tmp_path, edited, how):
    recipe = tmp_path / "other.yaml"
    for dataset, changed in (("dtd", ""), ("eurosat", edited)):
        plugin = write_plugin(tmp_path, *[OTHER_SIGN] * (changed == "code"))
        recipe.write_text(f"OPTIM: {{MAX_EPOCH: 2, LR: {0.2 if changed == 'recipe' else 0.1}}}")
        if how == "merge":
            lab.elsewhere(dataset).run("shift", dataset, plugins=plugin, config_file=recipe, **FEW)
            shutil.copytree(lab.elsewhere(dataset).output, lab.output, dirs_exist_ok=True)
        else:
            flags = ("--plugin", plugin, "--trainer", "shift", "--config-file", recipe)
            lab.train(*flags, "--output-dir", lab.output / dataset, "DATASET.NAME", dataset, "DATASET.NUM_SHOTS", 2)
    assert "average" not in set(a3b2.table_frame(lab.output).dataset)  # no row has both data sets


def test_an_edit_to_a_file_that_a_plugin_reads_is_a_new_version(lab, tmp_path):
    gain = "json.loads(Path(__file__).with_name('gain.json').read_text())"
    imports = ("import torch", "import json, torch\nfrom pathlib import Path")
    plugin = write_plugin(tmp_path, imports, ("self.options.GAIN", gain))
    for value, seeds in (("1", [1]), ("-5", [1, 2])):
        (tmp_path / "gain.json").write_text(value)
        lab.run("shift", plugins=plugin, seeds=seeds, **FEW)
    assert sorted(cells(lab.output).n) == [1, 2]


@pytest.fixture
def checkout(tmp_path):
    return copy_checkout(tmp_path / "checkout")


def sweep(lab, methods, *more):
    options = ("--backbone", lab.backbone, "--protocol", "fewshot", "--datasets", "dtd", "--shots", 1, "--seeds", 1)
    return ("run", "--methods", methods, *options, "OPTIM.MAX_EPOCH", 1, *more)


def test_an_edited_template_never_joins_old_seeds(lab, checkout):
    lab.run(["zsclip", "promptsrc"], "eurosat", {"OPTIM.MAX_EPOCH": 1}, shots=1, **FEW)
    lab.run("promptsrc", "dtd", {"OPTIM.MAX_EPOCH": 1}, shots=1, **FEW)
    replace_in(checkout / "datasets/eurosat.py", "a centered satellite photo of", "land with")
    replace_in(checkout / "configs/promptsrc_templates.txt", "a photo of", "an image of")
    again = ("--seeds", "1,2")
    printed = lab.commands(
        checkout, sweep(lab, "zsclip", *again, "--datasets", "eurosat"), sweep(lab, "promptsrc", *again)
    )
    assert all("2 done, 0 skipped" in output for output in printed)
    assert sorted(cells(lab.output).n) == [1, 1, 1, 2, 2]


def test_an_edited_shipped_recipe_says_so_and_the_real_one_keeps_its_name(lab, checkout):
    replace_in(checkout / "configs/trainers/CoOp/base2new.yaml", "LR: 0.002", "LR: 0.02")
    (edited,) = lab.commands(checkout, sweep(lab, "coop"))
    assert "edited" in edited
    real, fresh = (at.run("coop", "dtd", {"OPTIM.MAX_EPOCH": 1}, shots=1, **FEW)[0] for at in (lab, lab.elsewhere()))
    assert real.relative_to(lab.output) == fresh.relative_to(lab.elsewhere().output)
    rows = [line for line in lab.cli("table", lab.output).splitlines() if line.startswith("CoOp")]
    assert sorted("edited" in row for row in rows) == [False, True]


def test_a_docstring_trains_nothing_again_and_an_edit_only_the_methods_that_use_it(lab, checkout):
    lab.run(["kgcoop", "a3b2"], "dtd", {"OPTIM.MAX_EPOCH": 1}, shots=1, **FEW)
    coop = checkout / "trainers/coop.py"
    replace_in(coop, '"""CoOp', '# mine\n\n"""My notes on CoOp')
    assert "0 done, 2 skipped" in lab.commands(checkout, sweep(lab, "kgcoop,a3b2"))[0]
    replace_in(coop, "replace(1, self.ctx)", "replace(1, 2 * self.ctx)")
    assert "1 done, 1 skipped" in lab.commands(checkout, sweep(lab, "kgcoop,a3b2"))[0]


def test_changed_photos_are_another_column_at_every_shot_count(lab, tmp_path):
    photos = photos_in(lab, tmp_path / "photos", "car")
    lab.run("coop", photos, shots=[1, 2], **FEW)
    add_class(lab, photos)
    lab.run("zsclip", photos, shots=[1, 2], **FEW)
    assert sorted(cells(lab.output).groupby("dataset").method.agg(list)) == [["coop"] * 2, ["zsclip"] * 2]
    assert "No other method shares" in lab.cli("table", lab.output, "--compare", "coop")


def test_two_folders_of_one_name_are_two_data_sets(lab, tmp_path):
    first, second = photos_in(lab, tmp_path / "siteA/images", "car"), photos_in(lab, tmp_path / "siteB/images", "apple")
    lab.run("coop", first, **FEW)
    lab.run("zsclip", second, **FEW)
    assert cells(lab.output).dataset.nunique() == 2

    transfer = lab.elsewhere()
    source, target = transfer.run("coop", second, protocol="xdataset", source=first)
    table = cells(transfer.output)
    assert table.dataset.nunique() == 2
    assert sorted(table["mean"]) == pytest.approx(sorted(read_record(run).scores.accuracy for run in (source, target)))
    assert read_record(target).config["DATASET.SOURCE"]  # so the model takes its classes for unseen ones


def test_a_model_is_not_scored_on_photos_that_changed_since_its_training(lab, tmp_path):
    photos = photos_in(lab, tmp_path / "photos", "apple")
    trained, _ = lab.run("coop", photos)
    add_class(lab, photos, "apple")
    flags = ("--trainer", "coop", "--eval-only", "--model-dir", trained, "--output-dir", tmp_path / "scored")
    for more in ((), ("DATASET.SOURCE", photos)):
        message = lab.train(*flags, "DATASET.NAME", photos, "DATASET.SUBSAMPLE_CLASSES", "new", *more, status=1)
        assert "are not those that" in message
    assert not (tmp_path / "scored").exists()


def test_train_py_transfers_between_two_folders_of_one_name_when_told_the_source(lab, tmp_path):
    first, second = photos_in(lab, tmp_path / "siteA/images", "car"), photos_in(lab, tmp_path / "siteB/images", "apple")
    source, target = lab.run("coop", second, protocol="xdataset", source=first)
    flags = ("--trainer", "coop", "--eval-only", "--model-dir", source, "DATASET.NAME", second)
    assert "DATASET.SOURCE" in lab.train(*flags, status=1)
    assert f"Already finished, in {target}" in lab.train(*flags, "DATASET.SOURCE", first)


def test_a_crashed_attempt_costs_the_good_run_nothing(lab, tmp_path):
    with pytest.raises(a3b2.UserError, match="ZeroDivisionError"):
        lab.run("shift", plugins=write_plugin(tmp_path, ("self.options.GAIN", "1 / 0")), **FEW)
    (crashed,) = (path.parent for path in lab.output.rglob("error.txt"))
    (good,) = lab.run("shift", plugins=write_plugin(tmp_path), **FEW)
    variants = set(cells(lab.output).dropna().variant)
    shutil.rmtree(crashed.parent)
    assert lab.run("shift", plugins=tmp_path / "mine.py", **FEW) == [good]
    assert set(cells(lab.output).variant) == variants


def test_predict_refuses_edited_code_unless_it_is_meant(lab, tmp_path):
    (trained,) = lab.run("shift", plugins=write_plugin(tmp_path), **FEW)
    command = ("predict", trained, next(lab.root.rglob("*.jpg")), "--plugin", tmp_path / "mine.py")
    assert "Give its --plugin again" in lab.cli(*command[:3], status=1)
    write_plugin(tmp_path, ("class Shifted(Classifier):", 'class Shifted(Classifier):\n    """Mine."""'))
    assert "probability" in lab.cli(*command)
    write_plugin(tmp_path, OTHER_SIGN)
    assert "--allow-edited" in lab.cli(*command, status=1)
    assert "probability" in lab.cli(*command, "--allow-edited")


def test_zero_shot_is_one_row_whatever_the_recipe_says_of_training(lab, tmp_path):
    for rate, seeds in ((0.1, [1]), (0.2, [1, 2])):
        (tmp_path / "mine.yaml").write_text(f"OPTIM: {{LR: {rate}}}")
        lab.run("zsclip", config_file=tmp_path / "mine.yaml", seeds=seeds, **FEW)
    assert cells(lab.output).n.tolist() == [2]


def test_a_plugin_is_shown_by_its_display_name(lab, tmp_path):
    (tmp_path / "mine.py").write_text(BASELINE + '    display_name = "Shifty"\n')
    assert "\nShifty " in lab.sweep("--plugin", tmp_path / "mine.py", "--methods", "shift")


def test_a_name_joins_finished_runs_with_settings_for_each_data_set(lab):
    rates = {"dtd": 0.1, "eurosat": 0.2}
    for dataset, rate in rates.items():
        lab.run("coop", dataset, {"OPTIM.LR": rate})
    assert "average" not in set(a3b2.table_frame(lab.output).dataset)
    named = ("--methods", "coop", "--name", "Ours")
    assert "2 skipped" in lab.sweep(*named, "--datasets", "dtd", "OPTIM.LR", 0.1)
    base = ("DATASET.NUM_SHOTS", 2, "DATASET.SUBSAMPLE_CLASSES", "base", "OPTIM.MAX_EPOCH", 2)
    assert "Already" in lab.train(
        "--trainer", "coop", "--name", "Ours", *base, "DATASET.NAME", "eurosat", "OPTIM.LR", 0.2
    )
    assert len(a3b2.table_frame(lab.output).query("dataset == 'average' and metric == 'hm'")) == 1
    table = lab.cli("table", lab.output)
    assert "\nOurs" in table and "LR" in table

    lab.run("coop", "eurosat", {"OPTIM.LR": 0.2}, seeds=2)  # a further seed needs no name
    lab.sweep(*named, "--datasets", "dtd", "--seeds", 2, "OPTIM.LR", 0.3)  # but the seeds of one cell must agree
    assert cells(lab.output).groupby("dataset").n.agg(set).to_dict() == {"dtd": {1}, "eurosat": {2}}
    assert "one method" in lab.sweep("--methods", "coop,zsclip", "--name", "Ours", status=1)


def test_a_notebook_runs_the_code_that_is_on_disk(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python's own cache misses an edit within a second
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    uses = ("import torch", "import torch\nimport my_helper"), ("self.options.GAIN", "my_helper.FACTOR")
    plugin, trained = write_plugin(tmp_path, *uses), []
    for factor in (1, 2):
        (tmp_path / "my_helper.py").write_text(f"FACTOR = {factor}")
        trained += lab.run("shift", plugins=plugin, **FEW)
    assert len({read_record(folder).digests.checkpoint for folder in trained}) == 2
    with pytest.raises(a3b2.UserError, match="Start it again"):
        a3b2.load_run(trained[1], plugin=plugin)


def test_an_evaluation_with_other_code_or_options_is_kept_apart(lab, tmp_path):
    trained, _ = lab.run("shift", plugins=write_plugin(tmp_path))
    lab.run("shift", plugins=tmp_path / "mine.py", settings={"TRAINER.SHIFT.GAIN": 2}, seeds=2)
    flags = ("--plugin", tmp_path / "mine.py", "--trainer", "shift", "--eval-only", "--model-dir", trained)
    lab.train(*flags, "DATASET.SUBSAMPLE_CLASSES", "new", "TRAINER.SHIFT.GAIN", 2)
    write_plugin(tmp_path, OTHER_SIGN)
    lab.train(*flags, "DATASET.SUBSAMPLE_CLASSES", "new")
    assert cells(lab.output).query("metric == 'novel'").n.tolist() == [1] * 4


def test_a_given_folder_is_refused_after_an_edit_to_another_data_sets_settings(lab, tmp_path):
    flags = ("--trainer", "coop", "--config-file", tmp_path / "mine.yaml", "--output-dir", lab.output)
    for rate, status in ((0.1, 0), (0.2, 1)):
        (tmp_path / "mine.yaml").write_text(f"RECIPE: {{CASES: [{{datasets: [dtd], OPTIM.LR: {rate}}}]}}")
        message = lab.train(*flags, "DATASET.NUM_SHOTS", 1, "OPTIM.MAX_EPOCH", 1, status=status)
    assert "its name was mine+recipe=" in message
