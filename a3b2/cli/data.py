"""`a3b2 data`: fetch, check and inspect data sets."""

from pathlib import Path
from typing import Any

import click

from a3b2.cli.options import root_option, together
from a3b2.data import DatasetInfo, all_datasets, find_dataset
from a3b2.data.benchmark import counts
from a3b2.data.check import describe_counts, find_problems
from a3b2.data.download import benchmark_at
from a3b2.data.download import download as download_benchmark
from a3b2.data.layout import Layout
from a3b2.data.loading import read_contents
from a3b2.data.sampling import draw_few_shot
from a3b2.errors import UserError

names_argument = click.argument("names", nargs=-1, required=True, metavar="NAME...")
layout_options = together(  # the fields of `Layout`
    click.option("--image-column", metavar="HEADING", help="The column of a list that names the image."),
    click.option("--class-column", metavar="HEADING", help="The column that names its class."),
    click.option("--split-column", metavar="HEADING", help="The column that says train, val or test."),
    click.option("--class-level", type=click.IntRange(1, 2), help="Classes are the top folders (1) or the next (2)."),
    click.option("--class-names", type=click.Path(exists=True, dir_okay=False), help="Words for numbered classes."),
)


def _named(names: tuple[str, ...]) -> list[DatasetInfo]:
    if names == ("all",):
        return [info for info in all_datasets() if info.in_paper]
    return [find_dataset(name) for name in names]


def _end_with(failed: list[str]) -> None:
    if failed:
        raise UserError(f"Not ready: {', '.join(failed)}.")


@click.group()
def data() -> None:
    """Download, check and inspect data sets."""


@data.command()
@names_argument
@root_option
def download(names: tuple[str, ...], root: Path) -> None:
    """Fetch the images and official splits of benchmarks, or of `all`."""
    failed = []
    for info in _named(names):
        benchmark = benchmark_at(info, root)
        try:
            if benchmark is None:
                raise UserError(f"{info.spec} is not a benchmark, so there is nothing to download.")
            download_benchmark(benchmark)
            click.echo(f"{info.id}: in {benchmark.image_dir}")
        except UserError as error:
            click.echo(error, err=True)
            failed.append(info.id)
    _end_with(failed)


@data.command()
@names_argument
@root_option
@layout_options
@click.option("--decode/--no-decode", default=True, help="Decode every image (the default), or only find it.")
def check(names: tuple[str, ...], root: Path, decode: bool, **layout: Any) -> None:
    """Verify the split, the counts and the images of benchmarks, `all`, or your own images."""
    failed = []
    for info in _named(names):
        try:
            contents = read_contents(info, root, Layout(**layout))
        except UserError as error:
            problems = [str(error)]
        else:
            benchmark = benchmark_at(info, root)
            verdict = " (the official split)" if benchmark and contents.official else ""
            click.echo(f"{info.id}: {describe_counts(counts(contents.split))}{verdict}")
            for note in contents.notes:
                click.echo(f"Note: {note}")
            problems = find_problems(contents, benchmark.official if benchmark else None, decode)
        click.echo("\n".join(problems) or "OK")
        if problems:
            failed.append(info.id)
    _end_with(failed)


@data.command()
@click.argument("name")
@root_option
@layout_options
@click.option("--shots", "count", type=click.IntRange(min=1), default=16, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=1, show_default=True)
def shots(name: str, root: Path, count: int, seed: int, **layout: Any) -> None:
    """Print the drawn training images, one path a line, in drawn order."""
    info = find_dataset(name)
    if info.test_only:
        raise UserError(f"{info.id} has only test images.")
    contents = read_contents(info, root, Layout(**layout))
    train, _ = draw_few_shot(contents.split.train, contents.split.val, count, seed)
    click.echo("\n".join(item.impath for item in contents.items(train)))


@data.command()
@click.argument("name")
@root_option
@layout_options
def split(name: str, root: Path, **layout: Any) -> None:
    """Print the whole split as JSON in CoOp's format."""
    click.echo(read_contents(find_dataset(name), root, Layout(**layout)).split.to_json())
