"""The training loop, with the interface of Dassl's `TrainerX`."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import torch
from torch import Tensor
from tqdm import tqdm
from yacs.config import CfgNode

from a3b2.clip import CLIP, Access, Backbone, find_backbone
from a3b2.config import flatten
from a3b2.data.manager import DataManager
from a3b2.engine import checkpoint
from a3b2.engine.base import TrainerBase
from a3b2.engine.checkpoint import MODEL_FILE, RESUME_FILE, Header, History, Origin
from a3b2.engine.dassl_checkpoint import read_dassl_checkpoint
from a3b2.engine.evaluator import Evaluator
from a3b2.engine.hardware import pick_device
from a3b2.engine.monitor import Monitor, read_numbers
from a3b2.engine.optim import count_steps
from a3b2.errors import UserError, some
from a3b2.records import DamagedFile
from a3b2.registry import Registry
from a3b2.seeds import seed_everything
from a3b2.task import Task

Batch = dict[str, Any]


def resume_interval(device: torch.device) -> float:
    """The fewest seconds between resume files. On a GPU, an epoch can take less time than writing one."""
    return 0 if device.type == "cpu" else 10


class TrainerX(TrainerBase):
    display_name: ClassVar[str] = ""
    options_node: ClassVar[str] = ""  # options lie under TRAINER.<this>; by default the class name in capitals
    options: ClassVar[dict[str, Any]] = {}
    footnotes: ClassVar[tuple[str, ...]] = ()
    needs: ClassVar[Access] = Access.CLASS_TOKEN  # of a backbone. The less it needs, the more backbones it runs on
    trains: ClassVar[bool] = True  # whether it runs epochs
    resumable: ClassVar[bool] = True
    # Says that images go only to `clip.image_features`, so that cached features can stand in for them.
    # It is not inherited, because a subclass may read the pixels.
    frozen_images: ClassVar[bool] = False

    clip: CLIP
    train_loader_x: Any
    model: Any

    def __init__(self, cfg: CfgNode, dm: DataManager | None = None) -> None:
        self.check_cfg(cfg)
        self.cfg, self.output_dir = cfg, Path(cfg.OUTPUT_DIR)
        self.device = pick_device(cfg)
        self.backbone = find_backbone(cfg.MODEL.BACKBONE.NAME, cfg.MODEL.BACKBONE.WEIGHTS)
        self.dm = dm or DataManager.from_config(cfg, self.backbone, self.device)
        self.train_loader_x, self.val_loader, self.test_loader = self.dm.train, self.dm.val, self.dm.test
        self.num_classes = len(self.dm.task.classnames)
        self.dm.train.drop_last &= self.trains  # a method that only reads its shots must see them all
        self.epoch, self.batch_idx, self._restored = 0, 0, False
        self._plan_epochs(len(self.dm.train.dataset))
        self.history, self.monitor = History(), Monitor(self.output_dir)
        self.origin: Origin | None = None
        self.saved_config = flatten(cfg)
        self.carried: dict[str, Any] = {}  # tensors and numbers that must survive a resume
        self.evaluator = Evaluator(list(self.dm.task.classnames), cfg.TEST.PER_CLASS_RESULT)
        seed_everything(cfg.SEED)
        super().__init__()
        if self.takes_features():
            self.dm.serve_features(self.clip)

    @classmethod
    def node_name(cls) -> str:
        """A trainer that extends another one's options keeps its node."""
        declaring = [base for base in cls.__mro__ if vars(base).get("options")] or [cls]
        return cls.options_node or declaring[-1].__name__.upper()

    @classmethod
    def takes_features(cls) -> bool:
        """Whether this very class says `frozen_images`."""
        return vars(cls).get("frozen_images", False)

    @classmethod
    def fits(cls) -> bool:
        """Whether it computes tensors from its shots before any epoch."""
        return False

    @classmethod
    def learns(cls) -> bool:
        """Whether it has a model of its own, as zero-shot CLIP has not."""
        return cls.trains or cls.fits()

    @classmethod
    def check_hooks(cls, cfg: CfgNode) -> None:
        """The engine's own `check`: refuses a method whose hooks would not do what they seem to."""

    @classmethod
    def check(cls, cfg: CfgNode, backbone: Backbone) -> None:
        """Refuses settings, backbones and protocols that the method cannot run with, before any work."""

    @classmethod
    def is_class_specific(cls, cfg: CfgNode) -> bool:
        """Whether the trained tensors belong to the training classes. Other classes are then refused."""
        return False

    @classmethod
    def per_class(cls) -> tuple[str, ...]:
        """The trained tensors that have a row for each class, and so can serve some of the training classes."""
        return ()

    def check_cfg(self, cfg: CfgNode) -> None:
        pass

    def forward_backward(self, batch: Batch) -> dict[str, Any]:
        """One step. Returns "loss" and any other figures to log, as numbers or tensors."""
        raise NotImplementedError

    @property
    def steps_done(self) -> int:
        """Of `step_budget`, before the present step."""
        return self.epoch * self.num_batches + self.batch_idx

    def schedule_progress(self) -> float:
        """How far along its curve a cosine by step is, from 0 to 1. A method with several stages can restart it."""
        return self.steps_done / self.step_budget

    def write_scalar(self, tag: str, scalar_value: float, global_step: int | None = None) -> None:
        self.monitor.scalars({tag: float(scalar_value)}, global_step)

    def parse_batch_train(self, batch: Batch) -> tuple[Tensor, Tensor]:
        cuda = self.device.type == "cuda"  # on MPS, a copy that does not block can read freed memory
        return batch["img"].to(self.device, non_blocking=cuda), batch["label"].to(self.device, non_blocking=cuda)

    parse_batch_test = parse_batch_train

    def model_inference(self, images: Tensor) -> Tensor:
        return self.model(images)

    def train(self) -> None:
        """Trains what is left to train, saves the model and tests it."""
        self.before_train()
        self._saved_at = time.monotonic()
        with (
            self.monitor.training(self.history.epochs, self.max_epoch, self.num_batches),
            contextlib.closing(self.dm.train),
            contextlib.nullcontext() if self.cfg.TEST.NO_TEST else self.dm.test.filling_cache(),
        ):
            for self.epoch in range(self.history.epochs, self.max_epoch):  # noqa: B020
                self.dm.set_epoch(self.epoch)
                self._train_epoch()
                self._save_epoch()
        self.after_train()

    def before_train(self) -> None:
        if (self.output_dir / MODEL_FILE).exists():
            try:
                tensors, header = checkpoint.read_checkpoint(self.output_dir / MODEL_FILE)
                self.set_trainable(tensors, self.output_dir / MODEL_FILE)
                self.history, self._restored = header.history, True
                return
            except DamagedFile:
                print("The saved model is damaged: training it again")
        self._fit_to_data()  # also before resuming, since the epochs may read the shots
        state = checkpoint.read_resume(self.output_dir / RESUME_FILE) if self.resumable else None
        if state:
            self.set_trainable(state["tensors"], self.output_dir / RESUME_FILE)
            self.history, self.carried = msgspec.convert(state["history"], History), state["carried"]
            self._resume_optimizers(state["stateful"], self.history.epochs)
            print(f"Resuming after epoch {self.history.epochs}")
        elif self.cfg.MODEL.INIT_WEIGHTS:
            self.load_checkpoint(checkpoint.find_checkpoint(Path(self.cfg.MODEL.INIT_WEIGHTS)))

    def before_epoch(self) -> None:
        pass

    def batches(self) -> Iterable[Batch]:
        """This epoch's. There must be `num_batches` of them."""
        return self.train_loader_x

    def run_epoch(self) -> None:
        self.set_model_mode("train")
        rates = []
        for self.batch_idx, batch in enumerate(self.batches()):  # noqa: B020
            self._follow_progress(self.schedule_progress())
            rates.append(self.get_current_lr())
            self.monitor.step(self.forward_backward(batch))
            self.history.images += len(batch["label"])
            done, last = self.batch_idx + 1, self.steps_done + 1 == self.step_budget
            if done % self.cfg.TRAIN.PRINT_FREQ == 0 or done == self.num_batches or last:
                self.monitor.report(self.epoch, done, rates[-1])
            if last and done < self.num_batches:  # the budget ends within the epoch
                break
        for name, value in {**self.monitor.end_epoch(), "lr": rates[0]}.items():
            self.history.curves.setdefault(name, []).append(value)

    def after_epoch(self) -> None:
        if self.cfg.TEST.FINAL_MODEL == "best_val":
            self.history.validation_labels = max(self.history.validation_labels, len(self.val_loader.dataset))
            self.keep_if_best(self.test("val"))

    def keep_if_best(self, accuracy: float) -> None:
        """Given each epoch's validation accuracy, training ends with the tensors of the first best epoch."""
        self.history.curves.setdefault("val_accuracy", []).append(accuracy)
        if accuracy > self.carried.get("best_val", -1):
            best = {name: tensor.detach().clone() for name, tensor in self.trainable().items()}
            self.carried.update(best_val=accuracy, best_model=best)

    def after_last_epoch(self) -> None:
        """The last chance to change the model: the best epoch is restored, and nothing is saved yet."""

    def after_train(self) -> None:
        if not self._restored:
            self._settle_model()
        self.save_checkpoint(self.output_dir / MODEL_FILE)
        (self.output_dir / RESUME_FILE).unlink(missing_ok=True)
        print("Finish training\nFinished training")  # the family's parsers wait for one or the other
        if not self.cfg.TEST.NO_TEST:
            self.test()

    @torch.no_grad()
    def test(self, split: str | None = None) -> float:
        split = split or self.cfg.TEST.SPLIT
        self.set_model_mode("eval")
        self.evaluator.reset()
        print(f"Evaluate on the *{split}* set")
        for batch in tqdm(self.val_loader if split == "val" else self.test_loader, split, leave=False, disable=None):
            images, labels = self.parse_batch_test(batch)
            self.evaluator.process(self.model_inference(images), labels)
        results = self.evaluator.evaluate()
        for name, value in results.items():
            self.write_scalar(f"{split}/{name}", value, self.epoch)
        return results["accuracy"]

    def save_checkpoint(self, path: Path) -> None:
        header = Header(
            origin=self.origin,
            config=self.saved_config,
            weights=self.backbone.weights_digest(),
            classnames=list(self.dm.task.classnames),
            template=self.dm.task.template,
            history=self.history,
        )
        checkpoint.write_checkpoint(path, self.trainable(), header)

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        self.load_checkpoint(checkpoint.find_checkpoint(Path(directory), epoch))

    def load_checkpoint(self, path: Path) -> None:
        """Loads one of our checkpoints or one of the authors'. Exactly the trainable tensors must be there."""
        print(f"Loading weights from {path}")
        if not checkpoint.is_ours(path):
            self.set_trainable(self.from_upstream(read_dassl_checkpoint(path)), path)
            return
        tensors, header = checkpoint.read_checkpoint(path)
        if header.weights != self.backbone.weights_digest():
            raise UserError(f"{path} was trained on other CLIP weights than those of {self.backbone.name}.")
        if header.classnames != list(self.dm.task.classnames):
            tensors = self._for_other_classes(tensors, header.classnames, path)
        self.set_trainable(tensors, path)
        self.history.validation_labels = max(self.history.validation_labels, header.history.validation_labels)

    def from_upstream(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """The trained tensors of an authors' checkpoint, under the names of `trainable`."""
        raise NotImplementedError

    def _plan_epochs(self, images: int) -> None:
        self.num_batches = len(self.train_loader_x)
        self.step_budget = count_steps(self.cfg.OPTIM, self.num_batches, math.ceil(images / self.num_classes))
        epochs = math.ceil(self.step_budget / self.num_batches) if self.num_batches else self.cfg.OPTIM.MAX_EPOCH
        self.max_epoch = epochs if self.trains else 0

    def _fit_to_data(self) -> None:
        pass

    def _train_epoch(self) -> None:
        started = time.perf_counter()
        seed_everything(self.cfg.SEED, self.epoch)
        self.before_epoch()
        self.run_epoch()
        self.after_epoch()
        self.history.epochs += 1
        self.history.seconds += time.perf_counter() - started

    def _settle_model(self) -> None:
        started = time.perf_counter()
        if "best_model" in self.carried:
            self.set_trainable(self.carried["best_model"], "The best model")
        if self.trains:
            self.after_last_epoch()
            self.history.seconds += time.perf_counter() - started

    def _for_other_classes(self, tensors: dict[str, Tensor], trained: list[str], path: Path) -> dict[str, Tensor]:
        """Each row of a `per_class` tensor follows its class. A class that was not trained keeps the row it has."""
        refusal = f"{path} holds tensors for each of its own classes, and cannot serve other classes"
        specific, by_class = self.is_class_specific(self.cfg), tensors.keys() & self.per_class()
        if (specific and not self.per_class()) or self._grows_with_classes(tensors.keys() - by_class):
            raise UserError(f"{refusal}.")
        labels = self.dm.task.labels_among(trained)
        others = [name for name, label in zip(self.dm.task.classnames, labels, strict=True) if label is None]
        if others and (specific or (self.fits() and self.dm.task.seen)):
            raise UserError(f"{refusal}, or a name that it has twice: {some(others)}.")
        built = {name: self._tensors()[name].detach().cpu() for name in by_class}
        return tensors | {
            name: torch.stack([own[row] if label is None else tensors[name][label] for row, label in enumerate(labels)])
            for name, own in built.items()
        }

    def _grows_with_classes(self, names: Iterable[str]) -> bool:
        """Such tensors would otherwise load, without complaint, onto any other classes of the same number."""
        task = dataclasses.replace(self.dm.task, classnames=("one", "two", "three")[: 2 + (self.num_classes == 2)])
        ours, theirs = self._tensors(), self._built_for(task)._tensors()
        return any(name in ours and (name not in theirs or ours[name].shape != theirs[name].shape) for name in names)

    def _built_for(self, task: Task) -> "TrainerX":
        """Another trainer of this method, untrained and without images."""
        return type(self)(self.cfg, DataManager(self.cfg, self.backbone, self.device, task))

    def _save_epoch(self) -> None:
        epochs, every = self.history.epochs, self.cfg.TRAIN.CHECKPOINT_FREQ
        numbered = every > 0 and epochs % every == 0
        due = self.resumable and time.monotonic() - self._saved_at >= resume_interval(self.device)
        if not (numbered or due or epochs == self.max_epoch):
            return
        tensors = {name: tensor.detach() for name, tensor in self.trainable().items()}
        if not all(read_numbers([tensor.isfinite().all() for tensor in tensors.values()])):
            raise UserError(f"The parameters are not finite after epoch {epochs}. Lower OPTIM.LR.")
        if numbered:
            self.save_checkpoint(self.output_dir / f"model-{epochs}.safetensors")
        if due and epochs < self.max_epoch:
            state = {
                "tensors": tensors,
                "history": msgspec.to_builtins(self.history),
                "carried": self.carried,
                "stateful": self._optimizer_states(),
            }
            checkpoint.write_resume(self.output_dir / RESUME_FILE, state)
            self._saved_at = time.monotonic()


TRAINER_REGISTRY: Registry[TrainerX] = Registry("trainer")
