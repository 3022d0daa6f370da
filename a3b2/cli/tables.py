"""`a3b2 table`, `a3b2 report` and `a3b2 parse`."""

from pathlib import Path

import click

from a3b2.errors import UserError
from a3b2.files import output_root
from a3b2.papers import PROTOCOLS

_output = click.argument("output", type=click.Path(path_type=Path), default=output_root)
_protocol = click.option("--protocol", type=click.Choice(PROTOCOLS), help="Only this protocol.")
_ci95 = click.option("--ci95", is_flag=True, help="Show a 95% t interval in place of the std.")
_compare = click.option("--compare", metavar="METHOD", help="Add paired tests of METHOD against each other.")


@click.command()
@_output
@_protocol
@click.option("--format", type=click.Choice(["text", "markdown", "latex", "csv"]), default="text")
@_ci95
@_compare
@click.option("--published", is_flag=True, help="Add published figures beside the measured ones.")
@click.option("--cost", is_flag=True, help="Add parameters, time, speed and memory.")
@click.option("--per-seed", is_flag=True, help="Add each run's accuracy, macro-F1 and calibration error.")
@click.option("--per-class", is_flag=True, help="Add each run's accuracy by class.")
def table(output: Path, protocol: str | None, format: str, ci95: bool, compare: str | None, **views: bool) -> None:
    """Print the tables of the runs below OUTPUT.

    A CSV file holds one kind of table, so there an added table replaces the results.
    """
    from a3b2.output_parser.aggregating.results import paper_tables
    from a3b2.output_parser.aggregating.views import VIEWS, compare_tables, load_boards, rows_called, view_tables
    from a3b2.output_parser.rendering.formats import render

    chosen = [view for view in VIEWS if views[view]]
    additions = len(chosen) + bool(compare)
    if format == "csv" and additions > 1:
        raise UserError("CSV takes one of --compare, --published, --cost, --per-seed and --per-class at a time.")
    boards, problems = load_boards(output, protocol)
    results = paper_tables(boards, ci95)
    added = [(view_tables(boards, view), VIEWS[view][1]) for view in chosen]
    if compare:
        added.append(
            (
                compare_tables(boards, rows_called(boards, compare)),
                f"No other method shares a run's seed and data set with {compare}.",
            )
        )
    tables = [] if format == "csv" and additions else list(results)
    tables += [table for found, _ in added for table in found]
    click.echo(render(tables, format, problems), nl=False)
    remarks = [reason for found, reason in added if not found]
    if format == "csv":
        remarks += [f"{table.title}: {warning}" for table in results for warning in table.warnings]
        remarks += [f"Left out: {problem}" for problem in problems]
    for remark in remarks:
        click.echo(remark, err=True)


@click.command()
@_output
@click.option("--to", type=click.Path(file_okay=False, path_type=Path), help="[default: OUTPUT/report]")
@_protocol
@_ci95
@_compare
def report(output: Path, to: Path | None, protocol: str | None, ci95: bool, compare: str | None) -> None:
    """Write one web page of all tables and figures, and each as files for a paper."""
    from a3b2.output_parser.rendering.report import write_report

    click.echo(write_report(output, to or output / "report", protocol, ci95, compare))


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
