"""`a3b2 table`, `a3b2 report`, `a3b2 paper` and `a3b2 parse`."""

from pathlib import Path
from typing import Any

import click

from a3b2.cli.options import together
from a3b2.errors import UserError
from a3b2.files import output_root
from a3b2.papers import PROTOCOLS

_output = click.argument("output", type=click.Path(path_type=Path), default=output_root)
_choice_options = together(
    click.option("--protocol", type=click.Choice(PROTOCOLS), help="Only this protocol."),
    click.option("--methods", default="", help="Rows, in order, such as coop,published:mmrlpp,a3b2=Ours."),
    click.option("--datasets", default="", help="Data sets, in order. Averages are over these."),
    click.option("--backbone", help="Only this backbone."),
    click.option("--shots", type=int, help="Only this number of shots."),
    click.option("--split", type=click.Choice(["test", "val"]), help="Only runs that scored this split."),
    click.option("--eval-sample", type=int, metavar="N", help="Only runs that scored this sample; 0 for none."),
    click.option("--published-csv", multiple=True, metavar="FILE", help="Further published figures."),
    click.option("--compare", metavar="METHOD", help="Add paired tests of METHOD against each other."),
    click.option("--gains", metavar="METHOD", help="Add the last row's gains over METHOD, or over the `best` other."),
    click.option("--ci95", is_flag=True, help="Show a 95% t interval in place of the std."),
    click.option("--std/--no-std", default=True, help="Show the spread over seeds."),
    click.option("--n/--no-n", default=True, help="Show the number of seeds."),
    click.option("--notes/--no-notes", default=True, help="Show notes. Marks on what is not comparable always stay."),
    click.option("--layout", type=click.Choice(["wide", "grid", "column"]), help="Of LaTeX tables."),
)


@click.command()
@_output
@click.option("--format", type=click.Choice(["text", "markdown", "latex", "csv"]), default="text")
@_choice_options
@click.option("--caption", help="In place of the title. It is text, not LaTeX.")
@click.option("--label", help="The LaTeX label, such as tab:main.")
@click.option("--published", is_flag=True, help="Add a table of published figures beside the measured ones.")
@click.option("--cost", is_flag=True, help="Add parameters, time, speed and memory.")
@click.option("--per-seed", is_flag=True, help="Add each run's accuracy, macro-F1 and calibration error.")
@click.option("--per-class", is_flag=True, help="Add each run's accuracy by class.")
def table(output: Path, format: str, **options: Any) -> None:
    """Print the tables of the runs below OUTPUT.

    A CSV file holds one kind of table, so there an added table replaces the results.
    """
    from a3b2.output_parser.aggregating import views
    from a3b2.output_parser.aggregating.choices import Choices
    from a3b2.output_parser.aggregating.results import captioned, paper_tables
    from a3b2.output_parser.rendering.formats import render

    chosen = [view for view in views.VIEWS if options.pop(view)]
    choices = Choices(**options)
    additions = len(chosen) + bool(choices.compare)
    if format == "csv" and additions > 1:
        raise UserError("CSV takes one of --compare, --published, --cost, --per-seed and --per-class at a time.")
    boards, problems = views.load_boards(output, choices)
    results = captioned(paper_tables(boards, choices), choices)
    added = [(views.view_tables(boards, view), views.VIEWS[view][1]) for view in chosen]
    if choices.compare:
        tests = views.compare_tables(boards, views.compared_keys(boards, choices.compare))
        added.append((tests, f"No other method shares a run's seed and data set with {choices.compare}."))
    tables = [] if format == "csv" and additions else list(results)
    tables += [table for found, _ in added for table in found]
    inline = choices.notes and format != "csv"  # whether warnings are printed with the tables
    click.echo(render(tables, format, problems if inline else ()), nl=False)
    remarks = [reason for found, reason in added if not found] + views.remarks_of(boards, warnings=not inline)
    for remark in remarks + [f"Left out: {problem}" for problem in problems if not inline]:
        click.echo(remark, err=True)


@click.command()
@_output
@click.option("--to", type=click.Path(file_okay=False, path_type=Path), help="[default: OUTPUT/report]")
@_choice_options
def report(output: Path, to: Path | None, **options: Any) -> None:
    """Write one web page of all tables and figures, and each as files for a paper."""
    from a3b2.output_parser.aggregating.choices import Choices
    from a3b2.output_parser.rendering.report import write_report

    click.echo(write_report(output, to or output / "report", Choices(**options)))


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def paper(file: Path) -> None:
    """Write all the tables and figures that a YAML FILE lists."""
    from a3b2.output_parser.paper import write_paper

    written, remarks = write_paper(file)
    for remark in remarks:
        click.echo(remark, err=True)
    click.echo("\n".join(map(str, written)))


@click.command()
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--test-log", is_flag=True, help="The logs are of evaluations, without training.")
@click.option("--ci95", is_flag=True, help="Show CoOp's 1.96 std / sqrt(n) in place of the std.")
@click.option("--multi-exp", is_flag=True, help="DIRECTORY holds several experiments.")
@click.option("--keyword", default="accuracy", show_default=True, help="The metric to read.")
def parse(directory: Path, test_log: bool, ci95: bool, multi_exp: bool, keyword: str) -> None:
    """Summarise the seed folders in DIRECTORY, as CoOp's parse_test_res.py does."""
    from a3b2.output_parser.reading.seed_summary import summarise_seeds

    click.echo(summarise_seeds(directory, keyword, test_log, ci95, multi_exp), nl=False)
