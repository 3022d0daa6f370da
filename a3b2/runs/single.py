"""One run, from what CoOp's train.py is given."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from a3b2.config import TASKS, flatten, get_cfg_default, merge, read_yaml, require, require_choice
from a3b2.data import ensure_dataset, find_dataset
from a3b2.engine.checkpoint import MODEL_FILE, Header, epoch_of, find_checkpoint, is_ours, read_header
from a3b2.files import data_root, output_root
from a3b2.records import DamagedFile, read_record
from a3b2.runs.configure import Request
from a3b2.runs.folders import Placer
from a3b2.runs.methods import Catalog, Method
from a3b2.runs.protocols import default_source
from a3b2.runs.recipes import find_recipe
from a3b2.runs.run import Run, bind_data, describe
from a3b2.runs.settings import PLACING_KEYS
from a3b2.runs.state import model_digest

_REQUEST_KEYS = {
    "SEED",
    "OUTPUT_DIR",
    "DATASET.ROOT",
    *(key for key in PLACING_KEYS if not key.startswith("MODEL.")),
}


def single_run(
    catalog: Catalog,
    overrides: Mapping[str, Any],
    *,
    config_file: str | None = None,
    dataset_config_file: str | None = None,
    eval_only: bool = False,
    model_dir: str | None = None,
    load_epoch: int | None = None,
) -> Run:
    from_dataset = flatten(read_yaml(Path(dataset_config_file))) if dataset_config_file else {}
    from_method = flatten(read_yaml(Path(config_file))) if config_file and Path(config_file).is_file() else {}
    overrides = dict(overrides)
    task = overrides.pop("TASK", None)  # MMRL's scripts name the protocol so, and expect the data set's own values
    given = {
        k.upper(): v for k, v in {**from_dataset, **from_method, **overrides}.items() if k.upper() in _REQUEST_KEYS
    }
    asked = _read_request(given, task)
    require(eval_only or not (model_dir or load_epoch), "--model-dir and --load-epoch need --eval-only.")
    require(eval_only or not asked.DATASET.SOURCE, "DATASET.SOURCE is for --eval-only.")
    method = catalog.find(asked.TRAINER.NAME)
    trains = method.load().trains  # a checkout registers its own data sets as it loads
    dataset, classes = find_dataset(asked.DATASET.NAME), asked.DATASET.SUBSAMPLE_CLASSES

    path, header = _checkpoint(method, model_dir, load_epoch) if eval_only and trains else (None, None)
    origin = header.identity if header else None
    if origin:
        require(origin.method == method.id, f"{path} was trained with {origin.method}, not with {method.id}.")
        trained_on = origin.trained_on
    elif asked.DATASET.SOURCE:
        trained_on = find_dataset(asked.DATASET.SOURCE).id
    elif path and classes == "all" and "DATASET.NUM_SHOTS" not in given:
        trained_on = default_source().id  # CoOp's scripts give neither exactly when they test a transfer
    else:
        trained_on = dataset.id
    hints = (asked.PROTOCOL, Path(config_file or "").stem, origin and origin.protocol)
    transfer = "transfer" in hints or trained_on != dataset.id

    request = Request(
        method=method,
        protocol="base2new" if classes != "all" else "transfer" if transfer else "fewshot",
        dataset=dataset,
        trained_on=trained_on,
        classes=classes,
        shots=origin.shots if origin else asked.DATASET.NUM_SHOTS,
        seed=origin.seed if origin else asked.SEED,
        root=asked.DATASET.ROOT or data_root(),
        config_file=config_file,
        shipped_options=bool(task) and not method.foreign,
        trained=header,
    )
    run = describe(dataclasses.replace(request, overrides=_remaining(request, from_dataset, overrides)), eval_only)
    ensure_dataset(dataset, run.cfg.DATASET.ROOT)
    bind_data(run)
    if trains:
        run.tags += _departures(run, header, path)
    run.model = path
    run.settings.update(("epoch", tag.removeprefix("epoch=")) for tag in run.tags if tag.startswith("epoch="))
    if "OUTPUT_DIR" in given:
        run.folder = Path(asked.OUTPUT_DIR).expanduser().absolute()
    else:
        Placer(output_root()).place(run)
    if path and not origin:
        _refuse_other_checkpoints(run)
    return run


def _read_request(given: Mapping[str, Any], task: str | None) -> CfgNode:
    asked = get_cfg_default()
    merge(asked, given)
    require(asked.TRAINER.NAME, "Name the method with --trainer.")
    require(asked.DATASET.NAME, "Name the data set with --dataset-config-file, or with DATASET.NAME.")
    classes = asked.DATASET.SUBSAMPLE_CLASSES
    require_choice("DATASET.SUBSAMPLE_CLASSES", classes, ("all", "base", "new"))
    if task:
        require_choice("TASK", task, list(TASKS.values()))
        asked.PROTOCOL = next(protocol for protocol in TASKS if TASKS[protocol] == task)
    if asked.PROTOCOL:
        require_choice("PROTOCOL", asked.PROTOCOL, list(TASKS))
    require(asked.PROTOCOL != "base2new" or classes != "all", "base2new needs DATASET.SUBSAMPLE_CLASSES base or new.")
    return asked


def _checkpoint(method: Method, model_dir: str | None, epoch: int | None) -> tuple[Path, Header | None]:
    require(model_dir, f"{method.id} is trained, so it cannot be evaluated without --model-dir.")
    path = find_checkpoint(Path(str(model_dir)), epoch)
    return path, read_header(path) if is_ours(path) else None


def _refuse_other_checkpoints(run: Run) -> None:
    """An authors' checkpoint does not say its seed, so two of them can be given one folder."""
    with contextlib.suppress(DamagedFile, FileNotFoundError):
        require(
            read_record(run.folder).digests.checkpoint == model_digest(run),
            f"{run.folder} holds another checkpoint's result. Give this one's --seed, or another --output-dir.",
        )


def _remaining(request: Request, from_dataset: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides that the request does not hold. A data set's file gives way to the method's."""
    recipe = find_recipe(request.method, request.protocol, request.config_file)
    settings = {key: value for key, value in from_dataset.items() if key not in recipe.settings} | dict(overrides)
    return {key: value for key, value in settings.items() if key.upper() not in _REQUEST_KEYS}


def _departures(run: Run, header: Header | None, path: Path | None) -> list[str]:
    """Tags for whatever a protocol would not have done, so that tables keep such a run apart."""
    identity = run.identity
    origin = header.identity if header else None
    tags = {}
    if path and not origin:
        tags["model"] = "imported"
    epoch = epoch_of(path) if path and path.name != MODEL_FILE else None
    if epoch and (epoch != run.cfg.OPTIM.MAX_EPOCH or run.cfg.TEST.FINAL_MODEL == "best_val"):
        tags["epoch"] = str(epoch)
    if header and header.origin and run.method.edited_since(header.origin.code):
        tags["code"] = run.method.code[:6] or "released"
    trained_classes = origin.classes if origin else "" if path else identity.classes
    if trained_classes not in ("", "base" if identity.protocol == "base2new" else "all"):
        tags["trained"] = trained_classes
    if origin and origin.protocol != identity.protocol:
        tags["recipe"] = origin.recipe
    if identity.trained_on != default_source().id and (
        identity.protocol == "transfer" or identity.trained_on != identity.dataset
    ):
        tags["source"] = identity.trained_on
    return [f"{name}={value}" for name, value in tags.items() if f"{name}={value}" not in run.tags]
