"""CLIPFit (Li et al., 2024): tunes the image tower's LayerNorms and the output biases of the text MLPs."""

import re

from torch import Tensor, nn

from a3b2.engine import TRAINER_REGISTRY, ClipTrainer
from a3b2.trainers.kgcoop import TEMPLATES, KgCoOpModel


class Copies(nn.ParameterDict):
    """Trainable copies of the tensors whose names match. CLIP's own are shared between runs and never change."""

    def __init__(self, tensors: dict[str, Tensor], pattern: str) -> None:
        # A parameter's name cannot hold a full stop.
        super().__init__({name.replace(".", "/"): t.clone() for name, t in tensors.items() if re.search(pattern, name)})

    def by_clip_name(self) -> dict[str, Tensor]:
        return {name.replace("/", "."): parameter for name, parameter in self.items()}


class ClipFitModel(KgCoOpModel):
    """Its loss is KgCoOp's."""

    upstream_names = {r"^prompt_learner\.": "", r"\.": "/", r"_encoder/": "."}

    def build(self) -> None:
        self.image = Copies(self.clip.image.tensors, r"(^|\.)ln_")
        self.text = Copies(self.clip.text.tensors, r"mlp\.c_proj\.bias$")
        self.prompts = self.clip.text.embed(self.task.prompts(self.task.template_for(special=TEMPLATES)))

    def image_features(self, images: Tensor) -> Tensor:
        tower = self.clip.image.tuned(self.image.by_clip_name())
        return tower.encode(tower.embed(images))

    def text_features(self) -> Tensor:
        return self.clip.text.tuned(self.text.by_clip_name()).encode(self.prompts)


@TRAINER_REGISTRY.register()
class ClipFit(ClipTrainer):
    display_name = "CLIPFit"
    model_class = ClipFitModel
    options = {"W": 8.0}  # a constant in the authors' code
