"""A method's model: its trainable tensors, applied to a task."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from a3b2.clip import CLIP
from a3b2.engine.shots import Shots
from a3b2.task import Task

Losses = dict[str, tuple[float, Tensor]]  # by name: a weight and a value. The loss is their weighted sum.

_CPU_CHUNK = 10  # images encoded at a time in evaluation, so that activations stay in cache


def unit(features: Tensor) -> Tensor:
    return F.normalize(features, dim=-1)


def cosine_distance(a: Tensor, b: Tensor) -> Tensor:
    return 1 - (unit(a) * unit(b)).sum(-1).mean()


def evaluation_chunks(batch: Tensor) -> Sequence[Tensor]:
    return batch.split(_CPU_CHUNK) if batch.is_cpu else [batch]


class Classifier(nn.Module):
    """Zero-shot CLIP, until a subclass adds parameters and overrides the features that they change.

    Other classes get a new instance and the same values, so only the tensors in `per_class` may depend on the classes.
    """

    # How the authors' checkpoints name the parameters: regular expressions, and what to put in their place.
    upstream_names: ClassVar[dict[str, str]] = {}
    # The parameters and buffers that have a row for each class. On other classes, each row follows its class.
    per_class: ClassVar[tuple[str, ...]] = ()

    def __init__(self, clip: CLIP, task: Task, options: CfgNode) -> None:
        super().__init__()
        self.clip, self.task, self.options = clip, task, options
        self._class_features: tuple[Tensor] | None = None  # in a tuple, or torch would register a parameter again
        self.build()

    def build(self) -> None:
        """Creates the parameters, and whatever depends on the class names alone."""

    def fit(self, shots: Shots) -> None:
        """Fills buffers or parameters that `build` made, from every shot. It runs before any epoch."""

    def image_features(self, images: Tensor) -> Tensor:
        return self.clip.image_features(images)

    def text_features(self) -> Tensor:
        return self.frozen_text

    def logits(self, image: Tensor, text: Tensor) -> Tensor:
        logits = self.clip.logit_scale * unit(image) @ unit(text).T
        return logits + self.clip.logit_bias if self.clip.logit_bias else logits

    def losses(self, images: Tensor, labels: Tensor) -> Losses:
        return {"ce": (1.0, F.cross_entropy(self(images), labels))}

    @cached_property
    def frozen_text(self) -> Tensor:
        """The untouched CLIP's features of the task's own prompts."""
        return self.clip.text_features(self.task.prompts())

    def frozen_text_of(self, templates: Sequence[str]) -> Tensor:
        """The same for other templates: (templates, classes, embed_dim)."""
        return torch.stack([self.clip.text_features(self.task.prompts(template)) for template in templates])

    def forward(self, images: Tensor) -> Tensor:
        if self.training:
            return self.logits(self.image_features(images), self.text_features())
        if self._class_features is None:
            self._class_features = (self.text_features(),)
        return self.logits(self.evaluation_features(images), *self._class_features)

    def evaluation_features(self, images: Tensor) -> Tensor:
        """`image_features`, in chunks of the size that is fastest on the device."""
        return torch.cat([self.image_features(chunk) for chunk in evaluation_chunks(images)])

    def train(self, mode: bool = True) -> "Classifier":
        self._class_features = None  # they last for one evaluation
        return super().train(mode)
