"""One run, with the flags of CoOp's train.py."""

import dataclasses
from typing import Any

import click

from a3b2.cli import options as shared
from a3b2.cli import plain_errors
from a3b2.files import output_root

_KEYS = {
    "root": "DATASET.ROOT",
    "output_dir": "OUTPUT_DIR",
    "resume": "RESUME",
    "seed": "SEED",
    "trainer": "TRAINER.NAME",
    "backbone": "MODEL.BACKBONE.NAME",
    "weights": "MODEL.BACKBONE.WEIGHTS",
    "head": "MODEL.HEAD.NAME",
    "train_epoch": "OPTIM.MAX_EPOCH",
    "transforms": "INPUT.TRANSFORMS",
    "source_domains": "DATASET.SOURCE_DOMAINS",
    "target_domains": "DATASET.TARGET_DOMAINS",
}
_LIST_FLAGS = ("--transforms", "--source-domains", "--target-domains")


class _WithLists(click.Command):
    """CoOp's list flags take several words, which click's cannot."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        joined: list[str] = []
        for word in args:
            is_key = word.partition(".")[0].isupper()
            if len(joined) > 1 and joined[-2] in _LIST_FLAGS and not word.startswith("-") and not is_key:
                joined[-1] += f",{word}"
            else:
                joined.append(word)
        return super().parse_args(ctx, joined)


@click.command(cls=_WithLists, context_settings={**shared.PASS_PAIRS, "help_option_names": ["-h", "--help"]})
@click.option("--root", help="The folder of the data sets.  [default: $DATA, or data]")
@click.option("--output-dir", help="The run's folder.  [default: its place below $OUTPUT, or output]")
@click.option("--trainer", help="A method's id or trainer name.")
@click.option("--seed", type=int, help="Zero is a seed too.  [default: 1]")
@click.option("--config-file", metavar="YAML", help="The method's settings.  [default: its shipped recipe]")
@click.option("--dataset-config-file", metavar="YAML")
@click.option("--eval-only", is_flag=True)
@click.option("--model-dir", help="A run folder or checkpoint file, ours or the authors', for --eval-only.")
@click.option("--load-epoch", type=int)
@click.option("--no-train", is_flag=True, help="Only check that the trainer can be built.")
@click.option("--resume", help="Another folder with this run, to continue from. A run's own folder needs no flag.")
@click.option("--transforms", help="Training transforms.")
@click.option("--train-epoch", type=int, hidden=True)
@click.option("--head", hidden=True)
@click.option("--source-domains", hidden=True)
@click.option("--target-domains", hidden=True)
@shared.name_option
@shared.backbone_option
@shared.weights_option
@shared.plugin_option
@click.argument("settings", nargs=-1, metavar="[KEY VALUE]...")
def train(settings: tuple[str, ...], plugins: tuple[str, ...], no_train: bool, **flags: Any) -> None:
    """Train or evaluate one run, with the flags of CoOp's train.py."""
    with plain_errors():
        from a3b2.runs.execute import build_trainer, execute
        from a3b2.runs.methods import find_methods
        from a3b2.runs.run import resolve
        from a3b2.runs.single import single_request
        from a3b2.runs.state import kept_from_format1

        overrides = {key: value for flag, key in _KEYS.items() if (value := flags.pop(flag)) not in (None, "")}
        request, folder = single_request(find_methods(plugins), overrides | shared.read_pairs(settings), **flags)
        run = resolve(request, output_root())
        run = dataclasses.replace(run, folder=folder) if folder else kept_from_format1(run, output_root())
        if no_train and not run.evaluation:
            build_trainer(run)
            return
        leaves_model = run.learns and not request.trained  # by training it, or by importing the authors'
        record, fresh = execute(run, need_checkpoint=leaves_model, echo=True)
        if record and not fresh:
            click.echo(f"Already finished, in {run.folder}\n* accuracy: {record.scores.accuracy:.2f}%")
