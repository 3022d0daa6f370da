"""Against the published split files and the published few-shot samples."""

import hashlib
import json
import lzma
import shutil
from pathlib import Path

import pytest
from PIL import Image

from a3b2.data import find_dataset, read_image
from a3b2.data.download import benchmark_at
from a3b2.data.lists import read_pairs
from a3b2.data.sampling import draw_few_shot
from a3b2.data.sources import sources_of
from a3b2.datasets._wordnet import standard_classes
from tests.data.support import data_command, load, rows

WITH_JSON = "caltech101 oxford_pets stanford_cars oxford_flowers food101 sun397 dtd eurosat ucf101"


@pytest.fixture(scope="module")
def official_root(data_root, splits_dir, tmp_path_factory):
    """Every official split, beside image folders that hold only a placeholder."""
    root = tmp_path_factory.mktemp("official")
    shutil.copytree(splits_dir / "fgvc_aircraft", root / "fgvc_aircraft")
    (root / "fgvc_aircraft").chmod(0o755)
    for name in [*WITH_JSON.split(), "fgvc_aircraft"]:
        benchmark = benchmark_at(find_dataset(name), root)
        (benchmark.image_dir / benchmark.marker / "placeholder").mkdir(parents=True)
        if name != "fgvc_aircraft":
            path = benchmark.folder / benchmark.split_files[0]
            packed, plain = splits_dir / f"{path.name}.xz", data_root / path.relative_to(root)
            path.write_bytes(lzma.decompress(packed.read_bytes()) if packed.exists() else plain.read_bytes())
    return root


@pytest.mark.parametrize("name", WITH_JSON.split())
def test_lists_are_the_official_ones_in_order(official_root, name):
    benchmark = benchmark_at(find_dataset(name), official_root)
    raw = benchmark.path_of(benchmark.split_files[0]).read_bytes()
    assert {source.checksum for source in sources_of(name).split} == {f"sha256:{hashlib.sha256(raw).hexdigest()}"}
    published, dataset = json.loads(raw), load(name, official_root)
    for part, items in {"train": dataset.train_x, "val": dataset.val, "test": dataset.test}.items():
        assert rows(items) == list(map(tuple, published[part]))
    assert dataset.classnames == [name for _, name in sorted({tuple(row[1:]) for row in published["train"]})]
    assert dataset.official_split


def test_aircraft_has_the_official_classes_and_counts(official_root, splits_dir):
    dataset = load("fgvc_aircraft", official_root)
    assert dataset.classnames == (splits_dir / "fgvc_aircraft/variants.txt").read_text().splitlines()
    assert [len(dataset.train_x), len(dataset.val), len(dataset.test)] == [3334, 3333, 3333]
    assert dataset.official_split


def test_all_published_draws(official_root, splits_dir):
    published = json.loads((splits_dir / "shots.json").read_text())
    assert len(published) == 100
    names = {case.split("/")[0] for case in published}
    splits = {name: benchmark_at(find_dataset(name), official_root).read_split() for name in names}
    for case, expected in published.items():
        name, shots, seed = case.split("/")
        drawn = draw_few_shot(splits[name].train, splits[name].val, int(shots[6:]), int(seed[4:]))
        for part, items in zip(("train", "val"), drawn, strict=True):
            files = "\n".join(item.key.rpartition("/")[2] for item in items)
            assert hashlib.sha256(files.encode()).hexdigest() == expected[part]["sha256"], case


def test_shots_command_prints_the_published_draw_that_a_run_uses(data_root, splits_dir):
    paths = data_command("shots", "caltech101", "--root", data_root, "--shots", 16, "--seed", 2).stdout.splitlines()
    assert paths == [item.impath for item in load("caltech101", data_root, shots=16, seed=2).train_x]
    published = json.loads((splits_dir / "shots.json").read_text())["caltech101/shots_16/seed2"]["train"]
    names = "\n".join(Path(path).name for path in paths)
    assert hashlib.sha256(names.encode()).hexdigest() == published["sha256"]


def test_a_resaved_split_is_official_and_a_reordered_one_is_not(official_root, tmp_path):
    shutil.copytree(official_root / "dtd", tmp_path / "dtd")
    path = tmp_path / "dtd/split_zhou_DescribableTextures.json"
    split = json.loads(path.read_text())
    path.write_text(json.dumps(split, sort_keys=True, indent=1), encoding="utf-8-sig", newline="\r\n")
    resaved = load("dtd", tmp_path)
    assert resaved.official_split
    split["train"].reverse()
    path.write_text(json.dumps(split))
    reordered = load("dtd", tmp_path)
    assert not reordered.official_split
    assert reordered.split_digest != resaved.split_digest
    assert "other images, order or names" in data_command("check", "dtd", "--root", tmp_path).output


def test_imagenet_names_equal_coops_file(splits_dir):
    assert list(standard_classes().items()) == read_pairs(splits_dir / "imagenet_classnames.txt")


def test_real_images_are_decoded_as_coop_does(data_root):
    modes = set()
    for item in load("caltech101", data_root, shots=1).train_x:
        with Image.open(item.impath) as image:
            modes.add(image.mode)
            assert read_image(item).tobytes() == image.convert("RGB").tobytes()
    assert modes == {"L", "RGB"}
