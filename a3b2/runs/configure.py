"""From a request to a checked config. Later sources win: defaults, recipe, its cases, overrides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from yacs.config import CfgNode

from a3b2.clip import Backbone, find_backbone
from a3b2.config import add_key, flatten, require, require_choice
from a3b2.data import DatasetInfo
from a3b2.data.transforms import complete_input
from a3b2.engine.checkpoint import Header
from a3b2.engine.hardware import DTYPES
from a3b2.engine.optim import check_optim
from a3b2.identity import Classes, Column, Protocol
from a3b2.methods.method import Method, Setup
from a3b2.methods.recipes import Recipe
from a3b2.runs.pairs import require_fit
from a3b2.runs.settings import EPOCH_KEYS, SCORING_KEYS, TRAINING_KEYS, effective, of_row
from a3b2.task import check_template

_MAX_SEED = 2**32 - 1


@dataclass(frozen=True, kw_only=True)
class Request:
    method: Method
    protocol: Protocol
    dataset: DatasetInfo
    source: Column | None = None  # what the model was trained on, if that is another data set
    classes: Classes = "all"
    shots: int = 16
    seed: int = 1
    root: str | Path = "data"
    config_file: str | Path | None = None
    shipped_options: bool = False  # take the method's own options from the shipped recipe, over the config file's
    overrides: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None  # for its row in tables; None leaves it as it is
    evaluation: bool = False
    checkpoint: Path | None = None  # to evaluate, if the user chose it and no protocol did
    trained: Header | None = None  # of that checkpoint, whose settings then come before the recipe's


class Configured(NamedTuple):
    cfg: CfgNode
    backbone: Backbone
    changed: list[str]  # the keys by which the overrides depart from the recipe, or from the checkpoint
    added: list[str]  # the keys that exist only because of the overrides, as a Dassl trainer allows


def configure(request: Request, recipe: Recipe) -> Configured:
    method, trainer, dataset = request.method, request.method.load(), request.dataset
    trained_on = request.source.dataset if request.source else dataset.id
    setup = Setup(
        protocol=request.protocol,
        dataset=dataset,
        trained_on=trained_on,
        classes=request.classes,
        shots=request.shots,
        seed=request.seed,
        root=str(Path(request.root).expanduser().absolute()),
        evaluation=request.evaluation,
        overrides=request.overrides,
    )
    cfg = method.recipe_config(recipe, setup)
    if request.trained:
        _inherit(cfg, request.trained, method)
    if request.source:
        method.merge(cfg, recipe.for_target(dataset.id))

    plain = _copy(cfg)
    if _adds_untrained_classes(request) and method.code.mentions("task.seen"):  # other methods need no tag for it
        cfg.TEST.UNSEEN = True
    overridden = method.merge(cfg, request.overrides)
    if not trainer.trains:
        idle = EPOCH_KEYS if trainer.learns() else TRAINING_KEYS
        method.merge(cfg, {key: flatten(plain)[key] for key in overridden if key.startswith(idle)})
    method.settle_precision(plain)
    method.settle_precision(cfg)
    before = flatten(plain) | {"MODEL.INIT_WEIGHTS": ""}  # its contents count, wherever it was named
    # A key that the recipe varies is an override on every data set, even where the values happen to agree.
    varied = [key for key in overridden if recipe.varies(key) and not request.trained]
    after = of_row(flatten(cfg), trainer.learns())
    changed = [key for key, value in after.items() if before.get(key) != value or key in varied]
    method.follow_overrides(cfg, recipe, setup, overridden)  # what follows may differ by data set, so it names no row

    cfg.PROTOCOL, cfg.SEED, cfg.TRAINER.NAME = request.protocol, request.seed, method.trainer
    cfg.DATASET.update(
        ROOT=setup.root,
        NAME=dataset.spec,
        SOURCE=trained_on if request.source else "",
        NUM_SHOTS=request.shots,
        SUBSAMPLE_CLASSES=request.classes,
    )
    backbone = find_backbone(cfg.MODEL.BACKBONE.NAME, cfg.MODEL.BACKBONE.WEIGHTS)
    for key in ("NAME", "WEIGHTS"):  # so that a checkpoint finds local weights from any folder
        if backbone.local_file and cfg.MODEL.BACKBONE[key] and Path(cfg.MODEL.BACKBONE[key]).exists():
            cfg.MODEL.BACKBONE[key] = str(Path(cfg.MODEL.BACKBONE[key]).absolute())
    require_fit(method, backbone)
    complete_input(cfg.INPUT, backbone, method.more_transforms)
    _check(cfg)
    trainer.check_hooks(cfg)
    trainer.check(cfg, backbone)
    if trainer.is_class_specific(cfg):
        _require_own_classes(request)
    return Configured(cfg, backbone, changed, added=[key for key in overridden if key not in before])


def _adds_untrained_classes(request: Request) -> bool:
    """Whether a model of one half of the classes meets the other half where a protocol would expect seen ones."""
    trained = request.trained.identity if request.trained else None
    if trained is None or request.source or request.classes == "new":
        return False
    return trained.classes not in ("all", request.classes)


def _require_own_classes(request: Request) -> None:
    """Rows for each class also serve a variant of their data set, and own images whose classes they have."""
    has_rows, target, source = request.method.load().per_class(), request.dataset, request.source
    same_classes = not source or target.own or target.variant_of == source.dataset
    remedy = "Use the fewshot or the domaingen protocol."
    if not has_rows:
        remedy = "Use the fewshot protocol. For domaingen, the model must name those tensors in per_class."
    require(
        request.protocol == "fewshot" or (request.protocol == "transfer" and has_rows and same_classes),
        f"With these settings {request.method.id} trains tensors for each class, which cannot serve other classes. "
        + remedy,
    )


def _copy(cfg: CfgNode) -> CfgNode:
    """Values are replaced and never changed in place, so they can be shared. `clone` would be a fifth of planning."""
    copy = CfgNode()
    copy.update({key: _copy(value) if isinstance(value, CfgNode) else value for key, value in cfg.items()})
    return copy


def _inherit(cfg: CfgNode, trained: Header, method: Method) -> None:
    """A model is evaluated with the settings that it was trained with, whether or not they are given again."""
    config = method.flat_defaults | trained.config  # a key that is newer than the model was at its default
    for key, value in effective(config | {"MODEL.INIT_WEIGHTS": ""}).items():
        if key not in SCORING_KEYS:
            add_key(cfg, key, value)


def _check(cfg: CfgNode) -> None:
    check_optim(cfg.OPTIM)
    require_choice("PRECISION", cfg.PRECISION, ("auto", *DTYPES))
    require_choice("TEST.SPLIT", cfg.TEST.SPLIT, ("test", "val"))
    require_choice("TEST.FINAL_MODEL", cfg.TEST.FINAL_MODEL, ("last_step", "best_val"))
    require_choice("DATALOADER.TRAIN_X.SAMPLER", cfg.DATALOADER.TRAIN_X.SAMPLER, ("RandomSampler", "OneClassSampler"))
    require_choice("DATALOADER.TEST.SAMPLER", cfg.DATALOADER.TEST.SAMPLER, ("SequentialSampler",))
    require(0 <= cfg.SEED <= _MAX_SEED, f"The seed must be between 0 and {_MAX_SEED}, not {cfg.SEED}.")
    require(cfg.DATASET.NUM_SHOTS >= 1 or cfg.DATASET.NUM_SHOTS == -1, "Shots must be at least 1, or -1 for all.")
    require(cfg.TEST.SAMPLE >= 0, "The evaluation sample cannot be negative.")
    flat = flatten(cfg)
    for key in ("DATALOADER.TRAIN_X.BATCH_SIZE", "DATALOADER.TEST.BATCH_SIZE", "TRAIN.PRINT_FREQ"):
        require(flat[key] >= 1, f"{key} must be at least 1.")
    for key in ("MODEL.HEAD.NAME", "DATASET.SOURCE_DOMAINS", "DATASET.TARGET_DOMAINS"):
        require(not flat[key], f"{key} must stay empty: nothing here uses it.")
    if cfg.DATASET.TEMPLATE:
        check_template(cfg.DATASET.TEMPLATE)
