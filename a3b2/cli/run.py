"""`a3b2 run` and `a3b2 list`."""

from typing import Any

import click

from a3b2.cli import options as shared
from a3b2.cli.plans import carry_out, conclude


@click.command(context_settings=shared.PASS_PAIRS)
@click.option("--methods", default="a3b2", show_default=True, help="Ids or trainer names, paper, or all.")
@click.option("--config-file", metavar="YAML", help="A recipe in place of the shipped one.")
@click.option("--stage", default="all", help="train or test: only that half of a protocol.")
@shared.name_option
@shared.plugin_option
@shared.sweep_options
def run(methods: str, config_file: str | None, stage: str, plugins: tuple[str, ...], **options: Any) -> None:
    """Train and evaluate methods under a protocol. Finished runs are skipped and interrupted ones resumed."""
    from a3b2.output_parser import render_runs
    from a3b2.runs.methods import find_methods
    from a3b2.runs.planning import make_plan, sweep_of

    sweep = sweep_of(config_file=config_file, stage=stage, name=options["name"], **shared.sweep_arguments(options))
    chosen = find_methods(plugins).select(shared.words(methods), sweep.protocol, sweep.overrides)
    plan = make_plan(chosen, sweep, options["output"])
    if summary := carry_out(plan, options):
        if stage != "train" and (summary.counts["done"] or summary.counts["skipped"]):
            click.echo(render_runs(summary.folders))
        conclude(summary)


@click.command("list")
@shared.plugin_option
def list_everything(plugins: tuple[str, ...]) -> None:
    """List the methods, backbones, data sets, protocols and studies."""
    from tabulate import tabulate

    from a3b2.clip.backbone import RECOMMENDED, find_backbone
    from a3b2.data import all_datasets
    from a3b2.papers import PROTOCOLS
    from a3b2.runs.methods import find_methods
    from a3b2.runs.pairs import methods_for
    from a3b2.studies.declaration import STUDIES

    catalog = find_methods(plugins)
    fitting = {name: methods_for(find_backbone(name), catalog.methods) for name in RECOMMENDED}
    methods = [(m.id, m.trainer, *("yes" if m.id in ids else "" for ids in fitting.values())) for m in catalog.methods]
    click.echo(tabulate(methods, ("method", "trainer", *fitting)))
    click.echo("\n" + tabulate(RECOMMENDED.items(), ("backbone", "what it is")))
    datasets = [(info.id, info.name, info.template) for info in all_datasets()]
    click.echo("\n" + tabulate(datasets, ("data set", "class", "template")))
    click.echo(f"\nprotocols: {', '.join(PROTOCOLS)}\nstudies: {', '.join(STUDIES)}")
    for error in catalog.broken.values():
        click.echo(f"\n{error}", err=True)
