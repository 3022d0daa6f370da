"""Submitting a plan to Slurm: one job for each training run and the evaluations that wait for it."""

import contextlib
import json
import math
import os
import re
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import a3b2
from a3b2.errors import UserError
from a3b2.files import write_atomically
from a3b2.locks import locked
from a3b2.runs.execute import Outcome
from a3b2.runs.planning import Plan
from a3b2.runs.run import Chain, Run
from a3b2.runs.state import finished_record, give_name
from a3b2.runs.sweep import STARTED, Progress, Summary, finish_chain, say
from a3b2.runs.workers import Worker

DEFAULTS = {"gpus_per_node": "1", "cpus_per_task": "8", "mem": "32G", "time": "24:00:00", "job_name": "a3b2"}
_MAX_REQUEUES = 20  # after a time limit; a pre-empted job is always requeued
_ARRAY_SIZE = 1000  # Slurm's default MaxArraySize is 1001
_POLL_SECONDS = 2
_QUEUE_POLL_SECONDS = 30  # the controller is shared by the whole cluster
_TIME_FORMS = ("M", "M:S", "H:M:S", "D-H", "D-H:M", "D-H:M:S")
_SECONDS = {"D": 86400, "H": 3600, "M": 60, "S": 1}

Job = Any  # submitit's


class ChainJob:
    def __call__(self, chain: Chain) -> dict[str, Outcome]:
        from submitit import JobEnvironment

        # Slurm signals every process of a job. A forked one would inherit submitit's handler, and requeue it again.
        warning = signal.Signals[f"SIG{JobEnvironment.USR_SIG}"]
        os.register_at_fork(after_in_child=lambda: signal.signal(warning, signal.SIG_IGN))
        # SIGTERM may come first. This process must live to be requeued, and a child that dies of it is no failed run.
        terminated = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: terminated.set())
        outcomes: dict[str, Outcome] = {}
        while True:
            terminated.clear()
            finish_chain(chain, Worker(), lambda run, outcome: outcomes.update({_key(run): outcome}))
            if not terminated.is_set() or all(outcome.status != "failed" for outcome in outcomes.values()):
                return outcomes

    def checkpoint(self, chain: Chain) -> Any:
        """submitit calls this on pre-emption. The same job again resumes from the last saved epoch."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, chain)


def run_on_slurm(plan: Plan, output: Path, options: Mapping[str, str]) -> Summary:
    """Waits for the jobs. They go on if this process is stopped."""
    try:
        import submitit
    except ImportError:
        raise UserError("--slurm needs submitit: pip install submitit") from None
    if not plan.chains:
        raise UserError("\n".join(plan.refused))
    parameters = executor_parameters(options)
    try:
        executor = submitit.SlurmExecutor(output.absolute() / ".slurm", max_num_timeout=_MAX_REQUEUES)
        executor.update_parameters(**parameters)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"Cannot submit to Slurm: {error}") from None

    with Progress(plan) as report:
        pending = []
        for chain in plan.chains:
            records = [record for run in chain.runs if (record := finished_record(run))]
            if len(records) < len(chain.runs):
                pending.append(chain)
                continue
            for run, record in zip(chain.runs, records, strict=True):
                give_name(run)
                report(run, Outcome("skipped", f"{record.scores.accuracy:.2f}%"))
        with locked(executor.folder / "jobs.lease", f"submitting jobs for {output}"):
            chain_of = _submit_once(executor, pending)

        for job in _as_they_end(list(chain_of), executor.folder):
            outcomes = _outcomes_of(job)
            for run in chain_of[job].runs:
                report(run, outcomes.get(_key(run)) or _after_early_end(run, job))
        return report.summary


def executor_parameters(options: Mapping[str, str]) -> dict[str, Any]:
    given = {**DEFAULTS, **options}
    parameters: dict[str, Any] = {key: int(value) if value.isdecimal() else value for key, value in given.items()}
    # A job must find this same copy of the package, which need not be installed.
    home = shlex.quote(str(Path(a3b2.__file__).parent.parent))
    parameters["setup"] = [given.get("setup", ""), f"export PYTHONPATH={home}${{PYTHONPATH:+:$PYTHONPATH}}"]
    # submitit tells a time limit from a pre-emption by computing with `time`, so that must be a number of minutes.
    parameters["time"] = minutes(given["time"])
    if not parameters["time"]:
        parameters |= {"time": 10**9, "additional_parameters": {"time": "UNLIMITED"}}
    return {key: value for key, value in parameters.items() if value}


def minutes(limit: str) -> int:
    """A time limit as sbatch reads it. 0 stands for none."""
    if limit.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return 0
    for form in _TIME_FORMS:
        if match := re.fullmatch(re.sub(r"[A-Z]", r"(?P<\g<0>>[0-9]+)", form), limit):
            return math.ceil(sum(_SECONDS[unit] * int(count) for unit, count in match.groupdict().items()) / 60)
    raise UserError(f"'{limit}' is not a time limit. Give minutes (600), H:M:S (10:00:00) or D-H:M:S (2-00:00:00).")


def _key(run: Run) -> str:
    return str(run.folder.resolve())


def _submit_once(executor: Any, chains: Sequence[Chain]) -> dict[Job, Chain]:
    """A job for each chain: the one that an earlier command left in the queue, or else a new one."""
    from submitit import SlurmJob
    from submitit.core.utils import FailedJobError

    ledger = executor.folder / "jobs.json"
    runs_of: dict[str, list[str]] = json.loads(ledger.read_bytes()) if ledger.exists() else {}
    queued = _job_ids("--states=PENDING,CONFIGURING,RUNNING,SUSPENDED")  # one that is completing may be cancelled
    runs_of = {job_id: keys for job_id, keys in runs_of.items() if job_id in queued}
    jobs_with: dict[str, list[str]] = {}
    for job_id, (training, *_) in runs_of.items():
        jobs_with.setdefault(training, []).append(job_id)

    chain_of: dict[Job, Chain] = {}
    new = []
    for chain in chains:
        keys = set(map(_key, chain.runs))
        covering = [job_id for job_id in jobs_with.get(_key(chain.training), ()) if keys <= set(runs_of[job_id])]
        if covering:
            chain_of[SlurmJob(executor.folder, covering[0])] = chain
        else:
            new.append(chain)
    if chain_of:
        say(f"{len(chain_of)} jobs are in the queue already. They keep the Slurm options they were submitted with.")
    for start in range(0, len(new), _ARRAY_SIZE):
        array = new[start : start + _ARRAY_SIZE]
        try:
            jobs = executor.map_array(ChainJob(), array)
        except FailedJobError as error:
            raise UserError(f"Slurm refused the jobs: {error}") from None
        for job, chain in zip(jobs, array, strict=True):
            chain_of[job], runs_of[job.job_id] = chain, list(map(_key, chain.runs))
        write_atomically(ledger, json.dumps(runs_of).encode())
    say(f"Submitted {len(new)} jobs. Their logs are in {executor.folder}.")
    return chain_of


def _job_ids(*filters: str) -> set[str]:
    """Of the user's jobs that have not ended."""
    command = ["squeue", "--all", "--array", "--noheader", "--format=%i", f"--user={os.getuid()}", *filters]
    # A user's defaults for squeue would hide jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"Cannot ask Slurm which jobs are in the queue: {done.stderr.strip()}")
    return set(done.stdout.split())


def _as_they_end(jobs: Sequence[Job], folder: Path) -> Iterator[Job]:
    """Meanwhile passes on, from the jobs' logs, on which device each run has started.

    submitit's own waiting asks sacct, and so never notices a killed job on a cluster without accounting.
    """
    read_to = dict.fromkeys(jobs, 0)
    absent: set[Job] = set()
    asked = time.monotonic()
    while read_to:
        time.sleep(_POLL_SECONDS)
        gone: set[Job] = set()
        if time.monotonic() - asked >= _QUEUE_POLL_SECONDS:
            asked = time.monotonic()
            with contextlib.suppress(UserError):  # a busy controller ends no job
                queued = _job_ids()
                # Only on the second absence, since a network file system may show the job's result late.
                gone = {job for job in absent if job.job_id not in queued}
                absent = {job for job in read_to if job.job_id not in queued}
        files = set(folder.iterdir())
        for job in list(read_to):
            if job.paths.stderr in files:
                read_to[job] = _relay_starts(job.paths.stderr, read_to[job])
            if job.paths.result_pickle in files or job in gone:
                del read_to[job]
                yield job


def _outcomes_of(job: Job) -> dict[str, Outcome]:
    from submitit.core.utils import UncompletedJobError

    with contextlib.suppress(UncompletedJobError):
        if job.paths.result_pickle.exists():
            return job.result()
    return {}


def _after_early_end(run: Run, job: Job) -> Outcome:
    with contextlib.suppress(UserError):
        if record := finished_record(run):
            return Outcome("done", f"{record.scores.accuracy:.2f}%")
    return Outcome("failed", f"Its job {job.job_id} ended early. If it had started, see {job.paths.stderr}")


def _relay_starts(log: Path, offset: int) -> int:
    """Returns the offset after the last whole line."""
    with log.open("rb") as file:
        file.seek(offset)
        lines, newline, _ = file.read().rpartition(b"\n")
    for line in lines.decode(errors="replace").splitlines():
        if line.startswith(STARTED):
            say(line)
    return offset + len(lines) + len(newline)
