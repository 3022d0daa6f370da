"""The operators that a piece of code calls, below autograd and autocast. On a GPU, each is about one kernel launch."""

from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_NO_KERNEL = {"_unsafe_view", "empty", "empty_like", "empty_strided", "new_empty"}


class Call(NamedTuple):
    name: str
    tensors: tuple[tuple[str, torch.dtype, torch.Size], ...]  # the device, type and shape of inputs and outputs
    constants: tuple[Any, ...]  # all other arguments


class Operators(TorchDispatchMode):
    """Lists every call but views and allocations."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = function.overloadpacket.__name__
        if not (function.is_view or name in _NO_KERNEL or function.namespace in ("profiler", "prim")):
            arguments = tree_leaves((args, kwargs))
            tensors = [leaf for leaf in (*arguments, *tree_leaves(result)) if isinstance(leaf, torch.Tensor)]
            constants = tuple(leaf for leaf in arguments if not isinstance(leaf, torch.Tensor))
            self.calls.append(Call(name, tuple((t.device.type, t.dtype, t.shape) for t in tensors), constants))
        return result
