"""The four protocols: which runs each one needs. This is their only definition."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from a3b2.config import require, require_choice
from a3b2.data import DatasetInfo, all_datasets, find_dataset
from a3b2.runs.configure import Request
from a3b2.runs.methods import Method

PROTOCOLS = ("base2new", "fewshot", "xdataset", "domaingen")
STAGES = ("all", "train", "test")
ALL_SHOTS = (1, 2, 4, 8, 16)
ALL_SEEDS = (1, 2, 3)


@dataclass(frozen=True, kw_only=True)
class Sweep:
    protocol: str = "base2new"
    datasets: Sequence[str | Path] = ("all",)  # in a transfer, the targets
    seeds: Sequence[int] = ALL_SEEDS
    shots: Sequence[int] = (16,)
    source: str | Path | None = None
    stage: str = "all"
    root: str | Path = "data"
    config_file: str | Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    download: bool = True


def default_source() -> DatasetInfo:
    return next(info for info in all_datasets() if info.default_source)


def requests_of(method: Method, sweep: Sweep) -> Iterator[list[Request]]:
    """Each training run, followed by its evaluations."""
    require_choice("protocol", sweep.protocol, PROTOCOLS)
    require_choice("stage", sweep.stage, STAGES)
    transfer = sweep.protocol in ("xdataset", "domaingen")
    require(transfer or sweep.source is None, "--source is for the xdataset and domaingen protocols.")
    source = find_dataset(sweep.source) if sweep.source else default_source()
    datasets = _datasets(sweep)
    for dataset in [source] if transfer else datasets:
        for shots in sweep.shots:
            for seed in sweep.seeds:
                training = Request(
                    method=method,
                    protocol="transfer" if transfer else "base2new" if sweep.protocol == "base2new" else "fewshot",
                    dataset=dataset,
                    trained_on=dataset.id,
                    classes="base" if sweep.protocol == "base2new" else "all",
                    shots=shots,
                    seed=seed,
                    root=sweep.root,
                    config_file=sweep.config_file,
                    overrides=sweep.overrides,
                )
                if sweep.stage == "train" or sweep.protocol == "fewshot":
                    yield [training]
                elif transfer:
                    yield [training, *(dataclasses.replace(training, dataset=t) for t in datasets if t != source)]
                else:
                    yield [training, dataclasses.replace(training, classes="new")]


def _datasets(sweep: Sweep) -> list[DatasetInfo]:
    paper = [info for info in all_datasets() if info.in_paper and info.test_only == (sweep.protocol == "domaingen")]
    if sweep.protocol == "xdataset":
        paper = [info for info in paper if not info.default_source]
    chosen = (paper if str(name).lower() == "all" else [find_dataset(name)] for name in sweep.datasets)
    datasets = list(dict.fromkeys(info for group in chosen for info in group))
    repeated = [name for name, count in Counter(info.id for info in datasets).items() if count > 1]
    require(not repeated, f"Two of the data sets would both be called {repeated and repeated[0]}. Rename one.")
    return datasets
