import json
import shutil
import unicodedata

import pytest

from a3b2.data import check_files, find_dataset
from a3b2.data.class_names import read_class_names
from a3b2.errors import UserError, warn_once
from tests.data.support import data_command, load, rows, snapshot
from tests.trees import write_image

CLASSES = ("café au lait", "green_tea", "train")


@pytest.fixture(autouse=True)
def fresh_warnings():
    warn_once.cache_clear()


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
        (("training_set", "test_set"), [6, 0, 9]),
        (("train", "ValData", "seg_test"), [6, 9, 12]),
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
        ("day1/a/1 day1/b/2 day2/a/3 day2/b/4", r"top folders \(day1, day2\) hold the same.*--class-level"),
        ("train_set/c0/1 train_set/c1/2 more/c0/3 more/c1/4", "class or the training split"),
        ("a/0/1 a/1/2 b/0/3 b/1/4", "--class-level"),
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


def split_of(path, *options):
    result = data_command("split", path, *options)
    assert result.exit_code == 0, result.output
    return {part: [(key, name) for key, _, name in rows] for part, rows in json.loads(result.stdout).items()}


def write_files(folder, names):
    for number, name in enumerate(names):
        write_image(folder / name, 0, number)


def test_splits_may_lie_inside_the_classes(tmp_path):
    write_files(tmp_path, [f"{name}/{part}/1.png" for name in "ab" for part in ("train", "test")])
    assert split_of(tmp_path)["test"] == [("a/test/1.png", "a"), ("b/test/1.png", "b")]


@pytest.mark.parametrize(("level", "classes"), [(1, {"day1", "day2"}), (2, {"cats", "dogs"})])
def test_the_user_can_say_which_folders_are_classes(tmp_path, level, classes):
    write_files(tmp_path, [f"day{day}/{name}/1.png" for day in (1, 2) for name in ("cats", "dogs")])
    assert {name for _, name in split_of(tmp_path, "--class-level", level)["train"]} == classes


@pytest.mark.parametrize("as_list", [False, True])
def test_the_frames_of_a_video_stay_on_one_side(tmp_path, as_list):
    frames = [f"{name}/video{video}/{frame}.png" for name in ("cat", "dog") for video in range(5) for frame in range(4)]
    write_files(tmp_path, frames)
    shutil.copy(tmp_path / "cat/video0/0.png", tmp_path / "cat/video1/0.png")
    (tmp_path / "list.csv").write_text("".join(f"{frame},{frame[:3]}\n" for frame in frames))
    split = split_of(tmp_path / "list.csv" if as_list else tmp_path)
    sides = {(key.rpartition("/")[0], part) for part in split for key, _ in split[part]}
    assert len(sides) == 10
    assert dict(sides)["cat/video0"] == dict(sides)["cat/video1"]
    assert {name for _, name in split["test"]} == {"cat", "dog"}


def test_a_list_of_training_images_is_not_split_again(photos):
    path = write_list(photos / "list.csv", photos)
    path.write_text("path,label,split\n" + path.read_text("utf-8").replace("\n", ",train\n"), "utf-8")
    assert "30 train, 0 val and 0 test" in data_command("check", path).output
    with pytest.raises(UserError, match="puts every image in train.*a3b2 fit"):
        load(path)


@pytest.mark.parametrize("output", ["out", "green_tea/out"])
def test_an_output_folder_among_the_photos_changes_nothing(photos, output):
    before = load(photos).split_digest
    write_image(photos / output / "report/gains.png", 0)
    (photos / output / "own-photos/seed1").mkdir(parents=True)
    for name in ("report/gains.pdf", "own-photos/seed1/run.json"):
        (photos / output / name).touch()
    assert load(photos).split_digest == before


def test_hugging_faces_metadata_is_read_from_its_folder(tmp_path):
    write_files(tmp_path, [f"{part}/{number}.png" for part in ("train", "test") for number in (0, 1)])
    (tmp_path / "train/metadata.csv").write_text("file_name,label\n0.png,cat\n1.png,dog\n")
    (tmp_path / "test/metadata.jsonl").write_text('{"file_name": "1.png", "label": "cat"}\n')
    train = [("train/0.png", "cat"), ("train/1.png", "dog")]
    assert split_of(tmp_path) == {"train": train, "val": [], "test": [("test/1.png", "cat")]}
    (tmp_path / "test/metadata.jsonl").rename(tmp_path / "test/metadata.parquet")
    assert "Save it as CSV" in data_command("check", tmp_path).output


def test_captions_are_not_taken_for_classes(tmp_path):
    write_files(tmp_path, ["0.png", "1.png", "2.png"])
    (tmp_path / "metadata.csv").write_text("file_name,text\n0.png,A cat\n1.png,Two cats\n2.png,A dog\n")
    assert "Are they captions?" in data_command("check", tmp_path).output


@pytest.mark.parametrize(
    ("labels", "text", "message"),
    [
        ("0 1", "tabby cat\n\ndog\n", ""),
        ("1 2", "tabby cat\r\ndog", ""),
        ("n01 n02", "id,name\nn02,dog\nn01,tabby cat\nn03,eel\n", ""),
        ("1 2", "tabby cat\ndog\neel\n", "Begin each line with its class"),
        ("n01 n02", "n01 tabby cat\n", "no name for: n02"),
    ],
)
def test_a_file_gives_words_for_numbered_classes(tmp_path, labels, text, message):
    write_files(tmp_path / "photos", [f"{label}/{number}.png" for label in labels.split() for number in (0, 1)])
    (tmp_path / "names.txt").write_bytes(text.encode())
    arguments = (tmp_path / "photos", "--class-names", tmp_path / "names.txt")
    if message:
        assert message in data_command("check", *arguments).output
    else:
        named = {key.partition("/")[0]: name for key, name in split_of(*arguments)["train"]}
        assert named == dict(zip(labels.split(), ["tabby cat", "dog"], strict=True))


def test_a_file_of_names_keeps_its_other_cells_out_of_them(tmp_path):
    path = tmp_path / "names.csv"
    path.write_text('id,name,\n0,tabby\xa0cat,\n1;"fox; red";\nn7 tench, Tinca tinca\n', encoding="utf-8")
    assert read_class_names(path, {"0", "1", "n7"}) == {"0": "tabby cat", "1": "fox; red", "n7": "tench, Tinca tinca"}
    path.write_text("0,cat,checked\n")
    with pytest.raises(UserError, match="more than a class and its name"):
        read_class_names(path, {"0"})
