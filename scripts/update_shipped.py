"""Writes configs/shipped.json, after we have edited a shipped method, its recipes or the defaults."""

import click
import msgspec

from a3b2.config import TASKS
from a3b2.data import all_datasets
from a3b2.errors import unknown
from a3b2.runs.methods import find_methods
from a3b2.runs.naming import recipe_parts
from a3b2.shipped import SHIPPED, SHIPPED_FILE, Part


def present_parts(added: tuple[str, ...] = ()) -> dict[str, str]:
    catalog = find_methods()
    methods = [method for method in catalog.methods if method.shipped] + catalog.select(added)
    parts = [part for method in methods for part in method.code.parts]
    parts += [part for m in methods for protocol in TASKS for part in recipe_parts(m, protocol, m.recipe(protocol))]
    return dict(sorted(parts))


@click.command(help=__doc__)
@click.option("--add", "added", multiple=True, metavar="METHOD", help="Ship a new method.")
@click.option("--changed", multiple=True, metavar="PART", help="This part's edit changes results: keep new runs apart.")
def main(added: tuple[str, ...], changed: tuple[str, ...]) -> None:
    present = present_parts(added)
    for name in set(changed) - present.keys():
        raise click.ClickException(str(unknown("part", name, present)))
    parts = {}
    for name, digest in present.items():
        old = SHIPPED.parts.get(name, Part(digest))
        parts[name] = Part(digest, old.changes + (name in changed))
        if parts[name] != old:
            click.echo(f"{name}: {'new runs are kept apart' if name in changed else 'stored runs stay valid'}")
    templates = {info.id: info.template for info in all_datasets() if info.in_paper} | SHIPPED.templates
    shipped = msgspec.structs.replace(SHIPPED, parts=parts, templates=templates)
    SHIPPED_FILE.write_bytes(msgspec.json.format(msgspec.json.encode(shipped), indent=1) + b"\n")


if __name__ == "__main__":
    main()
