"""A3B2+ against A3B2 with the same adapters, and against scikit-learn's discriminant analysis."""

import numpy as np
import pytest
import torch
from sklearn.covariance import ShrunkCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import a3b2
from a3b2.data import load_dataset
from a3b2.engine import Shots, unit
from a3b2.engine.checkpoint import MODEL_FILE, read_checkpoint
from a3b2.records import read_predictions
from tests.lab import assert_equal_runs, interrupted_at, logits_of, randomise, resolve

CLASSES, NOVEL = ("cat", "sea_horse", "old grey wolf"), ("okapi", "windsor_chair")
IMAGES = torch.randn(12, 3, 32, 32, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(12) % 3


@pytest.fixture
def trained(lab, tmp_path):
    """Its checkpoint is in `tmp_path`."""
    trainer = lab.trainer("a3b2_plus", CLASSES)
    randomise(trainer, std=0.5)
    with torch.no_grad():
        trainer.model.eval().fit_to_adapted(Shots(trainer.model.image_features(IMAGES)[None], LABELS))
    trainer.save_checkpoint(tmp_path / MODEL_FILE)
    return trainer


def plain_a3b2(lab, trained, classes, keep=1.0):
    trainer = lab.trainer("a3b2", classes, {"TRAINER.A3B2.SCALE": keep * trained.model.options.SCALE})
    trainer.set_trainable(dict(trained.model.named_parameters()), "A3B2+")
    return trainer


@torch.no_grad()
def test_seen_classes_get_a3b2s_logits_and_a_discriminant(lab, trained):
    features = unit(trained.model.image_features(IMAGES)).double().numpy()
    reference = LinearDiscriminantAnalysis("lsqr", covariance_estimator=ShrunkCovariance(shrinkage=0.9))
    unbiased = (len(IMAGES) - len(CLASSES)) / len(IMAGES)  # scikit-learn divides the scatter by n
    expected = 0.05 * unbiased * reference.fit(features, LABELS).decision_function(features)

    added = logits_of(trained, IMAGES) - logits_of(plain_a3b2(lab, trained, CLASSES), IMAGES)
    np.testing.assert_allclose(added - added[:, :1], expected - expected[:, :1], atol=1e-3 * expected.std(1).mean())


@torch.no_grad()
def test_novel_classes_get_shrunk_adapters_and_centred_features(lab, trained, tmp_path):
    novel = lab.trainer("a3b2_plus", NOVEL, seen=False)
    novel.load_model(tmp_path)
    mean = unit(trained.model.image_features(IMAGES)).mean(0)
    image = unit(plain_a3b2(lab, trained, NOVEL, keep=0.5).model.image_features(IMAGES))
    text = unit(plain_a3b2(lab, trained, NOVEL, keep=0.25).model.text_features())
    torch.testing.assert_close(logits_of(novel, IMAGES), trained.clip.logit_scale * (image - 0.4 * mean) @ text.T)


def test_some_of_its_classes_keep_their_rows_of_the_head(lab, trained, tmp_path):
    fewer = lab.trainer("a3b2_plus", CLASSES[:0:-1])
    fewer.load_model(tmp_path)
    torch.testing.assert_close(logits_of(fewer, IMAGES), logits_of(trained, IMAGES)[:, [2, 1]], rtol=0, atol=1e-3)


def test_one_shot_a_class_gives_no_head(lab, trained):
    trained.model.fit_to_adapted(Shots(trained.model.image_features(IMAGES[:3]).detach()[None], LABELS[:3]))
    plain = plain_a3b2(lab, trained, CLASSES)
    assert not trained.model.weight.any()
    torch.testing.assert_close(logits_of(trained, IMAGES).softmax(1), logits_of(plain, IMAGES).softmax(1))


def test_shots_that_are_copies_give_a_bounded_head(trained):
    features = trained.model.image_features(IMAGES[:3]).detach().repeat(3, 1)
    trained.model.fit_to_adapted(Shots(features[None], LABELS[:9]))
    torch.testing.assert_close(trained.model.weight, features.shape[1] / (0.9 * 0.03) * unit(features[:3]))


@pytest.mark.parametrize(("protocol", "centred"), [("base2new", True), ("xdataset", False)])
def test_only_the_training_data_set_is_centred(lab, protocol, centred):
    def confidences(centring):
        settings = {"OPTIM.MAX_EPOCH": 1, "TRAINER.A3B2.CENTRING": centring}
        return read_predictions(lab.run("a3b2_plus", "dtd", settings, protocol=protocol)[-1]).confidence

    assert np.array_equal(confidences(0.0), confidences(1.0)) != centred


def test_a_run_fits_the_head_to_every_shot_after_training(lab):
    base = lab.run("a3b2_plus", shots=3, settings={"OPTIM.LR": 0.1, "PRECISION": "fp32"})[0]
    shots = load_dataset(resolve("a3b2_plus", shots=3, root=lab.root, seed=1).cfg).train_x
    features = a3b2.load_run(base, device="cpu").image_features([shot.impath for shot in shots])
    assert len(shots) % 4  # so that a loader which drops its last batch would miss some
    np.testing.assert_allclose(read_checkpoint(base / MODEL_FILE)[0]["mean_feature"], features.mean(0), atol=1e-5)


def test_a_resumed_run_equals_an_uninterrupted_one(lab):
    with interrupted_at(1):
        lab.run("a3b2_plus")
    for resumed, whole in zip(lab.run("a3b2_plus"), lab.elsewhere().run("a3b2_plus"), strict=True):
        assert_equal_runs(resumed, whole)


@pytest.mark.parametrize(("option", "value"), [("CENTRING", 1.5), ("TEXT_KEEP", -0.1), ("HEAD_WEIGHT", -1.0)])
def test_an_option_out_of_range_is_refused_before_any_work(lab, option, value):
    assert f"TRAINER.A3B2.{option}" in lab.sweep(
        "--methods", "a3b2_plus", "--", f"TRAINER.A3B2.{option}", value, status=1
    )
    assert not lab.output.exists()
