"""Budgets in steps, and the cosine that moves at every step."""

import pytest
import torch

from a3b2.engine import ClipTrainer
from a3b2.records import read_record
from tests.lab import assert_equal_runs, interrupted_at

# Three base classes at two shots: an epoch is three steps.
BY_STEP = {
    "OPTIM.LR_SCHEDULER": "cosine_by_step",
    "OPTIM.LR": 0.1,
    "OPTIM.MIN_LR": 0.01,
    "OPTIM.WARMUP_EPOCH": 0,
    "OPTIM.MAX_EPOCH": 0,
    "OPTIM.STEPS_PER_SHOT": 4,
    "DATALOADER.TRAIN_X.BATCH_SIZE": 2,
}


@pytest.fixture
def rates(monkeypatch):
    """The rate of each step."""
    seen, step = [], ClipTrainer.forward_backward
    monkeypatch.setattr(
        ClipTrainer, "forward_backward", lambda self, batch: seen.append(self.get_current_lr()) or step(self, batch)
    )
    return seen


def torchs_cosine(base, end, steps):
    optimizer = torch.optim.SGD([torch.zeros(1)], base)
    schedule, rates = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps, end), []
    for _ in range(steps):
        rates += schedule.get_last_lr()
        optimizer.step()
        schedule.step()
    return rates


@pytest.mark.parametrize(("epochs", "per_shot", "steps"), [(0, 4, 8), (0, 3, 6), (2, 4, 6), (5, 2, 4), (3, 0, 9)])
def test_training_ends_at_the_first_limit_and_follows_torchs_cosine(lab, rates, epochs, per_shot, steps):
    settings = BY_STEP | {"OPTIM.MAX_EPOCH": epochs, "OPTIM.STEPS_PER_SHOT": per_shot}
    record = read_record(lab.run("clip_adapter", "dtd", settings)[0])
    assert rates == pytest.approx(torchs_cosine(0.1, 0.01, steps))
    assert (record.cost.train_images, record.curves["lr"]) == (2 * steps, rates[::3])
    assert len(record.curves["loss"]) == len(rates[::3])


def test_a_resumed_run_continues_on_the_curve(lab):
    with interrupted_at(2):
        lab.run("clip_adapter", "dtd", BY_STEP | {"DEVICE": "cpu"})
    resumed, whole = (at.run("clip_adapter", "dtd", BY_STEP | {"DEVICE": "cpu"})[0] for at in (lab, lab.elsewhere()))
    assert "Resuming after epoch 2" in (resumed / "log.txt").read_text()
    assert_equal_runs(resumed, whole)


@pytest.mark.parametrize("settings", [(), ("OPTIM.STEPS_PER_SHOT", 4), ("OPTIM.LR_SCHEDULER", "cosine_by_step")])
def test_a_run_without_a_length_is_refused(lab, settings):
    assert "MAX_EPOCH must be at least 1" in lab.sweep("OPTIM.MAX_EPOCH", 0, *settings, status=1)
