import shutil
import unicodedata

import pytest

from a3b2.data import check_files, find_dataset, loading
from a3b2.errors import UserError
from tests.data.support import data_command, load, rows, snapshot
from tests.trees import write_image

CLASSES = ("café au lait", "green_tea", "train")


@pytest.fixture(autouse=True)
def fresh_warnings():
    loading._warn_once.cache_clear()


def make_classes(folder, count=10, first=0):
    for label, name in enumerate(CLASSES):
        for number in range(first, first + count):
            write_image(folder / name / f"cup {number}.JPG", label, number)
    return folder


@pytest.fixture
def photos(tmp_path):
    return make_classes(tmp_path / "My Photos")


def write_list(path, folder, absolute=False):
    images = sorted(folder.glob("*/*"), reverse=True)
    lines = [f"{image if absolute else image.relative_to(folder)},{image.parent.name}\n" for image in images]
    path.write_text("".join(lines), encoding="utf-8")
    return path


def all_rows(dataset):
    return rows(dataset.train_x), rows(dataset.val), rows(dataset.test)


def test_class_folders_get_a_fixed_split_and_stay_untouched(photos, caplog):
    for name in (".DS_Store", "train/Thumbs.db", "train/._cup 1.JPG"):
        (photos / name).write_bytes(b"clutter")
    before = snapshot(photos.parent)
    dataset = load(photos)
    assert dataset.classnames == list(CLASSES)
    assert [len(part) for part in all_rows(dataset)] == [15, 6, 9]
    assert all_rows(load(photos, seed=2)) == all_rows(dataset)
    assert all(item.own for item in dataset.test)
    assert (snapshot(photos.parent), caplog.text) == (before, "")


def test_own_images_have_a_safe_id_that_no_benchmark_has(photos, monkeypatch):
    info = find_dataset(str(photos))
    assert (info.id, info.benchmark, find_dataset(info.spec)) == ("own-my-photos", None, info)
    monkeypatch.chdir(photos.parent)
    photos.rename("dtd")
    assert (find_dataset("dtd").id, find_dataset("./dtd").id) == ("dtd", "own-dtd")


def test_folders_lists_and_the_printed_split_agree(photos, tmp_path):
    expected = load(photos)
    (tmp_path / "split.json").write_text(data_command("split", photos).stdout, encoding="utf-8")
    for path in (
        tmp_path / "split.json",
        write_list(tmp_path / "beside.txt", photos),
        write_list(tmp_path / "absolute.csv", photos, absolute=True),
        write_list(photos / "inside.csv", photos),
    ):
        dataset = load(path)
        assert (dataset.test, dataset.split_digest) == (expected.test, expected.split_digest), path


def test_a_copy_on_another_system_has_the_same_digest(photos, tmp_path):
    copy = shutil.copytree(photos, tmp_path / "elsewhere")
    (copy / CLASSES[0]).rename(copy / unicodedata.normalize("NFD", CLASSES[0]))
    assert load(copy).split_digest == load(photos).split_digest
    check_files(load(copy).test)


def test_the_digest_follows_additions_labels_and_contents(photos, settled_files):
    for part in ("train", "test"):
        make_classes(photos.parent / "split" / part, 2, first=len(part) * 10)
    folder = photos.parent / "split"
    digests = [load(folder).split_digest]
    write_image(folder / "test/train/new.png", 2, 99)
    digests.append(load(folder).split_digest)
    write_image(folder / "test/train/new.png", 0, 7)
    digests.append(load(folder).split_digest)
    (folder / "test/train/new.png").rename(folder / "test/green_tea/new.png")
    digests.append(load(folder).split_digest)
    assert len(set(digests)) == 4
    assert load(folder).split_digest == digests[-1]


@pytest.mark.parametrize(
    ("folders", "sizes"),
    [
        (("Train", "valid", "TEST"), [6, 9, 12]),
        (("train", "test"), [6, 0, 9]),
        (("train", "val"), [6, 0, 9]),
        (("train",), [3, 0, 3]),
    ],
)
def test_a_users_own_split_is_kept_and_validation_is_optional(tmp_path, folders, sizes):
    for index, name in enumerate(folders):
        make_classes(tmp_path / name, 2 + index, first=10 * index)
    assert [len(part) for part in all_rows(load(tmp_path))] == sizes
    if not sizes[1]:
        with pytest.raises(UserError, match="no validation images"):
            load(tmp_path, split="val")


def test_copies_across_a_split_are_reported_once(tmp_path, caplog):
    make_classes(tmp_path / "train", 2)
    make_classes(tmp_path / "test", 2, first=10)
    shutil.copy(tmp_path / "train/green_tea/cup 0.JPG", tmp_path / "test/green_tea/again.jpg")
    load(tmp_path), load(tmp_path)
    report = "train/green_tea/cup 0.JPG (train) = test/green_tea/again.jpg (test)"
    assert caplog.text.count(report) == 1
    assert report in data_command("check", tmp_path).output


def test_what_is_left_out_or_short_is_named(photos, caplog):
    (photos / "train/phone.HEIC").touch()
    (photos / "oolong").mkdir()
    assert len(load(photos, shots=16).train_x) == 15
    for words in ("train/phone.HEIC", "no images: oolong", "fewer than 16", "green_tea (5)"):
        assert words in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("a/1 a/2 b/3", "only one: b"),
        ("a/1 a/2", "has one class"),
        ("1 2", "no folders of images"),
        ("train/1 test/2", "no training images in class folders"),
        ("train/a/1 train/a/2 test/a/3 test/b/4", "no training images for: b"),
        ("val/a/1 test/a/2", "no training images"),
        ("train/a/1 eval/a/2", "class or the training split"),
        ("a/1 a/2 b\x1b/3 b\x1b/4", "control characters"),
        ("red_fox/1 red_fox/2 Red_Fox/3 Red_Fox/4", "'Red_Fox' and 'red_fox'"),
    ],
)
def test_an_unusable_folder_is_explained(tmp_path, files, message):
    for number, name in enumerate(files.split()):
        write_image(tmp_path / f"{name}.png", 0, number)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


def test_a_listed_image_that_is_absent_is_named(photos):
    path = write_list(photos / "list.csv", photos)
    (photos / "train/cup 3.JPG").unlink()
    with pytest.raises(UserError, match="1 of 30 images are missing: .*cup 3.JPG"):
        load(path)
