import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from a3b2.data import check_files
from a3b2.datasets import _wordnet
from a3b2.errors import UserError
from a3b2.files import cache_dir
from tests.data.support import load, rows
from tests.trees import SUBSET, WORDNET, write_classnames


def touch_images(folder, classes):
    for name in classes:
        (folder / name).mkdir(parents=True)
        (folder / name / "1.jpeg").touch()


def test_imagenet_has_no_validation_list_to_select_on(trees):
    for name in ("imagenet", "imagenet_r"):
        assert load(name, trees, shots=1).val == []
        with pytest.raises(UserError, match="no validation images"):
            load(name, trees, split="val")


def test_v2_folders_are_labels_and_repeated_names_stay_apart(tmp_path):
    touch_images(tmp_path / "imagenetv2/imagenetv2-matched-frequency-format-val", map(str, range(1000)))
    dataset = load("imagenetv2", tmp_path)
    assert [(item.key, item.label) for item in dataset.test] == [(f"{n}/1.jpeg", n) for n in range(1000)]
    assert dataset.classnames[:3] == ["tench", "goldfish", "great white shark"]
    assert (dataset.num_classes, len(set(dataset.classnames))) == (1000, 998)


def test_a_subset_is_classified_among_its_own_200_classes(tmp_path):
    subset = dict(list(_wordnet.standard_classes().items())[3::5])
    touch_images(tmp_path / "imagenet-r", subset)
    (tmp_path / "imagenet-r/README.txt").touch()
    dataset = load("imagenet_r", tmp_path)
    assert dataset.classnames == list(subset.values())
    assert [item.label for item in dataset.test] == list(range(200))


def test_variants_take_imagenets_class_list_when_they_have_none(copy_of):
    root = copy_of("imagenet", "imagenet-adversarial")
    (root / "imagenet-adversarial/classnames.txt").unlink()
    assert load("imagenet_a", root).classnames == [WORDNET[wnid] for wnid in SUBSET]


@pytest.mark.parametrize("part", ["train", "val"])
def test_an_absent_or_empty_class_is_named_and_shifts_no_label(copy_of, part):
    root = copy_of("imagenet")
    for wnid in ("n00000002", "n00000004"):
        shutil.rmtree(root / "imagenet/images" / part / wnid)
    (root / "imagenet/images" / part / "n00000004").mkdir()
    with pytest.raises(UserError, match=f"{part} has no images for 2 of 6 classes: n00000002, n00000004"):
        load("imagenet", root)


def test_numbered_folders_are_not_matched_to_a_shortened_class_list(copy_of):
    root = copy_of("imagenetv2")
    write_classnames(root / "imagenetv2", {wnid: WORDNET[wnid] for wnid in SUBSET})
    with pytest.raises(UserError, match="not in the class list: 4, 5"):
        load("imagenetv2", root)


def test_shots_do_not_depend_on_the_file_systems_order(trees):
    keys = [item.key for item in load("imagenet", trees).train_x]
    assert keys == sorted(keys)


def flatten(root):
    """Returns the WordNet id of each validation image, in the order of their numbers."""
    val = root / "imagenet/images/val"
    labels = {path.stem: path.parent.name for path in val.glob("*/*")}
    for path in list(val.glob("*/*")):
        path.rename(val / path.name)
    for folder in list(val.glob("n*")):
        folder.rmdir()
    return dict(sorted(labels.items()))


def write_kaggle_labels(folder, labels):
    lines = [f"{image},{wnid} 1 2 30 40 {wnid} 5 6 7 8 \n" for image, wnid in reversed(labels.items())]
    (folder / "LOC_val_solution.csv").write_text("ImageId,PredictionString\n" + "".join(lines))


def write_devkit(folder, labels):
    data = folder / "ILSVRC2012_devkit_t12/data"
    data.mkdir(parents=True)
    numbers = {wnid: number for number, wnid in enumerate(reversed(WORDNET), 1)}
    synsets = np.array([(n, wnid) for wnid, n in numbers.items()], [("ILSVRC2012_ID", "O"), ("WNID", "O")])
    savemat(data / "meta.mat", {"synsets": synsets[:, None]})
    truth = "".join(f"{numbers[wnid]}\n" for wnid in labels.values())
    (data / "ILSVRC2012_validation_ground_truth.txt").write_text(truth)


@pytest.mark.parametrize("write_labels", [write_kaggle_labels, write_devkit])
def test_a_flat_val_is_explained_and_then_read_with_its_labels(trees, copy_of, settled_files, write_labels):
    root = copy_of("imagenet")
    labels = flatten(root)
    with pytest.raises(UserError, match="no class folders.*LOC_val_solution.csv"):
        load("imagenet", root)
    write_labels(root / "imagenet", labels)
    flat, nested = load("imagenet", root), load("imagenet", trees)
    assert rows(flat.test) == rows(nested.test)
    assert flat.split_digest == nested.split_digest
    check_files(flat.test)


def test_a_tree_is_listed_once_until_it_or_the_cache_changes(copy_of, settled_files, monkeypatch, tmp_path):
    monkeypatch.setenv("A3B2_CACHE", str(tmp_path / "cache"))
    root, listed, scandir = copy_of("imagenet"), [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(Path(path)) or scandir(path))
    watched = root / "imagenet/images/train/n00000001"

    def images_and_listings():
        _wordnet._splits.clear()  # as in a new process
        return len(load("imagenet", root).train_x), listed.count(watched)

    assert images_and_listings() == images_and_listings() == (24, 1)
    time.sleep(0.02)  # past the file system's clock tick
    (watched / "new.JPEG").touch()
    assert len(load("imagenet", root).train_x) == 25
    assert images_and_listings() == (25, 2)
    for path in (cache_dir() / "listings").iterdir():
        path.write_bytes(path.read_bytes().replace(b'"new.JPEG"', b'"old.JPEG"'))
    assert images_and_listings() == images_and_listings() == (25, 3)
