"""Every method against what its authors' code computed, on the real weights. See reference/README.md."""

import json

import pytest
import torch

from a3b2.clip import find_backbone
from a3b2.clip.weights import read_weights
from tests.cases import case_files, images_of, noise, parameters_of, write_dassl_checkpoint
from tests.kinks import sides_of_kinks
from tests.lab import logits_of, step, trainer_for

LOGITS, LOSS, NORM, DOT = 2e-4, 1e-4, 1e-3, 2e-3


@pytest.fixture(scope="module")
def pretrained():
    return read_weights(find_backbone("ViT-B/16"))


def test_there_are_cases():
    assert case_files()


@pytest.mark.parametrize("path", case_files(), ids=lambda path: path.stem)
def test_parity(path, pretrained, tmp_path):
    case = json.loads(path.read_text())
    inputs = case["inputs"]
    images = images_of(inputs)
    if case["trainable"]:
        write_dassl_checkpoint(case, parameters_of(case, pretrained), tmp_path)

    def loaded(classes):
        names = inputs[f"{classes}_classnames"]
        trainer = trainer_for(case["upstream"]["trainer"], names, dataset=inputs["dataset"], seen=classes == "base")
        if case["trainable"]:
            trainer.load_model(tmp_path)
        return trainer

    for classes in ("base", "new"):
        expected = torch.tensor(case[f"logits_{classes}"])
        torch.testing.assert_close(logits_of(loaded(classes), images), expected, rtol=0, atol=LOGITS)
    if not case["trainable"]:
        return

    assert sum(tensor.numel() for tensor in loaded("base").trainable().values()) == case["n_trainable"]
    terms = {name: term["value"] for name, term in case["loss"]["terms"].items()}
    steps = [(inputs["labels"], {"loss": case["loss"]["total"], **terms}, case["grads"])]
    for other in case["extra"].get("projection_cases", ()):
        losses = {"loss": other["ce"], "ce": other["ce"], "distill": other["distill"]}
        steps.append((other["labels"], losses, other["grad_applied"]))

    for labels, losses, gradients in steps:
        for side in sides_of_kinks():
            trainer = loaded("base")
            with side:
                assert step(trainer, images, labels) == pytest.approx(losses, abs=LOSS)
            if not (wrong := wrong_gradients(trainer, gradients, inputs["probe_seed_offset"])):
                break
        assert not wrong


def wrong_gradients(trainer, expected, probe_offset):
    parameters = trainer.trainable()
    assert {trainer.own_name(name) for name in expected} == parameters.keys()
    wrong = []
    for name, reference in expected.items():
        gradient = parameters[trainer.own_name(name)].grad.double()
        probe = torch.from_numpy(noise(name, probe_offset, gradient.shape))
        norm_error, dot_error = (
            abs(gradient.norm() - reference["norm"]),
            abs((gradient * probe).sum() - reference["dot"]),
        )
        if not (norm_error <= NORM * reference["norm"] and dot_error <= DOT * reference["norm"]):
            wrong.append(name)
    return wrong
