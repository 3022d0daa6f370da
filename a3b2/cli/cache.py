"""`a3b2 cache`."""

import click

import a3b2.cache
from a3b2.files import cache_dir


@click.command()
@click.option("--clear", is_flag=True, help="Delete the files that a3b2 wrote there. No result depends on them.")
def cache(clear: bool) -> None:
    """Show or clear the cache of test images, frozen features and file listings."""
    if clear:
        a3b2.cache.clear()
    size = sum(path.stat().st_size for path in a3b2.cache.own_files())
    click.echo(f"{cache_dir()}: {size / 1e6:,.1f} MB")
