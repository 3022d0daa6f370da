"""Nothing is averaged silently."""

import shutil

import pytest

from a3b2.identity import Column
from tests.tables.trees import (
    figure,
    invoke,
    start_run,
    table_csv,
    table_text,
    write_base2new,
    write_log,
    write_run,
    write_seeds,
)


def dtd_rows(root):
    return [
        (row["variant"], float(row["mean"]), int(row["n"]))
        for row in table_csv(root)
        if row["dataset"].startswith("dtd")
    ]


def test_missing_unfinished_and_failed_seeds_are_named(tmp_path):
    write_seeds(tmp_path, [70, 71, 72, 73], method="coop", classes="all")
    write_run(tmp_path, 80, classes="all")
    start_run(tmp_path, classes="all", seed=2)
    (start_run(tmp_path, classes="all", seed=3) / "error.txt").write_text("out of memory")
    gaps = "A3B2: seed 2 unfinished on DTD; seed 3 failed on DTD; seed 4 missing on DTD."
    assert gaps in table_text(tmp_path) and "A3B2 1 80.00* (a)" in table_text(tmp_path)
    assert gaps in invoke("table", tmp_path, "--format", "csv").stderr


def test_one_zero_shot_seed_is_enough(tmp_path):
    write_seeds(tmp_path, [70, 71], classes="all")
    write_run(tmp_path, 60, method="zsclip", classes="all", seed=7)
    assert "missing" not in table_text(tmp_path)


def test_hm_spread_pairs_only_the_seeds_that_have_both_halves(tmp_path):
    write_base2new(tmp_path, [80, 100], [60])
    assert figure(table_csv(tmp_path), dataset="dtd", metric="hm") == (72, 0, 1)
    assert "seed 2 missing on DTD novel" in table_text(tmp_path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:100],
        lambda text: "[]",
        lambda text: text.replace('"peak_memory":', '"peak_memory":' + "9" * 400),
        lambda text: text.replace('"total":1000', '"total":0'),
        lambda text: text.replace('"correct":820', '"correct":1820'),
        lambda text: text.replace('"format":2', '"format":99'),
    ],
)
@pytest.mark.parametrize("has_start", [True, False])
def test_a_damaged_record_is_named_and_the_rest_is_shown(tmp_path, damage, has_start):
    result = write_seeds(tmp_path, [80, 82])[1] / "result.json"
    result.write_text(damage(result.read_text()))
    if not has_start:
        result.with_name("run.json").unlink()
    assert dtd_rows(tmp_path) == [("", 80, 1)]
    assert str(result) in table_text(tmp_path)


def test_a_partial_average_is_marked_and_not_ranked(tmp_path):
    for method, accuracies in {"coop": [60, 70], "mma": [70, 80], "a3b2": [99]}.items():
        for dataset, accuracy in zip(("dtd", "eurosat"), accuracies, strict=False):
            write_run(tmp_path, accuracy, method=method, dataset=dataset, classes="all")
    text = table_text(tmp_path)
    assert "MMA 1 70.00+ 80.00* 75.00* A3B2 1 99.00* – 99.00 (a)" in text
    assert "(a) Average over 1 of 2 data sets; not ranked. A3B2: not run on EuroSAT." in text
    assert table_csv(tmp_path)[-1]["dataset"] == "average (1 of 2 data sets)"


@pytest.mark.parametrize(
    "change, tags",
    [
        ({"digests": {"training": "u"}}, ["training=t", "training=u"]),
        ({"digests": {"split": "other"}}, ["images=dtd", "images=other"]),
        ({"weights": "abc123def", "digests": {"weights": "x"}}, ["", "weights=abc123"]),
        ({"digests": {"weights": "x"}}, ["weights=w", "weights=x"]),
        ({"recipe": "vit_b16_ep50"}, ["own-recipe=vit_b16", "own-recipe=vit_b16_ep50"]),
        ({"recipe": "mine", "other_recipe": True}, ["", "recipe=mine"]),
        ({"overrides": (("LR", "0.01"),)}, ["", "LR=0.01"]),
        ({"dataset": Column(dataset="dtd", split="abc123")}, ["", "splitfile=abc123"]),
    ],
)
def test_seeds_of_different_recipes_or_digests_are_not_merged(tmp_path, change, tags):
    write_seeds(tmp_path, [80, 82])
    write_run(tmp_path, 50, seed=3, **change)
    assert dtd_rows(tmp_path) == [(tags[0], 81, 2), (tags[1], 50, 1)]


def test_training_settings_may_differ_between_data_sets(tmp_path):
    note = {"footnotes": ["Tuned per data set.", "Base and novel classes use different classifiers."]}
    write_run(tmp_path, 80, record=note)
    write_run(tmp_path, 90, dataset="eurosat", digests={"training": "u"})
    assert figure(table_csv(tmp_path), dataset="average", variant="")[0] == 85
    text = table_text(tmp_path)
    assert "A3B2 (a,b)" in text and "(a) Tuned per data set. (b) Base and novel classes use" in text


@pytest.mark.parametrize(
    "training, evaluation",
    [
        ({"classes": "base"}, {"classes": "new"}),
        ({"classes": "base"}, {"classes": "new", "sample": 100}),
        (
            {"classes": "all", "protocol": "transfer"},
            {
                "classes": "all",
                "protocol": "transfer",
                "dataset": Column(dataset="eurosat", split="abc123"),
                "trained_on": "dtd",
            },
        ),
    ],
)
def test_a_stale_evaluation_is_left_out_and_named(tmp_path, training, evaluation):
    write_run(tmp_path, 80, digests={"checkpoint": "retrained"}, **training)
    stale = write_run(tmp_path, 61, **evaluation)
    assert {row["mean"] for row in table_csv(tmp_path)} == {"80.0"}
    assert f"{stale} is stale" in table_text(tmp_path)


def test_copies_links_and_hidden_folders_add_no_runs(tmp_path):
    write_seeds(tmp_path / "a", [80, 82])
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    rerun = write_run(tmp_path / "c", 79)
    start_run(tmp_path / "0")
    write_run(tmp_path / ".trash", 10, seed=3)
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert dtd_rows(tmp_path) == [("", 81, 2)]
    text = table_text(tmp_path)
    assert "counted once" in text and f"{rerun} (79.00) repeats" in text and "unfinished" not in text


def test_logs_beside_records_change_no_table(tmp_path):
    experiment = tmp_path / "dtd/CoOp/vit_b16_16shots"
    write_run(experiment, 80).rename(experiment / "seed1")
    start_run(experiment, seed=2).rename(experiment / "seed2")
    without_logs = table_text(tmp_path, "--cost", "--per-seed", "--per-class")
    for seed in ("seed1", "seed2"):
        write_log(experiment / seed, 12.3)
    assert table_text(tmp_path, "--cost", "--per-seed", "--per-class") == without_logs


def test_a_run_far_below_zero_shot_is_flagged_and_seeds_can_be_seen(tmp_path):
    write_run(tmp_path, 44, method="zsclip", classes="all")
    write_seeds(tmp_path, [12, 43, 63], classes="all")
    assert "A3B2 is far below zero-shot CLIP on DTD accuracy seed 1 (12.0 against 44.0)." in table_text(tmp_path)
    assert "A3B2 DTD all 3 63.00 61.50 4.25 done" in table_text(tmp_path, "--per-seed")


def test_a_folder_without_runs_is_an_error(tmp_path):
    for folder, message in ((tmp_path, "No runs were found"), (tmp_path / "absent", "is not a folder")):
        result = invoke("table", folder)
        assert result.exit_code == 1 and message in result.output
