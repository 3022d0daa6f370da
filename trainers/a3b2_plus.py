"""A3B2+: our own method, from no paper. docs/a3b2-plus.md gives its ablation and the labels that chose it.

It trains A3B2 for half as many epochs, and then encodes every shot once. For the unit features f of an image and
t_c of a class, it has one rule for the classes that it was trained on and one for all others.
The classes of another data set count as unseen, and are not centred.

    seen:    logits_c = scale * f t_c + HEAD_WEIGHT * (f P mu_c - mu_c P mu_c / 2 + log(1 / classes))
    unseen:  logits_c = scale * (f - CENTRING * m) t_c, with the adapters' alpha times IMAGE_KEEP or TEXT_KEEP

The head is Gaussian discriminant analysis, as in gda.py: mu_c is the mean of a class's shots, and P their shared
precision. m is the mean of all shots. Without centring, what all images have in common favours some class names.
"""

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from a3b2.clip import Backbone
from a3b2.config import require
from a3b2.engine import TRAINER_REGISTRY, Shots, unit
from a3b2.engine.fitting import encode_shots
from a3b2.trainers.a3b2 import A3B2, A3B2Model
from a3b2.trainers.gda import linear_classifier, pseudo_inverse

# Of a class's unit features: their mean squared distance from their mean. We measured 0.1 to 0.2.
# Shots that are copies of each other have none, and would give the head an unbounded weight.
LEAST_SPREAD = 0.03


def shared_precision(centred: Tensor, classes: int, shrinkage: float) -> Tensor:
    """(d, d), for samples (n, d) less their class means. With one shot a class it is 0, which turns off the head."""
    count, width = centred.shape
    if count == classes:
        return centred.new_zeros(width, width)
    covariance = centred.T @ centred / (count - classes)
    sphere = covariance.trace().clamp(min=LEAST_SPREAD) / width * torch.eye(width, device=centred.device)
    return pseudo_inverse((1 - shrinkage) * covariance + shrinkage * sphere)


class A3B2PlusModel(A3B2Model):
    per_class = ("weight", "bias")

    def build(self) -> None:
        super().build()
        classes, width = len(self.task.classnames), self.clip.embed_dim
        self.mean_feature: Tensor = nn.Buffer(torch.zeros(width))
        # A class's weight and bias are zero unless it was trained on.
        self.weight: Tensor = nn.Buffer(torch.zeros(classes, width))
        self.bias: Tensor = nn.Buffer(torch.zeros(classes))

    def fit_to_adapted(self, shots: Shots) -> None:
        """The features of these shots come from the trained image tower, and not from CLIP's."""
        samples = unit(shots.features)  # (1, shots, d)
        means = shots.class_means(samples)
        precision = shared_precision(samples[0] - means[shots.labels], len(means), self.options.SHRINKAGE)
        self.weight, self.bias = linear_classifier(means, precision)
        self.mean_feature = samples[0].mean(0)

    def alpha(self, branch: str) -> float:
        keep = self.options.IMAGE_KEEP if branch == "image" else self.options.TEXT_KEEP
        return self.options.SCALE * (1 if self.training or self.task.seen else keep)

    def logits(self, image: Tensor, text: Tensor) -> Tensor:
        logits = super().logits(image, text)
        if self.training or self.task.transferred:  # on another data set, m would add a bias of its own
            return logits
        if not self.task.seen:
            return logits - self.options.CENTRING * self.clip.logit_scale * unit(text) @ self.mean_feature
        return logits + self.options.HEAD_WEIGHT * (unit(image) @ self.weight.T + self.bias)


@TRAINER_REGISTRY.register()
class A3B2Plus(A3B2):
    display_name = "A3B2+"
    model_class = A3B2PlusModel
    model: A3B2PlusModel
    options = {
        **A3B2.options,
        "HEAD_WEIGHT": 0.05,
        "SHRINKAGE": 0.9,  # of the shots' covariance, towards a sphere
        "IMAGE_KEEP": 0.5,
        "TEXT_KEEP": 0.25,
        "CENTRING": 0.4,
    }
    footnotes = ("Uses one classifier for the classes it was trained on and another for all others.",)

    @classmethod
    def check(cls, cfg: CfgNode, backbone: Backbone) -> None:
        super().check(cfg, backbone)
        options = cfg.TRAINER.A3B2
        for name in ("SHRINKAGE", "IMAGE_KEEP", "TEXT_KEEP", "CENTRING"):
            require(0 <= options[name] <= 1, f"TRAINER.A3B2.{name} must be between 0 and 1.")
        require(options.HEAD_WEIGHT >= 0, "TRAINER.A3B2.HEAD_WEIGHT cannot be negative.")

    @classmethod
    def is_class_specific(cls, cfg: CfgNode) -> bool:
        return False  # other classes have the text tower

    def before_epoch(self) -> None:
        """Forgets what MODEL.INIT_WEIGHTS may have brought of another run's shots."""
        super().before_epoch()
        for buffer in self.model.buffers():
            buffer.zero_()

    @torch.no_grad()
    def after_last_epoch(self) -> None:
        self.set_model_mode("eval")
        shots = encode_shots(self.dm.dataset, self.cfg, self.clip, encoder=self.model.evaluation_features)
        self.model.fit_to_adapted(shots)
