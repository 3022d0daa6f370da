"""Small image files, and a count of how often they are decoded."""

import time

import numpy as np
from PIL import Image

from a3b2.data import Datum, pixels, read_image


def write_images(folder, count, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(np.random.default_rng(seed).integers(0, 255, (count, 40, 60, 3), dtype=np.uint8)):
        Image.fromarray(image).save(folder / f"{index}.png")
    return [Datum(str(folder / f"{index}.png"), index, key=f"{index}.png") for index in range(count)]


class Decodes(list):
    def wait_for(self, count):
        deadline = time.monotonic() + 60
        while len(self) < count:
            assert time.monotonic() < deadline, f"only {len(self)} images were decoded"
            time.sleep(0.01)


def count_decodes(monkeypatch):
    decoded = Decodes()
    monkeypatch.setattr(pixels, "read_image", lambda item: decoded.append(item) or read_image(item))
    return decoded
