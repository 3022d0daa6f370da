"""The helpers of `dassl.utils`: meters, files and checkpoints."""

import io
import json
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from a3b2.config import require_choice
from a3b2.engine.checkpoint import find_checkpoint, is_ours, read_checkpoint
from a3b2.engine.dassl_checkpoint import is_untrained, read_dassl_file
from a3b2.files import write_atomically

AS_BUILT = "as_built."  # in our checkpoints, before the name of a buffer that training has not changed
_KEPT_SHARE = 0.9  # of a moving average, at each update


class AverageMeter:
    def __init__(self, ema: bool = False) -> None:
        self.ema = ema
        self.reset()

    def reset(self) -> None:
        self.val = self.avg = self.sum = self.count = 0.0

    def update(self, val: Any, n: int = 1) -> None:
        self.val = val.item() if torch.is_tensor(val) else val
        self.sum, self.count = self.sum + n * self.val, self.count + n
        self.avg = self.val + _KEPT_SHARE * (self.avg - self.val) if self.ema else self.sum / self.count


class MetricMeter:
    def __init__(self, delimiter: str = " ") -> None:
        self.delimiter, self.meters = delimiter, defaultdict[str, AverageMeter](AverageMeter)

    def update(self, input_dict: Mapping[str, Any] | None) -> None:
        for name, value in (input_dict or {}).items():
            self.meters[name].update(value)

    def __str__(self) -> str:
        return self.delimiter.join(f"{name} {meter.val:.4f} ({meter.avg:.4f})" for name, meter in self.meters.items())


def save_checkpoint(
    state: dict[str, Any],
    save_dir: str | Path,
    is_best: bool = False,
    remove_module_from_keys: bool = True,
    model_name: str = "",
) -> None:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    for name in [model_name or f"model.pth.tar-{state['epoch']}", *(["model-best.pth.tar"] if is_best else [])]:
        write_atomically(Path(save_dir, name), buffer.getvalue())


def load_checkpoint(fpath: str) -> dict[str, Any]:
    file = find_checkpoint(Path(fpath))
    if not is_ours(file):
        return read_dassl_file(file)
    tensors, header = read_checkpoint(file)
    state = {name.removeprefix(AS_BUILT): tensor for name, tensor in tensors.items()}
    return {"state_dict": state, "epoch": header.history.epochs, "val_result": None}


def load_pretrained_weights(model: nn.Module, weight_path: str) -> None:
    """Loads the tensors that fit. For MODEL.INIT_WEIGHTS the engine then loads the same file again, strictly."""
    stored, shapes = load_checkpoint(weight_path), {name: t.shape for name, t in model.state_dict().items()}
    tensors = {name.removeprefix("module."): t for name, t in stored.get("state_dict", stored).items()}
    fitting = {name: t for name, t in tensors.items() if shapes.get(name) == t.shape and not is_untrained(name, ())}
    if not fitting:
        warnings.warn(f"No tensor of {weight_path} fits the model, so none was loaded.", stacklevel=2)
    model.load_state_dict(fitting, strict=False)


def count_num_param(model: nn.Module | None = None, params: Iterable[Any] = ()) -> int:
    """`params` may be an optimiser's groups."""
    groups = params if model is None else model.parameters()
    return sum(t.numel() for group in groups for t in (group["params"] if isinstance(group, dict) else [group]))


def listdir_nohidden(path: str, sort: bool = False) -> list[str]:
    """Always sorted, so that a seed draws the same shots on every file system."""
    return sorted(entry.name for entry in Path(path).iterdir() if not entry.name.startswith("."))


def write_json(obj: object, fpath: str) -> None:
    write_atomically(Path(fpath), json.dumps(obj, indent=4).encode())


def check_availability(requested: str, available: Iterable[str]) -> None:
    require_choice("name", requested, list(available))
