import pytest
import torch
from sklearn.metrics import f1_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from a3b2.config import get_cfg_default, merge
from a3b2.engine import Classifier, hardware
from a3b2.engine.evaluator import Evaluator
from a3b2.engine.optim import build_optimizer, learning_rate
from a3b2.errors import UserError
from a3b2.records import read_record
from tests.lab import resolve


def test_scores_equal_independent_ones():
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(4, (200,), generator=generator)
    logits = torch.randn(200, 5, generator=generator) + 2 * torch.eye(5)[labels]
    evaluator = Evaluator(list("abcde"))
    for part in (slice(150), slice(150, None)):
        evaluator.process(logits[part], labels[part])
    scores, (confidence, predicted) = evaluator.scores(), logits.softmax(1).max(1)
    hits = (predicted == labels).float()
    bins = [(confidence >= edge / 15) & (confidence < (edge + 1) / 15) for edge in range(15)]
    calibration = sum(
        chosen.float().mean() * abs(hits[chosen].mean() - confidence[chosen].mean()) for chosen in bins if chosen.any()
    )
    assert (scores.correct, sum(scores.class_correct), scores.class_total[4]) == (hits.sum(), hits.sum(), 0)
    assert scores.macro_f1 == pytest.approx(100 * f1_score(labels, predicted, labels=range(4), average="macro"))
    assert scores.calibration_error == pytest.approx(100 * float(calibration), abs=1e-3)


def test_logits_that_are_not_finite_are_never_scored():
    evaluator = Evaluator(["a", "b"])
    evaluator.process(torch.tensor([[0.0, 1.0], [torch.nan, 0.0]]), torch.tensor([1, 0]))
    with pytest.raises(UserError, match="1 images are not finite"):
        evaluator.evaluate()


def test_a_loss_that_is_not_finite_stops_the_run(lab):
    assert "not finite" in lab.sweep("OPTIM.LR", "1e30", "OPTIM.MAX_EPOCH", 4, status=1)
    assert not list(lab.output.rglob("result.json"))


def test_running_out_of_memory_names_the_setting(lab, monkeypatch):
    monkeypatch.setattr(Classifier, "forward", lambda self, images: torch.empty(2**60, dtype=torch.uint8))
    assert "Out of memory. Lower DATALOADER" in lab.sweep(status=1)


def test_a_run_leaves_a_record_a_log_and_scalars(lab):
    folder = lab.run()[0]
    record = read_record(folder)
    assert record.precision == hardware.pick_precision("auto", hardware.pick_device(resolve("a3b2").cfg))
    assert (record.cost.train_images, record.template) == (2 * 4, "a photo of a {}.")
    assert all(record.environment[key] for key in ("a3b2", "torch", "device"))
    for path in (lab.root, lab.backbone, lab.output):
        assert str(path.parent) not in (folder / "result.json").read_text()
    assert (
        "Finish training\nFinished training\nEvaluate on the *test* set\n=> result\n* total: 9\n"
        in (folder / "log.txt").read_text()
    )
    scalars = EventAccumulator(str(folder / "tensorboard")).Reload()
    assert [event.value for event in scalars.Scalars("train/loss")] == pytest.approx(record.curves["loss"])
    assert not (folder / "resume.pt").exists()


@pytest.mark.parametrize(("capability", "precision"), [((9, 0), "bf16"), ((7, 5), "fp16"), ((6, 1), "fp32")])
def test_a_gpus_precision_follows_its_generation(monkeypatch, capability, precision):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert hardware.pick_precision("auto", torch.device("cuda")) == precision
    assert hardware.pick_precision("fp32", torch.device("cuda")) == "fp32"


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({}, [1, 1, 1, 1, 1]),
        ({"STEPSIZE": [2]}, [1, 1, 0.1, 0.1, 0.01]),
        ({"LR_SCHEDULER": "multi_step", "STEPSIZE": [1, 4]}, [1, 0.1, 0.1, 0.1, 0.01]),
        ({"WARMUP_EPOCH": 2, "STEPSIZE": [2]}, [1e-5, 0.5, 1, 1, 0.1]),
    ],
)
def test_dassls_other_schedules(settings, rates):
    options = get_cfg_default().OPTIM
    merge(options, settings)
    assert [learning_rate(options, 1, epoch) for epoch in range(5)] == pytest.approx(rates)


@pytest.mark.parametrize(("name", "plain"), [("sgd", torch.optim.SGD), ("adam", torch.optim.Adam)])
@pytest.mark.parametrize("layout", [lambda matrix: matrix[:, :4], lambda matrix: matrix.T, lambda matrix: matrix])
def test_a_fused_optimiser_updates_any_layout_as_a_plain_one_does(name, plain, layout):
    options = get_cfg_default().OPTIM
    options.update(NAME=name, LR=0.1, MOMENTUM=0.0, WEIGHT_DECAY=0.0)
    ours, theirs = (torch.nn.Parameter(layout(torch.arange(64.0).view(8, 8))) for _ in range(2))
    optimizers = build_optimizer([{"params": iter([ours])}], options, fuse_sgd=True), plain([theirs], lr=0.1)
    for seed in range(3):
        transposed = torch.randn(ours.shape[::-1], generator=torch.Generator().manual_seed(seed)).T
        ours.grad, theirs.grad = transposed.clone(), transposed.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)
