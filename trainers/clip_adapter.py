"""CLIP-Adapter (Gao et al., 2024, https://arxiv.org/abs/2110.04544): a bottleneck on the frozen image feature f.

    f* = alpha * ReLU(W_2 ReLU(W_1 f)) + (1 - alpha) * f

alpha is the residual ratio. The outer ReLU is in the authors' code.
"""

from torch import Tensor, nn

from a3b2.clip import Access
from a3b2.engine import TRAINER_REGISTRY, Classifier, ClipTrainer

REDUCTION = 4  # from the feature's width to the bottleneck's


class ClipAdapterModel(Classifier):
    upstream_names = {r"^adapter\.": ""}

    def build(self) -> None:
        width, hidden = self.clip.embed_dim, self.clip.embed_dim // REDUCTION
        self.fc = nn.Sequential(
            nn.Linear(width, hidden, bias=False), nn.ReLU(), nn.Linear(hidden, width, bias=False), nn.ReLU()
        )

    def image_features(self, images: Tensor) -> Tensor:
        frozen, alpha = super().image_features(images), self.options.RATIO
        return alpha * self.fc(frozen) + (1 - alpha) * frozen


@TRAINER_REGISTRY.register()
class CLIP_Adapter(ClipTrainer):
    display_name = "CLIP-Adapter"
    model_class = ClipAdapterModel
    needs = Access.FEATURES
    frozen_images = True
    options = {"RATIO": 0.2}  # alpha, a constant in the authors' code
