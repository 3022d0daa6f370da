"""`a3b2 predict` and `a3b2 export`."""

from pathlib import Path
from typing import Any

import click

from a3b2.cli import options as shared
from a3b2.errors import UserError

_model_options = shared.together(
    click.argument("run", metavar="MODEL"),
    click.option("--classes", help="Comma-separated names, in place of those that the model was trained on."),
    click.option("--template", help='A prompt such as "a photo of a {}, a type of bird."'),
    click.option("--plugin", metavar="PATH", help="The plug-in that the run was trained with."),
    click.option("--allow-edited", is_flag=True, help="Use the method's code although it was edited since training."),
    shared.backbone_option,
    shared.weights_option,
)


@click.command()
@_model_options
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
@click.option("--top-k", "-k", default=3, show_default=True, type=click.IntRange(1))
@click.option("--unknown", is_flag=True, help='Answer "unknown" for images unlike the photos of `a3b2 fit`.')
@click.option("--format", "form", type=click.Choice(["text", "csv"]), default="text")
@click.option("--device", default="auto", show_default=True)
def predict(
    run: str, images: tuple[str, ...], classes: str | None, top_k: int, unknown: bool, form: str, **options: Any
) -> None:
    """Classify image files, or the images below folders, with a fitted model or a trained run."""
    from a3b2.data import find_images
    from a3b2.output_parser.rendering.formats import to_csv
    from a3b2.predictor import load_run

    if len(images) == 1:
        find_images(images)  # a mistyped path fails before the weights load
    unreadable: list[str] = []
    model = load_run(run, None if classes is None else shared.words(classes), **options)
    rows = model.rows(images, top_k, unknown, unreadable.append)
    click.echo(to_csv(rows) if form == "csv" else _as_text(rows), nl=False)
    if unreadable:
        raise UserError("\n".join(unreadable))


def _as_text(rows: list[dict[str, Any]]) -> str:
    from tabulate import tabulate

    cells = [
        (image if rank == 1 else "", name, "" if share is None else f"{share:.1%}")
        for image, rank, name, share in map(dict.values, rows)
    ]
    header, alignment = ("image", "class", "probability"), ("left", "left", "right")
    return tabulate(cells, header, colalign=alignment, disable_numparse=True) + "\n"


@click.command()
@_model_options
@click.option("--to", required=True, type=click.Path(file_okay=False, path_type=Path), help="The folder to write.")
def export(run: str, to: Path, classes: str | None, **options: Any) -> None:
    """Write a model as ONNX, with its class names and preprocessing, to be served without a3b2."""
    from a3b2.onnx_export import export

    exported = export(run, to, None if classes is None else shared.words(classes), **options)
    click.echo(f"Wrote {exported.path}. In onnxruntime its logits differ from ours by {exported.difference:.1g}.")
