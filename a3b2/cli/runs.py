"""`a3b2 runs`."""

from pathlib import Path

import click

from a3b2.errors import UserError, some
from a3b2.files import output_root


@click.command()
@click.argument("output", type=click.Path(path_type=Path), default=output_root)
@click.option("--hide", multiple=True, metavar="ID", help="Leave an experiment out of all tables.")
@click.option("--show", multiple=True, metavar="ID", help="Bring a hidden experiment back.")
@click.option("--remove", multiple=True, metavar="ID", help="Delete an experiment's results and checkpoints.")
@click.option("--yes", is_flag=True, help="Do not ask before deleting.")
def runs(output: Path, hide: tuple[str, ...], show: tuple[str, ...], remove: tuple[str, ...], yes: bool) -> None:
    """List the experiments below OUTPUT, or hide, show or remove some with their evaluations.

    In place of an ID, a listed name such as "CoOp" or "Mine v2" stands for all experiments that have it.
    """
    from a3b2 import records
    from a3b2.output_parser.aggregating.experiments import choose, experiments_of, experiments_table
    from a3b2.output_parser.names import counted
    from a3b2.output_parser.reading.collect import find_runs
    from a3b2.output_parser.rendering.formats import render
    from a3b2.output_parser.run_files import remove_runs

    if sum(map(bool, (hide, show, remove))) > 1:
        raise UserError("Give one of --hide, --show and --remove at a time.")
    found = find_runs(output)
    experiments = experiments_of(found.runs)
    if not (wanted := hide or show or remove):
        click.echo(
            render([experiments_table(experiments, f"Experiments in {output}")], "text", found.problems), nl=False
        )
        return
    chosen = choose(experiments, wanted, versions=not (remove and yes))
    folders = list(dict.fromkeys(folder for experiment in chosen for folder in experiment.folders))
    count = counted(len(folders), "run")
    if remove and any(run.from_log for experiment in chosen for run in experiment.runs):
        raise UserError("a3b2 deletes only what it wrote, and these are Dassl's logs. You can --hide them.")
    click.echo(render([experiments_table(chosen, "Chosen experiments")], "text"))
    if not remove:
        for folder in folders:
            records.set_labels(folder, hidden=bool(hide))
        click.echo(f"{'Hid' if hide else 'Brought back'} {count}.")
        return
    click.echo(f"They are in {some(sorted({folder.parent for folder in folders}), 20)}.")
    if not yes:
        click.confirm(f"Delete the results and checkpoints of {count}?", abort=True)
    kept = remove_runs(folders, output)
    click.echo(f"Removed {count}." + (f" Other files remain in {some(kept)}." if kept else ""))
