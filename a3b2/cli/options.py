"""The options that several commands share."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from a3b2.errors import UserError, unknown
from a3b2.files import data_root, output_root

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def words(text: str) -> list[str]:
    """A comma-separated list. A path that exists may hold commas."""
    if os.path.exists(text):  # noqa: PTH110 (Path.exists raises on a long list)
        return [text]
    return [word.strip() for word in text.split(",") if word.strip()]


def numbers(text: str, everything: Sequence[int], option: str) -> list[int]:
    if text.lower() == "all":
        return list(everything)
    try:
        return list(dict.fromkeys(int(word) for word in text.replace(",", " ").split()))
    except ValueError:
        raise UserError(f"{option} takes whole numbers such as 1,2,3, or all; not '{text}'.") from None


def together(*options: Decorator) -> Decorator:
    """Several options as one decorator. The help lists them in this order."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


root_option = click.option(
    "--root",
    default=data_root,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of the data sets.  [default: $DATA, or data]",
)
plugin_option = click.option(
    "--plugin", "plugins", multiple=True, metavar="PATH", help="A trainer file, or a CoOp-family checkout."
)
name_option = click.option("--name", help="Show these runs as one table row of this name, whatever their settings.")
backbone_option = click.option("--backbone", help="RN50, ViT-L/14, ARCHITECTURE:TAG, hf-hub:REPOSITORY or a folder.")
weights_option = click.option("--weights", metavar="FILE", help="A local file with the backbone's weights.")

sweep_options = together(
    click.option("--protocol", default="base2new", show_default=True, help="base2new, fewshot, xdataset or domaingen."),
    click.option("--datasets", help="Names, paths to your own images, or all. In a transfer, the targets."),
    click.option("--seeds", default="1,2,3", show_default=True),
    click.option("--shots", default="16", show_default=True, help="A list, or all for 1,2,4,8,16."),
    click.option("--source", help="The data set that a transfer trains on.  [default: imagenet]"),
    click.option("--split", help="Score test, or val: the whole validation list."),
    click.option("--eval-sample", type=int, metavar="N", help="Score a fixed, stratified sample."),
    click.option("--template", help='A prompt such as "a photo of a {}, a type of bird."'),
    backbone_option,
    weights_option,
    root_option,
    click.option("--output", default=output_root, type=Path, help="The runs' folder.  [default: $OUTPUT, or output]"),
    click.option("--devices", default="", help="GPUs to spread the runs over, such as 0,1,2,3; or cpu."),
    click.option("--runs-per-device", default=1, type=click.IntRange(1)),
    click.option("--slurm", is_flag=True, help="Submit the runs as Slurm jobs, and wait for them."),
    click.option("--slurm-option", multiple=True, metavar="KEY=VALUE", help="Such as partition=gpu or time=600."),
    click.option("--dry-run", is_flag=True, help="List the runs and what is missing; change nothing."),
    click.argument("settings", nargs=-1, metavar="[KEY VALUE]..."),
)
# Negative values, as in `OPTIM.WARMUP_EPOCH -1`, are not options.
PASS_PAIRS = {"ignore_unknown_options": True}


def read_pairs(settings: Sequence[str]) -> dict[str, str]:
    from a3b2.config import pairs

    for word in settings:
        if word.startswith("--"):
            known = [name for parameter in click.get_current_context().command.params for name in parameter.opts]
            raise unknown("option", word.partition("=")[0], known)
    return pairs(settings)


def sweep_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments of `sweep_of`."""
    from a3b2.runs.protocols import ALL_SEEDS, ALL_SHOTS

    passed_on = ("protocol", "source", "split", "eval_sample", "template", "backbone", "weights", "root")
    return {
        **{name: options[name] for name in passed_on},
        "datasets": words(options["datasets"]) if options["datasets"] else None,
        "seeds": numbers(options["seeds"], ALL_SEEDS, "--seeds"),
        "shots": numbers(options["shots"], ALL_SHOTS, "--shots"),
        "settings": read_pairs(options["settings"]),
        "download": not options["dry_run"],
    }
