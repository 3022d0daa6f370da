"""From a request to a checked config. Later sources win: defaults, recipe, its cases, overrides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from yacs.config import CfgNode

from a3b2.clip import Backbone, find_backbone
from a3b2.config import add_key, flatten, get_cfg_default, merge, require, require_choice
from a3b2.data import DatasetInfo
from a3b2.data.transforms import complete_input
from a3b2.engine.checkpoint import Header
from a3b2.engine.hardware import DTYPES
from a3b2.engine.optim import check_optim
from a3b2.runs.methods import Method
from a3b2.runs.recipes import Recipe
from a3b2.runs.settings import PLACING_KEYS, SCORING_KEYS, effective
from a3b2.task import check_template

_MAX_SEED = 2**32 - 1
_TRAINING_KEYS = (
    "OPTIM.",
    "DATALOADER.TRAIN_X.",
    "INPUT.TRANSFORMS",
    "INPUT.RRCROP_SCALE",
    "TEST.FINAL_MODEL",
    "MODEL.INIT_WEIGHTS",
)


@dataclass(frozen=True, kw_only=True)
class Request:
    method: Method
    protocol: Literal["base2new", "fewshot", "transfer"]
    dataset: DatasetInfo
    trained_on: str  # a data set's id
    classes: Literal["all", "base", "new"] = "all"
    shots: int = 16
    seed: int = 1
    root: str | Path = "data"
    config_file: str | Path | None = None
    shipped_options: bool = False  # take the method's own options from the shipped recipe, over the config file's
    overrides: Mapping[str, Any] = field(default_factory=dict)
    trained: Header | None = None  # of the checkpoint to evaluate, whose settings then come before the recipe's


def method_defaults(method: Method) -> CfgNode:
    cfg = get_cfg_default()
    trainer = method.load()
    if not method.foreign:
        # PREC is how the authors' YAML files ask for a precision.
        for key, value in {"PREC": "", **flatten(trainer.options)}.items():
            add_key(cfg, f"TRAINER.{trainer.node_name()}.{key}", value)
    return cfg


def configure(request: Request, recipe: Recipe) -> tuple[CfgNode, Backbone, list[str]]:
    """Also returns the keys by which the overrides depart from the recipe."""
    method, target = request.method, request.dataset.id != request.trained_on
    open_ended = method.foreign and not method.checkout  # a lone Dassl trainer declares no options
    trainer = method.load()
    if method.checkout:
        from a3b2.compat.loading import checkout_config

        cfg = checkout_config(method.trainer, recipe.file, request.dataset.name, request.protocol)
    else:
        cfg = method_defaults(method)
        merge(cfg, recipe.settings | recipe.for_training(request.trained_on, request.shots), open_ended)
    if request.trained:
        merge(cfg, _inherited(request.trained, cfg, method), open_ended)
    if target:
        merge(cfg, recipe.for_target(request.dataset.id))

    before = flatten(cfg)
    if request.trained:
        before |= {key: flatten(get_cfg_default())[key] for key in SCORING_KEYS}
    overridden = merge(cfg, request.overrides, open_ended)
    if not trainer.trains:  # so that one zero-shot row stands beside every variant
        merge(cfg, {key: before[key] for key in overridden if key.startswith(_TRAINING_KEYS)})
    if method.foreign:
        cfg.PRECISION = "auto"  # such a trainer casts its own tensors, as its PREC says
        if torch.backends.mps.is_available():
            cfg.DEVICE = "cpu"  # it knows only CUDA and the CPU
    else:  # fp16 and amp both mean the fast precision, which is the default here
        options = cfg.TRAINER[trainer.node_name()]
        require_choice("PREC", options.PREC or "amp", ("fp16", "amp", "fp32"))
        if options.PREC == "fp32" and cfg.PRECISION == "auto":
            overridden += merge(cfg, {"PRECISION": "fp32"})
        options.PREC = before[f"TRAINER.{trainer.node_name()}.PREC"] = ""
    after = flatten(cfg)
    # A key that the recipe varies is a variant on every data set, even where the values happen to agree.
    changed = [
        key
        for key in effective(after).keys() - PLACING_KEYS
        if key in overridden and (before.get(key) != after[key] or key in recipe.varying_keys() and not request.trained)
    ]

    cfg.PROTOCOL, cfg.SEED, cfg.TRAINER.NAME = request.protocol, request.seed, method.trainer
    cfg.DATASET.update(
        ROOT=str(Path(request.root).expanduser().absolute()),
        NAME=request.dataset.spec,
        SOURCE=request.trained_on if target else "",
        NUM_SHOTS=request.shots,
        SUBSAMPLE_CLASSES=request.classes,
    )
    backbone = find_backbone(cfg.MODEL.BACKBONE.NAME, cfg.MODEL.BACKBONE.WEIGHTS)
    for key in ("NAME", "WEIGHTS"):  # so that a checkpoint finds local weights from any folder
        if backbone.local_file and cfg.MODEL.BACKBONE[key] and Path(cfg.MODEL.BACKBONE[key]).exists():
            cfg.MODEL.BACKBONE[key] = str(Path(cfg.MODEL.BACKBONE[key]).absolute())
    complete_input(cfg.INPUT, backbone)
    _check(cfg)
    trainer.check(cfg, backbone)
    require(
        request.protocol == "fewshot" or not trainer.is_class_specific(cfg),
        f"With these settings {method.id} trains tensors for each class, which cannot serve other classes. "
        "Use the fewshot protocol.",
    )
    return cfg, backbone, changed


def _inherited(trained: Header, cfg: CfgNode, method: Method) -> dict[str, Any]:
    """A model is evaluated with the settings that it was trained with, whether or not they are given again."""
    config = flatten(method_defaults(method)) | trained.config  # a key that is newer than the model was at its default
    settings = {key: value for key, value in effective(config).items() if key not in SCORING_KEYS}
    settings.pop("MODEL.INIT_WEIGHTS", None)
    known = flatten(cfg)
    return {key: value for key, value in settings.items() if key in known or method.foreign}


def _check(cfg: CfgNode) -> None:
    check_optim(cfg.OPTIM)
    require_choice("PRECISION", cfg.PRECISION, ("auto", *DTYPES))
    require_choice("TEST.SPLIT", cfg.TEST.SPLIT, ("test", "val"))
    require_choice("TEST.FINAL_MODEL", cfg.TEST.FINAL_MODEL, ("last_step", "best_val"))
    require_choice("DATALOADER.TRAIN_X.SAMPLER", cfg.DATALOADER.TRAIN_X.SAMPLER, ("RandomSampler",))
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
