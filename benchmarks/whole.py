"""Whole runs and a whole table, from the start of a process to its result, each side with its own image loader."""

import dataclasses
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from a3b2.clip.weights import read_weights
from a3b2.errors import UserError
from benchmarks.authors import is_dassl
from benchmarks.methods import Row
from benchmarks.subjects import Spec, peer_of

REPOSITORY = Path(__file__).parent.parent
DATASET = "caltech101"  # whose recipes and folder names the generated images take


@dataclasses.dataclass(frozen=True)
class Race:
    peers: Sequence[Path]
    root: Path  # holds the data set
    shots: int

    def runs(self, methods: Sequence[Spec]) -> list[Row]:
        """For each method, one process a side: it trains on the base classes and scores them."""
        return [{"method": ours.method.id, **self._race([ours], [1], ["base"])} for ours in self._with_peers(methods)]

    def table(self, methods: Sequence[Spec], seeds: Sequence[int]) -> list[Row]:
        """Base and novel classes: one command of ours, and two of the authors' for each method and seed."""
        methods = self._with_peers(methods)
        names = ", ".join(ours.method.id for ours in methods)
        return [{"methods": names, "seeds": len(seeds), **self._race(methods, seeds, ["base", "new"])}]

    def _with_peers(self, methods: Sequence[Spec]) -> list[Spec]:
        chosen = [ours for ours in methods if self._peer(ours).checkout and ours.run(DATASET).learns]
        if not (chosen and self._dassl):
            raise UserError("Whole runs need a --peer for Dassl's checkout, and one for a method's.")
        return chosen

    @property
    def _dassl(self) -> Path | None:
        return next((peer for peer in self.peers if is_dassl(peer)), None)

    def _peer(self, ours: Spec) -> Spec:
        return peer_of(ours, self.peers)

    def _race(self, methods: Sequence[Spec], seeds: Sequence[int], halves: Sequence[str]) -> Row:
        with tempfile.TemporaryDirectory() as scratch:
            weights = Path(scratch, "weights.pt")  # in fp16, as OpenAI's file is
            torch.save({k: t.half() for k, t in read_weights(methods[0].run(DATASET).backbone).items()}, weights)
            ours = self._ours(methods, seeds, halves, Path(scratch, "ours"))
            theirs = sum(
                self._theirs(spec, seed, half, weights, Path(scratch, "theirs"))
                for spec in methods
                for seed in seeds
                for half in halves
            )
            scored = [_scored_images(Path(scratch, side)) for side in ("ours", "theirs")]
        assert scored[0] == scored[1] > 0, f"The two sides scored {scored} images."
        return {"test images": scored[0], "ours (s)": ours, "authors (s)": theirs, "x": theirs / ours}

    def _ours(self, methods: Sequence[Spec], seeds: Sequence[int], halves: Sequence[str], folder: Path) -> float:
        options = {
            "--methods": ",".join(spec.method.id for spec in methods),
            "--datasets": DATASET,
            "--shots": self.shots,
            "--seeds": ",".join(map(str, seeds)),
            "--root": self.root,
            "--output": folder,
            **({} if "new" in halves else {"--stage": "train"}),
            **methods[0].settings,
        }
        # Every cache starts empty.
        return _timed(["-m", "a3b2", "run"], options, REPOSITORY, A3B2_CACHE=str(folder.with_name("cache")))

    def _theirs(self, ours: Spec, seed: int, half: str, weights: Path, folder: Path) -> float:
        peer, cfg = self._peer(ours), ours.run(DATASET).cfg
        folder = folder / ours.method.id / f"seed{seed}"
        options = {
            "--root": self.root,
            "--seed": seed,
            "--trainer": peer.method.trainer,
            "--dataset-config-file": f"configs/datasets/{DATASET}.yaml",
            "--config-file": peer.config_file,
            "--output-dir": folder / half,
            **({"--model-dir": folder / "base", "--load-epoch": cfg.OPTIM.MAX_EPOCH} if half == "new" else {}),
            **{key: value for key, value in peer.settings.items() if not key.startswith("MODEL.")},
            "DATASET.NUM_SHOTS": self.shots,
            "DATASET.SUBSAMPLE_CLASSES": half,
            # Their own values, except where MMA stands in for A3B2.
            "OPTIM.MAX_EPOCH": cfg.OPTIM.MAX_EPOCH,
            "DATALOADER.TRAIN_X.BATCH_SIZE": cfg.DATALOADER.TRAIN_X.BATCH_SIZE,
        }
        command = [
            Path(__file__).with_name("authors_train.py"),
            self._dassl,
            weights,
            *(["--eval-only"] if half == "new" else []),
        ]
        return _timed(command, options, peer.checkout)


def _timed(command: Sequence[object], options: dict[str, object], folder: Path | None, **environment: str) -> float:
    words = [sys.executable, *map(str, command), *(str(word) for pair in options.items() for word in pair)]
    started = time.perf_counter()
    done = subprocess.run(words, cwd=folder, env={**os.environ, **environment}, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode:
        raise UserError(f"{' '.join(words)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    print(f"{seconds:.1f} s: {options.get('--methods') or options['--output-dir']}", file=sys.stderr)
    return seconds


def _scored_images(output: Path) -> int:
    totals = [re.findall(r"\* total: ([\d,]+)", log.read_text())[-1] for log in output.rglob("log.txt")]
    return sum(int(total.replace(",", "")) for total in totals)
