"""The data classes of Dassl's interface."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from a3b2.data.sampling import draw_shots, group_by_label
from a3b2.registry import Registry

# Holds our declarations (`Benchmark`) and other people's Dassl classes (`DatasetBase`).
DATASET_REGISTRY: Registry[Any] = Registry("data set")


@dataclass(frozen=True, slots=True)
class Datum:
    impath: str = ""
    label: int = 0
    domain: int = 0
    classname: str = ""
    key: str = ""  # the image's relative path: the same on every machine and in every folder layout
    own: bool = False  # a user's image, decoded as a viewer shows it and not as CoOp does


class DatasetBase:
    dataset_dir = ""

    def __init__(
        self,
        train_x: Sequence[Datum] | None = None,
        train_u: Sequence[Datum] | None = None,
        val: Sequence[Datum] | None = None,
        test: Sequence[Datum] | None = None,
    ) -> None:
        self.train_x = list(train_x or ())
        self.train_u = list(train_u or ())
        self.val = list(val or ())
        self.test = list(test or ())
        self.lab2cname = dict(sorted({(item.label, item.classname) for item in self.train_x or self.test}))
        self.classnames = list(self.lab2cname.values())
        self.num_classes = len(self.classnames)

    split_dataset_by_label = staticmethod(group_by_label)

    def generate_fewshot_dataset(
        self, *data_sources: Sequence[Datum], num_shots: int = -1, repeat: bool = False
    ) -> Any:
        """Draws from the global `random`, as Dassl does. One list gives a list; several, a list of lists."""
        drawn = [draw_shots(items, num_shots, random, repeat) for items in data_sources]
        return drawn[0] if len(drawn) == 1 else drawn
