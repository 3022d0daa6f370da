"""The four protocols: which runs each one needs. This is their only definition."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from a3b2.clip.tokenizer import tokenize_within
from a3b2.config import flatten, require, require_choice
from a3b2.data import DatasetInfo, LoadedDataset, all_datasets, check_files, ensure_dataset, find_dataset, load_dataset
from a3b2.errors import UserError
from a3b2.runs.configure import Request, method_defaults
from a3b2.runs.methods import Method
from a3b2.runs.run import Run, bind_data, describe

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


@dataclass
class Chain:
    """A training run, and the evaluations that wait for its checkpoint."""

    training: Run
    evaluations: list[Run]

    @property
    def runs(self) -> list[Run]:
        return [self.training, *self.evaluations]


@dataclass
class Plan:
    chains: list[Chain] = field(default_factory=list)
    refused: Counter[str] = field(default_factory=Counter)  # by reason: how many runs cannot be made

    @property
    def runs(self) -> list[Run]:
        return [run for chain in self.chains for run in chain.runs]


def default_source() -> DatasetInfo:
    return next(info for info in all_datasets() if info.default_source)


def plan_method(method: Method, sweep: Sweep, other_nodes: frozenset[str] = frozenset()) -> Plan:
    """`other_nodes` are the option nodes of the sweep's other methods, whose overrides this one passes over."""
    require_choice("protocol", sweep.protocol, PROTOCOLS)
    require_choice("stage", sweep.stage, STAGES)
    own = tuple(key.lower().rpartition(".")[0] + "." for key in flatten(method_defaults(method).TRAINER, "TRAINER."))
    others = tuple({f"trainer.{node.lower()}." for node in other_nodes} - set(own))
    overrides = {key: value for key, value in sweep.overrides.items() if not key.lower().startswith(others)}

    plan, loaded = Plan(), _Loaded(sweep)
    for requests in _chains(method, dataclasses.replace(sweep, overrides=overrides)):
        runs: list[Run] = []
        for request in requests:
            try:
                run = describe(request, evaluation=bool(runs))
                bind_data(run, loaded.get(run, request.dataset))
            except UserError as error:
                plan.refused[str(error)] += 1 if runs else len(requests)
                if not runs:
                    break
            else:
                if request.protocol == "transfer" and request.trained_on != default_source().id:
                    run.tags.append(f"source={request.trained_on}")
                runs.append(run)
        if runs:
            plan.chains.append(Chain(runs[0], runs[1:]))
    return plan


def _chains(method: Method, sweep: Sweep) -> Iterator[list[Request]]:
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
                    yield [
                        training,
                        *(dataclasses.replace(training, dataset=t) for t in datasets if t != source),
                    ]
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


class _Loaded:
    """Fetches and reads each data set once for a whole plan, and remembers why one cannot be read."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._datasets: dict[tuple[str, str], LoadedDataset | UserError] = {}

    def get(self, run: Run, info: DatasetInfo) -> LoadedDataset:
        key = (info.spec, run.placement.classes)
        if key not in self._datasets:
            try:
                if self._sweep.download:
                    ensure_dataset(info, run.cfg.DATASET.ROOT)
                self._datasets[key] = dataset = load_dataset(run.cfg)
                check_files(dataset.scored)
                tokenize_within(dataset.classnames, run.backbone.context_length)
            except UserError as error:
                self._datasets[key] = error
        found = self._datasets[key]
        if isinstance(found, UserError):
            raise found
        return found
