import io
import shutil

import numpy as np
import pandas as pd
import pytest

import a3b2
from a3b2.data import load_dataset
from a3b2.records import read_predictions, read_record
from tests.lab import resolve


def scored_images(lab, classes):
    cfg = resolve("zsclip").cfg
    cfg.DATASET.update(ROOT=str(lab.root), SUBSAMPLE_CLASSES=classes, NUM_SHOTS=2)
    return [item.impath for item in load_dataset(cfg).scored]


@pytest.mark.parametrize("method", ["a3b2", "mmrl", "cocoop", "tcp", "zsclip"])
def test_it_gives_the_predictions_of_the_runs_on_trained_and_on_other_classes(lab, method):
    trained, novel = lab.run(method, settings={"PRECISION": "fp32"})
    for folder, classes, names in ((trained, "base", None), (novel, "new", read_record(novel).scores.classnames)):
        probabilities = a3b2.load_run(trained, names).probabilities(scored_images(lab, classes))
        np.testing.assert_allclose(probabilities.max(1), read_predictions(folder).confidence, atol=1e-5)
        np.testing.assert_array_equal(probabilities.argmax(1), read_predictions(folder).prediction)


def test_features_are_the_ones_that_it_classifies_with(lab):
    model, folder = a3b2.load_run(lab.run("maple")[0]), lab.root / "dtd/images/car"
    image, text = model.image_features(folder), model.text_features()
    assert (image.shape, text.shape) == ((len(model.find(folder)), 24), (3, 24))
    np.testing.assert_allclose(np.linalg.norm(image, axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal((image @ text.T).argmax(1), model.probabilities(folder).argmax(1))


def test_the_command_finds_the_one_trained_run_and_keeps_names_as_text(lab, tmp_path):
    lab.run(["zsclip", "a3b2"])
    shutil.copytree(lab.root / "dtd/images/car", tmp_path / "new photos")
    csv = lab.cli(
        "predict", lab.output, tmp_path / "new photos", "--classes", "=cmd, 007 ,été", "-k", 5, "--format", "csv"
    )
    frame = pd.read_csv(io.StringIO(csv), dtype={"class": str})
    assert set(frame["class"]) == {"'=cmd", "007", "été"}
    np.testing.assert_allclose(frame.groupby("image").probability.sum(), np.ones(9), atol=1e-5)

    assert "absent.jpg" in lab.cli("predict", lab.output, "absent.jpg", status=1)
    assert "each once" in lab.cli("predict", lab.output, tmp_path / "new photos", "--classes", "a,a", status=1)
    lab.run("coop")
    assert "holds several runs" in lab.cli("predict", lab.output, tmp_path / "new photos", status=1)
