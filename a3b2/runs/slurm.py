"""Submitting a plan to Slurm: one job for each training run and the evaluations that wait for it."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import a3b2
from a3b2.errors import UserError
from a3b2.runs.execute import Outcome
from a3b2.runs.planning import Plan
from a3b2.runs.run import Chain
from a3b2.runs.state import finished_record
from a3b2.runs.sweep import Progress, Summary, finish_chain
from a3b2.runs.workers import Worker

DEFAULTS = {"gpus_per_node": 1, "cpus_per_task": 8, "mem": "32G", "time": 24 * 60, "job_name": "a3b2"}
_MAX_REQUEUES = 20  # after a time limit; a pre-empted job is always requeued
_ARRAY_SIZE = 1000  # Slurm's default MaxArraySize is 1001


class ChainJob:
    def __call__(self, chain: Chain) -> list[Outcome]:
        outcomes: list[Outcome] = []
        finish_chain(chain, Worker(), lambda run, outcome: outcomes.append(outcome))
        return outcomes

    def checkpoint(self, chain: Chain) -> Any:
        """submitit calls this on pre-emption. The same job again resumes from the last finished epoch."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, chain)


def run_on_slurm(plan: Plan, output: Path, options: Mapping[str, Any]) -> Summary:
    """Waits for the jobs. They go on if this process is stopped."""
    try:
        import submitit
        from submitit.core.utils import FailedJobError, UncompletedJobError
    except ImportError:
        raise UserError("--slurm needs submitit: pip install submitit") from None
    if not plan.chains:
        raise UserError("\n".join(plan.refused))
    # A job must find this same copy of the package, which need not be installed.
    home = shlex.quote(str(Path(a3b2.__file__).parent.parent))
    setup = [options.get("setup", ""), f"export PYTHONPATH={home}${{PYTHONPATH:+:$PYTHONPATH}}"]
    parameters = {**DEFAULTS, **options, "setup": setup}
    try:
        executor = submitit.SlurmExecutor(output.absolute() / ".slurm", max_num_timeout=_MAX_REQUEUES)
        executor.update_parameters(**{key: value for key, value in parameters.items() if value})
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
                report(run, Outcome("skipped", f"{record.scores.accuracy:.2f}%"))
        chain_of: dict[Any, Chain] = {}
        for start in range(0, len(pending), _ARRAY_SIZE):
            chains = pending[start : start + _ARRAY_SIZE]
            try:
                chain_of.update(zip(executor.map_array(ChainJob(), chains), chains, strict=True))
            except FailedJobError as error:
                raise UserError(f"Slurm refused the jobs: {error}") from None
        print(f"Submitted {len(chain_of)} jobs. Their logs are in {executor.folder}.", file=sys.stderr)

        for job in submitit.helpers.as_completed(list(chain_of), poll_frequency=2):
            runs = chain_of[job].runs
            try:
                outcomes = job.result()
            except UncompletedJobError:
                outcomes = [Outcome("failed", f"Its job ended early: see {job.paths.stderr}")] * len(runs)
            for run, outcome in zip(runs, outcomes, strict=True):
                report(run, outcome)
        return report.summary
