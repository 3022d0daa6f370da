"""Holds the README and the results page to the records in results/. A failure prints the table to paste."""

import functools
import io
import shutil

import pandas as pd
import pytest

from a3b2.records import RESULT_FILE, read_predictions, read_record
from a3b2.runs.settings import differences, effective
from tests.command import invoke
from tests.lab import REPO, resolve

RESULTS, PAGE = REPO / "results", REPO / "docs/results.md"
SAMPLED = RESULTS / "eurosat-2000"
BOUNDS = {"eurosat": 4, "caltech101": 1, "oxford_flowers": 1}  # on measured minus published accuracy, in points
FEW_SHOT_BOUNDS = BOUNDS | {"oxford_flowers": 1.5}
# Every gap past its bound. Find the cause of a new one before it is added here and to the results page.
KNOWN_GAPS = {
    ("prograd", "ViT-B/16", 16, "eurosat", "novel"): +7.78,
    ("tcp", "ViT-B/16", 16, "eurosat", "novel"): -4.71,
    ("mmrl", "ViT-B/16", 16, "eurosat", "novel"): -23.43,
    ("mmrlpp", "ViT-B/16", 16, "eurosat", "novel"): -7.68,
    ("mma", "ViT-B/16", 16, "oxford_flowers", "novel"): +1.02,
}
CELL = ["method", "backbone", "shots", "dataset", "metric"]
METRICS = ("base", "novel", "hm")
HEADLINE = ("zsclip", "coop", "maple", "mma", "mmrl", "mmrlpp", "a3b2", "a3b2_plus")
BRANCHES = {  # the rows of the branch-bias study. Rerunning it for the transfer would need Flowers102's images
    "Neither (zero-shot)": ("zsclip", ""),
    "Text": ("a3b2", "BRANCHES=text"),
    "Image": ("a3b2", "BRANCHES=image,LAMBDA_BIAS=0.0"),
    "Both": ("a3b2", "LAMBDA_BIAS=0.0"),
    "Both, dampened": ("a3b2", ""),
}


@functools.cache
def every_variant(*options):
    result = invoke("table", RESULTS, "--format", "csv", *options)
    return pd.read_csv(io.StringIO(result.stdout), keep_default_na=False)


def printed(*options):
    return every_variant(*options).query("variant == ''")


def preferred_figures():
    """For each cell, the figure that later papers quote; or else someone's rerun, or a part of the method."""
    return printed("--published").sort_values("published_variant").drop_duplicates(CELL)


def cell_of(frame, method, dataset, metric):
    return frame.query("backbone == 'ViT-B/16' and method == @method and dataset == @dataset and metric == @metric")


def measured(*cell):
    rows = list(cell_of(printed(), *cell).itertuples())
    return spread(rows[0]) if rows else "–"


def seeds(*cell):
    return next(iter(cell_of(printed(), *cell).n), "–")


def published(*cell):
    return next(cell_of(preferred_figures(), *cell).itertuples(), None)


def quoted(*cell):
    return marked(published(*cell))


def marked(figure):
    return f"{figure.published:.2f}" + "†" * bool(figure.published_variant) if figure else "–"


def methods_on(dataset):
    return printed().query("backbone == 'ViT-B/16' and dataset == @dataset and metric == 'hm'").method


def lines(rows):
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


def dataset_table(dataset):
    return lines(
        [
            f"`{method}`",
            seeds(method, dataset, "hm"),
            *(show(method, dataset, metric) for show in (measured, quoted) for metric in METRICS),
            f"{base.difference:+.2f}" if (base := published(method, dataset, "base")) else "–",
        ]
        for method in methods_on(dataset)
    )


def headline_table():
    return lines(
        [f"`{method}`", *(show(method, dataset, "hm") for dataset in BOUNDS for show in (seeds, measured, quoted))]
        for method in HEADLINE
    )


def spread(row):
    return f"{row.mean:.2f}" + f"±{row.std:.2f}" * (row.n > 1)


def few_shot_table():
    figures = {row.Index: row for row in preferred_figures().set_index(CELL).itertuples()}
    return lines(
        [row.backbone, row.shots, f"`{row.method}`", row.dataset, row.n, spread(row)]
        + [marked(figures.get(tuple(getattr(row, key) for key in CELL)))]
        for row in printed().query("protocol == 'fewshot' and dataset in @BOUNDS").itertuples()
    )


def siglip_table():
    frame = every_variant().query("backbone == 'ViT-B-16-SigLIP2:webli' and dataset in @BOUNDS")
    rows = frame.groupby(["dataset", "shots", "method"], sort=False)
    return lines(
        [dataset, shots, f"`{method}`", cells.n.min(), *map(spread, cells.itertuples())]
        for (dataset, shots, method), cells in rows
    )


def many_seeds_table():
    frame = every_variant("--ci95", "--eval-sample", 1000).query("backbone == 'ViT-B/16' and dataset == 'eurosat'")
    return lines(
        [f"`{method}`", cells.n.min(), *(f"{cell.mean:.2f}±{float(cell.ci95):.2f}" for cell in cells.itertuples())]
        + [quoted(method, "eurosat", metric) for metric in METRICS]
        for method, cells in frame.groupby("method", sort=False)
    )


def transfer_table():
    frame = every_variant("--eval-sample", 500).query("protocol == 'xdataset' and dataset != 'average'")
    cells = frame.groupby(["method", frame.variant.str.partition("source=")[0].str.strip(",")])
    return lines([label, *map(spread, cells.get_group(row).itertuples())] for label, row in BRANCHES.items())


def study_table(name, data_root, scratch):
    output = shutil.copytree(SAMPLED, scratch / name)
    command = ("study", name, "--datasets", "eurosat", "--eval-sample", 2000, "--root", data_root, "--output", output)
    assert " 0 to do, 0 cannot start" in invoke(*command, "--seeds", "1,2,3", "--dry-run").stdout
    result = invoke(*command, "--seeds", "1,2,3")
    assert result.exit_code == 0, result.output
    (file,) = output.glob(f"studies/*/{name}.csv")
    rows = pd.read_csv(file).query("dataset == 'eurosat'").groupby("label", sort=False)
    return lines([label, *map(spread, cells.itertuples())] for label, cells in rows)


def confidence_bins():
    (file,) = SAMPLED.glob("studies/*/uncertainty.csv")
    return pd.read_csv(file)


def uncertainty_table():
    return lines(
        [
            row.confidence,
            f"{row.images:,}",
            f"{row.accuracy:.2f}",
            f"{row.accuracy_without:.2f}",
            f"{row.gain:+.2f}±{row.gain_std:.2f}",
            f"{row.update:.3f}",
        ]
        for row in confidence_bins().query("classes == 'new'").itertuples()
    )


@pytest.mark.parametrize("dataset", BOUNDS)
def test_the_results_page_shows_every_stored_cell(dataset):
    table = dataset_table(dataset)
    assert table and f"--:|\n{table}\n" in PAGE.read_text(), table


@pytest.mark.parametrize("table", [few_shot_table, siglip_table, many_seeds_table, transfer_table])
def test_the_results_page_shows_the_other_runs(table):
    assert table() and f"--:|\n{table()}\n" in PAGE.read_text(), table()


@pytest.mark.parametrize("table", [headline_table, many_seeds_table])
def test_the_readme_shows_the_stored_cells(table):
    assert f"--:|\n{table()}\n" in (REPO / "README.md").read_text(), table()


@pytest.mark.parametrize("name", ["branch-bias", "ablation"])
def test_the_results_page_shows_what_a_study_makes_of_the_stored_runs(name, data_root, tmp_path):
    table = study_table(name, data_root, tmp_path)
    assert table and f"--:|\n{table}\n" in PAGE.read_text(), table


def test_the_results_page_shows_the_uncertainty_study_of_the_stored_runs():
    assert f"--:|\n{uncertainty_table()}\n" in PAGE.read_text(), uncertainty_table()
    for row in confidence_bins().query("confidence == 'any'").itertuples():
        folders = SAMPLED.glob(f"base2new/*_{row.classes}/*/*/A3B2/base2new+sample=2000/seed*")
        scores = [read_record(folder).scores for folder in folders]
        assert sum(score.correct for score in scores) == pytest.approx(row.images * row.accuracy / 100)


def test_the_only_gaps_past_their_bounds_are_the_known_ones():
    figures = preferred_figures().query("metric != 'hm' and dataset != 'average'")
    gaps = {
        tuple(row[CELL]): row.difference
        for _, row in figures.iterrows()
        if abs(row.difference) > (FEW_SHOT_BOUNDS if row.protocol == "fewshot" else BOUNDS)[row.dataset]
    }
    assert gaps == pytest.approx(KNOWN_GAPS, abs=0.005)


def test_the_results_page_names_every_known_gap():
    table = lines([f"`{method}`", *cell, f"{gap:+.2f}"] for (method, *cell), gap in KNOWN_GAPS.items())
    assert f"--:|\n{table}\n" in PAGE.read_text(), table


def test_the_stored_runs_are_whole_and_of_todays_recipes():
    folders = [path.parent for path in RESULTS.rglob(RESULT_FILE)]
    assert folders
    for folder in folders:
        record, predictions = read_record(folder), read_predictions(folder)
        assert (predictions.label == predictions.prediction).sum() == record.scores.correct
        assert record.official_split and f"`{record.environment['commit'][:7]}`" in PAGE.read_text()
        if record.identity.classes != "new" and not record.identity.tags:
            row, column, protocol = record.identity.row, record.identity.column, record.identity.protocol
            today = resolve(
                row.method,
                column.dataset,
                protocol,
                shots=record.identity.shots,
                settings={"MODEL.BACKBONE.NAME": row.backbone},
            )
            assert (record.identity.row, record.display_name) == (today.row, today.display_name), folder
            wanted = effective(today.config, not today.method.is_zero_shot)
            assert not differences(record.settings, wanted, today.defaults), folder
