"""From a sweep to its plan: every run described, checked against its data and given a folder."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from a3b2.clip.tokenizer import tokenize_within
from a3b2.config import flatten, require
from a3b2.data import DatasetInfo, LoadedDataset, check_files, ensure_dataset, load_dataset
from a3b2.errors import UserError
from a3b2.records import RESULT_FILE
from a3b2.runs.configure import method_defaults
from a3b2.runs.folders import Placer
from a3b2.runs.methods import Method
from a3b2.runs.protocols import Sweep, default_source, requests_of
from a3b2.runs.run import Chain, Run, bind_data, describe
from a3b2.runs.workers import Worker

_SET_BY_OPTIONS = {
    "SEED": "--seeds",
    "PROTOCOL": "--protocol",
    "OUTPUT_DIR": "--output",
    "RESUME": "the same command again",
    "TRAINER.NAME": "--methods",
    "DATASET.NAME": "--datasets",
    "DATASET.ROOT": "--root",
    "DATASET.SOURCE": "--source",
    "DATASET.SUBSAMPLE_CLASSES": "--protocol",
    "TEST.NO_TEST": "train.py",
}


@dataclass
class Plan:
    chains: list[Chain] = field(default_factory=list)
    refused: Counter[str] = field(default_factory=Counter)  # by reason: how many runs cannot be made

    @property
    def runs(self) -> list[Run]:
        return [run for chain in self.chains for run in chain.runs]


def sweep_of(
    *,
    datasets: Sequence[str | Path] | None = None,
    settings: Mapping[str, Any] | None = None,
    split: str | None = None,
    eval_sample: int | None = None,
    template: str | None = None,
    backbone: str | Path | None = None,
    weights: str | Path | None = None,
    **fields: Any,
) -> Sweep:
    """A sweep, from the options that stand for config keys and from `Sweep`'s own fields."""
    named = {
        "TEST.SPLIT": split,
        "TEST.SAMPLE": eval_sample,
        "DATASET.TEMPLATE": template,
        "MODEL.BACKBONE.NAME": backbone,
        "MODEL.BACKBONE.WEIGHTS": weights,
    }
    overrides = {key: str(value) for key, value in named.items() if value is not None} | dict(settings or {})
    transfer = fields.get("protocol") in ("xdataset", "domaingen")
    require(datasets or transfer, "Name the data sets, as in --datasets caltech101,eurosat or --datasets all.")
    return Sweep(datasets=datasets or ["all"], overrides=overrides, **fields)


def make_plan(methods: Sequence[Method], sweep: Sweep, output: Path, beside: Sequence[Method] = ()) -> Plan:
    """A method passes over the overrides that are meant for another of `methods` or of `beside`."""
    overrides = {}
    for key, value in sweep.overrides.items():
        require(key.upper() not in _SET_BY_OPTIONS, f"Instead of {key}, use {_SET_BY_OPTIONS.get(key.upper())}.")
        if key.upper() == "DATASET.NUM_SHOTS":  # how CoOp's scripts say it
            require(str(value).removeprefix("-").isdecimal(), f"{key} must be a whole number, not {value!r}.")
            sweep = dataclasses.replace(sweep, shots=[int(value)])
        else:
            overrides[key] = value
    sweep = dataclasses.replace(sweep, overrides=overrides | {"TEST.NO_TEST": False})

    plan, placer = Plan(), Placer(output)
    nodes = frozenset(method.load().node_name() for method in (*methods, *beside) if not method.foreign)
    plugins = any(method.label for method in methods)
    for method in methods:
        # Beside plug-ins, a config file is theirs, and the built-in methods keep their recipes.
        own = dataclasses.replace(sweep, config_file=None) if plugins and not method.label else sweep
        part = Worker().call(_plan_method, method, own, nodes, fresh=method.foreign)
        plan.refused += part.refused
        for chain in part.chains:
            placer.place_chain(chain)
            training = chain.training
            if sweep.stage == "test" and training.trains and not (training.folder / RESULT_FILE).exists():
                reason = f"{training} is not trained yet: {training.folder} has no result. Train it first."
                plan.refused[reason] += len(chain.evaluations)
            else:
                plan.chains.append(chain)
    return plan


def _plan_method(method: Method, sweep: Sweep, other_nodes: frozenset[str]) -> Plan:
    """`other_nodes` are the option nodes of the sweep's other methods, whose overrides this one passes over."""
    own = tuple(key.lower().rpartition(".")[0] + "." for key in flatten(method_defaults(method).TRAINER, "TRAINER."))
    others = tuple({f"trainer.{node.lower()}." for node in other_nodes} - set(own))
    overrides = {key: value for key, value in sweep.overrides.items() if not key.lower().startswith(others)}

    plan, loaded = Plan(), _Loaded(sweep)
    for requests in requests_of(method, dataclasses.replace(sweep, overrides=overrides)):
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
