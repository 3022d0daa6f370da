"""Dassl's data classes, on our data sets and with our keyed randomness."""

import contextlib
import copy
import dataclasses
import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import data
from yacs.config import CfgNode

from a3b2.compat import keys
from a3b2.compat.lacking import lack
from a3b2.compat.transforms import build_transform
from a3b2.data import Datum, load_dataset, manager, read_image
from a3b2.data.batches import Loader
from a3b2.seeds import augmentation_seed, image_rank

_run: dict[str, Any] = {}


class DasslDatum(Datum):
    """Pickled as Dassl's is, because data set classes share their `split_fewshot` files with runs on Dassl itself."""

    def __getstate__(self) -> dict[str, Any]:
        return {f"_{name}": value for name, value in dataclasses.asdict(self).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Datum.__init__(self, **{name.removeprefix("_"): value for name, value in state.items()})


DasslDatum.__module__, DasslDatum.__qualname__ = "dassl.data.datasets.base_dataset", "Datum"


def serve(cfg: CfgNode, dm: manager.DataManager) -> None:
    """A trainer that builds its own loaders gets this data, which in `predict` is a list of classes alone."""
    _run.update(cfg=cfg.clone(), dm=dm)


def build_dataset(cfg: CfgNode) -> Any:
    """Its `test` holds the images that the run scores, which may be a sample or the validation images."""
    is_the_runs = all(cfg[key] == _run["cfg"][key] for key in ("DATASET", "SEED", "TEST"))
    dataset = copy.copy(_run["dm"].dataset if is_the_runs else load_dataset(cfg))
    dataset.test, dataset.train_u = dataset.scored, []
    dataset.val = dataset.scored if cfg.TEST.SPLIT == "val" else dataset.val
    dataset.lab2cname = dict(enumerate(dataset.classnames))
    return dataset


class _Drawn(int):
    """An image's index, which carries the seed of its augmentation to whichever worker loads it."""

    seed: int


class _KeyedSampler(data.Sampler[int]):
    """Every pass has its own order and crops. They are those of the engine's epoch of that number."""

    def __init__(self, items: Sequence[Datum], seed: int) -> None:
        self.data_source, self._seed, self.passes = items, seed, 0

    def __len__(self) -> int:
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        epoch, self.passes = self.passes, self.passes + 1
        names = [item.key or item.impath for item in self.data_source]
        for index in sorted(range(len(names)), key=lambda index: image_rank(self._seed, epoch, names[index])):
            drawn = _Drawn(index)
            drawn.seed = augmentation_seed(self._seed, epoch, names[index])
            yield drawn


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Transforms draw on the global generators. The model's own draws must not depend on whether a worker ran them."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        yield
    random.setstate(python)
    np.random.set_state(numpy)


class DatasetWrapper(data.Dataset[dict[str, Any]]):
    """A list of transforms gives "img", "img2" and so on. Each of them is a list if K_TRANSFORMS is above 1."""

    def __init__(
        self, cfg: CfgNode, data_source: Sequence[Datum], transform: Any = None, is_train: bool = False
    ) -> None:
        self.cfg, self.data_source, self.transform, self.is_train = cfg, data_source, transform, is_train
        # Papers' subclasses read these attributes, and call `_transform_image`, by Dassl's names.
        self.k_tfm = cfg.DATALOADER.K_TRANSFORMS if is_train else 1
        self.return_img0 = cfg.DATALOADER.RETURN_IMG0
        self.to_tensor = build_transform(cfg, choices=["normalize"])

    def __len__(self) -> int:
        return len(self.data_source)

    def __getitem__(self, index: int) -> dict[str, Any]:
        item = self.data_source[index]
        image = read_image(item)
        sample = {"label": item.label, "domain": item.domain, "impath": str(item.impath), "index": int(index)}
        transforms = self.transform if isinstance(self.transform, list | tuple) else [self.transform]
        with _seeded(index.seed) if isinstance(index, _Drawn) else contextlib.nullcontext():
            for number, transform in enumerate(transforms, 1):
                name = "img" if number == 1 else f"img{number}"
                sample[name] = image if transform is None else self._transform_image(transform, image)
        return sample | ({"img0": self.to_tensor(image)} if self.return_img0 else {})

    def _transform_image(self, transform: Any, image: Any) -> Any:
        views = [transform(image) for _ in range(self.k_tfm)]
        return views if self.k_tfm > 1 else views[0]


class _Loader(data.DataLoader[Any]):
    """A real DataLoader, since trainers take it apart. Until they change it, the engine's faster one does its work."""

    dataset: Any
    _stand_in: tuple[Loader, object] | None = None  # with the transform's steps that it stands for

    def speed_up(self, loader: Loader) -> None:
        self._stand_in = loader, copy.copy(self.dataset.transform.transforms)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stand_in": None}  # which has threads

    def __iter__(self) -> Any:
        if self._stand_in:
            loader, steps = self._stand_in
            if self.dataset.data_source is loader.dataset and getattr(self.dataset.transform, "transforms", 0) == steps:
                return self._batches_of(loader)
        return super().__iter__()

    def _batches_of(self, loader: Loader) -> Iterator[dict[str, Any]]:
        if isinstance(self.sampler, _KeyedSampler):
            loader.epoch = self.sampler.passes
            self.sampler.passes += 1
        for batch in loader:
            yield batch | {"domain": torch.tensor([loader.dataset[index].domain for index in batch["index"].tolist()])}


def build_sampler(sampler_type: str, cfg: CfgNode | None = None, data_source: Any = None, **others: Any) -> Any:
    if sampler_type == "SequentialSampler":
        return data.SequentialSampler(data_source)
    if sampler_type != "RandomSampler":
        raise lack(f"the sampler {sampler_type}")
    return _KeyedSampler(data_source, cfg.SEED) if cfg else data.RandomSampler(data_source)


def build_data_loader(
    cfg: CfgNode,
    sampler_type: str = "SequentialSampler",
    data_source: Sequence[Datum] = (),
    batch_size: int = 64,
    n_domain: int = 0,
    n_ins: int = 2,
    tfm: Any = None,
    is_train: bool = True,
    dataset_wrapper: Any = None,
) -> _Loader:
    return _Loader(
        (dataset_wrapper or DatasetWrapper)(cfg, data_source, transform=tfm, is_train=is_train),
        batch_size,
        sampler=build_sampler(sampler_type, cfg, data_source),
        num_workers=_run["dm"].train.workers if sys.platform == "linux" else 0,  # elsewhere they cannot be forked
        drop_last=is_train and cfg.DATALOADER.TRAIN_X.DROP_LAST and len(data_source) >= batch_size,
        pin_memory=torch.device(cfg.DEVICE).type == "cuda",
        generator=torch.Generator().manual_seed(cfg.SEED),
    )


class DataManager:
    train_loader_u = None
    num_source_domains = 0

    def __init__(
        self, cfg: CfgNode, custom_tfm_train: Any = None, custom_tfm_test: Any = None, dataset_wrapper: Any = None
    ) -> None:
        self.dataset = build_dataset(cfg)
        self.num_classes, self.lab2cname = self.dataset.num_classes, self.dataset.lab2cname

        def loader(items: Sequence[Datum], is_train: bool, custom: Any, ours: Loader) -> _Loader:
            options = cfg.DATALOADER.TRAIN_X if is_train else cfg.DATALOADER.TEST
            transform = build_transform(cfg, is_train) if custom is None else custom
            built = build_data_loader(
                cfg, options.SAMPLER, items, options.BATCH_SIZE, 0, 0, transform, is_train, dataset_wrapper
            )
            if cfg == _run["cfg"] and custom is None and dataset_wrapper is None and _engine_can_load(cfg, is_train):
                built.speed_up(ours)
            return built

        self.train_loader_x = loader(self.dataset.train_x, True, custom_tfm_train, _run["dm"].train)
        self.val_loader = loader(self.dataset.val, False, custom_tfm_test, _run["dm"].val)
        self.test_loader = loader(self.dataset.test, False, custom_tfm_test, _run["dm"].test)


def _engine_can_load(cfg: CfgNode, is_train: bool) -> bool:
    chosen = set(cfg.INPUT.TRANSFORMS)
    augments = cfg.DATALOADER.K_TRANSFORMS == 1 and "random_resized_crop" in chosen and not chosen & {*keys.TRANSFORMS}
    return not cfg.DATALOADER.RETURN_IMG0 and (augments or not is_train)
