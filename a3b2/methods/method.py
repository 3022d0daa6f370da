"""A method that was written for this engine, and how its file is imported."""

import functools
import importlib
import os
import sys
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from yacs.config import CfgNode

from a3b2.config import CONFIGS, add_key, flatten, get_cfg_default, merge, read_yaml, require, require_choice
from a3b2.data import DatasetInfo
from a3b2.engine import TRAINER_REGISTRY, TrainerX
from a3b2.engine.hardware import pick_precision
from a3b2.errors import some
from a3b2.files import STORED_CHARACTERS, digest
from a3b2.methods.code import TRAINERS, Code, content_digest, option_files_digest, part_name, read_code
from a3b2.methods.recipes import Recipe, read_recipe
from a3b2.registry import import_error
from a3b2.shipped import SHIPPED


@dataclass(frozen=True, kw_only=True)
class Setup:
    """All that a method's settings may depend on."""

    protocol: str
    dataset: DatasetInfo
    trained_on: str  # the id of that data set, or of a transfer's source
    classes: str
    shots: int
    seed: int
    root: str
    evaluation: bool
    overrides: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Method:
    """A trainer that was written for this engine. `a3b2.compat.method` has those written for Dassl."""

    more_transforms: ClassVar[tuple[str, ...]] = ()  # that INPUT.TRANSFORMS may name, beside the engine's

    id: str
    trainer: str  # the class's name
    file: Path
    code: Code
    label: str = ""  # of its plug-in
    node: str = ""  # its options lie under TRAINER.<this>
    own_process: bool = False  # whether it can only be loaded in a fresh one

    @property
    def shipped(self) -> bool:
        return not self.label and part_name(self.file) in SHIPPED.parts

    @property
    def is_zero_shot(self) -> bool:
        """Whether no setting of training can matter. A user's method may read its shots without training on them."""
        return self.shipped and not self.load().learns()

    def serves(self, protocol: str) -> bool:
        """Whether a shipped method can be tested on the protocol's classes. Of others, planning will tell."""
        if not self.shipped or protocol == "fewshot":
            return True
        trainer, name = self.load(), "base2new" if protocol == "base2new" else "transfer"
        self.merge(cfg := self.defaults(), self.recipe(name).settings)
        return not trainer.is_class_specific(cfg) or (protocol == "domaingen" and bool(trainer.per_class()))

    def load(self) -> type[TrainerX]:
        # Python keeps the sources that it has imported, but a data file may be read at any time.
        watched = self.code.data + (() if self in _loaded else self.code.sources)
        edited = [file for file, content in watched if not file.is_file() or content_digest(file) != content]
        require(
            not edited,
            f"{some(edited)} was edited after this sweep began. Give the command again. "
            "If the method writes that file itself, let it write into self.output_dir.",
        )
        if self not in _loaded:
            _loaded[self] = self._import()
        return _loaded[self]

    def _import(self) -> type[TrainerX]:
        require(not _is_stale(self.file, self.code), f"Python has imported other code of {self.id}. Start it again.")
        return TRAINER_REGISTRY.classes[_import_file(self.file, self.code), self.trainer]

    def files_digest(self, *settings: Mapping[str, Any]) -> str:
        """Of the files that these settings name. No option of a shipped method is a path."""
        return option_files_digest(*settings) if self.code.version else ""

    def recipe(self, protocol: str, config_file: str | Path | None = None) -> Recipe:
        """The given file, or else the method's own for this protocol, or else the general one."""
        folder = CONFIGS / "trainers" / self.trainer
        own = [self.file.with_suffix(".yaml")]
        if not self.label:
            own.append(folder / f"{protocol}.yaml")
        return read_recipe(config_file, folder, next(filter(_is_recipe, own), CONFIGS / "trainers/general.yaml"))

    def defaults(self) -> CfgNode:
        cfg = get_cfg_default()
        # PREC is how the authors' YAML files ask for a precision.
        for key, value in {"PREC": "", **flatten(self.load().options)}.items():
            add_key(cfg, f"TRAINER.{self.load().node_name()}.{key}", value)
        return cfg

    @functools.cached_property
    def flat_defaults(self) -> dict[str, Any]:
        return flatten(self.defaults())

    def recipe_config(self, recipe: Recipe, setup: Setup) -> CfgNode:
        cfg = self.defaults()
        self.merge(cfg, recipe.settings | recipe.for_training(setup.trained_on, setup.shots))
        return cfg

    def follow_overrides(self, cfg: CfgNode, recipe: Recipe, setup: Setup, overridden: Sequence[str]) -> None:
        """Sets whatever the method derives from the keys that the user has given."""

    def more_parts(self) -> list[str]:
        """Whatever shapes its results beside its code, its recipe and the files that its options name."""
        return []

    def merge(self, cfg: CfgNode, settings: Mapping[str, Any]) -> list[str]:
        return merge(cfg, settings)

    def settle_precision(self, cfg: CfgNode) -> None:
        """fp16 and amp both mean the fast precision, which is the default here."""
        options = cfg.TRAINER[self.load().node_name()]
        require_choice("PREC", options.PREC or "amp", ("fp16", "amp", "fp32"))
        if options.PREC == "fp32" and cfg.PRECISION == "auto":
            cfg.PRECISION = "fp32"
        options.PREC = ""

    def precision(self, setting: str, device: torch.device) -> str:
        return pick_precision(setting, device)


_loaded: dict[Method, type[TrainerX]] = {}
_imported: dict[str, Code] = {}  # what this process has imported, by module


def _is_recipe(file: Path) -> bool:
    """A study of mine.py may be called mine.yaml too."""
    return file.is_file() and "method" not in read_yaml(file)


def methods_in(file: Path, plugin: bool) -> list[Method]:
    code, label = read_code(file), file.stem if plugin else ""
    stale, module = _is_stale(file, code), _import_file(file, code)
    classes = {name: cls for (source, name), cls in TRAINER_REGISTRY.classes.items() if source == module}
    methods = []
    for name, cls in classes.items():
        id = file.stem if not label and len(classes) == 1 else f"{file.stem}:{name}"
        method = Method(id=id, trainer=name, file=file, code=code, label=label, node=cls.node_name(), own_process=stale)
        methods.append(method)
        if not stale:
            _loaded[method] = cls
    return methods


def _is_stale(file: Path, code: Code) -> bool:
    """Whether this process has imported one of the method's modules with other contents, as a notebook may have."""
    modules = {path: read_code(path) for path, _ in code.sources[1:]} | (
        {file: code} if file.parent == TRAINERS else {}
    )
    now = {part_name(path) or os.path.relpath(path, file.parent): its_code for path, its_code in modules.items()}
    return {name: _imported.setdefault(name, code) for name, code in now.items()} != now


def _import_file(file: Path, code: Code) -> str:
    """Returns the module's name. Each version of a plug-in is a module of its own."""
    plugin = file.parent != TRAINERS
    version = digest([str(file), code.version])[:STORED_CHARACTERS]
    name = f"a3b2_plugin_{version}" if plugin else f"a3b2.trainers.{file.stem}"
    try:
        if plugin and name not in sys.modules:
            module = sys.modules[name] = types.ModuleType(name)
            module.__file__ = str(file)
            if str(file.parent) not in sys.path:
                sys.path.append(str(file.parent))  # for the helpers that lie beside it
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
        importlib.import_module(name)
    except Exception:
        sys.modules.pop(name, None)
        raise import_error(file) from None
    return name
