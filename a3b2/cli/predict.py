"""`a3b2 predict`."""

from typing import Any

import click

from a3b2.cli import options as shared


@click.command()
@click.argument("run")
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
@click.option("--classes", help="Comma-separated names, in place of those that the run was trained on.")
@click.option("--template", help='A prompt such as "a photo of a {}, a type of bird."')
@click.option("--top-k", "-k", default=3, show_default=True, type=click.IntRange(1))
@click.option("--format", "form", type=click.Choice(["text", "csv"]), default="text")
@click.option("--plugin", metavar="PATH", help="The plug-in that the run was trained with.")
@click.option("--allow-edited", is_flag=True, help="Use the method's code although it was edited since the training.")
@click.option("--device", default="auto", show_default=True)
@shared.backbone_option
@shared.weights_option
def predict(run: str, images: tuple[str, ...], classes: str | None, top_k: int, form: str, **options: Any) -> None:
    """Classify image files, or the images below folders, with a trained run."""
    from tabulate import tabulate

    from a3b2.data import find_images
    from a3b2.output_parser.rendering.formats import to_csv
    from a3b2.predictor import load_run

    paths = [item.impath for item in find_images(images)]  # a mistyped path fails before the weights load
    names = None if classes is None else shared.words(classes)
    found = load_run(run, names, **options).rows(paths, top_k)
    if form == "csv":
        click.echo(to_csv(found), nl=False)
        return
    rows = [(image if rank == 1 else "", name, f"{share:.1%}") for image, rank, name, share in map(dict.values, found)]
    click.echo(
        tabulate(rows, ("image", "class", "probability"), colalign=("left", "left", "right"), disable_numparse=True)
    )
