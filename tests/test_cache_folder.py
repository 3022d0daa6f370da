"""`a3b2 cache` counts and deletes what we wrote, and nothing else."""

import os

import pytest

from a3b2 import cache
from a3b2.files import cache_dir, hash_file

FOREIGN = [
    "README.md",
    ".git/HEAD",
    "a3b2/cache.py",
    "features.sqlite.bak",
    "pixels/cat.png",
    f"pixels/{'a' * 64}/inside.txt",
    "listings/mine.json",
    "digits/notes.txt",
    "digits/seven/mine.png",
    "digits/mine/0001.png",
]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("A3B2_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("a3b2.data.pixel_cache.SPARE_DISK_BYTES", 0)


def files():
    return {path for path in cache_dir().rglob("*") if path.is_file()}


def test_only_our_files_are_counted_and_deleted(lab):
    lab.run("zsclip", "digits", protocol="fewshot", eval_sample=10, settings={"DEVICE": "cpu"})
    cache.remembered("name", "stamp", list)
    (cache_dir() / "pixels" / f".{'0' * 64}.{'f' * 32}.partial").write_bytes(bytes(200_000))
    assert all(list(cache.own_files(kind)) for kind in cache.ENTRIES)
    size = sum(path.stat().st_size for path in files())
    foreign = {cache_dir() / name for name in FOREIGN}
    for path in foreign:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(200_000))
    (cache_dir() / "empty").mkdir()

    assert f": {size / 1e6:.1f} MB" in lab.cli("cache")
    assert ": 0.0 MB" in lab.cli("cache", "--clear")
    assert files() == foreign
    assert (cache_dir() / "empty").exists() and not (cache_dir() / "digits/zero").exists()


def test_clearing_leaves_nothing_of_ours_and_needs_no_folder(lab):
    cache.remembered("name", "stamp", list)
    for _ in range(2):
        assert ": 0.0 MB" in lab.cli("cache", "--clear")
        assert not cache_dir().exists()


def test_weights_are_hashed_again_only_when_they_change(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "CLOCK_TICK_SECONDS", 0)
    hashed = []
    monkeypatch.setattr(cache, "hash_file", lambda path: hashed.append(path) or hash_file(path))
    (path := tmp_path / "weights").write_bytes(b"one")
    for contents, hashes in ((None, 1), (None, 1), (b"other", 2)):
        cache._digest_at.cache_clear()  # as in a new process
        if contents:
            modified = path.stat().st_mtime_ns
            path.write_bytes(contents)
            os.utime(path, ns=(0, modified))
        assert (cache.lasting_digest(path), len(hashed)) == (hash_file(path), hashes)


@pytest.mark.parametrize("variable", ["A3B2_CACHE_GB", "A3B2_MEMORY_GB"])
@pytest.mark.parametrize("value", ["4GB", "-1", "nan"])
def test_a_bad_size_is_named(lab, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    assert f"{variable} must be a number from 0 up, not '{value}'" in lab.sweep("--stage", "train", status=1)
