"""Planning many runs, and finishing them here or on local devices."""

import contextlib
import dataclasses
import queue
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from a3b2.config import require
from a3b2.engine.hardware import pick_device
from a3b2.errors import UserError
from a3b2.records import RESULT_FILE
from a3b2.runs.execute import Outcome, attempt
from a3b2.runs.folders import Placer
from a3b2.runs.methods import Method
from a3b2.runs.protocols import Chain, Plan, Sweep, plan_method
from a3b2.runs.run import Run
from a3b2.runs.state import finished_record
from a3b2.runs.workers import Worker, device_environment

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
class Summary:
    folders: list[Path] = field(default_factory=list)  # of every planned run
    counts: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        totals = ", ".join(f"{self.counts[status]} {status}" for status in ("done", "skipped", "failed"))
        return "\n".join([f"Runs: {totals}.", *self.failures])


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
        part = Worker().call(plan_method, method, own, nodes, fresh=method.foreign)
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


def finish_chain(chain: Chain, worker: Worker, report: Callable[[Run, Outcome], None]) -> None:
    def finish(run: Run, need_checkpoint: bool = False) -> Outcome:
        try:
            fresh = run.method.foreign and (need_checkpoint or not finished_record(run))
            return worker.call(attempt, run, need_checkpoint, fresh=fresh)
        except UserError as error:
            return Outcome("failed", str(error))

    def is_pending(run: Run) -> bool:
        with contextlib.suppress(UserError):
            return not finished_record(run)
        return True

    trained = finish(chain.training, chain.training.trains and any(map(is_pending, chain.evaluations)))
    report(chain.training, trained)
    for run in chain.evaluations:
        report(run, Outcome("failed", "Its training run failed.") if trained.status == "failed" else finish(run))


class Progress(contextlib.AbstractContextManager):
    """Says how each run ended as it ends, and keeps the summary."""

    def __init__(self, plan: Plan) -> None:
        self.summary = Summary([run.folder for run in plan.runs])
        for reason, count in plan.refused.items():
            self.summary.counts["failed"] += count
            self.summary.failures.append(f"{count} not started: {reason}")
            print(self.summary.failures[-1], file=sys.stderr)
        self._bar = tqdm(desc="runs", total=len(plan.runs), leave=False, disable=None)

    def __call__(self, run: Run, outcome: Outcome) -> None:
        self.summary.counts[outcome.status] += 1
        if outcome.status == "failed":
            self.summary.failures.append(f"{run}: {outcome.detail}")
        self._bar.write(f"{outcome.status:7} {run}: {outcome.detail.strip().splitlines()[-1]}", file=sys.stderr)
        self._bar.update()

    def __exit__(self, *exception: object) -> None:
        self._bar.close()


def run_plan(plan: Plan, devices: Sequence[str] = (), runs_per_device: int = 1) -> Summary:
    """Goes on past a failed run. Without `devices`, the runs take turns in this process."""
    require(plan.chains, "\n".join(plan.refused) or "There is nothing to run.")
    gpus = [str(index) for index in range(torch.cuda.device_count())] if devices or runs_per_device > 1 else []
    for device in devices:
        require(
            device in ("cpu", *gpus),
            f"There is no device '{device}'. Choose from: {', '.join(['cpu', *gpus])}.",
        )
    slots = list(devices or (gpus[:1] or ["cpu"]) * (runs_per_device > 1)) * runs_per_device
    if set(devices) == {"cpu"}:  # a worker's environment can hide CUDA, but not MPS
        for run in plan.runs:
            run.cfg.DEVICE = "cpu"
    if not slots:
        pick_device(plan.runs[0].cfg)
    with Progress(plan) as report, contextlib.ExitStack() as stack:
        if not slots:
            worker = stack.enter_context(contextlib.closing(Worker()))
            for chain in plan.chains:
                finish_chain(chain, worker, report)
            return report.summary

        threads = ThreadPoolExecutor(len(slots))
        stack.callback(threads.shutdown, cancel_futures=True)
        idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for device in slots:
            idle.put(stack.enter_context(contextlib.closing(Worker(device_environment(device, len(slots) > 1)))))

        def finish_on_idle_worker(chain: Chain) -> None:
            worker = idle.get()
            try:
                finish_chain(chain, worker, report)
            finally:
                idle.put(worker)

        list(threads.map(finish_on_idle_worker, plan.chains))
        return report.summary
