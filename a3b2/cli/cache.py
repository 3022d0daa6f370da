"""`a3b2 cache`."""

import shutil

import click

from a3b2.files import cache_dir


@click.command()
@click.option("--clear", is_flag=True, help="Delete it. No result depends on it.")
def cache(clear: bool) -> None:
    """Show or clear the cache of frozen features and of file listings."""
    folder = cache_dir()
    if clear and folder.exists():
        shutil.rmtree(folder)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    click.echo(f"{folder}: {size / 1e6:,.1f} MB")
