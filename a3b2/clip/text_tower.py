"""The text transformer. It reads out each prompt's last token: CLIP's end token, or SigLIP's last padding."""

import dataclasses
import os
from collections.abc import Sequence

from torch import Tensor

from a3b2.clip.layout import Layout, PaddedLayout
from a3b2.clip.tokenizer import tokenizer_of
from a3b2.clip.tokens import TextTokens
from a3b2.clip.towers import Before, Beside, Tower
from a3b2.errors import UserError


class TextTower(Tower[TextTokens]):
    final_norm, projection_name = "ln_final", "text_projection"
    entry_name = "positional_embedding"

    def tokenize(self, text: str) -> list[int]:
        """The ids of `text` from position 1, after an id for the start and before the end token."""
        return tokenizer_of(self.backbone)(text)

    def leading_ids(self, phrase: str, count: int) -> list[int]:
        """Of the phrase's first `count` tokens. A context can overwrite those without touching the class name."""
        ids = self.tokenize(phrase)[1:-1]
        if len(ids) < count:  # SigLIP's tokenizer drops punctuation
            raise UserError(f"'{phrase}' has {len(ids)} tokens on {self.backbone.name}, and the context needs {count}.")
        return ids[:count]

    def embeddings(self, ids: Sequence[int]) -> Tensor:
        return self.tensors["token_embedding.weight"][list(ids)]

    def embed(self, prompts: Sequence[str | Sequence[int]]) -> TextTokens:
        """Token embeddings of prompts given as text or as ids. Positions are added after any edit."""
        ids = tokenizer_of(self.backbone).rows(prompts)
        prefix = list(os.path.commonprefix([tokens[:-1] for tokens in ids]))
        if self.shape.siglip:
            x = self.embeddings([token for tokens in ids for token in tokens])
            layout: Layout = PaddedLayout(len(ids), self.backbone.context_length, len(prefix), x.device)
        else:
            x = self.embeddings(prefix + [token for tokens in ids for token in tokens[len(prefix) :]])
            layout = Layout(len(prefix), tuple(map(len, ids)), x.device)
        return TextTokens(x[None], layout, changes=self._changes[0])

    def encode(
        self, tokens: TextTokens, before: Before[TextTokens] | None = None, beside: Beside | None = None
    ) -> Tensor:
        """(classes, embed_dim) features, not normalised; with a batch of variants, one such matrix each."""
        return self._project(self.outputs(tokens, before, beside)).squeeze(0)

    def _counts(self, tokens: TextTokens) -> Tensor:
        return tokens.layout.counts

    def _enter(self, tokens: TextTokens) -> TextTokens:
        return dataclasses.replace(tokens, x=tokens.x + self.tensors["positional_embedding"][tokens.layout.position])

    def _enter_queries(self, tokens: TextTokens, queries: Tensor) -> Tensor:
        return queries.repeat(1, len(tokens.layout.lengths), 1)
