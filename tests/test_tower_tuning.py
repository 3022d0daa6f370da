"""CLIP-LoRA, 2SFS and Skip Tuning: what one step of a reference case cannot show."""

import random
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from a3b2.data import find_dataset
from a3b2.data.sampling import one_class_batches
from a3b2.engine import ClipTrainer
from a3b2.engine.checkpoint import MODEL_FILE, read_checkpoint
from a3b2.records import read_record
from a3b2.task import PHOTO
from a3b2.trainers.skip_tuning import TEMPLATES, keep_probabilities
from tests.cases import noise, shipped_case
from tests.lab import assert_equal_runs, interrupted_at, logits_of, randomise, resolve, step
from tests.test_schedules import torchs_cosine

IMAGES = torch.randn(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
LABELS = [0, 1, 2, 0]
# Three base classes at two shots: an epoch is a batch of 4 and one of 2. Stage 1 is 3 of the 6 steps.
SHORT = {"OPTIM.MAX_EPOCH": 0, "OPTIM.STEPS_PER_SHOT": 3, "DATALOADER.TRAIN_X.BATCH_SIZE": 4, "DEVICE": "cpu"}


@pytest.fixture
def steps(monkeypatch):
    """Each step's rate, labels, and the names of the tensors that it changed."""
    seen, forward_backward = [], ClipTrainer.forward_backward

    def recorded(trainer, batch):
        rate, before = trainer.get_current_lr(), {name: t.clone() for name, t in trainer.trainable().items()}
        figures = forward_backward(trainer, batch)
        changed = {name for name, tensor in trainer.trainable().items() if not torch.equal(tensor, before[name])}
        seen.append((rate, batch["label"].tolist(), changed))
        return figures

    monkeypatch.setattr(ClipTrainer, "forward_backward", recorded)
    return seen


@pytest.mark.parametrize("method", ["clip_lora", "two_stage", "skip_tuning"])
def test_it_starts_as_zero_shot_clip_with_the_authors_optimiser(lab, method):
    trainer, authors = lab.trainer(method, dataset="sun397"), shipped_case(method)["hyperparameters"]
    torch.testing.assert_close(logits_of(trainer, IMAGES), logits_of(lab.trainer("zsclip", dataset="sun397"), IMAGES))
    assert authors["batch_size"] == trainer.cfg.DATALOADER.TRAIN_X.BATCH_SIZE
    assert authors["optim"]["NAME"] == type(trainer.optim).__name__.lower()
    trainer.sched.go_to(max(trainer.cfg.OPTIM.WARMUP_EPOCH, 0))
    for ours, theirs in zip(trainer.optim.param_groups, authors["optim"]["groups"], strict=True):
        assert all(ours[key] == pytest.approx(value) for key, value in theirs.items() if key != "name")


@pytest.mark.parametrize(("method", "per_shot"), [("clip_lora", 500), ("two_stage", 300)])
@pytest.mark.parametrize("protocol", ["base2new", "fewshot", "transfer"])
def test_the_budgets_in_steps(method, per_shot, protocol):
    cfg = resolve(method, "imagenet", protocol).cfg
    assert (0, per_shot, 1e-6) == (cfg.OPTIM.MAX_EPOCH, cfg.OPTIM.STEPS_PER_SHOT, cfg.OPTIM.MIN_LR)
    assert not cfg.DATALOADER.TRAIN_X.DROP_LAST


@pytest.mark.parametrize(
    ("method", "stop"),
    [
        ("two_stage", 2),
        *(pytest.param(method, 1, marks=pytest.mark.slow) for method in ("two_stage", "clip_lora", "skip_tuning")),
    ],
)
def test_a_resumed_run_equals_a_whole_one(lab, method, stop):
    settings = {"DEVICE": "cpu", "OPTIM.LR": 0.01} if method == "skip_tuning" else SHORT
    with interrupted_at(stop):
        lab.run(method, "dtd", settings)
    resumed, whole = (at.run(method, "dtd", settings)[0] for at in (lab, lab.elsewhere()))
    assert f"Resuming after epoch {stop}" in (resumed / "log.txt").read_text()
    assert_equal_runs(resumed, whole)


def test_lora_starts_as_its_authors_does(lab):
    terms = lab.trainer("clip_lora").model.image.by_clip_name().values()
    largest = max(term.A.abs().max() * term.A.shape[1] ** 0.5 for term in terms).item()
    assert largest == pytest.approx(shipped_case("clip_lora")["extra"]["initial"]["max_abs_A_times_sqrt_width"], 0.01)
    assert not any(term.B.any() for term in terms)


def test_lora_drops_a_quarter_anew_for_each_projection_and_prompt_and_only_in_training(lab):
    trainer, dropped = lab.trainer("clip_lora", ("cat", "dog")), []
    for term in trainer.model.text[0].values():
        term.dropout.register_forward_hook(lambda module, inputs, output: dropped.append(output[0] == 0))
    trainer.set_model_mode("train")
    trainer.model.text_features()
    masks = torch.stack(dropped).unflatten(1, (2, -1))[:, :, :5].flatten(0, 1)  # of the five tokens that prompts share
    assert len(masks.unique(dim=0)) == 3 * 2
    assert masks.float().mean().item() == pytest.approx(0.25, abs=0.05)
    randomise(trainer)
    assert torch.equal(logits_of(trainer, IMAGES), logits_of(trainer, IMAGES))


def test_each_stage_of_2sfs_has_its_own_tensors_and_cosine(lab, steps):
    folder = lab.run("two_stage", "dtd", SHORT)[0]
    rates, labels, changed = zip(*steps, strict=True)
    norms = read_checkpoint(folder / MODEL_FILE)[0].keys() - {"classifier"}
    assert list(changed) == [norms] * 3 + [{"classifier"}] * 3
    assert rates == pytest.approx(2 * torchs_cosine(2e-4, 1e-6, 3))
    assert list(map(len, labels)) == [4, 2] * 3


def test_skip_tunings_templates_are_its_authors():
    authors = shipped_case("skip_tuning")["extra"]["templates"]
    assert len(authors) == 15
    assert all(TEMPLATES.get(find_dataset(name).id, PHOTO) == template for name, template in authors.items())


@pytest.mark.parametrize("authors", shipped_case("skip_tuning")["extra"]["class_skipping"], ids=lambda c: c["classes"])
def test_skip_tuning_keeps_the_classes_that_its_authors_keep(lab, authors):
    count = authors["classes"]
    model = lab.trainer("skip_tuning", [f"thing {number}" for number in range(count)]).model
    probabilities = keep_probabilities(count, model.options)
    assert probabilities.sum().item() == pytest.approx(authors["expected_kept"])
    assert probabilities[probabilities < 1][:4].tolist() == pytest.approx(authors["first_probabilities"], abs=1e-6)

    model.kept_ranks = torch.isin(torch.arange(count), torch.tensor(authors["kept_ranks"]))
    model.zero_shot_text = torch.from_numpy(noise("prototypes", count, (count, 512)))
    kept = model.kept_classes(torch.from_numpy(noise("images", count, (4, 512))), torch.tensor(authors["labels"]))
    assert kept.nonzero().flatten().tolist() == authors["kept"]


def test_skip_tuning_never_skips_a_class_of_the_batch(lab):
    trainer = lab.trainer("skip_tuning", settings={"TRAINER.SKIP.MAX_TOP": 1})
    assert 0 < step(trainer, IMAGES, LABELS)["loss"] < torch.inf


@pytest.mark.parametrize("rounding", [True, False])
def test_skip_tuning_keeps_all_but_its_layer_norms_in_fp16(lab, rounding):
    trainer = lab.trainer("skip_tuning", settings={"TRAINER.SKIP.FP16_WEIGHTS": rounding})
    step(trainer, IMAGES, LABELS)
    for name, tensor in trainer.trainable().items():
        assert torch.equal(tensor, tensor.half().float()) == (rounding and "ln_" not in name), name


@pytest.mark.parametrize(("batch", "classes", "images"), [(2, {1}, 6), (4, {2, 3}, 8)])
def test_batches_are_of_one_class_if_every_class_can_fill_one(lab, steps, batch, classes, images):
    folder = lab.run("skip_tuning", "dtd", {"DATALOADER.TRAIN_X.BATCH_SIZE": batch}, shots=3)[0]
    assert {len(set(labels)) for _, labels, _ in steps} <= classes
    assert {len(labels) for _, labels, _ in steps} == {batch}
    assert read_record(folder).cost.train_images == 2 * images


@given(st.lists(st.integers(0, 4), max_size=40), st.integers(1, 5), st.integers(0, 9))
def test_one_class_batches_hold_every_image_once(labels, size, seed):
    order = one_class_batches(labels, size, random.Random(seed))
    assert sorted(order) == list(range(len(labels)))
    whole = sum(count // size for count in Counter(labels).values())
    assert all(len({labels[i] for i in order[n * size : (n + 1) * size]}) == 1 for n in range(whole))


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (("clip_lora", "TRAINER.CLIPLORA.PROJECTIONS", "query,vlaue"), "Did you mean 'value'"),
        (("clip_lora", "TRAINER.CLIPLORA.DROPOUT", 1), "below 1"),
        (("two_stage", "TRAINER.TWOSTAGE.ALPHA", 60), "at most 1"),
        (("skip_tuning", "TRAINER.SKIP.START_LAYER", 13), "have blocks 1 to 13"),
        (("skip_tuning", "TRAINER.SKIP.LAMBDA", 0), "must be positive"),
    ],
)
def test_wrong_settings_are_refused_before_any_work(lab, arguments, reason):
    assert reason in lab.sweep("--methods", *arguments, status=1)
    assert not lab.output.exists()
