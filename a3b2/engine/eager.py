"""torch's optimisers, without the import of its compiler, which takes longer than importing torch."""

import functools
import inspect
from typing import TypeVar

import torch

Optimizer = TypeVar("Optimizer", bound=torch.optim.Optimizer)

# Their only decorators prepare them for `torch.compile`, and import it at the first call.
_DECORATED = ("add_param_group", "zero_grad", "state_dict", "load_state_dict")


def eager(optimizer: type[Optimizer]) -> type[Optimizer]:
    """A subclass that does the same arithmetic. It cannot be compiled or differentiated through."""
    return _subclass(optimizer)  # type: ignore[arg-type]


@functools.cache
def _subclass(optimizer: type[torch.optim.Optimizer]) -> type:
    methods = {name: inspect.unwrap(getattr(optimizer, name)) for name in _DECORATED}
    step = torch.no_grad()(inspect.unwrap(optimizer.step))
    return type(optimizer.__name__, (optimizer,), {**methods, "step": step})
