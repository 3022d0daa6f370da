"""The cache of frozen features saves time and changes no result."""

import pytest

from a3b2.clip import cache
from a3b2.records import read_record
from tests.lab import assert_equal_outputs
from tests.tiny import write_tiny_clip


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("A3B2_CACHE", str(tmp_path / "cache"))


def hits(lab, method="coop", **settings):
    return sum(
        read_record(folder).cost.cached_images for folder in lab.run(method, settings={"DEVICE": "cpu", **settings})
    )


def test_cached_and_uncached_runs_are_equal(lab, monkeypatch):
    assert hits(lab.elsewhere("filling"), "cocoop") == 0
    assert hits(lab) == 2 * 6 + 18  # another method's crops and test images
    monkeypatch.setenv("A3B2_CACHE_GB", "0")
    assert hits(lab.elsewhere()) == 0
    assert_equal_outputs(lab.output, lab.elsewhere().output)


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
    monkeypatch.setenv("A3B2_CACHE_GB", "0.0001")
    keys = [str(number).encode() for number in range(300)]
    for key in keys:
        cache.store({key: bytes(2000)})
    assert cache.cache_file().stat().st_size < 120_000
    assert keys[-1] in cache.fetch(keys)
    assert "0.0 MB" in lab.cli("cache", "--clear")
    assert cache.fetch(keys) == {}
