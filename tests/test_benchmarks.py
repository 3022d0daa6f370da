"""That the benchmark runs and reports. No test depends on a time."""

import sys

import pytest

from benchmarks.subjects import Plain
from tests.lab import REPO, resolve


@pytest.mark.slow
def test_it_prints_ratios_against_the_plain_baseline(lab):
    options = ("--methods", "coop", "--classes", 10, "--parts", "methods", "--test-images", 4, "--repeats", 1)
    output = lab.process(sys.executable, "-m", "benchmarks", "--backbone", lab.backbone, *options, cwd=REPO)
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in output.splitlines() if line[:1] == "|"]
    measured = dict(zip(rows[0], rows[2], strict=True))
    assert (measured["method"], measured["peer"], measured["batch"]) == ("coop", "plain", "32")
    assert all(float(measured[column]) > 0 for column in ("operators", "peer's", "step x", "eval x", "GB", "% of rate"))


@pytest.mark.parametrize(("method", "towers"), [("taskres", 0), ("coop", 1), ("clip_lora", 2)])
def test_the_plain_baseline_goes_backward_only_through_the_towers_that_the_method_tunes(method, towers, lab):
    plain = Plain(resolve(method, protocol="fewshot", settings={"MODEL.BACKBONE.NAME": str(lab.backbone)}), classes=2)
    _, *positions = plain.optimizer.param_groups[0]["params"]
    assert len(positions) == towers


def test_the_gpu_check_runs_shortened_on_a_cpu(lab):
    output = lab.process("bash", REPO / "scripts/gpu_check.sh", "--methods", "clip_adapter", CUDA_VISIBLE_DEVICES="")
    assert "5 of 5 checks passed" in output
