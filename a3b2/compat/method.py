"""Methods that were written for Dassl: a lone trainer file, or a trainer in a CoOp-family checkout."""

import ast
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from yacs.config import CfgNode

from a3b2.compat import keys
from a3b2.config import add_key, flatten, merge, read_yaml, require
from a3b2.data import DatasetInfo
from a3b2.data.finding import is_file
from a3b2.engine import TrainerX
from a3b2.errors import some, warn_once
from a3b2.files import digest
from a3b2.methods.code import read_code, source_files
from a3b2.methods.method import Method, Setup
from a3b2.methods.recipes import Recipe, read_recipe
from a3b2.methods.syntax import read_source
from a3b2.registry import import_error

if TYPE_CHECKING:
    from a3b2.compat.script import Script

_FLAGS = "FLAGS."  # begins the keys that stand for the flags of a checkout's own train.py


@dataclass(frozen=True, kw_only=True)
class DasslMethod(Method):
    """A lone file. It declares no options, so its YAML and the `KEY VALUE` pairs may bring any."""

    more_transforms: ClassVar[tuple[str, ...]] = keys.TRANSFORMS

    own_process: bool = True  # it gives the names `dassl` and `clip` a meaning, and patches torch
    checkout: Path | None = None

    def _import(self) -> type[TrainerX]:
        from a3b2.compat.loading import load_trainer
        from a3b2.compat.patches import allow_second_derivatives

        if any(b"create_graph" in file.read_bytes() for file, _ in self.code.sources):
            allow_second_derivatives()
        return load_trainer(self.file, self.trainer, self.checkout)

    def defaults(self) -> CfgNode:
        return keys.get_cfg_default()

    def recipe_config(self, recipe: Recipe, setup: Setup) -> CfgNode:
        cfg = super().recipe_config(recipe, setup)
        cfg[keys.REVISION_KEY] = keys.REVISION
        return cfg

    def more_parts(self) -> list[str]:
        return [f"{keys.REVISION_KEY} {keys.REVISION}"]

    def merge(self, cfg: CfgNode, settings: Mapping[str, Any]) -> list[str]:
        return merge(cfg, settings, allow_new=True)

    def settle_precision(self, cfg: CfgNode) -> None:
        cfg.PRECISION = "auto"  # it casts its own tensors, as its PREC says
        if torch.backends.mps.is_available():
            cfg.DEVICE = "cpu"  # it knows only CUDA and the CPU

    def precision(self, setting: str, device: torch.device) -> str:
        return "fp32" if device.type == "cpu" else "the trainer's own"


@dataclass(frozen=True, kw_only=True)
class CheckoutMethod(DasslMethod):
    """Its recipes are the checkout's YAML files, and the checkout's train.py resolves its config."""

    checkout: Path

    def recipe(self, protocol: str, config_file: str | Path | None = None) -> Recipe:
        """`config_file` is a path, or the end of one below configs/. The trainer's own folder comes first."""
        files = sorted((self.checkout / "configs").rglob("*.yaml"))
        files = [file for file in files if "datasets" not in file.relative_to(self.checkout).parts]
        if config_file:
            name = f"{Path(config_file).as_posix().removesuffix('.yaml')}.yaml"
            named = [file for file in files if file.as_posix().endswith(f"/{name}")]
            files = named if named and not is_file(config_file) else [Path(config_file)]
        files = [file for file in files if file.parent.name == self.trainer] or files
        names = some([f"{file.parent.name}/{file.stem}" for file in files], 20)
        require(len(files) == 1, f"Choose {self.id}'s YAML with --config-file: {names}")
        # Always a chosen file, so that a second YAML in the folder renames no run. train.py may vary any key.
        return replace(read_recipe(files[0], files[0].parent, None), varies_all=True)

    def recipe_config(self, recipe: Recipe, setup: Setup) -> CfgNode:
        """Without the user's pairs and flags, except the flags that train.py cannot do without."""
        flags = _flags(self._spelt(setup.overrides))
        return self._resolve(recipe, setup, {name: v for name, v in flags.items() if self._script.requires(name)}, {})

    def merge(self, cfg: CfgNode, settings: Mapping[str, Any]) -> list[str]:
        settings = self._spelt(settings)
        for name, value in _flags(settings).items():
            add_key(cfg, _FLAGS + name, value)
        # Some published scripts set keys that their trainer reads and their train.py forgot to declare.
        undeclared = {key: settings[key] for key in settings.keys() - flatten(cfg).keys() if self._reads(key)}
        merge(cfg, undeclared, allow_new=True)
        return merge(cfg, settings)

    def follow_overrides(self, cfg: CfgNode, recipe: Recipe, setup: Setup, overridden: Sequence[str]) -> None:
        now = flatten(cfg)
        without = flatten(self.recipe_config(recipe, setup))
        pairs = {key: now[key] for key in overridden if key in without and key != "DEVICE"}
        for key, value in flatten(self._resolve(recipe, setup, _flags(now), pairs)).items():
            if key not in pairs and value != without.get(key):
                add_key(cfg, key, value)
            elif key in pairs and value != pairs[key]:
                warn_once(f"{self.label}'s train.py would replace your {key} with {value!r}. Yours is used.")

    def more_parts(self) -> list[str]:
        """Also whatever its files for the data sets say beyond their names."""
        settings = [flatten(read_yaml(file)) for file in self._dataset_files]
        return [*super().more_parts(), digest([str(its) for its in settings if len(its) > 1])]

    def files_digest(self, *settings: Mapping[str, Any]) -> str:
        """An option may name a file by its path in the checkout."""

        def located(value: Any) -> Any:
            inside = isinstance(value, str) and not is_file(value) and is_file(self.checkout / value)
            return str(self.checkout / value) if inside else value

        return super().files_digest(*({key: located(value) for key, value in group.items()} for group in settings))

    @property
    def _script(self) -> "Script":
        from a3b2.compat.loading import script_of

        self.load()
        return script_of(self.checkout)

    @property
    def _dataset_files(self) -> list[Path]:
        return sorted(self.checkout.glob("configs/datasets/**/*.yaml"))

    def _dataset_file(self, dataset: DatasetInfo) -> Path | None:
        settings = {file: flatten(read_yaml(file)) for file in self._dataset_files}
        ranks = {
            file: (file.stem != dataset.id, len(file.parts), len(file.stem))
            for file in settings
            if settings[file].get("DATASET.NAME") == dataset.name
        }
        best = [file for file in ranks if ranks[file] == min(ranks.values())]
        if any(settings[file] != settings[best[0]] for file in best):
            warn_once(f"{some(best)} differ, so none is read by itself. Give the settings that you mean as pairs.")
            return None
        return best[0] if best else None

    def _reads(self, key: str) -> bool:
        return bool(re.search(rf"cfg\.{re.escape(key)}(?![\w.])".encode(), self.file.read_bytes()))

    def _spelt(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        def spelling(key: str) -> str:
            return _FLAGS + self._script.flag_name(key[len(_FLAGS) :]) if key.upper().startswith(_FLAGS) else key

        return {spelling(key): value for key, value in settings.items()}

    def _resolve(self, recipe: Recipe, setup: Setup, flags: Mapping[str, Any], pairs: Mapping[str, Any]) -> CfgNode:
        cfg = self._script.config(self.trainer, (recipe.file, self._dataset_file(setup.dataset)), setup, flags, pairs)
        cfg.update({keys.REVISION_KEY: keys.REVISION, "DEVICE": "auto"})  # not the GPU that its authors used
        return cfg


def _flags(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(_FLAGS): value for key, value in settings.items() if key.startswith(_FLAGS)}


def imports_dassl(file: Path) -> bool:
    return any(name.partition(".")[0] == "dassl" for name in read_source(file).imports)


def trainer_files(checkout: Path) -> list[Path]:
    """Those that train.py imports, wherever they lie, and then the others in trainers/."""
    imported = source_files([checkout / "train.py"], checkout)
    own = [file for file in imported[1:] if file.is_relative_to(checkout) and checkout / "dassl" not in file.parents]
    return list(dict.fromkeys([*own, *sorted(checkout.glob("trainers/[!_.]*.py"))]))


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
    if not names:
        return []
    label = checkout.name if checkout else file.stem
    also = [checkout / "train.py", *sorted(checkout.glob("clip/*.py"))] if checkout else []
    common: dict[str, Any] = {"file": file, "code": read_code(file, also, checkout), "label": label}
    kind = functools.partial(CheckoutMethod, checkout=checkout) if checkout else DasslMethod
    return [kind(id=f"{label}:{name}", trainer=name, **common) for name in names]
