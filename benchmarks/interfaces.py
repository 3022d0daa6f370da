"""Image loading, start-up and `a3b2 predict`, against plain open_clip."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image
from torchvision.datasets import ImageFolder

import a3b2
from a3b2.data import find_images
from a3b2.data.batches import Loader
from a3b2.engine.hardware import pick_device
from benchmarks.measure import best_time
from benchmarks.methods import Row
from benchmarks.subjects import Spec, class_names

CPU = torch.device("cpu")


def write_photos(folder: Path, count: int) -> Path:
    """JPEG files of ImageNet's usual size."""
    folder.mkdir(parents=True)
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 255, (count, 47, 62, 3), dtype=np.uint8)):
        Image.fromarray(pixels).resize((500, 375), Image.Resampling.BICUBIC).save(folder / f"{index}.jpg", quality=90)
    return folder


def compare_interfaces(zero_shot: Spec, class_counts: Sequence[int], images: int) -> list[Row]:
    run = zero_shot.run("digits")
    times = {}
    with tempfile.TemporaryDirectory() as scratch:
        one, many = write_photos(Path(scratch, "one"), 1), write_photos(Path(scratch, "set", "many"), images)
        ours = Loader(find_images([many]), run.cfg, run.backbone, pick_device(run.cfg), is_train=True)
        crop = {"scale": run.cfg.INPUT.RRCROP_SCALE}
        transform = open_clip.image_transform(run.backbone.image_size, is_train=True, aug_cfg=crop)
        plain = torch.utils.data.DataLoader(
            ImageFolder(many.parent, transform),
            run.cfg.DATALOADER.TRAIN_X.BATCH_SIZE,
            drop_last=True,
            num_workers=ours.workers,
        )
        times[f"loading {images} training images"] = [best_time(lambda it=it: list(it), CPU, 3) for it in (ours, plain)]

        (folder,) = a3b2.run(
            "zsclip", "digits", protocol="fewshot", seeds=1, eval_sample=10, output=scratch, settings=zero_shot.settings
        )
        jobs = {"start-up: 1 image, 10 classes": (one, 10)}
        jobs |= {f"predict: {images} images, {count} classes": (many, count) for count in class_counts}
        for name, (photos, count) in jobs.items():
            classes = ",".join(f"{word.replace(',', '')} {index}" for index, word in enumerate(class_names(count)))
            commands = (
                ["a3b2", "predict", folder, photos, "--classes", classes],
                ["benchmarks.plain_predict", "ViT-B-16-quickgelu", run.backbone.weights_file(), photos, classes],
            )
            times[name] = [best_time(lambda command=command: _call(command), CPU, 1) for command in commands]
    return [
        {"work": name, "ours (s)": ours, "plain (s)": plain, "x": plain / ours} for name, (ours, plain) in times.items()
    ]


def _call(command: Sequence[object]) -> None:
    environment = {**os.environ, "A3B2_CACHE_GB": "0"}
    subprocess.run([sys.executable, "-m", *map(str, command)], env=environment, check=True, stdout=subprocess.DEVNULL)
