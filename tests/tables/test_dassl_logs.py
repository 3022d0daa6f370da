"""Trees that hold only Dassl's logs, through `a3b2 table` and `a3b2 parse`."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from a3b2.output_parser.reading.collect import collect_folders
from a3b2.output_parser.reading.dassl_logs import TRAINING_END, Log
from tests.tables.trees import (
    a3b2,
    figure,
    invoke,
    result_lines,
    start_run,
    table_csv,
    table_text,
    write_log,
    write_run,
)

quick = settings(max_examples=100)
EXPERIMENTS = {"dtd": [62.3, 64.9, 61.0], "eurosat": [88.41, 79.95, 84.2]}
FEW_SHOT = "dtd/CoOp/vit_b16_16shots"


def write_experiments(root):
    for name, accuracies in EXPERIMENTS.items():
        for seed, accuracy in enumerate(accuracies, 1):
            write_log(root / f"evaluation/CoOp/vit_b16_16shots/{name}/seed{seed}", accuracy, head=result_lines(5.0))
    return root / "evaluation/CoOp/vit_b16_16shots"


def summaries(printed):
    return re.findall(r"^\* \w+: (.*)$", printed, re.MULTILINE)


# What parse_test_res.py of CoOp ff61507 printed for the logs of `write_experiments`.
COOP_PRINTED = {
    "": ["62.73% +- 1.62%"],
    "--ci95": ["62.73% +- 1.83%"],
    "--test-log": ["62.73% +- 1.62%"],
    "--keyword macro_f1": ["61.73% +- 1.62%"],
    "--multi-exp": ["62.73% +- 1.62%", "84.19% +- 3.45%", "73.46%"],
    "--multi-exp --ci95 --test-log --keyword error": ["37.27% +- 1.83%", "15.80% +- 3.88%", "26.53%"],
}


@pytest.mark.parametrize("options", COOP_PRINTED)
def test_parse_prints_what_coops_parser_prints(tmp_path, options):
    folder = write_experiments(tmp_path) / ("" if "--multi-exp" in options else "dtd")
    assert summaries(a3b2("parse", folder, *options.split())) == COOP_PRINTED[options]


def test_table_holds_what_coops_parser_prints(tmp_path):
    write_experiments(tmp_path)
    rows = table_csv(tmp_path)
    shown = ["{:.2f}% +- {:.2f}%".format(*figure(rows, dataset=name)) for name in EXPERIMENTS]
    assert [*shown, f"{figure(rows, dataset='average')[0]:.2f}%"] == COOP_PRINTED["--multi-exp"]


@pytest.mark.parametrize(
    "path, expected",
    [
        (
            "base2new/train_base/dtd/shots_16/CoCoOp/vit_b16_c4/seed1",
            "base2new 16 cocoop recipe=vit_b16_c4 dtd base",
        ),
        ("output/rpo/base2new/test_new/dtd/shots_4/RPO/main/seed1", "base2new 4 rpo recipe=main dtd novel"),
        (
            "base2new/train_base/dtd/shots_16/MultiModalAdapter/seed1",
            "base2new 16 mma recipe=unnamed dtd base",
        ),
        (
            "out_4/base2new/test_new/dtd/shots_16_8.0/KgCoOp/c/seed1",
            "base2new 16 kgcoop recipe=c/8.0 dtd novel",
        ),
        ("dtd/PromptSRC/c_8shots/seed1", "fewshot 8 promptsrc recipe=c dtd accuracy"),
        (
            "dtd/CoOp/c_1shots/nctx16_cscFalse_ctpend/seed1",
            "fewshot 1 coop recipe=c/nctx16_cscFalse_ctpend dtd accuracy",
        ),
        ("few_shot/dtd/shots_2/MMRLpp/c/seed1", "fewshot 2 mmrlpp recipe=c dtd accuracy"),
        ("few_shot/dtd/Mine/c_2shots/seed1", "fewshot 2 Mine recipe=c dtd accuracy"),
        ("evaluation/MaPLe/c_16shots/dtd/seed1", "xdataset 16 maple recipe=c dtd accuracy"),
        (
            "evaluation/CoOp/c_16shots/nctx4/imagenet_a/seed1",
            "domaingen 16 coop recipe=c/nctx4 imagenet_a accuracy",
        ),
        (
            "base2new/test_new/dtd/shots_16/MMRL/cross_datasets/seed1",
            "xdataset 16 mmrl recipe=cross_datasets dtd accuracy",
        ),
        ("ZeroshotCLIP/rn50/dtd", "fewshot 0 zsclip recipe=rn50 dtd accuracy"),
    ],
)
def test_folder_variants(tmp_path, path, expected):
    write_log(tmp_path / path, 61.5, end="" if re.search("test_new|evaluation|Zero", path) else "Finish training\n")
    row = table_csv(tmp_path)[0]
    assert [row[key] for key in ("protocol", "shots", "method", "variant", "dataset", "metric")] == expected.split()
    assert row["mean"] == "61.5"


@pytest.mark.parametrize("end", ["Finish training\n", "Finished training\n", "Finish training\r\n"])
def test_both_end_of_training_wordings(tmp_path, end):
    write_log(tmp_path / FEW_SHOT / "seed1", 61.5, end=end)
    assert figure(table_csv(tmp_path), dataset="dtd") == (61.5, 0, 1)
    assert summaries(a3b2("parse", tmp_path / FEW_SHOT)) == ["61.50% +- 0.00%"]


def test_the_newest_finished_rerun_wins_and_crashed_seeds_are_named(tmp_path):
    experiment = tmp_path / FEW_SHOT
    write_log(experiment / "seed1", 10.0)
    write_log(experiment / "seed1", 60.0, name="log.txt-2024-01-02-03-04-05")
    write_log(experiment / "seed2", 62.0)
    write_log(experiment / "seed2", None, name="log.txt-2024-01-02-03-04-05")
    write_log(experiment / "seed3", None, head=result_lines(99.0))  # validation before the crash
    assert figure(table_csv(tmp_path), dataset="dtd") == (61, 1, 2)
    assert "seed 3 failed on DTD" in table_text(tmp_path) and "The rerun" in table_text(tmp_path)
    printed = a3b2("parse", experiment)
    assert summaries(printed) == ["61.00% +- 1.00%"] and "seed3 has no final accuracy" in printed


def test_the_printed_config_tells_experiments_apart(tmp_path):
    config = "\nMODEL:\n  BACKBONE:\n    NAME: {}\nOPTIM:\n  LR: {}\nSEED: {}\n"
    for seed, values in enumerate([("RN101", 0.1), ("RN101", 0.1), ("RN101", 0.2), ("RN50", 0.1)], 1):
        write_log(tmp_path / FEW_SHOT / f"seed{seed}", 60.0, head=config.format(*values, seed))
    cells = [(row["backbone"], row["n"]) for row in table_csv(tmp_path) if row["dataset"] == "dtd"]
    assert sorted(cells) == [("RN101", "1"), ("RN101", "2"), ("RN50", "1")]


@pytest.mark.parametrize("source", ["imagenet", "eurosat"])
def test_the_source_of_a_transfer_is_found_among_the_few_shot_runs(tmp_path, source):
    model = f"output/{source}/MaPLe/c_16shots/seed1"
    write_log(tmp_path / model, 70.0)
    write_log(tmp_path / "output/evaluation/MaPLe/c_16shots/dtd/seed1", 45.0, end="", head=f"model_dir: {model}\n")
    rows = table_csv(tmp_path, "--protocol", "xdataset")
    assert [(row["dataset"], row["mean"]) for row in rows] == [
        (source, "70.0"),
        ("dtd", "45.0"),
        ("average", "45.0"),
    ]


def test_a_log_that_says_nothing_in_an_unknown_layout_is_named(tmp_path):
    write_log(tmp_path / "scratch", 50.0)
    assert "neither it nor its path names a trainer" in invoke("table", tmp_path).output


def test_parse_reads_our_records_whatever_the_log_says(tmp_path):
    write_log(write_run(tmp_path, 80), 1.0, end="another wording\n")
    write_run(tmp_path, 82, seed=2)
    write_log(start_run(tmp_path, seed=3), 1.0)
    assert summaries(a3b2("parse", tmp_path)) == ["81.00% +- 1.00%"]


def test_parse_suggests_test_log(tmp_path):
    write_log(tmp_path / "seed1", 50.0, end="")
    result = invoke("parse", tmp_path)
    assert result.exit_code == 1 and "--test-log" in result.output
    assert summaries(a3b2("parse", tmp_path, "--test-log")) == ["50.00% +- 0.00%"]


@quick
@given(st.text(), st.lists(st.integers(0, 10_000), min_size=1, max_size=4))
def test_the_last_result_is_read_whatever_precedes_it(noise, hundredths):
    text = f"{noise}\nFinish training\n" + "".join(result_lines(value / 100) for value in hundredths)
    assert Log(Path(), text).percentage("accuracy", TRAINING_END) == hundredths[-1] / 100


PIECES = [
    b"Finish training\n",
    b"=> result\n",
    b"* accuracy: ",
    b"%\n",
    b"61.5",
    b"e99",
    b"nan",
    b"-",
    b"\nOPTIM:\n",
]


@quick
@given(pieces=st.lists(st.sampled_from(PIECES) | st.binary(max_size=8), max_size=20))
def test_any_bytes_give_a_percentage_or_no_score(tmp_path_factory, pieces):
    folder = tmp_path_factory.getbasetemp() / "bytes" / FEW_SHOT / "seed1"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "log.txt").write_bytes(b"Finish training\n* accuracy: " + b"".join(pieces))
    (run,) = collect_folders([folder]).runs
    assert 0 <= run.accuracy <= 100 if run.done else run.state in ("failed", "damaged")
