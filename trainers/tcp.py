"""TCP (Yao et al., 2024): KgCoOp, with class-aware tokens that enter the text tower half-way up."""

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from a3b2.clip import Backbone, TextTokens
from a3b2.engine import TRAINER_REGISTRY, ClipTrainer, unit
from a3b2.trainers.kgcoop import TEMPLATES, KgCoOpModel

LENGTH = 4
PROMPTS = {
    "caltech101": "X X X X {}.",
    "sun397": "X X X X {}.",
    "eurosat": "X X X X {}.",
    "stanford_cars": "X X X X {}, a type of car",
    "oxford_pets": "X X X X {}, a type of pet.",
    "oxford_flowers": "X X X X {}, a type of flower.",
    "fgvc_aircraft": "X X X X {}, a type of aircraft.",
    "food101": "X X X X {}, a type of food.",
    "dtd": "X X X X {} texture.",
}


class TCPModel(KgCoOpModel):
    upstream_names = {r"^(prompt_learner\.)?(meta_net\.)?": ""}
    teacher_templates = TEMPLATES | {
        "fgvc_aircraft": "a photo of an aircraft {}.",
        "food101": "a photo of a {}, a type of food.",
    }

    def build(self) -> None:
        width, embed_dim = self.clip.text.width, self.clip.embed_dim
        self.ctx = nn.Parameter(0.02 * torch.randn(LENGTH, width))
        self.linear1 = nn.Linear(embed_dim, embed_dim // 4)
        self.linear2 = nn.Linear(embed_dim // 4, LENGTH * width)
        template = self.task.template_for(special=PROMPTS)
        # The context overwrites the first words, which must not be the class name's.
        missing = max(LENGTH - len(template.partition("{}")[0].split()), 0)
        self.prompts = self.clip.text.embed(self.task.prompts("X " * missing + template))

    def text_features(self) -> Tensor:
        return self.clip.text.encode(self.prompted(), before=self._inject)

    def _inject(self, block: int, tokens: TextTokens) -> TextTokens:
        if block != self.options.BLOCK:
            return tokens
        hidden = self.linear1(unit(self.teacher))
        class_tokens = self.linear2(hidden * torch.sigmoid(1.702 * hidden))
        return tokens.replace_each(1, class_tokens.unflatten(1, (LENGTH, -1)))


@TRAINER_REGISTRY.register()
class TCP(ClipTrainer):
    model_class = TCPModel
    frozen_images = True
    options = {"BLOCK": 9, "W": 8.0}  # both are constants in the authors' code

    @classmethod
    def check(cls, cfg: CfgNode, backbone: Backbone) -> None:
        backbone.require_blocks("TRAINER.TCP.BLOCK", cfg.TRAINER.TCP.BLOCK)
