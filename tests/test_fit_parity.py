"""The methods on frozen features against whole runs of their authors' code. See reference/README.md."""

import json

import pytest
import torch

from a3b2.data import Datum
from a3b2.data.batches import encode
from a3b2.engine import Labelled, Shots
from tests.cases import SHIPPED
from tests.lab import ON_FEATURES, trainer_for

FOLDER = SHIPPED / "frozen"
INPUTS = json.loads((FOLDER / "inputs.json").read_text())
RUNS = [
    pytest.param(method, run, id=f"{method}-{run['dataset']}-{run.get('protocol', 'fewshot')}")
    for method in ON_FEATURES
    for run in json.loads((FOLDER / f"{method}.json").read_text())["runs"]
]
LOGITS, LOSS = 2e-4, 1e-4
PROBE_LOGITS, GDA_SHARE_OF_LARGEST = 2e-2, 1e-5


@pytest.fixture(scope="module")
def shots(data_root):
    trainer = trainer_for("zsclip", INPUTS["classnames"])

    def features(paths):
        items = [Datum(str(data_root / "eurosat/2750" / path), key=path) for path in paths]
        return encode(items, trainer.cfg, trainer.clip)[0]

    validation = Labelled(features(INPUTS["validation"]), torch.tensor(INPUTS["validation_labels"]))
    return Shots(torch.stack([features(view) for view in INPUTS["views"]]), torch.tensor(INPUTS["labels"]), validation)


def as_given_to(method, shots):
    """All but the probe lack the last shot, so that classes differ in size. GDA's count of samples matters."""
    if method == "linear_probe":
        return shots
    features = shots.features[:, :-1].repeat(5 if method == "gda" else 1, 1, 1)
    return Shots(features, shots.labels[:-1], None if method in ("taskres", "clap") else shots.validation)


@pytest.mark.parametrize(("method", "run"), RUNS)
def test_parity(method, run, shots):
    where = {"dataset": run["dataset"], "protocol": run.get("protocol", "fewshot")}
    trainer = trainer_for(method, INPUTS["classnames"], **where)
    trainer.train_on(as_given_to(method, shots))

    def assert_logits(trainer, expected):
        logits, expected = trainer.score(shots.validation.features), torch.tensor(expected)
        limits = {"linear_probe": PROBE_LOGITS, "gda": GDA_SHARE_OF_LARGEST * float(expected.abs().max())}
        torch.testing.assert_close(logits, expected, rtol=0, atol=limits.get(method, LOGITS))

    assert trainer.history.curves.get("loss", []) == pytest.approx(run.get("losses", []), abs=LOSS)
    chosen = {key.rpartition(".")[2]: value for key, value in trainer.chosen().items()}
    assert chosen == pytest.approx(run.get("chosen", {}), rel=1e-6)
    assert_logits(trainer, run["logits"])
    if "logits_new" in run:
        novel = trainer_for(method, INPUTS["new_classnames"], seen=False, **where)
        novel.set_trainable({name: t for name, t in trainer.trainable().items() if name not in novel.per_class()}, "")
        assert_logits(novel, run["logits_new"])
