import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["A3B2_NO_DOWNLOAD"] = "1"
os.environ.pop("OUTPUT", None)
_cache = tempfile.TemporaryDirectory()
os.environ["A3B2_CACHE"] = _cache.name

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def _folder(variable, contents):
    if not os.environ.get(variable):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"set {variable} to a folder with {contents}")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(autouse=True)
def seeded_torch():
    """Random inputs must not depend on which tests a process ran before."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def data_root():
    return _folder("DATA", "Caltech101 and EuroSAT in CoOp's layout")


@pytest.fixture(scope="session")
def splits_dir():
    return _folder("SPLITS", "the official split files")


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    from tests.tiny import write_tiny_clip

    return write_tiny_clip(tmp_path_factory.mktemp("weights") / "tiny")


@pytest.fixture(scope="session")
def trees(tmp_path_factory):
    from tests.trees import make_tiny_trees

    root = tmp_path_factory.mktemp("data")
    make_tiny_trees(root)
    return root


@pytest.fixture
def lab(tiny_clip, trees, tmp_path):
    from tests.lab import Lab

    return Lab(tiny_clip, trees, tmp_path / "output")


@pytest.fixture(scope="session")
def three_blocks(tmp_path_factory):
    from tests.tiny import write_tiny_clip

    return write_tiny_clip(tmp_path_factory.mktemp("weights") / "shallow", depth=3)


@pytest.fixture
def shallow_lab(lab, three_blocks, method):
    """For a test with a `method`, where depth only costs time. A user's method may need all blocks, and keeps them."""
    from tests.lab import SHIPPED, Lab
    from tests.tiny import SHALLOW

    return Lab(three_blocks, lab.root, lab.output, SHALLOW.get(method)) if method in SHIPPED else lab
