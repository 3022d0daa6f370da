"""scripts/test.sh, on a test that reports where it ran."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts/test.sh"
PROBE = """
import os, pathlib

def test_probe(request):
    count = getattr(request.config, "workerinput", {}).get("workercount", 0)
    pathlib.Path(__file__).with_name("processes").write_text(str(count))
"""


@pytest.mark.parametrize(
    ("arguments", "processes"), [("-q -rs", 2), ("-n 1", 1), ("-n0", 0), ("-xs", 0), ("--pdb", 0)], ids=str
)
def test_the_tests_use_the_cores_unless_told_otherwise(tmp_path, arguments, processes):
    (tmp_path / "test_probe.py").write_text(PROBE)
    environment = {**os.environ, "PYTHON": sys.executable, "PYTEST_XDIST_AUTO_NUM_WORKERS": "2"}
    subprocess.run(["bash", SCRIPT, tmp_path, *arguments.split()], env=environment, check=True, capture_output=True)
    assert (tmp_path / "processes").read_text() == str(processes)
