"""What a trainer gets when it downloads and opens one of OpenAI's archives: the same weights, as we read them."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from yacs.config import CfgNode

from a3b2.clip import Backbone, find_backbone
from a3b2.clip.openai import RELEASES
from a3b2.clip.weights import read_weights
from a3b2.compat import stock_clip

_ARCHIVE_NAMES = {release.file: name for name, release in RELEASES.items()}

_run: dict[str, Any] = {}
opened: list[str] = []  # the names of the backbones that the present trainer has read


def serve(options: CfgNode, device: torch.device) -> None:
    """The run's backbone may have local weights. Any other name, such as a teacher's, means the published ones."""
    _run.update(name=options.NAME, backbone=find_backbone(options.NAME, options.WEIGHTS), device=device)
    stock_clip.serve(_run["backbone"], device)
    opened.clear()


class _Urls(dict[str, str]):
    """`clip._MODELS`, in which every backbone's name stands for its address."""

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> str:
        return name


class _Archive:
    """Stands in for the TorchScript module, from which trainers take only the tensors."""

    def __init__(self, name: str) -> None:
        self._name = name

    def eval(self) -> "_Archive":
        return self

    def state_dict(self) -> dict[str, Tensor]:
        backbone: Backbone = _run["backbone"] if self._name == _run["name"] else find_backbone(self._name)
        stock_clip.serve(backbone, _run["device"])
        opened.append(self._name)
        return read_weights(backbone)


class _Downloaded(str):
    """The path of an empty file, because some forks open it themselves. It knows which backbone was asked for."""

    backbone: str


def _download(url: str, root: str | None = None) -> str:
    path = _Downloaded(os.devnull)
    path.backbone = url
    return path


def load_archive(file: Any, *args: Any, original: Any = torch.jit.load, **kwargs: Any) -> Any:
    """`torch.jit.load`. Some trainers name an archive on their authors' disk."""
    path = file if isinstance(file, str | Path) else getattr(file, "name", "")
    if isinstance(path, _Downloaded):
        return _Archive(path.backbone)
    if Path(path).name in _ARCHIVE_NAMES and not Path(path).exists():
        return _Archive(_ARCHIVE_NAMES[Path(path).name])
    return original(file, *args, **kwargs)


def _load(name: str, device: Any = None, jit: bool = False, download_root: str | None = None) -> tuple[Any, Any]:
    """The stock `clip.load`: a model and its preprocessing."""
    from open_clip import image_transform

    model: Any = stock_clip.build_model(_Archive(name).state_dict()).to(device or _run["device"])
    return model.float() if str(device) == "cpu" else model, image_transform(model.visual.input_resolution, False)


DOWNLOAD = {"_MODELS": _Urls({name: name for name in RELEASES}), "_download": _download}  # also for forks
STOCK = {**DOWNLOAD, "load": _load, "available_models": lambda: list(RELEASES)}
