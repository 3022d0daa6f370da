import json
import pickle
import random
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path

import pytest
import yaml

from a3b2.data import (
    DATASET_REGISTRY,
    DatasetBase,
    Datum,
    all_datasets,
    check_files,
    ensure_dataset,
    find_dataset,
    limits,
    read_image,
)
from a3b2.errors import UserError
from tests.data.support import data_command, load, move, rows, snapshot

PAPER = (
    "imagenet caltech101 oxford_pets stanford_cars oxford_flowers food101 fgvc_aircraft sun397 dtd eurosat "
    "ucf101 imagenetv2 imagenet_sketch imagenet_a imagenet_r"
)
SPLIT_FILE = "dtd/split_zhou_DescribableTextures.json"


def test_the_catalogue_is_in_the_papers_order():
    known = all_datasets()
    assert [info.id for info in known[:16]] == [*PAPER.split(), "digits"]
    assert [info.id for info in known if info.in_paper] == PAPER.split()
    assert [info.id for info in known if info.test_only] == PAPER.split()[11:]
    assert [info.id for info in known if info.default_source] == ["imagenet"]
    for info in known[:16]:
        config = resources.files("a3b2.configs").joinpath(f"datasets/{info.id}.yaml").read_text()
        assert yaml.safe_load(config) == {"DATASET": {"NAME": info.spec}}
        assert find_dataset(info.id.upper()) == find_dataset(info.name) == info


def test_unknown_names_and_paths_are_told_apart():
    with pytest.raises(UserError, match="Did you mean 'oxford_pets'"):
        find_dataset("oxford_pet")
    with pytest.raises(UserError, match="no folder or image list at .*labels.csv"):
        find_dataset("labels.csv")
    with pytest.raises(UserError, match="path to your own images"):
        find_dataset("MyBirds")


def test_finding_data_sets_imports_nothing_heavy():
    code = "import sys, a3b2.data; a3b2.data.all_datasets(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=Path(__file__).parents[2])
    assert not {"torch", "sklearn", "pandas", "pooch", "gdown"} & set(loaded.split())


@pytest.mark.parametrize("name", PAPER.split())
def test_every_benchmark_loads_from_coops_layout_and_writes_nothing(trees, name):
    before = snapshot(trees)
    ensure_dataset(find_dataset(name), trees)
    whole, base, new = (load(name, trees, shots=2, classes=cut) for cut in ("all", "base", "new"))
    assert snapshot(trees) == before
    assert base.classnames + new.classnames == whole.classnames
    assert [item.key for item in base.train_x + new.train_x] == [item.key for item in whole.train_x]
    assert len(whole.train_x) == (0 if whole.info.test_only else 2 * whole.num_classes)
    assert base.split_digest == new.split_digest
    assert not whole.official_split
    check_files(whole.train_x + whole.val + whole.test)
    assert read_image(pickle.loads(pickle.dumps(new.test[0]))).size == (40, 32)


@pytest.mark.parametrize(
    ("name", "moves"),
    [
        ("caltech101", {"caltech-101": "caltech101"}),
        ("oxford_pets", {"oxford_pets/images": "oxford-iiit-pet/images"}),
        (
            "stanford_cars",
            {f"stanford_cars/{d}": f"stanford_cars/{d}/{d}" for d in ("cars_train", "cars_test")},
        ),
        ("oxford_flowers", {"oxford_flowers": "flowers-102"}),
        ("fgvc_aircraft", {"fgvc_aircraft": "fgvc-aircraft-2013b/data"}),
        ("sun397", {"sun397/SUN397": "SUN397"}),
        ("dtd", {"dtd/images": "dtd/dtd/images"}),
        ("eurosat", {"eurosat/2750": "eurosat/EuroSAT_RGB"}),
        ("imagenet", {"imagenet/images/train": "imagenet/train", "imagenet/images/val": "imagenet/val"}),
        ("imagenet", {"imagenet/images": "ILSVRC/Data/CLS-LOC"}),
        ("imagenet_sketch", {"imagenet-sketch/images": "imagenet-sketch/sketch"}),
        ("imagenet_a", {"imagenet-adversarial/imagenet-a": "imagenet-a"}),
    ],
)
def test_other_publishers_layouts_give_the_same_data(trees, copy_of, name, moves):
    root = copy_of(next(iter(moves)).split("/")[0])
    for old, new in moves.items():
        move(root, old, new)
    moved, original = load(name, root, shots=2), load(name, trees, shots=2)
    assert rows(moved.train_x + moved.test) == rows(original.train_x + original.test)
    assert moved.split_digest == original.split_digest
    check_files(moved.train_x + moved.test)


def test_a_missing_split_is_an_error_and_never_a_new_split(copy_of):
    root = copy_of("dtd")
    (root / SPLIT_FILE).unlink()
    before = snapshot(root)
    with pytest.raises(UserError, match=f"(?s){SPLIT_FILE}.*a3b2 data download dtd --root"):
        load("dtd", root)
    assert snapshot(root) == before


def test_a_resplit_sun397_is_refused(copy_of):
    root = copy_of("sun397")
    move(root, "sun397/SUN397", "sun397/train")
    with pytest.raises(UserError, match="split again .* cannot be used"):
        load("sun397", root)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


@pytest.mark.parametrize("name", ["dtd", "imagenet"])
def test_coops_pickles_are_never_loaded(trees, copy_of, name):
    root = copy_of(name)
    (root / name / "split_fewshot").mkdir()
    for path in ("preprocessed.pkl", "split_fewshot/shot_2-seed_1.pkl"):
        (root / name / path).write_bytes(pickle.dumps(Trap()))
    assert rows(load(name, root, shots=2).train_x) == rows(load(name, trees, shots=2).train_x)


def test_a_changed_split_is_seen_at_once(copy_of):
    root = copy_of("dtd")
    assert load("dtd", root).classnames[0] == "apple"
    (root / SPLIT_FILE).write_text((root / SPLIT_FILE).read_text().replace('"apple"', '"lemon"'))
    assert load("dtd", root).classnames[0] == "lemon"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda split: {**split, "train": split["train"][4:]}, "no training images for: apple"),
        (lambda split: {**split, "test": []}, "no test images"),
        (lambda split: {**split, "val": [["a.jpg", 0, "pear"]]}, "label 0 both 'apple' and 'pear'"),
        (lambda split: {**split, "val": [["a.jpg", 9, "pear"]]}, "without a gap"),
        (lambda split: {**split, "val": [["a.jpg", 0]]}, r"not a split file.*val\[0\]"),
        (lambda split: [], "not a split file"),
        (lambda split: {"train": [[]] * (2 * limits.MAX_IMAGES + 2)}, "more than 2,000,000 images"),
    ],
)
def test_a_faulty_split_is_explained(copy_of, change, message):
    root = copy_of("dtd")
    (root / SPLIT_FILE).write_text(json.dumps(change(json.loads((root / SPLIT_FILE).read_text()))))
    with pytest.raises(UserError, match=message):
        load("dtd", root)


def test_too_many_classes_are_refused(tmp_path):
    many = [[f"{label}.jpg", label, f"class {label}"] for label in range(limits.MAX_CLASSES + 1)]
    (tmp_path / "split.json").write_text(json.dumps({"train": many, "test": many[:1]}))
    with pytest.raises(UserError, match="more than 50,000 classes"):
        load(tmp_path / "split.json")


def test_zero_is_a_seed(trees):
    first, again, other = (rows(load("dtd", trees, shots=2, seed=seed).train_x) for seed in (0, 0, 1))
    assert first == again != other


def test_the_scored_list_is_whole_or_a_sample_that_ignores_the_seed(trees):
    dataset = load("dtd", trees, shots=1, classes="new", split="val")
    assert (len(dataset.val), len(dataset.scored), len(dataset.test)) == (3, 6, 9)
    first, second = (load("dtd", trees, seed=seed, sample=6).scored for seed in (1, 2))
    assert first == second
    assert [item.label for item in first] == list(range(6))
    with pytest.raises(UserError, match="SUBSAMPLE_CLASSES 'novel'"):
        load("dtd", trees, classes="novel")


def test_check_names_missing_and_corrupt_images(copy_of):
    root = copy_of("dtd")
    (root / "dtd/images/apple/apple_0001.jpg").unlink()
    corrupt = root / "dtd/images/ferry/ferry_0054.jpg"
    corrupt.write_bytes(corrupt.read_bytes()[:700])
    result = data_command("check", "dtd", "--root", root)
    assert result.exit_code == 1
    for words in ("not the official one", "train: 1 of 24 images are missing", "apple_0001", "ferry_0054"):
        assert words in result.output


def test_digits_needs_no_root_and_heals_its_cache(tmp_path):
    dataset = load("digits", tmp_path / "absent")
    assert dataset.official_split
    assert dataset.classnames[:2] == ["zero", "one"]
    assert not (tmp_path / "absent").exists()
    damaged, removed = (Path(item.impath) for item in dataset.test[:2])
    intact = damaged.read_bytes(), removed.read_bytes()
    damaged.write_bytes(intact[1])
    removed.unlink()
    load("digits")
    assert (damaged.read_bytes(), removed.read_bytes()) == intact


@pytest.fixture
def register(monkeypatch):
    all_datasets()  # ours must be in the registry that is put back
    monkeypatch.setattr(DATASET_REGISTRY, "classes", dict(DATASET_REGISTRY.classes))
    return DATASET_REGISTRY.register()


def dassl_class(name, val_is_test=False):
    def init(self, cfg):
        images, split = Path(cfg.DATASET.ROOT, "dtd/images"), Path(cfg.DATASET.ROOT, SPLIT_FILE)
        train, val, test = (
            [Datum(impath=str(images / path), label=label, classname=name) for path, label, name in part]
            for part in json.loads(split.read_text()).values()
        )
        train = self.generate_fewshot_dataset(train, num_shots=cfg.DATASET.NUM_SHOTS)
        val = self.generate_fewshot_dataset(val, num_shots=min(cfg.DATASET.NUM_SHOTS, 4))
        DatasetBase.__init__(self, train_x=train, val=test if val_is_test else val, test=test)

    return type(name, (DatasetBase,), {"__init__": init})


def test_a_dassl_class_with_a_new_name_loads_with_its_own_seeded_draw(trees, register, tmp_path):
    register(dassl_class("Fabrics"))
    state = random.getstate()
    theirs, ours = (load(name, trees, shots=1, seed=0, split="val") for name in ("fabrics", "dtd"))
    assert random.getstate() == state
    for part in ("train_x", "val", "test", "scored"):
        assert [item.impath for item in getattr(theirs, part)] == [item.impath for item in getattr(ours, part)]
    assert theirs.train_x[0].key == f"dtd/images/{ours.train_x[0].key}"
    shutil.copytree(trees / "dtd", tmp_path / "dtd")
    assert load("Fabrics", tmp_path).split_digest == theirs.split_digest
    with pytest.raises(UserError, match="does not cut its classes"):
        load("Fabrics", trees, classes="base")


def test_a_dassl_class_cannot_pass_its_test_list_as_validation(trees, register):
    register(dassl_class("Fabrics", val_is_test=True))
    assert load("Fabrics", trees).val == []


def test_our_loader_wins_over_a_later_one_of_the_same_name(trees, register):
    register(dassl_class("EuroSAT"))
    assert "2750" in load("EuroSAT", trees).test[0].impath
