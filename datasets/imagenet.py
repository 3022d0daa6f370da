"""ImageNet's validation set is the protocol's test set, so there is nothing to validate on."""

import csv
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from a3b2.data import DATASET_REGISTRY, Official
from a3b2.data.limits import read_list_text
from a3b2.data.split import Split
from a3b2.datasets._wordnet import (
    Listing,
    WordNetBenchmark,
    class_folders,
    image_names,
    labelled_rows,
    list_classes,
)
from a3b2.errors import UserError, some

KAGGLE_LABELS = "LOC_val_solution.csv"
DEVKIT_LABELS = "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt"


@DATASET_REGISTRY.register()
class ImageNet(WordNetBenchmark):
    id = "imagenet"
    image_dirs = ("imagenet/images", "imagenet", "imagenet/ILSVRC/Data/CLS-LOC", "ILSVRC/Data/CLS-LOC")
    marker = "train"
    official = Official(classes=1000, train=1_281_167, val=0, test=50_000)

    def missing(self) -> list[Path]:
        val = self.image_dir / "val"
        return super().missing() + ([] if val.is_dir() else [val])

    def watched(self) -> Sequence[Path]:
        train, val = self.image_dir / "train", self.image_dir / "val"
        return [val, *class_folders(train), *class_folders(val), *self._label_files()]

    def list_split(self) -> Split:
        train, val, classes = self.image_dir / "train", self.image_dir / "val", self.classes()
        return Split(
            labelled_rows(list_classes(train), classes, train, "train/"),
            [],
            labelled_rows(list_classes(val) or self._list_flat(val), classes, val, "val/"),
            self.image_dir,
        )

    def locator(self) -> Callable[[str], str]:
        locate = super().locator()
        if class_folders(self.image_dir / "val"):
            return locate
        return lambda key: locate(f"val/{key.rpartition('/')[2]}" if key.startswith("val/") else key)

    def _label_files(self) -> list[Path]:
        return [path for path in map(self.path_of, (KAGGLE_LABELS, DEVKIT_LABELS)) if path.is_file()]

    def _list_flat(self, val: Path) -> Listing:
        if not self._label_files():
            raise UserError(
                f"{val} has no class folders, so its labels must come from a file. Put Kaggle's "
                f"{KAGGLE_LABELS} into {self.folder}, or unpack ILSVRC2012_devkit_t12.tar.gz there."
            )
        path = self._label_files()[0]
        try:
            wordnet_ids = _kaggle_labels(path) if path.name == KAGGLE_LABELS else _devkit_labels(path)
        except (LookupError, ValueError, csv.Error) as error:
            raise UserError(f"{path} does not hold ImageNet's validation labels ({error!r}).") from None
        listing = defaultdict(list)
        for name in image_names(val):
            listing[wordnet_ids.get(name.partition(".")[0], "")].append(name)
        if "" in listing:
            raise UserError(f"{path} has no label for {some(listing[''])}.")
        return listing


def _kaggle_labels(path: Path) -> dict[str, str]:
    rows = csv.DictReader(read_list_text(path).splitlines(), restval="")
    return {row["ImageId"]: row["PredictionString"].split()[0] for row in rows}


def _devkit_labels(path: Path) -> dict[str, str]:
    """Line n labels image n, with the devkit's own numbers, which are not in WordNet order."""
    from scipy.io import loadmat

    synsets = loadmat(str(path.with_name("meta.mat")), squeeze_me=True)["synsets"]
    wordnet_ids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
    numbers = read_list_text(path).split()
    return {f"ILSVRC2012_val_{line:08}": wordnet_ids[int(number)] for line, number in enumerate(numbers, 1)}
