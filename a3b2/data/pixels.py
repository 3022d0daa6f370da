"""The 8-bit pixels of a list of images, from memory, from the disk cache or from their files."""

import functools
import platform
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.features

from a3b2.data.base import Datum
from a3b2.data.images import read_image
from a3b2.data.pixel_cache import PixelCache
from a3b2.data.transforms import Transform
from a3b2.errors import UserError
from a3b2.files import digest, hash_file
from a3b2.seeds import augmentation_seed


class Block(NamedTuple):
    """The images that one worker loads in one go."""

    epoch: int
    indices: tuple[int, ...]


class Pixels:
    """Several threads may use it at once. Where the pixels come from never changes them."""

    def __init__(
        self, items: Sequence[Datum], transform: Transform, seed: int, memory: float, disk: PixelCache | None
    ) -> None:
        self._items, self._transform, self._seed, self._memory, self._disk = items, transform, seed, memory, disk
        self._digests: dict[int, str] = {}
        self._decoding: dict[int, threading.Lock] = {}
        self._counting = threading.Lock()
        self.forget()

    def load(self, block: Block) -> list[np.ndarray]:
        """(3, size, size) for each image."""
        if not self._disk:
            return self._compute(block)
        key, size = digest(self.names(block)), self._transform.size
        stored = self._disk.fetch(key, (len(block.indices), 3, size, size))
        if stored is not None:
            return list(stored)
        images = self._compute(block)
        self._disk.store(key, images)
        return images

    def put_on_disk(self, block: Block) -> None:
        if self._disk and not self._disk.full and not self._disk.touch(digest(self.names(block))):
            self.load(block)

    def names(self, block: Block) -> list[str]:
        """For each image, all that its pixels depend on. The seed of its augmentation stands for the crop."""
        return [
            f"{self._recipe} {self._digest(index)} {self._items[index].own} {self._image_seed(block.epoch, index)}"
            for index in block.indices
        ]

    def forget(self) -> None:
        self._decoded: dict[int, np.ndarray] = {}
        self._used = 0

    def _compute(self, block: Block) -> list[np.ndarray]:
        return [self._transform.augment(self._prepared(i), self._image_seed(block.epoch, i)) for i in block.indices]

    def _image_seed(self, epoch: int, index: int) -> int:
        return augmentation_seed(self._seed, epoch, self._items[index].key) if self._transform.steps else 0

    def _prepared(self, index: int) -> np.ndarray:
        """Kept until memory is full. Every epoch needs every image, so evicting one would gain nothing."""
        with self._decoding.setdefault(index, threading.Lock()):  # workers may be in several epochs at once
            if index in self._decoded:
                return self._decoded[index]
            item = self._items[index]
            pixels = self._transform.prepare(read_image(item))
            if index in self._digests and self._digests[index] != _hash(item):  # it would be cached by the old name
                raise UserError(f"The image {item.impath} changed while the run was using it.")
            with self._counting:
                if self._used + pixels.nbytes <= self._memory:
                    self._decoded[index] = pixels
                    self._used += pixels.nbytes
            return pixels

    def _digest(self, index: int) -> str:
        if index not in self._digests:
            self._digests.setdefault(index, _hash(self._items[index]))
        return self._digests[index]

    @functools.cached_property
    def _recipe(self) -> str:
        return digest([self._transform.describe(), _software()])


def _hash(item: Datum) -> str:
    try:
        return hash_file(item.impath)
    except OSError as error:
        raise UserError(f"Cannot read the image {item.impath}: {error}.") from None


@functools.cache
def _software() -> list[object]:
    code = [hash_file(Path(__file__).with_name(name)) for name in ("images.py", "transforms.py")]
    decoders = [PIL.features.version(name) for name in ("pil", "jpg", "libjpeg_turbo")]
    return [code, decoders, platform.machine()]
