"""From a sweep to its plan: every run described, checked against its data and given a folder."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from a3b2.clip.tokenizer import check_lengths
from a3b2.config import require
from a3b2.data import LoadedDataset, check_files
from a3b2.errors import UserError
from a3b2.methods.method import Method
from a3b2.records import RESULT_FILE
from a3b2.runs.protocols import Sweep, requests_of
from a3b2.runs.run import Chain, Description, Run, read_dataset, resolve
from a3b2.runs.state import kept_from_format1, trained_elsewhere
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

    require(not sweep.name or len(methods) == 1, "--name names one row of a table, so give it with one method.")
    plan, chains = Plan(), dict[Path, Chain]()
    nodes = {method.node for method in (*methods, *beside)} - {""}
    plugins = any(method.label for method in methods)
    for method in methods:
        # Beside plug-ins, a config file is theirs, and the built-in methods keep their recipes.
        own = dataclasses.replace(sweep, config_file=None) if plugins and not method.label else sweep
        part = Worker().call(_plan_method, method, own, nodes, output, fresh=method.own_process)
        plan.refused += part.refused
        chains.update((chain.training.folder, chain) for chain in part.chains)  # two copies of a folder are one
    plan.chains = list(chains.values())
    return plan


def _plan_method(method: Method, sweep: Sweep, nodes: set[str], output: Path) -> Plan:
    """`nodes` are the option nodes of the sweep's methods. This one passes over the overrides for the others."""
    others = tuple({f"trainer.{node.lower()}." for node in nodes} - {f"trainer.{method.node.lower()}."})
    overrides = {key: value for key, value in sweep.overrides.items() if not key.lower().startswith(others)}
    method.load()  # a checkout registers its own data sets as it loads

    plan, load = Plan(), _Datasets(sweep.download)
    for first, *tests in requests_of(method, dataclasses.replace(sweep, overrides=overrides)):
        try:
            training = kept_from_format1(resolve(first, output, load), output)
            require(
                sweep.stage != "test" or not training.learns or _is_trained(training),
                f"{training} is not trained yet: {training.folder} has no result. Train it first.",
            )
        except UserError as error:
            plan.refused[str(error)] += len(tests) + (sweep.stage != "test" or not tests)
            continue
        plan.chains.append(chain := Chain(training, []))
        for test in tests:
            source = training.identity.column if test.dataset != first.dataset else None
            try:
                run = kept_from_format1(resolve(dataclasses.replace(test, source=source), output, load), output)
                chain.evaluations.append(dataclasses.replace(run, model=training.folder))
            except UserError as error:
                refusal = str(error)
                plan.refused[refusal] += 1
        if tests and not chain.evaluations and method.load().is_class_specific(training.cfg):
            plan.chains.pop()  # it would be trained for targets that it cannot serve
            plan.refused[refusal] += sweep.stage != "test"
    return plan


def _is_trained(run: Run) -> bool:
    return (run.folder / RESULT_FILE).exists() or bool(trained_elsewhere(run))


class _Datasets:
    """Fetches and reads each data set once for a whole plan, and remembers why one cannot be read."""

    def __init__(self, download: bool) -> None:
        self._download = download
        self._read: dict[tuple[str, str], LoadedDataset | UserError] = {}

    def __call__(self, run: Description) -> LoadedDataset:
        key = (run.request.dataset.spec, run.request.classes)
        if key not in self._read:
            try:
                self._read[key] = dataset = read_dataset(run, self._download)
                check_files(dataset.scored)
                check_lengths(dataset.classnames, run.backbone)
            except UserError as error:
                self._read[key] = error
        found = self._read[key]
        if isinstance(found, UserError):
            raise found
        return found
