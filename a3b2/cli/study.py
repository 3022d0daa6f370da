"""`a3b2 study`."""

from typing import Any

import click

from a3b2.cli import options as shared
from a3b2.cli.plans import carry_out, conclude


@click.command(context_settings=shared.PASS_PAIRS)
@click.argument("name")
@shared.sweep_options
def study(name: str, **options: Any) -> None:
    """Run a study of A3B2 and write its table and figure: branch-bias, ablation, sensitivity or uncertainty."""
    from a3b2.config import require
    from a3b2.files import digest
    from a3b2.runs.naming import folder_name
    from a3b2.runs.planning import sweep_of
    from a3b2.studies.uncertainty import measure
    from a3b2.studies.uncertainty_report import write_uncertainty
    from a3b2.studies.variants import plan_study, read_study
    from a3b2.studies.variants_report import write_study

    declared = read_study(name)
    sweep = sweep_of(**shared.sweep_arguments({**options, "split": options["split"] or declared.split}))
    require(len(sweep.shots) == 1, "A study takes one number of shots.")
    plan, folders = plan_study(declared, sweep, options["output"])
    summary = carry_out(plan, options)
    if summary is None:
        return
    if not summary.failures:
        # Named after its runs, so that the same study on other data or settings overwrites nothing.
        tag = digest(sorted(f"{run} {run.identity.row.backbone}" for run in plan.runs))[:6]
        to = options["output"] / "studies" / folder_name(name, sweep.protocol, tag)
        if declared.analysis == "uncertainty":
            click.echo(write_uncertainty(*measure(plan.runs), to))
        else:
            click.echo(write_study(name, folders, to, sweep.protocol))
        click.echo(f"The table and the figure are in {to}", err=True)
    conclude(summary)
