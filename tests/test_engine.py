import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import f1_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from a3b2.clip import cache, find_backbone
from a3b2.data import Datum
from a3b2.data.batches import Loader
from a3b2.engine import Classifier, hardware
from a3b2.engine.evaluator import Evaluator
from a3b2.errors import UserError
from a3b2.records import read_record
from tests.lab import CPU, assert_equal_outputs, resolve
from tests.tiny import write_tiny_clip


@pytest.fixture
def items(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (7, 40, 60, 3), dtype=np.uint8)
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    return [Datum(str(tmp_path / f"{index}.png"), index, key=f"{index}.png") for index in range(7)]


def crops(items, backbone, epoch=0, batch=7, seed=1):
    cfg = resolve("coop", settings={"MODEL.BACKBONE.NAME": str(backbone), "DATALOADER.TRAIN_X.BATCH_SIZE": batch}).cfg
    cfg.SEED = seed
    loader = Loader(items, cfg, find_backbone(str(backbone)), CPU, is_train=True)
    loader.batches.epoch = epoch
    return {int(label): image for batch in loader for label, image in zip(batch["label"], batch["img"], strict=True)}


def test_order_and_crops_depend_on_seed_epoch_and_name_alone(items, tiny_clip):
    first, fewer = crops(items, tiny_clip), crops(items[:0:-1], tiny_clip, batch=2)
    assert list(fewer) == [label for label in first if label != 0]
    assert all(torch.equal(first[label], fewer[label]) for label in fewer)
    for other in (crops(items, tiny_clip, epoch=1), crops(items, tiny_clip, seed=0)):
        assert list(other) != list(first)
        assert not any(torch.equal(first[label], other[label]) for label in first)


@pytest.mark.parametrize(("batch", "seen"), [(3, 6), (7, 7), (32, 7)])
def test_the_last_short_batch_is_dropped_unless_it_is_the_only_one(items, tiny_clip, batch, seen):
    assert len(crops(items, tiny_clip, batch=batch)) == seen


def test_test_images_are_resized_and_cropped_as_clip_expects_even_if_a_recipe_is_silent(items):
    run = resolve("zsclip")
    image = next(iter(Loader(items[:1], run.cfg, run.backbone, CPU)))["img"][0]
    resized = np.array(Image.open(items[0].impath).resize((336, 224), Image.Resampling.BICUBIC))[:, 56:280] / 255
    expected = (resized - (0.48145466, 0.4578275, 0.40821073)) / (0.26862954, 0.26130258, 0.27577711)
    np.testing.assert_allclose(image.permute(1, 2, 0), expected, atol=1e-5)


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


def test_loader_workers_change_nothing(lab):
    lab.run()
    lab.elsewhere().run(settings={"DATALOADER.NUM_WORKERS": 2, "DATALOADER.TEST.BATCH_SIZE": 100})
    assert_equal_outputs(lab.output, lab.elsewhere().output)


class TestFeatureCache:
    @pytest.fixture(autouse=True)
    def own_cache(self, tmp_path, monkeypatch):
        monkeypatch.setenv("A3B2_CACHE", str(tmp_path / "cache"))

    @staticmethod
    def hits(lab, method="coop", **settings):
        return sum(
            read_record(folder).cost.cached_images for folder in lab.run(method, settings={"DEVICE": "cpu", **settings})
        )

    def test_cached_and_uncached_runs_are_equal(self, lab, monkeypatch):
        assert self.hits(lab.elsewhere("filling"), "cocoop") == 0
        assert self.hits(lab) == 2 * 6 + 18  # another method's crops and test images
        monkeypatch.setenv("A3B2_CACHE_GB", "0")
        assert self.hits(lab.elsewhere()) == 0
        assert_equal_outputs(lab.output, lab.elsewhere().output)

    def test_other_weights_precision_or_preprocessing_never_hit(self, lab, tmp_path):
        self.hits(lab, PRECISION="fp32")
        assert self.hits(lab, PRECISION="bf16") == 0
        assert self.hits(lab, PRECISION="fp32", **{"INPUT.PIXEL_MEAN": [0.5, 0.5, 0.5]}) == 0
        lab.backbone = write_tiny_clip(tmp_path / "tiny", seed=1)
        assert self.hits(lab, PRECISION="fp32") == 0

    @pytest.mark.parametrize("damage", ["flipped bits", "cut short", "not a database"])
    def test_damage_changes_no_result(self, lab, damage):
        self.hits(lab)
        data = bytearray(cache.cache_file().read_bytes())
        data[4096::97] = bytes(len(data[4096::97]))
        cache.cache_file().write_bytes(
            {"flipped bits": data, "cut short": data[:5000], "not a database": b"x" * 999}[damage]
        )
        self.hits(lab.elsewhere())
        assert_equal_outputs(lab.output, lab.elsewhere().output)

    def test_it_is_capped_and_can_be_cleared(self, lab, monkeypatch):
        monkeypatch.setenv("A3B2_CACHE_GB", "0.0001")
        keys = [str(number).encode() for number in range(300)]
        for key in keys:
            cache.store({key: bytes(2000)})
        assert cache.cache_file().stat().st_size < 120_000
        assert keys[-1] in cache.fetch(keys)
        assert "0.0 MB" in lab.cli("cache", "--clear")
        assert cache.fetch(keys) == {}
