"""Image loading against Dassl's pipeline: `python -m benchmarks.loading [--root DATA]`."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import click
import torch
from PIL import Image
from tabulate import tabulate
from torchvision import transforms
from yacs.config import CfgNode

import a3b2.cli  # noqa: F401  (it turns on huge pages, here for both sides)
from a3b2.clip import Backbone, find_backbone
from a3b2.config import get_cfg_default
from a3b2.data import Datum, find_images, load_dataset
from a3b2.data.batches import Loader
from a3b2.data.transforms import complete_input
from benchmarks.seeded import write_photo

Row = dict[str, Any]

DATASETS = {"Flowers102": "OxfordFlowers", "Caltech101": "Caltech101"}
TRAIN_BATCH, TEST_BATCH, SHOTS = 4, 100, 16
PASSES = 3  # after the first
LATER_EPOCHS = range(100, 100 + PASSES)  # so far on that no worker has started on them before the clock does
CPU = torch.device("cpu")


def write_photos(folder: Path, count: int) -> Path:
    folder.mkdir(parents=True)
    for index in range(count):
        write_photo(folder / f"{index}.jpg", index)
    return folder


def compare_loading(
    root: Path | None = None, device: torch.device = CPU, workers: Sequence[int] = (0,), images: int = 800
) -> list[Row]:
    """Without workers, images per second of CPU time. With them, per second on the clock."""
    backbone, cfg = find_backbone("ViT-B/16"), get_cfg_default()
    complete_input(cfg.INPUT, backbone)
    cfg.DATALOADER.TRAIN_X.BATCH_SIZE, cfg.DATALOADER.TEST.BATCH_SIZE = TRAIN_BATCH, TEST_BATCH
    cfg.OPTIM.MAX_EPOCH = LATER_EPOCHS.stop
    rows = []
    for name, is_train, items in _image_lists(cfg, root, images):
        for cfg.DATALOADER.NUM_WORKERS in workers:
            row = {"images": name, "use": "training" if is_train else "testing", "workers": cfg.DATALOADER.NUM_WORKERS}
            with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, A3B2_CACHE=cache):
                rows.append(row | _compare(items, cfg, backbone, device, is_train))
    return rows


def _image_lists(cfg: CfgNode, root: Path | None, count: int) -> Iterator[tuple[str, bool, Sequence[Datum]]]:
    if root is None:
        with tempfile.TemporaryDirectory() as scratch:
            photos = find_images([write_photos(Path(scratch, "photos"), count)])
            yield from (("generated", is_train, photos) for is_train in (True, False))
        return
    cfg.DATASET.ROOT, cfg.DATASET.NUM_SHOTS = str(root), SHOTS
    for name, cfg.DATASET.NAME in DATASETS.items():
        dataset = load_dataset(cfg)
        for is_train, items in ((True, dataset.train_x), (False, dataset.scored)):
            yield name, is_train, items[:: max(len(items) // count, 1)][:count]


def _compare(items: Sequence[Datum], cfg: CfgNode, backbone: Backbone, device: torch.device, is_train: bool) -> Row:
    workers = cfg.DATALOADER.NUM_WORKERS
    clock = time.perf_counter if workers else time.process_time
    for item in items:
        Path(item.impath).read_bytes()  # neither side waits for the disk
    dassl = torch.utils.data.DataLoader(
        _DasslImages(items, cfg.INPUT, is_train),
        TRAIN_BATCH if is_train else TEST_BATCH,
        shuffle=is_train,
        drop_last=is_train,
        num_workers=workers,
        pin_memory=device.type == "cuda",
    )
    theirs = _rate([dassl] * PASSES, device, clock)

    def loader() -> Loader:
        return Loader(items, cfg, backbone, device, is_train, on_disk=not is_train)

    if is_train:
        ours = loader()
        first = _rate([ours], device, clock)
        later = _rate((ours for ours.epoch in LATER_EPOCHS), device, clock)
        ours.close()
    else:  # a new loader for each pass, as in a later run
        first, later = _rate([loader()], device, clock), _rate([loader() for _ in range(PASSES)], device, clock)
    return {"Dassl": theirs, "first use": first, "later": later, "x first": first / theirs, "x later": later / theirs}


def _rate(passes: Iterable[Iterable[dict[str, Any]]], device: torch.device, clock: Callable[[], float]) -> float:
    started = clock()
    images = sum(len(batch["img"].to(device)) for batches in passes for batch in batches)
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return images / (clock() - started)


class _DasslImages(torch.utils.data.Dataset):
    """The steps that Dassl takes for CoOp's configs, from torchvision."""

    def __init__(self, items: Sequence[Datum], options: CfgNode, is_train: bool) -> None:
        size, bicubic = options.SIZE[0], transforms.InterpolationMode.BICUBIC
        steps = [transforms.Resize(size, bicubic), transforms.CenterCrop(size)]
        if is_train:
            steps = [transforms.RandomResizedCrop(size, interpolation=bicubic), transforms.RandomHorizontalFlip()]
        steps += [transforms.ToTensor(), transforms.Normalize(options.PIXEL_MEAN, options.PIXEL_STD)]
        self.items, self.transform = items, transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> dict[str, Any]:
        item = self.items[index]
        image = self.transform(Image.open(item.impath).convert("RGB"))
        return {"img": image, "label": item.label, "impath": item.impath, "index": index}


@click.command(help=__doc__)
@click.option("--root", type=Path, help="A data root with Flowers102 and Caltech101. Without it, photos are generated.")
@click.option("--device", default="cpu", show_default=True)
@click.option("--workers", default="0", show_default=True, help="Comma-separated counts. 0 measures CPU time.")
@click.option("--images", default=800, show_default=True)
def main(root: Path | None, device: str, workers: str, images: int) -> None:
    rows = compare_loading(root, torch.device(device), [int(count) for count in workers.split(",")], images)
    click.echo(tabulate(rows, "keys", "github", floatfmt=",.1f"))


if __name__ == "__main__":
    main()
