"""The trainer of every method that is a `Classifier` on the shared CLIP."""

import contextlib
import io
import re
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor
from yacs.config import CfgNode

from a3b2.clip import load_clip
from a3b2.config import require
from a3b2.engine.classifier import Classifier, Losses
from a3b2.engine.dassl_checkpoint import is_untrained
from a3b2.engine.fitting import encode_shots, fit_model, fit_options, require_same_logits
from a3b2.engine.graph import Figures, StepGraph, Unfit, has_graphs
from a3b2.engine.hardware import DTYPES, pick_precision
from a3b2.engine.monitor import Unlogged
from a3b2.engine.optim import build_lr_scheduler, build_optimizer
from a3b2.engine.shots import ShotLoader, Shots
from a3b2.engine.trainer import Batch, TrainerX
from a3b2.errors import UserError, some
from a3b2.seeds import seed_everything

_EPOCH_HOOKS = ("before_epoch", "batches", "run_epoch", "forward_backward", "after_epoch", "after_last_epoch")
_USE_FIT = "To learn from the shots without epochs, give its model a fit(shots) method."
_SCORED_TOGETHER = 1024


class ClipTrainer(TrainerX):
    model_class: ClassVar[type[Classifier]] = Classifier
    # Whether `losses` and `backward` do the same in every step, whatever the epoch, a counter or Python's random
    # numbers say, so that a CUDA graph may replay them. It is not inherited: a subclass must say so again.
    static_step: ClassVar[bool]

    # For tables, where the method asks for validation images and the data set has none.
    footnote_without_validation: ClassVar[str] = "Without a validation split, it keeps its default settings."

    model: Classifier
    shots: Shots  # what `fit` was given
    as_shipped = False  # set by a run. The tests show that shipped steps are static; of edited ones nothing is known
    graph: StepGraph | None = None
    _graph_tried = False

    @classmethod
    def fits(cls) -> bool:
        return cls.model_class.fit is not Classifier.fit

    @classmethod
    def learns(cls) -> bool:
        """`before_train` can read the shots too, and evaluations must then load what it made of them."""
        return super().learns() or cls.before_train is not ClipTrainer.before_train

    @classmethod
    def per_class(cls) -> tuple[str, ...]:
        return cls.model_class.per_class

    @classmethod
    def is_class_specific(cls, cfg: CfgNode) -> bool:
        """What is fitted to labelled shots is taken to belong to their classes, unless the method says otherwise."""
        return cls.fits() or bool(cls.per_class())

    @classmethod
    def check_hooks(cls, cfg: CfgNode) -> None:
        require(not hasattr(cls, "fit"), f"{cls.__name__}.fit would never run. Move it to the trainer's model_class.")
        if cls.fits():
            fit_options(cfg, cls.node_name())
        if not cls.trains:
            # To turn off the epochs of another method is fine. Only hooks beside or below `trains = False` mislead.
            depth = next(depth for depth, base in enumerate(cls.__mro__) if "trains" in vars(base))
            idle = [hook for hook in _EPOCH_HOOKS if any(hook in vars(base) for base in cls.__mro__[: depth + 1])]
            require(not idle, f"{cls.__name__} says trains = False, so its {some(idle)} would never run. {_USE_FIT}")

    def build_model(self) -> None:
        self.clip = load_clip(self.backbone, self.device, DTYPES[pick_precision(self.cfg.PRECISION, self.device)])
        self.model = self.model_class(self.clip, self.dm.task, self.cfg.TRAINER[self.node_name()]).to(self.device)
        shared = {tensor.untyped_storage().data_ptr() for tensor in self.clip.tensors.values()}
        for tensor in (*self.model.parameters(), *self.model.buffers()):
            if tensor.untyped_storage().data_ptr() in shared:  # training it would change CLIP for every later run
                tensor.data = tensor.data.clone()
        by_class = {name for name, tensor in self.model.state_dict().items() if tensor.shape[:1] == (self.num_classes,)}
        wrong = some([name for name in self.per_class() if name not in by_class])
        require(not wrong, f"per_class names {wrong}, but build() made no such tensor with a row for each class.")
        self._register()

    def _register(self) -> None:
        if not self.trains:
            self.register_model("model", self.model)
            return
        if not any(parameter.requires_grad for parameter in self.model.parameters()):
            raise UserError(f"{type(self).__name__} has no parameter to train. Set its model_class, or trains = False.")
        self.optim = build_optimizer(self.parameter_groups(), self.cfg.OPTIM, fuse_sgd=True)
        self.sched = build_lr_scheduler(self.optim, self.cfg.OPTIM)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.clip.dtype == torch.float16)
        self.register_model("model", self.model, self.optim, self.sched)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """As torch's optimisers take them. A group may have an "lr" of its own."""
        return [{"params": [parameter for parameter in self.model.parameters() if parameter.requires_grad]}]

    def train_on(self, shots: Shots) -> None:
        """All of training on given features, with no image, file or log. Epochs need `frozen_images`."""
        self.train_loader_x = ShotLoader(shots, self.clip, self.cfg.DATALOADER.TRAIN_X)
        self._plan_epochs(len(shots.labels))
        self.monitor = Unlogged(self.output_dir)
        with contextlib.redirect_stdout(io.StringIO()), self.monitor.training(0, self.max_epoch, self.num_batches):
            self._fit(shots)
            for self.epoch in range(self.max_epoch):  # noqa: B020
                self.train_loader_x.epoch = self.epoch
                self._train_epoch()
            self._settle_model()

    @torch.no_grad()
    def score(self, features: Tensor) -> Tensor:
        """(images, classes) logits, from the frozen CLIP's features (images, embed_dim)."""
        self.set_model_mode("eval")
        return torch.cat([self.model(self.clip.stand_in(chunk)) for chunk in features.split(_SCORED_TOGETHER)])

    def chosen(self) -> dict[str, float]:
        """What was chosen on validation images, as overrides: the one-number buffers that are named after options."""
        node = self.node_name()
        return {
            f"TRAINER.{node}.{name.upper()}": float(f"{buffer.item():.7g}")
            for name, buffer in self.model.named_buffers()
            if self.history.validation_labels and buffer.ndim == 0 and name.upper() in self.cfg.TRAINER[node]
        }

    def run_epoch(self) -> None:
        super().run_epoch()
        require(
            self.batch_idx + 1 == self.num_batches or self.steps_done + 1 == self.step_budget,
            f"An epoch had {self.batch_idx + 1} batches, but the learning rate's schedule counts on "
            f"{self.num_batches}. Let {type(self).__name__}.batches() give self.num_batches of them.",
        )

    def forward_backward(self, batch: Batch) -> dict[str, Any]:
        inputs = self.parse_batch_train(batch)
        if not self._graph_tried:
            self.graph, self._graph_tried = self._capture(inputs), True
        figures = self.graph(*inputs) if self.graph and self.graph.fits(inputs) else self._gradients(*inputs)
        self.scaler.step(self.optim)
        self.scaler.update()
        if self.batch_idx + 1 == self.num_batches:
            self.update_lr()
        return figures

    def backward(self, loss: Tensor, terms: Losses) -> None:
        """Fills in the gradients. Whatever is differentiated must pass through `self.scaler.scale`."""
        self.scaler.scale(loss).backward()

    def own_name(self, upstream_name: str) -> str:
        for pattern, replacement in self.model.upstream_names.items():
            upstream_name = re.sub(pattern, replacement, upstream_name)
        return upstream_name

    def load_checkpoint(self, path: Path) -> None:
        super().load_checkpoint(path)
        require(
            self.trains or self.fits() or self.trainable() or not self.learns(),
            f"{path} holds nothing of what {type(self).__name__}.before_train did. {_USE_FIT}",
        )

    def from_upstream(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        trainable, clip_names = self.trainable(), {name.removeprefix("visual.") for name in self.clip.tensors}
        return {
            own: tensor
            for name, tensor in state.items()
            if (own := self.own_name(name)) and (own in trainable or not is_untrained(name, clip_names))
        }

    def after_train(self) -> None:
        self.drop_graph()  # evaluation can use its memory
        super().after_train()

    def drop_graph(self) -> None:
        """The next step captures a new one."""
        self.graph, self._graph_tried = None, False

    def _fit_to_data(self) -> None:
        if not self.fits():
            return
        started, (views, validation) = time.perf_counter(), fit_options(self.cfg, self.node_name())
        shots = encode_shots(self.dm.dataset, self.cfg, self.clip, views, validation)
        if shots.validation is None and validation != "none":
            self.history.footnotes.append(self.footnote_without_validation)
        self._fit(shots)
        restored = self._built_for(self.dm.task)
        restored.set_trainable(self.trainable(), "What fit() made")
        require_same_logits(self.model, restored.model, shots if self.takes_features() else None)
        self.history.images += shots.features.shape[:2].numel()
        self.history.seconds += time.perf_counter() - started

    def _fit(self, shots: Shots) -> None:
        self.shots = shots
        if self.fits():
            seed_everything(self.cfg.SEED, "fit")
            fit_model(self.model, shots)
            self.history.validation_labels = 0 if shots.validation is None else len(shots.validation.labels)
            self._register()  # it may have replaced parameters

    def _settle_model(self) -> None:
        super()._settle_model()
        for key, value in self.chosen().items():
            print(f"Chosen on validation images: {key} {value}")

    def _gradients(self, *inputs: Tensor) -> Figures:
        losses = self.model.losses(*inputs)
        if not (isinstance(losses, dict) and all(isinstance(term, tuple) for term in losses.values())):
            raise UserError('losses() must give each term with its weight, as in {"ce": (1.0, cross_entropy)}.')
        terms = [value if weight == 1 else weight * value for weight, value in losses.values() if weight]
        loss = sum(terms[1:], terms[0])
        self.optim.zero_grad()
        self.backward(loss, losses)
        return {"loss": loss.detach(), **{name: value.detach() for name, (_, value) in losses.items()}}

    def _capture(self, inputs: Sequence[Tensor]) -> StepGraph | None:
        if not (has_graphs(self.device) and self.cfg.TRAIN.CUDA_GRAPH):
            return None
        if not vars(type(self)).get("static_step", self.as_shipped):
            print(f"No CUDA graph: {type(self).__name__} does not say static_step = True")
            return None
        scaling = self.scaler.state_dict()
        self.scaler.load_state_dict({**scaling, "scale": 1.0})  # gradients that overflow could not be compared
        try:
            graph = StepGraph(self._gradients, inputs, self.model)
        except Unfit as reason:
            warnings.warn(f"{type(self).__name__} trains without a CUDA graph: {reason}.", stacklevel=1)
            print(f"No CUDA graph: {reason}")
            return None
        finally:
            self.scaler.load_state_dict(scaling)
        print("Steps are replayed from a CUDA graph")
        return graph
