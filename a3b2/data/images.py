"""Finding image files and decoding them."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from PIL import Image, ImageOps

from a3b2.data import limits
from a3b2.data.base import Datum
from a3b2.errors import UserError, some

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}

is_file = os.path.isfile  # unlike Path's, it does not raise on a name that is too long


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """Sorted by name, without what operating systems leave behind."""
    with os.scandir(folder) as found:
        kept = [entry for entry in found if entry.name[0] != "." and entry.name.lower() not in CLUTTER]
    return sorted(kept, key=lambda entry: entry.name)


def walk(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    """The relative path of every file, following links except those that lead in a circle."""
    if folder.resolve() in ancestors:
        return
    for entry in entries(folder):
        if entry.is_dir():
            inner = walk(folder / entry.name, (*ancestors, folder.resolve()))
            yield from (f"{entry.name}/{name}" for name in inner)
        else:
            yield entry.name


def find_images(paths: Iterable[str | Path]) -> list[Datum]:
    """The given files, and the images in and below the given folders."""
    found: list[Path] = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise UserError(f"There is no image or folder at {path}.")
        images = [path / name for name in walk(path) if is_image(name)] if path.is_dir() else [path]
        if not images:
            raise UserError(f"{path} holds no images ({', '.join(SUFFIXES)}).")
        found += images
    return [Datum(str(path), key=path.as_posix(), own=True) for path in found]


def check_files(items: Iterable[Datum]) -> None:
    paths = dict.fromkeys(item.impath for item in items)
    missing = [path for path in paths if not is_file(path)]
    if missing:
        raise UserError(f"{len(missing):,} of {len(paths):,} images are missing: {some(missing)}.")


@cache
def _formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name != "EPS"]  # Pillow would run PostScript through Ghostscript


def read_image(item: Datum) -> Image.Image:
    """In RGB. A benchmark's image gets CoOp's plain conversion, since published numbers rest on it."""
    try:
        with Image.open(item.impath, formats=_formats()) as image:
            _check_size(*image.size)
            return _as_displayed(image) if item.own else image.convert("RGB")
    except Image.DecompressionBombError:
        reason = f"it has more than {limits.MAX_PIXELS:,} pixels, which is the limit"
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        reason = str(error)
    raise UserError(f"Cannot read the image {item.impath}: {reason}.")


def _check_size(width: int, height: int) -> None:
    if width * height > limits.MAX_PIXELS:
        raise Image.DecompressionBombError
    if max(width, height) > limits.MAX_ASPECT_RATIO * min(width, height):
        raise ValueError(f"at {width}x{height} it is past the limit of {limits.MAX_ASPECT_RATIO} to 1")


def _as_displayed(image: Image.Image) -> Image.Image:
    """Upright, in 8 bits, on white."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F" or image.mode.startswith("I"):
        return _to_8_bits(image).convert("RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit image white."""
    import numpy as np

    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
        raise ValueError("its values have no fixed range; save it with 8 or 16 bits")
    return Image.fromarray((values >> 8).astype(np.uint8))
