"""From a request to its identity and its folder. Nothing here looks at other runs."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from a3b2.clip import Backbone
from a3b2.config import engine_defaults
from a3b2.data import DatasetInfo
from a3b2.engine.checkpoint import MODEL_FILE, epoch_of
from a3b2.files import STORED_CHARACTERS, digest
from a3b2.identity import SHORT, Column, Identity, Pairs, Row
from a3b2.methods.method import Method
from a3b2.methods.recipes import Recipe
from a3b2.papers import USUAL_BACKBONE
from a3b2.runs.configure import Request
from a3b2.runs.settings import beyond, effective, of_row
from a3b2.shipped import own_template, version_of

_MAX_FOLDER_NAME = 100


def recipe_parts(method: Method, protocol: str, recipe: Recipe) -> list[tuple[str, str]]:
    """Names and digests of the defaults and of the whole recipe, without what changes no result."""
    trains = not method.is_zero_shot
    settings = of_row(beyond(method.flat_defaults, recipe.settings), trains)
    cases = [(case.datasets, case.shots, case.targets, of_row(case.settings, trains)) for case in recipe.cases]
    content = digest([settings, [case for case in cases if case[-1]], recipe.own])
    return [
        ("configs/defaults.yaml", _defaults_digest()),
        (f"recipes/{method.id}/{protocol}", content[:STORED_CHARACTERS]),
    ]


@functools.cache
def _defaults_digest() -> str:
    return digest(of_row(engine_defaults()))[:STORED_CHARACTERS]


def row_of(request: Request, recipe: Recipe, config: Mapping[str, Any], backbone: Backbone, changed: list[str]) -> Row:
    method, origin = request.method, request.trained and request.trained.origin
    parts = recipe_parts(method, request.protocol, recipe) + [("", part) for part in method.more_parts()]
    if files := method.files_digest(recipe.settings, *(case.settings for case in recipe.cases), request.overrides):
        parts.append(("", files))
    row = Row(
        method=method.id,
        shipped=method.shipped,
        code=method.code.version,
        recipe=recipe.file.stem,
        other_recipe=not recipe.own,
        recipe_digest=version_of(parts),
        overrides=_short_pairs(changed, config),
        departures=_departures(request, config),
        backbone=backbone.name,
        weights=config["MODEL.BACKBONE.WEIGHTS"][:STORED_CHARACTERS],
    )
    if not origin:
        return row
    # The row is that of the model's training, with whatever is different in this test.
    trained, now = origin.identity, dict(row.overrides)
    if origin.files not in (None, files := method.files_digest(config)):
        now["files"] = files[:SHORT] or "none"
    if not method.code.matches(trained.row.code):
        now["code"] = row.code[:SHORT] or "shipped"
    if any(case.targets for case in recipe.cases) and request.source and row.recipe_digest != trained.row.recipe_digest:
        now["recipe"] = row.recipe_digest[:SHORT] or "shipped"
    departures = (*trained.row.departures, *row.departures, *((f"test.{name}", value) for name, value in now.items()))
    other_recipe = trained.row.other_recipe or trained.protocol != request.protocol
    return msgspec.structs.replace(trained.row, other_recipe=other_recipe, departures=tuple(dict(departures).items()))


def column_of(info: DatasetInfo, split_digest: str = "", official: bool = True) -> Column:
    split = "" if info.benchmark and official else split_digest[:SHORT]
    template = own_template(info.id, info.template)
    return Column(dataset=info.id, benchmark=bool(info.benchmark), split=split, template=template)


def folder_of(identity: Identity, method: Method, evaluation: bool, without: tuple[str, ...] = ()) -> Path:
    """Below the output folder, as CoOp's scripts have it, with tags for what is not as shipped."""
    row, dataset, trainer = identity.row, identity.column.dataset, method.trainer
    parts = [row.recipe]
    if identity.protocol == "transfer" and row.recipe != "transfer":  # one YAML may serve few-shot runs too
        parts.append("transfer")
    if method.label:
        parts.append(f"plugin={method.label}")
    if row.backbone != USUAL_BACKBONE:
        parts.append(row.backbone.replace("/", "-"))
    name = folder_name(*parts, *(tag for tag in identity.tags if not tag.startswith(without)))
    if identity.protocol == "base2new":
        stage = f"{'test' if evaluation else 'train'}_{identity.classes}"
        return Path("base2new", stage, dataset, f"shots_{identity.shots}", trainer, name, f"seed{identity.seed}")
    if evaluation:
        return Path("evaluation", trainer, f"{name}_{identity.shots}shots", dataset, f"seed{identity.seed}")
    return Path(dataset, trainer, f"{name}_{identity.shots}shots", f"seed{identity.seed}")


def folder_name(*parts: str) -> str:
    """Readable where it can be. What had to be dropped is made up for by a digest."""
    wanted = "+".join(parts)
    name = re.sub(r"[^\w.+=@-]+", "-", wanted)[:_MAX_FOLDER_NAME]
    return name if name == wanted else f"{name.rstrip('.-')}-{digest(wanted)[:SHORT]}"


def _short_pairs(keys: Sequence[str], config: Mapping[str, Any]) -> Pairs:
    """Each key by its last part, unless another key ends so too."""
    leaves = [key.rpartition(".")[2] for key in effective(config)]
    pairs = []
    for key in keys:
        leaf, value = key.rpartition(".")[2], config[key]
        text = "-".join(map(str, value)) if isinstance(value, list) else str(value)
        pairs.append((leaf if leaves.count(leaf) == 1 else key, text))
    return tuple(sorted(pairs, key="=".join))


def _departures(request: Request, config: Mapping[str, Any]) -> Pairs:
    """Whatever a protocol would not have done, so that tables keep such a run apart."""
    path, trained = request.checkpoint, request.trained and request.trained.identity
    found = {}
    if path and not trained:
        found["model"] = "imported"
    epoch = epoch_of(path) if path and path.name != MODEL_FILE else None
    if epoch and (epoch != config["OPTIM.MAX_EPOCH"] or config["TEST.FINAL_MODEL"] == "best_val"):
        found["epoch"] = str(epoch)
    classes = trained.classes if trained else "" if request.evaluation else request.classes
    if request.method.load().learns() and classes not in ("", "base" if request.protocol == "base2new" else "all"):
        found["trained"] = classes
    return tuple(found.items())
