"""What a trainer is given: its task, and the loaders of its data set."""

from collections.abc import Sequence
from typing import Any

import torch
from yacs.config import CfgNode

from a3b2.clip import CLIP, Backbone
from a3b2.data import LoadedDataset, find_dataset, load_dataset
from a3b2.data.batches import Loader
from a3b2.data.catalog import class_of
from a3b2.task import Task


def tests_seen_classes(cfg: CfgNode) -> bool:
    return not (cfg.DATASET.SUBSAMPLE_CLASSES == "new" or cfg.DATASET.SOURCE or cfg.TEST.UNSEEN)


def task_of(cfg: CfgNode, classnames: Sequence[str] = ()) -> Task:
    info = find_dataset(cfg.DATASET.NAME)
    declared = class_of(info)
    return Task(
        classnames=tuple(classnames),
        template=cfg.DATASET.TEMPLATE or info.template,
        benchmark=None if cfg.DATASET.TEMPLATE else info.benchmark,
        seen=tests_seen_classes(cfg),
        transferred=bool(cfg.DATASET.SOURCE),
        parent_labels=declared(cfg.DATASET.ROOT).parent_labels() if declared and info.test_only else (),
    )


class DataManager:
    """A task and its loaders. Without a data set the loaders are empty, which is all that prediction needs."""

    def __init__(
        self,
        cfg: CfgNode,
        backbone: Backbone,
        device: torch.device,
        task: Task,
        dataset: LoadedDataset | None = None,
    ) -> None:
        self.task = task
        self.dataset: Any = dataset or _ClassesOnly(task)
        self.num_classes = len(task.classnames)
        self.lab2cname = dict(enumerate(task.classnames))
        self.train = Loader(self.dataset.train_x, cfg, backbone, device, is_train=True)
        self.test = Loader(self.dataset.scored, cfg, backbone, device, on_disk=True)
        self.val = self.test
        if cfg.TEST.SPLIT != "val":
            self.val = Loader(self.dataset.val, cfg, backbone, device, on_disk=True)

    @classmethod
    def from_config(cls, cfg: CfgNode, backbone: Backbone, device: torch.device) -> "DataManager":
        dataset = load_dataset(cfg)
        return cls(cfg, backbone, device, task_of(cfg, dataset.classnames), dataset)

    def set_epoch(self, epoch: int) -> None:
        self.train.epoch = epoch

    def serve_features(self, clip: CLIP) -> None:
        """Makes batches hold the frozen CLIP's features in place of pixels."""
        for loader in (self.train, self.val, self.test):
            loader.serve_features(clip)


class _ClassesOnly:
    train_x = val = whole_val = scored = ()

    def __init__(self, task: Task) -> None:
        self.classnames = list(task.classnames)
        self.num_classes = len(task.classnames)
