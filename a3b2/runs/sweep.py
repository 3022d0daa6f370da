"""Finishing the runs of a plan, here or on local devices."""

import contextlib
import queue
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from a3b2.config import require
from a3b2.engine import hardware
from a3b2.engine.checkpoint import MODEL_FILE
from a3b2.errors import UserError
from a3b2.records import Start
from a3b2.runs.execute import Outcome, attempt
from a3b2.runs.planning import Plan
from a3b2.runs.run import Chain, Run
from a3b2.runs.state import finished_record
from a3b2.runs.workers import Worker, device_environment

STARTED = "started "  # opens the line that names a run's device and precision


@dataclass
class Summary:
    folders: list[Path] = field(default_factory=list)  # of every planned run
    counts: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        totals = ", ".join(f"{self.counts[status]} {status}" for status in ("done", "skipped", "failed"))
        return "\n".join([f"Runs: {totals}.", *self.failures])


def finish_chain(chain: Chain, worker: Worker, report: Callable[[Run, Outcome], None]) -> None:
    def finish(run: Run, need_checkpoint: bool = False) -> Outcome:
        try:
            fresh = run.method.own_process and (need_checkpoint or not finished_record(run))
            return worker.call(attempt, run, need_checkpoint, _announce, fresh=fresh)
        except (UserError, OSError) as error:
            return Outcome("failed", str(error))

    def is_pending(run: Run) -> bool:
        with contextlib.suppress(UserError):
            return not finished_record(run)
        return True

    trained = finish(chain.training, chain.training.learns and any(map(is_pending, chain.evaluations)))
    report(chain.training, trained)
    for run in chain.evaluations:
        report(run, Outcome("failed", "Its training run failed.") if trained.status == "failed" else finish(run))


def _announce(run: Run, start: Start) -> None:
    """Called in the process that does the work, since only that knows its device."""
    is_trained = run.learns and (run.folder / MODEL_FILE).exists()
    device = hardware.describe(hardware.pick_device(run.cfg))
    say(f"{STARTED}{run}: {device}, {start.precision}{', already trained' if is_trained else ''}")


def say(line: str) -> None:
    """Prints above the progress bar, which may be another process's."""
    erase_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
    tqdm.write(erase_bar + line, file=sys.stderr)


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
        say(f"{outcome.status:7} {run}: {outcome.detail.strip().splitlines()[-1]}")
        self._bar.update()

    def __exit__(self, *exception: object) -> None:
        self._bar.close()


def run_plan(plan: Plan, devices: Sequence[str] = (), runs_per_device: int = 1) -> Summary:
    """Goes on past a failed run. Without `devices`, the runs take turns in this process."""
    require(plan.chains, "\n".join(plan.refused) or "There is nothing to run.")
    slots = _worker_devices(plan, devices, runs_per_device)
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
            idle.put(stack.enter_context(contextlib.closing(Worker(device_environment(device, slots)))))

        def finish_on_idle_worker(chain: Chain) -> None:
            worker = idle.get()
            try:
                finish_chain(chain, worker, report)
            finally:
                idle.put(worker)

        list(threads.map(finish_on_idle_worker, plan.chains))
        return report.summary


def _worker_devices(plan: Plan, devices: Sequence[str], runs_per_device: int) -> list[str]:
    """For each worker, `cpu` or a GPU's number. A device that cannot be used stops the sweep here."""
    cfg = plan.runs[0].cfg
    if not devices:
        device = hardware.pick_device(cfg)
        if runs_per_device == 1:
            return []
        if device.type != "cuda":
            return ["cpu"] * runs_per_device
        devices = [str(device.index or 0)]
    for name in devices:
        require(name == "cpu" or name.isdecimal(), f"There is no device '{name}'. Give cpu or a GPU's number.")
    on_cpu = set(devices) == {"cpu"} or cfg.DEVICE == "cpu" or (cfg.DEVICE == "auto" and not cfg.USE_CUDA)
    if on_cpu:
        devices = ["cpu"] * len(devices)
    for name in devices:
        if name != "cpu":
            hardware.find_device(f"cuda:{name}")
    for run in plan.runs:
        if on_cpu:  # a worker's environment can hide CUDA, but not MPS
            run.cfg.DEVICE = "cpu"
        elif run.cfg.DEVICE.startswith("cuda"):  # a worker's one GPU has the number 0
            run.cfg.DEVICE = "cuda"
    return list(devices) * runs_per_device
