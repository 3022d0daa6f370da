"""Which config keys change a result, and how a change is written in a table and in a folder's name."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from a3b2.clip import Backbone
from a3b2.config import flatten
from a3b2.engine.checkpoint import find_checkpoint
from a3b2.files import digest, file_digest

_PATH_KEYS = ("OUTPUT_DIR", "RESUME", "DATASET.ROOT")
_NO_EFFECT = {
    *_PATH_KEYS,
    *("SEED", "VERSION", "VERBOSE", "USE_CUDA", "DEVICE", "DATALOADER.NUM_WORKERS", "DATALOADER.TEST.BATCH_SIZE"),
    *("TRAIN.PRINT_FREQ", "TRAIN.CHECKPOINT_FREQ", "TEST.NO_TEST", "TEST.PER_CLASS_RESULT"),
}
# These have a place of their own in an identity, so they are never part of a variant.
PLACING_KEYS = {
    *("PROTOCOL", "TRAINER.NAME", "MODEL.BACKBONE.NAME", "MODEL.BACKBONE.WEIGHTS"),
    *("DATASET.NAME", "DATASET.SOURCE", "DATASET.NUM_SHOTS", "DATASET.SUBSAMPLE_CLASSES"),
}
SCORING_KEYS = {"TEST.SPLIT": "split", "TEST.SAMPLE": "sample"}
_MAX_FOLDER_NAME = 100


def portable(cfg: CfgNode, backbone: Backbone, dataset_name: str) -> dict[str, Any]:
    """The config by dotted key, with names and digests in place of this machine's paths."""
    config = {key: value for key, value in flatten(cfg).items() if key not in _PATH_KEYS}
    config["DATASET.NAME"] = dataset_name
    config["MODEL.BACKBONE.NAME"] = backbone.name
    config["MODEL.BACKBONE.WEIGHTS"] = backbone.weights_digest() if backbone.local_file else ""
    if cfg.MODEL.INIT_WEIGHTS:
        config["MODEL.INIT_WEIGHTS"] = file_digest(find_checkpoint(Path(cfg.MODEL.INIT_WEIGHTS)))[:12]
    return config


def effective(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _NO_EFFECT}


def changes(
    stored: Mapping[str, Any], wanted: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, tuple[Any, Any]]:
    """Old and new values of the wanted keys. One that did not exist when a run was stored was at its default."""
    was = {**defaults, **stored}
    return {key: (was.get(key), value) for key, value in wanted.items() if was.get(key) != value}


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    """The changes in words, with any input that only the stored run had."""
    now = {key: None for key in stored if key.islower()} | dict(wanted)  # inputs, unlike config keys, are never retired
    return [f"{key} was {old!r}, is {new!r}" for key, (old, new) in changes(stored, now, defaults).items()]


def settings_digest(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    return digest({key: value for key, value in settings.items() if key not in defaults or defaults[key] != value})


def tags_for(keys: Iterable[str], config: Mapping[str, Any]) -> list[str]:
    leaves = [key.rpartition(".")[2] for key in effective(config)]

    def name(key: str) -> str:
        leaf = key.rpartition(".")[2]
        return SCORING_KEYS.get(key) or (leaf if leaves.count(leaf) == 1 else key)

    def text(value: Any) -> str:
        return "-".join(map(str, value)) if isinstance(value, list) else str(value)

    return sorted(f"{name(key)}={text(config[key])}" for key in keys)


def folder_name(*parts: str) -> str:
    """Readable where it can be. What had to be dropped is made up for by a digest."""
    wanted = "+".join(parts)
    name = re.sub(r"[^\w.+=@-]+", "-", wanted)[:_MAX_FOLDER_NAME]
    return name if name == wanted else f"{name.rstrip('.-')}-{digest(wanted)[:6]}"
