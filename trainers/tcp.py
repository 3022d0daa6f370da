"""TCP (Yao et al., 2024, https://arxiv.org/abs/2311.18231): textual-based class-aware prompt tuning.

It has KgCoOp's context and loss. The textual knowledge embedding (TKE), a small network, turns each class's frozen
text feature into a class-aware prompt, which overwrites the context's tokens at one block of the text tower.
"""

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from a3b2.clip import BLANK, Access, Backbone, TextTokens
from a3b2.clip.block import QUICK_GELU
from a3b2.engine import TRAINER_REGISTRY, ClipTrainer, unit
from a3b2.trainers.coop import PROMPT_STD
from a3b2.trainers.kgcoop import TEMPLATES, KgCoOpModel

LENGTH = 4  # of the context, and of a class-aware prompt
REDUCTION = 4  # from the feature's width to the TKE's hidden layer
PROMPTS = {  # what follows the context
    "caltech101": "{}.",
    "sun397": "{}.",
    "eurosat": "{}.",
    "stanford_cars": "{}, a type of car",
    "oxford_pets": "{}, a type of pet.",
    "oxford_flowers": "{}, a type of flower.",
    "fgvc_aircraft": "{}, a type of aircraft.",
    "food101": "{}, a type of food.",
    "dtd": "{} texture.",
}


def quick_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(QUICK_GELU * x)


class TCPModel(KgCoOpModel):
    upstream_names = {r"^(prompt_learner\.)?(meta_net\.)?": ""}
    teacher_templates = TEMPLATES | {
        "fgvc_aircraft": "a photo of an aircraft {}.",
        "food101": "a photo of a {}, a type of food.",
    }

    def build(self) -> None:
        width, embed_dim = self.clip.text.width, self.clip.embed_dim
        self.ctx = nn.Parameter(PROMPT_STD * torch.randn(LENGTH, width))
        self.linear1 = nn.Linear(embed_dim, embed_dim // REDUCTION)
        self.linear2 = nn.Linear(embed_dim // REDUCTION, LENGTH * width)
        template = self.task.template_for(special=PROMPTS)
        # The context overwrites the first words, which must not be the class name's.
        phrase = template.partition("{}")[0]
        missing = max(LENGTH - min(len(phrase.split()), len(self.clip.text.tokenize(phrase)[1:-1])), 0)
        self.prompts = self.clip.text.embed(self.task.prompts(f"{BLANK} " * missing + template))

    def text_features(self) -> Tensor:
        return self.clip.text.encode(self.prompted(), before=self._inject)

    def _inject(self, block: int, tokens: TextTokens) -> TextTokens:
        return tokens.replace_each(1, self.class_aware_prompts()) if block == self.options.BLOCK else tokens

    def class_aware_prompts(self) -> Tensor:
        """The TKE's output: (classes, LENGTH, width)."""
        return self.linear2(quick_gelu(self.linear1(unit(self.teacher)))).unflatten(1, (LENGTH, -1))


@TRAINER_REGISTRY.register()
class TCP(ClipTrainer):
    model_class = TCPModel
    needs = Access.TEXT_HOOKS
    frozen_images = True
    options = {"BLOCK": 9, "W": 8.0}  # both are constants in the authors' code

    @classmethod
    def check(cls, cfg: CfgNode, backbone: Backbone) -> None:
        backbone.require_blocks("TRAINER.TCP.BLOCK", cfg.TRAINER.TCP.BLOCK)
