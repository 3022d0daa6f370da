"""From a config to the images of one run."""

import os
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from a3b2.data.base import DatasetBase, Datum
from a3b2.data.benchmark import Benchmark
from a3b2.data.catalog import DatasetInfo, class_of, find_dataset
from a3b2.data.layout import EVIDENT, Layout
from a3b2.data.own import read_own_images
from a3b2.data.sampling import draw_few_shot, kept_labels, stratified_sample
from a3b2.data.sources import require_present
from a3b2.data.split import Contents, Row, Split, under
from a3b2.errors import UserError, some, warn_once


class LoadedDataset(DatasetBase):
    """A test-only data set has no `train_x`, and `val` never stands in for `test` or the reverse."""

    def __init__(
        self, cfg: CfgNode, info: DatasetInfo, contents: Contents, train_x: list[Datum], val: list[Datum]
    ) -> None:
        split = contents.split
        labels = kept_labels(len(split.classnames), cfg.DATASET.SUBSAMPLE_CLASSES)
        super().__init__(train_x=train_x, val=val, test=contents.items(split.test, labels))
        if not split.test:
            raise UserError(
                f"{info.id} puts every image in train, so a run has nothing to be scored on. Use `a3b2 fit` to train "
                "on all of them, or delete the split column to have them split."
            )
        self.whole_val = contents.items(split.val, labels)  # `val` is CoOp's draw from it
        scored = self.test if cfg.TEST.SPLIT == "test" else self.whole_val
        if not scored:
            part = {"test": "test", "val": "validation"}[cfg.TEST.SPLIT]
            subset = cfg.DATASET.SUBSAMPLE_CLASSES
            classes = "" if subset == "all" else f" in its {subset} classes"
            raise UserError(f"{info.id} has no {part} images{classes}, so it cannot be scored on them.")
        self.scored = stratified_sample(scored, cfg.TEST.SAMPLE)
        self.info = info
        self.split = split
        self.split_digest = contents.digest
        self.official_split = contents.official


def read_contents(info: DatasetInfo, root: str | Path, layout: Layout = EVIDENT) -> Contents:
    """The whole of a benchmark, or of a user's own images."""
    cls = class_of(info)
    if cls is None:
        return read_own_images(Path(info.spec), layout)
    if layout != EVIDENT:
        raise UserError(f"{info.id} has its own columns and class names. Those options are for your own images.")
    if not issubclass(cls, Benchmark):
        raise UserError(f"{info.name} is a Dassl class that reads its own files; only a run can load it.")
    benchmark = cls(root)
    require_present(benchmark)
    return benchmark.read()


def load_dataset(cfg: CfgNode) -> LoadedDataset:
    """Never downloads, and opens no image of a benchmark."""
    info = find_dataset(cfg.DATASET.NAME)
    cls = class_of(info)
    if cls is not None and not issubclass(cls, Benchmark):
        return _load_dassl_class(cls, cfg, info)
    contents = read_contents(info, cfg.DATASET.ROOT)
    split = contents.split
    labels = kept_labels(len(split.classnames), cfg.DATASET.SUBSAMPLE_CLASSES)
    train, val = draw_few_shot(split.train, split.val, cfg.DATASET.NUM_SHOTS, cfg.SEED)
    for note in (*contents.notes, *_short_classes(train, cfg.DATASET.NUM_SHOTS)):
        warn_once(f"{info.id}: {note}")
    return LoadedDataset(cfg, info, contents, contents.items(train, labels), contents.items(val, labels))


def _short_classes(train: Sequence[Row], shots: int) -> list[str]:
    sizes = Counter((row.label, row.classname) for row in train)
    short = [f"{name} ({size})" for (_, name), size in sizes.items() if size < shots]
    return [f"fewer than {shots} training images, so all are used, in: {some(short)}."] if short else []


def _load_dassl_class(cls: type, cfg: CfgNode, info: DatasetInfo) -> LoadedDataset:
    """Such a class samples for itself. It is built a second time, whole, for the digest and `scored`."""
    root = Path(cfg.DATASET.ROOT).expanduser().absolute()

    def build(shots: int, subsample: str) -> Any:
        settings = cfg.clone()
        settings.merge_from_list(["DATASET.NUM_SHOTS", shots, "DATASET.SUBSAMPLE_CLASSES", subsample])
        state = random.getstate()
        random.seed(cfg.SEED)
        try:
            return cls(settings)
        finally:
            random.setstate(state)

    def key(item: Datum) -> str:
        return Path(os.path.relpath(item.impath, root)).as_posix()

    def rows(items: Sequence[Datum]) -> list[Row]:
        return [Row(key(item), item.label, item.classname) for item in items]

    drawn = build(cfg.DATASET.NUM_SHOTS, cfg.DATASET.SUBSAMPLE_CLASSES)
    whole = build(-1, "all")
    has_val = {item.impath for item in whole.val}.isdisjoint(item.impath for item in whole.test)
    split = Split(rows(whole.train_x), rows(whole.val if has_val else []), rows(whole.test), info.name)
    labels = kept_labels(len(split.classnames), cfg.DATASET.SUBSAMPLE_CLASSES)
    if drawn.classnames != split.classnames[labels.start : labels.stop]:
        raise UserError(f"{info.name} does not cut its classes as DATASET.SUBSAMPLE_CLASSES asks.")
    train, val = ([replace(item, key=key(item)) for item in items] for items in (drawn.train_x, drawn.val))
    return LoadedDataset(cfg, info, Contents(split, under(root), split.digest), train, val if has_val else [])
