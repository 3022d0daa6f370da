"""The four protocols: which runs each one needs. This is their only definition."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from a3b2.config import require, require_choice
from a3b2.data import DatasetInfo, all_datasets, find_dataset
from a3b2.methods.method import Method
from a3b2.papers import DEFAULT_SOURCE, PROTOCOLS
from a3b2.runs.configure import Request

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
    name: str | None = None
    download: bool = True


def requests_of(method: Method, sweep: Sweep) -> Iterator[list[Request]]:
    """Each training run, followed by its evaluations."""
    require_choice("protocol", sweep.protocol, list(PROTOCOLS))
    require_choice("stage", sweep.stage, STAGES)
    transfer = sweep.protocol in ("xdataset", "domaingen")
    require(transfer or sweep.source is None, "--source is for the xdataset and domaingen protocols.")
    source = find_dataset(sweep.source or DEFAULT_SOURCE)
    datasets = _datasets(sweep)
    for dataset in [source] if transfer else datasets:
        for shots in sweep.shots:
            for seed in sweep.seeds:
                training = Request(
                    method=method,
                    protocol="transfer" if transfer else "base2new" if sweep.protocol == "base2new" else "fewshot",
                    dataset=dataset,
                    classes="base" if sweep.protocol == "base2new" else "all",
                    shots=shots,
                    seed=seed,
                    root=sweep.root,
                    config_file=sweep.config_file,
                    overrides=sweep.overrides,
                    name=sweep.name,
                )
                if sweep.stage == "train" or sweep.protocol == "fewshot":
                    yield [training]
                elif transfer:
                    yield [training, *(replace(training, dataset=t, evaluation=True) for t in datasets if t != source)]
                else:
                    yield [training, replace(training, classes="new", evaluation=True)]


def _datasets(sweep: Sweep) -> list[DatasetInfo]:
    paper = [info for info in all_datasets() if info.in_paper and info.test_only == (sweep.protocol == "domaingen")]
    if sweep.protocol == "xdataset":
        paper = [info for info in paper if not info.default_source]
    chosen = (paper if str(name).lower() == "all" else [find_dataset(name)] for name in sweep.datasets)
    return list(dict.fromkeys(info for group in chosen for info in group))
