"""Importing a Dassl trainer, alone or with its repository."""

import argparse
import importlib
import importlib.util
import json
import sys
import tempfile
import types
from pathlib import Path
from typing import Any

import packaging.version
from yacs.config import CfgNode

from a3b2.compat import dassl_names, stock_clip
from a3b2.config import TASKS
from a3b2.engine import TRAINER_REGISTRY, TrainerX
from a3b2.errors import UserError
from a3b2.registry import import_error

_LONE_PACKAGE = "dassl_trainers"  # holds a lone file and its siblings, so that relative imports work
_loaded: list[Path] = []


def load_trainer(file: Path, name: str, checkout: Path | None) -> type[TrainerX]:
    module = f"{'trainers' if checkout else _LONE_PACKAGE}.{file.stem}"
    home = checkout or file.parent
    if _loaded and _loaded != [home]:
        raise UserError(f"This process has loaded the trainers of {_loaded[0]}. Use another one for {home}.")
    try:
        if not _loaded:
            _prepare(home, bool(checkout))
            _loaded.append(home)
        importlib.import_module(module)
    except Exception:
        raise import_error(file) from None
    for loaded in list(sys.modules.values()):  # a repository may hold several forks, under any name
        if stock_clip.DOWNLOAD.keys() <= getattr(loaded, "__dict__", {}).keys():
            vars(loaded).update(stock_clip.DOWNLOAD)
    return TRAINER_REGISTRY.classes[module, name]


def checkout_config(trainer: str, config_file: Path, dataset_name: str, protocol: str) -> CfgNode:
    """The config as the loaded checkout's own train.py resolves it."""
    script = sys.modules["train"]
    probe = dassl_names.get_cfg_default()
    getattr(script, "extend_cfg", lambda cfg: None)(probe)
    with tempfile.TemporaryDirectory() as folder:
        dataset_file = Path(folder, "dataset.yaml")
        dataset_file.write_text(json.dumps({"DATASET": {"NAME": dataset_name}}))
        arguments = _Arguments(
            trainer=trainer,
            config_file=str(config_file),
            dataset_config_file=str(dataset_file),
            opts=["TASK", TASKS[protocol]] if "TASK" in probe else [],
        )
        try:
            cfg = script.setup_cfg(arguments)
        except (KeyError, ValueError) as error:  # yacs's complaints
            raise UserError(f"{script.__file__} does not accept {config_file}: {error}") from None
    cfg.defrost()
    return cfg


class _Arguments(argparse.Namespace):
    def __getattr__(self, flag: str) -> None:
        """Any other flag was not given."""


def _prepare(home: Path, is_checkout: bool) -> None:
    sys.dont_write_bytecode = True  # leaves a checkout as it is
    _install(dassl_names.MODULES)
    if not importlib.util.find_spec("pkg_resources"):
        _install({"pkg_resources": {"packaging": packaging}})
    if is_checkout:
        sys.path.insert(0, str(home))
        for name in ("trainers", "datasets"):  # not ours, nor Hugging Face's
            sys.modules.pop(name, None)
            if not (home / name / "__init__.py").exists():
                _install({name: {"__path__": [str(home / name)]}})
    else:
        _install({_LONE_PACKAGE: {"__path__": [str(home)]}})
    if not (is_checkout and (home / "clip").is_dir()):
        _install(stock_clip.MODULES)
    if is_checkout:
        sys.modules.pop("train", None)
        importlib.import_module("train")


def _install(modules: dict[str, dict[str, Any]]) -> None:
    for name, contents in modules.items():
        module = sys.modules[name] = types.ModuleType(name)
        vars(module).update({"__path__": [], **contents})
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
