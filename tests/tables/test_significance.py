"""`--compare`, against SciPy's tests applied here to the raw hits."""

import numpy as np
import pytest
from scipy import stats

from tests.command import invoke
from tests.tables.trees import table_csv, table_text, write_base2new, write_run, write_seeds


def write_hits(root, method, chance, dataset="dtd", images=400, seeds=3, **of):
    hits = np.random.default_rng(list(f"{method}{dataset}".encode())).random((seeds, images)) < chance
    for seed, row in enumerate(hits, 1):
        write_run(root, hits=row, method=method, dataset=dataset, classes="all", seed=seed, **of)
    return hits


def compared(root):
    return table_csv(root, "--compare", "A3B2")


def test_pairs_by_seed_and_by_image_and_corrects(tmp_path):
    ours = write_hits(tmp_path, "a3b2", 0.8, seeds=5)
    others = [
        write_hits(tmp_path, name, chance, seeds=5) for name, chance in (("coop", 0.6), ("mma", 0.8), ("mmrl", 0.95))
    ]
    rows = compared(tmp_path)
    for column, axis in (("p_seeds", 1), ("p_images", 0)):
        raw = [stats.ttest_rel(ours.mean(axis), other.mean(axis)).pvalue for other in others]
        assert [float(row[column]) for row in rows] == pytest.approx(
            stats.false_discovery_control(raw), rel=1e-6, abs=0
        )
    assert [row["verdict"] for row in rows] == ["better", "not significant", "worse"]
    assert float(rows[0]["difference"]) == pytest.approx(100 * (ours.mean() - others[0].mean()))


def test_repeating_a_seed_adds_no_evidence_by_image(tmp_path):
    ours, other = np.random.default_rng(0).random((2, 300)) < 0.7
    for seed in (1, 2, 3):
        write_run(tmp_path, hits=ours, seed=seed)
        write_run(tmp_path, hits=other, seed=seed, method="coop")
    assert float(compared(tmp_path)[0]["p_images"]) == pytest.approx(stats.ttest_rel(ours * 1, other * 1).pvalue)


def test_the_average_weighs_data_sets_equally(tmp_path):
    gains = [
        write_hits(tmp_path, "a3b2", 0.72, name, images) * 1 - write_hits(tmp_path, "coop", 0.7, name, images)
        for name, images in (("dtd", 100), ("eurosat", 900))
    ]
    average = compared(tmp_path)[0]
    # The sum of two means is the difference from the negated one, which Welch's test covers.
    by_image = stats.ttest_ind(gains[0].mean(0), -gains[1].mean(0), equal_var=False)
    by_seed = stats.ttest_1samp((gains[0].mean(1) + gains[1].mean(1)) / 2, 0)
    assert [float(average[key]) for key in ("p_images", "p_seeds")] == pytest.approx([by_image.pvalue, by_seed.pvalue])


def test_data_sets_are_paired_by_the_signed_rank_test(tmp_path):
    gains = [3, 1, -2, 5, 4, 6]
    for name, gain in zip("abcdef", gains, strict=True):
        write_run(tmp_path, 70 + gain, dataset=name)
        write_run(tmp_path, 70, dataset=name, method="coop")
    assert float(compared(tmp_path)[0]["p_datasets"]) == pytest.approx(stats.wilcoxon(gains).pvalue)


def test_two_shared_seeds_are_too_few(tmp_path):
    write_seeds(tmp_path, [90, 91, 10])
    write_seeds(tmp_path, [50, 52], method="coop")
    (row,) = compared(tmp_path)
    assert (row["verdict"], row["difference"], row["p_seeds"]) == ("too few seeds to tell", "39.5", "")


def test_equal_methods_do_not_differ(tmp_path):
    for method in ("a3b2", "coop"):
        write_base2new(tmp_path, [80, 81, 82], [70, 75, 71], method=method)
    assert {(row["p_seeds"], row["verdict"]) for row in compared(tmp_path)} == {("1.0", "not significant")}


def test_images_that_do_not_pair_up_are_not_tested(tmp_path):
    write_seeds(tmp_path, [80, 83, 81])
    write_seeds(tmp_path, [70, 71, 72], method="coop", digests={"scored": "other images"})
    damaged = write_seeds(tmp_path, [70, 71, 72], method="mma")[0] / "predictions.npz"
    damaged.write_bytes(damaged.read_bytes()[:50])
    assert [row["p_images"] for row in compared(tmp_path)] == ["", ""]
    assert str(damaged) in table_text(tmp_path, "--compare", "a3b2")


def test_an_unknown_method_is_an_error(tmp_path):
    write_run(tmp_path, 80)
    result = invoke("table", tmp_path, "--compare", "a3b3")
    assert result.exit_code == 1 and "Did you mean 'a3b2'" in result.output
