"""CLIP-Adapter (Gao et al., 2024): a small residual network on the frozen image feature."""

from torch import Tensor, nn

from a3b2.engine import TRAINER_REGISTRY, Classifier, ClipTrainer


class ClipAdapterModel(Classifier):
    upstream_names = {r"^adapter\.": ""}

    def build(self) -> None:
        width, hidden = self.clip.embed_dim, self.clip.embed_dim // 4
        self.fc = nn.Sequential(
            nn.Linear(width, hidden, bias=False), nn.ReLU(), nn.Linear(hidden, width, bias=False), nn.ReLU()
        )

    def image_features(self, images: Tensor) -> Tensor:
        frozen = super().image_features(images)
        return frozen.lerp(self.fc(frozen), self.options.RATIO)


@TRAINER_REGISTRY.register()
class CLIP_Adapter(ClipTrainer):
    display_name = "CLIP-Adapter"
    model_class = ClipAdapterModel
    frozen_images = True
    options = {"RATIO": 0.2}  # a constant in the authors' code
