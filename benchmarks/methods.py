"""Training steps and evaluation, method by method, and a whole table projected from such rates."""

import dataclasses
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch

from a3b2.errors import UserError
from a3b2.runs.workers import Worker
from benchmarks.measure import Timing, Work, measure
from benchmarks.subjects import Spec, peer_of

# EuroSAT, base-to-novel
SEEDS, TABLE_CLASSES, TRAIN_IMAGES, TEST_IMAGES = 3, 5, 80, 8100

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Bench:
    peers: Sequence[Path]
    precision: str  # our default on this device
    rate: float  # of matrix products at that precision
    test_images: int
    repeats: int
    alone: bool

    def compare(self, ours: Spec, classes: int) -> Row:
        run = ours.run("caltech101")
        batch = run.cfg.DATALOADER.TRAIN_X.BATCH_SIZE if run.trains else 0
        # CoCoOp encodes every class for every image, so a few images show its rate.
        images = max(min(self.test_images, 200 // classes), 1) if ours.method.id == "cocoop" else self.test_images
        work, peer = Work("caltech101", classes, batch, images, self.repeats), peer_of(ours, self.peers)
        if self.alone:
            (fast,), (exact, own, cast) = _measured(ours, [(work, self.precision)]), [Timing()] * 3
        else:
            fast, exact = _measured(ours, [(work, self.precision), (work, "fp32")])
            exact = Timing() if torch.cuda.is_available() else exact  # a peer is in fp32 only on a CPU
            own, cast = _measured(peer, [(work, "own"), (work, self.precision)])
        return {
            "method": ours.method.id,
            "peer": "" if self.alone else peer.kind,
            "batch": batch,
            "step (s)": fast.step,
            "peer (s)": own.step,
            "step x": own.step / fast.step,
            "autocast x": cast.step / fast.step,
            "fp32 x": own.step / exact.step,
            "images/s": 1 / fast.image,
            "eval x": own.image / fast.image,
            "eval autocast x": cast.image / fast.image,
            "eval fp32 x": own.image / exact.image,
            "GB": fast.peak_memory / 1e9,
            "peer GB": own.peak_memory / 1e9,
            "% of rate": 100 * fast.step_flops / fast.step / self.rate,
        }

    def project_table(self, methods: Sequence[Spec]) -> list[Row]:
        """Hours for all runs, from rates at 5 classes. Ours pays once for each frozen feature; loading is left out."""
        rows, frozen_crops, frozen_image, shares_tests = [], dict[int, int](), 0.0, False
        for ours in methods:
            run = ours.run("eurosat")
            batch = min(run.cfg.DATALOADER.TRAIN_X.BATCH_SIZE, TRAIN_IMAGES) if run.trains else 0
            steps, epochs = TRAIN_IMAGES // batch if batch else 0, run.cfg.OPTIM.MAX_EPOCH
            work = Work("eurosat", TABLE_CLASSES, batch, self.test_images, self.repeats)
            missed, hit = _measured(ours, [(w, self.precision) for w in (work, dataclasses.replace(work, cached=True))])
            peer = peer_of(ours, self.peers)
            (own,) = _measured(peer, [(work, "own")])
            if hit.evaluation_hits:
                shares_tests, frozen_image = True, max(frozen_image, missed.image - hit.image)
            if hit.step_hits:
                frozen_crops |= {epoch: max(frozen_crops.get(epoch, 0), steps * batch) for epoch in range(epochs)}
            seconds = [
                SEEDS * (TEST_IMAGES * timing.image + epochs * steps * timing.step)
                if batch
                else TEST_IMAGES * timing.image
                for timing in (hit, own)
            ]
            rows.append(
                {
                    "method": ours.method.id,
                    "peer": peer.kind,
                    "ours (h)": seconds[0] / 3600,
                    "peer (h)": seconds[1] / 3600,
                }
            )
        misses = SEEDS * sum(frozen_crops.values()) + TEST_IMAGES * shares_tests
        rows.append({"method": "frozen features, once", "ours (h)": misses * frozen_image / 3600, "peer (h)": 0.0})
        total = {column: sum(row[column] for row in rows) for column in ("ours (h)", "peer (h)")}
        return [*rows, {"method": "all", **total, "x": total["peer (h)"] / total["ours (h)"]}]


def with_geometric_mean(rows: list[Row]) -> list[Row]:
    """One mean for each kind of peer, over the rows that have a figure."""
    summaries = []
    for kind in ("authors", "plain"):
        ratios = {
            key: [row[key] for row in rows if row["peer"] == kind and math.isfinite(row[key])]
            for key in rows[0]
            if key.endswith(" x")
        }
        if means := {key: geometric_mean(values) for key, values in ratios.items() if values}:
            summaries.append({"method": "geometric mean", "peer": kind, **means})
    return rows + summaries


def _measured(spec: Spec, jobs: list[tuple[Work, str]]) -> list[Timing]:
    try:
        timings = Worker().call(measure, spec, jobs, fresh=True)
    except UserError as error:
        print(f"{spec.method.id} was not measured: {error}", file=sys.stderr)
        return [Timing()] * len(jobs)
    for (work, precision), timing in zip(jobs, timings, strict=True):
        figures = f"{timing.step:.3f} s a step, {timing.image:.4f} s a test image"
        print(f"{spec.method.id} ({spec.kind}, {precision}), {work.classes} classes: {figures}", file=sys.stderr)
    return timings
