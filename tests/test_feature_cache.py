"""The cache of frozen features saves time and changes no result."""

import contextlib
import shutil
import sqlite3

import pytest
import torch

from a3b2.clip import cache, load_clip
from a3b2.data.batches import Loader
from a3b2.errors import UserError
from a3b2.records import read_record
from tests.images import count_decodes, write_images
from tests.lab import CPU, assert_equal_outputs, resolve
from tests.tiny import write_tiny_clip


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("A3B2_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("a3b2.data.pixel_cache.SPARE_DISK_BYTES", 1e18)  # so that only features can spare a decode


def hits(lab, method="coop", plugins=(), **settings):
    folders = lab.run(method, plugins=plugins, settings={"DEVICE": "cpu", **settings})
    return sum(read_record(folder).cost.cached_images for folder in folders)


@pytest.fixture
def features(tiny_clip):
    run = resolve("coop", settings={"MODEL.BACKBONE.NAME": str(tiny_clip), "DATALOADER.TRAIN_X.BATCH_SIZE": 5})
    clip = load_clip(run.backbone, CPU, torch.float32)

    def epoch_of(items, epoch=0, options=()):
        cfg = run.cfg.clone()
        cfg.merge_from_list(options)
        loader = Loader(items, cfg, run.backbone, CPU, is_train=True)
        loader.epoch = epoch
        loader.serve_features(clip)
        found = torch.cat([clip.image_features(batch["img"]) for batch in loader])
        loader.close()
        return found

    return epoch_of


def test_cached_and_uncached_runs_are_equal(lab, monkeypatch):
    assert hits(lab.elsewhere("filling"), "cocoop") == 0
    assert hits(lab) == 2 * 6 + 18  # another method's crops and test images
    monkeypatch.setenv("A3B2_CACHE_GB", "0")
    assert hits(lab.elsewhere()) == 0
    assert_equal_outputs(lab.output, lab.elsewhere().output)


def test_a_hit_decodes_nothing(lab, monkeypatch):
    hits(lab, "zsclip")
    hits(lab, "kgcoop", **{"DATALOADER.NUM_WORKERS": 2})
    decoded = count_decodes(monkeypatch)
    assert hits(lab) == 2 * 6 + 18
    assert not decoded


def test_promptsrcs_teacher_shares_the_crops_both_ways(lab):
    batch = {"DATALOADER.TRAIN_X.BATCH_SIZE": 6}
    hits(lab)
    assert hits(lab, "promptsrc", **batch) == 2 * 6
    shutil.rmtree(cache.cache_file().parent)
    assert hits(lab.elsewhere(), "promptsrc", **batch) == 0
    assert hits(lab.elsewhere()) == 2 * 6


EDITING_PLUGIN = """
from a3b2.engine import TRAINER_REGISTRY
from a3b2.trainers.coop import CoOp, CoOpModel

class Darkened(CoOpModel):
    def image_features(self, images):
        assert images.shape[1:] == (3, 32, 32)
        images.numpy()[:] -= 1  # in place, and unseen by torch
        return self.clip.image_features(images)

@TRAINER_REGISTRY.register()
class Dark(CoOp):
    model_class = Darkened
"""


def test_a_subclass_that_edits_pixels_gets_pixels_and_no_wrong_hit(lab, tmp_path):
    (tmp_path / "dark.py").write_text(EDITING_PLUGIN)
    hits(lab)
    assert hits(lab, "Dark", tmp_path / "dark.py") == 0
    assert hits(lab.elsewhere(), "Dark", tmp_path / "dark.py") == 2 * 6 + 18


@pytest.mark.parametrize(
    "edit", ["images.flip(-1)", "images + torch.randn(1)", "images[[1, 0]]", "images.data", "torch.cat([images])"]
)
def test_a_copied_method_that_edits_pixels_is_told_to_drop_the_declaration(lab, tmp_path, edit):
    code = EDITING_PLUGIN.replace("assert images.shape[1:] == (3, 32, 32)", "import torch")
    code = code.replace("images.numpy()[:] -= 1", f"images = {edit}") + "    frozen_images = True\n"
    (tmp_path / "dark.py").write_text(code)
    with pytest.raises(UserError, match="frozen_images = True.*Delete that line"):
        hits(lab, "Dark", tmp_path / "dark.py")


def test_features_survive_the_copies_that_a_cuda_graph_makes(lab):
    trainer = lab.trainer("coop")
    first, second = map(trainer.clip.stand_in, torch.randn(2, 3, 24))
    kept = first.to(trainer.device, non_blocking=False).clone()
    kept.copy_(second)
    assert (kept.shape, kept.dtype, kept.device) == (second.shape, second.dtype, CPU)
    assert torch.equal(trainer.clip.image_features(kept), second.as_subclass(torch.Tensor))


def test_a_second_clip_is_not_given_the_first_ones_features(lab, tmp_path):
    first = lab.trainer("coop").clip
    lab.backbone = write_tiny_clip(tmp_path / "second", seed=1, depth=2)
    with pytest.raises(UserError, match="second CLIP.*frozen_images = True"):
        lab.trainer("coop").clip.image_features(first.stand_in(torch.randn(3, 24)).clone())


def test_a_key_covers_the_contents_and_the_crop(features, tmp_path, monkeypatch):
    items, decoded = write_images(tmp_path, 10), count_decodes(monkeypatch)

    def decodes(*arguments):
        decoded.clear()
        found, count = features(items, *arguments), len(decoded)
        with monkeypatch.context() as patch:
            patch.setenv("A3B2_CACHE_GB", "0")
            assert torch.equal(found, features(items, *arguments))
        return count

    assert [decodes(), decodes(), decodes(1)] == [10, 0, 10]
    for options in (("SEED", 2), ("INPUT.RRCROP_SCALE", [0.5, 1.0]), ("INPUT.TRANSFORMS", ["random_flip"])):
        assert decodes(0, options) == 10
    shutil.copy2(items[1].impath, items[0].impath)
    assert decodes() == 1


def test_a_run_with_more_features_than_fit_keeps_its_first_ones(features, tmp_path, monkeypatch):
    items, stored = write_images(tmp_path, 100), {}
    monkeypatch.setenv("A3B2_CACHE_GB", str(3 * 2 * 30 * 4 * 24 / 1e9))  # half the share of features holds 30
    monkeypatch.setattr("a3b2.clip.model.cache", NoCache)  # as on a GPU
    monkeypatch.setattr(cache, "store", stored.update)
    first_block = features(items)[:32]
    assert list(stored.values()) == [row.numpy().tobytes() for row in first_block]


class NoCache:
    fetch = store = staticmethod(lambda entries: {})


def test_other_weights_precision_or_preprocessing_never_hit(lab, tmp_path):
    hits(lab, PRECISION="fp32")
    assert hits(lab, PRECISION="bf16") == 0
    assert hits(lab, PRECISION="fp32", **{"INPUT.PIXEL_MEAN": [0.5, 0.5, 0.5]}) == 0
    lab.backbone = write_tiny_clip(tmp_path / "tiny", seed=1)
    assert hits(lab, PRECISION="fp32") == 0


@pytest.mark.parametrize("damage", ["flipped bits", "cut short", "not a database"])
def test_damage_changes_no_result(lab, damage):
    hits(lab)
    data = bytearray(cache.cache_file().read_bytes())
    data[4096::97] = bytes(len(data[4096::97]))
    cache.cache_file().write_bytes(
        {"flipped bits": data, "cut short": data[:5000], "not a database": b"x" * 999}[damage]
    )
    hits(lab.elsewhere())
    assert_equal_outputs(lab.output, lab.elsewhere().output)


def test_it_is_capped_and_can_be_cleared(lab, monkeypatch):
    monkeypatch.setenv("A3B2_CACHE_GB", "0.0003")
    keys = [str(number).encode() for number in range(300)]
    for key in keys:
        cache.store({key: bytes(2000)})
    assert cache.cache_file().stat().st_size < 120_000
    assert keys[-1] in cache.fetch(keys)
    assert "0.0 MB" in lab.cli("cache", "--clear")
    assert cache.fetch(keys) == {}


def test_a_locked_cache_is_waited_for_once(monkeypatch):
    monkeypatch.setattr(cache, "_PAUSE_SECONDS", 1e9)
    cache.store({b"key": b"value"})
    with contextlib.closing(sqlite3.connect(cache.cache_file())) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert cache.fetch([b"key"]) == {}
    assert cache.fetch([b"key"]) == {}
    monkeypatch.setattr(cache, "_paused_until", {})
    assert cache.fetch([b"key"]) == {b"key": b"value"}


def test_a_lower_cap_frees_the_disk(monkeypatch):
    cache.store({bytes([number]): bytes(100_000) for number in range(250)})
    monkeypatch.setenv("A3B2_CACHE_GB", "0.003")
    cache.store({b"key": b"value"})
    assert cache.cache_file().stat().st_size < 1e6 and cache.fetch([b"key"])
