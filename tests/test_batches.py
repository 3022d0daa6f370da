"""Order, crops and preprocessing."""

import numpy as np
import pytest
import torch
from PIL import Image

from a3b2.clip import find_backbone
from a3b2.data import Datum
from a3b2.data.batches import Loader
from tests.lab import CPU, assert_equal_outputs, resolve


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
    loader.epoch = epoch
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


def test_loader_workers_change_nothing(lab):
    lab.run()
    lab.elsewhere().run(settings={"DATALOADER.NUM_WORKERS": 2, "DATALOADER.TEST.BATCH_SIZE": 100})
    assert_equal_outputs(lab.output, lab.elsewhere().output)
