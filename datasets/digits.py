"""scikit-learn's handwritten digits: real images that need no download."""

import io
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from PIL import Image

from a3b2.data import DATASET_REGISTRY, Benchmark, Official
from a3b2.data.split import Row, Split, make_split
from a3b2.files import cache_dir, write_atomically

NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
SIDE = 32  # random crops are cut on whole pixels, and the originals have only 8 a side


@DATASET_REGISTRY.register()
class Digits(Benchmark):
    id = "digits"
    template = "a photo of the handwritten digit {}."
    official = Official(classes=10, train=903, val=355, test=539, digest="d6b6031ba063c09d")

    @property
    def image_dir(self) -> Path:
        return cache_dir().absolute() / "digits"

    def missing(self) -> list[Path]:
        return []

    def read_split(self) -> Split:
        images, folder = _encoded_images(), self.image_dir
        for row, png in images.items():
            path = folder / row.key
            if not path.is_file() or path.read_bytes() != png:
                write_atomically(path, png)
        return make_split(list(images), lambda row: row.key, self.id)


@cache
def _encoded_images() -> dict[Row, bytes]:
    # Read from scikit-learn's file, since importing the package takes over a second. A row is 64 pixels and a label.
    rows = np.loadtxt(
        str(distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")), delimiter=","
    )
    images = {}
    for index, row in enumerate(rows):
        ink, label = row[:-1].reshape(8, 8), int(row[-1])
        image = Image.fromarray((ink * 255 / 16).round().astype("uint8"))
        png = io.BytesIO()
        image.resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(png, "PNG")
        images[Row(f"{NAMES[label]}/{index:04}.png", label, NAMES[label])] = png.getvalue()
    return dict(sorted(images.items(), key=lambda pair: pair[0].label))
