import shutil

import pytest

from a3b2 import cache


@pytest.fixture
def copy_of(trees, tmp_path):
    """Copies some of the tiny data sets into a new root, and returns that."""

    def copy(*folders):
        for folder in folders:
            shutil.copytree(trees / folder, tmp_path / "root" / folder)
        return tmp_path / "root"

    return copy


@pytest.fixture
def settled_files(monkeypatch):
    """Lets files that were only just written be cached, as older ones are."""
    monkeypatch.setattr(cache, "CLOCK_TICK_SECONDS", 0)
