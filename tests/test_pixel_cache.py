"""The disk cache of test images saves time and changes no pixel."""

import dataclasses
import multiprocessing
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from a3b2.cache import own_files
from a3b2.data import pixel_cache
from a3b2.data.batches import BLOCK_SIZE, Loader
from a3b2.errors import UserError
from a3b2.files import cache_dir, digest
from tests.images import count_decodes, write_images
from tests.lab import CPU, resolve

COUNT = 3 * BLOCK_SIZE
BLOCK_BYTES = BLOCK_SIZE * 3 * 32 * 32 + 4


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("A3B2_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(pixel_cache, "SPARE_DISK_BYTES", 0)


@pytest.fixture
def items(tmp_path):
    return write_images(tmp_path / "images", COUNT)


@pytest.fixture(scope="module")
def loader(tiny_clip):
    run = resolve("zsclip", settings={"MODEL.BACKBONE.NAME": str(tiny_clip)})

    def make(items, *options, on_disk=True):
        cfg = run.cfg.clone()
        cfg.merge_from_list(options)
        return Loader(items, cfg, run.backbone, CPU, on_disk=on_disk)

    return make


@pytest.fixture
def decodes(loader, monkeypatch):
    """How many images a new loader decodes. It must give the same pixels as one without the cache."""
    decoded = count_decodes(monkeypatch)

    def count(items, *options):
        expected = [batch["img"] for batch in loader(items, *options, on_disk=False)]
        decoded.clear()
        torch.testing.assert_close([batch["img"] for batch in loader(items, *options)], expected, rtol=0, atol=0)
        return len(decoded)

    return count


def allow_blocks(monkeypatch, count):
    monkeypatch.setenv("A3B2_CACHE_GB", str(1.5 * (count + 0.5) * BLOCK_BYTES / 1e9))


def age_files():
    for path in own_files("pixels"):
        os.utime(path, (0, time.time() - pixel_cache.PROTECTED_SECONDS - 1))


def test_a_later_run_decodes_nothing_wherever_the_files_are(items, decodes, tmp_path):
    assert decodes(items) == COUNT
    shutil.move(tmp_path / "images", tmp_path / "moved")
    moved = [dataclasses.replace(item, impath=str(tmp_path / "moved" / item.key)) for item in items]
    assert decodes(moved, "SEED", 2, "DATALOADER.TEST.BATCH_SIZE", 7, "DATALOADER.NUM_WORKERS", 2) == 0


def test_other_contents_or_preprocessing_never_hit(items, decodes):
    decodes(items)
    assert decodes(items, "INPUT.INTERPOLATION", "bilinear") == COUNT
    assert decodes([dataclasses.replace(item, own=True) for item in items]) == COUNT
    shutil.copy2(items[1].impath, items[0].impath)
    assert decodes(items) == BLOCK_SIZE


def test_an_image_that_changes_during_a_run_is_not_stored_under_its_old_contents(items, loader):
    running = loader(items)
    list(running)
    shutil.rmtree(cache_dir())
    shutil.copy(items[1].impath, items[0].impath)
    with pytest.raises(UserError, match="0.png changed"):
        list(running)
    assert not list(own_files("pixels"))


@pytest.mark.parametrize("damage", ["a flipped bit", "cut short", "empty", "another block"])
def test_damage_costs_time_once(items, decodes, damage):
    decodes(items)
    first, second, _ = own_files("pixels")
    data = first.read_bytes()
    flipped = data[:-1] + bytes([data[-1] ^ 1])
    first.write_bytes({"a flipped bit": flipped, "cut short": data[:99], "empty": b""}.get(damage, second.read_bytes()))
    assert [decodes(items), decodes(items)] == [BLOCK_SIZE, 0]


@pytest.mark.parametrize("cause", ["turned off", "no folder can be made", "little free disk"])
def test_without_the_cache_images_are_decoded(items, decodes, monkeypatch, cause):
    if cause == "turned off":
        monkeypatch.setenv("A3B2_CACHE_GB", "0")
    elif cause == "little free disk":
        monkeypatch.setattr(pixel_cache, "SPARE_DISK_BYTES", 1e18)
    else:
        Path(os.environ["A3B2_CACHE"]).touch()
    assert [decodes(items), decodes(items)] == [COUNT, COUNT]


def test_a_test_set_larger_than_the_cache_keeps_its_first_part(items, decodes, monkeypatch):
    allow_blocks(monkeypatch, 2)
    assert [decodes(items), decodes(items)] == [COUNT, BLOCK_SIZE]
    age_files()
    assert [decodes(items), decodes(items)] == [BLOCK_SIZE, BLOCK_SIZE]
    assert len(list(own_files("pixels"))) == 2


def test_images_that_are_no_longer_used_make_room(items, decodes, monkeypatch, tmp_path):
    allow_blocks(monkeypatch, 3)
    decodes(items)
    age_files()
    (foreign := cache_dir() / "pixels" / "notes.txt").touch()
    os.utime(foreign, (0, 0))
    others = write_images(tmp_path / "others", 2 * BLOCK_SIZE, seed=1)
    assert decodes(items[:BLOCK_SIZE]) == 0
    assert [decodes(others), decodes(others), decodes(items[:BLOCK_SIZE])] == [2 * BLOCK_SIZE, 0, 0]
    assert len(list(own_files("pixels"))) == 3 and foreign.exists()


def test_workers_fill_the_cache_during_training(items, loader, decodes, monkeypatch):
    with monkeypatch.context() as patch:
        decoded = count_decodes(patch)
        with loader(items, "DATALOADER.NUM_WORKERS", 2).filling_cache():
            decoded.wait_for(COUNT)
    assert decodes(items) == 0


def _store_and_fetch():
    pixel_cache.PROTECTED_SECONDS = 0  # so that the processes evict each other's files
    cache = pixel_cache.PixelCache()
    for number in list(range(20)) * 10:
        block = np.full((BLOCK_SIZE, 3, 32, 32), number, np.uint8)
        cache.store(digest(number), list(block))
        found = cache.fetch(digest(number), block.shape)
        assert found is None or np.array_equal(found, block)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes_share_it_without_a_lock(monkeypatch):
    allow_blocks(monkeypatch, 8)
    processes = [multiprocessing.get_context("fork").Process(target=_store_and_fetch) for _ in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        assert process.exitcode == 0
    assert 1 <= len(list(own_files("pixels"))) <= 8 + 2  # the others may each have been writing one
