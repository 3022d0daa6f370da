"""CLIP's byte-pair tokenizer, without padding."""

import functools

from open_clip.tokenizer import SimpleTokenizer

START, END = 49406, 49407


@functools.cache
def _tokenizer() -> SimpleTokenizer:
    return SimpleTokenizer()


def tokenize(text: str) -> list[int]:
    """The ids of `text`, between the start and end tokens."""
    return [START, *_tokenizer().encode(text), END]
