"""Which of a Dassl trainer's tensors a checkpoint holds, and which of them serve other classes.

Dassl saves whole modules and leaves the rest to each trainer's `load_model`, which is seldom strict.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from a3b2.compat.trainer import DasslTrainerX
from a3b2.compat.utils import AS_BUILT
from a3b2.data.manager import DataManager
from a3b2.engine import TrainerX
from a3b2.engine.checkpoint import assign_strictly
from a3b2.engine.dassl_checkpoint import is_untrained

_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
_SAMPLE = 256  # values of a frozen tensor that are watched for change
_RTOL, _ATOL = 0.01, 1e-5  # what averaging a frozen fp16 tensor with itself can do to it


class TrainedState(DasslTrainerX):
    def _watch_frozen_tensors(self) -> None:
        loose = self._attributes()
        self._loose_shapes = {name: tensor.shape for name, tensor in loose.items()}
        frozen = {name: tensor for name, tensor in self._named("parameters").items() if not tensor.requires_grad}
        self._first_values = {name: _sample(tensor).clone() for name, tensor in (frozen | loose).items()}

    def _prefixed_models(self) -> list[tuple[str, nn.Module]]:
        return [(f"{name}." if len(self._models) > 1 else "", model) for name, model in self._models.items()]

    def _attributes(self) -> dict[str, Tensor]:
        return {
            f"{prefix}{path}{'.' if path else ''}{name}": value
            for prefix, model in self._prefixed_models()
            for path, module in model.named_modules()
            for name, value in vars(module).items()
            if isinstance(value, Tensor) and not value.is_sparse
        }

    def _loose(self) -> dict[str, Tensor]:
        """Tensors that a module was built with as plain attributes, such as a memory that `save_model` writes."""
        return {name: t for name, t in self._attributes().items() if self._loose_shapes.get(name) == t.shape}

    def _tensors(self) -> dict[str, Tensor]:
        return super()._tensors() | self._loose()

    def _stored_names(self) -> set[str]:
        """In a file of Dassl's, which lists a shared tensor under each of its names."""
        return {name for prefix, model in self._prefixed_models() for name in model.state_dict(prefix=prefix)}

    @contextlib.contextmanager
    def _forgetting_caches(self) -> Iterator[None]:
        """Several trainers keep the text features of their first test for ever, even if training goes on."""
        models = [model for model in (*vars(self).values(), *self._models.values()) if isinstance(model, nn.Module)]
        owners = [vars(self), *(vars(module) for model in models for module in model.modules())]
        earlier = [dict(owner) for owner in owners]
        yield
        for now, before in zip(owners, earlier, strict=True):
            for name in [name for name, value in now.items() if isinstance(value, Tensor) and before.get(name) is None]:
                if name in before:
                    now[name] = None
                else:
                    del now[name]

    def _learnt(self) -> dict[str, Tensor]:
        """Also what was frozen only later, or was changed without gradients, as a moving average is."""

        def is_unchanged(name: str, now: Tensor) -> bool:
            first = self._first_values.get(name)
            return first is not None and first.shape == now.shape and first.to(now).allclose(now, _RTOL, _ATOL)

        watched = (self._named("parameters") | self._loose()).items()
        return TrainerX.trainable(self) | {name: t for name, t in watched if not is_unchanged(name, _sample(t))}

    def trainable(self) -> dict[str, Tensor]:
        """The other buffers are kept too: they may come from the training images, or from their data set's prompts."""
        learnt, stored = self._learnt(), self._stored_names()
        return learnt | {
            AS_BUILT + name: tensor.clone()
            for name, tensor in self._named("buffers").items()
            if name in stored and name not in learnt and not is_untrained(name, ()) and tensor.isfinite().all()
        }

    def set_trainable(self, tensors: dict[str, Tensor], source: object) -> None:
        self._first_values = {name: first for name, first in self._first_values.items() if name not in tensors}
        buffers, given = self._named("buffers"), {name.removeprefix(AS_BUILT): t for name, t in tensors.items()}
        targets = {name: t for name, t in (buffers | self._learnt()).items() if name in given or name not in buffers}
        assign_strictly(targets, given, source)
        self.set_model_mode("eval")

    def from_upstream(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        learnt = self._learnt()
        statistics = {name for name in self._tensors() if name.endswith(_STATISTICS)}
        idle = (self._stored_names() | self._tensors().keys()) - statistics  # frozen, or a second name
        return {name: t for name, t in state.items() if name in learnt or not (name in idle or is_untrained(name, ()))}

    def _for_other_classes(self, tensors: dict[str, Tensor], trained: list[str], path: Path) -> dict[str, Tensor]:
        """On some of the training classes, each keeps its rows. Otherwise it keeps the buffers just built."""
        present, labels = self._tensors(), self.dm.task.labels_among(trained)
        rows, shared = {}, {}
        for key, tensor in tensors.items():
            name = key.removeprefix(AS_BUILT)
            if name not in present:  # such as a head for the base classes
                print(f"Not part of the model for these classes: {name}")
            elif None not in labels and self._has_a_row_for_each_class(name, tensor, len(trained)):
                rows[key] = tensor[torch.tensor(labels)]
            elif key == name and not (name in self._loose_shapes and self._grows_with_classes([name])):
                shared[key] = tensor
        return rows | TrainerX._for_other_classes(self, shared, trained, path)

    def _has_a_row_for_each_class(self, name: str, stored: Tensor, trained: int) -> bool:
        fits = stored.shape[:1] == (trained,) and self._tensors()[name].shape == (self.num_classes, *stored.shape[1:])
        return fits and (trained != self.num_classes or self._grows_with_classes([name]))

    def _grows_with_classes(self, names: Iterable[str]) -> bool:
        ours, count = self._tensors(), self.num_classes
        suspects = [name for name in names if any(size % count == 0 for size in ours[name].shape)]
        return any(self._shapes_with_fewer_classes.get(name) != ours[name].shape for name in suspects)

    @functools.cached_property
    def _shapes_with_fewer_classes(self) -> dict[str, torch.Size]:
        """They are some of the task's own, because a trainer may look their names up in its files."""
        task = dataclasses.replace(self.dm.task, classnames=self.dm.task.classnames[: min(2, self.num_classes - 1)])
        other = type(self)(self.cfg, DataManager(self.cfg, self.backbone, self.device, task))  # type: ignore[call-arg]
        return {name: tensor.shape for name, tensor in other._tensors().items()}


def _sample(tensor: Tensor) -> Tensor:
    return tensor.detach().flatten()[:: tensor.numel() // _SAMPLE + 1].float()
