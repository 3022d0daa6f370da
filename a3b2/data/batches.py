"""Batches of images. Order and augmentation depend on the seed, the epoch and the image's name alone."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, default_collate
from yacs.config import CfgNode

from a3b2.clip import Backbone
from a3b2.data import Datum, read_image
from a3b2.data.transforms import build_transform
from a3b2.errors import UserError
from a3b2.files import digest
from a3b2.seeds import keyed_seed

_MAX_WORKERS = 8


class _Images(Dataset):
    """Indexed by a whole batch: the epoch and the items' positions."""

    def __init__(self, items: Sequence[Datum], transform: Callable[[Any], torch.Tensor], seed: int) -> None:
        self.items, self.transform, self.seed = items, transform, seed

    def __getitem__(self, batch: tuple[int, Sequence[int]]) -> dict[str, Any] | UserError:
        epoch, indices = batch
        samples = []
        with torch.random.fork_rng(devices=[]):
            for index in indices:
                item = self.items[index]
                torch.default_generator.manual_seed(keyed_seed("augmentation", self.seed, epoch, item.key))
                try:
                    image = self.transform(read_image(item))
                except UserError as error:
                    return error  # raised in a worker, it would come back wrapped in a traceback
                samples.append({"img": image, "label": item.label, "impath": str(item.impath), "index": index})
        return default_collate(samples)


class _Batches:
    def __init__(self, items: Sequence[Datum], size: int, seed: int, shuffle: bool) -> None:
        self.items, self.size, self.seed, self.shuffle = items, size, seed, shuffle
        self.epoch = 0

    def __len__(self) -> int:
        whole, rest = divmod(len(self.items), self.size)
        # As in Dassl, training drops the last, short batch unless it is the only one.
        return whole + (rest > 0 and not (self.shuffle and whole))

    def __iter__(self) -> Iterator[tuple[int, Sequence[int]]]:
        order = list(range(len(self.items)))
        if self.shuffle:
            order.sort(key=lambda index: digest(("order", self.seed, self.epoch, self.items[index].key)))
        return ((self.epoch, order[batch * self.size : (batch + 1) * self.size]) for batch in range(len(self)))


class Loader:
    def __init__(
        self,
        items: Sequence[Datum],
        cfg: CfgNode,
        backbone: Backbone,
        device: torch.device,
        is_train: bool = False,
    ) -> None:
        size = (cfg.DATALOADER.TRAIN_X if is_train else cfg.DATALOADER.TEST).BATCH_SIZE
        self.batches = _Batches(items, size, cfg.SEED, shuffle=is_train)
        self.dataset = items
        workers = cfg.DATALOADER.NUM_WORKERS
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        forks = sys.platform == "linux"  # elsewhere a worker imports the user's script again
        if workers < 0:  # on a CPU, workers would only take cores from the towers
            workers = _MAX_WORKERS if forks and device.type != "cpu" else 0
        self.workers = workers = min(workers, cores, len(self.batches))
        self._loader = DataLoader(
            _Images(items, build_transform(cfg.INPUT, backbone, is_train), cfg.SEED),
            sampler=self.batches,
            batch_size=None,
            num_workers=workers,
            multiprocessing_context="fork" if forks and workers else None,
            persistent_workers=is_train and workers > 0,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # keeps the loader from drawing on the global stream
        )

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._loader:
            if isinstance(batch, UserError):
                raise batch
            yield batch
