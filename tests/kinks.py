"""ReLU has two gradients at zero, and fp32 cannot tell on which side of it an input of almost zero lies.

MMA's reference case has such an input: 3e-5 in fp64, among values of about 12 whose fp32 error is 4e-5.
One matrix-product library puts it above zero and another below, and both are right.
"""

import itertools

import torch
from torch.overrides import TorchFunctionMode

ROUNDING = 1e-5  # of a tensor's mean magnitude


class Kinks(TorchFunctionMode):
    """Counts the ReLU inputs that are within rounding of zero, and mirrors those numbered in `mirrored`."""

    def __init__(self, mirrored=()):
        super().__init__()
        self.mirrored, self.count = mirrored, 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.relu, torch.nn.functional.relu):
            x = args[0].detach()
            shift = torch.zeros_like(x)
            for index in map(tuple, (x.abs() < ROUNDING * x.abs().mean()).nonzero().tolist()):
                if self.count in self.mirrored:
                    shift[index] = -2 * x[index] if x[index] else torch.finfo().tiny
                self.count += 1
            args = (args[0] + shift, *args[1:])
        return function(*args, **(kwargs or {}))


def sides_of_kinks():
    """Contexts to compute in: first as it comes, then with one or two such inputs on their other side."""
    plain = Kinks()
    yield plain
    for size in (1, 2):
        yield from map(Kinks, itertools.combinations(range(plain.count), size))
