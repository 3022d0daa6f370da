"""One run, described in full before any work is done."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
from yacs.config import CfgNode

from a3b2.clip import Backbone
from a3b2.config import flatten, require
from a3b2.data import LoadedDataset, load_dataset
from a3b2.files import digest
from a3b2.records import Identity
from a3b2.runs.code import is_shipped
from a3b2.runs.configure import Request, configure, method_defaults
from a3b2.runs.methods import Method
from a3b2.runs.recipes import find_recipe
from a3b2.runs.settings import SCORING_KEYS, effective, portable, settings_digest, tags_for


@dataclass(kw_only=True)
class Run:
    request: Request
    cfg: CfgNode
    backbone: Backbone
    placement: Identity  # with an empty variant: see `identity`
    tags: list[str]  # how training departs from the shipped recipe
    scoring_tags: list[str]  # how scoring departs from the whole official test split
    config: dict[str, Any]  # without machine paths
    settings: dict[str, Any]  # what changes the result: the config's part of it, and digests of inputs
    defaults: dict[str, Any]
    case_keys: set[str]  # the settings that its recipe varies by data set or shots
    display_name: str
    footnotes: list[str]
    trains: bool
    evaluation: bool = False
    folder: Path = Path()
    model: Path | None = None  # the checkpoint, or the training run's folder, that an evaluation loads

    @property
    def method(self) -> Method:
        return self.request.method

    @property
    def identity(self) -> Identity:
        return msgspec.structs.replace(self.placement, variant=",".join(self.tags + self.scoring_tags))

    @property
    def digest(self) -> str:
        return settings_digest(self.settings, self.defaults)

    def shared_settings(self) -> dict[str, Any]:
        """Those that are the same for every data set and number of shots."""
        varying = {"data", "DATASET.NAME", "DATASET.NUM_SHOTS"}
        varying.update(self.config if self.method.checkout else self.case_keys)
        return {key: value for key, value in self.settings.items() if key not in varying}

    def case_settings(self, dataset: str, shots: int) -> dict[str, Any]:
        """What the recipe gives a training run that differs from this one in its data set and shots."""
        info = replace(self.request.dataset, id=dataset)
        settings = describe(replace(self.request, dataset=info, trained_on=dataset, shots=shots)).settings
        return {key: settings[key] for key in self.case_keys & settings.keys()}

    def __str__(self) -> str:
        identity = self.identity
        data = (
            identity.dataset
            if identity.trained_on == identity.dataset
            else f"{identity.trained_on}->{identity.dataset}"
        )
        classes = {"all": "", "base": " base", "new": " novel"}[identity.classes]
        variant = f" [{identity.variant}]" if identity.variant else ""
        return f"{identity.method}{variant} {data}{classes}, {identity.shots} shots, seed {identity.seed}"


@dataclass
class Chain:
    """A training run, and the evaluations that wait for its checkpoint."""

    training: Run
    evaluations: list[Run]

    @property
    def runs(self) -> list[Run]:
        return [self.training, *self.evaluations]


def describe(request: Request, evaluation: bool = False) -> Run:
    """Resolves and checks the config. Reads no data."""
    method, trainer = request.method, request.method.load()
    recipe = find_recipe(method, request.protocol, request.config_file)
    if request.shipped_options:
        recipe = recipe.with_options_of(find_recipe(method, request.protocol))
    cfg, backbone, changed = configure(request, recipe)
    config = portable(cfg, backbone, request.dataset.name)
    origin = request.trained.origin if request.trained else None
    tags = list(origin.tags) if origin else [] if recipe.shipped else [f"recipe={recipe.name}"]
    if method.code and is_shipped(method.file) and not origin:  # no longer the authors' method
        tags.append(f"code={method.code[:6]}")
    inputs = {"method": method.id, "stage": "evaluation" if evaluation else "training"}
    inputs["plug-in code" if method.label else "code"] = method.code
    if method.checkout:  # its train.py may vary any key by data set, so its YAML stands for them
        inputs["config file"] = digest(recipe.settings)[:12]
    notes = [trainer.footnotes] if isinstance(trainer.footnotes, str) else trainer.footnotes
    inferred = ["The recipe is inferred, not released by the method's authors."] * (recipe.origin == "inferred")
    defaults = flatten(method_defaults(method)) | {"code": ""}
    scoring = [key for key in SCORING_KEYS if config[key] != defaults[key]]
    return Run(
        request=request,
        cfg=cfg,
        backbone=backbone,
        placement=Identity(
            protocol=request.protocol,
            method=method.id,
            backbone=backbone.name,
            recipe=origin.identity.recipe if origin else recipe.name,
            variant="",
            trained_on=request.trained_on,
            dataset=request.dataset.id,
            classes=request.classes,
            shots=request.shots,
            seed=request.seed,
        ),
        tags=tags + tags_for(set(changed) - SCORING_KEYS.keys(), config),
        scoring_tags=tags_for(scoring, config),
        config=config,
        settings=effective(config) | inputs,
        defaults=defaults,
        case_keys=recipe.varying_keys(),
        display_name=method.id if method.label else trainer.display_name or method.trainer,
        footnotes=[*notes, *recipe.footnotes, *inferred] if trainer.trains else [],
        trains=trainer.trains,
        evaluation=evaluation,
    )


def bind_data(run: Run, dataset: LoadedDataset | None = None) -> None:
    """Makes the data part of the run's settings, unless it is a benchmark with its official split."""
    dataset = dataset or load_dataset(run.cfg)
    if not run.evaluation:
        require(not dataset.info.test_only, f"{dataset.info.id} is a test set only. Use --protocol domaingen.")
        require(
            dataset.val or run.cfg.TEST.FINAL_MODEL != "best_val",
            f"{dataset.info.id} has no validation split, and best_val must not select on its test split.",
        )
    official = dataset.info.benchmark and dataset.official_split
    run.settings["data"] = "official" if official else dataset.split_digest[:12]
    if not dataset.official_split:
        run.scoring_tags.append(f"splitfile={dataset.split_digest[:6]}")
