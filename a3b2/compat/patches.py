"""What a Dassl trainer needs changed in torch to run on our weights and on the run's device."""

import functools
from typing import Any

import torch

from a3b2.compat import stock_clip


class _OneDevice(torch.nn.DataParallel):
    def __new__(cls, module: Any, *args: Any, **kwargs: Any) -> Any:
        return module


def _load(path: Any, *args: Any, original: Any = torch.jit.load, **kwargs: Any) -> Any:
    return stock_clip.Archive() if path == stock_clip.WEIGHTS else original(path, *args, **kwargs)


def _unchanged(self: Any, *args: Any, **kwargs: Any) -> Any:
    return self


def _staying_on_cpu(move: Any) -> Any:
    def moved(self: Any, *args: Any, **kwargs: Any) -> Any:
        to_gpu = args and isinstance(args[0], str | torch.device) and torch.device(args[0]).type == "cuda"
        return move(self, *(("cpu", *args[1:]) if to_gpu else args), **kwargs)

    return moved


@functools.cache
def patch_torch(device: torch.device) -> None:
    patches: list[tuple[Any, str, Any]] = [(torch.jit, "load", _load), (torch.nn, "DataParallel", _OneDevice)]
    if device.type == "cpu":
        for kind in (torch.Tensor, torch.nn.Module):
            patches += [(kind, "cuda", _unchanged), (kind, "half", _unchanged), (kind, "to", _staying_on_cpu(kind.to))]
    elif device.index is not None:
        torch.cuda.set_device(device)  # where a bare .cuda() goes
    for owner, name, replacement in patches:
        setattr(owner, name, replacement)
