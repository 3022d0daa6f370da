"""A tower's token sequence, and the edits that methods make to it. Edits return new tokens."""

import dataclasses
from dataclasses import dataclass, field
from typing import TypeVar

import torch
from torch import Tensor

from a3b2.clip.kernels import attention
from a3b2.clip.layout import Layout

Self = TypeVar("Self", bound="Tokens")


@dataclass(frozen=True)
class Tokens:
    """Positions count from 0, the class or start token. `rows` are (n, width) or (batch, n, width)."""

    x: Tensor  # (batch, tokens, width), in fp32
    depth: int = field(default=0, kw_only=True)  # the blocks passed so far

    def at(self, start: int, count: int) -> Tensor:
        return self.x[:, start : start + count]

    def replace(self: Self, start: int, rows: Tensor) -> Self:
        """Overwrites the tokens from `start`, which counts from the end if it is negative."""
        start %= self.x.shape[1]
        return self._splice(start, start + rows.shape[-2], rows)

    def insert(self: Self, start: int, rows: Tensor) -> Self:
        return self._splice(start, start, rows)

    def _splice(self: Self, start: int, stop: int, rows: Tensor) -> Self:
        batch = max(len(self.x), len(rows) if rows.ndim == 3 else 1)
        before, _, after = self.x.split([start, stop - start, self.x.shape[1] - stop], 1)
        parts = [part.expand(batch, -1, -1) for part in (before, rows, after)]
        return dataclasses.replace(self, x=torch.cat(parts, 1))

    def read(self, x: Tensor, count: int) -> Tensor:
        """Picks the rows of `x` that the tower's features come from."""
        return x[:, :count]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, readers: int) -> Tensor:
        return attention(query, key, value)


class ImageTokens(Tokens):
    def append(self, rows: Tensor) -> "ImageTokens":
        return self.insert(self.x.shape[1], rows)


@dataclass(frozen=True)
class TextTokens(Tokens):
    """The prompts of all classes. An edit applies to each prompt; a batch holds variants of them all."""

    layout: Layout

    def at(self, start: int, count: int) -> Tensor:
        self._require_shared(start + count)
        return super().at(start, count)

    def replace(self, start: int, rows: Tensor) -> "TextTokens":
        if start + rows.shape[-2] > self.layout.shared and rows.ndim == 2:
            return self.replace_each(start, rows)
        self._require_shared(start + rows.shape[-2])
        return super().replace(start, rows)

    def replace_each(self, start: int | tuple[int, ...], rows: Tensor) -> "TextTokens":
        """Overwrites with (classes, n, width) rows, or from a position that differs by class."""
        classes = len(self.layout.lengths)
        starts = (start,) * classes if isinstance(start, int) else start
        tokens = self._unshared(min(starts))
        x = tokens.x.clone()
        x[:, tokens.layout.span(starts, rows.shape[-2])] = rows.expand(classes, -1, -1).flatten(0, 1)
        return dataclasses.replace(tokens, x=x)

    def insert(self, start: int, rows: Tensor) -> "TextTokens":
        self._require_shared(start)
        layout = self.layout.derive(self.layout.shared + rows.shape[-2], longer=rows.shape[-2])
        return dataclasses.replace(super().insert(start, rows), layout=layout)

    def read(self, x: Tensor, count: int) -> Tensor:
        return x.index_select(1, self.layout.end_row)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, readers: int) -> Tensor:
        return self.layout.attend(query, key, value, readers)

    def _unshared(self, start: int) -> "TextTokens":
        """Gives every class its own copy of the tokens from `start` on."""
        if start >= self.layout.shared:
            return self
        layout = self.layout.derive(start)
        x = self.x.index_select(1, self.layout.row(layout.owner, layout.position))
        return dataclasses.replace(self, x=x, layout=layout)

    def _require_shared(self, stop: int) -> None:
        if stop > self.layout.shared:
            raise ValueError(f"The prompts share {self.layout.shared} leading tokens, and this needs {stop}.")
