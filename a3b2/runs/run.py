"""One run, described in full before any work is done."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from a3b2.clip import Backbone
from a3b2.config import flatten, require
from a3b2.data import LoadedDataset, ensure_dataset, load_dataset
from a3b2.engine.checkpoint import find_checkpoint
from a3b2.files import STORED_CHARACTERS, file_digest
from a3b2.identity import Identity, Row
from a3b2.methods.method import Method
from a3b2.runs.configure import Request, configure
from a3b2.runs.naming import column_of, folder_of, row_of
from a3b2.runs.settings import PATH_KEYS, effective, settings_digest


@dataclass(frozen=True, kw_only=True)
class Description:
    """What is known of a run without reading its data."""

    request: Request
    method: Method
    cfg: CfgNode
    backbone: Backbone
    row: Row
    config: dict[str, Any]  # by dotted key, with names and digests in place of this machine's paths
    defaults: dict[str, Any]
    added_keys: list[str]  # that only the overrides bring
    display_name: str
    footnotes: list[str]
    learns: bool  # whether it makes a model, in epochs or by `fit`
    evaluation: bool


@dataclass(frozen=True, kw_only=True)
class Run(Description):
    identity: Identity
    settings: dict[str, Any]  # what changes this run's result: the config's part of it, and digests of its inputs
    folder: Path
    has_validation: bool  # whether its data set has such a split; ImageNet's "val" is its test split
    model: Path | None  # the checkpoint, or the training run's folder, that an evaluation loads

    @property
    def digest(self) -> str:
        """What the seeds of one cell must agree on."""
        return self.row.digest if self.method.is_zero_shot else settings_digest(self.settings, self.defaults)

    def __str__(self) -> str:
        of = self.identity
        tags = ",".join(of.tags)
        data = (f"{of.source.dataset}->" if of.is_target else "") + of.column.dataset
        classes = {"all": "", "base": " base", "new": " novel"}[of.classes]
        return f"{of.row.method}{f' [{tags}]' if tags else ''} {data}{classes}, {of.shots} shots, seed {of.seed}"


@dataclass
class Chain:
    """A training run, and the evaluations that wait for its checkpoint."""

    training: Run
    evaluations: list[Run]

    @property
    def runs(self) -> list[Run]:
        return [self.training, *self.evaluations]


def describe(request: Request) -> Description:
    method, trainer = request.method, request.method.load()
    require(not request.name or request.name.isprintable(), "--name must be one line of text.")
    recipe = method.recipe(request.protocol, request.config_file)
    if request.shipped_options and method.node and not recipe.own:
        recipe = recipe.with_options_of(method.recipe(request.protocol))
    cfg, backbone, changed, added = configure(request, recipe)
    config = {key: value for key, value in flatten(cfg).items() if key not in PATH_KEYS}
    config["DATASET.NAME"], config["MODEL.BACKBONE.NAME"] = request.dataset.name, backbone.name
    config["MODEL.BACKBONE.WEIGHTS"] = "" if backbone.repository else backbone.weights_digest()
    if cfg.MODEL.INIT_WEIGHTS:
        config["MODEL.INIT_WEIGHTS"] = file_digest(find_checkpoint(Path(cfg.MODEL.INIT_WEIGHTS)))[:STORED_CHARACTERS]
    notes = [trainer.footnotes] if isinstance(trainer.footnotes, str) else trainer.footnotes
    inferred = ["The recipe is inferred, not released by the method's authors."] if recipe.origin == "inferred" else []
    return Description(
        request=request,
        method=method,
        cfg=cfg,
        backbone=backbone,
        row=row_of(request, recipe, config, backbone, changed),
        config=config,
        defaults=method.flat_defaults | {"code": "", "files": "", "template": "", "epoch": "", "backbone's config": ""},
        added_keys=added,
        # An inherited name would pass a user's method off as the one that it extends.
        display_name=vars(trainer).get("display_name") or (method.id if method.label else method.trainer),
        footnotes=[*notes, *recipe.footnotes, *inferred] if trainer.learns() else [],
        learns=trainer.learns(),
        evaluation=request.evaluation,
    )


def read_dataset(run: Description, download: bool = True) -> LoadedDataset:
    if download:
        ensure_dataset(run.request.dataset, run.cfg.DATASET.ROOT)
    return load_dataset(run.cfg)


def resolve(request: Request, output: Path, load: Callable[[Description], LoadedDataset] = read_dataset) -> Run:
    """Reads the data set's lists, but nothing in `output`."""
    described = describe(request)
    cfg, dataset, info = described.cfg, load(described), request.dataset
    if not request.evaluation:
        require(not info.test_only, f"{info.id} is a test set only. Use --protocol domaingen.")
        require(
            dataset.val or cfg.TEST.FINAL_MODEL != "best_val",
            f"{info.id} has no validation split, and best_val must not select on its test split.",
        )
    column = column_of(info, dataset.split_digest, dataset.official_split)
    if request.trained and request.trained.identity and not request.source:
        require(
            request.trained.identity.column == column,
            f"The images, classes, split or template of {info.id} are not those that {request.checkpoint} was trained "
            "with, so it could be tested on what it has seen. Train it again. For a transfer between two folders of "
            "one name, give the first as DATASET.SOURCE.",
        )
    identity = Identity(
        protocol=request.protocol,
        row=described.row,
        source=request.source or column,
        column=column,
        is_target=bool(request.source),
        classes=request.classes,
        split=cfg.TEST.SPLIT,
        sample=cfg.TEST.SAMPLE,
        shots=request.shots,
        seed=request.seed,
    )
    inputs = {
        "method": request.method.id,
        "stage": "evaluation" if request.evaluation else "training",
        "code": request.method.code.version,
        "files": request.method.files_digest(described.config),
        "data": dataset.split_digest[:STORED_CHARACTERS] if column.split else "official",
        "template": column.template,
        "backbone's config": described.backbone.folder_digest,
        "epoch": dict(described.row.departures).get("epoch", ""),
    }
    return Run(
        **vars(described),
        identity=identity,
        settings=effective(described.config, not request.method.is_zero_shot) | inputs,
        folder=output.expanduser().absolute() / folder_of(identity, request.method, request.evaluation),
        has_validation=bool(dataset.split.val),
        model=request.checkpoint,
    )
