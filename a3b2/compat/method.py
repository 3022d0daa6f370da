"""Methods that were written for Dassl: a lone trainer file, or a trainer in a CoOp-family checkout."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from yacs.config import CfgNode

from a3b2.config import get_cfg_default, merge, require
from a3b2.engine import TrainerX
from a3b2.errors import some
from a3b2.methods.code import read_code
from a3b2.methods.method import Method
from a3b2.methods.recipes import Recipe, read_recipe
from a3b2.methods.syntax import read_source
from a3b2.registry import import_error


@dataclass(frozen=True, kw_only=True)
class DasslMethod(Method):
    """A lone file. It declares no options, so its YAML and the `KEY VALUE` pairs may bring any."""

    own_process: bool = True  # it gives the names `dassl` and `clip` a meaning, and patches torch
    checkout: Path | None = None

    def _import(self) -> type[TrainerX]:
        from a3b2.compat.loading import load_trainer

        return load_trainer(self.file, self.trainer, self.checkout)

    def defaults(self) -> CfgNode:
        return get_cfg_default()

    def merge(self, cfg: CfgNode, settings: Mapping[str, Any]) -> list[str]:
        return merge(cfg, settings, allow_new=not self.checkout)

    def settle_precision(self, cfg: CfgNode) -> None:
        cfg.PRECISION = "auto"  # it casts its own tensors, as its PREC says
        if torch.backends.mps.is_available():
            cfg.DEVICE = "cpu"  # it knows only CUDA and the CPU

    def precision(self, setting: str, device: torch.device) -> str:
        return "fp32" if device.type == "cpu" else "the trainer's own"


@dataclass(frozen=True, kw_only=True)
class CheckoutMethod(DasslMethod):
    """Its recipes are the checkout's YAML files, and the checkout's train.py resolves its config."""

    def recipe(self, protocol: str, config_file: str | Path | None = None) -> Recipe:
        assert self.checkout
        folder = self.checkout / "configs" / "trainers" / self.trainer
        files = sorted(folder.glob("*.yaml"))
        names = some([file.stem for file in files], 20)
        require(config_file or len(files) == 1, f"Choose {self.id}'s YAML with --config-file: {names}")
        # Always a chosen file, so that a second YAML in the folder renames no run. train.py may vary any key.
        return replace(read_recipe(config_file or files[0], folder, None), varies_all=True)

    def recipe_config(self, recipe: Recipe, dataset: str, trained_on: str, shots: int, protocol: str) -> CfgNode:
        from a3b2.compat.loading import checkout_config

        self.load()
        return checkout_config(self.trainer, recipe.file, dataset, protocol)


def imports_dassl(file: Path) -> bool:
    return any(name.partition(".")[0] == "dassl" for name in read_source(file).imports)


def dassl_methods(file: Path, checkout: Path | None) -> list[DasslMethod]:
    """The trainers in a file, found without importing it."""
    try:
        nodes = ast.walk(ast.parse(file.read_bytes(), file))
    except SyntaxError:
        raise import_error(file) from None
    names = [
        node.name
        for node in nodes
        if isinstance(node, ast.ClassDef) and any("TRAINER_REGISTRY" in ast.unparse(d) for d in node.decorator_list)
    ]
    kind, label = (CheckoutMethod, checkout.name) if checkout else (DasslMethod, file.stem)
    also = [checkout / "train.py", *sorted(checkout.glob("clip/*.py"))] if checkout else []
    code = read_code(file, also, checkout)
    return [
        kind(id=f"{label}:{name}", trainer=name, file=file, code=code, label=label, checkout=checkout) for name in names
    ]
