"""What training shows as it goes: Dassl's log lines, TensorBoard scalars and a progress bar."""

import datetime
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from a3b2.errors import UserError


class Monitor:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer: SummaryWriter | None = None
        self._unread: list[Mapping[str, Any]] = []
        self._epoch: defaultdict[str, list[float]] = defaultdict(list)

    @contextmanager
    def training(self, first_epoch: int, epochs: int, batches: int) -> Iterator[None]:
        self._epochs, self._batches = epochs, batches
        self._started, self._steps = time.perf_counter(), 0
        hidden = None if first_epoch < epochs else True
        with tqdm(
            desc="train", total=epochs * batches, initial=first_epoch * batches, leave=False, disable=hidden
        ) as bar:
            self._bar = bar
            yield

    def step(self, figures: Mapping[str, Any]) -> None:
        """Tensors are read only in `report`, because reading one makes a GPU wait."""
        self._unread.append(figures)
        self._steps += 1
        self._bar.update()

    def report(self, epoch: int, batch: int, rate: float) -> None:
        for figures in self._unread:
            for name, value in figures.items():
                self._epoch[name].append(float(value))
                if not math.isfinite(self._epoch[name][-1]):
                    raise UserError(
                        f"'{name}' is not finite in epoch {epoch + 1}. Lower OPTIM.LR, or try PRECISION fp32."
                    )
        self._unread.clear()
        step = epoch * self._batches + batch
        seconds = (time.perf_counter() - self._started) / self._steps
        left = datetime.timedelta(seconds=round(seconds * (self._epochs * self._batches - step)))
        values = " ".join(f"{name} {seen[-1]:.4f} ({fmean(seen):.4f})" for name, seen in self._epoch.items())
        with tqdm.external_write_mode():
            print(
                f"epoch [{epoch + 1}/{self._epochs}] batch [{batch}/{self._batches}] "
                f"time {seconds:.3f} {values} lr {rate:.4e} eta {left}"
            )
        for name, seen in self._epoch.items():
            self.scalar(f"train/{name}", fmean(seen), step)
        self.scalar("train/lr", rate, step)

    def end_epoch(self) -> dict[str, float]:
        means = {name: fmean(seen) for name, seen in self._epoch.items()}
        self._epoch.clear()
        return means

    def scalar(self, tag: str, value: float, step: int | None) -> None:
        self._writer = self._writer or SummaryWriter(self._folder / "tensorboard")
        self._writer.add_scalar(tag, value, step)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
