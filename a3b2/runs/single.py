"""One run, from what CoOp's train.py is given."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from a3b2.config import TASKS, flatten, get_cfg_default, merge, read_yaml, require, require_choice
from a3b2.data import ensure_dataset, find_dataset
from a3b2.engine.checkpoint import MODEL_FILE, Header, epoch_of, find_checkpoint, read_header
from a3b2.records import RESULT_FILE, DamagedFile, read_record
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
    root: str,
    output: Path,
    config_file: str | None = None,
    dataset_config_file: str | None = None,
    eval_only: bool = False,
    model_dir: str | None = None,
    load_epoch: int | None = None,
) -> Run:
    """`root` and `output` serve when the config has no DATASET.ROOT or OUTPUT_DIR."""
    from_dataset = flatten(read_yaml(Path(dataset_config_file))) if dataset_config_file else {}
    from_method = flatten(read_yaml(Path(config_file))) if config_file and Path(config_file).is_file() else {}
    given = {
        k.upper(): v for k, v in {**from_dataset, **from_method, **overrides}.items() if k.upper() in _REQUEST_KEYS
    }
    asked = get_cfg_default()
    merge(asked, given)
    require(asked.TRAINER.NAME, "Name the method with --trainer.")
    require(asked.DATASET.NAME, "Name the data set with --dataset-config-file, or with DATASET.NAME.")
    require(eval_only or not (model_dir or load_epoch), "--model-dir and --load-epoch need --eval-only.")
    classes = asked.DATASET.SUBSAMPLE_CLASSES
    require_choice("DATASET.SUBSAMPLE_CLASSES", classes, ("all", "base", "new"))
    method = catalog.find(asked.TRAINER.NAME)
    trains = method.load().trains
    # TASK is how MMRL's scripts name the protocol and ask for the authors' values for the data set.
    task = overrides.get("TASK")
    if task:
        require_choice("TASK", task, list(TASKS.values()))
        asked.PROTOCOL = next(protocol for protocol in TASKS if TASKS[protocol] == task)
        overrides = {key: value for key, value in overrides.items() if key != "TASK"}
    require(asked.PROTOCOL != "base2new" or classes != "all", "base2new needs DATASET.SUBSAMPLE_CLASSES base or new.")
    dataset = find_dataset(asked.DATASET.NAME)

    path, header = None, None
    if eval_only and trains:
        require(model_dir, f"{method.id} is trained, so it cannot be evaluated without --model-dir.")
        path = find_checkpoint(Path(str(model_dir)), load_epoch)
        header = read_header(path) if path.suffix == ".safetensors" else None
    origin = header.origin.identity if header and header.origin else None

    if origin:
        require(origin.method == method.id, f"{path} was trained with {origin.method}, not with {method.id}.")
        trained_on = origin.trained_on
    elif asked.DATASET.SOURCE:
        require(eval_only, "DATASET.SOURCE is for --eval-only.")
        trained_on = find_dataset(asked.DATASET.SOURCE).id
    else:  # CoOp's scripts give neither shots nor classes exactly when they test a transfer
        trained_on = (
            default_source().id if path and classes == "all" and "DATASET.NUM_SHOTS" not in given else dataset.id
        )
    source_run = "transfer" in (asked.PROTOCOL, Path(config_file or "").stem, origin and origin.protocol)
    require_choice("PROTOCOL", asked.PROTOCOL or "transfer", list(TASKS))

    request = Request(
        method=method,
        protocol="base2new"
        if classes != "all"
        else "transfer"
        if source_run or trained_on != dataset.id
        else "fewshot",
        dataset=dataset,
        trained_on=trained_on,
        classes=classes,
        shots=origin.shots if origin else asked.DATASET.NUM_SHOTS,
        seed=origin.seed if origin else asked.SEED,
        root=asked.DATASET.ROOT or root,
        config_file=config_file,
        shipped_options=bool(task) and not method.foreign,
        trained=header,
    )
    run = describe(
        dataclasses.replace(request, overrides=_remaining(method, request, from_dataset, overrides)),
        eval_only,
    )
    ensure_dataset(dataset, run.cfg.DATASET.ROOT)
    bind_data(run)
    if trains:
        run.tags += _departures(run, header, path)
    run.model = path
    run.settings.update(("epoch", tag.removeprefix("epoch=")) for tag in run.tags if tag.startswith("epoch="))
    if "OUTPUT_DIR" in given:
        run.folder = Path(asked.OUTPUT_DIR).expanduser().absolute()
    else:
        Placer(output).place(run)
    if path and not origin and (run.folder / RESULT_FILE).exists():
        with contextlib.suppress(DamagedFile):
            require(
                read_record(run.folder).digests.checkpoint == model_digest(run),
                f"{run.folder} holds another checkpoint's result. Give this one's --seed, or another --output-dir.",
            )
    return run


def _remaining(
    method: Method, request: Request, from_dataset: Mapping[str, Any], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """The overrides that the request does not hold. A data set's file gives way to the method's."""
    recipe = find_recipe(method, request.protocol, request.config_file)
    settings = {key: value for key, value in from_dataset.items() if key not in recipe.settings} | dict(overrides)
    return {key: value for key, value in settings.items() if key.upper() not in _REQUEST_KEYS}


def _departures(run: Run, header: Header | None, path: Path | None) -> list[str]:
    """Tags for whatever a protocol would not have done, so that tables keep such a run apart."""
    identity = run.identity
    origin = header.origin.identity if header and header.origin else None
    tags = {}
    if path and not origin:
        tags["model"] = "imported"
    epoch = epoch_of(path) if path and path.name != MODEL_FILE else None
    if epoch and (epoch != run.cfg.OPTIM.MAX_EPOCH or run.cfg.TEST.FINAL_MODEL == "best_val"):
        tags["epoch"] = str(epoch)
    if header and header.origin and header.origin.code != run.settings.get("plug-in code", ""):
        tags["code"] = run.settings["plug-in code"][:6]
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
