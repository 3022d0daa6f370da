"""The report, its figures, and the tables and figures of the studies."""

import html
import re

import pandas as pd
import pytest

from a3b2.errors import UserError
from a3b2.output_parser import figures, write_study, write_uncertainty
from a3b2.output_parser.views import load_boards
from tests.tables.trees import a3b2, start_run, table_csv, write_base2new, write_run, write_seeds

NAME = "_<script>&$\\x$ 5%"
FILES = (".csv", ".md", ".pdf", ".png", ".tex")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for shots, base in ((1, 70), (16, 90)):
        write_base2new(root, [55, 55], [62, 62], method="zsclip", shots=shots)
        write_base2new(root, [base - 1, base + 1], [60, 60], shots=shots, record={"display_name": NAME})
    return root


def test_report_is_one_page_with_files_for_a_paper(runs):
    before = table_csv(runs)
    a3b2("report", runs)
    page = (runs / "report/index.html").read_text(encoding="utf-8")
    assert "<script" not in page and NAME in html.unescape(page)
    assert [link[:14] for link in re.findall(r'(?:src|href)="([^#].*?)"', page)] == ["data:image/png"] * 7
    assert all(heading in page for heading in ("against the others", "published", "Cost:", "Runs:"))
    stem = "base2new-vit-b-16"
    expected = {f"{stem}-shots{suffix}" for suffix in FILES}
    expected |= {f"{stem}-16shots{part}" for part in (".tex", "-gains.pdf", "-curves.png", "-base-novel.pdf")}
    assert expected <= {path.name for path in (runs / "report").iterdir()}
    assert table_csv(runs) == before


def test_the_numbers_behind_a_plot_are_in_its_csv(tmp_path):
    for shots, accuracy in ((1, 50), (4, 70)):
        write_run(tmp_path, accuracy, classes="all", shots=shots, record={"curves": {}})
    a3b2("report", tmp_path, "--to", tmp_path / "paper")
    table = pd.read_csv(tmp_path / "paper/fewshot-vit-b-16-shots.csv").query("dataset == 'dtd'")
    assert table[["shots", "mean"]].values.tolist() == [[1, 50], [4, 70]]


def test_report_of_a_sweep_that_has_only_begun(tmp_path):
    start_run(tmp_path)
    a3b2("report", tmp_path)
    assert "seed 1 unfinished" in (tmp_path / "report/index.html").read_text(encoding="utf-8")


def test_figures_draw_the_figures_of_the_tables(runs):
    boards, _ = load_boards(runs, None)
    palette = figures.palette_of(boards)
    lines = figures.against_shots(boards, palette).axes[0].containers
    assert list(lines[1][0].get_ydata()) == pytest.approx([2 * 70 * 60 / 130, 72])
    points = figures.base_against_novel(boards[1], palette).axes[0].containers
    assert [point[0].get_xydata().tolist() for point in points] == [[[55, 62]], [[90, 60]]]
    bars = figures.gains_over_zero_shot(boards[1], palette).axes[0].patches
    assert [bar.get_width() for bar in bars] == [35, -2]
    (curve,) = figures.training_curves(boards[1], palette).axes[0].lines
    assert list(curve.get_ydata()) == pytest.approx([2, 1.15, 0.5])


def test_a_study_keeps_its_order_and_may_share_runs(tmp_path):
    def variant(tag, level):
        return write_base2new(tmp_path / "runs", [level, level + 2], [60, 60], variant=f"{tag}split=val")

    default = variant("", 80)
    groups = {
        "Rank": {"8": variant("R=8,", 70), "32": default},
        NAME: {"1": default, "0.1": variant("S=0.1,", 50)},
    }
    text = write_study("sensitivity", groups, tmp_path / "study", "base2new")
    assert sorted(path.suffix for path in (tmp_path / "study").iterdir()) == list(FILES)
    table = pd.read_csv(tmp_path / "study/sensitivity.csv").query("dataset == 'dtd' and metric == 'base'")
    assert table[["panel", "label", "mean"]].values.tolist() == [
        ["Rank", 8, 71],
        ["Rank", 32, 81],
        [NAME, 1, 81],
        [NAME, 0.1, 51],
    ]
    assert "71.00±1.00" in text and "split=val" in text


@pytest.mark.parametrize("protocol", ["xdataset", "transfer"])
def test_a_transfer_study_names_a_variant_that_did_not_finish(tmp_path, protocol):
    transfer = {"classes": "all", "protocol": "transfer", "trained_on": "eurosat"}
    done = [write_run(tmp_path, level, dataset=name, **transfer) for name, level in (("eurosat", 90), ("dtd", 40))]
    rows = {"text only": done, "both": [start_run(tmp_path, variant="B=1", **transfer)]}
    text = " ".join(write_study("branch-bias", {"Branches": rows}, tmp_path, protocol).split())
    assert "text only 1 90.00 40.00 both 0 – –" in text and "both: seed 1 unfinished" in text


def test_a_study_without_results_is_an_error(tmp_path):
    with pytest.raises(UserError, match="no finished fewshot run"):
        write_study("ablation", {"Ablation": {"full": write_seeds(tmp_path, [80])}}, tmp_path, "fewshot")


@pytest.mark.parametrize("experts", [2, 0])
def test_uncertainty_bins_images_and_ranks_experts(tmp_path, experts):
    images = pd.DataFrame(
        {
            "dataset": NAME,
            "classes": "new",
            "seed": [1, 2, 1, 2],
            "confidence": [0.0, 0.3, 0.95, 1.0000001],
            "correct": [False, False, True, True],
            "correct_without": [True, False, True, True],
            "update": [0.1, 0.3, 1.0, 2.0],
        }
    )
    loads = pd.DataFrame(
        {
            "dataset": NAME,
            "classes": "new",
            "tower": "image",
            "block": 5,
            "seed": [1, 1, 2, 2],
            "expert": [1, 2, 1, 2],
            "load": [0.9, 0.1, 0.3, 0.7],
        }
    ).head(2 * experts)
    text = write_uncertainty(images, loads, tmp_path)
    table = pd.read_csv(tmp_path / "uncertainty.csv")
    assert table[["confidence", "images", "accuracy", "accuracy_without", "gain_std"]].values.tolist() == [
        ["0–0.3", 2, 0, 50, 50],
        ["0.9–1", 2, 100, 100, 0],
        ["any", 4, 50, 75, 25],
    ]
    assert table["update"].tolist() == pytest.approx([0.2, 1.5, 0.85])
    assert ("image 5 0.800 0.200" in " ".join(text.split())) == bool(experts)
    assert sorted(path.suffix for path in tmp_path.glob("uncertainty.*")) == list(FILES)
