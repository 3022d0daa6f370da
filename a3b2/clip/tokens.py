"""A tower's token sequence, and the edits that methods make to it. Edits return new tokens.

Position 0 is the class or start token, and 1 the first patch or word. SigLIP has no token 0.
A negative position counts from the end. `rows` are (n, width), or (batch, n, width).
"""

import dataclasses
from dataclasses import dataclass, field
from typing import TypeVar

import torch
from torch import Tensor

from a3b2.clip.kernels import attention
from a3b2.clip.layout import Layout
from a3b2.errors import UserError

Self = TypeVar("Self", bound="Tokens")


@dataclass(frozen=True)
class Tokens:
    x: Tensor  # (batch, tokens, width), in fp32
    depth: int = field(default=0, kw_only=True)  # the blocks passed so far
    changes: frozenset[str] = field(default=frozenset(), kw_only=True)  # the tuned tensors and terms passed so far

    def at(self, start: int, count: int) -> Tensor:
        index = self._index(start, count)
        return self.x[:, index : index + count]

    def replace(self: Self, start: int, rows: Tensor) -> Self:
        index = self._index(start, rows.shape[-2])
        return self._splice(index, index + rows.shape[-2], rows)

    def insert(self: Self, start: int, rows: Tensor) -> Self:
        index = self._index(start, 0)
        return self._splice(index, index, rows)

    def read(self, x: Tensor, count: int) -> Tensor:
        """Picks the rows of `x` that the tower's features come from."""
        return x[:, :count]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, readers: int) -> Tensor:
        return attention(query, key, value)

    def _index(self, start: int, count: int) -> int:
        """Where `count` tokens from that position begin in `x`."""
        raise NotImplementedError

    def _splice(self: Self, start: int, stop: int, rows: Tensor) -> Self:
        (batch,) = torch.broadcast_shapes(self.x.shape[:1], rows.shape[:-2])
        before, _, after = self.x.split([start, stop - start, self.x.shape[1] - stop], 1)
        parts = [part.expand(batch, -1, -1) for part in (before, rows, after)]
        return dataclasses.replace(self, x=torch.cat(parts, 1))


@dataclass(frozen=True)
class ImageTokens(Tokens):
    first_position: int = 0
    first_patch: int = 1  # in `x`

    def append(self, rows: Tensor) -> "ImageTokens":
        return self._splice(self.x.shape[1], self.x.shape[1], rows)

    def insert(self, start: int, rows: Tensor) -> "ImageTokens":
        moved = rows.shape[-2] * (self._index(start, 0) <= self.first_patch)
        return dataclasses.replace(super().insert(start, rows), first_patch=self.first_patch + moved)

    def _index(self, start: int, count: int) -> int:
        first, length = self.first_position, self.x.shape[1]
        index = start + (length if start < 0 else -first)
        if not 0 <= index <= length - count:
            raise UserError(
                f"{count} tokens from position {start} do not fit into an image, "
                f"which has positions {first} to {first + length - 1}."
            )
        return index


@dataclass(frozen=True)
class TextTokens(Tokens):
    """The prompts of all classes. An edit applies to each prompt; a batch holds variants of them all."""

    layout: Layout

    def at(self, start: int, count: int) -> Tensor:
        index = self.layout.index(start, 0)
        if not self.depth and 0 <= index <= self.layout.alike - count:
            return self.x[:, index : index + count]
        return super().at(start, count)

    def replace(self, start: int, rows: Tensor) -> "TextTokens":
        if 0 <= start <= self.layout.shared - rows.shape[-2] and self.layout.shared:
            return super().replace(start, rows)
        return self._write((start,) * len(self.layout.lengths), rows[..., None, :, :])

    def replace_each(self, start: int | tuple[int, ...], rows: Tensor) -> "TextTokens":
        """Overwrites with (classes, n, width) rows, or from a position that differs by class."""
        classes = len(self.layout.lengths)
        starts = (start,) * classes if isinstance(start, int) else tuple(start)
        if len(starts) != classes:
            raise UserError(f"There are {classes} prompts, and replace_each was given {len(starts)} positions.")
        return self._write(starts, rows)

    def insert(self, start: int, rows: Tensor) -> "TextTokens":
        layout = self.layout.derive(self.layout.shared + rows.shape[-2], longer=rows.shape[-2])
        return dataclasses.replace(super().insert(start, rows), layout=layout)

    def unshared(self, start: int = 0) -> "TextTokens":
        """Gives every class its own copy of the tokens from `start` on, as dropout needs."""
        if not 0 <= start < self.layout.shared:
            return self
        layout = self.layout.derive(start)
        x = self.x.index_select(1, self.layout.row(layout.owner, layout.position))
        return dataclasses.replace(self, x=x, layout=layout)

    def read(self, x: Tensor, count: int) -> Tensor:
        return x.index_select(1, self.layout.end_row)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, readers: int) -> Tensor:
        return self.layout.attend(query, key, value, readers)

    def _write(self, starts: tuple[int, ...], rows: Tensor) -> "TextTokens":
        """`rows` broadcast to (batch, classes, n, width)."""
        tokens = self.unshared(min(self.layout.index(start, prompt) for prompt, start in enumerate(starts)))
        (batch,) = torch.broadcast_shapes(self.x.shape[:1], rows.shape[:-3])
        span = tokens.layout.span(starts, rows.shape[-2])
        x = tokens.x.expand(batch, -1, -1).clone()
        x[:, span] = rows.expand(batch, len(starts), -1, -1).flatten(1, 2)
        return dataclasses.replace(tokens, x=x)

    def _index(self, start: int, count: int) -> int:
        if not 0 <= start <= self.layout.shared - count:
            raise UserError(
                f"This works only on the leading tokens that all prompts share. They share {self.layout.shared}, "
                f"and {count} from position {start} were asked for."
            )
        return start
