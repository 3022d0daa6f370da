"""The trainer of every method that is a `Classifier` on the shared CLIP."""

import re
from typing import Any, ClassVar

import torch
from torch import Tensor

from a3b2.clip import load_clip
from a3b2.engine.classifier import Classifier, Losses
from a3b2.engine.dassl_checkpoint import is_untrained
from a3b2.engine.hardware import DTYPES, pick_precision
from a3b2.engine.optim import build_lr_scheduler, build_optimizer
from a3b2.engine.trainer import Batch, TrainerX
from a3b2.errors import UserError


class ClipTrainer(TrainerX):
    model_class: ClassVar[type[Classifier]] = Classifier
    model: Classifier

    def build_model(self) -> None:
        precision = pick_precision(self.cfg.PRECISION, self.device)
        self.clip = load_clip(self.backbone, self.device, DTYPES[precision])
        self.model = self.model_class(self.clip, self.dm.task, self.cfg.TRAINER[self.node_name()]).to(self.device)
        shared = {
            tensor.untyped_storage().data_ptr()
            for tower in (self.clip.image, self.clip.text)
            for tensor in tower.tensors.values()
        }
        for tensor in (*self.model.parameters(), *self.model.buffers()):
            if tensor.untyped_storage().data_ptr() in shared:  # training it would change CLIP for every later run
                tensor.data = tensor.data.clone()
        if not self.trains:
            self.register_model("model", self.model)
            return
        if not any(parameter.requires_grad for parameter in self.model.parameters()):
            raise UserError(f"{type(self).__name__} has no parameter to train. Set its model_class, or trains = False.")
        self.optim = build_optimizer(self.model, self.cfg.OPTIM)
        self.sched = build_lr_scheduler(self.optim, self.cfg.OPTIM)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=precision == "fp16")
        self.register_model("model", self.model, self.optim, self.sched)

    def forward_backward(self, batch: Batch) -> dict[str, Any]:
        losses = self.model.losses(*self.parse_batch_train(batch))
        if not (isinstance(losses, dict) and all(isinstance(term, tuple) for term in losses.values())):
            raise UserError('losses() must give each term with its weight, as in {"ce": (1.0, cross_entropy)}.')
        loss = torch.stack([weight * value for weight, value in losses.values() if weight]).sum()
        self.optim.zero_grad()
        self.backward(loss, losses)
        self.scaler.step(self.optim)
        self.scaler.update()
        if self.batch_idx + 1 == self.num_batches:
            self.update_lr()
        return {"loss": loss.detach(), **{name: value.detach() for name, (_, value) in losses.items()}}

    def backward(self, loss: Tensor, terms: Losses) -> None:
        """Fills in the gradients. Whatever is differentiated must pass through `self.scaler.scale`."""
        self.scaler.scale(loss).backward()

    def own_name(self, upstream_name: str) -> str:
        for pattern, replacement in self.model.upstream_names.items():
            upstream_name = re.sub(pattern, replacement, upstream_name)
        return upstream_name

    def from_upstream(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        trainable, clip_names = self.trainable(), {*self.clip.image.tensors, *self.clip.text.tensors}
        return {
            own: tensor
            for name, tensor in state.items()
            if (own := self.own_name(name)) and (own in trainable or not is_untrained(name, clip_names))
        }
