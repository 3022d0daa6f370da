"""RPO (Lee et al., 2023, https://arxiv.org/abs/2308.14960): read-only prompt optimisation.

Each tower gets K prompt tokens that attend to CLIP's tokens. CLIP's tokens cannot attend to them, so they stay
unchanged. The k-th image prompt and the k-th text prompt make a pair:

    logit = scale * mean over k of cos(image feature k, text feature k)
"""

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from a3b2.clip import Backbone
from a3b2.clip.tokenizer import END
from a3b2.config import require
from a3b2.engine import TRAINER_REGISTRY, Classifier, ClipTrainer, unit
from a3b2.task import PHOTO

INIT_DISTANCE = 0.1  # from the special token, in a random direction


def near(token: Tensor, count: int) -> nn.Parameter:
    """Special-token initialisation: (count, width) prompts around the end token or the class token."""
    return nn.Parameter(token + (INIT_DISTANCE * unit(torch.randn(count, token.shape[-1]))).to(token.device))


class RPOModel(Classifier):
    upstream_names = {r"^prompt_learner\.": ""}

    def build(self) -> None:
        self.text_prompt = near(self.clip.text.embeddings([END]), self.options.K)
        self.img_prompt = near(self.clip.image.tensors["class_embedding"], self.options.K)
        template = self.task.template_for(PHOTO)
        # The authors keep the underscores in class names.
        self.prompts = self.clip.text.embed([template.replace("{}", name) for name in self.task.classnames])

    def image_features(self, images: Tensor) -> Tensor:
        return self._joined(self.clip.image.probe(self.clip.image.embed(images), self.img_prompt))

    def text_features(self) -> Tensor:
        return self._joined(self.clip.text.probe(self.prompts, self.text_prompt))

    @staticmethod
    def _joined(features: Tensor) -> Tensor:
        """From (n, K, embed_dim) to (n, K * embed_dim). The cosine of two such rows is the mean over their K pairs."""
        return unit(features).flatten(1)


@TRAINER_REGISTRY.register()
class RPO(ClipTrainer):
    model_class = RPOModel
    options = {"K": 24}

    @classmethod
    def check(cls, cfg: CfgNode, backbone: Backbone) -> None:
        require(cfg.TRAINER.RPO.K >= 1, "TRAINER.RPO.K must be at least 1.")
