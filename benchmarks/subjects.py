"""What is timed: our trainer, the authors' trainer, or plain open_clip. Each takes the same batches."""

import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from a3b2.clip import Access
from a3b2.clip.open_clip_model import open_clip_model
from a3b2.clip.tokenizer import tokenizer_of
from a3b2.compat.method import DasslMethod
from a3b2.data import find_dataset
from a3b2.data.manager import DataManager
from a3b2.engine.hardware import pick_device
from a3b2.methods.method import Method
from a3b2.runs.configure import Request
from a3b2.runs.methods import find_methods
from a3b2.runs.run import Description, describe
from a3b2.task import Task
from benchmarks.authors import ADAPTERS, Authors, checkouts_for, is_plugin
from benchmarks.seeded import class_names

CASES = Path(__file__).parent.parent / "tests" / "reference"  # they name each method's official YAML and flags


@dataclasses.dataclass(frozen=True)
class Spec:
    method: Method
    settings: dict[str, Any]
    config_file: Path | None = None
    plain: bool = False
    adapted: Sequence[Path] = ()  # the checkouts from which an adapter calls the authors' code

    @property
    def kind(self) -> str:
        return "plain" if self.plain else "authors" if self.adapted or isinstance(self.method, DasslMethod) else "ours"

    @property
    def checkout(self) -> Path | None:
        return self.method.checkout if isinstance(self.method, DasslMethod) else None

    def run(self, dataset: str) -> Description:
        base_to_novel = self.method.serves("base2new")
        request = Request(
            method=self.method,
            protocol="base2new" if base_to_novel else "fewshot",
            dataset=find_dataset(dataset),
            classes="base" if base_to_novel else "all",
            config_file=self.config_file,
            overrides=self.settings,
        )
        return describe(request)

    def subject(self, dataset: str, classes: int) -> "Subject":
        if self.adapted:
            return ADAPTERS[self.method.id](self.run(dataset), class_names(classes), self.adapted)
        return (Plain if self.plain else Trained)(self.run(dataset), classes)


def peer_of(ours: Spec, peers: Sequence[Path]) -> Spec:
    """The first of `peers` with the method's trainer, or else the plain baseline. A3B2's is MMA in all blocks."""
    name = "mma" if ours.method.id == "a3b2" else ours.method.id
    if checkouts := checkouts_for(name, peers):
        return dataclasses.replace(ours, adapted=checkouts)
    peers = [peer for peer in peers if is_plugin(peer)]
    if name not in ADAPTERS and (CASES / f"{name}.json").exists():
        upstream = json.loads((CASES / f"{name}.json").read_text())["upstream"]
        settings = {**upstream["overrides"], **ours.settings}
        if ours.method.id == "a3b2":
            settings["TRAINER.MMADAPTER.ADAPTER_START"] = 1
        for method in find_methods(peers).methods:
            if not isinstance(method, DasslMethod):
                continue
            folders = [method.checkout] if method.checkout else peers  # a lone file borrows a checkout's YAML
            files = [folder / upstream["config"] for folder in folders if (folder / upstream["config"]).exists()]
            if method.trainer == upstream["trainer"] and files:
                return Spec(method, settings, files[0])
    return dataclasses.replace(ours, plain=True)


def without_dropout(model: torch.nn.Module) -> None:
    """For comparing devices or precisions, which draw different masks from one seed."""
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0


class Trained:
    """A trainer's own training step and inference."""

    def __init__(self, run: Description, classes: int) -> None:
        self.device, info = pick_device(run.cfg), find_dataset(run.cfg.DATASET.NAME)
        task = Task(class_names(classes), info.template, info.benchmark)
        with contextlib.redirect_stdout(None):
            self.trainer: Any = run.method.load()(run.cfg, DataManager(run.cfg, run.backbone, self.device, task))
        self.trainer.prograd_backward_and_update = self._prograd_update
        self.trainer.as_shipped = True
        self.trainer.set_model_mode("train")

    @contextlib.contextmanager
    def without_graph(self) -> Iterator[None]:
        """A graph would hide its operators from a count."""
        drop_graph = getattr(self.trainer, "drop_graph", lambda: None)
        drop_graph()
        self.trainer.as_shipped = False
        yield
        self.trainer.as_shipped = True
        drop_graph()

    def step(self, images: Tensor, labels: Tensor) -> dict[str, Any]:
        if not self.trainer.model.training:
            self.trainer.set_model_mode("train")
        with contextlib.redirect_stdout(None):
            figures = self.trainer.forward_backward({"img": images, "label": labels})
        if hasattr(self.trainer.model, "text_x"):  # RPO writes into this, counting on a copy to the GPU
            self.trainer.model.text_x = self.trainer.model.text_x.detach()
        return figures

    @torch.no_grad()
    def evaluate(self, images: Tensor) -> Tensor:
        self.trainer.set_model_mode("eval")  # so that ours encodes the classes again, as each evaluation does
        return self.trainer.model_inference(images.to(self.device))

    def _prograd_update(self, loss: Tensor, distill: Tensor, strength: float) -> None:
        """ProGrad's authors keep this in their copy of Dassl, which a plug-in run does not use."""
        from a3b2.trainers.prograd import project_gradient

        (context,) = self.trainer.trainable().values()
        project_gradient(context, loss, distill, strength)
        self.trainer.optim.step()


class Plain:
    """open_clip on padded prompts, with a backward pass through each tower that the method tunes.

    Like the authors' code, it computes in fp16 on a GPU and in fp32 on a CPU.
    """

    without_graph = staticmethod(contextlib.nullcontext)

    def __init__(self, run: Description, classes: int) -> None:
        self.device = pick_device(run.cfg)
        self.dtype = torch.float32 if self.device.type == "cpu" else torch.float16
        self.model = plain_model(run.backbone).requires_grad_(False).to(self.device, self.dtype)
        rows = tokenizer_of(run.backbone).rows(Task(class_names(classes)).prompts())
        self.ids = torch.tensor([row + [0] * (run.backbone.context_length - len(row)) for row in rows]).to(self.device)
        trainer = run.method.load()
        self.text = self.model.encode_text(self.ids, True) if trainer.needs == Access.FEATURES else None
        # A gradient for a tower's positions takes a backward pass through all of it.
        image_positions, text_positions = (
            next(tensor for name, tensor in tower.named_parameters() if re.search("pos(itional)?_embed", name))
            for tower in (self.model.visual, getattr(self.model, "text", self.model))
        )
        tuned = [self.model.logit_scale]
        if not trainer.takes_features():
            tuned.append(image_positions)
        if self.text is None:
            tuned.append(text_positions)
        self.optimizer = torch.optim.SGD([tensor.requires_grad_() for tensor in tuned], 0.0, momentum=0.9)

    def step(self, images: Tensor, labels: Tensor) -> None:
        self.optimizer.zero_grad()
        F.cross_entropy(self._logits(images), labels.to(self.device)).backward()
        self.optimizer.step()

    @torch.no_grad()
    def evaluate(self, images: Tensor) -> Tensor:
        return self._logits(images)

    def _logits(self, images: Tensor) -> Tensor:
        text = self.model.encode_text(self.ids, True) if self.text is None else self.text
        return self.model.logit_scale.exp() * self.model.encode_image(images.to(self.device, self.dtype), True) @ text.T


Subject = Trained | Plain | Authors
plain_model = functools.lru_cache(maxsize=1)(open_clip_model)
