"""`fit` and `predict` on photos: time, growth, overhead and accuracy. Run `python -m benchmarks.photos --help`."""

import dataclasses
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import click
import numpy as np
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import a3b2
from a3b2.cli.options import numbers, root_option, words
from a3b2.clip import CLIP, load_clip
from a3b2.data import Datum, find_dataset
from a3b2.data.batches import encode
from a3b2.data.loading import read_contents
from a3b2.data.sampling import draw_few_shot, kept_labels, stratified_sample
from a3b2.engine.hardware import peak_memory, reset_peak_memory
from a3b2.output_parser.rendering.formats import to_csv
from a3b2.photos.candidates import BACKBONE, ON_FEATURES, Photos, list_candidates
from a3b2.photos.held_out import HeldOut, accuracy_of

OTHERS = (("tip_adapter", {"ALPHA": 2.0, "BETA": 5.0}), ("clap", {}), ("taskres", {}))  # which fit does not try

datasets_option = click.option("--datasets", default="caltech101,eurosat,oxford_flowers", show_default=True)
backbone_option = click.option("--backbone", default=BACKBONE, show_default=True)


@click.group()
def main() -> None:
    pass


def drawn(dataset: str, root: Path, shots: int, seed: int, sample: int) -> tuple[list[Datum], list[Datum]]:
    """CoOp's shots, and a stratified sample of the test split."""
    contents = read_contents(find_dataset(dataset), root)
    train, _ = draw_few_shot(contents.split.train, contents.split.val, shots, seed)
    return contents.items(train), stratified_sample(contents.items(contents.split.test), sample)


def write_list(items: Sequence[Datum], folder: Path) -> Path:
    path = folder / "photos.csv"
    path.write_text(to_csv({"path": str(Path(item.impath).absolute()), "label": item.classname} for item in items))
    return path


@main.command()
@root_option
@backbone_option
def minute(root: Path, backbone: str) -> None:
    """The whole command on 5 classes of 20 Caltech101 photos, with an empty cache, and a prediction's overhead."""
    items = [item for item in drawn("caltech101", root, 20, 1, 0)[0] if item.label < 5]
    with tempfile.TemporaryDirectory() as name:
        folder, started, before = Path(name), time.perf_counter(), os.times()
        command = ("fit", write_list(items, folder), "--output", folder / "model", "--backbone", backbone)
        subprocess.run([sys.executable, "-m", "a3b2", *command], env=os.environ | {"A3B2_CACHE": name}, check=True)
        cpu = sum(os.times()[2:4]) - sum(before[2:4])
        print(f"fit, {len(items)} photos: {time.perf_counter() - started:.1f} s, {cpu:.1f} CPU-s")
        print(f"predict: {1000 * overhead(a3b2.load_run(folder / 'model')):.2f} ms a call beside the image tower")


def overhead(model: a3b2.Predictor) -> float:
    """The median seconds of a call on a PIL image of the model's own size, less those in the tower."""
    clip, times, inside = model._trainer.clip, [], []
    image, tower = Image.new("RGB", (clip.backbone.image_size,) * 2, "teal"), clip.encode_images

    def timed(pixels: torch.Tensor) -> torch.Tensor:
        started, features = time.perf_counter(), tower(pixels)
        inside.append(time.perf_counter() - started)
        return features

    with mock.patch.object(clip, "encode_images", timed):
        for _ in range(21):
            started = time.perf_counter()
            model.predict(image, top_k=3, unknown=True)
            times.append(time.perf_counter() - started)
    return float(np.median(np.subtract(times, inside)))


@main.command()
@click.option("--photos", default="5000,15000,50000", show_default=True)
@click.option("--classes", default=10, show_default=True)
@backbone_option
def growth(photos: str, classes: int, backbone: str) -> None:
    """All of `fit` but the encoding, which costs the same for each photo. Random clusters stand in for the features."""

    def clusters(items: Sequence[Datum], cfg: object, clip: CLIP) -> torch.Tensor:
        generator = torch.Generator().manual_seed(0)
        centres, noise = (torch.randn(rows, clip.embed_dim, generator=generator) for rows in (classes, len(items)))
        return (0.06 * centres[[item.label for item in items]] + 0.4 * noise)[None].to(clip.device)

    for count in [5 * classes, *numbers(photos, (), "--photos")]:  # the first loads the backbone
        with tempfile.TemporaryDirectory() as name, mock.patch("a3b2.photos.fit.encode", clusters):
            for number in range(count):
                path = Path(name, "photos", f"class {number % classes}", f"{number}.ppm")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(b"P6 1 1 255 " + number.to_bytes(3, "big"))
            reset_peak_memory(torch.device("cpu"))
            started = time.process_time()
            a3b2.fit(Path(name, "photos"), Path(name, "model"), backbone=backbone)
            seconds, memory = time.process_time() - started, peak_memory(torch.device("cpu"))
            print(f"{count:,} photos: {seconds:.1f} CPU-s, peak {memory / 1e9:.2f} GB", flush=True)


@main.command()
@datasets_option
@click.option("--classes", default=10, show_default=True, help="Drawn from each data set.")
@click.option("--others", is_flag=True, help="Add the frozen-feature methods that fit does not try.")
@root_option
@backbone_option
def compare(datasets: str, classes: int, others: bool, root: Path, backbone: str) -> None:
    """Each candidate within CoOp's 16 shots: trained on each quarter of them, and on each four fifths."""
    for dataset in words(datasets):
        shots = drawn(dataset, root, 16, 1, 0)[0]
        names = dict(sorted((item.label, item.classname) for item in shots))
        kept = sorted(random.Random(0).sample(list(names), min(classes, len(names))))
        items = [dataclasses.replace(item, label=kept.index(item.label)) for item in shots if item.label in kept]
        settings = {"MODEL.BACKBONE.NAME": backbone, "PRECISION": "fp32", "DEVICE": "cpu"}
        with mock.patch("a3b2.photos.candidates.ON_FEATURES", ON_FEATURES + OTHERS if others else ON_FEATURES):
            candidates = list_candidates(find_dataset(root), [names[label] for label in kept], settings, tune=False)
        run, place = candidates[0].run, torch.arange(len(items))
        photos = Photos(items, encode(items, run.cfg, load_clip(run.backbone, torch.device("cpu"), torch.float32))[0])
        for candidate in candidates:
            started, figures = time.process_time(), []
            for masks in ([place % 4 != part for part in range(4)], [place % 5 == part for part in range(5)]):
                logits = [candidate.logits(candidate.train(photos.where(~held)), photos.where(held)) for held in masks]
                labels = torch.cat([photos.labels[held] for held in masks])
                answers = HeldOut.of(torch.cat(logits), labels)
                figures.append(f"{(answers.predicted == labels).float().mean():.1%} (Brier {answers.brier.mean():.3f})")
            print(dataset, candidate.name, *figures, f"{time.process_time() - started:.1f} CPU-s", sep="\t", flush=True)


@main.command()
@datasets_option
@click.option("--shots", default=16, show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option("--eval-sample", default=0, help="Score a stratified sample of each test split.")
@click.option("--unknown", is_flag=True, help="Fit the first half of the classes, and tell the others from them.")
@root_option
@backbone_option
def accuracy(datasets: str, shots: int, seed: int, eval_sample: int, unknown: bool, root: Path, backbone: str) -> None:
    """`fit` with its defaults on CoOp's shots, scored on the test split."""
    for dataset in words(datasets):
        train, test = drawn(dataset, root, shots, seed, eval_sample)
        known = kept_labels(len({item.label for item in train}), "base" if unknown else "all")
        with tempfile.TemporaryDirectory() as name:
            listed = write_list([item for item in train if item.label in known], Path(name))
            print(a3b2.fit(listed, Path(name, "model"), backbone=backbone))
            model, paths = a3b2.load_run(Path(name, "model")), [item.impath for item in test]
        if unknown and model.calibration:
            seen, scores = np.array([item.label in known for item in test]), model.familiarity(paths)
            refused = scores < float(model.calibration.threshold)
            print(
                f"{dataset}: AUROC {100 * roc_auc_score(seen, scores):.1f}. Called unknown: "
                f"{refused[~seen].mean():.1%} of {sum(~seen)} unseen, {refused[seen].mean():.1%} of {sum(seen)} seen"
            )
        else:
            labels = torch.tensor([model.classes.index(item.classname) for item in test])
            predicted = torch.from_numpy(model.probabilities(paths)).argmax(1)
            print(f"{dataset}: {accuracy_of(predicted, labels, range(len(test)))}")


if __name__ == "__main__":
    main()
