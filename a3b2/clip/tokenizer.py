"""CLIP's byte-pair tokenizer, without padding."""

import functools
from collections.abc import Sequence
from typing import Any

from a3b2.clip.open_clip_parts import open_clip_module
from a3b2.errors import UserError

START, END = 49406, 49407


@functools.cache
def _tokenizer() -> Any:
    return open_clip_module("tokenizer").SimpleTokenizer()


def tokenize(text: str) -> list[int]:
    """The ids of `text`, between the start and end tokens."""
    return [START, *_tokenizer().encode(text), END]


def tokenize_within(prompts: Sequence[str | Sequence[int]], limit: int) -> list[list[int]]:
    """Prompts that are ids already pass through. None is ever cut short."""
    ids = [tokenize(prompt) if isinstance(prompt, str) else list(prompt) for prompt in prompts]
    for tokens in ids:
        if len(tokens) > limit:
            raise UserError(
                f"'{_tokenizer().decode(tokens[1:-1]).strip()}' has {len(tokens)} tokens and the text tower takes "
                f"{limit}. Shorten the class name or the context."
            )
    return ids
