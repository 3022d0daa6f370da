"""Tiny data roots in the real shape of all 15 data sets. An image's colour depends on its class."""

import colorsys
import json
from pathlib import Path

from PIL import Image

CLASSES = ("apple", "brown_bear", "car", "daisy", "eagle", "ferry")
SIZES = {"train": 4, "val": 2, "test": 3}  # images a class

# As in ImageNet, two classes share a name.
WORDNET = dict(
    zip(
        [f"n0000000{digit}" for digit in range(1, 7)],
        ["ant", "bee", "crane", "old dog", "eel", "crane"],
        strict=True,
    )
)
SUBSET = ("n00000002", "n00000003", "n00000004", "n00000006")  # of ImageNet-A and -R

# The split file's name: its folder, the image folder in that, and the form of a path.
JSON_SETS = {
    "Caltech101": ("caltech-101", "101_ObjectCategories", "{name}/image_{number:04}.jpg"),
    "OxfordPets": ("oxford_pets", "images", "{name}_{number}.jpg"),
    "StanfordCars": ("stanford_cars", "", "cars_{side}/{number:05}.jpg"),
    "OxfordFlowers": ("oxford_flowers", "jpg", "image_{number:05}.jpg"),
    "Food101": ("food-101", "images", "{name}/{number}.jpg"),
    "SUN397": ("sun397", "SUN397", "{name[0]}/{name}/sun_{number}.jpg"),
    "DescribableTextures": ("dtd", "images", "{name}/{name}_{number:04}.jpg"),
    "EuroSAT": ("eurosat", "2750", "{name}/{name}_{number}.jpg"),
    "UCF101": ("ucf101", "UCF-101-midframes", "{name}/v_{name}_g{number}.jpg"),
}


def write_image(path, label, number=0):
    """No two numbers give the same image."""
    colour = tuple(round(255 * value) for value in colorsys.hsv_to_rgb(label / len(CLASSES) % 1, 0.9, 0.9))
    image = Image.new("RGB", (40, 32), colour)
    for bit in range(10):
        image.paste("white" if number >> bit & 1 else "black", (4 * bit, 0, 4 * bit + 4, 4))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def numbered_images(classes=CLASSES):
    """(part, label, class name, a number of its own) for every image of a data set."""
    images = [
        (part, label, name) for part, size in SIZES.items() for label, name in enumerate(classes) for _ in range(size)
    ]
    return [(*image, number) for number, image in enumerate(images, 1)]


def make_json_set(root, name):
    folder, images, form = JSON_SETS[name]
    split = {part: [] for part in SIZES}
    for part, label, classname, number in numbered_images():
        key = form.format(name=classname, number=number, side="test" if part == "test" else "train")
        write_image(root / folder / images / key, label, number)
        split[part].append([key, label, classname])
    (root / folder / f"split_zhou_{name}.json").write_text(json.dumps(split))


def make_aircraft(root):
    folder = root / "fgvc_aircraft"
    variants = ["707-320", "A300B4", "Cessna 172", "DC-3", "F/A-18", "Yak-42"]
    lines = dict.fromkeys(SIZES, "")
    for part, label, variant, number in numbered_images(variants):
        write_image(folder / f"images/{number:07}.jpg", label, number)
        lines[part] += f"{number:07} {variant}\n"
    (folder / "variants.txt").write_text("\n".join(variants) + "\n")
    for part, text in lines.items():
        (folder / f"images_variant_{part}.txt").write_text(text)


def write_classnames(folder, classes=WORDNET):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "classnames.txt").write_text("".join(f"{wnid} {name}\n" for wnid, name in classes.items()))


def make_imagenet(root):
    write_classnames(root / "imagenet")
    images = numbered_images(WORDNET)
    for _, label, wnid, number in (image for image in images if image[0] == "train"):
        write_image(root / f"imagenet/images/train/{wnid}/{wnid}_{number}.JPEG", label, number)
    for index, (_, label, wnid, number) in enumerate((image for image in images if image[0] == "test"), 1):
        write_image(root / f"imagenet/images/val/{wnid}/ILSVRC2012_val_{index:08}.JPEG", label, number)


def make_imagenet_variants(root):
    for folder in ("imagenetv2", "imagenet-sketch", "imagenet-adversarial", "imagenet-rendition"):
        write_classnames(root / folder)
    subsets = [root / "imagenet-adversarial/imagenet-a", root / "imagenet-rendition/imagenet-r"]
    for _, label, wnid, number in (image for image in numbered_images(WORDNET) if image[0] == "test"):
        paths = [
            root / f"imagenetv2/imagenetv2-matched-frequency-format-val/{label}/{number:x}.jpeg",
            root / f"imagenet-sketch/images/{wnid}/sketch_{number}.JPEG",
            *(subset / f"{wnid}/art_{number}.jpg" for subset in subsets if wnid in SUBSET),
        ]
        for path in paths:
            write_image(path, label, number)
    for subset in subsets:
        (subset / "README.txt").write_text("Not a class.\n")


def make_tiny_trees(root):
    """Returns the root. None of its splits is an official one."""
    root = Path(root)
    for name in JSON_SETS:
        make_json_set(root, name)
    make_aircraft(root)
    make_imagenet(root)
    make_imagenet_variants(root)
    return root
