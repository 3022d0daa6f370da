"""A training step's forward and backward pass as one CUDA graph.

Launching a step's thousand small kernels from Python can take longer than running them. A graph launches
them in one call. The optimiser, the learning rate and the loss scale's update stay outside it, in plain Python.
"""

import contextlib
import functools
import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

Figures = dict[str, Tensor]
Step = Callable[..., Figures]  # from a batch's tensors: replaces the gradients, and returns the losses

# A forward pass repeats itself to the bit. Attention's backward pass adds in any order, in half precision.
_FIGURE_TOLERANCE, _GRADIENT_TOLERANCE = 1e-5, 0.05


class Unfit(Exception):
    """A graph would not do what the step does. Nothing was harmed, and the step can run without one."""


class _Outcome(NamedTuple):
    figures: Figures
    gradients: list[Tensor | None]


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class StepGraph:
    def __init__(self, step: Step, inputs: Sequence[Tensor], model: nn.Module) -> None:
        """Captures `step` and checks a replay against it. The model and torch's random streams stay as they were."""
        self._device = inputs[0].device
        self._inputs = [tensor.clone() for tensor in inputs]
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._graph = torch.cuda.CUDAGraph()

        def outcome() -> _Outcome:
            return _Outcome(step(*self._inputs), [parameter.grad for parameter in self._parameters])

        with torch.cuda.device(self._device), _side_stream(self._device) as stream:
            with _undone(model, self._device):
                outcome()  # whatever is made at first use must exist before the capture
            with _undone(model, self._device), _without_waiting():
                expected = outcome()
            with _undone(model, self._device):
                with _without_collection(), torch.cuda.graph(self._graph, stream=stream):
                    self._outcome = outcome()
                self._graph.replay()
            _compare(self._outcome, expected)

    def fits(self, inputs: Sequence[Tensor]) -> bool:
        return [(t.shape, t.dtype) for t in inputs] == [(t.shape, t.dtype) for t in self._inputs]

    def __call__(self, *inputs: Tensor) -> Figures:
        for kept, tensor in zip(self._inputs, inputs, strict=True):
            kept.copy_(tensor)
        with torch.cuda.device(self._device):
            self._graph.replay()
        for parameter, gradient in zip(self._parameters, self._outcome.gradients, strict=True):
            parameter.grad = gradient
        return {name: value.clone() for name, value in self._outcome.figures.items()}  # the next replay overwrites them


def _compare(replayed: _Outcome, eager: _Outcome) -> None:
    def flat(tensors: Sequence[Tensor | None]) -> Tensor:
        return torch.cat([tensor.flatten() for tensor in tensors if tensor is not None]).nan_to_num(0, 0, 0).double()

    for name, ours, theirs, tolerance in (
        ("losses", [*replayed.figures.values()], [*eager.figures.values()], _FIGURE_TOLERANCE),
        ("gradients", replayed.gradients, eager.gradients, _GRADIENT_TOLERANCE),
    ):
        found, expected = flat(ours), flat(theirs)
        if found.shape != expected.shape or (found - expected).norm() > tolerance * expected.norm():
            raise Unfit(f"a replay gives other {name} than the step itself")


@contextlib.contextmanager
def _undone(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Puts back what a pass may change: buffers, such as BatchNorm's, and the random streams."""
    saved = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        with torch.random.fork_rng([device]):
            yield
    finally:
        for buffer, value in saved:
            buffer.copy_(value)


@contextlib.contextmanager
def _without_waiting() -> Iterator[None]:
    """A read of a device value is found here, because in a capture it would leave CUDA unusable."""
    before = torch.cuda.get_sync_debug_mode()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Synchronization debug mode")
            torch.cuda.set_sync_debug_mode("error")
        yield
    except RuntimeError as error:
        if "synchronizing CUDA operation" not in str(error):
            raise
        raise Unfit("the step reads a value from the GPU, or copies one to it") from None
    finally:
        torch.cuda.set_sync_debug_mode(before)


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Freeing an earlier run's graph during a capture would spoil it."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextlib.contextmanager
def _side_stream(device: torch.device) -> Iterator[torch.cuda.Stream]:
    stream, main = _stream_of(device), torch.cuda.current_stream(device)
    stream.wait_stream(main)
    try:
        with torch.cuda.stream(stream):
            yield stream
    finally:
        main.wait_stream(stream)


@functools.cache
def _stream_of(device: torch.device) -> torch.cuda.Stream:
    """One for all runs, because cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)
