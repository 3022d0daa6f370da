"""Users' own studies: their files, and the search over a grid."""

import re
import shlex
import shutil
from statistics import harmonic_mean

import pytest
import yaml

from a3b2.errors import UserError
from a3b2.output_parser.rendering import studies
from a3b2.records import read_record
from a3b2.studies.declaration import read_study
from tests.lab import REPO, replace_in
from tests.plugin import write_plugin

GRID = "plugin: mine.py\nmethod: Shift\ngrid: {OPTIM.LR: [1e-6, 0.3]}\n"


@pytest.fixture
def study(lab, tmp_path, monkeypatch):
    """Runs the text as mine.yaml, which is also where the plug-in's own recipe would be."""
    write_plugin(tmp_path)
    monkeypatch.setattr(studies, "save", lambda *_: None)  # slow, and the tutorial's test does it

    def run(text, *options, datasets="dtd", status=0):
        (tmp_path / "mine.yaml").write_text(text)
        small = ("--backbone", lab.backbone, "--seeds", 1, "--shots", 2, "OPTIM.MAX_EPOCH", 2)
        arguments = ("--datasets", datasets, "--to", tmp_path / "study", *small, *options)
        return lab.cli("study", tmp_path / "mine.yaml", *arguments, status=status)

    return run


def records(lab, split):
    found = [read_record(path.parent) for path in lab.output.rglob("result.json")]
    return [record for record in found if record.scores.split == split]


def test_the_best_on_validation_is_the_only_one_tested_and_imagenet_takes_no_part(lab, study, tmp_path):
    write_plugin(tmp_path, ("self.frozen_text +", "self.frozen_text.roll(int(self.options.GAIN), 0) +"))
    printed = study(GRID.replace("OPTIM.LR: [1e-6, 0.3]", "TRAINER.SHIFT.GAIN: [0, 1, 2]"), datasets="imagenet,dtd")
    validated, tested = records(lab, "val"), records(lab, "test")
    assert {record.identity.column.dataset for record in validated} == {"dtd"} and "left out imagenet" in printed
    scores = {}
    for record in validated:
        scores.setdefault(record.config["TRAINER.SHIFT.GAIN"], []).append(record.scores.accuracy)
    hm = {gain: harmonic_mean(pair) for gain, pair in scores.items()}
    assert max(hm.values()) > hm[0]  # so the first point does not win by a tie
    assert [hm[record.config["TRAINER.SHIFT.GAIN"]] for record in tested] == [max(hm.values())] * 4
    on_dtd = {record.digests.checkpoint for record in tested if record.identity.column.dataset == "dtd"}
    assert len(on_dtd) == 1 and on_dtd < {record.digests.checkpoint for record in validated}
    starts = [line for line in printed.splitlines() if line.startswith(("started", "Chosen"))]
    assert ["split=val" in line for line in starts[:7]] == [True] * 6 + [False] and starts[6].startswith("Chosen")
    assert "The choice saw novel-class labels" in printed
    assert "validation labels of the novel classes" in lab.cli("table", "--split", "test", "--no-notes")

    recipe = ("--plugin", tmp_path / "mine.py", "--methods", "mine", "--config-file", tmp_path / "study/mine-best.yaml")
    assert "0 done, 2 skipped" in lab.cli("run", *recipe, "--datasets", "dtd", "--seeds", 1, "--shots", 2)


@pytest.mark.parametrize("options", [("--choose-on", "base"), ("--protocol", "xdataset", "--source", "eurosat")])
def test_a_choice_on_the_training_classes_scores_no_others(lab, study, options):
    assert "saw no novel-class labels" in study(GRID, *options)
    assert [bool(record.digests.shots) for record in records(lab, "val")] == [True, True]
    assert len(records(lab, "test")) == 2


def test_the_recipe_keeps_what_the_grid_does_not_vary_and_panels_start_from_it(lab, study, tmp_path):
    cases = "[{datasets: [dtd], OPTIM.LR: 9, OPTIM.WEIGHT_DECAY: 0.25}, {shots: [2], optim.lr: 8}]"
    (tmp_path / "start.yaml").write_text(f"RECIPE: {{CASES: {cases}}}\nOPTIM: {{NAME: sgd}}")
    panels = "config_file: start.yaml\npanels: {Gain: {No: {TRAINER.SHIFT.GAIN: 0}, Yes: }}"
    printed = study(GRID + panels, "--protocol", "fewshot")
    recipe = yaml.safe_load((tmp_path / "study/mine-best.yaml").read_text())
    assert recipe["RECIPE"]["CASES"] == [{"datasets": ["dtd"], "OPTIM.WEIGHT_DECAY": 0.25}]
    assert recipe["OPTIM"].keys() == {"NAME", "LR", "MAX_EPOCH"}
    tested = records(lab, "test")
    assert sorted(record.config["TRAINER.SHIFT.GAIN"] for record in tested) == [0, 1]
    assert {record.config["OPTIM.LR"] for record in tested} == {recipe["OPTIM"]["LR"]}
    assert "\nNo " in printed and "\nYes " in printed


@pytest.mark.slow
def test_a_repositorys_winner_is_found_again_by_the_printed_arguments(lab, study):
    checkout = REPO / "tests/dassl_repository"
    grid = f"plugin: {checkout}\nmethod: dassl_repository\ngrid: {{TRAINER.OFFSET.GAIN: [1, 2]}}"
    printed = study(grid, "--protocol", "fewshot", datasets="eurosat")  # there, its train.py sets the GAIN to 3
    (tested,) = records(lab, "test")
    assert tested.digests.checkpoint in {record.digests.checkpoint for record in records(lab, "val")}
    assert sum("epoch [1/" in log.read_text() for log in lab.output.rglob("log.txt")) == 2
    arguments = shlex.split(re.search("`a3b2 run` as (.*)", printed)[1])
    same = ("--protocol", "fewshot", "--datasets", "eurosat", "--seeds", 1, "--shots", 2)
    again = lab.cli("run", "--plugin", checkout, "--methods", "dassl_repository", *same, *arguments)
    assert "0 done, 1 skipped" in again


@pytest.mark.slow
def test_a_grid_can_vary_a_key_that_the_repositorys_train_py_does_not_declare(lab, study, tmp_path):
    checkout = shutil.copytree(REPO / "tests/dassl_repository", tmp_path / "forgetful")
    replace_in(checkout / "trainers/offset.py", "cfg.TRAINER.OFFSET.GAIN", "cfg.TRAINER.OFFSET.UNDECLARED")
    grid = "plugin: forgetful\nmethod: forgetful\ngrid: {TRAINER.OFFSET.UNDECLARED: [2]}"
    printed = study(grid, "--protocol", "fewshot")
    (validated,), (tested,) = records(lab, "val"), records(lab, "test")
    assert tested.digests.checkpoint == validated.digests.checkpoint
    assert "TRAINER.OFFSET.UNDECLARED 2" in re.search("`a3b2 run` as (.*)", printed)[1]


def test_nothing_is_tested_while_a_point_has_failed(lab, study):
    assert "No point is chosen" in study(GRID.replace("0.3", "1e38"), "OPTIM.NAME", "sgd", status=1)
    assert records(lab, "val") and not records(lab, "test")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (GRID, ("--datasets", "imagenet"), "no validation split of imagenet"),
        (GRID, ("--protocol", "xdataset"), "no validation split of imagenet"),
        (GRID, ("TEST.FINAL_MODEL", "best_val"), "put OPTIM.MAX_EPOCH into the grid"),
        (GRID, ("optim.lr", "1"), "varies OPTIM.LR itself"),
        (GRID.replace("OPTIM.LR", "test.split"), (), "cannot vary test.split"),
        (GRID.replace("0.3", "fast"), (), "must be a number"),
        (GRID + "panels: {A: {B: {OPTIM.LRR: 1}}}", (), "Did you mean 'OPTIM.LR'"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_mistake_is_refused_before_any_work(lab, study, text, options, message):
    assert message in study(text, *options, status=1)
    assert not lab.output.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("method: coop", "needs panels, sweeps or a grid"),
        ("grid: {OPTIM.LR: [1]}", "missing required field `method`"),
        ("method: coop\ngird: {}", "Did you mean 'grid'"),
        ("method: coop\ngrid: {OPTIM.LR: 1}", "needs a list"),
        ("method: coop\npanels: {A: {B: {}, B: {OPTIM.LR: 1}}}", "'B' is given twice"),
        (f"method: coop\ngrid: {{A: {list(range(40))}, B: {list(range(40))}}}", "1,600 points"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_study(str(tmp_path / "mine.yaml"))


def test_a_sweep_of_two_keys_keeps_their_equal_values_apart(tmp_path):
    (tmp_path / "mine.yaml").write_text("method: coop\nsweeps: {Weights: {TRAINER.X: {A: [1], B: [1]}}}")
    assert list(read_study(str(tmp_path / "mine.yaml")).panels["Weights"]) == ["A=1", "B=1"]
