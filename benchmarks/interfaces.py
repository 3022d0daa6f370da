"""The start-up of each command, and `a3b2 predict` against plain open_clip."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

import a3b2
from a3b2.config import CONFIGS
from benchmarks.loading import Row, write_photos
from benchmarks.measure import best_time
from benchmarks.subjects import Spec, class_names

CPU = torch.device("cpu")


def compare_interfaces(zero_shot: Spec, class_counts: Sequence[int], images: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        one, many = write_photos(Path(scratch, "one"), 1), write_photos(Path(scratch, "many"), images)
        (folder,) = a3b2.run(
            "zsclip", "digits", protocol="fewshot", seeds=1, eval_sample=10, output=scratch, settings=zero_shot.settings
        )
        rows = [_start_up(name, command) for name, command in _commands(zero_shot, folder, one, scratch).items()]
        weights = zero_shot.run("digits").backbone.weights_file()
        for photos, count, classes in [(one, 1, 10), *((many, images, classes) for classes in class_counts)]:
            names = ",".join(f"{word.replace(',', '')} {index}" for index, word in enumerate(class_names(classes)))
            commands = (
                ["a3b2", "predict", folder, photos, "--classes", names],
                ["benchmarks.plain_predict", "ViT-B-16-quickgelu", weights, photos, names],
            )
            ours, plain = (best_time(lambda command=command: _call(command), CPU, 1) for command in commands)
            work = f"predict: {count} images, {classes} classes"
            rows.append({"work": work, "ours (s)": ours, "plain (s)": plain, "x": plain / ours})
    return rows


def _commands(zero_shot: Spec, run: Path, photo: Path, output: str) -> dict[str, list[object]]:
    """Each with as little work as it allows."""
    settings = {**zero_shot.settings, "OPTIM.MAX_EPOCH": 1, "TEST.SAMPLE": 10}
    pairs = [word for pair in settings.items() for word in pair]
    sweep = ["--methods", "coop", "--datasets", "digits", "--seeds", 1, "--shots", 1, "--output", output]
    single = ["--trainer", "CoOp", "--dataset-config-file", CONFIGS / "datasets/digits.yaml", "--output-dir"]
    return {
        "run": ["run", *sweep, *pairs],
        "train": ["train", *single, Path(output, "single"), "DATASET.NUM_SHOTS", 1, *pairs],
        "predict": ["predict", run, photo],
    }


def _start_up(name: str, command: Sequence[object]) -> Row:
    seconds = json.loads(_call(["benchmarks.start_up", *command]).splitlines()[-1])["seconds"]
    return {"work": f"start-up: {name}", "torch (CPU s)": seconds["torch"], "other imports": seconds["other imports"]}


def _call(command: Sequence[object]) -> str:
    environment = {**os.environ, "A3B2_CACHE_GB": "0"}
    return subprocess.check_output([sys.executable, "-m", *map(str, command)], env=environment, text=True)
