"""Training steps and evaluation, method by method."""

import dataclasses
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
from tabulate import tabulate

from a3b2.errors import UserError
from a3b2.runs.workers import Worker
from benchmarks.measure import Timing, Work, measure
from benchmarks.subjects import Spec, peer_of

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
        batch = run.cfg.DATALOADER.TRAIN_X.BATCH_SIZE if ours.method.load().trains else 0
        # CoCoOp encodes every class for every image, so a few images show its rate.
        images = max(min(self.test_images, 200 // classes), 1) if ours.method.id == "cocoop" else self.test_images
        work, peer = Work("caltech101", classes, batch, images, self.repeats), peer_of(ours, self.peers)
        if self.alone:
            (fast,), (exact, own, cast) = _measured(ours, [(work, self.precision)]), [Timing()] * 3
        elif torch.cuda.is_available() or self.precision == "fp32":  # a peer's own precision is then as fast as ours
            (fast,), (own,) = _measured(ours, [(work, self.precision)]), _measured(peer, [(work, "own")])
            exact = cast = Timing()
        else:
            fast, exact = _measured(ours, [(work, self.precision), (work, "fp32")])
            own, cast = _measured(peer, [(work, "own"), (work, self.precision)])
        return {
            "method": ours.method.id,
            "peer": "" if self.alone else peer.kind,
            "batch": batch,
            "operators": fast.operators,
            "peer's": own.operators,
            "step (ms)": 1000 * fast.step,
            "peer (ms)": 1000 * own.step,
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


def show(title: str, rows: list[Row]) -> None:
    known = [{key: v for key, v in row.items() if v != "" and (isinstance(v, str) or math.isfinite(v))} for row in rows]
    columns = [key for key in {**rows[0], **rows[-1]} if any(key in row for row in known)]
    cells = [[row.get(key) for key in columns] for row in known]
    print(f"\n{title}\n\n{tabulate(cells, columns, 'pipe', floatfmt='.2f')}", flush=True)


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
