"""Our preprocessing against torchvision's, which Dassl uses."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from a3b2.data.transforms import Draws, Transform
from tests.lab import resolve

seeds, sides = st.integers(0, 2**32 - 1), st.integers(2, 500)


@pytest.fixture(scope="module")
def build():
    run = resolve("coop")

    def transform(is_train, squash=False, **options):
        input_options = run.cfg.INPUT.clone()
        input_options.update(options)
        return Transform(input_options, dataclasses.replace(run.backbone, squash=squash), is_train)

    return transform


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8))


def apply(transform, image, seed=0):
    return transform.augment(transform.prepare(image), seed).transpose(1, 2, 0)


@settings(max_examples=1000)
@given(seeds, st.integers(1, 4000), st.integers(1, 4000), st.sampled_from([(0.08, 1.0), (0.5, 1.0), (1.0, 1.0)]))
def test_boxes_and_flips_are_torchvisions(seed, rows, columns, scale):
    torch.default_generator.manual_seed(seed)
    box = transforms.RandomResizedCrop.get_params(torch.empty(3, rows, columns, device="meta"), scale, (3 / 4, 4 / 3))
    draws = Draws(seed)
    assert (draws.box(rows, columns, scale), draws.uniform()) == (box, torch.rand(1).item())


@given(sides, sides, st.sampled_from(["bicubic", "bilinear", "nearest"]), st.booleans())
def test_test_pixels_are_exactly_pillows(build, width, height, interpolation, squash):
    image = noise(width, height)
    resize = transforms.Resize((224, 224) if squash else 224, transforms.InterpolationMode(interpolation))
    ours = apply(build(False, squash, INTERPOLATION=interpolation), image)
    assert np.array_equal(ours, transforms.CenterCrop(224)(resize(image)))


@given(seeds, sides, sides, st.sampled_from(["bicubic", "bilinear"]))
def test_training_crops_differ_from_pillows_by_rounding(build, seed, width, height, interpolation):
    image, method = noise(width, height), Image.Resampling[interpolation.upper()]
    torch.manual_seed(seed)
    top, left, rows, columns = transforms.RandomResizedCrop.get_params(image, (0.08, 1.0), (3 / 4, 4 / 3))
    # Rows first: the first pass clips what overshoots, and newer versions of Pillow choose the order by speed.
    crop = image.crop((left, top, left + columns, top + rows)).resize((224, rows), method).resize((224, 224), method)
    expected = np.array(transforms.RandomHorizontalFlip()(crop), int)
    difference = np.abs(apply(build(True, INTERPOLATION=interpolation), image, seed) - expected)
    assert difference.max() <= 2 and difference.mean() < 0.1


@given(seeds, st.tuples(*[st.sampled_from([0.0, 0.4, 1.5])] * 3, st.sampled_from([0.0, 0.1])), st.booleans())
def test_the_other_augmentations_are_exactly_torchvisions(build, seed, jitter, crops):
    image, nearest = noise(90, 70), transforms.InterpolationMode.NEAREST
    names = ["random_resized_crop"] * crops + ["random_flip", "colorjitter", "randomgrayscale", "normalize"]
    options = {f"COLORJITTER_{letter}": strength for letter, strength in zip("BCSH", jitter, strict=True)}
    steps = [transforms.Resize(224, nearest), transforms.CenterCrop(224)]
    steps = [transforms.RandomResizedCrop(224, interpolation=nearest)] if crops else steps
    steps += [transforms.RandomHorizontalFlip(), transforms.ColorJitter(*jitter), transforms.RandomGrayscale(0.2)]
    torch.manual_seed(seed)
    ours = apply(build(True, TRANSFORMS=names, INTERPOLATION="nearest", **options), image, seed)
    assert np.array_equal(ours, transforms.Compose(steps)(image))
