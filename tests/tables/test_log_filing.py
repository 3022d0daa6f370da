"""Dassl's logs are filed by what they say. Their paths only keep experiments apart."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tables.trees import figure, result_lines, table_csv, table_text

LOGS = Path(__file__).with_name("logs")
CLASSES = {"dtd": "DescribableTextures", "eurosat": "EuroSAT", "imagenet": "ImageNet", "imagenet_a": "ImageNetA"}


def write(root, path, accuracy, dataset="dtd", classes="all", shots=16, seed=1, model=None, **more):
    """A log as CoOp's train.py prints it. With `model`, that of an evaluation."""
    of = {"trainer": "CoOp", "batch": 32, "nodes": "", "split": "test", "name": "log.txt", "given": path} | more
    training = "" if model is not None else "epoch [1/1] batch [1/1] loss 1.0\nFinish training\n"
    (root / path).mkdir(parents=True, exist_ok=True)
    (root / path / of["name"]).write_text(
        f"** Arguments **\neval_only: {model is not None}\nmodel_dir: {model or ''}\nseed: {seed}\n** Config **\n"
        f"DATALOADER:\n  NUM_WORKERS: {seed}\n  TRAIN_X:\n    BATCH_SIZE: {of['batch']}\n"
        f"DATASET:\n  NAME: {CLASSES[dataset]}\n  NUM_SHOTS: {shots}\n  SUBSAMPLE_CLASSES: {classes}\n"
        f"MODEL:\n  BACKBONE:\n    NAME: RN50\nOUTPUT_DIR: {of['given']}\nSEED: {seed}\nTEST:\n  SPLIT: {of['split']}\n"
        f"TRAINER:\n  NAME: {of['trainer']}\n{of['nodes']}Collecting env info ...\n"
        f"{training}Evaluate on the *test* set\n{result_lines(accuracy)}"
    )


def cells(root, *keys):
    rows = [row for row in table_csv(root) if not row["dataset"].startswith("average")]
    return [" ".join(row[key] for key in (*keys, "mean")) for row in rows]


def test_the_classes_that_a_log_names_outrank_its_folder():
    assert cells(LOGS / "classes-ignored", "protocol", "method", "dataset", "metric") == [
        f"base2new maple eurosat {cell}" for cell in ("base 90.0", "novel 60.0", "hm 72.0")
    ]


def test_a_deeper_path_is_read():
    keys = ("protocol", "method", "variant", "dataset", "shots")
    assert cells(LOGS / "deeper-path", *keys) == ["fewshot coop recipe=plain/nctx16/noise2 dtd 16 70.0"]


def test_the_old_wording_of_validation_is_known():
    assert "(ViT-B/16, 16 shots, split=val)" in table_text(LOGS / "old-val-wording")
    assert cells(LOGS / "old-val-wording", "variant") == ["recipe=plain,split=val 70.0"]


def test_the_split_that_was_scored_outranks_the_one_that_was_asked_for(tmp_path):
    write(tmp_path, "run", 70.0, split="val")  # Dassl takes the test split where there is no other
    assert "split=val" not in table_text(tmp_path)


def test_the_log_outranks_every_part_of_a_familiar_path(tmp_path):
    write(tmp_path, "base2new/train_base/eurosat/shots_4/MaPLe/c/seed3", 70.0)
    (run,) = table_csv(tmp_path, "--per-seed")
    keys = ("protocol", "method", "dataset", "shots", "seed", "backbone")
    assert [run[key] for key in keys] == ["fewshot", "coop", "dtd", "16", "1", "RN50"]


PARTS = ["{dataset}", "CoOp", "{shots}shots", "{experiment}", "seed{seed}"]


@settings(max_examples=15, deadline=None)
@given(parts=st.permutations(PARTS), joints=st.lists(st.sampled_from("/_-"), min_size=5, max_size=5))
def test_any_order_of_folders_gives_the_same_cells(tmp_path_factory, parts, joints):
    root, layout = tmp_path_factory.mktemp("logs"), "".join(map("".join, zip(joints, parts, strict=True)))[1:]
    expected = []
    for number, (experiment, dataset) in enumerate((e, d) for e in ("lr1", "lr2") for d in ("dtd", "eurosat")):
        for shots in (1, 16):
            for seed in (1, 2):
                of = {"dataset": dataset, "shots": shots, "seed": seed}
                write(root, layout.format(experiment=experiment, **of), 20.0 * number + shots + 2 * seed, **of)
            expected.append(f"recipe={experiment} {dataset} {shots} 2 {20.0 * number + shots + 3}")
    assert sorted(cells(root, "variant", "dataset", "shots", "n")) == sorted(expected)


@pytest.mark.parametrize("scored, name", [("elsewhere/7", "log.txt"), ("first/try", "log.txt-2024-01-02-03-04-05")])
def test_an_evaluation_joins_the_run_whose_model_it_names(tmp_path, scored, name):
    write(tmp_path, "first/try", 90.0, classes="base", given="./output/a/")
    write(tmp_path, scored, 60.0, classes="new", shots=-1, seed=-1, model="output/a", name=name)
    assert figure(table_csv(tmp_path), dataset="dtd", metric="hm", shots=16) == (72, 0, 1)


def test_two_evaluations_of_one_model_stay_apart(tmp_path):
    write(tmp_path, "dtd_base/mine", 90.0, classes="base")
    for folder, accuracy in (("dtd_novel/mine", 60.0), ("dtd_novel/mine_epoch2", 50.0)):
        write(tmp_path, folder, accuracy, classes="new", model="dtd_base/mine")
    assert cells(tmp_path, "variant", "metric")[2:] == ["recipe=mine hm 72.0", "recipe=mine_epoch2 novel 50.0"]


def test_a_model_that_saw_all_classes_has_no_novel_ones(tmp_path):
    write(tmp_path, "a", 80.0)
    write(tmp_path, "b", 85.0, classes="new", model="a")
    assert "recipe=a,trained=all novel 85.0" in cells(tmp_path, "variant", "metric")


def test_a_transfer_in_any_layout(tmp_path):
    write(tmp_path, "source", 70.0, dataset="imagenet")
    for dataset in ("dtd", "imagenet_a"):
        write(tmp_path, f"targets/{dataset}", 45.0, dataset=dataset, shots=-1, model="source")
    assert cells(tmp_path, "protocol", "shots", "dataset") == [
        "fewshot 16 imagenet 70.0",
        *("xdataset 16 imagenet 70.0", "xdataset 16 dtd 45.0"),
        *("domaingen 16 imagenet 70.0", "domaingen 16 imagenet_a 45.0"),
    ]


def test_trees_are_merged_until_they_disagree(tmp_path):
    for tree, seed, accuracy in (("first", 1, 60.0), ("copy", 1, 60.0), ("second", 2, 70.0)):
        write(tmp_path, f"{tree}/dtd/CoOp/c_16shots/seed{seed}", accuracy, seed=seed)
    assert cells(tmp_path, "variant", "n") == ["recipe=c 2 65.0"]
    write(tmp_path, "second/dtd/CoOp/c_16shots/seed1", 80.0)
    assert cells(tmp_path, "variant", "n") == [
        "recipe=copy/c 1 60.0",
        "recipe=first/c 1 60.0",
        "recipe=second/c 2 75.0",
    ]


def test_seeds_in_folders_with_time_stamps_are_one_cell(tmp_path):
    for seed in (1, 2):
        write(tmp_path, f"mine/2024-03-0{seed}_10-30-00", 60.0 + seed, seed=seed)
    assert cells(tmp_path, "variant", "n") == ["recipe=mine 2 61.5"]


@pytest.mark.parametrize(
    "change, rows",
    [({"nodes": "  MAPLE:\n    N_CTX: 2\n"}, 1), ({"nodes": "  COOP:\n    N_CTX: 2\n"}, 2), ({"batch": 4}, 2)],
)
def test_seeds_are_kept_apart_by_settings_that_can_matter(tmp_path, change, rows):
    write(tmp_path, "seed1", 60.0)
    write(tmp_path, "seed2", 70.0, seed=2, **change)
    assert len(cells(tmp_path)) == rows
