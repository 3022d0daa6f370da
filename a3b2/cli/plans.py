"""What `a3b2 run` and `a3b2 study` do with a plan."""

import os
from typing import TYPE_CHECKING, Any

import click

from a3b2.cli.options import words
from a3b2.errors import UserError

if TYPE_CHECKING:
    from a3b2.runs.planning import Plan
    from a3b2.runs.sweep import Summary


def carry_out(plan: "Plan", options: dict[str, Any]) -> "Summary | None":
    """None after a dry run."""
    from a3b2.config import pairs
    from a3b2.runs.sweep import run_plan

    if options["slurm_option"] and not options["slurm"]:
        raise UserError("--slurm-option needs --slurm.")
    if options["slurm"] and (options["devices"] or options["runs_per_device"] > 1):
        raise UserError("--devices and --runs-per-device are for this machine. With --slurm, use --slurm-option.")
    if options["dry_run"]:
        _print_plan(plan)
        return None
    if options["slurm"]:
        from a3b2.runs.slurm import run_on_slurm

        return run_on_slurm(plan, options["output"], pairs(options["slurm_option"]))
    return run_plan(plan, words(options["devices"]) if options["devices"] else (), options["runs_per_device"])


def _print_plan(plan: "Plan") -> None:
    from a3b2.runs.state import finished_record

    done = [bool(finished_record(run)) for run in plan.runs]
    for run, is_done in zip(plan.runs, done, strict=True):
        click.echo(f"{'done ' if is_done else 'to do'} {run} -> {os.path.relpath(run.folder)}")
    for reason, count in plan.refused.items():
        click.echo(f"{count} cannot start: {reason}")
    finished, pending, blocked = done.count(True), done.count(False), plan.refused.total()
    click.echo(f"{finished + pending + blocked} runs: {finished} done, {pending} to do, {blocked} cannot start.")


def conclude(summary: "Summary") -> None:
    click.echo(summary, err=True)
    if summary.failures:
        raise click.exceptions.Exit(1)
