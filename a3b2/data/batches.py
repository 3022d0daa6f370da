"""Batches of images. Order and augmentation depend on the seed, the epoch and the image's name alone."""

import contextlib
import functools
import math
import os
import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm
from yacs.config import CfgNode

from a3b2.cache import gigabytes, limit
from a3b2.clip import CLIP, Backbone
from a3b2.data import Datum
from a3b2.data.feeds import FeatureFeed, PixelFeed
from a3b2.data.pixel_cache import PixelCache
from a3b2.data.pixels import Block, Pixels
from a3b2.data.prefetch import Prefetcher
from a3b2.data.sampling import group_by_label, one_class_batches
from a3b2.data.transforms import Transform
from a3b2.seeds import image_rank

BLOCK_SIZE = 32  # whatever the batch size, so that all methods find the same blocks in the disk cache
_MAX_WORKERS = 16

Encoder = Callable[[Tensor], Tensor]  # from a batch of images to their features


class Loader:
    """Gives Dassl's batches: "img", normalised and on the device, and "label", "impath" and "index".

    With `on_disk`, test images are kept in the disk cache for later runs. It reads ahead within `epochs`, which for
    training are by default the config's.
    """

    def __init__(
        self,
        items: Sequence[Datum],
        cfg: CfgNode,
        backbone: Backbone,
        device: torch.device,
        is_train: bool = False,
        on_disk: bool = False,
        epochs: int | None = None,
    ) -> None:
        self.dataset, self.epoch = items, 0
        self.batch_size = (cfg.DATALOADER.TRAIN_X if is_train else cfg.DATALOADER.TEST).BATCH_SIZE
        self.workers = _count_workers(cfg.DATALOADER.NUM_WORKERS, device)
        self._device, self._seed, self._is_train = device, cfg.SEED, is_train
        self.drop_last = is_train and cfg.DATALOADER.TRAIN_X.DROP_LAST
        # Batches of one class need every class to fill one. Otherwise the order is the plain one.
        by_class = is_train and cfg.DATALOADER.TRAIN_X.SAMPLER == "OneClassSampler"
        class_sizes = [len(group) for group in group_by_label(items).values()] if by_class else []
        self._class_sizes = class_sizes if min(class_sizes, default=0) >= self.batch_size else []
        at_most = (cfg.OPTIM.MAX_EPOCH or cfg.OPTIM.STEPS_PER_SHOT * len(items)) if is_train else 1
        self._epochs = epochs or at_most
        self._plans: dict[int, list[Block]] = {}

        # A CPU spends far longer in the towers than in decoding, and needs its memory for them.
        memory = gigabytes("A3B2_MEMORY_GB", 2 if device.type == "cpu" else 4) if self._epochs > 1 else 0
        disk = PixelCache() if on_disk and limit("pixels") else None
        self._pixels = Pixels(items, Transform(cfg.INPUT, backbone, is_train), cfg.SEED, memory, disk)
        self._images = PixelFeed(self._pixels, cfg.INPUT.PIXEL_MEAN, cfg.INPUT.PIXEL_STD, device)
        self._clip: CLIP | None = None
        self._prefetcher = Prefetcher(self.workers, depth=2 * max(self.workers, self.batch_size // BLOCK_SIZE + 1))

    def __len__(self) -> int:
        return math.ceil(self._count() / self.batch_size)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        feed, blocks = self._feed, self._blocks(self.epoch)
        self._plans = {epoch: plan for epoch, plan in self._plans.items() if epoch >= self.epoch}
        later = chain.from_iterable(map(self._blocks, range(self.epoch + 1, self._epochs)))
        rows = feed.rows(self._prefetcher.results(feed.load, blocks, later))

        order = [index for block in blocks for index in block.indices]
        labels = torch.tensor([self.dataset[index].label for index in order], device="cpu")
        labels, indices = labels.pin_memory() if self._device.type == "cuda" else labels, torch.tensor(order)
        start = 0
        while batch := list(islice(rows, self.batch_size)):
            part = slice(start, start := start + len(batch))
            paths = [str(self.dataset[index].impath) for index in order[part]]
            yield {"img": feed.stack(batch), "label": labels[part], "impath": paths, "index": indices[part]}

    def serve_features(self, clip: CLIP) -> None:
        """Makes "img" hold the frozen CLIP's features. Call it before the first batch."""
        self._clip = clip

    @contextlib.contextmanager
    def filling_cache(self) -> Iterator[None]:
        """Meanwhile, a few of the workers put the images in the disk cache: a GPU scores faster than they decode."""
        pool = ThreadPoolExecutor(max(self.workers // 4, 1), "a3b2-cache")
        try:
            for block in self._blocks(0) if self.workers else ():
                pool.submit(self._pixels.put_on_disk, block)  # an error comes again when the image is needed
            yield
        finally:
            pool.shutdown(cancel_futures=True)

    def close(self) -> None:
        """Frees the threads and the decoded images. The loader stays usable."""
        self._prefetcher.close()
        self._pixels.forget()

    @functools.cached_property
    def _feed(self) -> Any:
        return FeatureFeed(self._images, self._clip, self._prefetcher) if self._clip else self._images

    def _count(self) -> int:
        """As in Dassl, a short last batch is not dropped if it is the only one."""
        count = len(self.dataset)
        if not self.drop_last or count <= self.batch_size:
            return count
        return sum(size - size % self.batch_size for size in self._class_sizes or [count])

    def _blocks(self, epoch: int) -> list[Block]:
        if epoch not in self._plans:
            order = list(range(len(self.dataset)))
            if self._is_train:
                order.sort(key=lambda index: image_rank(self._seed, epoch, self.dataset[index].key))
            if self._class_sizes:
                labels, rng = [self.dataset[index].label for index in order], random.Random(f"{self._seed} {epoch}")
                order = [order[position] for position in one_class_batches(labels, self.batch_size, rng)]
            del order[self._count() :]
            starts = range(0, len(order), BLOCK_SIZE)
            self._plans[epoch] = [Block(epoch, tuple(order[start : start + BLOCK_SIZE])) for start in starts]
        return self._plans[epoch]


def encode(items: Sequence[Datum], cfg: CfgNode, clip: CLIP, views: int = 0, encoder: Encoder | None = None) -> Tensor:
    """(views, images, embed_dim): the frozen CLIP's features of every image, through the feature cache.

    View n is the crop that training takes in epoch n. With `views` 0 there is one view, the test transform's.
    An `encoder` of pixels takes the place of CLIP and of the cache.
    """
    features = torch.empty(max(views, 1), len(items), clip.embed_dim, device=clip.device)
    loader = Loader(items, cfg, clip.backbone, clip.device, is_train=views > 0, epochs=len(features))
    loader.drop_last = False
    if encoder is None:
        loader.serve_features(clip)
        encoder = clip.image_features
    bar = tqdm(desc="encode", total=len(features) * len(items), leave=False, disable=None, delay=2)
    with contextlib.closing(loader), bar:
        for loader.epoch, view in enumerate(features):
            for batch in loader:
                view[batch["index"]] = encoder(batch["img"])
                bar.update(len(batch["index"]))
    return features


def _count_workers(setting: int, device: torch.device) -> int:
    if setting < 0:  # on a CPU, workers would only take cores from the towers
        setting = 0 if device.type == "cpu" else _MAX_WORKERS
    return min(setting, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
