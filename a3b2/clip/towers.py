"""The transformer towers, of CLIP and of SigLIP. Blocks are numbered from 1.

A method edits the tokens that `embed` gives, and passes hooks to `encode`:

- `before(number, tokens)` returns the tokens that enter a block;
- `beside(number, normed, counts)` returns what to add to a block's output, or None. `normed` is the
  block's input after its first LayerNorm, and `counts` says how often each of its tokens counts.

`tuned` and `beside_projections` give views of a tower that change its own layers.
"""

import copy
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from a3b2.clip.architecture import TowerShape
from a3b2.clip.backbone import Backbone
from a3b2.clip.block import PROJECTIONS, Block, Term, layer_norm
from a3b2.clip.kernels import autocast
from a3b2.clip.tokens import Tokens
from a3b2.errors import UserError, require_known, some

T = TypeVar("T", bound=Tokens)
AnyTower = TypeVar("AnyTower", bound="Tower")
Value = TypeVar("Value")
Before = Callable[[int, T], T]
Beside = Callable[[int, Tensor, Tensor], Tensor | None]
_Pair = tuple[Tensor, Tensor]

_ACTIVATION_BYTES = 3 << 30  # where the device has no memory of its own
_CPU_BATCH_ROWS, _GPU_BATCH_ROWS = 2048, 65536
_BLOCK = re.compile(r"transformer\.resblocks\.(\d+)\.")
_POOL = "pool."  # SigLIP's pooling head, which is a block too


class Tower(Generic[T]):
    final_norm: str
    projection_name: str
    entry_name: str  # of the tensors that `_enter` applies before the first block
    _beside_mlp = False

    def __init__(self, tensors: dict[str, Tensor], shape: TowerShape, backbone: Backbone, dtype: torch.dtype):
        self.tensors, self.shape, self.backbone, self.dtype = tensors, shape, backbone, dtype
        self.width, self.depth = shape.width, shape.depth
        self._one = tensors[f"{self.final_norm}.bias"].new_ones(1)
        self._prefixes = [f"transformer.resblocks.{index}." for index in range(self.depth)]
        self._prefixes += [_POOL] if f"{_POOL}latent" in tensors else []
        self._blocks = [Block(_under(prefix, tensors), shape, dtype) for prefix in self._prefixes]
        # The names of a view's tuned tensors and terms, by the stage that uses them.
        self._changes: list[frozenset[str]] = [frozenset()] * (self.depth + 2)

    @property
    def projection(self) -> Tensor:
        return self.tensors[self.projection_name]

    def names_after(self, depth: int) -> list[str]:
        """The tensors that are used after that many blocks: the later blocks', and those that make the feature."""
        return [name for name in self.tensors if self._stage(name) > depth and not name.startswith(self.entry_name)]

    def _stage(self, name: str) -> int:
        """When a tensor or projection is used: 0 in `embed`, n in block n, and depth + 1 after the last block."""
        if block := _BLOCK.match(name):
            return int(block[1]) + 1
        if name.startswith((self.final_norm, self.projection_name, _POOL)):
            return self.depth + 1
        return 1 if name.startswith(self.entry_name) else 0

    def tuned(self: AnyTower, tensors: Mapping[str, Tensor]) -> AnyTower:
        """A view of this tower in which trainable tensors stand in for the named ones."""
        require_known("tensor", tensors, self.tensors)
        for name, tensor in tensors.items():
            if tensor.shape != (shape := self.tensors[name].shape):
                raise UserError(f"{name} is {tuple(shape)}, and the tensor to tune it is {tuple(tensor.shape)}.")
        return self._changed(tensors, {})

    def beside_projections(self: AnyTower, terms: Mapping[str, Term]) -> AnyTower:
        """A view of this tower that adds `term(x)` to the output of each named projection, whose input is `x`."""
        require_known("projection", terms, {prefix + name for prefix in self._prefixes for name in PROJECTIONS})
        return self._changed({}, terms)

    def _changed(self: AnyTower, tensors: Mapping[str, Tensor], terms: Mapping[str, Term]) -> AnyTower:
        tower = copy.copy(self)
        tower.tensors, tower._changes = {**self.tensors, **tensors}, list(self._changes)
        for name in (*tensors, *terms):
            if name in self._changes[stage := self._stage(name)]:
                raise UserError(f"This view already changes {name}, and a second change would replace the first.")
            tower._changes[stage] |= {name}
        tower._blocks = [
            block.changed(_under(prefix, tensors), _under(prefix, terms))
            for prefix, block in zip(self._prefixes, self._blocks, strict=True)
        ]
        return tower

    def beside_mlp(self: AnyTower) -> AnyTower:
        """A view of this tower whose `beside` hook reads the input of a block's MLP instead."""
        tower = copy.copy(self)
        tower._beside_mlp = True
        return tower

    def batch_size(self, tokens: T) -> int:
        """How many such sequences to evaluate at a time: on a CPU, few enough to stay in cache."""
        return max((_CPU_BATCH_ROWS if tokens.x.is_cpu else _GPU_BATCH_ROWS) // tokens.x.shape[1], 1)

    def advance(self, tokens: T, depth: int, before: Before[T] | None = None, beside: Beside | None = None) -> T:
        """Runs the blocks up to number `depth`. The result can be kept and continued more than once."""
        self._require_no_bypass(tokens)
        for number in range(tokens.depth + 1, depth + 1):
            tokens = self._step(tokens, number, before, beside, read=0)
        return tokens

    def outputs(
        self, tokens: T, before: Before[T] | None = None, beside: Beside | None = None, count: int = 1
    ) -> Tensor:
        """An image's first `count` tokens, or each prompt's last token, after the final LayerNorm."""
        tokens = self.advance(tokens, self.depth - 1, before, beside)
        return self._normalise(self._step(tokens, self.depth, before, beside, count).x, self.final_norm)

    def probe(self, tokens: T, queries: Tensor) -> Tensor:
        """Features of extra tokens that read each image or prompt, and that nothing reads in turn."""
        self._require_no_bypass(tokens)
        tokens = self._enter(tokens)
        readers = len(queries)
        queries = self._enter_queries(tokens, queries)
        for number, block in enumerate(self._blocks[: self.depth], 1):
            normed = block.normalise(tokens.x)
            *query, key, value = block.query_key_value(normed) if number < self.depth else block.key_value(normed)
            step = functools.partial(self._read, block, tokens, key, value, readers)
            queries = self._bounded(block, step, queries, block.normalise(queries))[0]
            if query:
                tokens = dataclasses.replace(
                    tokens, x=block.finish(tokens.x, tokens.attend(query[0], key, value, 0))[0]
                )
        return self._project(self._normalise(queries, self.final_norm)).view(-1, readers, self.backbone.embed_dim)

    def _require_no_bypass(self, tokens: T) -> None:
        if missed := frozenset().union(*self._changes[: tokens.depth + 1]) - tokens.changes:
            raise UserError(
                f"{some(sorted(missed))} would never train, because these tokens were made without them. "
                "Call embed and advance on the same view of the tower as encode, or leave those names out."
            )

    def _step(self, tokens: T, number: int, before: Before[T] | None, beside: Beside | None, read: int) -> T:
        """One block. With `read`, only the tokens that are read out get past its keys and values."""
        block = self._blocks[number - 1]
        tokens = self._enter(tokens) if number == 1 else tokens
        tokens = before(number, tokens) if before else tokens
        context = block.normalise(tokens.x)
        x, normed = (tokens.read(tokens.x, read), tokens.read(context, read)) if read else (tokens.x, context)

        def run(x: Tensor, normed: Tensor) -> _Pair:
            if read:
                key, value = block.key_value(context)
                return self._read(block, tokens, key, value, read, x, normed)
            query, key, value = block.query_key_value(normed)
            return block.finish(x, tokens.attend(query, key, value, 0))

        x, mlp_input = self._bounded(block, run, x, normed)
        normed = mlp_input if self._beside_mlp else normed
        if beside:
            with autocast(x.device, self.dtype):
                update = beside(number, normed, self._one.expand(x.shape[1]) if read else self._counts(tokens))
            x = x if update is None else x + update
        return dataclasses.replace(tokens, x=x, depth=number, changes=tokens.changes | self._changes[number])

    def _read(
        self, block: Block, tokens: T, key: Tensor, value: Tensor, readers: int, x: Tensor, normed: Tensor
    ) -> _Pair:
        """A block for a few rows `x`, which attend to the keys and values of all `tokens`."""
        query = block.query(normed)
        if block is self._blocks[-1]:
            self._observe(tokens, query, key)
        return block.finish(x, tokens.attend(query, key, value, readers))

    def _bounded(self, block: Block, run: Callable[[Tensor, Tensor], _Pair], x: Tensor, normed: Tensor) -> _Pair:
        """Recomputes a block in the backward pass if keeping the tower's activations would fill the memory."""
        kept_per_value = 8 + 12 * self.dtype.itemsize  # two residual streams; attention and the MLP's input
        if x.requires_grad and x.numel() * kept_per_value * self.depth > _activation_budget(x.device):
            # A term's dropout must draw the same mask the second time.
            return checkpoint(run, x, normed, use_reentrant=False, preserve_rng_state=bool(block.terms))
        return run(x, normed)

    def _normalise(self, x: Tensor, name: str) -> Tensor:
        return layer_norm(x, self.tensors, name, self.shape.norm_eps)

    def _project(self, x: Tensor) -> Tensor:
        bias = self.tensors.get(f"{self.projection_name}.bias")
        return x @ self.projection if bias is None else x @ self.projection + bias

    def _observe(self, tokens: T, query: Tensor, key: Tensor) -> None:
        """Sees the last attention of the tokens that are read out."""

    def _counts(self, tokens: T) -> Tensor:
        """How many times each token would be there if nothing were shared."""
        return self._one.expand(tokens.x.shape[1])

    def _enter(self, tokens: T) -> T:
        raise NotImplementedError

    def _enter_queries(self, tokens: T, queries: Tensor) -> Tensor:
        raise NotImplementedError


def _under(prefix: str, by_name: Mapping[str, Value]) -> dict[str, Value]:
    return {name.removeprefix(prefix): value for name, value in by_name.items() if name.startswith(prefix)}


@functools.cache
def _activation_budget(device: torch.device) -> int:
    """The bytes that one tower may keep for its backward pass. Runs that share a device share this too."""
    whole = torch.cuda.get_device_properties(device).total_memory // 4 if device.type == "cuda" else _ACTIVATION_BYTES
    return whole // int(os.environ.get("A3B2_RUNS_PER_DEVICE", 1))
